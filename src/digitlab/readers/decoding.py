"""Decoding a dataset's picture files into arrays of images.

Pictures of one size on clean paper are kept as they are, or resized to the `shape` hint. Any others
count as photos, and are prepared to MNIST's style exactly as `digitlab predict` prepares them. Each
page of a file is an image, with that file's label.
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
    """Fill in the parts' images, and return the fields of the Dataset that record how.

    That is `prepared_to` for photos, and otherwise `resized_from`. `path` is for messages.
    """
    files = [file for part in parts for file in part.pictures]
    sample = _sample(files)
    stored_shape = sample[0].size[::-1]
    photos = are_photos(sample)
    check_limits(len(files), math.prod(hints.shape or ((28, 28) if photos else stored_shape)))

    pages = None if photos else _decode_as_stored(files, stored_shape, hints)
    record: dict[str, Any]
    if pages is None:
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
        _fill(part, list(islice(pages_of_next_file, len(part.pictures))))
    return record


def _sample(files: list[File]) -> list[Image.Image]:
    """Open a few evenly spaced files, and take more than the first page if there are very few."""
    chosen = files[:: 1 + len(files) // _SAMPLE_SIZE]
    pages_each = max(1, _SAMPLE_SIZE // len(chosen))
    pages = (islice(pages_of(file, WORKING_SIDE), pages_each) for file in chosen)
    return [opaque(page) for file_pages in pages for page in file_pages]


def _decode_as_stored(
    files: list[File], stored_shape: tuple[int, int], hints: Hints
) -> PagesByFile | None:
    """Return each page in grey, or None as soon as one does not have `stored_shape`.

    A page of more than 8 bits comes as float32 with its stored values, and any other as uint8.
    """
    pages: PagesByFile = []
    count = 0
    for file in files:
        pages.append([])
        for page in pages_of(file, WORKING_SIDE):
            if page.size[::-1] != stored_shape:
                return None
            grey = Image.fromarray(deep_values(page)) if is_deep(page) else opaque(page)
            pages[-1].append(resized(grey, hints.shape))
            count += 1
            check_limits(count, pages[-1][-1].size)
    return pages


def _on_one_scale(pages: PagesByFile, hints: Hints) -> PagesByFile:
    """Scale pages of more than 8 bits to 0..255, by one factor for the whole dataset.

    If the `pixel_range` hint gives their scale, they stay on it, and any 8-bit pages join them.
    """
    deep = [image for images in pages for image in images if image.dtype != np.uint8]
    if not deep:
        return pages
    low = float(min(image.min() for image in deep))
    high = float(max(image.max() for image in deep))
    # 12 bits stored in 16 look like a faint picture, so only a bright one is taken for 16 bits.
    is_16_bit = low >= 0 and 2**15 <= high < 2**16
    white = max(scale_of(low, high, hints.pixel_range or (65535 if is_16_bit else None)))

    def rescaled(image: Array) -> Array:
        if hints.pixel_range:
            return image * np.float32(white / 255) if image.dtype == np.uint8 else image
        return image if image.dtype == np.uint8 else image.clip(0, white) * np.float32(255 / white)

    return [list(map(rescaled, images)) for images in pages]


def _decode_as_photos(files: list[File], labels: list[str | None], style: Style) -> PagesByFile:
    """Prepare each page to the style. A page without ink is an error, except in a blank class."""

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
    """Find the classes that are meant to be blank, from each file's label and its blank pages.

    Such a class has a name like `empty`, or is the only one in which most pictures are blank.
    """
    page_counts, blank_counts = Counter[str](), Counter[str]()
    for label, blanks in zip(labels, is_blank, strict=True):
        if label is not None:
            page_counts[label] += len(blanks)
            blank_counts[label] += sum(blanks)
    mostly_blank = {label for label in page_counts if 2 * blank_counts[label] > page_counts[label]}
    if len(mostly_blank) > 1:  # then it is the photos that are at fault
        mostly_blank = set()
    return mostly_blank | set(filter(_BLANK_CLASS_NAME.search, page_counts))


def _file_labels(parts: list[Part]) -> list[str | None]:
    """List the label of each picture file as text, or None where its part has no labels."""
    labels: list[str | None] = []
    for part in parts:
        labels += [None] * len(part.pictures) if part.labels is None else map(str, part.labels)
    return labels


def _fill(part: Part, pages: PagesByFile) -> None:
    """Give a part its images, and repeat each file and its label once for each of its pages."""
    page_counts = list(map(len, pages))
    part.images = np.array([image for images in pages for image in images])
    part.pictures = [part.pictures[index] for index in np.arange(len(pages)).repeat(page_counts)]
    if part.labels is not None:
        part.labels = part.labels.repeat(page_counts)
