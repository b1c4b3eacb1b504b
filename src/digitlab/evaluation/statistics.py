"""Confidence intervals for a score, and significance tests of the gap between two models.

The report and `digitlab compare` use these. docs/evaluation.md gives the formulas.

With several folds, a test compares the folds' scores. With one fold (a *single split*) it compares
the rows' *effects*: a row's effect is how much lower the score would be without that row (the
jackknife). The sum of the squared effects estimates the score's variance. A model that was fitted
with several random seeds has a *run* for each, and the seeds add a variance of their own.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.evaluation.runs import Run, of_distinct_images
from digitlab.evaluation.scores import OF_PROBABILITIES, Record, ratio

ALPHA = 0.05  # the significance level
_NO_GAP = 1e-7  # a smaller difference is rounding, since stored scores have 8 digits


class SeedNoise(NamedTuple):
    """How uncertain a model's score on a single split is because of its random seeds."""

    variance: float  # what the seeds add to the variance that comes from the rows
    satterthwaite_term: float  # (the seeds' whole variance)² / (seeds - 1)


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a test needs of one model's results, to compare it with another on the same rows."""

    metric: str
    values: Array  # the score of each (seed, fold)
    held_out_size: float  # the number of held-out rows in a fold, on average
    training_size: float  # the number of training rows in a fold, on average
    effects: Array  # on a single split: each row's effect on the score, as a mean over the seeds
    # The part of the mean score's variance that comes from seeds disagreeing on single rows.
    variance_within_rows: float
    is_binomial: bool  # whether it is one fit's accuracy on distinct images, which has exact tests

    @classmethod
    def of(
        cls, task: Record, runs: Sequence[Run], metric: str, by_run: Sequence[Array] = ()
    ) -> "Evidence":
        """Collect the evidence from a model's runs. `task` is the task's stored results.

        A run does not store probabilities, so it cannot compute its rows' effects on AUC or log
        loss. For those two metrics, the caller passes each run's effects in `by_run`.
        """
        values = np.array([[fold[metric] for fold in run.folds] for run in runs])
        if runs[0].mistakes:  # they are stored only for a single split
            by_run = by_run or [run.effects(task, metric) for run in runs]
            effects = np.array([of_distinct_images(task, of_run) for of_run in by_run])
        else:
            effects = np.empty((len(runs), 0))
        has_copied_images = "originals" in task
        return cls(
            metric,
            values,
            held_out_size=runs[0].held_out_size,
            training_size=runs[0].training_size,
            effects=effects.mean(axis=0),
            variance_within_rows=float(np.sum(_variance_of_mean(effects))),
            is_binomial=values.size == 1 and metric == "accuracy" and not has_copied_images,
        )

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def seeds(self) -> int:
        return len(self.values)

    @property
    def folds(self) -> int:
        return int(self.values.shape[1])

    @property
    def distinct_rows(self) -> float:
        """About how many different rows the folds have scored. Repeats score the same rows anew."""
        return min(self.held_out_size * self.folds, self.held_out_size + self.training_size)

    def seed_noise(self) -> SeedNoise:
        """What the seeds add to the mean score's variance on a single split. One seed adds 0."""
        variance = float(_variance_of_mean(self.values[:, 0]))
        # Where seeds disagree on a row, that noise is already in the row's effect. It is
        # subtracted here, so that it does not count twice.
        beyond_rows = max(variance - self.variance_within_rows, 0)
        return SeedNoise(beyond_rows, variance**2 / max(self.seeds - 1, 1))


def _special() -> Any:
    """The module `scipy.special`. It is imported only on demand, since that takes 0.2 seconds.

    Its `stdtr` is the CDF of Student's t, `stdtrit` is that CDF's inverse, and `bdtr` is the
    binomial CDF.
    """
    from scipy import special

    return special


def _variance_of_mean(by_seed: Array) -> Any:
    """The squared standard error of the mean over the seeds, which are the first axis."""
    return by_seed.var(axis=0) / max(len(by_seed) - 1, 1)


