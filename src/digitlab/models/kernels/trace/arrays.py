"""Traced arrays: the stand-ins that a formula is given in place of NumPy's arrays.

A *formula* is the function that is being compiled, and a *step* is one run of it on one batch. A
traced array has no values. It stands for a *node*, which is one recorded operation of the formula.
`read` returns the array's current node, and `write` changes the array in place by giving it another
node. So a copy costs nothing: it is a second array that starts with the same node.

NumPy hands each operation on such an array to its `__array_ufunc__` or `__array_function__`. Those
methods look the operation up in `OPERATIONS`, which the other modules here fill with `@implements`.
"""

import inspect
import math
import operator
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn, TypeVar

import numpy as np

from digitlab.core.errors import suggest
from digitlab.core.files import Array
from digitlab.models.kernels.memory import Panels, Shape
from digitlab.models.kernels.trace import build, nodes
from digitlab.models.kernels.trace.messages import KEEP_STATE, NeedsValues, not_compiled
from digitlab.models.kernels.trace.nodes import Node
from digitlab.models.kernels.trace.recording import ACTIVE, Unsupported, active_recording, record

F = TypeVar("F", bound=Callable[..., Any])
BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)
_PYTHON_NUMBERS = {bool: BOOL, int: INT, float: FLOAT}
OPERATIONS: dict[object, Callable[..., Any]] = {}  # by NumPy's function, or by a ufunc's name
_MAKE_VIEWS = {np.transpose, np.hsplit, np.reshape, np.ravel}
# NumPy's subclasses with other rules of arithmetic. They go by name, since np.ma is slow to import.
_OTHER_ARITHMETIC = {"MaskedArray", "matrix"}
_WITHOUT_OPTIONS = "Leave it out, and use .astype or np.where on the result"


def implements(*functions: object) -> Callable[[F], F]:
    """A decorator that registers a function as what these NumPy functions do to traced arrays."""

    def register(implementation: F) -> F:
        OPERATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


