"""Tells whether stored results are out of date. `compare`, the gate, `promote` and `verify` use it.

There are two questions. `scores_are_current` is quick: do a model's stored scores belong to the
params.yaml and dvc.lock beside them? `stale_inputs` and `changed_sources` have DVC hash files: does
dvc.lock itself still match the code and the data?
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from digitlab.core.errors import listed
from digitlab.evaluation.scores import Record
from digitlab.project.contents import HashedFile, HashedPath, new_md5, overlap
from digitlab.project.dvc_internals import DvcRepository, StageState, open_dvc
from digitlab.project.lineage import Lineage, SourceDep
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params, WrittenParams
from digitlab.project.places import is_outside
from digitlab.project.programs import git, submodules, symbolic_links

_MOST_FILES_TRIED = 1000  # trying CRLF in one file at a time takes quadratic time


class StaleInput(NamedTuple):
    """A file or a folder that has changed since `stage` last ran."""

    stage: str
    path: str
    remedy: str | None = None  # what to do, if running the pipeline again would not be enough


def remedy_for(changes: Iterable[StaleInput]) -> str:
    """Return the sentences that tell the user how to bring the results up to date."""
    remedies = dict.fromkeys(change.remedy for change in changes if change.remedy)
    return " ".join(remedies) or "Run `dvc repro`, and commit."


def scores_are_current(model: str, task_results: Record, params: Params, lineage: Lineage) -> bool:
    """Return whether a model's scores in `task_results` come from these params and this lock.

    They may not: a run of only some stages, such as `dvc exp run -S ... train@model`, records new
    params or a new model beside old scores.
    """
    stored = task_results.get("models", {}).get(model)
    dataset_hashes = task_results.get("dataset_hashes", {}).items()
    return bool(
        stored
        and _was_scored_with(stored, params.affecting(model))
        and lineage.records_model(model, stored["lock_hash"])
        and all(lineage.hash_of(paths.DATASETS / name) == md5 for name, md5 in dataset_hashes)
    )


def _was_scored_with(model_results: Record, params: WrittenParams) -> bool:
    """Return whether the params stored with a model's scores are these params.

    They are compared as text, so that 1 and 1.0 differ. Version 0.1, whose results have no `seeds`,
    did not retrain for that difference, so its results are compared by value.
    """
    stored, current = model_results["params"], json.loads(json.dumps(params))
    if "seeds" not in model_results:
        return bool(stored == current)
    return json.dumps(stored, sort_keys=True) == json.dumps(current, sort_keys=True)


def stale_inputs(
    sources: list[SourceDep], commit: str | None, stages: Iterable[str] | None = None
) -> list[StaleInput]:
    """Return what has changed since the stages ran: code, raw data, a command or params.

    `sources` are the code and data as dvc.lock recorded them. They are compared with `commit`, or
    with the workspace if that is None. Without `stages`, every stage is checked.
    """
    with open_dvc(commit) as dvc:
        states = dvc.stage_states()
        removed_stage = StageState(redefined_in=paths.PIPELINE.name, deps=set())
        if stages is not None:
            states = {name: states.get(name, removed_stage) for name in stages}
        redefined = [
            StaleInput(name, state.redefined_in)
            for name, state in states.items()
            if state.redefined_in
        ]
        still_deps = [
            dep for dep in sources if dep.path in states.get(dep.stage, removed_stage).deps
        ]
        return [*_changed(dvc, still_deps, commit), *redefined]


def changed_sources(sources: Iterable[SourceDep]) -> list[StaleInput]:
    """Return the code and data among `sources` whose hash in the workspace is now another one."""
    with open_dvc() as dvc:
        return list(_changed(dvc, sources, None))


def _changed(
    dvc: DvcRepository, sources: Iterable[SourceDep], commit: str | None
) -> Iterator[StaleInput]:
    """Yield each source that differs in `commit`, or in the workspace if that is None."""
    first_readers: dict[tuple[str, str], str] = {}  # many stages share a dep: hash it only once
    for source in sources:
        first_readers.setdefault((source.path, source.md5), source.stage)
    dvc_tracked = dvc.output_hashes()
    uncheckable = _not_stored_in(commit, {path for path, _ in first_readers}, dvc_tracked)

    for (path, md5), stage in first_readers.items():
        if path in dvc_tracked and (commit or not dvc.exists(path)):
            # Only the hash of this data is at hand, in its .dvc file.
            if dvc_tracked[path] != md5:
                yield StaleInput(stage, path)
        elif path not in uncheckable:
            exists = dvc.exists(path)
            current = HashedPath.from_dvc(dvc, path) if exists else HashedPath(path, {})
            if not exists or current.md5 != md5:
                remedy = _remedy_if_git_differs(dvc, current, md5) if commit else None
                yield StaleInput(stage, path, remedy)


def _not_stored_in(commit: str | None, deps: set[str], dvc_tracked: Iterable[str]) -> set[str]:
    """Return the deps whose bytes a commit does not hold, so that they cannot be hashed there.

    They lie outside the repository, behind a link, in a submodule or in data that DVC tracks.
    """
    if not commit:
        return set()
    root, prefix = git("rev-parse", "--show-toplevel", "--show-prefix").split("\n")[:2]
    elsewhere = [*dvc_tracked, *submodules(commit), *symbolic_links(commit)]
    return {
        dep
        for dep in deps
        # The links on disk are the workspace's, and may not be the commit's.
        if is_outside(dep, Path(root, prefix), Path(root), follow_links=False)
        or any(overlap(dep, path) for path in elsewhere)
    }


def _remedy_if_git_differs(dvc: DvcRepository, committed: HashedPath, md5: str) -> str | None:
    """Explain why a committed dep lacks its hash `md5` from the lock, if the cause is git.

    DVC hashed the files on disk. Git may have stored them with other line endings, or not at all.
    Running the pipeline again would not mend that, so the user needs to be told which file it is.
    """
    with_crlf = {}
    for name, file in committed.files.items():
        crlf_bytes = dvc.read(name).replace(b"\n", b"\r\n")
        with_crlf[name] = file._replace(md5=new_md5(crlf_bytes).hexdigest())
    hashed_by_dvc = _files_with_hash(md5, committed, with_crlf)
    if not hashed_by_dvc:
        return None

    def differing_from(files: dict[str, HashedFile]) -> set[str]:
        return {
            name
            for name, file in hashed_by_dvc.items()
            if name not in files or files[name].md5 != file.md5
        }

    if uncommitted := sorted(differing_from(committed.files) & differing_from(with_crlf)):
        return (
            f"DVC hashed {listed(uncommitted)}, which git does not have like that. Commit it; or "
            "take it out, or list it in .dvcignore, and then run `dvc repro` and commit."
        )
    if crlf_files := sorted(differing_from(committed.files)):
        return (
            f"DVC hashed {listed(crlf_files)} with CRLF line endings, but git stores LF. "
            "Save with LF line endings, run `dvc repro`, and commit."
        )
    return None


def _files_with_hash(
    md5: str, committed: HashedPath, with_crlf: dict[str, HashedFile]
) -> dict[str, HashedFile] | None:
    """Guess the version of a dep that has the hash `md5`. Return its files, or None.

    In the clone where the pipeline ran, the workspace has that version. Elsewhere, as in CI, the
    committed files are tried with CRLF line endings: in all of them, and then in one at a time.
    """
    path = committed.path
    guesses = [HashedPath.read(Path(), path).files] if Path(path).exists() else []
    guesses.append(with_crlf)
    if len(with_crlf) <= _MOST_FILES_TRIED:
        guesses += [committed.files | {name: file} for name, file in with_crlf.items()]
    return next((files for files in guesses if HashedPath(path, files).md5 == md5), None)
