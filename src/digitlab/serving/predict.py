"""Predicting for pictures, folders of pictures and datasets."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.core.machine import cores
from digitlab.data.copies import image_hashes
from digitlab.data.dataset import unit_scale
from digitlab.data.style import Style
from digitlab.models.external import External
from digitlab.models.storage import describe_model, load_model, members_of, read_stored
from digitlab.pictures.preparation import (
    WORKING_SIDE,
    Writing,
    as_stored,
    find_writing,
    keep_styled,
    to_style,
)
from digitlab.pictures.styling import bare_paper
from digitlab.readers import Hints, files_under, is_picture, is_picture_folder, read_source
from digitlab.readers.picture_file import open_picture

UNREADABLE = "?"
_DOUBTFUL = 0.5  # a probability


class Inputs(NamedTuple):
    names: list[str]
    images: Array  # each input as one symbol
    writings: dict[int, Writing]  # what was found in those that had to be searched
    labels: Array | None = None  # as text


class Answer(NamedTuple):
    """A blank picture has no label."""

    input: str
    label: object
    probability: str


class Seen(NamedTuple):
    """One input's digits as the model got them, and where they were found."""

    input: str
    images: Array
    labels: list[str]
    writing: Writing | None


@dataclass
class Predictions:
    answers: list[Answer] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seen: list[Seen] = field(default_factory=list)  # of the first inputs


