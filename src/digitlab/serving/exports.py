"""`digitlab export`: a function for each kind of file. docs/using.md describes the files.

Each takes a saved model's `folder`, and writes the file `out`.
"""

from pathlib import Path
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array, csv_text, write_text
from digitlab.data.outcome import Outcome
from digitlab.data.splits import SCORED, Split
from digitlab.data.subset import Subset
from digitlab.evaluation.results import mistakes_of
from digitlab.models.logistic.one_vs_all import OneVsAll
from digitlab.models.storage import describe_model, load_model, members_of
from digitlab.readers import Hints, is_picture
from digitlab.serving.predict import SavedModel

_LARGEST_MAT_VARIABLE = 2**31


def theta(folder: Path, out: Path) -> None:
    """Write one-vs-all weights as theta.csv.

    The file has a column for each class. Its first row holds the intercepts, and the other rows
    hold the weights of one pixel each.
    """
    model, is_ex3 = _one_vs_all(folder)
    layer = model.weights_[0]
    layer = np.hstack([-layer, layer]) if layer.shape[1] == 1 else layer
    if is_ex3:
        by_column = np.arange(model.n_features_in_).reshape(model.image_shape_).T.ravel()
        layer = layer[np.append(0, 1 + by_column)]
    _write_csv(out, layer[:, _label_order(model.classes_, is_ex3)])


def cost(folder: Path, out: Path) -> None:
    """One-vs-all costs as cost_hist.csv: a row per iteration, a column per class."""
    model, is_ex3 = _one_vs_all(folder)
    history = model.history_["cost"]
    costs = np.broadcast_to(history, (len(history), len(model.classes_)))
    _write_csv(out, costs[:, _label_order(model.classes_, is_ex3)])


def weights(folder: Path, out: Path) -> None:
    """A model's layers as a .mat file: W1, b1, W2, b2 and so on, and any other arrays."""
    members = members_of(load_model(folder))
    variables = {"classes": _for_matlab(members[0].classes_)}
    for index, member in enumerate(members, 1):
        prefix = f"member{index}_" if len(members) > 1 else ""
        for name, array in member.named_weights().items():
            variables[prefix + name.replace(".", "_")] = array.astype(float)
    _write_mat(out, variables)


def subset(folder: Path, task: Subset, split: Split, out: Path) -> None:
    """The model's own `train` and `test` rows as a .mat file: raw pixels, the label last."""
    _outcome_on(folder, task, split)
    parts = split.fitted(0), split.scored(0)
    labels = task.data.labels if task.data.labels.dtype.kind == "i" else task.targets
    labels = labels if task.positive is None else task.targets == task.positive
    train, test = (np.column_stack([_unrolled(task, rows), labels[rows]]) for rows in parts)
    _write_mat(out, {"train": train, "test": test, "classes": _for_matlab(np.array(task.classes))})


def mistakes(folder: Path, task: Subset, split: Split, out: Path) -> None:
    """The misclassified held-out images as a .mat file, the surest mistakes first."""
    outcome = _outcome_on(folder, task, split)
    wrong = mistakes_of(outcome, task.targets[outcome.row])
    rows, predicted = outcome.row[wrong], np.array(task.classes)[outcome.predicted[wrong]]
    labels = {"label": _for_matlab(task.data.labels[rows]), "predicted": _for_matlab(predicted)}
    _write_mat(out, {"images": _unrolled(task, rows)} | labels)


def kaggle(folder: Path, test: Path, out: Path) -> list[str]:
    """Kaggle's submission file, ImageId and Label, for the images in `test`. Return any notes."""
    if test.is_dir() or is_picture(test):
        raise DigitlabError(
            f"{test} has no row numbers to give as ImageId. Name Kaggle's test.csv."
        )
    found = SavedModel(folder).predict([test], Hints())
    if found.errors:
        raise DigitlabError(found.errors[0])
    rows = [(number, answer.label) for number, answer in enumerate(found.answers, 1)]
    write_text(out, csv_text([("ImageId", "Label"), *rows]))
    return found.notes


def onnx(folder: Path, out: Path) -> None:
    """The model, its preprocessing included, as an ONNX file."""
    from digitlab.serving.onnx_graph import write_onnx  # needs an extra

    write_onnx(folder, out)


def _one_vs_all(folder: Path) -> tuple[OneVsAll, bool]:
    """Load a one-vs-all model, and say whether it was trained on data in ex3's layout."""
    if not isinstance(model := load_model(folder), OneVsAll):
        raise DigitlabError(f"{folder} is not of kind ova. Use `digitlab export weights`.")
    return model, describe_model(folder)["about"].get("layout") == "ex3"


def _label_order(classes: Array, is_ex3: bool) -> Array:
    """The order in which to write the classes. ex3 calls digit 0 "10", so there it comes last."""
    return np.argsort(classes == 0, stable=True) if is_ex3 else np.arange(len(classes))


def _outcome_on(folder: Path, task: Subset, split: Split) -> Outcome:
    """Load the model's held-out predictions. Refuse if the task's rows have changed since."""
    outcome = Outcome.open(folder)
    if outcome.split is None:  # the first release stored only the scored rows
        same = np.array_equal(outcome.row, np.nonzero(split.roles & SCORED)[1])
    else:
        same = outcome.split == split.identity
    if not (same and split.divides(task.data)):
        raise DigitlabError(f"{folder} is older than its task's rows. Run `dvc repro`.")
    return outcome


def _unrolled(task: Subset, rows: Array) -> Array:
    """These rows' images as vectors of doubles: row by row, or column by column for ex3."""
    area = task.data.images[0].size
    if 8 * len(rows) * (1 + area) >= _LARGEST_MAT_VARIABLE:
        raise DigitlabError(f"{len(rows):,} images pass a .mat file's 2 GB. Set subset.max_rows.")
    images = task.data.images[rows]
    images = images.swapaxes(1, 2) if task.data.layout == "ex3" else images
    return images.reshape(len(rows), area).astype(float)


def _for_matlab(labels: Array) -> Array:
    """The labels as a column that MATLAB loads as doubles, or as a cell array if they are text."""
    return labels.astype(float if labels.dtype.kind == "i" else object).reshape(-1, 1)


def _write_csv(out: Path, table: Array) -> None:
    with out.open("wb") as file:  # the same line ends on every system
        np.savetxt(file, table, "%.9g", ",")


def _write_mat(out: Path, variables: dict[str, Any]) -> None:
    from scipy.io import savemat

    with out.open("wb") as file:
        savemat(file, variables, do_compression=True)
