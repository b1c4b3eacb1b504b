"""Packing the fitted estimator of a `kind: sklearn` model into bytes, and unpacking it.

storage.py saves those bytes, and training sends them between processes. The estimator's answers to
a few made-up images, the *probes*, are packed with it. By the time it is loaded, its code or its
libraries may have changed. If it still gives the same answers, it is taken to be the same model.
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

_LIBRARIES_FOR_SAVING = "numpy", "scipy", "sklearn", "skops"
_ROUNDING = 1e-3  # how much another machine's rounding may change an answer


class PackedEstimator(NamedTuple):
    """A fitted estimator as bytes, with what is needed to check it after loading."""

    archive: bytes  # a skops file
    probes: Array  # unrolled float32 images, as the estimator takes them
    answers: Array  # to the probes
    libraries: dict[str, str]  # their versions, by the name that they are imported under


def pack(estimator: Any, probes: Array) -> PackedEstimator:
    """Pack a fitted estimator, or raise an error that says why it cannot be saved.

    The bytes are loaded again at once as a test, so a model that cannot be loaded is never saved.
    """
    try:
        archive = reproducible_dump(estimator)
        answers = _answers_to(estimator, probes)
        if not _are_same_answers(_answers_to(load_trusted(archive), probes), answers):
            raise DigitlabError("a saved copy gives other answers.")
    except Exception as error:  # the estimator's own code can raise anything
        raise DigitlabError(
            f"the model cannot be saved: {_reason(error)} Let a class in the project's custom/ "
            "keep what it learns as NumPy arrays, as docs/own-models.md shows."
        ) from error
    return PackedEstimator(archive, probes, answers, _versions(_libraries_of(estimator)))


def unpack(packed: PackedEstimator, folder: Path) -> Any:
    """Load the estimator, and check that it answers the probes as it did when it was packed.

    `folder` is where it was saved. If loading or the check fails, the error names each library
    whose version has changed since.
    """
    try:
        estimator = load_trusted(packed.archive, folder)
        if not _are_same_answers(_answers_to(estimator, packed.probes), packed.answers):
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


def _answers_to(estimator: Any, probes: Array) -> Array:
    """The estimator's most detailed answers: probabilities, scores, or else its labels as text."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        for method in ("predict_proba", "decision_function"):
            if hasattr(estimator, method):
                return np.asarray(getattr(estimator, method)(probes.copy()), float)
        return np.ravel(estimator.predict(probes.copy())).astype(str)


def _are_same_answers(answers: Array, saved: Array) -> bool:
    """Whether labels are equal, or numbers are equal but for rounding."""
    are_labels = "U" in (saved.dtype.kind, answers.dtype.kind)
    if are_labels or answers.shape != saved.shape:
        return np.array_equal(answers, saved)
    return np.allclose(answers, saved, rtol=_ROUNDING, atol=_ROUNDING, equal_nan=True)


def _reason(error: Exception) -> str:
    """An error of packing or unpacking, as one sentence."""
    if isinstance(error, DigitlabError):
        return str(error).rstrip(".") + "."
    return f"skops cannot restore it as a working model ({cause_of(error)})."


def _libraries_of(estimator: Any) -> set[str]:
    """The names of the packages whose versions are saved with the estimator.

    They are the estimator's own package, the packages that saving needs, and any that the project's
    files in custom/ import at module level. The standard library is left out.
    """
    modules = {type(estimator).__module__, *_LIBRARIES_FOR_SAVING}
    for own_module in own_modules().values():
        for value in vars(own_module).values():
            if inspect.ismodule(value):
                modules.add(value.__name__)
            elif inspect.isclass(value) or inspect.isroutine(value):
                modules.add(getattr(value, "__module__", None) or "builtins")
    packages = {module.partition(".")[0] for module in modules if not is_own(module)}
    return packages - sys.stdlib_module_names


def _versions(libraries: set[str]) -> dict[str, str]:
    """The version of each of these libraries that is already imported.

    This function imports nothing. The names may come from a saved file, which is not trusted.
    """
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in libraries}
    return {name: str(versions[name]) for name in sorted(versions) if versions[name]}
