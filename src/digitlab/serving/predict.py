"""`digitlab predict`: a saved model's answers for pictures, folders of pictures and datasets."""

from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.data.copies import image_hashes
from digitlab.data.dataset import unit_scale
from digitlab.data.style import Style
from digitlab.models.external import External
from digitlab.models.storage import describe_model, load_model, members_of, read_stored
from digitlab.ocr.transcript import Transcript
from digitlab.pictures.preparation import WORKING_SIDE, at_training_size, check_styles, to_style
from digitlab.pictures.styling import bare_paper
from digitlab.readers import Hints, is_picture, is_picture_folder, read_source
from digitlab.readers.picture_file import open_picture
from digitlab.serving.findings import Answer, Findings, Seen, probability_text
from digitlab.serving.reading_files import for_each_picture, pictures_in
from digitlab.serving.scoring import TrueLabels, score_note, true_labels
from digitlab.serving.writing import Finder, Writing, find_one_symbol, finder_for


class Inputs(NamedTuple):
    """The images of one dataset, one folder, or one run of picture files."""

    names: list[str]
    images: Array  # each input as one symbol
    writings: dict[int, Writing]  # by the input's index: the symbols of those that were searched
    truth: TrueLabels | None = None


class SavedModel:
    """A model's folder, ready to answer."""

    def __init__(self, folder: Path) -> None:
        self.model, about = load_model(folder), describe_model(folder)["about"]
        self._style = Style(**about["style"]) if "style" in about else None
        self._first = self.model if isinstance(self.model, External) else members_of(self.model)[0]
        self._fitted_file = folder / "fitted.npz"
        self._classes: list[str] = self.model.classes_.astype(str).tolist()

    def predict(self, paths: list[Path], hints: Hints, previewed: int = 0) -> Findings:
        """Answer for every input, and keep what a preview needs of the first `previewed`.

        An input that cannot be read becomes an error, and the others are still answered.
        """
        found = Findings()
        for are_pictures, run in groupby(paths, is_picture):
            for group in [list(run)] if are_pictures else [[path] for path in run]:
                try:
                    inputs = self._read(group, hints, found)
                except DigitlabError as error:
                    found.errors.append(str(error))
                    continue
                if inputs.names:
                    answers = self._answer(inputs, found, previewed - len(found.seen))
                    found.answers += answers
                    if inputs.truth:
                        labels = [str(answer.label) for answer in answers]
                        note = score_note(labels, inputs.truth, self._was_fitted_on(inputs.images))
                        found.notes.append(f"{group[0]}: {note}")
        return found

    def _read(self, paths: list[Path], hints: Hints, found: Findings) -> Inputs:
        """Read some picture files, or else one folder or dataset."""
        if is_picture(paths[0]):
            return self._read_pictures(paths, found.errors)
        if not is_picture_folder(paths[0]):
            return self._read_dataset(paths[0], hints, found.notes)
        inputs = self._read_pictures(pictures_in(paths[0]), found.errors)
        if not inputs.names:
            return inputs
        files, spells = list(map(Path, inputs.names)), self._find_writing is not find_one_symbol
        truth = true_labels(paths[0], files, hints, self._classes, spells, found.notes)
        return inputs._replace(truth=truth)

    def _read_dataset(self, path: Path, hints: Hints, notes: list[str]) -> Inputs:
        """Read a dataset, and bring its images to the model's style if they have another."""
        reading = read_source(path, hints)
        data = reading.dataset
        folder = path if path.is_dir() else path.parent
        files = [str(folder / name) for name in data.origins.names]
        places = zip(data.origins.file.tolist(), data.origins.row.tolist(), strict=True)
        names = [f"{files[file]}#{row}" for file, row in places]
        truth = None
        if reading.labelled:
            labels = data.labels.astype(str)
            truth = TrueLabels(labels, np.ones(len(data), bool), np.isin(labels, self._classes))
        notes += [f"{path}: {note}" for note in data.notes]
        if "left out" in reading.facts:
            notes.append(f"{path}: to predict for what was left out, name that file itself.")

        if not self._style and data.images.shape[1:] == self.model.image_shape_:
            return Inputs(names, data.images, {}, truth)
        style = self._known_style(f"{path}: its images are not of the model's size, and")
        if (images := to_style(data.images, style)) is data.images:
            return Inputs(names, images, {}, truth)
        notes.append(f"{path}: its images were brought to the model's size, ink and paper.")
        blank = np.flatnonzero((images == bare_paper(style)).all(axis=(1, 2))).tolist()
        nothing = Writing(Transcript((), np.nan), [], bare_paper(style))
        return Inputs(names, images, dict.fromkeys(blank, nothing), truth)

    def _read_pictures(self, files: list[Path], errors: list[str]) -> Inputs:
        """Open picture files, and prepare their images for the model.

        A picture that has the size and the look (the "style") of the model's training images is
        taken as it is. Any other picture is searched for writing. The size is checked first, for
        each picture. The style is then checked for all pictures of the right size together, because
        even a real dataset has a few odd images. A file that cannot be opened adds to `errors`.
        """
        style, find_writing = self._known_style("to read pictures,"), self._find_writing

        def search(file: Path) -> Writing:
            return find_writing(open_picture(file, WORKING_SIDE), style)

        def take_or_search(file: Path) -> Array | Writing:
            picture = open_picture(file, WORKING_SIDE)
            stored = at_training_size(picture, style)
            return find_writing(picture, style) if stored is None else stored

        results = for_each_picture(take_or_search, files, errors)
        right_size = {file: each for file, each in results.items() if not isinstance(each, Writing)}
        if right_size:
            have_style, images = check_styles(np.array(list(right_size.values())), style)
            results |= dict(zip(right_size, images, strict=True))
            others = [file for file, kept in zip(right_size, have_style, strict=True) if not kept]
            results |= for_each_picture(search, others, errors)

        opened = [file for file in files if file in results]
        in_order = [results[file] for file in opened]
        writings = {n: each for n, each in enumerate(in_order) if isinstance(each, Writing)}
        wholes = [each.whole if isinstance(each, Writing) else each for each in in_order]
        return Inputs(list(map(str, opened)), np.array(wholes), writings)

    def _known_style(self, why: str) -> Style:
        """The style of the model's training images. If it is unknown, `why` starts the error."""
        if not self._style:
            raise DigitlabError(f"{why} a model must say how its images look. Train it with DVC.")
        return self._style

    @cached_property
    def _find_writing(self) -> Finder:
        """The function that finds a picture's symbols for this model."""

        def predict(images: Array) -> Array:
            return self._classify(self.model.input_spec_.converted(images))[0]

        return finder_for(self._classes, self._known_style("to read pictures,"), predict)

    def _classify(self, images: Array) -> tuple[Array, Array]:
        """The labels and their probabilities, which are NaN if the model gives none."""
        labels, probabilities = self.model.classify(images)
        if probabilities is None:
            return labels, np.full(len(labels), np.nan)
        columns = np.searchsorted(self.model.classes_, labels)
        return labels, probabilities[np.arange(len(labels)), columns]

    def _answer(self, inputs: Inputs, found: Findings, previewed: int) -> list[Answer]:
        """Answer for each input, and add any remarks and previews to `found`."""
        # One batch holds the inputs, and after them the symbols that were found in them.
        symbols = [image for each in inputs.writings.values() for image in each.images]
        images = np.concatenate([inputs.images, symbols]) if symbols else inputs.images
        images = self.model.input_spec_.converted(images)
        labels, probabilities = (each.tolist() for each in self._classify(images))

        answers, next_symbol = [], len(inputs.names)
        for index, name in enumerate(inputs.names):
            rows, transcript = [index], None
            if (writing := inputs.writings.get(index)) is None:
                answers.append(Answer(name, labels[index], probability_text(probabilities[index])))
            else:
                own = slice(next_symbol, next_symbol + len(writing.images))
                rows, next_symbol = list(range(own.start, own.stop)), own.stop
                transcript = writing.named(labels[own], probabilities[own])
                found.remark_on(name, transcript)
                probability = np.nan if writing.has_non_digit else transcript.probability
                answers.append(Answer(name, transcript.text, probability_text(probability)))
            if index < previewed:
                shown = self._first.prepared(images, np.array(rows or [index]))
                captions = (
                    [each.label for each in transcript.digits] if transcript else [labels[index]]
                )
                found.seen.append(Seen(name, transcript, shown, tuple(map(str, captions))))
        return answers

    def _was_fitted_on(self, images: Array) -> Array:
        """Mark the images that are copies of the model's training images."""
        fitted = np.zeros(len(images), bool)
        if self._fitted_file.exists():
            hashes, rows = read_stored(self._fitted_file)["hash"], np.arange(len(images))
            # also_train's images are stored in the task's type, which may be floats.
            forms = [images, unit_scale(images)] if images.dtype == np.uint8 else [images]
            for form in forms:
                fitted |= np.isin(image_hashes(form, rows, self._first.binarize), hashes)
        return fitted
