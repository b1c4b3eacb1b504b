"""The picture that `--preview` draws: where symbols were found, and what a model saw of them."""

from pathlib import Path
from typing import Any

from matplotlib.patches import Rectangle

from digitlab.core.files import replacing
from digitlab.ocr.recognizer import NOT_A_DIGIT
from digitlab.ocr.transcript import SURE, PixelBox, Transcript
from digitlab.pictures.preparation import WORKING_SIDE
from digitlab.readers.picture_file import full_size, open_picture
from digitlab.reporting.canvas import COLOURS, DPI, new_figure, png
from digitlab.reporting.sheets import sheet
from digitlab.reporting.text import short
from digitlab.serving.findings import PREVIEWED, Seen, probability_text

_WIDTH = 8.2  # inches
_CAPTION = 0.45
_MOST_DIGITS = 300  # with more in a picture, their labels would hide it
_SURE_COLOUR, _DOUBTFUL_COLOUR = COLOURS[:2]

Searched = tuple[str, Transcript]  # a picture's path, and what was found in it


def write_preview(seen: list[Seen], path: Path) -> None:
    """Draw the searched pictures with their boxes, and below them any images that a model got."""
    seen = seen[:PREVIEWED]
    # A dataset's blank images have a transcript too, but no file of their own to show.
    searched = [(s.input, s.transcript) for s in seen if s.transcript and Path(s.input).is_file()]
    figures = _rows(searched)
    if images := [image for each in seen if each.images is not None for image in each.images]:
        images = images[:_MOST_DIGITS]
        labels = [short(label, 8) for each in seen for label in each.labels or ["blank"]]
        columns = min(len(images), 10)
        figures.append(
            sheet(images, columns, "what the model saw", labels[: len(images)], cell=0.8)
        )
    with replacing(path) as draft:
        draft.write_bytes(png(figures))


def _rows(pictures: list[Searched]) -> list[Any]:
    """A figure for each row of the preview. Pictures with many digits get more of a row's width."""
    most_digits = max((len(transcript.digits) for _, transcript in pictures), default=0)
    if most_digits <= 8:
        columns = min(max(len(pictures), 2), 5)
    else:
        columns = 2 if most_digits <= 40 and len(pictures) > 1 else 1
    starts = range(0, len(pictures), columns)
    return [_row(pictures[start : start + columns], columns) for start in starts]


def _row(searched: list[Searched], columns: int) -> Any:
    """A figure with these pictures side by side, and a box on each symbol found in them."""
    side = _WIDTH / columns
    pictures = [open_picture(Path(name), WORKING_SIDE) for name, _ in searched]
    height = side * min(1.2, max(picture.height / picture.width for picture in pictures))
    figure, cells = new_figure(_WIDTH, height + _CAPTION, columns, (0.05, 0.05, 0.02, _CAPTION))
    for unused in cells[len(searched) :]:
        unused.remove()
    for (name, transcript), picture, axes in zip(searched, pictures, cells, strict=False):
        full_width, full_height = full_size(picture)
        picture = picture.convert("RGB")
        picture.thumbnail((round(1.2 * side * DPI),) * 2)
        axes.set_axis_off()
        title = _end_of(name, int(14 * side) - 6)
        axes.set_title(f"{title}  {probability_text(transcript.probability)}", size=7.5, pad=13)
        axes.imshow(picture, extent=(0, full_width, full_height, 0))
        for digit in transcript.digits:
            is_doubtful = digit.label == NOT_A_DIGIT or digit.probability < SURE
            is_tagged = is_doubtful or len(transcript.digits) <= _MOST_DIGITS
            colour = _DOUBTFUL_COLOUR if is_doubtful else _SURE_COLOUR
            _draw_box(axes, digit.box, short(digit.label, 8) if is_tagged else "", colour)
        for box in transcript.unread[:_MOST_DIGITS]:
            _draw_box(axes, box, "", _DOUBTFUL_COLOUR)
    return figure


def _end_of(path: str, most: int) -> str:
    """The last characters of a path, with ? for any byte that is not UTF-8."""
    text = path.encode(errors="replace").decode()
    return text if len(text) <= most else f"\N{HORIZONTAL ELLIPSIS}{text[1 - most :]}"


def _draw_box(axes: Any, box: PixelBox, label: str, colour: str) -> None:
    left, top, right, bottom = box
    size = right - left, bottom - top
    axes.add_patch(Rectangle((left, top), *size, fill=False, color=colour, clip_on=False))
    if label:
        tag = {"facecolor": colour, "linewidth": 0, "pad": 1}
        axes.text(left, top, label, color="white", size=7.5, va="bottom", bbox=tag)
