"""Importing the code that a `kind: sklearn` model names: a library's, or the project's own.

A project keeps its own estimators in the package custom/, which is what "own" means in the names
here. That package is always taken from the project that holds the working directory. A custom/ that
came with a saved model is never used.
"""

import sys
import threading
import traceback
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from digitlab.core.errors import DigitlabError

OWN_PACKAGE = "custom"
_HOW_TO_NAME = "Name a class such as sklearn.svm.SVC, or custom.my_file.MyClassifier."
_importing = threading.RLock()  # a cluster's worker imports in one thread and forgets in another


def is_own(name: str) -> bool:
    """Whether a dotted name lies in the project's own package, custom/."""
    return name.partition(".")[0] == OWN_PACKAGE


def own_modules() -> dict[str, ModuleType]:
    """The modules in custom/ that have been imported, by name."""
    return {name: module for name, module in list(sys.modules.items()) if is_own(name)}


def forget_own_modules() -> None:
    """Make the next import run the modules in custom/ anew, which resets their global variables."""
    with _importing:
        for name in own_modules():
            del sys.modules[name]


def own_folder() -> Path | None:
    """The folder custom/ of the nearest project at or above the working directory, or None."""
    here = Path.cwd().resolve()
    for folder in (here, *here.parents):
        package = folder / OWN_PACKAGE
        if (folder / "dvc.yaml").is_file() and package.is_dir():
            # Anyone may leave code in a shared parent folder. So a custom/ above the working
            # directory counts only if it has the same owner as the working directory.
            is_ours = folder == here or package.stat().st_uid == here.stat().st_uid
            return package if is_ours else None
    return None


def import_named(name: str) -> Any:
    """Import the class or function at a path such as sklearn.svm.SVC, or say why that fails."""
    try:
        with _importing:
            if is_own(name):
                _import_own_package()
            if ":" not in name:  # in the form module:attribute, it is clear which part is a module
                _import_modules_along(name)
            return resolve_name(name)
    except Exception as error:  # a module's code can raise anything
        frames = traceback.extract_tb(error.__traceback__)
        ran_a_module = any(frame.name == "<module>" for frame in frames)
        # If the module was found and then failed, the name is not at fault.
        remedy = "" if ran_a_module or isinstance(error, SyntaxError) else f". {_HOW_TO_NAME}"
        raise DigitlabError(f"cannot import {name}. {cause_of(error)}{remedy}") from error


def _import_own_package() -> None:
    """Import custom/ from its folder, since a notebook may not have the project on sys.path."""
    folder = own_folder()
    if OWN_PACKAGE in sys.modules or not folder:
        return
    spec = PathFinder.find_spec(OWN_PACKAGE, [str(folder.parent)])
    assert spec
    package = module_from_spec(spec)
    sys.modules[OWN_PACKAGE] = package
    assert spec.loader
    try:
        spec.loader.exec_module(package)
    except BaseException:
        del sys.modules[OWN_PACKAGE]
        raise


def _import_modules_along(name: str) -> None:
    """Import each module on a dotted name, such as sklearn and sklearn.svm for sklearn.svm.SVC.

    `pkgutil.resolve_name` imports them too, but hides the cause of a failure. If a module exists
    and one of its own imports fails, `resolve_name` reports the module itself as missing.
    """
    parts = name.split(".")
    for length in range(1, len(parts)):
        module = ".".join(parts[:length])
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            parent = sys.modules.get(module.rpartition(".")[0])
            if error.name == module and hasattr(parent, parts[length - 1]):
                return  # this part is an attribute of the module before it, such as a class
            raise


def cause_of(error: Exception) -> str:
    """An exception as one line of text, with the last line in custom/ that led to it, if any."""
    text = f"{type(error).__name__}: {error}"
    folder = own_folder()
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if folder and file.is_relative_to(folder):
            return f"{text} ({file.relative_to(folder.parent).as_posix()}, line {frame.lineno})"
    return text
