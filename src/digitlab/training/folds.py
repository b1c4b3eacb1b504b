"""Training one model of params.yaml on every fold of its task: the body of the train stage.

`train` plans the fits, runs them as jobs (job.py) on this machine or a cluster, and calibrates each
fold's model (finishing.py). It then writes one fitted model, and the held-out predictions of all
the folds, from which the later stages compute every score.

The *refit* is an optional last fit on all rows that are not reserved for tests. *Extras* are other
datasets that a task lists under `also_train` or `also_test`. A *committee* is an ensemble of
networks.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from annotated_types import Ge, Le

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array, write_arrays
from digitlab.core.machine import memory, usable_cores
from digitlab.core.seeds import derive_seed
from digitlab.core.settings import build
from digitlab.data.extras import TEST, TRAIN, Extra, tested_on, used
from digitlab.data.outcome import Outcome
from digitlab.data.splits import Split
from digitlab.data.subset import Subset
from digitlab.models.answers import check_threshold
from digitlab.models.calibration import TrainingSample
from digitlab.models.committee import Committee
from digitlab.models.estimator import Classifier
from digitlab.models.exhibits import Curves, Pictures
from digitlab.models.neural.epochs import DivergenceError
from digitlab.models.registry import class_of, new_model
from digitlab.models.storage import save_model
from digitlab.training.cluster import run_on_cluster
from digitlab.training.finishing import FinishedModel, settings_of, training_sample
from digitlab.training.gradients import gradient_warnings
from digitlab.training.job import Data, Fit, Job
from digitlab.training.local import run_locally
from digitlab.training.pool import ImagePool
from digitlab.training.progress import Progress

_MOST_FITS_DRAWN = 10  # in the figure of the training curves


@dataclass(frozen=True)
class FitPlan:
    """The keys of a model's entry in params.yaml that say which fits to make.

    They are not passed on to the learner.
    """

    seeds: Annotated[int, Ge(1), Le(100)] = 1
    refit: bool = False


_PLAN_KEYS = [field.name for field in fields(FitPlan)]


def plan_for(settings: Mapping[str, Any]) -> FitPlan:
    """The `seeds` and `refit` of a model's entry in params.yaml, checked."""
    return build(FitPlan, {key: settings[key] for key in _PLAN_KEYS if key in settings})


def model_for(
    settings: Mapping[str, Any], seed: int, threshold: float | None, classes: int | None = None
) -> Classifier:
    """Make the unfitted model for one entry under `models` in params.yaml, and check all its keys.

    `threshold` is the level at which the task binarizes its images, or None. If the task's number
    of `classes` is given, a `decision_threshold` is refused unless there are two.
    """
    plan_for(settings)  # only to check `seeds` and `refit`
    pipeline_keys = "task", "kind", *_PLAN_KEYS
    arguments = {key: value for key, value in settings.items() if key not in pipeline_keys}
    if "seed" in {field.name for field in fields(class_of(settings.get("kind")))}:
        arguments["seed"] = seed
    if threshold is not None:
        arguments["binarize"] = threshold
    model = new_model(settings["kind"], arguments)
    if classes is not None:
        check_threshold(settings_of(model).decision_threshold, classes)
    return model


class _PlannedModel(NamedTuple):
    """A model that is to be fitted: that of one seed and fold, or the refit."""

    model: Classifier
    training_rows: Array  # only the task's own, without those of also_train
    held_out_rows: Array  # the refit has none
    seed_number: int = 0  # counted from 0
    fold: int = 0


