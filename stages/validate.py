"""Check all the params before any work, and clear away the outputs of entries that have left."""

from collections.abc import Iterator
from pprint import pformat
from typing import Any

from digitlab.core.files import new_folder, source_digest, write_json
from digitlab.data.extras import TEST, TRAIN
from digitlab.project.leftovers import prune
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import models_of, other_datasets, params_of, task_seed
from digitlab.project.pipeline.stage import run_stage
from digitlab.project.validation import validate_params

# One hash stands for them in dvc.lock, which DVC reads and rewrites after every stage.
SHARED_LAYERS = "core", "data", "project/pipeline"


def validate(params: Any) -> None:
    validate_params(params)
    prune(params)
    for task in params["tasks"]:
        (paths.MODELS / task).mkdir(parents=True, exist_ok=True)  # a dep, even without a model
    if paths.VALIDATED.is_file():  # as an older commit left it
        paths.VALIDATED.unlink()
    code = source_digest(*SHARED_LAYERS)
    with new_folder(paths.VALIDATED) as folder:
        write_json(folder / "source", source_digest("."))
        for stage, part in _parts(params):
            write_json(folder / stage, {"code": code, "given": part})


def _parts(params: Any) -> Iterator[tuple[str, Any]]:
    """What each later stage takes from the params, for it to depend on as a file.

    DVC's own tracking of params takes 1 and 1.0 for one value, and fails on a key that is left out.
    """
    yield "rebuild_ex3", paths.uses_ex3(params)
    for name, dataset in params["datasets"].items():
        yield f"ingest/{name}", pformat(dataset)
    yield "gather", {name: other_datasets(params, name) for name in sorted(params["tasks"])}
    for name, task in params["tasks"].items():
        seed, others = task_seed(params, name), [task.get(key) or [] for key in (TRAIN, TEST)]
        yield f"subset/{name}", (task.get("subset") or {}, seed)
        yield f"split/{name}", (task.get("split") or {}, seed, others)
        yield f"score/{name}", repr([params_of(params, model) for model in models_of(params, name)])
    for name, model in params["models"].items():
        yield f"train/{name}", pformat(model)


if __name__ == "__main__":
    run_stage(validate)
