"""Turning KEY=V1,V2 arguments into experiments, and running them."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from statistics import fmean
from typing import Any

from digitlab.core.errors import DigitlabError, suggest, under_key
from digitlab.experiments.engine.sweep_runner import Finished, Point, SweepRunner
from digitlab.experiments.overrides import key_of, models_reached, parsed, tasks_of, with_overrides
from digitlab.project.dvc_internals import lists_its_values
from digitlab.project.outputs import results_file
from digitlab.project.pipeline.params import Params, Written
from digitlab.project.programs import git
from digitlab.project.validation import validate_params
from digitlab.training.folds import model_for
from digitlab.training.progress import Progress

MOST_EXPERIMENTS = 1000
OVERRIDE, MOVED_ROWS = "override: ", "the sealed rows varied with: "  # in a commit message
_MOVES_ROWS = re.compile(
    r"datasets.*|tasks(?!.*\.(split\.(folds|repeats|order|train_size)|also_train)$).*"
)
_SEEDS_ON_ONE_SPLIT = 3


def checked_params(base: Written, overrides: list[str], label: str) -> Params:
    with under_key(f"{label}: "):
        return validate_params(with_overrides(base, overrides))


def choices_of(argument: str) -> list[str]:
    """One override for each value, by DVC's own grammar: a,b or [1],[1,2] or range(1,5)."""
    override = parsed(argument)
    if not override.is_sweep_override():
        return [argument]
    if not lists_its_values(override):
        raise DigitlabError(f"{argument} is no list of values. To search a range, add --trials N.")
    values = list(islice(override.sweep_string_iterator(), MOST_EXPERIMENTS + 1))
    if not values:
        raise DigitlabError(f"{argument} has no values.")
    return [f"{argument.partition('=')[0]}={value}" for value in dict.fromkeys(values)]


