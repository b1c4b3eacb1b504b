"""Copy the datasets of each task's also_train and also_test to where its split depends on them.

dvc.yaml cannot make deps of a list, or of a key that may be left out. So this stage depends on all
datasets, and each split only on its own copies.
"""

import shutil
from typing import Any

from digitlab.core.files import new_folder, write_json
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import other_datasets, output_hash, read_lock
from digitlab.project.pipeline.stage import run_stage


def gather(params: Any) -> None:
    lock = read_lock()
    with new_folder(paths.GATHERED) as folder:
        for task in params["tasks"]:
            names = other_datasets(params, task)
            hashes = {name: output_hash(lock, f"ingest@{name}") for name in names}
            write_json(folder / task / paths.HASHES, hashes)
            for name in names:
                source, copy = paths.DATASETS / name, folder / task / name
                shutil.copytree(source, copy, copy_function=shutil.copyfile)


if __name__ == "__main__":
    run_stage(gather)
