"""Bringing a model that an earlier release saved into today's format, as it is loaded.

A saved model is a description (model.json) and named arrays (weights.npz). Release 0.1 wrote
format 1, and 0.2 wrote format 2. Such a model keeps the probabilities that it had.
"""

from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.models.inputs import FAINTEST

Description = dict[str, Any]
NamedArrays = dict[str, Array]


def in_current_format(
    description: Description, arrays: NamedArrays
) -> tuple[Description, NamedArrays]:
    """A saved model's description and arrays, with all that its format lacks filled in."""
    if description["format"] == 1:
        return _from_format_1(_uncalibrated(description), arrays)
    if description["format"] == 2:
        return _from_format_2(_uncalibrated(description), arrays)
    return description, arrays


def _uncalibrated(description: Description) -> Description:
    """The description, with the temperature and positive class that change no answer."""
    params = description["params"]
    if description["kind"] in ("mlp", "cnn", "rnn"):
        params = params | {"calibrate": False}
    return description | {"params": params, "temperature": 1.0, "positive": 1}


def _from_format_1(
    description: Description, arrays: NamedArrays
) -> tuple[Description, NamedArrays]:
    """Format 1 says little about the training images, and has no probes to check the model by."""
    brightest = description["brightest"]
    # It gives 1 as the brightest of any bytes, even those of 0..15, so no batch is too faint.
    faintest = 0.0 if brightest == 1 else FAINTEST * brightest
    unknown = dict.fromkeys(["integers", "columns", "centred"])
    description = description | unknown | {"full": 1.0, "faintest": faintest}
    return description, arrays | {"gains": np.empty(0)}


def _from_format_2(
    description: Description, arrays: NamedArrays
) -> tuple[Description, NamedArrays]:
    """Format 2 has the probes' logits at one brightness only, without an axis for the gains."""
    description = description | {"integers": None, "faintest": FAINTEST * description["brightest"]}
    logits = {name: array[None] for name, array in arrays.items() if name.endswith(".logits")}
    return description, arrays | logits | {"gains": np.ones(1)}
