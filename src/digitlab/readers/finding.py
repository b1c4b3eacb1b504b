"""Choosing which files of a folder or an archive make up a dataset.

This is the first step of reading a dataset. Files are judged by their names and their first bytes.
Clutter such as README files is passed over, and image files are paired with their label files. A
*dataset file* holds many images, as a CSV or IDX file does. A *picture* is a file such as a PNG.
"""

import re
from pathlib import Path

from digitlab.core.errors import DigitlabError, listed
from digitlab.readers.access import File, on_disk, reading
from digitlab.readers.archives import members_of
from digitlab.readers.format_detection import could_hold_images
from digitlab.readers.parts import split_of

ARCHIVE = re.compile(r".*\.(zip|tar|tgz|tar\.gz|tar\.bz2)", re.I)
PNG_OR_JPEG = b"\x89PNG", b"\xff\xd8\xff"  # how such a file starts, whatever its name
_PICTURE = re.compile(r".*\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|heic|heif|p[bgpn]m)", re.I)
_SUFFIXES = "csv|tsv|txt|dat|data|arff|(lib)?svm|scale|mat|npy|npz|h5|hdf5|parquet"
# A dataset file has no suffix, or a name like MNIST's, or a suffix that datasets have.
_DATA_NAME = re.compile(
    rf"[^.]*|.*(idx\d[^.]*|ubyte[^.]*|\.({_SUFFIXES}|idx|gz|bz2|tra|tes|t|train|test))"
)
_CLUTTER = re.compile(
    r"(^|/)(\..*|~\$.*|__macosx|thumbs\.db|desktop\.ini|.*\.(dvc|md)|(readme|licen[cs]e)(\.txt)?"
    r"|[^/]*(submission|mapping)[^/]*\.(csv|txt)(\.gz)?)($|/)",
    re.I,
)
# The piece of a name that differs between the shards of one file.
_SHARD_MARK = re.compile(
    r"[-_.](?P<number>\d+)-of-\d+(-[0-9a-f]+\b)?"  # train-00000-of-00002-4f2a.parquet
    r"|(?<![^/])((part|data|shard|chunk)[-_.]?)?\d+(-[-\w]+)?(?=(\.\w+)?\.parquet$)"  # 0000.parquet
)
# The words that turn the name of an image file into that of its label file.
_LABEL_WORDS = {"images": "labels", "imgs": "labels", "features": "labs|labels", "x": "y"}


def is_picture(path: Path) -> bool:
    """Whether a path has the suffix of a picture file."""
    return _PICTURE.fullmatch(path.name) is not None


def is_picture_folder(path: Path) -> bool:
    """Whether a path is a folder of pictures, rather than one of dataset files."""
    return path.is_dir() and holds_pictures(files_at(path)[0])


def files_at(path: Path) -> tuple[list[File], list[File]]:
    """Return two lists: the files at a path, and the files that may hold their labels.

    For a folder or an archive, both lists have all the files inside. For a single file, the second
    list has the files in the same folder. The path may also lead into an archive, as
    digits.zip/train.csv does. The second list then has all the files of that archive.
    """
    if path.is_dir():
        files = [on_disk(file, path) for file in files_under(path)]
        return files, files
    for archive in (path, *path.parents):
        if ARCHIVE.fullmatch(archive.name) and archive.is_file():
            with reading(archive):
                members = members_of(archive, _could_be_data)
            members = [member for member in members if not _CLUTTER.search(member.name)]
            return [member for member in members if member.path.is_relative_to(path)], members
    siblings = filter(Path.is_file, sorted(path.parent.glob("*")))
    return [on_disk(path, path.parent)], [on_disk(sibling, path.parent) for sibling in siblings]


def files_under(folder: Path) -> list[Path]:
    """List every file at any depth, in sorted order, without hidden files and other clutter."""
    with reading(folder):
        paths = sorted(folder.iterdir(), key=str)
    files = []
    for path in paths:
        if _CLUTTER.search(path.name):
            continue
        if not path.is_dir():
            files.append(path)
        elif not _links_back(path, folder):
            files += files_under(path)
    return files


def _links_back(path: Path, folder: Path) -> bool:
    """Whether `path` is a link to `folder` or to a folder above it. Following it would loop."""
    return path.is_symlink() and folder.resolve().is_relative_to(path.resolve())


