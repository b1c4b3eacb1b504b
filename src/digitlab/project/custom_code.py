"""Users' own code in custom/: which models use it, so that an edit there retrains only those."""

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

_TRAINING_LAYERS = "core", "data", "models", "training"
_IMPORTER = PACKAGE / "models/user_code.py"  # it names custom/ only to import what an entry names
# An import from custom, or a quoted name or path in it: "custom.mine.Mine", "custom/start.npy".
_MENTION = re.compile(r"""\b(from|import)\s+custom\b|["'](\./)?custom["'./:\\]""")


def uses_custom(model: ModelEntry) -> bool:
    """True if the model's entry names something in custom/, or if the learners' own code does."""
    return bool(_MENTION.search(repr(model.written))) or _learners_use_custom()


@cache
def _learners_use_custom() -> bool:
    files = (file for layer in _TRAINING_LAYERS for file in (PACKAGE / layer).rglob("*.py"))
    sources = (file.read_text("latin-1") for file in files if file != _IMPORTER)
    return any("custom" in source and _MENTION.search(source) for source in sources)


@contextmanager
def require_tracked_code(model: ModelEntry) -> Iterator[None]:
    """Refuse an estimator that imports project files whose edits would not retrain it."""
    already_loaded = set(map(id, sys.modules.values()))
    yield
    if "estimator" not in model.written:
        return
    here = Path.cwd()
    tracked = [here / "src/digitlab" / layer for layer in _TRAINING_LAYERS] + [here / paths.CUSTOM]
    own_module = re.sub(r"[.:]\w+$", "", model.written["estimator"])
    new = {name for name, module in sys.modules.items() if id(module) not in already_loaded}
    for name in sorted({own_module, *new}):
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        in_project = file.is_relative_to(here) and "site-packages" not in file.parts
        if in_project and not any(map(file.is_relative_to, tracked)):
            raise DigitlabError(
                f"estimator: DVC would not notice edits to {file.relative_to(here)}. "
                "Move it into custom/."
            )
