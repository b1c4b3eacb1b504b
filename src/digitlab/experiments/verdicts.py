"""Decides whether one result is better than another, worse, tied or unclear.

`digitlab compare` and its CI gate share these rules. The gate also uses this module to find classes
that *collapse*, which means that their recall falls by half or more.
"""

from collections.abc import Iterator
from typing import NamedTuple

from digitlab.evaluation.scores import Record, advantage
from digitlab.evaluation.statistics import Evidence, interval, wilson

LARGE_FALL = 0.02  # of a score from 0 to 1
LARGE_RISE = 0.25  # of the log loss, as a fraction of its value
_FEWEST_LOST = 3  # a collapse must turn at least this many images from right to wrong


def verdict(result: Evidence, reference: Evidence, test: Record) -> str:
    """Return whether `result` is "better" or "worse" than `reference`, "tied" or "unclear".

    `test` is the significance test between the two, and `test["real"]` says that their difference
    is significant. If it is not, the verdict is usually "tied".

    The verdict is "unclear" if `result` is nevertheless far behind: worse than the whole confidence
    interval of `reference`, or worse by a large margin. That happens when a few seeds or folds
    scatter widely, and it would be misleading to call it a tie.
    """
    metric = result.metric
    if test["real"]:
        return "better" if advantage(metric, result.mean - reference.mean) > 0 else "worse"
    behind_interval = all(advantage(metric, result.mean - end) < 0 for end in interval(reference))
    far_behind = behind_interval or is_large_fall(metric, reference.mean, result.mean)
    return "unclear" if far_behind else "tied"


def is_large_fall(metric: str, before: float, after: float) -> bool:
    """Return whether a score has worsened by more than 0.02, or a log loss by more than 25%."""
    limit = LARGE_RISE * before if metric == "log_loss" else LARGE_FALL
    return advantage(metric, after - before) < -limit


class Collapse(NamedTuple):
    """A class whose recall has fallen by half or more from one result of a model to another."""

    label: object
    rows: float  # how many images of the class each seed was scored on
    right_before: float  # how many of those were predicted correctly, as a mean over seeds
    right_after: float

    @property
    def is_certain(self) -> bool:
        """Whether the fall is too clear to be chance.

        It is if no image of the class is recognised any more, or if the Wilson confidence interval
        of the new recall lies wholly below that of the old recall.
        """
        lowest_before, _ = wilson(self.right_before / self.rows, self.rows)
        _, highest_after = wilson(self.right_after / self.rows, self.rows)
        return self.right_after == 0 or highest_after < lowest_before


def collapsed_classes(task: Record, before: Record, after: Record) -> Iterator[Collapse]:
    """Yield the classes whose recall has halved or worse between two stored results of a model.

    `before` and `after` are those results. `task` has the labels and the sizes of the classes.
    """
    columns = task["classes"], task["class_sizes"], before["classes"], after["classes"]
    for label, size, old, new in zip(*columns, strict=True):
        scored_per_seed = (old["tp"] + old["fn"]) / before.get("seeds", 1)
        rows = min(scored_per_seed, size)  # repeated splits score the same images again
        lost = rows * (old["recall"] - new["recall"])
        if new["recall"] <= old["recall"] / 2 and round(lost, 3) >= _FEWEST_LOST:
            yield Collapse(label, rows, rows * old["recall"], rows * new["recall"])
