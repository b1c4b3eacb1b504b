"""Searching ranges of params: Optuna proposes each trial from the validation scores so far."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from digitlab.core.errors import DigitlabError
from digitlab.core.seeds import derive_seed
from digitlab.data.outcome import LEAST_PROBABILITY
from digitlab.evaluation.scores import advantage
from digitlab.experiments.engine.sweep_runner import Finished, Point
from digitlab.experiments.overrides import key_of, parsed, tasks_of, with_overrides
from digitlab.experiments.sweep import MOST_EXPERIMENTS, Sweep, choices_of
from digitlab.project.pipeline.params import Params

# A trial is proposed from all but the latest three, whether or not those have finished. So four
# can run at once, and the trials are the same on any number of cores.
_AT_ONCE = 4
_RANDOM_TRIALS = 6
_DIGITS = 3
_WORST = {"log_loss": -math.log(LEAST_PROBABILITY)}  # of any other metric it is 0
_LISTS = ".hidden", ".channels"  # a range of these is of one layer's size


@dataclass(frozen=True)
class _Axis:
    key: str
    distribution: Any

    @classmethod
    def of(cls, argument: str) -> "_Axis":
        key, override = argument.partition("=")[0], parsed(argument)
        if not override.is_interval_sweep():
            if len(choices := choices_of(argument)) > MOST_EXPERIMENTS:
                raise DigitlabError(f"{argument} has too many values. Write it as an interval.")
            return cls(key, CategoricalDistribution(choices))
        span: Any = override.value()
        if span.tags - {"log"}:
            raise DigitlabError(f"{argument}: the only tag is log.")
        if not -1e300 < span.start < span.end < 1e300 or (span.tags and span.start <= 0):
            raise DigitlabError(f"{argument}: write a lower end, above 0 for log, then a higher.")
        kind = IntDistribution if isinstance(span.start, int) else FloatDistribution
        return cls(key, kind(span.start, span.end, log=bool(span.tags)))

    def extremes(self) -> list[str]:
        if isinstance(self.distribution, CategoricalDistribution):
            return list(self.distribution.choices)
        return [self.override(self.distribution.low), self.override(self.distribution.high)]

    def override(self, value: Any) -> str:
        """A float is cut to the digits that a person would write, and stays inside the range."""
        if isinstance(value, str):
            return value
        if isinstance(value, float):
            low, high = self.distribution.low, self.distribution.high
            margin = (high - low) * 1e-6 if not self.distribution.log else 0
            inside = min(max(value, low + margin), high - margin)
            shorter = (float(f"{inside:.{digits}g}") for digits in range(_DIGITS, 18))
            value = next((each for each in shorter if low < each < high), inside)
        return f"{self.key}=[{value}]" if self.key.endswith(_LISTS) else f"{self.key}={value}"


def search(sweep: Sweep, trials: int) -> list[Finished]:
    """The same command proposes the same trials, so it finds those that are done and goes on."""
    if trials > MOST_EXPERIMENTS:
        raise DigitlabError(f"--trials: the limit is {MOST_EXPERIMENTS:,}.")
    axes = [_Axis.of(argument) for argument in sweep.arguments]
    if all(len(axis.extremes()) == 1 for axis in axes):
        raise DigitlabError("--trials needs a range to search, such as 'KEY=interval(0,1)'.")
    usual = [axis.extremes()[0] for axis in axes]
    sweep.runner.check(
        _point(sweep, [*usual[:index], extreme, *usual[index + 1 :]])
        for index, axis in enumerate(axes)
        for extreme in axis.extremes()
    )

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed = derive_seed(sweep.runner.params["seed"], "search") % 2**32
    # Nothing that decides the trials is left to a default, which a later Optuna may change.
    sampler = optuna.samplers.TPESampler(
        seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=True, constant_liar=True
    )
    study = optuna.create_study(sampler=sampler, direction="maximize")
    asked: deque[Any] = deque()

    def points() -> Iterator[Point]:
        for _ in range(trials):
            asked.append(trial := study.ask({axis.key: axis.distribution for axis in axes}))
            choices = [axis.override(trial.params[axis.key]) for axis in axes]
            try:
                yield _point(sweep, choices)
            except DigitlabError:  # values that do not go together: its first stage will fail
                params = Params(with_overrides(sweep.runner.params, choices))
                yield Point("search", sweep.label(choices), params, [], sweep.only)

    finished = []
    for each in sweep.reported(sweep.runner.run(points(), _AT_ONCE), trials, "search"):
        # A fit that fails, as one that diverges does, marks its region as bad.
        score = _WORST.get(sweep.metric, 0.0) if each.failure else sweep.score(each)
        study.tell(asked.popleft(), advantage(sweep.metric, score))
        finished.append(each)
    return finished


def _point(sweep: Sweep, choices: list[str]) -> Point:
    """With the test rows sealed: a search that saw them would be fitted to them."""
    params = sweep.point("search", choices).params
    sealing = []
    for task in tasks_of(params, sweep.models(params)):
        key = f"tasks.{task}.split.validation"
        if not params.tasks[task].split.validation:
            if key in map(key_of, choices):
                raise DigitlabError(f"{key}: a search always scores validation rows. Leave it out.")
            sealing.append(f"{key}=true")
    return sweep.point("search", choices + sealing)
