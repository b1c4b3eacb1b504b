"""The operations on whole matrices: products, and stacking.

They work on *traced arrays*, the stand-ins that record a function's operations as *nodes* while it
is compiled. A node is always a matrix, and an array of one axis is stored as one row.
`@implements(np.f)` makes a function the version of np.f for traced arrays.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from digitlab.models.kernels.trace import build, nodes
from digitlab.models.kernels.trace.arrays import (
    BOOL,
    DesignMatrix,
    Temporary,
    as_traced,
    implements,
    matrix_shape,
)
from digitlab.models.kernels.trace.elementwise import compiled_dtype
from digitlab.models.kernels.trace.recording import record

implements(np.shape)(lambda x: x.shape)
implements(np.ndim)(lambda x: x.ndim)
implements(np.size)(lambda x: x.size)


@implements(np.matmul, np.dot)
def matmul(left: Any, right: Any) -> Any:
    """Record left @ right, with the shape and dtype that NumPy would give.

    Either factor may be a `DesignMatrix`, which holds a linear model's training images, often as
    bytes. Compiled code can read bytes only in the right factor, so a design matrix on the left is
    moved there by transposing the product.
    """
    a, b = as_traced(left), as_traced(right)
    if not (a.ndim and b.ndim):
        raise ValueError("a single number has no matrix product. Use *")
    if a.shape[-1] != b.shape[0]:
        raise ValueError(f"a matrix of {a.shape} cannot be multiplied by one of {b.shape}")
    if isinstance(a, DesignMatrix) and not isinstance(b, DesignMatrix):
        return matmul(b.T, a.T).T
    shape = a.shape[:-1] + b.shape[1:]
    if isinstance(b, DesignMatrix):
        stored = record(nodes.StoredNode(b.panels.shape, (), b.panels))
        return Temporary(build.product(a.read(), stored), shape) * b.scale
    if b.ndim == 1:  # b is stored as a row. Multiply by it as a column, and store a row again
        node = build.transpose(build.product(a.read(), build.transpose(b.read())))
    else:
        node = build.product(a.read(), b.read())
    result = Temporary(node, shape, compiled_dtype(np.promote_types(a.dtype, b.dtype)))
    return result > 0 if result.dtype == BOOL else result


@implements(np.concatenate)
def concatenate(given: Sequence[Any], axis: int = 0) -> Any:
    """np.concatenate. Nodes can be joined only side by side, so rows are joined as transposes."""
    arrays = [as_traced(each) for each in given]
    ndim = arrays[0].ndim
    if any(each.ndim != ndim for each in arrays):
        raise ValueError(f"arrays of {[each.shape for each in arrays]} cannot be stacked")
    parts = [each.read() for each in arrays]
    if normalize_axis_index(axis, ndim) == ndim - 1:
        node = build.hstack(parts)
    else:
        node = build.transpose(build.hstack([build.transpose(part) for part in parts]))
    dtype = compiled_dtype(np.result_type(*[each.dtype for each in arrays]))
    return Temporary(node, node.shape[-ndim:], dtype)


@implements(np.stack)
def stack(given: Sequence[Any], axis: int = 0) -> Any:
    arrays: list[Any] = [as_traced(each) for each in given]
    return concatenate([np.expand_dims(each, axis) for each in arrays], axis)


@implements(np.hstack)
def hstack(given: Sequence[Any]) -> Any:
    arrays = map(as_traced, given)
    return concatenate([each if each.ndim else each[None] for each in arrays], axis=-1)


@implements(np.vstack)
def vstack(given: Sequence[Any]) -> Any:
    arrays = map(as_traced, given)
    return concatenate([Temporary(x.read(), matrix_shape(x.shape), x.dtype) for x in arrays])
