"""IDX, the format of MNIST: two zero bytes, a type, the number of axes, their sizes, the values."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.access import check_claim, check_limits, damaged, unpacked
from digitlab.readers.blocks import BLOCK_PIXELS, Block, blocks_of
from digitlab.readers.hints import Hints
from digitlab.readers.parts import Part

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read(file: Path, hints: Hints) -> list[Part]:
    blocks: list[Block] = []
    count = 0
    for images in _chunks(file):
        if images.ndim == 1:
            raise DigitlabError("it holds labels. Give the image file, or the folder with both.")
        blocks += blocks_of(images, count)
        count += len(images)
    return [Part("IDX", file.name, blocks)]


def read_labels(file: Path) -> Array:
    chunks = list(_chunks(file))
    if chunks and chunks[0].ndim == 3:
        raise DigitlabError("it holds images, not labels. Check the names of the files.")
    # QMNIST has a row for each image, which starts with the class.
    columns = [rows.reshape(len(rows), -1)[:, 0] for rows in chunks]
    return np.concatenate(columns) if columns else np.empty(0)


def _chunks(file: Path) -> Iterator[Array]:
    """The file's array, some rows at a time."""
    with unpacked(file) as stream:
        try:
            zeros, code, axes = struct.unpack(">HBB", stream.read(4))
            shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
        except struct.error:
            raise damaged("it ends within its header") from None
        if zeros or code not in _TYPES or not 1 <= axes <= 3:
            raise damaged("its header is not that of IDX images or labels")
        dtype, count, row = np.dtype(_TYPES[code]), shape[0], math.prod(shape[1:])
        check_limits(count, row)
        check_claim(file, shape, dtype.itemsize)
        step, row_bytes = max(1, BLOCK_PIXELS // row), row * dtype.itemsize
        for start in range(0, count, step):
            wanted = min(step, count - start) * row_bytes
            if len(data := stream.read(wanted)) < wanted:
                raise damaged(f"it ends after {start + len(data) // row_bytes:,} of {count:,} rows")
            yield np.frombuffer(data, dtype).reshape(-1, *shape[1:])
        if stream.read(1):  # reaching the end also checks gzip's checksum
            raise damaged(f"it goes on after the {count:,} rows that its header announces")
