"""Making an experiment the project's setting, and scoring it once on the rows that it sealed."""

from collections.abc import Iterator

from digitlab.core.errors import DigitlabError
from digitlab.core.files import replacing
from digitlab.data.extras import plain_name
from digitlab.evaluation.scores import HEADLINE
from digitlab.evaluation.tables import each_model, with_other_tests
from digitlab.experiments.engine.opening import open_runner
from digitlab.experiments.engine.sweep_runner import Point, SweepRunner
from digitlab.experiments.looks import count_looks, describe_looks, record_look, sealed_rows_of
from digitlab.experiments.overrides import (
    key_of,
    models_reached,
    overrides_between,
    tasks_of,
    with_overrides,
)
from digitlab.experiments.params_text import rewritten
from digitlab.experiments.revisions import Revision, commit_of, read_revisions
from digitlab.experiments.sweep import (
    MOVED_ROWS,
    OVERRIDE,
    checked_params,
    reported,
    results_in,
)
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params, Written
from digitlab.project.pipeline.yaml_parser import parse_yaml
from digitlab.project.programs import git
from digitlab.project.staleness import changed_sources

_OF_THE_MEASUREMENT = ".seeds", ".refit", ".validation"


def promote(name: str) -> Iterator[str]:
    """Yield the lines to print. Nothing is written unless all went well."""
    [revision], commit = read_revisions([name]), commit_of(name)
    params, overrides = revision.params, _noted(commit, OVERRIDE)
    if not overrides:  # DVC made it
        overrides = list(overrides_between(_params_in(f"{commit}^"), params))
    keys = [key_of(override) for override in overrides]
    tuned = [key for key in keys if key.startswith("models")]
    if not (models := models_reached(params, tuned) or models_reached(params, keys)):
        raise DigitlabError(f"{name} changes no model's params, so there is nothing to promote.")
    if stale := set(models) & set(revision.stale):
        raise DigitlabError(f"{name} has no current score for {min(stale)}. Run it again in full.")

    tasks = tasks_of(params, models)
    unsealed = {task: why for task in tasks if (why := _not_sealed(commit, params, task))}
    overrides = [each for each in overrides if not key_of(each).endswith(".split.validation")]
    _check_sources(revision, models)
    with open_runner() as runner:
        checked_params(runner.params, overrides, name)
        sealed = [model for model in models if params.models[model].task not in unsealed]
        scores = list(_sealed_scores(runner, revision, sealed, overrides)) if sealed else []

    before, after = _write(name, overrides, tasks)
    changes = [f"  {change}" for change in overrides_between(before, after)]
    yield f"Wrote into {paths.PARAMS}:" if changes else f"{paths.PARAMS} has these settings."
    yield from changes + scores
    yield from (f"No sealed score for {task}: {why}." for task, why in unsealed.items())
    for model in (model for model in models if model in after.models):
        others = overrides_between(params.behind(model), after.behind(model))
        if edits := [each for each in others if not key_of(each).endswith(_OF_THE_MEASUREMENT)]:
            yield f"Your own edits stay, so {model} is not quite {name}'s: {' '.join(edits)}"
    yield "Now train it, and commit:\n  dvc repro"
    yield f"  git add {paths.PARAMS} {paths.LOCK} metrics plots && git commit"


def _params_in(commit: str) -> Written:
    return dict(parse_yaml(git("show", f"{commit}:./{paths.PARAMS}"), paths.PARAMS))


def _noted(commit: str, start: str) -> list[str]:
    lines = git("log", "-1", "--format=%b", commit).splitlines()
    return [line.removeprefix(start) for line in lines if line.startswith(start)]


def _not_sealed(commit: str, params: Params, task: str) -> str | None:
    """Why this task's test rows may have had a part in the choice."""
    if not params.tasks[task].split.validation:
        return "the choice was made without validation rows"
    for key in _noted(commit, MOVED_ROWS):
        if task in tasks_of(params, models_reached(params, [key])):
            return f"the sweep varied {key}, so its other points may have seen the sealed rows"
    return None


def _write(name: str, overrides: list[str], tasks: list[str]) -> tuple[Written, Params]:
    """The params before and after. The file is read anew: it may have been edited meanwhile."""
    before = parse_yaml(text := paths.PARAMS.read_bytes(), paths.PARAMS)
    after = checked_params(before, overrides, name)
    sealing = [task for task in tasks if task in after.tasks and after.tasks[task].split.validation]
    after = checked_params(after, [f"tasks.{t}.split.validation=false" for t in sealing], name)
    with replacing(paths.PARAMS) as draft:
        draft.write_bytes(rewritten(text, after))
    return before, after


def _check_sources(revision: Revision, models: list[str]) -> None:
    """The code and data that lead to these models' scores must be the experiment's."""
    if changes := changed_sources(each for model in models for each in revision.sources(model)):
        raise DigitlabError(
            f"{changes[0].path} has changed since {revision.name} was run, so its scores may no "
            "longer hold. Run the sweep again, and promote its winner."
        )


def _sealed_scores(
    runner: SweepRunner, revision: Revision, models: list[str], overrides: list[str]
) -> Iterator[str]:
    """One holdout scores the very rows that were sealed. K folds would mostly score tuning rows."""
    name, params = revision.name, revision.params
    tasks, unsealing = tasks_of(params, models), []
    for task in tasks:
        method = "official" if params.tasks[task].split.method == "official" else "holdout"
        unsealing.append(f"tasks.{task}.split={{method:{method},repeats:1,validation:false}}")
    notes = [OVERRIDE + override for override in overrides]
    point = Point("sealed", name, Params(with_overrides(params, unsealing)), notes, tasks)
    [finished] = reported(runner.run([point]), 1, "promote")
    if finished.failure:
        raise DigitlabError(finished.failure)
    sealed_sets = {sealed_rows_of(revision.results[model][0]) for model in models}
    for sealed_rows in sealed_sets:
        record_look(sealed_rows, finished.name, finished.commit)
    yield f"On the sealed rows, as the experiment {finished.name}:"
    results = with_other_tests({task: results_in(finished.commit, task) for task in tasks})
    for names, _, result in each_model(results):
        if plain_name(names["model"]) in models:
            scores = ", ".join(f"{score} {result['scores'][score]:.4f}" for score in HEADLINE)
            low, high = result["interval"]
            yield f"  {names['model']}: {scores} ({low:.4f}-{high:.4f})"
    if (looks := max(map(count_looks, sealed_sets))) > 1:
        yield describe_looks(looks)
