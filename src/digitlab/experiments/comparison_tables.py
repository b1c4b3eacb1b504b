"""A comparison as text of 100 columns, Markdown, CSV or JSON."""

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
from digitlab.experiments.comparison import Entry, Group
from digitlab.experiments.looks import count_looks, describe_looks, sealed_rows_of
from digitlab.experiments.revisions import Revision
from digitlab.reporting import text

_T = TypeVar("_T", Entry, Revision)
WIDTH = 100
_LONGEST_NAME = 26
_CODE = "src/", "stages/", "custom"
_KINDS_OF_SCORE = {
    "test": "These are TEST scores. Picking the best by them flatters it: tune with "
    "split.validation=true, then score the winner once.",
    "validation": "These are VALIDATION scores.",
    "training": "These are TRAINING scores (resubstitution). They say little about new data.",
}


def column_names(group: Group) -> list[str]:
    """Each key's last word, with any number after it, unless that is ambiguous."""
    words = [re.sub(r"^.*\.(?=\D)", "", key) for key in group.keys]
    return [w if words.count(w) == 1 else key for w, key in zip(words, group.keys, strict=True)]


def as_text(groups: list[Group]) -> str:
    parts = []
    for group in groups:
        notes = [line for note in notes_on(group) for line in wrapped(note)]
        parts.append("\n".join([group.model, *_fitted_table(group), *notes]))
    return "\n\n".join(parts) + "\n"


def _fitted_table(group: Group) -> list[str]:
    """If it is too wide, it loses the other scores. Then the params go under each row."""
    for scores in (None, [group.metric]):
        rows = [[text.short(row[0], _LONGEST_NAME), *row[1:]] for row in rows_of(group, scores)]
        lines = text.plain_table(rows).splitlines()
        if max(map(len, lines)) <= WIDTH:
            return lines
    params = slice(1, 1 + len(group.keys))
    header, *bare = text.plain_table([row[:1] + row[params.stop :] for row in rows]).split("\n")
    lines = [header]
    for line, row in zip(bare, rows[1:], strict=True):
        pairs = map("=".join, zip(rows[0][params], row[params], strict=True))
        lines += [line, *wrapped("  ".join(pairs), "    ")]
    return lines


def as_markdown(groups: list[Group]) -> str:
    parts = []
    for group in groups:
        parts += [f"### {group.model}", text.markdown_table(rows_of(group))]
        parts.append(" ".join(map(text.escape_markdown, notes_on(group))))
    return "\n\n".join(parts) + "\n"


def as_csv(groups: list[Group]) -> str:
    keys = list(dict.fromkeys(key for group in groups for key in group.keys))
    rows = []
    for record in _records(groups):
        params = record.pop("params")
        record |= {name: " ".join(record[name]) for name in ("warnings", "experiments")}
        rows.append(record | {key: text.show(params[key]) if key in params else "" for key in keys})
    return csv_text([*(list(row) for row in rows[:1]), *(list(row.values()) for row in rows)])


def as_json(groups: list[Group]) -> str:
    return json.dumps(list(_records(groups)), indent=1, allow_nan=False) + "\n"


FORMATS = {"text": as_text, "markdown": as_markdown, "csv": as_csv, "json": as_json}


def stale_notes(revisions: list[Revision]) -> Iterator[str]:
    for models, names in _names_by(revisions, lambda each: [", ".join(each.stale)]).items():
        if models:
            yield (
                f"{listed(names)}: not shown, as their scores are stale or missing: "
                f"{models}. Run the whole pipeline there."
            )


def _records(groups: list[Group]) -> Iterator[Record]:
    for group in groups:
        for entry in group.entries:
            scores = flat_scores(entry.runs, entry.interval("accuracy"))
            del scores["accuracy_spread"]  # `spread` is that of the metric
            yield {
                "experiment": entry.name,
                "model": group.model,
                "params": {key: entry.settings.get(key) for key in group.keys},
                **{key: scores.pop(key) for key in (*HEADLINE, "accuracy_low", "accuracy_high")},
                "scored_on": entry.task["scored_on"],
                "verdict": entry.verdict,
                "against": entry.against,
                **{name: entry.test.get(name) for name in ("test", "p", "p_holm")},
                "warnings": entry.warnings,
                "metric": group.metric,
                "seeds": scores.pop("seeds"),
                "spread": rounded(entry.spreads[group.metric]),
                "experiments": [revision.name for revision in entry.revisions],
                **{kind: _version(entry, kind) for kind in ("code", "data")},
                **scores,
            }


