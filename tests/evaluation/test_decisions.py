"""Cut-offs, thresholds and the rows' effects, against scikit-learn and brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from digitlab.data.outcome import Outcome
from digitlab.evaluation.decisions import coverage, thresholds
from digitlab.evaluation.probability_effects import probability_effects

SEEDS = st.integers(0, 10**6)


def calibrated(seed, rows, digits):
    """Probabilities, with ties, and events that happen that often."""
    random = np.random.default_rng(seed)
    probability = random.beta(0.3, 0.1, rows).round(digits).astype(np.float32)
    return random.random(rows) < probability, probability


@given(SEEDS, st.sampled_from([1, 3, 9]))
def test_a_cut_off_answers_the_most_that_it_can_at_the_wanted_accuracy(seed, digits):
    correct, confidence = calibrated(seed, 2000, digits)
    for found in coverage(correct, confidence):
        sets = [confidence >= level for level in np.unique(confidence[confidence > 0])]
        shares = [each.mean() for each in sets if correct[each].mean() >= found["accuracy"]]
        assert found["share"] == max(shares, default=0)
        if shares:
            assert np.mean(confidence.astype(float) > found["above"]) == found["share"]


@given(SEEDS, st.sampled_from([1, 3, 9]))
def test_a_threshold_gives_what_it_says_and_none_does_better(seed, digits):
    positive, probability = calibrated(seed, 300, digits)
    precision, recall, levels = metrics.precision_recall_curve(positive, probability)
    curve = {"precision": precision[:-1][levels > 0], "recall": recall[:-1][levels > 0]}
    for found in thresholds(positive, probability):
        [other] = curve.keys() - {found["wanted"]}
        reachable = curve[other][curve[found["wanted"]] >= found["at_least"]]
        assert (found["threshold"] is None) == (len(reachable) == 0)
        if len(reachable):
            flagged = probability.astype(float) > found["threshold"]
            assert found["precision"] == pytest.approx(metrics.precision_score(positive, flagged))
            assert found["recall"] == pytest.approx(metrics.recall_score(positive, flagged))
            assert found[found["wanted"]] >= found["at_least"]
            assert found[other] == pytest.approx(reachable.max())


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("metric", ["auc", "log_loss"])
def test_a_rows_effect_is_what_leaving_it_out_does(metric, classes):
    random, rows = np.random.default_rng(classes), np.arange(40)
    truth = rows % classes
    given = random.integers(1, 5, (len(rows), classes)) + 2.0 * np.eye(classes)[truth]
    given /= given.sum(axis=1, keepdims=True)

    def score(kept):
        if metric == "log_loss":
            return metrics.log_loss(truth[kept], given[kept])
        scores = given[kept, 1] if classes == 2 else given[kept]
        return metrics.roc_auc_score(truth[kept], scores, multi_class="ovr")

    outcome = Outcome("net", rows, 0 * rows, 0 * rows, given.argmax(axis=1), given)
    effects = probability_effects(metric, outcome, 0, truth, 1 if classes == 2 else None)
    np.testing.assert_allclose(effects, [score(rows) - score(rows != n) for n in rows], atol=1e-12)
