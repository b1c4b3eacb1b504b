"""Telling the pipeline's own files from its user's, among the folders that the stages write."""

import re
from pathlib import Path
from shutil import rmtree

from digitlab.project import outputs
from digitlab.project.contents import Content
from digitlab.project.dvc_internals import remove_from_lock
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import Params

# The stages that exist once for each entry, and the section of the params that has the entries.
_SECTIONS = {"ingest": "datasets", "train": "models"}
_SECTIONS |= dict.fromkeys(("subset", "split", "score", "plot"), "tasks")
_HOMES = {
    paths.DATASETS,
    paths.TASKS,
    paths.MODELS,
    outputs.RESULTS,
    outputs.POINTS,
    outputs.FIGURES,
}
_CLUTTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini")  # as in .dvcignore


def entry_outputs(params: Params) -> set[Path]:
    """The files and folders that are written for these datasets, tasks and models."""
    written = {paths.DATASETS / name for name in params.datasets}
    for task in params.tasks:
        written |= {paths.subset_folder(task), paths.split_folder(task), outputs.FIGURES / task}
        written |= {outputs.results_file(task), outputs.points_file(task)}
    return written | {model.folder for model in params.models.values()}


def retired_stages(lock: Lock, params: Params) -> list[str]:
    """The lock's stages of datasets, tasks and models that have left the params."""
    groups = (name.partition("@") for name in lock.stages)
    ours = ((group, key) for group, _, key in groups if group in _SECTIONS)
    return [f"{group}@{key}" for group, key in ours if key not in params[_SECTIONS[group]]]


def prune(params: Params) -> None:
    """Remove what was made for entries that have left the params, if it is still as it was made."""
    wanted, lock = entry_outputs(params), Lock.read()
    for name in (name for name in lock.stages if name.partition("@")[0] in _SECTIONS):
        for output, recorded in lock.outs(name).items():
            path = Path(output)
            left = path not in wanted and _HOMES.intersection(path.parents) and path.exists()
            if left and lock_hash(path) == recorded:
                (rmtree if path.is_dir() else Path.unlink)(path)
                print(f"Removed {path}, which {name} wrote: params.yaml no longer asks for it.")
                if not any(path.parent.iterdir()):
                    path.parent.rmdir()
    if retired := retired_stages(lock, params):  # DVC would keep their entries for ever
        remove_from_lock(retired)


def name_strays(params: Params, *parents: Path) -> None:
    """Warn of what no stage wrote in folders that a stage depends on as a whole."""
    wanted = entry_outputs(params)
    for path in sorted(path for parent in parents for path in parent.glob("[!.]*")):
        hashed = _files(path) if path.is_dir() else not _CLUTTER.fullmatch(path.name)
        if hashed and path not in wanted:
            print(
                f"warning: {path} is no output of these params, but it changes dvc.lock, which "
                "then matches no other clone. Move it elsewhere, and run `dvc repro`. If another "
                "branch has left it, `dvc checkout` removes it."
            )


def lock_hash(path: Path) -> str:
    """The hash that DVC gave a file or a folder when a stage wrote it, if it has not changed."""
    return Content.at(path, path.name, _files).md5


def _files(folder: Path) -> list[Path]:
    """Those that DVC hashes. To ask DVC would take longer than most stages do."""
    return [f for f in folder.rglob("*") if f.is_file() and not _CLUTTER.fullmatch(f.name)]
