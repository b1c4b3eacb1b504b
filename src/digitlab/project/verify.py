"""`digitlab verify`: rebuilds the last commit in a new clone, and compares it with dvc.lock.

The result is "identical" if every stage writes the committed bytes. It is "within tolerance" if the
differences are small, repeatable, and of a kind that another machine can cause. Anything else is
"differs". docs/reproducibility.md has the details.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.core.files import read_json
from digitlab.evaluation.scores import Record
from digitlab.project import outputs
from digitlab.project.dvc_internals import open_dvc
from digitlab.project.leftovers import output_hash
from digitlab.project.lineage import Lineage
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock
from digitlab.project.programs import dvc, git, submodules
from digitlab.project.staleness import remedy_for, stale_inputs

TOLERANCE = 0.005  # on each score in the summary; docs/reproducibility.md has the measurements
# Only these stages may write other bytes on another machine. Training may round differently on
# another CPU, and figures depend on the builds of the font and PNG libraries.
_MACHINE_DEPENDENT_STAGES = "train@", "plot@", "report"


class Verification(NamedTuple):
    """The result of `digitlab verify`, and a sentence that explains it."""

    result: str  # "identical", "within tolerance" or "differs"
    reason: str


def verify(say: Callable[[str], None]) -> Verification:
    """Check that HEAD's committed results can be rebuilt. `say` prints lines of progress."""
    paths.require_project()
    if git("status", "--porcelain", "--untracked-files=no"):
        say("There are uncommitted changes. They are not checked.")
    with tempfile.TemporaryDirectory(prefix="digitlab-verify-") as scratch:
        clone = _clone_head(Path(scratch, "clone"))
        if not (clone / paths.LOCK).exists() or not (clone / outputs.SUMMARY).exists():
            return Verification("differs", "no results are committed. Run `dvc repro`, and commit.")
        committed = Lock.read(clone)
        if fault := _describe_edited_output(clone, committed) or _describe_stale_stage(committed):
            return Verification("differs", fault)
        return _rebuild_and_compare(clone, committed, Path(scratch), say)


def _rebuild_and_compare(
    clone: Path, committed: Lock, scratch: Path, say: Callable[[str], None]
) -> Verification:
    """Run the whole pipeline in the clone, and compare its new dvc.lock with the `committed` one.

    A difference is within tolerance only if it starts in a stage that depends on the machine, no
    score moves by more than TOLERANCE, and a second rebuild gives the same bytes as the first.
    """
    committed_scores = read_json(clone / outputs.SUMMARY)
    say("Rebuilding everything in a temporary clone.")
    try:
        rebuilt = _rebuild(clone, scratch)
    except DigitlabError as error:
        return Verification("differs", f"the rebuild failed: {error}")
    differing = _differing_stages(committed, rebuilt)
    if not differing:
        reason = f"all {len(rebuilt.stages)} stages gave the committed bytes."
        return Verification("identical", reason)

    stage = differing[0]
    finding = f"{stage} is the first stage that departs"
    gap = _largest_score_gap(committed_scores, read_json(clone / outputs.SUMMARY))
    if committed.outs(stage) == rebuilt.outs(stage):  # then it is the stage's deps that differ
        return Verification("differs", f"{finding}: it once read files that a clone does not have.")
    if not stage.startswith(_MACHINE_DEPENDENT_STAGES):
        return Verification("differs", f"{finding}, and it should be exact on any machine.")
    if gap > TOLERANCE:
        return Verification("differs", f"{finding}, and a score moves by {gap:.4f}.")
    say("Some bytes differ. Rebuilding again, to tell another machine from chance.")
    if nondeterministic := _differing_stages(rebuilt, _rebuild(clone, scratch)):
        cause = "gives other bytes each time it runs. Is a random generator unseeded?"
        return Verification("differs", f"{nondeterministic[0]} {cause}")
    return Verification("within tolerance", f"{finding}. No score moves by more than {gap:.4f}.")


