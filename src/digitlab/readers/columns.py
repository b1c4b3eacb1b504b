"""Deciding which columns of a table hold pixels and which hold the label.

The table has an image in each row. It may come from a text file, or be a matrix in a binary file.
It may have a header, row numbers and further columns.

The *spare* columns are those left over after one image's pixels. Images are taken to be square
unless a hint gives their shape, so a table of 785 columns has 784 pixels and one spare column.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError, suggest
from digitlab.core.files import Array
from digitlab.readers.hints import Hints
from digitlab.readers.image_shapes import likely_shape, spare_columns
from digitlab.readers.label_values import (
    FEW_CLASSES,
    LABEL_NAMES,
    as_numbers,
    counts_up,
    is_one_hot,
)

_ROW_NAME_TITLES = {"", "unnamed: 0", "id", "imageid", "index", "rownames", "row.names"}
# An end column is taken for the labels if it differs from its neighbour in this fraction of the
# rows, and this many times as often as the column at the other end does.
_MIN_DIFFERING_ROWS = 0.02
_MIN_RATIO_OF_ENDS = 4


class ColumnRoles(NamedTuple):
    """What a table's columns hold. Columns are counted from 0."""

    pixels: list[int]  # in the order in which an image is unrolled
    labels: list[int]  # none, one, or several if they are one-hot
    label_place: str  # where the labels are and how that is known, in words for `inspect`


def column_roles(header: list[str], batches: Iterator[Array], hints: Hints) -> ColumnRoles:
    """Find which columns hold pixels and which hold labels.

    `header` has the columns' titles, and may be empty. `batches` yields the rows as 2-D arrays, and
    is read only as far as is needed.
    """
    first_batch = next(batches)
    series = numbered_series(header)
    data = _data_columns(header, series, first_batch[:100], hints)
    titles = [header[column] for column in data] if header else []
    data_batches = (batch[:, data] for batch in chain([first_batch], batches))
    label_positions, label_place = _label_columns(titles, data_batches, hints)
    labels = [data[position] for position in label_positions]
    pixels = [column for column in data if column not in labels]
    if len(pixels) < 2:
        raise DigitlabError("it has no columns of pixels. Give the file with the images.")
    # If every pixel column has a numbered title, the numbers give the order of the pixels.
    by_number = [column for column in series if column not in labels]
    return ColumnRoles(by_number if sorted(by_number) == pixels else pixels, labels, label_place)


def numbered_series(titles: list[str]) -> list[int]:
    """Find the largest group of titles that differ only in a final number, and return its columns.

    The columns are sorted by that number, so ["label", "px1", "px0"] gives [2, 1].
    """
    numbers_by_prefix: dict[str, dict[int, int]] = {}  # {prefix: {column: number}}
    for column, title in enumerate(titles):
        if match := re.fullmatch(r"(\D*)(\d{1,9})", title):
            numbers_by_prefix.setdefault(match[1], {})[column] = int(match[2])
    number_of_column = max(numbers_by_prefix.values(), key=len, default={})
    return sorted(number_of_column, key=number_of_column.__getitem__)


def _data_columns(header: list[str], series: list[int], sample: Array, hints: Hints) -> list[int]:
    """Return the columns that hold pixels or labels.

    This leaves out a first column of row names or row numbers, and empty columns at either end. If
    the header names both a whole image's pixels and the label, all other columns are left out too.
    `series` has the columns with numbered titles such as pixel0, and `sample` has the first rows.
    """
    filled = np.flatnonzero((sample != "").any(axis=0)).tolist()
    series_is_an_image = len(series) > 1 and not spare_columns(len(series), hints)
    if series_is_an_image:
        hinted = [column for column in filled if header[column] == hints.label_column]
        labels = hinted or [column for column in filled if header[column].lower() in LABEL_NAMES]
        if labels:
            return sorted({*series, *labels})

    used = filled + series
    columns = list(range(min(used, default=0), max(used, default=0) + 1))
    if header and header[columns[0]].lower() in _ROW_NAME_TITLES - {hints.label_column}:
        return columns[1:]
    # A first column of 0, 1, 2 ... usually numbers the rows. But a short table may have one image
    # of each class. The column then holds labels, unless a second spare column can hold them.
    could_be_labels = len(sample) <= FEW_CLASSES and spare_columns(len(columns), hints) != 2
    has_row_numbers = counts_up(sample[:, columns[0]]) and not could_be_labels
    return columns[1:] if has_row_numbers else columns


def _label_columns(
    titles: list[str], batches: Iterator[Array], hints: Hints
) -> tuple[list[int], str]:
    """Return the positions of the label columns, and a phrase that says how they were found.

    The rows in `batches` hold only pixels and labels. The evidence is tried in this order: a title,
    one-hot columns at either end, a `label_column` hint of "first" or "last", and the values in the
    first and last columns. If the table has no labels, the list is empty.
    """
    sample = next(batches)
    wanted = hints.label_column
    count = sample.shape[1]
    spare = spare_columns(count, hints)
    if wanted in titles:
        return [titles.index(wanted)], f"{wanted}, as set"
    named = [column for column, title in enumerate(titles) if title.lower() in LABEL_NAMES]
    # A table of nothing but pixels has no labels, even if the hint names a column. Kaggle's
    # test.csv is such a table, and is read with the same hints as its train.csv.
    if wanted == "none" or not (spare or named):
        return [], "none"
    if wanted not in (None, "first", "last"):
        choices = suggest(wanted, ["first", "last", "none", *titles])
        raise DigitlabError(f"label_column is {wanted!r}, and there is no such column. {choices}")
    if len(named) == 1 and not wanted:
        return named, f"{titles[named[0]]}, by its name"

    if 1 < spare < count:
        for end, columns in {"last": range(count - spare, count), "first": range(spare)}.items():
            if wanted in (None, end) and is_one_hot(sample[:, columns]):
                return list(columns), f"the {end} {spare}, one-hot"
    end_columns = {"first": 0, "last": count - 1}
    if wanted:
        return [end_columns[wanted]], f"{wanted}, as set"
    if spare == 1 and count > 4:
        for batch in chain([sample], batches):
            if label_end := _end_with_labels(batch):
                return [end_columns[label_end]], f"{label_end}, by its values"

    shape = "" if spare == 1 else f"shape to {likely_shape(as_numbers(sample), hints)}, and maybe "
    raise DigitlabError(
        f"cannot tell which of its {count} columns holds the labels. "
        f"Set {shape}label_column to first, last, a name in the header or none."
    )


def _end_with_labels(rows: Array) -> str | None:
    """Say whether the "first" or the "last" column holds labels, or None if these rows do not show.

    If the labels are at one end of a row, the other end is a corner pixel of the image. A corner
    pixel nearly always equals the pixel beside it. So the labels are at the end that differs from
    its neighbouring column far more often. Labels must also be whole numbers or text.
    """
    ends, beside_ends = as_numbers(rows[:, [0, -1]]), as_numbers(rows[:, [1, -2]])
    could_be_label = (np.isnan(ends) | (ends == np.rint(ends))).all(axis=0)
    first_differs, last_differs = (ends != beside_ends).mean(axis=0) * could_be_label
    less, more = sorted([first_differs, last_differs])
    if more < max(_MIN_DIFFERING_ROWS, _MIN_RATIO_OF_ENDS * less):
        return None
    return "first" if first_differs > last_differs else "last"
