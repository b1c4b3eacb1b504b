"""Whether later revisions are worse than a base. Only evidence can pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.data.extras import plain_name
from digitlab.evaluation.statistics import Evidence, compare_all, interval
from digitlab.experiments.comparison import Entry, Group, testable
from digitlab.experiments.revisions import Revision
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
    remedy = "Run `dvc repro` there."
    if revision.stale:
        models = text.listed(revision.stale)
        yield f"{revision.name} has stale or missing scores for {models}. {remedy}"
    if edited := _edited_inputs(revision):
        yield f"{revision.name} was scored before {text.listed(edited)} changed. {remedy}"


def _edited_inputs(revision: Revision) -> list[str]:
    """The code and raw data that are not what dvc.lock says. DVC hashes them, by its own rules."""
    from dvc.dependency import ParamsDependency
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    lock, models = revision.lock, map(plain_name, revision.results)
    names = {stage.name for model in models for stage in lock.scoring(revision.params, model)}
    try:
        with Repo() as repo, repo.switch(revision.commit or "workspace"):
            stages = repo.index.stages
            added = {Path(o.fs_path): o for s in stages if s.is_data_source for o in s.outs}
            used = [stage for stage in stages if getattr(stage, "name", None) in names]
            if len(used) < len(names) or any(stage.cmd_changed for stage in used):
                return ["dvc.yaml"]
            deps = {
                (dep.def_path, dep.hash_info.value): dep
                for stage in used
                for dep in stage.deps
                if not isinstance(dep, ParamsDependency) and not lock.is_made(dep.def_path)
            }
            return sorted({d.def_path for d in deps.values() if _is_edited(d, added, revision)})
    except DvcException as error:
        raise DigitlabError(f"DVC cannot read {revision.name}: {error}") from error


def _is_edited(dep: Any, added: dict[Path, Any], revision: Revision) -> bool:
    """A commit holds only the hashes of the data that DVC tracks, and none of data outside it."""
    path = Path(dep.fs_path)
    if revision.commit is None and dep.exists:
        return bool(dep.changed_checksum())
    if path in added:
        return bool(added[path].hash_info.value != dep.hash_info.value)
    nested = any(path.is_relative_to(out) or out.is_relative_to(path) for out in added)
    if nested or Path(dep.def_path).is_absolute():
        return False
    return bool(not dep.exists or dep.changed_checksum())
