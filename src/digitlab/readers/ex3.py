"""The digits of exercise 3 in Andrew Ng's Machine Learning course, rebuilt from MNIST."""

import math
from pathlib import Path

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array, digest, write_text
from digitlab.data.dataset import Dataset

SIDE = 20
PER_DIGIT = 500
_MNIST_IMAGES = "a75f6c51dfafec29a8bf"  # the digest of those that ex3 is made of


def rebuild(mnist: Dataset) -> tuple[Array, Array]:
    """Features (5000, 400) in float64, unrolled by column, and labels with 10 for digit 0."""
    rows = [np.flatnonzero((mnist.labels == d) & ~mnist.is_test)[:PER_DIGIT] for d in range(10)]
    chosen = np.concatenate(rows)
    if digest(mnist.images[chosen]) != _MNIST_IMAGES:
        raise DigitlabError(
            f"these are not its first {PER_DIGIT} training images of each digit. "
            "Restore MNIST, or remove the ex3 dataset from the params."
        )
    images = mnist.images[chosen] / 255
    small = _shrink(_shrink(images.transpose(1, 2, 0)))  # (image, row, column) again
    features = small.transpose(0, 2, 1).reshape(len(chosen), SIDE * SIDE)
    return features, np.repeat([10, *range(1, 10)], PER_DIGIT)


def write(features: Array, labels: Array, folder: Path) -> None:
    """Write the course's pair of text files, with digits enough to read back the same floats."""
    lines = (",".join([repr(x) if x else "0" for x in row]) + "\n" for row in features.tolist())
    write_text(folder / "ex3data1_features.txt", "".join(lines))
    write_text(folder / "ex3data1_labs.txt", "".join(f"{label}\n" for label in labels))


def _shrink(values: Array) -> Array:
    """Resize the first axis to SIDE with an antialiased cubic, and move that axis last.

    Plain sums in a fixed order: a BLAS product would round differently on each kind of CPU.
    """
    size = len(values)
    scale = size / SIDE
    values = np.ascontiguousarray(values)
    slices = []
    for i in range(SIDE):
        centre = scale * (i + 0.5) - 0.5
        taps = range(int(centre - 2 * scale) - 1, int(centre + 2 * scale) + 1)
        weights = {j: w for j in taps if (w := _keys_kernel(abs(centre - j) / scale))}
        total = math.fsum(weights.values())
        slices.append(sum(w / total * values[np.clip(j, 0, size - 1)] for j, w in weights.items()))
    return np.stack(slices, axis=-1)


def _keys_kernel(x: float) -> float:
    """Keys' cubic with a = -0.5, at a distance x."""
    if x <= 1:
        return (1.5 * x - 2.5) * x * x + 1
    return ((-0.5 * x + 2.5) * x - 4) * x + 2 if x < 2 else 0.0
