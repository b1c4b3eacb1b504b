"""The paths of a project's scores, figures and reports, relative to the project's folder.

The paths of data and models are in `pipeline/paths.py`, which is a dep of the stage `train`. This
file is not, so changing a path here retrains no model.
"""

from pathlib import Path

SUMMARY = Path("metrics/summary.json")
RESULTS = Path("metrics/tasks")
POINTS = Path("data/points")  # the points of each task's ROC and training curves
TABLES = Path("metrics/tables")
CURVES = Path("metrics/curves")
FIGURES = Path("plots/tasks")
REPORT = Path("plots/report.html")
MARKDOWN_REPORT = Path("plots/summary.md")
STUDIES = Path("plots/studies")
OVERVIEW = Path("plots/overview.png")


def results_file(task: str) -> Path:
    """Return the JSON file with the scores of all the task's models."""
    return RESULTS / f"{task}.json"


def points_file(task: str) -> Path:
    """Return the JSON file with the points of the task's ROC and training curves."""
    return POINTS / f"{task}.json"
