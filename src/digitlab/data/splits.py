"""Dividing a task's rows into folds. Every split is stratified, and all models share it."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Gt, Le, Lt

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array, digest, read_arrays, read_json, write_arrays, write_json
from digitlab.core.seeds import stream
from digitlab.data.dataset import Dataset
from digitlab.data.subset import shuffled_classes, stratified_sample

FITTED, SCORED = 1, 2  # the bits of a row's role in a fold
MOST_FOLDS = 1000


@dataclass(frozen=True)
class SplitSettings:
    method: Literal["holdout", "kfold", "official", "resubstitution"] = "holdout"
    folds: Annotated[int, Ge(2), Le(MOST_FOLDS)] = 10
    holdout: Annotated[float, Gt(0), Lt(1)] = 0.3
    repeats: Annotated[int, Ge(1), Le(MOST_FOLDS)] = 1
    validation: bool = False
    order: Literal["file", "by_class", "shuffled"] = "file"
    train_size: Annotated[int, Ge(2)] | None = None

    def __post_init__(self) -> None:
        if self.method == "kfold" and self.folds * self.repeats > MOST_FOLDS:
            raise DigitlabError(f"repeats: folds times repeats may be at most {MOST_FOLDS}.")
        if self.method == "resubstitution" and self.validation:
            raise DigitlabError("validation: resubstitution holds no rows out. Use holdout.")
        fixed = self.method in ("official", "resubstitution") and not self.validation
        if fixed and self.repeats > 1:
            raise DigitlabError(
                f"repeats: method {self.method} has one split. Set it to 1, and sweep the seed."
            )

    def describe(self) -> str:
        holdout = f"{self.holdout * 100:g}% holdout"
        text = {
            "holdout": holdout,
            "kfold": f"{self.folds}-fold",
            "official": f"{holdout} of the training part" if self.validation else "official split",
            "resubstitution": "resubstitution",
        }[self.method]
        return text if self.repeats == 1 else f"{self.repeats} x {text}"


@dataclass(frozen=True, eq=False)
class Split:
    roles: Array  # (fold, row)
    order: Array  # all rows, in the order that learners get them
    description: str
    scored_on: str  # test, validation or training
    fingerprint: str  # the same in two splits only if they score the same images in each fold

    def __len__(self) -> int:
        return len(self.roles)

    def fitted(self, fold: int) -> Array:
        return self.order[self.roles[fold, self.order] & FITTED > 0]  # type: ignore[no-any-return]

    def scored(self, fold: int) -> Array:
        return np.flatnonzero(self.roles[fold] & SCORED)

    def save(self, folder: Path) -> None:
        write_arrays(folder / "folds.npz", {"roles": self.roles, "order": self.order})
        words = ("description", "scored_on", "fingerprint")
        write_json(folder / "split.json", {name: getattr(self, name) for name in words})

    @classmethod
    def open(cls, folder: Path) -> "Split":
        arrays = read_arrays(folder / "folds.npz")
        return cls(arrays["roles"], arrays["order"], **read_json(folder / "split.json"))


def split(data: Dataset, settings: SplitSettings, seed: int) -> Split:
    labels = data.labels
    folds: list[Array] = []
    for fitted, scored in _folds(data, settings, seed):
        if settings.train_size is not None:
            sample = stream(seed, "train_size", len(folds))
            fitted = fitted[stratified_sample(labels[fitted], settings.train_size, sample)]
        if len(missing := np.setdiff1d(labels, labels[fitted])):
            key = "method" if settings.train_size is None else "train_size"
            raise DigitlabError(f"{key}: no row of class {missing[0]} is left to train on.")
        roles = np.zeros(len(labels), np.uint8)
        roles[fitted] |= FITTED
        roles[fitted if settings.method == "resubstitution" else scored] |= SCORED
        folds.append(roles)

    order = np.arange(len(labels))
    if settings.order == "by_class":
        order = np.argsort(labels, stable=True)
    elif settings.order == "shuffled":
        order = stream(seed, "order").permutation(order)
    scored_on = "validation" if settings.validation else "test"
    scored_on = "training" if settings.method == "resubstitution" else scored_on
    fingerprint = digest(data.images, labels, np.array(folds) & SCORED)
    return Split(np.array(folds), order, settings.describe(), scored_on, fingerprint)


def _folds(data: Dataset, settings: SplitSettings, seed: int) -> Iterator[tuple[Array, Array]]:
    """The rows to fit and the rows to score, for each fold."""
    pool, method, purpose = np.arange(len(data)), settings.method, "split"
    if method == "resubstitution":
        yield pool, pool
        return
    if method == "official":
        if data.is_test.all() or not data.is_test.any():
            raise DigitlabError(
                "method: this data has no official training and test parts. Use holdout or kfold."
            )
        pool = pool[~data.is_test]
        if not settings.validation:
            yield pool, np.flatnonzero(data.is_test)
            return
    elif settings.validation:  # seal the very rows that a single holdout would score
        pool = pool[~_holdout(data.labels, settings.holdout, stream(seed, purpose, 0))]

    labels, purpose = data.labels[pool], "validation" if settings.validation else purpose
    for repeat in range(settings.repeats):
        random = stream(seed, purpose, repeat)
        if method == "kfold":
            numbers = _fold_numbers(labels, settings.folds, random)
            yield from ((pool[numbers != k], pool[numbers == k]) for k in range(settings.folds))
        else:
            held = _holdout(labels, settings.holdout, random)
            yield pool[~held], pool[held]


def _holdout(labels: Array, share: float, random: np.random.Generator) -> Array:
    """Mark floor(share x size) rows of each class."""
    held = np.zeros(len(labels), bool)
    for rows in shuffled_classes(labels, random):
        count = int(Fraction(str(share)) * len(rows))  # in floats, 0.29 x 100 is below 29
        if count == 0:
            raise DigitlabError(
                f"holdout: {share} of the {len(rows)} rows of class {labels[rows[0]]} is no row "
                "at all. Raise it, or leave that class out of subset.digits."
            )
        held[rows[:count]] = True
    return held


def _fold_numbers(labels: Array, folds: int, random: np.random.Generator) -> Array:
    """Deal the classes out to the folds, like cards."""
    classes = shuffled_classes(labels, random)
    if len(rarest := min(classes, key=len)) < folds:
        raise DigitlabError(
            f"folds: {folds} folds need {folds} rows of each class, and class {labels[rarest[0]]} "
            f"has {len(rarest)}. Use fewer folds, or leave that class out of subset.digits."
        )
    numbers = np.empty(len(labels), int)
    numbers[np.concatenate(classes)] = np.arange(len(labels)) % folds
    return numbers
