"""Reading a dataset from a text table, such as a CSV or ARFF file, with an image on each line.

The first lines show the delimiter, any title and any header. `columns` then says which columns are
pixels and which are labels, and the rows are parsed in batches. A bad cell gives an error with its
line and column.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers import arff
from digitlab.readers.access import File, require_bytes
from digitlab.readers.columns import ColumnRoles, column_roles
from digitlab.readers.hints import Hints
from digitlab.readers.image_shapes import images_are_columns
from digitlab.readers.label_values import (
    LABEL_NAMES,
    MISSING,
    as_number,
    canonical_labels,
    counts_up,
    label_text,
)
from digitlab.readers.named_arrays import LabelledImages, find_labels
from digitlab.readers.parts import Part, split_of
from digitlab.readers.text_lines import (
    DELIMITERS,
    Delimiter,
    NumberedLine,
    cells_of,
    delimiter_of,
    lines_of,
)

_BATCH_LINES = 200
_LAYOUT_LINES = 100  # the layout is detected from this many lines at the top of a file
_MOST_HEADING_LINES = 3  # that are expected above the labels in a label file
_LARGEST_PIXEL = 1e38  # a little below the largest float32


@dataclass(frozen=True)
class _TextTable:
    """A text file whose layout is known, so that its rows can be read."""

    file: File
    delimiter: Delimiter
    first_line: int  # the number of the first line of data
    header: list[str]  # empty if there is none
    width: int  # cells in each row
    is_arff: bool = False
    ignored_columns: Sequence[int] = ()  # columns known to hold neither pixels nor labels

    def batches(self) -> Iterator[list[NumberedLine]]:
        """Yield the lines of data in batches. Each line has been through `_normalised`."""
        lines = map(self._normalised, lines_of(self.file, self.first_line))
        while batch := list(islice(lines, _BATCH_LINES)):
            # A gzip file does not tell its unpacked size, so memory is checked as the lines come.
            cells_so_far = batch[-1].number * self.width
            require_bytes(cells_so_far * np.dtype(np.float32).itemsize)
            yield batch

    def cells(self, line: NumberedLine) -> list[str]:
        """Split a line into its cells, and check that it has as many cells as the other rows."""
        if line.text.count('"') % 2:
            raise DigitlabError(f"line {line.number}: a quote is not closed. Correct the line.")
        cells = cells_of(line.text, self.delimiter)
        if len(cells) != self.width:
            raise DigitlabError(
                f"line {line.number}: {len(cells)} cells, where other rows have {self.width}. "
                "Correct or remove the line; if it is the last, the file may be cut off."
            )
        return cells

    def _normalised(self, line: NumberedLine) -> NumberedLine:
        """Rewrite ARFF's quotes as CSV's, and decimal commas as decimal points."""
        text = arff.quoted_as_csv(line.text) if self.is_arff else line.text
        if self.delimiter != ",":
            text = re.sub(r",(?=\d)", ".", text)
        return NumberedLine(line.number, text)


def read(file: File, file_format: str, hints: Hints) -> list[Part]:
    """Read a text table or an ARFF file as one Part."""
    table = _arff_layout(file, hints) if file_format == "ARFF" else _detect_layout(file)
    if _has_images_in_columns(table, hints):
        # Parse every cell as a number. `find_labels` transposes the matrix and finds the labels.
        all_columns = ColumnRoles(list(range(table.width)), [], "none")
        content = find_labels("", _parse(table, all_columns).images, hints)
    else:
        content = _parse(table, _roles_in(table, hints))
    layout = f"{DELIMITERS[table.delimiter]}, images from line {table.first_line}"
    part = Part(
        format=f"{file_format} ({layout})",
        name=file.name,
        split=split_of(file.name),
        images=content.images,
        labels=content.labels,
        label_place=content.label_place,
    )
    return [part]


def read_labels(file: File) -> Array:
    """Read a text file that holds nothing but labels.

    The labels are either all on one line, or one on each line. In the second case a row name may
    come before each label, and a header may stand above them.
    """
    lines = list(lines_of(file))
    if len(lines) == 1:
        text = lines[0].text
        return canonical_labels(np.array(cells_of(text, delimiter_of([text])), object))

    rows = [re.split(r"[,;\t]", line.text.strip().rstrip(",;")) for line in lines]
    may_have_row_names = len({row[0] for row in rows}) == len(rows)
    for line, row in zip(lines[1:], rows[1:], strict=True):
        if len(row) > (2 if may_have_row_names else 1):
            raise DigitlabError(
                f"line {line.number}: {len(row)} cells. Put one label on each line."
            )
    labels = [label_text(row[-1]) for row in rows]
    below_headings = labels[_MOST_HEADING_LINES:] or labels[-1:]
    are_numbers = not any(map(_is_word, below_headings))
    if are_numbers:
        labels = list(dropwhile(_is_word, labels))  # any words above them are a title or a header
    elif labels[0].lower() in {*LABEL_NAMES, "x"}:  # R gives a vector the title x
        labels = labels[1:]
    return canonical_labels(np.array(labels, object))


def _detect_layout(file: File) -> _TextTable:
    """Find the delimiter, any title lines and any header in a table's first lines.

    A title is a line of words, such as "My digits", that fills under half of the columns. The
    header is the line that names the columns.
    """
    lines = list(islice(lines_of(file), _LAYOUT_LINES))
    delimiter = delimiter_of(line.text for line in lines)
    rows = [cells_of(line.text, delimiter) for line in lines]
    widest = max(map(len, rows), default=0)

    def is_title(row: list[str]) -> bool:
        return 2 * sum(map(bool, row)) < widest and _is_mostly_words(row)

    rows = list(dropwhile(is_title, rows))
    header = []
    if rows and _is_header(rows[0]):
        header = [label_text(title.lstrip("#")) for title in rows.pop(0)]
    if not rows:
        raise DigitlabError("it has no rows of numbers. Check that it is the right file.")
    [(width, _)] = Counter(map(len, rows)).most_common(1)
    first_line = lines[-len(rows)].number
    if header and len(header) == width - 1:
        # The header is one cell short. Either each row ends in a delimiter, or each row starts with
        # a row name, for which R writes no header cell.
        header = [*header, ""] if rows[0][-1] == "" else ["", *header]
    if header and len(header) != width:
        fault = f"the rows have {width} cells and the header has {len(header)}"
        raise DigitlabError(f"line {first_line}: {fault}. Correct either.")
    return _TextTable(file, delimiter, first_line, header, width)


def _arff_layout(file: File, hints: Hints) -> _TextTable:
    """Take an ARFF file's columns from its header, and its delimiter from its first row."""
    titles, ignored_columns, first_row = arff.read_header(file, hints)
    without_strings = re.sub(r'"[^"]*"', "0", arff.quoted_as_csv(first_row.text))
    delimiter = delimiter_of([without_strings])
    return _TextTable(file, delimiter, first_row.number, titles, len(titles), True, ignored_columns)


