"""Making an experiment the project's setting, and scoring it once on the rows that it sealed."""

from collections.abc import Iterator
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.core.files import replacing
from digitlab.evaluation.scores import HEADLINE
from digitlab.experiments.engine.lab import OVERRIDE, Lab, Point
from digitlab.experiments.engine.opening import open_lab
from digitlab.experiments.overrides import (
    key_of,
    models_reached,
    overrides_between,
    rewritten,
    tasks_of,
    with_overrides,
)
from digitlab.experiments.revisions import commit_of, read_revisions
from digitlab.experiments.sweep import checked_params, reported, results_in, split_of
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import params_of, parse_yaml
from digitlab.project.programs import git


def promote(name: str) -> Iterator[str]:
    """Yield the lines to print. Nothing is written unless all went well."""
    commit = commit_of(name)
    params = _read(commit, paths.PARAMS.name)
    overrides = _overrides_of(commit, params)
    keys = [key_of(override) for override in overrides]
    tuned = [key for key in keys if key.startswith("models")]
    models = models_reached(params, tuned) or models_reached(params, keys)
    if not models:
        raise DigitlabError(f"{name} changes no model's params, so there is nothing to promote.")
    if stale := set(models) & set(read_revisions([name])[0].stale):
        raise DigitlabError(f"{name} has no current score for {min(stale)}. Run it again in full.")
    tasks = tasks_of(params, models)
    sealed = [task for task in tasks if split_of(params, task).validation]
    off = [
        f"tasks.{t}.split.validation=false"
        for t in params["tasks"]
        if t in tasks or f"tasks.{t}.split.validation" in keys
    ]
    kept = [each for each in overrides if not key_of(each).endswith(".split.validation")]

    with open_lab() as lab:
        _check_inputs(lab, name, params, _read(commit, paths.LOCK.name)["stages"], tasks)
        checked_params(lab.params, kept, name)
        scores = list(_sealed_scores(lab, name, params, sealed, models, overrides))

    # The file is read anew: it may have been edited while the sealed rows were scored.
    text = paths.PARAMS.read_bytes()
    before = parse_yaml(text, paths.PARAMS)
    after = checked_params(before, kept, name)
    after = with_overrides(
        after, [each for each in off if split_of(after, each.split(".")[1]).validation]
    )
    with replacing(paths.PARAMS) as draft:
        draft.write_bytes(rewritten(text, after))

    changes = list(overrides_between(before, after))
    yield (
        f"Wrote into {paths.PARAMS}:" if changes else f"{paths.PARAMS} has these settings already."
    )
    yield from (f"  {change}" for change in changes)
    yield from scores
    for task in (task for task in tasks if task not in sealed):
        yield f"No sealed score for {task}: {name} was chosen without validation rows."
    for model in models:
        theirs = params_of(with_overrides(params, off), model)
        others = (
            overrides_between(theirs, params_of(after, model)) if model in after["models"] else []
        )
        if edits := [
            e for e in others if not key_of(e).endswith((".seeds", ".refit", ".validation"))
        ]:
            yield f"Your own edits stay, so {model} is not quite {name}'s: {' '.join(edits)}"
    yield "Next:\n  dvc repro"
    yield f"  git add {paths.PARAMS} {paths.LOCK} metrics plots && git commit -m 'Promote {name}'"


def _read(commit: str, file: str) -> Any:
    return parse_yaml(git("show", f"{commit}:./{file}"), file)


def _overrides_of(commit: str, params: Any) -> list[str]:
    """A sweep's are in its commit message. DVC's own experiments show them by their difference."""
    lines = git("log", "-1", "--format=%b", commit).splitlines()
    listed = [line.removeprefix(OVERRIDE) for line in lines if line.startswith(OVERRIDE)]
    return listed or list(overrides_between(_read(f"{commit}^", paths.PARAMS.name), params))


def _check_inputs(lab: Lab, name: str, params: Any, lock: Any, tasks: list[str]) -> None:
    """The code and data that lead to these tasks' models must be the experiment's."""
    plan = lab.plan(params)
    for stage in sorted(plan.upstream(plan.making(paths.MODELS, tasks)), key=plan.stages.index):
        if paths.VALIDATED.as_posix() in stage.outs:  # it reads all the code, and changes no score
            continue
        then = {dep["path"]: dep["md5"] for dep in lock.get(stage.name, {}).get("deps", [])}
        for path, text in stage.deps.items():
            if (source := plan.sources[path]).files and source.record["md5"] != then.get(text):
                raise DigitlabError(
                    f"{text} has changed since {name} was run, so its scores may no longer hold. "
                    "Run the sweep again, and promote its winner."
                )


def _sealed_scores(
    lab: Lab, name: str, params: Any, tasks: list[str], models: list[str], overrides: list[str]
) -> Iterator[str]:
    """One holdout scores the very rows that were sealed. K folds would mostly score tuning rows."""
    if not tasks:
        return
    unsealing = []
    for task in tasks:
        method = "official" if split_of(params, task).method == "official" else "holdout"
        unsealing.append(f"tasks.{task}.split={{method:{method},repeats:1,validation:false}}")
    point = Point(
        "sealed", f"the sealed rows of {name}", with_overrides(params, unsealing), overrides, tasks
    )
    [finished] = reported(lab.run([point]), 1, "promote")
    if finished.failure:
        raise DigitlabError(finished.failure)
    yield f"On the sealed rows, which had no part in the choice (experiment {finished.name}):"
    for model in models:
        if (task := params["models"][model]["task"]) in tasks:
            result = results_in(finished.commit, task)["models"][model]
            scores = ", ".join(f"{score} {result['scores'][score]:.4f}" for score in HEADLINE)
            low, high = result["interval"]
            yield f"  {model}: {scores} (95% interval {low:.4f}-{high:.4f})"
