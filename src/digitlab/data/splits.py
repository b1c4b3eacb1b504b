"""Dividing a task's rows into folds. Every split is stratified, and all models share it.

What is drawn is distinct images: a copy goes wherever its original goes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Gt, Le, Lt

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array, digest, read_arrays, read_json, write_arrays, write_json
from digitlab.core.seeds import stream
from digitlab.data.copies import count_copies, image_hashes, originals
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
    sealed: str | None = None  # likewise for the images that validation seals, if it is on
    copies: int = 0  # rows that repeat another, as the models see them
    copies_across: int = 0  # rows of the official test part that the training part has too
    reserved: Array | None = None  # the sealed rows, or the test part that `official` scores

    def __len__(self) -> int:
        return len(self.roles)

    @property
    def identity(self) -> str:
        """The same in two splits only if they also fit the same rows, in the same order."""
        return digest(self.fingerprint, self.roles, self.order)

    def divides(self, data: Dataset) -> bool:
        """False if the subset has changed since this was drawn."""
        return self.fingerprint == _fingerprint(data, self.roles)

    def fitted(self, fold: int) -> Array:
        return self.order[self.roles[fold, self.order] & FITTED > 0]  # type: ignore[no-any-return]

    def scored(self, fold: int) -> Array:
        return np.flatnonzero(self.roles[fold] & SCORED)

    def usable(self) -> Array:
        """All the rows that a model to ship may learn from, in the order that learners get them."""
        return self.order if self.reserved is None else self.order[~self.reserved[self.order]]

    def save(self, folder: Path) -> None:
        arrays = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        write_arrays(folder / "folds.npz", arrays)
        write_json(folder / "split.json", {k: v for k, v in vars(self).items() if k not in arrays})

    @classmethod
    def open(cls, folder: Path) -> "Split":
        return cls(**read_json(folder / "split.json") | read_arrays(folder / "folds.npz"))


def split(
    data: Dataset, settings: SplitSettings, seed: int, threshold: float | None = None
) -> Split:
    """With a `threshold`, images are copies if they are the same once binarized."""
    labels, original = data.labels, originals(data.images, threshold=threshold)
    reserved = _reserved(data, original, settings, seed)
    folds: list[Array] = []
    for fitted, scored in _folds(labels, original, reserved, settings, seed):
        if settings.train_size is not None:
            sample = stream(seed, "train_size", len(folds))
            fitted = fitted[stratified_sample(labels[fitted], settings.train_size, sample)]
        _require_classes(labels, fitted, "method" if settings.train_size is None else "train_size")
        roles = np.zeros(len(labels), np.uint8)
        roles[fitted] |= FITTED
        roles[fitted if settings.method == "resubstitution" else scored] |= SCORED
        folds.append(roles)

    order = np.arange(len(labels))
    if settings.order == "by_class":
        order = np.argsort(labels, stable=True)
    elif settings.order == "shuffled":
        order = stream(seed, "order").permutation(order)
    scored_on, sealed = "training" if settings.method == "resubstitution" else "test", None
    if settings.validation:
        scored_on = "validation"
        sealed = digest(image_hashes(data.images, np.flatnonzero(reserved), None), labels[reserved])
    return Split(
        np.array(folds),
        order,
        settings.describe(),
        scored_on,
        _fingerprint(data, np.array(folds)),
        sealed,
        *count_copies(original, data.is_test),
        reserved,
    )


def _fingerprint(data: Dataset, roles: Array) -> str:
    return digest(data.images, data.labels, roles & SCORED)


def _reserved(data: Dataset, original: Array, settings: SplitSettings, seed: int) -> Array:
    """Mark the rows that no fold may fit. Validation seals all that a final score could use."""
    official = settings.method == "official"
    if official and (data.is_test.all() or not data.is_test.any()):
        raise DigitlabError(
            "method: this data has no official training and test parts. Use holdout or kfold."
        )
    if not settings.validation:
        return data.is_test & official
    sealed = np.isin(original, original[data.is_test])
    if not official:  # the very rows that a single holdout would score
        sealed |= _holdout(data.labels, original, settings.holdout, stream(seed, "split", 0))
    _require_classes(data.labels, np.flatnonzero(~sealed), "validation")
    return sealed


def _require_classes(labels: Array, rows: Array, key: str) -> None:
    if len(missing := np.setdiff1d(labels, labels[rows])):
        raise DigitlabError(
            f"{key}: no row of class {missing[0]} is left to train on. "
            "Change this key, or leave that class out of subset.digits."
        )


def _folds(
    labels: Array, original: Array, reserved: Array, settings: SplitSettings, seed: int
) -> Iterator[tuple[Array, Array]]:
    """The rows to fit and the rows to score, for each fold."""
    pool = np.flatnonzero(~reserved)
    if settings.method in ("official", "resubstitution") and not settings.validation:
        yield pool, np.flatnonzero(reserved)
        return
    labels, original = labels[pool], np.searchsorted(pool, original[pool])
    for repeat in range(settings.repeats):
        random = stream(seed, "validation" if settings.validation else "split", repeat)
        if settings.method == "kfold":
            numbers = _fold_numbers(labels, original, settings.folds, random)
            yield from ((pool[numbers != k], pool[numbers == k]) for k in range(settings.folds))
        else:
            held = _holdout(labels, original, settings.holdout, random)
            yield pool[~held], pool[held]


def _distinct(labels: Array, original: Array, random: np.random.Generator) -> dict[Any, Array]:
    """For each class, its rows that are no copies, in random order."""
    classes = shuffled_classes(labels, random)
    return {labels[rows[0]]: rows[original[rows] == rows] for rows in classes}


def _holdout(labels: Array, original: Array, share: float, random: np.random.Generator) -> Array:
    """Mark floor(share x size) distinct rows of each class, and their copies."""
    held = np.zeros(len(labels), bool)
    for label, rows in _distinct(labels, original, random).items():
        count = int(Fraction(str(share)) * len(rows))  # in floats, 0.29 x 100 is below 29
        if count == 0:
            raise DigitlabError(
                f"holdout: {share} of the {len(rows)} distinct images of class {label} is no "
                "image at all. Raise it, or leave that class out of subset.digits."
            )
        held[rows[:count]] = True
    return held[original]


def _fold_numbers(labels: Array, original: Array, folds: int, random: np.random.Generator) -> Array:
    """Deal the classes out to the folds, like cards."""
    classes = _distinct(labels, original, random)
    rarest = min(classes, key=lambda label: len(classes[label]))
    if len(classes[rarest]) < folds:
        raise DigitlabError(
            f"folds: {folds} folds need {folds} distinct images of each class, and class {rarest} "
            f"has {len(classes[rarest])}. Use fewer folds, or take it out of subset.digits."
        )
    numbers, dealt = np.empty(len(labels), int), np.concatenate(list(classes.values()))
    numbers[dealt] = np.arange(len(dealt)) % folds
    return numbers[original]
