"""The rows that a task takes from other datasets, to train on or to be scored on.

A task lists those datasets under `also_train` and `also_test`. `mixing` chooses their rows, and the
split stage saves them beside the task's folds, where training and scoring find them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from digitlab.core.files import read_json, write_json
from digitlab.data.subset import Subset

TRAIN, TEST = "also_train", "also_test"
_INDEX_FILE = "extras.json"


@dataclass(frozen=True, eq=False)
class Extra:
    """The images that a task uses of one other dataset, in the task's style and of its classes."""

    key: str  # TRAIN or TEST
    name: str  # of the dataset
    subset: Subset  # it may be empty
    repeats: int  # how often each row is among a fit's training rows
    fingerprint: str  # a hash of the source's images and the chosen rows, before any restyling
    note: str  # says how many images are used, and why others are left out

    @property
    def folder(self) -> str:
        """The subfolder for these images in a split's folder, and for predictions in a model's."""
        return f"{self.key}/{self.name}"


def tested_on(name: str, dataset: str) -> str:
    """Name a model's or a task's scores on an also_test dataset, as in mlp@usps."""
    return f"{name}@{dataset}"


def plain_name(name: str) -> str:
    """Undo `tested_on`: return the model's or the task's own name, without any @dataset."""
    return name.partition("@")[0]


def used(extras: Sequence[Extra], key: str) -> list[Extra]:
    """Return the extra datasets that are listed under `key`, TRAIN or TEST, and are not empty."""
    return [extra for extra in extras if extra.key == key and len(extra.subset.data)]


def save_extras(extras: Sequence[Extra], folder: Path) -> None:
    """Write each extra dataset's images to a subfolder, and their other fields to one index."""
    records = []
    for extra in extras:
        (folder / extra.folder).mkdir(parents=True)
        extra.subset.save(folder / extra.folder)
        records.append({name: value for name, value in vars(extra).items() if name != "subset"})
    if records:
        write_json(folder / _INDEX_FILE, records)


def open_extras(folder: Path) -> list[Extra]:
    """Read what `save_extras` wrote."""
    if not (folder / _INDEX_FILE).exists():
        return []
    return [
        Extra(**record, subset=Subset.open(folder / record["key"] / record["name"]))
        for record in read_json(folder / _INDEX_FILE)
    ]
