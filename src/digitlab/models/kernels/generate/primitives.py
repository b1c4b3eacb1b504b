"""The arithmetic of each elementwise operation. `PRIMITIVES`, at the end, lists them all.

The functions here work on `Vector`s, so they write LLVM instructions and compute nothing
themselves. Functions such as exp are written as series that use only + - * and /, because the CPU's
or the system library's exp would give different bits on different machines. docs/compiler.md says
how exact each function is.
"""

import math
import operator
from collections.abc import Callable

from digitlab.models.kernels.generate.builder import FLOATS, INTS
from digitlab.models.kernels.generate.vectors import (
    Operand,
    Vector,
    polynomial,
    power_of_two,
    split_exponent,
    where,
)

LN2 = math.log(2)
_LN2_HIGH = 0.693359375  # ln 2 to so few bits that its product with a float's exponent is exact
_EXP_SERIES = [1 / math.factorial(k) for k in range(11)]
_LOG_SERIES = [2 / (2 * k + 1) for k in range(8)]  # of 2 artanh(s) / s, in powers of s * s
_ERF_SERIES = [2 / math.pi**0.5 * (-1) ** k / math.factorial(k) / (2 * k + 1) for k in range(6)]
# The constants of formula 7.1.26 in Abramowitz and Stegun's Handbook of Mathematical Functions.
_ERF_TAIL_SCALE = 0.3275911
_ERF_TAIL = [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]


def maximum(x: Vector, y: Operand) -> Vector:
    """The larger of x and y in each lane, or NaN if either is NaN, as in NumPy."""
    y = x.like(y)
    return where(y != y, y, where(y > x, y, x))  # y != y only where y is NaN


def minimum(x: Vector, y: Operand) -> Vector:
    """The smaller of x and y in each lane, or NaN if either is NaN, as in NumPy."""
    y = x.like(y)
    return where(y != y, y, where(y < x, y, x))  # y != y only where y is NaN


def clip(x: Vector, low: float, high: float) -> Vector:
    return minimum(maximum(x, low), high)


def floor(x: Vector) -> Vector:
    return x.intrinsic("floor")


def _reduce_exponent(x: Vector) -> tuple[Vector, Vector]:
    """Split e^x into 2 * half * e^r, and return `half` and r.

    x is written as n ln 2 + r, where n is a whole number and r is small enough for Taylor's series.
    Then e^x = 2^n e^r. `half` is 2^n / 2, because 2^n itself can overflow where e^x is still
    finite.
    """
    x = clip(x, -87.3, 88.8)  # e^x comes out as 0 at the lower limit, and infinity at the upper
    n = floor(x.times_plus(1 / LN2, 0.5))
    # r = x - n ln 2. Subtracting ln 2 in two parts keeps the rounding error small.
    r = n.times_plus(_LN2_HIGH - LN2, n.times_plus(-_LN2_HIGH, x))
    return power_of_two(n - 1), r


def exp(x: Vector) -> Vector:
    """e^x = half * 2 e^r, with eight terms of Taylor's series for e^r."""
    half, r = _reduce_exponent(x)
    return half * polynomial(r, [2 * term for term in _EXP_SERIES[:8]])


def expm1(x: Vector) -> Vector:
    """e^x - 1, computed so that a small x keeps its digits.

    With e^x = 2 * half * e^r, the result is 2 * (half * (e^r - 1) + half - 0.5). The series for e^r
    - 1 is Taylor's series for e^r without its leading 1.
    """
    half, r = _reduce_exponent(x)
    return 2 * half.times_plus(r * polynomial(r, _EXP_SERIES[1:9]), half - 0.5)


def tanh(x: Vector) -> Vector:
    """tanh x = (e^2x - 1) / (e^2x + 1)."""
    numerator = expm1(2 * minimum(x, 10))  # from 10 on, the result rounds to 1
    return numerator / (numerator + 2)


def _log_near_one(excess: Vector, terms: int) -> Vector:
    """log(1 + excess) for a small excess, from this many terms of a series.

    It uses log(1 + excess) = 2 artanh(s), where s = excess / (excess + 2).
    """
    s = excess / (excess + 2)
    return s * polynomial(s * s, _LOG_SERIES[:terms])


