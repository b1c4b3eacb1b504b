"""Figures made of small images: samples, mistakes and learned weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.reporting.canvas import new_figure
from digitlab.reporting.text import short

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


def sample_sheet(images: Array, labels: Sequence[object] = ()) -> Any:
    """Up to 100 images of 0..1, ten to a row."""
    captions = [short(label, 8) for label in labels]
    return sheet(list(images), 10, f"{len(images)} random images", captions)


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


def weights_sheet(name: str, filters: Array, classes: Sequence[object] = ()) -> Any:
    """Each image is scaled to its own largest weight. `classes` name a linear model's outputs."""
    scaled = filters / np.maximum(np.abs(filters).max(axis=(1, 2), keepdims=True), 1e-30)
    what = "weights" if classes else f"weights of {len(filters)} first-layer units"
    columns, cell = (10, 0.55) if len(filters) > 10 else (5, 1.1) if len(filters) > 1 else (1, 2.4)
    cell = max(cell, 0.85) if any(len(str(label)) > 8 for label in classes) else cell
    captions = [short(label, int(cell * 15)) for label in classes]
    title = f"{name}: {what} (red +, blue -)"
    return sheet(list(scaled), min(columns, len(filters)), title, captions, signed=True, cell=cell)