class TracedArray(np.lib.mixins.NDArrayOperatorsMixin):
    """A stand-in for a NumPy array, which records what is done to it.

    Its shape and dtype are those that NumPy would give, except that all floats are float32.
    """

    _shape: tuple[int, ...]
    dtype: np.dtype[Any] = FLOAT
    __hash__ = None  # type: ignore[assignment]

    def read(self) -> Node:
        """The node that the array stands for at this point of the formula."""
        raise NotImplementedError

    def write(self, node: Node) -> None:
        """Change the array in place, so that it stands for this node from now on."""
        raise NotImplementedError

    @property
    def owner(self) -> "TracedArray":
        """The array that this one is a view of, or else this one itself."""
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @shape.setter
    def shape(self, _: object) -> None:
        raise Unsupported("a compiled array's shape cannot be set. Write x = x.reshape(...)")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The class that `isinstance` sees.

        While a formula is traced, the array claims to be an ndarray, or a NumPy scalar if it has no
        axes. So `isinstance` and `np.isscalar` answer as they would without the compiler.
        """
        if ACTIVE.get() is None:
            return type(self)
        return np.ndarray if self._shape else self.dtype.type

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return OPERATIONS[np.transpose](self)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        if ACTIVE.get():  # as in print([x])
            self._has_no_values()
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype})"

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None, **options: Any
    ) -> Any:
        """NumPy calls this for a ufunc or an operator on a traced array, as in np.exp(x) or x + 1.

        Only plain calls compile, and not a ufunc's methods such as np.add.reduce.
        """
        if method != "__call__":
            raise not_compiled(f"np.{ufunc.__name__}.", method)
        result = _call(ufunc, operands, options)
        return result if out is None else _in_place(out[0], result)

    def __array_function__(self, function: Any, _types: Any, given: Any, options: Any) -> Any:
        """NumPy calls this for its functions that are not ufuncs, as in np.sum(x, axis=1)."""
        out = options.pop("out", None)
        result = _call(function, given, options)
        return result if out is None else _in_place(out, result)

    def __getattr__(self, name: str) -> Any:
        """Turn a method such as x.sum(...) into the function np.sum(x, ...)."""
        if name.startswith("_"):  # NumPy and Python probe for optional special attributes
            raise AttributeError(name)
        if not hasattr(np.ndarray, name):
            known = [each for each in dir(np.ndarray) if not each.startswith("_")]
            raise AttributeError(f"an array has no attribute {name}. {suggest(name, known)}")
        if (function := getattr(np, name, None)) not in OPERATIONS:
            error = not_compiled(".", name)
            # Outside a formula it must be an AttributeError, so that `hasattr` works.
            raise error if ACTIVE.get() else AttributeError(str(error))
        return lambda *given, **named: self.__array_function__(function, (), (self, *given), named)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return _call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)

    def transpose(self, *axes: Any) -> Any:
        """Like NumPy's method, this accepts transpose(), transpose(1, 0) and transpose((1, 0))."""
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return self.reshape(-1, order=order).copy()

    def __round__(self, *_: Any) -> NoReturn:
        raise not_compiled("", "round")

    def __copy__(self, *_: Any) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __getitem__(self, index: Any) -> Any:
        return OPERATIONS[operator.getitem](self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        OPERATIONS[operator.setitem](self, index, value)

    def __array__(self, *_: Any, **__: Any) -> Array:
        active_recording()  # outside a formula, this raises an error with more fitting advice
        raise NeedsValues("a compiled array cannot become a plain one")

    def __bool__(self) -> bool:
        raise Unsupported(
            "compiled arrays have no values that Python could test. Use np.where for `if`, and "
            "np.minimum and np.maximum for `min` and `max`"
        )

    def _has_no_values(self, *_: Any) -> NoReturn:
        raise NeedsValues("compiled arrays have no values that Python could print or convert")

    __str__ = __format__ = __float__ = __int__ = __iter__ = _has_no_values


class Temporary(TracedArray):
    """An input of the formula, or the result of an operation. It lasts for one step."""

    def __init__(self, node: Node, shape: tuple[int, ...], dtype: np.dtype[Any] = FLOAT) -> None:
        self.node, self._shape, self.dtype = node, shape, dtype
        self.recording = ACTIVE.get()
        # Set when a reshape of this array is changed in place. See `views.ReshapedArray`.
        self.changed_through: TracedArray | None = None

    def read(self) -> Node:
        self._require_this_call()
        if self.changed_through is not None:
            raise Unsupported(
                "a reshape of this array was changed in place, and NumPy may or may not have made "
                "that a copy. Write x.reshape(...).copy(), or y = y * ... for y *= ..."
            )
        return self.node

    def write(self, node: Node) -> None:
        self._require_this_call()
        self.node, self.changed_through = node, None

    def _require_this_call(self) -> None:
        """Refuse an array that was made in an earlier call of the formula."""
        if self.recording is not ACTIVE.get():
            raise Unsupported(
                "it uses an array that Python kept from an earlier step, but a formula's Python "
                f"runs only once. {KEEP_STATE}"
            )


class Matrix(TracedArray):
    """The result of `matrix(...)`. It keeps its values from step to step, and between formulas."""

    def __init__(self, panels: Panels) -> None:
        self.panels, self._shape = panels, panels.shape

    def read(self) -> Node:
        """The node for the matrix's values at this point of the step. The first read records it."""
        contents = active_recording().contents
        if self.panels not in contents:
            contents[self.panels] = record(nodes.StoredNode(self.panels.shape, (), self.panels))
        return contents[self.panels]

    def write(self, node: Node) -> None:
        """Record an assignment to the matrix, unless the node is what the matrix holds already."""
        if node is not (old := self.read()):
            assignment = record(nodes.AssignNode(old.shape, (node,), self.panels, old))
            active_recording().contents[self.panels] = assignment

    def __setitem__(self, index: Any, value: Any) -> None:
        """In a formula, record the assignment. Outside a formula, change the stored values now."""
        if ACTIVE.get():
            super().__setitem__(index, value)
        else:
            values = self.panels.read()
            values[index] = value
            self.panels.write(values)

    def __array__(self, *_: Any, **__: Any) -> Array:
        return super().__array__() if ACTIVE.get() else self.panels.read()

    def __str__(self) -> str:  # type: ignore[override]
        return self._has_no_values() if ACTIVE.get() else str(self.panels.read())


class DesignMatrix(TracedArray):
    """The result of `design(...)`, which is a linear model's matrix of training images.

    Its value is `scale` times the stored `panels`, so that pixels can stay bytes. Its transpose is
    stored too. It can be used only as a factor of a matrix product.
    """

    def __init__(self, panels: Panels, transposed: Panels, scale: float) -> None:
        self.panels, self.transposed, self.scale = panels, transposed, scale
        self._shape = panels.shape

    def read(self) -> NoReturn:
        raise Unsupported(
            "the design matrix is compiled only in a product with another array, as in w @ X.T. "
            "For anything else, put the images in a matrix(...)"
        )

    def write(self, node: Node) -> None:
        self.read()  # raises the same error as reading


def as_traced(value: Any) -> TracedArray:
    """The value as a traced array. A number or a plain array is copied into the graph."""
    if isinstance(value, TracedArray):
        return value
    if type(value) in _PYTHON_NUMBERS:
        return Temporary(build.constant(value), (), _PYTHON_NUMBERS[type(value)])
    values = np.asarray(value)
    is_real = values.dtype.kind in "biuf"  # booleans, signed or unsigned integers, or floats
    if not is_real or type(value).__name__ in _OTHER_ARITHMETIC:
        raise Unsupported(
            f"this {type(value).__name__} is not compiled. Use a plain array of floats"
        )
    shape = matrix_shape(values.shape)
    dtype = FLOAT if values.dtype.kind == "f" else values.dtype
    if values.size == 1:
        return Temporary(build.constant(float(values.item())), values.shape, dtype)
    return Temporary(build.plain_array(values.reshape(shape)), values.shape, dtype)


def matrix_shape(shape: tuple[int, ...]) -> Shape:
    """The shape of the node for an array of this shape: () gives (1, 1), and (n,) gives (1, n).

    It raises an error for an array that is empty or has more than two axes.
    """
    if len(shape) > 2 or 0 in shape:
        raise Unsupported(
            f"an array of {shape} is not compiled. Use one or two axes, neither of them empty"
        )
    return (1, 1, *shape)[-2:]  # type: ignore[return-value]


def _call(function: Any, given: Any, options: dict[str, Any]) -> Any:
    """Apply a NumPy function to the arguments `given`, among which there are traced arrays.

    In a formula, this calls the function's entry in `OPERATIONS`, or raises an error if there is
    none. Outside a formula, NumPy computes the result from the values of each `matrix(...)`.
    Functions that make views are the exception, and always use `OPERATIONS`.
    """
    if recording := ACTIVE.get():
        # Note which code asked for the operation, because the tracer tells formulas apart by that.
        # The code is 2 frames up for np.exp(x), and 3 frames up for x + 1 or x.sum().
        for depth in (2, 3):
            code = sys._getframe(depth).f_code
            recording.callers[id(code)] = code
    elif function not in _MAKE_VIEWS:
        return function(*_with_values(given), **options)
    operation = OPERATIONS.get(function)
    if operation is None and isinstance(function, np.ufunc):  # SciPy's are listed by name
        operation = OPERATIONS.get(function.__name__)
    if operation is not None:
        if options and (unknown := options.keys() - _parameters(operation)):
            raise Unsupported(f"{min(unknown)}= is not compiled. {_WITHOUT_OPTIONS}")
        return operation(*given, **options)
    module = getattr(function, "__module__", None) or ""
    prefix = f"{module.replace('numpy', 'np')}." if module else ""
    raise not_compiled(prefix, function.__name__)


@cache
def _parameters(operation: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(operation).parameters)


def _with_values(given: Any) -> Any:
    """The arguments of a call, with each `matrix(...)` among them copied to a plain array."""
    if isinstance(given, list | tuple):
        return type(given)(map(_with_values, given))
    return np.array(given) if isinstance(given, TracedArray) else given


def _in_place(target: Any, result: Any) -> Any:
    """Put the result of `x += ...`, or of an operation with `out=x`, into the target x."""
    if not isinstance(target, TracedArray):
        raise Unsupported(
            "a plain array cannot take a compiled result. Make an array that is filled here with "
            f"np.zeros_like(x). {KEEP_STATE}"
        )
    if target.ndim == 0:  # as for NumPy's scalars, `x += 1` makes a new number
        return result
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise TypeError(f"{result.dtype} cannot be put into {target.dtype}. Write x = x + ...")
    target[...] = result
    return target
