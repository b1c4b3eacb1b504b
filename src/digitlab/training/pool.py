"""All the images that a task's fits draw on: its own, and after them those of other datasets."""

from collections.abc import Sequence

import numpy as np

from digitlab.core.files import Array, digest
from digitlab.core.machine import require_memory
from digitlab.data.copies import image_hashes
from digitlab.data.dataset import as_type
from digitlab.data.extras import TEST, TRAIN, Extra, used
from digitlab.data.splits import Split
from digitlab.data.style import Style
from digitlab.data.subset import Subset
from digitlab.models.estimator import Classifier
from digitlab.training.job import Data, Job


class ImagePool:
    def __init__(self, subset: Subset, split: Split, extras: Sequence[Extra]) -> None:
        self.own, self._extras = subset.data, used(extras, TRAIN) + used(extras, TEST)
        self.data, self._fingerprint = Data(self.own.images, self.own.labels), split.fingerprint
        self.repeated = np.empty(0, int)  # the rows of also_train, each as often as it counts
        self._tested: list[Array] = []
        if self._extras:
            self._join()

    def _join(self) -> None:
        parts = [self.own, *(each.subset.data for each in self._extras)]
        remedy = "also_train and also_test hold the task's images in memory. Set subset.max_rows."
        require_memory(sum(part.images.nbytes for part in parts), remedy)
        images, labels = [part.images for part in parts], [part.labels for part in parts]
        self.data = Data(np.concatenate(images), np.concatenate(labels))
        self._fingerprint = digest(self._fingerprint, *images[1:], *labels[1:])
        starts = np.cumsum([len(part) for part in parts])
        for each, rows in zip(self._extras, map(np.arange, starts, starts[1:]), strict=True):
            self.repeated = np.append(self.repeated, np.tile(rows, each.repeats))
            self._tested += [rows] * (each.key == TEST)

    def with_extras(self, fitted: Array) -> Array:
        """The extra rows are spread evenly among `fitted`, for learners that do not shuffle."""
        places = np.linspace(0, len(fitted), len(self.repeated), endpoint=False).astype(int)
        return np.insert(fitted, places, self.repeated) if len(places) else fitted

    def job(
        self, model: Classifier, rows: Array, scored: Array, sampled: Array, keep: bool, watch: bool
    ) -> Job:
        """A fit on `rows`, of which it also answers for those that are `sampled`."""
        also = (*self._tested, sampled) if len(scored) else (sampled,)
        return Job(model, rows, scored, keep, self._fingerprint, watch, also, len(self.own))

    def hashes(self, rows: Array, threshold: float | None) -> Array:
        """Of these rows and the extra ones, also as the bytes that `predict` makes of a picture."""
        extra = self.data.images[np.unique(self.repeated)]
        forms = (as_type(extra, kind) for kind in (np.uint8, np.float32))
        of_extra = (image_hashes(each, np.arange(len(each)), threshold) for each in forms)
        return np.concatenate([image_hashes(self.own.images, rows, threshold), *of_extra])

    def style(self, rows: Array) -> Style:
        """That of these rows or, if other images were brought to a style, that very one."""
        return self._extras[0].subset.data.style() if self._extras else self.own.style(rows)
