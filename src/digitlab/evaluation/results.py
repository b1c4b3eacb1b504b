"""All that is known about one task's models, as plain data. docs/evaluation.md lists the fields."""

from dataclasses import replace
from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.data import splits
from digitlab.data.copies import originals
from digitlab.data.extras import Extra
from digitlab.data.outcome import Outcome
from digitlab.data.splits import FITTED, Split
from digitlab.data.subset import Subset
from digitlab.evaluation import decisions, scores
from digitlab.evaluation.runs import Run, means_of, packed, spreads_of, stored
from digitlab.evaluation.scores import COUNTS, Record
from digitlab.evaluation.statistics import Evidence, compare_all, interval

BASELINE = "majority class"
_CONFIDENT_MISTAKES = 12


def evaluate_task(subset: Subset, split: Split, outcomes: list[Outcome]) -> Record:
    targets, fitted = subset.targets, float(np.count_nonzero(split.roles & FITTED) / len(split))
    task = _describe_task(subset, split, targets)
    models, evidence = {}, {}
    for outcome in outcomes:
        runs, model = _evaluate_model(outcome, subset, targets[outcome.row], fitted)
        evidence[outcome.name] = Evidence.of(task, runs, "accuracy")
        models[outcome.name] = model | {"interval": interval(evidence[outcome.name])}
    guesses = _majority_class(targets, split, fitted, len(subset.classes))
    evidence[BASELINE] = Evidence.of(task, [guesses], "accuracy")

    ranked = {evidence[name]: name for name in sorted(evidence, key=lambda n: -evidence[n].mean)}
    # On training rows, a significant difference says nothing about new data.
    tests = compare_all([] if split.scored_on == "training" else [list(ranked)])
    verdicts = [{"better": ranked[a], "worse": ranked[b]} | test for (a, b), test in tests.items()]
    return task | {"baseline": evidence[BASELINE].mean, "models": models, "verdicts": verdicts}


def evaluate_extra(extra: Extra, outcomes: list[Outcome]) -> Record:
    """A dataset of also_test gets the results of a task with one fold, which scores every row."""
    subset = extra.subset
    whole = splits.split(subset.data, splits.SplitSettings("resubstitution"), 0, subset.threshold)
    about = f"{len(subset.data):,} images of {extra.name}"
    whole = replace(whole, description=about, scored_on="test", fingerprint=extra.fingerprint)
    return evaluate_task(subset, whole, outcomes)


def _describe_task(subset: Subset, split: Split, targets: Array) -> Record:
    task: Record = {
        "classes": subset.classes,
        "class_sizes": np.bincount(targets, minlength=len(subset.classes)).tolist(),
        "positive": None if subset.positive is None else subset.classes[subset.positive],
        "image_shape": subset.data.images.shape[1:],
        "threshold": subset.threshold,
        "reading": subset.data.notes,
        "copies": split.copies,
        "copies_across": split.copies_across,
        "split": split.description,
        "scored_on": split.scored_on,
        "scored_rows": split.fingerprint,
        "sealed_rows": split.sealed,
    }
    if len(split) == 1:  # tests then go by the rows, and not by the folds
        rows = split.scored(0)
        task["truth"] = packed(targets[rows], len(subset.classes))
        if split.copies:
            first = originals(subset.data.images, rows, subset.threshold)
            if np.any(first != np.arange(len(rows))):
                task["originals"] = packed(first, len(rows))
    return task


def _majority_class(targets: Array, split: Split, fitted: float, classes: int) -> Run:
    """Always answering with the commonest class of the training rows."""
    truth = [targets[split.scored(fold)] for fold in range(len(split))]
    guesses = [
        np.full_like(labels, np.bincount(targets[split.fitted(fold)]).argmax())
        for fold, labels in enumerate(truth)
    ]
    folds = [{"accuracy": np.mean(a == b)} for a, b in zip(truth, guesses, strict=True)]
    return Run.of(folds, fitted, np.concatenate(truth), np.concatenate(guesses), classes)


