"""Where a project keeps its scores and figures. No training depends on this."""

import hashlib
import json
from pathlib import Path

SUMMARY = Path("metrics/summary.json")
RESULTS = Path("metrics/tasks")
TABLES = Path("metrics/tables")
CURVES = Path("metrics/curves")
FIGURES = Path("plots/tasks")
REPORT = Path("plots/report.html")
MARKDOWN_REPORT = Path("plots/summary.md")
STUDIES = Path("plots/studies")
OVERVIEW = Path("plots/overview.png")


def results_file(task: str) -> Path:
    return RESULTS / f"{task}.json"


def lock_hash(path: Path) -> str:
    """The hash by which dvc.lock knows a file or a folder."""
    if path.is_file():
        return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
    names = sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
    listing = json.dumps([{"md5": lock_hash(path / name), "relpath": name} for name in names])
    return hashlib.md5(listing.encode(), usedforsecurity=False).hexdigest() + ".dir"
