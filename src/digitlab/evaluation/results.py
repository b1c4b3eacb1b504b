"""Scoring all the models of one task from their held-out predictions: the score stage.

A `Subset` is the task's images and labels, and a `Split` is its folds. An `Outcome` holds one
model's predictions, for all seeds and folds end to end. A *fit* is the model of one seed and fold,
and a *run* is one seed's fits on all folds. `truth` has each prediction's true class index.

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
_CONFIDENT_MISTAKES = 12  # how many of a model's most confident mistakes are listed


def evaluate_task(subset: Subset, split: Split, outcomes: list[Outcome]) -> Record:
    """A task's results: its description, each model's scores, and a test for each pair of models.

    Always answering with the commonest class takes part in those tests, as a baseline.
    """
    targets = subset.targets
    # The mean number of training rows in a fold. The significance tests need it.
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
    """Test each pair of models for a significant difference. `evidence` is by the model's name.

    Each record names the `better` and the `worse` model. The best model's pairs come first.
    """
    best_first = sorted(evidence, key=lambda name: -evidence[name].mean)
    name_of = {evidence[name]: name for name in best_first}
    return [
        {"better": name_of[better], "worse": name_of[worse]} | test
        for (better, worse), test in compare_all([list(name_of)]).items()
    ]


def evaluate_extra(extra: Extra, outcomes: list[Outcome]) -> Record:
    """The models' results on an extra test dataset, one that the task lists under `also_test`.

    The dataset is treated as a task of its own, with a single fold in which every row is scored.
    """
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
    """The part of a task's results that describes its data and its split."""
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
    # With a single fold, the significance tests compare the models row by row. They then need each
    # row's true class, and which rows are copies of one image.
    if len(split) == 1:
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

    all_predictions = slice(None)
    pooled_by_class = scores_by_class(all_predictions)

    def scores_of_fit(positions: Array) -> Record:
        """The scores of the fit whose predictions are at these positions.

        Each call takes the next of `training_scores`, so the fits must be scored in their order.
        """
        is_only_fit = len(positions) == len(truth)  # then its scores are computed already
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
    """A list with one warning if any fit predicted a single class for rows of several classes.

    Otherwise the list is empty. `fits` has, for each fit, the positions of its predictions in
    `truth` and `predicted`.
    """

    def is_one_class(labels: Array) -> bool:
        return bool(labels.min() == labels.max())

    collapsed = [
        fit for fit in fits if is_one_class(predicted[fit]) and not is_one_class(truth[fit])
    ]
    if not collapsed:
        return []
    label = subset.classes[predicted[collapsed[0][0]]]
    where = f" in {len(collapsed)} of {len(fits)} fits" if len(fits) > 1 else ""
    return [f"it predicts one class only ({label}){where}: it has not learned the task."]


def _about_probabilities(outcome: Outcome, subset: Subset, truth: Array) -> Record:
    """The part of a model's results that is computed from its probabilities.

    For a model that gives no probabilities, the keys are the same and the values are empty.
    """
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
    """Split `positions` into consecutive groups, wherever `column[positions]` changes its value.

    For example, the column [7, 7, 8] splits the positions [0, 1, 2] into [0, 1] and [2].
    """
    return np.split(positions, np.flatnonzero(np.diff(column[positions])) + 1)


def _of_predicted_class(outcome: Outcome, scores: Array) -> Array:
    """From a (prediction, class) array, pick each prediction's value for its predicted class."""
    return scores[np.arange(len(scores)), outcome.predicted].astype(float)


def mistakes_of(outcome: Outcome, truth: Array) -> Array:
    """The positions of the wrong predictions, the most confident first.

    An image that several seeds or folds got wrong is listed only once.
    """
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

    Machines can differ in the last digits of a float. Rounding keeps that out of the stored
    results.
    """
    if isinstance(content, dict):
        return {key: rounded(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [rounded(value) for value in content]
    return float(f"{content:.8g}") if isinstance(content, float) else content
