"""Scores against scikit-learn, and tests against SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from digitlab import NaiveBayes
from digitlab.evaluation import scores, statistics
from digitlab.evaluation.runs import Run, packed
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


def on_rows(truth, predictions, metric="accuracy", classes=2, images=None):
    """The evidence of one setting, from each seed's predictions of the same rows."""
    positive = 1 if classes == 2 else None
    task = {"classes": list(range(classes)), "positive": positive, "truth": packed(truth, classes)}
    if images is not None:
        task["originals"] = packed(np.unique(images, return_index=True)[1][images], len(truth))
    folds = [
        scores.overall(scores.by_class(truth, p, None, classes), positive) for p in predictions
    ]
    runs = [Run.of([f], 9000, truth, p, classes) for f, p in zip(folds, predictions, strict=True)]
    return Evidence.of(task, runs, metric)


def on_folds(accuracies, scored, fitted):
    run = Run([{"accuracy": each} for each in accuracies], fitted, scored, "", None)
    return Evidence.of({}, [run], "accuracy")


def verdict(first, second):
    return statistics.compare_all([[first, second]])[first, second]


@given(st.integers(0, 60), st.integers(1, 60))
def test_mcnemar_and_wilson_are_scipys(first, second):
    expected = stats.binomtest(first, first + second)
    answers = np.repeat([[0, 1], [1, 0], [1, 1], [0, 0]], [first, second, 9, 4], axis=0).T
    pair = [on_rows(np.ones_like(each), [each]) for each in answers]
    assert verdict(*pair)["p"] == pytest.approx(expected.pvalue)
    found = statistics.wilson(first / (first + second), first + second)
    assert found == pytest.approx(tuple(expected.proportion_ci(method="wilson")))


def test_two_equal_results_of_several_seeds_are_tied():
    truth, seeds = np.arange(40) % 2, np.tile(np.arange(40) % 2, (3, 1))
    seeds[0, 0] = 1
    assert verdict(on_rows(truth, seeds), on_rows(truth, seeds))["p"] == 1


def test_the_corrected_t_test_and_interval_widen_students():
    first, second = 0.9 + 0.03 * np.random.default_rng(0).normal(size=(2, 10))
    pair = [on_folds(values, 1000, 9000) for values in (first, second)]
    widening = np.sqrt((1 / 10 + 1 / 9) / (1 / 10))
    t = stats.ttest_rel(first, second).statistic / widening
    assert verdict(*pair)["p"] == pytest.approx(2 * stats.t.sf(abs(t), 9))
    expected = stats.t.interval(0.95, 9, first.mean(), stats.sem(first) * widening)
    assert statistics.interval(pair[0]) == pytest.approx(expected)


@pytest.mark.parametrize("other", [[1.0, 1.0], [0.9, 0.9], [0.9, 0.90000001]])
def test_two_folds_that_agree_prove_nothing(other):
    perfect = on_folds([1.0, 1.0], 10, 10)
    assert not verdict(perfect, on_folds(other, 10, 10))["real"]
    assert statistics.interval(perfect)[0] < 0.9


@pytest.mark.parametrize(("lost", "is_real"), [(1, False), (3, False), (60, True)])
def test_folds_that_each_lose_as_many_images_are_judged_by_that_number(lost, is_real):
    rows = np.array([334, 333, 333])
    right = np.array([300, 310, 305])
    pair = [on_folds(each / rows, 1000 / 3, 2000 / 3) for each in (right, right - lost)]
    assert verdict(*pair)["real"] == is_real
    assert verdict(*pair)["p"] == pytest.approx(2 * stats.t.sf(np.sqrt(3 * lost), 2), rel=1e-3)


@given(st.integers(2, 5), st.sampled_from(list(scores.BY_CLASS)), st.integers(0, 1000))
@settings(max_examples=10)
def test_a_rows_effect_is_what_leaving_it_out_does(classes, metric, seed):
    random = np.random.default_rng(seed)
    truth = np.append(np.tile(np.arange(classes), 2), random.integers(classes, size=12))
    predicted = np.where(random.random(len(truth)) < 0.6, truth, random.permutation(truth))
    score = getattr(metrics, f"{metric}_score")
    how = {"average": "binary" if classes == 2 else "macro", "zero_division": 0}
    without = [score(*np.delete([truth, predicted], i, 1), **how) for i in range(len(truth))]
    expected = score(truth, predicted, **how) - np.array(without)
    assert on_rows(truth, [predicted], metric, classes).effects == pytest.approx(expected)


def simulated(random, seeds, seed_noise, gap, metric, classes=3, rows=1500):
    """Two settings, on rows of which some are hard for all, and some for one setting or seed."""
    truth, ease = random.integers(classes, size=rows), 1.5 + random.normal(size=rows)

    def setting(skill):
        skills = skill + seed_noise * random.normal(size=(seeds, 1))
        luck = 0.2 * random.normal(size=rows) + 0.4 * random.normal(size=(seeds, rows))
        wrong = (truth + random.integers(1, classes, rows)) % classes
        return on_rows(truth, np.where(ease + skills + luck > 0, truth, wrong), metric, classes)

    return verdict(setting(gap), setting(0))


def share_called_real(*arguments, trials=300):
    random = np.random.default_rng(0)
    return np.mean([simulated(random, *arguments)["real"] for _ in range(trials)])


@pytest.mark.parametrize(
    ("seeds", "seed_noise", "metric"),
    [(3, 0.04, "accuracy"), (3, 0.15, "accuracy"), (3, 0.1, "f1"), (1, 0, "precision")],
)
def test_false_verdicts_stay_near_five_percent(seeds, seed_noise, metric):
    assert 0.01 <= share_called_real(seeds, seed_noise, 0, metric) <= 0.075


def test_single_fits_take_the_noise_of_seeds_for_a_gap():
    assert share_called_real(1, 0.15, 0, "accuracy", trials=100) > 0.4


@pytest.mark.parametrize("metric", scores.HEADLINE)
def test_a_real_gap_is_found_through_the_noise_of_seeds(metric):
    assert share_called_real(3, 0.05, 0.3, metric, trials=50) >= 0.85


def test_where_seeds_alone_differ_the_test_is_welchs():
    truth, errors = np.ones(100_000, int), [[1000, 6000, 9000], [14000, 15000, 19000]]
    pair = [on_rows(truth, [1 * (np.arange(len(truth)) >= n) for n in each]) for each in errors]
    expected = stats.ttest_ind(*errors, equal_var=False).pvalue
    assert verdict(*pair)["p"] == pytest.approx(expected, rel=0.02)


def test_copies_of_an_image_are_no_further_evidence():
    answers = np.repeat([[0, 1], [1, 0], [1, 1]], [4, 9, 50], axis=0).T
    once = verdict(*(on_rows(np.ones(63, int), [each]) for each in answers))
    truth, images = np.ones(5 * 63, int), np.repeat(np.arange(63), 5)
    copied = [on_rows(truth, [each[images]], images=images) for each in answers]
    assert verdict(*copied)["p"] == pytest.approx(once["p"], rel=0.1)
    assert verdict(*(on_rows(truth, [each[images]]) for each in answers))["real"]


def test_holm():
    assert statistics.holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
