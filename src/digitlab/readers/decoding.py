"""Decoding a dataset's picture files into arrays of images.

If all pictures have one size and clean paper, they are kept as they are, or resized to the `shape`
hint. Otherwise they count as photos and are *prepared*: the digit is cut out and made to look like
MNIST's, exactly as `digitlab predict` does it. Each page of a file, such as a TIFF, is an image
with that file's label. A Part holds the files and labels of one split.
"""

import math
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from digitlab.core.errors import DigitlabError, listed, under_key
from digitlab.core.files import Array
from digitlab.core.machine import cores
from digitlab.data.style import Style, mnist_style
from digitlab.pictures.preparation import WORKING_SIDE, are_photos, prepare_picture, resized
from digitlab.pictures.styling import bare_paper
from digitlab.readers.access import File, check_limits
from digitlab.readers.hints import Hints
from digitlab.readers.parts import Part
from digitlab.readers.picture_file import deep_values, is_deep, opaque, pages_of
from digitlab.readers.pixel_scale import scale_of

_SAMPLE_SIZE = 20  # pictures, by which a dataset is taken for photos or not
_BLANK_CLASS_NAME = re.compile(r"(?<![a-z])(blank|empty|none|nothing|background)", re.I)
PagesByFile = list[list[Array]]


def decode(path: Path, parts: list[Part], hints: Hints, notes: list[str]) -> dict[str, Any]:
    """Decode the parts' picture files, and store the images in the parts.

    Return one field for the Dataset, as a dictionary. For photos it is `prepared_to`, the style
    that they were given. For other pictures it is `resized_from`, their original shape if they were
    resized. `path` is used only in error messages.
    """
    files = [file for part in parts for file in part.pictures]
    sample = _sample_pages(files)
    stored_shape = sample[0].size[::-1]
    photos = are_photos(sample)
    check_limits(len(files), math.prod(hints.shape or ((28, 28) if photos else stored_shape)))

    pages = None if photos else _decode_as_stored(files, stored_shape, hints)
    record: dict[str, Any]
    if pages is None:  # they look like photos, or their sizes differ
        style = mnist_style(hints.shape or (28, 28))
        pages = _decode_as_photos(files, _file_labels(parts), style)
        notes.append("The pictures were prepared as photos, to MNIST's style.")
        record = {"prepared_to": style}
    else:
        with under_key(f"{path}: "):
            pages = _on_one_scale(pages, hints)
        record = {"resized_from": None if hints.shape in (None, stored_shape) else stored_shape}

    pages_of_next_file = iter(pages)
    for part in parts:
        _store_pages(part, list(islice(pages_of_next_file, len(part.pictures))))
    return record


