"""`digitlab promote`: writes an experiment's settings into params.yaml, and gives a final score.

The settings are *overrides*, which are KEY=VALUE texts as `dvc exp run -S` takes them. A sweep
notes each experiment's overrides in its commit message.

The final score is measured on the *sealed* rows. These are a task's test rows, which take no part
in tuning as long as `split.validation` is on.
"""

from collections.abc import Iterator

from digitlab.core.errors import DigitlabError
from digitlab.core.files import replacing
from digitlab.data.extras import plain_name
from digitlab.evaluation.scores import HEADLINE
from digitlab.evaluation.tables import each_model, with_other_tests
from digitlab.experiments.engine.startup import open_runner
from digitlab.experiments.engine.sweep_runner import Point, SweepRunner
from digitlab.experiments.looks import count_looks, describe_looks, record_look, sealed_rows_of
from digitlab.experiments.overrides import (
    affected_models,
    key_of,
    overrides_between,
    tasks_of,
    with_overrides,
)
from digitlab.experiments.params_text import rewrite_params
from digitlab.experiments.revisions import Revision, commit_of, read_revisions
from digitlab.experiments.sweep import (
    OVERRIDE_NOTE,
    SEALED_ROWS_NOTE,
    checked_params,
    results_in,
    with_progress,
)
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params, WrittenParams
from digitlab.project.pipeline.yaml_parser import parse_yaml
from digitlab.project.programs import git
from digitlab.project.staleness import changed_sources

# These keys say how a model is measured, so a difference in them is not reported as a user's edit.
_MEASUREMENT_KEYS = ".seeds", ".refit", ".validation"


def promote(name: str) -> Iterator[str]:
    """Promote the experiment `name`, and yield the lines to print.

    params.yaml is changed last, so it stays as it is if anything before that fails.
    """
    [revision] = read_revisions([name])
    commit, params = commit_of(name), revision.params
    overrides = _notes_in(commit, OVERRIDE_NOTE)
    if not overrides:  # `dvc exp run` notes no overrides, so compare with the parent commit
        overrides = list(overrides_between(_params_in(f"{commit}^"), params))
    models = _promoted_models(revision, overrides)
    tasks = tasks_of(params, models)
    unsealed = {task: why for task in tasks if (why := _why_not_sealed(commit, params, task))}
    # Validation was on only for the tuning, so that setting is not promoted.
    overrides = [text for text in overrides if not key_of(text).endswith(".split.validation")]

    _require_unchanged_sources(revision, models)
    with open_runner() as runner:
        checked_params(runner.params, overrides, name)  # fail early if params.yaml cannot take them
        sealed = [model for model in models if params.models[model].task not in unsealed]
        scores = list(_score_sealed_rows(runner, revision, sealed, overrides)) if sealed else []

    before, after = _write_params(name, overrides, tasks)
    changes = [f"  {change}" for change in overrides_between(before, after)]
    yield f"Wrote into {paths.PARAMS}:" if changes else f"{paths.PARAMS} has these settings."
    yield from changes + scores
    yield from (f"No sealed score for {task}: {why}." for task, why in unsealed.items())
    for model in (model for model in models if model in after.models):
        differences = overrides_between(params.affecting(model), after.affecting(model))
        if edits := [text for text in differences if not key_of(text).endswith(_MEASUREMENT_KEYS)]:
            yield f"Your own edits stay, so {model} is not quite {name}'s: {' '.join(edits)}"
    yield "Now train it, and commit:\n  dvc repro"
    yield f"  git add {paths.PARAMS} {paths.LOCK} metrics plots && git commit"


def _promoted_models(revision: Revision, overrides: list[str]) -> list[str]:
    """Return the models that are being promoted, which are those that the overrides change.

    If some overrides have keys under `models`, only those overrides count. Otherwise the result is
    every model that a changed task, dataset or seed affects.
    """
    name, params = revision.name, revision.params
    keys = [key_of(override) for override in overrides]
    model_keys = [key for key in keys if key.startswith("models")]
    models = affected_models(params, model_keys) or affected_models(params, keys)
    if not models:
        raise DigitlabError(f"{name} changes no model's params, so there is nothing to promote.")
    if stale := set(models) & set(revision.stale):
        raise DigitlabError(f"{name} has no current score for {min(stale)}. Run it again in full.")
    return models


