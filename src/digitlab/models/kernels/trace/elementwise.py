"""The operations that work cell by cell, with NumPy's rules for broadcasting and for dtypes.

They work on *traced arrays*, the stand-ins that record a function's operations as *nodes* while it
is compiled. Every node is a float32 matrix, whatever its array's dtype, and booleans are 0 and 1.

A *primitive* is an operation that becomes one node, and has machine code of its own in
`generate/primitives.py`. All other operations are written here in terms of the primitives, as
ordinary NumPy. `@implements(np.f)` makes a function the version of np.f for traced arrays.
"""

from functools import cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from digitlab.models.kernels.memory import Shape
from digitlab.models.kernels.trace import build
from digitlab.models.kernels.trace.arrays import (
    BOOL,
    FLOAT,
    INT,
    Temporary,
    TracedArray,
    as_traced,
    implements,
    matrix_shape,
)
from digitlab.models.kernels.trace.nodes import ConstantNode
from digitlab.models.kernels.trace.recording import Unsupported

PRIMITIVE_UFUNCS: list[np.ufunc] = [
    *(np.add, np.subtract, np.multiply, np.divide, np.negative, np.positive, np.absolute),
    *(np.greater, np.greater_equal, np.less, np.less_equal, np.equal, np.not_equal),
    *(np.maximum, np.minimum, np.sqrt, np.power),
    *(np.exp, np.expm1, np.log, np.log1p, np.tanh),
    np.floor,
]
_shape_of, _dtype_of = attrgetter("_shape"), attrgetter("dtype")


def primitive(op: str, *given: Any, dtype: np.dtype[Any] = FLOAT) -> Any:
    """Record one primitive, on operands that are broadcast to each other."""
    return _record_primitive(op, list(map(as_traced, given)), dtype)


def _apply_ufunc(ufunc: np.ufunc, *given: Any) -> Any:
    """Record the primitive that has this ufunc's name, with the dtype that NumPy would give."""
    arrays = list(map(as_traced, given))
    dtype = _result_dtype(ufunc, *map(_dtype_of, arrays))
    op = "maximum" if dtype is BOOL and ufunc is np.add else ufunc.__name__  # True + True is True
    return _record_primitive(op, arrays, dtype)


def _record_primitive(op: str, arrays: list[TracedArray], dtype: np.dtype[Any]) -> Any:
    """Record the primitive `op` on these arrays, and return its result as an array of `dtype`."""
    shape, node_shape = _broadcast(*map(_shape_of, arrays))
    node = build.elementwise(op, [each.read() for each in arrays], node_shape)
    return Temporary(node, shape, dtype)


@cache
def _broadcast(*shapes: tuple[int, ...]) -> tuple[tuple[int, ...], Shape]:
    """The shape that these shapes broadcast to, and that shape padded to two axes for a node."""
    shape = np.broadcast_shapes(*shapes)
    return shape, matrix_shape(shape)


for _ufunc in PRIMITIVE_UFUNCS:
    implements(_ufunc)(partial(_apply_ufunc, _ufunc))


