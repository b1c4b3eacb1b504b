"""Which files of a folder or an archive make up a dataset, and which format each one has."""

import io
import re
import tarfile
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from digitlab.core.errors import DigitlabError
from digitlab.readers.access import File, damaged, reading, require_room, unpacked
from digitlab.readers.parts import listed, split_of

_PICTURE = re.compile(r".*\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|heic|heif|p[bgpn]m)", re.I)
_SUFFIXES = "csv|tsv|txt|dat|data|arff|(lib)?svm|scale|mat|npy|npz|h5|hdf5|parquet"
_DATA = re.compile(rf"[^.]*|.*(idx\d.*|ubyte.*|\.({_SUFFIXES}|idx|gz|bz2|tra|tes|t|train|test))")
_CLUTTER = re.compile(
    r"(^|/)(\..*|~\$.*|__macosx|thumbs\.db|desktop\.ini|.*\.(dvc|md)|(readme|licen[cs]e)(\.txt)?"
    r"|[^/]*(submission|mapping)[^/]*\.(csv|txt)(\.gz)?)($|/)",
    re.I,
)
# What turns the name of an image file into that of its label file.
_LABEL_WORDS = {"images": "labels", "imgs": "labels", "features": "labs|labels", "x": "y"}
_FORMATS = {
    rb"\0\0[\x08-\x0e]": "IDX",
    rb"MATLAB 7\.3|\x89HDF": "HDF5",
    rb"MATLAB \d": "MAT",
    rb"(?s)PK\x03\x04.{26,300}?\.npy|\x93NUMPY": "NumPy",
    rb"PAR1": "Parquet",
    rb"(?i)(\xef\xbb\xbf)?(%.*\n|\s)*@relation\s": "ARFF",
    rb"(#.*\n)*[-+.\d]+\s+\d+:\S+\s+\d+:": "LIBSVM",
}
_REFUSALS = {
    rb"\s*\Z": "the file is empty. Fetch or save it again.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": (
        "this is a web page, not data: the download failed. Fetch the file again."
    ),
    rb"version https://git-lfs": "this is a Git LFS pointer, not data. Run `git lfs pull`.",
    rb"Octave-1|# Created by Octave": "this is Octave's own format. Save it with `save -v7`.",
    rb"PK\x03\x04": "this is a zip archive or a workbook. Name it .zip, or save it as CSV.",
    rb"\x80[\x02-\x05]": "this is a pickle, which can run code. Save it with numpy.savez.",
    rb"(?s)\xff\xfe|\xfe\xff|.*\0": "this is not UTF-8 text, nor a known format. Save it as CSV.",
}


def is_picture(path: Path) -> bool:
    """Whether the name is that of a picture file."""
    return _PICTURE.fullmatch(path.name) is not None


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2"))


def is_picture_folder(path: Path) -> bool:
    return path.is_dir() and holds_pictures(files_at(path)[0])


def files_at(path: Path) -> tuple[list[File], list[File]]:
    """The files that a path stands for, and those around them. It may lead into an archive."""
    if path.is_dir():
        files = [on_disk(file, path) for file in files_under(path)]
        return files, files
    for archive in (path, *path.parents):
        if is_archive(archive) and archive.is_file():
            with reading(archive):
                members = [m for m in _members(archive) if not _CLUTTER.search(m.name)]
            members.sort(key=lambda member: member.name.split("/"))
            return [m for m in members if m.path.is_relative_to(path)], members
    file, siblings = on_disk(path, path.parent), filter(Path.is_file, _entries(path.parent))
    return [file], [on_disk(sibling, path.parent) for sibling in siblings]


def files_under(folder: Path) -> list[Path]:
    """Every file at any depth, in sorted order, without hidden files and other clutter."""
    files = []
    for path in _entries(folder):
        if not path.is_dir():
            files.append(path)
        elif not (path.is_symlink() and folder.resolve().is_relative_to(path.resolve())):
            files += files_under(path)  # unless it is a link back up, which would never end
    return files


def holds_pictures(files: list[File]) -> bool:
    """Whether there are pictures at any depth, and no dataset file at the top."""
    named = (file for file in _data_files(_uppermost(files)) if file.path.suffix)
    return any(is_picture(file.path) for file in files) and not any(map(_holds_dataset, named))


