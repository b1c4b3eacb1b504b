"""The stage `rebuild_ex3`: make ex3data out of MNIST.

ex3data is the set of 5,000 digits of 20x20 pixels from Andrew Ng's Machine Learning course.
"""

from digitlab.core.errors import under_key
from digitlab.core.files import new_folder, write_text
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.stage import run_stage
from digitlab.readers import ex3, load_dataset


def rebuild_ex3(params: Params) -> None:
    """Write ex3data's two text files, if a dataset in params.yaml uses them.

    Otherwise write only a short README, because DVC requires the stage's output to exist.
    """
    with new_folder(paths.EX3) as folder, under_key("ex3 is rebuilt from MNIST: "):
        if params.uses_ex3:
            features, labels = ex3.rebuild(load_dataset(paths.MNIST))
            ex3.write(features, labels, folder)
        else:
            write_text(folder / "README.md", "No dataset in params.yaml is read from here.\n")


if __name__ == "__main__":
    run_stage(rebuild_ex3)
