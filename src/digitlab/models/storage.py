"""Saving a fitted model as a folder, and loading it again, without pickle.

The folder has model.json, called the *description* here, and weights.npz. docs/library.md lists
what is in them. A model's *members* are the networks of a committee (an ensemble). Any other
learner is its own only member.

A saved model holds weights and no code, so an edit to a formula would silently change its answers.
To catch that, it is saved with its logits for a few made-up images, the *probes*. The probes are
run at several brightness factors, the *gains*. Loading checks that the logits are still the same.
"""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError, listed, under_key
from digitlab.core.files import (
    Array,
    digest,
    read_arrays,
    read_json,
    replacing,
    write_arrays,
    write_json,
)
from digitlab.core.seeds import stream
from digitlab.models.committee import Committee
from digitlab.models.estimator import Classifier, Learner
from digitlab.models.external import External
from digitlab.models.inputs import InputSpec, thresholded
from digitlab.models.kernels.pixels import Pixels, as_floats
from digitlab.models.old_formats import in_current_format
from digitlab.models.packed_estimator import PackedEstimator, unpack
from digitlab.models.registry import KINDS, class_of, kind_of

FORMAT = 3
_ARCHIVE = "estimator.skops"  # the third file of a model of kind sklearn
_PROBES = 4  # the number of probes
_GAINS = 4, 16, 64  # the probes are also run this many times brighter than the training images
_ROUNDING = 1e-4  # how far another machine may move a logit, as a fraction of the largest
_ERRORS_OF_DAMAGE = (ValueError, KeyError, TypeError, IndexError, AttributeError, EOFError, OSError)
# The fields of the input spec that model.json has under their own names. `shape` is image_shape.
_SPEC_FIELDS = InputSpec._fields[1:]


def save_model(
    model: Classifier, folder: str | os.PathLike[str], about: Mapping[str, Any] | None = None
) -> None:
    """Write a fitted model into a folder. `about` is any notes that JSON can hold, kept with it."""
    model._require_fit()
    archive, about_archive = None, {}  # only a model of kind sklearn has an archive: its estimator
    if isinstance(model, External):
        settings: Classifier = model
        archive, probes, answers, libraries = model.packed(probes_for(model)).classifier_
        arrays = {"probes": probes, "answers": answers}
        about_archive = {"libraries": libraries, "estimator_checksum": digest(archive)}
    else:
        members = members_of(model)
        arrays = _arrays_of(members, probes_for(model))
        settings = (model if isinstance(model, Committee) else members[0]).settings_.validated()
    description = {
        "format": FORMAT,
        "kind": kind_of(settings),
        "params": _params_for_json(settings),
        "members": len(members) if isinstance(model, Committee) else None,
        "classes": model.classes_.tolist(),
        "temperature": model.rule_.temperature,
        "positive": model.rule_.positive,
        "image_shape": model.input_spec_.shape,
        **{name: getattr(model.input_spec_, name) for name in _SPEC_FIELDS},
        **about_archive,
        "about": dict(about or {}),
    }
    _write(Path(folder).expanduser(), _as_json_reads_it(description), arrays, archive)


def _as_json_reads_it(description: dict[str, Any]) -> dict[str, Any]:
    """The description after a round trip through JSON, which turns tuples and arrays into lists.

    The checksum is computed from this form, because this is the form that loading will see.
    """
    try:
        text = json.dumps(description, allow_nan=False, default=lambda value: value.tolist())
    except (ValueError, TypeError, AttributeError) as error:
        raise DigitlabError(f"about: it may hold only what JSON can ({error}).") from error
    return json.loads(text)


def _write(
    folder: Path, description: dict[str, Any], arrays: dict[str, Array], archive: bytes | None
) -> None:
    """Write a model's files into the folder. Old files are replaced only once all are written."""
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    with (
        replacing(folder / "model.json") as description_file,
        replacing(folder / "weights.npz") as arrays_file,
    ):
        write_json(description_file, description | {"checksum": _checksum(description, arrays)})
        write_arrays(arrays_file, arrays)
        if archive:
            with replacing(folder / _ARCHIVE) as archive_file:
                archive_file.write_bytes(archive)


def _arrays_of(members: list[Learner], probes: Array) -> dict[str, Array]:
    """The content of weights.npz: the probes, and each member's weights, history and logits."""
    gains = _gains_for(members[0])
    arrays = {"probes": probes, "gains": gains}
    for index, member in enumerate(members):
        arrays |= {f"{index}.layer{n}": layer for n, layer in enumerate(member.weights_)}
        arrays |= {f"{index}.history.{name}": values for name, values in member.history_.items()}
        arrays[f"{index}.logits"] = np.array([logits_on(probes, member, gain) for gain in gains])
    return arrays


