"""Rebuilding the committed state from nothing, and comparing it with what is committed."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.core.files import read_json
from digitlab.evaluation.scores import Record
from digitlab.project import outputs
from digitlab.project.leftovers import lock_hash
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import parse_yaml, read_params
from digitlab.project.programs import dvc, git

TOLERANCE = 0.005  # on each score in the summary; docs/reproducibility.md has the measurements
_ARITHMETIC = "train@"  # only these stages may depart on another CPU or library build,
_DRAWING = "plot@", "report"  # and these with another build of the font or PNG library

Stages = dict[str, Record]


class Verdict(NamedTuple):
    result: str  # identical, within tolerance or differs
    reason: str


def verify(say: Callable[[str], None]) -> Verdict:
    read_params()
    if git("status", "--porcelain", "--untracked-files=no"):
        say("There are uncommitted changes. They are not checked.")
    with tempfile.TemporaryDirectory(prefix="digitlab-verify-") as scratch:
        clone = _clone(Path(scratch, "clone"))
        if not (clone / paths.LOCK).exists() or not (clone / outputs.SUMMARY).exists():
            return Verdict("differs", "no results are committed. Run `dvc repro`, and commit.")
        committed, scores = _lock(clone), read_json(clone / outputs.SUMMARY)
        if fault := _edited_output(clone, committed) or _stale_stage(clone, committed):
            return Verdict("differs", f"{fault}. Run `dvc repro`, and commit.")

        def rebuild() -> Stages:
            (clone / paths.LOCK).unlink()
            caches = {"DIGITLAB_CACHE": f"{scratch}/cache", "DVC_SITE_CACHE_DIR": f"{scratch}/dvc"}
            dvc("repro", "--no-run-cache", folder=clone, variables=caches)
            return _lock(clone)

        say("Rebuilding everything in a temporary clone.")
        try:
            rebuilt = rebuild()
        except DigitlabError as error:
            return Verdict("differs", f"the rebuild failed: {error}")
        if not (departing := _departing(committed, rebuilt)):
            return Verdict("identical", f"all {len(rebuilt)} stages gave the committed bytes.")

        first = f"{departing[0]} is the first stage that departs"
        gap = _largest_gap(scores, read_json(clone / outputs.SUMMARY))
        if not departing[0].startswith((_ARITHMETIC, *_DRAWING)):
            return Verdict("differs", f"{first}, and it should be exact on any machine.")
        if gap > TOLERANCE:
            return Verdict("differs", f"{first}, and a score moves by {gap:.4f}.")
        say("Some bytes differ. Rebuilding again, to tell another machine from chance.")
        if unsteady := _departing(rebuilt, rebuild()):
            cause = "gives other bytes each time it runs. Is a random generator unseeded?"
            return Verdict("differs", f"{unsteady[0]} {cause}")
        return Verdict("within tolerance", f"{first}. No score moves by more than {gap:.4f}.")


def _clone(target: Path) -> Path:
    """HEAD, and the raw data that DVC tracks. Return the project's folder in it."""
    top, prefix = git("rev-parse", "--show-toplevel", "--show-prefix").split("\n")[:2]
    git("clone", "--quiet", "--no-checkout", top, str(target))
    git("checkout", "--quiet", "--detach", git("rev-parse", "HEAD").strip(), folder=target)
    project = target / prefix
    dvc("cache", "dir", "--local", str(target.with_name("dvc-cache")), folder=project)
    if tracked := git("ls-files", "*.dvc", folder=project).splitlines():
        dvc("remote", "add", "--local", "workspace", dvc("cache", "dir").strip(), folder=project)
        try:
            dvc("pull", "--remote", "workspace", *tracked, folder=project)
        except DigitlabError as error:
            raise DigitlabError(
                f"some raw data is missing. `dvc pull` it first.\n{error}"
            ) from error
    return project


def _lock(project: Path) -> Stages:
    return parse_yaml((project / paths.LOCK).read_bytes(), paths.LOCK)["stages"]  # type: ignore[no-any-return]


def _hashes(stage: Record, part: str) -> dict[str, str]:
    return {entry["path"]: entry["md5"] for entry in stage.get(part, [])}


def _edited_output(project: Path, stages: Stages) -> str | None:
    for name, stage in stages.items():
        for path, wanted in _hashes(stage, "outs").items():
            if (project / path).exists() and lock_hash(project / path) != wanted:
                return f"the committed {path} is not what dvc.lock says that {name} wrote"
    return None


def _stale_stage(project: Path, stages: Stages) -> str | None:
    """The first stage whose command, params, code or raw data are not those in dvc.lock."""
    made = [Path(path) for stage in stages.values() for path in _hashes(stage, "outs")]
    status = dvc("status", "--json", folder=project)
    for name, changes in json.loads(status[status.index("{") :]).items():
        if name not in stages or "changed command" in changes:
            return f"dvc.lock is stale: the stage {name} is new or has changed"
        deps = (each.get("changed deps", {}) for each in changes if isinstance(each, dict))
        for path, change in (item for each in deps for item in each.items()):
            if not any(out.is_relative_to(path) or Path(path).is_relative_to(out) for out in made):
                what = ", ".join(change) if isinstance(change, dict) else path
                return f"dvc.lock is stale: {name} depends on {what}, which has changed"
    return None


def _departing(old: Stages, new: Stages) -> list[str]:
    return [name for name in new if _hashes(old[name], "outs") != _hashes(new[name], "outs")]


def _largest_gap(old: Record, new: Record) -> float:
    models = [name for name in new if isinstance(new[name], dict)]
    if old.keys() != new.keys():
        return 1.0
    return float(max(abs(old[name][key] - new[name][key]) for name in models for key in new[name]))
