"""Each binary format, and LIBSVM, as named arrays."""

import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.readers.access import File, check_claim, damaged, in_child, require_room, unpacked
from digitlab.readers.parts import row_length

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def arrays_of(file: File, form: str, here: bool = False) -> dict[str, Any]:
    """Arrays, perhaps sparse. The fields of a struct or group have names like mnist/train/x."""
    if form in _CRASHING and not here:
        return dict(in_child(arrays_of, file, form, True))
    require_room(file.size)
    with unpacked(file) as stream:
        return dict(_flattened(READERS[form](file, stream), ""))


def _flattened(content: dict[str, Any], route: str) -> Iterator[tuple[str, Any]]:
    for name, value in content.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{route}{name}/")
        elif not name.startswith("__") and not isinstance(value, list):  # of structs
            if np.size(value) > 2**24 and value.dtype == float:  # pixels: half as much to hand over
                value = value.astype(np.float32)
            yield route + name, value if hasattr(value, "toarray") else np.atleast_1d(value)


def _idx(file: File, stream: IO[bytes]) -> dict[str, Any]:
    """Two zero bytes, a type, the number of axes, their sizes, the values."""
    try:
        _, code, axes = struct.unpack(">HBB", stream.read(4))
        count, *shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
        row = np.dtype(_IDX_TYPES[code]).itemsize * math.prod(shape)
    except (struct.error, KeyError, ValueError):
        raise damaged("it ends, or is garbled, within its header") from None
    check_claim(file, (count, *shape))
    if len(data := stream.read(count * row)) < count * row:
        raise damaged(f"it ends after {len(data) // row:,} of {count:,} rows")
    if stream.read(1):  # reaching the end also checks gzip's checksum
        raise damaged(f"it goes on after the {count:,} rows that its header announces")
    values = np.frombuffer(data, _IDX_TYPES[code]).reshape(count, *shape)
    return {"its array": values[:, 0] if shape == [8] else values}  # QMNIST's class comes first


def _numpy(file: File, stream: IO[bytes]) -> dict[str, Any]:
    try:
        loaded = np.load(stream, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"its array": loaded}
        require_room(sum(member.file_size for member in loaded.zip.infolist()))
        return {name: loaded[name] for name in loaded}
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
    raise DigitlabError("it holds pickled objects, which can run code. Use .astype(float) or str.")


def _mat(file: File, stream: IO[bytes]) -> dict[str, Any]:
    from scipy.io import loadmat, whosmat

    with suppress(TypeError):  # whosmat cannot list an object, such as a table or a date
        for _, shape, kind in whosmat(stream):
            check_claim(file, () if kind in ("sparse", "logical") else shape)
    return dict(loadmat(stream, simplify_cells=True))


def _hdf5(file: File, stream: IO[bytes]) -> dict[str, Any]:
    """Also MAT 7.3, which stores the axes in reverse, and letters as numbers."""
    import h5py

    def load(item: Any) -> Any:
        if isinstance(item, h5py.Group):
            return {name: load(inner) for name, inner in item.items() if name[0] != "#"}
        require_room(item.nbytes)
        if (kind := item.attrs.get("MATLAB_class")) == b"cell":
            return np.array([str(load(item.file[cell])) for cell in item[()].flat], object)
        if kind == b"char" and item.ndim == 2:
            return np.squeeze(["".join(map(chr, row)) for row in item[()].T])
        return item[()].T if kind else item[()]

    return dict(load(h5py.File(stream)))


def _parquet(file: File, stream: IO[bytes]) -> dict[str, Any]:
    """An array for each column. Hugging Face stores a picture as its bytes and its path."""
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(stream)
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    require_room(sum(group.total_byte_size for group in groups))
    table = parquet.read().flatten()
    return {name.removesuffix(".bytes"): table[name] for name in table.column_names}


def _libsvm(file: File, stream: IO[bytes]) -> dict[str, Any]:
    """Zeros are not written, so the file does not say how many of them end each image."""
    from sklearn.datasets import load_svmlight_file

    images, labels = load_svmlight_file(stream, dtype=np.float32)
    width = row_length(images[:100, :16384].toarray())
    images.resize(len(labels), width * max(width, math.ceil(images.shape[1] / width)))
    return {"X": images, "y": labels}


_CRASHING = {"MAT": _mat, "HDF5": _hdf5, "Parquet": _parquet}
READERS = {"IDX": _idx, "NumPy": _numpy, "LIBSVM": _libsvm, **_CRASHING}