def load_model(folder: str | os.PathLike[str]) -> Any:
    """The fitted estimator that the train stage, or `save_model`, wrote into this folder."""
    description = describe_model(folder)
    arrays_file = Path(folder, "weights.npz").expanduser()
    arrays = read_stored(arrays_file)
    if description.pop("checksum", None) != _checksum(description, arrays):
        raise _damaged(
            arrays_file.with_name("model.json"), "it and weights.npz fail their checksum"
        )
    description, arrays = in_current_format(description, arrays)

    model = _unfitted_model(folder, description)
    classes = np.array(description["classes"])
    spec_fields = {name: description[name] for name in _SPEC_FIELDS}
    spec = InputSpec(tuple(description["image_shape"]), **spec_fields)
    if isinstance(model, External):
        # `validated` is not called here: it would import and run any class that the file names.
        model.classifier_ = _load_estimator(arrays_file.parent, description, arrays)
        model._fitted_to(classes, spec, model.decision_threshold)
        return _with_stored_rule(model, description)

    model.validated()
    committee = Committee(model, description["members"]) if description["members"] else None
    members = committee.unfitted_members() if committee else [model]
    for index, member in enumerate(members):
        weights = list(_with_prefix(f"{index}.layer", arrays).values())
        with under_key(f"{folder}: "):
            member.restore(classes, spec, weights, _with_prefix(f"{index}.history.", arrays))
        if not _answers_as_saved(member, arrays, index):
            raise DigitlabError(
                f"{folder} answers otherwise than when it was saved, so a formula has changed. "
                "Use the code that trained it, or train it again with `dvc repro`."
            )
    return _with_stored_rule(committee.restore(members) if committee else model, description)


def _unfitted_model(folder: str | os.PathLike[str], description: Mapping[str, Any]) -> Any:
    """A new model of the stored kind and settings. It is refused if this code lacks any of them."""
    kind, params = description["kind"], _params_from_json(description["params"])
    if kind not in KINDS:
        missing = f"kind {kind}"
    elif unknown := params.keys() - {field.name for field in fields(class_of(kind))}:
        missing = f"setting {listed(sorted(unknown))}"
    else:
        return class_of(kind)(**params)
    raise DigitlabError(
        f"{folder} was trained by edited or newer code: this digitlab has no {missing}. "
        "Set PYTHONPATH to the src folder of the project that trained it."
    )


def _with_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays whose names start with the prefix, with the prefix removed from their names."""
    names = [name for name in arrays if name.startswith(prefix)]
    return {name.removeprefix(prefix): arrays[name] for name in names}


def _params_for_json(model: Classifier) -> dict[str, Any]:
    """The model's parameters, in a form that survives a round trip through JSON.

    JSON's keys can only be text, so a dict of class weights is stored as (class, weight) pairs.
    JSON also has no infinity, so a scikit-learn estimator's arguments are stored as a line of YAML.
    """
    params = model.get_params()
    if isinstance(model, External):
        import yaml  # here, so that no other kind waits for it

        line = yaml.safe_dump(model.arguments, default_flow_style=True, sort_keys=False)
        params["arguments"] = line.strip()
    if isinstance(params.get("class_weight"), dict):
        params["class_weight"] = list(params["class_weight"].items())
    return params


def _params_from_json(params: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments of a model's class, from what `_params_for_json` stored."""
    if "arguments" in params:
        import yaml

        return params | {"arguments": yaml.safe_load(params["arguments"])}
    if isinstance(params.get("class_weight"), list):
        return params | {"class_weight": dict(params["class_weight"])}
    return params


def _with_stored_rule(model: Classifier, description: Mapping[str, Any]) -> Classifier:
    """Set the model's temperature and positive class from the description, and return the model.

    The rest of its decision rule, the threshold, has already been restored with its parameters.
    """
    temperature, positive = description["temperature"], description["positive"]
    model.rule_ = model.rule_._replace(temperature=temperature, positive=positive)
    return model


def _load_estimator(folder: Path, description: dict[str, Any], arrays: dict[str, Array]) -> Any:
    """Load the fitted estimator of a model of kind sklearn, from the folder's estimator.skops."""
    file = folder / _ARCHIVE
    archive = file.read_bytes() if file.is_file() else b""
    if digest(archive) != description["estimator_checksum"]:
        raise _damaged(file, "it is missing, or fails its checksum")
    packed = PackedEstimator(archive, arrays["probes"], arrays["answers"], description["libraries"])
    return unpack(packed, folder)


