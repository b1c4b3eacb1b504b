"""Whether stored results are out of date. `compare`, the gate, `promote` and `verify` all ask here.

There are two questions. `is_current` is quick: do a model's stored scores belong to the params and
the lock beside them? The other functions have DVC hash files: is the lock itself still that of the
code and the data?
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from digitlab.core.errors import listed
from digitlab.evaluation.scores import Record
from digitlab.project.contents import Content, HashedFile, new_md5, overlap
from digitlab.project.dvc_internals import DvcRepository, StageState, open_dvc
from digitlab.project.lineage import Lineage, SourceDep
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params, Written
from digitlab.project.programs import submodules, symbolic_links

_MOST_FILES_TRIED = 1000  # the time grows with the square of their number


class Staleness(NamedTuple):
    """A file or a folder that is not as it was when a stage ran."""

    stage: str
    path: str
    remedy: str | None = None  # if running the pipeline again would not help by itself


def remedy_for(changes: Iterable[Staleness]) -> str:
    remedies = dict.fromkeys(change.remedy for change in changes if change.remedy)
    return " ".join(remedies) or "Run `dvc repro`, and commit."


def is_current(model: str, task: Record, params: Params, lineage: Lineage) -> bool:
    """`task` is the stored results of the model's task.

    A run of some stages only, such as `dvc exp run -S ... train@model`, records new params or a
    new model beside old scores.
    """
    stored, datasets = task.get("models", {}).get(model), task.get("dataset_hashes", {})
    return bool(
        stored
        and _has_params(stored, params.behind(model))
        and lineage.has_made(model, stored["lock_hash"])
        and all(lineage.hash_of(paths.DATASETS / name) == md5 for name, md5 in datasets.items())
    )


def _has_params(stored: Record, params: Written) -> bool:
    """1 and 1.0 are two settings, but not to the pipeline of version 0.1, which has no `seeds`."""
    then, now = stored["params"], json.loads(json.dumps(params))
    if "seeds" not in stored:
        return bool(then == now)
    return json.dumps(then, sort_keys=True) == json.dumps(now, sort_keys=True)


def stale_stages(
    sources: list[SourceDep], commit: str | None, stages: Iterable[str] | None = None
) -> list[Staleness]:
    """What has changed for these stages, or else for all, in a commit or else in the workspace.

    That is one of their sources, or the file with a stage's command or with its params.
    """
    with open_dvc(commit) as dvc:
        states, gone = dvc.stage_states(), StageState(paths.PIPELINE.name, set())
        asked = {name: states.get(name, gone) for name in (states if stages is None else stages)}
        redefined = [Staleness(n, s.redefined_in) for n, s in asked.items() if s.redefined_in]
        watched = [each for each in sources if each.path in asked.get(each.stage, gone).deps]
        return [*_changed(dvc, watched, commit), *redefined]


def changed_sources(sources: Iterable[SourceDep]) -> list[Staleness]:
    """Those that are otherwise in the workspace."""
    with open_dvc() as dvc:
        return list(_changed(dvc, sources, None))


def _changed(
    dvc: DvcRepository, sources: Iterable[SourceDep], commit: str | None
) -> Iterator[Staleness]:
    # Of data that DVC tracks, a commit holds only the hash. Of data elsewhere it holds nothing.
    tracked = dvc.output_hashes()
    beyond_git = [*tracked, *submodules(commit), *symbolic_links(commit)] if commit else []
    first_users: dict[tuple[str, str], str] = {}
    for source in sources:
        first_users.setdefault((source.path, source.md5), source.stage)

    for (path, md5), stage in first_users.items():
        if path in tracked and (commit or not dvc.exists(path)):
            if tracked[path] != md5:
                yield Staleness(stage, path)
        elif commit and (not dvc.contains(path) or any(overlap(path, p) for p in beyond_git)):
            continue
        elif not dvc.exists(path):
            yield Staleness(
                stage, path, _unlike_git(dvc, Content(path, {}), md5) if commit else None
            )
        elif (content := Content.survey(dvc, path)).md5 != md5:
            yield Staleness(stage, path, _unlike_git(dvc, content, md5) if commit else None)


def _unlike_git(dvc: DvcRepository, committed: Content, md5: str) -> str | None:
    """The remedy, if the lock is right about files that git has stored otherwise, or not at all."""
    with_crlf = {
        name: file._replace(md5=new_md5(dvc.read(name).replace(b"\n", b"\r\n")).hexdigest())
        for name, file in committed.files.items()
    }
    if not (hashed := _as_hashed(committed, with_crlf, md5)):
        return None

    def differing(known: dict[str, HashedFile]) -> set[str]:
        return {n for n, file in hashed.items() if n not in known or known[n].md5 != file.md5}

    if others := sorted(differing(committed.files) & differing(with_crlf)):
        return (
            f"DVC hashed {listed(others)}, which git does not have like that. Commit it; or take "
            "it out, or list it in .dvcignore, and then run `dvc repro` and commit."
        )
    if crlf_files := sorted(differing(committed.files)):
        return (
            f"DVC hashed {listed(crlf_files)} with CRLF line endings, but git stores LF. "
            "Save with LF line endings, run `dvc repro`, and commit."
        )
    return None


def _as_hashed(
    committed: Content, with_crlf: dict[str, HashedFile], md5: str
) -> dict[str, HashedFile] | None:
    """The files that have this hash, if they can be found.

    In the clone where the pipeline ran, the workspace has them. Elsewhere, as in CI, CRLF is tried
    in all the files, and in each alone.
    """
    path = committed.path
    guesses = [Content.read(Path(), path).files] if Path(path).exists() else []
    guesses.append(with_crlf)
    if len(with_crlf) <= _MOST_FILES_TRIED:
        guesses += [committed.files | {name: file} for name, file in with_crlf.items()]
    return next((files for files in guesses if Content(path, files).md5 == md5), None)
