"""Joining a dataset's Parts into one Dataset. This is the last step of reading one.

A Part holds the images and labels of one file, array or folder, as they are stored. Here the images
are put on one scale, turned upright and given light ink on dark paper, and the test images are
marked. Each change gets a note, which `digitlab inspect` and the report show.

"ex3" is the dataset of exercise 3 in Andrew Ng's Machine Learning course. It unrolls its images of
20 x 20 column by column, and gives digit 0 the label 10.
"""

import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError, listed
from digitlab.core.files import Array
from digitlab.data.dataset import Dataset, Origins, invert, unit_scale
from digitlab.data.style import border, has_dark_ink
from digitlab.readers.hints import Hints
from digitlab.readers.image_shapes import likely_shape
from digitlab.readers.parts import Part
from digitlab.readers.pixel_scale import join_rescaled, pixel_extremes, scale_of
from digitlab.readers.resemblance import check_resemblance


class Reading(NamedTuple):
    """A dataset, and how its files were understood."""

    dataset: Dataset
    labelled: bool  # if not, the dataset's labels are zeros
    facts: dict[str, str]  # the table that `digitlab inspect` prints


def assemble(parts: list[Part], hints: Hints, labelled: bool, notes: list[str]) -> Reading:
    """Join the parts into one Dataset, with the training images first.

    With `labelled`, missing labels are an error. `notes` has the notes of the earlier steps of
    reading. The Dataset gets those notes, followed by the notes of this step.
    """
    parts, left_out = _choose_parts(parts, labelled)
    first = parts[0]
    sizes = [len(part.images) for part in parts]
    part_labels = [part.labels for part in parts if part.labels is not None]
    has_labels = bool(part_labels)
    labels = np.concatenate(part_labels) if has_labels else np.zeros(sum(sizes), np.int64)
    # Test parts are sorted last. If even the first part is one, there is nothing to train on, and
    # so no image is marked as a test image.
    is_test = np.repeat([part.split == "test" and first.split != "test" for part in parts], sizes)

    low, high = pixel_extremes(parts)
    scale = scale_of(low, high, hints.pixel_range or (255 if first.pictures else None))
    is_ex3 = hints.orientation != "rows" and _is_ex3(first, labels if has_labels else None, low)
    by_column, orientation = _orientation(first, hints, is_ex3)
    stored_shape = _stored_shape(parts, hints, by_column)
    images = join_rescaled(parts, scale).reshape(-1, *stored_shape)
    if by_column:
        images = np.ascontiguousarray(images.swapaxes(1, 2))
    inverted = hints.pixel_range is None and _is_dark_on_light(images)
    if inverted:  # some learners learn nothing unless blank paper is 0
        invert(images)
    zero_label = _zero_label(labels, hints, is_ex3)
    if zero_label and has_labels:
        labels = (labels - zero_label) % 10
    check_resemblance(images, labels, hints, by_column)

    validation = listed([part.name for part in parts[1:] if part.split == "val"])
    reason = "set" if hints.zero_label else "in ex3"
    possible_notes = {
        "The colour images were made grey.": any(part.has_colour for part in parts),
        "The images were inverted, as they have dark ink on light paper.": inverted,
        f"The images were transposed: they are stored by {orientation}.": by_column,
        f"Label {zero_label} was read as digit 0, as {reason}.": zero_label,
        f"The validation rows ({validation}) were joined to the training part.": validation,
        f"The images without labels ({left_out}) were left out.": left_out,
    }
    all_notes = (*notes, *(note for note, applies in possible_notes.items() if applies))
    facts = {
        "format": f"{first.format}, ex3 layout (label 10 is digit 0)" if is_ex3 else first.format,
        "read from": listed([part.name for part in parts]),
        "size": "{:,} images of {} x {} pixels".format(*images.shape),
        "label column": first.label_place,
        "classes": _describe_classes(labels) if has_labels else "none",
        "pixel range": f"{low:g} to {high:g}, on a scale of {scale[0]:g}..{scale[1]:g}",
        "ink": "inverted (set pixel_range to prevent that)" if inverted else "as stored",
        "orientation": orientation,
        "test part": f"{is_test.sum():,} images" if is_test.any() else "none",
        "left out": f"{left_out} (no labels)" if left_out else "",
        "notes": " ".join(all_notes),
    }
    layout = "ex3" if is_ex3 else "rows"
    dataset = Dataset(images, labels, is_test, _origins(parts), layout, all_notes)
    return Reading(dataset, has_labels, {name: fact for name, fact in facts.items() if fact})


