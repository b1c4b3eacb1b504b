"""Which figures a task and a model get. Their number and size do not grow with the rows."""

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
from digitlab.reporting.text import short

Drawings = Iterator[tuple[str, Callable[[], Any]]]


def draw_task(results: Record, subset: Subset, outcomes: list[Outcome], folder: Path) -> None:
    """The figures that show a task's data, or all its models together."""
    _draw(_of_task(results, subset, outcomes), folder)


def draw_model(subset: Subset, outcome: Outcome, folder: Path) -> None:
    """One model's figures, which no other model has a part in."""
    _draw(_of_model(subset, outcome), folder)


def draw_extras(extras: list[Extra], folder: Path) -> None:
    """Rows of other datasets as the models get them, with their labels."""
    for each in extras:
        rows, title = sheets.sample_rows(len(each.subset.data)), f"images of {short(each.name, 24)}"
        rows = rows[np.argsort(each.subset.targets[rows], stable=True)]
        sheet = sheets.sample_sheet(each.subset.seen(rows), each.subset.data.labels[rows], title)
        save(sheet, folder / f"{each.key}_{each.name}.png")


def _draw(drawings: Drawings, folder: Path) -> None:
    for name, draw in drawings:
        save(draw(), folder / f"{name}.png")


def _of_task(results: Record, subset: Subset, outcomes: list[Outcome]) -> Drawings:
    """A figure that is yielded here or by `_of_model` is saved, and shown in the report."""
    rows = sheets.sample_rows(len(subset.data))
    yield "samples", lambda: sheets.sample_sheet(subset.seen(rows))
    if scored := [outcome for outcome in outcomes if outcome.scores is not None]:
        yield "roc", partial(_roc, results, subset, scored)
    models = results["models"].items()
    if bins := {name: model["calibration"] for name, model in models if model["calibration"]}:
        yield "calibration", partial(charts.calibration_curves, bins)


def _of_model(subset: Subset, outcome: Outcome) -> Drawings:
    name, classes, truth = outcome.name, subset.classes, subset.targets[outcome.row]
    counts = confusion(truth, outcome.predicted, len(classes))
    yield "confusion", partial(charts.confusion_matrix, name, counts, classes)
    yield "mistakes", partial(_mistakes, subset, outcome)
    if any(outcome.curves):
        final = f"final, {outcome.scored_on} rows", float(np.mean(truth == outcome.predicted))
        yield "training", partial(charts.training_curves, name, outcome.curves, {"accuracy": final})
    for number, pictures in enumerate(outcome.pictures):
        yield f"weights{number or ''}", partial(sheets.pictures_sheet, name, pictures)


def _roc(results: Record, subset: Subset, outcomes: list[Outcome]) -> Any:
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


def _mistakes(subset: Subset, outcome: Outcome) -> Any:
    truth, classes = subset.targets[outcome.row], subset.classes
    wrong = mistakes_of(outcome, truth)
    worst = np.argsort(-np.bincount(truth[wrong], minlength=len(classes)), stable=True)
    found = [
        [
            (subset.seen(outcome.row[i]), classes[k], classes[outcome.predicted[i]])
            for i in wrong[truth[wrong] == k][: sheets.MISTAKES_PER_CLASS]
        ]
        for k in sorted(worst[: sheets.MOST_CLASSES_SHOWN])
    ]
    return sheets.mistakes_sheet(outcome.name, found)
