"""Transposing, indexing and reshaping: the operations whose result shares its operand's memory.

A view has no node of its own. Each read derives one from its base as that is then, and a write
gives the base a new node. So a change through either name shows through the other, as in NumPy.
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
        node = build.transpose(node) if self.flipped else node
        if self.columns:
            node = _with_columns(_rows_of(self.base.read(), self.rows), self.columns, node)
        if self.rows:
            whole, part = build.transpose(self.base.read()), build.transpose(node)
            node = build.transpose(_with_columns(whole, self.rows, part))
        self.base.write(node)


def _rows_of(node: Node, rows: Span) -> Node:
    """A node with this span of another's rows."""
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
        self._owner_held = self._what_the_owner_holds()

    @property
    def owner(self) -> TracedArray:
        return self.base.owner

    def read(self) -> Node:
        node = self._value.read()
        if self._what_the_owner_holds() is not self._owner_held:
            raise Unsupported(
                "this is a reshape of an array that was changed in place since, and NumPy may or "
                "may not have made it a copy. Write x.reshape(...).copy(), or reshape again"
            )
        return node

    def write(self, node: Node) -> None:
        if not isinstance(self.owner, Temporary):
            raise Unsupported("a matrix cannot be changed through a reshape. Use w[:] = ...")
        self._value = Temporary(node, self.shape)
        self._owner_held = self.owner.changed_through = self._value

    def _what_the_owner_holds(self) -> object:
        """An object that is replaced whenever the array that owns the memory is changed."""
        owner = self.owner
        if isinstance(owner, Temporary) and owner.changed_through is not None:
            return owner.changed_through
        return owner.read()


@implements(np.transpose)
def transpose(x: TracedArray, axes: Any = None) -> Any:
    if axes is not None:
        _blank(x.shape).transpose(axes)  # which rejects what NumPy rejects
        if normalize_axis_tuple(axes, x.ndim) != (1, 0):
            return x
    if isinstance(x, DesignMatrix):
        return DesignMatrix(x.transposed, x.panels, x.scale)
    return SlicedArray(x, x.shape[::-1], None, None, flipped=x.ndim == 2)


@implements(operator.getitem)
def getitem(x: TracedArray, index: Any) -> Any:
    view = _slice(x, index)
    # A single number is no view, and neither is an array that is made of one.
    return view if view.ndim and x.ndim else copy(view)


@implements(operator.setitem)
def setitem(x: TracedArray, index: Any, value: Any) -> None:
    target, source = _slice(x, index), as_traced(value)
    if source.shape != target.shape or source.dtype != target.dtype:
        while source.ndim > target.ndim and len(source) == 1:
            source = source[0]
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
    shape = _blank(x.shape)[index].shape  # which rejects what NumPy rejects
    matrix_shape(shape)
    if Ellipsis not in items:
        items.append(Ellipsis)
    named = sum(item is not None and item is not Ellipsis for item in items)
    rest = items.index(Ellipsis)
    items[rest : rest + 1] = [ALL] * (x.ndim - named)

    spans: list[Span] = [None, None]
    sources: list[int | None] = [None, None]  # the node's axis that each new axis comes from
    axis = 2 - x.ndim
    for item in items:
        if item is None:
            sources.append(None)
            continue
        picked = range(matrix_shape(x.shape)[axis])[item]
        if isinstance(picked, range):
            spans[axis] = None if item == ALL else (picked.start, picked.stop)
            sources.append(axis)
        else:
            spans[axis] = picked, picked + 1
        axis += 1
    flipped = sources[-2] == 1 or sources[-1] == 0
    return SlicedArray(x, shape, spans[0], spans[1], flipped)


def _is_simple(item: Any) -> bool:
    """Whether one item of an index is of a kind that compiles."""
    if isinstance(item, slice):
        return item.step in (None, 1)
    return item is None or item is Ellipsis or type(item) is int or isinstance(item, np.integer)


@cache
def _blank(shape: tuple[int, ...]) -> Array:
    """An array that takes no memory, on which NumPy can work out a result's shape."""
    return np.broadcast_to(0, shape)


@implements(np.split)
def split(x: TracedArray, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    before = (ALL,) * normalize_axis_index(axis, x.ndim)
    parts = np.split(np.arange(x.shape[axis]), indices_or_sections)
    for part in parts:
        matrix_shape(part.shape)
    return [x[*before, part[0] : part[-1] + 1] for part in parts]


implements(np.hsplit)(lambda x, indices_or_sections: split(x, indices_or_sections, axis=-1))


@implements(np.squeeze)
def squeeze(x: TracedArray, axis: Any = None) -> Any:
    if _blank(x.shape).squeeze(axis).ndim == 0:  # NumPy would give a view, where we have numbers
        raise Unsupported("squeezing away all axes is not compiled. Use x.sum() for the one number")
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(0 if n in axes and x.shape[n] == 1 else ALL for n in range(x.ndim))]


@implements(np.expand_dims)
def expand_dims(x: TracedArray, axis: Any) -> Any:
    ndim = np.expand_dims(_blank(x.shape), axis).ndim
    return x[tuple(None if n in normalize_axis_tuple(axis, ndim) else ALL for n in range(ndim))]


@implements(np.reshape)
def reshape(x: TracedArray, shape: Any, order: str = "C") -> Any:
    if order != "C":
        raise Unsupported(
            f"order={order!r} is not compiled. For 'F', use x.T.reshape(shape[::-1]).T"
        )
    shape = _blank(x.shape).reshape(shape).shape
    if x.shape == (x.size,) and shape == (x.size, 1):
        return x[:, None]
    if x.shape == (x.size, 1) and shape == (x.size,):
        return x[:, 0]
    node = build.reshape(x.read(), matrix_shape(shape))
    return ReshapedArray(x, node, shape) if x.ndim else Temporary(node, shape, x.dtype)


implements(np.ravel)(lambda x, order="C": reshape(x, -1, order))
