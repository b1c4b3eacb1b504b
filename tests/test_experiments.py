"""Sweeps, comparisons and the reproducibility check, through the real dvc."""

import csv
import json

import pytest
from project import PARAMS, Project, stages_run

GRID = "models.pair_mlp.hidden=[5],[30]", "models.pair_mlp.epochs=1,2,3"


def scores_by_params(records):
    return {json.dumps(each["params"], sort_keys=True): each["f1"] for each in records}


@pytest.mark.parametrize("grid", [GRID[:1], pytest.param(GRID, marks=pytest.mark.slow)])
def test_a_sweep_gives_what_dvcs_queue_gives(project, grid):
    project.run("dvc", "exp", "run", "--queue", *(f"--set-param={axis}" for axis in grid))
    project.edit("src/digitlab/evaluation/scores.py", "ratio(2 * tp,", "ratio(0 * tp,")
    project.run("dvc", "exp", "run", "--run-all")  # must not see that edit
    project.run("git", "checkout", "src")
    queued = project.comparison(*project.run("dvc", "exp", "list", "--name-only").split())
    assert {record["model"] for record in queued} == {"pair_mlp"}
    assert len(queued) == (2 if len(grid) == 1 else 6)

    output = project.run("digitlab", "sweep", *grid, "--plot", "plots/sweep.png")
    assert max(map(len, output.splitlines())) <= 100
    assert "corrected t-test" in output and "TEST scores" in output and "pair_nb" not in output
    assert project.run("git", "status", "--porcelain") == ""
    assert (project.folder / "plots/sweep.png").exists()
    names = [n for n in project.run("dvc", "exp", "list", "--name-only").split() if "sweep-" in n]
    assert scores_by_params(project.comparison(*names)) == scores_by_params(queued)
    assert project.run("digitlab", "sweep", *grid).count("already done") == len(names)

    table = list(
        csv.DictReader(project.run("digitlab", "compare", *names, "--format", "csv").splitlines())
    )
    assert {row["models.pair_mlp.hidden"] for row in table} == {"[5]", "[30]"}
    project.run("dvc", "exp", "apply", names[0])
    assert project.comparison("workspace", "HEAD")[0]["model"] == "pair_mlp"


def test_a_sweep_checks_the_whole_grid_first(project):
    output = project.run("digitlab", "sweep", "models.pair_mlp.epochs=1,0", fails=True)
    assert "epochs=0: models.pair_mlp.epochs: 0 is not allowed" in output
    assert project.run("git", "for-each-ref", "refs/exps") == ""


def test_a_sweep_of_one_task_reports_a_failure_and_pairs_no_different_rows(project):
    other = {"dataset": "cut", "subset": {"digits": [0, 1]}, "split": {"holdout": 0.2}}
    models = PARAMS["models"] | {"other_nb": {"task": "other", "kind": "naive_bayes"}}
    project.set_params(PARAMS | {"tasks": PARAMS["tasks"] | {"other": other}, "models": models})
    grid = "tasks.other.split.holdout=0.001,0.1,0.3"
    output = project.run("digitlab", "sweep", grid, "--only", "other", fails=True)
    assert "error: holdout=0.001: tasks.other.split.holdout: 0.001 of the" in output
    assert output.count("unpaired") == 2 and "nothing is paired" in output
    assert "pair_mlp" not in output


def test_a_partial_run_is_never_shown_as_a_result(project):
    project.run(
        "dvc", "exp", "run", "-n", "params", "-S", "models.pair_nb.alpha=9", "train@pair_nb"
    )
    project.run("git", "reset", "--hard")
    project.edit("src/digitlab/training/folds.py", '"fitted_on"', '"fitted on"')
    project.run("dvc", "exp", "run", "-n", "code", "train@pair_nb")
    for name in ("params", "code"):
        output = project.run("digitlab", "compare", name)
        assert f"{name}: not shown, as their scores are stale or missing: pair_nb." in output
        assert output.count("pair_nb") == 1


def test_experiments_can_be_shared_through_a_remote(project, tmp_path):
    project.run("git", "clone", "--quiet", "--bare", ".", str(tmp_path / "origin"))
    project.run("git", "remote", "add", "origin", str(tmp_path / "origin"))
    project.run("git", "clone", "--quiet", str(tmp_path / "origin"), str(tmp_path / "second"))
    second = Project(tmp_path / "second")
    for clone in (project, second):
        clone.run("dvc", "remote", "add", "--local", "--default", "team", str(tmp_path / "store"))
    project.run("digitlab", "sweep", "models.pair_nb.alpha=5")
    project.run("dvc", "exp", "push", "origin", "--rev", "HEAD")

    second.run("dvc", "exp", "pull", "origin", "--rev", "HEAD")
    assert second.comparison() == project.comparison()
    second.run("dvc", "exp", "apply", second.run("dvc", "exp", "list", "--name-only").strip())
    assert stages_run(second.run("dvc", "repro")) == []
    assert second.json("data/models/pair/pair_nb/model.json")["params"]["alpha"] == 5


def test_verify_fails_on_an_edited_metric(project):
    project.edit("metrics/summary.json", '"accuracy": 0.', '"accuracy": 0.9')
    project.commit()
    assert "differs: the committed metrics/summary.json" in project.run(
        "digitlab", "verify", fails=True
    )


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("params.yaml", "epochs: 4", "epochs: 5", "validate depends on models"),
        ("stages/plot.py", "Draw", "Paint", "plot@pair depends on stages/plot.py"),
    ],
)
def test_verify_fails_on_a_stale_lock(project, file, old, new, cause):
    project.edit(file, old, new)
    project.commit()
    assert f"differs: dvc.lock is stale: {cause}" in project.run("digitlab", "verify", fails=True)


NOISY = """
import os
import numpy as np
from sklearn.naive_bayes import BernoulliNB

class Noisy(BernoulliNB):
    def predict_proba(self, X):
        random = np.random.default_rng(eval(os.environ["NOISE_SEED"]))
        return super().predict_proba(X) * (1 - 1e-6 * random.random((len(X), 1)))
"""


@pytest.mark.parametrize(
    ("seed", "verdict"),
    [
        ("None", "differs: train@pair_mlp gives other bytes each time"),
        pytest.param("2", "within tolerance: train@pair_mlp is the first", marks=pytest.mark.slow),
        pytest.param("1", "identical", marks=pytest.mark.slow),
    ],
)
def test_verify_tells_an_unseeded_generator_from_another_machine(project, seed, verdict):
    (project.folder / "custom/noisy.py").write_text(NOISY)
    noisy = {"task": "pair", "kind": "sklearn", "estimator": "custom.noisy.Noisy"}
    project.set_params(PARAMS | {"models": {"pair_mlp": noisy}})
    project.run("dvc", "repro", NOISE_SEED="1")
    project.commit()
    assert verdict in project.run("digitlab", "verify", fails=seed == "None", NOISE_SEED=seed)
