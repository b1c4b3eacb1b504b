"""Check all the params before any work, and clear away the outputs of entries that have left."""

import json
from collections.abc import Iterator
from pprint import pformat
from typing import Any

from digitlab.core.files import new_folder, write_text
from digitlab.project.leftovers import prune
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import models_of, params_of, task_seed
from digitlab.project.pipeline.stage import run_stage
from digitlab.project.validation import validate_params


def validate(params: Any) -> None:
    validate_params(params)
    prune(params)
    for task in params["tasks"]:
        (paths.MODELS / task).mkdir(parents=True, exist_ok=True)  # a dep, even without a model
    if paths.VALIDATED.is_file():  # as an older commit left it
        paths.VALIDATED.unlink()
    with new_folder(paths.VALIDATED) as folder:
        for stage, text in _parts(params):
            write_text(folder / stage, text + "\n")


def _parts(params: Any) -> Iterator[tuple[str, str]]:
    """What each later stage takes from the params, as a text for it to depend on.

    DVC's own tracking of params takes 1 and 1.0 for one value, and fails on a key that is left out.
    """
    yield "rebuild_ex3", repr(paths.uses_ex3(params))
    for name, dataset in params["datasets"].items():
        yield f"ingest/{name}", pformat(dataset)
    for name, task in params["tasks"].items():
        for stage in ("subset", "split"):
            part = {"settings": task.get(stage) or {}, "seed": task_seed(params, name)}
            yield f"{stage}/{name}", json.dumps(part, sort_keys=True)
        yield f"score/{name}", repr([params_of(params, model) for model in models_of(params, name)])
    for name, model in params["models"].items():
        yield f"train/{name}", pformat(model)


if __name__ == "__main__":
    run_stage(validate)
