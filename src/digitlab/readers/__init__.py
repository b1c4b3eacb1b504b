"""Reading datasets in the forms that people have them. docs/data.md lists the forms.

`finding` chooses the files, `formats` and `text_tables` turn each into arrays, `meaning` decides
what those are, and `parts` makes one Dataset of them.
"""

from collections.abc import Container
from dataclasses import replace
from os.path import expanduser
from pathlib import Path

from digitlab.core.errors import under_key
from digitlab.core.settings import build
from digitlab.data.dataset import Dataset
from digitlab.readers import finding, meaning, text_tables
from digitlab.readers.access import File, reading
from digitlab.readers.finding import files_under, is_picture, is_picture_folder
from digitlab.readers.formats import READERS
from digitlab.readers.hints import Hints
from digitlab.readers.parts import Part, Reading, assemble

__all__ = ["Hints", "files_under", "is_picture", "is_picture_folder", "load_dataset", "read_source"]


def load_dataset(path: str | Path, **hints: object) -> Dataset:
    """Read labelled images from a file, folder or archive. `hints` are the fields of `Hints`."""
    checked = build(Hints, hints) if hints else Hints()  # checking has a slow import
    return read_source(path, checked, labelled=True).dataset


def read_source(
    path: str | Path, hints: Hints, labelled: bool = False, leave_out: Container[Path] = ()
) -> Reading:
    """Read any source, but for some files. Labels are optional, unless it must be `labelled`."""
    path = Path(expanduser(path))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    files, beside = (
        [f for f in each if f.path not in leave_out] for each in finding.files_at(path)
    )
    chosen = [] if finding.holds_pictures(files) else finding.image_files(path, files)
    parts = [part for file in chosen for part in _parts_of(file, beside, hints)]
    notes, preparation = list[str](), {}
    if not parts or parts[0].pictures:
        from digitlab.readers import decoding, folders

        parts = parts or folders.parts_of(path, files, hints, notes)
        preparation = decoding.decode(parts, hints, notes)
    with under_key(f"{path}: "):
        found = assemble(parts, hints, labelled, notes)
    return found._replace(dataset=replace(found.dataset, **preparation))


def _parts_of(file: File, beside: list[File], hints: Hints) -> list[Part]:
    """With the labels of the file's label file, if it has one."""
    if label_file := finding.label_file_of(file, beside):
        hints, form = replace(hints, label_column="none"), finding.format_of(label_file)
        with reading(label_file.path):
            labels = (meaning if form in READERS else text_tables).labels_in(label_file, form)
    form = finding.format_of(file)
    with reading(file.path):
        parts: list[Part] = (meaning if form in READERS else text_tables).read(file, form, hints)
        if label_file is None or len(parts) > 1:
            return parts
        return [replace(parts[0], labels=labels, label_place=label_file.name, labels_apart=True)]
