"""A network's layers in order, with all the arrays that they declare, by name.

A new layer holds no arrays, only a `Declaration` of each: its shape, its initial values, and
whether it is trained. `Stack.bind` puts the real arrays in their place. An array's name is like
`Dense2.W`: the W of the second dense layer. A fitted model stores the same arrays as a list,
`weights_`.

Training, prediction, storage and the gradient check all go through `Stack`, so none of them needs
to know any particular layer.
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
    """A list of newly made layers. Each batch needs a new stack, since layers keep their inputs."""

    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers
        self.declarations: dict[str, Declaration] = {}
        self.owners: dict[str, tuple[Layer, str]] = {}  # each array's layer and attribute
        self._all_layers = list(with_sublayers(layers))
        self._initial_values = [_plain_values(layer) for layer in self._all_layers]
        layers_of_kind: Counter[str] = Counter()
        for layer in self._all_layers:
            kind = type(layer).__name__
            layers_of_kind[kind] += 1
            for attribute, value in vars(layer).items():
                if isinstance(value, Declaration):
                    name = f"{kind}{layers_of_kind[kind]}.{attribute}"
                    self.declarations[name], self.owners[name] = value, (layer, attribute)
        self.parameters = {
            name: declared for name, declared in self.declarations.items() if declared.trained
        }

    def first_values(self, random: np.random.Generator) -> dict[str, Array]:
        """Draw the starting values of all the declared arrays, by name."""
        return {name: array.first_values(random) for name, array in self.declarations.items()}

    def bind(self, arrays: Mapping[str, Array], t: Array | None = None) -> Self:
        """Give the layers their real arrays, in place of the declarations.

        If the number t of a training step is given, the layers are also put into training mode.
        """
        for name, (layer, attribute) in self.owners.items():
            setattr(layer, attribute, arrays[name])
        if t is not None:
            for layer in self._all_layers:
                layer.training, layer.t = True, t
        return self

    def forward(self, x: Array) -> Array:
        for layer in self.layers:
            x = forward_through(layer, x)
        return x

    def backward(self, d: Array) -> None:
        """Backpropagate d, the derivative of the loss with respect to the logits.

        Afterwards each layer holds the gradients of its parameters.
        """
        for layer in reversed(self.layers):
            d = backward_through(layer, d)
        self.refuse_undeclared_arrays()

    def refuse_undeclared_arrays(self) -> None:
        """Raise an error if a layer has changed, or has a gradient for, a value it did not declare.

        Layers are made anew for each batch, and only declared arrays are carried over. Any other
        update would be silently lost.
        """
        for layer, initial_values in zip(self._all_layers, self._initial_values, strict=True):
            current_values = _plain_values(layer)
            for name in initial_values:
                if current_values.get(name) is not initial_values[name]:
                    raise DigitlabError(
                        f"{layer} changes self.{name}, which would not last to the next batch. "
                        "Declare it with running_state(...), or do not set it in __init__."
                    )
            if not isinstance(layer.gradients, Mapping):
                raise DigitlabError(f"{layer}.gradients must be a dict, by the parameters' names.")
            declared = [attribute for owner, attribute in self.owners.values() if owner is layer]
            for name in layer.gradients:
                if name not in declared:
                    raise DigitlabError(
                        f"{layer} has a gradient for self.{name}, which would not be trained. "
                        + _advice_on_undeclared(layer, name, declared)
                    )

    def gradient(self, name: str) -> Array:
        """The gradient that `backward` computed for this parameter, checked for its shape."""
        layer, attribute = self.owners[name]
        shape = self.declarations[name].shape
        if attribute not in layer.gradients:
            raise DigitlabError(f'{layer}.backward must set self.gradients["{attribute}"].')
        gradient = _require_array(
            layer.gradients[attribute], f'{layer}.gradients["{attribute}"] must be'
        )
        if _matrix_shape_of(gradient.shape) != shape:
            raise DigitlabError(
                f"{layer}.backward gives {attribute} a gradient of shape {gradient.shape}, "
                f"and {attribute} has the shape {shape}."
            )
        return gradient

    def place_of(self, name: str) -> int:
        """The position in `layers` of the layer that holds this array, or whose sublayer does."""
        owner, _ = self.owners[name]
        return next(n for n, layer in enumerate(self.layers) if owner in with_sublayers([layer]))

    def running_state(self) -> dict[str, Array]:
        """The arrays that are not trained, such as batch norm's means, as `forward` left them."""
        untrained = [name for name in self.declarations if name not in self.parameters]
        return {name: getattr(*self.owners[name]) for name in untrained}

    def storage_order(self) -> tuple[list[tuple[str, str]], list[str]]:
        """The arrays' names in the order in which `weights_` stores them.

        Returns a list of (weights, biases) pairs, and a list of all the other names. A pair is a
        weight matrix and the biases that are declared right after it, with as many columns. Each
        pair is stored as one matrix.
        """
        pairs, names = [], list(self.declarations)
        for first, second in pairwise(names):
            W, b = self.declarations[first], self.declarations[second]
            if W.penalised and b.is_bias and W.shape[1] == b.shape[1]:
                pairs.append((first, second))
        return pairs, [name for name in names if not any(name in pair for pair in pairs)]

    def to_weights(self, arrays: Mapping[str, Array]) -> list[Array]:
        """Copy the arrays into the form of `weights_`.

        That list starts with one matrix for each pair of weights and biases, with the biases in row
        0. The other arrays follow.
        """
        pairs, others = self.storage_order()
        matrices = [np.vstack([np.array(arrays[b]), np.array(arrays[W])]) for W, b in pairs]
        return [*matrices, *(np.array(arrays[name]) for name in others)]

    def from_weights(self, weights: list[Array]) -> dict[str, Array]:
        """Split `weights_` into the arrays by name. It is the inverse of `to_weights`."""
        pairs, others = self.storage_order()
        arrays = dict(zip(others, weights[len(pairs) :], strict=True))
        for (W, b), matrix in zip(pairs, weights[: len(pairs)], strict=True):
            arrays[W], arrays[b] = matrix[1:], matrix[:1]
        return arrays

    def weight_shapes(self) -> list[Shape]:
        """The shapes of the arrays that `to_weights` returns."""
        pairs, others = self.storage_order()
        shapes = {name: declared.shape for name, declared in self.declarations.items()}
        matrices = [(1 + shapes[W][0], shapes[W][1]) for W, _ in pairs]
        return [*matrices, *(shapes[name] for name in others)]


