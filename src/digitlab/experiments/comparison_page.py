"""A comparison as one page that needs no other file."""

import csv
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.evaluation.scores import Record
from digitlab.experiments.changes import changes_of
from digitlab.experiments.comparison import Entry, Group
from digitlab.experiments.comparison_figure import score_figure
from digitlab.experiments.comparison_tables import column_names, notes_on, rows_of
from digitlab.experiments.revisions import Reader, Revision, reading
from digitlab.project import outputs
from digitlab.reporting import pages, text
from digitlab.reporting.canvas import png
from digitlab.reporting.charts import curves_together

_MOST_CURVES = 8
_MOST_LISTED = 100  # changed images of each kind


def as_html(groups: list[Group], first: Revision, score: str, findings: list[str]) -> str:
    with reading() as read:
        sections = [_section(group, first, score, read) for group in groups]
    return pages.render("comparison.html", sections=sections, findings=findings)


def _section(group: Group, first: Revision, score: str, read: Reader) -> Record:
    figures = {f"{score} against the params": png([score_figure(group, score)])}
    ranked = group.ranked()
    curves = {_named(group, e): _curves(e, group.model, read) for e in ranked[:_MOST_CURVES]}
    if any(curves.values()):
        figures["training curves"] = png([curves_together(curves)])
    best, tied = ranked[0], sum(entry.verdict == "tied" for entry in ranked)
    summary = f"{_named(group, best, 8)} has the highest {group.metric}: "
    summary += f"{text.number(best.scores[group.metric])}."
    if tied and best.verdict == "best":
        summary += f" {tied} of the {len(ranked) - 1} others cannot be told apart from it."
    return {
        "model": group.model,
        "summary": summary,
        "rows": rows_of(group),
        "verdicts": [entry.verdict for entry in group.entries],
        "notes": list(notes_on(group)),
        "figures": figures,
        "changes": _changes(group, first),
    }


def _named(group: Group, entry: Entry, most: int = 3) -> str:
    values = (text.show(entry.settings.get(key)) for key in group.keys)
    params = list(map("=".join, zip(column_names(group), values, strict=True)))
    return f"{entry.name} ({' '.join(params)})" if 0 < len(params) <= most else entry.name


def _curves(entry: Entry, model: str, read: Reader) -> dict[str, list[tuple[float, float]]]:
    """The first fit's steps and values, by quantity."""
    lines = read(entry.revisions[0].commit, outputs.CURVES / "training.csv").decode().splitlines()
    curves: dict[str, list[tuple[float, float]]] = {}
    for point in csv.DictReader(lines):
        if point.pop("model", None) == model:
            step = float(point.pop("step"))
            for name in filter(point.get, point):
                curves.setdefault(name, []).append((step, float(point[name].lstrip("'"))))
    return curves


def _changes(group: Group, first: Revision) -> dict[str, Any] | None:
    """From the first revision to the best of the others; or, if it is the best, to the next."""
    if len(ranked := group.ranked()) < 2:
        return None
    old = next((entry for entry in ranked if first in entry.revisions), ranked[1])
    new = next(entry for entry in ranked if entry is not old)
    try:
        changes = changes_of(group.model, old.revisions[0], new.revisions[0])
    except DigitlabError as error:  # the rest of the page needs only git
        return {"summary": f"Not shown: {error}", "figures": {}, "rows": []}
    figures = {"fixed and broken images": png([changes.figure()])} if len(changes.table) else {}
    rows = changes.rows(_MOST_LISTED) if figures else []
    return {"summary": changes.summary(), "figures": figures, "rows": rows}
