"""Helpers for tests of sweeps: reading experiments, and the files that a sweep must not touch."""

import re

from project import MLP, PARAMS, stages_run

from digitlab.project.pipeline.yaml_parser import parse_yaml

OTHER = {"dataset": "cut", "subset": {"digits": [0, 1]}, "split": {"holdout": 0.2}}
WITH_OTHER = PARAMS | {
    "tasks": PARAMS["tasks"] | {"other": OTHER},
    "models": PARAMS["models"] | {"other_mlp": MLP | {"task": "other"}},
}


def names_in(output):
    """List the experiments that a sweep's lines of progress name."""
    return re.findall(r"^\S+: \d+/\d+ (\S+) \(", output, re.MULTILINE)


def file_in(project, experiment, path):
    refs = project.run("git", "for-each-ref", "--format=%(refname)", "refs/exps").split()
    ref = next(ref for ref in refs if ref.endswith(f"/{experiment}"))
    return project.run("git", "show", f"{ref}:./{path}")


def yaml_in(project, experiment, path):
    return parse_yaml(file_in(project, experiment, path), path)


def fits(output):
    """List the models that the output of `dvc repro` says were trained."""
    return [stage.removeprefix("train@") for stage in stages_run(output) if "train@" in stage]


def state_of(project):
    """Return the bytes and time of each of the user's files, with git's index, refs and stash."""
    git = project.folder / project.run("git", "rev-parse", "--git-dir").strip()
    written_by_sweeps = re.compile(r"__pycache__|\.dvc/(cache|tmp)/|\.git/(objects|refs/exps)/")
    files = {*git.parent.rglob("*")}
    return {
        file: (file.read_bytes(), file.stat().st_mtime_ns)
        for file in files
        if file.is_file() and not written_by_sweeps.search(file.as_posix())
    }
