"""MAT files of versions 5 to 7."""

import math
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.data.readers.access import check_claim, decoding, require_room, unpacked
from digitlab.data.readers.hints import Hints
from digitlab.data.readers.parts import Part
from digitlab.data.readers.variables import Loaders, only_labels, parts_of


def read(file: Path, hints: Hints) -> list[Part]:
    return parts_of("MAT", file.name, _loaders(file), hints)


def read_labels(file: Path) -> Array:
    return only_labels(_loaders(file))


def _loaders(file: Path) -> Loaders:
    with unpacked(file) as stream, decoding():
        if scipy.io.matlab.matfile_version(stream)[0] == 2:
            raise DigitlabError(
                "MAT version 7.3 is not supported. In MATLAB or Octave, run: "
                f"s = load('{file.name}'); save('-v7', 'digits.mat', '-struct', 's')"
            )
        variables = scipy.io.whosmat(stream)
    return {name: partial(_load, file, name, shape, kind) for name, shape, kind in variables}


def _load(file: Path, name: str, shape: tuple[int, ...], kind: str) -> Array:
    if kind == "sparse":
        require_room(8 * math.prod(shape))
    else:
        check_claim(file, shape, 1)  # MATLAB stores whole numbers as bytes, whatever their type
        require_room(math.prod(shape) * {"double": 8, "single": 4}.get(kind, 1))
    with unpacked(file) as stream, decoding():
        values = scipy.io.loadmat(stream, variable_names=[name])[name]
        if kind == "cell":  # of class names
            return np.array([cell.item() for cell in values.ravel()])
        return np.asarray(values.toarray() if kind == "sparse" else values)
