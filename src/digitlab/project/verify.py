"""Rebuilding the committed state from nothing, and comparing it with what is committed."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.core.files import read_json
from digitlab.evaluation.scores import Record
from digitlab.project import outputs
from digitlab.project.leftovers import lock_hash
from digitlab.project.lineage import Lineage
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import require_project
from digitlab.project.programs import dvc, git, submodules
from digitlab.project.staleness import remedy_for, stale_stages

TOLERANCE = 0.005  # on each score in the summary; docs/reproducibility.md has the measurements
_ARITHMETIC = "train@"  # only these stages may depart on another CPU or library build,
_DRAWING = "plot@", "report"  # and these with another build of the font or PNG library


class Verdict(NamedTuple):
    result: str  # identical, within tolerance or differs
    reason: str


def verify(say: Callable[[str], None]) -> Verdict:
    require_project()
    if git("status", "--porcelain", "--untracked-files=no"):
        say("There are uncommitted changes. They are not checked.")
    with tempfile.TemporaryDirectory(prefix="digitlab-verify-") as scratch:
        clone = _clone(Path(scratch, "clone"))
        if not (clone / paths.LOCK).exists() or not (clone / outputs.SUMMARY).exists():
            return Verdict("differs", "no results are committed. Run `dvc repro`, and commit.")
        committed = Lock.read(clone)
        if fault := _edited_output(clone, committed) or _stale_stage(committed):
            return Verdict("differs", fault)
        scores = read_json(clone / outputs.SUMMARY)

        def rebuild() -> Lock:
            (clone / paths.LOCK).unlink()
            caches = {"DIGITLAB_CACHE": f"{scratch}/cache", "DVC_SITE_CACHE_DIR": f"{scratch}/dvc"}
            dvc("repro", "--no-run-cache", folder=clone, variables=caches)
            return Lock.read(clone)

        say("Rebuilding everything in a temporary clone.")
        try:
            rebuilt = rebuild()
        except DigitlabError as error:
            return Verdict("differs", f"the rebuild failed: {error}")
        if not (departing := _departing(committed, rebuilt)):
            return Verdict(
                "identical", f"all {len(rebuilt.stages)} stages gave the committed bytes."
            )

        first = f"{departing[0]} is the first stage that departs"
        gap = _largest_gap(scores, read_json(clone / outputs.SUMMARY))
        if committed.outs(departing[0]) == rebuilt.outs(departing[0]):
            return Verdict("differs", f"{first}: it once read files that a clone does not have.")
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
    _check_out(Path(top), git("rev-parse", "HEAD").strip(), target)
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


def _check_out(repository: Path, commit: str, target: Path) -> None:
    """Submodules are cloned from their checkouts here, so that no network is needed."""
    git("clone", "--quiet", "--no-checkout", str(repository), str(target))
    git("checkout", "--quiet", "--detach", commit, folder=target)
    for path, pinned in submodules(commit, target).items():
        if (repository / path / ".git").exists():
            _check_out(repository / path, pinned, target / path)


def _edited_output(project: Path, lock: Lock) -> str | None:
    for name in lock.stages:
        for path, wanted in lock.outs(name).items():
            if (project / path).exists() and lock_hash(project / path) != wanted:
                fault = f"the committed {path} is not what dvc.lock says that {name} wrote"
                return f"{fault}. Run `dvc repro`, and commit."
    return None


def _stale_stage(lock: Lock) -> str | None:
    sources = Lineage(lock).sources(lock.stages)
    if not (changes := stale_stages(sources, git("rev-parse", "HEAD").strip())):
        return None
    fault = f"{changes[0].stage} depends on {changes[0].path}, which has changed"
    return f"dvc.lock is stale: {fault}. {remedy_for(changes)}"


def _departing(old: Lock, new: Lock) -> list[str]:
    """The stages that wrote other bytes, or that read others than the lock says."""

    def differs(name: str) -> bool:
        read = old.deps(name)
        other_deps = any(read.get(path, md5) != md5 for path, md5 in new.deps(name).items())
        return other_deps or old.outs(name) != new.outs(name)

    return list(filter(differs, new.stages))


def _largest_gap(old: Record, new: Record) -> float:
    models = [name for name in new if isinstance(new[name], dict)]
    if old.keys() != new.keys():
        return 1.0
    return float(max(abs(old[name][key] - new[name][key]) for name in models for key in new[name]))
