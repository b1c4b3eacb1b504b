"""Reading a text file line by line, and splitting its lines into cells.

The readers of CSV, of ARFF and of label tables share this. It copes with what spreadsheets and
other programs write: a byte order mark, any line ending, empty rows, and any usual delimiter.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.readers.access import MAX_PIXELS, File, unpacked

Delimiter = str | None  # None means any run of spaces
DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", None: "spaces"}
_MAX_LINE = 32 * MAX_PIXELS
# Matches an empty row, as a spreadsheet writes it, or an ARFF comment, which starts with %. If a
# delimiter and a number follow the %, the line is a row whose label is %.
_NO_ROW = re.compile(r'[\s,;"]*$|%(?!\W+\d)')


class NumberedLine(NamedTuple):
    number: int  # from 1, as an editor shows it
    text: str


def lines_of(file: File, first: int = 1) -> Iterator[NumberedLine]:
    """Yield a UTF-8 file's lines from number `first` on, without empty rows and comments."""
    with unpacked(file) as content, io.TextIOWrapper(content, encoding="utf-8-sig") as stream:
        try:
            for number, text in enumerate(iter(lambda: stream.readline(_MAX_LINE), ""), 1):
                if len(text) == _MAX_LINE:
                    raise DigitlabError(f"line {number} is too long. Put one image on each line.")
                if number >= first and not _NO_ROW.match(text):
                    yield NumberedLine(number, text.rstrip("\n"))
        except UnicodeDecodeError as error:
            raise DigitlabError(f"this is not UTF-8 text ({error}). Save it as UTF-8.") from None


def rows_of(lines: Iterable[str], delimiter: Delimiter) -> list[list[str]]:
    """Split lines into cells, without quotes and outer spaces. A quoted cell may span lines."""
    if delimiter is None:
        lines, delimiter = (" ".join(line.split()) for line in lines), " "
    rows = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter)
    return [[cell.strip() for cell in row] for row in rows]


def cells_of(line: str, delimiter: Delimiter) -> list[str]:
    """Split one line into its cells."""
    return rows_of([line], delimiter)[0]


def delimiter_of(lines: Iterable[str]) -> Delimiter:
    """Guess a table's delimiter: the commonest one in the line that has the most numbers.

    None means that the cells are separated by spaces.
    """
    text = max(lines, key=lambda text: len(re.findall(r"\b\d", text)), default="")
    counts: dict[Delimiter, float] = {mark: text.count(mark) for mark in ";\t|"}
    counts[None] = len(re.findall(r"[^\s,;|] +(?=[^\s,;|])", text))
    # Commas count half, so that in a line like 0,5;1,5 they are taken for decimal commas.
    counts[","] = text.count(",") / 2
    return max(counts, key=counts.__getitem__)
