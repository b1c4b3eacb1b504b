"""Tells whether stored results are out of date, for `digitlab compare`, `promote` and `verify`.

There are two checks. `scores_are_current` checks that a model's stored scores belong to the
params.yaml and dvc.lock of the same commit, which is quick. `stale_inputs` and `changed_sources`
check that dvc.lock itself still matches the code and the data, for which DVC has to hash files.

A *source* is a dep that no stage writes, which means code or raw data.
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
    """Return whether a model's stored scores were made with these params and this dvc.lock.

    `task_results` is the content of the task's file of scores, and `lineage` describes the lock.
    The two can disagree after a run of only some stages. For example, `dvc exp run -S ...
    train@model` records new params and a new model, but leaves the old scores in place.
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
    """Return whether the params that are stored with a model's scores equal `params`.

    They are compared as JSON text, so that 1 and 1.0 count as different. digitlab 0.1 did not
    retrain a model when 1 became 1.0, so results from that version are compared by value instead.
    """
    stored, current = model_results["params"], json.loads(json.dumps(params))
    is_from_version_0_1 = "seeds" not in model_results
    if is_from_version_0_1:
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
        # A stage that is no longer in dvc.yaml counts as redefined there, and as having no deps.
        removed_stage = StageState(redefined_in=paths.PIPELINE.name, deps=set())
        if stages is not None:
            states = {name: states.get(name, removed_stage) for name in stages}
        redefined = [
            StaleInput(name, state.redefined_in)
            for name, state in states.items()
            if state.redefined_in
        ]
        # The lock may list deps that dvc.yaml has since dropped. Changes to those do not matter.
        still_deps = [
            dep for dep in sources if dep.path in states.get(dep.stage, removed_stage).deps
        ]
        return [*_changed(dvc, still_deps, commit), *redefined]


def changed_sources(sources: Iterable[SourceDep]) -> list[StaleInput]:
    """Return those `sources` whose hash in the workspace differs from their recorded hash."""
    with open_dvc() as dvc:
        return list(_changed(dvc, sources, None))


def _changed(
    dvc: DvcRepository, sources: Iterable[SourceDep], commit: str | None
) -> Iterator[StaleInput]:
    """Yield each source whose recorded hash differs from its hash in `commit`.

    If `commit` is None, the sources are compared with the workspace. Sources that cannot be hashed
    in the commit, such as data outside the repository, are taken to be unchanged.
    """
    # Many stages share a dep. Check each (path, hash) once, for the first stage that reads it.
    first_readers: dict[tuple[str, str], str] = {}
    for source in sources:
        first_readers.setdefault((source.path, source.md5), source.stage)
    dvc_tracked = dvc.output_hashes()
    uncheckable = _not_stored_in(commit, {path for path, _ in first_readers}, dvc_tracked)

    for (path, md5), stage in first_readers.items():
        if path in dvc_tracked and (commit or not dvc.exists(path)):
            # The data itself is not here to be hashed, so use the hash in its .dvc file.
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

    Such a dep lies outside the repository, behind a link, in a submodule, or in data that DVC
    tracks. If `commit` is None, the workspace is meant, where every dep can be hashed.
    """
    if not commit:
        return set()
    root, prefix = git("rev-parse", "--show-toplevel", "--show-prefix").split("\n")[:2]
    elsewhere = [*dvc_tracked, *submodules(commit), *symbolic_links(commit)]
    return {
        dep
        for dep in deps
        # Links on disk are not followed, because the commit may have different links.
        if is_outside(dep, Path(root, prefix), Path(root), follow_links=False)
        or any(overlap(dep, path) for path in elsewhere)
    }


def _remedy_if_git_differs(dvc: DvcRepository, committed: HashedPath, md5: str) -> str | None:
    """Return advice for the user if git is the reason why a committed dep does not match dvc.lock.

    `committed` is the dep as git has it, and `md5` is its hash in the lock. DVC computed that hash
    from the files on disk. Git may have stored those files with other line endings, or not at all.
    Running the pipeline again would not mend that, so the advice names the files at fault. Return
    None if no such cause is found.
    """
    with_crlf = {}  # the committed files, hashed as if they had Windows line endings
    for name, file in committed.files.items():
        crlf_bytes = dvc.read(name).replace(b"\n", b"\r\n")
        with_crlf[name] = file._replace(md5=new_md5(crlf_bytes).hexdigest())
    hashed_by_dvc = _files_with_hash(md5, committed, with_crlf)
    if not hashed_by_dvc:
        return None

    def differing_from(files: dict[str, HashedFile]) -> set[str]:
        """Return the names of the files that DVC hashed and that `files` lacks or has changed."""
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
    """Find the version of a dep that has the hash `md5`, and return its files, or None.

    The first guess is the workspace's version, which is right in the clone where the pipeline ran.
    The other guesses are the `committed` files with CRLF line endings, whose hashes `with_crlf`
    has. All files are tried with CRLF at once, and then one file at a time.
    """
    path = committed.path
    guesses = [HashedPath.read(Path(), path).files] if Path(path).exists() else []
    guesses.append(with_crlf)
    if len(with_crlf) <= _MOST_FILES_TRIED:
        guesses += [committed.files | {name: file} for name, file in with_crlf.items()]
    return next((files for files in guesses if HashedPath(path, files).md5 == md5), None)
