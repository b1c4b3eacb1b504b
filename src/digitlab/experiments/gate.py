"""Whether later revisions are worse than a base. Only evidence can pass."""

from collections.abc import Iterator
from dataclasses import dataclass

from digitlab.core.errors import under_key
from digitlab.data.extras import plain_name
from digitlab.evaluation.statistics import Evidence, compare_all, interval
from digitlab.experiments.comparison import Entry, Group, testable
from digitlab.experiments.revisions import Revision
from digitlab.project.staleness import remedy_for, stale_stages
from digitlab.reporting import text

PASSED, WORSE, UNKNOWN = 0, 1, 2  # exit statuses


@dataclass
class Judgement:
    groups: list[Group]  # of the models whose results changed, or of all if none did
    worse: list[str]
    unknown: list[str]  # why something cannot be told

    @property
    def status(self) -> int:
        return WORSE if self.worse else UNKNOWN if self.unknown else PASSED


def judge(revisions: list[Revision], metric: str) -> Judgement:
    """Test each model of the first revision against itself in each later one."""
    base, *later = revisions
    unknown = [reason for revision in revisions for reason in _out_of_date(revision)]
    groups, worse = [], []
    pairs: dict[tuple[Evidence, Evidence], tuple[str, Entry]] = {}
    for model in base.results:
        old, *news = [Entry.of(each, model) for each in revisions if model in each.results]
        old.verdict = "base"
        groups.append(Group.of(model, metric, [old, *news]))
        lacking = (each for each in later if model not in each.results)
        gone = [each.name for each in lacking if plain_name(model) not in each.stale]
        unknown += [f"{name} has no model {model}." for name in gone]
        for new in news:
            before, after = testable(old, metric), testable(new, metric)
            if new.pairing(metric) != old.pairing(metric):
                unknown.append(
                    f"{model} has other scored rows, or another positive class, in {new.name}."
                )
            elif new.runs == old.runs:
                new.verdict = "same"
            elif before and after:
                pairs[after, before] = model, new
            else:
                unknown.append(f"{model} has no held-out {metric} to test in {new.name}.")

    for (after, before), test in compare_all(pairs).items():
        model, new = pairs[after, before]
        new.against, new.test, new.verdict = base.name, test, "tied"
        fall = (
            f"{model}'s {metric} falls from {before.mean:.4f} to {after.mean:.4f} "
            f"in {new.name} {text.basis(test)}."
        )
        if test["real"]:
            new.verdict = "better" if test["difference"] > 0 else "worse"
            worse += [fall] * (new.verdict == "worse")
        elif after.mean < interval(before)[0]:
            new.verdict = "unclear"
            unknown.append(f"{fall} That is below the base's 95% interval, but could be chance.")
    changed = [g for g in groups if any(e.verdict not in ("base", "same") for e in g.entries)]
    return Judgement(changed or groups, worse, unknown)


def _out_of_date(revision: Revision) -> Iterator[str]:
    if revision.stale:
        models = text.listed(revision.stale)
        yield f"{revision.name} has stale or missing scores for {models}. Run `dvc repro` there."
    sources = [source for model in revision.results for source in revision.sources(model)]
    with under_key(f"{revision.name}: "):
        changes = stale_stages(sources, revision.commit, {source.stage for source in sources})
    if changes:
        changed = text.listed(sorted({change.path for change in changes}))
        yield f"{revision.name} was scored before {changed} changed. {remedy_for(changes)}"
