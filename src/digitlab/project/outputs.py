"""Where a project keeps its scores and figures. No training depends on this."""

from pathlib import Path

SUMMARY = Path("metrics/summary.json")
RESULTS = Path("metrics/tasks")
POINTS = Path("data/points")  # of each task's curves
TABLES = Path("metrics/tables")
CURVES = Path("metrics/curves")
FIGURES = Path("plots/tasks")
REPORT = Path("plots/report.html")
MARKDOWN_REPORT = Path("plots/summary.md")
STUDIES = Path("plots/studies")
OVERVIEW = Path("plots/overview.png")


def results_file(task: str) -> Path:
    return RESULTS / f"{task}.json"


def points_file(task: str) -> Path:
    return POINTS / f"{task}.json"
