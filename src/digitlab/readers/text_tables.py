"""Text tables and ARFF, however their writer separated and quoted the cells."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile, islice, repeat, takewhile
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers import meaning
from digitlab.readers.access import MAX_PIXELS, File, require_room, unpacked
from digitlab.readers.hints import Hints
from digitlab.readers.meaning import LABEL_NAMES, MISSING, as_number, canonical_labels, label_text
from digitlab.readers.parts import Part, split_of

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", None: "spaces"}
_MAX_LINE = 32 * MAX_PIXELS
_NO_ROW = re.compile(r'[\s,;"]*$|%(?!\W+\d)')  # blank, as a spreadsheet writes it; ARFF's comment
Line = tuple[int, str]  # its number and its text


class Table(NamedTuple):
    file: File
    delimiter: str | None
    first_line: int  # of the images
    header: list[str]  # empty if there is none
    width: int

    def batches(self) -> Iterator[list[Line]]:
        lines = lines_of(self.file, self.first_line)
        if self.delimiter != ",":
            lines = ((number, re.sub(r",(?=\d)", ".", text)) for number, text in lines)
        while batch := list(islice(lines, 200)):
            require_room(4 * batch[-1][0] * self.width)  # gzip does not say how much is to come
            yield batch

    def cells(self, line: Line) -> list[str]:
        if line[1].count('"') % 2:
            raise DigitlabError(f"line {line[0]}: a quote is not closed. Correct the line.")
        if len(cells := cells_of(line[1], self.delimiter)) != self.width:
            raise DigitlabError(
                f"line {line[0]}: {len(cells)} cells, where other rows have {self.width}. "
                "Correct or remove the line; if it is the last, the file may be cut off."
            )
        return cells


def read(file: File, form: str, hints: Hints) -> list[Part]:
    table = _arff(file) if form == "ARFF" else _survey(file)
    form += f" ({DELIMITERS[table.delimiter]}, images from line {table.first_line})"
    origin = form, file.name, split_of(file.name)
    count = sum(map(len, islice(table.batches(), 1 + math.prod(hints.shape or (32, 32)) // 100)))
    if not any(map(_is_word, table.header)) and meaning.in_columns(count, table.width, hints):
        rows = [_parse(table, each, list(range(table.width)), [])[0] for each in table.batches()]
        return [Part(*origin, *meaning.images_in("it", np.vstack(rows), None, hints))]
    samples = (np.array(list(map(table.cells, each)), object) for each in table.batches())
    pixels, labels, place = meaning.columns_of(table.header, samples, hints)
    parsed = [_parse(table, each, pixels, labels) for each in table.batches()]
    images, cells = map(np.vstack, zip(*parsed, strict=True))
    return [Part(*origin, images, canonical_labels(cells) if labels else None, place)]


def rows_of(file: File) -> list[list[str]]:
    texts = [text for _, text in lines_of(file)]
    return list(map(cells_of, texts, repeat(_delimiter(texts[-1:]))))


def labels_in(file: File, form: str) -> Array:
    """A label on each line, perhaps after a row name and under a header; or all on one line."""
    if len(lines := list(lines_of(file))) == 1:
        return canonical_labels(np.array(rows_of(file), object))
    rows = [re.split(r"[,;\t]", text.strip().rstrip(",;")) for _, text in lines]
    named = len({row[0] for row in rows}) == len(rows)
    for (number, _), row in zip(lines[1:], rows[1:], strict=True):
        if len(row) > 1 + named:
            raise DigitlabError(f"line {number}: {len(row)} cells. Put one label on each line.")
    labels = [label_text(row[-1]) for row in rows]
    if not any(map(_is_word, labels[3:] or labels[-1:])):
        labels = list(dropwhile(_is_word, labels))  # a title and a header above numbers
    elif labels[0].lower() in {*LABEL_NAMES, "x"}:
        labels = labels[1:]
    return canonical_labels(np.array(labels, object))


def lines_of(file: File, first: int = 1) -> Iterator[Line]:
    with unpacked(file) as content, io.TextIOWrapper(content, encoding="utf-8-sig") as stream:
        try:
            for number, text in enumerate(iter(lambda: stream.readline(_MAX_LINE), ""), 1):
                if len(text) == _MAX_LINE:
                    raise DigitlabError(f"line {number} is too long. Put one image on each line.")
                if number >= first and not _NO_ROW.match(text):
                    yield number, text.rstrip("\n")
        except UnicodeDecodeError as error:
            raise DigitlabError(f"this is not UTF-8 text ({error}). Save it as UTF-8.") from None


def cells_of(text: str, delimiter: str | None) -> list[str]:
    reader = csv.reader([text if delimiter else " ".join(text.split())], delimiter=delimiter or " ")
    return [cell.strip() for cell in next(reader)]


def _delimiter(lines: Iterable[str]) -> str | None:
    """What separates the cells of the line with the most numbers. None means spaces."""
    text = max(lines, key=lambda text: len(re.findall(r"\b\d", text)), default="")
    counts: dict[str | None, float] = {mark: text.count(mark) for mark in ";\t|"}
    counts[None] = len(re.findall(r"[^\s,;|] +(?=[^\s,;|])", text))
    counts[","] = text.count(",") / 2  # beside any other delimiter, these are decimal commas
    return max(counts, key=counts.__getitem__)


def _survey(file: File) -> Table:
    """Find the delimiter, the title and the header in the first lines."""
    lines = dict(islice(lines_of(file), 100))
    delimiter = _delimiter(lines.values())
    rows = [cells_of(text, delimiter) for text in lines.values()]
    widest = max(map(len, rows), default=0)
    rows = list(dropwhile(lambda r: 2 * sum(map(bool, r)) < widest and _mostly_words(r), rows))
    # A header has names, or the numbers 0, 1, 2 ... that pandas gives to columns.
    top = rows[0] if rows else []
    named = top and (
        _mostly_words(top) or (len(top) > 9 and meaning.counts_up(np.array(top[2:-1])))
    )
    header = [label_text(name.lstrip("#")) for name in rows.pop(0)] if named else []
    if not rows:
        raise DigitlabError("it has no rows of numbers. Check that it is the right file.")
    width, first = Counter(map(len, rows)).most_common(1)[0][0], list(lines)[-len(rows)]
    if header and len(header) == width - 1:  # R leaves the row names without a title
        header = [*header, ""] if rows[0][-1] == "" else ["", *header]
    if header and len(header) != width:
        found = f"the rows have {width} cells and the header has {len(header)}"
        raise DigitlabError(f"line {first}: {found}. Correct either.")
    return Table(file, delimiter, first, header, width)


def _is_word(cell: str) -> bool:
    return cell not in MISSING and math.isnan(as_number(cell.replace(",", ".")))


def _mostly_words(row: list[str]) -> bool:
    return 2 * sum(map(_is_word, row)) >= sum(map(bool, row))


def _arff(file: File) -> Table:
    """SciPy reads the header. The rows are a table, which it would parse cell by cell in Python."""
    from scipy.io.arff import loadarff

    lines = lines_of(file)
    head = takewhile(lambda text: text.strip().lower() != "@data", (text for _, text in lines))
    names = loadarff(io.StringIO("\n".join([*head, "@data"])))[1].names()
    if not (first := next(lines, None)) or first[1].startswith("{"):
        raise DigitlabError("it has no rows, or sparse ones. Save it as dense ARFF, or as CSV.")
    return Table(file, _delimiter([first[1]]), first[0], names, len(names))


def _parse(table: Table, lines: list[Line], pixels: list[int], labels: list[int]) -> list[Array]:
    """The pixels and the label cells of each line. Bytes are tried first: they parse faster."""
    readers: dict[Any, Any] = dict.fromkeys(set(range(table.width)) - set(pixels), bool)
    for dtype in (np.uint8, np.float32):
        cells, texts = list[str](), [text for _, text in lines]
        readers |= dict.fromkeys(labels, lambda cell, to=cells: to.append(label_text(cell)) or 0)
        with suppress(ValueError):
            rows = np.loadtxt(texts, dtype, None, table.delimiter, readers, ndmin=2, quotechar='"')
            whole = rows.shape == (len(lines), table.width) and np.isfinite(rows).all()
            if whole and MISSING.isdisjoint(cells):
                return [rows.take(pixels, axis=1), np.array(cells, object).reshape(len(rows), -1)]
    for line in lines:
        for column, cell in enumerate(table.cells(line)):
            bad_pixel = not (column in readers or (cell.isascii() and abs(as_number(cell)) < 1e38))
            if bad_pixel or (column in labels and label_text(cell) in MISSING):
                raise DigitlabError(
                    f"line {line[0]}: column {column + 1} is {repr(cell[:40]) if cell else 'empty'}"
                    f", where a {'pixel' if bad_pixel else 'label'} should be. Correct or remove "
                    "the line, or set label_column if this column has the labels."
                )
    raise DigitlabError(f"a cell in lines {lines[0][0]} to {lines[-1][0]} is garbled. Correct it.")