def _advice_on_undeclared(layer: Layer, name: str, declared: list[str]) -> str:
    """A sentence of advice for a layer that has a gradient for `name`, but has not declared it.

    If the layer has no such attribute and a declared one lacks a gradient, `name` is probably a
    misspelling.
    """
    without_gradient = [attribute for attribute in declared if attribute not in layer.gradients]
    if without_gradient and not hasattr(layer, name):
        return suggest(name, without_gradient)
    return "Declare it with parameter(...)."


def forward_through(layer: Layer, x: Array) -> Array:
    """Call the layer's `forward`, and check that it returns an array."""
    return _require_array(layer.forward(x), f"{layer}.forward must return the layer's output, as")


def backward_through(layer: Layer, d: Array) -> Array:
    """Call the layer's `backward`, and check that it returns an array."""
    requirement = f"{layer}.backward must return the loss's derivative by the layer's input, as"
    return _require_array(layer.backward(d), requirement)


def _require_array(value: Array, requirement: str) -> Array:
    """Return the value if it is an array, or raise an error that begins with `requirement`."""
    if not hasattr(value, "shape"):
        what = "None" if value is None else f"a {type(value).__name__}"
        raise DigitlabError(f"{requirement} an array, not {what}.")
    return value


def with_sublayers(layers: Iterable[object]) -> Iterator[Layer]:
    """Yield each layer, and after it the layers that it holds as attributes or in lists."""
    for layer in layers:
        if isinstance(layer, Layer):
            yield layer
            yield from with_sublayers(vars(layer).values())
        elif isinstance(layer, list | tuple):
            yield from with_sublayers(layer)


def _plain_values(layer: Layer) -> dict[str, object]:
    """The numbers and NumPy arrays among a layer's attributes and in its dicts, by name."""
    values = dict(vars(layer))
    for name, value in vars(layer).items():
        if isinstance(value, dict):
            values |= {f"{name}[{key!r}]": item for key, item in value.items()}
    return {
        name: value for name, value in values.items() if isinstance(value, np.ndarray | int | float)
    }


def _matrix_shape_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape with two axes. An array of one axis, such as a sum over rows, counts as one row."""
    return (1,) * (2 - len(shape)) + shape
