"""A network's layers in order, with all the arrays that they declare, by name.

Training, prediction, storage and the gradient check go through this class, so none of them knows
any particular layer. An array's name is like `Dense2.W`: the W of the second dense layer.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Self

import numpy as np

from digitlab.core.errors import DigitlabError, suggest
from digitlab.core.files import Array
from digitlab.models.kernels.vocabulary import Shape
from digitlab.models.neural.layers import Layer
from digitlab.models.neural.parameters import Declaration


class Stack:
    """Takes newly made layers, and serves for one batch."""

    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers
        self.declarations: dict[str, Declaration] = {}
        self.owners: dict[str, tuple[Layer, str]] = {}  # each array's layer and attribute
        self._all = list(with_sublayers(layers))
        self._constants = [_plain_values(layer) for layer in self._all]  # as `__init__` left them
        seen: Counter[str] = Counter()
        for layer in self._all:
            kind = type(layer).__name__
            seen[kind] += 1
            for attribute, value in vars(layer).items():
                if isinstance(value, Declaration):
                    name = f"{kind}{seen[kind]}.{attribute}"
                    self.declarations[name], self.owners[name] = value, (layer, attribute)
        self.parameters = {name: each for name, each in self.declarations.items() if each.trained}

    def first_values(self, random: np.random.Generator) -> dict[str, Array]:
        return {name: each.first_values(random) for name, each in self.declarations.items()}

    def bind(self, arrays: Mapping[str, Array], t: Array | None = None) -> Self:
        """Give the layers their arrays. With the number t of a step, they are training."""
        for name, (layer, attribute) in self.owners.items():
            setattr(layer, attribute, arrays[name])
        if t is not None:
            for layer in self._all:
                layer.training, layer.t = True, t
        return self

    def forward(self, x: Array) -> Array:
        for layer in self.layers:
            x = forward_through(layer, x)
        return x

    def backward(self, d: Array) -> None:
        for layer in reversed(self.layers):
            d = backward_through(layer, d)
        self.refuse_undeclared_arrays()

    def refuse_undeclared_arrays(self) -> None:
        """An array that a layer means to learn must not be lost in silence."""
        for layer, constants in zip(self._all, self._constants, strict=True):
            now = _plain_values(layer)
            for name in constants:
                if now.get(name) is not constants[name]:
                    raise DigitlabError(
                        f"{layer} changes self.{name}, which would not last to the next batch. "
                        "Declare it with running_state(...), or do not set it in __init__."
                    )
            if not isinstance(layer.gradients, Mapping):
                raise DigitlabError(f"{layer}.gradients must be a dict, by the parameters' names.")
            for name in layer.gradients:
                if (layer, name) not in self.owners.values():
                    declared = [each for owner, each in self.owners.values() if owner is layer]
                    lacking = [each for each in declared if each not in layer.gradients]
                    advice = "Declare it with parameter(...)."
                    if lacking and not hasattr(layer, name):
                        advice = suggest(name, lacking)
                    raise DigitlabError(
                        f"{layer} has a gradient for self.{name}, which would not be trained. "
                        + advice
                    )

    def gradient(self, name: str) -> Array:
        """What `backward` found for this parameter."""
        (layer, attribute), shape = self.owners[name], self.declarations[name].shape
        if attribute not in layer.gradients:
            raise DigitlabError(f'{layer}.backward must set self.gradients["{attribute}"].')
        gradient = _an_array(
            layer.gradients[attribute], f'{layer}.gradients["{attribute}"] must be'
        )
        if _as_matrix(gradient.shape) != shape:
            raise DigitlabError(
                f"{layer}.backward gives {attribute} a gradient of shape {gradient.shape}, "
                f"and {attribute} has the shape {shape}."
            )
        return gradient

    def place_of(self, name: str) -> int:
        """Which of `layers` holds this array, itself or in a sublayer."""
        owner, _ = self.owners[name]
        return next(n for n, layer in enumerate(self.layers) if owner in with_sublayers([layer]))

    def running_state(self) -> dict[str, Array]:
        """As the layers have left it."""
        untrained = [name for name in self.declarations if name not in self.parameters]
        return {name: getattr(*self.owners[name]) for name in untrained}

    def layout(self) -> tuple[list[tuple[str, str]], list[str]]:
        """The names of each matrix of weights and its biases, and those of all other arrays."""
        pairs, names = [], list(self.declarations)
        for first, second in pairwise(names):
            W, b = self.declarations[first], self.declarations[second]
            if W.penalised and b.is_bias and W.shape[1] == b.shape[1]:
                pairs.append((first, second))
        return pairs, [name for name in names if not any(name in pair for pair in pairs)]

    def to_weights(self, arrays: Mapping[str, Array]) -> list[Array]:
        """A copy in the form of `weights_`: each matrix under its biases, then the other arrays."""
        pairs, others = self.layout()
        matrices = [np.vstack([np.array(arrays[b]), np.array(arrays[W])]) for W, b in pairs]
        return [*matrices, *(np.array(arrays[name]) for name in others)]

    def from_weights(self, weights: list[Array]) -> dict[str, Array]:
        """The way back from `to_weights`."""
        pairs, others = self.layout()
        arrays = dict(zip(others, weights[len(pairs) :], strict=True))
        for (W, b), matrix in zip(pairs, weights[: len(pairs)], strict=True):
            arrays[W], arrays[b] = matrix[1:], matrix[:1]
        return arrays

    def weight_shapes(self) -> list[Shape]:
        """Those of the arrays that `to_weights` gives."""
        pairs, others = self.layout()
        shapes = {name: each.shape for name, each in self.declarations.items()}
        matrices = [(1 + shapes[W][0], shapes[W][1]) for W, _ in pairs]
        return [*matrices, *(shapes[name] for name in others)]


def forward_through(layer: Layer, x: Array) -> Array:
    return _an_array(layer.forward(x), f"{layer}.forward must return the layer's output, as")


def backward_through(layer: Layer, d: Array) -> Array:
    demand = f"{layer}.backward must return the loss's derivative by the layer's input, as"
    return _an_array(layer.backward(d), demand)


def _an_array(value: Array, demand: str) -> Array:
    if not hasattr(value, "shape"):
        found = "None" if value is None else f"a {type(value).__name__}"
        raise DigitlabError(f"{demand} an array, not {found}.")
    return value


def with_sublayers(layers: Iterable[object]) -> Iterator[Layer]:
    """Each layer, and after it those that it holds as attributes or in lists."""
    for layer in layers:
        if isinstance(layer, Layer):
            yield layer
            yield from with_sublayers(vars(layer).values())
        elif isinstance(layer, list | tuple):
            yield from with_sublayers(layer)


def _plain_values(layer: Layer) -> dict[str, object]:
    """The numbers and NumPy arrays among a layer's attributes, and in those that are dicts."""
    values = dict(vars(layer))
    for name, value in vars(layer).items():
        if isinstance(value, dict):
            values |= {f"{name}[{key!r}]": each for key, each in value.items()}
    return {
        name: each for name, each in values.items() if isinstance(each, np.ndarray | int | float)
    }


def _as_matrix(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A sum over the rows has one axis, and stands for one row."""
    return (1,) * (2 - len(shape)) + shape
