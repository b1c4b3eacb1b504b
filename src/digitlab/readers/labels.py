"""Labels in one form, however they are stored."""

import math
import re
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array

MISSING = {"", "?", "NA", "N/A", "#N/A", "nan", "NaN", "NULL", "n/a", "inf", "-inf"}
MISSING |= {"#DIV/0!", "#NAME?", "#NUM!", "#REF!", "#VALUE!"}  # a spreadsheet's errors
LABEL_NAMES = {"label", "labels", "labs", "class", "target", "targets", "digit", "y"}
_LONGEST_LABEL = 255  # characters: every row of a text array takes the room of the longest


def canonical_labels(labels: Array) -> Array:
    """int64 if all labels are whole numbers, however they are written, and else text."""
    labels = _vector(labels)
    if labels.dtype.kind in "iub":
        return labels.astype(np.int64)
    cells = [x.decode(errors="replace") if type(x) is bytes else str(x) for x in labels.tolist()]
    distinct, inverse = np.unique(np.array(cells, object), return_inverse=True)
    texts = list(map(label_text, distinct))
    for index, text in enumerate(texts):
        if text in MISSING:
            image = np.argmax(inverse == index) + 1
            raise DigitlabError(f"image {image} has no label. Give it one, or remove it.")
        if len(text) > _LONGEST_LABEL:
            raise DigitlabError(
                f"the label of image {np.argmax(inverse == index) + 1} has {len(text):,} "
                f"characters, and the limit is {_LONGEST_LABEL}. Correct it."
            )
    numbers = [as_number(text) for text in texts]
    if all(number.is_integer() and abs(number) < 2**53 for number in numbers):
        return np.array(numbers, np.int64)[inverse]
    return np.array(texts)[inverse]


def is_one_hot(rows: Array) -> bool:
    """One 1 in each row, among zeros or among minus ones."""
    values = as_numbers(rows)
    return bool(((values == 1).sum(axis=1) == 1).all() and np.isin(values, (1, 0, -1)).all())


def _vector(labels: Array) -> Array:
    """From a row, a column, or one-hot rows or columns."""
    if labels.dtype.kind in "biufSUO" and labels.size == max(labels.shape, default=1):
        return labels.ravel()
    for rows in filter(is_one_hot, [labels, labels.T] if labels.ndim == 2 else []):
        return np.asarray(as_numbers(rows).argmax(axis=1))
    raise DigitlabError(
        f"its labels are {labels.dtype} of shape {labels.shape}. "
        "Save them as a vector of numbers or texts."
    )


def label_text(label: str) -> str:
    """Without the quotes of OpenML's '5', or of the b'5' that pandas makes of it."""
    return re.sub(r"""^b?(['"])(.*)\1$""", r"\2", label.strip())


def as_number(text: str) -> float:
    """NaN if the text is not a number."""
    try:
        return math.nan if "_" in text else float(text)  # Python reads 1_2 as 12
    except ValueError:
        return math.nan


def as_numbers(cells: Any) -> Array:
    """Floats, with NaN for text."""
    if (values := np.asarray(cells)).dtype.kind in "OU":
        values = np.vectorize(lambda cell: as_number(label_text(str(cell))), [float])(values)
    return values.astype(float)
