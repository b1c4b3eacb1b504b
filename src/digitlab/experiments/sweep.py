"""`digitlab sweep`: turns KEY=V1,V2 arguments into points, and has the sweep engine run them.

An *override* sets one param, as in `models.ex3_mlp.epochs=5`. A *point* is the params with one
override from each argument, and it becomes one DVC experiment. *Sealed* rows are test rows that are
kept out of all tuning, so that `digitlab promote` can give the winner an unbiased final score.
"""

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
from digitlab.experiments.engine.sweep_runner import FinishedPoint, Point, SweepRunner
from digitlab.experiments.overrides import affected_models, key_of, parse, tasks_of, with_overrides
from digitlab.project.dvc_internals import lists_its_values
from digitlab.project.outputs import results_file
from digitlab.project.pipeline.params import Params, WrittenParams
from digitlab.project.programs import git
from digitlab.project.validation import validate_params
from digitlab.training.folds import model_for
from digitlab.training.progress import Progress

MOST_EXPERIMENTS = 1000
# Lines of an experiment's commit message start with these. `promote` reads them back.
OVERRIDE_NOTE = "override: "
SEALED_ROWS_NOTE = "the sealed rows varied with: "
# Matches the keys that can change which rows are sealed. That is every key under `datasets` or
# `tasks`, except a task's also_train and its split's folds, repeats, order and train_size.
_CHANGES_SEALED_ROWS = re.compile(
    r"datasets.*|tasks(?!.*\.(split\.(folds|repeats|order|train_size)|also_train)$).*"
)
_SEEDS_ON_ONE_SPLIT = 3


def checked_params(base: WrittenParams, overrides: list[str], label: str) -> Params:
    """Apply overrides to the params `base`, and check the result. An error starts with `label`."""
    with under_key(f"{label}: "):
        return validate_params(with_overrides(base, overrides))


def choices_of(argument: str) -> list[str]:
    """Expand an argument into one override for each value: "l2=1,2" gives ["l2=1", "l2=2"].

    The grammar is that of `dvc exp run -S`, so KEY=range(1,5) works too.
    """
    override = parse(argument)
    if not override.is_sweep_override():
        return [argument]
    if not lists_its_values(override):
        raise DigitlabError(f"{argument} is no list of values. To search a range, add --trials N.")
    # A range may be huge. One value more than the limit is enough for the caller to refuse it.
    values = list(islice(override.sweep_string_iterator(), MOST_EXPERIMENTS + 1))
    if not values:
        raise DigitlabError(f"{argument} has no values.")
    key = argument.partition("=")[0]
    return [f"{key}={value}" for value in dict.fromkeys(values)]