def train(
    name: str,
    settings: Mapping[str, Any],
    seed: int,
    subset: Subset,
    split: Split,
    folder: Path,
    extras: Sequence[Extra] = (),
) -> Outcome:
    """Fit every fold with every seed. Write the held-out predictions and one model into `folder`.

    `settings` are the model's entry in params.yaml, and `seed` is the top-level seed. The saved
    model is the refit if there is one, and otherwise that of the first seed and fold.
    """
    of_folds, refit = _plan_models(name, settings, seed, subset, split)
    planned = [*of_folds, refit] if refit else of_folds
    saved = len(of_folds) if refit else 0  # the index in `planned` of the model to save
    pool = ImagePool(subset, split, extras)
    finished, warnings = _fit_models(name, planned, saved, pool, subset, split)

    saved_rows = planned[saved].training_rows
    fitted_on = _describe_training_rows(len(saved_rows), refit is not None, split, extras)
    _save_model(finished[saved], pool, saved_rows, fitted_on, folder)

    finished = finished[: len(of_folds)]  # the refit is not scored
    for part, extra in enumerate(used(extras, TEST), 1):
        # Every fold's model predicts all the rows of an extra dataset. Those predictions are thus
        # stored as repeats on a single split, as if each model came from another seed.
        rows = np.arange(len(extra.subset.data))
        as_seeds = [
            plan._replace(held_out_rows=rows, seed_number=number, fold=0)
            for number, plan in enumerate(of_folds)
        ]
        predictions = _predictions(tested_on(name, extra.name), as_seeds, finished, part)
        predictions.save(folder / extra.folder)

    first = of_folds[0].model
    idle = first.idle_params() | (set() if first.is_random else {"seed", "seeds"})
    drawn = [fit for model in finished for fit in model.fits][:_MOST_FITS_DRAWN]
    outcome = replace(
        _predictions(name, of_folds, finished, part=0),
        warnings=warnings,
        split=split.identity,
        scored_on=split.scored_on,
        idle=sorted(idle),
        training_scores=[model.training_scores() for model in finished],
        curves=[[item for item in fit.exhibits if isinstance(item, Curves)] for fit in drawn],
        pictures=[item for item in drawn[0].exhibits if isinstance(item, Pictures)],
    )
    outcome.save(folder)
    return outcome


def _plan_models(
    name: str, settings: Mapping[str, Any], seed: int, subset: Subset, split: Split
) -> tuple[list[_PlannedModel], _PlannedModel | None]:
    """The models to fit: one for each seed and fold, and the refit if the settings ask for it."""

    def seeded_model(*purpose: str | int) -> Classifier:
        # Each fit's seed is derived from the model's name and the fit's purpose, such as its fold.
        # So adding a model or a seed does not change the random numbers of any other fit.
        own_seed = derive_seed(settings.get("seed", seed), name, *purpose)
        return model_for(settings, own_seed, subset.threshold, len(subset.classes))

    plan = plan_for(settings)
    of_folds = []
    seed_count = plan.seeds if seeded_model(0).is_random else 1  # more would give equal fits
    for number in range(seed_count):
        for fold in range(len(split)):
            model = seeded_model(fold, "seed", number) if number else seeded_model(fold)
            rows = split.fitted(fold), split.scored(fold)
            of_folds.append(_PlannedModel(model, *rows, seed_number=number, fold=fold))
    if not plan.refit:
        return of_folds, None
    return of_folds, _PlannedModel(seeded_model("refit"), split.usable(), np.empty(0, int))


def _fit_models(
    name: str,
    planned: list[_PlannedModel],
    saved: int,
    pool: ImagePool,
    subset: Subset,
    split: Split,
) -> tuple[list[FinishedModel], list[str]]:
    """Fit the planned models, and return them in order, with the warnings of all their fits.

    Only `planned[saved]` keeps its weights. The others return just their predictions. A committee
    has a job for each of its members.
    """
    classes = np.array(subset.classes)
    jobs: list[Job] = []
    samples: list[TrainingSample] = []
    for index, plan in enumerate(planned):
        training_rows = pool.with_extras(plan.training_rows)
        labels = np.searchsorted(classes, pool.data.labels[training_rows])
        sample = training_sample(plan.model, training_rows, labels, classes, len(split))
        samples.append(sample)
        model = plan.model
        for member in model.unfitted_members() if isinstance(model, Committee) else [model]:
            # A watched job also scores its held-out rows after each epoch, for the learning curves.
            # Only the first job does so, and never on test rows.
            is_watched = not jobs and split.scored_on == "validation"
            rows = training_rows, plan.held_out_rows, sample.rows
            jobs.append(pool.job(member, *rows, keep_model=index == saved, is_watched=is_watched))

    try:
        fits = _run_jobs(name, jobs, pool.data, len(classes))
    except DivergenceError as error:
        # The error blames the learning rate. If a derivative is wrong, that is the likelier cause.
        causes = gradient_warnings(jobs[0], pool.data, subset.classes)
        raise DigitlabError(" But ".join([str(error), *causes])) from error
    warnings = gradient_warnings(jobs[0], pool.data, subset.classes)
    warnings += [warning for fit in fits for warning in fit.warnings]

    members = len(fits) // len(planned)
    finished = []
    for index, (plan, sample) in enumerate(zip(planned, samples, strict=True)):
        own_fits = fits[index * members : (index + 1) * members]
        finished.append(FinishedModel(plan.model, own_fits, sample, subset))
    return finished, list(dict.fromkeys(warnings))


