"""How a text table is laid out: its delimiter, title, header and columns."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.hints import Hints
from digitlab.readers.labels import (
    LABEL_NAMES,
    MISSING,
    as_number,
    is_one_image,
    label_text,
)
from digitlab.readers.lines import (
    Line,
    chunks_of,
    delimiter_of,
)

_SAMPLE_LINES = 100
_ROW_NAME_TITLES = {"", "unnamed: 0", "id", "imageid", "index", "rownames", "row.names"}


@dataclass
class Table:
    """How a file is laid out, as its first lines show."""

    file: Path
    delimiter: str | None
    first_line: int  # of the images
    header: list[str]  # empty if there is none
    roles: list[str]  # of each column: pixel, label or other

    def columns(self, role: str) -> list[int]:
        return [index for index, its_role in enumerate(self.roles) if its_role == role]

    def pixel_order(self) -> Array | slice:
        """By the numbers in the header: sorting the columns puts pixel10 before pixel2."""
        names = [self.header[column] for column in self.columns("pixel") if self.header]
        numbers = list(_numbered(names).values())
        shuffled = len(set(numbers)) == len(names) and numbers != sorted(numbers)
        return np.argsort(numbers) if shuffled else slice(None)

    def chunks(self) -> Iterator[list[Line]]:
        return chunks_of(self.file, self.first_line)


def survey(file: Path, hints: Hints) -> Table:
    """Find the delimiter, the title, the header and the columns that are not data."""
    lines = next(chunks_of(file), [])[:_SAMPLE_LINES]
    delimiter = delimiter_of(lines) if lines else None
    rows = [line.cells(delimiter) for line in lines]
    widest = max(map(len, rows), default=0)
    rows = list(dropwhile(lambda row: _is_title(row, widest), rows))
    header = [label_text(name.lstrip("#")) for name in rows.pop(0)] if _has_header(rows) else []
    if not rows:
        raise DigitlabError("it has no rows of numbers. Check that it is the right file.")

    width = Counter(map(len, rows)).most_common(1)[0][0]
    first_line = lines[-len(rows)].number
    if header and len(header) == width - 1:  # R leaves the row names without a title
        header = [*header, ""] if rows[0][-1] == "" else ["", *header]
    if header and len(header) != width:
        raise lines[-len(rows)].error(
            f"the rows have {width} cells and the header has {len(header)}. Correct either."
        )
    columns = _data_columns(header, [row for row in rows if len(row) == width], hints)
    roles = ["pixel" if index in columns else "other" for index in range(width)]
    return Table(file, delimiter, first_line, header, roles)


def _data_columns(header: list[str], rows: list[list[str]], hints: Hints) -> Collection[int]:
    """The columns of pixels and labels, without row names, notes and empty margins."""
    used = [index for index, cells in enumerate(zip(*rows, strict=True)) if any(cells)]
    numbered = _numbered(header)
    if len(numbered) > 1 and is_one_image(len(numbered), hints):
        labels = [i for i in used if header[i].lower() in LABEL_NAMES]
        labels = [i for i in used if header[i] == hints.label_column] or labels
        if labels:
            return {*numbered, *labels}
    used += numbered
    columns = range(min(used, default=0), max(used, default=0) + 1)
    if header and header[columns[0]].lower() in _ROW_NAME_TITLES - {hints.label_column}:
        return columns[1:]
    # A few rows that count up may also be one image of each class.
    could_be_labels = len(rows) <= 64 and not is_one_image(len(columns) - 2, hints)
    if _counts_up([row[columns[0]] for row in rows]) and not could_be_labels:
        return columns[1:]
    return columns


def _numbered(names: list[str]) -> dict[int, int]:
    """The number in each name of the largest series, such as pixel0, pixel1 ..., by column."""
    series: dict[str, dict[int, int]] = {}
    for column, name in enumerate(names):
        if match := re.fullmatch(r"(\D*)(\d{1,9})", name):
            series.setdefault(match[1], {})[column] = int(match[2])
    return max(series.values(), key=len, default={})


def is_word(cell: str) -> bool:
    return cell not in MISSING and math.isnan(as_number(cell.replace(",", ".")))


def _mostly_words(row: list[str]) -> bool:
    return 2 * sum(map(is_word, row)) >= sum(map(bool, row))


def _is_title(row: list[str], width: int) -> bool:
    return 2 * sum(map(bool, row)) < width and _mostly_words(row)


def _has_header(rows: list[list[str]]) -> bool:
    """Names, or the numbers 0, 1, 2 ... that pandas gives to columns."""
    first = rows[0] if rows else []
    return bool(first) and (_mostly_words(first) or (len(first) > 9 and _counts_up(first[2:-1])))


def _counts_up(cells: list[str]) -> bool:
    return len(cells) > 1 and bool((np.diff([as_number(cell) for cell in cells]) == 1).all())
