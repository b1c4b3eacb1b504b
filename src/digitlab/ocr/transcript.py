"""The result of reading a picture, as `digitlab.read` returns it."""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

SURE = 0.9  # an answer of at least this probability is called sure
PixelBox = tuple[int, int, int, int]  # left, top, right, bottom, as Pillow's `crop` takes it


class ReadSymbol(NamedTuple):
    """One character of a picture's text: a digit, one of `.,-`, or `?` for any other ink."""

    label: str
    probability: float
    box: PixelBox
    line: int  # counted from 0


@dataclass(frozen=True)
class Transcript:
    """What was read in a picture. A blank picture has no digits, and the text ""."""

    digits: tuple[ReadSymbol, ...]  # in reading order
    probability: float  # that the whole text is right
    unread: tuple[PixelBox, ...] = ()  # ink that may be writing, but is not in the text

    @property
    def text(self) -> str:
        """The labels in reading order, with a space between lines."""
        lines = groupby(self.digits, key=lambda digit: digit.line)
        return " ".join("".join(digit.label for digit in line) for _, line in lines)
