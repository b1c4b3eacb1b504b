"""Scoring all the models of one task from their held-out predictions: the score stage.

The results are plain data, which the stage writes to metrics/tasks/<task>.json. The report, the
tables and `digitlab compare` are all made from that file. docs/evaluation.md describes it.
"""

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
from digitlab.evaluation.runs import Run, means_of, packed, runs_as_record, spreads_of
from digitlab.evaluation.scores import COUNTS, Record
from digitlab.evaluation.statistics import Evidence, compare_all, interval

BASELINE = "majority class"
_CONFIDENT_MISTAKES = 12  # how many of them are listed for each model


def evaluate_task(subset: Subset, split: Split, outcomes: list[Outcome]) -> Record:
    """A task's results: its description, each model's scores, and a test for each pair of models.

    Always answering with the commonest class takes part in those tests, as a baseline.
    """
    targets = subset.targets
    fitted_per_fold = float(np.count_nonzero(split.roles & FITTED) / len(split))
    task = _describe_task(subset, split, targets)
    models, evidence = {}, {}
    for outcome in outcomes:
        runs, model = _evaluate_model(outcome, subset, targets[outcome.row], fitted_per_fold)
        evidence[outcome.name] = Evidence.of(task, runs, "accuracy")
        models[outcome.name] = model | {"interval": interval(evidence[outcome.name])}
    baseline = _majority_class(targets, split, fitted_per_fold, len(subset.classes))
    evidence[BASELINE] = Evidence.of(task, [baseline], "accuracy")

    # On training rows, a significant difference says nothing about new data.
    verdicts = [] if split.scored_on == "training" else _test_all_pairs(evidence)
    return task | {"baseline": evidence[BASELINE].mean, "models": models, "verdicts": verdicts}


def _test_all_pairs(evidence: dict[str, Evidence]) -> list[Record]:
    """A significance test for each pair of the named models, those of the best model first."""
    best_first = sorted(evidence, key=lambda name: -evidence[name].mean)
    name_of = {evidence[name]: name for name in best_first}
    return [
        {"better": name_of[better], "worse": name_of[worse]} | test
        for (better, worse), test in compare_all([list(name_of)]).items()
    ]


def evaluate_extra(extra: Extra, outcomes: list[Outcome]) -> Record:
    """The results on a dataset of also_test, as those of a task whose one fold scores every row."""
    subset = extra.subset
    all_rows = splits.split(
        subset.data, splits.SplitSettings("resubstitution"), 0, subset.threshold
    )
    description = f"{len(subset.data):,} images of {extra.name}"
    all_rows = replace(
        all_rows, description=description, scored_on="test", fingerprint=extra.fingerprint
    )
    return evaluate_task(subset, all_rows, outcomes)


def _describe_task(subset: Subset, split: Split, targets: Array) -> Record:
    """The part of a task's results that is about its data and its split, and no model."""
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
    if len(split) == 1:  # significance tests then compare single rows, and need to know them
        rows = split.scored(0)
        task["truth"] = packed(targets[rows], len(subset.classes))
        if split.copies:
            original_of_row = originals(subset.data.images, rows, subset.threshold)
            if np.any(original_of_row != np.arange(len(rows))):
                task["originals"] = packed(original_of_row, len(rows))
    return task


def _majority_class(targets: Array, split: Split, fitted_per_fold: float, classes: int) -> Run:
    """The run of a model that always answers with the commonest class of its training rows."""
    truth, guesses, fold_scores = [], [], []
    for fold in range(len(split)):
        commonest = np.bincount(targets[split.fitted(fold)]).argmax()
        labels = targets[split.scored(fold)]
        truth.append(labels)
        guesses.append(np.full_like(labels, commonest))
        fold_scores.append({"accuracy": np.mean(labels == commonest)})
    all_truth, all_guesses = np.concatenate(truth), np.concatenate(guesses)
    return Run.of(fold_scores, fitted_per_fold, all_truth, all_guesses, classes)


