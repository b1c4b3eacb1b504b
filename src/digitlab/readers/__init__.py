"""Reading datasets in the forms that people have them. docs/data.md lists the forms.

A module for each format turns a file into `Part`s, and `assemble` makes one Dataset of them.
"""

from dataclasses import replace
from importlib import import_module
from os.path import expanduser
from pathlib import Path
from types import ModuleType

from digitlab.core.settings import build
from digitlab.data.dataset import Dataset
from digitlab.readers.access import reading
from digitlab.readers.finding import (
    files_under,
    format_of,
    image_files,
    is_picture,
    is_picture_folder,
    label_file_of,
)
from digitlab.readers.hints import Hints
from digitlab.readers.labels import canonical_labels
from digitlab.readers.parts import Part, Reading, assemble, names_test_part

__all__ = [
    "Hints",
    "Reading",
    "files_under",
    "is_picture",
    "is_picture_folder",
    "label_file_of",
    "load_dataset",
    "read_source",
]


def load_dataset(path: str | Path, **hints: object) -> Dataset:
    """Read labelled images from a file or folder. `hints` are the fields of `Hints`."""
    checked = build(Hints, hints) if hints else Hints()  # checking has a slow import
    return read_source(path, checked, labelled=True).dataset


def read_source(path: str | Path, hints: Hints, labelled: bool | None = None) -> Reading:
    """Read a file or folder. Labels are required (True), ignored (False) or optional (None)."""
    path = Path(expanduser(path))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    with reading(path):
        path.stat()
    if is_picture(path) or is_picture_folder(path):
        from digitlab.readers import folders

        parts = folders.read(path, hints)
    else:
        files = image_files(path) if path.is_dir() else [path]
        parts = [part for file in files for part in _read_file(file, hints)]
    with reading(path):
        return assemble(parts, hints, labelled)


def _read_file(file: Path, hints: Hints) -> list[Part]:
    """The file's parts, with the labels of its label file if it has one."""
    label_file = label_file_of(file)
    with reading(file):
        own_hints = replace(hints, label_column="none") if label_file else hints
        parts: list[Part] = _reader(file).read(file, own_hints)
    if len(parts) > 1:
        return parts
    part = replace(parts[0], is_test=names_test_part(file.name))
    if label_file is None:
        return [part]
    with reading(label_file):
        labels = canonical_labels(_reader(label_file).read_labels(label_file))
    with reading(file):
        return [replace(part, labels=labels, label_place=label_file.name, labels_apart=True)]


def _reader(file: Path) -> ModuleType:
    """Imported only now: a file needs one reader."""
    return import_module(f"{__name__}.{format_of(file)}")
