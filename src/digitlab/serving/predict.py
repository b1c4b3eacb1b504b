"""Predicting for pictures, folders of pictures and datasets."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.core.machine import cores
from digitlab.data.copies import image_hashes
from digitlab.data.dataset import invert
from digitlab.data.style import Style, style_of
from digitlab.models.storage import describe_model, load_model, members_of, read_stored
from digitlab.readers import Hints, files_under, is_picture, is_picture_folder, read_source


class Inputs(NamedTuple):
    names: list[str]
    images: Array
    blank: Array
    labels: Array | None  # as text


class Answer(NamedTuple):
    """A blank picture has no label."""

    input: str
    label: object
    probability: str


@dataclass
class Predictions:
    answers: list[Answer] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seen: list[Array] = field(default_factory=list)  # the first images, as the model got them


class SavedModel:
    """A model's folder, ready to answer."""

    def __init__(self, folder: Path) -> None:
        self.model, about = load_model(folder), describe_model(folder)["about"]
        self._style = Style(**about["style"]) if "style" in about else None
        self._first, self._fitted = members_of(self.model)[0], folder / "fitted.npz"

    def predict(self, paths: list[Path], hints: Hints, most_seen: int = 0) -> Predictions:
        """An input that cannot be read becomes an error, and the others are still answered."""
        found = Predictions()
        for pictures, run in groupby(paths, is_picture):
            for group in [list(run)] if pictures else [[path] for path in run]:
                try:
                    inputs = self._read(group, hints, found)
                except DigitlabError as error:
                    found.errors.append(str(error))
                    continue
                if inputs.names:
                    self._answer(inputs, group[0], found)
                    found.seen += self._as_seen(inputs.images[: most_seen - len(found.seen)])
        return found

    def _read(self, paths: list[Path], hints: Hints, found: Predictions) -> Inputs:
        if is_picture(paths[0]):
            return self._read_pictures(paths, found.errors)
        if not is_picture_folder(paths[0]):
            return self._read_dataset(paths[0], hints, found.notes)
        files = [file for file in files_under(paths[0]) if is_picture(file)]
        inputs = self._read_pictures(files, found.errors)
        folders = np.array([Path(name).parent.name for name in inputs.names])
        by_class = np.isin(folders, self.model.classes_.astype(str)).any()
        return inputs._replace(labels=folders) if by_class else inputs

    def _read_dataset(self, path: Path, hints: Hints, notes: list[str]) -> Inputs:
        reading = read_source(path, hints)
        data, (height, width) = reading.dataset, self.model.image_shape_
        if data.images.shape[1:] != (height, width):
            raise DigitlabError(
                f"{path}: its images are {data.images.shape[1]}x{data.images.shape[2]}, and the "
                f"model takes {height}x{width}. Use a model that was trained on this size."
            )
        folder = path if path.is_dir() else path.parent
        files = [str(folder / name) for name in data.origins.names]
        places = zip(data.origins.file.tolist(), data.origins.row.tolist(), strict=True)
        names = [f"{files[file]}#{row}" for file, row in places]
        labels = data.labels.astype(str) if reading.labelled else None
        notes += [f"{path}: {note}" for note in data.notes]
        if "left out" in reading.facts:
            notes.append(f"{path}: to predict for what was left out, name that file itself.")
        if self._style and abs(style_of(data.images).paper - self._style.paper) > 0.5:
            notes.append(f"{path}: inverted, to match the model's ink and paper.")
            invert(data.images)
        return Inputs(names, data.images, np.zeros(len(data), bool), labels)

    def _read_pictures(self, files: list[Path], errors: list[str]) -> Inputs:
        from digitlab.pictures.preparation import WORKING_SIDE, prepare_picture
        from digitlab.readers.picture_file import open_picture

        if not (style := self._style):
            raise DigitlabError("this model does not say how its images look. Train it with DVC.")
        names, images, blank = [], [], []

        def prepare(file: Path) -> Array | None:
            return prepare_picture(open_picture(file, WORKING_SIDE), style)

        with ThreadPoolExecutor(cores()) as pool:
            for file, future in [(f, pool.submit(prepare, f)) for f in files]:
                try:
                    image = future.result()
                except DigitlabError as error:
                    errors.append(str(error))
                    continue
                names.append(str(file))
                blank.append(image is None)
                images.append(np.zeros(style.shape) if image is None else image)
        pixels = np.array(images, np.uint8)
        return Inputs(names, pixels, np.array(blank), None)

    def _answer(self, inputs: Inputs, path: Path, found: Predictions) -> None:
        labels, probabilities = self.model.classify(inputs.images)
        sure = probabilities.max(axis=1).tolist()
        rows = zip(inputs.names, labels.tolist(), sure, inputs.blank, strict=True)
        for name, label, p, blank in rows:
            found.answers.append(Answer(name, "", "") if blank else Answer(name, label, f"{p:.4f}"))
        found.notes += [f"{inputs.names[i]} is blank." for i in np.flatnonzero(inputs.blank)]
        if inputs.labels is not None:
            correct = (labels.astype(str) == inputs.labels) & ~inputs.blank
            found.notes.append(f"{path}: {' '.join(self._score(inputs, correct))}")

    def _score(self, inputs: Inputs, correct: Array) -> Iterator[str]:
        """Leave out what the model was fitted on, and classes that it does not know."""
        assert inputs.labels is not None
        known = np.isin(inputs.labels, self.model.classes_.astype(str))
        fitted = np.zeros_like(known)
        if self._fitted.exists():
            hashes = image_hashes(inputs.images, np.arange(len(known)), self._first.binarize)
            fitted = known & np.isin(hashes, read_stored(self._fitted)["hash"])
        scored = correct[known & ~fitted]
        if len(scored):
            yield f"accuracy {scored.mean():.4f} on {len(scored):,} images."
        if fitted.any():
            yield f"Not scored: {fitted.sum():,} that the model was fitted on."
        if not known.all():
            yield f"Not scored: {np.sum(~known):,} of classes that the model does not know."

    def _as_seen(self, images: Array) -> list[Array]:
        return list(self._first.prepared(images)) if len(images) else []
