"""The lines and cells of a text file, however its writer separated and quoted them."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.readers.access import MAX_PIXELS, unpacked

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", None: "spaces"}
_MAX_LINE = 32 * MAX_PIXELS
_CHUNK_CHARACTERS = 2**20
_CONTENT = re.compile(r'[^\s,;"]')


class Line(NamedTuple):
    number: int
    text: str

    def cells(self, delimiter: str | None) -> list[str]:
        text = self.text if delimiter else " ".join(self.text.split())
        try:
            [cells] = csv.reader([text], delimiter=delimiter or " ")
        except csv.Error as error:
            raise self.error(f"{error}. Correct the line.") from None
        return [cell.strip() for cell in cells]

    def error(self, message: str) -> DigitlabError:
        return DigitlabError(f"line {self.number}: {message}")


def lines_of(file: Path) -> Iterator[Line]:
    """Every line but the blank ones, which a spreadsheet fills with delimiters."""
    with io.TextIOWrapper(unpacked(file), encoding="utf-8-sig") as stream:
        try:
            for number, text in enumerate(iter(lambda: stream.readline(_MAX_LINE), ""), 1):
                line = Line(number, text.rstrip("\n"))
                if len(text) == _MAX_LINE:
                    raise line.error(f"over {_MAX_LINE:,} characters. Put one image on each line.")
                if _CONTENT.search(text):
                    yield line
        except UnicodeDecodeError as error:
            raise DigitlabError(f"this is not UTF-8 text ({error}). Save it as UTF-8.") from None


def chunks_of(file: Path, first_line: int = 1) -> Iterator[list[Line]]:
    """The lines from `first_line` on, about a megabyte at a time."""
    chunk, size = [], 0
    for line in lines_of(file):
        if line.number >= first_line:
            chunk.append(line)
            size += len(line.text)
        if size > _CHUNK_CHARACTERS and len(chunk) >= 8:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def delimiter_of(lines: list[Line]) -> str | None:
    """What separates the cells of the line with the most numbers. None means spaces."""
    text = max((line.text for line in lines), key=lambda text: len(re.findall(r"\b\d", text)))
    counts: dict[str | None, float] = {mark: text.count(mark) for mark in ";\t|"}
    counts[None] = len(re.findall(r"[^\s,;|] +(?=[^\s,;|])", text))
    counts[","] = text.count(",") / 2  # beside any other delimiter, these are decimal commas
    return max(counts, key=counts.__getitem__)


def with_decimal_points(text: str, delimiter: str | None) -> str:
    return text if delimiter == "," else re.sub(r",(?=\d)", ".", text)
