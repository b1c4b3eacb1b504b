"""Removes the outputs of datasets, tasks and models that are no longer in params.yaml.

DVC would keep their files and their entries in dvc.lock for ever. An output is removed only if it
is still exactly as its stage wrote it. Any other unexpected file among the outputs is left in
place, and the user gets a warning.
"""

import re
from pathlib import Path

from digitlab.project import outputs
from digitlab.project.contents import HashedPath, remove
from digitlab.project.dvc_internals import remove_from_lock
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import Params

# For each `foreach` stage of dvc.yaml, the section of params.yaml that it loops over.
_SECTION_OF_STAGE = {
    "ingest": "datasets",
    "subset": "tasks",
    "split": "tasks",
    "train": "models",
    "score": "tasks",
    "plot": "tasks",
}
# Nothing outside these folders is ever removed.
_OUTPUT_FOLDERS = {
    paths.DATASETS,
    paths.TASKS,
    paths.MODELS,
    outputs.RESULTS,
    outputs.POINTS,
    outputs.FIGURES,
}
# The files that file managers leave in folders. .dvcignore lists them too.
_SYSTEM_FILE = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini")


def expected_outputs(params: Params) -> set[Path]:
    """Return the files and folders that the stages write for these datasets, tasks and models."""
    expected = {paths.DATASETS / name for name in params.datasets}
    for task in params.tasks:
        expected |= {paths.subset_folder(task), paths.split_folder(task), outputs.FIGURES / task}
        expected |= {outputs.results_file(task), outputs.points_file(task)}
    return expected | {model.folder for model in params.models.values()}


def obsolete_stages(lock: Lock, params: Params) -> list[str]:
    """Return the stages in the lock whose dataset, task or model is no longer in the params."""
    obsolete = []
    for stage in lock.stages:
        group, _, key = stage.partition("@")  # such as "train" and "ex3_mlp"
        if group in _SECTION_OF_STAGE and key not in params[_SECTION_OF_STAGE[group]]:
            obsolete.append(stage)
    return obsolete


def prune(params: Params) -> None:
    """Delete the outputs and the lock entries that the params no longer ask for.

    An output that has changed since its stage wrote it is kept, as it may hold the user's work.
    """
    expected, lock = expected_outputs(params), Lock.read()
    foreach_stages = [name for name in lock.stages if name.partition("@")[0] in _SECTION_OF_STAGE]
    for stage in foreach_stages:
        for output, recorded_hash in lock.outs(stage).items():
            path = Path(output)
            if path in expected or _OUTPUT_FOLDERS.isdisjoint(path.parents):
                continue
            if path.exists() and output_hash(path) == recorded_hash:
                remove(path)
                print(f"Removed {path}, which {stage} wrote: params.yaml no longer asks for it.")
                if not any(path.parent.iterdir()):
                    path.parent.rmdir()
    if obsolete := obsolete_stages(lock, params):
        remove_from_lock(obsolete)


def warn_of_stray_files(params: Params, *folders: Path) -> None:
    """Print a warning for each file or folder in `folders` that these params do not account for.

    Some stage has each of the `folders` as a dep. DVC hashes everything in such a folder, so a
    stray file there changes dvc.lock.
    """
    expected = expected_outputs(params)
    for path in sorted(path for folder in folders for path in folder.glob("[!.]*")):
        # DVC's hash is not affected by an empty folder, or by a file such as Thumbs.db.
        is_hashed = _hashed_files(path) if path.is_dir() else not _SYSTEM_FILE.fullmatch(path.name)
        if is_hashed and path not in expected:
            print(
                f"warning: {path} is no output of these params, but it changes dvc.lock, which "
                "then matches no other clone. Move it elsewhere, and run `dvc repro`. If another "
                "branch has left it, `dvc checkout` removes it."
            )


def output_hash(path: Path) -> str:
    """Hash a stage's output as DVC does, so that the result can be compared with dvc.lock."""
    return HashedPath.from_disk(path, path.name, _hashed_files).md5


def _hashed_files(folder: Path) -> list[Path]:
    """List the files that DVC hashes in an output folder, without the slow import of DVC."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return [file for file in files if not _SYSTEM_FILE.fullmatch(file.name)]
