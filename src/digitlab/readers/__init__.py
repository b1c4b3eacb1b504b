"""Reading a dataset in whatever form people have it. docs/data.md lists the forms.

`load_dataset` is the way in for users, and `read_source` for the ingest stage and the commands.
Reading takes three steps:

1. `finding` chooses the files that make up the dataset, in a folder or in an archive.
2. Each file becomes one or more Parts, which hold images and labels as they are stored.
   `text_tables` reads CSV and ARFF, `named_arrays` reads the binary formats and LIBSVM, and
   `folders` and `decoding` read pictures.
3. `assembly` joins the Parts into one Dataset of upright images on one scale.
"""

from collections.abc import Container
from dataclasses import replace
from os.path import expanduser
from pathlib import Path

from digitlab.core.errors import under_key
from digitlab.core.settings import build
from digitlab.data.dataset import Dataset
from digitlab.readers import finding, folders, named_arrays, text_tables
from digitlab.readers.access import File, reading
from digitlab.readers.assembly import Reading, assemble
from digitlab.readers.finding import files_under, is_picture, is_picture_folder
from digitlab.readers.format_detection import format_of
from digitlab.readers.formats import ARRAY_FORMATS
from digitlab.readers.hints import Hints
from digitlab.readers.parts import Part

__all__ = ["Hints", "files_under", "is_picture", "is_picture_folder", "load_dataset", "read_source"]


def load_dataset(path: str | Path, **hints: object) -> Dataset:
    """Read labelled images from a file, folder or archive. `hints` are the fields of `Hints`."""
    checked = build(Hints, hints) if hints else Hints()  # `build` imports pydantic, which is slow
    return read_source(path, checked, labelled=True).dataset


def read_source(
    path: str | Path, hints: Hints, labelled: bool = False, leave_out: Container[Path] = ()
) -> Reading:
    """Read the images in a file, folder or archive, and report how they were understood.

    With `labelled`, a source without labels is an error. Files in `leave_out` are ignored.
    """
    path = Path(expanduser(path))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    files, neighbours = finding.files_at(path)
    files = [file for file in files if file.path not in leave_out]
    neighbours = [file for file in neighbours if file.path not in leave_out]

    notes: list[str] = []
    if finding.holds_pictures(files):
        parts = folders.parts_of(path, files, hints, notes)
    else:
        image_files = finding.image_files(path, files)
        parts = [part for file in image_files for part in _read_file(file, neighbours, hints)]

    picture_fields = {}  # fields of the Dataset that record how pictures were resized or prepared
    if parts[0].pictures:
        from digitlab.readers import decoding  # its imports are slow

        picture_fields = decoding.decode(path, parts, hints, notes)
    with under_key(f"{path}: "):
        result = assemble(parts, hints, labelled, notes)
    return result._replace(dataset=replace(result.dataset, **picture_fields))


def _read_file(file: File, neighbours: list[File], hints: Hints) -> list[Part]:
    """Read a file of images, and take its labels from a separate label file if it has one.

    The label file is looked for among `neighbours`. A file with several arrays of images does not
    use it, because one list of labels cannot be matched to several arrays.
    """
    label_file = finding.label_file_of(file, neighbours)
    if label_file is None:
        return _read_images(file, hints)

    label_format = format_of(label_file)
    with reading(label_file.path):
        if label_format in ARRAY_FORMATS:
            labels = named_arrays.read_labels(label_file, label_format)
        else:
            labels = text_tables.read_labels(label_file)
    parts = _read_images(file, replace(hints, label_column="none"))
    if len(parts) > 1:
        return parts
    with reading(file.path):  # a Part checks that it has a label for each image
        return [replace(parts[0], labels=labels, label_place=label_file.name, labels_apart=True)]


def _read_images(file: File, hints: Hints) -> list[Part]:
    """Read one file with the reader for its format, which also finds any labels inside the file."""
    file_format = format_of(file)
    read = named_arrays.read if file_format in ARRAY_FORMATS else text_tables.read
    with reading(file.path):
        return read(file, file_format, hints)
