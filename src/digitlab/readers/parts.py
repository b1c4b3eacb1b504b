"""What each reader returns, and how such parts become one Dataset."""

import math
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.data.dataset import Dataset, Origins, invert, unit_scale
from digitlab.data.style import border, has_dark_ink
from digitlab.readers.access import File, check_limits
from digitlab.readers.columns import likely_shape
from digitlab.readers.hints import Hints
from digitlab.readers.resemblance import check_resemblance
from digitlab.readers.scaling import join, scale_of

_SPLITS = {"test": r"test|t10k|tes$|t(\.bz2|\.gz)?$", "val": r"val(id|\b|_)", "train": "train"}


@dataclass
class Part:
    """Images as one file, variable or folder stores them."""

    format: str
    name: str
    split: str  # train, val, test or none
    images: Array  # (n, pixels) or (n, height, width); (n,) until `pictures` are decoded
    labels: Array | None = None
    label_place: str = "none"
    labels_apart: bool = False  # in a file or variable of their own
    pictures: list[File] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    preparation: dict[str, Any] = field(default_factory=dict)  # for the Dataset to record

    def __post_init__(self) -> None:
        check_limits(count := len(self.images), math.prod(self.images.shape[1:]))
        if self.labels is not None and len(self.labels) != count:
            raise DigitlabError(
                f"it has {count:,} images but {len(self.labels):,} labels "
                f"({self.label_place}). Check that both are whole and belong together."
            )


class Reading(NamedTuple):
    """A dataset, and what was understood on the way to it."""

    dataset: Dataset
    labelled: bool  # if not, the dataset's labels are zeros
    facts: dict[str, str]


def split_of(name: str) -> str:
    """What a file's name says, or else the nearest folder's: train, val, test or nothing."""
    for step in reversed(name.lower().split("/")):
        for split, words in _SPLITS.items():
            if re.search(rf"(?<![a-z])(x|mnist)?({words})", step):
                return split
    return ""


def assemble(parts: list[Part], hints: Hints, labelled: bool | None) -> Reading:
    """Join the parts, the training images first."""
    notes = tuple(note for part in parts for note in part.notes)
    parts, left_out = _select(parts, labelled)
    first, sizes = parts[0], [len(part.images) for part in parts]
    given = [part.labels for part in parts if part.labels is not None and labelled is not False]
    labels = np.concatenate(given) if given else np.zeros(sum(sizes), np.int64)
    is_test = np.repeat([part.split == "test" != first.split for part in parts], sizes)

    low, high = _extremes(parts)
    scale = scale_of(low, high, hints.pixel_range or (255 if first.pictures else None))
    is_ex3 = hints.orientation != "rows" and _is_ex3(first, labels if given else None, low)
    by_column, orientation = _orientation(first, hints, is_ex3)
    stored = _stored_shape(parts, hints, by_column)
    images = join([part.images for part in parts], scale).reshape(-1, *stored)
    images = np.ascontiguousarray(images.swapaxes(1, 2)) if by_column else images
    if inverted := hints.pixel_range is None and _is_dark_on_light(images):
        invert(images)
    zero = 10 * (is_ex3 and 10 in labels) if hints.zero_label is None else hints.zero_label
    if zero and not np.isin(labels, range(11)).all():
        raise DigitlabError("zero_label is for labels within 0..10. Remove that hint.")
    labels = (labels - zero) % 10 if zero and given else labels
    check_resemblance(images, labels, hints, by_column)

    classes = [f"{c} ({n:,})" for c, n in zip(*np.unique(labels, return_counts=True), strict=True)]
    ink = "dark on light, so inverted (pixel_range prevents that)" if inverted else "as stored"
    facts = {
        "format": first.format + ", ex3 layout (label 10 is digit 0)" * is_ex3,
        "read from": listed([part.name for part in parts]),
        "size": "{:,} images of {} x {} pixels".format(*images.shape),
        "label column": first.label_place,
        "classes": f"{len(classes)}: {listed(classes)}" if given else "none",
        "pixel range": f"{low:g} to {high:g}, on a scale of {scale[0]:g}..{scale[1]:g}",
        "ink": ink,
        "orientation": orientation,
        "test part": f"{is_test.sum():,} images" if is_test.any() else "none",
    }
    merged = listed([part.name for part in parts[1:] if part.split == "val"])
    decisions = {
        "The images were inverted, as they have dark ink on light paper.": inverted,
        f"The images were transposed: they are stored by {orientation}.": by_column,
        f"Label {zero} was read as digit 0, as {'set' if hints.zero_label else 'in ex3'}.": zero,
        f"The validation rows ({merged}) were joined to the training part.": merged,
        f"The images without labels ({left_out}) were left out.": left_out,
    }
    notes += tuple(note for note, decided in decisions.items() if decided)
    facts |= {"left out": left_out and f"{left_out} (no labels)", "notes": " ".join(notes)}
    layout = "ex3" if is_ex3 else "rows"
    data = Dataset(images, labels, is_test, _origins(parts), layout, notes, **first.preparation)
    return Reading(data, bool(given), {name: fact for name, fact in facts.items() if fact})


