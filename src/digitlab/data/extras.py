"""The rows that a task takes from other datasets, to train on or to be tested on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from digitlab.core.files import read_json, write_json
from digitlab.data.subset import Subset

TRAIN, TEST = "also_train", "also_test"
_LIST = "extras.json"


@dataclass(frozen=True, eq=False)
class Extra:
    """What is used of one other dataset: images in the task's style, of the task's classes."""

    key: str  # TRAIN or TEST
    name: str
    subset: Subset  # it may be empty
    repeats: int  # how often each row is among a fit's training rows
    fingerprint: str  # of the rows as the dataset has them, whatever style they were brought to
    note: str  # what is used, and what is left out

    @property
    def folder(self) -> str:
        """Its place in a split's folder, and that of its predictions in a model's."""
        return f"{self.key}/{self.name}"


def tested_on(name: str, dataset: str) -> str:
    """What a model or a task is called where it is scored on a dataset of also_test."""
    return f"{name}@{dataset}"


def plain_name(name: str) -> str:
    """The model's or the task's own name, without a dataset's."""
    return name.partition("@")[0]


def used(extras: Sequence[Extra], key: str) -> list[Extra]:
    return [each for each in extras if each.key == key and len(each.subset.data)]


def save_extras(extras: Sequence[Extra], folder: Path) -> None:
    for each in extras:
        (folder / each.folder).mkdir(parents=True)
        each.subset.save(folder / each.folder)
    if extras:
        facts = [{k: v for k, v in vars(each).items() if k != "subset"} for each in extras]
        write_json(folder / _LIST, facts)


def open_extras(folder: Path) -> list[Extra]:
    listed = read_json(folder / _LIST) if (folder / _LIST).exists() else []
    return [Extra(**e, subset=Subset.open(folder / e["key"] / e["name"])) for e in listed]
