"""Noticing a dataset of digits that was read on its side, or under shifted labels.

Files rarely say whether images are unrolled by row or by column, or whether label 1 means digit 0.
So `assembly` ends by comparing each class's mean image with MNIST's mean of that digit. If other
hints would make them far more alike, reading stops and names those hints.
"""

from itertools import product

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.data.dataset import unit_scale
from digitlab.data.style import cropped, has_dark_ink
from digitlab.readers.hints import Hints

# `mean_digit` of MNIST's training images of 0 to 9, row by row, a hexadecimal digit a pixel.
MNIST_MEANS = [
    "00269841 038cdda4 27c967b7 4ba413a9 7c5114a8 9b4138a5 7ca8bb62 39dca510",
    "01246665 01368975 0138ca62 015ce830 138dc510 36ab8310 57986310 56665310",
    "137bca51 258abb83 13445a93 01126b82 1358bb62 49ceeb74 7ceedb97 5aca7764",
    "1479a963 3689aba6 12358ba5 027ced94 125678a7 221126a8 57789ba6 379a9631",
    "12443355 25763487 389526b7 6ba66bc6 6abbcec6 23459a73 00147752 01245542",
    "12689985 16aba875 39d95321 3aeb8620 24668851 43348951 69aab831 26996310",
    "01357631 12587410 25983110 38a53442 5b97aa85 6ca988a6 5cdbbb83 159a8520",
    "48abcca5 69a99cd6 35313bb4 12127e82 0114cb41 0028b620 02698410 13675310",
    "247aba84 58a87897 59967995 37bdd952 38cdb631 6a978642 89989741 58aa7420",
    "1259ba73 38b979a6 7a7349c7 7a88aec4 4788ad82 11249952 01368641 12466531",
]
_MIN_CORRELATION = 0.45  # datasets of digits have 0.5 to 0.85, and those of other things under 0.4
_MIN_GAIN = 0.3  # in correlation, over the reading that the hints give now
_MIN_CLASSES_FOR_SHIFT = 8  # shifted labels are suspected only if most digits are present
_SIDE = 8


def check_resemblance(images: Array, labels: Array, hints: Hints, by_column: bool) -> None:
    """Raise an error if the classes would look much more like their digits under other hints.

    The hints tried are transposing the images, and taking label 1 or label 9 for digit 0. A hint
    that the user has set is not questioned. `by_column` says whether the images have been
    transposed already.
    """
    classes = [label for label in range(10) if label in labels]
    if 10 in labels and 0 not in classes:  # then 10 may stand for digit 0
        classes.append(10)
    if len(classes) < 2:
        return
    means = np.array([mean_digit(images[np.flatnonzero(labels == c)[:200]]) for c in classes])

    # Each reading is a pair: whether to transpose the images, and the label of digit 0.
    plain_zero = 10 if 10 in classes else 0
    transposings = [False] if hints.orientation else [False, True]
    may_be_shifted = hints.zero_label is None and len(classes) >= _MIN_CLASSES_FOR_SHIFT
    zero_labels = [plain_zero, 1, 9] if may_be_shifted else [plain_zero]
    correlations = {}
    for transpose, zero_label in product(transposings, zero_labels):
        digits = (np.array(classes) - zero_label) % 10
        upright = means.swapaxes(1, 2) if transpose else means
        correlations[transpose, zero_label] = _correlation_with_mnist(upright, digits)

    best = max(correlations, key=correlations.__getitem__)
    if correlations[best] <= max(_MIN_CORRELATION, correlations[False, plain_zero] + _MIN_GAIN):
        return
    transpose, zero_label = best
    current, other = ("columns", "rows") if by_column else ("rows", "columns")
    changes = [f"orientation to {other}"] if transpose else []
    if zero_label:
        changes.append(f"zero_label to {zero_label}")
    raise DigitlabError(
        f"the classes would look like their digits only if you set {' and '.join(changes)}. "
        f"To keep this reading, set orientation to {current} and zero_label to 0."
    )


def mean_digit(images: Array) -> Array:
    """Return the images' mean, cropped to its ink and averaged down to 8 x 8, with ink of 0..1."""
    mean = unit_scale(images.mean(axis=0).astype(images.dtype))
    ink = mean.max() - mean if has_dark_ink(mean) else mean - mean.min()
    ink = cropped(ink / ink.max() if ink.any() else np.ones_like(ink))
    # Each pass shrinks the first axis to 8 and then transposes. Repeating every row 8 times lets
    # any number of rows be averaged in 8 equal groups.
    for _ in range(2):
        ink = ink.repeat(_SIDE, axis=0).reshape(_SIDE, *ink.shape).mean(axis=1).T
    return np.asarray(ink)


def _correlation_with_mnist(means: Array, digits: Array) -> float:
    """Correlate each 8 x 8 mean with MNIST's mean of its digit, and average over the classes."""
    mnist = np.array([[int(level, 16) for level in mean.replace(" ", "")] for mean in MNIST_MEANS])
    with np.errstate(invalid="ignore"):  # a blank class gives NaN, which counts as 0
        matrix = np.corrcoef(means.reshape(len(means), -1), mnist[digits])
    # The matrix covers our means followed by MNIST's, so matching pairs lie on an offset diagonal.
    return float(np.nan_to_num(matrix.diagonal(offset=len(means))).mean())
