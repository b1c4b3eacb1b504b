"""Rounding a number that users will read or type, without moving it out of its allowed range."""

_FLOAT64_DIGITS = 17  # this many significant digits give any float64 exactly


def rounded_between(value: float, low: float, high: float, fewest_digits: int = 1) -> float:
    """Round to as few significant digits as keep the value strictly between `low` and `high`.

    For example, 0.71 between 0.68 and 0.74 becomes 0.7. If no rounding does, the value is returned.
    """
    for digits in range(fewest_digits, _FLOAT64_DIGITS + 1):
        rounded = float(f"{value:.{digits}g}")
        if low < rounded < high:
            return rounded
    return value
