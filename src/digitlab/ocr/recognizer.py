"""The reader's trained network, which slides along a line of writing and names what it passes.

It takes a strip: the line, scaled to 32 pixels of height. At every fourth pixel along the strip it
gives the probability that each symbol is centred there, and that symbol's box.

`make reader` trains it with the layers in models/neural. Here it runs on NumPy alone, so that it
needs no compiling, and so that an edit to a learner's formula cannot change what it reads.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from digitlab.core.files import Array, read_arrays

DIGITS, MARKS, NOT_A_DIGIT = "0123456789", ".,-", "?"
CLASSES = ("", *DIGITS, *MARKS, NOT_A_DIGIT)  # the first stands for "no symbol is centred here"
HEIGHT = 32  # of a strip, in pixels
POOLINGS = 2  # how many of the first convolutions are followed by 2x2 max pooling
STRIDE = 2**POOLINGS  # pixels from one position of the network to the next
BOX_UNIT = 8  # pixels. The network gives boxes in this unit
WEIGHTS = Path(__file__).with_name("weights.npz")
_POSITIONS_AT_ONCE = 128  # the activations of this many positions fit into the CPU's cache
_CONTEXT = 4  # positions: how far the small convolutions see beyond the window

Weights = list[tuple[Array, Array]]  # each layer's W and b


class Positions(NamedTuple):
    """The network's answers along a strip. Each array has a row for each position."""

    x: Array  # the position, in pixels of the strip
    probabilities: Array  # a column for each of `CLASSES`
    boxes: Array  # the symbol's centre x, centre y, width and height, in pixels of the strip


@cache
def load_weights(file: Path = WEIGHTS) -> Weights:
    """Read the weights W and the biases b of each layer.

    A convolution's W is (kernel, kernel, channels, filters). A dense layer's is (inputs, units).
    """
    arrays = {name: values.astype(np.float32) for name, values in read_arrays(file).items()}
    return [(arrays[f"W{n}"], arrays[f"b{n}"]) for n in range(1, len(arrays) // 2 + 1)]


def scan(strip: Array, weights: Weights) -> Positions:
    """Run the network along a uint8 strip of any length, and decode its outputs.

    A long strip is run in overlapping parts, which gives the same answers and is faster.
    """
    count = strip.shape[1] // STRIDE + 1
    margin = HEIGHT // 2 + _CONTEXT * STRIDE
    padded = np.pad(strip, [(0, 0), (margin, margin)]) / np.float32(255)
    parts = []
    for first in range(0, count, _POSITIONS_AT_ONCE):
        last = min(first + _POSITIONS_AT_ONCE, count) - 1
        window = padded[:, first * STRIDE : last * STRIDE + 2 * margin]
        parts.append(forward(window, weights)[_CONTEXT:-_CONTEXT])
    logits, boxes = np.split(np.concatenate(parts), [len(CLASSES)], axis=1)

    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    x = STRIDE * np.arange(count)
    boxes = BOX_UNIT * boxes + np.array([0, HEIGHT / 2, 0, 0])
    boxes[:, 0] += x
    return Positions(x, odds / odds.sum(axis=1, keepdims=True), boxes)


def forward(strip: Array, weights: Weights) -> Array:
    """The network's forward pass on a strip of floats.

    The result has a row for each position at which a whole 32x32 window fits into the strip. The
    row holds a logit for each class, and then the four numbers of a box.
    """
    *convolutions, (window_W, window_b), (hidden_W, hidden_b), (output_W, output_b) = weights
    x = strip[:, :, None]
    for number, (W, b) in enumerate(convolutions):
        margin = len(W) // 2
        x = _convolved(np.pad(x, [(margin, margin), (margin, margin), (0, 0)]), W)
        if number < POOLINGS:
            x = np.maximum(x[0::2], x[1::2])
            x = np.maximum(x[:, 0::2], x[:, 1::2])
        x = np.maximum(x + b, 0)
    x = np.maximum(_convolved(x, window_W)[0] + window_b, 0)
    x = np.maximum(x @ hidden_W + hidden_b, 0)
    return np.asarray(x @ output_W + output_b)


def _convolved(x: Array, W: Array) -> Array:
    """Convolve x, of (height, width, channels), with the filters W, without padding."""
    patches = sliding_window_view(x, W.shape[:3])[:, :, 0]
    return np.tensordot(patches, W, axes=3)
