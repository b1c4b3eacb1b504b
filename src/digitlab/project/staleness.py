"""Whether stored results are out of date. `compare`, the gate, `promote` and `verify` all ask here.

There are two questions. `is_current` is quick: do a model's stored scores belong to the params and
the lock beside them? The other functions have DVC hash files: is the lock itself still that of the
code and the data?
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from digitlab.evaluation.scores import Record
from digitlab.project.contents import Content, new_md5, overlap
from digitlab.project.dvc_internals import DvcRepository, open_dvc
from digitlab.project.lineage import Lineage, SourceDep
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params, Written
from digitlab.project.programs import git, submodules

_MOST_FILES_TRIED = 1000  # the time grows with the square of their number


class Staleness(NamedTuple):
    """A file or a folder that has changed since a stage ran."""

    stage: str
    path: str
    crlf_files: tuple[str, ...] = ()  # if their line endings are all that differs


def remedy_for(changes: Iterable[Staleness]) -> str:
    files = sorted({file for change in changes for file in change.crlf_files})
    if not files:
        return "Run `dvc repro`, and commit."
    return (
        f"DVC hashed {', '.join(files)} with CRLF line endings, but git stores LF. "
        "Save with LF line endings, run `dvc repro`, and commit."
    )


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


def stale_stages(sources: list[SourceDep], commit: str | None) -> list[Staleness]:
    """What has changed for the stages with these sources, in a commit or else in the workspace.

    That is a source itself, or else the file with the stage's command or with its params.
    """
    with open_dvc(commit) as dvc:
        redefined = dvc.redefined_stages()
        files = {each.stage: redefined.get(each.stage, paths.PIPELINE.name) for each in sources}
        changes = [Staleness(stage, file) for stage, file in files.items() if file]
        return [*_changed(dvc, sources, commit), *changes]


def stale_lock(lineage: Lineage, commit: str) -> list[Staleness]:
    """The same for all the stages of dvc.yaml, those that have never run included."""
    with open_dvc(commit) as dvc:
        redefined = dvc.redefined_stages()
        changes = [Staleness(stage, file) for stage, file in redefined.items() if file]
        return [*_changed(dvc, lineage.sources(redefined), commit), *changes]


def changed_sources(sources: Iterable[SourceDep]) -> list[Staleness]:
    """Those that are otherwise in the workspace."""
    with open_dvc() as dvc:
        return list(_changed(dvc, sources, None))


def _changed(
    dvc: DvcRepository, sources: Iterable[SourceDep], commit: str | None
) -> Iterator[Staleness]:
    tracked = dvc.output_hashes()
    outside_git = [*tracked, *submodules(commit)] if commit else []
    first_users: dict[tuple[str, str], str] = {}
    for source in sources:
        first_users.setdefault((source.path, source.md5), source.stage)

    for (path, md5), stage in first_users.items():
        # Of data that DVC tracks, a commit holds only the hash. Of other data it holds nothing.
        if path in tracked and (commit or not dvc.exists(path)):
            if tracked[path] != md5:
                yield Staleness(stage, path)
        elif commit and (_is_outside(path) or any(overlap(path, each) for each in outside_git)):
            continue
        elif not dvc.exists(path):
            yield Staleness(stage, path)
        elif (content := Content.survey(dvc, path)).md5 != md5:
            yield Staleness(stage, path, _saved_with_crlf(dvc, content, md5) if commit else ())


def _is_outside(path: str) -> bool:
    return Path(path).is_absolute() or "://" in path


def _saved_with_crlf(dvc: DvcRepository, content: Content, md5: str) -> tuple[str, ...]:
    """The committed files that would give `content` this hash if their lines ended in CRLF.

    Git knows them in the clone where they were saved. Elsewhere, as in CI, each file is tried
    alone, and then all together.
    """
    listing = git("ls-files", "-z", "--eol", "--", content.path).split("\0")[:-1]
    in_this_clone = [row.split("\t", 1)[1] for row in listing if " w/crlf " in row]
    candidates = [in_this_clone, list(content.files)]
    if len(content.files) <= _MOST_FILES_TRIED:
        candidates += [[name] for name in content.files]

    with_crlf = {
        name: file._replace(md5=new_md5(dvc.read(name).replace(b"\n", b"\r\n")).hexdigest())
        for name, file in content.files.items()
    }
    for names in candidates:
        files = content.files | {name: with_crlf[name] for name in names if name in with_crlf}
        if Content(content.path, files).md5 == md5:
            return tuple(names)
    return ()