def listed(items: list[str]) -> str:
    return ", ".join(items[:12]) + ", ..." * (len(items) > 12)


def _select(parts: list[Part], labelled: bool | None) -> tuple[list[Part], str]:
    """The parts to join, and the names of those left out: test images whose labels are secret."""
    parts = sorted(parts, key=lambda part: (part.split == "test", part.split == "val"))
    bare = [part for part in parts if part.labels is None]
    if labelled is False or (labelled is None and len(bare) == len(parts)):
        return parts, ""
    # Where labels have files of their own, a part without one is an incomplete copy.
    if bare and (parts[0].labels is None or parts[0].labels_apart or bare[0].split != "test"):
        raise DigitlabError(
            f"found no labels for {bare[0].name}. Add a label file, variable or column (and set "
            "label_column). Pictures need a folder for each class, or a CSV of names and labels."
        )
    return [part for part in parts if part.labels is not None], listed([p.name for p in bare])


def _extremes(parts: list[Part]) -> tuple[float, float]:
    ranges = np.array([(part.images.min(), part.images.max()) for part in parts], float)
    for part, ends in zip(parts, ranges, strict=True):
        if not np.isfinite(ends).all():
            place = tuple(np.argwhere(~np.isfinite(part.images))[0])
            fault = f"image {place[0] + 1} has a pixel that is {part.images[place]}"
            raise DigitlabError(f"in {part.name}, {fault}. Correct or remove that image.")
        if 0 < ends[1] <= 1 and ranges.max() > 2:  # it would come out black
            remedy = "Save all on one scale."
            raise DigitlabError(f"the pixels of {part.name} are 0..1, unlike the others. {remedy}")
    return float(ranges.min()), float(ranges.max())


def _is_dark_on_light(images: Array) -> bool:
    """Learners need blank paper to be 0: on white, Study B's rule learns nothing."""
    sample = unit_scale(images[:: 1 + len(images) // 100])
    return bool(np.quantile(border(sample), 0.25) > 0.5) and has_dark_ink(sample)


def _origins(parts: list[Part]) -> Origins:
    """A picture in a folder is a file of one image."""
    sizes: dict[str, int] = {}
    for part in parts:
        own = {picture.name: 1 for picture in part.pictures if part.format == "pictures"}
        sizes |= own or {part.name: len(part.images)}
    file = np.repeat(np.arange(len(sizes)), list(sizes.values()))
    return Origins(tuple(sizes), file, np.arange(len(file)) - np.searchsorted(file, file))


def _is_ex3(part: Part, labels: Array | None, lowest_pixel: float) -> bool:
    """400 unrolled pixels, with the course's file name, its label 10 or its negative pixels."""
    classes = set() if labels is None else set(np.unique(labels).tolist())
    if part.images.shape[1:] != (400,) or not classes <= set(range(11)):
        return False
    if re.search(r"(^|/)ex[34]data[^/]*$", part.name.lower()):
        return True
    return 0 not in classes and (-0.2 < lowest_pixel < 0 or (10 in classes and part.labels_apart))


def _orientation(part: Part, hints: Hints, is_ex3: bool) -> tuple[bool, str]:
    """Whether images are stored column by column, and how that is known."""
    if hints.orientation:
        return hints.orientation == "columns", f"{hints.orientation}, as set"
    if part.pictures:
        return False, "as in the pictures"
    if is_ex3 or re.search(r"(?<![a-z])emnist", part.name.lower()):
        return True, f"columns, as {'ex3' if is_ex3 else 'EMNIST'} stores them"
    return False, "rows (set orientation to columns if the images lie on their side)"


def _stored_shape(parts: list[Part], hints: Hints, by_column: bool) -> tuple[int, ...]:
    """The two axes of an image, before it is turned upright."""
    stored, turn = parts[0].images.shape[1:], -1 if by_column else 1
    for part in parts:
        if part.images.shape[1:] != stored:
            raise DigitlabError(
                f"an image has the shape {stored} in {parts[0].name} but {part.images.shape[1:]} "
                f"in {part.name}. Check that they belong together."
            )
    own = stored if len(stored) == 2 else (math.isqrt(stored[0]),) * 2
    shape = hints.shape[::turn] if hints.shape else own
    if math.prod(shape) != math.prod(stored) or (len(stored) == 2 and shape != own):
        expected = "{} x {}".format(*hints.shape) if hints.shape else "square"
        likely = list(own[::turn]) if len(stored) == 2 else likely_shape(parts[0].images, hints)
        raise DigitlabError(
            f"its images of {' x '.join(map(str, stored))} pixels are not {expected}. "
            f"Set shape to {likely}, and label_column if one column is the label."
        )
    return shape
