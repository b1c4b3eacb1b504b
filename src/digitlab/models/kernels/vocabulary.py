"""The operations that the learners use besides NumPy's own, each defined here in plain NumPy.

A *formula* is a function that is given to `in_turn` or `row_by_row`. It is ordinary NumPy on
float32 matrices, and is compiled as a whole. To compile a formula, we *trace* it: we call it on
stand-ins for arrays, which record its operations. docs/compiler.md lists what compiles.

With NUMBA_DISABLE_JIT=1 nothing is compiled, and the NumPy definitions here run instead. The tests
check the compiled versions against these definitions.
"""

import os
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels import memory
from digitlab.models.kernels.pixels import Pixels, as_floats, as_pixels, take
from digitlab.models.kernels.run import batches, storing
from digitlab.models.kernels.trace import elementwise, images
from digitlab.models.kernels.trace.arrays import TracedArray
from digitlab.models.kernels.trace.recording import ACTIVE

F = TypeVar("F", bound=Callable[..., Any])
Shape = memory.Shape
Window = images.Window
COMPILED = os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")


def _compiled_as(compiled: Callable[..., Any]) -> Callable[[F], F]:
    """A decorator that calls `compiled` in place of the definition, unless compiling is off."""

    def decorate(definition: F) -> F:
        @wraps(definition)
        def operation(*given: Any, **named: Any) -> Any:
            return (compiled if COMPILED else definition)(*given, **named)

        return cast(F, operation)

    return decorate


def _traced(*arrays: Any) -> bool:
    """Whether a formula is being traced, and any of these arrays is a traced one."""
    return bool(ACTIVE.get()) and any(isinstance(each, TracedArray) for each in arrays)


@_compiled_as(storing.matrix)
def matrix(values: Array) -> Array:
    """A matrix that compiled functions can read, and change with `w[:] = ...`."""
    return np.array(values, np.float32, ndmin=2)


@_compiled_as(storing.design)
def design(pixels: Pixels) -> Array:
    """The design matrix of a linear model: a row for each image, with a 1 before its pixels."""
    return np.insert(as_floats(pixels), 0, 1, axis=1)


