"""Writing LLVM: a function with loops, and `Lanes` of floats that NumPy's operators work on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir

from digitlab.models.kernels.native import LANES

WORD, INT, FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
VOID, BYTE = ir.VoidType(), ir.IntType(8)
_POINTER, _NO = BYTE.as_pointer(), ir.IntType(1)(0)
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)


class Code(ir.IRBuilder):  # type: ignore[misc]
    """Addresses are plain integers."""

    @classmethod
    def of_function(cls, arguments: int) -> "Code":
        signature = ir.FunctionType(VOID, [WORD] * arguments)
        function = ir.Function(ir.Module(), signature, "kernel")
        return cls(function.append_basic_block())

    def finished(self) -> tuple[str, str]:
        self.ret_void()
        return str(self.module), self.function.name

    def at(self, address: Any, index: Any, pitch: Any = 1) -> Any:
        index, pitch = (WORD(x) if isinstance(x, int) else x for x in (index, pitch))
        return self.add(address, self.mul(index, pitch))

    def offset(self, address: Any, *steps: tuple[Any, Any]) -> Any:
        """The address moved by each (index, pitch)."""
        return reduce(lambda start, step: self.at(start, *step), steps, address)

    def address_of(self, variable: Any) -> Any:
        return self.ptrtoint(variable, WORD)

    def copy(self, out: Any, source: Any, floats: int) -> None:
        ends = (self.inttoptr(address, _POINTER) for address in (out, source))
        self.llvm("memcpy.p0.p0.i64", *ends, WORD(4 * floats), _NO, result=VOID)

    def clear(self, out: Any, size: Any) -> None:
        self.llvm("memset.p0.i64", self.inttoptr(out, _POINTER), BYTE(0), size, _NO, result=VOID)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        return self.llvm(f"fmuladd.v{a.type.count}f32", a, b, c)

    def read(self, address: Any, kind: Any) -> Any:
        return self.load(self.inttoptr(address, kind.as_pointer()), align=1)

    def write(self, address: Any, value: Any) -> None:
        self.store(value, self.inttoptr(address, value.type.as_pointer()), align=1)

    def variable(self, value: Any) -> Any:
        with self.goto_entry_block():
            slot = self.alloca(value.type)
        self.store(value, slot)
        return slot

    def splat(self, scalar: Any, lanes: int = LANES) -> Any:
        first = self.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, INT(0))
        return self.shuffled(first, first, [0] * lanes)

    def shuffled(self, a: Any, b: Any, picks: Any) -> Any:
        return self.shuffle_vector(a, b, ir.VectorType(INT, len(picks))(list(picks)))

    def llvm(self, name: str, *values: Any, result: Any = None) -> Any:
        signature = ir.FunctionType(result or values[0].type, [value.type for value in values])
        name = f"llvm.{name}"
        known = self.module.globals.get(name)
        return self.call(known or ir.Function(self.module, signature, name), values)

    def upto(self, count: Any) -> Any:
        return self.loop(WORD(0), WORD(count) if isinstance(count, int) else count)

    @contextmanager
    def loop(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        counter = self.variable(start)
        test, body, end = (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        self.cbranch(self.icmp_signed("<", index := self.load(counter), stop), body, end)
        self.position_at_end(body)
        yield index
        self.store(self.at(index, step), counter)
        self.branch(test)
        self.position_at_end(end)


class Lanes(np.lib.mixins.NDArrayOperatorsMixin):
    """Each lane is computed on its own. Truth is 1 or 0, and a * b + c is rounded once."""

    def __init__(self, code: Code, value: Any, factors: tuple["Lanes", ...] = ()) -> None:
        self.code, self.value, self.factors = code, value, factors

    def __array_ufunc__(self, ufunc: np.ufunc, _method: str, *operands: Any) -> Any:
        return self.apply(ufunc.__name__, *operands)

    def apply(self, name: str, *operands: Any) -> Any:
        code = self.code
        lanes = [x if isinstance(x, Lanes) else Lanes(code, FLOATS(float(x))) for x in operands]
        if name in _SERIES:
            return _SERIES[name](*lanes)
        if name in ("add", "subtract"):
            a, b = lanes[0], lanes[1] if name == "add" else -lanes[1]
            if a.factors or b.factors:
                terms = (*b.factors, a) if b.factors else (*a.factors, b)
                return Lanes(code, code.fma(*(x.value for x in terms)))
        factors = tuple(lanes) if name == "multiply" else ()
        if name == "negative" and lanes[0].factors:
            factors = -lanes[0].factors[0], lanes[0].factors[1]
        return Lanes(code, _INSTRUCTIONS[name](code, *(x.value for x in lanes)), factors)


def _exp(x: Any) -> Any:
    """e^x = 2^n e^r, with r small enough for Taylor's series. x is clipped to +-80."""
    x = np.minimum(np.maximum(x, -80), 80)
    n = np.floor(x * 1.4426950408889634 + 0.5)
    r = x - n * 0.693359375 + n * 2.12194440e-4  # ln 2, in two parts
    series = r * (1 / 5040) + 1 / 720
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1):
        series = series * r + coefficient
    return series * x.apply("power_of_two", n)


