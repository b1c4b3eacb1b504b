"""MAT files of versions 5 to 7: a header, then elements that each have a type and a size.

Not read with scipy.io.loadmat, which one wrong byte can make end the process.
"""

import math
import struct
import zlib
from functools import partial
from pathlib import Path

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.access import check_claim, damaged, decoding, require_room, unpacked
from digitlab.readers.hints import Hints
from digitlab.readers.parts import Part
from digitlab.readers.variables import Loaders, only_labels, parts_of

_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8"}
_TYPES |= {13: "u8", 16: "u1", 17: "u2", 18: "u4"}
_COMPRESSED = 15
_CELL, _CHAR, _SPARSE, _NUMERIC = 1, 4, 5, range(6, 16)  # classes of arrays
_COMPLEX = 0x800


def read(file: Path, hints: Hints) -> list[Part]:
    return parts_of("MAT", file.name, _loaders(file), hints)


def read_labels(file: Path) -> Array:
    return only_labels(_loaders(file))


def _loaders(file: Path) -> Loaders:
    loaders: Loaders = {}
    with unpacked(file) as stream, decoding():
        if stream.read(128)[124:] != b"\0\1IM":
            raise DigitlabError(
                "only MAT versions 5 to 7 are read, not 7.3. In MATLAB or Octave, run: "
                f"s = load('{file.name}'); save('-v7', 'digits.mat', '-struct', 's')"
            )
        while tag := stream.read(8):
            kind, size = struct.unpack("<II", tag)
            check_claim(file, [size], 1)
            if len(data := stream.read(size)) < size:
                raise damaged("it ends within a variable")
            fields = _fields(_inflated(file, data) if kind == _COMPRESSED else memoryview(data))
            name = fields[2].tobytes().decode()
            loaders[name] = partial(_variable, name, fields)
    return loaders


def _inflated(file: Path, data: bytes) -> memoryview:
    _, size = struct.unpack("<II", zlib.decompressobj().decompress(data, 8))
    check_claim(file, [size], 1)
    inflater = zlib.decompressobj()
    content = inflater.decompress(data, size + 9)
    if not inflater.eof:
        raise damaged("a variable has not the size that it announces")
    return memoryview(content)[8:]


def _fields(data: memoryview) -> list[Array]:
    """The elements within an array: its flags, shape and name, and then its content."""
    fields = []
    while data:
        kind, size = struct.unpack_from("<II", data)
        start = 8
        if kind >> 16:  # up to four bytes are packed into the tag itself
            kind, size, start = kind & 0xFFFF, kind >> 16, 4
        fields.append(np.frombuffer(data[start : start + size], "<" + _TYPES.get(kind, "u1")))
        data = data[(start + size + 7) // 8 * 8 :]
    return fields


def _variable(name: str, fields: list[Array]) -> Array:
    with decoding():
        flags, sizes, _, *content = fields
        kind, shape = int(flags[0]) & (_COMPLEX | 0xFF), tuple(sizes.tolist())
        if kind == _CELL:  # of class names
            cells = [str(_variable(name, _fields(cell.data)).item()) for cell in content]
            return np.array(cells, object)
        if kind == _SPARSE:
            rows, starts, values = content
            require_room(math.prod(shape) * values.itemsize)
            dense = np.zeros(shape, values.dtype)
            columns = np.searchsorted(starts, np.arange(len(values)), side="right") - 1
            dense[rows[: len(values)], columns] = values
            return dense
        if kind != _CHAR and kind not in _NUMERIC:
            raise DigitlabError(f"{name} is not a plain matrix. Save images and labels as such.")
        values = content[0]
        if kind == _CHAR and values.itemsize == 1:
            values = np.array([ord(letter) for letter in values.tobytes().decode()])
        if values.size != math.prod(shape):
            raise damaged(f"{name} claims {' x '.join(map(str, shape))} values")
        values = values.reshape(shape, order="F")
        return np.array(["".join(map(chr, row)) for row in values]) if kind == _CHAR else values
