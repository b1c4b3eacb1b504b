"""Comparing each model with itself across experiments."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from digitlab.core.errors import DigitlabError, suggest
from digitlab.evaluation.scores import HEADLINE, Record
from digitlab.evaluation.statistics import Evidence, compare_pairs
from digitlab.experiments.revisions import Revision


@dataclass
class Entry:
    """One model's result in one experiment."""

    experiment: str
    settings: dict[str, Any]  # by dotted key
    task: Record
    model: Record
    verdict: str = "unpaired"  # or best, worse, tied: among the entries scored on the same rows
    against: str | None = None
    test: Record = field(default_factory=dict)


@dataclass
class Group:
    """A model's entries, and the params that differ among them."""

    model: str
    keys: list[str]
    entries: list[Entry]


def compare(revisions: list[Revision], sort: str = "accuracy") -> list[Group]:
    """A group for each model that the experiments affect, or for all if they affect none."""
    models = dict.fromkeys(model for revision in revisions for model in revision.results)
    groups = [_group(model, revisions) for model in models]
    first = {*revisions[0].results, *revisions[0].stale}
    groups = [g for g in groups if len(g.entries) > 1 or g.model not in first] or groups
    matches = columns_named(sort, [key for group in groups for key in group.keys])
    for group in groups:
        _judge(group.entries)
        key = next((key for key in matches if key in group.keys), matches[0])
        group.entries.sort(key=lambda entry: _rank(entry, key))
    return groups


def columns_named(sort: str, keys: list[str]) -> list[str]:
    columns = [*HEADLINE, "experiment", *keys]
    if not (matches := [key for key in columns if key == sort or key.endswith(f".{sort}")]):
        raise DigitlabError(f"--sort: there is no column {sort}. {suggest(sort, columns)}")
    return matches


def _group(model: str, revisions: list[Revision]) -> Group:
    distinct: dict[str, Entry] = {}
    for revision in revisions:
        if model in revision.results:
            task, result = revision.results[model]
            entry = Entry(revision.name, dict(flattened(result["params"])), task, result)
            distinct.setdefault(
                json.dumps([sorted(entry.settings.items()), result["scores"]]), entry
            )
    entries = list(distinct.values())
    keys = dict.fromkeys(key for entry in entries for key in entry.settings)
    differ = [
        k for k in keys if any(e.settings.get(k) != entries[0].settings.get(k) for e in entries)
    ]
    return Group(model, differ, entries)


def flattened(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in params.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _judge(entries: list[Entry]) -> None:
    """Test each entry against the best that was scored on the same rows.

    The best is only known afterwards, so the correction is over all pairs.
    """
    by_rows: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: _rank(entry, "accuracy")):
        if entry.task["scored_on"] != "training":
            by_rows.setdefault(entry.task["scored_rows"], []).append(entry)
    pairs = [pair for peers in by_rows.values() for pair in combinations(peers, 2)]
    evidence = [
        (Evidence(**a.model["evidence"]), Evidence(**b.model["evidence"])) for a, b in pairs
    ]
    for (better, worse), test in zip(pairs, compare_pairs(evidence), strict=True):
        if better is by_rows[better.task["scored_rows"]][0]:
            better.verdict, worse.verdict = "best", "worse" if test["real"] else "tied"
            worse.against, worse.test = better.experiment, test


def _rank(entry: Entry, key: str) -> Any:
    if key in HEADLINE:
        return -entry.model["scores"][key]
    return entry.experiment if key == "experiment" else natural_order(entry.settings.get(key))


def natural_order(value: Any) -> tuple[int, Any]:
    """Numbers, then lists, then words, then null."""
    if isinstance(value, int | float):
        return 0, value
    if isinstance(value, list):
        return 1, [natural_order(item) for item in value]
    return (3, "") if value is None else (2, str(value))
