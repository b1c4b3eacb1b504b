"""Backpropagation. For layers l = 1..L, with a 1 put before each layer's input for the biases:

    forward     h[l] = f(h[l-1] W[l])                    h[0] is the image; layer L has no f
    backward    d[L] = dLoss/dh[L]        d[l] = (d[l+1] W[l+1]') * f'(h[l])
    update      W[l] steps against h[l-1]' d[l]

Every function here works on the calling thread's share of a layer: see `network` for the layout.
"""

from digitlab.core.files import Array
from digitlab.models.activations import activate, slope
from digitlab.models.kernels.functions import flush
from digitlab.models.kernels.jit import inlined, kernel
from digitlab.models.kernels.lanes import NARROW, WIDE, load, store, transpose_block
from digitlab.models.kernels.pixels import (
    START,
    Pixels,
    list_lit_pixels,
    read_image,
    transpose_sparse,
)
from digitlab.models.kernels.products import add_outer_product, product, sparse_product
from digitlab.models.kernels.team import Member, my_rows, my_share, wait_for_team
from digitlab.models.losses import Loss, output_error
from digitlab.models.network import Backward, Batch, Network, strips_of
from digitlab.models.optimizers import SGD, Plan, Step, descend, step_of

_ROWS_AT_ONCE = 40  # so few rows of a gradient stay in the fastest cache until they are used


@kernel
def train(
    member: Member,
    network: Network,
    batch: Batch,
    back: Backward,
    pixels: Pixels,
    labels: Array,
    loss: Loss,
    plan: Plan,
    tallies: Array,
) -> None:
    """Take one step for each batch of `pixels`, in order."""
    top, outputs = len(network.weights) - 1, network.sizes[-1]
    for index in range(len(plan.rates)):
        first = index * batch.size
        count = min(batch.size, len(labels) - first)
        forward(member, network, batch, pixels, first, count)

        mine, end = my_share(member, count)
        for i in range(mine, end):
            logits = batch.outputs[top, i, START : START + outputs]
            delta = back.deltas[top, i, START : START + outputs]
            output_error(loss, logits, labels[first + i], delta, tallies[first + i])
        wait_for_team(member)
        for layer in range(top - 1, -1, -1):
            _propagate_back(member, network, batch, back, layer, count)
            wait_for_team(member)

        step = step_of(plan, index, count)
        for layer in range(top + 1):
            _update(member, network, batch, back, layer, step)
        wait_for_team(member)


@kernel
def predict(alone: Member, network: Network, batch: Batch, pixels: Pixels, logits: Array) -> None:
    top = len(network.weights) - 1
    for first in range(0, len(logits), batch.size):
        count = min(batch.size, len(logits) - first)
        forward(alone, network, batch, pixels, first, count)
        for i in range(count):
            for k in range(logits.shape[1]):
                logits[first + i, k] = batch.outputs[top, i, START + k]


@inlined
def forward(
    member: Member, network: Network, batch: Batch, pixels: Pixels, first: int, count: int
) -> None:
    """Fill `batch.outputs` for `count` images."""
    images, my_lit = batch.images[member.rank], member.rank * batch.size
    for i in range(count):
        row = 0 if batch.sparse else i
        read_image(pixels, first + i, images, row)
        if batch.sparse:
            list_lit_pixels(images, row, network.sizes[0], batch.lit, my_lit + i)

    for layer in range(len(network.weights)):
        below = batch.outputs[layer - 1] if layer else images
        inputs = network.sizes[layer]
        strips, width = strips_of(network.sizes[layer + 1])
        for strip in range(strips):
            low, high = my_rows(member, strip, strips, count)
            left = START + strip * WIDE
            weights = network.weights[layer, strip, : 1 + inputs, :width]
            h = batch.outputs[layer, low:high, left : left + width]
            if layer == 0 and batch.sparse:
                sparse_product(batch.lit, my_lit + low, weights, h)
            else:
                product(below[low:high, START - 1 : START + inputs], weights, h)
            if layer < len(network.weights) - 1:
                for i in range(len(h)):
                    for unit in range(0, width, NARROW):
                        store(h, i, unit, activate(network.activation, load(h, i, unit, NARROW)))
        wait_for_team(member)


@inlined
def _propagate_back(
    member: Member, network: Network, batch: Batch, back: Backward, layer: int, count: int
) -> None:
    """d[layer] = (d[layer + 1] W[layer + 1]') * f'(h[layer])"""
    units, above = network.sizes[layer + 1], network.sizes[layer + 2]
    strips, width = strips_of(units)
    for strip in range(strips):
        low, high = my_rows(member, strip, strips, count)
        if low == high:
            continue
        left = START + strip * WIDE
        transposed = back.scratch[member.rank, :above, :width]
        _transpose_strip(network.weights[layer + 1], strip * WIDE, transposed)
        h = batch.outputs[layer, low:high, left : left + width]
        d = back.deltas[layer, low:high, left : left + width]
        product(back.deltas[layer + 1, low:high, START : START + above], transposed, d)
        for i in range(len(d)):
            for unit in range(0, width, NARROW):
                derivative = slope(network.activation, load(h, i, unit, NARROW))
                store(d, i, unit, flush(load(d, i, unit, NARROW) * derivative))


@inlined
def _transpose_strip(strips: Array, first: int, out: Array) -> None:
    """out[k, j] = the weight from input first + j to unit k."""
    for k in range(0, len(out), NARROW):
        for j in range(0, out.shape[1], NARROW):
            transpose_block(strips[k // WIDE, 1 + first + j :, k % WIDE :], out[k:, j:])


@inlined
def _update(
    member: Member, network: Network, batch: Batch, back: Backward, layer: int, step: Step
) -> None:
    """W[layer] steps against h[layer - 1]' d[layer]."""
    count, rows = step.batch_size, 1 + network.sizes[layer]
    below = batch.outputs[layer - 1] if layer else batch.images[member.rank]
    inputs = below[:count, START - 1 : START - 1 + rows].T
    sparse, my_lit = layer == 0 and batch.sparse, member.rank * batch.size
    # Plain SGD on one image leaves the weights of its blank pixels as they are.
    lit_rows_only = sparse and count == 1 and step.optimizer == SGD
    lit_rows_only = lit_rows_only and step.l2 == 0 and step.weight_decay == 0
    if sparse and not lit_rows_only:
        transpose_sparse(batch.lit, my_lit, count, back.lit_by, member.rank * rows, rows)

    strips, width = strips_of(network.sizes[layer + 1])
    for strip in range(strips - 1, -1, -1):  # the last is still in the cache from `forward`
        low, high = my_rows(member, strip, strips, rows)
        left = START + strip * WIDE
        d = back.deltas[layer, :count, left : left + width]
        weights = network.weights[layer, strip]
        if lit_rows_only:
            if low == 0 < high:
                add_outer_product(batch.lit, my_lit, d, -step.rate, -step.bias_rate, weights)
            continue
        means, squares = back.means[layer, strip], back.squares[layer, strip]
        for top in range(low, high, _ROWS_AT_ONCE):
            end = min(top + _ROWS_AT_ONCE, high)
            gradient = back.scratch[member.rank, : end - top, :width]
            if sparse:
                sparse_product(back.lit_by, member.rank * rows + top, d, gradient)
            else:
                product(inputs[top:end, :], d, gradient)
            descend(step, gradient, weights[top:end], means[top:end], squares[top:end], top == 0)