@dataclass(frozen=True)
class Sweep:
    """One `digitlab sweep` command: its arguments and options, and the engine that runs it."""

    runner: SweepRunner
    arguments: list[str]  # each is KEY=V1,V2
    only: list[str]  # the tasks of --only
    seeds: int | None
    metric: str

    def __post_init__(self) -> None:
        # An argument that starts with ~ removes its key, so it does not count as setting the key.
        keys = [key_of(argument) for argument in self.arguments if not argument.startswith("~")]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise DigitlabError(f"{repeated[0]} is given twice. List its values once: KEY=V1,V2.")
        if self.seeds and any(key.endswith(".seeds") for key in keys):
            raise DigitlabError("--seeds and a `seeds` key both set that number. Give one of them.")

    def run(self) -> list[FinishedPoint]:
        """Run every combination of the values, and print a line as each one finishes."""
        points = self.grid()
        self.runner.check(points)
        return list(self.with_scores_printed(self.runner.run(points), len(points), "sweep"))

    @property
    def varied_keys(self) -> list[str]:
        """The keys that are given several values. If no key is, all the arguments' keys."""
        return self._keys_with_several_values or [key_of(argument) for argument in self.arguments]

    def swept_models(self, params: Params) -> list[str]:
        """Return the models that this sweep is about, which are those that its varied keys affect.

        With --only, just the models of the named tasks are candidates. A sweep over `seed` alone
        affects only the models that draw random numbers. If no candidate is affected, all the
        candidates are returned.
        """
        candidates = self._models_of_chosen_tasks(params) or list(params.models)
        models = [name for name in affected_models(params, self.varied_keys) if name in candidates]
        if self.varied_keys == ["seed"]:
            models = [name for name in models if _is_random(params, name)]
        return models or candidates

    def grid(self) -> list[Point]:
        """Return a point for every combination of the values."""
        axes = [choices_of(argument) for argument in self.arguments]
        size = math.prod(len(axis) for axis in axes)
        if size > MOST_EXPERIMENTS:
            raise DigitlabError(
                f"this grid has {size:,} points or more. The limit is {MOST_EXPERIMENTS:,}. "
                "Search it with --trials N."
            )
        return [self.point("sweep", choices) for choices in product(*axes)]

    def label(self, choices: Sequence[str]) -> str:
        """Return the text by which messages name a point, such as "hidden=[30] epochs=5".

        `choices` are the point's overrides. Only those of the varied keys are shown.
        """
        varied = [choice for choice in choices if key_of(choice) in self.varied_keys]
        return " ".join(_shortened(choice) for choice in varied)

    def point(self, prefix: str, choices: Sequence[str]) -> Point:
        """Build the point that has the overrides `choices`, and check its params.

        The name of its experiment will start with `prefix`. Two kinds of overrides may be added:
        some keep a new `seed` from changing the split, and some fit a model with several seeds.
        """
        label = self.label(choices)
        overrides = list(choices)
        params = checked_params(self.runner.params, overrides, label)
        self._check_only(params, overrides)
        if "seed" in map(key_of, overrides):
            overrides = self._with_splits_unchanged(params, overrides)
        seed_counts = list(self._seed_count_overrides(params))
        if seed_counts or overrides != list(choices):
            params = checked_params(self.runner.params, overrides + seed_counts, label)

        # The notes go into the commit message, from which `promote` copies the overrides into
        # params.yaml. `seed_counts` only makes the scores more precise, so it is left out.
        notes = [OVERRIDE_NOTE + override for override in overrides]
        for key in self._keys_with_several_values:
            if _CHANGES_SEALED_ROWS.fullmatch(key):
                notes.append(SEALED_ROWS_NOTE + key)
        return Point(prefix, label, params, notes, self.only)

    def score(self, finished: FinishedPoint) -> float:
        """Return a finished point's score by the sweep's metric, averaged over the swept models."""
        params = finished.point.params
        models = self.swept_models(params)
        results = {task: results_in(finished.commit, task) for task in tasks_of(params, models)}
        scores = []
        for name in models:
            score = results[params.models[name].task]["models"][name]["scores"][self.metric]
            if score is None:
                raise DigitlabError(
                    f"--metric: {name} has no {self.metric}, as it gives no probabilities. "
                    "Choose another metric."
                )
            scores.append(score)
        return fmean(scores)

    def with_scores_printed(
        self, runs: Iterable[FinishedPoint], count: int, title: str
    ) -> Iterator[FinishedPoint]:
        """Yield each of `count` finished points, after printing a line with its score."""

        def describe(finished: FinishedPoint) -> str:
            several = len(self.swept_models(finished.point.params)) > 1
            name = f"mean {self.metric}" if several else self.metric
            return f"{name} {self.score(finished):.4f}"

        return with_progress(runs, count, title, describe)

    @cached_property
    def _keys_with_several_values(self) -> list[str]:
        return [key_of(text) for text in self.arguments if parse(text).is_sweep_override()]

    def _models_of_chosen_tasks(self, params: Params) -> list[str]:
        """Return the models of the tasks that --only names."""
        return [model.name for task in self.only for model in params.models_of(task)]

    def _check_only(self, params: Params, overrides: list[str]) -> None:
        """Check the option --only, which limits the sweep to some tasks.

        Each named task must exist and have a model. An override is refused if all the models that
        it affects belong to other tasks.
        """
        if not self.only:
            return
        for task in self.only:
            if task not in params.tasks:
                remedy = suggest(task, params.tasks)
                raise DigitlabError(f"--only: there is no task {task}. {remedy}")
            if not params.models_of(task):
                raise DigitlabError(f"--only: {task} has no models. Add one under `models`.")
        for override in overrides:
            tasks = tasks_of(params, affected_models(params, [key_of(override)]))
            if tasks and set(tasks).isdisjoint(self.only):
                raise DigitlabError(f"--only leaves out what {override} would change.")

    def _with_splits_unchanged(self, params: Params, overrides: list[str]) -> list[str]:
        """Adjust overrides that set the top-level `seed`, so that only the training gets that seed.

        By default the top-level seed also decides how each task's rows are split. With a new split,
        a point would be scored on rows that the original split had sealed. So each task that has no
        seed of its own is given the project's original seed.
        """
        if self.only:
            # Give the new seed to the chosen tasks' models instead. The top-level seed then stays
            # as it is, so no split changes and no other task's model has to be retrained.
            models = [
                name for name in self._models_of_chosen_tasks(params) if _is_random(params, name)
            ]
            others = [override for override in overrides if key_of(override) != "seed"]
            return [f"models.{name}.seed={params.seed}" for name in models] + others
        unpinned = [task.name for task in params.tasks.values() if task.written.get("seed") is None]
        return overrides + [f"tasks.{name}.seed={self.runner.params['seed']}" for name in unpinned]

    def _seed_count_overrides(self, params: Params) -> Iterator[str]:
        """Yield `models.<name>.seeds=N` for each swept model that should be fitted several times.

        Only models that draw random numbers get this override. N comes from --seeds. Without that
        option, a model that is scored on a single split gets three seeds, because one fit cannot
        tell a good setting from a lucky seed. That default does not apply if the user sweeps the
        seed, or has set the model's `seeds`.
        """
        keys = {key_of(argument) for argument in self.arguments}
        for name in self.swept_models(params):
            split = params.task_of(name).split
            on_one_split = split.method != "kfold" and split.repeats == 1
            seed_is_swept = "seed" in keys or f"models.{name}.seed" in keys
            user_chose_seeds = seed_is_swept or "seeds" in params.models[name].written
            needs_seeds = self.seeds or (on_one_split and not user_chose_seeds)
            if needs_seeds and _is_random(params, name):
                yield f"models.{name}.seeds={self.seeds or _SEEDS_ON_ONE_SPLIT}"