class SavedModel:
    """A model's folder, ready to answer."""

    def __init__(self, folder: Path) -> None:
        self.model, about = load_model(folder), describe_model(folder)["about"]
        self._style = Style(**about["style"]) if "style" in about else None
        self._first = self.model if isinstance(self.model, External) else members_of(self.model)[0]
        self._fitted = folder / "fitted.npz"
        self._classes, self._turn = self.model.classes_.astype(str), Lock()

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
                    self._answer(inputs, group[0], found, most_seen - len(found.seen))
        return found

    def _read(self, paths: list[Path], hints: Hints, found: Predictions) -> Inputs:
        if is_picture(paths[0]):
            return self._read_pictures(paths, found.errors)
        if not is_picture_folder(paths[0]):
            return self._read_dataset(paths[0], hints, found.notes)
        files = [file for file in files_under(paths[0]) if is_picture(file)]
        inputs = self._read_pictures(files, found.errors)
        folders = np.array([Path(name).parent.name for name in inputs.names])
        return inputs._replace(labels=folders) if np.isin(folders, self._classes).any() else inputs

    def _read_dataset(self, path: Path, hints: Hints, notes: list[str]) -> Inputs:
        reading = read_source(path, hints)
        data = reading.dataset
        folder = path if path.is_dir() else path.parent
        files = [str(folder / name) for name in data.origins.names]
        places = zip(data.origins.file.tolist(), data.origins.row.tolist(), strict=True)
        names = [f"{files[file]}#{row}" for file, row in places]
        labels = data.labels.astype(str) if reading.labelled else None
        notes += [f"{path}: {note}" for note in data.notes]
        if "left out" in reading.facts:
            notes.append(f"{path}: to predict for what was left out, name that file itself.")
        if not self._style and data.images.shape[1:] == self.model.image_shape_:
            return Inputs(names, data.images, {}, labels)
        style = self._known_style(f"{path}: its images are not of the model's size, and")
        if (images := to_style(data.images, style)) is data.images:
            return Inputs(names, images, {}, labels)
        notes.append(f"{path}: its images were brought to the model's size, ink and paper.")
        blank = np.flatnonzero((images == bare_paper(style)).all(axis=(1, 2))).tolist()
        return Inputs(names, images, dict.fromkeys(blank, Writing([], [], None)), labels)

    def _read_pictures(self, files: list[Path], errors: list[str]) -> Inputs:
        style = self._known_style("to read pictures,")
        # Where a class has a longer name, a row of labels could not be told from one.
        sureness = self._sureness if max(map(len, self._classes)) == 1 else None

        def read(file: Path, search: bool = False) -> Array | Writing | DigitlabError:
            try:
                picture = open_picture(file, WORKING_SIDE)
            except DigitlabError as error:
                return error
            stored = None if search else as_stored(picture, style)
            return find_writing(picture, style, sureness) if stored is None else stored

        with ThreadPoolExecutor(cores()) as pool:
            results = dict(enumerate(pool.map(read, files)))
        if stored := {at: each for at, each in results.items() if isinstance(each, np.ndarray)}:
            styled = keep_styled(np.array(list(stored.values())), style)
            for at, kept, image in zip(stored, *styled, strict=True):
                results[at] = image if kept else read(files[at], search=True)

        names: list[str] = []
        images, writings = [], {}
        for file, result in zip(files, results.values(), strict=True):
            if isinstance(result, DigitlabError):
                errors.append(str(result))
                continue
            if isinstance(result, Writing):
                writings[len(names)] = result
                images.append(bare_paper(style) if result.whole is None else result.whole)
            else:
                images.append(result)
            names.append(str(file))
        return Inputs(names, np.array(images), writings)

    def _known_style(self, why: str) -> Style:
        if not self._style:
            raise DigitlabError(f"{why} a model must say how its images look. Train it with DVC.")
        return self._style

    def _sureness(self, images: Array) -> Array:
        """With the temperature undone: the costs in `touching` are set for raw probabilities."""
        with self._turn:
            images = self.model.input_spec_.converted(images)
            probabilities = self.model.classify(images)[1]
        if probabilities is None:
            return np.ones(len(images))
        odds = probabilities**self.model.temperature_
        return np.asarray(odds.max(axis=1) / odds.sum(axis=1))

    def _classify(self, images: Array) -> tuple[Array, Array]:
        """The labels and their probabilities, which are NaN if the model gives none."""
        labels, probabilities = self.model.classify(images)
        if probabilities is None:
            return labels, np.full(len(labels), np.nan)
        columns = np.searchsorted(self.model.classes_, labels)
        return labels, probabilities[np.arange(len(labels)), columns]

    def _answer(self, inputs: Inputs, path: Path, found: Predictions, most_seen: int) -> None:
        """The digits of all the inputs go through the model together, after the inputs."""
        digits = [digit.image for each in inputs.writings.values() for digit in each.digits]
        images = np.concatenate([inputs.images, digits]) if digits else inputs.images
        images = self.model.input_spec_.converted(images)
        labels, sure = (each.tolist() for each in self._classify(images))
        answers, end = [], len(inputs.names)
        for index, name in enumerate(inputs.names):
            if (writing := inputs.writings.get(index)) is None:
                own = slice(index, index + 1)
                answers.append(Answer(name, labels[index], _as_text(sure[index])))
            else:
                own = slice(end, end := end + len(writing.digits))
                marks = zip(writing.digits, labels[own], strict=True)
                labels[own] = [label if digit.legible else UNREADABLE for digit, label in marks]
                answers.append(_spelled(name, writing, labels[own], sure[own], found))
            if index < most_seen:
                rows = np.arange(own.start, own.stop) if labels[own] else np.array([index])
                seen = self._first.prepared(images, rows)
                found.seen.append(Seen(name, seen, list(map(str, labels[own])), writing))
        found.answers += answers
        if inputs.labels is not None:
            correct = np.array([str(answer.label) for answer in answers]) == inputs.labels
            found.notes.append(f"{path}: {' '.join(self._score(inputs, correct))}")

    def _score(self, inputs: Inputs, correct: Array) -> Iterator[str]:
        """Leave out what the model was fitted on, and classes that it does not know."""
        assert inputs.labels is not None
        known = np.isin(inputs.labels, self._classes)
        fitted = np.zeros_like(known)
        if self._fitted.exists():
            stored, rows = read_stored(self._fitted)["hash"], np.arange(len(known))
            forms = [inputs.images]  # also_train's images are stored in the task's type
            forms += [unit_scale(inputs.images)] if inputs.images.dtype == np.uint8 else []
            for form in forms:
                fitted |= np.isin(image_hashes(form, rows, self._first.binarize), stored)
        fitted &= known
        scored = correct[known & ~fitted]
        if len(scored):
            yield f"accuracy {scored.mean():.4f} on {len(scored):,} images."
        if fitted.any():
            yield f"Not scored: {fitted.sum():,} that the model was fitted on."
        if not known.all():
            yield f"Not scored: {np.sum(~known):,} of classes that the model does not know."


def _spelled(
    name: str, writing: Writing, labels: list[object], sure: list[float], found: Predictions
) -> Answer:
    """The answer for a picture that was searched. What was not read is added to `found`."""
    if strays := len(writing.strays):
        marks = f"{strays:,} marks were" if strays > 1 else "1 mark was"
        found.notes.append(f"{name}: {marks} not taken for a digit. --preview shows where.")
    if not labels:
        found.notes.append(f"{name} has no digit." if strays else f"{name} is blank.")
        return Answer(name, "", "")
    lines = groupby(zip(writing.digits, labels, strict=True), lambda pair: pair[0].line)
    text = " ".join("".join(str(label) for _, label in line) for _, line in lines)
    if not all(digit.legible for digit in writing.digits):
        found.errors.append(
            f"{name}: the ink at {UNREADABLE} in {text} is not shaped like a digit. "
            "Crop it away, or write the digits apart."
        )
        return Answer(name, text, "")
    if doubts := [f"{at} ({labels[at - 1]})" for at, p in enumerate(sure, 1) if p < _DOUBTFUL]:
        found.notes.append(f"{name}: unsure of digit {', '.join(doubts)}.")
    return Answer(name, text, _as_text(min(sure)))


def _as_text(probability: float) -> str:
    return "" if math.isnan(probability) else f"{probability:.4f}"
