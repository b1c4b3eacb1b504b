"""Formats the result of `digitlab compare` as plain text, Markdown, CSV or JSON.

A *comparison* is the table for one model. Each of its rows is a *setting* of the model's params,
with results from one or more *revisions* (experiments, commits or the workspace). This module also
writes the notes under each table, which the HTML page shows too.
"""

import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from digitlab.core.errors import listed
from digitlab.core.files import csv_text, digest
from digitlab.evaluation.results import rounded
from digitlab.evaluation.scores import HEADLINE, Record
from digitlab.evaluation.tables import flat_scores
from digitlab.experiments.comparison import ComparedSetting, ModelComparison
from digitlab.experiments.looks import count_looks, describe_looks, sealed_rows_of
from digitlab.experiments.revisions import Revision
from digitlab.reporting import text

_Named = TypeVar("_Named", ComparedSetting, Revision)
WIDTH = 100  # of plain text, in characters
_LONGEST_NAME = 26
_CODE_PREFIXES = "src/", "stages/", "custom"  # any other input counts as data
_INPUT_KINDS = "code", "data"
_NOTE_BY_SCORED_ON = {
    "test": "These are TEST scores. Picking the best by them flatters it: tune with "
    "split.validation=true, then score the winner once.",
    "validation": "These are VALIDATION scores.",
    "training": "These are TRAINING scores (resubstitution). They say little about new data.",
}


def as_text(comparisons: list[ModelComparison]) -> str:
    """Return each model's name, table and notes as plain text for a terminal."""
    parts = []
    for comparison in comparisons:
        notes = [line for note in notes_on(comparison) for line in wrapped(note)]
        parts.append("\n".join([comparison.model, *_text_table(comparison), *notes]))
    return "\n\n".join(parts) + "\n"


def as_markdown(comparisons: list[ModelComparison]) -> str:
    """Return a heading, a table and the notes for each model, in Markdown."""
    parts = []
    for comparison in comparisons:
        parts += [f"### {comparison.model}", text.markdown_table(table_rows(comparison))]
        parts.append(" ".join(text.escape_markdown(note) for note in notes_on(comparison)))
    return "\n\n".join(parts) + "\n"


def as_csv(comparisons: list[ModelComparison]) -> str:
    """Return one CSV table for all models, with a column for each param that differs."""
    keys = dict.fromkeys(key for comparison in comparisons for key in comparison.differing_keys)
    records = []
    for record in _records(comparisons):
        params = record.pop("params")
        record |= {name: " ".join(record[name]) for name in ("warnings", "experiments")}
        record |= {key: text.show(params[key]) if key in params else "" for key in keys}
        records.append(record)
    header = [list(records[0])] if records else []
    return csv_text(header + [list(record.values()) for record in records])


def as_json(comparisons: list[ModelComparison]) -> str:
    """Return a JSON list with an object for each compared setting of each model."""
    return json.dumps(list(_records(comparisons)), indent=1, allow_nan=False) + "\n"


FORMATS = {"text": as_text, "markdown": as_markdown, "csv": as_csv, "json": as_json}


def column_names(comparison: ModelComparison) -> list[str]:
    """Return a short heading for each param that differs, such as "epochs" or "hidden.1".

    A param keeps its whole dotted key if another one would get the same heading.
    """
    keys = comparison.differing_keys
    # Drop everything up to the last dot that no digit follows, so a list index keeps its key.
    short_names = [re.sub(r"^.*\.(?=\D)", "", key) for key in keys]
    return [
        name if short_names.count(name) == 1 else key
        for name, key in zip(short_names, keys, strict=True)
    ]


def table_rows(comparison: ModelComparison, scores: Sequence[str] | None = None) -> list[list[str]]:
    """Return a model's table as rows of cells, with the header as the first row.

    `scores` names the scores that get a column. By default these are precision, recall, F1,
    accuracy and the comparison's own metric.
    """
    metric, settings = comparison.metric, comparison.settings
    scores = scores or list(dict.fromkeys([*HEADLINE, metric]))
    changed_kinds = [kind for kind in _INPUT_KINDS if _changed_inputs(comparison, kind)]
    has_seeds = any(len(setting.runs) > 1 for setting in settings)
    has_verdicts = len(settings) > 1

    header = ["experiment", *column_names(comparison), *changed_kinds, *scores]
    header += ["seeds", "spread"] if has_seeds else []
    header += ["95% interval", "verdict"] if has_verdicts else ["95% interval"]
    rows = [header]
    for setting in settings:
        means = setting.scores
        row = [setting.label]
        row += [text.show(setting.params.get(key)) for key in comparison.differing_keys]
        row += [_inputs_hash(setting, kind) for kind in changed_kinds]
        row += [text.number(means[name]) for name in scores]
        if has_seeds:
            row += [str(len(setting.runs)), text.number(setting.spreads[metric])]
        row.append(text.span(setting.interval(metric)))
        if has_verdicts:
            row.append(_verdict_cell(setting))
        rows.append(row)
    return rows


