"""Finding the images and the labels among the named arrays of a binary or LIBSVM file.

`formats` loads the arrays. Their names usually tell what they hold, as x_train and y_train do.
Otherwise images and labels are matched by their lengths. A name's *stem* is what remains without
its split, such as the x of x_train. docs/data.md lists the layouts under "Named arrays".
"""

import io
import math
import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.access import File, require_bytes
from digitlab.readers.columns import column_roles, numbered_series
from digitlab.readers.formats import UNNAMED, arrays_of
from digitlab.readers.hints import Hints
from digitlab.readers.image_shapes import images_are_columns, spare_columns
from digitlab.readers.label_values import FEW_CLASSES, LABEL_NAMES, canonical_labels
from digitlab.readers.parts import Part, split_of

# A split's word anywhere in a name, or its abbreviation: Xtr, te_labels, trX.
_SPLIT_WORD = re.compile(
    r"(train|val|test)(?:ing|idation|id)?|(?:(?<![a-z])|(?<=^[a-z]))(trn?|te|tst)(?=[xy]?(\b|_))"
)
_ABBREVIATIONS = {"tr": "train", "trn": "train", "te": "test", "tst": "test"}
_IMAGE_NAMES = re.compile(r"x?|data|images?|imgs?|fea(tures)?|pixels|patterns|arr0|\d+")
_LABEL_NAMES = {*LABEL_NAMES, "arr1", "gnd"}  # numpy.savez calls its arguments arr_0 and arr_1
_MOST_OTHER_COLUMNS = 16  # a Parquet file with more columns has one for each pixel
_MIN_PIXELS = 64  # a shorter axis is not taken for an unrolled image
_NUMERIC_KINDS = "biuf"  # NumPy's dtype kinds: bool, signed and unsigned integer, float
Arrays = dict[str, Any]  # by name; an array may be sparse


class LabelledImages(NamedTuple):
    """The images of one array, counted along the first axis, and any labels."""

    images: Array
    labels: Array | None
    label_place: str  # where the labels were found, in words for `inspect`


def read(file: File, file_format: str, hints: Hints) -> list[Part]:
    """Return a Part, which holds images and any labels, for each array of images in a file."""
    arrays = arrays_of(file, file_format, hints)
    if file_format == "Parquet" and len(arrays) > _MOST_OTHER_COLUMNS:
        pixel_columns = np.take(list(arrays), numbered_series(list(arrays)))
        arrays["pixels"] = np.transpose([arrays.pop(name) for name in pixel_columns])

    pairs = _pair_images_with_labels(arrays, hints)
    parts = []
    for name, label_name in sorted(pairs.items()):
        values = _with_channels_last(name, _dense(arrays[name]))
        labels = _labels_of(arrays[label_name]) if label_name else None
        if labels is None:
            content = find_labels(name, values, hints)
        else:
            images = _samples_first(values, len(labels))
            content = LabelledImages(images, labels, f"the variable {label_name}")
        part = Part(
            format=file_format,
            name=f"{file.name}:{name}" if len(pairs) > 1 else file.name,
            split=_parse_name(name).split if len(pairs) > 1 else split_of(file.name),
            images=content.images,
            labels=content.labels,
            label_place=content.label_place,
            labels_apart=labels is not None and file_format != "Parquet",
        )
        if part.images.ndim == 1:  # each element is the bytes of a picture file
            for row, encoded in enumerate(part.images):
                part.pictures.append(
                    File(file.path / str(row), "", 0, partial(io.BytesIO, encoded))
                )
        parts.append(part)
    return parts


def read_labels(file: File, file_format: str) -> Array:
    """Read a file that holds nothing but labels."""
    arrays = arrays_of(file, file_format, Hints())
    if len(arrays) != 1:
        raise DigitlabError(f"it has {len(arrays)} arrays. Save the labels alone in this file.")
    return canonical_labels(_dense(*arrays.values()))


