"""The stage `validate`: check params.yaml, and remove the outputs of entries that have left it.

This stage also tracks three kinds of change that DVC would miss. DVC treats 1 and 1.0 as the same
value, and it ignores the order of keys. It also cannot make custom/, the folder of the user's own
code, a dep of only those models that use it.

So this stage writes small files into data/validated, on which later stages depend. Each model has a
file that changes whenever the model must be trained again. Each task has a file that changes
whenever the task must be scored again.
"""

from pathlib import Path
from pprint import pformat

from digitlab.core.files import new_folder, write_json
from digitlab.project.contents import HashedPath
from digitlab.project.custom_code import uses_custom
from digitlab.project.leftovers import prune
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.custom_digest import custom_digest
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.stage import run_stage
from digitlab.project.validation import validate_params


def validate(params: Params) -> None:
    """Check the params, clear away obsolete outputs, and write data/validated."""
    validate_params(params)
    prune(params)
    for task in params.tasks:
        # `score` depends on this folder, even if the task has no model.
        (paths.MODELS / task).mkdir(parents=True, exist_ok=True)
    if paths.VALIDATED.is_file():  # version 0.1 wrote a file where there is now a folder
        paths.VALIDATED.unlink()

    with new_folder(paths.VALIDATED) as folder:
        for path, content in _validated_files(params).items():
            write_json(folder / path.relative_to(paths.VALIDATED), content)


def _validated_files(params: Params) -> dict[Path, object]:
    """Return the content of each model's file and each task's file in data/validated, by path."""
    for_training = {
        name: {"settings": pformat(model.written)} for name, model in params.models.items()
    }
    for_scoring = {name: dict[str, object](params=params.affecting(name)) for name in params.models}

    if custom_users := [name for name, model in params.models.items() if uses_custom(model)]:
        # custom/ is hashed in two ways. `digitlab compare` checks DVC's hash against a commit. The
        # stage `train` checks our own digest, which it can compute without importing DVC.
        dvc_hash = HashedPath.read(Path(), paths.CUSTOM.name).md5
        digest = custom_digest()
        for name in custom_users:
            for_training[name] |= {"custom_hash": dvc_hash, "custom_digest": digest}
            for_scoring[name] |= {"custom_hash": dvc_hash}

    files: dict[Path, object] = {}
    for name, content in for_training.items():
        files[paths.validated_model(name)] = content
    for task in params.tasks:
        names = [model.name for model in params.models_of(task)]
        files[paths.validated_task(task)] = {name: for_scoring[name] for name in names}
    return files


if __name__ == "__main__":
    run_stage(validate)
