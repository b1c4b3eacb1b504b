"""Counts how often `digitlab promote` has scored the same sealed rows, in order to warn the user.

*Sealed* rows are test rows that are kept out of tuning, and each scoring of them is a *look*. A
setting that is chosen after a look is partly fitted to those rows, so its score there is too good.
Each look is stored as a git ref, so the count survives `git reset` and `dvc exp remove`.
"""

from digitlab.evaluation.scores import Record
from digitlab.project.programs import git

_REFS = "refs/digitlab/looks"


def sealed_rows_of(task: Record) -> str:
    """Return the hash that identifies the sealed rows in a task's stored results.

    Results from digitlab 0.1 lack that hash, so the hash of the rows that were scored is used
    instead. One split chooses both sets of rows, so either hash identifies the split.
    """
    return str(task.get("sealed_rows", task["scored_rows"]))


def record_look(sealed_rows: str, experiment: str, commit: str) -> None:
    """Note that an experiment has scored the sealed rows with this hash."""
    git("update-ref", f"{_REFS}/{sealed_rows}/{experiment}", commit)


def count_looks(sealed_rows: str) -> int:
    """Return how many experiments of `promote` have scored the sealed rows with this hash."""
    listing = git("for-each-ref", "--format=%(refname)", f"{_REFS}/{sealed_rows}", check=False)
    return len(listing.splitlines())


def describe_looks(count: int) -> str:
    """Return the warning that the sealed rows have been scored `count` times."""
    times = "once" if count == 1 else f"{count} times"
    return (
        f"In this clone, `promote` has scored the sealed rows {times}. Whatever is chosen after "
        "seeing a sealed score is partly fitted to those rows, so its own score there flatters it."
    )
