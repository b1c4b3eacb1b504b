"""The look of every figure, and saving one with bytes that depend only on what it shows."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from PIL import Image

from digitlab.core.files import replacing

DPI = 150
# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
COLOURS += ["#882255", "#999933", "#888888"]

matplotlib.rcdefaults()  # a user's matplotlibrc must not change tracked files
matplotlib.rcParams.update(
    {
        "font.size": 9,
        "text.parse_math": False,  # a $ in a class's name is text
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=COLOURS),
        "grid.color": "#e8e8e8",
        "legend.frameon": False,
        "legend.fontsize": 8,
        "lines.linewidth": 1.4,
    }
)


def new_figure(
    width: float,
    height: float,
    columns: int = 1,
    margins: tuple[float, float, float, float] = (0.7, 0.15, 0.5, 0.35),
) -> tuple[Any, list[Any]]:
    """A figure and its axes, side by side. Sizes, and the left, right, bottom and top margins
    of each, are in inches: an automatic layout would draw everything twice."""
    figure, (left, right, bottom, top) = Figure((width, height), dpi=DPI), margins
    each = width / columns
    size = (each - left - right) / width, (height - bottom - top) / height
    corners = [((column * each + left) / width, bottom / height) for column in range(columns)]
    return figure, [figure.add_axes((*corner, *size)) for corner in corners]


def log_scale(axes: Any, which: str) -> None:
    """A logarithmic axis with plain numbers."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    if high / low < 100:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    if high / low < 5:
        axis.set_major_locator(MaxNLocator(5))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def png(figures: Sequence[Any], columns: int = 1) -> bytes:
    """The figures, so many to a row."""
    images, corners, top = list(map(_drawn, figures)), [], 0
    across = max(image.width for image in images)
    for row in (images[at : at + columns] for at in range(0, len(images), columns)):
        corners += [(across * column, top) for column in range(len(row))]
        top += max(image.height for image in row)
    picture = Image.new("RGB", (across * min(columns, len(images)), top), "white")
    for image, corner in zip(images, corners, strict=True):
        picture.paste(image, corner)
    file = io.BytesIO()
    picture.save(file, "PNG", dpi=(DPI, DPI), compress_level=3)
    return file.getvalue()


def save(figure: Any, path: Path) -> None:
    with replacing(path) as draft:
        draft.write_bytes(png([figure]))


def _drawn(figure: Any) -> Image.Image:
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # such a letter shows as a box
        canvas.draw()
    return Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba())
