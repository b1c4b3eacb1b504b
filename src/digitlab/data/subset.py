"""A task's data: some classes of a dataset, how to read their pixels, and which is positive."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, MinLen

from digitlab.core.errors import DigitlabError, suggest
from digitlab.core.files import Array, read_json, write_json
from digitlab.core.seeds import stream
from digitlab.core.settings import Share
from digitlab.data.dataset import Dataset, unit_scale
from digitlab.data.style import Style, style_of

MOST_CLASSES = 1000


@dataclass(frozen=True)
class SubsetSettings:
    digits: Annotated[list[int | str], MinLen(2)] | Literal["all"] = "all"
    positive: int | str | None = None
    binarize: bool = False
    threshold: Share = 0.0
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
    data: Dataset  # its pixels are raw: each model applies the threshold, and keeps it
    classes: list[Any]
    positive: int | None  # an index into `classes`, if there are two
    threshold: float | None

    @property
    def targets(self) -> Array:
        """Each row's index into `classes`."""
        return np.searchsorted(self.classes, self.data.labels)

    def seen(self, rows: Array) -> Array:
        """These images as the models get them, in 0..1."""
        values = unit_scale(self.data.images[rows])
        return values if self.threshold is None else 1.0 * (values > np.float32(self.threshold))

    def save(self, folder: Path, rows: Array | None = None) -> None:
        self.data.save(folder, rows)
        write_json(folder / "subset.json", {k: v for k, v in vars(self).items() if k != "data"})

    @classmethod
    def open(cls, folder: Path) -> "Subset":
        return cls(Dataset.open(folder), **read_json(folder / "subset.json"))


def write_subset(dataset: Dataset, settings: SubsetSettings, seed: int, folder: Path) -> int:
    """Write the chosen rows, in file order, and return how many there are."""
    present = {str(label): label for label in np.unique(dataset.labels).tolist()}

    def find(key: str, name: object) -> Any:
        if str(name) not in present:
            raise DigitlabError(f"{key}: the data has no class {name}. {suggest(name, present)}")
        return present[str(name)]

    listed = [find("digits", d) for d in (present if settings.digits == "all" else settings.digits)]
    if not 2 <= len(listed) <= MOST_CLASSES:
        raise DigitlabError(
            f"digits: a task takes 2 to {MOST_CLASSES} classes, and the data has {len(listed)}. "
            "Check its labels with `digitlab inspect`."
        )
    positive = listed[-1] if settings.positive is None else find("positive", settings.positive)
    classes, rows = sorted(listed), np.flatnonzero(np.isin(dataset.labels, listed))
    if settings.max_rows is not None:
        if settings.max_rows < len(classes):
            raise DigitlabError(f"max_rows: it must be at least {len(classes)}, one per class.")
        rows = rows[stratified_sample(dataset.labels[rows], settings.max_rows, stream(seed, "cap"))]

    if settings.binarize:
        _check_threshold(settings.threshold, style_of(dataset.images, rows))
    index = classes.index(positive) if len(classes) == 2 else None
    threshold = settings.threshold if settings.binarize else None
    Subset(dataset, classes, index, threshold).save(folder, rows)
    return len(rows)


def _check_threshold(threshold: float, style: Style) -> None:
    if threshold < min(style.paper, style.ink + 0.1):
        raise DigitlabError(
            f"threshold: {threshold:g} would make nearly every pixel 1, as this data has ink of "
            f"{style.ink:g} on paper of {style.paper:g}. Try {(style.ink + style.paper) / 2:.1f}."
        )


def shuffled_classes(labels: Array, random: np.random.Generator) -> list[Array]:
    """For each class, the positions of its rows in random order."""
    order = random.permutation(len(labels))
    order = order[np.argsort(labels[order], stable=True)]
    return np.split(order, np.unique(labels[order], return_index=True)[1][1:])


def stratified_sample(labels: Array, size: int, random: np.random.Generator) -> Array:
    """Sorted positions that keep the classes' shares. A larger sample contains a smaller one."""
    turn = np.empty(len(labels))
    for rows in shuffled_classes(labels, random):
        turn[rows] = np.arange(len(rows)) / len(rows)
    return np.sort(np.argsort(turn, stable=True)[:size])
