"""Text tables and ARFF, however their writer separated and quoted the cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, groupby, islice, takewhile
from typing import NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.access import MAX_PIXELS, File, require_room, unpacked
from digitlab.readers.columns import columns_of, counts_up, in_columns
from digitlab.readers.hints import Hints
from digitlab.readers.labels import LABEL_NAMES, MISSING, as_number, canonical_labels, label_text
from digitlab.readers.parts import Part, split_of
from digitlab.readers.variables import images_in

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", None: "spaces"}
_MAX_LINE = 32 * MAX_PIXELS
Line = tuple[int, str]  # its number and its text


class Table(NamedTuple):
    file: File
    delimiter: str | None
    first_line: int  # of the images
    header: list[str]  # empty if there is none
    width: int

    def lines(self) -> Iterator[Line]:
        for number, text in _lines(self.file, self.first_line):
            yield number, text if self.delimiter == "," else re.sub(r",(?=\d)", ".", text)

    def cells(self, line: Line) -> list[str]:
        cells = _cells(line, self.delimiter)
        if line[1].count('"') % 2:
            raise DigitlabError(f"line {line[0]}: a quote is not closed. Correct the line.")
        if len(cells) != self.width:
            raise DigitlabError(
                f"line {line[0]}: {len(cells)} cells, where other rows have {self.width}. "
                "Correct or remove the line; if it is the last, the file may be cut off."
            )
        return cells


def read(file: File, form: str, hints: Hints) -> list[Part]:
    table = _arff(file) if form == "ARFF" else _survey(file)
    form += f" ({_DELIMITERS[table.delimiter]}, images from line {table.first_line})"
    count = sum(1 for _ in _lines(file, table.first_line))
    origin, roles = (form, file.name, split_of(file.name)), np.full(table.width, "pixel")
    if not any(map(_is_word, table.header)) and in_columns(count, table.width, hints):
        return [Part(*origin, *images_in("it", _parse(table, roles, count)[0], None, hints))]
    rows = map(table.cells, table.lines())
    samples = (np.array(list(islice(rows, 200)), object) for _ in range(0, count, 200))
    pixels, labels, place = columns_of(table.header, samples, hints)
    roles[:], roles[pixels], roles[labels] = "other", "pixel", "label"
    images, cells = _parse(table, roles, count)
    images = images if pixels == sorted(pixels) else images[:, np.argsort(pixels).argsort()]
    return [Part(*origin, images, canonical_labels(cells) if labels else None, place)]


def rows_of(file: File) -> list[list[str]]:
    """The cells of a small table."""
    lines = list(_lines(file))
    delimiter = _delimiter(lines[-100:])
    return [_cells(line, delimiter) for line in lines]


def labels_in(file: File, form: str) -> Array:
    """A label on each line, perhaps after a row name and under a header; or all on one line."""
    lines = list(_lines(file))
    if len(lines) == 1:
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


def _lines(file: File, first: int = 1) -> Iterator[Line]:
    """Without ARFF's comments and blank lines, which a spreadsheet fills with delimiters."""
    with unpacked(file) as content, io.TextIOWrapper(content, encoding="utf-8-sig") as stream:
        try:
            for number, text in enumerate(iter(lambda: stream.readline(_MAX_LINE), ""), 1):
                if len(text) == _MAX_LINE:
                    raise DigitlabError(f"line {number} is too long. Put one image on each line.")
                if number >= first and re.search(r'[^\s,;"]', text) and text[0] != "%":
                    yield number, text.rstrip("\n")
        except UnicodeDecodeError as error:
            raise DigitlabError(f"this is not UTF-8 text ({error}). Save it as UTF-8.") from None


def _cells(line: Line, delimiter: str | None) -> list[str]:
    text = line[1] if delimiter else " ".join(line[1].split())
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter or " "))]
    except csv.Error as error:
        raise DigitlabError(f"line {line[0]}: {error}. Correct the line.") from None