def _rebuild(clone: Path, scratch: Path) -> Lock:
    """Run every stage in the clone, without the user's caches, and return the new lock."""
    (clone / paths.LOCK).unlink()
    caches = {"DIGITLAB_CACHE": f"{scratch}/cache", "DVC_SITE_CACHE_DIR": f"{scratch}/dvc"}
    dvc("repro", "--no-run-cache", folder=clone, variables=caches)
    return Lock.read(clone)


def _clone_head(target: Path) -> Path:
    """Clone HEAD into `target`, and fetch its `dvc add`ed data into the clone.

    Return the project's folder in the clone, which may be a subfolder of `target`.
    """
    root, prefix = git("rev-parse", "--show-toplevel", "--show-prefix").split("\n")[:2]
    _check_out(Path(root), git("rev-parse", "HEAD").strip(), target)
    project = target / prefix
    dvc("cache", "dir", "--local", str(target.with_name("dvc-cache")), folder=project)
    in_git = git("ls-files", "-z", "*.dvc", folder=project).split("\0")[:-1]
    with open_dvc() as repository:
        dvc_files = [file for file in in_git if not repository.ignores(file)]
    if dvc_files:
        # The user's own cache serves as the remote, so no network is needed.
        dvc("remote", "add", "--local", "workspace", dvc("cache", "dir").strip(), folder=project)
        try:
            dvc("pull", "--remote", "workspace", *dvc_files, folder=project)
        except DigitlabError as error:
            raise DigitlabError(
                f"some raw data is missing. `dvc pull` it first.\n{error}"
            ) from error
    return project


def _check_out(repository: Path, commit: str, target: Path) -> None:
    """Clone a commit into `target`. Its submodules are cloned from their local checkouts."""
    git("clone", "--quiet", "--no-checkout", str(repository), str(target))
    git("checkout", "--quiet", "--detach", commit, folder=target)
    for path, pinned_commit in submodules(commit, target).items():
        if (repository / path / ".git").exists():
            _check_out(repository / path, pinned_commit, target / path)


def _describe_edited_output(project: Path, lock: Lock) -> str | None:
    """Return a message if a committed output, such as a metrics file, differs from the lock."""
    for stage in lock.stages:
        for path, recorded_hash in lock.outs(stage).items():
            if (project / path).exists() and output_hash(project / path) != recorded_hash:
                fault = f"the committed {path} is not what dvc.lock says that {stage} wrote"
                return f"{fault}. Run `dvc repro`, and commit."
    return None


def _describe_stale_stage(lock: Lock) -> str | None:
    """Return a message if HEAD's code, data or params are not those that the lock recorded."""
    sources = Lineage(lock).source_deps(lock.stages)
    changes = stale_inputs(sources, git("rev-parse", "HEAD").strip())
    if not changes:
        return None
    fault = f"{changes[0].stage} depends on {changes[0].path}, which has changed"
    return f"dvc.lock is stale: {fault}. {remedy_for(changes)}"


def _differing_stages(old: Lock, new: Lock) -> list[str]:
    """Return the stages that read or wrote other bytes in `new` than in `old`."""

    def differs(stage: str) -> bool:
        old_deps, new_deps = old.deps(stage), new.deps(stage)
        read_other_bytes = any(old_deps.get(path, md5) != md5 for path, md5 in new_deps.items())
        return read_other_bytes or old.outs(stage) != new.outs(stage)

    return [stage for stage in new.stages if differs(stage)]


def _largest_score_gap(old: Record, new: Record) -> float:
    """Return the largest change of any score between two versions of metrics/summary.json.

    If they do not list the same models, return 1, which is the most that a score can change.
    """
    if old.keys() != new.keys():
        return 1.0
    # Each model has a dict of scores. The other keys repeat the scores of the headline model.
    models = [name for name in new if isinstance(new[name], dict)]
    gaps = (abs(old[model][score] - new[model][score]) for model in models for score in new[model])
    return float(max(gaps))