def notes_on(comparison: ModelComparison) -> Iterator[str]:
    """Yield the sentences under a model's table, which say how to read it and what to beware of."""
    settings, metric = comparison.settings, comparison.metric
    by_scored_on = _names_by(settings, lambda setting: [setting.task["scored_on"]])
    for scored_on, names in by_scored_on.items():
        note = _NOTE_BY_SCORED_ON[scored_on]
        yield f"{listed(names)}: {note}" if len(by_scored_on) > 1 else note
    yield from _notes_on_sealed_rows(settings)
    for kind in _INPUT_KINDS:
        if paths := _changed_inputs(comparison, kind):
            yield f"The {kind} differs, not only the params: {listed(paths)}."
    if any(len(setting.runs) > 1 for setting in settings):
        yield f"Scores are means over seeds. The spread is the standard deviation of the {metric}."
    yield from _notes_on_verdicts(settings, metric)
    yield from _notes_on_untested(settings, metric)
    for warning, names in _names_by(settings, lambda setting: setting.warnings).items():
        yield f"warning: {listed(names)}: {warning}"


def stale_notes(revisions: list[Revision]) -> Iterator[str]:
    """Yield notes that say which models' scores are out of date in which revisions.

    Revisions with the same out-of-date models share one note.
    """
    for models, names in _names_by(revisions, lambda revision: [", ".join(revision.stale)]).items():
        if models:
            yield (
                f"{listed(names)}: not shown, as their scores are stale or missing: "
                f"{models}. Run the whole pipeline there."
            )


