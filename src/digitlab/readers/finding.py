"""Which files make up a dataset, and which format each one has."""

import os
import re
from pathlib import Path

from digitlab.core.errors import DigitlabError
from digitlab.readers.access import reading, unpacked
from digitlab.readers.parts import names_test_part

_PICTURE = re.compile(r".*\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|heic|heif|p[bgpn]m)", re.I)
_SUFFIXES = ("idx", "csv", "tsv", "txt", "dat", "data", "mat", "npy", "npz", "gz")
_DATA = re.compile(rf".*(idx\d.*|ubyte.*|\.({'|'.join(_SUFFIXES)}))", re.I)
_CLUTTER = re.compile(
    r"\..*|~\$.*|__macosx|thumbs\.db|desktop\.ini|.*\.(dvc|md)|(readme|licen[cs]e)(\.txt)?"
    r"|.*(submission|mapping).*\.(csv|txt)(\.gz)?",
    re.I,
)
# What turns the name of an image file into that of its label file.
_LABEL_NAMES = [("images", "labels"), ("features", "labs"), ("features", "labels"), ("x", "y")]
_FORMATS = {
    rb"\0\0[\x08-\x0e]": "idx",
    rb"MATLAB \d": "matlab",
    rb"PK\x03\x04|\x93NUMPY": "npz",
}
_REFUSALS = {
    rb"\s*\Z": "the file is empty. Fetch or save it again.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": (
        "this is a web page, not data: the download failed. Fetch the file again."
    ),
    rb"version https://git-lfs": "this is a Git LFS pointer, not data. Run `git lfs pull`.",
    rb"\x89HDF|Octave-1|# Created by Octave": (
        "this is HDF5 or Octave's own format. Save it as CSV, or with `save -v7` in Octave."
    ),
    rb"\x80[\x02-\x05]": "this is a pickle, which can run code. Save it with numpy.savez.",
    rb"(?s)\xff\xfe|\xfe\xff|.*\0": (
        "this is not IDX, MAT, NumPy or UTF-8 text. Unpack it, or save it as one of these."
    ),
}


def is_picture(path: Path) -> bool:
    """Whether the name is that of a picture file."""
    return _PICTURE.fullmatch(path.name) is not None


def is_picture_folder(path: Path) -> bool:
    """Whether this is a folder with pictures at any depth, and no dataset file of its own."""
    if not path.is_dir() or any(map(_holds_dataset, data_files(path))):
        return False
    return any(map(is_picture, files_under(path)))


def files_under(folder: Path) -> list[Path]:
    """Every file at any depth, in sorted order, without hidden files and other clutter."""
    files = []
    for entry in _entries(folder):
        path = folder / entry.name
        if not entry.is_dir():
            files.append(path)
        elif not (entry.is_symlink() and folder.resolve().is_relative_to(path.resolve())):
            files += files_under(path)  # unless it is a link back up, which would never end
    return files


def data_files(folder: Path) -> list[Path]:
    """The dataset files directly in a folder. Of `a` and `a.gz`, only the first."""
    files: dict[tuple[str, ...], Path] = {}
    for entry in _entries(folder):
        if _DATA.fullmatch(entry.name) and not entry.is_dir() and not is_picture(Path(entry.name)):
            files.setdefault(_words(entry.name), folder / entry.name)
    return list(files.values())


def image_files(folder: Path) -> list[Path]:
    """The folder's training file and its test file, or the only one that it has."""
    files = data_files(folder)
    label_files = {label_file_of(file) for file in files}
    files = [file for file in files if file not in label_files]
    if len(files) > 1:
        files = [file for file in files if file.suffix != ".txt" or _holds_dataset(file)]
    if not files:
        raise DigitlabError(
            f"{folder}: found no dataset file and no pictures. Give the folder that holds them."
        )
    if len({names_test_part(file.name) for file in files}) < len(files):
        raise DigitlabError(
            f"{folder}: cannot make one dataset of {', '.join(file.name for file in files[:8])}. "
            "Give the path of one file, or keep only one training and one test set in the folder."
        )
    return files


def label_file_of(file: Path) -> Path | None:
    """The file beside this one whose name says that it has its labels."""
    words = _stem(file)
    wanted = [
        tuple(new if word == old else word for word in words)
        for old, new in _LABEL_NAMES
        if old in words
    ]
    siblings = data_files(file.parent) if wanted else []
    return next((other for other in siblings if _stem(other) in wanted), None)


def format_of(file: Path) -> str:
    """The name of the module that reads this file, told from its first bytes."""
    with unpacked(file) as stream:
        start = stream.read(512)
    for pattern, module in _FORMATS.items():
        if re.match(pattern, start):
            return module
    for pattern, reason in _REFUSALS.items():
        if re.match(pattern, start):
            raise DigitlabError(reason)
    return "text_tables"


def _holds_dataset(file: Path) -> bool:
    """False for the notes and lists of names that often lie beside pictures."""
    with reading(file), unpacked(file) as stream:
        start = stream.read(2**16)
    return b"\0" in start or any(len(re.findall(rb"\d+", x)) >= 16 for x in start.splitlines())


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with reading(folder), os.scandir(folder) as entries:
        wanted = (entry for entry in entries if not _CLUTTER.fullmatch(entry.name))
        return sorted(wanted, key=lambda entry: entry.name)


def _stem(file: Path) -> tuple[str, ...]:
    return tuple(word for word in _words(file.name) if word not in _SUFFIXES)


def _words(name: str) -> tuple[str, ...]:
    """A name without what varies between copies: case, punctuation, .gz and IDX's suffixes."""
    words = re.split(r"[-_. ]+", name.lower())
    return tuple(word for word in words if not re.fullmatch(r"gz|idx\d?|ubyte|int", word))
