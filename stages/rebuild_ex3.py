"""Write the two text files of ex3data, rebuilt from MNIST."""

from typing import Any

from digitlab.core.files import new_folder
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.stage import run_stage
from digitlab.readers import ex3, load_dataset


def rebuild_ex3(_params: Any) -> None:
    with new_folder(paths.EX3) as folder:
        ex3.write(*ex3.rebuild(load_dataset(paths.MNIST)), folder)


if __name__ == "__main__":
    run_stage(rebuild_ex3)
