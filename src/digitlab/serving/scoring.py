"""Scoring the answers of `digitlab read` and `digitlab predict` against true labels."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.ocr.recognizer import MARKS
from digitlab.readers import Hints
from digitlab.readers.folders import picture_labels


class TrueLabels(NamedTuple):
    """Each array has an entry for each input."""

    texts: Array
    given: Array  # whether the input has a label
    known: Array  # whether that label is one that the model could answer
    source: str = ""  # a sentence that says where a folder's labels were found


def true_labels(
    folder: Path,
    files: list[Path],
    hints: Hints,
    classes: Collection[str],
    spells: bool,
    notes: list[str],
) -> TrueLabels | None:
    """The labels of a folder's pictures, or None if they have none.

    `spells` says whether the model can answer with several of its classes in a row. If it can, a
    folder 12/ is a label that it knows. If the labels cannot be read, the reason is added to
    `notes`.
    """

    def is_known(label: str) -> bool:
        return label in classes or (spells and set(label) <= {*classes, *MARKS, " "})

    try:
        labels, from_table = picture_labels(folder, files, hints)
    except DigitlabError as error:
        notes.append(f"{folder}: not scored. {error}")
        return None
    if not labels and folder.absolute().name in classes:  # the folder is that of one class
        labels = dict.fromkeys(files, folder.absolute().name)
    texts = [labels.get(file, "") for file in files]
    if all(re.fullmatch(r"(-?\d+\.0)?", text) for text in texts):
        texts = [text.removesuffix(".0") for text in texts]  # as pandas writes a column with gaps
    given = np.array([file in labels for file in files])
    known = given & np.array(list(map(is_known, texts)))
    if not (from_table or known.any()):  # folders such as scans/ hold pictures, but label none
        return None
    source = "those of the table beside the pictures" if from_table else "the folders' names"
    return TrueLabels(np.array(texts), given, known, f"The labels are {source}.")


def score_note(answers: Sequence[str], truth: TrueLabels, fitted: Array | None = None) -> str:
    """The accuracy and what it leaves out, in words. `fitted` marks a model's training images."""
    fitted = truth.known & (False if fitted is None else fitted)
    # An answer has a space between lines, which a label may or may not have.
    pairs = zip(answers, truth.texts.tolist(), strict=True)
    correct = np.array([answer.replace(" ", "") == text.replace(" ", "") for answer, text in pairs])
    scored = correct[truth.known & ~fitted]
    sentences = [f"accuracy {scored.mean():.4f} on {len(scored):,} images."] if len(scored) else []
    left_out = {
        "that the model was fitted on": fitted,
        "of classes that the model does not know": truth.given & ~truth.known,
        "without a label": ~truth.given,
    }
    sentences += [
        f"Not scored: {rows.sum():,} {why}." for why, rows in left_out.items() if rows.any()
    ]
    return " ".join([*sentences, truth.source]).strip()