def _degrees_of_freedom(variance: Any, satterthwaite_terms: Any) -> Any:
    """The Welch-Satterthwaite degrees of freedom, for a variance that comes from rows and seeds.

    The formula is variance² / sum(part² / the part's degrees of freedom), over the parts of the
    variance. `satterthwaite_terms` is that sum for the seeds' parts. The rows' part is left out,
    because there are so many rows that its term is about 0. If the seeds' terms or the variance are
    0, the result is infinite, which turns a t-test into a z-test.
    """
    has_noise = (satterthwaite_terms > 0) & (variance > 0)
    return np.where(has_noise, ratio(variance**2, satterthwaite_terms), np.inf)


def wilson(fraction: float, rows: float) -> tuple[float, float]:
    """Wilson's 95% confidence interval for a fraction that was observed in this many rows."""
    z = NormalDist().inv_cdf(1 - ALPHA / 2)
    half_width = z * (fraction * (1 - fraction) / rows + z**2 / (4 * rows**2)) ** 0.5
    centre, scale = fraction + z**2 / (2 * rows), 1 + z**2 / rows
    return max((centre - half_width) / scale, 0), min((centre + half_width) / scale, 1)


def interval(evidence: Evidence) -> tuple[float, float]:
    """The 95% confidence interval of a model's mean score.

    The accuracy of a single fit gets Wilson's binomial interval. Anything else gets a t interval.
    For a score that is a fraction, the t interval is extended to cover Wilson's interval too.
    """
    mean, folds = evidence.mean, evidence.folds
    is_fraction = evidence.metric != "log_loss"
    # If the folds happen to agree, the t interval is too narrow. Wilson's interval for the number
    # of distinct rows that were scored is the narrowest that is believable.
    low, high = wilson(mean, evidence.distinct_rows) if is_fraction else (mean, mean)
    if evidence.is_binomial:
        return low, high
    if folds > 1:
        # Nadeau and Bengio's correction, which allows for the overlap of the folds' training rows.
        correction = 1 / folds + evidence.held_out_size / evidence.training_size
        variance = correction * evidence.values.mean(axis=0).var(ddof=1)
        degrees_of_freedom = folds - 1
    else:
        seeds = evidence.seed_noise()
        variance = np.sum(evidence.effects**2) + seeds.variance
        degrees_of_freedom = _degrees_of_freedom(variance, seeds.satterthwaite_term)
    t = _special().stdtrit(degrees_of_freedom, 1 - ALPHA / 2)  # a quantile of Student's t
    half_width = float(t * np.sqrt(variance))
    low, high = min(low, mean - half_width), max(high, mean + half_width)
    return max(low, 0), min(high, 1 if is_fraction else np.inf)


