"""Folding, verdicts, the gate's rules and the plot, on made-up predictions."""

import csv
import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from digitlab.data.dataset import Dataset, Origins
from digitlab.data.outcome import Outcome
from digitlab.data.splits import SplitSettings, split
from digitlab.data.subset import Subset
from digitlab.evaluation.results import evaluate_task, rounded
from digitlab.experiments import comparison_tables, gate
from digitlab.experiments.comparison import compare
from digitlab.experiments.comparison_figure import score_figures
from digitlab.experiments.revisions import Revision, StoredResults
from digitlab.project.lineage import Lineage
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import Params
from digitlab.reporting.canvas import png

ROWS = np.arange(3000)
IMAGES = np.random.default_rng(0).integers(256, size=(len(ROWS), 3, 3), dtype=np.uint8)
DATA = Dataset(IMAGES, ROWS % 2, ROWS < 0, Origins(("digits.csv",), 0 * ROWS, ROWS))
SUBSET = Subset(DATA, [0, 1], 1, None)
LOCK = """stages:
  train@net:
    deps:
    - {path: src/digitlab/models, md5: %s}
    - {path: data/raw/digits.csv, md5: %s}
"""


def revision(name, error, seed=0, rows=0, code="a", data="a", how=None, missed=(0, 1), **settings):
    """A model that gets this share of the `missed` classes wrong."""
    folds, seeds = split(DATA, SplitSettings(**how or {}), rows), settings.get("seeds", 1)
    scored = [folds.scored(fold) for fold in range(len(folds))]
    row = np.tile(np.concatenate(scored), seeds)
    fold = np.tile(np.repeat(range(len(folds)), list(map(len, scored))), seeds)
    wrong = np.random.default_rng([seed, int(1e4 * error)]).random(len(row)) < error
    predicted = (row + (wrong & np.isin(row % 2, missed))) % 2
    outcome = Outcome("net", row, np.repeat(range(seeds), len(row) // seeds), fold, predicted)
    task = json.loads(json.dumps(rounded(evaluate_task(SUBSET, folds, [outcome]))))
    models = {"net": {"task": "pair"} | settings}
    tasks = {"pair": {"dataset": "digits", "seed": rows}}
    params = {"seed": seed, "datasets": {}, "tasks": tasks, "models": models}
    results = {"net": StoredResults(task, task["models"]["net"] | {"params": params})}
    lineage = Lineage(Lock.parse((LOCK % (code, data)).encode()))
    return Revision(name, None, Params(params | {"headline": "net"}), lineage, results, [])


def shown(*revisions, metric="accuracy"):
    groups = compare(list(revisions), None, metric)
    text = comparison_tables.as_text(groups)
    assert max(map(len, text.splitlines())) <= 100
    return json.loads(comparison_tables.as_json(groups)), " ".join(text.split())


def test_a_swept_seed_folds_into_one_row_for_each_setting():
    points = [
        revision(f"{w}-{s}", e, s, width=w) for w, e in ((9, 0.05), (3, 0.2)) for s in (1, 2, 3)
    ]
    (wide, narrow), text = shown(*points)
    accuracies = [each.results["net"].model["scores"]["accuracy"] for each in points[:3]]
    assert wide["experiments"] == ["9-1", "9-2", "9-3"] and wide["params"] == {
        "models.net.width": 9
    }
    assert wide["accuracy"] == pytest.approx(np.mean(accuracies))
    assert wide["spread"] == pytest.approx(np.std(accuracies, ddof=1))
    assert (narrow["seeds"], narrow["verdict"]) == (3, "worse")
    assert "t-test on seeds and rows" in text and "one seed" not in text
    assert "Fitted with one seed: 9-1, 3-1." in shown(points[0], points[3])[1]


def test_a_setting_that_collapses_with_one_seed_is_not_called_tied():
    shaky = [revision(f"shaky{s}", error, s, rate=9) for s, error in enumerate((0.1, 0.1, 0.5))]
    rows, text = shown(revision("steady", 0.05, seeds=3), *shaky)
    assert [row["verdict"] for row in rows] == ["best", "unclear"] and "Unclear means" in text


def test_no_fit_counts_twice():
    one, three = revision("one", 0.1), revision("three", 0.1, seeds=3)
    for order in ((one, three), (three, one, replace(three, name="again"))):
        [row], _ = shown(*order)
        assert (row["experiments"], row["seeds"]) == (["three"], 3)


@pytest.mark.parametrize(
    ("kind", "path"), [("code", "src/digitlab/models"), ("data", "data/raw/digits.csv")]
)
def test_other_code_or_data_is_named_and_never_taken_for_another_seed(kind, path):
    rows, text = shown(revision("old", 0.1), revision("new", 0.1, seed=1, **{kind: "b"}))
    assert rows[0][kind] != rows[1][kind]
    assert f"The {kind} differs, not only the params: {path}." in text
    assert text.count(" differs") == 1


def test_results_that_seal_different_rows_are_told():
    tuned, kfold = {"validation": True}, {"validation": True, "method": "kfold"}
    first = revision("first", 0.1, how=tuned)
    assert "seal" not in shown(first, revision("folds", 0.1, how=kfold))[1]
    rows, text = shown(first, revision("other", 0.1, rows=1, how=tuned))
    assert "do not all seal the same rows" in text and "nothing is paired" in text
    assert {row["params"]["tasks.pair.seed"] for row in rows} == {0, 1}


@pytest.mark.parametrize("how", [{}, {"method": "kfold"}])
def test_the_metric_decides_the_verdict(how):
    pair = [revision(n, 0.1, how=how, missed=[k], bias=k) for k, n in enumerate(("bold", "shy"))]
    found = {
        metric: [(row["experiment"], row["verdict"]) for row in shown(*pair, metric=metric)[0]]
        for metric in ("accuracy", "precision", "recall")
    }
    assert found["accuracy"][1][1] == "tied"
    assert found["precision"] == [("shy", "best"), ("bold", "worse")]
    assert found["recall"] == [("bold", "best"), ("shy", "worse")]


def test_results_about_different_positive_classes_are_paired_only_by_accuracy():
    first, second = revision("first", 0.1, positive=1), revision("second", 0.2, positive=0)
    second.results["net"].task["positive"] = 0
    assert "worse" in shown(first, second)[1]
    assert "positive classes differ, so nothing" in shown(first, second, metric="recall")[1]


def test_csv_has_a_column_for_each_param_that_differs():
    groups = compare([revision(f"n{n}", n / 10, hidden=[n, 2]) for n in (2, 1)], "hidden", "f1")
    rows = list(csv.DictReader(comparison_tables.as_csv(groups).splitlines()))
    assert [row["models.net.hidden"] for row in rows] == ["[1,2]", "[2,2]"]


def test_the_gate_passes_only_on_evidence(monkeypatch):
    monkeypatch.setattr(gate, "stale_inputs", lambda *_: [])

    def status(*revisions):
        return gate.judge(list(revisions), "f1").status

    base, worse = revision("base", 0.01), revision("worse", 0.04)
    assert status(base, replace(base, name="same"), revision("luck", 0.01, seed=1)) == 0
    assert status(worse, base) == 0
    assert status(base, worse) == 1
    stale = replace(worse, results={}, stale=["net"])
    assert status(base, stale) == status(stale, base) == 2
    assert status(base, replace(worse, results={}, params={"models": {}})) == 2
    assert status(base, revision("other rows", 0.001, rows=1)) == 2
    for how in ({"method": "resubstitution"}, {"method": "kfold", "folds": 2}):
        assert status(revision("base", 0.01, how=how), revision("new", 0.06, how=how)) == 2


@pytest.mark.parametrize(("params", "panels"), [(0, 1), (1, 1), (2, 1), (3, 3), (5, 5)])
def test_the_plot_takes_any_number_of_params(params, panels):
    values = [1e-4, 0.1], ["relu", "tanh"], [[30], [30, 30]], [None, 5], [True, False]
    points = [
        revision(
            f"p{n}", 0.1, n, seeds=2, **{f"k{k}": values[k][n >> k & 1] for k in range(params)}
        )
        for n in range(2**params)
    ]
    figures = score_figures(compare(points, None, "f1")[0], "f1")
    assert len(figures) == panels
    for figure in figures if params != 2 else []:
        error_bars = figure.axes[0].collections[0].get_segments()
        assert len({bar[0, 0] for bar in error_bars}) == len(points)
    assert png(figures, 3).startswith(b"\x89PNG")


def test_the_plot_has_the_training_scores_and_a_logarithmic_axis_that_can_start_at_zero():
    penalties = [0, 0.0001, 0.0003, 0.001, 0.002, 0.0021, 0.02]
    points = [revision(f"p{n}", 0.1, n, l2=l2) for n, l2 in enumerate(penalties)]
    for n, each in enumerate(points):
        each.results["net"].model["folds"][0]["train_accuracy"] = 1 - n / 100
    [figure] = score_figures(compare(points, None, "accuracy")[0], "accuracy")
    [axes] = figure.axes
    [line] = [line for line in axes.lines if line.get_label() == "training rows"]
    assert line.get_xydata().tolist() == [[l2, 1 - n / 100] for n, l2 in enumerate(penalties)]

    png([figure])
    boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
    assert len(boxes) >= 4 and not any(a.overlaps(b) for a, b in pairwise(boxes))
    zero, lowest, thousandth = axes.transData.transform([(x, 0) for x in (0, 1e-4, 1e-3)])[:, 0]
    assert 0.5 < (lowest - zero) / (thousandth - lowest) < 1
