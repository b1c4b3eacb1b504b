"""Learning what a NumPy function does, by calling it on symbols that record each operation."""

import itertools
import operator
import traceback
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial, reduce
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.models.kernels.memory import Strips

ELEMENTWISE = {"add", "subtract", "multiply", "divide", "negative", "absolute", "sqrt", "floor"}
ELEMENTWISE |= {"exp", "log", "log1p", "tanh", "greater", "equal", "positive", "maximum", "minimum"}
ELEMENTWISE |= {"erf"}
_TESTS = {"greater", "greater_equal", "less", "less_equal", "equal", "not_equal"}
_TESTS |= {"bitwise_and", "bitwise_or"}
_assignments: ContextVar[list["Symbol"] | None] = ContextVar("assignments", default=None)
_clock = itertools.count()
_steady: set[tuple[Any, int]] = set()


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """A matrix that is yet to be computed, as `op` of `inputs`."""

    transposed: Strips | None = None  # of a design matrix, which is kept both ways
    truth = outdated = False  # whether it stands for booleans, or has been changed in place
    images = 0  # if its rows are pixels: of so many images
    ndim, dtype, __hash__ = 2, np.dtype(np.float32), object.__hash__

    def __init__(self, op: str, inputs: Iterable[Any], shape: tuple[int, ...], detail: Any = None):
        self.op, self.inputs, self.shape, self.detail = op, tuple(inputs), shape, detail
        self.time = next(_clock)
        for each in self.inputs:
            if each.images and each.shape[:1] == shape[:1] and op != "T":
                self.images = each.images
            if each.transposed and op != "product":
                raise TypeError("only products with the whole design matrix are compiled")
            if each.outdated:
                raise TypeError(
                    "this array was changed in place under another name. Use the new name, or "
                    "write x = x * ... for x *= ..."
                )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **named: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        if self.truth and name == "add" and all(getattr(x, "truth", False) for x in given):
            name = "bitwise_or"
        return _apply(name, given, **named)

    def __array_function__(self, function: Any, _types: Any, given: Any, named: Any) -> Any:
        return _apply(f"{function.__module__}.{function.__name__}"[6:], given, **named)

    def __getattr__(self, name: str) -> Any:
        if name not in _COMPOSED:
            raise AttributeError(f".{name} is not among the compiled operations")
        return lambda *given, **named: _apply(name, (self, *given), **named)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError("assigning to a part of an array is not compiled. Use np.where")

    def __getitem__(self, index: Any) -> "Symbol":
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        part = range(self.shape[1])[columns]
        if rows != slice(None) or not isinstance(part, range) or part.step != 1 or not part:
            raise TypeError("only slices of whole columns, as in x[:, 2:5], are compiled")
        whole = len(part) == self.shape[1]
        return self if whole else Symbol("columns", [self], (len(self), len(part)), part.start)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def T(self) -> "Symbol":
        return self.inputs[0] if self.op == "T" else Symbol("T", [self], self.shape[::-1])

    def _unknown(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("compiled arrays have no values that Python could print or test")

    __bool__ = __float__ = __repr__ = __format__ = __array__ = __iter__ = _unknown


class Matrix(Symbol):
    """A matrix that keeps its values from step to step."""

    def __init__(self, strips: Strips, transposed: Strips | None = None, scale: float = 1) -> None:
        super().__init__("matrix", (), strips.shape, strips)
        self.transposed, self.scale = transposed, scale

    @property
    def T(self) -> Symbol:
        return Matrix(self.transposed, self.detail, self.scale) if self.transposed else super().T

    def __setitem__(self, index: Any, value: Any) -> None:
        if (assignments := _assignments.get()) is None:
            self.detail.write(0, np.broadcast_to(value, self.shape))
        elif self[index] is not self or elementwise("add", self, value).shape != self.shape:
            raise TypeError("only assignments to a whole matrix, as in w[:] = ..., are compiled")
        elif value is not self:
            assignments.append(Symbol("assign", [self, symbol(value)], self.shape))

    def __array__(self, *_: Any, **__: Any) -> Array:  # type: ignore[override]
        return self.detail.read() if _assignments.get() is None else self._unknown()


def symbol(value: Any) -> Symbol:
    if isinstance(value, Symbol):
        return value
    return Matrix(Strips.of(value)) if getattr(value, "ndim", 0) else _constant(value, (1, 1))


def _constant(value: float, shape: tuple[int, ...]) -> Symbol:
    return Symbol("constant", (), shape, float(value))


def elementwise(op: str, *given: Any) -> Symbol:
    inputs = [symbol(value) for value in given]
    shape = inputs[0].shape
    for other in inputs[1:]:
        if other.shape not in (shape, (1, 1)):
            shape = other.shape if shape == (1, 1) else np.broadcast_shapes(shape, other.shape)
    if op == "divide" and inputs[1].shape == (1, 1) != shape:  # a division costs five products
        return elementwise("multiply", inputs[0], elementwise("divide", 1, inputs[1]))
    known = [each.detail if each.op == "constant" else each for each in inputs]
    if isinstance(result := simplified(op, known), float):
        return _constant(result, shape)
    if result is None or result.shape != shape:
        return Symbol(op, inputs, shape)
    return Symbol("positive", [result], shape) if result.op == "matrix" else result  # a copy


def simplified(op: str, operands: list[Any]) -> Any:
    """The result, if it is plain without computing: so a setting of 0 costs nothing."""
    if op not in ("add", "subtract", "multiply", "divide"):
        return operands[0] if op == "positive" else None
    a, b = (each if isinstance(each, float) else None for each in operands)
    if a is not None and b is not None:
        return float(getattr(np, op)(a, b))
    if op == "multiply" and 0 in (a, b):
        return 0.0
    neutral = float(op in ("multiply", "divide"))
    if b == neutral:
        return operands[0]
    return operands[1] if a == neutral and op in ("add", "multiply") else None


def _matmul(left: Any, right: Any) -> Any:
    a, b = symbol(left), symbol(right)
    if a.shape[1] != len(b):
        raise ValueError(f"a matrix of {a.shape} cannot be multiplied by one of {b.shape}")
    if a.transposed:
        return _matmul(b.T, a.T).T
    product = Symbol("product", [a, b], (len(a), b.shape[1]))
    return product * b.scale if b.transposed else product


def _apply(name: str, given: tuple[Any, ...], out: Any = None, **named: Any) -> Any:
    if name in ELEMENTWISE:
        result = elementwise(name, *given, **named)
    elif name in _COMPOSED:
        result = _COMPOSED[name](*given, **named)
    else:
        raise TypeError(f"np.{name} is not among the compiled operations")
    if name in _TESTS:
        result.truth = True
    target = out[0] if isinstance(out, tuple) else out
    if isinstance(target, Symbol) and target.op != "matrix":
        target.outdated = target is not result
    elif target is not None:
        target[:] = result
        return target
    return result


def _reduce(op: str, x: Symbol, axis: int | None = None, keepdims: bool = False) -> Any:
    if axis in (1, -1) and keepdims:
        return x if x.shape[1] == 1 else Symbol(op, [x], (len(x), 1))
    if op == "max" or axis not in (0, -2, None):
        raise TypeError(f"{op} is compiled with axis=1, keepdims=True")
    if 0 < x.images < len(x):  # each image first, so that threads can share the work
        x = Symbol("image_sums", [x], (x.images, x.shape[1]))
    sums = x if len(x) == 1 else _matmul(_constant(1, (1, len(x))), x)
    return _reduce(op, sums, 1, keepdims=True) if axis is None else sums


def _mean(x: Symbol, axis: int | None = None, keepdims: bool = False) -> Any:
    return x.sum(axis, keepdims) / (np.prod(x.shape) if axis is None else x.shape[axis])


def _var(x: Symbol, axis: int | None = None, keepdims: bool = False, ddof: int = 0) -> Any:
    count = np.prod(x.shape) if axis is None else x.shape[axis]
    deviations = x - x.mean(axis, keepdims=True)
    return (deviations * deviations).sum(axis, keepdims) / (count - ddof)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, Symbol) or np.ndim(exponent) or exponent % 1:
        return np.exp(exponent * np.log(base))
    product = reduce(operator.mul, [base] * int(abs(exponent)), np.ones_like(base))
    return product if exponent >= 0 else 1 / product


