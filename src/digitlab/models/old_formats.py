"""Bringing a model that an earlier release saved into today's format, as it is loaded.

A saved model is a description (model.json) and named arrays (weights.npz). Release 0.1 wrote format
1, and 0.2 wrote format 2. The conversion does not change a model's probabilities.

Today's format also stores a model's logits for a few made-up images, the *probes*, at several
brightness factors, the *gains*. Loading checks that the model still gives those logits.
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
    """The description, with calibration switched off, since formats 1 and 2 had none.

    A temperature of 1 leaves the probabilities as they are. The positive class is the second.
    """
    params = description["params"]
    if description["kind"] in ("mlp", "cnn", "rnn"):
        params = params | {"calibrate": False}
    return description | {"params": params, "temperature": 1.0, "positive": 1}


def _from_format_1(
    description: Description, arrays: NamedArrays
) -> tuple[Description, NamedArrays]:
    """Fill in what format 1 lacks: most facts about the training images, and the probes.

    The list of gains is left empty, so that loading checks no probes.
    """
    brightest = description["brightest"]
    # Format 1 stored a brightest pixel of 1 for any images of bytes, even faint ones of 0..15.
    # Their true brightness is thus unknown, and no batch may be refused as too faint.
    faintest = 0.0 if brightest == 1 else FAINTEST * brightest
    unknown = dict.fromkeys(["integers", "columns", "centred"])
    description = description | unknown | {"full": 1.0, "faintest": faintest}
    return description, arrays | {"gains": np.empty(0)}


def _from_format_2(
    description: Description, arrays: NamedArrays
) -> tuple[Description, NamedArrays]:
    """Fill in what format 2 lacks: two facts about the training images, and the gains.

    Format 2 stored the probes' logits only at a gain of 1, so they get a new first axis.
    """
    description = description | {"integers": None, "faintest": FAINTEST * description["brightest"]}
    logits = {name: array[None] for name, array in arrays.items() if name.endswith(".logits")}
    return description, arrays | logits | {"gains": np.ones(1)}
