"""Counting how often `promote` has scored a set of sealed rows. Each look wears them out a little.

A look is a git ref of its own, so the count outlasts `git reset` and `dvc exp remove`.
"""

from digitlab.evaluation.scores import Record
from digitlab.project.programs import git

_REFS = "refs/digitlab/looks"


def sealed_rows_of(task: Record) -> str:
    """Their fingerprint. Version 0.1 stored none, but the same scored rows mean the same."""
    return str(task.get("sealed_rows", task["scored_rows"]))


def record_look(sealed_rows: str, experiment: str, commit: str) -> None:
    git("update-ref", f"{_REFS}/{sealed_rows}/{experiment}", commit)


def count_looks(sealed_rows: str) -> int:
    listing = git("for-each-ref", "--format=%(refname)", f"{_REFS}/{sealed_rows}", check=False)
    return len(listing.splitlines())


def describe_looks(count: int) -> str:
    times = "once" if count == 1 else f"{count} times"
    return (
        f"In this clone, `promote` has scored the sealed rows {times}. Whatever is chosen after "
        "seeing a sealed score is partly fitted to those rows, so its own score there flatters it."
    )
