"""Comparing each model with itself across experiments."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from digitlab.core.errors import DigitlabError, suggest, under_key
from digitlab.core.files import Array
from digitlab.data.extras import plain_name
from digitlab.evaluation.probability_effects import probability_effects
from digitlab.evaluation.runs import Run, means_of, runs_of, spreads_of
from digitlab.evaluation.scores import OF_PROBABILITIES, SCORES, Record, advantage
from digitlab.evaluation.statistics import Evidence, compare_all, interval
from digitlab.experiments.cached_outcomes import cached_outcome
from digitlab.experiments.revisions import Revision
from digitlab.experiments.verdicts import verdict

_OF_ALL_CLASSES = "accuracy", "auc", "log_loss"  # the same whichever of two classes is positive


@dataclass(eq=False)
class Entry:
    """One setting of a model, with the runs of all its seeds."""

    model_name: str
    revisions: list[Revision]
    settings: dict[str, Any]  # by dotted key, without seeds
    seeds: list[dict[str, Any]]  # the keys about seeds, for each revision
    inputs: dict[str, str]
    task: Record
    model: Record
    runs: list[Run]
    warnings: list[str]
    verdict: str = "unpaired"
    against: str | None = None
    test: Record = field(default_factory=dict)
    obstacles: dict[str, str] = field(default_factory=dict)  # why a metric cannot be tested
    _evidence: dict[str, Evidence | None] = field(default_factory=dict)

    @classmethod
    def of(cls, revision: Revision, name: str) -> "Entry":
        task, model = revision.results[name]
        inputs = {source.path: source.md5 for source in revision.sources(name)}
        settings, own = dict(flattened(model["params"])), f"models.{plain_name(name)}"
        keys = "seed", f"tasks.{settings[f'{own}.task']}.seed", f"{own}.seed", f"{own}.seeds"
        seeds = {key: seed for key in keys if (seed := settings.pop(key, None)) is not None}
        runs, warnings = runs_of(model), model["warnings"]
        return cls(name, [revision], settings, [seeds], inputs, task, model, runs, warnings)

    @property
    def name(self) -> str:
        return self.revisions[0].name

    @property
    def label(self) -> str:
        more = len(self.revisions) - 1
        return f"{self.name} +{more}" if more else self.name

    @property
    def scores(self) -> Record:
        return means_of(self.runs)

    @property
    def spreads(self) -> Record:
        return spreads_of(self.runs)

    def pairing(self, metric: str) -> str:
        """The same in two entries if their values of this metric can be tested as a pair."""
        return str((self.task["scored_rows"], metric in _OF_ALL_CLASSES or self.task["positive"]))

    def has_same(self, metric: str, other: "Entry") -> bool:
        """Whether every fit has the very same score in both, and the same answers if known."""

        def outline(entry: Entry) -> object:
            return [(run.mistakes, [fold.get(metric) for fold in run.folds]) for run in entry.runs]

        return outline(self) == outline(other)

    def evidence(self, metric: str) -> Evidence | None:
        """None if this metric cannot be tested. `obstacles` then says why."""
        if metric not in self._evidence:
            try:
                self._evidence[metric] = self._gather_evidence(metric)
            except DigitlabError as error:
                self._evidence[metric], self.obstacles[metric] = None, str(error)
        return self._evidence[metric]

    def _gather_evidence(self, metric: str) -> Evidence:
        folds = [fold for run in self.runs for fold in run.folds]
        on_one_split = bool(self.runs[0].mistakes)
        needs_answers = on_one_split and metric not in _OF_ALL_CLASSES
        lacks_answers = needs_answers and not all(run.answers for run in self.runs)
        if lacks_answers or not all(metric in fold for fold in folds):
            raise DigitlabError(
                f"It was stored without what a test of {metric} needs. Run it again."
            )
        if any(fold[metric] is None for fold in folds):
            raise DigitlabError(f"It has no {metric}, for want of probabilities or of a class.")
        if not (on_one_split and metric in OF_PROBABILITIES):
            return Evidence.of(self.task, self.runs, metric)
        with under_key(f"On one split, a test of {metric} needs each row's probabilities. "):
            effects = [self._effects_from_cache(run, metric) for run in self.runs]
        return Evidence.of(self.task, self.runs, metric, effects)

    def _effects_from_cache(self, run: Run, metric: str) -> Array:
        stored = {each: runs_of(each.results[self.model_name][1]) for each in self.revisions}
        revision = next(each for each in stored if run in stored[each])
        outcome, subset = cached_outcome(revision, self.model_name)
        seed = stored[revision].index(run)
        return probability_effects(metric, outcome, seed, subset.targets, subset.positive)

    def interval(self, metric: str) -> tuple[float, float] | None:
        evidence = self.evidence(metric)
        return interval(evidence) if evidence else None

    def absorbs(self, other: "Entry") -> bool:
        """Take in a result of the same setting, if it is known already or is another seed's."""
        if not (new := [run for run in other.runs if run not in self.runs]):
            return True
        if other.inputs != self.inputs or other.seeds[0] in self.seeds:
            return False
        if len(other.runs) == len(self.runs) + len(new):  # it holds all that is here
            self.revisions, self.seeds = [], []
        self.revisions += other.revisions
        self.seeds += other.seeds
        self.runs += new
        self.warnings = list(dict.fromkeys(self.warnings + other.warnings))
        return True


