"""Choosing the rows that a task takes from the datasets in its `also_train` and `also_test`.

A task is a choice of classes from one main dataset. It may also train on, or be scored on, other
datasets. The split stage calls `choose_extras`, which converts their images to the task's *style*:
the same shape, greys and digit size. It leaves out images of other classes, and any image that
would be both trained on and scored.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array, digest
from digitlab.data.copies import image_hashes
from digitlab.data.dataset import Dataset, Origins, as_type
from digitlab.data.extras import TEST, TRAIN, Extra
from digitlab.data.splits import Split
from digitlab.data.style import Style
from digitlab.data.subset import Subset
from digitlab.mixing.near_duplicates import find_near_duplicates
from digitlab.pictures.preparation import to_style

# A small dataset is repeated until it is this fraction of the task's own training rows.
TARGET_FRACTION = 0.05
MAX_REPEATS = 100
_SEALED = "sealed by validation"


def choose_extras(
    task: Subset, split: Split, train: Mapping[str, Dataset], test: Mapping[str, Dataset]
) -> list[Extra]:
    """Return the images that the task uses from each dataset in `train`, and then in `test`.

    An extra training image is left out if it is blank, or is a copy of one of the task's own images
    or of an extra test image. An extra test image is left out if the task trains on a copy of it.
    While the task is scored on validation rows, all extra test images are held back.
    """
    task_images = task.data.images
    all_task_rows = np.arange(len(task_images))
    training_rows = split.fitted(0)
    style = task.data.style(training_rows)
    for_training = [_Candidates(TRAIN, name, data, task, style) for name, data in train.items()]
    for_testing = [_Candidates(TEST, name, data, task, style) for name, data in test.items()]

    extras = []
    for dataset in for_training:
        dataset.drop("blank", np.ptp(dataset.styled, axis=(1, 2))[dataset.rows] == 0)
        dataset.drop_copies("the task's own images", task_images, all_task_rows, task_images)
        for other in for_testing:
            dataset.drop_copies(f"test images of {other.name}", other.raw, other.rows, other.styled)
        repeats = round(TARGET_FRACTION * len(training_rows) / max(len(dataset.rows), 1))
        extras.append(dataset.as_extra(repeats=min(max(repeats, 1), MAX_REPEATS)))
    for dataset in for_testing:
        dataset.drop(_SEALED, np.full(len(dataset.rows), split.scored_on == "validation"))
        dataset.drop_copies(
            "images that the task trains on", task_images, split.usable(), task_images
        )
        extras.append(dataset.as_extra(repeats=0))
    return extras


class _Candidates:
    """The rows of one extra dataset that may still be used, and a count of those left out."""

    def __init__(self, key: str, name: str, data: Dataset, task: Subset, style: Style) -> None:
        """Start with the dataset's rows of the task's classes, converted to the task's style.

        If the dataset has official training and test parts, only one is used: the training part if
        `key` is TRAIN, and the test part if it is TEST.
        """
        self.name = name
        self.raw = data.images  # all images, as the dataset has them
        self.rows = np.arange(len(data))
        self._key = key
        self._data = data
        self._labels = data.labels.astype(str)
        self._task = task
        self._class_names = np.array(task.classes).astype(str)
        self._style = style
        self._left_out: dict[str, int] = {}  # the number of rows, by reason

        has_official_parts = data.is_test.any() and not data.is_test.all()
        if has_official_parts and key == TRAIN:
            self.drop("of its official test part", data.is_test)
        elif has_official_parts:
            self.drop("of its official training part", ~data.is_test)
        # `to_style` looks at the images as a group to decide how to convert them. Other classes are
        # therefore dropped only afterwards, so that the result is the same as in `predict`.
        self.styled = np.zeros((len(data), *style.shape), task.data.images.dtype)
        self.styled[self.rows] = as_type(to_style(data.images[self.rows], style), self.styled.dtype)
        self.drop("of other classes", ~np.isin(self._labels[self.rows], self._class_names))
        if not len(self.rows):
            raise DigitlabError(
                f"{key}: {name} has no image of the task's classes, such as {task.classes[0]}. "
                "Check its labels with `digitlab inspect`."
            )

    def drop(self, reason: str, mask: Array) -> None:
        """Leave out the remaining rows that `mask` marks, and record their count under `reason`."""
        if mask.any():
            self.rows = self.rows[~mask]
            self._left_out[reason] = int(mask.sum())

    def drop_copies(self, description: str, raw: Array, rows: Array, styled: Array) -> None:
        """Leave out our rows that are copies of images in another dataset.

        `raw` has the other dataset's images as stored, `styled` has them in the task's style, and
        `rows` says which of them to compare with. Our image is a copy if it is a near-duplicate of
        a raw image, or if it equals a styled image. Equality is tested both as the task's models
        see the images and after binarizing at mid-grey. `description` names the other images in the
        note.
        """
        is_copy = find_near_duplicates(self.raw, self.rows, raw, rows)
        mid_grey = (self._style.paper + self._style.ink) / 2
        for threshold in {self._task.threshold, mid_grey}:
            other_hashes = image_hashes(styled, rows, threshold)
            is_copy |= np.isin(image_hashes(self.styled, self.rows, threshold), other_hashes)
        self.drop(f"{'copy' if is_copy.sum() == 1 else 'copies'} of {description}", is_copy)

    def as_extra(self, repeats: int) -> Extra:
        """Return the remaining rows, in the task's style and with the task's own labels."""
        data, rows = self._data, self.rows
        # Labels are matched as text, because one dataset may have 3 where another has "3".
        order = np.argsort(self._class_names)
        class_indices = order[np.searchsorted(self._class_names, self._labels[rows], sorter=order)]
        labels = np.array(self._task.classes)[class_indices]
        chosen = Dataset(
            images=self.styled[rows],
            labels=labels,
            is_test=data.is_test[rows],
            origins=Origins(data.origins.names, data.origins.file[rows], data.origins.row[rows]),
            notes=data.notes,
            prepared_to=self._style,
        )
        subset = replace(self._task, data=chosen)
        fingerprint = digest(self.raw, rows, labels)
        return Extra(self._key, self.name, subset, repeats, fingerprint, self._note(repeats))

    def _note(self, repeats: int) -> str:
        """Say how many images are used, and how many were left out for each reason."""
        amount = f"{len(self.rows):,} of the" if self._left_out else "all"
        note = f"{self._key} takes {amount} {len(self.raw):,} images of {self.name}"
        if not len(self.rows) and _SEALED not in self._left_out:
            note = f"warning: {note}"
        if len(self.rows) and repeats > 1:
            note += f", {repeats} times each"
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in self._left_out.items())
        return f"{note}. Left out: {reasons}." if reasons else f"{note}."
