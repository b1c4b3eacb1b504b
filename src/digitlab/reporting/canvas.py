"""Making and saving matplotlib figures: the style that all of them share, and their PNG bytes.

Figures are tracked outputs of the pipeline, so their bytes depend only on what they show.
"""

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
    """A figure, and a list of `columns` axes that stand side by side in it.

    `width` and `height` are the figure's size in inches. `margins` are the left, right, bottom and
    top margins around each of the axes, also in inches. The margins are fixed because matplotlib's
    automatic layout would draw everything twice.
    """
    figure = Figure((width, height), dpi=DPI)
    left, right, bottom, top = margins
    column_width = width / columns
    # matplotlib takes positions and sizes as fractions of the figure.
    size = (column_width - left - right) / width, (height - bottom - top) / height
    lefts = [(column * column_width + left) / width for column in range(columns)]
    return figure, [figure.add_axes((x, bottom / height, *size)) for x in lefts]


def log_scale(axes: Any, which: str) -> None:
    """Make the axis `which`, "x" or "y", logarithmic, with plain numbers as its labels."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    # A narrow range holds few powers of ten, so it needs ticks between them.
    if high / low < 100:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    if high / low < 5:
        axis.set_major_locator(MaxNLocator(5))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def png(figures: Sequence[Any], columns: int = 1) -> bytes:
    """The bytes of one PNG file that shows the figures in a grid, `columns` to a row."""
    images = [_as_image(figure) for figure in figures]
    column_width = max(image.width for image in images)
    corners, top = [], 0
    for first in range(0, len(images), columns):
        row = images[first : first + columns]
        corners += [(column_width * column, top) for column in range(len(row))]
        top += max(image.height for image in row)
    picture = Image.new("RGB", (column_width * min(columns, len(images)), top), "white")
    for image, corner in zip(images, corners, strict=True):
        picture.paste(image, corner)
    file = io.BytesIO()
    picture.save(file, "PNG", dpi=(DPI, DPI), compress_level=3)
    return file.getvalue()


def save(figure: Any, path: Path) -> None:
    """Write a figure as a PNG file."""
    with replacing(path) as draft:
        draft.write_bytes(png([figure]))


def _as_image(figure: Any) -> Image.Image:
    """Draw a matplotlib figure into a Pillow image."""
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # such a letter shows as a box
        canvas.draw()
    return Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba())
