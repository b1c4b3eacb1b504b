"""The digits of exercise 3 in Andrew Ng's Machine Learning course, rebuilt from MNIST.

The course's files hold 500 of MNIST's images of each digit, shrunk to 20 x 20. The rebuild_ex3
stage makes them anew with this module, so that the project need not ship them.
"""

import math
from pathlib import Path

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array, digest, write_text
from digitlab.data.dataset import Dataset

SIDE = 20
PER_DIGIT = 500
_MNIST_IMAGES = "a75f6c51dfafec29a8bf"  # the digest of the images that ex3 is made of


def rebuild(mnist: Dataset) -> tuple[Array, Array]:
    """Return ex3's features and labels, made from MNIST's first 500 training images of each digit.

    The features have shape (5000, 400), with each image unrolled column by column. As in the
    course, digit 0 has the label 10.
    """
    rows = [np.flatnonzero((mnist.labels == d) & ~mnist.is_test)[:PER_DIGIT] for d in range(10)]
    chosen = np.concatenate(rows)
    if digest(mnist.images[chosen]) != _MNIST_IMAGES:
        raise DigitlabError(
            f"these are not its first {PER_DIGIT} training images of each digit. "
            "Restore MNIST, or remove the ex3 dataset from the params."
        )
    images = mnist.images[chosen] / 255
    shorter = _shrink_first_axis(images.transpose(1, 2, 0))  # (column, image, row)
    small = _shrink_first_axis(shorter)  # (image, row, column)
    features = small.transpose(0, 2, 1).reshape(len(chosen), SIDE * SIDE)
    return features, np.repeat([10, *range(1, 10)], PER_DIGIT)


def write(features: Array, labels: Array, folder: Path) -> None:
    """Write the course's pair of text files, with enough decimals to lose no precision."""
    lines = (",".join([repr(x) if x else "0" for x in row]) + "\n" for row in features.tolist())
    write_text(folder / "ex3data1_features.txt", "".join(lines))
    write_text(folder / "ex3data1_labs.txt", "".join(f"{label}\n" for label in labels))


def _shrink_first_axis(values: Array) -> Array:
    """Resize the first axis to SIDE by antialiased cubic interpolation, and move that axis last.

    Each new pixel is a weighted sum of the old pixels near it, which are its `taps`. The terms are
    added in a fixed order, because a matrix product in BLAS would round differently on each kind of
    CPU.
    """
    size = len(values)
    scale = size / SIDE
    values = np.ascontiguousarray(values)
    slices = []
    for pixel in range(SIDE):
        centre = scale * (pixel + 0.5) - 0.5
        taps = range(int(centre - 2 * scale) - 1, int(centre + 2 * scale) + 1)
        weights = {tap: _keys_kernel(abs(centre - tap) / scale) for tap in taps}
        total = math.fsum(weights.values())
        terms = (
            weight / total * values[np.clip(tap, 0, size - 1)]  # the edge pixels repeat
            for tap, weight in weights.items()
            if weight
        )
        slices.append(sum(terms))
    return np.stack(slices, axis=-1)


def _keys_kernel(x: float) -> float:
    """Return the weight of a pixel at distance x, by Keys' cubic kernel with a = -0.5."""
    if x <= 1:
        return (1.5 * x - 2.5) * x * x + 1
    return ((-0.5 * x + 2.5) * x - 4) * x + 2 if x < 2 else 0.0
