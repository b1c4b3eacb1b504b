"""Finding the label and the split of each picture in a folder.

Labels come from a folder for each class, or from a table beside the pictures, such as labels.csv. A
*split folder* is one with a name like train/, val/ or test/. No picture is decoded here.

`parts_of` finds the labels of a dataset, in which every picture needs a label. `picture_labels`
finds the labels against which the answers of `digitlab read` and `digitlab predict` are scored.
"""

import re
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError, listed, under_key
from digitlab.readers.access import File, on_disk, start_of
from digitlab.readers.finding import PNG_OR_JPEG, files_under, is_picture
from digitlab.readers.hints import Hints
from digitlab.readers.label_tables import LabelTable, possible_tables, read_label_table
from digitlab.readers.label_values import MISSING, canonical_labels
from digitlab.readers.parts import Part, split_of

_SPLIT_FOLDER = re.compile(
    r"(.*[-_ ])?(train|test|val)(ing|id|idation)?([-_ ]?(set|data|images))?", re.I
)


class Location(NamedTuple):
    """Where a picture lies. For digits/train/3/a.png, that is (["digits", "3"], "train")."""

    folders: list[str]  # the folders on the picture's path, without the split folder
    split: str  # the name of the split's folder, or ""


class PictureLabels(NamedTuple):
    """The true labels of those pictures of a folder that have one."""

    labels: dict[Path, str]  # as written: "007" keeps its zeros, and "" means a blank picture
    from_table: bool  # if not, they are the names of folders


def picture_labels(folder: Path, pictures: list[Path], hints: Hints) -> PictureLabels:
    """Find the true labels of `pictures`, whose paths start with `folder`.

    If a table gives labels, those are used. Otherwise a picture's label is the name of the
    innermost folder that holds it, not counting split folders. If no picture is in such a subfolder
    and the name of `folder` itself is a number, that number is the label of every picture.
    """
    paths = {picture.relative_to(folder).as_posix(): picture for picture in pictures}
    locations = _locate(list(paths))
    folder_labels = {name: place.folders[-1] for name, place in locations.items() if place.folders}
    others = [path for path in files_under(folder) if not is_picture(path) and path.is_file()]
    tables = _label_tables([on_disk(path, folder) for path in others], locations, hints)
    if len(set(folder_labels.values())) > 1 and all(map(str.isdecimal, folder_labels.values())):
        # Folders such as 0/ to 9/ are almost surely the classes. A table overrides them only if
        # its label column has a title such as "label", or was named by the user.
        tables = [table for table in tables if table.is_titled]

    table_labels = {paths[name]: label for table in tables for name, label in table.labels.items()}
    if table_labels:
        return PictureLabels(table_labels, from_table=True)
    if tables and not folder_labels:
        raise DigitlabError(
            f"{tables[0].file.path} names the pictures, but no column of it is known to hold their "
            "labels. Name one with --hint label_column=NAME."
        )
    own_name = folder.absolute().name
    if not folder_labels and own_name.isdecimal():
        folder_labels = dict.fromkeys(paths, own_name)
    return PictureLabels({paths[name]: label for name, label in folder_labels.items()}, False)


def parts_of(path: Path, files: list[File], hints: Hints, notes: list[str]) -> list[Part]:
    """Group a dataset's picture files by split, and return a Part with the labels of each split.

    The Parts' images are placeholders until `decoding` fills them in. If some files are neither
    pictures nor label tables, a note that names them is appended to `notes`.
    """
    pictures = {file.name: file for file in files if _is_picture_file(file)}
    others = [file for file in files if file.name not in pictures]
    locations = _locate(list(pictures))
    tables = _label_tables(others, locations, hints)
    passed_over = sorted({file.name for file in others} - {table.file.name for table in tables})
    if passed_over:
        notes.append(f"Files that are no pictures ({listed(passed_over)}) were passed over.")

    table_labels = {name: label for table in tables for name, label in table.labels.items()}
    expects_table = bool(tables) or any(name.endswith(".csv") for name in passed_over)
    parts = []
    for split, names in _group_by_split(locations, tables, hints).items():
        with under_key(f"{path}: "):
            folders = {name: locations[name].folders for name in names}
            texts, label_place = _dataset_labels(folders, table_labels, expects_table, hints)
            labels = canonical_labels(np.array(texts)) if texts else None
        part = Part(
            format="pictures",
            name=split or "the folder",
            split=split_of(split),
            images=np.empty(len(names)),
            labels=labels,
            label_place=label_place,
            pictures=[pictures[name] for name in names],
        )
        parts.append(part)
    return parts


def _is_picture_file(file: File) -> bool:
    return is_picture(file.path) or start_of(file, 4).startswith(PNG_OR_JPEG)


