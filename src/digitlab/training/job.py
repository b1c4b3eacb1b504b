"""A job: one fit of one model, with its predictions for the held-out rows.

The train stage makes a job for each fold, seed and committee member. A job is the unit of work that
a thread, a process or a cluster's worker takes on, and `run` is what each of them calls.
"""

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

# The subpackages of digitlab whose code can change the result of a fit.
TRAINING_LAYERS = "core", "data", "models", "training"
_CODE_AT_IMPORT = source_digest(*TRAINING_LAYERS)


class Data(NamedTuple):
    """All the images and labels that a model's jobs choose their rows from."""

    images: Array
    labels: Array


@dataclass(frozen=True, eq=False)
class Job:
    """Which model to fit on which rows of the `Data`, and which rows to predict afterwards."""

    model: Classifier  # unfitted
    training_rows: Array
    held_out_rows: Array  # a refit has none
    keep_model: bool  # whether the fitted model is wanted too, and not only its predictions
    data_fingerprint: str
    is_watched: bool = False  # whether the held-out rows are also scored after each epoch
    # More rows to predict: those of each dataset of also_test, and then a sample of `fitted`.
    also_scored: tuple[Array, ...] = ()
    first_extra_row: float = math.inf  # the index of the first row that comes from an extra dataset

    @cached_property
    def checkpoint(self) -> Path:
        """The file for this fit's checkpoints.

        Its name is a hash of the fit's data, rows, settings and code, so no other fit can resume
        from it.
        """
        watched_rows = self.held_out_rows if self.is_watched else ""
        key = digest(
            self.data_fingerprint,
            self.training_rows,
            watched_rows,
            repr(self.model),
            code_of(self.model),
        )
        return cache_folder("checkpoints") / key


class Fit(NamedTuple):
    """The result of a job."""

    # For the job's scored rows, if it has any, and then for each part of its `also_scored`. They
    # are not calibrated yet: finishing.py does that.
    answers: list[Answers]
    exhibits: list[Exhibit]
    warnings: list[str]
    model: Learner | External | None  # if the job asked to keep it, and it can be saved
    checkpoint: Path | None  # if the fit saved one, or resumed from one

    def forget_checkpoint(self) -> None:
        """Delete the checkpoint, which a finished fit no longer needs."""
        if self.checkpoint:
            forget(self.checkpoint)


def code_of(model: Classifier) -> str:
    """A hash of the code that fits this model, including the versions of NumPy and llvmlite.

    digitlab's source is hashed twice: as it was at import, and as it is on disk now. The two differ
    if a file was edited while this process ran.
    """
    parts = [_CODE_AT_IMPORT, source_digest(*TRAINING_LAYERS), np.__version__, llvmlite.__version__]
    # Uncompiled code rounds differently, and over many steps that leads to different weights.
    parts.append("compiled" if vocabulary.COMPILED else "plain")
    if isinstance(model, External):
        with suppress(TypeError, OSError):  # a compiled class has no source
            parts.append(Path(inspect.getfile(import_named(model.estimator))).read_text("latin-1"))
    return digest(*parts)


def run(job: Job, data: Data, progress: Callable[..., None], say: Callable[[str], None]) -> Fit:
    """Fit a copy of the job's model, and predict the rows that the job names.

    `progress` is called with the fraction of the fit that is done and its latest figures, and
    `say` with any line for the user.
    """
    monitor = _JobMonitor(job, progress, say)
    isolation = fresh_start() if isinstance(job.model, External) else nullcontext()
    with sharing_cores(), isolation:
        unfitted = replace(job.model)
        model = unfitted.fit(data.images, data.labels, rows=job.training_rows, monitor=monitor)
        parts = [rows for rows in (job.held_out_rows, *job.also_scored) if len(rows)]
        answers = [model.answer(data.images, rows=rows) for rows in parts]
        kept = _model_to_save(model, monitor) if job.keep_model else None
    return Fit(answers, model.exhibits(), monitor.warnings, kept, monitor.checkpoint)


def _model_to_save(model: Classifier, monitor: Monitor) -> Learner | External | None:
    """The fitted model in a form that can be sent and saved, or None if it has no such form."""
    if not isinstance(model, External):
        return model if isinstance(model, Learner) else None
    try:
        return model.packed(probes_for(model))
    except DigitlabError as error:
        monitor.warn(f"it is scored, but {error}")
        return None


class _JobMonitor(Monitor):
    """Passes on a job's progress, collects its warnings, and keeps its checkpoints in the cache."""

    # The fit skips its own calibration and its check for predicting one class only. finishing.py
    # does the first, and the score stage does the second.
    caller_calibrates = True

    def __init__(self, job: Job, progress: Callable[..., None], say: Callable[[str], None]):
        self._job, self._progress, self._say = job, progress, say
        self.watched_rows = job.held_out_rows if job.is_watched else None
        self.first_extra_row = job.first_extra_row
        self.checkpoint: Path | None = None  # set once the file is in use
        self.warnings: list[str] = []

    def progress(self, fraction: float, **figures: float) -> None:
        self._progress(fraction, **figures)

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def save_checkpoint(self, state: dict[str, Array]) -> None:
        if not vocabulary.COMPILED:  # an uncompiled run is for debugging, and should never resume
            return
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **state)
        self.checkpoint = self._job.checkpoint
        keep(self.checkpoint, content.getvalue())

    def load_checkpoint(self) -> dict[str, Array] | None:
        content = recall(self._job.checkpoint)
        if content is None:
            return None
        self.checkpoint = self._job.checkpoint
        state = dict(np.load(io.BytesIO(content), allow_pickle=False))
        self._say(f"resuming a fit after epoch {len(state['loss'])}")
        return state
