"""Training one model on every fold of a split, and keeping the results."""

import os
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from digitlab.core.files import Array, write_arrays
from digitlab.core.machine import memory, usable_cores
from digitlab.core.seeds import derive_seed
from digitlab.data.splits import Split
from digitlab.data.style import style_of
from digitlab.data.subset import Subset
from digitlab.models.answers import Answers, vote
from digitlab.models.committee import Committee
from digitlab.models.estimator import Classifier
from digitlab.models.registry import class_of, new_model
from digitlab.models.storage import members_of, save_model
from digitlab.training.cluster import run_on_cluster
from digitlab.training.job import Data, Fit, Job
from digitlab.training.local import run_locally
from digitlab.training.outcome import Outcome, image_hashes
from digitlab.training.progress import Progress

_MOST_FILTERS = 50


def model_for(settings: Mapping[str, Any], seed: int, threshold: float | None) -> Classifier:
    """The unfitted model of one entry under `models`."""
    arguments = {key: value for key, value in settings.items() if key not in ("task", "kind")}
    takes = {field.name for field in fields(class_of(settings.get("kind")))}
    if "seed" in takes:
        arguments["seed"] = seed
    if threshold is not None:
        arguments["binarize"] = threshold
    return new_model(settings["kind"], arguments)


def train(
    name: str, settings: Mapping[str, Any], seed: int, subset: Subset, split: Split, folder: Path
) -> Outcome:
    """Fit every fold. Write the outcome, and the first fold's model, into `folder`."""
    # Each fold draws from a stream of its own, so no model or fold can change another.
    seeds = [derive_seed(settings.get("seed", seed), name, fold) for fold in range(len(split))]
    models = [model_for(settings, fold_seed, subset.threshold) for fold_seed in seeds]
    jobs = []
    for fold, model in enumerate(models):
        rows = split.fitted(fold), split.scored(fold)
        members = model.recruits() if isinstance(model, Committee) else [model]
        jobs += [Job(member, *rows, fold == 0, split.fingerprint) for member in members]

    fits = _run(name, jobs, subset)
    members_each = len(fits) // len(split)
    by_fold = [fits[at : at + members_each] for at in range(0, len(fits), members_each)]
    first: Any = by_fold[0][0].model
    if isinstance(models[0], Committee):
        first = models[0].seat([fit.model for fit in by_fold[0]])
    if first is not None:
        _save(first, subset, split, folder)

    verdicts = [_verdict(fold_fits, subset) for fold_fits in by_fold]
    scored = [split.scored(fold) for fold in range(len(split))]
    outcome = Outcome(
        name=name,
        row=np.concatenate(scored).astype(np.int32),
        fold=np.repeat(np.arange(len(split), dtype=np.int16), [len(rows) for rows in scored]),
        predicted=np.searchsorted(subset.classes, np.concatenate([v.labels for v in verdicts])),
        probabilities=_joined([verdict.probabilities for verdict in verdicts]),
        ranking=_joined([verdict.ranking for verdict in verdicts]),
        histories=[fit.history for fit in fits],
        filters=None if first is None else _filters(first),
        warnings=list(dict.fromkeys(text for fit in fits for text in fit.warnings)),
    )
    outcome.save(folder)
    return outcome


def _run(name: str, jobs: list[Job], subset: Subset) -> list[Fit]:
    data = Data(subset.data.images, subset.data.labels)
    with Progress(name, len(jobs), "fits") as progress:
        if address := os.environ.get("DIGITLAB_SCHEDULER"):
            return run_on_cluster(address, jobs, data, progress)
        shape = data.images.shape[1], data.images.shape[2]
        each = jobs[0].model.check_memory(len(jobs[0].fitted), shape, len(subset.classes))
        most_at_once = min(usable_cores(), int(0.5 * memory() / (1 + each)))
        return run_locally(jobs, data, max(1, most_at_once), progress)


def _verdict(fits: list[Fit], subset: Subset) -> Answers:
    """A fold's only fit, or its committee's vote."""
    answers = [fit.answers for fit in fits if fit.answers]
    return answers[0] if len(answers) == 1 else vote(np.array(subset.classes), answers)


def _joined(parts: list[Any]) -> Array | None:
    return None if parts[0] is None else np.concatenate(parts, dtype=np.float32)


def _filters(model: Classifier) -> Array | None:
    learner = members_of(model)[0]
    if len(learner.weights_[0]) != 1 + learner.n_features_in_:
        return None
    shown = learner.coef_[:_MOST_FILTERS]
    return shown.reshape(-1, *learner.image_shape_)


def _save(model: Classifier, subset: Subset, split: Split, folder: Path) -> None:
    rows, images = split.fitted(0), subset.data.images
    about = {
        "fitted_on": f"the {len(rows):,} training rows of the first fold ({split.description})",
        "layout": subset.data.layout,
        "style": asdict(style_of(images, rows)),
    }
    save_model(model, folder, about)
    hashes = image_hashes(images, rows, members_of(model)[0].binarize)
    write_arrays(folder / "fitted.npz", {"row": rows, "hash": hashes})