@dataclass
class Group:
    """A model's entries, and the params that differ among them."""

    model: str
    metric: str
    keys: list[str]
    entries: list[Entry]

    @classmethod
    def of(cls, model: str, metric: str, entries: list[Entry]) -> "Group":
        if len({entry.task["scored_rows"] for entry in entries}) > 1:
            _show_the_seed_of_the_rows(entries)
        keys = dict.fromkeys(key for entry in entries for key in entry.settings)
        return cls(model, metric, [key for key in keys if _differs(key, entries)], entries)

    def ranked(self) -> list[Entry]:
        return sorted(self.entries, key=lambda entry: _rank(entry, self.metric))


def _differs(key: str, entries: list[Entry]) -> bool:
    """A dataset's keys count only among the entries that read it."""
    section, _, rest = key.partition(".")
    if section == "datasets":
        entries = [e for e in entries if rest.partition(".")[0] in e.model["params"]["datasets"]]
    return len({repr(entry.settings.get(key)) for entry in entries}) > 1


def _show_the_seed_of_the_rows(entries: list[Entry]) -> None:
    own = [next((k for k in e.seeds[0] if k.startswith("tasks.")), "seed") for e in entries]
    for entry, key in zip(entries, own, strict=True):
        entry.settings[max(own)] = entry.seeds[0][key]


def compare(revisions: list[Revision], sort: str | None, metric: str) -> list[Group]:
    """A group for each model that the experiments affect, or for all if they affect none."""
    models = dict.fromkeys(model for revision in revisions for model in revision.results)
    groups = [Group.of(model, metric, _folded(model, revisions)) for model in models]
    first = {*revisions[0].results, *revisions[0].stale}

    def affected(group: Group) -> bool:
        return sum(len(entry.revisions) for entry in group.entries) > 1 or group.model not in first

    groups = list(filter(affected, groups)) or groups
    for group in groups:
        _judge(group)
    return in_order(groups, sort or metric)


def in_order(groups: list[Group], sort: str) -> list[Group]:
    """Any param may be named. Where it does not differ, the metric decides."""
    keys = [key for g in groups for e in g.entries for key in (*g.keys, *e.settings, *e.seeds[0])]
    matches = columns_named(sort, list(dict.fromkeys(keys))) if groups else []
    for group in groups:
        key = next((key for key in matches if key in group.keys), matches[0])
        group.entries = sorted(group.ranked(), key=lambda entry: _rank(entry, key))
    return groups


def columns_named(sort: str, keys: list[str]) -> list[str]:
    columns = [*SCORES, "experiment", *keys]
    if not (matches := [key for key in columns if key == sort or key.endswith(f".{sort}")]):
        raise DigitlabError(f"--sort: there is no column {sort}. {suggest(sort, columns)}")
    return matches


def _folded(model: str, revisions: list[Revision]) -> list[Entry]:
    """Each distinct result once, and the seeds of a setting together."""
    by_setting: dict[str, list[Entry]] = {}
    for entry in (Entry.of(each, model) for each in revisions if model in each.results):
        setting = json.dumps([sorted(entry.settings.items()), entry.task["scored_rows"]])
        known = by_setting.setdefault(setting, [])
        if not any(each.absorbs(entry) for each in known):
            known.append(entry)
    return [entry for entries in by_setting.values() for entry in entries]


def flattened(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in params.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def testable(entry: Entry, metric: str) -> Evidence | None:
    """On training rows, a significant difference says nothing about new data."""
    return None if entry.task["scored_on"] == "training" else entry.evidence(metric)


def _judge(group: Group) -> None:
    """Test each entry against the best that was scored on the same rows.

    The best is only known afterwards, so the correction is over all pairs.
    """
    by_rows: dict[str, dict[Evidence, Entry]] = {}
    for entry in group.ranked():
        if evidence := testable(entry, group.metric):
            by_rows.setdefault(entry.pairing(group.metric), {})[evidence] = entry
    tests = compare_all(list(peers) for peers in by_rows.values())
    for peers in by_rows.values():
        (of_best, best), *others = peers.items()
        for evidence, entry in others:
            entry.against, entry.test = best.name, tests[of_best, evidence]
            best.verdict, entry.verdict = "best", verdict(evidence, of_best, entry.test)


def _rank(entry: Entry, key: str) -> Any:
    if key in SCORES:
        score = entry.scores[key]
        return float("inf") if score is None else -advantage(key, score)
    return entry.name if key == "experiment" else natural_order(entry.settings.get(key))


def natural_order(value: Any) -> tuple[int, Any]:
    """Numbers, then lists, then words, then null."""
    if isinstance(value, int | float):
        return 0, value
    if isinstance(value, list):
        return 1, [natural_order(item) for item in value]
    return (3, "") if value is None else (2, str(value))
