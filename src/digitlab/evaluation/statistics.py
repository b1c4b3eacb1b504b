"""Intervals for a score, and tests of whether two scores really differ."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist
from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.evaluation.runs import Run, of_distinct_images
from digitlab.evaluation.scores import Record, ratio

ALPHA = 0.05
_NO_GAP = 1e-7  # stored scores have 8 digits


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is needed of one model to compare it with another that was scored on the same rows."""

    metric: str
    values: Array  # (seed, fold)
    scored: float  # rows in a fold, on average
    fitted: float
    effects: Array  # if there is one fold: each row's effect on the score, as a mean over seeds
    scatter: float  # the variance of the mean that comes from seeds disagreeing on single rows
    is_binomial: bool  # one fit's accuracy on distinct images, for which there are exact methods

    @classmethod
    def of(
        cls, task: Record, runs: Sequence[Run], metric: str, by_run: Sequence[Array] = ()
    ) -> "Evidence":
        """`by_run` is the rows' effects, for a metric whose effects the runs do not hold."""
        values = np.array([[fold[metric] for fold in run.folds] for run in runs])
        if runs[0].mistakes:  # there is one fold
            by_run = by_run or [run.effects(task, metric) for run in runs]
            effects = np.array([of_distinct_images(task, each) for each in by_run])
        else:
            effects = np.empty((len(runs), 0))
        scatter = float(np.sum(_variance_of_mean(effects)))
        binomial = values.size == 1 and metric == "accuracy" and "originals" not in task
        sizes = runs[0].scored, runs[0].fitted
        return cls(metric, values, *sizes, effects.mean(axis=0), scatter, binomial)

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def seeds(self) -> int:
        return len(self.values)

    @property
    def folds(self) -> int:
        return len(self.values.T)

    def seed_noise(self) -> tuple[float, float]:
        """The variance that seeds add to that of the rows, and its share of Satterthwaite's sum."""
        variance = float(_variance_of_mean(self.values[:, 0]))
        return max(variance - self.scatter, 0), variance**2 / max(self.seeds - 1, 1)


def _special() -> Any:
    """SciPy takes a fifth of a second to import, and most stages test nothing."""
    from scipy import special

    return special


def _variance_of_mean(by_seed: Array) -> Any:
    return by_seed.var(axis=0) / max(len(by_seed) - 1, 1)


def _degrees_of_freedom(variance: Any, doubt: Any) -> Any:
    """Satterthwaite's degrees of freedom. Rows are many; only the seeds' variance is in doubt."""
    return np.where(doubt > 0, ratio(variance**2, doubt), np.inf)


def wilson(share: float, rows: float) -> tuple[float, float]:
    z = NormalDist().inv_cdf(1 - ALPHA / 2)
    reach = z * (share * (1 - share) / rows + z**2 / (4 * rows**2)) ** 0.5
    centre, scale = share + z**2 / (2 * rows), 1 + z**2 / rows
    return max((centre - reach) / scale, 0), min((centre + reach) / scale, 1)


def interval(evidence: Evidence) -> tuple[float, float]:
    """95%: Wilson's for the accuracy of one fit, and otherwise a t interval that is no narrower."""
    mean, folds = evidence.mean, evidence.folds
    is_share = evidence.metric != "log_loss"
    # Folds that happen to agree do not make a share surer than the number of rows allows.
    rows = min(evidence.scored * folds, evidence.scored + evidence.fitted)
    low, high = wilson(mean, rows) if is_share else (mean, mean)
    if evidence.is_binomial:
        return low, high
    if folds > 1:
        widening = 1 / folds + evidence.scored / evidence.fitted
        variance, freedom = widening * evidence.values.mean(axis=0).var(ddof=1), folds - 1
    else:
        of_seeds, doubt = evidence.seed_noise()
        variance = np.sum(evidence.effects**2) + of_seeds
        freedom = _degrees_of_freedom(variance, doubt)
    reach = float(_special().stdtrit(freedom, 1 - ALPHA / 2) * np.sqrt(variance))
    return max(min(low, mean - reach), 0), min(max(high, mean + reach), 1 if is_share else np.inf)


