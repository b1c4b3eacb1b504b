"""Loading a file of IDX, NumPy, MAT, HDF5, Parquet or LIBSVM as a dictionary of named arrays.

This module knows the formats. `named_arrays` then decides which arrays are images and which labels.
"""

import json
import math
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.access import (
    File,
    check_claim,
    damaged,
    in_child,
    require_bytes,
    start_of,
    unpacked,
)
from digitlab.readers.hints import Hints
from digitlab.readers.image_shapes import likely_width

UNNAMED = "its array"  # the name that the one array of an IDX or .npy file gets, also in messages
ARRAY_FORMATS = {"IDX", "NumPy", "MAT", "HDF5", "Parquet", "LIBSVM"}
_READ_IN_CHILD = {"MAT", "HDF5", "Parquet"}  # a damaged file can crash their libraries
_MOST_FLOAT64_VALUES = 2**24  # a larger array is converted to float32
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def arrays_of(file: File, file_format: str, hints: Hints) -> dict[str, Any]:
    """Load a file's arrays, which may be sparse. Nested ones get names like mnist/train/x."""
    if file_format in _READ_IN_CHILD:
        return dict(in_child(_load, file, file_format, hints))
    return _load(file, file_format, hints)


def _load(file: File, file_format: str, hints: Hints) -> dict[str, Any]:
    """Load a file's arrays in this process, and return them in one flat dictionary."""
    require_bytes(file.size)
    with unpacked(file) as stream:
        match file_format:
            case "IDX":
                content = _load_idx(file, stream)
            case "NumPy":
                content = _load_numpy(stream)
            case "MAT":
                content = _load_mat(file, stream)
            case "HDF5":
                content = _load_hdf5(stream)
            case "Parquet":
                content = _load_parquet(stream)
            case _:
                content = _load_libsvm(file, stream, hints)
        return dict(_flattened(content, prefix=""))


