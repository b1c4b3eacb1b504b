"""All that is known about one task's models, as plain data. docs/evaluation.md lists the fields."""

from itertools import combinations
from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.data.splits import FITTED, Split
from digitlab.data.subset import Subset
from digitlab.evaluation import scores
from digitlab.evaluation.scores import COUNTS, SCORES, Record
from digitlab.evaluation.statistics import Evidence, compare_pairs, interval
from digitlab.training.outcome import Outcome

BASELINE = "majority class"
_CONFIDENT_MISTAKES = 12


def evaluate_task(subset: Subset, split: Split, outcomes: list[Outcome]) -> Record:
    targets, fitted = subset.targets, float(np.count_nonzero(split.roles & FITTED) / len(split))
    models = {each.name: _evaluate_model(each, subset, targets, fitted) for each in outcomes}
    evidence = {name: Evidence(**model["evidence"]) for name, model in models.items()}
    evidence[BASELINE] = _majority_class(targets, split, fitted)

    ranked = sorted(evidence, key=lambda name: -np.mean(evidence[name].accuracies))
    # On training rows, a significant difference says nothing about new data.
    pairs = list(combinations(ranked, 2)) if split.scored_on != "training" else []
    tests = compare_pairs([(evidence[better], evidence[worse]) for better, worse in pairs])
    verdicts = [{"better": a, "worse": b} | test for (a, b), test in zip(pairs, tests, strict=True)]
    return {
        "classes": subset.classes,
        "class_sizes": np.bincount(targets).tolist(),
        "positive": None if subset.positive is None else subset.classes[subset.positive],
        "image_shape": subset.data.images.shape[1:],
        "threshold": subset.threshold,
        "split": split.description,
        "scored_on": split.scored_on,
        "scored_rows": split.fingerprint,
        "baseline": float(np.mean(evidence[BASELINE].accuracies)),
        "models": models,
        "verdicts": verdicts,
    }


def _majority_class(targets: Array, split: Split, fitted: float) -> Evidence:
    """Always answering with the commonest class of the training rows."""
    folds = range(len(split))
    correct = [
        targets[split.scored(fold)] == np.bincount(targets[split.fitted(fold)]).argmax()
        for fold in folds
    ]
    return Evidence.of(np.concatenate(correct), np.repeat(folds, list(map(len, correct))), fitted)


def _evaluate_model(outcome: Outcome, subset: Subset, targets: Array, fitted: float) -> Record:
    truth, classes = targets[outcome.row], len(subset.classes)

    def by_class(part: Any) -> list[Record]:
        ranking = None if outcome.scores is None else outcome.scores[part]
        return scores.by_class(truth[part], outcome.predicted[part], ranking, classes)

    folds, warnings, pooled = [], list(outcome.warnings), by_class(slice(None))
    parts = np.split(np.arange(len(truth)), np.flatnonzero(np.diff(outcome.fold)) + 1)
    for part in parts:
        fold = scores.overall(pooled if len(parts) == 1 else by_class(part), subset.positive)
        fold["log_loss"] = None
        if outcome.probabilities is not None:
            fold["log_loss"] = scores.log_loss(truth[part], outcome.probabilities[part])
        folds.append(fold)
    if stuck := [part for part in parts if len(part) > 1 and np.ptp(outcome.predicted[part]) == 0]:
        label = subset.classes[outcome.predicted[stuck[0][0]]]
        where = f" in {len(stuck)} of {len(parts)} folds" if len(parts) > 1 else ""
        warnings.append(
            f"it predicts one class only ({label}){where}: it has not learned the task."
        )

    correct = truth == outcome.predicted
    evidence = Evidence.of(correct, outcome.fold, fitted)
    record = {
        "scores": {name: scores.mean_of(folds, name) for name in SCORES},
        "interval": interval(evidence),
        "counts": {name: sum(fold[name] for fold in folds) for name in COUNTS},
        "warnings": warnings,
        "folds": folds,
        "classes": pooled,
        "confusion": scores.confusion(truth, outcome.predicted, classes).tolist(),
        "evidence": evidence._asdict(),
        "calibration": None,
        "confident_mistakes": [],
    }
    if outcome.probabilities is not None:
        confidence = _given_to_prediction(outcome, outcome.probabilities)
        record["calibration"] = scores.calibration(correct, confidence)
        record["confident_mistakes"] = [
            _describe_mistake(outcome, subset, index)
            for index in mistakes_of(outcome, truth)[:_CONFIDENT_MISTAKES]
        ]
    return record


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
