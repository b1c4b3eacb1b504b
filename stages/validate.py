"""Check all the params, note what DVC cannot track, and remove the outputs of entries that left.

DVC takes 1 and 1.0 for one value, overlooks the order of keys, and cannot give a dep to some models
only. So each model gets a small file that changes whenever it must be trained again, and each task
one that changes whenever it must be scored again.
"""

from pathlib import Path
from pprint import pformat

from digitlab.core.files import new_folder, write_json
from digitlab.project.contents import Content
from digitlab.project.custom_code import uses_custom
from digitlab.project.leftovers import prune
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.custom_digest import custom_digest
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.stage import run_stage
from digitlab.project.validation import validate_params


def validate(params: Params) -> None:
    validate_params(params)
    prune(params)
    for task in params.tasks:
        (paths.MODELS / task).mkdir(parents=True, exist_ok=True)  # a dep, even without a model
    if paths.VALIDATED.is_file():  # as a project of version 0.1 has it
        paths.VALIDATED.unlink()

    users = [name for name, model in params.models.items() if uses_custom(model)]
    custom = {"custom_hash": Content.read(Path(), paths.CUSTOM.name).md5} if users else {}
    code = {name: custom if name in users else {} for name in params.models}
    with new_folder(paths.VALIDATED) as folder:

        def write(path: Path, content: object) -> None:
            write_json(folder / path.relative_to(paths.VALIDATED), content)

        for name, model in params.models.items():
            seen = {"custom_digest": custom_digest()} if name in users else {}
            write(
                paths.validated_model(name),
                {"settings": pformat(model.written)} | code[name] | seen,
            )
        for task in params.tasks:
            names = [model.name for model in params.models_of(task)]
            origins = {name: {"params": params.behind(name)} | code[name] for name in names}
            write(paths.validated_task(task), origins)


if __name__ == "__main__":
    run_stage(validate)
