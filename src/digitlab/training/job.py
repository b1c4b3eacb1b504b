"""One fit and its held-out predictions: the unit of work for a thread, process or cluster."""

import inspect
import io
import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import llvmlite
import numpy as np

from digitlab.core.cache import cache_folder, forget, keep, recall
from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array, digest, source_digest
from digitlab.core.machine import sharing_cores
from digitlab.models.answers import Answers
from digitlab.models.estimator import Classifier, Learner, Monitor
from digitlab.models.exhibits import Exhibit
from digitlab.models.external import External, fresh_start
from digitlab.models.kernels import vocabulary
from digitlab.models.storage import probes_for
from digitlab.models.user_code import import_named

TRAINING_LAYERS = "core", "data", "models", "training"
_CODE_AT_IMPORT = source_digest(*TRAINING_LAYERS)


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
    also_scored: tuple[Array, ...] = ()  # each dataset of also_test, then a sample of `fitted`
    first_extra: float = math.inf  # the rows from this one on are not the task's own

    @cached_property
    def checkpoint(self) -> Path:
        """Named by all that the fit depends on, so that no other fit can pick it up."""
        rows = self.fitted, self.scored if self.watched else ""
        key = digest(self.data_fingerprint, *rows, repr(self.model), code_of(self.model))
        return cache_folder("checkpoints") / key


class Fit(NamedTuple):
    answers: list[Answers]  # uncalibrated: for any scored rows, and then for `also_scored`
    exhibits: list[Exhibit]
    warnings: list[str]
    model: Learner | External | None
    checkpoint: Path | None  # if it saved one, or resumed from one

    def forget_checkpoint(self) -> None:
        if self.checkpoint:
            forget(self.checkpoint)


def code_of(model: Classifier) -> str:
    """A fingerprint of the code that fits this model, as imported and as it is on disk now."""
    parts = [_CODE_AT_IMPORT, source_digest(*TRAINING_LAYERS), np.__version__, llvmlite.__version__]
    parts.append("compiled" if vocabulary.COMPILED else "plain")  # their last bits differ
    if isinstance(model, External):
        with suppress(TypeError, OSError):  # a compiled class has no source
            parts.append(Path(inspect.getfile(import_named(model.estimator))).read_text("latin-1"))
    return digest(*parts)


def run(job: Job, data: Data, progress: Callable[..., None], say: Callable[[str], None]) -> Fit:
    monitor = _JobMonitor(job, progress, say)
    with sharing_cores(), fresh_start() if isinstance(job.model, External) else nullcontext():
        model = replace(job.model).fit(data.images, data.labels, rows=job.fitted, monitor=monitor)
        parts = [rows for rows in (job.scored, *job.also_scored) if len(rows)]
        answers = [model.answer(data.images, rows=rows) for rows in parts]
        kept = _to_keep(model, monitor) if job.keep_model else None
    return Fit(answers, model.exhibits(), monitor.warnings, kept, monitor.file)


def _to_keep(model: Classifier, monitor: Monitor) -> Learner | External | None:
    if not isinstance(model, External):
        return model if isinstance(model, Learner) else None
    try:
        return model.packed(probes_for(model))
    except DigitlabError as error:
        monitor.warn(f"it is scored, but {error}")
        return None


class _JobMonitor(Monitor):
    finishes = True  # in `finishing`, and among the held-out answers

    def __init__(self, job: Job, progress: Callable[..., None], say: Callable[[str], None]):
        self._job, self._progress, self._say = job, progress, say
        self.watched = job.scored if job.watched else None
        self.first_extra = job.first_extra
        self.file: Path | None = None
        self.warnings: list[str] = []

    def progress(self, share: float, **figures: float) -> None:
        self._progress(share, **figures)

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def save_checkpoint(self, state: dict[str, Array]) -> None:
        if not vocabulary.COMPILED:  # such a run is for looking at a formula, from its first step
            return
        np.savez(content := io.BytesIO(), allow_pickle=False, **state)
        self.file = self._job.checkpoint
        keep(self.file, content.getvalue())

    def load_checkpoint(self) -> dict[str, Array] | None:
        if (content := recall(self._job.checkpoint)) is None:
            return None
        self.file = self._job.checkpoint
        state = dict(np.load(io.BytesIO(content), allow_pickle=False))
        self._say(f"resuming a fit after epoch {len(state['loss'])}")
        return state
