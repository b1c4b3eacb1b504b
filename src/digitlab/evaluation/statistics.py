"""Confidence intervals for a score, and significance tests of the gap between two models.

The report, `digitlab compare` and its gate all use these. docs/evaluation.md gives the formulas.

With several folds, a test compares the folds' scores. On a single split it compares the rows'
effects: a row's effect is how much lower the score would be without it (the jackknife).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.evaluation.runs import Run, of_distinct_images
from digitlab.evaluation.scores import Record, ratio

ALPHA = 0.05  # the significance level
_NO_GAP = 1e-7  # a smaller difference is rounding, since stored scores have 8 digits


class SeedNoise(NamedTuple):
    """How uncertain a model's score on a single split is because of its random seeds."""

    variance: float  # what the seeds add to the variance that comes from the rows
    satterthwaite_term: float  # their squared variance over its degrees of freedom


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a test needs of one model's results, to compare it with another on the same rows."""

    metric: str
    values: Array  # the score of each (seed, fold)
    scored: float  # the held-out rows of a fold, on average
    fitted: float  # the training rows of a fold, on average
    effects: Array  # on a single split: each row's effect on the score, as a mean over the seeds
    # The part of the mean score's variance that comes from seeds disagreeing on single rows.
    variance_within_rows: float
    is_binomial: bool  # whether it is one fit's accuracy on distinct images, which has exact tests

    @classmethod
    def of(
        cls, task: Record, runs: Sequence[Run], metric: str, by_run: Sequence[Array] = ()
    ) -> "Evidence":
        """The evidence in a model's runs, of which there is one for each seed.

        `by_run` has each run's row effects, for AUC and log loss, which a run cannot compute.
        """
        values = np.array([[fold[metric] for fold in run.folds] for run in runs])
        if runs[0].mistakes:  # there is one fold
            by_run = by_run or [run.effects(task, metric) for run in runs]
            effects = np.array([of_distinct_images(task, of_run) for of_run in by_run])
        else:
            effects = np.empty((len(runs), 0))
        return cls(
            metric,
            values,
            scored=runs[0].scored,
            fitted=runs[0].fitted,
            effects=effects.mean(axis=0),
            variance_within_rows=float(np.sum(_variance_of_mean(effects))),
            is_binomial=values.size == 1 and metric == "accuracy" and "originals" not in task,
        )

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def seeds(self) -> int:
        return len(self.values)

    @property
    def folds(self) -> int:
        return len(self.values.T)

    def seed_noise(self) -> SeedNoise:
        """The noise of the seeds on a single split. With one seed it is 0."""
        variance = float(_variance_of_mean(self.values[:, 0]))
        # The rows' effects hold a part of that variance already, which must not count twice.
        beyond_rows = max(variance - self.variance_within_rows, 0)
        return SeedNoise(beyond_rows, variance**2 / max(self.seeds - 1, 1))


def _special() -> Any:
    """`scipy.special`, imported late: that takes a fifth of a second, and few stages need it."""
    from scipy import special

    return special


def _variance_of_mean(by_seed: Array) -> Any:
    """The estimated variance of the mean over the first axis, which is that of the seeds."""
    return by_seed.var(axis=0) / max(len(by_seed) - 1, 1)


def _degrees_of_freedom(variance: Any, satterthwaite_terms: Any) -> Any:
    """Satterthwaite's degrees of freedom for a variance that comes from both rows and seeds.

    There are so many rows that only the seeds' terms count. Without any, the result is infinite.
    """
    has_noise = (satterthwaite_terms > 0) & (variance > 0)  # two equal results differ by none
    return np.where(has_noise, ratio(variance**2, satterthwaite_terms), np.inf)


def wilson(fraction: float, rows: float) -> tuple[float, float]:
    """Wilson's 95% confidence interval for a fraction that was observed among so many rows."""
    z = NormalDist().inv_cdf(1 - ALPHA / 2)
    half_width = z * (fraction * (1 - fraction) / rows + z**2 / (4 * rows**2)) ** 0.5
    centre, scale = fraction + z**2 / (2 * rows), 1 + z**2 / rows
    return max((centre - half_width) / scale, 0), min((centre + half_width) / scale, 1)


def interval(evidence: Evidence) -> tuple[float, float]:
    """The 95% confidence interval of a model's mean score.

    It is Wilson's for the accuracy of one fit. Otherwise it is a t interval, widened to Wilson's
    if that is wider.
    """
    mean, folds = evidence.mean, evidence.folds
    is_fraction = evidence.metric != "log_loss"
    # Folds that happen to agree do not make a fraction more certain than its rows allow.
    distinct_rows = min(evidence.scored * folds, evidence.scored + evidence.fitted)
    low, high = wilson(mean, distinct_rows) if is_fraction else (mean, mean)
    if evidence.is_binomial:
        return low, high
    if folds > 1:
        correction = 1 / folds + evidence.scored / evidence.fitted  # Nadeau and Bengio's
        variance = correction * evidence.values.mean(axis=0).var(ddof=1)
        degrees_of_freedom = folds - 1
    else:
        seeds = evidence.seed_noise()
        variance = np.sum(evidence.effects**2) + seeds.variance
        degrees_of_freedom = _degrees_of_freedom(variance, seeds.satterthwaite_term)
    t = _special().stdtrit(degrees_of_freedom, 1 - ALPHA / 2)
    half_width = float(t * np.sqrt(variance))
    low, high = min(low, mean - half_width), max(high, mean + half_width)
    return max(low, 0), min(high, 1 if is_fraction else np.inf)


