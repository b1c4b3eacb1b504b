"""Text tables with an image on each line."""

from pathlib import Path

import numpy as np

from digitlab.core.files import Array
from digitlab.data.readers.hints import Hints
from digitlab.data.readers.parts import Part
from digitlab.data.readers.pixels import blocks_of


def read(file: Path, hints: Hints) -> list[Part]:
    return [Part("text table", file.name, list(blocks_of(np.loadtxt(file, delimiter=","))))]


def read_labels(file: Path) -> Array:
    return np.loadtxt(file)