def wrapped(note: str, indent: str = "") -> list[str]:
    """Break a note into lines that fit the width of plain text."""
    return textwrap.wrap(
        note, WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def _text_table(comparison: ModelComparison) -> list[str]:
    """Return the lines of a model's table in plain text, made to fit the width.

    If the full table is too wide, only the score that the verdicts are about is kept. If the table
    is still too wide, the params move out of their columns to a line under each row.
    """
    all_scores, only_the_metric = None, [comparison.metric]
    for scores in (all_scores, only_the_metric):
        rows = table_rows(comparison, scores)
        rows = [[text.short(name, _LONGEST_NAME), *cells] for name, *cells in rows]
        lines = text.plain_table(rows).splitlines()
        if max(map(len, lines)) <= WIDTH:
            return lines

    params = slice(1, 1 + len(comparison.differing_keys))
    without_params = [row[:1] + row[params.stop :] for row in rows]
    header, *row_lines = text.plain_table(without_params).split("\n")
    lines = [header]
    for line, row in zip(row_lines, rows[1:], strict=True):
        pairs = zip(rows[0][params], row[params], strict=True)
        lines += [line, *wrapped("  ".join(f"{name}={value}" for name, value in pairs), "    ")]
    return lines


def _verdict_cell(setting: ComparedSetting) -> str:
    """Return a row's verdict with the p-value of its test, if it has one, as in "tied p=0.52"."""
    if not setting.test:
        return setting.verdict
    return f"{setting.verdict} {text.p_value(setting.test['p_holm']).replace(' ', '')}"


def _records(comparisons: list[ModelComparison]) -> Iterator[Record]:
    """Yield a dict for each compared setting, with the fields of the CSV and JSON formats."""
    for comparison in comparisons:
        for setting in comparison.settings:
            scores = flat_scores(setting.runs, setting.interval("accuracy"))
            del scores["accuracy_spread"]  # the field `spread` below replaces it, for any metric
            yield {
                "experiment": setting.name,
                "model": comparison.model,
                "params": {key: setting.params.get(key) for key in comparison.differing_keys},
                **{key: scores.pop(key) for key in (*HEADLINE, "accuracy_low", "accuracy_high")},
                "scored_on": setting.task["scored_on"],
                "verdict": setting.verdict,
                "against": setting.against,
                **{name: setting.test.get(name) for name in ("test", "p", "p_holm")},
                "warnings": setting.warnings,
                "metric": comparison.metric,
                "seeds": scores.pop("seeds"),
                "spread": rounded(setting.spreads[comparison.metric]),
                "experiments": [revision.name for revision in setting.revisions],
                **{kind: _inputs_hash(setting, kind) for kind in _INPUT_KINDS},
                **scores,
            }


def _inputs(setting: ComparedSetting, kind: str) -> dict[str, str]:
    """Return the hashes, by path, of the "code" or the "data" that a setting's scores come from."""
    wants_code = kind == "code"
    inputs = setting.inputs.items()
    return {path: md5 for path, md5 in inputs if path.startswith(_CODE_PREFIXES) == wants_code}


def _inputs_hash(setting: ComparedSetting, kind: str) -> str:
    """Return one short hash of all the "code", or all the "data", behind a setting's scores."""
    return digest(repr(sorted(_inputs(setting, kind).items())))[:7]


def _changed_inputs(comparison: ModelComparison, kind: str) -> list[str]:
    """Return the paths whose content differs among the settings. `kind` is "code" or "data".

    If no code differs in content, the paths of code that only some settings use are returned
    instead. That is not done for data, because the table's params already show which datasets a
    setting uses.
    """
    all_inputs = [_inputs(setting, kind) for setting in comparison.settings]
    paths = sorted({path for inputs in all_inputs for path in inputs})
    hashes = {path: [inputs[path] for inputs in all_inputs if path in inputs] for path in paths}
    differing = [path for path in paths if len(set(hashes[path])) > 1]
    if differing or kind != "code":
        return differing
    return [path for path in paths if len(hashes[path]) < len(all_inputs)]


def _notes_on_sealed_rows(settings: list[ComparedSetting]) -> Iterator[str]:
    """Yield warnings about the sealed rows, which are test rows that are kept out of tuning.

    Only settings that were scored on validation rows have sealed rows. There is a warning if those
    settings seal different rows, and another if `digitlab promote` has already scored the rows.
    """
    validated = [setting for setting in settings if setting.task["scored_on"] == "validation"]
    sealed_sets = {sealed_rows_of(setting.task) for setting in validated}
    if len(sealed_sets) > 1:
        yield "They do not all seal the same rows, so one may score what another has sealed."
    if looks := max(map(count_looks, sealed_sets), default=0):
        yield describe_looks(looks)


def _notes_on_verdicts(settings: list[ComparedSetting], metric: str) -> Iterator[str]:
    """Say which significance tests gave the verdicts, and what the verdicts mean."""
    tests = sorted({setting.test["test"] for setting in settings if setting.test})
    if not tests:
        return
    verdicts = {setting.verdict for setting in settings}
    reference = "base" if "base" in verdicts else "best"
    yield (
        f"Verdicts compare {metric} with the {reference}: {' or '.join(tests)}, Holm-corrected. "
        "Tied means that the gap could be chance."
    )
    if "unclear" in verdicts:
        yield (
            f"Unclear means far behind the {reference}, with too few seeds, folds or rows to "
            "prove it."
        )
    if one_seed := [row.name for row in settings if text.is_single_fit(row.model, len(row.runs))]:
        yield text.single_fits(one_seed)


def _notes_on_untested(settings: list[ComparedSetting], metric: str) -> Iterator[str]:
    """Say which settings could not be tested against each other, or not at all, and why.

    Two settings are *paired*, and can be tested against each other, if they were scored on the same
    rows and, where the metric depends on it, have the same positive class.
    """
    groups = _names_by(settings, lambda setting: [setting.pairing_key(metric)]).values()
    if len(groups) > 1:
        paired_names = "; ".join(listed(names) for names in groups if len(names) > 1)
        any_tested = any(setting.test for setting in settings)
        paired = f"only these are paired: {paired_names}" if any_tested else "nothing is paired"
        same_rows = len({setting.task["scored_rows"] for setting in settings}) == 1
        yield f"The {'positive classes' if same_rows else 'scored rows'} differ, so {paired}."
    untestable = [setting for setting in settings if not setting.evidence(metric)]
    for reason, names in _names_by(untestable, lambda row: [row.untestable[metric]]).items():
        yield f"{listed(names)}: not tested. {reason}"


def _names_by(
    items: Iterable[_Named], keys_of: Callable[[_Named], list[str]]
) -> dict[str, list[str]]:
    """Group the names of settings or revisions, and return {key: names}.

    `keys_of(item)` returns a list of keys, and the item's name is put under each of them.
    """
    names: dict[str, list[str]] = {}
    for item in items:
        for key in keys_of(item):
            names.setdefault(key, []).append(item.name)
    return names
