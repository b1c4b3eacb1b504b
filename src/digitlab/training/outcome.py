"""What training leaves for evaluation and figures, beside the saved model."""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np

from digitlab.core.files import Array, read_arrays, read_json, write_arrays, write_json
from digitlab.data.dataset import unit_scale

_COLUMNS = ("row", "fold", "predicted", "probabilities", "ranking")
_SIGNATURE = "fit.json"


@dataclass(frozen=True, eq=False)
class Outcome:
    """The held-out predictions of all folds, end to end, and how the fits went."""

    name: str
    row: Array  # in the task's subset
    fold: Array
    predicted: Array  # an index into the task's classes
    probabilities: Array | None  # (prediction, class)
    ranking: Array | None  # likewise: log-odds, or the scores of a model without probabilities
    histories: list[dict[str, Array]]  # one for each fit
    filters: Array | None  # some of the first fit's first-layer weights, as images
    warnings: list[str]

    @property
    def scores(self) -> Array | None:
        return self.probabilities if self.ranking is None else self.ranking

    def save(self, folder: Path) -> None:
        arrays = {name: getattr(self, name) for name in _COLUMNS}
        write_arrays(folder / "heldout.npz", {k: v for k, v in arrays.items() if v is not None})
        curves = {f"{i}.{k}": v for i, fit in enumerate(self.histories) for k, v in fit.items()}
        write_arrays(folder / "history.npz", curves)
        if self.filters is not None:
            np.save(folder / "filters.npy", self.filters)
        write_json(folder / _SIGNATURE, {"name": self.name, "warnings": self.warnings})

    @classmethod
    def open(cls, folder: Path) -> "Outcome":
        histories: dict[str, dict[str, Array]] = {}
        for key, values in read_arrays(folder / "history.npz").items():
            fit, name = key.split(".")
            histories.setdefault(fit, {})[name] = values
        filters = folder / "filters.npy"
        return cls(
            **dict.fromkeys(_COLUMNS) | read_arrays(folder / "heldout.npz"),  # type: ignore[arg-type]
            **read_json(folder / _SIGNATURE),
            histories=list(histories.values()),
            filters=np.load(filters) if filters.exists() else None,
        )


def was_trained_here(folder: Path) -> bool:
    """True of a train stage's output, and false of a user's copy under another name."""
    signature = folder / _SIGNATURE
    return signature.is_file() and read_json(signature)["name"] == folder.name


def image_hashes(images: Array, rows: Array, threshold: float | None) -> Array:
    """64 bits for each image, by which a model with this threshold knows its training images."""
    hashes = bytearray()
    for some in np.array_split(rows, 1 + len(rows) // 1024):
        seen = images[some] if threshold is None else unit_scale(images[some]) > threshold
        hashes += b"".join(sha256(image.data).digest()[:8] for image in np.asarray(seen))
    return np.frombuffer(hashes, "<u8")
