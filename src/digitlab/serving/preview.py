"""The picture that `predict --preview` draws: where digits were found, and what the model saw."""

from pathlib import Path
from typing import Any

from matplotlib.patches import Rectangle

from digitlab.core.files import replacing
from digitlab.pictures.preparation import WORKING_SIDE, Box, Writing
from digitlab.readers.picture_file import open_picture
from digitlab.reporting.canvas import COLOURS, DPI, new_figure, png
from digitlab.reporting.sheets import sheet
from digitlab.reporting.text import short
from digitlab.serving.predict import Seen

_WIDTH = 8.2  # inches
_CAPTION = 0.3
_MOST_DIGITS = 300
_READ, _NOT_READ = COLOURS[:2]


def write_preview(seen: list[Seen], path: Path) -> None:
    images = [image for each in seen for image in each.images][:_MOST_DIGITS]
    labels = [short(label, 8) for each in seen for label in each.labels or ["blank"]]
    figures = [
        sheet(images, min(len(images), 10), "what the model saw", labels[: len(images)], cell=0.8)
    ]
    found = [(s, s.writing) for s in seen if s.writing and (s.writing.digits or s.writing.strays)]
    with replacing(path) as draft:
        draft.write_bytes(png([*_rows(found), *figures]))


def _rows(found: list[tuple[Seen, Writing]]) -> list[Any]:
    """The pictures in rows, with fewer to a row the more digits they hold."""
    most = max((len(writing.digits) for _, writing in found), default=0)
    room = 1 if most > 40 else 2 if most > 6 else 5
    columns = max(min(room, len(found)), 2 if most <= 6 else 1)
    return [_row(found[at : at + columns], columns) for at in range(0, len(found), columns)]


def _row(found: list[tuple[Seen, Writing]], columns: int) -> Any:
    side = _WIDTH / columns
    pictures = [open_picture(Path(seen.input), WORKING_SIDE).convert("RGB") for seen, _ in found]
    height = side * min(1.2, max(picture.height / picture.width for picture in pictures))
    figure, cells = new_figure(_WIDTH, height + _CAPTION, columns, (0.05, 0.05, 0.02, _CAPTION))
    for unused in cells[len(found) :]:
        unused.remove()
    for (seen, writing), picture, axes in zip(found, pictures, cells, strict=False):
        picture.thumbnail((round(1.2 * side * DPI),) * 2)
        axes.set_axis_off()
        axes.set_title(short(Path(seen.input).name, int(14 * side)), size=7.5)
        axes.imshow(picture, extent=(0, 1, 1, 0), aspect=picture.height / picture.width)
        for digit, label in zip(writing.digits, seen.labels, strict=True):
            _draw_box(axes, digit.box, short(label, 8), _READ if digit.legible else _NOT_READ)
        for box in writing.strays[:_MOST_DIGITS]:
            _draw_box(axes, box, "", _NOT_READ)
    return figure


def _draw_box(axes: Any, box: Box, label: str, colour: str) -> None:
    left, top, right, bottom = box
    axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=colour))
    tag = {"facecolor": colour, "linewidth": 0, "pad": 1}
    axes.text(left, top, label, color="white", size=7.5, va="bottom", bbox=tag)
