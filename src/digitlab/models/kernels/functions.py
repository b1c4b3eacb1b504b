"""exp and log on lanes, to float32 accuracy, from arithmetic alone."""

from digitlab.models.kernels.jit import inlined
from digitlab.models.kernels.lanes import Lanes, floor, maximum, minimum, multiply_add, power_of_two


@inlined
def exp(x: Lanes) -> Lanes:
    """e^x = 2^n e^r, with r small enough for Taylor's series. x is clipped to +-50."""
    x = minimum(maximum(x, -50.0), 50.0)
    n = floor(multiply_add(x, 1.4426950408889634, 0.5))
    r = multiply_add(n, 2.12194440e-4, multiply_add(n, -0.693359375, x))  # ln 2, in two parts
    series = multiply_add(r, 1 / 5040, 1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = multiply_add(series, r, coefficient)
    return series * power_of_two(n)


@inlined
def log1p(x: Lanes) -> Lanes:
    """log(1 + x) for x in 0..1, as 2 artanh(x / (2 + x))."""
    s = x / (2.0 + x)
    square = maximum(s * s, 1e-20)
    series = multiply_add(square, 1 / 13, 1 / 11)
    for coefficient in (1 / 9, 1 / 7, 1 / 5, 1 / 3, 1.0):
        series = multiply_add(series, square, coefficient)
    return 2.0 * s * series


@inlined
def flush(x: Lanes) -> Lanes:
    """Round values below 1e-17 to 0. Left to shrink they become denormal, which is very slow."""
    return (x + 1e-10) - 1e-10
