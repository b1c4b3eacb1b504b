"""Reading the params and results of the workspace, a commit or an experiment."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError, suggest
from digitlab.evaluation.scores import Record
from digitlab.project import outputs
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import models_of, params_of, parse_yaml, read_params
from digitlab.project.programs import git

WORKSPACE = "workspace"


@dataclass(frozen=True)
class Revision:
    name: str
    results: dict[str, tuple[Record, Record]]  # by model: its task's results, and its own
    stale: list[str]  # models whose stored scores are not those of these params, code and data


def experiments_here() -> dict[str, str]:
    """The commits of the experiments that are based on HEAD, by name, oldest first."""
    head = git("rev-parse", "HEAD").strip()
    return _experiments(f"refs/exps/{head[:2]}/{head[2:]}")


def _experiments(prefix: str) -> dict[str, str]:
    listing = git(
        "for-each-ref", "--sort=committerdate", "--format=%(refname) %(objectname)", prefix
    )
    refs = [(ref.split("/", 4), commit) for ref, commit in map(str.split, listing.splitlines())]
    return {parts[4]: commit for parts, commit in refs if len(parts) == 5 and len(parts[2]) == 2}


def read_revisions(names: list[str]) -> list[Revision]:
    """With no names: HEAD, its experiments and the workspace."""
    read_params()
    here = experiments_here()
    known = _experiments("refs/exps") | here
    revisions = []
    for name in dict.fromkeys(names or ["HEAD", *here, WORKSPACE]):
        if name == WORKSPACE:
            revisions.append(_read(name, lambda file: file.read_text() if file.exists() else ""))
            continue
        asked = ["--verify", "--end-of-options", f"{known.get(name, name)}^{{commit}}"]
        if not (commit := git("rev-parse", *asked, check=False).strip()):
            remedy = suggest(name, [WORKSPACE, "HEAD", *known])
            raise DigitlabError(f"there is no experiment or commit {name}. {remedy}")
        revisions.append(_read(name, partial(_committed_text, commit)))
    return revisions


def _committed_text(commit: str, file: Path) -> str:
    return git("show", f"{commit}:./{file.as_posix()}", check=False)


def _read(name: str, text_of: Callable[[Path], str]) -> Revision:
    params = parse_yaml(text_of(paths.PARAMS), f"{name}: {paths.PARAMS}")
    lock = parse_yaml(text_of(paths.LOCK), f"{name}: {paths.LOCK}") or {"stages": {}}
    results, stale = {}, []
    try:
        for task_name in params["tasks"]:
            task = json.loads(text_of(outputs.results_file(task_name)) or '{"models": {}}')
            for model in models_of(params, task_name):
                stored = task["models"].get(model)
                if stored and _is_current(stored, model, params, lock["stages"]):
                    results[model] = task, stored
                else:
                    stale.append(model)
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise DigitlabError(
            f"{name} has no readable params and results ({error!r}). Run `dvc repro` there."
        ) from error
    return Revision(name, results, stale)


def _is_current(stored: Record, model: str, params: Any, stages: Record) -> bool:
    """`dvc exp run -S ... train@model` records new params or a new model beside the old scores."""
    task = params["models"][model]["task"]
    ingest = f"ingest@{params['tasks'][task]['dataset']}"
    chain = [stages[name] for name in (ingest, f"subset@{task}", f"split@{task}", f"train@{model}")]
    made = {out["path"]: out["md5"] for stage in chain for out in stage["outs"]}
    used = [dep for stage in chain for dep in stage["deps"] if dep["path"] in made]
    return bool(
        stored["params"] == params_of(params, model)
        and stored["lock_hash"] == chain[-1]["outs"][0]["md5"]
        and all(dep["md5"] == made[dep["path"]] for dep in used)
    )
