"""Dividing a task's rows into folds, each with rows to fit and rows to score.

A task is a choice of classes from a dataset. The split stage divides its rows once, and all of its
models share the result. Every split that is drawn at random is stratified.

An image's *original* is the first row with the same pixels, and an array called `original` has that
row's position for each row. Only originals are drawn at random. Each copy then goes where its
original went, so that the draw never holds out a copy of a training image.

With `validation`, the rows that a final score would use are *sealed*: no fold fits or scores them,
and the folds are drawn from the rest.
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

FITTED, SCORED = 1, 2  # the flags that make up a row's role in a fold
MAX_FOLDS = 1000


@dataclass(frozen=True)
class SplitSettings:
    """The keys under `tasks.<name>.split` in params.yaml, which docs/params.md describes."""

    method: Literal["holdout", "kfold", "official", "resubstitution"] = "holdout"
    folds: Annotated[int, Ge(2), Le(MAX_FOLDS)] = 10
    holdout: Annotated[float, Gt(0), Lt(1)] = 0.3
    repeats: Annotated[int, Ge(1), Le(MAX_FOLDS)] = 1
    validation: bool = False
    order: Literal["file", "by_class", "shuffled"] = "file"
    train_size: Annotated[int, Ge(2)] | None = None

    def __post_init__(self) -> None:
        if self.method == "kfold" and self.folds * self.repeats > MAX_FOLDS:
            raise DigitlabError(f"repeats: folds times repeats may be at most {MAX_FOLDS}.")
        if self.method == "resubstitution" and self.validation:
            raise DigitlabError("validation: resubstitution holds no rows out. Use holdout.")
        is_fixed = self.method in ("official", "resubstitution") and not self.validation
        if is_fixed and self.repeats > 1:
            raise DigitlabError(
                f"repeats: method {self.method} has one split. Set it to 1, and sweep the seed."
            )

    def describe(self) -> str:
        """Name the method for tables and reports, as in "10-fold" or "3 x 30% holdout"."""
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
    """The folds of a task, as the split stage saves them. Its length is the number of folds."""

    roles: Array  # (folds, rows): FITTED, SCORED, both or neither
    order: Array  # all rows, in the order that learners get them
    description: str
    scored_on: str  # test, validation or training
    fingerprint: str  # a hash of the data, and of which rows each fold scores
    sealed: str | None = None  # a hash of the sealed images, if validation is on
    copies: int = 0  # how many rows repeat another, after any binarizing
    copies_across: int = 0  # how many official test images are in the training part too
    reserved: Array | None = None  # marks the rows never fitted: sealed or official test rows

    def __len__(self) -> int:
        return len(self.roles)

    @property
    def identity(self) -> str:
        """A hash of which rows each fold scores, and of which it fits and in what order."""
        return digest(self.fingerprint, self.roles, self.order)

    def divides(self, data: Dataset) -> bool:
        """Whether this split was drawn from exactly this data."""
        return self.fingerprint == _fingerprint(data, self.roles)

    def fitted(self, fold: int) -> Array:
        """Return the rows that a fold trains on, in the order that learners get them."""
        is_fitted = (self.roles[fold, self.order] & FITTED) > 0
        return np.asarray(self.order[is_fitted])

    def scored(self, fold: int) -> Array:
        """Return the rows that a fold is scored on."""
        return np.flatnonzero(self.roles[fold] & SCORED)

    def usable(self) -> Array:
        """Return the rows for a fit on all training data, in the order that learners get them.

        These are all rows except the reserved ones, which are the sealed or official test rows.
        """
        return self.order if self.reserved is None else self.order[~self.reserved[self.order]]

    def save(self, folder: Path) -> None:
        """Write the fields that are arrays to folds.npz, and the other fields to split.json."""
        fields = vars(self)
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        others = {name: value for name, value in fields.items() if name not in arrays}
        write_arrays(folder / "folds.npz", arrays)
        write_json(folder / "split.json", others)

    @classmethod
    def open(cls, folder: Path) -> "Split":
        return cls(**read_json(folder / "split.json") | read_arrays(folder / "folds.npz"))


def split(
    data: Dataset, settings: SplitSettings, seed: int, threshold: float | None = None
) -> Split:
    """Draw a task's folds, as the settings say.

    With a `threshold`, two images count as copies if they are equal after binarizing.
    """
    labels = data.labels
    original = originals(data.images, threshold=threshold)
    reserved = _reserved(data, original, settings, seed)
    folds: list[Array] = []
    for fitted, scored in _folds(labels, original, reserved, settings, seed):
        if settings.train_size is not None:
            random = stream(seed, "train_size", len(folds))
            fitted = fitted[stratified_sample(labels[fitted], settings.train_size, random)]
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

    scored_on = "training" if settings.method == "resubstitution" else "test"
    sealed = None
    if settings.validation:
        scored_on = "validation"
        sealed = digest(image_hashes(data.images, np.flatnonzero(reserved), None), labels[reserved])
    copies, copies_across = count_copies(original, data.is_test)
    return Split(
        roles=np.array(folds),
        order=order,
        description=settings.describe(),
        scored_on=scored_on,
        fingerprint=_fingerprint(data, np.array(folds)),
        sealed=sealed,
        copies=copies,
        copies_across=copies_across,
        reserved=reserved,
    )


def _fingerprint(data: Dataset, roles: Array) -> str:
    """Hash the images, the labels, and which rows each fold scores."""
    return digest(data.images, data.labels, roles & SCORED)


def _reserved(data: Dataset, original: Array, settings: SplitSettings, seed: int) -> Array:
    """Return a mask of the rows that no fold may fit.

    Some datasets come with a test part, as MNIST does. The mask marks these rows:

        method          without validation    with validation (the rows are then called sealed)
        "official"      the test part         the test part and its copies
        any other       none                  the test part, its copies, and a random holdout
    """
    official = settings.method == "official"
    if official and (data.is_test.all() or not data.is_test.any()):
        raise DigitlabError(
            "method: this data has no official training and test parts. Use holdout or kfold."
        )
    if not settings.validation:
        return data.is_test & official
    sealed = np.isin(original, original[data.is_test])
    if not official:
        # The first holdout of a split without validation uses this same random stream.
        sealed |= _holdout(data.labels, original, settings.holdout, stream(seed, "split", 0))
    _require_classes(data.labels, np.flatnonzero(~sealed), "validation")
    return sealed


def _require_classes(labels: Array, rows: Array, key: str) -> None:
    """Raise an error unless `rows` include every class. Its message names the params key `key`."""
    missing = np.setdiff1d(labels, labels[rows])
    if len(missing):
        raise DigitlabError(
            f"{key}: no row of class {missing[0]} is left to train on. "
            "Change this key, or leave that class out of subset.digits."
        )


def _folds(
    labels: Array, original: Array, reserved: Array, settings: SplitSettings, seed: int
) -> Iterator[tuple[Array, Array]]:
    """Yield the rows to fit and the rows to score, for each fold of each repeat."""
    pool = np.flatnonzero(~reserved)
    if settings.method in ("official", "resubstitution") and not settings.validation:
        yield pool, np.flatnonzero(reserved)
        return
    # From here on, `labels` and `original` cover only the pool, and use positions within it.
    labels = labels[pool]
    original = np.searchsorted(pool, original[pool])
    for repeat in range(settings.repeats):
        random = stream(seed, "validation" if settings.validation else "split", repeat)
        if settings.method == "kfold":
            fold_of_row = _assign_folds(labels, original, settings.folds, random)
            for fold in range(settings.folds):
                yield pool[fold_of_row != fold], pool[fold_of_row == fold]
        else:
            held = _holdout(labels, original, settings.holdout, random)
            yield pool[~held], pool[held]


def _distinct_rows(labels: Array, original: Array, random: np.random.Generator) -> dict[Any, Array]:
    """Map each class to its rows that are not copies, in random order."""
    is_original = original == np.arange(len(original))
    rows_by_class = shuffled_classes(labels, random)
    return {labels[rows[0]]: rows[is_original[rows]] for rows in rows_by_class}


def _holdout(labels: Array, original: Array, fraction: float, random: np.random.Generator) -> Array:
    """Return a mask of rows to hold out: a random `fraction` of each class's distinct images.

    The count is rounded down. Every copy of a held-out image is held out too.
    """
    held = np.zeros(len(labels), bool)
    for label, rows in _distinct_rows(labels, original, random).items():
        count = int(Fraction(str(fraction)) * len(rows))  # in floats, 0.29 x 100 is below 29
        if count == 0:
            raise DigitlabError(
                f"holdout: {fraction} of the {len(rows)} distinct images of class {label} is no "
                "image at all. Raise it, or leave that class out of subset.digits."
            )
        held[rows[:count]] = True
    return held[original]


def _assign_folds(labels: Array, original: Array, folds: int, random: np.random.Generator) -> Array:
    """Return each row's fold number.

    The distinct images are dealt out to the folds like cards, one class after another, which keeps
    the folds stratified. A copy gets the fold of its original.
    """
    classes = _distinct_rows(labels, original, random)
    rarest = min(classes, key=lambda label: len(classes[label]))
    if len(classes[rarest]) < folds:
        raise DigitlabError(
            f"folds: {folds} folds need {folds} distinct images of each class, and class {rarest} "
            f"has {len(classes[rarest])}. Use fewer folds, or take it out of subset.digits."
        )
    distinct_rows = np.concatenate(list(classes.values()))
    fold_of_row = np.empty(len(labels), int)
    fold_of_row[distinct_rows] = np.arange(len(distinct_rows)) % folds
    return fold_of_row[original]
