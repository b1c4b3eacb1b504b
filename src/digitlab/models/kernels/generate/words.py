"""64-bit integers with Python's operators, so that code for indices and addresses reads plainly.

`start + i * stride` computes nothing: it writes two instructions into the function that is being
built. `vectors.py` does the same for floats.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

WORD = ir.IntType(64)


def _operator(instruction: str, *options: str, swapped: bool = False) -> Callable[..., "Word"]:
    """A method that writes this instruction of LLVM's, for the word and another operand."""

    def method(self: "Word", other: "Word | int") -> "Word":
        operands = (as_word(other), self) if swapped else (self, as_word(other))
        return Word(self.code, getattr(self.code, instruction)(*options, *operands))

    return method


class Word:
    """An integer that is known only when the generated code runs. llvmlite takes it as a value.

    A comparison gives a single bit, for `&`, `|`, `code.if_then` and `code.select`.
    `//` and `%` are only for numbers that are not negative.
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
        return self.code.choose(self < limit, self, limit)

    def at_least(self, limit: "Word | int") -> "Word":
        return self.code.choose(self > limit, self, limit)


def as_word(value: Any) -> Any:
    """A Python integer as a constant of LLVM's. Any other value is returned as it is."""
    return WORD(value) if isinstance(value, int) else value
