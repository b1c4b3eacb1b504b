"""Picture files, labelled by a folder for each class or by a table beside them."""

import re
from collections import Counter
from contextlib import suppress
from itertools import takewhile, zip_longest
from pathlib import Path

import numpy as np

from digitlab.core.errors import DigitlabError, under_key
from digitlab.readers.access import File
from digitlab.readers.finding import is_picture, start_of
from digitlab.readers.hints import Hints
from digitlab.readers.labels import LABEL_NAMES, canonical_labels
from digitlab.readers.parts import Part, listed, split_of
from digitlab.readers.text_tables import rows_of

_SPLIT = re.compile(r"(.*[-_ ])?(train|test|val)(ing|id|idation)?([-_ ]?(set|data|images))?", re.I)
_PNG_OR_JPEG = b"\x89PNG", b"\xff\xd8\xff"
Routes = dict[str, list[str]]  # the folders that lead to each picture


def parts_of(path: Path, files: list[File], hints: Hints) -> list[Part]:
    """A part for each split, with its pictures not yet decoded."""
    found = {f.name: f for f in files if is_picture(f.path) or start_of(f).startswith(_PNG_OR_JPEG)}
    routes = {name: name.split("/")[:-1] for name in found}
    splits, written, strays = _take_splits(routes), dict[str, str](), []
    for other in (file for file in files if file.name not in found):
        split = split_of(other.name)
        near = [name for name in found if not split or split_of(splits[name]) in (split, "")]
        written |= (entries := _entries(other, near, hints))
        splits |= {name: split for name in entries if not splits[name]}
        strays += [] if entries else [other.name]
    parts, has_table = [], any(name.lower().endswith(".csv") for name in strays)
    for split in dict.fromkeys(splits.values()):
        own = {name: route for name, route in routes.items() if splits[name] == split}
        with under_key(f"{path}: "):
            cells, place = _labels(own, written, has_table, hints)
            labels = canonical_labels(np.array(cells)) if cells else None
        origin = "pictures", split or "the folder", split_of(split)
        parts.append(
            Part(*origin, np.empty(len(own)), labels, place, pictures=[found[name] for name in own])
        )
    if strays:
        parts[0].notes.append(f"Files that are no pictures ({listed(strays)}) were passed over.")
    return parts


def _shared(routes: Routes) -> list[str]:
    """The folders that all routes start with: unpacking an archive often adds one."""
    levels = map(set, zip(*routes.values(), strict=False))
    return [names.pop() for names in takewhile(lambda names: len(names) == 1, levels)]


def _take_splits(routes: Routes) -> dict[str, str]:
    """Take the split's folder out of each route. It lies above the class's folder, or below."""
    shared = len(_shared(routes))
    # A class may be called "train" too, but then it has no folders inside, and others beside it.
    only_splits = all(
        _SPLIT.fullmatch(route[shared]) for route in routes.values() if route[shared:]
    )
    splits = {}
    for name, route in routes.items():
        near = route[shared : shared + 2] if only_splits or route[shared + 1 :] else []
        splits[name] = split = next(filter(_SPLIT.fullmatch, near), "")
        routes[name] = [folder for folder in route if folder != split]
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
    tails = [(tail, name) for name in pictures if columns for tail in _tails(name)]
    counts = Counter(tail for tail, _ in tails)
    owners = {tail: name for tail, name in tails if counts[tail] == 1}
    named = [[next(filter(None, map(owners.get, _tails(c))), "") for c in each] for each in columns]
    names = max(named, key=lambda column: len(set(column)), default=[])
    others = [column for column, its in zip(columns, named, strict=True) if its is not names]
    titled = [c for c in others if c[0] == hints.label_column]
    titled += [c for c in others if c[0].lower() in LABEL_NAMES or len(others) == 1]
    pairs = zip_longest(names, titled[0] if titled else (), fillvalue="")
    return {name: label for name, label in pairs if name}


def _tails(name: str) -> list[str]:
    steps = re.split(r"[/\\]", re.sub(r"\.[A-Za-z]+$", "", name))
    return ["/".join(steps[start:]) for start in range(len(steps))]
