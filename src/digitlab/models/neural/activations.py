"""The hidden units' activation functions. A line added to the table is a choice in params.yaml."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.functions import sigmoid


class Activation(NamedTuple):
    value: Callable[[Array], Array]  # h = f(z)
    slope: Callable[[Array, Array], Array]  # f'(z), from z or from h
    rectifier: bool = False  # it silences half its inputs, so the weights start larger


ACTIVATIONS = {
    "sigmoid": Activation(sigmoid, lambda z, h: h * (1 - h)),
    "tanh": Activation(np.tanh, lambda z, h: 1 - h * h),
    "relu": Activation(lambda z: np.maximum(z, 0), lambda z, h: h > 0, rectifier=True),
    "leaky_relu": Activation(
        lambda z: np.maximum(z, 0.01 * z), lambda z, h: np.where(h > 0, 1, 0.01), rectifier=True
    ),
}