def find_labels(name: str, values: Array, hints: Hints) -> LabelledImages:
    """Find the labels of an array of images that has no separate array of labels.

    The label may be in the array's name: train7 holds images of 7. An array of shape (pixels, n,
    10) holds n images of each digit. A matrix may have the labels in one of its columns or rows.
    The images are returned along the first axis, and the labels are None if none were found.
    """
    if values.ndim == 1:  # encoded pictures
        return LabelledImages(values, None, "none")
    stem = _parse_name(name).stem
    is_one_class = stem.isdecimal()
    if values.ndim == 2:
        if images_are_columns(len(values), values.shape[1], hints, only_pixels=is_one_class):
            values = values.T
    else:
        first, second, third = values.shape[:3]
        starts_with_pixels = first >= _MIN_PIXELS and not spare_columns(first, hints)
        ends_with_digits = third == 10 and second != 10
        if values.ndim == 3 and starts_with_pixels and ends_with_digits:
            labels = np.arange(10).repeat(second)
            return LabelledImages(values.T.reshape(-1, first), labels, "the last axis")
        starts_with_square = first == second and second != third
        if starts_with_square or (first, second) == hints.shape:  # height x width x n
            values = np.moveaxis(values, 2, 0)

    if is_one_class:
        return LabelledImages(values, np.full(len(values), int(stem)), "the names of the variables")
    if values.ndim > 2:
        return LabelledImages(values, None, "none")
    batches = (values[start : start + 1000] for start in range(0, len(values), 1000))
    roles = column_roles([], batches, hints)
    images = values[:, roles.pixels[0] : roles.pixels[-1] + 1]
    column_labels = canonical_labels(values[:, roles.labels]) if roles.labels else None
    return LabelledImages(images, column_labels, roles.label_place)


class _ArrayName(NamedTuple):
    """The pieces of an array's name. x_train, Xtr and train/x all have split train and stem x."""

    split: str  # train, val, test or ""
    stem: str
    is_abbreviated: bool  # whether the split is written as tr or te


def _parse_name(name: str) -> _ArrayName:
    """Divide an array's name into its split and its stem: X_test gives "test" and "x"."""
    word = _SPLIT_WORD.search(name.lower())
    split = (word[1] or _ABBREVIATIONS[word[2]]) if word else ""
    stem = _SPLIT_WORD.sub("", name.lower()).rstrip("/").rpartition("/")[2]
    return _ArrayName(split, stem.replace("_", ""), is_abbreviated=bool(word and word[2]))


def _pair_images_with_labels(arrays: Arrays, hints: Hints) -> dict[str, str | None]:
    """Map the name of each array of images to the name of its array of labels, or to None.

    Arrays are recognised by their stems and paired by their split, as x_train is with y_train. If
    that gives no pair, they are paired by their lengths.
    """
    parsed = {name: _parse_name(name) for name in arrays}
    image_names = [name for name in arrays if _IMAGE_NAMES.fullmatch(parsed[name].stem)]
    # Abbreviated names count only if there are no others. In a file that has X, an array Xtr
    # usually repeats some rows of X, and an array called tr need not hold images at all.
    image_names = [name for name in image_names if not parsed[name].is_abbreviated] or image_names
    # If there are images at the top level of the file, nested arrays such as info/x are ignored.
    if any("/" not in name for name in image_names):
        parsed = {name: parsed[name] for name in arrays if "/" not in name}
        image_names = [name for name in image_names if name in parsed]
    wanted = {hints.label_column} if hints.label_column in arrays else _LABEL_NAMES
    labels_by_split = {
        split: name for name, (split, stem, _) in parsed.items() if {name, stem} & wanted
    }
    others = [name for name in parsed if name not in labels_by_split.values()]
    if not image_names and len(others) == 1:
        image_names = others

    pairs = {name: labels_by_split.get(parsed[name].split) for name in image_names}
    is_by_class = any(parsed[name].stem.isdecimal() for name in image_names)
    if not any(pairs.values()) and not is_by_class and hints.label_column != "none":
        label_names = list(labels_by_split.values()) or list(parsed)
        pairs |= _pair_by_length(arrays, image_names or others, label_names, hints)
    if not pairs:
        raise DigitlabError(
            f"cannot tell the images among its arrays ({', '.join(arrays) or 'none'}). "
            "Name them X and y, or x_train, y_train, x_test and y_test, "
            "or set label_column to the array of labels."
        )
    return pairs


def _pair_by_length(
    arrays: Arrays, image_names: list[str], label_names: list[str], hints: Hints
) -> dict[str, str | None]:
    """Pair each array of images with the vector of labels that has one label for each image.

    If several vectors have the right length, the vector whose name has the same split is taken. If
    the pairing is still ambiguous, or no vector fits any array, the result is empty.
    """
    lengths = {name: _label_count(arrays[name]) for name in label_names}
    pairs: dict[str, str | None] = {}
    for name in image_names:
        looks_like_labels = bool(lengths.get(name))
        counts = set() if looks_like_labels else _possible_image_counts(arrays[name], hints)
        split = _parse_name(name).split
        fitting = [vector for vector, length in lengths.items() if length in counts]
        fitting = [vector for vector in fitting if _parse_name(vector).split == split] or fitting
        if len(fitting) > 1 or (fitting and fitting[0] in pairs.values()):
            return {}
        if fitting:
            pairs[name] = fitting[0]
        elif counts and split:  # keep it, so that `assembly` reports its missing labels
            pairs[name] = None
    return pairs if any(pairs.values()) else {}


