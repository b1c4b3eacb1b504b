"""A comparison as one page that needs no other file."""

import csv
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.evaluation.scores import HEADLINE, ON_TRAINING_ROWS, Record
from digitlab.experiments.changes import changes_of
from digitlab.experiments.comparison import Entry, Group
from digitlab.experiments.comparison_figure import score_figures
from digitlab.experiments.comparison_tables import column_names, notes_on, rows_of
from digitlab.experiments.revisions import Reader, Revision, reading
from digitlab.project import outputs
from digitlab.reporting import pages, text
from digitlab.reporting.canvas import png
from digitlab.reporting.charts import curves_together

_MOST_CURVES = 8
_CURVES = {"loss": "training loss", "validation_accuracy": "validation accuracy"}
_MOST_LISTED = 100  # changed images of each kind


def as_html(groups: list[Group], first: Revision, score: str, findings: list[str]) -> str:
    with reading() as read:
        sections = [_section(group, first, score, read) for group in groups]
    return pages.render("comparison.html", sections=sections, findings=findings)


def _section(group: Group, first: Revision, score: str, read: Reader) -> Record:
    ranked = group.ranked()
    plots = {
        f"{name} plot {number}": png([figure])
        # Only some scores are also kept for the training rows, and the page always shows one.
        for name in ([score] if score in ON_TRAINING_ROWS else [score, "accuracy"])
        for number, figure in enumerate(score_figures(group, name), 1)
    }
    points = {_named(group, e): _points(e, group.model, read) for e in ranked[:_MOST_CURVES]}
    curves = {}
    for column, title in _CURVES.items():
        lines = {
            name: [(float(row["step"]), float(row[column].lstrip("'"))) for row in rows]
            for name, rows in points.items()
            if rows and rows[0].get(column)
        }
        if lines:
            curves[title] = png([curves_together(f"{title} of the first fit", lines)])
    best = next((entry for entry in ranked if entry.verdict == "best"), ranked[0])
    peers = [e for e in ranked if e.pairing(group.metric) == best.pairing(group.metric)]
    return {
        "model": group.model,
        "summary": _summary(group, peers),
        "rows": _verdict_first(rows_of(group), group.metric),
        "verdicts": [entry.verdict for entry in group.entries],
        "notes": list(notes_on(group)),
        "plots": plots,
        "curves": curves,
        "changes": _changes(group.model, peers if peers[1:] else ranked, first),
    }


def _summary(group: Group, peers: list[Entry]) -> str:
    best, tied = peers[0], sum(entry.verdict == "tied" for entry in peers)
    if best.verdict != "best":
        return ""
    return (
        f"Of {len(peers)} results on the same rows, {_named(group, best, 8)} has the best "
        f"{group.metric}: {text.number(best.scores[group.metric])}. "
        f"{tied or 'None'} of the others {'tie' if tied > 1 else 'ties'} with it."
    )


def _named(group: Group, entry: Entry, most: int = 3) -> str:
    values = (text.show(entry.settings.get(key)) for key in group.keys)
    params = list(map("=".join, zip(column_names(group), values, strict=True)))
    return f"{entry.name} ({' '.join(params)})" if 0 < len(params) <= most else entry.name


def _verdict_first(rows: list[list[str]], metric: str) -> list[list[str]]:
    """A narrow screen shows only the first columns without scrolling."""
    rank = dict.fromkeys(HEADLINE, 4) | {"experiment": 0, metric: 1, "verdict": 2}
    order = sorted(range(len(rows[0])), key=lambda column: rank.get(rows[0][column], 3))
    return [[row[column] for column in order] for row in rows]


def _points(entry: Entry, model: str, read: Reader) -> list[Record]:
    lines = read(entry.revisions[0].commit, outputs.CURVES / "training.csv").decode().splitlines()
    return [row for row in csv.DictReader(lines) if row.get("model") == model]


def _changes(model: str, ranked: list[Entry], first: Revision) -> dict[str, Any] | None:
    """From the first revision, or else from the runner-up, to the best of the others."""
    if len(ranked) < 2:
        return None
    old = next((entry for entry in ranked if first in entry.revisions), ranked[1])
    new = next(entry for entry in ranked if entry is not old)
    try:
        changes = changes_of(model, old.revisions[0], new.revisions[0])
    except DigitlabError as error:  # the rest of the page needs only git
        return {"summary": f"Not shown: {error}", "figures": {}, "rows": []}
    figures = {"fixed and broken images": png([changes.figure()])} if len(changes.table) else {}
    rows = changes.rows(_MOST_LISTED) if figures else []
    return {"summary": changes.summary(), "figures": figures, "rows": rows}