def _log1p(x: Lanes, whole: Any = None) -> Any:
    """log(1 + x) = n log 2 + 2 artanh(s), where (1 + x) / 2^n = (1 + s) / (1 - s)."""
    whole = x + 1 if whole is None else whole
    n = x.apply("exponent", whole * 2**0.5)
    rest = x.apply("where", n, whole * x.apply("power_of_two", -n) - 1, x)
    s = rest / (rest + 2)
    series = (square := s * s) * (2 / 9) + 2 / 7
    for coefficient in (2 / 5, 2 / 3, 2):
        series = series * square + coefficient
    beyond = x.apply("where", whole, np.nan, -np.inf)
    return x.apply("where", whole > 0, n * 0.6931471805599453 + s * series, beyond)


def _erf(x: Any) -> Any:
    """Taylor's series near 0, and formula 7.1.26 of Abramowitz and Stegun elsewhere."""
    square, t = x * x, 1 / (abs(x) * 0.3275911 + 1)
    near, far = square * (-1 / 1320) + 1 / 216, t * 1.061405429 - 1.453152027
    for coefficient in (-1 / 42, 1 / 10, -1 / 3, 1):
        near = near * square + coefficient
    for coefficient in (1.421413741, -0.284496736, 0.254829592):
        far = far * t + coefficient
    far = 1 - far * t * _exp(-square)
    far = x.apply("where", x > 0, far, -far)
    return x.apply("where", square > 0.25, far, near * x * 1.1283791670955126)


def _scramble(code: Code, a: Any, b: Any) -> Any:
    bits = code.add(code.bitcast(a, INTS), code.mul(code.bitcast(b, INTS), INTS(0x61C88647)))
    for factor in (0x21F0AAAD, 0x735A2D97):
        bits = code.mul(code.xor(bits, code.lshr(bits, INTS(15))), INTS(factor))
    return code.fmul(code.sitofp(code.lshr(bits, INTS(8)), FLOATS), FLOATS(2.0**-24))


_SERIES: dict[str, Callable[..., Any]] = {
    "exp": _exp,
    "erf": _erf,
    "log1p": _log1p,
    "log": lambda x: _log1p(x - 1, x),
    "tanh": lambda x: 1 - 2 / (1 + _exp(x + x)),
}
_INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    "add": Code.fadd,
    "subtract": Code.fsub,
    "multiply": Code.fmul,
    "divide": Code.fdiv,
    "negative": Code.fneg,
    "positive": lambda c, x: x,
    "absolute": lambda c, x: c.llvm("fabs.v16f32", x),
    "sqrt": lambda c, x: c.llvm("sqrt.v16f32", x),
    "floor": lambda c, x: c.llvm("floor.v16f32", x),
    "greater": lambda c, x, y: c.uitofp(c.fcmp_ordered(">", x, y), FLOATS),
    "equal": lambda c, x, y: c.uitofp(c.fcmp_ordered("==", x, y), FLOATS),
    "where": lambda c, test, x, y: c.select(c.fcmp_unordered("!=", test, FLOATS(0.0)), x, y),
    # Both keep a NaN in x, so that a diverged fit cannot hide.
    "maximum": lambda c, x, y: c.select(c.fcmp_ordered(">", y, x), y, x),
    "minimum": lambda c, x, y: c.select(c.fcmp_ordered("<", y, x), y, x),
    "power_of_two": lambda c, n: c.bitcast(
        c.shl(c.bitcast(c.fadd(n, FLOATS(2.0**23 + 127)), INTS), INTS(23)), FLOATS
    ),
    "exponent": lambda c, x: c.sitofp(
        c.sub(c.lshr(c.bitcast(x, INTS), INTS(23)), INTS(127)), FLOATS
    ),
    "scramble": _scramble,
}
