"""Hints: what a user can say about a dataset that its files leave open.

They are the keys of a dataset in params.yaml, the `--hint` options of the commands, and the keyword
arguments of `load_dataset`. docs/data.md describes each.
"""

from dataclasses import dataclass
from typing import Literal

from digitlab.core.errors import DigitlabError
from digitlab.core.settings import Count, Positive


@dataclass(frozen=True)
class Hints:
    """How to read a dataset. Whatever is None is worked out from the files."""

    label_column: str | None = None  # first, last, none, or a name in the header
    orientation: Literal["rows", "columns"] | None = None  # how an image is unrolled
    shape: tuple[Count, Count] | None = None  # height, width
    pixel_range: Positive | tuple[float, float] | None = None  # full ink, or paper and full ink
    # The label that stands for digit 0. Each digit is its label minus this, modulo 10.
    zero_label: Literal[0, 1, 9, 10] | None = None
    first_index: Literal[0, 1] | None = None  # the index of the first pixel in a LIBSVM file

    def __post_init__(self) -> None:
        if isinstance(self.pixel_range, tuple) and self.pixel_range[0] == self.pixel_range[1]:
            raise DigitlabError("pixel_range: the two ends are equal. Give [low, high].")
