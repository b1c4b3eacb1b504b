"""Text tables with an image on each line, and text files of labels."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, groupby
from pathlib import Path

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.data.readers.access import require_room
from digitlab.data.readers.hints import Hints
from digitlab.data.readers.labels import (
    END_COLUMNS,
    LABEL_NAMES,
    MISSING,
    as_number,
    canonical_labels,
    is_one_image,
    label_column,
    label_text,
)
from digitlab.data.readers.parts import Part
from digitlab.data.readers.pixels import LARGEST, Block
from digitlab.data.readers.text import (
    DELIMITERS,
    Line,
    chunks_of,
    delimiter_of,
    lines_of,
    with_decimal_points,
)

_SAMPLE_LINES = 100
_ROW_NAME_TITLES = {"", "unnamed: 0", "id", "imageid", "index", "rownames", "row.names"}


@dataclass
class _Table:
    """How a file is laid out, as its first lines show."""

    file: Path
    delimiter: str | None
    first_line: int  # of the images
    header: list[str]  # empty if there is none
    roles: list[str]  # of each column: pixel, label or other

    def columns(self, role: str) -> list[int]:
        return [index for index, its_role in enumerate(self.roles) if its_role == role]

    def chunks(self) -> Iterator[list[Line]]:
        return chunks_of(self.file, self.first_line)


def read(file: Path, hints: Hints) -> list[Part]:
    table = _survey(file, hints)
    columns = table.columns("pixel")
    names = [table.header[column] for column in columns if table.header]
    ends = (_ends(table, lines, columns) for lines in table.chunks())
    label, place = label_column(len(columns), names, ends, hints)
    if label is not None:
        table.roles[columns[label]] = "label"
    if "pixel" not in table.roles:
        raise DigitlabError("it has no columns of pixels. Give the file with the images.")

    blocks, labels, size = [], [], 0
    for lines in table.chunks():
        pixels, texts = _parse(table, lines)
        blocks.append(Block.of(pixels))
        labels += texts
        size += blocks[-1].values.nbytes
        require_room(size)  # gzip does not say how much is to come
    form = f"text table ({DELIMITERS[table.delimiter]}, images from line {table.first_line})"
    found = None if label is None else canonical_labels(np.array(labels, object))
    return [Part(form, file.name, blocks, found, place)]


def read_labels(file: Path) -> Array:
    """A label on each line, perhaps after a row name and under a header; or all on one line."""
    lines = list(lines_of(file))
    if len(lines) == 1:
        return np.array(lines[0].cells(delimiter_of(lines)), object)
    rows = [re.split(r"[,;\t]", line.text.strip().rstrip(",;")) for line in lines]
    named = len({row[0] for row in rows}) == len(rows)
    for line, row in zip(lines[1:], rows[1:], strict=True):
        if len(row) > 1 + named:
            raise line.error(f"{len(row)} cells. Put one label on each line.")
    labels = [label_text(row[-1]) for row in rows]
    if not any(map(_is_word, labels[3:] or labels[-1:])):
        labels = list(dropwhile(_is_word, labels))  # a title and a header above numbers
    elif labels[0].lower() in {*LABEL_NAMES, "x"}:
        labels = labels[1:]
    return np.array(labels, object)


def _survey(file: Path, hints: Hints) -> _Table:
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
    whole = [row for row in rows if len(row) == width]
    # Spreadsheets leave empty columns beside a table.
    used = [index for index, cells in enumerate(zip(*whole, strict=True)) if any(cells)]
    columns = range(used[0], used[-1] + 1) if used else range(width)
    if header and header[columns[0]].lower() in _ROW_NAME_TITLES - {hints.label_column}:
        columns = columns[1:]
    elif _counts_up([row[columns[0]] for row in whole]):
        # A few rows that count up may also be one image of each class.
        columns = columns[len(whole) > 64 or is_one_image(len(columns) - 2, hints) :]
    roles = ["pixel" if index in columns else "other" for index in range(width)]
    return _Table(file, delimiter, first_line, header, roles)


def _is_word(cell: str) -> bool:
    return cell not in MISSING and math.isnan(as_number(cell.replace(",", ".")))


def _mostly_words(row: list[str]) -> bool:
    return 2 * sum(map(_is_word, row)) >= sum(map(bool, row))


def _is_title(row: list[str], width: int) -> bool:
    return 2 * sum(map(bool, row)) < width and _mostly_words(row)


def _has_header(rows: list[list[str]]) -> bool:
    """Names, or the numbers 0, 1, 2 ... that pandas gives to columns."""
    first = rows[0] if rows else []
    return bool(first) and (_mostly_words(first) or (len(first) > 9 and _counts_up(first[2:-1])))


def _counts_up(cells: list[str]) -> bool:
    return len(cells) > 1 and bool((np.diff([as_number(cell) for cell in cells]) == 1).all())


def _ends(table: _Table, lines: list[Line], columns: list[int]) -> Array:
    """The numbers in the first two and last two of `columns`, with NaN for text."""
    rows = (_cells(table, line) for line in lines)
    return np.array([[as_number(label_text(r[columns[i]])) for i in END_COLUMNS] for r in rows])


def _parse(table: _Table, lines: list[Line]) -> tuple[Array, list[str]]:
    """The pixels (lines, pixels) and the labels. Bytes are tried first: they parse faster."""
    texts = [with_decimal_points(line.text, table.delimiter) for line in lines]
    runs = [(role, len(list(run))) for role, run in groupby(table.roles)]
    for pixel_type in ("u1", "f8"):
        types = {"pixel": pixel_type, "label": "O", "other": "U1"}
        fields = [(f"{role}{i}", types[role], (size,)) for i, (role, size) in enumerate(runs)]
        with suppress(ValueError):
            rows = np.loadtxt(
                texts, fields, comments=None, delimiter=table.delimiter, quotechar='"', ndmin=1
            )
            pixels = np.hstack([rows[name] for name, kind, _ in fields if kind == pixel_type])
            labels = [label_text(x) for n, kind, _ in fields if kind == "O" for x in rows[n][:, 0]]
            finite = pixel_type == "u1" or np.abs(pixels).max() < LARGEST
            if finite and len(rows) == len(lines) and MISSING.isdisjoint(labels):
                return pixels, labels
    for line in lines:
        _check(table, line)
    raise lines[0].error(f"a cell from here to line {lines[-1].number} is garbled. Correct it.")


def _cells(table: _Table, line: Line) -> list[str]:
    cells = line.cells(table.delimiter)
    if line.text.count('"') % 2:
        raise line.error("a quote is not closed. Correct the line.")
    if len(cells) != len(table.roles):
        raise line.error(
            f"{len(cells)} cells, where other rows have {len(table.roles)}. "
            "Correct or remove the line; if it is the last, the file may be cut off."
        )
    return [with_decimal_points(cell, table.delimiter) for cell in cells]


def _check(table: _Table, line: Line) -> None:
    """Raise an error that says where the line is at fault, if it is."""
    for column, (role, cell) in enumerate(zip(table.roles, _cells(table, line), strict=True), 1):
        bad_label = role == "label" and label_text(cell) in MISSING
        if bad_label or (role == "pixel" and not abs(as_number(cell)) < LARGEST):
            found = repr(cell[:40]) if cell else "empty"
            raise line.error(
                f"column {column} is {found}, where a {role} should be. "
                "Correct or remove the line, or set label_column if this column has the labels."
            )
