"""NumPy's .npz archives and .npy files."""

import zipfile
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.access import check_claim, decoding, unpacked
from digitlab.readers.hints import Hints
from digitlab.readers.parts import Part
from digitlab.readers.variables import Loaders, only_labels, parts_of


def read(file: Path, hints: Hints) -> list[Part]:
    return parts_of("NumPy", file.name, _loaders(file), hints)


def read_labels(file: Path) -> Array:
    return only_labels(_loaders(file))


def _loaders(file: Path) -> Loaders:
    with unpacked(file) as stream, decoding():
        if stream.read(2) != b"PK":
            return {"its array": partial(_load, file, None)}
        members = [name for name in zipfile.ZipFile(stream).namelist() if name.endswith(".npy")]
    if not members:
        raise DigitlabError("this is a zip archive or a workbook. Unpack it, or save it as CSV.")
    return {name.removesuffix(".npy"): partial(_load, file, name) for name in members}


def _load(file: Path, member: str | None) -> Array:
    with (
        unpacked(file) as whole,
        decoding(),
        zipfile.ZipFile(whole).open(member) if member else whole as stream,
    ):
        short = npy.read_magic(stream) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if short else npy.read_array_header_2_0)(
            stream
        )
        if dtype.hasobject:
            raise DigitlabError(
                f"{member or 'it'} holds pickled objects, which can run code. "
                "Save it again after .astype(float) or .astype(str)."
            )
        check_claim(file, shape, max(1, dtype.itemsize))
        stream.seek(0)
        return np.asarray(npy.read_array(stream, allow_pickle=False))
