"""The header and the quoting of ARFF, the text format of Weka and OpenML.

Below its header an ARFF file is a table, which `text_tables` reads as it does a CSV file.
"""

import re
from typing import NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.readers.access import File
from digitlab.readers.hints import Hints
from digitlab.readers.image_shapes import spare_columns
from digitlab.readers.label_values import LABEL_NAMES, label_text
from digitlab.readers.text_lines import NumberedLine, lines_of

_QUOTED = re.compile(r"""(?P<quote>['"])(?P<text>(?:\\.|[^\\])*?)(?P=quote)""")
_ATTRIBUTE = re.compile(
    rf"\s*@attribute\s+(?P<name>{_QUOTED.pattern}|[^\s{{]+)\s*(?P<type>.*)", re.I
)


class ArffHeader(NamedTuple):
    """What an ARFF file declares about its columns, and its first row."""

    titles: list[str]
    ignored_columns: list[int]  # the columns of strings and dates that are not the label
    first_row: NumberedLine


def read_header(file: File, hints: Hints) -> ArffHeader:
    """Read an ARFF file up to its first row of data."""
    lines = lines_of(file)
    titles: list[str] = []
    text_columns = []
    for line in lines:
        if line.text.strip().lower() == "@data":
            break
        if attribute := _ATTRIBUTE.match(line.text):
            if attribute["type"].lower().startswith(("string", "date")):
                text_columns.append(len(titles))
            titles.append(label_text(attribute["name"]))
    first_row = next(lines, None)
    if first_row is None or first_row.text.startswith("{"):  # ARFF puts sparse rows in braces
        raise DigitlabError("it has no rows, or sparse ones. Save it as dense ARFF, or as CSV.")

    def is_label(column: int) -> bool:
        """Whether a column of text holds the labels."""
        if titles[column] == hints.label_column or titles[column].lower() in LABEL_NAMES:
            return True
        # The only text column is the label if the other columns make up exactly one image.
        return len(text_columns) == 1 and spare_columns(len(titles), hints) == 1

    ignored_columns = [column for column in text_columns if not is_label(column)]
    return ArffHeader(titles, ignored_columns, first_row)


def quoted_as_csv(text: str) -> str:
    """Rewrite a row's quotes as CSV has them. ARFF may use single quotes, and escapes with \\."""

    def requote(match: re.Match[str]) -> str:
        unescaped = re.sub(r"\\(.)", r"\1", match["text"])
        return '"' + unescaped.replace('"', '""') + '"'

    if "'" not in text and '"' not in text:
        return text
    return _QUOTED.sub(requote, text).replace(', "', ',"')
