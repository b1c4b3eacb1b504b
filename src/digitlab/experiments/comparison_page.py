"""`digitlab compare --format html`: a comparison as one HTML page that needs no other file.

A *comparison* is the table for one model. Each of its rows is a *setting* of the model's params,
with results from one or more *revisions* (experiments, commits or the workspace). This module
gathers the page's content, and reporting/templates/comparison.html lays it out.
"""

import csv
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.evaluation.scores import HEADLINE, ON_TRAINING_ROWS, Record
from digitlab.experiments.changes import changed_images
from digitlab.experiments.comparison import ComparedSetting, ModelComparison
from digitlab.experiments.comparison_figure import score_figures
from digitlab.experiments.comparison_tables import column_names, notes_on, table_rows
from digitlab.experiments.revisions import FileReader, Revision, file_reader
from digitlab.project import outputs
from digitlab.reporting import pages, text
from digitlab.reporting.canvas import png
from digitlab.reporting.charts import curves_together

_MOST_CURVES = 8
# The columns of metrics/curves/training.csv that are drawn, and their titles.
_CURVE_TITLES = {"loss": "training loss", "validation_accuracy": "validation accuracy"}
_MOST_LISTED = 100  # the page lists up to this many fixed images, and as many broken ones


def as_html(
    comparisons: list[ModelComparison], first: Revision, score: str, findings: list[str]
) -> str:
    """Return the page, with `findings` as warnings at the top and then a section for each model.

    The plots show the metric `score`. Each section also shows the images that the revision `first`
    got wrong and the best other setting got right, and the other way round.
    """
    with file_reader() as read:
        sections = [_section(comparison, first, score, read) for comparison in comparisons]
    return pages.render("comparison.html", sections=sections, findings=findings)


def _section(comparison: ModelComparison, first: Revision, score: str, read: FileReader) -> Record:
    """Return all that the template shows about one model."""
    metric, ranked = comparison.metric, comparison.ranked()
    best = next((setting for setting in ranked if setting.verdict == "best"), ranked[0])
    # These are the settings that can be tested against the best, as they scored the same images.
    paired = [row for row in ranked if row.pairing_key(metric) == best.pairing_key(metric)]
    return {
        "model": comparison.model,
        "summary": _summary(comparison, paired),
        "rows": _with_verdict_first(table_rows(comparison), metric),
        "verdicts": [setting.verdict for setting in comparison.settings],
        "notes": list(notes_on(comparison)),
        "plots": _score_plots(comparison, score),
        "curves": _training_curves(comparison, read),
        "changes": _changes(comparison.model, paired if len(paired) > 1 else ranked, first),
    }


def _score_plots(comparison: ModelComparison, score: str) -> dict[str, bytes]:
    """Return PNGs, by title, of the score against the params that differ."""
    # The page should always compare training rows with held-out rows. Only accuracy and log loss
    # are stored for the training rows, so with any other score, accuracy is plotted as well.
    scores = [score] if score in ON_TRAINING_ROWS else [score, "accuracy"]
    return {
        f"{name} plot {number}": png([figure])
        for name in scores
        for number, figure in enumerate(score_figures(comparison, name), 1)
    }


def _training_curves(comparison: ModelComparison, read: FileReader) -> dict[str, bytes]:
    """Return PNGs, by title, of the best settings' loss and validation accuracy during training."""
    histories = {
        _name_with_params(comparison, setting): _training_history(setting, comparison.model, read)
        for setting in comparison.ranked()[:_MOST_CURVES]
    }
    figures = {}
    for column, title in _CURVE_TITLES.items():
        curves = {
            # The CSV has a ' before any value that a spreadsheet might take for a formula.
            name: [(float(row["step"]), float(row[column].lstrip("'"))) for row in history]
            for name, history in histories.items()
            if history and history[0].get(column)
        }
        if curves:
            figures[title] = png([curves_together(f"{title} of the first fit", curves)])
    return figures


def _training_history(setting: ComparedSetting, model: str, read: FileReader) -> list[Record]:
    """Return a model's rows of metrics/curves/training.csv in the setting's first revision."""
    content = read(setting.revisions[0].commit, outputs.CURVES / "training.csv")
    return [
        row for row in csv.DictReader(content.decode().splitlines()) if row.get("model") == model
    ]


def _summary(comparison: ModelComparison, paired: list[ComparedSetting]) -> str:
    """Return two sentences that name the best setting and say how many others tie with it.

    `paired` has the settings that were scored on the same rows, the best first. The result is empty
    if no significance test was made among them.
    """
    best = paired[0]
    if best.verdict != "best":
        return ""
    name = _name_with_params(comparison, best, most_params=8)
    tied = sum(setting.verdict == "tied" for setting in paired)
    return (
        f"Of {len(paired)} results on the same rows, {name} has the best "
        f"{comparison.metric}: {text.number(best.scores[comparison.metric])}. "
        f"{tied or 'None'} of the others {'tie' if tied > 1 else 'ties'} with it."
    )


def _name_with_params(
    comparison: ModelComparison, setting: ComparedSetting, most_params: int = 3
) -> str:
    """Return a name such as "sweep-1a2b (epochs=5)", or the bare name if many params differ."""
    columns = zip(column_names(comparison), comparison.differing_keys, strict=True)
    params = [f"{column}={text.show(setting.params.get(key))}" for column, key in columns]
    if 0 < len(params) <= most_params:
        return f"{setting.name} ({' '.join(params)})"
    return setting.name


def _with_verdict_first(rows: list[list[str]], metric: str) -> list[list[str]]:
    """Reorder a table's columns so that a narrow screen shows the metric and the verdict.

    `rows[0]` is the header. The experiment's name stays first, and the other main scores go last.
    """
    leading = {"experiment": 0, metric: 1, "verdict": 2}
    middle, last = 3, 4
    position = dict.fromkeys(HEADLINE, last) | leading
    header = rows[0]
    order = sorted(range(len(header)), key=lambda column: position.get(header[column], middle))
    return [[row[column] for column in order] for row in rows]


def _changes(model: str, ranked: list[ComparedSetting], first: Revision) -> dict[str, Any] | None:
    """Return the summary, figure and table of the images that a new setting fixed or broke.

    `ranked` has the settings, the best first. The old setting is that of the revision `first`, or
    the second best if `first` is not among them. The new setting is the best of the rest. With
    fewer than two settings, the result is None.
    """
    if len(ranked) < 2:
        return None
    old = next((setting for setting in ranked if first in setting.revisions), ranked[1])
    new = next(setting for setting in ranked if setting is not old)
    try:
        changes = changed_images(model, old.revisions[0], new.revisions[0])
    except DigitlabError as error:  # DVC's cache may lack the predictions. Show the page anyway
        return {"summary": f"Not shown: {error}", "figures": {}, "rows": []}
    figures = {"fixed and broken images": png([changes.figure()])} if len(changes.table) else {}
    rows = changes.rows(_MOST_LISTED) if figures else []
    return {"summary": changes.summary(), "figures": figures, "rows": rows}