def _delimiter(lines: list[Line]) -> str | None:
    """What separates the cells of the line with the most numbers. None means spaces."""
    text = max((text for _, text in lines), key=lambda t: len(re.findall(r"\b\d", t)), default="")
    counts: dict[str | None, float] = {mark: text.count(mark) for mark in ";\t|"}
    counts[None] = len(re.findall(r"[^\s,;|] +(?=[^\s,;|])", text))
    counts[","] = text.count(",") / 2  # beside any other delimiter, these are decimal commas
    return max(counts, key=counts.__getitem__)


def _survey(file: File) -> Table:
    """Find the delimiter, the title and the header in the first lines."""
    lines = list(islice(_lines(file), 100))
    delimiter = _delimiter(lines)
    rows = [_cells(line, delimiter) for line in lines]
    widest = max(map(len, rows), default=0)
    rows = list(dropwhile(lambda r: 2 * sum(map(bool, r)) < widest and _mostly_words(r), rows))
    # A header has names, or the numbers 0, 1, 2 ... that pandas gives to columns.
    named = rows and (_mostly_words(rows[0]) or (len(rows[0]) > 9 and counts_up(rows[0][2:-1])))
    header = [label_text(name.lstrip("#")) for name in rows.pop(0)] if named else []
    if not rows:
        raise DigitlabError("it has no rows of numbers. Check that it is the right file.")
    width, first = Counter(map(len, rows)).most_common(1)[0][0], lines[-len(rows)][0]
    if header and len(header) == width - 1:  # R leaves the row names without a title
        header = [*header, ""] if rows[0][-1] == "" else ["", *header]
    if header and len(header) != width:
        found = f"the rows have {width} cells and the header has {len(header)}"
        raise DigitlabError(f"line {first}: {found}. Correct either.")
    return Table(file, delimiter, first, header, width)


def _is_word(cell: str) -> bool:
    return cell not in MISSING and bool(np.isnan(as_number(cell.replace(",", "."))))


def _mostly_words(row: list[str]) -> bool:
    return 2 * sum(map(_is_word, row)) >= sum(map(bool, row))


def _arff(file: File) -> Table:
    """SciPy reads the header. The rows are a table, which it would parse cell by cell in Python."""
    from scipy.io.arff import loadarff

    lines = _lines(file)
    head = takewhile(lambda text: text.strip().lower() != "@data", (text for _, text in lines))
    names = loadarff(io.StringIO("\n".join([*head, "@data"])))[1].names()
    if not (first := next(lines, None)) or first[1].startswith("{"):
        raise DigitlabError("it has no rows, or sparse ones. Save it as dense ARFF, or as CSV.")
    return Table(file, _delimiter([first]), first[0], names, len(names))


def _parse(table: Table, roles: Array, count: int) -> tuple[Array, Array]:
    """The pixels and the label cells of each line. Bytes are tried first: they parse faster."""
    runs = [(role, len(list(run))) for role, run in groupby(roles)]
    for pixel_type in ("u1", "f4"):
        require_room(count * table.width * np.dtype(pixel_type).itemsize)
        types = {"pixel": pixel_type, "label": "O", "other": "U1"}
        fields = [(f"{role}{i}", types[role], (size,)) for i, (role, size) in enumerate(runs)]
        with suppress(ValueError):
            texts = (text for _, text in table.lines())
            rows = np.loadtxt(texts, fields, None, table.delimiter, quotechar='"', ndmin=1)
            pixels = np.hstack([rows[name] for name, kind, _ in fields if kind == pixel_type])
            cells = [label_text(x) for n, kind, _ in fields if kind == "O" for x in rows[n].flat]
            if len(rows) == count and np.isfinite(pixels.sum()) and MISSING.isdisjoint(cells):
                return pixels, np.array(cells, object).reshape(count, -1)
    for line in table.lines():
        for column, (role, cell) in enumerate(zip(roles, table.cells(line), strict=True), 1):
            bad_label = role == "label" and label_text(cell) in MISSING
            bad_pixel = role == "pixel" and not (cell.isascii() and abs(as_number(cell)) < 1e38)
            if bad_label or bad_pixel:
                raise DigitlabError(
                    f"line {line[0]}: column {column} is {repr(cell[:40]) if cell else 'empty'}, "
                    f"where a {role} should be. Correct or remove the line, or set label_column "
                    "if this column has the labels."
                )
    raise DigitlabError("a cell is garbled. Save the table again.")
