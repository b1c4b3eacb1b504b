"""Reading a table, such as labels.csv, that lies beside pictures and gives their labels.

One column of such a table names the pictures, and another holds the labels. Neither needs a title.
`folders` uses this both for datasets and for scoring what `read` and `predict` answer.
"""

import csv
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.readers.access import File
from digitlab.readers.hints import Hints
from digitlab.readers.label_values import LABEL_NAMES, MISSING, counts_up, label_text
from digitlab.readers.text_lines import DELIMITERS, lines_of, rows_of

# Titles that mark the label column only where no column has one of LABEL_NAMES.
_OTHER_TITLES = {"truth", "text", "number", "value", "answer", "category", "transcription", "gt"}
_HEADER_ROWS = 10  # title lines may stand above the header
_MOST_TEXT_FILES = 10  # some datasets have a .txt file for each picture
_EXTENSION = re.compile(r"\.[A-Za-z]+$")
Column = tuple[str, ...]


class LabelTable(NamedTuple):
    """What one table says about the pictures, which go by their `File.name`."""

    file: File
    pictures: list[str]  # all that it names, with a label or not
    labels: dict[str, str]  # as written; empty if the table has no label column
    is_titled: bool  # whether a title, or the user, says that this column holds labels


def possible_tables(files: Iterable[File], hints: Hints) -> list[File]:
    """Choose the files that could be label tables, by their suffix.

    CSV and TSV files come first, and then a few .txt files. Each group is sorted largest first.
    """
    if hints.label_column == "none":
        return []
    largest_first = sorted(files, key=lambda file: -file.size)
    tables = [file for file in largest_first if file.path.suffix.lower() in (".csv", ".tsv")]
    texts = [file for file in largest_first if file.path.suffix.lower() == ".txt"]
    return tables + texts[:_MOST_TEXT_FILES]


def read_label_table(file: File, pictures: Sequence[str], hints: Hints) -> LabelTable | None:
    """Read what a table says about these pictures. Return None if it names none of them."""
    index = _PictureIndex(pictures, table_folder=file.name.rpartition("/")[0])
    try:
        columns = _split_into_columns([line.text for line in lines_of(file)], index)
    except (DigitlabError, csv.Error) as error:
        if "label" in file.path.name.lower():
            raise DigitlabError(f"{file.path}: {error}") from error
        return None  # nothing says that this unreadable file was meant as a label table
    if not columns:
        return None
    name_column = max(columns, key=index.rank)
    row_pictures = [index.find(cell) for cell in name_column]  # "" where a row names none
    rows = [row for row, picture in enumerate(row_pictures) if picture]
    if not rows:
        return None
    others = [column for column in columns if column is not name_column]
    label_column, is_titled = _choose_label_column(others, rows, hints)
    labels = _labels_by_picture(row_pictures, label_column)
    return LabelTable(file, [row_pictures[row] for row in rows], labels, is_titled)


class _PictureIndex:
    """Finds the picture that a cell names by its path, its file name or its stem."""

    def __init__(self, pictures: Sequence[str], table_folder: str) -> None:
        # If several pictures have the same name, the picture in the table's own folder wins.
        nearby = [name for name in pictures if name.startswith(f"{table_folder}/")]
        self._pictures = self._by_spelling(pictures) | self._by_spelling(nearby)

    def find(self, cell: str) -> str:
        """Return the picture's name, or "" if the cell names no picture or could mean several."""
        matches = (self._pictures.get(spelling) for spelling in self._spellings(label_text(cell)))
        return next(filter(None, matches), "")

    def rank(self, column: Column) -> tuple[int, bool, bool]:
        """Return a sort key that is highest for the column that holds the pictures' names.

        The key starts with the number of pictures that the column names. If the pictures are 0.png,
        1.png and so on, a column of row numbers names them all too. A tie therefore goes to the
        column with file extensions, and then to a column that is not consecutive numbers.
        """
        pictures = {cell: self.find(cell) for cell in set(column)}
        cells = [cell for cell in column if pictures[cell]]
        has_extensions = any(map(_EXTENSION.search, cells))
        count = len({pictures[cell] for cell in cells})
        return count, has_extensions, not counts_up(np.array(cells[:100]))

    @classmethod
    def _by_spelling(cls, pictures: Sequence[str]) -> dict[str, str]:
        """Map each way to write a picture's path to that picture, or to "" if it is ambiguous."""
        index: dict[str, str] = {}
        for name in pictures:
            for spelling in cls._spellings(name):
                index[spelling] = name if index.get(spelling, name) == name else ""
        return index

    @staticmethod
    def _spellings(path: str) -> list[str]:
        """List the ways in which a table may write a path, with the most exact first.

        The exact spellings of a/B.png are a/B.png, a/B, B.png and B. A loose spelling of each
        follows, in lower case and with Unicode normalised, because file systems differ in both.
        """
        steps = re.split(r"[/\\]", path)
        endings = ["/".join(steps[start:]) for start in range(len(steps))]
        exact = [each for ending in endings for each in (ending, _EXTENSION.sub("", ending))]
        # Loose spellings start with *, so that the loose form of B.png cannot clash with b.png.
        return exact + ["*" + unicodedata.normalize("NFKC", each).casefold() for each in exact]