def _with_special_cases_of_log(x: Vector, logarithm: Vector) -> Vector:
    """`logarithm` where x is positive and finite, and otherwise what np.log(x) gives.

    That is infinity for infinity, minus infinity for 0, and NaN for a negative x or NaN.
    """
    return where(x > 0, where(x < math.inf, logarithm, x), where(x == 0, -math.inf, math.nan))


def log(x: Vector) -> Vector:
    """log x = n ln 2 + log m, where x = m 2^n and m is near 1."""
    m, n = split_exponent(x)
    return _with_special_cases_of_log(x, n.times_plus(LN2, _log_near_one(m - 1, terms=5)))


def log1p(x: Vector) -> Vector:
    """log(1 + x), computed as in `log`, except that a small x keeps its digits."""
    one_plus_x = 1 + x
    m, n = split_exponent(one_plus_x)
    # Where n is 0, m - 1 is x with the rounding error of 1 + x, so x itself is more exact.
    excess = where(n == 0, x, m - 1)
    return _with_special_cases_of_log(one_plus_x, n.times_plus(LN2, _log_near_one(excess, terms=5)))


def power(x: Vector, y: Vector) -> Vector:
    """x ** y, with NumPy's results for zeros, infinities and negative x.

    The magnitude is |x|^y = 2^(y log2 |x|). It is computed in float64 and then rounded to float32,
    so that 3 ** 2 is exactly 9. For a negative x, an odd y makes the result negative, and a y that
    is not whole makes it NaN.
    """
    m, n = (each.widened() for each in split_exponent(abs(x)))
    log2 = _log_near_one(m - 1, terms=8).times_plus(1 / LN2, n)
    exponent = y.widened() * _with_special_cases_of_log(abs(x).widened(), log2)
    exponent = clip(exponent, -200, 200)  # in float32, 2^-200 is already 0 and 2^200 is infinity
    whole = floor(exponent + 0.5)
    in_float64 = power_of_two(whole) * polynomial((exponent - whole) * LN2, _EXP_SERIES)
    magnitude = in_float64.narrowed()
    magnitude = where(y == 0, 1, where(abs(x) == 1, 1, magnitude))

    y_is_even = floor(y / 2) * 2 == y
    signed = where(y_is_even, magnitude, -magnitude)
    of_negative = where(floor(y) == y, signed, where(x == -math.inf, magnitude, math.nan))
    return where(x < 0, of_negative, magnitude)


def erf(x: Vector) -> Vector:
    """The error function: Taylor's series where |x| < 0.5, and elsewhere a formula for its tail."""
    near = x * polynomial(x * x, _ERF_SERIES)
    tail = polynomial(1 / abs(x).times_plus(_ERF_TAIL_SCALE, 1), _ERF_TAIL) * exp(-(x * x))
    return where(abs(x) < 0.5, near, where(x > 0, 1 - tail, tail - 1))


def scramble(fixed: Vector, t: Vector) -> Vector:
    """New random numbers in 0..1 for step number t, made from the random floats `fixed`.

    The bits of `fixed` and of t are mixed by an integer hash, whose constants must match those in
    `vocabulary.uniform`. The top 24 of the hash's 32 bits, divided by 2^24, are the result.
    """
    code = fixed.code
    step = code.mul(code.bitcast(t.value, INTS), INTS(0x61C88647))
    bits = code.add(code.bitcast(fixed.value, INTS), step)
    for factor in (0x21F0AAAD, 0x735A2D97):
        bits = code.mul(code.xor(bits, code.lshr(bits, INTS(15))), INTS(factor))
    return fixed.like(code.sitofp(code.lshr(bits, INTS(8)), FLOATS)) * 2.0**-24


PRIMITIVES: dict[str, Callable[..., Vector]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "positive": lambda x: x,
    "absolute": operator.abs,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "where": where,
    "maximum": maximum,
    "minimum": minimum,
    "floor": floor,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "power": power,
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
    "erf": erf,
    "scramble": scramble,
}
