"""A fitted model as a folder: model.json and weights.npz. docs/library.md describes the format."""

import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError, under_key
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
from digitlab.models.inputs import FAINTEST, InputSpec, thresholded
from digitlab.models.kernels.pixels import Pixels, as_floats
from digitlab.models.packed_estimator import PackedEstimator, unpack
from digitlab.models.registry import class_of, kind_of

FORMAT = 3
_ARCHIVE = "estimator.skops"  # the third file of a model of kind sklearn
_PROBES = 4
_GAINS = 4, 16, 64  # how much brighter than the training images the probes are shown as well
_ROUNDING = 1e-4  # of the largest logit
_DAMAGE = (ValueError, KeyError, TypeError, IndexError, AttributeError, EOFError, OSError)


def save_model(
    model: Classifier, folder: str | os.PathLike[str], about: Mapping[str, Any] | None = None
) -> None:
    """Write a fitted model into a folder. `about` is kept in model.json, as JSON has it."""
    model._require_fit()
    folder, archive = Path(folder).expanduser(), None
    if isinstance(model, External):
        archive, probes, answers, libraries = model.packed(probes_for(model)).classifier_
        arrays = {"probes": probes, "answers": answers}
        template: Classifier = model
        of_archive = {"libraries": libraries, "estimator_checksum": digest(archive)}
    else:
        members = members_of(model)
        arrays, of_archive = _arrays_of(members, probes_for(model)), {}
        template = (model if isinstance(model, Committee) else members[0]).settings_.validated()
    description = {
        "format": FORMAT,
        "kind": kind_of(template),
        "params": _stored_params(template),
        "members": len(members) if isinstance(model, Committee) else None,
        "classes": model.classes_.tolist(),
        "temperature": model.rule_.temperature,
        "positive": model.rule_.positive,
        **dict(zip(("image_shape", *InputSpec._fields[1:]), model.input_spec_, strict=True)),
        **of_archive,
        "about": dict(about or {}),
    }
    try:
        text = json.dumps(description, allow_nan=False, default=lambda value: value.tolist())
    except (ValueError, TypeError, AttributeError) as error:
        raise DigitlabError(f"about: it may hold only what JSON can ({error}).") from error
    description, arrays = json.loads(text), {k: np.asarray(v) for k, v in arrays.items()}
    with replacing(folder / "model.json") as first, replacing(folder / "weights.npz") as second:
        write_json(first, description | {"checksum": _checksum(description, arrays)})
        write_arrays(second, arrays)
        if archive:
            with replacing(folder / _ARCHIVE) as third:
                third.write_bytes(archive)


def _arrays_of(members: list[Learner], probes: Array) -> dict[str, Array]:
    gains = _gains_for(members[0])
    arrays = {"probes": probes, "gains": gains}
    for index, member in enumerate(members):
        arrays |= {f"{index}.layer{n}": layer for n, layer in enumerate(member.weights_)}
        arrays |= {f"{index}.history.{name}": values for name, values in member.history_.items()}
        arrays[f"{index}.logits"] = np.array([logits_on(probes, member, gain) for gain in gains])
    return arrays


def load_model(folder: str | os.PathLike[str]) -> Any:
    """The fitted estimator that the train stage, or `save_model`, wrote into this folder."""
    description, file = describe_model(folder), Path(folder, "weights.npz").expanduser()
    arrays = read_stored(file)
    if description.pop("checksum", None) != _checksum(description, arrays):
        raise _damaged(file.with_name("model.json"), "it and weights.npz fail their checksum")
    description, arrays = _migrated(description, arrays)

    template: Any = class_of(description["kind"])(**_loaded_params(description["params"]))
    fields = {name: description[name] for name in InputSpec._fields[1:]}
    spec = InputSpec(tuple(description["image_shape"]), **fields)
    if isinstance(template, External):  # not validated, which would call whatever it names
        template.classifier_ = _load_estimator(file.parent, description, arrays)
        template._fitted_to(np.array(description["classes"]), spec, template.decision_threshold)
        return _with_stored_rule(template, description)
    template.validated()
    model = Committee(template, description["members"]) if description["members"] else template
    members = model.unfitted_members() if description["members"] else [template]
    for index, member in enumerate(members):
        layers = [array for name, array in arrays.items() if name.startswith(f"{index}.layer")]
        prefix = f"{index}.history."
        history = {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}
        with under_key(f"{folder}: "):
            member.restore(np.array(description["classes"]), spec, layers, history)
        if not _answers_as_saved(member, arrays, index):
            raise DigitlabError(
                f"{folder} answers otherwise than when it was saved, so a formula has changed. "
                "Use the code that trained it, or train it again with `dvc repro`."
            )
    model = model.restore(members) if description["members"] else model
    return _with_stored_rule(model, description)


