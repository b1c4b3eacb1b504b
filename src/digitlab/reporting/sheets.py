"""Sheets: figures that show many small images in a grid, such as samples, mistakes or weights.

Each function returns a matplotlib figure. The report, `inspect`, `diff` and `predict --preview` all
draw theirs with `sheet`.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.data.outcome import Pictures
from digitlab.reporting.canvas import new_figure
from digitlab.reporting.text import short

Shown = tuple[Array, str]  # an image and its caption
_GAP = None, ""  # a cell without an image
MOST_CLASSES_SHOWN = 62
MISTAKES_PER_CLASS = 5
_LONGEST_SIDE = 96  # in pixels. Larger images are subsampled to about this size
_LETTERS_PER_INCH = 15  # in a caption


class MisreadImage(NamedTuple):
    """An image that a model got wrong, with its true and its predicted label."""

    image: Array
    label: object
    predicted: object


def sheet(
    images: Sequence[Array | None],
    columns: int,
    title: str,
    captions: Sequence[str] = (),
    signed: bool = False,
    cell: float = 0.55,
) -> Any:
    """Draw images in a grid, each above its caption. An image that is None leaves its cell empty.

    `cell` is the width of a cell in inches. Values of 0..1 are drawn in grey. If `signed`, values
    of -1..1 are drawn from blue to red.
    """
    rows = math.ceil(len(images) / columns)
    # These sizes are in inches. The figure is widened if its title would not fit.
    caption_height = max((0.2 + 0.13 * caption.count("\n") for caption in captions), default=0)
    figure_width = max(columns * cell + 0.2, 0.075 * len(title) + 0.2)
    figure_height = rows * (cell + caption_height) + 0.45
    margin = (figure_width - columns * cell) / 2
    figure, [axes] = new_figure(figure_width, figure_height, 1, (margin, margin, 0.1, 0.35))
    axes.set_axis_off()
    axes.set_title(title)

    # All images are pasted into one array, which draws much faster than separate axes would. From
    # here on, sizes are in the pixels of that array.
    shape = next((image.shape for image in images if image is not None), (1, 1))
    step = 1 + max(shape) // _LONGEST_SIDE
    height, width = (math.ceil(length / step) for length in shape)
    gap = 1 + max(height, width) // 16
    cell_width = max(height, width) + gap
    cell_height = round(cell_width * (1 + caption_height / cell))
    mosaic = np.full((rows * cell_height, columns * cell_width), np.nan)
    for index, image in enumerate(images):
        row, column = divmod(index, columns)
        top = row * cell_height
        left = column * cell_width + (cell_width - width) // 2
        if image is not None:
            mosaic[top : top + height, left : left + width] = image[::step, ::step]
        if captions and captions[index]:
            below_image = left + width / 2, top + height + 0.2
            axes.text(*below_image, captions[index], ha="center", va="top", size=7.5)
    colours = {"cmap": "RdBu_r", "vmin": -1} if signed else {"cmap": "gray", "vmin": 0}
    axes.imshow(mosaic, **colours, vmax=1, aspect="auto", interpolation="none")
    return figure


def sample_rows(count: int) -> Array:
    """Choose up to 100 of `count` images for a sheet of samples, and return their indices.

    The choice is random, but its seed is fixed, so the same count always gives the same indices.
    """
    return stream(0, "sheet").permutation(count)[:100]


def sample_sheet(images: Array, labels: Iterable[object] = (), what: str = "random images") -> Any:
    """A sheet of images of 0..1, ten to a row, with any labels as captions."""
    captions = [short(label, 8) for label in labels]
    return sheet(list(images), 10, f"{len(images)} {what}", captions)


def mistakes_sheet(name: str, by_class: Sequence[Sequence[MisreadImage]]) -> Any:
    """A sheet of a model's mistakes, with up to `MISTAKES_PER_CLASS` for each true class."""
    if not any(by_class):
        return sheet([None], 1, f"{name}: no mistakes")
    labels = [label for mistakes in by_class for _, *pair in mistakes for label in pair]
    has_long_labels = any(len(str(label)) > 2 for label in labels)
    arrow = "\n→ " if has_long_labels else " → "
    side_by_side = len(by_class) > 3  # two classes to a row, with a gap between them
    cells: list[tuple[Array | None, str]] = []
    for index, mistakes in enumerate(by_class):
        if side_by_side and index % 2:
            cells.append(_GAP)
        shown = [(image, f"{short(true)}{arrow}{short(read)}") for image, true, read in mistakes]
        cells += _filled_with_gaps(shown)
    images, captions = zip(*cells, strict=True)
    columns = 2 * MISTAKES_PER_CLASS + 1 if side_by_side else MISTAKES_PER_CLASS
    cell = 0.55 if side_by_side and not has_long_labels else 0.85
    title = f"{name}: surest mistakes (true → predicted)"
    return sheet(images, columns, title, captions, cell=cell)


def changes_sheet(title: str, fixed: Sequence[Shown], broken: Sequence[Shown]) -> Any:
    """The sheet of `digitlab diff`, which compares a model in an old and a new revision.

    On the left are the `fixed` images, which only the new model gets right. On the right are the
    `broken` images, which only the old model gets right.
    """
    width = MISTAKES_PER_CLASS
    cells: list[tuple[Array | None, str]] = []
    for first in range(0, max(len(fixed), len(broken), 1), width):
        left, right = fixed[first : first + width], broken[first : first + width]
        cells += [*_filled_with_gaps(left), _GAP, *_filled_with_gaps(right)]
    images, captions = zip(*cells, strict=True)
    return sheet(images, 2 * width + 1, title, captions, cell=0.75)


def _filled_with_gaps(shown: Sequence[Shown]) -> list[tuple[Array | None, str]]:
    """Pad a list of captioned images with empty cells, to a length of `MISTAKES_PER_CLASS`."""
    return [*shown, *[_GAP] * (MISTAKES_PER_CLASS - len(shown))]


def pictures_sheet(name: str, pictures: Pictures) -> Any:
    """A sheet of a model's weights as images, each scaled to its own largest magnitude."""
    what, images, labels = pictures
    scaled = images / np.maximum(np.abs(images).max(axis=(1, 2), keepdims=True), 1e-30)
    if len(images) > 10:
        columns, cell = 10, 0.55
    elif len(images) > 1:
        columns, cell = 5, 1.1
    else:
        columns, cell = 1, 2.4
    if any(len(label) > 8 for label in labels):
        cell = max(cell, 0.85)
    captions = [short(label, int(cell * _LETTERS_PER_INCH)) for label in labels]
    title = f"{name}: {what} (red +, blue -)"
    return sheet(list(scaled), min(columns, len(images)), title, captions, signed=True, cell=cell)
