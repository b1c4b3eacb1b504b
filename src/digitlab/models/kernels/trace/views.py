"""Transposing, indexing and reshaping: the operations whose result is a view in NumPy.

A *traced array* is a stand-in for an array while a function is compiled. It stands for a *node*,
which is a recorded operation whose result is always a matrix. An array of one axis is one row.

A transpose or a slice has no node of its own. Reading it derives a node from the current node of
its *base*, which is the array that it is a view of. Writing to it gives the base a new node. So a
change to either array shows in the other, as in NumPy. The *owner* is the array at the end of a
chain of views.
"""

import operator
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from digitlab.core.files import Array
from digitlab.models.kernels.trace import build
from digitlab.models.kernels.trace.arrays import (
    DesignMatrix,
    Temporary,
    TracedArray,
    as_traced,
    implements,
    matrix_shape,
)
from digitlab.models.kernels.trace.elementwise import copy, full_like
from digitlab.models.kernels.trace.nodes import Node
from digitlab.models.kernels.trace.recording import Unsupported

ALL = slice(None)
Span = tuple[int, int] | None  # a start and a stop, or None for the whole axis


class SlicedArray(TracedArray):
    """A view of some rows and columns of another traced array, transposed if `flipped`."""

    def __init__(
        self, base: TracedArray, shape: tuple[int, ...], rows: Span, columns: Span, flipped: bool
    ) -> None:
        self.base, self._shape, self.dtype = base, shape, base.dtype
        self.rows, self.columns, self.flipped = rows, columns, flipped

    @property
    def owner(self) -> TracedArray:
        return self.base.owner

    def read(self) -> Node:
        node = _rows_of(self.base.read(), self.rows)
        node = build.columns(node, *self.columns) if self.columns else node
        return build.transpose(node) if self.flipped else node

    def write(self, node: Node) -> None:
        """Give the base a new node, in which this view's cells are replaced by `node`.

        Nodes can be sliced and joined only by columns, so rows are replaced in the transpose.
        """
        node = build.transpose(node) if self.flipped else node
        if self.columns:
            node = _with_columns(_rows_of(self.base.read(), self.rows), self.columns, node)
        if self.rows:
            whole, part = build.transpose(self.base.read()), build.transpose(node)
            node = build.transpose(_with_columns(whole, self.rows, part))
        self.base.write(node)


def _rows_of(node: Node, rows: Span) -> Node:
    """The node for node[start:stop], where `rows` is (start, stop). None means all the rows.

    Nodes can be sliced only by columns, so this takes columns of the transpose.
    """
    return build.transpose(build.columns(build.transpose(node), *rows)) if rows else node


def _with_columns(whole: Node, columns: tuple[int, int], part: Node) -> Node:
    """`whole`, with `part` in place of these columns."""
    (start, stop), width = columns, whole.shape[1]
    before = [build.columns(whole, 0, start)] if start > 0 else []
    after = [build.columns(whole, stop, width)] if stop < width else []
    return build.hstack([*before, part, *after])


class ReshapedArray(TracedArray):
    """A reshape of another traced array.

    NumPy's reshape gives a view or a copy, depending on how the base lies in memory. So once either
    array is changed in place, the other can no longer be read.
    """

    def __init__(self, base: TracedArray, node: Node, shape: tuple[int, ...]) -> None:
        self.base, self._shape, self.dtype = base, shape, base.dtype
        self._value = Temporary(node, shape)
        self._expected_version = self._owner_version()

    @property
    def owner(self) -> TracedArray:
        return self.base.owner

    def read(self) -> Node:
        node = self._value.read()
        if self._owner_version() is not self._expected_version:
            raise Unsupported(
                "this is a reshape of an array that was changed in place since, and NumPy may or "
                "may not have made it a copy. Write x.reshape(...).copy(), or reshape again"
            )
        return node

    def write(self, node: Node) -> None:
        """Change the reshape in place, and mark its owner as no longer readable."""
        if not isinstance(self.owner, Temporary):
            raise Unsupported("a matrix cannot be changed through a reshape. Use w[:] = ...")
        self._value = Temporary(node, self.shape)
        self._expected_version = self.owner.changed_through = self._value

    def _owner_version(self) -> object:
        """An object that is replaced by another whenever the owner is changed in place.

        It is the owner's node, or the new value of a reshape through which the owner was changed.
        """
        owner = self.owner
        if isinstance(owner, Temporary) and owner.changed_through is not None:
            return owner.changed_through
        return owner.read()


@implements(np.transpose)
def transpose(x: TracedArray, axes: Any = None) -> Any:
    if axes is not None:
        _dummy_array(x.shape).transpose(axes)  # raises NumPy's own error for invalid axes
        if normalize_axis_tuple(axes, x.ndim) != (1, 0):
            return x
    if isinstance(x, DesignMatrix):
        return DesignMatrix(x.transposed, x.panels, x.scale)
    return SlicedArray(x, x.shape[::-1], None, None, flipped=x.ndim == 2)


@implements(operator.getitem)
def getitem(x: TracedArray, index: Any) -> Any:
    """x[index]. As in NumPy, the result is a view unless it or x is a single number."""
    view = _slice(x, index)
    return view if view.ndim and x.ndim else copy(view)


@implements(operator.setitem)
def setitem(x: TracedArray, index: Any, value: Any) -> None:
    """x[index] = value. The value is broadcast to the slice's shape, and cast to its dtype."""
    target, source = _slice(x, index), as_traced(value)
    if source.shape != target.shape or source.dtype != target.dtype:
        while source.ndim > target.ndim and len(source) == 1:
            source = source[0]  # NumPy allows extra leading axes of length 1
        source = full_like(target, source)
    target.write(source.read())


