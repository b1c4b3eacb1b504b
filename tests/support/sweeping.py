"""Looking at experiments, and at what a sweep must leave alone."""

import re

from project import MLP, PARAMS, stages_run

from digitlab.project.pipeline.yaml_parser import parse_yaml

OTHER = {"dataset": "cut", "subset": {"digits": [0, 1]}, "split": {"holdout": 0.2}}
WITH_OTHER = PARAMS | {
    "tasks": PARAMS["tasks"] | {"other": OTHER},
    "models": PARAMS["models"] | {"other_mlp": MLP | {"task": "other"}},
}


def names_in(output):
    return re.findall(r"^\S+: \d+/\d+ (\S+) \(", output, re.MULTILINE)


def file_in(project, experiment, path):
    refs = project.run("git", "for-each-ref", "--format=%(refname)", "refs/exps").split()
    ref = next(ref for ref in refs if ref.endswith(f"/{experiment}"))
    return project.run("git", "show", f"{ref}:./{path}")


def yaml_in(project, experiment, path):
    return parse_yaml(file_in(project, experiment, path), path)


def fits(output):
    return [stage.removeprefix("train@") for stage in stages_run(output) if "train@" in stage]


def state_of(project):
    """Every file of the user's, with git's index, HEAD, branches and stash."""
    git = project.folder / project.run("git", "rev-parse", "--git-dir").strip()
    own = re.compile(r"__pycache__|\.dvc/(cache|tmp)/|\.git/(objects|refs/exps)/")
    files = {*git.parent.rglob("*")}
    return {
        file: (file.read_bytes(), file.stat().st_mtime_ns)
        for file in files
        if file.is_file() and not own.search(file.as_posix())
    }
