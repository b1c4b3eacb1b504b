"""The rows that a network trains on: those set aside, and each epoch's order and distortions."""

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

_ROWS_AT_ONCE = 2**14


class Chunk(NamedTuple):
    """Several minibatches in a row, which one call of the compiled step works through."""

    rows: Array  # their places among the examples
    images: Pixels | Array
    steps: Array  # the number of each minibatch in the whole fit, counted from 0


class Minibatches:
    def __init__(self, settings: TrainingSettings, examples: Examples) -> None:
        self._settings, self._examples = settings, examples
        self._count, shape = len(examples.labels), examples.shape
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
        # Warped images are written out, and should still be in the cache when they are used.
        rows = PIXELS_AT_ONCE // (shape[0] * shape[1]) if self._warps else _ROWS_AT_ONCE
        self._chunk_size = max(1, rows // self.size) * self.size

    def of_epoch(self, epoch: int) -> Iterator[Chunk]:
        """Every example once. Each epoch has its own random stream, so that a fit can resume."""
        random, count = stream(self._settings.seed, "epoch", epoch), self._count
        order = random.permutation(count) if self._settings.shuffle else np.arange(count)
        for first in range(0, count, self._chunk_size):
            rows = order[first : first + self._chunk_size]
            images = self._images(rows, random, seen_before=epoch * count + first)
            first_step = epoch * self.per_epoch + first // self.size
            yield Chunk(rows, images, first_step + np.arange(self._batches_in(len(rows))))

    def _images(self, rows: Array, random: np.random.Generator, seen_before: int) -> Pixels | Array:
        settings, images = self._settings, take(self._examples.pixels, rows)
        if not settings.distorts:
            return self._warp(images) if self._warps else images
        shape = self._examples.shape
        mixes = random_mixes(random, len(rows), shape, settings.affine, settings.elastic)
        done = (seen_before + np.arange(len(rows))) / (self._count * settings.epochs)
        return self._warp(images, faded(mixes, settings.fade, done))

    def _batches_in(self, rows: int) -> int:
        return math.ceil(rows / self.size)


def set_aside(
    examples: Examples, fraction: float, seed: int, end: float
) -> tuple[Examples, Examples]:
    """The rows to train on, and those to stop early by.

    The latter are a fraction of each class's rows before row `end`, with all their copies.
    """
    random, aside = stream(seed, "validation"), np.zeros(len(examples.labels), bool)
    for label in range(examples.classes):
        candidates = np.flatnonzero((examples.labels == label) & (examples.pixels.rows < end))
        aside[random.permutation(candidates)[: int(fraction * len(candidates))]] = True
    images, rows, full, threshold = examples.pixels
    level = threshold * full / (255 if images.itemsize == 1 else 1)
    aside = aside[originals(images, rows, level if threshold > NO_THRESHOLD else None)]
    if aside.all() or not aside.any():
        raise DigitlabError("validation_fraction: it must set some rows aside, and not all.")
    return examples.subset(~aside), examples.subset(aside)
