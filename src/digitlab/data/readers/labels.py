"""Labels in one form, and finding the column that holds them."""

import math
import re

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.data.readers.hints import Hints

MISSING = {"", "?", "NA", "N/A", "#N/A", "nan", "NaN", "NULL"}
MAX_LABEL_LENGTH = 255


def canonical_labels(labels: Array) -> Array:
    """int64 if all labels are whole numbers, however they are written, and else text."""
    if labels.dtype.kind in "iub":
        return labels.astype(np.int64)
    distinct, inverse = np.unique(labels, return_inverse=True)
    texts = [label_text(label) for label in distinct.tolist()]
    for index, text in enumerate(texts):
        if text in MISSING:
            image = np.argmax(inverse == index) + 1
            raise DigitlabError(f"image {image} has no label. Give it one, or remove it.")
    numbers = [as_number(text) for text in texts]
    if all(number.is_integer() and abs(number) < 2**53 for number in numbers):
        return np.array(numbers, np.int64)[inverse]
    return np.array(texts)[inverse]


def label_text(label: object) -> str:
    """Without the quotes of OpenML's '5', or of the b'5' that pandas makes of it."""
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    return re.sub(r"""^b?(['"])(.*)\1$""", r"\2", text.strip())


def as_number(text: str) -> float:
    """NaN if the text is not a number."""
    try:
        return math.nan if "_" in text else float(text)  # Python reads 1_2 as 12
    except ValueError:
        return math.nan


def is_one_image(pixels: int, hints: Hints) -> bool:
    """Whether so many columns make an image, with none to spare."""
    return pixels == (math.prod(hints.shape) if hints.shape else math.isqrt(max(pixels, 0)) ** 2)


def label_end(ends: Array) -> str | None:
    """Which end of the rows holds the labels: first, last, or None if these rows do not show it.

    `ends` (n, 4) has the first two and last two columns, with NaN for text. The other end is a
    corner of the image, and a corner is nearly always the same as the pixel beside it.
    """
    outer, inner = ends[:, [0, -1]], ends[:, [1, -2]]
    could_be_label = (np.isnan(outer) | (outer == np.rint(outer))).all(axis=0)
    first, last = (outer != inner).mean(axis=0) * could_be_label
    if max(first, last) < max(0.02, 4 * min(first, last)):
        return None
    return "first" if first > last else "last"


def unknown_label_column(columns: int) -> DigitlabError:
    return DigitlabError(
        f"cannot tell which of its {columns} columns holds the labels. Set label_column to "
        "first, last, a name in the header or none, and shape if the images are not square."
    )