def compare_all(groups: Iterable[Sequence[Evidence]]) -> dict[tuple[Evidence, Evidence], Record]:
    """For each pair within a group: the first's score minus the second's, and whether that is real.

    A group was scored on the same rows. Holm's correction runs over the pairs of all groups.
    """
    records = {}
    for peers in groups:
        means = np.array([each.mean for each in peers])
        gaps = np.subtract.outer(means, means)
        names, p = (_over_folds if peers[0].folds > 1 else _over_rows)(peers, abs(gaps))
        above = np.triu_indices(len(peers), 1)
        columns = (np.broadcast_to(each, p.shape)[above].tolist() for each in (gaps, names, p))
        for pair, *found in zip(combinations(peers, 2), *columns, strict=True):
            records[pair] = dict(zip(("difference", "test", "p"), found, strict=True))
    adjusted = holm([record["p"] for record in records.values()])
    for record, p_holm in zip(records.values(), adjusted, strict=True):
        record |= {"p_holm": p_holm, "real": p_holm < ALPHA}
    return records


def _over_folds(peers: Sequence[Evidence], gaps: Array) -> tuple[Any, Array]:
    """t = mean(d) / sqrt((1/J + scored/fitted) var(d)), after Nadeau and Bengio.

    Every fold is fitted from seeds of its own, so var(d) holds their noise too.
    """
    folds, fitted = peers[0].folds, np.array([each.fitted for each in peers])
    variance = _squared_distances([each.values.mean(axis=0) - each.mean for each in peers])
    widening = 1 / folds + peers[0].scored / np.minimum.outer(fitted, fitted)
    error = np.sqrt(widening * variance / (folds - 1))
    # If all folds agree, t is undefined, and the sign test takes over.
    signs = np.where(gaps > _NO_GAP, 2 * 0.5**folds, 1)
    p = np.where(error > _NO_GAP, 2 * _special().stdtr(folds - 1, -ratio(gaps, error)), signs)
    return "corrected t-test", p


def _over_rows(peers: Sequence[Evidence], gaps: Array) -> tuple[Any, Array]:
    """t = (gap - one row's worth) / sqrt(the variance from rows + the variance from seeds)"""
    of_rows = _squared_distances([each.effects for each in peers])
    of_seeds, doubt = (np.add.outer(a, a) for a in np.array([e.seed_noise() for e in peers]).T)
    steps = np.array([np.ptp(each.effects) / each.seeds for each in peers])
    variance, beyond = of_rows + of_seeds, np.maximum(gaps - np.maximum.outer(steps, steps), 0)
    t = beyond / np.maximum(np.sqrt(variance), _NO_GAP)
    p = 2 * _special().stdtr(_degrees_of_freedom(variance, doubt), -t)

    seeds, binomial = np.array([(each.seeds, each.is_binomial) for each in peers]).T
    names = np.where(
        np.maximum.outer(seeds, seeds) > 1, "t-test on seeds and rows", "paired z-test"
    )
    rows, exact = peers[0].scored, np.outer(binomial, binomial) > 0
    lead = np.rint(gaps * rows)[exact]
    disputed = np.rint(of_rows * (rows - 1) ** 2 + gaps**2 * rows)[exact]  # only one is right
    p[exact] = np.minimum(1, 2 * _special().bdtr((disputed - lead) // 2, disputed.astype(int), 0.5))
    return np.where(exact, "exact McNemar", names), p


def _squared_distances(vectors: Sequence[Array]) -> Array:
    """Between all pairs, by one matrix product."""
    stacked = np.array(vectors)
    products = stacked @ stacked.T
    lengths = products.diagonal()
    return np.asarray(np.maximum(np.add.outer(lengths, lengths) - 2 * products, 0))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false alarm among them stays below ALPHA."""
    order, adjusted = np.argsort(p_values, stable=True), np.empty(len(p_values))
    scaled = np.sort(p_values) * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted.tolist()