def _common_prefix(folder_lists: list[list[str]]) -> list[str]:
    """Return the leading folders that all paths share. Each path is a list of folder names.

    For example, [["digits", "3"], ["digits", "8"]] gives ["digits"].
    """
    levels = map(set, zip(*folder_lists, strict=False))
    return [names.pop() for names in takewhile(lambda names: len(names) == 1, levels)]


def _locate(pictures: list[str]) -> dict[str, Location]:
    """Divide the folders on each picture's path into the split folder and the other folders.

    The split folder may lie above the class's folder, as in train/3/a.png, or below it, as in
    3/train/a.png.
    """
    folder_lists = [name.split("/")[:-1] for name in pictures]
    top = len(_common_prefix(folder_lists))  # the first depth at which the pictures' folders differ
    top_folders = {folders[top] for folders in folder_lists if len(folders) > top}
    top_has_only_splits = all(map(_SPLIT_FOLDER.fullmatch, top_folders))
    locations = {}
    for name, folders in zip(pictures, folder_lists, strict=True):
        # A folder called "train" is a class, not a split, if it holds its pictures directly and
        # stands beside folders that are not splits, such as "car" and "ship".
        may_have_split = top_has_only_splits or len(folders) > top + 1
        candidates = folders[top : top + 2] if may_have_split else []
        split = next(filter(_SPLIT_FOLDER.fullmatch, candidates), "")
        if split:
            del folders[folders.index(split, top)]
        locations[name] = Location(folders, split)
    return locations


def _label_tables(
    files: list[File], locations: dict[str, Location], hints: Hints
) -> list[LabelTable]:
    """Read the label tables among `files`. A label table is a file that names some of the pictures.

    A table that is named after a split, such as train.csv, is not matched against the pictures in
    the folder of another split, such as test/.
    """
    picture_splits = {name: split_of(place.split) for name, place in locations.items()}
    tables = []
    for file in possible_tables(files, hints):
        split = split_of(file.name)
        pictures = [name for name in locations if not split or picture_splits[name] in (split, "")]
        if table := read_label_table(file, pictures, hints):
            tables.append(table)
    return tables


def _group_by_split(
    locations: dict[str, Location], tables: list[LabelTable], hints: Hints
) -> dict[str, list[str]]:
    """Map the name of each split to its pictures. Pictures of no split come under "".

    A picture's split is that of its split folder. If it has no such folder, it takes the split of a
    table that lists it, such as train.csv. Tables are used in this way only if there are no class
    folders, or if the `label_column` hint is set.
    """
    has_class_folders = len({tuple(place.folders) for place in locations.values()}) > 1
    table_splits: dict[str, str] = {}
    if hints.label_column or not has_class_folders:
        for table in tables:
            if split := split_of(table.file.name):
                table_splits = dict.fromkeys(table.pictures, split) | table_splits
    groups: dict[str, list[str]] = {}
    for name, place in locations.items():
        groups.setdefault(place.split or table_splits.get(name, ""), []).append(name)
    return groups


def _dataset_labels(
    folders: dict[str, list[str]], table_labels: dict[str, str], expects_table: bool, hints: Hints
) -> tuple[list[str], str]:
    """Return the labels of one split's pictures, and a phrase that says where they came from.

    `folders` maps each picture to the folders on its path, and `table_labels` maps pictures to
    their labels in a table. The table is used if the pictures are not sorted into class folders, or
    if the `label_column` hint is set. Otherwise the folders' names are the labels.

    If all pictures share one folder, its name is their class. But with `expects_table`, such a
    folder is taken to be a mere container like images/, and the list of labels is empty.
    """
    common = _common_prefix(list(folders.values()))
    # A picture's class folder is the first folder below those that all the pictures share.
    by_folder = [next(iter(each[len(common) :]), "") for each in folders.values()]
    by_table = [table_labels.get(name, "") for name in folders]
    by_table = ["" if label in MISSING else label for label in by_table]
    folder_count = len(set(by_folder))

    if any(by_table) and (folder_count == 1 or hints.label_column):
        _require_all(list(folders), by_table, fault="not labelled in the table")
        return by_table, "the table beside the pictures"
    table_divides_a_folder = len(set(zip(by_folder, by_table, strict=True))) > folder_count
    if all(by_table) and table_divides_a_folder:
        raise DigitlabError(
            "the table beside the pictures labels them otherwise than their folders. "
            "Set label_column to its column, or to none for the folders."
        )
    if folder_count == 1:
        if not common or _SPLIT_FOLDER.fullmatch(common[-1]) or expects_table:
            return [], "none"
        by_folder = [common[-1]] * len(folders)
    _require_all(list(folders), by_folder, fault="in no class folder")
    return by_folder, "the names of the folders"


def _require_all(pictures: list[str], labels: list[str], fault: str) -> None:
    """Raise an error that names the first picture whose label is empty."""
    if not all(labels):
        name = pictures[labels.index("")]
        raise DigitlabError(f"{name} is {fault}. Correct that, or move it out of the dataset.")