def _split_into_columns(lines: list[str], index: _PictureIndex) -> list[Column]:
    """Split a table's lines into columns, without knowing its delimiter in advance.

    Each delimiter is tried. The winner is the one that yields a column that names the most
    pictures. The commonest delimiter could be the wrong one, because names and labels may hold
    spaces and commas.
    """

    def as_columns(rows: list[list[str]]) -> list[Column]:
        return list(zip_longest(*rows, fillvalue=""))

    def pictures_named(rows: list[list[str]]) -> tuple[int, bool]:
        """Score a delimiter on about 200 rows. In a tie, several columns beat a single one."""
        columns = as_columns(rows[:: 1 + len(rows) // 200])
        return max((index.rank(column)[0] for column in columns), default=0), len(columns) > 1

    return as_columns(max((rows_of(lines, each) for each in DELIMITERS), key=pictures_named))


def _choose_label_column(
    columns: list[Column], rows: list[int], hints: Hints
) -> tuple[Column, bool]:
    """Return the column that holds the labels, and whether a title or a hint identified it.

    `columns` are the table's columns, except the column of picture names. `rows` are the numbers of
    the rows that name a picture, so any titles stand above `rows[0]`. Without a title or a hint, a
    column is chosen only if it is the sole candidate. If none is chosen, the column returned is
    empty.
    """

    def titles(column: Column) -> list[str]:
        return [label_text(cell) for cell in column[: min(rows[0], _HEADER_ROWS)]]

    def titled(names: set[str]) -> list[Column]:
        return [column for column in columns if names & set(map(str.lower, titles(column)))]

    if chosen := [column for column in columns if hints.label_column in titles(column)]:
        return chosen[0], True
    if hints.label_column not in (None, "first", "last"):  # no column has the title in the hint
        return (), False
    if titled({"probability"}):  # the table is saved output of digitlab, and holds no true labels
        return (), False
    if chosen := titled(LABEL_NAMES - {"y"}) or titled({"y"}):  # y may also be a coordinate
        return chosen[0], True
    if len(chosen := titled(_OTHER_TITLES)) == 1:
        return chosen[0], True
    filled = [column for column in columns if any(column[row] for row in rows)]
    if filled and hints.label_column in ("first", "last"):
        return filled[0 if hints.label_column == "first" else -1], True
    if len(filled) == 2 and counts_up(np.array(filled[0][rows[0] :])):  # skip row numbers
        filled = filled[1:]
    return filled[0] if len(filled) == 1 else (), False


def _labels_by_picture(row_pictures: list[str], label_column: Column) -> dict[str, str]:
    """Map each picture to its label. `row_pictures` has the picture that each row names, or "".

    A picture is left out if its label is a mark such as NA, or if two rows give it different
    labels.
    """
    written: dict[str, set[str]] = {}
    for picture, cell in zip(row_pictures, label_column, strict=False):
        if picture:
            written.setdefault(picture, set()).add(label_text(cell))
    unknown = MISSING - {"", "?"}  # "" labels a blank picture, and "?" ink that is no digit
    labels = {picture: cells.pop() for picture, cells in written.items() if len(cells) == 1}
    return {picture: label for picture, label in labels.items() if label not in unknown}
