"""The results as flat tables: the metrics summary, CSV files to read, and DVC's plot data."""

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

Tasks = Mapping[str, Record]
_MOST_POINTS = 100
_TRAINING_COLUMNS = "model", "step", "loss", "accuracy", "validation_accuracy"
_FALSE_POSITIVE_RATES = np.round(np.append(0, np.geomspace(1e-4, 1, 41)), 6)


def with_other_tests(tasks: Tasks) -> dict[str, Record]:
    """After each task, its datasets of also_test. Their results have the form of a task's."""
    found = {}
    for name, task in tasks.items():
        found[name] = task
        found |= {tested_on(name, other): each for other, each in task.get(TEST, {}).items()}
    return found


def each_model(tasks: Tasks) -> Iterator[tuple[Record, Record, Record]]:
    """For each model: its and its task's names, the task's results and its own."""
    for task_name, task in tasks.items():
        for name, model in task["models"].items():
            yield {"task": task_name, "model": name}, task, model


def summary(tasks: Tasks, headline: str) -> Record:
    models = {
        names["model"]: {score: round(model["scores"][score], 4) for score in HEADLINE}
        for names, _, model in each_model(tasks)
    }
    if headline not in models:
        raise DigitlabError(f"headline: {headline} has no scores yet. Run `dvc repro`.")
    return models[headline] | models


def flat_scores(runs: Sequence[Run], accuracy_interval: Sequence[float] | None) -> Record:
    """A result as columns, for overall.csv, `results()` and `compare`."""
    means, (low, high) = means_of(runs), accuracy_interval or (None, None)
    row = {name: means[name] for name in SCORES} | {"accuracy_low": low, "accuracy_high": high}
    row |= {"seeds": len(runs), "accuracy_spread": spreads_of(runs)["accuracy"]}
    return dict(rounded(row | {name: means[name] for name in ON_TRAINING_ROWS.values()}))


def write_tables(tasks: Tasks, folder: Path) -> None:
    overall, folds, classes = [], [], []
    untrained = dict.fromkeys(ON_TRAINING_ROWS.values())  # also_test has no training rows
    for names, task, model in each_model(tasks):
        about = {"scored_on": task["scored_on"], "split": task["split"]}
        runs = runs_of(model)
        overall.append(names | about | model["counts"] | flat_scores(runs, model["interval"]))
        for seed, run in enumerate(runs, 1):
            start = names | untrained | {"seed": seed}
            folds += [start | {"fold": n} | fold for n, fold in enumerate(run.folds, 1)]
        labelled = zip(task["classes"], model["classes"], strict=True)
        classes += [names | {"class": label} | each for label, each in labelled]
    verdicts = [{"task": name} | each for name, task in tasks.items() for each in task["verdicts"]]

    write_records(folder / "overall.csv", overall, list(overall[0]))
    columns = ["task", "model", "fold", *COUNTS, *SCORES, "seed", *untrained]
    write_records(folder / "folds.csv", folds, columns)
    write_records(folder / "classes.csv", classes, list(classes[0]))
    columns = ["task", "better", "worse", "difference", "test", "p", "p_holm", "real"]
    write_records(folder / "verdicts.csv", verdicts, columns)


def roc_points(subset: Subset, outcomes: list[Outcome]) -> list[Record]:
    """ROC curves at fixed false positive rates, so that their size does not grow with the data."""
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
    """The first fit's first curve, whose lines add up to what it minimised, and its accuracy."""
    if not (panels := next(iter(outcome.curves), [])):
        return []
    lines = panels[0].lines
    columns: Record = {"loss": lines.get("training", sum(lines.values()))}
    for panel in panels:
        if panel.quantity == "accuracy":
            columns["accuracy"] = panel.lines.get("training")
            columns["validation_accuracy"] = panel.lines.get("validation")
    known = {name: np.asarray(values) for name, values in columns.items() if values is not None}
    steps = np.unique(np.linspace(0, len(known["loss"]) - 1, _MOST_POINTS).round().astype(int))
    return [
        dict.fromkeys(_TRAINING_COLUMNS)
        | {"model": outcome.name, "step": n + 1}
        | {name: float(values[n]) for name, values in known.items()}
        for n in steps
    ]


def write_curves(tasks: Tasks, roc: list[Record], training: list[Record], folder: Path) -> None:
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
