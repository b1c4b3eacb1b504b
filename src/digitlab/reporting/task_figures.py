"""A task's figures and its models' in one folder."""

from pathlib import Path

from digitlab.data.subset import Subset
from digitlab.evaluation.scores import Record
from digitlab.reporting import figures
from digitlab.training.outcome import Outcome


def draw_task(results: Record, subset: Subset, outcomes: list[Outcome], folder: Path) -> None:
    figures.draw_task(results, subset, outcomes, folder)
    for outcome in outcomes:
        figures.draw_model(subset, outcome, folder / outcome.name)
