"""A fitted scikit-learn-compatible estimator as bytes, and back.

Its answers for a few made-up images, the probes, are kept with it. They show whether it is still
the same model when it is loaded, by code or libraries that may have changed.
"""

import inspect
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.models.skops_archive import reproducible_dump
from digitlab.models.trust import load_trusted
from digitlab.models.user_code import cause_of, is_own, own_modules

_LIBRARIES = "numpy", "scipy", "sklearn", "skops"
_ROUNDING = 1e-3  # what another machine may change in an answer


class PackedEstimator(NamedTuple):
    archive: bytes  # a skops file
    probes: Array  # as the estimator takes them
    answers: Array  # to the probes
    libraries: dict[str, str]  # their versions, by the name that they are imported under


def pack(estimator: Any, probes: Array) -> PackedEstimator:
    """It is loaded once here, so that no model is saved which would not open."""
    try:
        archive = reproducible_dump(estimator)
        answers = _answers(estimator, probes)
        if not _agree(_answers(load_trusted(archive), probes), answers):
            raise DigitlabError("a saved copy gives other answers.")
    except Exception as error:  # the estimator's own code can raise anything
        raise DigitlabError(
            f"the model cannot be saved: {_reason(error)} Let a class in the project's custom/ "
            "keep what it learns as NumPy arrays, as docs/own-models.md shows."
        ) from error
    return PackedEstimator(archive, probes, answers, _versions(_libraries_of(estimator)))


def unpack(packed: PackedEstimator, folder: Path) -> Any:
    """The estimator that was saved in this folder."""
    try:
        estimator = load_trusted(packed.archive, folder)
        if not _agree(_answers(estimator, packed.probes), packed.answers):
            raise DigitlabError(
                "it answers otherwise than when it was saved. Use the code that trained it, or "
                "train it again with `dvc repro`."
            )
    except Exception as error:
        message = f"{folder} cannot be loaded: {_reason(error)}"
        installed = _versions(set(packed.libraries))
        for name, version in packed.libraries.items():
            if installed.get(name, version) != version:
                message += f" It was saved with {name} {version}, and this is {installed[name]}."
        raise DigitlabError(message) from error
    return estimator


def _answers(estimator: Any, probes: Array) -> Array:
    """The finest that it gives: probabilities, scores, or else the labels as text."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        for method in ("predict_proba", "decision_function"):
            if hasattr(estimator, method):
                return np.asarray(getattr(estimator, method)(probes.copy()), float)
        return np.ravel(estimator.predict(probes.copy())).astype(str)


def _agree(found: Array, saved: Array) -> bool:
    if saved.dtype.kind == "U" or found.dtype.kind == "U" or found.shape != saved.shape:
        return np.array_equal(found, saved)
    return np.allclose(found, saved, _ROUNDING, _ROUNDING, equal_nan=True)


def _reason(error: Exception) -> str:
    if isinstance(error, DigitlabError):
        return str(error).rstrip(".") + "."
    return f"skops cannot restore it as a working model ({cause_of(error)})."


def _libraries_of(estimator: Any) -> set[str]:
    """Those that saving needs, and those that the project's own modules import at their top."""
    modules = {type(estimator).__module__, *_LIBRARIES}
    for own in own_modules().values():
        for value in vars(own).values():
            if inspect.ismodule(value):
                modules.add(value.__name__)
            elif inspect.isclass(value) or inspect.isroutine(value):
                modules.add(getattr(value, "__module__", None) or "builtins")
    packages = {module.partition(".")[0] for module in modules if not is_own(module)}
    return packages - sys.stdlib_module_names


def _versions(libraries: set[str]) -> dict[str, str]:
    """Nothing is imported for this, since the names may come from a file."""
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in libraries}
    return {name: str(found[name]) for name in sorted(found) if found[name]}
