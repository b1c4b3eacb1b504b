"""Reading the params and results of the workspace, a commit or an experiment."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError, suggest
from digitlab.data.extras import TEST, plain_name, tested_on
from digitlab.evaluation.scores import Record
from digitlab.experiments.lineage import Lock
from digitlab.project import outputs
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import params_of, parse_yaml, read_params
from digitlab.project.programs import git

WORKSPACE = "workspace"
Reader = Callable[[str | None, Path], bytes]  # a commit's file or the workspace's; empty if absent


@dataclass(frozen=True, eq=False)
class Revision:
    name: str
    commit: str | None  # None for the workspace
    params: Any
    lock: Lock
    results: dict[str, tuple[Record, Record]]  # by model or model@dataset: its task's, and its own
    stale: list[str]  # models whose stored scores are not those of these params, code and data

    def inputs(self, model: str) -> dict[str, str]:
        """The hashes of the code and the raw data behind a model's scores, by path."""
        return self.lock.inputs(self.params, plain_name(model))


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
    read_params()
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


def _is_for(stored: Record, params: Any) -> bool:
    """1 and 1.0 are two settings, but not to the pipeline of version 0.1, which has no `seeds`."""
    both = stored["params"], json.loads(json.dumps(params))
    if "seeds" in stored:
        both = json.dumps(both[0], sort_keys=True), json.dumps(both[1], sort_keys=True)
    return bool(both[0] == both[1])


def _read(
    name: str, commit: str | None, read: Callable[[Path], bytes], parse: Callable[[bytes], Any]
) -> Revision:
    results, stale = {}, []
    try:
        params = parse_yaml(read(paths.PARAMS), paths.PARAMS)
        lock = Lock(read(paths.LOCK).decode())
        tasks = {task: parse(read(outputs.results_file(task)) or b"{}") for task in params["tasks"]}
        for model, settings in params["models"].items():
            task = tasks[settings["task"]]
            stored = task.get("models", {}).get(model)
            # `dvc exp run -S ... train@model` records new params or a new model beside old scores.
            if (
                stored
                and _is_for(stored, params_of(params, model))
                and lock.has_made(model, stored["lock_hash"])
                and lock.has_datasets(task.get("dataset_hashes", {}))
            ):
                results[model] = task, stored
                for other, test in task.get(TEST, {}).items():
                    results[tested_on(model, other)] = test, test["models"][tested_on(model, other)]
            else:
                stale.append(model)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise DigitlabError(
            f"{name} has no readable params and results ({cause}). Run `dvc repro` there."
        ) from error
    return Revision(name, commit, params, lock, results, stale)
