"""Check all the params before any work, and clear away the outputs of entries that have left."""

from pprint import pformat
from typing import Any

from digitlab.core.files import new_folder, write_text
from digitlab.project.leftovers import prune
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import models_of, params_of
from digitlab.project.pipeline.stage import run_stage
from digitlab.project.validation import validate_params


def validate(params: Any) -> None:
    validate_params(params)
    prune(params)
    for task in params["tasks"]:
        (paths.MODELS / task).mkdir(parents=True, exist_ok=True)  # a dep, even without a model
    # Later stages depend on their part of the params as text: to DVC, 1 and 1.0 are one param.
    texts = {"uses_ex3": repr(paths.uses_ex3(params))}
    for section in ("datasets", "models"):
        texts |= {f"{section}/{name}": pformat(entry) for name, entry in params[section].items()}
    for task in params["tasks"]:
        texts[f"tasks/{task}"] = repr([params_of(params, name) for name in models_of(params, task)])
    if paths.VALIDATED.is_file():  # as an older commit left it
        paths.VALIDATED.unlink()
    with new_folder(paths.VALIDATED) as folder:
        for name, text in texts.items():
            write_text(folder / name, text + "\n")


if __name__ == "__main__":
    run_stage(validate)