def _choose_parts(parts: list[Part], labelled: bool) -> tuple[list[Part], str]:
    """Return the parts to join, and the names of the parts that are left out.

    The order is training, validation, test. A test part whose labels are kept secret, such as
    Kaggle's test.csv, is left out. Any other missing labels are an error, except when no part has
    labels and `labelled` is false.
    """
    parts = sorted(parts, key=lambda part: (part.split == "test", part.split == "val"))
    unlabelled = [part for part in parts if part.labels is None]
    if not unlabelled or (not labelled and len(unlabelled) == len(parts)):
        return parts, ""
    # If the training labels are stored apart from their images, the test labels should be too.
    # Their absence then means that the dataset is incomplete, not that they are secret.
    if parts[0].labels is None or parts[0].labels_apart or unlabelled[0].split != "test":
        raise DigitlabError(
            f"found no labels for {unlabelled[0].name}. Add a label file, variable or column "
            "(and set label_column). Pictures need a folder for each class, or a CSV of names and "
            "labels."
        )
    kept = [part for part in parts if part.labels is not None]
    return kept, listed([part.name for part in unlabelled])


def _is_ex3(part: Part, labels: Array | None, lowest_pixel: float) -> bool:
    """Whether a dataset has ex3's layout: 400 pixels unrolled by column, and 10 for digit 0.

    The images must have 400 pixels, and any labels must lie within 0..10. It is then enough that
    the file has the course's name. Otherwise no label may be 0, and there must be one more sign:
    either slightly negative pixels, as ex3's resizing left them, or a label 10 among labels that
    are stored apart from the images.
    """
    classes = set() if labels is None else set(np.unique(labels).tolist())
    if part.image_shape != (400,) or not classes <= set(range(11)):
        return False
    if re.search(r"(^|/)ex[34]data[^/]*$", part.name.lower()):
        return True
    is_slightly_negative = -0.2 < lowest_pixel < 0
    return 0 not in classes and (is_slightly_negative or (10 in classes and part.labels_apart))


def _orientation(part: Part, hints: Hints, is_ex3: bool) -> tuple[bool, str]:
    """Return whether images are stored column by column, and how that is known, in words."""
    if hints.orientation:
        return hints.orientation == "columns", f"{hints.orientation}, as set"
    if is_ex3:
        return True, "columns, as ex3 stores them"
    if re.search(r"(?<![a-z])emnist", part.name.lower()) and not part.pictures:
        return True, "columns, as EMNIST stores them"
    return False, "rows (set orientation to columns if the images lie on their side)"


def _stored_shape(parts: list[Part], hints: Hints, by_column: bool) -> tuple[int, ...]:
    """Return the 2-D shape to give each stored image, before it is turned upright.

    That is (height, width), or (width, height) if `by_column`. An image that is stored as a flat
    row of pixels is taken to be square, unless the `shape` hint is set. If the pixels do not fit
    the shape, the error suggests a value for that hint.
    """
    shapes = {part.image_shape: f"{part.image_shape} in {part.name}" for part in parts}
    if len(shapes) > 1:
        raise DigitlabError(f"an image is {listed([*shapes.values()])}. Do they belong together?")
    [stored] = shapes
    is_unrolled = len(stored) == 1
    shape = (math.isqrt(stored[0]),) * 2 if is_unrolled else stored
    if hints.shape:
        shape = hints.shape[::-1] if by_column else hints.shape
    if shape == stored or (is_unrolled and math.prod(shape) == stored[0]):
        return shape

    expected = "{} x {}".format(*hints.shape) if hints.shape else "square"
    upright = list(stored[::-1] if by_column else stored)
    likely = likely_shape(parts[0].images, hints) if is_unrolled else upright
    raise DigitlabError(
        f"its images of {' x '.join(map(str, stored))} pixels are not {expected}. "
        f"Set shape to {likely}, and label_column if one column is the label."
    )


def _is_dark_on_light(images: Array) -> bool:
    """Whether a sample of the images has light borders and ink that is darker than they are."""
    sample = unit_scale(images[:: 1 + len(images) // 100])
    return bool(np.quantile(border(sample), 0.25) > 0.5) and has_dark_ink(sample)


def _zero_label(labels: Array, hints: Hints, is_ex3: bool) -> int:
    """Return the stored label that stands for digit 0. If that is 0, the labels stay as stored."""
    if hints.zero_label is None:
        return 10 if is_ex3 and 10 in labels else 0
    if hints.zero_label and not np.isin(labels, range(11)).all():
        raise DigitlabError("zero_label is for labels within 0..10. Remove that hint.")
    return hints.zero_label


def _describe_classes(labels: Array) -> str:
    """Return the number of classes and the size of each, as in "2: 3 (7,141), 8 (6,825)"."""
    classes, counts = np.unique(labels, return_counts=True)
    sizes = [f"{label} ({count:,})" for label, count in zip(classes, counts, strict=True)]
    return f"{len(classes)}: {listed(sizes, most=12)}"


def _origins(parts: list[Part]) -> Origins:
    """Record which file each image came from, and its row in that file.

    For a picture file, the row is the number of the page, and so is usually 0.
    """
    image_counts: dict[str, int] = {}
    for part in parts:
        if part.format == "pictures":
            image_counts |= Counter(picture.name for picture in part.pictures)
        else:
            image_counts[part.name] = len(part.images)
    file = np.repeat(np.arange(len(image_counts)), list(image_counts.values()))
    first_of_file = np.searchsorted(file, file)
    return Origins(tuple(image_counts), file, np.arange(len(file)) - first_of_file)