def holds_pictures(files: list[File]) -> bool:
    """Whether the files include pictures at any depth, and no dataset file at the top."""
    if not any(is_picture(file.path) for file in files):
        return False
    top_files = _with_data_names(_uppermost(files))
    return not any(could_hold_images(file) for file in top_files if file.path.suffix)


def image_files(path: Path, files: list[File]) -> list[File]:
    """Choose the dataset files to read images from. `files` are all the files at `path`.

    If `path` is a single file, that file is chosen. In a folder or an archive, the training,
    validation and test files are chosen, without their label files. Two files for the same split
    are an error.
    """
    if files and files[0].path == path:
        return files

    def is_wanted(file: File) -> bool:
        # A file that is named after a split is kept even if it does not look like images. It may
        # be damaged, and reading it will then report that. A .txt file may just be notes.
        return could_hold_images(file) or bool(split_of(file.name) and file.path.suffix != ".txt")

    files = _with_data_names(files)
    files = _uppermost(list(filter(is_wanted, files)) or files)
    label_files = {label_file_of(file, files) for file in files}
    files = [file for file in files if file not in label_files]
    if not files:
        raise DigitlabError(f"{path}: found no dataset file and no pictures. Give what holds them.")
    if not _is_one_file_per_split([file.name for file in files]):
        raise DigitlabError(
            f"{path}: cannot make one dataset of {listed([file.name for file in files])}. "
            "Give the path of one file, or keep only one training and one test set in the folder."
        )
    return files


def label_file_of(file: File, others: list[File]) -> File | None:
    """Find an image file's label file by its name: train-labels.gz for train-images.gz."""
    words = _name_words(file, without=_SUFFIXES)
    if not _LABEL_WORDS.keys() & words:
        return None
    # A pattern for the label file's name: the same words, with "labels" for "images" and so on.
    wanted = "-".join(f"({_LABEL_WORDS.get(word) or re.escape(word)})" for word in words)
    beside = [other for other in others if other.path.parent == file.path.parent]
    for other in _with_data_names(beside):
        if re.fullmatch(wanted, "-".join(_name_words(other, without=_SUFFIXES))):
            return other
    return None


def _is_one_file_per_split(names: list[str]) -> bool:
    """Whether no two of these files belong to the same split, such as train or test.

    One file may be cut into shards, such as train-00000-of-00002 and train-00001-of-00002. Its
    shards count as a single file.
    """
    whole_names = {_SHARD_MARK.sub("", name) for name in names}
    splits = {split_of(name) or "train" for name in whole_names}
    # A shard's name may end in a hash. Two names that differ only in that hash come from two
    # versions of the dataset, which must not be mixed.
    without_hashes = {_SHARD_MARK.sub(lambda mark: mark["number"] or mark[0], n) for n in names}
    return len(splits) == len(whole_names) and len(without_hashes) == len(names)


def _uppermost(files: list[File]) -> list[File]:
    """Keep the files that lie fewest folders deep."""
    top = min((file.name.count("/") for file in files), default=0)
    return [file for file in files if file.name.count("/") == top]


def _has_data_name(path: Path) -> bool:
    """Whether a file is named as a dataset file could be, and not as an archive."""
    name = path.name.lower()
    return bool(_DATA_NAME.fullmatch(name)) and not ARCHIVE.fullmatch(name)


def _could_be_data(path: Path, start: bytes) -> bool:
    """Whether a file's name or its first bytes are those of a picture or of a dataset file."""
    return is_picture(path) or start.startswith(PNG_OR_JPEG) or _has_data_name(path)


def _with_data_names(files: list[File]) -> list[File]:
    """Keep the files that are named as dataset files are.

    If a folder has a file both plain and compressed, such as `a` and `a.gz`, only the one that
    comes first in `files` is kept.
    """
    by_name: dict[tuple[object, ...], File] = {}
    for file in files:
        if _has_data_name(file.path):
            by_name.setdefault((file.path.parent, *_name_words(file)), file)
    return list(by_name.values())


def _name_words(file: File, without: str = "") -> list[str]:
    """Split a file's name into lower-case words, and drop those that mark compression or IDX.

    For example, train-images-idx3-ubyte.gz gives ["train", "images"]. `without` is a regular
    expression for further words to drop.
    """
    words = re.split(r"[-_. ]+", file.path.name.lower())
    return [word for word in words if not re.fullmatch(rf"gz|bz2|idx\d?|ubyte|int|{without}", word)]
