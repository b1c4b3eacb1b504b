"""What each reader returns, and how such parts become one Dataset."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.data.dataset import Dataset, Origins, invert, unit_scale
from digitlab.data.style import border, has_dark_ink
from digitlab.readers.access import check_limits
from digitlab.readers.blocks import Block, extremes, join, scale_of
from digitlab.readers.hints import Hints


@dataclass
class Part:
    """Images as one file, variable or folder stores them."""

    format: str
    name: str
    blocks: list[Block]  # each (n, pixels) or (n, height, width)
    labels: Array | None = None
    label_place: str = "none"
    is_test: bool = False
    labels_apart: bool = False  # in a file or variable of their own
    files: list[str] | None = None  # if each image has its own

    def __post_init__(self) -> None:
        if not len(self):
            raise DigitlabError("it holds no images. Check that it is the right file.")
        check_limits(len(self), math.prod(self.shape))
        if self.labels is not None and len(self.labels) != len(self):
            raise DigitlabError(
                f"it has {len(self):,} images but {len(self.labels):,} labels "
                f"({self.label_place}). Check that both are whole and belong together."
            )

    def __len__(self) -> int:
        return sum(len(block.values) for block in self.blocks)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.blocks[0].values.shape[1:])


@dataclass(frozen=True)
class Reading:
    """A dataset, and what was understood on the way to it."""

    dataset: Dataset
    labelled: bool  # if not, the dataset's labels are zeros
    facts: dict[str, str]


def names_test_part(name: str) -> bool:
    return re.search(r"(?<![a-z])(?:x|mnist)?(test|t10k)", Path(name).name.lower()) is not None


def _names_validation_part(name: str) -> bool:
    """Of a folder, or of a variable as in digits.npz:x_val."""
    return "val" in name.rpartition(":")[2].lower() and not names_test_part(name)


def assemble(parts: list[Part], hints: Hints, labelled: bool | None) -> Reading:
    """Join the parts, the training images first."""
    parts, left_out = _select(parts, labelled)
    sizes = [len(part) for part in parts]
    given = [part.labels for part in parts if part.labels is not None and labelled is not False]
    labels = _join_labels(given) if given else np.zeros(sum(sizes), np.int64)
    is_test = np.repeat([part.is_test and not parts[0].is_test for part in parts], sizes)
    origins = _origins(parts)

    blocks = [block for part in parts for block in part.blocks]
    low, high = extremes(blocks)
    known_range = 255 if parts[0].files else None  # picture files have a fixed scale
    scale = scale_of(low, high, hints.pixel_range or known_range)
    if len(parts) > 1 and scale[1] > 2 and not known_range:
        _check_one_scale(parts)
    is_ex3 = hints.orientation != "rows" and _is_ex3(parts[0], labels if given else None, low)
    by_column, orientation = _orientation(parts[0], hints, is_ex3)
    images = join(blocks, scale, _shape(parts, hints, by_column), by_column)
    if inverted := hints.pixel_range is None and _is_dark_on_light(images):
        invert(images)
    if relabelled := is_ex3 and 10 in labels:
        labels[labels == 10] = 0

    facts = {
        "format": parts[0].format + ", ex3 layout (label 10 is digit 0)" * is_ex3,
        "read from": _listed([part.name for part in parts])
        if parts[0].name != "."
        else "the folder",
        "size": "{:,} images of {} x {} pixels".format(*images.shape),
        "label column": parts[0].label_place,
        "classes": _classes(labels) if given else "none",
        "pixel range": f"{low:g} to {high:g}, on a scale of {scale[0]:g}..{scale[1]:g}",
        "ink": "dark on light, so inverted (pixel_range prevents that)"
        if inverted
        else "as stored",
        "orientation": orientation,
        "test part": f"{is_test.sum():,} images" if is_test.any() else "none",
    }
    merged = [part.name for part in parts if len(parts) > 1 and _names_validation_part(part.name)]
    if merged:
        facts["validation part"] = f"{_listed(merged)}, joined to the training part"
    if left_out:
        facts["left out"] = f"{_listed(left_out)} (no labels)"
    decisions = {
        "The images were inverted, as they have dark ink on light paper.": inverted,
        f"The images were transposed: they are stored by {orientation}.": by_column,
        "Label 10 was read as digit 0, as in ex3.": relabelled,
        f"The validation rows ({_listed(merged)}) were joined to the training part.": merged,
        f"The images without labels ({_listed(left_out)}) were left out.": left_out,
    }
    notes = tuple(note for note, decided in decisions.items() if decided)
    dataset = Dataset(images, labels, is_test, origins, "ex3" if is_ex3 else "rows", notes)
    return Reading(dataset, bool(given), facts)


def _select(parts: list[Part], labelled: bool | None) -> tuple[list[Part], list[str]]:
    """The parts to join, and the names of those left out: test images whose labels are secret."""
    parts = sorted(parts, key=lambda part: part.is_test)
    bare = [part for part in parts if part.labels is None]
    if labelled is False or (labelled is None and len(bare) == len(parts)):
        return parts, []
    # Where labels have files of their own, a part without one is an incomplete copy.
    if bare and (parts[0].labels is None or parts[0].labels_apart or not bare[0].is_test):
        raise DigitlabError(
            f"found no labels for {bare[0].name}. Add a label file, variable or column (and set "
            "label_column), or sort picture files into a folder for each class."
        )
    return [part for part in parts if part.labels is not None], [part.name for part in bare]


def _check_one_scale(parts: list[Part]) -> None:
    """For a source of 0..255: a part of 0..1 would come out black."""
    for part in parts:
        if 0 < extremes(part.blocks)[1] <= 1:
            raise DigitlabError(
                f"the pixels of {part.name} are 0..1, unlike the others. Save all on one scale."
            )


def _is_dark_on_light(images: Array) -> bool:
    """Learners need blank paper to be 0: on white, Study B's rule learns nothing."""
    sample = unit_scale(images[:: 1 + len(images) // 100])
    return bool(np.quantile(border(sample), 0.25) > 0.5) and has_dark_ink(sample)


def _join_labels(columns: list[Array]) -> Array:
    if len({column.dtype.kind for column in columns}) > 1:
        columns = [column.astype(str) for column in columns]
    return np.concatenate(columns)


def _origins(parts: list[Part]) -> Origins:
    names = tuple(name for part in parts for name in part.files or [part.name])
    sizes = [n for part in parts for n in ([1] * len(part) if part.files else [len(part)])]
    file = np.repeat(np.arange(len(names)), sizes)
    starts = np.cumsum(sizes) - sizes
    return Origins(names, file, np.arange(len(file)) - starts[file])


def _is_ex3(part: Part, labels: Array | None, lowest_pixel: float) -> bool:
    """400 unrolled pixels, with the course's file name, its label 10 or its negative pixels."""
    classes = set() if labels is None else set(np.unique(labels).tolist())
    if part.shape != (400,) or not classes <= set(range(11)):
        return False
    if re.match(r"ex[34]data", part.name.lower()):
        return True
    return 0 not in classes and (-0.2 < lowest_pixel < 0 or (10 in classes and part.labels_apart))


def _orientation(part: Part, hints: Hints, is_ex3: bool) -> tuple[bool, str]:
    """Whether images are stored column by column, and how that is known."""
    if hints.orientation:
        return hints.orientation == "columns", f"{hints.orientation}, as set"
    if is_ex3:
        return True, "columns, as ex3 stores them"
    if not part.files and re.search(r"(?<![a-z])emnist", part.name.lower()):
        return True, "columns, as EMNIST stores them"
    if part.files:
        return False, "as in the pictures"
    return False, "rows (set orientation to columns if the images lie on their side)"


def _shape(parts: list[Part], hints: Hints, by_column: bool) -> tuple[int, int]:
    """The height and width of the upright images."""
    stored = parts[0].shape
    for part in parts:
        if part.shape != stored:
            raise DigitlabError(
                f"an image has the shape {stored} in {parts[0].name} but {part.shape} in "
                f"{part.name}. Check that they belong together."
            )
    count, side = math.prod(stored), math.isqrt(math.prod(stored))
    own = stored[:: -1 if by_column else 1] if len(stored) == 2 else (side, side)
    height, width = hints.shape or own
    if height * width != count or (len(stored) == 2 and (height, width) != own):
        expected = f"{height} x {width}" if hints.shape else "square"
        raise DigitlabError(
            f"its images of {' x '.join(map(str, stored))} pixels are not {expected}. "
            "Set shape to their [height, width], and label_column if one column is the label."
        )
    return height, width


def _classes(labels: Array) -> str:
    classes, counts = np.unique(labels, return_counts=True)
    sizes = [f"{name} ({count:,})" for name, count in zip(classes, counts, strict=True)]
    return f"{len(classes)}: {_listed(sizes)}"


def _listed(items: list[str]) -> str:
    return ", ".join(items[:12]) + ", ..." * (len(items) > 12)
