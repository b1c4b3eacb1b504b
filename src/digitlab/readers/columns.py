"""What the columns of a table are, whichever format it came in: pixels, labels or neither."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from digitlab.core.errors import DigitlabError, suggest
from digitlab.core.files import Array
from digitlab.readers.hints import Hints
from digitlab.readers.labels import LABEL_NAMES, as_numbers, is_one_hot

_ROW_NAME_TITLES = {"", "unnamed: 0", "id", "imageid", "index", "rownames", "row.names"}
_USUAL_PIXELS = 64, 256, 400, 784, 1024


def columns_of(
    header: list[str], rows: Iterator[Array], hints: Hints
) -> tuple[list[int], list[int], str]:
    """The columns of pixels in order, those of the labels (several if one-hot), and that in words.

    `rows` gives the cells of some rows at a time, and is read only as far as it takes.
    """
    sample = next(rows)
    numbered = _numbered(header)
    data = _data_columns(header, numbered, sample[:100], hints)
    names = [header[column] for column in data if header]
    places, place = _label_columns(names, (each[:, data] for each in chain([sample], rows)), hints)
    labels = [data[index] for index in places]
    pixels = [column for column in data if column not in labels]
    if len(pixels) < 2:
        raise DigitlabError("it has no columns of pixels. Give the file with the images.")
    if numbered.keys() >= set(pixels):  # sorting the columns puts pixel10 before pixel2
        pixels.sort(key=numbered.__getitem__)
    return pixels, labels, place


def is_one_image(pixels: int, hints: Hints) -> bool:
    """Whether so many columns make an image, with none to spare."""
    return pixels == (math.prod(hints.shape) if hints.shape else math.isqrt(max(pixels, 0)) ** 2)


def in_columns(rows: int, columns: int, hints: Hints, bare: bool = False) -> bool:
    """Whether each column of a matrix is an image. `bare` if no labels can be among the pixels."""
    sizes = [math.prod(hints.shape)] if hints.shape else _USUAL_PIXELS
    # Beside an image in a row there may be a label, a number and a margin, or one-hot labels.
    is_row = any(is_one_image(columns - spare, hints) for spare in (0, 1, 2, 3, 10))
    # 784 x 10,000 is more likely many small images than a few of 100 x 100.
    is_row = columns in sizes or (is_row and not bare and (columns < 65**2 or bool(hints.shape)))
    return (rows in sizes or rows - 1 in sizes) and not is_row


def row_length(images: Array) -> int:
    """Of unrolled images. A pixel is most like its neighbour, and next like the one below it."""
    images = np.nan_to_num(as_numbers(images[:100]))
    lags = range(4, min(images.shape[1] // 2, 1024) + 1)
    return min(lags, key=lambda n: np.abs(images[:, n:] - images[:, :-n]).mean(), default=1)


def likely_shape(images: Array, hints: Hints) -> str:
    """The value to write for `shape`, for unrolled images with at most a label beside them."""
    length = row_length(images)
    count, spare = divmod(images.shape[1], length)
    shape = [length, count] if hints.orientation == "columns" else [count, length]
    return str(shape) if spare < 2 < length else "their [height, width]"


def counts_up(cells: Sequence[str] | Array) -> bool:
    return len(cells) > 1 and bool((np.diff(as_numbers(cells)) == 1).all())


def _numbered(names: list[str]) -> dict[int, int]:
    """The number in each name of the largest series, such as pixel0, pixel1 ..., by column."""
    series: dict[str, dict[int, int]] = {}
    for column, name in enumerate(names):
        if match := re.fullmatch(r"(\D*)(\d{1,9})", name):
            series.setdefault(match[1], {})[column] = int(match[2])
    return max(series.values(), key=len, default={})


def _data_columns(
    header: list[str], numbered: dict[int, int], sample: Array, hints: Hints
) -> list[int]:
    """The columns of pixels and labels, without row names, notes and empty margins."""
    used = np.flatnonzero((sample != "").any(axis=0)).tolist()
    if len(numbered) > 1 and is_one_image(len(numbered), hints):
        labels = [i for i in used if header[i].lower() in LABEL_NAMES]
        if labels := [i for i in used if header[i] == hints.label_column] or labels:
            return sorted({*numbered, *labels})
    used += numbered
    columns = list(range(min(used, default=0), max(used, default=0) + 1))
    if header and header[columns[0]].lower() in _ROW_NAME_TITLES - {hints.label_column}:
        return columns[1:]
    # A few rows that count up may also be one image of each class.
    could_be_labels = len(sample) <= 64 and not is_one_image(len(columns) - 2, hints)
    return columns[1:] if counts_up(sample[:, columns[0]]) and not could_be_labels else columns


def _label_columns(names: list[str], rows: Iterator[Array], hints: Hints) -> tuple[list[int], str]:
    sample, wanted = next(rows), hints.label_column
    count = sample.shape[1]
    if wanted in names:
        return [names.index(wanted)], f"{wanted}, as set"
    named = [index for index, name in enumerate(names) if name.lower() in LABEL_NAMES]
    # Even if a column is set: Kaggle's test.csv shares the hints of its train.csv.
    if wanted == "none" or (is_one_image(count, hints) and not named):
        return [], "none"
    if wanted not in (None, "first", "last"):
        choices = suggest(wanted, ["first", "last", "none", *names])
        raise DigitlabError(f"label_column is {wanted!r}, and there is no such column. {choices}")
    if len(named) == 1 and not wanted:
        return named, f"{names[named[0]]}, by its name"
    spare = count - (math.prod(hints.shape) if hints.shape else math.isqrt(count) ** 2)
    for end, run in {"last": range(count)[-spare:], "first": range(count)[:spare]}.items():
        if 1 < spare < count and wanted in (None, end) and is_one_hot(sample[:, run]):
            return list(run), f"the {end} {spare}, one-hot"
    ends = map(_label_end, chain([sample], rows) if count > 4 and spare == 1 else [])
    if side := wanted or next(filter(None, ends), None):
        how = "as set" if wanted else "by its values"
        return [0 if side == "first" else count - 1], f"{side}, {how}"
    shape = f"shape to {likely_shape(sample, hints)}, and if need be " * (spare != 1)
    raise DigitlabError(
        f"cannot tell which of its {count} columns holds the labels. "
        f"Set {shape}label_column to first, last, a name in the header or none."
    )


def _label_end(cells: Array) -> str | None:
    """One end of a row is a corner of the image, which nearly always equals the pixel beside it."""
    outer, inner = as_numbers(cells[:, [0, -1]]), as_numbers(cells[:, [1, -2]])
    could_be_label = (np.isnan(outer) | (outer == np.rint(outer))).all(axis=0)
    first, last = (outer != inner).mean(axis=0) * could_be_label
    if max(first, last) < max(0.02, 4 * min(first, last)):
        return None
    return "first" if first > last else "last"
