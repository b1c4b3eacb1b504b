"""How a layer declares the arrays that it owns: its parameters and its running state.

A layer's `__init__` assigns what these functions return to its attributes:

    self.gain = parameter(units, start=1.0, penalised=False)

That is only a declaration. Before `forward` is called, the network puts the real array in its
place (see stack.py). Every such array is a matrix: a shape of n is short for (1, n).

The usual ways to draw a layer's initial weights are at the end of this file.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.models.kernels.vocabulary import Shape

# An array's first values: a number for all of it, an array, or a function that draws them.
Start = float | Array | Callable[[np.random.Generator, Shape], Array]


@dataclass(frozen=True)
class Declaration:
    """The description of one array of a layer. It is a placeholder until the real array is set."""

    shape: Shape
    start: Start
    trained: bool = True  # whether the optimizer updates it
    penalised: bool = False  # whether `l2` and `weight_decay` act on it
    is_bias: bool = False

    def first_values(self, random: np.random.Generator) -> Array:
        """The array as it is before training."""
        values = self.start(random, self.shape) if callable(self.start) else self.start
        return np.broadcast_to(np.asarray(values, np.float32), self.shape)


def parameter(shape: int | tuple[int, ...], start: Start, *, penalised: bool) -> Array:
    """Declare an array that is trained. If it is penalised, `l2` and `weight_decay` act on it."""
    return cast(Array, Declaration(_matrix_shape(shape), start, penalised=penalised))


def bias(units: int, start: Start = 0.0, trained: bool = True) -> Array:
    """Declare a row of biases. They are never penalised, and learn at `bias_rate` if it is set."""
    return cast(Array, Declaration((1, units), start, trained, is_bias=True))


def running_state(shape: int | tuple[int, ...], start: Start) -> Array:
    """Declare an array that has no gradient. The layer itself assigns to it during training."""
    return cast(Array, Declaration(_matrix_shape(shape), start, trained=False))


def _matrix_shape(shape: int | tuple[int, ...]) -> Shape:
    """A declared shape as (rows, columns)."""
    match shape if isinstance(shape, tuple) else (shape,):
        case (columns,):
            return 1, columns
        case (rows, columns):
            return rows, columns
    raise DigitlabError(f"a layer's array must have one or two axes, not the shape {shape}.")


def random_uniform(random: np.random.Generator, shape: Shape, variance: float) -> Array:
    """Uniform random numbers with a mean of 0 and this variance."""
    width = float(np.sqrt(12 * variance))  # a uniform distribution's variance is width² / 12
    return (random.random(shape, np.float32) - 0.5) * width


def he(random: np.random.Generator, shape: Shape) -> Array:
    """He's initialisation, for the weights of a network with relu or a similar activation."""
    inputs, _ = shape
    return random_uniform(random, shape, variance=2 / inputs)


def glorot(random: np.random.Generator, shape: Shape) -> Array:
    """Glorot's initialisation, for the weights of a network with sigmoid or tanh."""
    inputs, units = shape
    return random_uniform(random, shape, variance=2 / (inputs + units))


class Init(NamedTuple):
    """How the weights and biases of a dense layer or a convolution start."""

    weights: Start
    biases: Start = 0.0
    trains_biases: bool = True  # if not, the biases keep their initial values