def _is_word(cell: str) -> bool:
    """Whether a cell holds text, rather than a number or a mark for a missing value."""
    return cell not in MISSING and math.isnan(as_number(cell.replace(",", ".")))


def _is_mostly_words(row: list[str]) -> bool:
    """Whether at least half of a row's non-empty cells hold text rather than numbers."""
    return 2 * sum(map(_is_word, row)) >= sum(map(bool, row))


def _is_header(row: list[str]) -> bool:
    """Whether a row has names, or the numbers 0, 1, 2 ... that pandas gives to columns."""
    inner_cells = row[2:-1]  # the cells at the ends may head the row names and the labels
    return _is_mostly_words(row) or (len(row) > 9 and counts_up(np.array(inner_cells)))


def _has_images_in_columns(table: _TextTable, hints: Hints) -> bool:
    """Whether a table has a line for each pixel, rather than one for each image."""
    if any(map(_is_word, table.header)):
        return False
    # Counting can stop once there are far more lines than an image has pixels.
    most_pixels = math.prod(hints.shape or (32, 32))  # 32 x 32 is the largest usual image
    most_batches = 1 + 2 * most_pixels // _BATCH_LINES
    line_count = sum(map(len, islice(table.batches(), most_batches)))
    return images_are_columns(line_count, table.width, hints)