@dataclass(frozen=True)
class Sweep:
    runner: SweepRunner
    arguments: list[str]
    only: list[str]
    seeds: int | None
    metric: str

    def __post_init__(self) -> None:
        keys = [key_of(argument) for argument in self.arguments if argument[:1] != "~"]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise DigitlabError(f"{twice[0]} is given twice. List its values once: KEY=V1,V2.")
        if self.seeds and any(key.endswith(".seeds") for key in keys):
            raise DigitlabError("--seeds and a `seeds` key both set that number. Give one of them.")

    @cached_property
    def _several(self) -> list[str]:
        return [key_of(each) for each in self.arguments if parsed(each).is_sweep_override()]

    @property
    def varied(self) -> list[str]:
        """The keys that have several values, or all if none has."""
        return self._several or [key_of(argument) for argument in self.arguments]

    def models(self, params: Params) -> list[str]:
        """The models that this sweep is about."""
        named = self._models_of_only(params) or list(params.models)
        reached = [name for name in models_reached(params, self.varied) if name in named]
        if self.varied == ["seed"]:
            reached = [name for name in reached if _is_random(params, name)]
        return reached or named

    def _models_of_only(self, params: Params) -> list[str]:
        return [model.name for task in self.only for model in params.models_of(task)]

    def grid(self) -> list[Point]:
        """Every combination of the values."""
        axes = [choices_of(argument) for argument in self.arguments]
        if (size := math.prod(map(len, axes))) > MOST_EXPERIMENTS:
            raise DigitlabError(
                f"this grid has {size:,} points or more. The limit is {MOST_EXPERIMENTS:,}. "
                "Search it with --trials N."
            )
        return [self.point("sweep", choices) for choices in product(*axes)]

    def label(self, choices: Sequence[str]) -> str:
        return " ".join(_short(each) for each in choices if key_of(each) in self.varied)

    def point(self, prefix: str, choices: Sequence[str]) -> Point:
        label, overrides = self.label(choices), list(choices)
        params = checked_params(self.runner.params, overrides, label)
        self._check_only(params, overrides)
        if "seed" in map(key_of, overrides):
            overrides = self._with_rows_pinned(params, overrides)
        measuring = list(self._repeated(params))
        if measuring or overrides != list(choices):
            params = checked_params(self.runner.params, overrides + measuring, label)
        notes = [OVERRIDE + override for override in overrides]
        notes += [MOVED_ROWS + key for key in self._several if _MOVES_ROWS.fullmatch(key)]
        return Point(prefix, label, params, notes, self.only)

    def _check_only(self, params: Params, overrides: list[str]) -> None:
        for task in self.only:
            if task not in params.tasks:
                remedy = suggest(task, params.tasks)
                raise DigitlabError(f"--only: there is no task {task}. {remedy}")
            if not params.models_of(task):
                raise DigitlabError(f"--only: {task} has no models. Add one under `models`.")
        for override in overrides if self.only else []:
            tasks = tasks_of(params, models_reached(params, [key_of(override)]))
            if tasks and not set(tasks) & set(self.only):
                raise DigitlabError(f"--only leaves out what {override} would change.")

    def _with_rows_pinned(self, params: Params, overrides: list[str]) -> list[str]:
        """Another seed is to change the fits, never the rows: it would score sealed ones."""
        others = [override for override in overrides if key_of(override) != "seed"]
        if self.only:
            random = [name for name in self._models_of_only(params) if _is_random(params, name)]
            return [f"models.{name}.seed={params.seed}" for name in random] + others
        loose = [task.name for task in params.tasks.values() if task.written.get("seed") is None]
        return overrides + [f"tasks.{name}.seed={self.runner.params['seed']}" for name in loose]

    def _repeated(self, params: Params) -> Iterator[str]:
        """One fit of a random learner on one split cannot tell a setting from a lucky seed."""
        keys = {key_of(argument) for argument in self.arguments}
        for name in self.models(params):
            settings, split = params.models[name].written, params.task_of(name).split
            chosen = "seeds" in settings or keys & {"seed", f"models.{name}.seed"}
            by_default = split.method != "kfold" and split.repeats == 1 and not chosen
            if (self.seeds or by_default) and _is_random(params, name):
                yield f"models.{name}.seeds={self.seeds or _SEEDS_ON_ONE_SPLIT}"

    def score(self, finished: Finished) -> float:
        """The metric of the swept model, or its mean over several."""
        params = finished.point.params
        models = self.models(params)
        results = {task: results_in(finished.commit, task) for task in tasks_of(params, models)}
        scores = {n: results[params.models[n].task]["models"][n]["scores"] for n in models}
        if lacking := [name for name in models if scores[name][self.metric] is None]:
            raise DigitlabError(
                f"--metric: {lacking[0]} has no {self.metric}, as it gives no probabilities. "
                "Choose another metric."
            )
        return fmean(each[self.metric] for each in scores.values())

    def reported(self, runs: Iterable[Finished], count: int, title: str) -> Iterator[Finished]:
        def score(finished: Finished) -> str:
            mean = "mean " * (len(self.models(finished.point.params)) > 1)
            return f"{mean}{self.metric} {self.score(finished):.4f}"

        return reported(runs, count, title, score)

    def run(self) -> list[Finished]:
        self.runner.check(points := self.grid())
        return list(self.reported(self.runner.run(points), len(points), "sweep"))


def results_in(commit: str, task: str) -> Any:
    return json.loads(git("show", f"{commit}:./{results_file(task).as_posix()}"))


def reported(
    runs: Iterable[Finished],
    count: int,
    title: str,
    outcome_of: Callable[[Finished], str] = lambda _: "recorded",
) -> Iterator[Finished]:
    """Pass them on, with a line of progress for each."""
    left_out: dict[str, None] = {}
    with Progress(title, count, "experiments") as progress:
        for index, each in enumerate(runs):
            outcome = "FAILED" if each.failure else outcome_of(each)
            outcome += ", already done" * each.done_before
            progress.say(f"{index + 1}/{count} {each.name} ({each.point.label}) {outcome}")
            progress.update(index, 1)
            left_out |= dict.fromkeys(each.left_out)
            yield each
        if left_out:
            progress.say(f"left for `dvc repro`, as they are not up to date: {', '.join(left_out)}")


def _is_random(params: Params, model: str) -> bool:
    return model_for(params.models[model].written, 0, None).is_random


def _short(override: str) -> str:
    key, equals, value = override.partition("=")
    return re.sub(r"^\+*(.*\.(?=\D))?", "", key) + equals + value
