"""Picture files, labelled by a folder for each class or by a table beside them."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import takewhile, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError, listed, under_key
from digitlab.core.machine import cores
from digitlab.data.style import mnist_style
from digitlab.pictures.preparation import WORKING_SIDE, are_photos, prepare_picture, resized
from digitlab.readers.access import File, check_limits
from digitlab.readers.finding import is_picture, start_of
from digitlab.readers.hints import Hints
from digitlab.readers.meaning import LABEL_NAMES, MISSING, canonical_labels
from digitlab.readers.parts import Part, split_of
from digitlab.readers.picture_file import open_picture
from digitlab.readers.text_tables import rows_of

_SPLIT = re.compile(r"(.*[-_ ])?(train|test|val)(ing|id|idation)?([-_ ]?(set|data|images))?", re.I)
_PNG_OR_JPEG = b"\x89PNG", b"\xff\xd8\xff"
Routes = dict[str, list[str]]  # the folders that lead to each picture


def parts_of(path: Path, files: list[File], hints: Hints, notes: list[str]) -> list[Part]:
    """A part for each split, with its pictures not yet decoded."""
    found = {f.name: f for f in files if is_picture(f.path) or start_of(f).startswith(_PNG_OR_JPEG)}
    routes = {name: name.split("/")[:-1] for name in found}
    splits, written = _take_splits(routes), dict[str, str]()
    strays = sorted((f for f in files if f.name not in found), key=lambda file: -file.size)
    for table in strays[:10]:
        split = split_of(table.name)
        near = [name for name in found if not split or split_of(splits[name]) in (split, "")]
        if entries := _entries(table, near, hints):
            strays.remove(table)
        written |= entries
        if hints.label_column or len(set(map(tuple, routes.values()))) == 1:  # no class folders
            splits |= {name: split for name in entries if not splits[name]}
    parts, names = [], sorted(file.name for file in strays)
    for split in dict.fromkeys(splits.values()):
        own = {name: route for name, route in routes.items() if splits[name] == split}
        with under_key(f"{path}: "):
            cells, place = _labels(own, written, any(n.endswith(".csv") for n in names), hints)
            labels = canonical_labels(np.array(cells)) if cells else None
        origin, members = (split or "the folder", split_of(split)), [found[name] for name in own]
        parts.append(Part("pictures", *origin, np.empty(len(own)), labels, place, False, members))
    if names:
        notes.append(f"Files that are no pictures ({listed(names)}) were passed over.")
    return parts


def decode(parts: list[Part], hints: Hints, notes: list[str]) -> dict[str, Any]:
    """Fill in the parts' images, and say for the Dataset how they were prepared or resized."""
    files = [file for part in parts for file in part.pictures]
    opened = partial(open_picture, enough=WORKING_SIDE)
    sample = list(map(opened, files[:: 1 + len(files) // 20]))
    size, photos = sample[0].size[::-1], are_photos(sample)
    check_limits(len(files), math.prod(hints.shape or ((28, 28) if photos else size)))
    alike = takewhile(lambda p: p.size[::-1] == size, map(opened, [] if photos else files))
    images: list[Any] = [resized(picture, hints.shape) for picture in alike]
    record: dict[str, Any] = {"resized_from": size if hints.shape not in (None, size) else None}
    if len(images) < len(files):
        record = {"prepared_to": (style := mnist_style(hints.shape or (28, 28)))}
        notes.append("The pictures were prepared as photos, to MNIST's style.")
        with ThreadPoolExecutor(cores()) as pool:
            images = list(pool.map(lambda file: prepare_picture(opened(file), style), files))
    if blank := [str(f.path) for f, image in zip(files, images, strict=True) if image is None]:
        raise DigitlabError(f"{listed(blank)}: no ink stands out. Remove, or photograph again.")
    for part in parts:
        part.images, images = np.array(images[: len(part.pictures)]), images[len(part.pictures) :]
    return record


def _shared(routes: Routes) -> list[str]:
    """The folders that all routes start with: unpacking an archive often adds one."""
    levels = map(set, zip(*routes.values(), strict=False))
    return [names.pop() for names in takewhile(lambda names: len(names) == 1, levels)]


def _take_splits(routes: Routes) -> dict[str, str]:
    """Take the split's folder out of each route. It lies above the class's folder, or below."""
    shared = len(_shared(routes))
    # A class may be called "train" too, but then it has no folders inside, and others beside it.
    only_splits = all(_SPLIT.fullmatch(each[shared]) for each in routes.values() if each[shared:])
    splits = {}
    for name, route in routes.items():
        near = route[shared : shared + 2] if only_splits or route[shared + 1 :] else []
        split = next(filter(_SPLIT.fullmatch, near), "")
        splits[name] = split and route.pop(route.index(split, shared))
    return splits


def _labels(
    routes: Routes, written: dict[str, str], has_table: bool, hints: Hints
) -> tuple[list[str], str]:
    """Each picture's label, if they have any, and where those were found."""
    shared = _shared(routes)
    folders = [(route[len(shared) :] or [""])[0] for route in routes.values()]
    cells, classes = [written.get(name, "") for name in routes], len(set(folders))
    labels, place = folders, "the names of the folders"
    if any(cells) and (classes == 1 or hints.label_column):
        labels, place = cells, "the table beside the pictures"
    elif all(cells) and len(set(zip(folders, cells, strict=True))) > classes:
        raise DigitlabError(
            "the table beside the pictures labels them otherwise than their folders. "
            "Set label_column to its column, or to none for the folders."
        )
    elif classes == 1:
        is_class = shared and not (_SPLIT.fullmatch(shared[-1]) or has_table or written)
        return ([shared[-1]] * len(routes), place) if is_class else ([], "none")
    if not all(labels):
        fault = "in no class folder" if labels is folders else "not labelled in the table"
        name = list(routes)[labels.index("")]
        raise DigitlabError(f"{name} is {fault}. Correct that, or move it out of the dataset.")
    return labels, place


def _entries(table: File, pictures: list[str], hints: Hints) -> dict[str, str]:
    """The label, if any, of each picture that a table names by its path, file name or stem."""
    columns = []
    if table.path.suffix.lower() in (".csv", ".tsv", ".txt") and hints.label_column != "none":
        with suppress(DigitlabError):  # it may be any kind of notes
            columns = list(zip_longest(*rows_of(table), fillvalue=""))
    owners: dict[str, str] = {}
    for name in pictures if columns else []:
        owners |= {tail: "" if tail in owners else name for tail in _tails(name)}
    named = [[next(filter(None, map(owners.get, _tails(c))), "") for c in each] for each in columns]
    names = max(named, key=lambda column: len(set(column)), default=[])
    others = [column for column, its in zip(columns, named, strict=True) if its is not names]
    titled = [c for c in others if hints.label_column in c[:10]]  # title lines may come first
    titled += [c for c in others if LABEL_NAMES & set(map(str.lower, c[:10])) or len(others) == 1]
    pairs = zip_longest(names, titled[0] if titled else (), fillvalue="")
    return {name: "" if label in MISSING else label for name, label in pairs if name}


def _tails(name: str) -> list[str]:
    steps = re.split(r"[/\\]", re.sub(r"\.[A-Za-z]+$", "", name))
    return ["/".join(steps[start:]) for start in range(len(steps))]
