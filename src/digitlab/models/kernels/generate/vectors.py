"""Vectors of 16 floats with Python's operators, so that generating code reads like arithmetic.

With vectors, `x * 2 + y` computes nothing. It appends a multiplication and an addition to the LLVM
function that is being built. Each of the 16 *lanes* is computed on its own, by IEEE's rules. A
comparison gives 1 or 0 in each lane.
"""

from collections.abc import Callable, Sequence
from typing import Any

from digitlab.models.kernels.generate.builder import DOUBLES, FLOATS, INTS, WORDS, Builder, Value

Operand = Any  # a Vector, or a Python number

# A float stores its exponent plus a bias, in the bits above its mantissa.
_FLOAT_MANTISSA_BITS, _FLOAT_BIAS = 23, 127
_DOUBLE_MANTISSA_BITS, _DOUBLE_BIAS = 52, 1023


def _arithmetic(instruction: str, swapped: bool = False) -> Callable[..., "Vector"]:
    """Make a method of `Vector`, such as `__add__`, that appends this LLVM instruction.

    `swapped` puts the vector second and the other operand first, as `__rsub__` needs.
    """

    def method(self: "Vector", other: Operand) -> "Vector":
        values = self.value, self.like(other).value
        left, right = reversed(values) if swapped else values
        return self.like(getattr(self.code, instruction)(left, right))

    return method


def _comparison(sign: str) -> Callable[..., "Vector"]:
    """Make a method of `Vector`, such as `__lt__`, that gives 1 in each lane where `sign` holds."""

    def method(self: "Vector", other: Operand) -> "Vector":
        # Every comparison with NaN is false, except !=.
        compare = self.code.fcmp_unordered if sign == "!=" else self.code.fcmp_ordered
        truth = compare(sign, self.value, self.like(other).value)
        return self.like(self.code.uitofp(truth, self.value.type))

    return method


class Vector:
    """A vector of floats that is known only when the generated code runs."""

    def __init__(self, code: Builder, value: Value) -> None:
        self.code, self.value = code, value

    __add__, __radd__ = _arithmetic("fadd"), _arithmetic("fadd", swapped=True)
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", swapped=True)
    __mul__, __rmul__ = _arithmetic("fmul"), _arithmetic("fmul", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", swapped=True)
    __gt__, __ge__, __lt__, __le__ = map(_comparison, (">", ">=", "<", "<="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __neg__(self) -> "Vector":
        return self.like(self.code.fneg(self.value))

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs")

    def like(self, other: Operand) -> "Vector":
        """`other` as a `Vector` that belongs to the same LLVM function as this one.

        A Python number is repeated in every lane, and a value of llvmlite is only wrapped.
        """
        if isinstance(other, Vector):
            return other
        is_number = isinstance(other, int | float)
        return Vector(self.code, self.value.type(float(other)) if is_number else other)

    def intrinsic(self, name: str, *others: Operand) -> "Vector":
        """Apply one of LLVM's built-in functions, such as sqrt, to this vector and any others.

        Use only functions whose result is exactly defined. Others, like sin, differ between CPUs.
        """
        values = [self.like(each).value for each in (self, *others)]
        return self.like(self.code.on_floats(name, *values))

    def times_plus(self, factor: Operand, term: Operand) -> "Vector":
        """self * factor + term, rounded only once."""
        return self.intrinsic("fmuladd", factor, term)

    def widened(self) -> "Vector":
        """The vector converted to float64."""
        return self.like(self.code.fpext(self.value, DOUBLES))

    def narrowed(self) -> "Vector":
        """The vector converted to float32."""
        return self.like(self.code.fptrunc(self.value, FLOATS))


def where(test: Vector, yes: Operand, no: Operand) -> Vector:
    """In each lane, `yes` if `test` is not 0 and otherwise `no`, as np.where does."""
    code = test.code
    truth = code.fcmp_unordered("!=", test.value, test.like(0).value)
    return test.like(code.select(truth, test.like(yes).value, test.like(no).value))


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Evaluate a polynomial by Horner's rule. Its constant term is the first coefficient."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total


def power_of_two(n: Vector) -> Vector:
    """2^n, for a whole number n within the range of the float type's exponents.

    The result is built directly from its bits. In float32, n = -127 gives 0.
    """
    if n.value.type == FLOATS:
        integers, mantissa_bits, bias = INTS, _FLOAT_MANTISSA_BITS, _FLOAT_BIAS
    else:
        integers, mantissa_bits, bias = WORDS, _DOUBLE_MANTISSA_BITS, _DOUBLE_BIAS
    # From 2^mantissa_bits on, consecutive floats differ by 1. So the sum below has the integer
    # n + bias in its lowest bits, and the shift moves that integer into the exponent's bits.
    bits = n.code.bitcast((n + (2**mantissa_bits + bias)).value, integers)
    return n.like(n.code.bitcast(n.code.shl(bits, integers(mantissa_bits)), n.value.type))


def split_exponent(x: Vector) -> tuple[Vector, Vector]:
    """m and n such that x = m 2^n, with m between sqrt(1/2) and sqrt(2), for a float32 x > 0."""
    code = x.code
    bits, bits_of_lowest_m = (code.bitcast(each.value, INTS) for each in (x, x.like(0.5**0.5)))
    # Subtracting the floats' bits subtracts their exponents. It borrows 1 from that difference if
    # x's mantissa is below the mantissa of sqrt(1/2), which keeps m in its range.
    n = code.ashr(code.sub(bits, bits_of_lowest_m), INTS(_FLOAT_MANTISSA_BITS))
    m = code.bitcast(code.sub(bits, code.shl(n, INTS(_FLOAT_MANTISSA_BITS))), FLOATS)
    return x.like(m), x.like(code.sitofp(n, FLOATS))
