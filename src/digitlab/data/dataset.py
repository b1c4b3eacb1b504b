"""The Dataset: the one form into which every source of labelled images is read.

`load_dataset` returns one. The ingest stage saves it as a folder, which later stages open.
"""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from digitlab.core.files import Array, read_arrays, read_json, write_arrays, write_json
from digitlab.data.style import Style, style_of

_ROWS_AT_ONCE = 4096


def unit_scale(images: Array) -> Array:
    """Convert images, whether bytes of 0..255 or floats already, to floats of 0..1."""
    return images / np.float32(255 if images.dtype == np.uint8 else 1)


def as_type(images: Array, kind: DTypeLike) -> Array:
    """Convert images between bytes of 0..255 and floats of 0..1, to the dtype `kind`."""
    if images.dtype == kind:
        return images
    values = unit_scale(images)
    return np.rint(255 * values.clip(0, 1)).astype(np.uint8) if kind == np.uint8 else values


def invert(images: Array) -> None:
    """Swap dark and light, in place."""
    np.subtract(255 if images.dtype == np.uint8 else 1, images, out=images)


class Origins(NamedTuple):
    """Where each image of a dataset came from."""

    names: tuple[str, ...]  # of the source files
    file: Array  # for each image, an index into `names`
    row: Array  # for each image, its number within that file, from 0

    def of(self, index: int) -> tuple[str, int]:
        """Return the name of an image's source file, and its row there."""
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
    prepared_to: Style | None = None  # the style that the images were given, if they were photos
    resized_from: tuple[int, int] | None = None  # the pictures' shape, if a hint resized them

    def __len__(self) -> int:
        return len(self.labels)

    def style(self, rows: Array | None = None) -> Style:
        """Return the Style of these rows: their greys, and their digits' size and position.

        A model that is fitted on these rows needs new photos to be converted to this style. If the
        dataset was itself converted from photos, the style that it was converted to is returned.
        """
        if self.prepared_to:
            return self.prepared_to
        return replace(style_of(self.images, rows), resized_from=self.resized_from)

    def save(self, folder: Path, rows: Array | None = None) -> None:
        """Write all images, or those of `rows`, into an existing folder."""
        rows = np.arange(len(self)) if rows is None else rows
        # np.save would need a copy of all chosen images in memory. So the .npy header is written
        # by hand, and the images follow in batches.
        with (folder / "images.npy").open("wb") as file:
            header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(self.images[:1]))
            shape = (len(rows), *self.images.shape[1:])
            np.lib.format.write_array_header_1_0(file, header | {"shape": shape})
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                self.images[rows[start : start + _ROWS_AT_ONCE]].tofile(file)
        columns = {"labels": self.labels, "is_test": self.is_test}
        columns |= {"file": self.origins.file, "row": self.origins.row}
        write_arrays(folder / "rows.npz", {name: column[rows] for name, column in columns.items()})
        source = {
            "layout": self.layout,
            "notes": self.notes,
            "files": self.origins.names,
            "prepared_to": asdict(self.prepared_to) if self.prepared_to else None,
            "resized_from": self.resized_from,
        }
        write_json(folder / "source.json", source)

    @classmethod
    def open(cls, folder: Path) -> "Dataset":
        """Read the folder that `save` wrote. The images are memory-mapped, not copied."""
        columns = read_arrays(folder / "rows.npz")
        source = read_json(folder / "source.json")
        # Version 0.1 did not store `notes`, `prepared_to` or `resized_from`.
        style, resized_from = source.get("prepared_to"), source.get("resized_from")
        return cls(
            images=np.load(folder / "images.npy", mmap_mode="r"),
            labels=columns["labels"],
            is_test=columns["is_test"],
            origins=Origins(tuple(source["files"]), columns["file"], columns["row"]),
            layout=source["layout"],
            notes=tuple(source.get("notes", ())),
            prepared_to=Style(**style) if style else None,
            resized_from=tuple(resized_from) if resized_from else None,
        )
