"""Finds the models that use the user's own code in custom/, so that edits there retrain only them.

The stage `validate` and the sweep engine ask here. This module also refuses an estimator that
imports project files which DVC does not watch.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from digitlab.core.errors import DigitlabError
from digitlab.core.files import PACKAGE
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import ModelEntry
from digitlab.project.places import SOURCE
from digitlab.training.job import TRAINING_LAYERS

# This file mentions custom/ only in order to import what a model's params name, so it is skipped.
_IMPORTER = PACKAGE / "models/user_code.py"
# A statement that imports from custom. Such words inside a sentence of a docstring do not count.
_IMPORT = r"(^|[;:])[ \t]*(from|import)\s+custom\b(?!/)"
_QUOTED_NAME = r"""["'](\./)?custom["'./:\\]"""  # such as "custom.mine.Mine" or "custom/start.npy"
_MENTION = re.compile(f"{_IMPORT}|{_QUOTED_NAME}", re.MULTILINE)


def uses_custom(model: ModelEntry) -> bool:
    """Return whether the model's params, or the training code itself, mention custom/."""
    return bool(_MENTION.search(repr(model.written))) or _training_code_uses_custom()


@cache
def _training_code_uses_custom() -> bool:
    """Return whether someone has edited digitlab's training code so that it reads custom/."""
    files = (file for layer in TRAINING_LAYERS for file in (PACKAGE / layer).rglob("*.py"))
    sources = (file.read_text("latin-1") for file in files if file != _IMPORTER)
    # Looking for the bare word first is much faster than the regular expression.
    return any("custom" in source and _MENTION.search(source) for source in sources)


@contextmanager
def require_tracked_code(model: ModelEntry) -> Iterator[None]:
    """Watch the imports made while a model's `estimator` is built inside the `with` block.

    Raise an error if one of them is a project file outside custom/ and the training code, because
    editing such a file would not make DVC retrain the model.
    """
    loaded_before = {id(module) for module in sys.modules.values()}
    yield
    if "estimator" not in model.written:
        return
    project = Path.cwd()
    tracked_folders = [project / SOURCE / layer for layer in TRAINING_LAYERS]
    tracked_folders.append(project / paths.CUSTOM)
    estimator_module = re.sub(r"[.:]\w+$", "", model.written["estimator"])
    imported = {name for name, module in sys.modules.items() if id(module) not in loaded_before}
    for name in sorted({estimator_module, *imported}):
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        in_project = file.is_relative_to(project) and "site-packages" not in file.parts
        if in_project and not any(file.is_relative_to(folder) for folder in tracked_folders):
            raise DigitlabError(
                f"estimator: DVC would not notice edits to {file.relative_to(project)}. "
                "Move it into custom/."
            )