def _flattened(content: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield the name and the value of each array in nested dictionaries.

    Nested names are joined with slashes, as in train/x. Very large float64 arrays become float32.
    """
    for name, value in content.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}/")
        # SciPy returns a MAT file's header under names like __version__, and arrays of structs as
        # lists. Both are skipped.
        elif not name.startswith("__") and not isinstance(value, list):
            if np.size(value) > _MOST_FLOAT64_VALUES and value.dtype == float:
                value = value.astype(np.float32)  # these are pixels, and this halves their memory
            is_sparse = hasattr(value, "toarray")
            yield prefix + name, value if is_sparse else np.atleast_1d(value)


def _load_idx(file: File, stream: IO[bytes]) -> dict[str, Any]:
    """Read IDX, the format of MNIST's files, which holds a single array.

    The header has two zero bytes, a byte for the dtype, a byte for the number of axes, and a 4-byte
    size for each axis. The values follow. Everything is big-endian.
    """
    try:
        _, type_code, axes = struct.unpack(">HBB", stream.read(4))
        count, *shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
        dtype = np.dtype(_IDX_TYPES[type_code])
    except (struct.error, KeyError, ValueError):
        raise damaged("it ends, or is garbled, within its header") from None
    check_claim(file, (count, *shape))
    row_bytes = dtype.itemsize * math.prod(shape)
    data = stream.read(count * row_bytes)
    if len(data) < count * row_bytes:
        raise damaged(f"it ends after {len(data) // row_bytes:,} of {count:,} rows")
    if stream.read(1):  # reaching the end also checks gzip's checksum
        raise damaged(f"it goes on after the {count:,} rows that its header announces")
    values = np.frombuffer(data, dtype).reshape(count, *shape)
    # QMNIST's label files have eight numbers for each image, of which the class is the first.
    return {UNNAMED: values[:, 0] if shape == [8] else values}


def _load_numpy(stream: IO[bytes]) -> dict[str, Any]:
    """Read an .npy or .npz file. Arrays of pickled objects are refused."""
    try:
        loaded = np.load(stream, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {UNNAMED: loaded}
        require_bytes(sum(member.file_size for member in loaded.zip.infolist()))
        return {name: loaded[name] for name in loaded}
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
    raise DigitlabError("it holds pickled objects, which can run code. Use .astype(float) or str.")


def _load_mat(file: File, stream: IO[bytes]) -> dict[str, Any]:
    """Read a MATLAB file older than version 7.3, after checking the sizes that it claims."""
    from scipy.io import loadmat, whosmat

    with suppress(TypeError):  # whosmat cannot list an object, such as a table or a date
        for _, shape, kind in whosmat(stream):
            if kind not in ("sparse", "logical"):  # these may be far larger than their file
                check_claim(file, shape)
    return dict(loadmat(stream, simplify_cells=True))


def _load_hdf5(stream: IO[bytes]) -> dict[str, Any]:
    """Read an HDF5 file as nested dictionaries of arrays.

    MATLAB's files of version 7.3 are HDF5 too. MATLAB stores the axes in reverse order, text as
    character codes, and a cell array as references to its cells. All three are undone here.
    """
    import h5py

    def load(item: Any) -> Any:
        if isinstance(item, h5py.Group):  # MATLAB keeps its own records in groups such as #refs#
            return {name: load(inner) for name, inner in item.items() if name[0] != "#"}
        require_bytes(item.nbytes)
        matlab_class = item.attrs.get("MATLAB_class")
        if matlab_class == b"cell":
            return np.array([str(load(item.file[cell])) for cell in item[()].flat], object)
        if matlab_class == b"char" and item.ndim == 2:
            return np.squeeze(["".join(map(chr, row)) for row in item[()].T])
        return item[()].T if matlab_class else item[()]

    return dict(load(h5py.File(stream)))


def _load_parquet(stream: IO[bytes]) -> dict[str, Any]:
    """Read a Parquet file as an array for each column.

    In a Hugging Face dataset, a column of pictures becomes the bytes of their files, and a column
    of class indices becomes the names of the classes.
    """
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(stream)
    row_groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    require_bytes(sum(group.total_byte_size for group in row_groups))
    table = parquet.read().flatten()
    # Hugging Face stores a picture as a struct of its file's bytes and its path.
    columns = {name.removesuffix(".bytes"): table[name] for name in table.column_names}
    for name, class_names in _class_names(parquet.schema_arrow.metadata or {}).items():
        if name in columns:
            columns[name] = _named_classes(columns[name].to_pylist(), class_names)
    return {
        name: column
        for name, column in columns.items()
        if not (name.endswith(".path") and name.removesuffix(".path") in columns)
    }


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Return the names of the classes of each column that Hugging Face calls a ClassLabel."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    return {
        column: feature["names"]
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _named_classes(indices: list[int | None], names: list[str]) -> Array:
    """Replace a ClassLabel's indices by their names. -1 means no label, and becomes None."""
    lookup = dict(enumerate(names)) | {-1: None, None: None}
    for index in indices:
        if index not in lookup:
            raise damaged(f"it has label {index}, and names only {len(names)} classes")
    return np.array([lookup[index] for index in indices], object)


def _load_libsvm(file: File, stream: IO[bytes], hints: Hints) -> dict[str, Any]:
    """Read a LIBSVM file as a sparse matrix of images, X, and their labels, y.

    Each line has a label and then an index:value pair for each nonzero pixel. As zeros are left
    out, the file does not tell how many pixels an image has. Without a `shape` hint, the width is
    guessed from the pixels and the images are taken to be square.
    """
    from sklearn.datasets import load_svmlight_file

    # With zero_based, column k holds index k as written. Where the indices start is decided below.
    columns, labels = load_svmlight_file(stream, dtype=np.float32, zero_based=True)
    last_index = columns.shape[1] - 1
    width = likely_width(columns[:100, :16384].toarray())
    pixels = math.prod(hints.shape) if hints.shape else width * width
    first_index = _first_libsvm_index(file, columns.indices.min(), last_index == pixels, hints)
    images = columns[:, first_index:]
    if images.shape[1] > pixels:
        # The guessed shape is too small. Keep every pixel, so that `assembly` can suggest a shape.
        pixels = width * math.ceil(images.shape[1] / width)
    images.resize(len(labels), pixels)
    return {"X": images, "y": labels}


def _first_libsvm_index(file: File, lowest: int, reaches_size: bool, hints: Hints) -> int:
    """Return the index of an image's first pixel in a LIBSVM file, which is 0 or 1.

    `lowest` is the lowest index in the file. `reaches_size` says whether the highest index equals
    the number of pixels in an image, which is possible only when counting from 1. If nothing
    settles the question, the error asks for the `first_index` hint.
    """
    if lowest == 0:
        if hints.first_index == 1:
            raise DigitlabError("first_index is 1, but the file has an index 0. Set it to 0.")
        return 0
    if hints.first_index is not None:
        return hints.first_index
    # scikit-learn writes this line if it is asked to write any comment.
    if comment := re.search(rb"(?m)^# Column indices are (zero|one)-based", start_of(file)):
        return 0 if comment[1] == b"zero" else 1
    if reaches_size:
        return 1
    raise DigitlabError(
        "it does not say whether its indices count from 0 or from 1. Set first_index to 0 if "
        "scikit-learn's dump_svmlight_file wrote it, or to 1 if it is from LIBSVM or its site."
    )
