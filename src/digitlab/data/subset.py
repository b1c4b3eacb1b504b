"""A task's Subset: the classes that it takes from a dataset, and whether it binarizes them.

The subset stage writes it with `write_subset`. Splitting, training and scoring all start from it.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, MinLen

from digitlab.core.errors import DigitlabError, suggest
from digitlab.core.files import Array, read_json, write_json
from digitlab.core.seeds import stream
from digitlab.core.settings import Proportion
from digitlab.data.dataset import Dataset, unit_scale
from digitlab.data.style import Style, style_of

MAX_CLASSES = 1000


@dataclass(frozen=True)
class SubsetSettings:
    """The keys under `tasks.<name>.subset` in params.yaml, which docs/params.md describes."""

    digits: Annotated[list[int | str], MinLen(2)] | Literal["all"] = "all"
    positive: int | str | None = None
    binarize: bool = False
    threshold: Proportion = 0.0
    max_rows: Annotated[int, Ge(2)] | None = None

    def __post_init__(self) -> None:
        if self.digits == "all":
            return
        names = [str(digit) for digit in self.digits]
        if len(set(names)) < len(names):
            raise DigitlabError(f"digits: {self.digits} names a class twice. List each once.")
        if self.positive is not None and str(self.positive) not in names:
            raise DigitlabError(
                f"positive: {self.positive} is not among the digits {self.digits}. "
                "Name one of them, or null for the last."
            )


@dataclass(frozen=True, eq=False)
class Subset:
    """The images of a task's classes, with what its models need to know about them."""

    data: Dataset  # not binarized: each model applies the threshold itself, and stores it
    classes: list[Any]  # the labels, sorted
    positive: int | None  # an index into `classes`, if there are two
    threshold: float | None  # pixels above it become 1 and others 0; None keeps the greys

    @property
    def targets(self) -> Array:
        """Each row's class, as an index into `classes`."""
        return np.searchsorted(self.classes, self.data.labels)

    def seen(self, rows: Array) -> Array:
        """Return these rows' images as models get them: in 0..1, and binarized at any threshold."""
        values = unit_scale(self.data.images[rows])
        return values if self.threshold is None else 1.0 * (values > np.float32(self.threshold))

    def save(self, folder: Path, rows: Array | None = None) -> None:
        """Write all images, or those of `rows`, into an existing folder."""
        self.data.save(folder, rows)
        fields = {name: value for name, value in vars(self).items() if name != "data"}
        write_json(folder / "subset.json", fields)

    @classmethod
    def open(cls, folder: Path) -> "Subset":
        return cls(Dataset.open(folder), **read_json(folder / "subset.json"))


def write_subset(dataset: Dataset, settings: SubsetSettings, seed: int, folder: Path) -> int:
    """Save a task's Subset into the folder, and return its number of rows.

    It has the dataset's rows of the classes that the settings name, in the dataset's order. With
    `max_rows`, it has a stratified sample of those rows.
    """
    present = {str(label): label for label in np.unique(dataset.labels).tolist()}

    def label_named(key: str, name: object) -> Any:
        """Find the dataset's label for a class that params.yaml names under `key`."""
        if str(name) not in present:
            raise DigitlabError(f"{key}: the data has no class {name}. {suggest(name, present)}")
        return present[str(name)]

    names = present if settings.digits == "all" else settings.digits
    listed = [label_named("digits", name) for name in names]
    if not 2 <= len(listed) <= MAX_CLASSES:
        raise DigitlabError(
            f"digits: a task takes 2 to {MAX_CLASSES} classes, and the data has {len(listed)}. "
            "Check its labels with `digitlab inspect`."
        )
    positive = (
        listed[-1] if settings.positive is None else label_named("positive", settings.positive)
    )
    classes = sorted(listed)
    rows = np.flatnonzero(np.isin(dataset.labels, listed))
    if settings.max_rows is not None:
        if settings.max_rows < len(classes):
            raise DigitlabError(f"max_rows: it must be at least {len(classes)}, one per class.")
        rows = rows[stratified_sample(dataset.labels[rows], settings.max_rows, stream(seed, "cap"))]

    if settings.binarize:
        _check_threshold(settings.threshold, style_of(dataset.images, rows))
    positive_index = classes.index(positive) if len(classes) == 2 else None
    threshold = settings.threshold if settings.binarize else None
    Subset(dataset, classes, positive_index, threshold).save(folder, rows)
    return len(rows)


def _check_threshold(threshold: float, style: Style) -> None:
    """Refuse a binarizing threshold that is so low that nearly every pixel would become 1.

    That happens if the threshold is below the paper's grey level, and is also below or only just
    above the ink's grey level.
    """
    if threshold < min(style.paper, style.ink + 0.1):
        raise DigitlabError(
            f"threshold: {threshold:g} would make nearly every pixel 1, as this data has ink of "
            f"{style.ink:g} on paper of {style.paper:g}. Try {(style.ink + style.paper) / 2:.1f}."
        )


def shuffled_classes(labels: Array, random: np.random.Generator) -> list[Array]:
    """Return an array for each class, with the positions of its rows in random order."""
    order = random.permutation(len(labels))
    order = order[np.argsort(labels[order], stable=True)]
    _, class_starts = np.unique(labels[order], return_index=True)
    return np.split(order, class_starts[1:])


def stratified_sample(labels: Array, size: int, random: np.random.Generator) -> Array:
    """Draw `size` positions in `labels`, so that each class keeps its share. They come sorted.

    Each class is shuffled, and its rows get evenly spaced ranks from 0 to 1. The rows with the
    lowest ranks are taken. With the same random state, a larger sample therefore contains a smaller
    one.
    """
    rank_in_class = np.empty(len(labels))  # from 0 to 1
    for rows in shuffled_classes(labels, random):
        rank_in_class[rows] = np.arange(len(rows)) / len(rows)
    return np.sort(np.argsort(rank_in_class, stable=True)[:size])
