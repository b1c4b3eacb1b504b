"""Labels in one form, and finding the column that holds them."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from digitlab.core.errors import DigitlabError, suggest
from digitlab.core.files import Array
from digitlab.readers.hints import Hints

MISSING = {"", "?", "NA", "N/A", "#N/A", "nan", "NaN", "NULL", "n/a", "inf", "-inf"}
MISSING |= {"#DIV/0!", "#NAME?", "#NUM!", "#REF!", "#VALUE!"}  # a spreadsheet's errors
LABEL_NAMES = {"label", "labels", "labs", "class", "target", "targets", "digit", "y"}
END_COLUMNS = [0, 1, -2, -1]
_LONGEST_LABEL = 255  # characters: every row of a text array takes the room of the longest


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
        if len(text) > _LONGEST_LABEL:
            raise DigitlabError(
                f"the label of image {np.argmax(inverse == index) + 1} has {len(text):,} "
                f"characters, and the limit is {_LONGEST_LABEL}. Correct it."
            )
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


def label_column(
    columns: int, names: Sequence[str], ends: Iterable[Array], hints: Hints
) -> tuple[int | None, str]:
    """The index of the label column, or None, and that in words.

    `names` is the header, if there is one. `ends` has the END_COLUMNS of some rows at a time,
    with NaN for text, and is read only as far as it takes to see which end holds the labels.
    """
    wanted = hints.label_column
    if wanted in names:
        return names.index(wanted), f"{wanted}, as set"
    named = [index for index, name in enumerate(names) if name.lower() in LABEL_NAMES]
    # Even if a column is set: Kaggle's test.csv shares the hints of its train.csv.
    if wanted == "none" or (is_one_image(columns, hints) and not named):
        return None, "none"
    positions = {"first": 0, "last": columns - 1}
    if wanted in positions:
        return positions[wanted], f"{wanted}, as set"
    if wanted is not None:
        choices = suggest(wanted, [*positions, "none", *names])
        raise DigitlabError(f"label_column is {wanted!r}, and there is no such column. {choices}")
    if len(named) == 1:
        return named[0], f"{names[named[0]]}, by its name"
    if columns > 4 and is_one_image(columns - 1, hints):
        for end in filter(None, map(_label_end, ends)):
            return positions[end], f"{end}, by its values"
    raise DigitlabError(
        f"cannot tell which of its {columns} columns holds the labels. Set label_column to "
        "first, last, a name in the header or none, and shape if the images are not square."
    )


def _label_end(ends: Array) -> str | None:
    """One end of a row is a corner of the image, which nearly always equals the pixel beside it."""
    outer, inner = ends[:, [0, -1]], ends[:, [1, -2]]
    could_be_label = (np.isnan(outer) | (outer == np.rint(outer))).all(axis=0)
    first, last = (outer != inner).mean(axis=0) * could_be_label
    if max(first, last) < max(0.02, 4 * min(first, last)):
        return None
    return "first" if first > last else "last"