def _evaluate_model(
    outcome: Outcome, subset: Subset, truth: Array, fitted: float
) -> tuple[list[Run], Record]:
    classes, predicted = len(subset.classes), outcome.predicted

    def by_class(part: Any) -> list[Record]:
        ranking = None if outcome.scores is None else outcome.scores[part]
        return scores.by_class(truth[part], predicted[part], ranking, classes)

    training_scores = iter(outcome.training_scores)  # in the order of the fits

    def overall(part: Array) -> Record:
        fold = scores.overall(
            pooled if len(part) == len(truth) else by_class(part), subset.positive
        )
        given = outcome.probabilities
        loss = None if given is None else scores.log_loss(truth[part], given[part])
        return fold | {"log_loss": loss} | next(training_scores, {})

    runs, fits, warnings, pooled = [], [], list(outcome.warnings), by_class(slice(None))
    for rows in _stretches(np.arange(len(truth)), outcome.seed):
        fits += (parts := _stretches(rows, outcome.fold))
        runs.append(
            Run.of(list(map(overall, parts)), fitted, truth[rows], predicted[rows], classes)
        )
    if stuck := [part for part in fits if np.ptp(predicted[part]) == 0 < np.ptp(truth[part])]:
        label = subset.classes[predicted[stuck[0][0]]]
        where = f" in {len(stuck)} of {len(fits)} fits" if len(fits) > 1 else ""
        warnings.append(
            f"it predicts one class only ({label}){where}: it has not learned the task."
        )

    record = {
        "scores": means_of(runs),
        "seeds": len(runs),
        "spreads": spreads_of(runs),
        "counts": {name: sum(f[name] for run in runs for f in run.folds) for name in COUNTS},
        "warnings": warnings,
        "is_random": outcome.is_random,
        "idle": outcome.idle,
        **stored(runs),
        "classes": pooled,
        "confusion": scores.confusion(truth, predicted, classes).tolist(),
        "calibration": None,
        "confident_mistakes": [],
        "coverage": [],
        "thresholds": [],
    }
    if outcome.probabilities is not None:
        confidence = _given_to_prediction(outcome, outcome.probabilities)
        record["calibration"] = scores.calibration(truth == predicted, confidence)
        record["coverage"] = decisions.coverage(truth == predicted, confidence)
        if (positive := subset.positive) is not None:
            of_positive = outcome.probabilities[:, positive]
            record["thresholds"] = decisions.thresholds(truth == positive, of_positive)
        record["confident_mistakes"] = [
            _describe_mistake(outcome, subset, index)
            for index in mistakes_of(outcome, truth)[:_CONFIDENT_MISTAKES]
        ]
    return runs, record


def _stretches(positions: Array, column: Array) -> list[Array]:
    return np.split(positions, np.flatnonzero(np.diff(column[positions])) + 1)


def _given_to_prediction(outcome: Outcome, scores: Array) -> Array:
    return scores[np.arange(len(scores)), outcome.predicted].astype(float)


def mistakes_of(outcome: Outcome, truth: Array) -> Array:
    """The positions of wrong predictions, the most confident first, and each image only once."""
    wrong = np.flatnonzero(truth != outcome.predicted)
    if outcome.scores is not None:
        confidence = _given_to_prediction(outcome, outcome.scores)
        wrong = wrong[np.argsort(-confidence[wrong], stable=True)]
    return wrong[np.sort(np.unique(outcome.row[wrong], return_index=True)[1])]


def _describe_mistake(outcome: Outcome, subset: Subset, index: int) -> Record:
    assert outcome.probabilities is not None
    row, predicted = int(outcome.row[index]), outcome.predicted[index]
    file, row_in_file = subset.data.origins.of(row)
    return {
        "subset_row": row,
        "file": file,
        "row": row_in_file,
        "label": subset.data.labels[row].item(),
        "predicted": subset.classes[predicted],
        "probability": float(outcome.probabilities[index, predicted]),
    }


def rounded(content: Any) -> Any:
    """Floats cut to 8 significant digits, so that a maths library's last bit does not show."""
    if isinstance(content, dict):
        return {key: rounded(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [rounded(value) for value in content]
    return float(f"{content:.8g}") if isinstance(content, float) else content
