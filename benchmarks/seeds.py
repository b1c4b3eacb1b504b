"""How often our significance test calls two groups of fits different when only the seeds differ.

It prints the table in docs/evaluation.md. Run `dvc repro split` first, and then `python -m
benchmarks.seeds`.
"""

import tempfile
from pathlib import Path

import numpy as np

from digitlab.data.splits import SplitSettings, split
from digitlab.data.subset import Subset
from digitlab.evaluation.results import evaluate_task
from digitlab.evaluation.runs import runs_of
from digitlab.evaluation.statistics import Evidence, compare_all
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import read_params
from digitlab.reporting.text import markdown_table
from digitlab.training.folds import train

SEEDS, WEAKER_SEEDS, DRAWS = 40, 10, 1000
# Each case is a shipped model, changes to its settings, a cap on its training rows, and a further
# change that really makes it worse.
CASES = [
    ("ex3_mlp", {}, None, {"epochs": 10}),
    ("mnist10_mlp", {"hidden": [256], "epochs": 5}, None, {"hidden": [128]}),
    ("mnist10_mlp", {"hidden": [30], "epochs": 5}, 10_000, {"epochs": 3}),
]


def fit_and_score(params, name, changes, rows):
    """Train a shipped model with changed settings. Return the task's results and its runs."""
    settings = params["models"][name] | changes
    task = settings["task"]
    subset = Subset.open(paths.subset_folder(task))
    split_settings = SplitSettings(**params["tasks"][task]["split"] | {"train_size": rows})
    folds = split(subset.data, split_settings, params.tasks[task].seed, subset.threshold)
    with tempfile.TemporaryDirectory() as folder:
        outcome = train(name, settings, params["seed"], subset, folds, Path(folder))
    results = evaluate_task(subset, folds, [outcome])
    return results, runs_of(results["models"][name])


def fraction_called_real(task, first, second, seeds, metric):
    """How often a test finds a real gap between `seeds` random runs of `first` and of `second`.

    If both are the same list of runs, no run is in both groups.
    """
    random, real = np.random.default_rng(0), 0
    for _ in range(DRAWS):
        order = random.permutation(len(first))
        others = order[seeds:] if second is first else random.permutation(len(second))
        pair = tuple(
            Evidence.of(task, [runs[index] for index in chosen[:seeds]], metric)
            for runs, chosen in ((first, order), (second, others))
        )
        real += compare_all([pair])[pair]["real"]
    return f"{real / DRAWS:.1%}"


def main():
    params = read_params()
    rows = [["case", "spread", "1 seed", "3 seeds", "5 seeds", "3 seeds, F1", "real gap", "found"]]
    for name, changes, size, weaker in CASES:
        task, runs = fit_and_score(params, name, changes | {"seeds": SEEDS}, size)
        weak_task, weak_runs = fit_and_score(
            params, name, changes | weaker | {"seeds": WEAKER_SEEDS}, size
        )
        model, weak_model = task["models"][name], weak_task["models"][name]
        gap = model["scores"]["accuracy"] - weak_model["scores"]["accuracy"]
        tests = (1, "accuracy"), (3, "accuracy"), (5, "accuracy"), (3, "f1")
        row = [f"{name} {changes} {size or 'all'} rows", f"{model['spreads']['accuracy']:.4f}"]
        row += [fraction_called_real(task, runs, runs, *test) for test in tests]
        row += [f"{weaker}: {gap:.4f}", fraction_called_real(task, runs, weak_runs, 3, "accuracy")]
        rows.append(row)
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
