"""Choosing a task's extra rows from other datasets, so that nothing scored is trained on."""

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

SHARE = 0.05  # a small dataset is repeated up to this share of the task's own training rows
MOST_REPEATS = 100
_SEALED = "sealed by validation"


def choose_extras(
    task: Subset, split: Split, train: Mapping[str, Dataset], test: Mapping[str, Dataset]
) -> list[Extra]:
    """Where two datasets share an image, the task's own keeps it, or else the one for tests."""
    own, style = task.data.images, task.data.style(split.fitted(0))
    trains = [_Choice(TRAIN, name, data, task, style) for name, data in train.items()]
    tests = [_Choice(TEST, name, data, task, style) for name, data in test.items()]
    extras = []
    for choice in trains:
        choice.drop("blank", np.ptp(choice.styled, axis=(1, 2))[choice.rows] == 0)
        choice.drop_copies("the task's own images", own, np.arange(len(own)), own)
        for other in tests:
            choice.drop_copies(f"test images of {other.name}", other.raw, other.rows, other.styled)
        repeats = round(SHARE * len(split.fitted(0)) / max(len(choice.rows), 1))
        extras.append(choice.extra(min(max(repeats, 1), MOST_REPEATS)))
    for choice in tests:
        choice.drop(_SEALED, np.full(len(choice.rows), split.scored_on == "validation"))
        choice.drop_copies("images that the task trains on", own, split.usable(), own)
        extras.append(choice.extra(0))
    return extras


class _Choice:
    """The rows of one dataset that are still in the running, and why the others are not."""

    def __init__(self, key: str, name: str, data: Dataset, task: Subset, style: Style) -> None:
        self.name, self.raw, self._key, self._data = name, data.images, key, data
        self._task, self._style, self._left_out = task, style, dict[str, int]()
        self.rows = np.arange(len(data))
        if data.is_test.any() and not data.is_test.all():
            part = "test" if key == TRAIN else "training"
            self.drop(f"of its official {part} part", data.is_test == (key == TRAIN))
        # The part is prepared whole, as `predict` would prepare it, since its style decides how.
        self.styled = np.zeros((len(data), *style.shape), task.data.images.dtype)
        self.styled[self.rows] = as_type(to_style(data.images[self.rows], style), self.styled.dtype)
        self._labels = data.labels.astype(str)
        self.drop("of other classes", ~np.isin(self._labels[self.rows], self._names))
        if not len(self.rows):
            raise DigitlabError(
                f"{key}: {name} has no image of the task's classes, such as {task.classes[0]}. "
                "Check its labels with `digitlab inspect`."
            )

    @property
    def _names(self) -> Array:
        return np.array(self._task.classes).astype(str)

    def drop(self, why: str, marked: Array) -> None:
        if marked.any():
            self.rows, self._left_out[why] = self.rows[~marked], int(marked.sum())

    def drop_copies(self, of: str, raw: Array, rows: Array, styled: Array) -> None:
        """Those that are the same drawing at their source, or the same image once binarized."""
        same = find_near_duplicates(self.raw, self.rows, raw, rows)
        for level in {self._task.threshold, (self._style.paper + self._style.ink) / 2}:
            theirs = image_hashes(styled, rows, level)
            same |= np.isin(image_hashes(self.styled, self.rows, level), theirs)
        self.drop(f"{'copy' if same.sum() == 1 else 'copies'} of {of}", same)

    def extra(self, repeats: int) -> Extra:
        data, rows, order = self._data, self.rows, np.argsort(self._names)
        targets = order[np.searchsorted(self._names, self._labels[rows], sorter=order)]
        labels = np.array(self._task.classes)[targets]
        origins = Origins(data.origins.names, data.origins.file[rows], data.origins.row[rows])
        chosen = Dataset(self.styled[rows], labels, data.is_test[rows], origins, notes=data.notes)
        subset = replace(self._task, data=replace(chosen, prepared_to=self._style))
        fingerprint = digest(self.raw, rows, labels)
        return Extra(self._key, self.name, subset, repeats, fingerprint, self._note(repeats))

    def _note(self, repeats: int) -> str:
        share = f"{len(self.rows):,} of the" if self._left_out else "all"
        note = f"{self._key} takes {share} {len(self.raw):,} images of {self.name}"
        if not len(self.rows):
            note = note if _SEALED in self._left_out else f"warning: {note}"
        elif repeats > 1:
            note += f", {repeats} times each"
        reasons = "; ".join(f"{count:,} {why}" for why, count in self._left_out.items())
        return f"{note}. Left out: {reasons}." if reasons else f"{note}."
