"""Noticing digits that were read on their side or under shifted labels, by MNIST's mean digits."""

from itertools import product

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.data.dataset import unit_scale
from digitlab.data.style import cropped, has_dark_ink
from digitlab.readers.hints import Hints

# `mean_digit` of MNIST's training images of 0 to 9, row by row, in sixteen levels.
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
_ALIKE, _MORE_ALIKE = 0.45, 0.3  # correlations: digits have 0.5 to 0.85, other things under 0.4


def check_resemblance(images: Array, labels: Array, hints: Hints, by_column: bool) -> None:
    """Stop if the classes look unlike their labels, and would look like them under other hints."""
    classes = np.array([c for c in range(11) if c in labels and (c < 10 or 0 not in labels)])
    if len(classes) < 2:
        return
    means = np.array([mean_digit(images[np.flatnonzero(labels == c)[:200]]) for c in classes])
    known = np.array([[int(level, 16) for level in mean.replace(" ", "")] for mean in MNIST_MEANS])
    plain = False, 10 * (10 in classes)
    zeros = [plain[1], 1, 9] if hints.zero_label is None and len(classes) > 7 else [plain[1]]
    likeness = {}
    for turn, zero in product([False] if hints.orientation else [False, True], zeros):
        seen = (means.swapaxes(1, 2) if turn else means).reshape(-1, 64)
        with np.errstate(invalid="ignore"):  # a blank class is like nothing
            pairs = np.corrcoef(seen, known[(classes - zero) % 10]).diagonal(len(classes))
        likeness[turn, zero] = np.nan_to_num(pairs).mean()
    turn, zero = best = max(likeness, key=likeness.__getitem__)
    if likeness[best] > max(_ALIKE, likeness[plain] + _MORE_ALIKE):
        now, other = ("columns", "rows") if by_column else ("rows", "columns")
        changes = [f"orientation to {other}"] * turn + [f"zero_label to {zero}"] * bool(zero)
        raise DigitlabError(
            f"the classes would look like their digits only if you set {' and '.join(changes)}. "
            f"To keep this reading, set orientation to {now} and zero_label to 0."
        )


def mean_digit(images: Array) -> Array:
    """The mean image, cropped to its ink and averaged down to 8 x 8, in 0..1."""
    mean = unit_scale(images.mean(axis=0).astype(images.dtype))
    mean = mean.max() - mean if has_dark_ink(mean) else mean - mean.min()
    mean = cropped(mean / mean.max() if mean.any() else mean + 1)
    for _ in range(2):
        mean = mean.repeat(8, axis=0).reshape(8, *mean.shape).mean(axis=1).T
    return mean
