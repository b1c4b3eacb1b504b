"""What each reader returns, and how such parts become one Dataset."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError, listed
from digitlab.core.files import Array
from digitlab.data.dataset import Dataset, Origins, invert, unit_scale
from digitlab.data.style import border, has_dark_ink
from digitlab.readers.access import File, check_limits, require_room
from digitlab.readers.hints import Hints
from digitlab.readers.resemblance import check_resemblance

_SPLITS = {"test": r"test|t10k|tes$|t(\.bz2|\.gz)?$", "val": r"val(id|\b|_)", "train": "train"}
_ROUNDING = 0.13  # of a grey level: the most that k/255 is off when printed with three decimals
_OVERSHOOT = 0.25  # of the range: cubic resizing, as in ex3, goes a little past both ends
Scale = tuple[float, float]  # the values that become 0 and 1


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


def assemble(parts: list[Part], hints: Hints, labelled: bool, notes: list[str]) -> Reading:
    """Join the parts, the training images first."""
    parts, left_out = _select(parts, labelled)
    first, sizes = parts[0], [len(part.images) for part in parts]
    given = [part.labels for part in parts if part.labels is not None]
    labels = np.concatenate(given) if given else np.zeros(sum(sizes), np.int64)
    is_test = np.repeat([part.split == "test" != first.split for part in parts], sizes)

    low, high = _extremes(parts)
    scale = _scale_of(low, high, hints.pixel_range or (255 if first.pictures else None))
    is_ex3 = hints.orientation != "rows" and _is_ex3(first, labels if given else labels[:0], low)
    by_column, orientation = _orientation(first, hints, is_ex3)
    stored = _stored_shape(parts, hints, by_column)
    images = _joined([part.images for part in parts], scale).reshape(-1, *stored)
    images = np.ascontiguousarray(images.swapaxes(1, 2)) if by_column else images
    if inverted := hints.pixel_range is None and _is_dark_on_light(images):
        invert(images)
    zero = 10 * (is_ex3 and 10 in labels) if hints.zero_label is None else hints.zero_label
    if zero and not np.isin(labels, range(11)).all():
        raise DigitlabError("zero_label is for labels within 0..10. Remove that hint.")
    labels = (labels - zero) % 10 if zero and given else labels
    check_resemblance(images, labels, hints, by_column)

    classes = [f"{c} ({n:,})" for c, n in zip(*np.unique(labels, return_counts=True), strict=True)]
    facts = {
        "format": first.format + ", ex3 layout (label 10 is digit 0)" * is_ex3,
        "read from": listed([part.name for part in parts]),
        "size": "{:,} images of {} x {} pixels".format(*images.shape),
        "label column": first.label_place,
        "classes": f"{len(classes)}: {listed(classes, most=12)}" if given else "none",
        "pixel range": f"{low:g} to {high:g}, on a scale of {scale[0]:g}..{scale[1]:g}",
        "ink": "dark on light (pixel_range keeps it so)" if inverted else "as stored",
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
    told = (*notes, *(note for note, decided in decisions.items() if decided))
    facts |= {"left out": left_out and f"{left_out} (no labels)", "notes": " ".join(told)}
    data = Dataset(images, labels, is_test, _origins(parts), "ex3" if is_ex3 else "rows", told)
    return Reading(data, bool(given), {name: fact for name, fact in facts.items() if fact})


def _select(parts: list[Part], labelled: bool) -> tuple[list[Part], str]:
    """The parts to join, and the names of those left out: test images whose labels are secret."""
    parts = sorted(parts, key=lambda part: (part.split == "test", part.split == "val"))
    bare = [part for part in parts if part.labels is None]
    if not labelled and len(bare) == len(parts):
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
            raise DigitlabError(f"only the pixels of {part.name} are 0..1. Save all on one scale.")
    return float(ranges.min()), float(ranges.max())


def _scale_of(low: float, high: float, hint: float | Scale | None) -> Scale:
    """For a source whose pixels run from `low` to `high`."""
    found = f"the pixels run from {low:g} to {high:g}"
    likely = f"{high:g}" if 0 <= low < high else f"[{low:g}, {high:g}]"
    remedy = f"Set pixel_range to {likely}, or to the [low, high] of their true scale."
    if hint is not None:
        scale = hint if isinstance(hint, tuple) else (0.0, hint)
        margin = _OVERSHOOT * abs(scale[1] - scale[0])
        if low < min(scale) - margin or high > max(scale) + margin:
            raise DigitlabError(f"{found}, beyond {scale[0]:g}..{scale[1]:g}. {remedy}")
        return scale
    if low >= -_OVERSHOOT and (0.5 < high <= 1 + _OVERSHOOT or low == high == 0):
        return 0, 1
    if low >= 0 and 128 <= high <= 255:
        return 0, 255
    raise DigitlabError(f"{found}, which is neither 0..1 nor 0..255. {remedy}")


def _joined(sources: list[Array], scale: Scale, dtype: type = np.uint8) -> Array:
    """Bytes where that is exact, and else floats of about 0..1. Worked out in small blocks."""
    count, start, (zero, one) = sum(map(len, sources)), 0, scale
    require_room(count * sources[0][0].size * np.dtype(dtype).itemsize)
    images: Array = np.empty((count, *sources[0].shape[1:]), dtype)
    step = 1 + 2**19 // images[0].size
    for block in (each[i : i + step] for each in sources for i in range(0, len(each), step)):
        if dtype is np.float32:
            block = (block.astype(np.float32) - np.float64(zero)) / (one - zero)
        elif block.dtype != np.uint8 or scale != (0, 255):
            levels = (block.astype(np.float32) - zero) * (255 / (one - zero))
            if np.abs(levels - (block := np.rint(levels).clip(0, 255))).max() > _ROUNDING:
                return _joined(sources, scale, np.float32)
        images[start : start + len(block)] = block
        start += len(block)
    return images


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


def _is_ex3(part: Part, labels: Array, lowest_pixel: float) -> bool:
    """400 unrolled pixels, with the course's file name, its label 10 or its negative pixels."""
    classes = set(np.unique(labels).tolist())
    named = re.search(r"(^|/)ex[34]data[^/]*$", part.name.lower())
    alike = 0 not in classes and (-0.2 < lowest_pixel < 0 or (10 in classes and part.labels_apart))
    return part.images.shape[1:] == (400,) and classes <= set(range(11)) and bool(named or alike)