def results_in(commit: str, task: str) -> Any:
    """Read a task's file of scores, metrics/tasks/<task>.json, from a commit."""
    return json.loads(git("show", f"{commit}:./{results_file(task).as_posix()}"))


def with_progress(
    runs: Iterable[FinishedPoint],
    count: int,
    title: str,
    describe: Callable[[FinishedPoint], str] = lambda _: "recorded",
) -> Iterator[FinishedPoint]:
    """Pass on the `count` finished points in `runs`, and print a line for each as it arrives.

    The line has the point's name and the text that `describe` returns for it. `title` labels the
    progress display.
    """
    skipped_tasks: dict[str, None] = {}  # an ordered set
    with Progress(title, count, "experiments") as progress:
        for index, finished in enumerate(runs):
            outcome = "FAILED" if finished.failure else describe(finished)
            if finished.done_before:
                outcome += ", already done"
            progress.say(f"{index + 1}/{count} {finished.name} ({finished.point.label}) {outcome}")
            progress.update(index, 1)
            skipped_tasks |= dict.fromkeys(finished.skipped_tasks)
            yield finished
        if skipped_tasks:
            names = ", ".join(skipped_tasks)
            progress.say(f"left for `dvc repro`, as they are not up to date: {names}")


def _is_random(params: Params, model: str) -> bool:
    """Return whether fitting this model draws random numbers, so that its seed matters."""
    return model_for(params.models[model].written, seed=0, threshold=None).is_random


def _shortened(override: str) -> str:
    """Turn models.mlp.epochs=5 into epochs=5. A list index keeps its key, as in hidden.1=64."""
    key, equals, value = override.partition("=")
    # Drop any leading +, and everything up to the last dot that no digit follows.
    short_key = re.sub(r"^\+*(.*\.(?=\D))?", "", key)
    return short_key + equals + value
