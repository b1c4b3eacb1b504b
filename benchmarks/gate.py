"""Measure how often the CI gate passes a mere change of seed, and a real fall of three points.

It fits each shipped network with ten seeds, and prints the table of docs/comparing.md.

Run `dvc repro split` first, and then `python -m benchmarks.gate`.
"""

import json
import tempfile
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np

from digitlab.data.splits import Split
from digitlab.data.subset import Subset
from digitlab.evaluation.results import evaluate_task, rounded
from digitlab.evaluation.scores import HEADLINE
from digitlab.experiments.gate import PASSED, judge_results
from digitlab.experiments.revisions import Revision, StoredResults
from digitlab.project.lineage import Lineage
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import read_params
from digitlab.reporting.text import markdown_table
from digitlab.training.folds import model_for, train

SEEDS, FALL = 10, 0.03
PARAMS = read_params()


def rows_of(name):
    """Return the subset and the split of a model's task."""
    task = PARAMS.models[name].task
    return Subset.open(paths.subset_folder(task)), Split.open(paths.split_folder(task))


def fitted(name, seed):
    """Train a model with this seed, and return its held-out predictions."""
    with tempfile.TemporaryDirectory() as folder:
        return train(name, PARAMS.models[name].written, seed, *rows_of(name), Path(folder))


def results_of(outcome):
    """Score held-out predictions, in the form that the stage `score` stores."""
    task = json.loads(json.dumps(rounded(evaluate_task(*rows_of(outcome.name), [outcome]))))
    model = task["models"][outcome.name] | {"params": PARAMS.affecting(outcome.name)}
    return StoredResults(task, model)


def passes(before, after):
    """Return whether the gate passes a change between two dicts of results by model."""

    def revision(results):
        return Revision("", None, PARAMS, Lineage(Lock()), results, [])

    return judge_results([revision(before), revision(after)]).status == PASSED


def spoiled(outcome, metric, limit, random):
    """Make right answers wrong at random until the metric is below `limit`. Return the results."""
    subset = rows_of(outcome.name)[0]
    truth, predicted = subset.targets[outcome.row], outcome.predicted.copy()
    # With two classes, leave alone the class whose mistakes this metric ignores.
    spared_class = {"precision": subset.positive, "recall": subset.positive == 0}.get(metric)
    chosen = (truth == predicted) & (subset.positive is None or truth != spared_class)
    for rows in np.array_split(random.permutation(np.flatnonzero(chosen)), 300):
        predicted[rows] = (truth[rows] + 1) % len(subset.classes)
        worse = results_of(replace(outcome, predicted=predicted, probabilities=None, ranking=None))
        if worse.model["scores"][metric] <= limit:
            return worse
    raise AssertionError


def main():
    names = [n for n, model in PARAMS.models.items() if model_for(model.written, 0, None).is_random]
    outcomes = {name: [fitted(name, seed) for seed in range(SEEDS)] for name in names}
    results = {name: list(map(results_of, outcomes[name])) for name in names}
    table = [["model", "another seed passes", "a fall of three points passes"]]
    random = np.random.default_rng(0)
    for group in [*([name] for name in names), names]:
        by_seed = [{name: results[name][seed] for name in group} for seed in range(SEEDS)]
        seed_changes = [passes(*pair) for pair in permutations(by_seed, 2)]
        falls = []
        for seed, base in enumerate(by_seed):  # one model falls, and all have another seed
            name = group[seed % len(group)]
            other_seed = (seed + 1) % SEEDS
            for metric in HEADLINE:
                limit = base[name].model["scores"][metric] - FALL
                worse = spoiled(outcomes[name][other_seed], metric, limit, random)
                falls.append(passes(base, by_seed[other_seed] | {name: worse}))
        counts = (f"{sum(passed)} of {len(passed)}" for passed in (seed_changes, falls))
        table.append([group[0] if len(group) == 1 else "all at once", *counts])
    print(markdown_table(table))


if __name__ == "__main__":
    main()