def _params_in(commit: str) -> WrittenParams:
    """Read params.yaml as it is in a commit."""
    return dict(parse_yaml(git("show", f"{commit}:./{paths.PARAMS}"), paths.PARAMS))


def _notes_in(commit: str, prefix: str) -> list[str]:
    """Return the lines of a commit's message that start with `prefix`, without that prefix."""
    lines = git("log", "-1", "--format=%b", commit).splitlines()
    return [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]


def _why_not_sealed(commit: str, params: Params, task: str) -> str | None:
    """Return why the task's test rows may have influenced the tuning, or None if they have not."""
    if not params.tasks[task].split.validation:
        return "the choice was made without validation rows"
    for key in _notes_in(commit, SEALED_ROWS_NOTE):
        if task in tasks_of(params, affected_models(params, [key])):
            return f"the sweep varied {key}, so its other points may have seen the sealed rows"
    return None


def _write_params(
    name: str, overrides: list[str], tasks: list[str]
) -> tuple[WrittenParams, Params]:
    """Write the overrides into params.yaml, and turn `split.validation` off for `tasks`.

    Return the params before and after the change. `name` is the experiment's, for error messages.
    The file is read afresh, because the user may have edited it while the final scoring ran.
    """
    text = paths.PARAMS.read_bytes()
    before = parse_yaml(text, paths.PARAMS)
    after = checked_params(before, overrides, name)
    validation_off = [
        f"tasks.{task}.split.validation=false"
        for task in tasks
        if task in after.tasks and after.tasks[task].split.validation
    ]
    after = checked_params(after, validation_off, name)
    with replacing(paths.PARAMS) as draft:
        draft.write_bytes(rewrite_params(text, after))
    return before, after


def _require_unchanged_sources(revision: Revision, models: list[str]) -> None:
    """Raise an error if the code or data behind these models has changed since the experiment."""
    sources = [source for model in models for source in revision.source_deps(model)]
    if changes := changed_sources(sources):
        raise DigitlabError(
            f"{changes[0].path} has changed since {revision.name} was run, so its scores may no "
            "longer hold. Run the sweep again, and promote its winner."
        )


def _score_sealed_rows(
    runner: SweepRunner, revision: Revision, models: list[str], overrides: list[str]
) -> Iterator[str]:
    """Score the models on their sealed rows in a new experiment, and yield the lines to print.

    Each task is switched to a single train/test split without validation, whose test rows are
    exactly the sealed rows. K-fold cross-validation would not do, because it scores every row,
    including the rows that were used for tuning.
    """
    name, params = revision.name, revision.params
    tasks = tasks_of(params, models)
    test_splits = []
    for task in tasks:
        method = "official" if params.tasks[task].split.method == "official" else "holdout"
        test_splits.append(f"tasks.{task}.split={{method:{method},repeats:1,validation:false}}")
    notes = [OVERRIDE_NOTE + override for override in overrides]
    point = Point("sealed", name, Params(with_overrides(params, test_splits)), notes, only=tasks)
    [finished] = with_progress(runner.run([point]), 1, "promote")
    if finished.failure:
        raise DigitlabError(finished.failure)

    # Keep count of how often these rows have been scored, since repeated use biases the score.
    sealed_sets = {sealed_rows_of(revision.results[model].task) for model in models}
    for sealed_rows in sealed_sets:
        record_look(sealed_rows, finished.name, finished.commit)
    yield f"On the sealed rows, as the experiment {finished.name}:"
    results = with_other_tests({task: results_in(finished.commit, task) for task in tasks})
    for names, _, result in each_model(results):
        if plain_name(names["model"]) in models:
            scores = ", ".join(f"{score} {result['scores'][score]:.4f}" for score in HEADLINE)
            low, high = result["interval"]
            yield f"  {names['model']}: {scores} ({low:.4f}-{high:.4f})"
    looks = max(count_looks(sealed_rows) for sealed_rows in sealed_sets)
    if looks > 1:
        yield describe_looks(looks)