def _answers_as_saved(member: Learner, arrays: Mapping[str, Array], index: int) -> bool:
    """Whether a member still gives the saved logits for the probes, at every gain.

    `arrays` is the content of weights.npz, and `index` is the member's number in that file.
    """
    for number, gain in enumerate(arrays["gains"]):
        saved = arrays[f"{index}.logits"][number]
        # The tolerance is relative to the logits. Brighter probes cause larger rounding errors,
        # but after sigmoid units their logits are no larger, so they need a wider tolerance.
        tolerance = _ROUNDING if gain == 1 else 100 * _ROUNDING
        if not agree(logits_on(arrays["probes"], member, gain), saved, tolerance):
            return False
    return True


def probes_for(model: Classifier) -> Array:
    """Make the probes for this model's image size: a few flattened images of random bytes.

    The first probe is random all over. Each of the others is blank except for a slanted band, and
    each band has another slant. An edit to the deskewing therefore changes their logits.
    """
    height, width = model.image_shape_
    y, x = np.indices((height, width)).reshape(2, -1) / np.array([[height], [width]])
    slants = np.linspace(-0.6, 0.6, _PROBES)[:, None]
    # x and y run from 0 to 1. The bands lie a little left of the centre and stop above the bottom.
    distance_from_axis = abs(x - 0.45 - slants * (y - 0.5))
    has_ink = (distance_from_axis < 0.3) & (y < 0.85)
    has_ink[0] = True
    return (stream(0, "probes").integers(256, size=has_ink.shape) * has_ink).astype(np.uint8)


def _gains_for(member: Learner) -> Array:
    """The gains for this member: the factors that the probes are multiplied by, starting with 1.

    Random pixels give smaller activations in a trained network than real digits do. Brighter probes
    are needed to reveal an edit that acts only on large values, such as a cap on relu.
    """
    if not member.has_formula():  # it predicts with plain Python, which may rely on pixels of 0..1
        return np.array([1.0])
    brightest = max(1.0, member.input_spec_.brightest)
    return np.array([1.0, *(brightest * gain for gain in _GAINS)])


def logits_on(probes: Array, member: Learner, gain: float = 1) -> Array:
    """The member's logits for the probes, after any binarizing and then multiplied by `gain`."""
    pixels = thresholded(Pixels(probes, np.arange(len(probes)), 255), member.settings_.binarize)
    return member._run(Pixels(as_floats(pixels) * np.float32(gain), pixels.rows))


def agree(logits: Array, expected: Array, fraction: float = _ROUNDING) -> bool:
    """Whether two arrays of logits are equal, but for about `fraction` of the largest logit."""
    tolerance = fraction * (1 + np.abs(expected[np.isfinite(expected)]).max(initial=0))
    same_shape = logits.shape == expected.shape
    return same_shape and np.allclose(logits, expected, rtol=0, atol=tolerance, equal_nan=True)


def describe_model(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The content of model.json, if it is of a format that this version reads."""
    file = Path(folder, "model.json").expanduser()
    if not file.is_file():
        raise DigitlabError(
            f"{file} is missing. Name a folder such as data/models/<task>/<model>, after "
            "`dvc repro`. If a model of kind sklearn could not be saved, its stage said why."
        )
    try:
        description: dict[str, Any] = read_json(file)
        newer = description["format"] > FORMAT
    except _ERRORS_OF_DAMAGE as error:
        raise _damaged(file, error) from error
    if newer:
        raise DigitlabError(
            f"{file} has format {description['format']}, and this digitlab reads up to {FORMAT}. "
            "Upgrade digitlab."
        )
    return description


def read_stored(file: Path) -> dict[str, Array]:
    """The arrays in one of a model's .npz files, or an error that says that it is damaged."""
    try:
        return read_arrays(file)
    except (*_ERRORS_OF_DAMAGE, zipfile.BadZipFile, RuntimeError, SyntaxError, TokenError) as error:
        raise _damaged(file, error) from error


def members_of(model: Classifier) -> list[Learner]:
    """A committee's networks, or a list of just the model if it is a single learner.

    Any other model, such as one of kind sklearn, is an error.
    """
    if isinstance(model, Committee):
        return list(model.members_)
    if isinstance(model, Learner):
        return [model]
    if isinstance(model, External):
        raise DigitlabError(
            f"{model.estimator} is of kind sklearn, so digitlab does not know its layers. Use "
            "`digitlab predict`, or export `load_model(folder).classifier_` with its own library."
        )
    raise DigitlabError(f"{type(model).__name__} cannot be saved: only digitlab's learners can.")


def _checksum(description: Mapping[str, Any], arrays: Mapping[str, Array]) -> str:
    return digest(json.dumps(description, sort_keys=True), *arrays, *arrays.values())


def _damaged(file: Path, cause: object) -> DigitlabError:
    return DigitlabError(
        f"{file} is damaged ({cause}). Restore it with `dvc checkout --force`, or train it again."
    )
