"""Named arrays, as MAT and NumPy files hold them: which are images, and which their labels."""

import re
from collections.abc import Callable

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.blocks import blocks_of
from digitlab.readers.hints import Hints
from digitlab.readers.labels import (
    END_COLUMNS,
    LABEL_NAMES,
    canonical_labels,
    is_one_image,
    label_column,
)
from digitlab.readers.parts import Part

Loaders = dict[str, Callable[[], Array]]  # by name: only the arrays that are needed get loaded

_SPLITS = ["", "train", "val", "test"]
_SPLIT = re.compile(r"(train|val|test)(?:ing|idation|id)?")
_IMAGE_NAMES = {"", "x", "data", "images", "image", "imgs", "features", "pixels", "arr0"}


def parts_of(form: str, file_name: str, arrays: Loaders, hints: Hints) -> list[Part]:
    """A part for each variable of images."""
    meanings = {name: _meaning(name) for name in arrays}
    label_names = {
        split: name for name, (split, rest) in meanings.items() if rest in {*LABEL_NAMES, "arr1"}
    }
    images = [n for n, (_, rest) in meanings.items() if rest in _IMAGE_NAMES or rest.isdecimal()]
    others = [name for name in arrays if name not in label_names.values()]
    if not images and len(others) != 1:
        raise DigitlabError(
            f"cannot tell the images among its arrays ({', '.join(arrays) or 'none'}). "
            "Name them X and y, or x_train, y_train, x_test and y_test."
        )
    parts = []
    for name in sorted(images or others, key=lambda name: (_SPLITS.index(meanings[name][0]), name)):
        split, rest = meanings[name]
        values, labels_apart = arrays[name](), split in label_names
        labels = _label_vector(arrays[label_names[split]]()) if labels_apart else None
        values = _stacked(name, values, labels, hints)
        place = f"the variable {label_names[split]}" if labels_apart else "none"
        if labels is None and rest.isdecimal():  # train0 ... test9
            labels, place = np.full(len(values), rest), "the names of the variables"
        elif labels is None and values.ndim == 2:
            values, labels, place = _take_label_column(values, hints)
        labels = None if labels is None else canonical_labels(labels)
        origin = f"{file_name}:{name}" if len(images) > 1 else file_name
        blocks = list(blocks_of(values))
        parts.append(Part(form, origin, blocks, labels, place, split == "test", labels_apart))
    return parts


def only_labels(arrays: Loaders) -> Array:
    """The content of a file of labels."""
    if len(arrays) != 1:
        raise DigitlabError(f"it has {len(arrays)} arrays. Save the labels alone in this file.")
    [load] = arrays.values()
    return _label_vector(load())


def _label_vector(labels: Array) -> Array:
    """Labels from a row, a column or one-hot rows."""
    if labels.dtype.kind in "biufSUO" and labels.size == max(labels.shape, default=1):
        return labels.ravel()
    one_hot = labels.ndim == 2 and labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all()
    if one_hot and labels.size and (labels.sum(axis=1) == 1).all():
        return np.asarray(labels.argmax(axis=1))
    raise DigitlabError(
        f"its labels are {labels.dtype} of shape {labels.shape}. "
        "Save them as a vector of numbers or texts."
    )


def _meaning(name: str) -> tuple[str, str]:
    """The split and the rest: ("train", "x") for x_train, Xtrain and trainX."""
    split = _SPLIT.search(name.lower())
    return split[1] if split else "", _SPLIT.sub("", name.lower()).replace("_", "")


def _stacked(name: str, values: Array, labels: Array | None, hints: Hints) -> Array:
    """(n, columns) or (n, height, width), though MATLAB users often count along the last axis."""
    if values.ndim == 4 and 1 in values.shape[1:]:  # one colour channel
        values = values.squeeze(values.shape.index(1, 1))
    if values.ndim not in (2, 3) or values.dtype.kind not in "biuf" or not values.size:
        raise DigitlabError(
            f"{name} is {values.dtype} of shape {values.shape}. Save grey images as numbers, "
            "of shape (images, pixels) or (images, height, width)."
        )
    first, last = values.shape[0], values.shape[-1]
    if labels is not None:
        along_last = first != len(labels) == last
    elif values.ndim == 3:
        along_last = first == values.shape[1] != last or values.shape[:2] == hints.shape
    else:
        is_row = is_one_image(last, hints) or is_one_image(last - 1, hints)
        # 784 x 10,000 is more likely many small images than a few of 100 x 100.
        along_last = first in (400, 784) and (not is_row or last > 64 * 64 + 1) and not hints.shape
    return np.moveaxis(values, -1, 0) if along_last else values


def _take_label_column(table: Array, hints: Hints) -> tuple[Array, Array | None, str]:
    ends = [table.take(END_COLUMNS, axis=1, mode="wrap").astype(float)]
    column, place = label_column(table.shape[1], [], ends, hints)
    if column is None:
        return table, None, place
    return table[:, 1:] if column == 0 else table[:, :-1], table[:, column], place
