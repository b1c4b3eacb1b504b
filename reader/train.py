"""The stage that trains the reader's network and writes its weights: python -m reader.train

Its training data is the "ribbon" that the stage `examples` makes: all the made-up lines of writing,
joined end to end in one image that is 32 pixels high.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from digitlab.core.files import Array, write_arrays
from digitlab.core.seeds import stream
from digitlab.models.kernels.vocabulary import Window, in_turn, matrix
from digitlab.models.neural.convolution import Convolve, Pool, Reshape, Shift
from digitlab.models.neural.layers import Activate, Dense, Layer
from digitlab.models.neural.optimizers import StepCount, adam, descend, one_cycle
from digitlab.models.neural.parameters import Init, glorot, he
from digitlab.models.neural.stack import Stack
from digitlab.ocr.recognizer import CLASSES, HEIGHT, POOLINGS, STRIDE, WEIGHTS
from reader import settings
from reader.targets import COLUMNS, loss_and_derivative, targets_at

WIDTH = 256  # pixels of the ribbon in one training window
# The positions in a window at which the network answers.
POSITIONS = np.arange(HEIGHT // 2, WIDTH - HEIGHT // 2 + 1, STRIDE)
_STEPS_PER_CALL = 50


@dataclass(frozen=True)
class Recipe:
    """The `train` entry of params.yaml."""

    kernels: list[int]
    channels: list[int]
    hidden: list[int]
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float

    def stack(self) -> Stack:
        """A CNN whose first dense layer is a convolution too, so that it slides along the line."""
        init = Init(he, 0.0, True)
        layers: list[Layer] = [Reshape(1)]
        shape, inputs = (HEIGHT, WIDTH), 1
        for number, (kernel, filters) in enumerate(zip(self.kernels, self.channels, strict=True)):
            layers.append(Convolve(Window(shape, kernel, True), inputs, filters, init))
            if number < POOLINGS:
                layers.append(Pool(shape))
                shape = shape[0] // 2, shape[1] // 2
            layers += [Shift(filters, init), Activate("relu")]
            inputs = filters
        first, second = self.hidden
        layers.append(Convolve(Window(shape, shape[0], False), inputs, first, init))
        layers += [Shift(first, init), Activate("relu")]
        layers += [Dense(first, second, init), Activate("relu")]
        return Stack([*layers, Dense(second, len(CLASSES) + 4, Init(glorot, 0.0, True))])


def train(recipe: Recipe, ribbon: Array, symbols: Array, seed: int) -> list[Array]:
    """Fit the network to the ribbon, and return each layer's weights with the biases in row 0."""
    first_values = recipe.stack().first_values(stream(seed, "init"))
    arrays = {name: matrix(values) for name, values in first_values.items()}
    m, v = ({name: matrix(0 * each) for name, each in first_values.items()} for _ in range(2))

    def step(x: Array, y: Array, t: Array, rate: Array) -> Array:
        stack = recipe.stack().bind(arrays, t)
        losses, derivative = loss_and_derivative(stack.forward(x), y.reshape(-1, COLUMNS))
        stack.backward(derivative / len(derivative))
        for name, declared in stack.parameters.items():
            direction = adam(stack.gradient(name), m[name], v[name], t)
            descend(arrays[name], direction, rate, recipe.weight_decay * declared.penalised)
        return losses.reshape(len(x), -1)

    take_steps, losses = in_turn(step, recipe.batch_size), []
    for steps, windows, targets in _batches(recipe, ribbon, symbols, seed):
        rates = recipe.learning_rate * one_cycle(StepCount(steps, steps * 0 + 1, recipe.steps))
        losses.append(take_steps(windows, targets, numbers=[steps + 1, rates]).mean())
        if len(losses) % 20 == 0:
            print(f"step {steps[-1] + 1:,}: loss {np.mean(losses[-20:]):.4f}", flush=True)
    return recipe.stack().to_weights(arrays)


def _batches(
    recipe: Recipe, ribbon: Array, symbols: Array, seed: int
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the training data for a few steps at a time.

    Each item holds the steps' numbers, their windows of the ribbon with one window in each row, and
    the targets of those windows.
    """
    random, starts = stream(seed, "windows"), np.empty(0, int)
    spacing = len(POSITIONS) * STRIDE
    while len(starts) < recipe.steps * recipe.batch_size:  # each epoch cuts at other places
        epoch = np.arange(random.integers(spacing), ribbon.shape[1] - WIDTH, spacing)
        starts = np.concatenate([starts, random.permutation(epoch)])
    for first in range(0, recipe.steps, _STEPS_PER_CALL):
        steps = np.arange(first, min(first + _STEPS_PER_CALL, recipe.steps))
        chosen = starts[first * recipe.batch_size : (steps[-1] + 1) * recipe.batch_size]
        windows = np.array([ribbon[:, start : start + WIDTH].ravel() for start in chosen])
        targets = targets_at((chosen[:, None] + POSITIONS).ravel(), symbols)
        yield steps, windows / np.float32(255), targets.reshape(len(chosen), -1)


def packaged(recipe: Recipe, weights: list[Array]) -> dict[str, Array]:
    """The arrays that `ocr.recognizer.load_weights` reads. They are float16, to halve the file."""
    kernels = [*recipe.kernels, HEIGHT // STRIDE]
    arrays: dict[str, Array] = {}
    for number, layer in enumerate(weights):
        W, b = layer[1:].astype(np.float16), layer[0].astype(np.float16)
        if number < len(kernels):
            W = W.reshape(kernels[number], kernels[number], -1, len(b))
        arrays |= {f"W{number + 1}": W, f"b{number + 1}": b}
    return arrays


def main() -> None:
    params = settings.read_params()
    recipe = Recipe(**params["train"])
    ribbon = np.load(settings.EXAMPLES / "ribbon.npy")
    symbols = np.asfortranarray(np.load(settings.EXAMPLES / "symbols.npy"))
    write_arrays(WEIGHTS, packaged(recipe, train(recipe, ribbon, symbols, params["seed"])))


if __name__ == "__main__":
    main()
