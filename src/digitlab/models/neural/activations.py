"""The activation functions of the hidden units, each with its derivative.

A line that is added to `ACTIVATIONS` becomes a choice for `activation` in params.yaml.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.functions import sigmoid
from digitlab.models.kernels.vocabulary import erf


class Activation(NamedTuple):
    """An activation function f, with its derivative."""

    value: Callable[[Array], Array]  # h = f(z)
    derivative: Callable[[Array, Array], Array]  # f'(z), from z or from h
    rectifier: bool = False  # whether it is like relu, and so gets He's initialisation


def normal_cdf(z: Array) -> Array:
    return (1 + erf(z / math.sqrt(2))) / 2


def normal_pdf(z: Array) -> Array:
    return np.exp(-z * z / 2) / math.sqrt(2 * math.pi)


ACTIVATIONS = {
    "sigmoid": Activation(sigmoid, lambda z, h: h * (1 - h)),
    "tanh": Activation(np.tanh, lambda z, h: 1 - h * h),
    "relu": Activation(lambda z: np.maximum(z, 0), lambda z, h: h > 0, rectifier=True),
    "leaky_relu": Activation(
        lambda z: np.maximum(z, 0.01 * z), lambda z, h: np.where(h > 0, 1, 0.01), rectifier=True
    ),
    "gelu": Activation(
        lambda z: z * normal_cdf(z), lambda z, h: normal_cdf(z) + z * normal_pdf(z), rectifier=True
    ),
}


@cache
def commutes_with_max(f: Callable[[Array], Array]) -> bool:
    """Whether f(max(a, b)) = max(f(a), f(b)), so that a CNN may max-pool before it applies f.

    This holds if f never decreases, so it holds for relu but not for gelu. It is tested on sample
    numbers, so that the answer stays right when someone edits a formula in `ACTIVATIONS`.
    """
    z = np.sinh(np.linspace(-12, 12, 4001))[None] / 100  # from -800 to 800, densest around 0
    # Pairs of neighbouring values. a is the larger in the even columns, and b in the odd ones.
    a, b = np.repeat(z[:, 1::2], 2, axis=1), np.repeat(z[:, ::2], 2, axis=1)[:, 1:-1]
    try:
        with np.errstate(all="ignore"):
            return np.allclose(f(np.maximum(a, b)), np.maximum(f(a), f(b)), rtol=1e-9, atol=0)
    except Exception:  # a faulty formula, which the compiler will report with its line
        return False
