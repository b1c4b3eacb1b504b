"""Figures made of small images: samples, mistakes and learned weights."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.data.outcome import Pictures
from digitlab.reporting.canvas import new_figure
from digitlab.reporting.text import short

Shown = tuple[Array, str]  # an image and its caption
MOST_CLASSES_SHOWN = 62
MISTAKES_PER_CLASS = 5
_LONGEST_SIDE = 96  # larger images are thinned out to about this


def sheet(
    images: Sequence[Array | None],
    columns: int,
    title: str,
    captions: Sequence[str] = (),
    signed: bool = False,
    cell: float = 0.55,
) -> Any:
    """Images in a grid with cells `cell` inches wide, each above its caption. None leaves a gap."""
    rows = -(-len(images) // columns)
    caption_height = max((0.2 + 0.13 * each.count("\n") for each in captions), default=0)
    width = max(columns * cell + 0.2, 0.075 * len(title) + 0.2)
    side = (width - columns * cell) / 2
    figure, [axes] = new_figure(
        width, rows * (cell + caption_height) + 0.45, 1, (side, side, 0.1, 0.35)
    )
    axes.set_axis_off()
    axes.set_title(title)

    shape = next((image.shape for image in images if image is not None), (1, 1))
    step = 1 + max(shape) // _LONGEST_SIDE
    high, wide = (-(-length // step) for length in shape)
    across = max(high, wide) + 1 + max(high, wide) // 16
    down = round(across * (1 + caption_height / cell))
    mosaic = np.full((rows * down, columns * across), np.nan)
    for index, image in enumerate(images):
        top, left = index // columns * down, index % columns * across + (across - wide) // 2
        if image is not None:
            mosaic[top : top + high, left : left + wide] = image[::step, ::step]
        if captions and captions[index]:
            axes.text(
                left + wide / 2, top + high + 0.2, captions[index], ha="center", va="top", size=7.5
            )
    colours = {"cmap": "RdBu_r", "vmin": -1} if signed else {"cmap": "gray", "vmin": 0}
    axes.imshow(mosaic, **colours, vmax=1, aspect="auto", interpolation="none")
    return figure


def sample_rows(count: int) -> Array:
    """Which of so many images a sample sheet shows."""
    return stream(0, "sheet").permutation(count)[:100]


def sample_sheet(images: Array, labels: Iterable[object] = (), what: str = "random images") -> Any:
    """Up to 100 images of 0..1, ten to a row."""
    captions = [short(label, 8) for label in labels]
    return sheet(list(images), 10, f"{len(images)} {what}", captions)


def mistakes_sheet(name: str, found: Sequence[Sequence[tuple[Array, object, object]]]) -> Any:
    """For each class, up to five of (image, true label, predicted label)."""
    if not any(found):
        return sheet([None], 1, f"{name}: no mistakes")
    roomy = any(len(str(name)) > 2 for each in found for _, *names in each for name in names)
    arrow = "\n→ " if roomy else " → "
    images: list[Array | None] = []
    captions = []
    for mistakes in found:
        gaps = MISTAKES_PER_CLASS - len(mistakes)
        images += [image for image, _, _ in mistakes] + [None] * gaps
        captions += [f"{short(a)}{arrow}{short(b)}" for _, a, b in mistakes] + [""] * gaps
    side_by_side = len(found) > 3  # two classes to a row, with a gap between them
    if side_by_side:
        for at in reversed(range(MISTAKES_PER_CLASS, len(images), 2 * MISTAKES_PER_CLASS)):
            images.insert(at, None)
            captions.insert(at, "")
    columns = 2 * MISTAKES_PER_CLASS + 1 if side_by_side else MISTAKES_PER_CLASS
    cell = 0.55 if side_by_side and not roomy else 0.85
    return sheet(
        images, columns, f"{name}: surest mistakes (true → predicted)", captions, cell=cell
    )


def changes_sheet(title: str, fixed: Sequence[Shown], broken: Sequence[Shown]) -> Any:
    """Fixed images on the left, and broken ones on the right."""
    width, empty = MISTAKES_PER_CLASS, [(None, "")]
    cells: list[tuple[Array | None, str]] = []
    for at in range(0, max(len(fixed), len(broken), 1), width):
        left, right = ([*side[at : at + width], *empty * width][:width] for side in (fixed, broken))
        cells += left + empty + right
    images, captions = zip(*cells, strict=True)
    return sheet(images, 2 * width + 1, title, captions, cell=0.75)


def pictures_sheet(name: str, pictures: Pictures) -> Any:
    """Each image is scaled to its own largest value."""
    what, images, labels = pictures
    scaled = images / np.maximum(np.abs(images).max(axis=(1, 2), keepdims=True), 1e-30)
    columns, cell = (10, 0.55) if len(images) > 10 else (5, 1.1) if len(images) > 1 else (1, 2.4)
    cell = max(cell, 0.85) if any(len(label) > 8 for label in labels) else cell
    captions = [short(label, int(cell * 15)) for label in labels]
    title = f"{name}: {what} (red +, blue -)"
    return sheet(list(scaled), min(columns, len(images)), title, captions, signed=True, cell=cell)