def _orientation(part: Part, hints: Hints, is_ex3: bool) -> tuple[bool, str]:
    """Whether images are stored column by column, and how that is known."""
    if hints.orientation:
        return hints.orientation == "columns", f"{hints.orientation}, as set"
    if is_ex3 or (re.search(r"(?<![a-z])emnist", part.name.lower()) and not part.pictures):
        return True, f"columns, as {'ex3' if is_ex3 else 'EMNIST'} stores them"
    return False, "rows (set orientation to columns if the images lie on their side)"


def _stored_shape(parts: list[Part], hints: Hints, by_column: bool) -> tuple[int, ...]:
    """The two axes of an image, before it is turned upright."""
    shapes = {part.images.shape[1:]: f"{part.images.shape[1:]} in {part.name}" for part in parts}
    if len(shapes) > 1:
        raise DigitlabError(f"an image is {listed([*shapes.values()])}. Do they belong together?")
    [stored], turn = shapes, -1 if by_column else 1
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


def row_length(images: Array) -> int:
    """Of unrolled images. A pixel is most like its neighbour, and next like the one below it."""
    images = np.nan_to_num(images[:100].astype(float))
    lags = range(4, min(images.shape[1] // 2, 1024) + 1)
    return min(lags, key=lambda n: np.abs(images[:, n:] - images[:, :-n]).mean(), default=1)


def likely_shape(images: Array, hints: Hints) -> str:
    """The value to write for `shape`, for unrolled images with at most a label beside them."""
    length = row_length(images)
    count, spare = divmod(images.shape[1], length)
    shape = [length, count] if hints.orientation == "columns" else [count, length]
    return str(shape) if spare < 2 < length else "their [height, width]"
