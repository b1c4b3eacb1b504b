"""Opening one picture file as a viewer would show it."""

from importlib import import_module
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin, UnidentifiedImageError

from digitlab.core.errors import DigitlabError
from digitlab.readers.access import File, reading
from digitlab.readers.finding import on_disk

MAX_MEGAPIXELS = 80  # as decoded
_MAX_JPEG_MEGAPIXELS = 250
_FORMATS = ["PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF"]
_TOO_LARGE = f"the picture has over {MAX_MEGAPIXELS} megapixels. Crop or shrink it."


def open_picture(file: Path | File, enough: int | None = None) -> Image.Image:
    """Upright and opaque, in mode L, RGB or F, with values of 0..255.

    A large JPEG is decoded at a reduced size, if `enough` pixels each way remain.
    """
    file = file if isinstance(file, File) else on_disk(file, file.parent)
    with reading(file.path), file.open() as stream:
        picture = _identified(stream)
        if enough and picture.width * picture.height <= _MAX_JPEG_MEGAPIXELS * 1e6:
            picture.draft(None, (enough, enough))
        if picture.width * picture.height > MAX_MEGAPIXELS * 1e6:
            raise DigitlabError(_TOO_LARGE)
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode.startswith(("I", "F")):
            return _from_deep(picture)
        if picture.has_transparency_data:
            return _on_paper(picture.convert("RGBA"))
        return picture if picture.mode == "L" else picture.convert("RGB")


def _identified(stream: IO[bytes]) -> Image.Image:
    start = stream.read(12)
    stream.seek(0)
    if start.startswith(b"\xff\xd8\xff"):  # Image.open would refuse the largest phone photos
        return JpegImagePlugin.JpegImageFile(stream)
    try:
        return Image.open(stream, formats=_FORMATS)
    except UnidentifiedImageError:
        if start[4:8] == b"ftyp":
            return import_module("pillow_heif").HeifImageFile(stream)  # type: ignore[no-any-return]
        raise DigitlabError("this is no picture that can be read. Use PNG or JPEG.") from None
    except Image.DecompressionBombError:
        raise DigitlabError(_TOO_LARGE) from None


def _from_deep(picture: Image.Image) -> Image.Image:
    """16-bit or float grey, which Pillow's own conversion would clip."""
    values = np.nan_to_num(np.asarray(picture, np.float32))
    full = next((top for top in (1, 255) if values.max() <= top), 65535)
    return Image.fromarray(values.clip(0, full) * np.float32(255 / full))


def _on_paper(picture: Image.Image) -> Image.Image:
    """Fill what is transparent with white, or with black if all that shows is light ink."""
    alpha = picture.getchannel("A")
    shown = np.asarray(picture.convert("L"))[np.asarray(alpha) > 127]
    paper = Image.new("RGB", picture.size, "black" if shown.min(initial=255) > 160 else "white")
    paper.paste(picture, mask=alpha)
    return paper
