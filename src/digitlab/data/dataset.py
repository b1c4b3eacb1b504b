"""The one form that every source of images is read into, and its folder on disk."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from digitlab.core.files import Array, read_arrays, read_json, write_arrays, write_json
from digitlab.data.style import Style, style_of

_ROWS_AT_ONCE = 4096


def unit_scale(images: Array) -> Array:
    """A Dataset's pixels as floats of 0..1."""
    return images / np.float32(255 if images.dtype == np.uint8 else 1)


def as_type(images: Array, kind: DTypeLike) -> Array:
    """Pixels as uint8 of 0..255 or as floats of 0..1, whichever of the two they are now."""
    if images.dtype == kind:
        return images
    values = unit_scale(images)
    return np.rint(255 * values.clip(0, 1)).astype(np.uint8) if kind == np.uint8 else values


def invert(images: Array) -> None:
    np.subtract(255 if images.dtype == np.uint8 else 1, images, out=images)


class Origins(NamedTuple):
    """Image i is image number `row[i]`, from 0, of the source file `names[file[i]]`."""

    names: tuple[str, ...]
    file: Array
    row: Array

    def of(self, index: int) -> tuple[str, int]:
        return self.names[self.file[index]], int(self.row[index])


@dataclass(frozen=True, eq=False)
class Dataset:
    """Upright images with their true labels."""

    images: Array  # (n, height, width): uint8 0..255 if that is exact, else float32 about 0..1
    labels: Array  # (n,): int64 or str
    is_test: Array  # (n,): whether the image is in the source's official test part
    origins: Origins
    layout: str = "rows"  # "ex3" if the source unrolls by column and writes digit 0 as 10
    notes: tuple[str, ...] = ()  # a sentence for each way in which this departs from the source
    prepared_to: Style | None = None  # if the source is photos
    resized_from: tuple[int, int] | None = None  # the size of pictures that `shape` resized

    def __len__(self) -> int:
        return len(self.labels)

    def style(self, rows: Array | None = None) -> Style:
        """What a new image must be brought to, for a model that was fitted on these rows."""
        if self.prepared_to:
            return self.prepared_to
        return replace(style_of(self.images, rows), resized_from=self.resized_from)

    def save(self, folder: Path, rows: Array | None = None) -> None:
        """Write all images, or those of `rows`, into an existing folder."""
        rows = np.arange(len(self)) if rows is None else rows
        with (folder / "images.npy").open("wb") as file:
            header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(self.images[:1]))
            shape = (len(rows), *self.images.shape[1:])
            np.lib.format.write_array_header_1_0(file, header | {"shape": shape})
            for first in range(0, len(rows), _ROWS_AT_ONCE):
                self.images[rows[first : first + _ROWS_AT_ONCE]].tofile(file)
        columns = {"labels": self.labels, "is_test": self.is_test}
        columns |= {"file": self.origins.file, "row": self.origins.row}
        write_arrays(folder / "rows.npz", {name: column[rows] for name, column in columns.items()})
        source = {
            "layout": self.layout,
            "notes": self.notes,
            "files": self.origins.names,
            "prepared_to": self.prepared_to and asdict(self.prepared_to),
            "resized_from": self.resized_from,
        }
        write_json(folder / "source.json", source)

    @classmethod
    def open(cls, folder: Path) -> "Dataset":
        """Read what `save` wrote. The images are mapped, not copied."""
        columns, source = read_arrays(folder / "rows.npz"), read_json(folder / "source.json")
        origins = Origins(tuple(source["files"]), columns["file"], columns["row"])
        images = np.load(folder / "images.npy", mmap_mode="r")
        style, size = source.get("prepared_to"), source.get("resized_from")
        return cls(
            images,
            columns["labels"],
            columns["is_test"],
            origins,
            source["layout"],
            tuple(source.get("notes", ())),
            style and Style(**style),
            size and tuple(size),
        )
