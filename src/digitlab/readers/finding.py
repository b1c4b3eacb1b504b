"""Which files of a folder or an archive make up a dataset, and which format each one has."""

import io
import re
import tarfile
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from digitlab.core.errors import DigitlabError, listed
from digitlab.readers.access import File, damaged, reading, require_room, unpacked
from digitlab.readers.parts import split_of

_PICTURE = re.compile(r".*\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|heic|heif|p[bgpn]m)", re.I)
ARCHIVE = re.compile(r".*\.(zip|tar|tgz|tar\.gz|tar\.bz2)", re.I)
_SUFFIXES = "csv|tsv|txt|dat|data|arff|(lib)?svm|scale|mat|npy|npz|h5|hdf5|parquet"
_DATA = re.compile(
    rf"[^.]*|.*(idx\d[^.]*|ubyte[^.]*|\.({_SUFFIXES}|idx|gz|bz2|tra|tes|t|train|test))"
)
_CLUTTER = re.compile(
    r"(^|/)(\..*|~\$.*|__macosx|thumbs\.db|desktop\.ini|.*\.(dvc|md)|(readme|licen[cs]e)(\.txt)?"
    r"|[^/]*(submission|mapping)[^/]*\.(csv|txt)(\.gz)?)($|/)",
    re.I,
)
# What turns the name of an image file into that of its label file.
_LABEL_WORDS = {"images": "labels", "imgs": "labels", "features": "labs|labels", "x": "y"}
_FORMATS = {
    rb"\0\0[\x08-\x0e]": "IDX",
    rb"(?s)MATLAB.{118}\x00\x02IM|\x89HDF": "HDF5",
    rb"MATLAB \d": "MAT",
    rb"(?s)PK\x03\x04.{26,300}?\.npy|\x93NUMPY": "NumPy",
    rb"PAR1": "Parquet",
    rb"(?i)(\xef\xbb\xbf)?(%.*\n|\s)*@relation\s": "ARFF",
    rb"(#.*\n)*[-+.\d]+\s+\d+:\S+\s+\d+:": "LIBSVM",
}
_REFUSALS = {
    rb"\s*\Z": "the file is empty. Fetch or save it again.",
    rb"(?i)\W*<(!doctype|html|head|\?xml)": "this is a web page, not data. Fetch the file again.",
    rb"version https://git-lfs": "this is a Git LFS pointer, not data. Run `git lfs pull`.",
    rb"Octave-1|# Created by Octave": "this is Octave's own format. Save it with `save -v7`.",
    rb"PK\x03\x04": "this is a zip archive or a workbook. Name it .zip, or save it as CSV.",
    rb"\x80[\x02-\x05]": "this is a pickle, which can run code. Save it with numpy.savez.",
    rb"(?s)\xff\xfe|\xfe\xff|.{,511}\0": "this is not UTF-8, nor a known format. Save it as CSV.",
}


def is_picture(path: Path) -> bool:
    return _PICTURE.fullmatch(path.name) is not None


def is_picture_folder(path: Path) -> bool:
    return path.is_dir() and holds_pictures(files_at(path)[0])


def files_at(path: Path) -> tuple[list[File], list[File]]:
    """The files that a path stands for, and those around them. It may lead into an archive."""
    if path.is_dir():
        files = [on_disk(file, path) for file in files_under(path)]
        return files, files
    for archive in (path, *path.parents):
        if ARCHIVE.fullmatch(archive.name) and archive.is_file():
            with reading(archive):
                members = sorted(_members(archive), key=lambda member: member.name.split("/"))
            members = [member for member in members if not _CLUTTER.search(member.name)]
            return [m for m in members if m.path.is_relative_to(path)], members
    file, siblings = on_disk(path, path.parent), filter(Path.is_file, sorted(path.parent.glob("*")))
    return [file], [on_disk(sibling, path.parent) for sibling in siblings]


def files_under(folder: Path) -> list[Path]:
    """Every file at any depth, in sorted order, without hidden files and other clutter."""
    with reading(folder):
        files, paths = [], sorted(folder.iterdir(), key=str)
    for path in (path for path in paths if not _CLUTTER.search(path.name)):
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
    kept = [f for f in files if _holds_dataset(f) or (split_of(f.name) and f.path.suffix != ".txt")]
    files = _uppermost(kept or files)
    label_files = {label_file_of(file, files) for file in files}
    if not (files := [file for file in files if file not in label_files]):
        raise DigitlabError(f"{path}: found no dataset file and no pictures. Give what holds them.")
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
    beside = _data_files([f for f in others if f.path.parent == file.path.parent])
    named = (f for f in beside if re.fullmatch(wanted, "-".join(_words(f, _SUFFIXES))))
    return next(named, None) if _LABEL_WORDS.keys() & words else None


def format_of(file: File) -> str:
    start, verdicts = start_of(file), _FORMATS | _REFUSALS
    verdict = next((verdicts[magic] for magic in verdicts if re.match(magic, start)), "text table")
    if verdict in _REFUSALS.values():
        raise DigitlabError(f"{file.path}: {verdict}")
    return verdict


def start_of(file: File) -> bytes:
    with reading(file.path), unpacked(file) as stream:
        return bytes(stream.read(2**16))


def on_disk(path: Path, folder: Path) -> File:
    with reading(path):
        size = path.stat().st_size
    return File(path, "/".join(path.parts[len(folder.parts) :]), size, partial(open, path, "rb"))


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
        if _DATA.fullmatch(name := file.path.name.lower()) and not ARCHIVE.fullmatch(name):
            found.setdefault((file.path.parent, *_words(file)), file)
    return list(found.values())


def _holds_dataset(file: File) -> bool:
    """False for notes, and for the lists of names or labels that often lie beside pictures."""
    start = start_of(file)
    rows = (re.findall(rb"\d(?![^\s,;|\"])", line) for line in start.splitlines())
    return b"\0" in start or b"@relation" in start.lower() or any(len(row) >= 16 for row in rows)


def _words(file: File, without: str = "") -> list[str]:
    """A name without what varies between copies: case, punctuation, packing and IDX's suffixes."""
    words = re.split(r"[-_. ]+", file.path.name.lower())
    return [word for word in words if not re.fullmatch(rf"gz|bz2|idx\d?|ubyte|int|{without}", word)]