def _sample_pages(files: list[File]) -> list[Image.Image]:
    """Return up to `_SAMPLE_SIZE` pages, from files that are evenly spaced in the list.

    Usually that is the first page of each chosen file. If there are few files, each gives more
    pages.
    """
    chosen = files[:: 1 + len(files) // _SAMPLE_SIZE]
    pages_each = max(1, _SAMPLE_SIZE // len(chosen))
    pages = (islice(pages_of(file, WORKING_SIDE), pages_each) for file in chosen)
    return [opaque(page) for file_pages in pages for page in file_pages]


def _decode_as_stored(
    files: list[File], stored_shape: tuple[int, int], hints: Hints
) -> PagesByFile | None:
    """Decode every page of every file in grey, resized to the `shape` hint if that is set.

    Return None as soon as a page does not have `stored_shape`. A page of more than 8 bits becomes
    float32 and keeps its stored values. Any other page becomes uint8.
    """
    pages: PagesByFile = []
    count = 0
    for file in files:
        pages.append([])
        for page in pages_of(file, WORKING_SIDE):
            if page.size[::-1] != stored_shape:
                return None
            grey = Image.fromarray(deep_values(page)) if is_deep(page) else opaque(page)
            image = resized(grey, hints.shape)
            pages[-1].append(image)
            count += 1
            check_limits(count, image.size)
    return pages


def _on_one_scale(pages: PagesByFile, hints: Hints) -> PagesByFile:
    """Bring 8-bit pages and deep pages, which have more than 8 bits, to one scale.

    Normally the deep pages are scaled to 0..255, by one factor for the whole dataset. If the
    `pixel_range` hint is set, the deep pages keep their values, and the 8-bit pages are scaled to
    the hint's range instead.
    """
    deep = [image for images in pages for image in images if image.dtype != np.uint8]
    if not deep:
        return pages
    low = float(min(image.min() for image in deep))
    high = float(max(image.max() for image in deep))
    # A 16-bit file with low values may be a faint picture, or may hold only 12 bits. So the scale
    # is taken to be 16 bits only if some pixel is in the upper half of that range.
    is_16_bit = low >= 0 and 2**15 <= high < 2**16
    white = max(scale_of(low, high, hints.pixel_range or (65535 if is_16_bit else None)))

    def rescaled(image: Array) -> Array:
        if hints.pixel_range:
            return image * np.float32(white / 255) if image.dtype == np.uint8 else image
        return image if image.dtype == np.uint8 else image.clip(0, white) * np.float32(255 / white)

    return [list(map(rescaled, images)) for images in pages]


def _decode_as_photos(files: list[File], labels: list[str | None], style: Style) -> PagesByFile:
    """Prepare each page of each file to the style. `labels` has each file's label.

    A page on which no ink is found is an error, unless its class is meant to be blank. In that case
    the page becomes an image of bare paper.
    """

    def prepare(file: File) -> list[Array | None]:
        return [prepare_picture(opaque(page), style) for page in pages_of(file, WORKING_SIDE)]

    with ThreadPoolExecutor(cores()) as pool:
        pages = list(pool.map(prepare, files))

    is_blank = [[image is None for image in images] for images in pages]
    blank_classes = _blank_classes(labels, is_blank)
    faulty = [
        str(file.path)
        for file, label, blanks in zip(files, labels, is_blank, strict=True)
        if any(blanks) and label not in blank_classes
    ]
    if faulty:
        raise DigitlabError(f"{listed(faulty)}: no ink stands out. Remove, or photograph again.")
    paper = bare_paper(style)
    return [[paper if image is None else image for image in images] for images in pages]


def _blank_classes(labels: list[str | None], is_blank: list[list[bool]]) -> set[str]:
    """Return the labels of the classes whose pictures are meant to be blank.

    Such a class has a name like `empty`, or is the only class in which most pictures are blank.
    `labels` has each file's label, and `is_blank` has a flag for each page of each file.
    """
    page_counts, blank_counts = Counter[str](), Counter[str]()
    for label, blanks in zip(labels, is_blank, strict=True):
        if label is not None:
            page_counts[label] += len(blanks)
            blank_counts[label] += sum(blanks)
    mostly_blank = {label for label in page_counts if 2 * blank_counts[label] > page_counts[label]}
    if len(mostly_blank) > 1:  # several blank classes are more likely a sign of bad photos
        mostly_blank = set()
    return mostly_blank | set(filter(_BLANK_CLASS_NAME.search, page_counts))


def _file_labels(parts: list[Part]) -> list[str | None]:
    """List the label of each picture file as text, or None where its part has no labels."""
    labels: list[str | None] = []
    for part in parts:
        labels += [None] * len(part.pictures) if part.labels is None else map(str, part.labels)
    return labels


def _store_pages(part: Part, pages: PagesByFile) -> None:
    """Set a part's images to the decoded pages of its files.

    A file may have several pages. Its entries in `part.pictures` and `part.labels` are then
    repeated, so that both still have one entry for each image.
    """
    page_counts = list(map(len, pages))
    part.images = np.array([image for images in pages for image in images])
    part.pictures = [part.pictures[index] for index in np.arange(len(pages)).repeat(page_counts)]
    if part.labels is not None:
        part.labels = part.labels.repeat(page_counts)
