"""Writing the tasks' results as flat tables, for the score and evaluate stages.

These are metrics/summary.json, which DVC shows, the CSV files in metrics/tables, and the points in
metrics/curves, which `dvc plots` draws. A *run* is one seed's scores on all folds, and an `Outcome`
holds one model's held-out predictions and training curves.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import write_records
from digitlab.data.extras import TEST, tested_on
from digitlab.data.outcome import Outcome
from digitlab.data.subset import Subset
from digitlab.evaluation.results import rounded
from digitlab.evaluation.runs import Run, means_of, runs_of, spreads_of
from digitlab.evaluation.scores import (
    COUNTS,
    HEADLINE,
    ON_TRAINING_ROWS,
    SCORES,
    Record,
    pooled_curves,
)

Tasks = Mapping[str, Record]  # each task's results, by its name
_MOST_POINTS = 100  # of a training curve
_TRAINING_COLUMNS = "model", "step", "loss", "accuracy", "validation_accuracy"
_FALSE_POSITIVE_RATES = np.round(np.append(0, np.geomspace(1e-4, 1, 41)), 6)


def with_other_tests(tasks: Tasks) -> dict[str, Record]:
    """The tasks' results, with an entry added after each task for each of its extra test datasets.

    Those are the datasets that the task lists under `also_test`. Their results have the same form
    as a task's.
    """
    expanded = {}
    for name, task in tasks.items():
        expanded[name] = task
        for dataset, results in task.get(TEST, {}).items():
            expanded[tested_on(name, dataset)] = results
    return expanded


def each_model(tasks: Tasks) -> Iterator[tuple[Record, Record, Record]]:
    """For each model, yield {"task": ..., "model": ...}, its task's results and its own results."""
    for task_name, task in tasks.items():
        for name, model in task["models"].items():
            yield {"task": task_name, "model": name}, task, model


def summary(tasks: Tasks, headline: str) -> Record:
    """The content of metrics/summary.json: the main scores of each model, under the model's name.

    The scores of the model that is named `headline` also come first, at the top level.
    """
    models = {
        names["model"]: {score: round(model["scores"][score], 4) for score in HEADLINE}
        for names, _, model in each_model(tasks)
    }
    if headline not in models:
        raise DigitlabError(f"headline: {headline} has no scores yet. Run `dvc repro`.")
    return models[headline] | models


def flat_scores(runs: Sequence[Run], accuracy_interval: Sequence[float] | None) -> Record:
    """One model's mean scores as a table's row, for overall.csv, `results()` and `compare`."""
    means = means_of(runs)
    low, high = accuracy_interval or (None, None)
    row = {
        **{name: means[name] for name in SCORES},
        "accuracy_low": low,
        "accuracy_high": high,
        "seeds": len(runs),
        "accuracy_spread": spreads_of(runs)["accuracy"],
        **{name: means[name] for name in ON_TRAINING_ROWS.values()},
    }
    return dict(rounded(row))


def write_tables(tasks: Tasks, folder: Path) -> None:
    """Write overall.csv, folds.csv, classes.csv and verdicts.csv into the folder."""
    overall, folds, classes = [], [], []
    # The results on an extra test dataset have no training scores, so those default to None.
    no_training_scores = dict.fromkeys(ON_TRAINING_ROWS.values())
    for names, task, model in each_model(tasks):
        about = {"scored_on": task["scored_on"], "split": task["split"]}
        runs = runs_of(model)
        overall.append(names | about | model["counts"] | flat_scores(runs, model["interval"]))
        for seed, run in enumerate(runs, 1):
            for fold, scores in enumerate(run.folds, 1):
                folds.append(names | no_training_scores | {"seed": seed, "fold": fold} | scores)
        for label, scores in zip(task["classes"], model["classes"], strict=True):
            classes.append(names | {"class": label} | scores)
    verdicts = [{"task": name} | test for name, task in tasks.items() for test in task["verdicts"]]

    write_records(folder / "overall.csv", overall, list(overall[0]))
    columns = ["task", "model", "fold", *COUNTS, *SCORES, "seed", *no_training_scores]
    write_records(folder / "folds.csv", folds, columns)
    write_records(folder / "classes.csv", classes, list(classes[0]))
    columns = ["task", "better", "worse", "difference", "test", "p", "p_holm", "real"]
    write_records(folder / "verdicts.csv", verdicts, columns)


def roc_points(subset: Subset, outcomes: list[Outcome]) -> list[Record]:
    """The rows of roc.csv: each model's ROC curve, read off at fixed false positive rates.

    The rates are fixed so that the file does not grow with the data.
    """
    points = []
    for outcome in outcomes:
        if outcome.scores is None:
            continue
        curves = pooled_curves(subset.targets[outcome.row], outcome.scores, subset.positive)
        recalls = np.interp(_FALSE_POSITIVE_RATES, curves["false_positive_rate"], curves["recall"])
        points += [
            {"model": outcome.name, "false_positive_rate": x, "true_positive_rate": round(y, 5)}
            for x, y in zip(_FALSE_POSITIVE_RATES.tolist(), recalls.tolist(), strict=True)
        ]
    return points


def training_points(outcome: Outcome) -> list[Record]:
    """The rows of training.csv for one model: its first fit's loss and accuracy, step by step.

    A long curve is thinned out. A model without training curves has no rows.
    """
    panels = outcome.curves[0] if outcome.curves else []
    if not panels:
        return []
    # A panel is one plot, with named lines. The first panel shows the loss. A network has a line
    # named "training" there. One-vs-all has a line for each class, and those lines are summed.
    losses = panels[0].lines
    curves: Record = {"loss": losses.get("training", sum(losses.values()))}
    for panel in panels:
        if panel.quantity == "accuracy":
            curves["accuracy"] = panel.lines.get("training")
            curves["validation_accuracy"] = panel.lines.get("validation")
    curves = {name: np.asarray(values) for name, values in curves.items() if values is not None}
    steps = np.unique(np.linspace(0, len(curves["loss"]) - 1, _MOST_POINTS).round().astype(int))
    return [
        dict.fromkeys(_TRAINING_COLUMNS)
        | {"model": outcome.name, "step": step + 1}
        | {name: float(values[step]) for name, values in curves.items()}
        for step in steps
    ]


def write_curves(tasks: Tasks, roc: list[Record], training: list[Record], folder: Path) -> None:
    """Write the three files that `dvc plots` draws: confusion.csv, roc.csv and training.csv."""
    cells = [
        {"model": names["model"], "actual": actual, "predicted": predicted, "count": count}
        for names, task, model in each_model(tasks)
        for actual, row in zip(task["classes"], model["confusion"], strict=True)
        for predicted, count in zip(task["classes"], row, strict=True)
        if count
    ]
    write_records(folder / "confusion.csv", cells, ["model", "actual", "predicted", "count"])
    write_records(folder / "roc.csv", roc, ["model", "false_positive_rate", "true_positive_rate"])
    write_records(folder / "training.csv", training, _TRAINING_COLUMNS)
