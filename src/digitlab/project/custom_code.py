"""Finds out which models use the user's own code, which lives in the project's folder custom/.

An edit in custom/ should retrain those models and no others. The stage `validate` and the sweep
engine both need to know which they are. This module also refuses a model's `estimator` if it
imports project files that DVC does not watch.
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

# The search of the training code skips this file. It always mentions custom/, but it imports from
# there only when a model's params ask for that.
_IMPORTER = PACKAGE / "models/user_code.py"
# A statement that imports from custom. Such words inside a sentence of a docstring do not count.
_IMPORT = r"(^|[;:])[ \t]*(from|import)\s+custom\b(?!/)"
_QUOTED_NAME = r"""["'](\./)?custom["'./:\\]"""  # such as "custom.mine.Mine" or "custom/start.npy"
_MENTION = re.compile(f"{_IMPORT}|{_QUOTED_NAME}", re.MULTILINE)


def uses_custom(model: ModelEntry) -> bool:
    """Return whether training this model may run or read anything in custom/.

    This is judged from text alone. Either the model's params name something in custom/, or the user
    has edited digitlab's training code so that it does.
    """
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
    """Check the imports that are made while a model is built inside the `with` block.

    This applies only to a model whose params name an `estimator`, which is a class from outside
    digitlab. Raise an error if it imports a project file that lies neither in custom/ nor in
    digitlab's training code. DVC would not retrain the model after an edit to such a file.
    """
    loaded_before = {id(module) for module in sys.modules.values()}
    yield
    if "estimator" not in model.written:
        return
    project = Path.cwd()
    tracked_folders = [project / SOURCE / layer for layer in TRAINING_LAYERS]
    tracked_folders.append(project / paths.CUSTOM)
    # Dropping the class's name leaves its module, which may have been imported before the block.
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
