"""The work of the plot stage: which figures a task and each of its models get.

charts.py and sheets.py draw the figures. A *sheet* is a grid of small images. A larger dataset does
not give more or larger figures. To add a figure to the report, add a `yield` to `_task_figures` or
`_model_figures`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from digitlab.data.extras import Extra
from digitlab.data.outcome import Outcome
from digitlab.data.subset import Subset
from digitlab.evaluation.results import mistakes_of
from digitlab.evaluation.scores import Record, confusion, pooled_curves
from digitlab.reporting import charts, sheets
from digitlab.reporting.canvas import save
from digitlab.reporting.text import short, short_in_title

# For each figure, its file's name and a function that draws it.
Drawings = Iterator[tuple[str, Callable[[], Any]]]


def draw_task(results: Record, subset: Subset, outcomes: list[Outcome], folder: Path) -> None:
    """Save the figures that show a task's data, or all its models together, into the folder."""
    _draw_and_save(_task_figures(results, subset, outcomes), folder)


def draw_model(subset: Subset, outcome: Outcome, folder: Path) -> None:
    """Save the figures that show a single model into the folder."""
    _draw_and_save(_model_figures(subset, outcome), folder)


def draw_extras(extras: list[Extra], folder: Path) -> None:
    """Save a sheet of labelled samples for each extra dataset that a task trains or is scored on.

    These are the datasets under `also_train` and `also_test`. The images are shown as the models
    get them, so they are binarized if the task binarizes.
    """
    for extra in extras:
        title = f"images of {short_in_title(extra.name)}"
        rows = sheets.sample_rows(len(extra.subset.data))
        rows = rows[np.argsort(extra.subset.targets[rows], stable=True)]
        sheet = sheets.sample_sheet(extra.subset.seen(rows), extra.subset.data.labels[rows], title)
        save(sheet, folder / f"{extra.key}_{extra.name}.png")


def _draw_and_save(drawings: Drawings, folder: Path) -> None:
    for name, draw in drawings:
        save(draw(), folder / f"{name}.png")


def _task_figures(results: Record, subset: Subset, outcomes: list[Outcome]) -> Drawings:
    """A task's figures: sample images, and its models' ROC and calibration curves."""
    rows = sheets.sample_rows(len(subset.data))
    yield "samples", lambda: sheets.sample_sheet(subset.seen(rows))
    with_scores = [outcome for outcome in outcomes if outcome.scores is not None]
    if with_scores:
        yield "roc", partial(_roc_figure, results, subset, with_scores)
    models = results["models"].items()
    calibrations = {name: model["calibration"] for name, model in models if model["calibration"]}
    if calibrations:
        yield "calibration", partial(charts.calibration_curves, calibrations)


def _model_figures(subset: Subset, outcome: Outcome) -> Drawings:
    """A model's figures: its confusion matrix, mistakes, training curves and weights."""
    name, classes = outcome.name, subset.classes
    truth = subset.targets[outcome.row]
    counts = confusion(truth, outcome.predicted, len(classes))
    yield "confusion", partial(charts.confusion_matrix, name, counts, classes)
    yield "mistakes", partial(_mistakes_figure, subset, outcome)
    if any(outcome.curves):
        accuracy = float(np.mean(truth == outcome.predicted))
        final = f"final, {outcome.scored_on} rows", accuracy  # marked at the end of the curve
        yield "training", partial(charts.training_curves, name, outcome.curves, {"accuracy": final})
    for number, pictures in enumerate(outcome.pictures):
        yield f"weights{number or ''}", partial(sheets.pictures_sheet, name, pictures)


def _roc_figure(results: Record, subset: Subset, outcomes: list[Outcome]) -> Any:
    """The models' ROC and precision-recall curves, with each one's AUC in the legend."""
    curves = {}
    for outcome in outcomes:
        assert outcome.scores is not None
        auc = results["models"][outcome.name]["scores"]["auc"]
        label = outcome.name if auc is None else f"{outcome.name} (AUC {auc:.4f})"
        curves[label] = pooled_curves(subset.targets[outcome.row], outcome.scores, subset.positive)
    if subset.positive is None:
        return charts.roc_and_precision(curves, "all classes pooled")
    positive, negative = (short(subset.classes[k]) for k in (subset.positive, 1 - subset.positive))
    return charts.roc_and_precision(curves, f"{positive} against {negative}")


def _mistakes_figure(subset: Subset, outcome: Outcome) -> Any:
    """A sheet of the model's most confident mistakes, grouped by their true class.

    If there are too many classes to show, those with the most mistakes are chosen.
    """
    truth, classes = subset.targets[outcome.row], subset.classes
    wrong = mistakes_of(outcome, truth)  # positions of predictions, the most confident first
    worst_first = np.argsort(-np.bincount(truth[wrong], minlength=len(classes)), stable=True)
    by_class = []
    for true_class in sorted(worst_first[: sheets.MOST_CLASSES_SHOWN]):
        shown = wrong[truth[wrong] == true_class][: sheets.MISTAKES_PER_CLASS]
        mistakes = [
            sheets.MisreadImage(subset.seen(row), classes[true_class], classes[predicted])
            for row, predicted in zip(outcome.row[shown], outcome.predicted[shown], strict=True)
        ]
        by_class.append(mistakes)
    return sheets.mistakes_sheet(outcome.name, by_class)
