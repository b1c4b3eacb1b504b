"""A gated recurrent unit that reads an image row by row, and backpropagation through time.

With a = [1, x] W from the row x, and b = [1, h] U from the state h, each in three parts:

    reset   r = sigmoid(a1 + b1)        candidate   n = tanh(a3 + r b3)
    update  z = sigmoid(a2 + b2)        next state  h' = n + z (h - n)

Samples do not meet until their gradients are summed, so threads take whole samples.
"""

from typing import NamedTuple

from digitlab.core.files import Array
from digitlab.models.activations import sigmoid, tanh
from digitlab.models.kernels.functions import flush
from digitlab.models.kernels.jit import kernel
from digitlab.models.kernels.lanes import NARROW, load, store
from digitlab.models.kernels.pixels import START
from digitlab.models.kernels.products import aligned_zeros, product
from digitlab.models.kernels.team import Member, my_share


class Tape(NamedTuple):
    """All that the forward pass leaves for the backward one, by (time, sample, value)."""

    rows: Array  # [1, x]
    states: Array  # h from column START on, after a 1; it has one more time than the others
    from_row: Array  # a, then r, z and n, then dLoss/da
    from_state: Array  # b, then dLoss/db
    errors: Array  # (2, sample, unit): dLoss/dh, and the part of it that comes through U


def new_tape(samples: int, shape: tuple[int, int], units: int) -> Tape:
    """`units` is a multiple of 16."""
    times, width = shape
    rows = aligned_zeros(times, samples, 1 + width)
    states = aligned_zeros(times + 1, samples, START + units)
    rows[..., 0] = states[..., START - 1] = 1
    from_row, from_state = (aligned_zeros(times, samples, 3 * units) for _ in range(2))
    return Tape(rows, states, from_row, from_state, aligned_zeros(2, samples, units))


@kernel
def forward(member: Member, tape: Tape, w: Array, u: Array) -> None:
    low, high = my_share(member, tape.rows.shape[1])
    units = len(u) - 1
    for t in range(len(tape.rows)):
        a, b = tape.from_row[t, low:high, :], tape.from_state[t, low:high, :]
        product(tape.rows[t, low:high, :], w[:, :], a)
        product(tape.states[t, low:high, START - 1 :], u[:, :], b)
        h, after = tape.states[t, low:high, START:], tape.states[t + 1, low:high, START:]
        for i in range(high - low):
            for j in range(0, units, NARROW):
                j2, j3 = j + units, j + 2 * units
                r = sigmoid(load(a, i, j, NARROW) + load(b, i, j, NARROW))
                z = sigmoid(load(a, i, j2, NARROW) + load(b, i, j2, NARROW))
                n = tanh(load(a, i, j3, NARROW) + r * load(b, i, j3, NARROW))
                store(after, i, j, flush(n + z * (load(h, i, j, NARROW) - n)))
                store(a, i, j, r)
                store(a, i, j2, z)
                store(a, i, j3, n)


@kernel
def backward(member: Member, tape: Tape, u_transposed: Array) -> None:
    """From dLoss/dh at the last time, in errors[0], find dLoss/da and dLoss/db at every time."""
    low, high = my_share(member, tape.rows.shape[1])
    units = u_transposed.shape[1]
    direct, through_u = tape.errors[0, low:high, :], tape.errors[1, low:high, :]
    for t in range(len(tape.rows) - 1, -1, -1):
        a, b = tape.from_row[t, low:high, :], tape.from_state[t, low:high, :]
        h = tape.states[t, low:high, START:]
        for i in range(high - low):
            for j in range(0, units, NARROW):
                j2, j3 = j + units, j + 2 * units
                r, z, n = load(a, i, j, NARROW), load(a, i, j2, NARROW), load(a, i, j3, NARROW)
                dh = flush(load(direct, i, j, NARROW) + load(through_u, i, j, NARROW))
                d3 = flush(dh * (1.0 - z) * (1.0 - n * n))
                d2 = flush(dh * (load(h, i, j, NARROW) - n) * z * (1.0 - z))
                d1 = flush(d3 * load(b, i, j3, NARROW) * r * (1.0 - r))
                for column, da, db in ((j, d1, d1), (j2, d2, d2), (j3, d3, flush(d3 * r))):
                    store(a, i, column, da)
                    store(b, i, column, db)
                store(direct, i, j, dh * z)
        product(b, u_transposed[:, :], through_u)
