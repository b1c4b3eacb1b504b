"""A comparison as text of 100 columns, Markdown, CSV or JSON."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

from digitlab.core.files import csv_text
from digitlab.evaluation.scores import HEADLINE, Record
from digitlab.experiments.comparison import Entry, Group
from digitlab.experiments.revisions import Revision
from digitlab.reporting import text

WIDTH = 100
_LONGEST_NAME = 26
_KINDS_OF_SCORE = {
    "test": "These are TEST scores. Picking the best by them flatters it: tune with "
    "split.validation=true, then score the winner once.",
    "validation": "These are VALIDATION scores. The test rows are untouched.",
    "training": "These are TRAINING scores (resubstitution). They say little about new data.",
}


def show(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def column_names(group: Group) -> list[str]:
    """Each key's last word, unless that is ambiguous."""
    words = [key.rpartition(".")[2] for key in group.keys]
    return [w if words.count(w) == 1 else key for w, key in zip(words, group.keys, strict=True)]


def as_text(groups: list[Group]) -> str:
    parts = []
    for group in groups:
        rows = _rows(group)
        rows = [[text.short(row[0], _LONGEST_NAME), *row[1:]] for row in rows]
        lines = text.plain_table(rows).splitlines()
        if max(map(len, lines)) > WIDTH:  # put the params under each row
            params = slice(1, 1 + len(group.keys))
            header, *bare = text.plain_table([row[:1] + row[params.stop :] for row in rows]).split(
                "\n"
            )
            lines = [header]
            for line, row in zip(bare, rows[1:], strict=True):
                pairs = map("=".join, zip(rows[0][params], row[params], strict=True))
                lines += [line, *_wrapped("  ".join(pairs), "    ")]
        notes = [line for note in _notes(group) for line in _wrapped(note)]
        parts.append("\n".join([f"{group.model}", *lines, *notes]))
    return "\n\n".join(parts) + "\n"


def as_markdown(groups: list[Group]) -> str:
    parts = []
    for group in groups:
        parts += [f"### {group.model}", text.markdown_table(_rows(group))]
        parts.append(" ".join(map(text.escape_markdown, _notes(group))))
    return "\n\n".join(parts) + "\n"


def as_csv(groups: list[Group]) -> str:
    keys = list(dict.fromkeys(key for group in groups for key in group.keys))
    rows = []
    for record in _records(groups):
        params = record.pop("params")
        record["warnings"] = " ".join(record["warnings"])
        rows.append(record | {key: show(params[key]) if key in params else "" for key in keys})
    return csv_text([*(list(row) for row in rows[:1]), *(list(row.values()) for row in rows)])


def as_json(groups: list[Group]) -> str:
    return json.dumps(list(_records(groups)), indent=1, allow_nan=False) + "\n"


FORMATS = {"text": as_text, "markdown": as_markdown, "csv": as_csv, "json": as_json}


def stale_notes(revisions: list[Revision]) -> Iterator[str]:
    for revision in revisions:
        if revision.stale:
            yield from _wrapped(
                f"{revision.name}: not shown, as their scores are stale or missing: "
                f"{', '.join(revision.stale)}. Run the whole pipeline there."
            )


def _records(groups: list[Group]) -> Iterator[Record]:
    for group in groups:
        for entry in group.entries:
            yield {
                "experiment": entry.experiment,
                "model": group.model,
                "params": {key: entry.settings.get(key) for key in group.keys},
                **{name: entry.model["scores"][name] for name in HEADLINE},
                **dict(
                    zip(("accuracy_low", "accuracy_high"), entry.model["interval"], strict=True)
                ),
                "scored_on": entry.task["scored_on"],
                "verdict": entry.verdict,
                "against": entry.against,
                **{name: entry.test.get(name) for name in ("test", "p", "p_holm")},
                "warnings": entry.model["warnings"],
            }


def _rows(group: Group) -> list[list[str]]:
    rows = [["experiment", *column_names(group), *text.SCORE_COLUMNS, "verdict"]]
    for entry in group.entries:
        values = [show(entry.settings.get(key)) for key in group.keys]
        rows.append([entry.experiment, *values, *text.score_cells(entry.model), _verdict(entry)])
    return rows


def _verdict(entry: Entry) -> str:
    if not entry.test:
        return entry.verdict
    return f"{entry.verdict} {text.p_value(entry.test['p_holm']).replace(' ', '')}"


def _notes(group: Group) -> Iterator[str]:
    entries = group.entries
    kinds: dict[str, list[str]] = {}
    rows: dict[str, list[str]] = {}
    for entry in entries:
        kinds.setdefault(entry.task["scored_on"], []).append(entry.experiment)
        rows.setdefault(entry.task["scored_rows"], []).append(entry.experiment)
    for kind, names in kinds.items():
        yield f"{', '.join(names)}: " * (len(kinds) > 1) + _KINDS_OF_SCORE[kind]
    if tests := sorted({entry.test["test"] for entry in entries if entry.test}):
        yield (
            f"Verdicts compare accuracy with the best: {' or '.join(tests)}, Holm-corrected. "
            "Tied means that the gap could be chance."
        )
    if len(rows) > 1:
        shared = "; ".join(", ".join(names) for names in rows.values() if len(names) > 1)
        paired = f"only these are paired: {shared}" if tests else "nothing is paired"
        yield f"The scored rows differ, so {paired}."
    for entry in entries:
        yield from (f"warning: {entry.experiment}: {each}" for each in entry.model["warnings"])


def _wrapped(note: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        note, WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
