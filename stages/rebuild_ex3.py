"""Write the two text files of ex3data, rebuilt from MNIST."""

from typing import Any

from digitlab.core import layout
from digitlab.core.files import new_folder
from digitlab.core.stage import run_stage
from digitlab.data import ex3
from digitlab.data.readers import load_dataset


def rebuild_ex3(_params: Any) -> None:
    with new_folder(layout.EX3) as folder:
        ex3.write(*ex3.rebuild(load_dataset(layout.MNIST)), folder)


if __name__ == "__main__":
    run_stage(rebuild_ex3)
