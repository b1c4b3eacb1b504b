"""Training one model on every fold of a split, and keeping the results."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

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
from digitlab.models.committee import Committee
from digitlab.models.estimator import Classifier
from digitlab.models.exhibits import Curves, Pictures
from digitlab.models.neural.epochs import DivergenceError
from digitlab.models.registry import class_of, new_model
from digitlab.models.storage import save_model
from digitlab.training.cluster import run_on_cluster
from digitlab.training.finishing import FinishedModel, training_sample
from digitlab.training.gradients import gradient_warnings
from digitlab.training.job import Data, Fit, Job
from digitlab.training.local import run_locally
from digitlab.training.pool import ImagePool
from digitlab.training.progress import Progress

_MOST_FITS_DRAWN = 10


@dataclass(frozen=True)
class FitPlan:
    """The keys of an entry under `models` that are about its fits, and not its learner's."""

    seeds: Annotated[int, Ge(1), Le(100)] = 1
    refit: bool = False


_PLAN_KEYS = [field.name for field in fields(FitPlan)]


def plan_for(settings: Mapping[str, Any]) -> FitPlan:
    return build(FitPlan, {key: settings[key] for key in _PLAN_KEYS if key in settings})


def model_for(settings: Mapping[str, Any], seed: int, threshold: float | None) -> Classifier:
    """The unfitted model of one entry under `models`. All the entry's keys are checked."""
    plan_for(settings)
    arguments = {k: v for k, v in settings.items() if k not in ("task", "kind", *_PLAN_KEYS)}
    takes = {field.name for field in fields(class_of(settings.get("kind")))}
    if "seed" in takes:
        arguments["seed"] = seed
    if threshold is not None:
        arguments["binarize"] = threshold
    return new_model(settings["kind"], arguments)


def train(
    name: str,
    settings: Mapping[str, Any],
    seed: int,
    subset: Subset,
    split: Split,
    folder: Path,
    extras: Sequence[Extra] = (),
) -> Outcome:
    """Fit every fold with every seed. Write the outcomes and one model into `folder`."""

    def model(*stream: str | int) -> Classifier:
        # Each fit draws from a stream of its own, so no model, fold or seed can change another.
        own_seed = derive_seed(settings.get("seed", seed), name, *stream)
        return model_for(settings, own_seed, subset.threshold)

    plan, first, pool = plan_for(settings), model(0), ImagePool(subset, split, extras)
    seeds = plan.seeds if first.is_random else 1
    refit = plan.refit
    places = [(run, fold) for run in range(seeds) for fold in range(len(split))]
    models = [model(fold, "seed", run) if run else model(fold) for run, fold in places]
    rows = [(split.fitted(fold), split.scored(fold)) for _, fold in places]
    if refit:
        models.append(model("refit"))
        rows.append((split.usable(), np.empty(0, int)))

    saved = len(places) if refit else 0
    jobs: list[Job] = []
    samples = []
    for index, (each, (fitted, scored)) in enumerate(zip(models, rows, strict=True)):
        fitted = pool.with_extras(fitted)
        labels = np.searchsorted(subset.classes, pool.data.labels[fitted])
        sample = training_sample(each, fitted, labels, np.array(subset.classes), len(split))
        samples.append(sample)
        for member in each.unfitted_members() if isinstance(each, Committee) else [each]:
            watched = not jobs and split.scored_on == "validation"
            jobs.append(pool.job(member, fitted, scored, sample.rows, index == saved, watched))
    try:
        fits = _run(name, jobs, pool.data, len(subset.classes))
    except DivergenceError as error:  # a wrong derivative would be a likelier cause than the rate
        causes = gradient_warnings(jobs[0], pool.data, subset.classes)
        raise DigitlabError(" But ".join([str(error), *causes])) from error
    warnings = gradient_warnings(jobs[0], pool.data, subset.classes)
    warnings += [text for fit in fits for text in fit.warnings]
    members = len(fits) // len(models)
    finished = [
        FinishedModel(each, fits[index * members : (index + 1) * members], samples[index], subset)
        for index, each in enumerate(models)
    ]
    source = "rows that are not reserved for tests" if refit else "training rows of the first fold"
    about = f"the {len(rows[saved][0]):,} {source} ({split.description})"
    about += "".join(f", and {len(e.subset.data):,} of {e.name}" for e in used(extras, TRAIN))
    _save(finished[saved], pool, rows[saved][0], about, folder)

    def predictions(part: int, scored: list[Array], places: list[tuple[int, int]]) -> Outcome:
        answers = [each.answers(part) for each in finished[: len(places)]]
        run, fold = np.repeat(np.array(places, np.int16), list(map(len, scored)), axis=0).T.copy()
        return Outcome(
            name=name,
            row=np.concatenate(scored).astype(np.int32),
            seed=run,
            fold=fold,
            predicted=np.searchsorted(subset.classes, np.concatenate([a.labels for a in answers])),
            probabilities=_joined([each.probabilities for each in answers]),
            ranking=_joined([each.ranking for each in answers]),
            is_random=first.is_random,
        )

    # All fits score the same rows of another dataset, so there each counts as a seed.
    as_seeds = [(number, 0) for number in range(len(places))]
    for part, extra in enumerate(used(extras, TEST), 1):
        found = predictions(part, [np.arange(len(extra.subset.data))] * len(places), as_seeds)
        replace(found, name=tested_on(name, extra.name)).save(folder / extra.folder)
    drawn = fits[: min(_MOST_FITS_DRAWN, members * len(places))]
    outcome = replace(
        predictions(0, [scored for _, scored in rows[: len(places)]], places),
        warnings=list(dict.fromkeys(warnings)),
        split=split.identity,
        scored_on=split.scored_on,
        idle=sorted(first.idle_params() | (set() if first.is_random else {"seed", "seeds"})),
        training_scores=[each.training_scores() for each in finished[: len(places)]],
        curves=[[each for each in fit.exhibits if isinstance(each, Curves)] for fit in drawn],
        pictures=[each for each in fits[0].exhibits if isinstance(each, Pictures)],
    )
    outcome.save(folder)
    return outcome


def _run(name: str, jobs: list[Job], data: Data, classes: int) -> list[Fit]:
    with Progress(name, len(jobs), "fits") as progress:
        if address := os.environ.get("DIGITLAB_SCHEDULER"):
            return run_on_cluster(address, jobs, data, progress)
        shape = data.images.shape[1], data.images.shape[2]
        each = jobs[-1].model.check_memory(len(jobs[-1].fitted), shape, classes)
        most_at_once = min(usable_cores(), int(0.5 * memory() / (1 + each)))
        return run_locally(jobs, data, max(1, most_at_once), progress)


def _joined(parts: list[Any]) -> Array | None:
    return None if parts[0] is None else np.concatenate(parts, dtype=np.float32)


def _save(
    finished: FinishedModel, pool: ImagePool, rows: Array, fitted_on: str, folder: Path
) -> None:
    unfitted, fits = finished.unfitted, finished.fits
    if not (members := [fit.model for fit in fits if fit.model is not None]):
        return
    model = unfitted.restore(members) if isinstance(unfitted, Committee) else members[0]
    model.rule_ = finished.rule
    about = {"fitted_on": fitted_on, "layout": pool.own.layout, "style": asdict(pool.style(rows))}
    save_model(model, folder, about)
    hashes = pool.hashes(rows, members[0].binarize)
    write_arrays(folder / "fitted.npz", {"row": rows, "hash": hashes})