def compare_all(groups: Iterable[Sequence[Evidence]]) -> dict[tuple[Evidence, Evidence], Record]:
    """Test each pair of models within each group. A group's models were scored on the same rows.

    A pair's record has the `difference` (the first's score minus the second's), the name of the
    `test`, its `p`, that value after Holm's correction over the pairs of all groups as `p_holm`,
    and whether the difference is significant as `real`.
    """
    records: dict[tuple[Evidence, Evidence], Record] = {}
    for models in groups:
        means = np.array([model.mean for model in models])
        gaps = np.subtract.outer(means, means)
        test = _test_on_folds if models[0].folds > 1 else _test_on_rows
        names, p_values = test(models, abs(gaps))
        pairs = np.triu_indices(len(models), 1)  # in the order of `combinations`
        columns = [matrix[pairs].tolist() for matrix in (gaps, names, p_values)]
        for pair, gap, name, p in zip(combinations(models, 2), *columns, strict=True):
            records[pair] = {"difference": gap, "test": name, "p": p}
    adjusted = holm([record["p"] for record in records.values()])
    for record, p_holm in zip(records.values(), adjusted, strict=True):
        record |= {"p_holm": p_holm, "real": p_holm < ALPHA}
    return records


def _test_on_folds(models: Sequence[Evidence], gaps: Array) -> tuple[Array, Array]:
    """Nadeau and Bengio's corrected t-test. Returns its name and p-value for each (model, model).

    t = mean(d) / sqrt((1/J + scored/fitted) var(d)), where d is the differences in the J folds.
    Every fold is fitted from seeds of its own, so var(d) holds the noise of the seeds too.
    """
    folds = models[0].folds
    fitted = np.array([model.fitted for model in models])
    centred = [model.values.mean(axis=0) - model.mean for model in models]
    correction = 1 / folds + models[0].scored / np.minimum.outer(fitted, fitted)
    standard_error = np.sqrt(correction * _squared_distances(centred) / (folds - 1))
    of_t_test = 2 * _special().stdtr(folds - 1, -ratio(gaps, standard_error))
    # If all folds have the same difference, t is undefined, and the sign test takes over.
    of_sign_test = np.where(gaps > _NO_GAP, 2 * 0.5**folds, 1)
    p = np.where(standard_error > _NO_GAP, of_t_test, of_sign_test)
    return np.full(p.shape, "corrected t-test"), p


def _test_on_rows(models: Sequence[Evidence], gaps: Array) -> tuple[Array, Array]:
    """The paired test on a single split. Returns its name and p-value for each (model, model).

    t = (gap - continuity correction) / sqrt(the variance from rows + the variance from seeds).
    Two single fits' accuracies get the exact McNemar test in its place.
    """
    row_variance = _squared_distances([model.effects for model in models])
    seed_variances, terms = np.array([model.seed_noise() for model in models]).T
    variance = row_variance + np.add.outer(seed_variances, seed_variances)
    # The continuity correction is how far one row in one seed can move the score.
    steps = np.array([np.ptp(model.effects) / model.seeds for model in models])
    corrected_gaps = np.maximum(gaps - np.maximum.outer(steps, steps), 0)
    t = corrected_gaps / np.maximum(np.sqrt(variance), _NO_GAP)
    p = 2 * _special().stdtr(_degrees_of_freedom(variance, np.add.outer(terms, terms)), -t)

    has_seeds = np.array([model.seeds > 1 for model in models])
    either_has_seeds = np.logical_or.outer(has_seeds, has_seeds)
    names = np.where(either_has_seeds, "t-test on seeds and rows", "paired z-test")
    is_binomial = np.array([model.is_binomial for model in models])
    exact = np.logical_and.outer(is_binomial, is_binomial)
    p[exact] = _mcnemar(gaps[exact], row_variance[exact], models[0].scored)
    return np.where(exact, "exact McNemar", names), p


def _mcnemar(gaps: Array, row_variance: Array, rows: float) -> Array:
    """The p-values of the exact McNemar test, for pairs of accuracies on so many rows.

    It is a binomial test on the discordant rows: those that only one of the two models gets right.
    Their number follows from the pair's gap and the squared distance between its row effects.
    """
    lead = np.rint(gaps * rows)  # how many more rows the better model gets right
    discordant = np.rint(row_variance * (rows - 1) ** 2 + gaps**2 * rows)
    won_by_worse = (discordant - lead) // 2
    return np.asarray(np.minimum(1, 2 * _special().bdtr(won_by_worse, discordant.astype(int), 0.5)))


def _squared_distances(vectors: Sequence[Array]) -> Array:
    """The squared Euclidean distance between each pair of the vectors, as a square matrix."""
    stacked = np.array(vectors)
    products = stacked @ stacked.T
    squared_lengths = products.diagonal()
    return np.asarray(np.maximum(np.add.outer(squared_lengths, squared_lengths) - 2 * products, 0))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction: p-values raised so that any false alarm has a chance below ALPHA."""
    order = np.argsort(p_values, stable=True)
    adjusted = np.empty(len(p_values))
    scaled = np.sort(p_values) * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted.tolist()