@_compiled_as(batches.in_turn)
def in_turn(step: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Return a function that calls `step` on one batch of `size` rows after another.

    That function takes inputs with the same number of rows, and returns the results of all the
    calls, stacked. Its option `numbers` is a list of sequences, each with one entry for each call.
    For example, `in_turn(step, 32)(X, numbers=[rates])` calls `step(X[:32], rates[0])`, then
    `step(X[32:64], rates[1])`, and so on.

    Without any inputs, `step` is called once for each entry of the sequences, or just once if there
    are no sequences either.
    """

    @np.errstate(over="ignore", invalid="ignore")  # as in compiled code
    def run(*given: Pixels | Array, numbers: Sequence[Array] = ()) -> Any:
        inputs, results = [as_pixels(each) for each in given], []
        calls_without_inputs = len(numbers[0]) if numbers else 1
        calls = memory.ceil_div(len(inputs[0].rows), size) if inputs else calls_without_inputs
        for index in range(calls):
            rows = [as_floats(take(x, slice(index * size, (index + 1) * size))) for x in inputs]
            returned = step(*rows, *(np.float32(each[index]) for each in numbers))
            results.append(_copied(returned))  # a later step may change what this one returned
        return batches.stacked(results)

    return run


def _copied(returned: Any) -> Any:
    """A float32 copy of what a step returned, which is an array, a tuple of them or None."""
    if isinstance(returned, tuple):
        return tuple(map(_copied, returned))
    return None if returned is None else np.array(returned, np.float32, ndmin=2)


@_compiled_as(batches.row_by_row)
def row_by_row(formula: Callable[..., Any], size: int) -> Callable[..., Any]:
    """A function that applies `formula` to batches of its inputs' rows, as in prediction.

    Unlike the step of `in_turn`, the formula must change no matrix and treat each row on its own.
    The batches can then run in any order, and have any size up to `size`.
    """
    return in_turn(formula, size)


@_compiled_as(storing.orthonormal)
def orthonormal(vectors: Array) -> Array:
    """Make the rows orthonormal, as Gram-Schmidt does. Rows beyond the rank become 0."""
    count = len(vectors)
    # With these extra zeros, QR gives `count` vectors even if the rows are shorter than that.
    padded = np.pad(vectors, ((0, 0), (0, count)))
    q, r = np.linalg.qr(padded.T.astype(float))
    lengths = r.diagonal()  # of each row's part that is orthogonal to the earlier rows, with a sign
    independent = abs(lengths) > 1e-5 * abs(lengths).max()
    return (q * np.sign(lengths) * independent).T[:, :-count]


def erf(x: Array) -> Array:
    """The error function, which NumPy lacks."""
    if _traced(x):
        return elementwise.erf(x)
    from scipy import special  # slow to import, and compiled code does without it

    return special.erf(x)


def neighbours(rows: Array, places: Array) -> list[Array]:
    """Return the two pixels on either side of each place, for interpolating between them.

    `places[i]` holds column numbers p for row i. The first result holds rows[i, p], and the second
    holds rows[i, p + 1]. Each p is rounded down, and clipped so that both columns exist. For
    example, rows [[10, 20, 30]] and places [[0, 1.5]] give [[10, 20]] and [[20, 30]].
    """
    if _traced(rows, places):
        return images.neighbours(rows, places)
    first = np.clip(np.nan_to_num(places), 0, rows.shape[1] - 2).astype(int)
    return [np.take_along_axis(rows, first + side, axis=1) for side in (0, 1)]


def patches(x: Array, window: Window) -> Any:
    """The matrix with a row for each position of a sliding window, also known as im2col.

    x has a row for each pixel of each image, and a column for each channel. A row of the result
    holds all the values that the window covers at one position. They are ordered by the window's
    row, then by its column, and then by channel.
    """
    if _traced(x):
        return images.patches(x, window)
    batch = x.reshape(-1, *window.shape, x.shape[1])
    padded = np.pad(batch, [(0, 0), window.margins, window.margins, (0, 0)])
    covered = np.stack(_covered_pixels(window, padded), axis=3)
    return covered.reshape(-1, window.kernel**2 * x.shape[1])


def overlaid(rows: Array, window: Window) -> Any:
    """Add rows like those of `patches` back into images, which is also known as col2im.

    Each pixel gets the sum of its entries in all the patches that cover it.
    """
    if _traced(rows):
        return images.overlaid(rows, window)
    cells = window.kernel**2
    channels = rows.shape[1] // cells
    by_cell = rows.reshape(-1, *window.places, cells, channels)
    padded_shape = np.add(window.shape, sum(window.margins))
    padded = np.zeros((len(by_cell), *padded_shape, channels))
    for cell, pixels in enumerate(_covered_pixels(window, padded)):
        pixels += by_cell[:, :, :, cell]  # `pixels` is a view, so this adds to `padded`
    (height, width), start = window.shape, window.margins[0]
    inner = padded[:, start : start + height, start : start + width]
    return inner.reshape(-1, channels).astype(rows.dtype)


def _covered_pixels(window: Window, padded: Array) -> list[Array]:
    """For each cell of the window, a view of the pixels that the cell covers as the window slides.

    `padded` has the axes (image, row, column, channel), and includes the blank margins.
    """
    (height, width), k = window.places, window.kernel
    return [padded[:, i : i + height, j : j + width] for i, j in np.ndindex(k, k)]


def corners(x: Array, shape: Shape) -> list[Any]:
    """Cut images into 2x2 squares, and return a matrix for each of a square's four corners.

    x has a row for each pixel of images of this shape, and a column for each channel. Each result
    has a row for each square. The results are the top left, top right, bottom left and bottom right
    pixels, so their maximum is 2x2 max pooling. An odd last row or column is left out.
    """
    if _traced(x):
        return images.corners(x, shape)
    return [each.copy().reshape(-1, x.shape[1]) for each in _corner_views(x, shape)]


def from_corners(parts: list[Any], shape: Shape) -> Any:
    """Put the four matrices of `corners` together as images. An odd last row or column is 0."""
    if _traced(*parts):
        return images.from_corners(parts, shape)
    squares_per_image = (shape[0] // 2) * (shape[1] // 2)
    count = len(parts[0]) // squares_per_image
    x = np.zeros((count * shape[0] * shape[1], parts[0].shape[1]), parts[0].dtype)
    for corner, part in zip(_corner_views(x, shape), parts, strict=True):
        corner[:] = part.reshape(corner.shape)
    return x


def _corner_views(x: Array, shape: Shape) -> list[Array]:
    """Four views of the images, one for each corner of their 2x2 squares."""
    even = x.reshape(-1, *shape, x.shape[1])[:, : shape[0] // 2 * 2, : shape[1] // 2 * 2]
    return [even[:, i::2, j::2] for i, j in np.ndindex(2, 2)]


def uniform(shape: tuple[int, ...], seed: int, t: Array) -> Array:
    """Uniform random numbers from 0 to 1, which differ for each seed and each step number t.

    Compiled code cannot call NumPy's generator in each step. So one fixed array is drawn from the
    seed, and each step hashes the bits of that array together with t.
    """
    fixed = np.random.default_rng(seed).random(shape, np.float32)
    if _traced(t):
        return elementwise.primitive("scramble", fixed, t)
    # `scramble` in generate/primitives.py is the same hash, and the two must give the same bits.
    step_bits = np.full(1, t, np.float32).view(np.uint32)
    bits = fixed.view(np.uint32) + step_bits * 0x61C88647  # the golden ratio's hash multiplier
    for factor in (0x21F0AAAD, 0x735A2D97):  # two rounds of xorshift and multiply mix the bits
        bits = (bits ^ (bits >> 15)) * factor
    return (bits >> 8).astype(np.float32) / 2**24  # a float32 holds the top 24 bits exactly
