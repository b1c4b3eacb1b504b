"""`digitlab sweep --trials N`: searches ranges of params for the best validation score.

Optuna proposes each trial from the scores so far, and the sweep engine runs it as an experiment.

An *override* sets one param, as in `models.ex3_mlp.epochs=5`. A trial has one override for each
range, and the params that result are called a *point*.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from digitlab.core.errors import DigitlabError
from digitlab.core.seeds import derive_seed
from digitlab.data.outcome import MIN_PROBABILITY
from digitlab.evaluation.rounding import rounded_between
from digitlab.evaluation.scores import advantage
from digitlab.experiments.engine.sweep_runner import FinishedPoint, Point
from digitlab.experiments.overrides import key_of, parse, tasks_of, with_overrides
from digitlab.experiments.sweep import MOST_EXPERIMENTS, Sweep, choices_of
from digitlab.project.pipeline.params import Params

# Each trial is proposed from the scores of all trials but the latest three, even if those have
# finished. So four can run at once, and the trials are the same on any number of cores.
_TRIALS_AT_ONCE = 4
_RANDOM_TRIALS = 6  # drawn at random before Optuna starts to use the scores
_SIGNIFICANT_DIGITS = 3
_LARGEST_END = 1e300  # of an interval, so that its width cannot overflow
_MARGIN = 1e-6  # a drawn value stays this fraction of a linear interval away from both ends
_WORST_SCORES = {"log_loss": -math.log(MIN_PROBABILITY)}  # for any other metric it is 0
# These keys take a list with a size for each layer. A number drawn for one means a single layer.
_LAYER_SIZES = ".hidden", ".channels"


@dataclass(frozen=True)
class _SearchRange:
    """One argument of a search: its key, and the Optuna distribution of its values."""

    key: str
    distribution: Any

    @classmethod
    def of(cls, argument: str) -> "_SearchRange":
        """Read KEY=a,b or KEY=interval(0,1), which may be wrapped in int() or tag(log,...)."""
        key = argument.partition("=")[0]
        override = parse(argument)
        if not override.is_interval_sweep():
            choices = choices_of(argument)
            if len(choices) > MOST_EXPERIMENTS:
                raise DigitlabError(f"{argument} has too many values. Write it as an interval.")
            return cls(key, CategoricalDistribution(choices))
        interval: Any = override.value()
        if interval.tags - {"log"}:
            raise DigitlabError(f"{argument}: the only tag is log.")
        is_log = "log" in interval.tags
        has_valid_ends = -_LARGEST_END < interval.start < interval.end < _LARGEST_END
        if not has_valid_ends or (is_log and interval.start <= 0):
            raise DigitlabError(f"{argument}: write a lower end, above 0 for log, then a higher.")
        distribution = IntDistribution if isinstance(interval.start, int) else FloatDistribution
        return cls(key, distribution(interval.start, interval.end, log=is_log))

    def extremes(self) -> list[str]:
        """Return the overrides for both ends of an interval, or for all values of a list."""
        if isinstance(self.distribution, CategoricalDistribution):
            return list(self.distribution.choices)
        return [self.override(self.distribution.low), self.override(self.distribution.high)]

    def override(self, value: Any) -> str:
        """Turn a value that Optuna has drawn into KEY=VALUE."""
        if isinstance(value, str):  # the choices of a list are whole overrides already
            return value
        if isinstance(value, float):
            value = self._rounded(value)
        return f"{self.key}=[{value}]" if self.key.endswith(_LAYER_SIZES) else f"{self.key}={value}"

    def _rounded(self, value: float) -> float:
        """Round a drawn value to three significant digits, so that it is easy to read.

        More digits are kept if the rounded value would not lie strictly inside the range.
        """
        low, high = self.distribution.low, self.distribution.high
        margin = 0 if self.distribution.log else (high - low) * _MARGIN
        value = min(max(value, low + margin), high - margin)
        return rounded_between(value, low, high, _SIGNIFICANT_DIGITS)


def search(sweep: Sweep, trials: int) -> list[FinishedPoint]:
    """Run `trials` experiments within the ranges that the sweep's arguments give, and return them.

    The same command always proposes the same trials. So if an interrupted search is run again, it
    finds the experiments that it had finished, and continues after them.
    """
    if trials > MOST_EXPERIMENTS:
        raise DigitlabError(f"--trials: the limit is {MOST_EXPERIMENTS:,}.")
    ranges = [_SearchRange.of(argument) for argument in sweep.arguments]
    _check_extremes(sweep, ranges)
    study = _new_study(sweep.runner.params["seed"])
    distributions = {axis.key: axis.distribution for axis in ranges}
    unscored_trials: deque[Any] = deque()

    def points() -> Iterator[Point]:
        for _ in range(trials):
            trial = study.ask(distributions)
            unscored_trials.append(trial)
            choices = [axis.override(trial.params[axis.key]) for axis in ranges]
            try:
                yield _validation_point(sweep, choices)
            except DigitlabError:
                # These values are invalid together. Run the trial anyway: the stage `validate` will
                # refuse it, and it will count as a failed trial instead of ending the search.
                params = Params(with_overrides(sweep.runner.params, choices))
                yield Point("search", sweep.label(choices), params, notes=[], only=sweep.only)

    all_finished = []
    runs = sweep.runner.run(points(), _TRIALS_AT_ONCE)
    for finished in sweep.with_scores_printed(runs, trials, "search"):
        # A failed trial gets the worst possible score, so that Optuna avoids similar values.
        score = _WORST_SCORES.get(sweep.metric, 0.0) if finished.failure else sweep.score(finished)
        # Optuna maximises, so `advantage` negates the score if the metric is a loss.
        study.tell(unscored_trials.popleft(), advantage(sweep.metric, score))
        all_finished.append(finished)
    return all_finished


def _check_extremes(sweep: Sweep, ranges: list[_SearchRange]) -> None:
    """Check that the ends of every range give valid params, so that a bad range is refused early.

    One range is tried at a time, while every other range stays at its first value.
    """
    if all(len(axis.extremes()) == 1 for axis in ranges):
        raise DigitlabError("--trials needs a range to search, such as 'KEY=interval(0,1)'.")
    first_values = [axis.extremes()[0] for axis in ranges]
    sweep.runner.check(
        _validation_point(sweep, [*first_values[:index], extreme, *first_values[index + 1 :]])
        for index, axis in enumerate(ranges)
        for extreme in axis.extremes()
    )


def _new_study(project_seed: int) -> Any:
    """Return an Optuna study whose proposals depend only on the seed and on the scores."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed = derive_seed(project_seed, "search") % 2**32
    # Nothing that decides the trials is left to a default, which a later Optuna may change.
    sampler = optuna.samplers.TPESampler(
        seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=True, constant_liar=True
    )
    return optuna.create_study(sampler=sampler, direction="maximize")


def _validation_point(sweep: Sweep, choices: list[str]) -> Point:
    """Build a trial's point with validation on, so that the search never sees the test rows."""
    params = sweep.point("search", choices).params
    validation_on = []
    for task in tasks_of(params, sweep.swept_models(params)):
        key = f"tasks.{task}.split.validation"
        if not params.tasks[task].split.validation:
            if key in map(key_of, choices):
                raise DigitlabError(f"{key}: a search always scores validation rows. Leave it out.")
            validation_on.append(f"{key}=true")
    return sweep.point("search", choices + validation_on)