def compare_all(groups: Iterable[Sequence[Evidence]]) -> dict[tuple[Evidence, Evidence], Record]:
    """Test each pair of models within each group. A group's models were scored on the same rows.

    Returns a record for each pair, with these keys:

    - `difference` is the first model's score minus the second's.
    - `test` is the name of the test, and `p` is its p-value.
    - `p_holm` is the p-value after Holm's correction, over the pairs of all the groups.
    - `real` says whether the difference is significant after that correction.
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
    """Nadeau and Bengio's corrected t-test, for every pair of models that have several folds.

    `gaps` is the (model, model) matrix of absolute differences in mean score. The result is two
    such matrices: the test's name, and its p-values. With d as a pair's differences in the J folds,

        t = mean(d) / sqrt((1/J + held-out rows / training rows) * var(d))

    Every fold is fitted with different seeds, so var(d) already includes the noise of the seeds.
    """
    folds = models[0].folds
    sizes = np.array([model.training_size for model in models])
    correction = 1 / folds + models[0].held_out_size / np.minimum.outer(sizes, sizes)
    # `values` is (seed, fold). The squared distance between two models' centred fold scores is the
    # sum of (d - mean(d))², which is (J - 1) var(d).
    centred = [model.values.mean(axis=0) - model.mean for model in models]
    standard_error = np.sqrt(correction * _squared_distances(centred) / (folds - 1))
    t = ratio(gaps, np.maximum(standard_error, _least_standard_error(models, gaps)))
    of_t_test = 2 * _special().stdtr(folds - 1, -t)  # `stdtr` is the CDF of Student's t
    # If all folds have the same difference, t is undefined, and the sign test takes over.
    of_sign_test = np.where(gaps > _NO_GAP, 2 * 0.5**folds, 1)
    p = np.where(standard_error > _NO_GAP, of_t_test, of_sign_test)
    return np.full(p.shape, "corrected t-test"), p


def _least_standard_error(models: Sequence[Evidence], gaps: Array) -> Array:
    """The smallest believable standard error of each gap, however well the folds agree.

    Three folds that each lose one image agree by chance. A gap in a score that counts rows needs at
    least k = gap * rows changed answers, and such a count is uncertain by sqrt(k). A mean over
    several seeds is less uncertain. AUC and log loss count no rows, so they have no such limit.
    """
    if models[0].metric in OF_PROBABILITIES:
        return np.zeros_like(gaps)
    seeds = [model.seeds for model in models]
    return np.asarray(np.sqrt(gaps / (models[0].distinct_rows * np.maximum.outer(seeds, seeds))))


def _test_on_rows(models: Sequence[Evidence], gaps: Array) -> tuple[Array, Array]:
    """The paired test on a single split, for every pair of models.

    `gaps` is the (model, model) matrix of absolute differences in mean score. The result is two
    such matrices: the name of each pair's test, and its p-value. The statistic is

        t = (gap - continuity correction) / sqrt(variance from the rows + variance from the seeds)

    If both scores are the accuracy of a single fit, the exact McNemar test is used instead.
    """
    row_variance = _squared_distances([model.effects for model in models])
    seed_variances, terms = np.array([model.seed_noise() for model in models]).T
    variance = row_variance + np.add.outer(seed_variances, seed_variances)
    # The continuity correction is how far one row in one seed can move the score.
    steps = np.array([np.ptp(model.effects) / model.seeds for model in models])
    corrected_gaps = np.maximum(gaps - np.maximum.outer(steps, steps), 0)
    t = corrected_gaps / np.maximum(np.sqrt(variance), _NO_GAP)
    degrees_of_freedom = _degrees_of_freedom(variance, np.add.outer(terms, terms))
    p = 2 * _special().stdtr(degrees_of_freedom, -t)  # `stdtr` is the CDF of Student's t

    has_seeds = np.array([model.seeds > 1 for model in models])
    either_has_seeds = np.logical_or.outer(has_seeds, has_seeds)
    names = np.where(either_has_seeds, "t-test on seeds and rows", "paired z-test")
    is_binomial = np.array([model.is_binomial for model in models])
    exact = np.logical_and.outer(is_binomial, is_binomial)
    p[exact] = _mcnemar(gaps[exact], row_variance[exact], models[0].held_out_size)
    return np.where(exact, "exact McNemar", names), p


def _mcnemar(gaps: Array, row_variance: Array, rows: float) -> Array:
    """The p-values of the exact McNemar test, for pairs of models that were scored on `rows` rows.

    It is a binomial test on the discordant rows: those that only one of the two models gets right.
    Their number is recovered from a pair's gap in accuracy and its `row_variance`, which is the
    squared distance between the two models' row effects:

        row_variance = (discordant - rows * gap²) / (rows - 1)²
    """
    lead = np.rint(gaps * rows)  # how many more rows the better model gets right
    discordant = np.rint(row_variance * (rows - 1) ** 2 + gaps**2 * rows)
    won_by_worse = (discordant - lead) // 2
    one_sided = _special().bdtr(won_by_worse, discordant.astype(int), 0.5)  # the binomial CDF
    return np.asarray(np.minimum(1, 2 * one_sided))


def _squared_distances(vectors: Sequence[Array]) -> Array:
    """The squared Euclidean distance between each pair of the vectors, as a square matrix."""
    stacked = np.array(vectors)
    products = stacked @ stacked.T
    squared_lengths = products.diagonal()
    return np.asarray(np.maximum(np.add.outer(squared_lengths, squared_lengths) - 2 * products, 0))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction for multiple tests. Returns the adjusted p-values, in the same order.

    If those below ALPHA count as significant, the chance of any false alarm is at most ALPHA.
    """
    order = np.argsort(p_values, stable=True)
    adjusted = np.empty(len(p_values))
    scaled = np.sort(p_values) * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted.tolist()
