"""What named arrays mean, whichever format they came in: which are images, and which labels."""

import io
import math
import re
from functools import partial
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.access import File, require_room
from digitlab.readers.columns import columns_of, in_columns, is_one_image
from digitlab.readers.formats import arrays_of
from digitlab.readers.hints import Hints
from digitlab.readers.labels import LABEL_NAMES, canonical_labels
from digitlab.readers.parts import Part, split_of

_SPLIT = re.compile(r"(train|val|test)(?:ing|idation|id)?")
_IMAGE_NAMES = re.compile(r"x?|data|images?|imgs?|fea(tures)?|pixels|patterns|arr0|\d+")


def read(file: File, form: str, hints: Hints) -> list[Part]:
    """A part for each array of images."""
    arrays = arrays_of(file, form)
    if form == "Parquet" and len(arrays) > 16:  # a column for each pixel
        columns = list(arrays.values())
        sample = np.column_stack([column[:1000].astype(object) for column in columns])
        pixels, places, place = columns_of(list(arrays), iter([sample]), hints)
        values, cells = (np.transpose([columns[i] for i in each]) for each in (pixels, places))
        labels = canonical_labels(cells) if places else None
        return [Part(form, file.name, split_of(file.name), values, labels, place)]
    meanings = {name: _meaning(name) for name in arrays}
    wanted = {hints.label_column} & arrays.keys() or {*LABEL_NAMES, "arr1", "gnd"}
    label_names = {split: name for name, (split, rest) in meanings.items() if {name, rest} & wanted}
    images = [name for name, (_, rest) in meanings.items() if _IMAGE_NAMES.fullmatch(rest)]
    others = [name for name in arrays if name not in label_names.values()]
    if not images and len(others) != 1:
        raise DigitlabError(
            f"cannot tell the images among its arrays ({', '.join(arrays) or 'none'}). "
            "Name them X and y, or x_train, y_train, x_test and y_test."
        )
    parts = []
    for name in sorted(images or others):
        split, source = meanings[name][0], label_names.get(meanings[name][0])
        labels = canonical_labels(_dense(arrays[source])) if source else None
        origin = (f"{file.name}:{name}", split) if images[1:] else (file.name, split_of(file.name))
        values, labels, place = images_in(name, _dense(arrays[name]), labels, hints)
        part = Part(form, *origin, values, labels, place or f"the variable {source}", bool(source))
        for row, content in enumerate(values if values.ndim == 1 else []):
            part.pictures.append(File(file.path / str(row), "", 0, partial(io.BytesIO, content)))
        parts.append(part)
    return parts


def labels_in(file: File, form: str) -> Array:
    if len(arrays := arrays_of(file, form)) != 1:
        raise DigitlabError(f"it has {len(arrays)} arrays. Save the labels alone in this file.")
    return canonical_labels(_dense(*arrays.values()))


def images_in(
    name: str, values: Array, labels: Array | None, hints: Hints
) -> tuple[Array, Array | None, str]:
    """The images along the first axis, their labels, and where those were found if not given."""
    if values.size and type(values.flat[0]) is bytes:  # encoded pictures
        return values.ravel(), labels, "none" * (labels is None)
    if values.ndim == 4 and 1 in values.shape[1:]:  # one colour channel
        values = values.squeeze(values.shape.index(1, 1))
    if values.ndim == 1 and name == "its array":
        raise DigitlabError("it holds labels. Give the image file, or the folder with both.")
    if values.ndim > 3 or values.dtype.kind not in "biuf" or not values.size:
        raise DigitlabError(
            f"{name} is {values.dtype} of shape {values.shape}. Save grey images as numbers, "
            "of shape (images, pixels) or (images, height, width)."
        )
    values, digit = np.atleast_2d(values), _meaning(name)[1]
    first, second, last = *values.shape[:2], values.shape[-1]
    turned = np.moveaxis(values, -1, 0)  # MATLAB users often count along the last axis
    if labels is not None:
        return turned if first != len(labels) == last else values, labels, ""
    if values.ndim == 2:
        values = turned if in_columns(first, last, hints, bare=digit.isdecimal()) else values
    elif last == 10 != second and first >= 64 and is_one_image(first, hints):  # 256 x N x 10
        return values.T.reshape(-1, first), np.arange(10).repeat(second), "the last axis"
    elif first == second != last or (first, second) == hints.shape:
        values = turned
    if digit.isdecimal():  # train0 ... test9
        return values, np.full(len(values), int(digit)), "the names of the variables"
    if values.ndim == 3:
        return values, None, "none"
    samples = (values[start : start + 1000] for start in range(0, len(values), 1000))
    pixels, places, place = columns_of([], samples, hints)
    labels = canonical_labels(values[:, places]) if places else None
    return values[:, pixels[0] : pixels[-1] + 1], labels, place


def _dense(values: Any) -> Array:
    """One array, of a sparse one, or of cells or lists that hold arrays."""
    if hasattr(values, "toarray"):
        require_room(math.prod(values.shape) * values.dtype.itemsize)
        values.check_format()  # or a wrong index would crash the process
        values = values.toarray()
    while values.size and isinstance(values.flat[0], np.ndarray):
        values = np.stack(list(values.flat)).reshape(*values.shape, -1)
    return np.asarray(values)


def _meaning(name: str) -> tuple[str, str]:
    """The split and the rest: ("train", "x") for x_train, trainX and mnist/train/x."""
    split = _SPLIT.search(name.lower())
    rest = _SPLIT.sub("", name.lower()).rstrip("/").rpartition("/")[2]
    return split[1] if split else "", rest.replace("_", "")