def _run_jobs(name: str, jobs: list[Job], data: Data, classes: int) -> list[Fit]:
    """Run the jobs on the cluster if there is one, and otherwise on this machine.

    Here, as many run at once as there are cores, provided that they need at most half the memory.
    """
    with Progress(name, len(jobs), "fits") as progress:
        address = os.environ.get("DIGITLAB_SCHEDULER")
        if address:
            return run_on_cluster(address, jobs, data, progress)
        shape = data.images.shape[1], data.images.shape[2]
        largest = jobs[-1]  # the refit, if there is one. The folds are all about equal
        bytes_per_job = largest.model.check_memory(len(largest.training_rows), shape, classes)
        most_at_once = min(usable_cores(), int(0.5 * memory() / (1 + bytes_per_job)))
        return run_locally(jobs, data, max(1, most_at_once), progress)


def _predictions(
    name: str, planned: list[_PlannedModel], finished: list[FinishedModel], part: int
) -> Outcome:
    """Concatenate all the models' answers for their scored rows into one `Outcome`.

    `part` is 0 for the task's own held-out rows, and n for the nth dataset of also_test.
    """
    answers = [model.answers(part) for model in finished]
    sizes = [len(plan.held_out_rows) for plan in planned]
    labels = np.concatenate([of_model.labels for of_model in answers])
    return Outcome(
        name=name,
        row=np.concatenate([plan.held_out_rows for plan in planned]).astype(np.int32),
        seed=np.repeat([plan.seed_number for plan in planned], sizes).astype(np.int16),
        fold=np.repeat([plan.fold for plan in planned], sizes).astype(np.int16),
        predicted=np.searchsorted(finished[0].subset.classes, labels),
        probabilities=_joined([of_model.probabilities for of_model in answers]),
        ranking=_joined([of_model.ranking for of_model in answers]),
        is_random=planned[0].model.is_random,
    )


def _joined(parts: list[Any]) -> Array | None:
    """The arrays end to end as float32, or None if the model gives None in their place."""
    return None if parts[0] is None else np.concatenate(parts, dtype=np.float32)


def _describe_training_rows(
    count: int, is_refit: bool, split: Split, extras: Sequence[Extra]
) -> str:
    """What the saved model was fitted on, in words, for its model.json."""
    which = "training rows of the first fold"
    if is_refit:
        which = "rows that are not reserved for tests"
    text = f"the {count:,} {which} ({split.description})"
    for extra in used(extras, TRAIN):
        text += f", and {len(extra.subset.data):,} of {extra.name}"
    return text


def _save_model(
    finished: FinishedModel, pool: ImagePool, rows: Array, fitted_on: str, folder: Path
) -> None:
    """Save a finished model. `fitted_on` describes its training rows in words.

    The indices of its training `rows`, and a hash of each training image, go into fitted.npz. With
    the hashes, `digitlab predict` can notice an image that the model was trained on.
    """
    members = [fit.model for fit in finished.fits if fit.model is not None]
    if not members:  # a model of kind sklearn that cannot be saved. Its job has warned of that
        return
    unfitted = finished.unfitted
    model = unfitted.restore(members) if isinstance(unfitted, Committee) else members[0]
    model.rule_ = finished.rule
    about = {"fitted_on": fitted_on, "layout": pool.own.layout, "style": asdict(pool.style(rows))}
    save_model(model, folder, about)
    hashes = pool.hashes(rows, members[0].binarize)
    write_arrays(folder / "fitted.npz", {"row": rows, "hash": hashes})
