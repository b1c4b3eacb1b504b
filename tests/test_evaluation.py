"""Scores against scikit-learn, and tests against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from digitlab import NaiveBayes
from digitlab.evaluation import scores, statistics
from digitlab.evaluation.statistics import Evidence


@given(st.integers(2, 6), st.integers(0, 1000))
def test_scores_are_scikit_learns(classes, seed):
    random = np.random.default_rng(seed)
    truth = np.append(np.arange(classes), random.integers(classes, size=30))
    weights = random.integers(1, 4, (len(truth), classes))  # with many ties
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    predicted = probabilities[:, : random.integers(1, classes + 1)].argmax(axis=1)
    positive, average = (1, "binary") if classes == 2 else (None, "macro")
    found = scores.overall(scores.by_class(truth, predicted, probabilities, classes), positive)

    expected = metrics.precision_recall_fscore_support(
        truth, predicted, average=average, zero_division=0
    )
    ranked = probabilities[:, 1] if classes == 2 else probabilities
    assert [found[name] for name in ("precision", "recall", "f1")] == pytest.approx(expected[:3])
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(truth, ranked, multi_class="ovr"))
    assert scores.log_loss(truth, probabilities) == pytest.approx(
        metrics.log_loss(truth, probabilities)
    )
    if classes == 2:
        curves = scores.pooled_curves(truth, probabilities, 1)
        rates, recalls, _ = metrics.roc_curve(truth, ranked, drop_intermediate=False)
        assert curves["false_positive_rate"] == pytest.approx(rates)
        assert curves["recall"] == pytest.approx(recalls)
        assert curves["precision"] == pytest.approx(
            metrics.precision_recall_curve(truth, ranked)[0][::-1]
        )


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((682, 0, 714, 0), (0.4885, 1, 0.6564, 0.4885)),
        ((679, 486, 228, 3), (0.7486, 0.9956, 0.8546, 0.8345)),
        ((682, 697, 17, 0), (0.9757, 1, 0.9877, 0.9878)),
        ((0, 714, 0, 682), (0, 0, 0, 0.5115)),  # precision is 0 / 0
    ],
)
def test_study_bs_table(counts, expected):
    truth, predicted = np.repeat([1, 0, 0, 1], counts), np.repeat([1, 0, 1, 0], counts)
    found = scores.overall(scores.by_class(truth, predicted, None, 2), 1)
    assert tuple(found[name] for name in scores.COUNTS) == counts
    assert [found[name] for name in scores.HEADLINE] == pytest.approx(expected, abs=5e-5)


def test_ranking_is_the_log_odds_and_never_saturates(mnist):
    model = NaiveBayes().fit(mnist.images[:500], mnist.labels[:500])
    p, ranking = model.predict_proba(mnist.images[:200]), model.answer(mnist.images[:200]).ranking
    exact = (p > 1e-200) & (p < 1 - 1e-6)
    assert ranking[exact] == pytest.approx(np.log(p[exact] / (1 - p[exact])), abs=1e-6)
    assert len(set(ranking[p == 1])) == (p == 1).sum() > 10


def test_calibration():
    found = scores.calibration(np.array([True, False, True, True]), np.array([0.6, 0.64, 0.9, 1]))
    assert (found["rows"], found["accuracy"]) == ([2, 2], [0.5, 1])
    assert found["error"] == pytest.approx((0.12 + 0.05) / 2)


@given(st.integers(0, 60), st.integers(1, 60))
def test_mcnemar_and_wilson_are_scipys(first, second):
    expected = stats.binomtest(first, first + second)
    correct = np.repeat([[False, True], [True, False], [True, True]], [first, second, 9], axis=0)
    pair = [Evidence.of(column, np.zeros(len(column), int), 100) for column in correct.T]
    assert statistics.compare_pairs([pair])[0]["p"] == pytest.approx(expected.pvalue)
    found = statistics.wilson(first / (first + second), first + second)
    assert found == pytest.approx(tuple(expected.proportion_ci(method="wilson")))


def test_the_corrected_t_test_and_interval_widen_students():
    first, second = 0.9 + 0.03 * np.random.default_rng(0).normal(size=(2, 10))
    pair = [Evidence(list(values), 1000, 9000, "") for values in (first, second)]
    widening = np.sqrt((1 / 10 + 1 / 9) / (1 / 10))
    t = stats.ttest_rel(first, second).statistic / widening
    assert statistics.compare_pairs([pair])[0]["p"] == pytest.approx(2 * stats.t.sf(abs(t), 9))
    expected = stats.t.interval(0.95, 9, first.mean(), stats.sem(first) * widening)
    assert statistics.interval(pair[0]) == pytest.approx(expected)


@pytest.mark.parametrize("other", [[1.0, 1.0], [0.9, 0.9]])
def test_two_folds_that_agree_prove_nothing(other):
    perfect = Evidence([1.0, 1.0], 10, 10, "")
    assert not statistics.compare_pairs([(perfect, Evidence(other, 10, 10, ""))])[0]["real"]
    assert statistics.interval(perfect)[0] < 0.9


def test_holm():
    assert statistics.holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
