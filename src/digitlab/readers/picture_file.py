"""Opening one picture file as a viewer would show it."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from digitlab.core.errors import DigitlabError
from digitlab.readers.access import decoding, reading

MAX_MEGAPIXELS = 80
_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF"]
_TOO_LARGE = f"the picture has over {MAX_MEGAPIXELS} megapixels. Crop or shrink it."


def open_picture(path: Path, enough: int | None = None) -> Image.Image:
    """Upright and opaque, in mode L, RGB or F, with values of 0..255.

    A large JPEG is decoded at a reduced size, if `enough` pixels each way remain.
    """
    with reading(path), path.open("rb") as file, decoding():
        try:
            picture: Image.Image = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            raise DigitlabError("this is no picture that can be read. Use PNG or JPEG.") from None
        except Image.DecompressionBombError:
            raise DigitlabError(_TOO_LARGE) from None
        if enough:
            picture.draft(None, (enough, enough))
        if picture.width * picture.height > MAX_MEGAPIXELS * 1e6:
            raise DigitlabError(_TOO_LARGE)
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode.startswith(("I", "F")):
            return _from_deep(picture)
        if picture.has_transparency_data:
            return _on_paper(picture.convert("RGBA"))
        return picture if picture.mode == "L" else picture.convert("RGB")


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
