"""Decoding the picture files of a dataset into one array of images."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError, listed
from digitlab.core.machine import cores
from digitlab.data.style import mnist_style
from digitlab.pictures.preparation import WORKING_SIDE, are_photos, prepare_picture, resized
from digitlab.readers.access import check_limits
from digitlab.readers.hints import Hints
from digitlab.readers.parts import Part
from digitlab.readers.picture_file import open_picture


def decode(parts: list[Part], hints: Hints, notes: list[str]) -> dict[str, Any]:
    """Fill in the parts' images, and say for the Dataset how they were prepared or resized."""
    files = [file for part in parts for file in part.pictures]
    opened = partial(open_picture, enough=WORKING_SIDE)
    sample = list(map(opened, files[:: 1 + len(files) // 20]))
    size, photos = sample[0].size[::-1], are_photos(sample)
    check_limits(len(files), math.prod(hints.shape or ((28, 28) if photos else size)))
    alike = takewhile(lambda p: p.size[::-1] == size, map(opened, [] if photos else files))
    images: list[Any] = [resized(picture, hints.shape) for picture in alike]
    record: dict[str, Any] = {"resized_from": size if hints.shape not in (None, size) else None}
    if len(images) < len(files):
        record = {"prepared_to": (style := mnist_style(hints.shape or (28, 28)))}
        notes.append("The pictures were prepared as photos, to MNIST's style.")
        with ThreadPoolExecutor(cores()) as pool:
            images = list(pool.map(lambda file: prepare_picture(opened(file), style), files))
    if blank := [str(f.path) for f, image in zip(files, images, strict=True) if image is None]:
        raise DigitlabError(f"{listed(blank)}: no ink stands out. Remove, or photograph again.")
    for part in parts:
        part.images, images = np.array(images[: len(part.pictures)]), images[len(part.pictures) :]
    return record
