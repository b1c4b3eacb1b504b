"""The arithmetic of each elementwise primitive. The table at the end names them all.

Functions such as exp are series in + - * and /, because a CPU's or a library's own would give other
bits on other machines. docs/compiler.md says how exact each is.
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
_LN2_HIGH = 0.693359375  # it has so few digits that its product with an exponent is exact
_EXP_SERIES = [1 / math.factorial(k) for k in range(11)]
_LOG_SERIES = [2 / (2 * k + 1) for k in range(8)]  # of 2 artanh(s) / s, in powers of s * s
_ERF_SERIES = [2 / math.pi**0.5 * (-1) ** k / math.factorial(k) / (2 * k + 1) for k in range(6)]
_ERF_TAIL = [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]


def maximum(x: Vector, y: Operand) -> Vector:
    """The larger of x and y in each lane, or NaN if either is NaN, as in NumPy."""
    y = x.like(y)
    return where(y != y, y, where(y > x, y, x))


def minimum(x: Vector, y: Operand) -> Vector:
    y = x.like(y)
    return where(y != y, y, where(y < x, y, x))


def clip(x: Vector, low: float, high: float) -> Vector:
    return minimum(maximum(x, low), high)


def floor(x: Vector) -> Vector:
    return x.intrinsic("floor")


def _reduce_exponent(x: Vector) -> tuple[Vector, Vector]:
    """h and r such that e^x = 2 h e^r, with r small enough for Taylor's series.

    2 h is a power of two. It is halved so that it stays finite wherever e^x does.
    """
    x = clip(x, -87.3, 88.8)  # at these ends, the result is 0 and infinity
    n = floor(x.times_plus(1 / LN2, 0.5))
    r = n.times_plus(_LN2_HIGH - LN2, n.times_plus(-_LN2_HIGH, x))
    return power_of_two(n - 1), r


def exp(x: Vector) -> Vector:
    half, r = _reduce_exponent(x)
    return half * polynomial(r, [2 * term for term in _EXP_SERIES[:8]])


def expm1(x: Vector) -> Vector:
    """e^x - 1. The series leaves out its 1, so that a small x keeps its digits."""
    half, r = _reduce_exponent(x)
    return 2 * half.times_plus(r * polynomial(r, _EXP_SERIES[1:9]), half - 0.5)


def tanh(x: Vector) -> Vector:
    grown = expm1(2 * minimum(x, 10))  # from 10 on, the result rounds to 1
    return grown / (grown + 2)


def _log_near_one(excess: Vector, terms: int) -> Vector:
    """log(1 + excess) = 2 artanh(s), where 1 + excess = (1 + s) / (1 - s)."""
    s = excess / (excess + 2)
    return s * polynomial(s * s, _LOG_SERIES[:terms])


def _with_ends_of_log(x: Vector, logarithm: Vector) -> Vector:
    """Correct a logarithm of x where x is 0, negative, infinite or NaN."""
    return where(x > 0, where(x < math.inf, logarithm, x), where(x == 0, -math.inf, math.nan))


def log(x: Vector) -> Vector:
    m, n = split_exponent(x)
    return _with_ends_of_log(x, n.times_plus(LN2, _log_near_one(m - 1, terms=5)))


def log1p(x: Vector) -> Vector:
    whole = 1 + x
    m, n = split_exponent(whole)
    excess = where(n == 0, x, m - 1)  # a small x has more digits than 1 + x kept
    return _with_ends_of_log(whole, n.times_plus(LN2, _log_near_one(excess, terms=5)))


def power(x: Vector, y: Vector) -> Vector:
    """|x|^y = 2^(y log2 |x|), in float64 so that 3 ** 2 is exactly 9. Then the special cases."""
    m, n = (each.widened() for each in split_exponent(abs(x)))
    log2 = _log_near_one(m - 1, terms=8).times_plus(1 / LN2, n)
    exponent = clip(y.widened() * _with_ends_of_log(abs(x).widened(), log2), -200, 200)
    whole = floor(exponent + 0.5)
    size = (power_of_two(whole) * polynomial((exponent - whole) * LN2, _EXP_SERIES)).narrowed()
    size = where(y == 0, 1, where(abs(x) == 1, 1, size))

    signed = where(floor(y / 2) * 2 == y, size, -size)
    of_negative = where(floor(y) == y, signed, where(x == -math.inf, size, math.nan))
    return where(x < 0, of_negative, size)


def erf(x: Vector) -> Vector:
    """The error function: Taylor's series near 0, and Abramowitz and Stegun's 7.1.26 beyond."""
    near = x * polynomial(x * x, _ERF_SERIES)
    tail = polynomial(1 / abs(x).times_plus(0.3275911, 1), _ERF_TAIL) * exp(-(x * x))
    return where(abs(x) < 0.5, near, where(x > 0, 1 - tail, tail - 1))


def scramble(fixed: Vector, t: Vector) -> Vector:
    """Hash fixed random floats with the step number t to new ones, as `vocabulary.uniform` does."""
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