def _slice(x: TracedArray, index: Any) -> TracedArray:
    """The view x[index], for an index of whole numbers, None and slices without a step."""
    if index is Ellipsis or (x.ndim and isinstance(index, slice) and index == ALL):
        return x
    items = list(index) if isinstance(index, tuple) else [index]
    if not all(map(_is_simple, items)):
        raise Unsupported(
            "an index must be a whole number, None or a slice without a step. For a mask use "
            "np.where(mask, ..., x), to pick columns x @ np.eye(n)[:, picks], and for each row's "
            "entry at its label (z * y).sum(axis=1), where y is one-hot"
        )
    shape = _dummy_array(x.shape)[index].shape  # raises NumPy's own error for an invalid index
    matrix_shape(shape)  # raises if the result is empty or has more than two axes
    spans, flipped = _spans_in_node(x, _for_every_axis(items, x.ndim))
    return SlicedArray(x, shape, spans[0], spans[1], flipped)


def _for_every_axis(items: list[Any], ndim: int) -> list[Any]:
    """The items of an index, with a `:` for each axis that `...` stands for or that is left out."""
    if Ellipsis not in items:
        items = [*items, Ellipsis]
    indexed_axes = sum(item is not None and item is not Ellipsis for item in items)
    at = items.index(Ellipsis)
    return items[:at] + [ALL] * (ndim - indexed_axes) + items[at + 1 :]


def _spans_in_node(x: TracedArray, items: list[Any]) -> tuple[list[Span], bool]:
    """Which rows and columns of x's node an index picks, and whether they must be transposed.

    `items` has a number or a slice for every axis of x, and None for each new axis. For example,
    x[:, 3] picks all rows and the columns (3, 4). That column must be transposed, because the
    result has one axis and is therefore stored as a row.
    """
    spans: list[Span] = [None, None]
    # For each axis of the result, the node's axis that it comes from. The two leading Nones pad
    # the list for a result of fewer than two axes.
    sources: list[int | None] = [None, None]
    axis = 2 - x.ndim  # the only axis of a vector is its node's axis 1
    for item in items:
        if item is None:
            sources.append(None)
            continue
        picked = range(matrix_shape(x.shape)[axis])[item]  # this resolves negative numbers
        if isinstance(picked, range):
            spans[axis] = None if item == ALL else (picked.start, picked.stop)
            sources.append(axis)
        else:
            spans[axis] = picked, picked + 1
        axis += 1
    rows_come_from, columns_come_from = sources[-2:]
    return spans, rows_come_from == 1 or columns_come_from == 0


def _is_simple(item: Any) -> bool:
    """Whether one item of an index is of a kind that compiles."""
    if isinstance(item, slice):
        return item.step in (None, 1)
    return item is None or item is Ellipsis or type(item) is int or isinstance(item, np.integer)


@cache
def _dummy_array(shape: tuple[int, ...]) -> Array:
    """An array that takes no memory, on which NumPy can work out a result's shape."""
    return np.broadcast_to(0, shape)


@implements(np.split)
def split(x: TracedArray, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """np.split. NumPy splits the positions along the axis, and each part becomes a slice of x."""
    before = (ALL,) * normalize_axis_index(axis, x.ndim)
    parts = np.split(np.arange(x.shape[axis]), indices_or_sections)
    for part in parts:
        matrix_shape(part.shape)  # raises if the part is empty
    return [x[*before, part[0] : part[-1] + 1] for part in parts]


implements(np.hsplit)(lambda x, indices_or_sections: split(x, indices_or_sections, axis=-1))


@implements(np.squeeze)
def squeeze(x: TracedArray, axis: Any = None) -> Any:
    """np.squeeze, done by indexing with 0 on each axis that is removed."""
    # NumPy would give a view with no axes, but a traced array with no axes is always a copy.
    if _dummy_array(x.shape).squeeze(axis).ndim == 0:
        raise Unsupported("squeezing away all axes is not compiled. Use x.sum() for the one number")
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(0 if n in axes and x.shape[n] == 1 else ALL for n in range(x.ndim))]


@implements(np.expand_dims)
def expand_dims(x: TracedArray, axis: Any) -> Any:
    """np.expand_dims, done by indexing with None on each new axis."""
    ndim = np.expand_dims(_dummy_array(x.shape), axis).ndim
    return x[tuple(None if n in normalize_axis_tuple(axis, ndim) else ALL for n in range(ndim))]


@implements(np.reshape)
def reshape(x: TracedArray, shape: Any, order: str = "C") -> Any:
    """np.reshape. Between (n,) and (n, 1) it is done by indexing, which gives a true view."""
    if order != "C":
        raise Unsupported(
            f"order={order!r} is not compiled. For 'F', use x.T.reshape(shape[::-1]).T"
        )
    shape = _dummy_array(x.shape).reshape(shape).shape
    if x.shape == (x.size,) and shape == (x.size, 1):
        return x[:, None]
    if x.shape == (x.size, 1) and shape == (x.size,):
        return x[:, 0]
    node = build.reshape(x.read(), matrix_shape(shape))
    return ReshapedArray(x, node, shape) if x.ndim else Temporary(node, shape, x.dtype)


implements(np.ravel)(lambda x, order="C": reshape(x, -1, order))
