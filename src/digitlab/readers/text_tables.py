"""Text tables with an image on each line, and text files of labels."""

import re
from contextlib import suppress
from itertools import dropwhile, groupby
from pathlib import Path

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.access import require_room
from digitlab.readers.blocks import LARGEST, Block
from digitlab.readers.hints import Hints
from digitlab.readers.labels import (
    END_COLUMNS,
    LABEL_NAMES,
    MISSING,
    as_number,
    canonical_labels,
    label_column,
    label_text,
)
from digitlab.readers.lines import (
    DELIMITERS,
    Line,
    delimiter_of,
    lines_of,
    with_decimal_points,
)
from digitlab.readers.parts import Part
from digitlab.readers.survey import Table, is_word, survey


def read(file: Path, hints: Hints) -> list[Part]:
    table = survey(file, hints)
    columns = table.columns("pixel")
    names = [table.header[column] for column in columns if table.header]
    ends = (_ends(table, lines, columns) for lines in table.chunks())
    label, place = label_column(len(columns), names, ends, hints)
    if label is not None:
        table.roles[columns[label]] = "label"
    if table.roles.count("pixel") < 2:
        raise DigitlabError("it has no columns of pixels. Give the file with the images.")

    blocks, labels, size, order = [], [], 0, table.pixel_order()
    for lines in table.chunks():
        pixels, texts = _parse(table, lines)
        blocks.append(Block.of(pixels[:, order]))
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
    if not any(map(is_word, labels[3:] or labels[-1:])):
        labels = list(dropwhile(is_word, labels))  # a title and a header above numbers
    elif labels[0].lower() in {*LABEL_NAMES, "x"}:
        labels = labels[1:]
    return np.array(labels, object)


def _ends(table: Table, lines: list[Line], columns: list[int]) -> Array:
    """The numbers in the first two and last two of `columns`, with NaN for text."""
    rows = (_cells(table, line) for line in lines)
    return np.array([[as_number(label_text(r[columns[i]])) for i in END_COLUMNS] for r in rows])


def _parse(table: Table, lines: list[Line]) -> tuple[Array, list[str]]:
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


def _cells(table: Table, line: Line) -> list[str]:
    cells = line.cells(table.delimiter)
    if line.text.count('"') % 2:
        raise line.error("a quote is not closed. Correct the line.")
    if len(cells) != len(table.roles):
        raise line.error(
            f"{len(cells)} cells, where other rows have {len(table.roles)}. "
            "Correct or remove the line; if it is the last, the file may be cut off."
        )
    return [with_decimal_points(cell, table.delimiter) for cell in cells]


def _check(table: Table, line: Line) -> None:
    """Raise an error that says where the line is at fault, if it is."""
    for column, (role, cell) in enumerate(zip(table.roles, _cells(table, line), strict=True), 1):
        bad_label = role == "label" and label_text(cell) in MISSING
        bad_pixel = role == "pixel" and not (cell.isascii() and abs(as_number(cell)) < LARGEST)
        if bad_label or bad_pixel:
            found = repr(cell[:40]) if cell else "empty"
            raise line.error(
                f"column {column} is {found}, where a {role} should be. "
                "Correct or remove the line, or set label_column if this column has the labels."
            )
