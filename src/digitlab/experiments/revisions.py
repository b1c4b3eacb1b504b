"""Reading the params and results of the workspace, a commit or an experiment."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError, suggest, under_key
from digitlab.data.extras import TEST, plain_name, tested_on
from digitlab.evaluation.scores import Record
from digitlab.project import outputs
from digitlab.project.lineage import Lineage, SourceDep
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import Params, require_project
from digitlab.project.pipeline.yaml_parser import parse_yaml
from digitlab.project.programs import git
from digitlab.project.staleness import is_current

WORKSPACE = "workspace"
Reader = Callable[[str | None, Path], bytes]  # a commit's file or the workspace's; empty if absent


@dataclass(frozen=True, eq=False)
class Revision:
    name: str
    commit: str | None  # None for the workspace
    params: Params
    lineage: Lineage
    results: dict[str, tuple[Record, Record]]  # by model or model@dataset: its task's, and its own
    stale: list[str]  # models whose stored scores are not those of these params, code and data

    def sources(self, model: str) -> list[SourceDep]:
        """The code and the raw data behind a model's scores."""
        name = plain_name(model)
        sources = self.lineage.sources(self.lineage.scoring(self.params, name))
        if md5 := self.results[model][1].get("custom_hash"):  # the model uses custom/
            sources.append(SourceDep("validate", paths.CUSTOM.name, md5))
        return sources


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


def commit_of(name: str, known: dict[str, str] | None = None) -> str:
    """Of an experiment, or of anything that git can name."""
    known = _experiments("refs/exps") | experiments_here() if known is None else known
    asked = "--verify", "--end-of-options", f"{name}^{{commit}}"
    if not (commit := known.get(name) or git("rev-parse", *asked, check=False).strip()):
        remedy = suggest(name, [WORKSPACE, "HEAD", *known])
        raise DigitlabError(f"there is no experiment or commit {name}. {remedy}")
    return commit


def read_revisions(names: list[str]) -> list[Revision]:
    """With no names: HEAD, its experiments and the workspace."""
    require_project()
    here = experiments_here()
    known = _experiments("refs/exps") | here
    commits = {
        name: None if name == WORKSPACE else commit_of(name, known)
        for name in names or ["HEAD", *here, WORKSPACE]
    }
    parse = cache(json.loads)  # most tasks are the same in most experiments
    with reading() as read:
        return [_read(name, at, partial(read, at), parse) for name, at in commits.items()]


@contextmanager
def reading() -> Iterator[Reader]:
    """One git process serves any number of files."""
    command, pipe = ["git", "cat-file", "--batch"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as process:

        def read(commit: str | None, file: Path) -> bytes:
            assert process.stdin and process.stdout
            if commit is None:
                return file.read_bytes() if file.exists() else b""
            process.stdin.write(f"{commit}:./{file.as_posix()}\n".encode())
            process.stdin.flush()
            size = process.stdout.readline().split()[-1]  # or the word "missing"
            return process.stdout.read(int(size) + 1)[:-1] if size.isdigit() else b""

        yield read


def _read(
    name: str, commit: str | None, read: Callable[[Path], bytes], parse: Callable[[bytes], Any]
) -> Revision:
    results, stale = {}, []
    with under_key(f"{name}: "):
        lock = Lock.parse(read(paths.LOCK))
    try:
        params, lineage = Params(parse_yaml(read(paths.PARAMS), paths.PARAMS)), Lineage(lock)
        tasks = {task: parse(read(outputs.results_file(task)) or b"{}") for task in params.tasks}
        for model, entry in params.models.items():
            task = tasks[entry.task]
            if not is_current(model, task, params, lineage):
                stale.append(model)
                continue
            results[model] = task, task["models"][model]
            for other, test in task.get(TEST, {}).items():
                results[tested_on(model, other)] = test, test["models"][tested_on(model, other)]
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise DigitlabError(
            f"{name} has no readable params and results ({cause}). Run `dvc repro` there."
        ) from error
    return Revision(name, commit, params, lineage, results, stale)
