"""What the gate lets pass, on made-up predictions."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from digitlab.data.dataset import Dataset, Origins
from digitlab.data.outcome import Outcome
from digitlab.data.splits import SplitSettings, split
from digitlab.data.subset import Subset
from digitlab.evaluation.results import evaluate_task, rounded
from digitlab.evaluation.scores import HEADLINE
from digitlab.experiments.gate import PASSED, UNKNOWN, WORSE, judge_results
from digitlab.experiments.revisions import Revision, StoredResults
from digitlab.project.lineage import Lineage
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import Params

PARAMS = {"seed": 0, "headline": "net", "datasets": {}, "models": {"net": {"task": "some"}}}
PARAMS["tasks"] = {"some": {"dataset": "digits"}}


def revision(sizes, recalls, seed=0, **how):
    """In each fold the model gets these fractions of the classes right, at random rows."""
    labels = np.repeat(range(len(sizes)), sizes)
    rows = np.arange(len(labels))
    images = rows.astype(np.uint32).view(np.uint8).reshape(-1, 2, 2)
    data = Dataset(images, labels, rows < 0, Origins(("digits.csv",), 0 * rows, rows))
    subset = Subset(data, list(range(len(sizes))), 1 if len(sizes) == 2 else None, None)
    folds, random, answers = split(data, SplitSettings(**how), 0), np.random.default_rng(seed), []
    scored = [folds.scored(fold) for fold in range(len(folds))]
    for part in scored:
        predicted = labels[part].copy()
        for label, recall in enumerate(recalls):
            own = random.permutation(np.flatnonzero(labels[part] == label))
            predicted[own[round(recall * len(own)) :]] = (label + 1) % len(sizes)
        answers.append(predicted)
    row, fold = np.concatenate(scored), np.repeat(range(len(folds)), list(map(len, scored)))
    outcome = Outcome("net", row, 0 * row, fold, np.concatenate(answers))
    task = json.loads(json.dumps(rounded(evaluate_task(subset, folds, [outcome]))))
    results = {"net": StoredResults(task, task["models"]["net"] | {"params": PARAMS})}
    return Revision(f"seed{seed}", None, Params(PARAMS), Lineage(Lock()), results, [])


def test_a_large_fall_that_two_repeats_cannot_prove_is_unknown_with_a_remedy():
    base, new = (revision([500, 500], [r, r], repeats=2) for r in (0.874, 0.784))
    base.results["net"].model["folds"][0]["accuracy"] += 0.02  # the repeats disagree a little
    judged = judge_results([base, new], "accuracy")
    assert judged.status == UNKNOWN and "more folds or repeats" in judged.unknown[0]


def test_a_rare_positive_class_is_judged_though_the_accuracy_holds():
    base = revision([10000, 200], [0.99, 0.70])
    new = revision([10000, 200], [0.9936, 0.52], seed=1)
    judged = judge_results([base, new])
    assert judged.status != PASSED
    assert "recall falls from 0.7000 to 0.5167" in " ".join(judged.worse + judged.unknown)
    assert judged.comparisons[0].metric != "accuracy"
    assert judge_results([base, new], "accuracy").status == PASSED


@pytest.mark.parametrize("classes", [10, 47])
def test_a_class_that_collapses_fails_however_many_others_there_are(classes):
    sizes, others = [40] + [300] * (classes - 1), [0.95] * (classes - 1)
    base, new = (revision(sizes, [recall, *others]) for recall in (4 / 12, 0))
    judged = judge_results([base, new])
    assert judged.status == WORSE
    assert "class 0 collapses in seed0: of 12 images, 4 were right, and now 0." in judged.worse[-1]
    assert judge_results([base, new], "accuracy").status == PASSED
    assert judge_results([new, base]).status == PASSED


def test_results_without_answers_are_judged_on_what_they_hold():
    def of_version_0_1(recalls, seed):
        found = revision([10000, 200], recalls, seed)
        del found.results["net"].model["evidence"]["answers"]
        return found

    base = of_version_0_1([0.99, 0.7], 0)
    assert judge_results([base, of_version_0_1([0.99, 0.7], 1)]).status == PASSED
    assert judge_results([base, of_version_0_1([0.9936, 0.52], 1)]).status == UNKNOWN
    assert judge_results([base, of_version_0_1([0.99, 0.7], 1)], "f1").status == UNKNOWN


@given(
    st.sampled_from([[60, 60], [2000, 40], [100] * 5]),
    st.sampled_from([{}, {"repeats": 2}, {"method": "kfold", "folds": 2}, {"method": "kfold"}]),
    st.lists(st.floats(0.5, 1), min_size=5, max_size=5),
    st.floats(0.03, 0.2),
)
def test_a_fall_of_three_points_in_any_score_never_passes(sizes, how, recalls, fall):
    recalls = recalls[: len(sizes)]
    base = revision(sizes, recalls, **how)
    new = revision(sizes, [recalls[0], *(each - fall for each in recalls[1:])], seed=1, **how)
    before, after = (each.results["net"].model["scores"] for each in (base, new))
    if max(before[name] - after[name] for name in HEADLINE) >= 0.03:
        assert judge_results([base, new]).status != PASSED