def image_files(path: Path, files: list[File]) -> list[File]:
    """The file that was named, or a folder's training, validation and test files."""
    if files and files[0].path == path:
        return files
    files = _data_files(files)
    # Notes are passed over, but a damaged test file must give its error.
    files = _uppermost([f for f in files if _holds_dataset(f) or split_of(f.name)] or files)
    label_files = {label_file_of(file, files) for file in files}
    if not (files := [file for file in files if file not in label_files]):
        remedy = "Give the folder or the archive that holds them."
        raise DigitlabError(f"{path}: found no dataset file and no pictures. {remedy}")
    wholes = {re.sub(r"-\d+-of-\d+", "", file.name) for file in files}  # shards are one file
    if len({split_of(name) or "train" for name in wholes}) < len(wholes):
        raise DigitlabError(
            f"{path}: cannot make one dataset of {listed([file.name for file in files])}. "
            "Give the path of one file, or keep only one training and one test set in the folder."
        )
    return files


def label_file_of(file: File, others: list[File]) -> File | None:
    """The file beside this one whose name says that it has its labels."""
    words = _words(file, _SUFFIXES)
    wanted = "-".join(f"({_LABEL_WORDS.get(word) or re.escape(word)})" for word in words)
    for other in _data_files(others) if _LABEL_WORDS.keys() & words else []:
        is_beside = other.path.parent == file.path.parent
        if is_beside and re.fullmatch(wanted, "-".join(_words(other, _SUFFIXES))):
            return other
    return None


def format_of(file: File) -> str:
    """Told from the first bytes."""
    start = start_of(file)
    form = next((form for magic, form in _FORMATS.items() if re.match(magic, start)), None)
    for pattern, reason in _REFUSALS.items():
        if not form and re.match(pattern, start[:512]):
            raise DigitlabError(f"{file.path}: {reason}")
    return form or "text table"


def start_of(file: File) -> bytes:
    with reading(file.path), unpacked(file) as stream:
        return bytes(stream.read(2**16))


def on_disk(path: Path, folder: Path) -> File:
    with reading(path):
        size = path.stat().st_size
    return File(path, "/".join(path.parts[len(folder.parts) :]), size, partial(open, path, "rb"))


def _entries(folder: Path) -> list[Path]:
    with reading(folder):
        return sorted((p for p in folder.iterdir() if not _CLUTTER.search(p.name)), key=str)


def _members(archive: Path) -> Iterator[File]:
    """Nothing is written to the disk. A tar has no index, so its files are kept in memory."""
    if archive.suffix.lower() == ".zip":
        zipped = zipfile.ZipFile(archive)
        for info in zipped.infolist():
            if not (name := info.filename.replace("\\", "/").lstrip("/")).endswith("/"):
                yield File(archive / name, name, info.file_size, partial(zipped.open, info))
        return
    with unpacked(on_disk(archive, archive)) as stream, tarfile.open(None, "r:", stream) as tar:
        for entry in tar:
            require_room(entry.offset_data + entry.size)
            if content := tar.extractfile(entry):
                name = entry.name.removeprefix("./").lstrip("/")
                yield File(archive / name, name, entry.size, partial(io.BytesIO, content.read()))
        if set(stream.read(2**20)) != {0}:  # tarfile takes a damaged header for the end
            raise damaged("it does not end as a tar does")


def _uppermost(files: list[File]) -> list[File]:
    top = min((file.name.count("/") for file in files), default=0)
    return [file for file in files if file.name.count("/") == top]


def _data_files(files: list[File]) -> list[File]:
    """Those with the name of a dataset file. Of `a` and `a.gz`, only the first."""
    found: dict[tuple[object, ...], File] = {}
    for file in files:
        path = file.path
        if _DATA.fullmatch(path.name.lower()) and not is_archive(path) and not is_picture(path):
            found.setdefault((path.parent, *_words(file)), file)
    return list(found.values())


def _holds_dataset(file: File) -> bool:
    """False for notes, and for the lists of names or labels that often lie beside pictures."""
    start = start_of(file)
    rows = (re.findall(rb"(?<![^\s,;|\"])-?\d", line) for line in start.splitlines())
    return b"\0" in start or b"@relation" in start.lower() or any(len(row) >= 16 for row in rows)


def _words(file: File, without: str = "") -> list[str]:
    """A name without what varies between copies: case, punctuation, packing and IDX's suffixes."""
    words = re.split(r"[-_. ]+", file.path.name.lower())
    return [word for word in words if not re.fullmatch(rf"gz|bz2|idx\d?|ubyte|int|{without}", word)]