def _stored_params(template: Classifier) -> dict[str, Any]:
    """JSON has only text for keys, and no infinity.

    So a mapping of class weights goes in as pairs, and an estimator's arguments as a line of YAML.
    """
    params = template.get_params()
    if isinstance(template, External):
        import yaml  # here, so that no other kind waits for it

        line = yaml.safe_dump(template.arguments, default_flow_style=True, sort_keys=False)
        params["arguments"] = line.strip()
    if isinstance(params.get("class_weight"), dict):
        params["class_weight"] = list(params["class_weight"].items())
    return params


def _loaded_params(params: dict[str, Any]) -> dict[str, Any]:
    if "arguments" in params:
        import yaml

        return params | {"arguments": yaml.safe_load(params["arguments"])}
    if isinstance(params.get("class_weight"), list):
        return params | {"class_weight": dict(params["class_weight"])}
    return params


def _with_stored_rule(model: Classifier, description: Mapping[str, Any]) -> Classifier:
    """Its threshold is among its params."""
    temperature, positive = description["temperature"], description["positive"]
    model.rule_ = model.rule_._replace(temperature=temperature, positive=positive)
    return model


def _load_estimator(folder: Path, description: dict[str, Any], arrays: dict[str, Array]) -> Any:
    file = folder / _ARCHIVE
    archive = file.read_bytes() if file.is_file() else b""
    if digest(archive) != description["estimator_checksum"]:
        raise _damaged(file, "it is missing, or fails its checksum")
    packed = PackedEstimator(archive, arrays["probes"], arrays["answers"], description["libraries"])
    return unpack(packed, folder)


def _answers_as_saved(member: Learner, arrays: Mapping[str, Array], index: int) -> bool:
    for n, gain in enumerate(arrays["gains"]):
        found, saved = logits_on(arrays["probes"], member, gain), arrays[f"{index}.logits"][n]
        # A gain also magnifies rounding errors, while a sigmoid keeps the logits small.
        if not agree(found, saved, _ROUNDING if gain == 1 else 100 * _ROUNDING):
            return False
    return True


def _migrated(
    description: dict[str, Any], arrays: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """What a model of any format would hold in today's."""
    brightest = description["brightest"]
    if description["format"] < 3:  # they keep their probabilities
        description = description | {"temperature": 1.0, "positive": 1}
        if description["kind"] in ("mlp", "cnn", "rnn"):
            description["params"] = description["params"] | {"calibrate": False}
    if description["format"] == 1:
        # It has no probes. It gives 1 as the brightest of any bytes, even those of 0..15.
        faintest = 0.0 if brightest == 1 else FAINTEST * brightest
        unknown = dict.fromkeys(["integers", "columns", "centred"])
        description = description | unknown | {"full": 1.0, "faintest": faintest}
        arrays = arrays | {"gains": np.empty(0)}
    elif description["format"] == 2:
        description = description | {"integers": None, "faintest": FAINTEST * brightest}
        logits = {name: each[None] for name, each in arrays.items() if name.endswith(".logits")}
        arrays = arrays | logits | {"gains": np.ones(1)}
    return description, arrays


def probes_for(model: Classifier) -> Array:
    """A few images of random ink, each on a slanted band of its own, so that deskewing shows."""
    (height, width), random = model.image_shape_, stream(0, "probes")
    y, x = np.indices((height, width)).reshape(2, -1) / np.array([[height], [width]])
    slants = np.linspace(-0.6, 0.6, _PROBES)[:, None]
    band = (abs(x - 0.45 - slants * (y - 0.5)) < 0.3) & (y < 0.85) | (slants < -0.5)
    return (random.integers(256, size=band.shape) * band).astype(np.uint8)


def _gains_for(member: Learner) -> Array:
    """Random ink excites trained units less than a digit does, so it is also shown brighter.

    An edit that acts only on large values, such as a cap on relu, then shows too. `_logits` is
    promised images of 0..1, and gets no others.
    """
    ink = max(1.0, member.input_spec_.brightest)
    return np.array([1.0, *(ink * gain for gain in _GAINS if member.has_formula())])


def logits_on(probes: Array, member: Learner, gain: float = 1) -> Array:
    pixels = thresholded(Pixels(probes, np.arange(len(probes)), 255), member.settings_.binarize)
    return member._run(Pixels(as_floats(pixels) * np.float32(gain), pixels.rows))


def agree(found: Array, expected: Array, fraction: float = _ROUNDING) -> bool:
    """Whether two sets of logits differ by no more than another machine's rounding."""
    tolerance = fraction * (1 + np.abs(expected[np.isfinite(expected)]).max(initial=0))
    same_shape = found.shape == expected.shape
    return same_shape and np.allclose(found, expected, 0, tolerance, equal_nan=True)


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
