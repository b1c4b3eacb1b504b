"""Bringing labels into one form, however a file writes them.

Files have labels as integers, floats, quoted text, bytes or one-hot rows. Every reader passes them
through `canonical_labels`, so that 5, 5.0 and '5' are the same class.
"""

import math
import re

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array

# How programs and spreadsheets write that a cell has no value.
MISSING = {"", "?", "NA", "N/A", "#N/A", "nan", "NaN", "NULL", "n/a", "inf", "-inf"}
MISSING |= {"#DIV/0!", "#NAME?", "#NUM!", "#REF!", "#VALUE!"}
# The usual names of a column or an array of labels.
LABEL_NAMES = {"label", "labels", "labs", "class", "target", "targets", "digit", "y"}
FEW_CLASSES = 64  # when guessing what holds the labels, up to this many classes are plausible
_LARGEST_EXACT_INTEGER = 2**53  # in a float64
_LONGEST_LABEL = 255  # characters: in an array of text, every row takes the memory of the longest


def canonical_labels(labels: Array) -> Array:
    """Return the labels as a vector: of int64 if all are whole numbers, and otherwise of text.

    A one-hot matrix, with an image in each row or in each column, becomes the indices of its ones.
    A missing label is an error.
    """
    if labels.ndim == 2 and min(labels.shape) > 1:
        one_hot_rows = next(filter(is_one_hot, [labels, labels.T]), None)
        if one_hot_rows is not None:
            labels = as_numbers(one_hot_rows).argmax(axis=1)
    is_numbers_or_text = labels.dtype.kind in "biufSUO"
    if not is_numbers_or_text or labels.size != max(labels.shape):
        raise DigitlabError(f"its labels are {labels.dtype} {labels.shape}. Save them as a vector.")
    if labels.dtype.kind in "iub":
        return labels.astype(np.int64).ravel()

    texts = np.array(list(map(_as_text, labels.ravel().tolist())), object)
    distinct, first_rows, class_of_row = np.unique(texts, return_index=True, return_inverse=True)
    names = list(map(label_text, distinct))
    for name, row in zip(names, first_rows, strict=True):
        _check_label(name, image_number=row + 1)
    numbers = list(map(as_number, names))
    if all(number.is_integer() and abs(number) < _LARGEST_EXACT_INTEGER for number in numbers):
        return np.array(numbers, np.int64)[class_of_row]
    return np.array(names)[class_of_row]


def is_one_hot(rows: Array) -> bool:
    """Whether each row has exactly one 1, and all its other values are 0 or -1."""
    values = as_numbers(rows)
    return bool(((values == 1).sum(axis=1) == 1).all() and np.isin(values, (1, 0, -1)).all())


def counts_up(cells: Array) -> bool:
    """Whether the cells are consecutive numbers, as row numbers are."""
    return len(cells) > 1 and bool((np.diff(as_numbers(cells)) == 1).all())


def label_text(label: str) -> str:
    """Strip the spaces and quotes around a label, so that '5' and b'5' both become 5.

    OpenML's files quote their labels, and pandas writes labels that are bytes as b'5'.
    """
    return re.sub(r"""^b?(['"])(.*)\1$""", r"\2", label.strip())


def as_number(text: str) -> float:
    """Return the number that a text spells, or NaN if it is none."""
    try:
        return math.nan if "_" in text else float(text)  # Python reads 1_2 as 12
    except ValueError:
        return math.nan


def as_numbers(cells: Array) -> Array:
    """Convert an array of numbers or of text to floats. Text that is no number becomes NaN."""
    if cells.dtype.kind in "OU":
        cells = np.vectorize(lambda cell: as_number(label_text(str(cell))), [float])(cells)
    return cells.astype(float)


def _as_text(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return "" if cell is None else str(cell)


def _check_label(label: str, image_number: int) -> None:
    if label in MISSING:
        raise DigitlabError(f"image {image_number} has no label. Give it one, or remove it.")
    if len(label) > _LONGEST_LABEL:
        fault = f"has {len(label):,} characters, and the limit is {_LONGEST_LABEL}"
        raise DigitlabError(f"the label of image {image_number} {fault}. Correct it.")
