"""One fit and its held-out predictions: the unit of work for a thread or a cluster's worker."""

import inspect
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import numba
import numpy as np

from digitlab.core.files import Array, digest, read_arrays, source_digest, write_arrays
from digitlab.core.machine import cache_folder
from digitlab.models.answers import Answers
from digitlab.models.estimator import Classifier, History, Learner, Monitor
from digitlab.models.exhibits import Exhibit
from digitlab.models.external import External

_LAYERS = "core", "models", "training"
_CODE_AT_IMPORT = source_digest(*_LAYERS)
_CHECKPOINT_DAYS = 30


class Data(NamedTuple):
    images: Array
    labels: Array


@dataclass(frozen=True, eq=False)
class Job:
    model: Classifier
    fitted: Array
    scored: Array
    keep_model: bool
    data_fingerprint: str
    watched: bool = False  # whether the scored rows are also scored after each epoch

    @property
    def checkpoint(self) -> Path:
        """Named by all that the fit depends on, so that no other fit can pick it up."""
        rows = self.fitted, self.scored if self.watched else ""
        key = digest(self.data_fingerprint, *rows, repr(self.model), code_of(self.model))
        return cache_folder("checkpoints") / f"{key}.npz"


class Fit(NamedTuple):
    answers: Answers | None  # None if the job scores no rows
    exhibits: list[Exhibit]
    history: History
    warnings: list[str]
    model: Learner | None


def code_of(model: Classifier) -> str:
    """A fingerprint of the code that fits this model, as imported and as it is on disk now."""
    parts = [_CODE_AT_IMPORT, source_digest(*_LAYERS), np.__version__, numba.__version__]
    if isinstance(model, External):
        with suppress(TypeError, OSError):  # a compiled class has no source
            parts.append(Path(inspect.getfile(resolve_name(model.estimator))).read_text("latin-1"))
    return digest(*parts)


def run(job: Job, data: Data, progress: Callable[..., None], say: Callable[[str], None]) -> Fit:
    monitor = _JobMonitor(job.checkpoint, progress, say)
    monitor.watched = job.scored if job.watched else None
    model = replace(job.model).fit(data.images, data.labels, rows=job.fitted, monitor=monitor)
    answers = model.answer(data.images, rows=job.scored) if len(job.scored) else None
    kept = model if job.keep_model and isinstance(model, Learner) else None
    return Fit(answers, model.exhibits(), getattr(model, "history_", {}), monitor.warnings, kept)


def remove_checkpoints(files: list[Path]) -> None:
    """Remove these, and any that a killed run left long ago."""
    long_ago = time.time() - _CHECKPOINT_DAYS * 86400
    for file in cache_folder("checkpoints").glob("*.npz"):
        with suppress(FileNotFoundError):
            if file in files or file.stat().st_mtime < long_ago:
                file.unlink()


class _JobMonitor(Monitor):
    def __init__(self, file: Path, progress: Callable[..., None], say: Callable[[str], None]):
        self._file, self._progress, self._say = file, progress, say
        self.warnings: list[str] = []

    def progress(self, share: float, **figures: float) -> None:
        self._progress(share, **figures)

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def save_checkpoint(self, state: dict[str, Array]) -> None:
        write_arrays(self._file, state)

    def load_checkpoint(self) -> dict[str, Array] | None:
        try:
            state = read_arrays(self._file)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None
        self._say(f"resuming a fit after epoch {len(state['history'])}")
        return state
