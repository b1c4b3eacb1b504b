"""64-bit integers with Python's operators, so that code for indices and addresses reads plainly.

Such an integer is called a *word*. With words, `start + i * stride` computes nothing. It appends a
multiplication and an addition to the LLVM function that is being built. `vectors.py` does the same
for floats.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

WORD = ir.IntType(64)


def _operator(instruction: str, *options: str, swapped: bool = False) -> Callable[..., "Word"]:
    """Make a method of `Word`, such as `__add__`, that appends this LLVM instruction.

    `options` are passed to llvmlite before the two operands, as the "<" of a comparison is.
    `swapped` puts the word second, as `__rsub__` needs.
    """

    def method(self: "Word", other: "Word | int") -> "Word":
        operands = (as_word(other), self) if swapped else (self, as_word(other))
        return Word(self.code, getattr(self.code, instruction)(*options, *operands))

    return method


class Word:
    """An integer that is known only when the generated code runs.

    A word can be passed to llvmlite in place of one of llvmlite's own values. A comparison gives a
    single bit, which can be used with `&`, `|`, `code.if_then` and `code.select`. `//` and `%` are
    only for numbers that are not negative.
    """

    def __init__(self, code: Any, value: Any) -> None:
        self.code, self.type, self.get_reference = code, value.type, value.get_reference

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")
    __and__, __or__ = _operator("and_"), _operator("or_")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")
    __lt__, __le__ = _operator("icmp_signed", "<"), _operator("icmp_signed", "<=")
    __gt__, __ge__ = _operator("icmp_signed", ">"), _operator("icmp_signed", ">=")
    __eq__ = _operator("icmp_signed", "==")  # type: ignore[assignment]
    __ne__ = _operator("icmp_signed", "!=")  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise TypeError("a Word has no value while code is generated. Use code.if_then.")

    def at_most(self, limit: "Word | int") -> "Word":
        """min(self, limit)."""
        return self.code.choose(self < limit, self, limit)

    def at_least(self, limit: "Word | int") -> "Word":
        """max(self, limit)."""
        return self.code.choose(self > limit, self, limit)

    def divided_rounding_up(self, divisor: "Word | int") -> "Word":
        """ceil(self / divisor), for a word that is not negative."""
        return (self + divisor - 1) // divisor


def as_word(value: Any) -> Any:
    """Turn a Python integer into a 64-bit LLVM constant. Return any other value unchanged."""
    return WORD(value) if isinstance(value, int) else value
