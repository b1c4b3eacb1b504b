"""A fitted model as a folder: model.json and weights.npz. docs/library.md describes the format."""

import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array, digest, read_arrays, read_json, write_arrays, write_json
from digitlab.models.committee import Committee
from digitlab.models.estimator import Classifier, Learner
from digitlab.models.registry import class_of, kind_of

FORMAT = 1
_DAMAGE = (ValueError, KeyError, TypeError, IndexError, AttributeError, EOFError, OSError)


def save_model(
    model: Classifier, folder: str | os.PathLike[str], about: Mapping[str, Any] | None = None
) -> None:
    """Write a fitted model into a folder. `about` is kept in model.json as it is."""
    model._require_fit()
    members, folder = members_of(model), Path(folder).expanduser()
    arrays: dict[str, Array] = {}
    for index, member in enumerate(members):
        arrays |= {f"{index}.layer{n}": layer for n, layer in enumerate(member.weights_)}
        arrays |= {f"{index}.history.{name}": values for name, values in member.history_.items()}
    template = (model if isinstance(model, Committee) else members[0]).settings_
    description = {
        "format": FORMAT,
        "kind": kind_of(template),
        "params": template.validated().get_params(),
        "members": len(members) if isinstance(model, Committee) else None,
        "classes": members[0].classes_.tolist(),
        "image_shape": list(members[0].image_shape_),
        "brightest": members[0].brightest_,
        "about": dict(about or {}),
    }
    write_arrays(folder / "weights.npz", arrays)
    write_json(folder / "model.json", description | {"checksum": _checksum(description, arrays)})


def load_model(folder: str | os.PathLike[str]) -> Any:
    """The fitted estimator that the train stage, or `save_model`, wrote into this folder."""
    description, file = describe_model(folder), Path(folder, "weights.npz").expanduser()
    arrays = read_stored(file)
    if description.pop("checksum", None) != _checksum(description, arrays):
        raise _damaged(file.with_name("model.json"), "it and weights.npz fail their checksum")

    template: Any = class_of(description["kind"])(**description["params"])
    model = Committee(template, description["members"]) if description["members"] else template
    members = model.recruits() if description["members"] else [template]
    for index, member in enumerate(members):
        layers = [array for name, array in arrays.items() if name.startswith(f"{index}.layer")]
        prefix = f"{index}.history."
        history = {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}
        classes, shape = np.array(description["classes"]), tuple(description["image_shape"])
        member.restore(classes, shape, description["brightest"], layers, history)
    return model.seat(members) if description["members"] else model


def describe_model(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The content of model.json, if it is of a format that this version reads."""
    file = Path(folder, "model.json").expanduser()
    if not file.is_file():
        raise DigitlabError(
            f"{file} is missing. Name a folder such as data/models/<task>/<model>, after "
            "`dvc repro`. Models of kind sklearn are not saved."
        )
    try:
        description: dict[str, Any] = read_json(file)
        newer = description["format"] > FORMAT
    except _DAMAGE as error:
        raise _damaged(file, error) from error
    if newer:
        raise DigitlabError(
            f"{file} has format {description['format']}, and this digitlab reads up to {FORMAT}. "
            "Upgrade digitlab."
        )
    return description


def read_stored(file: Path) -> dict[str, Array]:
    try:
        return read_arrays(file)
    except (*_DAMAGE, zipfile.BadZipFile, RuntimeError, SyntaxError, TokenError) as error:
        raise _damaged(file, error) from error


def members_of(model: Classifier) -> list[Learner]:
    if isinstance(model, Committee):
        return list(model.members_)
    if isinstance(model, Learner):
        return [model]
    raise DigitlabError(f"{type(model).__name__} cannot be saved: only digitlab's learners can.")


def _checksum(description: Mapping[str, Any], arrays: Mapping[str, Array]) -> str:
    return digest(json.dumps(description, sort_keys=True), *arrays, *arrays.values())


def _damaged(file: Path, cause: object) -> DigitlabError:
    return DigitlabError(
        f"{file} is damaged ({cause}). Restore it with `dvc checkout --force`, or train it again."
    )