@cache
def _result_dtype(ufunc: np.ufunc, *dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of a ufunc's result. It raises where NumPy does, as for subtracting booleans."""
    return compiled_dtype(ufunc.resolve_dtypes((*dtypes, None))[-1])


def compiled_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype that a traced array uses in place of this one: float32, int64 or bool.

    Unsigned integers and integers of fewer than 32 bits are refused.
    """
    if dtype.kind == "f":
        return FLOAT
    if dtype.kind == "b":
        return BOOL
    if dtype.kind == "i" and dtype.itemsize >= 4:
        return INT
    raise Unsupported(f"results of {dtype} are not compiled. Use .astype(float) on an operand")


@implements(np.astype)
def astype(x: TracedArray, dtype: Any) -> Any:
    """x.astype(dtype). Booleans are made by x != 0, and floats become integers by truncation."""
    if np.dtype(dtype) == np.float16:
        raise Unsupported("float16 is not compiled. Use np.float32")
    dtype = compiled_dtype(np.dtype(dtype))
    if dtype == BOOL and x.dtype != BOOL:
        return x != 0
    if dtype == INT and x.dtype == FLOAT:
        x = trunc(x)
    return Temporary(x.read(), x.shape, dtype)


@implements(np.copy)
def copy(x: TracedArray) -> Any:
    return Temporary(x.read(), x.shape, x.dtype)


@implements(np.full_like)
def full_like(x: TracedArray, fill_value: Any, dtype: Any = None) -> Any:
    value = astype(as_traced(fill_value), x.dtype if dtype is None else dtype)
    shape, node_shape = _broadcast(value.shape, x.shape)
    if shape != x.shape:
        raise ValueError(f"an array of {value.shape} cannot fill one of {x.shape}")
    return Temporary(build.broadcast(value.read(), node_shape), shape, value.dtype)


implements(np.zeros_like, np.empty_like)(lambda x, dtype=None: full_like(x, False, dtype))
implements(np.ones_like)(lambda x, dtype=None: full_like(x, True, dtype))


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if len(choices) != 2:
        raise Unsupported("np.where cannot list places. Use np.where(condition, x, y)")
    x, y = map(as_traced, choices)
    dtype = compiled_dtype(np.promote_types(x.dtype, y.dtype))
    return primitive("where", condition, x, y, dtype=dtype)


@implements(np.clip)
def clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    """np.clip. NumPy accepts each bound under two names: a_min or min, and a_max or max."""
    x = copy(as_traced(x))
    for bound, limit in (
        (a_min, np.maximum),
        (min, np.maximum),
        (a_max, np.minimum),
        (max, np.minimum),
    ):
        if bound is not None:
            x = limit(x, bound)
    return x


@implements(np.power)
def power(base: Any, exponent: Any) -> Any:
    """np.power. Common exponents become products, a division or a root, which are quicker."""
    base, exponent = as_traced(base), as_traced(exponent)
    node = exponent.read()
    if isinstance(node, ConstantNode) and exponent.ndim == 0 and base.dtype == FLOAT:
        if node.value == 0.5:
            return np.sqrt(base)
        if node.value == -1:
            return 1 / base
        if node.value in (2, 3, 4):
            return base * (base if node.value == 2 else power(base, node.value - 1))
    return _apply_ufunc(np.power, base, exponent)


@implements(np.square)
def square(x: Any) -> Any:
    return astype(x * x, _result_dtype(np.square, x.dtype))


@implements(np.sign)
def sign(x: Any) -> Any:
    """np.sign. Where x is neither positive nor negative, the result is x itself: 0 or NaN."""
    dtype = _result_dtype(np.sign, x.dtype)
    return primitive("where", x > 0, 1, np.where(x < 0, -1, x), dtype=dtype)


@implements(np.trunc)
def trunc(x: Any) -> Any:
    return np.where(x < 0, -np.floor(-x), np.floor(x))


@implements(np.logaddexp)
def logaddexp(a: Any, b: Any) -> Any:
    """log(exp(a) + exp(b)), computed as max(a, b) + log1p(exp(-|a - b|)) to avoid overflow."""
    a, b = (astype(as_traced(each), FLOAT) for each in (a, b))
    gap = abs(b - a)
    # inf - inf is NaN, but the result for two equal infinities must be that infinity. If a or b
    # is itself NaN, np.maximum still makes the result NaN.
    gap = np.where(np.isnan(gap), 0, gap)
    return np.maximum(b, a) + np.log1p(np.exp(-gap))


@implements("erf")
def erf(x: Any) -> Any:
    return primitive("erf", x)


implements("expit")(lambda x: 1 / (1 + np.exp(-astype(x, FLOAT))))
implements(np.isnan)(lambda x: x != x)
implements(np.isinf)(lambda x: abs(x) == np.inf)
implements(np.isfinite)(lambda x: abs(x) < np.inf)


def _as_booleans(x: Any) -> Any:
    return astype(as_traced(x), BOOL)


implements(np.logical_and)(lambda a, b: _as_booleans(a) * _as_booleans(b))
implements(np.logical_or)(lambda a, b: _as_booleans(a) + _as_booleans(b))
implements(np.logical_xor)(lambda a, b: _as_booleans(a) != _as_booleans(b))
implements(np.logical_not)(lambda x: x == 0)


def _on_booleans(logical: np.ufunc, *given: Any) -> Any:
    """Apply a logical function for one of & | ^ ~, which compile only on booleans."""
    arrays: list[Any] = [as_traced(each) for each in given]
    if any(each.dtype != BOOL for each in arrays):
        raise Unsupported("& | ^ and ~ are compiled only for booleans. Compare first, as in x != 0")
    return logical(*arrays)


implements(np.bitwise_and)(partial(_on_booleans, np.logical_and))
implements(np.bitwise_or)(partial(_on_booleans, np.logical_or))
implements(np.bitwise_xor)(partial(_on_booleans, np.logical_xor))
implements(np.invert)(partial(_on_booleans, np.logical_not))
