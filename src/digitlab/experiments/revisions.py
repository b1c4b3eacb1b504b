"""Reads the params and stored scores of a *revision*: an experiment, a commit or the workspace.

The commands `compare`, `diff` and `promote` all start from here, and so do the DataFrames of
`digitlab.results`. The scores are committed files, so reading them needs git but not DVC.
"""

import json
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from digitlab.core.errors import DigitlabError, suggest, under_key
from digitlab.data.extras import TEST, plain_name, tested_on
from digitlab.evaluation.scores import Record
from digitlab.project import outputs
from digitlab.project.lineage import Lineage, SourceDep
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.yaml_parser import parse_yaml
from digitlab.project.programs import experiment_refs, git
from digitlab.project.staleness import scores_are_current

WORKSPACE = "workspace"
# Returns a file's bytes in a commit, or in the workspace if that is None. A missing file gives b"".
FileReader = Callable[[str | None, Path], bytes]


class StoredResults(NamedTuple):
    """One model's results, as metrics/tasks/<task>.json holds them."""

    task: Record  # what is stored about the rows that it was scored on, such as their classes
    model: Record  # the model's own entry in `task`, with its scores and params


@dataclass(frozen=True, eq=False)
class Revision:
    """The params and the up-to-date results of an experiment, a commit or the workspace."""

    name: str
    commit: str | None  # None for the workspace
    params: Params
    lineage: Lineage
    results: dict[str, StoredResults]  # by model, or by model@dataset for a dataset of also_test
    stale: list[str]  # the models whose scores are missing or out of date

    def source_deps(self, model: str) -> list[SourceDep]:
        """Return the code and the raw data that a model's scores were made from."""
        stages = self.lineage.stages_behind_scores(self.params, plain_name(model))
        sources = self.lineage.source_deps(stages)
        if md5 := self.results[model].model.get("custom_hash"):  # the model uses custom/
            sources.append(SourceDep("validate", paths.CUSTOM.name, md5))
        return sources


def read_revisions(names: list[str]) -> list[Revision]:
    """Read the named revisions. With no names, read HEAD, its experiments and the workspace."""
    paths.require_project()
    of_head = _experiments_of_head()
    experiments = _experiments_under("refs/exps") | of_head
    commits = {
        name: None if name == WORKSPACE else _commit_of(name, experiments)
        for name in names or ["HEAD", *of_head, WORKSPACE]
    }
    parse_json = cache(json.loads)  # most tasks' results are the same in most experiments
    with file_reader() as read:
        return [
            _read_revision(name, commit, partial(read, commit), parse_json)
            for name, commit in commits.items()
        ]


def commit_of(name: str) -> str:
    """Return the commit of an experiment, or of anything else that git can name."""
    return _commit_of(name, _experiments_under("refs/exps") | _experiments_of_head())


@contextmanager
def file_reader() -> Iterator[FileReader]:
    """Yield a function `read(commit, file)`, which returns the file's bytes in that commit.

    If `commit` is None, the file is read from the workspace. A missing file gives b"". One git
    process serves all the calls, which is faster than starting git for each file.
    """
    command = ["git", "cat-file", "--batch"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def read(commit: str | None, file: Path) -> bytes:
            assert process.stdin and process.stdout
            if commit is None:
                return file.read_bytes() if file.exists() else b""
            process.stdin.write(f"{commit}:./{file.as_posix()}\n".encode())
            process.stdin.flush()
            # Git's first line ends with the file's size, or with the word "missing".
            size = process.stdout.readline().split()[-1]
            if not size.isdigit():
                return b""
            return process.stdout.read(int(size) + 1)[:-1]  # git adds a newline

        yield read


def _experiments_of_head() -> dict[str, str]:
    """Map the name of each experiment that is based on HEAD to its commit."""
    return _experiments_under(experiment_refs(git("rev-parse", "HEAD").strip()))


def _experiments_under(refs: str) -> dict[str, str]:
    """Map the name of each experiment in this folder of git refs to its commit, oldest first."""
    listing = git("for-each-ref", "--sort=committerdate", "--format=%(refname) %(objectname)", refs)
    experiments = {}
    for line in listing.splitlines():
        ref, commit = line.split()
        # An experiment's ref is refs/exps/<2 hex digits>/<rest of the base commit's hash>/<name>.
        # DVC also keeps its queue under refs/exps, but those refs do not have this form.
        if match := re.fullmatch(r"refs/exps/[^/]{2}/[^/]+/(.+)", ref):
            experiments[match[1]] = commit
    return experiments


def _commit_of(name: str, experiments: dict[str, str]) -> str:
    """Return the commit that `name` stands for.

    The name is looked up in `experiments` first, and then among git's branches, tags and commits.
    """
    arguments = "--verify", "--end-of-options", f"{name}^{{commit}}"
    commit = experiments.get(name) or git("rev-parse", *arguments, check=False).strip()
    if not commit:
        remedy = suggest(name, [WORKSPACE, "HEAD", *experiments])
        raise DigitlabError(f"there is no experiment or commit {name}. {remedy}")
    return commit


def _read_revision(
    name: str, commit: str | None, read: Callable[[Path], bytes], parse_json: Callable[[bytes], Any]
) -> Revision:
    """Build a `Revision` from its params.yaml, its dvc.lock and its files of scores.

    `read` returns the bytes of a file in this revision, and `parse_json` is a caching `json.loads`.
    A model whose scores are missing or out of date is listed in `stale` instead of `results`.
    """
    results, stale = {}, []
    with under_key(f"{name}: "):
        lock = Lock.parse(read(paths.LOCK))
    try:
        params = Params(parse_yaml(read(paths.PARAMS), paths.PARAMS))
        lineage = Lineage(lock)
        tasks = {
            task: parse_json(read(outputs.results_file(task)) or b"{}") for task in params.tasks
        }
        for model, entry in params.models.items():
            task = tasks[entry.task]
            if not scores_are_current(model, task, params, lineage):
                stale.append(model)
                continue
            results[model] = StoredResults(task, task["models"][model])
            for dataset, extra_test in task.get(TEST, {}).items():
                key = tested_on(model, dataset)
                results[key] = StoredResults(extra_test, extra_test["models"][key])
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise DigitlabError(
            f"{name} has no readable params and results ({cause}). Run `dvc repro` there."
        ) from error
    return Revision(name, commit, params, lineage, results, stale)
