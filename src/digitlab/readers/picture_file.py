"""Opening a picture file as a viewer would show it: upright, opaque and with values of 0..255.

Every picture that digitlab reads passes through here, whether it is part of a dataset or is given
to `digitlab read` or `digitlab predict`.
"""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin, TiffImagePlugin, UnidentifiedImageError

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.access import File, on_disk, reading

MAX_MEGAPIXELS = 80  # as decoded
_MAX_JPEG_MEGAPIXELS = 250  # as stored: a JPEG can be decoded at a reduced size
_FORMATS = ["PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF"]
_TOO_LARGE = f"the picture has over {MAX_MEGAPIXELS} megapixels. Crop or shrink it."
_WHITE_LEVELS = 1, 255, 1023, 4095, 16383, 65535  # of floats, and of 8, 10, 12, 14 and 16 bits
_FULL_SIZE = "digitlab full size"  # a key of a picture's `info`
_TIFF_SUBFILE_TYPE = 254  # the tag whose lowest bit marks a page as a thumbnail of another


def open_picture(file: Path | File, enough: int | None = None) -> Image.Image:
    """Open a file that holds one picture, and return it upright, opaque and with values of 0..255.

    If `enough` is given, a large JPEG is decoded at a reduced size, which is faster. The reduction
    leaves at least `enough` pixels in both width and height.
    """
    file = file if isinstance(file, File) else on_disk(file, file.parent)
    pages = pages_of(file, enough)
    first_page = next(pages)
    if next(pages, None) is not None:
        raise DigitlabError(
            f"{file.path}: it has several pages or frames. Save each as a picture of its own."
        )
    with reading(file.path):
        return opaque(first_page)


def as_viewed(picture: Image.Image) -> Image.Image:
    """Return an upright, opaque copy of a picture, in mode L, RGB or F, with values of 0..255."""
    return opaque(_upright_copy(picture))


def full_size(picture: Image.Image) -> tuple[int, int]:
    """Return the width and height that a picture has in its file, once it is turned upright.

    This is larger than `picture.size` if `open_picture` decoded a JPEG at a reduced size.
    """
    # The size was recorded before the picture was turned, so its two sides may be swapped.
    shorter, longer = sorted(picture.info.get(_FULL_SIZE, picture.size))
    return (longer, shorter) if picture.width > picture.height else (shorter, longer)


def pages_of(file: File, enough: int | None = None) -> Iterator[Image.Image]:
    """Yield each page of a TIFF, each frame of an animation, or else the file's one picture.

    The pages are upright, but keep the mode and the values that the file gives them. Thumbnails are
    skipped. With `enough`, a large JPEG is decoded at a reduced size, which leaves at least that
    many pixels in both width and height.
    """
    with reading(file.path), file.open() as stream:
        picture = _open_stream(stream)
        if enough and picture.width * picture.height <= _MAX_JPEG_MEGAPIXELS * 1e6:
            picture.info[_FULL_SIZE] = picture.size
            picture.draft(None, (enough, enough))
        # The further pictures in a phone's JPEG or HEIC are previews and depth maps.
        count = getattr(picture, "n_frames", 1) if picture.format in _FORMATS else 1
        if count == 1:
            yield _upright_copy(picture)
            return
        full_pages = [page for page in range(count) if not _is_thumbnail(picture, page)]
        for page in full_pages or [0]:
            picture.seek(page)
            yield _upright_copy(picture)


def is_deep(picture: Image.Image) -> bool:
    """Whether a picture is grey with more than 8 bits a pixel, as integers or as floats."""
    return picture.mode.startswith(("I", "F"))


def deep_values(picture: Image.Image) -> Array:
    """Return the stored values of a picture of more than 8 bits, as float32 without NaNs."""
    return np.nan_to_num(np.asarray(picture, np.float32))


def opaque(picture: Image.Image) -> Image.Image:
    """Convert a picture to mode L, RGB or F, with values of 0..255 and nothing transparent."""
    if is_deep(picture):
        return _scaled_to_255(picture)
    if picture.has_transparency_data:
        return _on_paper(picture.convert("RGBA"))
    return picture if picture.mode in ("L", "RGB") else picture.convert("RGB")


def _open_stream(stream: IO[bytes]) -> Image.Image:
    """Open a picture in the format that its content shows. The pixels are not decoded yet."""
    start = stream.read(12)
    stream.seek(0)
    if start.startswith(b"\xff\xd8\xff"):  # a JPEG. Image.open would refuse the largest photos
        return JpegImagePlugin.JpegImageFile(stream)
    try:
        return Image.open(stream, formats=_FORMATS)
    except UnidentifiedImageError:
        if start[4:8] == b"ftyp":  # HEIC, which needs an optional package
            return import_module("pillow_heif").HeifImageFile(stream)  # type: ignore[no-any-return]
        raise DigitlabError("this is no picture that can be read. Use PNG or JPEG.") from None
    except Image.DecompressionBombError:
        raise DigitlabError(_TOO_LARGE) from None


def _is_thumbnail(picture: Image.Image, page: int) -> bool:
    """Whether a page of a TIFF is marked as a small copy of another."""
    if not isinstance(picture, TiffImagePlugin.TiffImageFile):
        return False
    picture.seek(page)
    return bool(picture.tag_v2.get(_TIFF_SUBFILE_TYPE, 0) & 1)


def _upright_copy(picture: Image.Image) -> Image.Image:
    """Decode a picture, unless it is too large, and turn it as its EXIF orientation says."""
    if picture.width * picture.height > MAX_MEGAPIXELS * 1e6:
        raise DigitlabError(_TOO_LARGE)
    return ImageOps.exif_transpose(picture)


def _scaled_to_255(picture: Image.Image) -> Image.Image:
    """Scale 16-bit or float grey to 0..255. Pillow's own conversion would clip it.

    Cameras store 10, 12 or 14 bits in 16 without saying so. White is therefore taken to be the
    lowest of the usual levels that no pixel exceeds.
    """
    values = deep_values(picture)
    brightest = values.max(initial=0)
    white = next((level for level in _WHITE_LEVELS if brightest <= level), _WHITE_LEVELS[-1])
    return Image.fromarray(values.clip(0, white) * np.float32(255 / white))


def _on_paper(picture: Image.Image) -> Image.Image:
    """Lay an RGBA picture on white paper, or on black paper if all its visible pixels are light."""
    alpha = picture.getchannel("A")
    visible_greys = np.asarray(picture.convert("L"))[np.asarray(alpha) > 127]
    has_light_ink = visible_greys.min(initial=255) > 160
    paper = Image.new("RGB", picture.size, "black" if has_light_ink else "white")
    paper.paste(picture, mask=alpha)
    return paper