def _roles_in(table: _TextTable, hints: Hints) -> ColumnRoles:
    """Find a table's pixel and label columns, numbered as in the whole table.

    `column_roles` is not shown the table's `ignored_columns`, so the positions that it returns are
    mapped back to the table's column numbers.
    """
    columns = [column for column in range(table.width) if column not in table.ignored_columns]
    header = [table.header[column] for column in columns] if table.header else []
    batches = (np.array(list(map(table.cells, lines)), object) for lines in table.batches())
    roles = column_roles(header, (batch[:, columns] for batch in batches), hints)
    pixels = [columns[position] for position in roles.pixels]
    labels = [columns[position] for position in roles.labels]
    return ColumnRoles(pixels, labels, roles.label_place)


def _parse(table: _TextTable, roles: ColumnRoles) -> LabelledImages:
    """Read the pixels and the labels of all of a table's rows."""
    pixel_batches, label_batches = [], []
    for lines in table.batches():
        # Bytes are tried first, as they parse faster and take less memory.
        parsed = _parse_as(np.uint8, table, lines, roles) or _parse_as(
            np.float32, table, lines, roles
        )
        if parsed is None:
            raise _explain_bad_cell(table, lines, roles)
        pixel_batches.append(parsed[0])
        label_batches.append(parsed[1])
    labels = canonical_labels(np.vstack(label_batches)) if roles.labels else None
    return LabelledImages(np.vstack(pixel_batches), labels, roles.label_place)


def _parse_as(
    dtype: type, table: _TextTable, lines: list[NumberedLine], roles: ColumnRoles
) -> tuple[Array, Array] | None:
    """Parse a batch of lines into an array of pixels of `dtype` and an array of label texts.

    Return None if a pixel is no finite number of that dtype, a label is missing, or a row has the
    wrong number of cells.
    """
    label_cells: list[str] = []

    def collect_label(cell: str) -> int:
        label_cells.append(label_text(cell))
        return 0

    # loadtxt needs a number from every column. The converters give it a dummy number for each cell
    # that is not a pixel, and `collect_label` saves the text of the labels on the way.
    converters: dict[Any, Any] = dict.fromkeys(set(range(table.width)) - set(roles.pixels), bool)
    converters |= dict.fromkeys(roles.labels, collect_label)
    texts = [line.text for line in lines]
    try:
        rows: Array = np.loadtxt(
            texts,
            dtype,
            comments=None,
            delimiter=table.delimiter,
            converters=converters,
            ndmin=2,
            quotechar='"',
        )
    except ValueError:
        return None
    is_complete = rows.shape == (len(lines), table.width) and np.isfinite(rows).all()
    if not is_complete or not MISSING.isdisjoint(label_cells):
        return None
    return rows.take(roles.pixels, axis=1), np.array(label_cells, object).reshape(len(rows), -1)


def _explain_bad_cell(
    table: _TextTable, lines: list[NumberedLine], roles: ColumnRoles
) -> DigitlabError:
    """Make the error for the first cell that kept these lines from being parsed."""
    pixel_columns = set(roles.pixels)
    for line in lines:
        for column, cell in enumerate(table.cells(line)):
            is_number = cell.isascii() and abs(as_number(cell)) < _LARGEST_PIXEL
            if column in pixel_columns and not is_number:
                expected = "pixel"
            elif column in roles.labels and label_text(cell) in MISSING:
                expected = "label"
            else:
                continue
            shown = repr(cell[:40]) if cell else "empty"
            return DigitlabError(
                f"line {line.number}: column {column + 1} is {shown}, where a {expected} should "
                "be. Correct or remove the line, or set label_column if this column has the labels."
            )
    first, last = lines[0].number, lines[-1].number
    return DigitlabError(f"a cell in lines {first} to {last} is garbled. Correct it.")
