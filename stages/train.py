"""The stage `train`: fit one model on every fold of its task, and predict the held-out rows."""

from digitlab.core.errors import DigitlabError, under_key
from digitlab.core.files import new_folder
from digitlab.data.extras import open_extras
from digitlab.data.splits import Split
from digitlab.data.subset import Subset
from digitlab.models.kernels.vocabulary import COMPILED
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.custom_digest import require_validated_custom
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.stage import run_stage
from digitlab.training import folds


def train(params: Params, name: str) -> None:
    """Write the model `name` and its held-out predictions to data/models/<task>/<name>."""
    require_validated_custom(name)
    model = params.models[name]
    subset = Subset.open(paths.subset_folder(model.task))
    split = Split.open(paths.split_folder(model.task))
    extras = open_extras(paths.split_folder(model.task))
    with under_key(f"models.{name}: "), new_folder(model.folder) as folder:
        outcome = folds.train(name, model.written, params.seed, subset, split, folder, extras)
        for warning in outcome.warnings:
            print(f"warning: {name}: {warning}")
        # This comes last so that an uncompiled fit can be debugged. The error discards its output.
        if not COMPILED:
            raise DigitlabError(
                "nothing was written, because NUMBA_DISABLE_JIT is set. An uncompiled fit rounds "
                "differently, and DVC would keep its model as the real one. Unset the variable."
            )


if __name__ == "__main__":
    run_stage(train)