def _label_count(values: Any) -> int:
    """Count the labels in an array, or return 0 if it does not look like class labels."""
    if values.ndim > 2 or (values.ndim == 2 and min(values.shape) > FEW_CLASSES):
        return 0
    if _holds_image_objects(values):
        return 0
    try:
        labels = canonical_labels(_dense(values))
    except ValueError:
        return 0
    # `canonical_labels` turns floats into text if any of them is not a whole number.
    has_fractions = values.dtype.kind == "f" and labels.dtype.kind == "U"
    are_identifiers = len(np.unique(labels)) > max(FEW_CLASSES, len(labels) / 2)
    return 0 if has_fractions or are_identifiers or len(labels) < 2 else len(labels)


def _possible_image_counts(values: Any, hints: Hints) -> set[int]:
    """Return the numbers of images that an array could hold, or an empty set if it holds none.

    The images may be counted along the first axis or along the last, so there can be two answers.
    An answer is ruled out for a matrix if each image would have 1 or 10 values to spare. Those
    values would be a label or one-hot labels, and the matrix would then need no separate vector of
    labels.
    """
    if _holds_image_objects(values):
        return {len(values)}
    if values.ndim < 2 or min(values.shape) < 1 or values.dtype.kind not in _NUMERIC_KINDS:
        return set()
    first, last = values.shape[0], values.shape[-1]
    if values.ndim > 2:
        return {first, last}
    readings = (first, last), (last, first)
    return {count for count, size in readings if spare_columns(size, hints) not in (1, 10)}


def _holds_image_objects(values: Any) -> bool:
    """Whether this is an array of Python objects, each of which is a whole image.

    Such an object is the bytes of a picture file, or a MATLAB cell or a list with several numbers.
    """
    if values.dtype != object or not values.size:
        return False
    element = values.flat[0]
    return np.size(element) > 1 or (isinstance(element, bytes) and not element.isascii())


def _labels_of(values: Any) -> Array | None:
    """Return an array's labels, or None if none is filled in, as in Hugging Face's test parts."""
    values = _dense(values)
    if values.dtype == object and all(label is None for label in values.flat):
        return None
    return canonical_labels(values)


def _dense(values: Any) -> Array:
    """Convert a sparse matrix, or an object array whose elements are arrays, to a plain array."""
    if hasattr(values, "toarray"):
        require_bytes(math.prod(values.shape) * values.dtype.itemsize)
        values.check_format()  # `toarray` would crash the process on an index out of range
        values = values.toarray()
    while values.size and isinstance(values.flat[0], np.ndarray):
        stacked = np.stack(list(values.flat))
        values = stacked.reshape(*values.shape, *stacked.shape[1:])
    return np.asarray(values)


def _with_channels_last(name: str, values: Array) -> Array:
    """Check that an array holds images, and put any colour channels along a fourth axis.

    The result has 1 axis for encoded pictures, 2 or 3 for grey images and 4 for RGB images.
    """
    if not values.size:
        raise DigitlabError("it holds no images. Check that it is the right file.")
    if type(values.flat[0]) is bytes:
        return values.ravel()
    if values.ndim == 1 and name == UNNAMED:
        raise DigitlabError("it holds labels. Give the image file, or the folder with both.")
    if values.ndim == 4 and 1 in values.shape[1:]:
        channel_axis = 1 + values.shape[1:].index(1)  # grey images with a single channel
        values = values.squeeze(channel_axis)
    if values.dtype.kind in _NUMERIC_KINDS and values.ndim < 4:
        return np.atleast_2d(values)
    if values.dtype.kind in _NUMERIC_KINDS and values.ndim == 4:
        for axis in (3, 1, 2):  # where Keras, PyTorch and MATLAB have the channels
            channels = np.moveaxis(values, axis, 3)
            is_opaque_rgba = channels.shape[3] == 4 and np.ptp(channels[..., 3]) == 0
            if channels.shape[3] == 3 or is_opaque_rgba:
                return channels[..., :3]
    raise DigitlabError(
        f"{name} is {values.dtype} of shape {values.shape}. Save grey images as numbers, "
        "of shape (images, pixels) or (images, height, width), or RGB images with 3 channels."
    )


def _samples_first(values: Array, count: int) -> Array:
    """Return the array with its `count` images along the first axis.

    MATLAB users often store images along the last axis, which is then moved to the front.
    """
    last_axis = min(values.ndim, 3) - 1  # a fourth axis would hold the colour channels
    if len(values) != count and values.shape[last_axis] == count:
        return np.moveaxis(values, last_axis, 0)
    return values
