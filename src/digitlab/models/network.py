"""The memory of a feed-forward network, laid out for the kernels in `backprop`.

A layer is a matrix with the biases in row 0 and one more row per input. It is cut into strips of
64 units (16 in a small layer): a strip's sums fit in the registers, and a thread keeps its strips
in its own cache. Units that only fill up a strip have zero weights, and keep them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.jit import inlined
from digitlab.models.kernels.lanes import NARROW, WIDE
from digitlab.models.kernels.pixels import START
from digitlab.models.kernels.products import SparseRows, aligned_zeros, round_up, sparse_rows


class Network(NamedTuple):
    sizes: Array  # the number of inputs, then of each layer's units
    activation: int
    weights: Array  # (layer, strip, 1 + input, unit in the strip)


class Batch(NamedTuple):
    """Room for one batch. Each thread has its own copy of the input, dense or sparse."""

    size: int
    sparse: bool
    images: Array  # (thread, sample, START + pixel)
    lit: SparseRows  # by thread and sample: the non-zero pixels
    outputs: Array  # (layer, sample, START + unit)


class Backward(NamedTuple):
    """What training needs besides."""

    deltas: Array  # like `Batch.outputs`: dLoss / d(a unit's weighted input)
    lit_by: SparseRows  # by thread and pixel: the samples in which it is not zero
    scratch: Array  # (thread, row, unit in the strip)
    means: Array  # like `Network.weights`: the optimizer's running averages
    squares: Array


@inlined
def strips_of(units: int) -> tuple[int, int]:
    """How many strips a layer has, and how wide they are."""
    return (units + WIDE - 1) // WIDE, WIDE if units > NARROW else NARROW


def pack(layers: Sequence[Array]) -> Array:
    """Cut (1 + inputs, units) matrices into strips. Pages that stay zero take no memory."""
    strips = max(round_up(layer.shape[1], WIDE) for layer in layers) // WIDE
    inputs = round_up(max(map(len, layers)) - 1, WIDE)
    packed = aligned_zeros(len(layers), strips, 1 + inputs, WIDE)
    for index, layer in enumerate(layers):
        for strip, first in enumerate(range(0, layer.shape[1], WIDE)):
            part = layer[:, first : first + WIDE]
            packed[index, strip, : len(part), : part.shape[1]] = part
    return packed


def unpack(packed: Array, sizes: Array) -> list[Array]:
    return [
        np.hstack(list(strips[: round_up(units, WIDE) // WIDE, : 1 + inputs]))[:, :units]
        for strips, inputs, units in zip(packed, sizes[:-1], sizes[1:], strict=True)
    ]


def network_of(layers: Sequence[Array], activation: int = 0) -> Network:
    sizes = np.array([len(layers[0]) - 1, *(layer.shape[1] for layer in layers)], np.intp)
    return Network(sizes, activation, pack(layers))


def new_batch(network: Network, size: int, threads: int, sparse: bool) -> Batch:
    pixels, units = int(network.sizes[0]), int(network.sizes[1:].max())
    images = aligned_zeros(threads, 1 if sparse else size, START + round_up(pixels, WIDE))
    outputs = aligned_zeros(len(network.weights), size, START + round_up(units, WIDE))
    images[..., START - 1] = outputs[..., START - 1] = 1
    return Batch(size, sparse, images, sparse_rows(threads, size * sparse, 1 + pixels), outputs)


def new_backward(network: Network, batch: Batch, means: Array, squares: Array) -> Backward:
    threads = len(batch.images)
    lit_by = sparse_rows(threads, (1 + int(network.sizes[0])) * batch.sparse, batch.size)
    scratch = aligned_zeros(threads, batch.outputs.shape[2], WIDE)
    return Backward(aligned_zeros(*batch.outputs.shape), lit_by, scratch, means, squares)