def _inputs(entry: Entry, kind: str) -> dict[str, str]:
    wanted = kind == "code"
    return {path: md5 for path, md5 in entry.inputs.items() if path.startswith(_CODE) == wanted}


def _version(entry: Entry, kind: str) -> str:
    return digest(repr(sorted(_inputs(entry, kind).items())))[:7]


def _changed_inputs(group: Group, kind: str) -> list[str]:
    """A path that only some results list is a matter of params, unless it is code."""
    inputs = [_inputs(entry, kind) for entry in group.entries]
    paths = sorted({path for each in inputs for path in each})
    differing = [p for p in paths if len({each[p] for each in inputs if p in each}) > 1]
    return differing or [p for p in paths if kind == "code" and not all(p in e for e in inputs)]


def rows_of(group: Group, scores: Sequence[str] | None = None) -> list[list[str]]:
    scores = scores or list(dict.fromkeys([*HEADLINE, group.metric]))
    kinds = [kind for kind in ("code", "data") if _changed_inputs(group, kind)]
    seeded = any(len(entry.runs) > 1 for entry in group.entries)
    header = ["experiment", *column_names(group), *kinds, *scores, *["seeds", "spread"] * seeded]
    rows = [[*header, "95% interval", "verdict"]]
    for entry in group.entries:
        means, test = entry.scores, entry.test
        row = [entry.label, *(text.show(entry.settings.get(key)) for key in group.keys)]
        row += [_version(entry, kind) for kind in kinds]
        row += [text.number(means[name]) for name in scores]
        row += [str(len(entry.runs)), text.number(entry.spreads[group.metric])] if seeded else []
        p = f" {text.p_value(test['p_holm']).replace(' ', '')}" if test else ""
        rows.append([*row, text.span(entry.interval(group.metric)), entry.verdict + p])
    return rows if len(group.entries) > 1 else [row[:-1] for row in rows]


def notes_on(group: Group) -> Iterator[str]:
    entries, metric = group.entries, group.metric
    kinds = _names_by(entries, lambda entry: [entry.task["scored_on"]])
    for kind, names in kinds.items():
        note = f"{listed(names)}: " * (len(kinds) > 1) + _KINDS_OF_SCORE[kind]
        yield note
    yield from _on_sealed_rows([each for each in entries if each.task["scored_on"] == "validation"])
    for kind in ("code", "data"):
        if paths := _changed_inputs(group, kind):
            yield f"The {kind} differs, not only the params: {listed(paths)}."
    if any(len(entry.runs) > 1 for entry in entries):
        yield f"Scores are means over seeds. The spread is the standard deviation of the {metric}."
    if tests := sorted({entry.test["test"] for entry in entries if entry.test}):
        other = "base" if any(entry.verdict == "base" for entry in entries) else "best"
        yield (
            f"Verdicts compare {metric} with the {other}: {' or '.join(tests)}, Holm-corrected. "
            "Tied means that the gap could be chance."
        )
        if any(entry.verdict == "unclear" for entry in entries):
            yield (
                f"Unclear means far behind the {other}, with too few seeds, folds or rows to "
                "prove it."
            )
        if single := [e.name for e in entries if text.is_single_fit(e.model, len(e.runs))]:
            yield text.single_fits(single)
    if len(rows := _names_by(entries, lambda entry: [entry.pairing(metric)])) > 1:
        shared = "; ".join(listed(names) for names in rows.values() if len(names) > 1)
        paired = f"only these are paired: {shared}" if tests else "nothing is paired"
        same_rows = len({entry.task["scored_rows"] for entry in entries}) == 1
        yield f"The {'positive classes' if same_rows else 'scored rows'} differ, so {paired}."
    lacking = [entry for entry in entries if not entry.evidence(metric)]
    for obstacle, names in _names_by(lacking, lambda entry: [entry.obstacles[metric]]).items():
        yield f"{listed(names)}: not tested. {obstacle}"
    for warning, names in _names_by(entries, lambda entry: entry.warnings).items():
        yield f"warning: {listed(names)}: {warning}"


def _on_sealed_rows(entries: list[Entry]) -> Iterator[str]:
    sealed = {sealed_rows_of(entry.task) for entry in entries}
    if len(sealed) > 1:
        yield "They do not all seal the same rows, so one may score what another has sealed."
    if looks := max(map(count_looks, sealed), default=0):
        yield describe_looks(looks)


def _names_by(things: Iterable[_T], keys: Callable[[_T], list[str]]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for thing in things:
        for key in keys(thing):
            names.setdefault(key, []).append(thing.name)
    return names


def wrapped(note: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        note, WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