def _clip(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _reshape(x: Symbol, *shape: Any) -> Symbol:
    rows, *columns = np.broadcast_to(0, x.shape).reshape(*shape).shape
    if len(columns) != 1 or (len(x) % rows and rows % len(x)):
        raise TypeError("reshape is compiled only to join whole rows, or to cut each row evenly")
    if rows == len(x):
        return x
    result = Symbol("join" if rows < len(x) else "cut", [x], (rows, *columns))
    result.images = len(x) if rows > len(x) > 1 else 0
    return result


def _hstack(given: Any) -> Symbol:
    parts = [symbol(part) for part in given]
    [rows] = set(map(len, parts))
    return Symbol("hstack", parts, (rows, sum(part.shape[1] for part in parts)))


def _hsplit(x: Symbol, parts: int) -> list[Symbol]:
    return [x[:, part[0] : part[-1] + 1] for part in np.split(np.arange(x.shape[1]), parts)]


_COMPOSED: dict[str, Callable[..., Any]] = {
    "matmul": _matmul,
    "dot": _matmul,
    "power": _power,
    "hstack": _hstack,
    "hsplit": _hsplit,
    "reshape": _reshape,
    "where": lambda test, x, y: elementwise("where", test, x, y),
    "less": lambda a, b: elementwise("greater", b, a),
    "greater_equal": lambda a, b: 1 - np.less(a, b),
    "less_equal": lambda a, b: 1 - np.greater(a, b),
    "not_equal": lambda a, b: 1 - (a == b),
    "bitwise_and": operator.mul,
    "square": lambda x: x * x,
    "sign": lambda x: np.where(x > 0, 1, np.where(x < 0, -1, 0)),
    "clip": _clip,
    "copy": operator.pos,
    "astype": lambda x, _: +x,
    "bitwise_or": np.maximum,
    "expm1": lambda x: np.exp(x) - 1,
    "logaddexp": lambda a, b: np.maximum(b, a) + np.log1p(np.exp(-abs(b - a))),
    "zeros_like": lambda x: _constant(0, x.shape),
    "ones_like": lambda x: _constant(1, x.shape),
    "sum": partial(_reduce, "sum"),
    "max": partial(_reduce, "max"),
    "mean": _mean,
    "var": _var,
    "std": lambda *given, **named: np.sqrt(_var(*given, **named)),
}


def trace(function: Callable[..., Any], given: list[Symbol]) -> tuple[list[Symbol], list[Symbol]]:
    """All the operations that count, in the order written, and the function's results."""
    operations, results = _record(function, given)
    if (key := (getattr(function, "__code__", None), len(operations))) not in _steady:
        if _constants(operations) != _constants(_record(function, given)[0]):
            _refuse(
                "A formula",
                "it is recorded once, so it cannot count its calls or draw from np.random. "
                "Use the step's number t, and `uniform`",
            )
        _steady.add(key)
    return operations, results


def _record(function: Callable[..., Any], given: list[Symbol]) -> tuple[list[Symbol], list[Symbol]]:
    assignments: list[Symbol] = []
    token = _assignments.set(assignments)
    try:
        for each in given:
            each.outdated = False
        returned = function(*given)
        returned = returned if isinstance(returned, tuple) else [returned]
        results = [symbol(each) for each in returned if each is not None]
        Symbol("results", results, ())  # which checks them
    except Exception as error:
        theirs = [
            f"{frame.filename}, line {frame.lineno}\n    {frame.line}\n"
            for frame in traceback.extract_tb(error.__traceback__)
            if not {"kernels", "numpy"} & set(Path(frame.filename).parts[-3:-1])
        ]
        _refuse(f"{theirs[-1]}This" if theirs else "A formula", str(error).rstrip(". "))
    finally:
        _assignments.reset(token)
    found, waiting = set(), [*assignments, *results]
    while waiting:
        if (each := waiting.pop()) not in found:
            found.add(each)
            waiting += each.inputs
    return sorted(found, key=lambda each: each.time), results


def _constants(operations: list[Symbol]) -> list[object]:
    numbers = [repr(each.detail) for each in operations if each.op == "constant"]
    return [*numbers, *(each.detail.checksum() for each in operations if each.op == "matrix")]


def _refuse(what: str, cause: str) -> NoReturn:
    raise DigitlabError(
        f"{what} does not compile: {cause}.\nWith NUMBA_DISABLE_JIT=1 in the environment the "
        "learners run as plain NumPy, where print, breakpoint() and all of NumPy work."
    ) from None
