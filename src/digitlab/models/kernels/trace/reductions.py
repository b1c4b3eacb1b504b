"""The operations that turn many numbers into one, along an axis or over a whole array.

They work on *traced arrays*, the stand-ins that record a function's operations as *nodes* while it
is compiled. A node is always a matrix, and an array of one axis is stored as one row.
`@implements(np.f)` makes a function the version of np.f for traced arrays.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from digitlab.models.kernels.trace import build
from digitlab.models.kernels.trace.arrays import (
    BOOL,
    FLOAT,
    INT,
    Temporary,
    TracedArray,
    implements,
)
from digitlab.models.kernels.trace.nodes import Reduction
from digitlab.models.kernels.trace.recording import Unsupported

Axis = int | tuple[int, ...] | None


def reduce(op: Reduction, x: TracedArray, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """The sum, the maximum or the minimum along some axes, with NumPy's shape and dtype."""
    axes, node = _axes(x, axis), x.read()
    # The array's last axis runs across the node, and the axis before it, if any, runs down.
    down, across = (x.ndim - 2) in axes, (x.ndim - 1) in axes
    if down:
        node = build.reduce_columns(op, node)
    if across:
        node = build.reduce_rows(op, node)
    if keepdims:
        shape = tuple(1 if n in axes else size for n, size in enumerate(x.shape))
    else:
        shape = tuple(size for n, size in enumerate(x.shape) if n not in axes)
        if across and len(shape) == 1:  # the node is a column, but one axis is stored as a row
            node = build.transpose(node)
    dtype = INT if op == "sum" and x.dtype != FLOAT else x.dtype  # a sum of booleans is a count
    return Temporary(node, shape, dtype)


implements(np.sum)(partial(reduce, "sum"))
implements(np.max, np.amax)(partial(reduce, "max"))
implements(np.min, np.amin)(partial(reduce, "min"))


@implements(np.any)
def any_true(x: TracedArray, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return x.astype(BOOL).max(axis, keepdims=keepdims)


@implements(np.all)
def all_true(x: TracedArray, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return x.astype(BOOL).min(axis, keepdims=keepdims)


@implements(np.count_nonzero)
def count_nonzero(x: TracedArray, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return x.astype(BOOL).sum(axis, keepdims=keepdims)


@implements(np.ptp)
def ptp(x: TracedArray, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims)


@implements(np.mean)
def mean(x: TracedArray, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return x.sum(axis, keepdims=keepdims) / _count(x, axis)


@implements(np.var)
def var(x: TracedArray, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    deviations = x - x.mean(axis, keepdims=True)
    return (deviations * deviations).sum(axis, keepdims=keepdims) / max(_count(x, axis) - ddof, 0)


@implements(np.std)
def std(x: TracedArray, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return np.sqrt(var(x, axis, ddof=ddof, keepdims=keepdims))


@implements(np.linalg.norm)
def norm(x: TracedArray, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Any:
    """np.linalg.norm, for the 1-, 2- and infinity norms of vectors and the Frobenius norm."""
    values, of_vectors = x.astype(FLOAT), len(_axes(x, axis)) == 1
    euclidean = 2 if of_vectors else "fro"
    if ord in (None, euclidean):
        return np.sqrt((values * values).sum(axis, keepdims=keepdims))
    if of_vectors and ord == 1:
        return abs(values).sum(axis, keepdims=keepdims)
    if of_vectors and ord == np.inf:
        return abs(values).max(axis, keepdims=keepdims)
    raise Unsupported(
        f"this norm with ord={ord!r} is not compiled. Leave ord out, or use 1, 2 or np.inf along "
        "one axis"
    )


def _axes(x: TracedArray, axis: Axis) -> tuple[int, ...]:
    """The axes of x that a reduction's `axis` argument names, as numbers that are not negative."""
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _count(x: TracedArray, axis: Axis) -> int:
    """How many numbers go into each result of a reduction along these axes."""
    return math.prod([x.shape[n] for n in _axes(x, axis)])
