"""The minibatches of a network's epochs, shuffled and distorted, and the rows for early stopping.

The training loop in `epochs.py` takes its rows from here, a *chunk* of several minibatches at a
time. To *warp* an image is to deskew it, to distort it at random, or both. The random numbers that
describe one image's distortion are its *mix*.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.data.copies import originals
from digitlab.models.estimator import Examples
from digitlab.models.kernels.pixels import NO_THRESHOLD, Pixels, take
from digitlab.models.neural.augmentation import faded, random_mixes, warp
from digitlab.models.neural.training_settings import TrainingSettings
from digitlab.models.prediction import PIXELS_AT_ONCE, compiled_per_pixel

_ROWS_AT_ONCE = 2**14  # in a chunk, if its images are not warped


class Chunk(NamedTuple):
    """Several consecutive minibatches, which one call of the compiled step works through."""

    rows: Array  # the positions of their rows among the examples
    images: Pixels | Array
    steps: Array  # the number of each minibatch in the whole fit, counted from 0


class Minibatches:
    """Cuts each epoch into chunks of minibatches, and deskews and distorts their images."""

    def __init__(self, settings: TrainingSettings, examples: Examples) -> None:
        self._settings = settings
        self._examples = examples
        self._count = len(examples.labels)
        shape = examples.shape
        self.size = min(settings.batch_size, self._count)
        self.per_epoch = self._batches_in(self._count)
        self._warps = settings.distorts or settings.deskew
        if self._warps and min(shape) == 1:
            raise DigitlabError(
                f"deskew, affine and elastic need to know the images' shape, and {max(shape)} "
                "pixels make no square. Pass X as (n, height, width)."
            )
        self._warp = compiled_per_pixel(
            lambda x, *mixes: warp(x, shape, settings.deskew, *mixes), shape
        )
        # A chunk's warped images are a new array, which should fit in the CPU's cache.
        rows = PIXELS_AT_ONCE // (shape[0] * shape[1]) if self._warps else _ROWS_AT_ONCE
        self._chunk_size = max(1, rows // self.size) * self.size  # a whole number of minibatches

    def of_epoch(self, epoch: int) -> Iterator[Chunk]:
        """Yield the chunks of one epoch, which hold every example once.

        Each epoch has its own random stream, so a resumed fit gets the same order and distortions.
        """
        count = self._count
        random = stream(self._settings.seed, "epoch", epoch)
        order = random.permutation(count) if self._settings.shuffle else np.arange(count)
        for first in range(0, count, self._chunk_size):
            rows = order[first : first + self._chunk_size]
            images = self._images(rows, random, seen_before=epoch * count + first)
            first_step = epoch * self.per_epoch + first // self.size
            yield Chunk(rows, images, first_step + np.arange(self._batches_in(len(rows))))

    def _images(self, rows: Array, random: np.random.Generator, seen_before: int) -> Pixels | Array:
        """The images of these rows, warped if the settings ask for that.

        `seen_before` counts the images that the fit has trained on so far. It is needed because the
        setting `fade` weakens the distortions towards the end of the fit.
        """
        settings = self._settings
        images = take(self._examples.pixels, rows)
        if not settings.distorts:
            return self._warp(images) if self._warps else images
        shape = self._examples.shape
        mixes = random_mixes(random, len(rows), shape, settings.affine, settings.elastic)
        progress = (seen_before + np.arange(len(rows))) / (self._count * settings.epochs)
        return self._warp(images, faded(mixes, settings.fade, progress))

    def _batches_in(self, rows: int) -> int:
        return math.ceil(rows / self.size)


def set_aside(
    examples: Examples, fraction: float, seed: int, first_extra_row: float
) -> tuple[Examples, Examples]:
    """Split the examples into those to train on and the validation set for early stopping.

    The validation set is a random `fraction` of each class. The rows of X from `first_extra_row` on
    come from extra training datasets, and are not drawn. Exact copies of an image all go to the
    same side as the first of them.
    """
    random = stream(seed, "validation")
    images, rows, full, threshold = examples.pixels
    is_aside = np.zeros(len(examples.labels), bool)
    for label in range(examples.classes):
        candidates = np.flatnonzero((examples.labels == label) & (rows < first_extra_row))
        is_aside[random.permutation(candidates)[: int(fraction * len(candidates))]] = True
    # If the images are binarized, they count as copies when they are equal after that. `threshold`
    # applies to pixels divided by `full`, but `originals` divides bytes by 255, and floats by 1.
    ink_threshold = None
    if threshold > NO_THRESHOLD:
        ink_threshold = threshold * full / (255 if images.dtype == np.uint8 else 1)
    is_aside = is_aside[originals(images, rows, ink_threshold)]
    if is_aside.all() or not is_aside.any():
        raise DigitlabError("validation_fraction: it must set some rows aside, and not all.")
    return examples.subset(~is_aside), examples.subset(is_aside)
