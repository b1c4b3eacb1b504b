"""The operations that the learners use besides NumPy's own. Each body here is the definition.

A function given to `in_turn` or `row_by_row` is ordinary NumPy on float32 matrices, and is compiled
as a whole. docs/methods.md lists what compiles. With NUMBA_DISABLE_JIT=1 nothing is compiled, and
these bodies run.
"""

import os
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels import batches, grids
from digitlab.models.kernels.pixels import Pixels, as_floats, as_pixels, take
from digitlab.models.kernels.tracing import Symbol, elementwise, symbol

F = TypeVar("F", bound=Callable[..., Any])
Shape = grids.Shape
Window = grids.Window
COMPILED = os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")


def _tuned(definition: F) -> F:
    @wraps(definition)
    def operation(*given: Any) -> Any:
        return (getattr(batches, definition.__name__) if COMPILED else definition)(*given)

    return cast(F, operation)


@_tuned
def matrix(values: Array) -> Array:
    """A matrix that compiled functions can read, and change with `w[:] = ...`."""
    return np.array(values, np.float32, ndmin=2)


@_tuned
def design(pixels: Pixels) -> Array:
    """The images as rows, each after a 1."""
    return np.insert(as_floats(pixels), 0, 1, axis=1)


@_tuned
def in_turn(step: Callable[..., Any], size: int) -> Callable[..., Any]:
    """A function that calls `step` on each `size` rows of its inputs, and stacks the results.

    `numbers` are sequences with an entry for each call, and give `step` its last arguments.
    """

    @np.errstate(over="ignore", invalid="ignore")  # as in compiled code
    def run(*given: Pixels | Array, numbers: Sequence[Array] = ()) -> Any:
        inputs, results = [as_pixels(each) for each in given], []
        calls = -(-len(inputs[0].rows) // size) if inputs else len(numbers[0]) if numbers else 1
        for index in range(calls):
            rows = [as_floats(take(x, slice(index * size, (index + 1) * size))) for x in inputs]
            results.append(step(*rows, *(np.float32(each[index]) for each in numbers)))
        return batches.stacked(results)

    return run


@_tuned
def row_by_row(function: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Like `in_turn`, for a function that changes nothing and treats each row on its own."""
    return in_turn(function, size)


@_tuned
def orthonormal(vectors: Array) -> Array:
    """Rows of length 1, each at right angles to those before it. Any beyond the rank are 0."""
    q, r = np.linalg.qr(np.pad(vectors, ((0, 0), (0, len(vectors)))).T.astype(float))
    lengths = r.diagonal()
    return (q * np.sign(lengths) * (abs(lengths) > 1e-5 * abs(lengths).max())).T[:, : -len(vectors)]


def erf(x: Array) -> Array:
    """The error function, which NumPy lacks."""
    if isinstance(x, Symbol):
        return cast(Array, elementwise("erf", x))
    from scipy import special  # slow to import, and compiled code does without it

    return special.erf(x)


def neighbours(rows: Array, places: Array) -> list[Array]:
    """rows[i, p] and rows[i, p + 1], for each whole number p in places[i]."""
    if isinstance(rows, Symbol):
        at = elementwise("add", places, np.zeros_like(rows[:, :1]))
        return [Symbol("neighbour", [rows, at], at.shape, side) for side in (0, 1)]
    first = np.clip(np.nan_to_num(places), 0, rows.shape[1] - 2).astype(int)
    return [np.take_along_axis(rows, first + side, axis=1) for side in (0, 1)]


def patches(x: Array, window: Window) -> Any:
    """A row for each place of the window, with all that it covers: down, across, then by channel.

    Here and below, images have a row for each pixel and a column for each channel.
    """
    if isinstance(x, Symbol):
        return grids.Patches(x, window)
    images = x.reshape(-1, *window.shape, x.shape[1])
    padded = np.pad(images, [(0, 0), window.margins, window.margins, (0, 0)])
    covered = np.stack(_under(window, padded), axis=3)
    return covered.reshape(-1, window.kernel**2 * x.shape[1])


def overlaid(rows: Array, window: Window) -> Any:
    """The way back from `patches`: each pixel gets the sum of its entries in all of them."""
    if isinstance(rows, Symbol):
        return grids.overlaid(rows, window)
    taps = rows.reshape(-1, *window.places, window.kernel**2, rows.shape[1] // window.kernel**2)
    padded = np.zeros((len(taps), *np.add(window.shape, sum(window.margins)), taps.shape[4]))
    for tap, pixels in enumerate(_under(window, padded)):
        pixels += taps[:, :, :, tap]
    (height, width), start = window.shape, window.margins[0]
    images = padded[:, start : start + height, start : start + width]
    return images.reshape(-1, taps.shape[4]).astype(rows.dtype)


def _under(window: Window, padded: Array) -> list[Array]:
    (height, width), k = window.places, window.kernel
    return [padded[:, i : i + height, j : j + width] for i, j in np.ndindex(k, k)]


def corners(x: Array, shape: Shape) -> list[Any]:
    """The four pixels of each 2x2 square, in reading order. An odd last line is left out."""
    if isinstance(x, Symbol):
        return grids.corners(x, shape)
    return [each.reshape(-1, x.shape[1]) for each in _squares(x, shape)]


def from_corners(parts: list[Any], shape: Shape) -> Any:
    """The way back from `corners`. An odd last line is 0."""
    if isinstance(parts[0], Symbol):
        return grids.from_corners(parts, shape)
    images = len(parts[0]) // (shape[0] // 2 * (shape[1] // 2))
    x = np.zeros((images * shape[0] * shape[1], parts[0].shape[1]), parts[0].dtype)
    for corner, part in zip(_squares(x, shape), parts, strict=True):
        corner[:] = part.reshape(corner.shape)
    return x


def _squares(x: Array, shape: Shape) -> list[Array]:
    even = x.reshape(-1, *shape, x.shape[1])[:, : shape[0] // 2 * 2, : shape[1] // 2 * 2]
    return [even[:, i::2, j::2] for i, j in np.ndindex(2, 2)]


def uniform(shape: tuple[int, ...], seed: int, t: Array) -> Array:
    """Random numbers of 0..1, which are others in each step t."""
    fixed = np.random.default_rng(seed).random(shape, np.float32)
    if isinstance(t, Symbol):
        return elementwise("scramble", symbol(fixed), t)
    bits = fixed.view(np.uint32) + np.full(1, t, np.float32).view(np.uint32) * 0x61C88647
    for factor in (0x21F0AAAD, 0x735A2D97):
        bits = (bits ^ bits >> 15) * factor
    return (bits >> 8).astype(np.float32) / 2**24
