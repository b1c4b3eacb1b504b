"""Joining a task's own images and those of its extra datasets into one array.

The extra datasets are those that a task lists under `also_train`, to be added to its training rows,
and under `also_test`, to be scored as well. Every job of a model names its training and held-out
rows as indices into the joined array.
"""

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
    """The task's own images, followed by those of also_train, and then those of also_test."""

    def __init__(self, subset: Subset, split: Split, extras: Sequence[Extra]) -> None:
        self.own = subset.data
        self.data = Data(self.own.images, self.own.labels)
        self._fingerprint = split.fingerprint
        self._extras = used(extras, TRAIN) + used(extras, TEST)
        self._also_train_rows = np.empty(0, int)  # each is repeated as often as it counts
        self._also_test_rows: list[Array] = []  # for each dataset
        if self._extras:
            self._append_extras()

    def _append_extras(self) -> None:
        """Copy all the datasets into one array, and note which rows came from where."""
        datasets = [self.own, *(extra.subset.data for extra in self._extras)]
        remedy = "also_train and also_test hold the task's images in memory. Set subset.max_rows."
        require_memory(sum(dataset.images.nbytes for dataset in datasets), remedy)
        images = [dataset.images for dataset in datasets]
        labels = [dataset.labels for dataset in datasets]
        self.data = Data(np.concatenate(images), np.concatenate(labels))
        self._fingerprint = digest(self._fingerprint, *images[1:], *labels[1:])
        start = len(self.own)
        for extra in self._extras:
            rows = start + np.arange(len(extra.subset.data))
            repeated = np.tile(rows, extra.repeats)  # a dataset of also_test has 0 repeats
            self._also_train_rows = np.append(self._also_train_rows, repeated)
            if extra.key == TEST:
                self._also_test_rows.append(rows)
            start += len(rows)

    def with_extras(self, training_rows: Array) -> Array:
        """The training rows, with those of also_train added.

        The added rows are spread evenly among the others, for learners that do not shuffle.
        """
        extra_rows = self._also_train_rows
        if not len(extra_rows):
            return training_rows
        positions = np.linspace(0, len(training_rows), len(extra_rows), endpoint=False).astype(int)
        return np.insert(training_rows, positions, extra_rows)

    def job(
        self,
        model: Classifier,
        training_rows: Array,
        held_out_rows: Array,
        sampled: Array,
        *,
        keep_model: bool,
        is_watched: bool,
    ) -> Job:
        """Make the job that trains `model` on `training_rows`.

        The job then predicts `held_out_rows`, each dataset of also_test, and `sampled`,
        which is a sample of the training rows. If there are no held-out rows, as in the final fit
        on all rows, it predicts only `sampled`. `Job` describes `keep_model` and `is_watched`.
        """
        also_scored = (*self._also_test_rows, sampled) if len(held_out_rows) else (sampled,)
        return Job(
            model,
            training_rows,
            held_out_rows,
            keep_model,
            self._fingerprint,
            is_watched,
            also_scored,
            first_extra_row=len(self.own),
        )

    def hashes(self, rows: Array, threshold: float | None) -> Array:
        """A hash of each training image, so that `digitlab predict` can recognise a training image.

        `rows` are the task's own training rows, and `threshold` is the level for binarizing, or
        None. The images of also_train are hashed both as bytes and as floats, since `predict` may
        be given them in either form.
        """
        hashes = [image_hashes(self.own.images, rows, threshold)]
        extra_images = self.data.images[np.unique(self._also_train_rows)]
        for dtype in (np.uint8, np.float32):
            images = as_type(extra_images, dtype)
            hashes.append(image_hashes(images, np.arange(len(images)), threshold))
        return np.concatenate(hashes)

    def style(self, rows: Array) -> Style:
        """The style of the training images, which `digitlab predict` converts new pictures to.

        Extra datasets have already been converted to the task's style, so if there are any, the
        style that they were given is returned. Otherwise it is measured on these rows of the task.
        """
        return self._extras[0].subset.data.style() if self._extras else self.own.style(rows)