def _evaluate_model(
    outcome: Outcome, subset: Subset, truth: Array, fitted_per_fold: float
) -> tuple[list[Run], Record]:
    """One model's run for each seed, and its entry in the task's results.

    `truth` has the true class index for each of the outcome's predictions.
    """
    classes, predicted = len(subset.classes), outcome.predicted
    training_scores = iter(outcome.training_scores)  # in the order of the fits

    def scores_by_class(positions: Array | slice) -> list[Record]:
        ranking = None if outcome.scores is None else outcome.scores[positions]
        return scores.by_class(truth[positions], predicted[positions], ranking, classes)

    pooled_by_class = scores_by_class(slice(None))

    def scores_of_fit(positions: Array) -> Record:
        """The scores of the next fit, whose predictions are at these positions."""
        is_only_fit = len(positions) == len(truth)
        by_class = pooled_by_class if is_only_fit else scores_by_class(positions)
        record = scores.overall(by_class, subset.positive) | {"log_loss": None}
        if outcome.probabilities is not None:
            record["log_loss"] = scores.log_loss(truth[positions], outcome.probabilities[positions])
        return record | next(training_scores, {})

    runs, fits = [], []
    for of_seed in _split_where_it_changes(outcome.seed, np.arange(len(truth))):
        folds = _split_where_it_changes(outcome.fold, of_seed)
        fold_scores = [scores_of_fit(positions) for positions in folds]
        runs.append(
            Run.of(fold_scores, fitted_per_fold, truth[of_seed], predicted[of_seed], classes)
        )
        fits += folds

    all_folds = [fold for run in runs for fold in run.folds]
    record = {
        "scores": means_of(runs),
        "seeds": len(runs),
        "spreads": spreads_of(runs),
        "counts": {name: sum(fold[name] for fold in all_folds) for name in COUNTS},
        "warnings": [*outcome.warnings, *_one_class_warnings(fits, truth, predicted, subset)],
        "is_random": outcome.is_random,
        "idle": outcome.idle,
        **runs_as_record(runs),
        "classes": pooled_by_class,
        "confusion": scores.confusion(truth, predicted, classes).tolist(),
    }
    return runs, record | _about_probabilities(outcome, subset, truth)


def _one_class_warnings(
    fits: list[Array], truth: Array, predicted: Array, subset: Subset
) -> list[str]:
    """A warning, if some fit gave all its rows one class although they have several.

    `fits` has the positions of each fit's predictions.
    """
    collapsed = [fit for fit in fits if np.ptp(predicted[fit]) == 0 and np.ptp(truth[fit]) > 0]
    if not collapsed:
        return []
    label = subset.classes[predicted[collapsed[0][0]]]
    where = f" in {len(collapsed)} of {len(fits)} fits" if len(fits) > 1 else ""
    return [f"it predicts one class only ({label}){where}: it has not learned the task."]


def _about_probabilities(outcome: Outcome, subset: Subset, truth: Array) -> Record:
    """The part of a model's results that needs probabilities. Without them its values are empty."""
    if outcome.probabilities is None:
        return {"calibration": None, "confident_mistakes": [], "coverage": [], "thresholds": []}
    correct = truth == outcome.predicted
    confidence = _of_predicted_class(outcome, outcome.probabilities)
    mistakes = mistakes_of(outcome, truth)[:_CONFIDENT_MISTAKES]
    thresholds = []
    if subset.positive is not None:
        of_positive = outcome.probabilities[:, subset.positive]
        thresholds = decisions.thresholds(truth == subset.positive, of_positive)
    return {
        "calibration": scores.calibration(correct, confidence),
        "confident_mistakes": [_describe_mistake(outcome, subset, index) for index in mistakes],
        "coverage": decisions.coverage(correct, confidence),
        "thresholds": thresholds,
    }


def _split_where_it_changes(column: Array, positions: Array) -> list[Array]:
    """The positions, split into stretches within which the column has one value."""
    return np.split(positions, np.flatnonzero(np.diff(column[positions])) + 1)


def _of_predicted_class(outcome: Outcome, scores: Array) -> Array:
    """From a (prediction, class) array, each prediction's entry for the class that it names."""
    return scores[np.arange(len(scores)), outcome.predicted].astype(float)


def mistakes_of(outcome: Outcome, truth: Array) -> Array:
    """The positions of wrong predictions, the most confident first, and each image only once."""
    wrong = np.flatnonzero(truth != outcome.predicted)
    if outcome.scores is not None:
        confidence = _of_predicted_class(outcome, outcome.scores)
        wrong = wrong[np.argsort(-confidence[wrong], stable=True)]
    _, first_of_each_image = np.unique(outcome.row[wrong], return_index=True)
    return wrong[np.sort(first_of_each_image)]


def _describe_mistake(outcome: Outcome, subset: Subset, index: int) -> Record:
    """One wrong prediction, with the source file and the row in it that the image came from."""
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
    """A copy of nested lists and dicts, with every float rounded to 8 significant digits.

    Results are stored like this, so that the rounding of a machine's maths library does not show.
    """
    if isinstance(content, dict):
        return {key: rounded(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [rounded(value) for value in content]
    return float(f"{content:.8g}") if isinstance(content, float) else content
