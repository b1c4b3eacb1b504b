"""The pipeline deletes nothing of its user's, and shows no score or row that is out of date."""

import json
import shutil
from hashlib import md5

import numpy as np
import pytest
from project import PARAMS, stages_run

from digitlab import DigitlabError
from digitlab.cli.options import check_target
from digitlab.project.leftovers import prune
from digitlab.project.pipeline.params import Params
from digitlab.project.places import is_outside

NB = PARAMS["models"]["pair_nb"]
PAIR = PARAMS["tasks"]["pair"]


def test_only_recorded_outputs_are_removed_and_the_run_says_so(project):
    before, data = project.outputs(), project.folder / "data"
    more = {
        "datasets": PARAMS["datasets"] | {"again": PARAMS["datasets"]["cut"]},
        "tasks": PARAMS["tasks"] | {"plain": {"dataset": "again"}, "idle": {"dataset": "cut"}},
        "models": PARAMS["models"] | {"gone": NB | {"task": "plain"}, "noted": NB},
    }
    project.set_params(PARAMS | more)
    assert "plain: 30% holdout" in project.run("dvc", "repro")  # a task needs only its dataset

    copies = {
        "data/models/keep/pair_mlp": "data/models/pair/pair_mlp",
        "data/models/pair/kept": "data/models/pair/pair_nb",
        "data/tasks/saved": "data/tasks/pair",
        "data/datasets/saved": "data/datasets/cut",
        "plots/tasks/paper": "plots/tasks/pair",
    }
    for copy, original in copies.items():
        shutil.copytree(project.folder / original, project.folder / copy)
    (data / "models/pair/noted/notes.txt").write_text("mine")
    (data / "models/plain/gone/.DS_Store").write_text("Finder's")
    project.run("git", "checkout", "params.yaml")
    output = project.run("dvc", "repro")

    def named(start):
        lines = [line for line in output.splitlines() if line.startswith(start)]
        return {line.split()[1].rstrip(",") for line in lines}

    of_a_task = "data/tasks/*/subset data/tasks/*/split data/points/*.json metrics/tasks/*.json"
    removed = {"data/datasets/again", "data/models/plain/gone"}
    for task in ("plain", "idle"):
        removed |= set(f"{of_a_task} plots/tasks/*".replace("*", task).split())
    assert named("Removed") == removed
    assert not [path for path in removed if (project.folder / path).exists()]
    strays = {"data/models/pair/kept", "data/models/pair/noted", "plots/tasks/paper"}
    strays.add("data/datasets/saved")
    assert named("warning:") == strays
    assert all((project.folder / path).is_dir() for path in {*copies, *strays})
    assert project.outputs() == before

    for path in strays:
        shutil.rmtree(project.folder / path)
    project.run("dvc", "repro")
    assert project.run("git", "diff", "HEAD", "dvc.lock") == ""


@pytest.mark.parametrize(
    ("place", "stage"),
    [
        ("data/models/pair/pair_mlp/digits.onnx", "train"),
        ("plots/tasks/pair/mine.png", "plot"),
        ("plots/Overview.png", "report"),
        ("data/raw/../../metrics/tables/theta.csv", "evaluate"),
        ("data/generated/ex3/theta.csv", "rebuild_ex3"),
    ],
)
def test_a_place_that_a_stage_wipes_is_refused(finished_project, place, stage):
    with pytest.raises(DigitlabError, match=f"the stage {stage} wipes"):
        check_target(finished_project.folder / place, force=True)
    check_target(finished_project.folder / "plots/sweep.png", force=False)


def test_a_path_leaves_the_repository_by_dots_by_a_link_or_by_being_absolute(tmp_path):
    root = tmp_path / "repository"
    (project := root / "project").mkdir(parents=True)
    (project / "link").symlink_to(tmp_path)
    inside = ["data", "../common", "a/../b/../../common"]
    outside = ["../../far", str(project / "data")]
    for follow_links in (False, True):
        paths = [*inside, *outside, "link/far"]
        found = [p for p in paths if is_outside(p, project, root, follow_links=follow_links)]
        assert found == outside + ["link/far"] * follow_links


def test_every_command_that_writes_a_file_refuses_such_a_place(finished_project):
    model, data = "data/models/pair/pair_nb", "data/raw/cut.npz"
    for command in [
        ("export", "weights", model),
        ("export", "kaggle", model, data),
        ("predict", model, data, "--preview"),
        ("inspect", data, "--sheet"),
        ("compare", "--plot"),
        ("sweep", "seed=1,2", "--plot"),
        ("init",),
    ]:
        assert "wipes" in finished_project.run("digitlab", *command, f"{model}/a.png", fails=True)


def test_a_whole_number_and_its_float_are_different_settings(project):
    def trained_with(value):
        tree = {"task": "pair", "kind": "sklearn", "estimator": "sklearn.tree.ExtraTreeClassifier"}
        project.set_models(tree=tree | {"arguments": {"max_features": value}})
        assert "train@tree" in stages_run(project.run("dvc", "repro", "train@tree"))
        return project.outputs()["data/models/pair/tree"]

    assert trained_with(1) != trained_with(1.0)


def test_new_labels_are_noticed_and_what_reading_decided_is_told(project, mnist):
    (raw := project.folder / "data/raw/mine").mkdir()
    np.save(raw / "X.npy", ~mnist.images[[*range(50), 0]])
    np.save(raw / "y.npy", mnist.labels[:51])
    project.set_params(PARAMS | {"datasets": {"cut": {"path": "data/raw/mine/X.npy"}}})
    output = project.run("dvc", "repro", "ingest", fails=True)
    assert "y.npy. Write `path: data/raw/mine` and `file: X.npy`" in output

    project.set_params(PARAMS | {"datasets": {"cut": {"path": "data/raw/mine", "file": "X.npy"}}})
    assert "cut: The images were inverted" in project.run("dvc", "repro", "ingest")
    np.save(raw / "y.npy", mnist.labels[1:52])
    assert stages_run(project.run("dvc", "repro", "ingest")) == ["ingest@cut"]
    assert "1 image repeats another" in project.run("digitlab", "inspect", str(raw))


def test_a_tasks_own_seed_holds_its_rows(project):
    def rows_with(seed, own):
        project.set_params(PARAMS | {"seed": seed, "tasks": {"pair": PAIR | own}})
        project.run_by_hand("split")
        return project.json("data/tasks/pair/split/split.json")["fingerprint"]

    first = rows_with(0, {})
    assert first == rows_with(1, {"seed": 0}) != rows_with(1, {}) == rows_with(0, {"seed": 1})


@pytest.mark.parametrize(
    ("stage", "change"),
    [
        ("split", {"seed": 1}),
        ("split", {"split": PAIR["split"] | {"train_size": 50}}),
        ("subset", {"subset": {"digits": [4, 9]}}),
    ],
)
def test_a_model_is_not_exported_with_other_rows(project, stage, change):
    project.set_params(PARAMS | {"tasks": {"pair": PAIR | change}})
    project.run_by_hand(stage)
    for export in ("mistakes", "subset"):
        command = "digitlab", "export", export, "data/models/pair/pair_nb", "out.mat"
        assert "Run `dvc repro`" in project.run(*command, fails=True)
    assert not (project.folder / "out.mat").exists()


def test_a_hidden_file_makes_no_score_stale(project):
    (project.folder / "data/models/pair/pair_nb/.DS_Store").write_text("Finder's")
    project.run("dvc", "repro", "--force", "--single-item", "score@pair")
    assert project.run("git", "status", "--porcelain") == ""
    assert "stale" not in project.run("digitlab", "compare", "workspace")


def test_ex3_without_mnist_is_one_clear_error(project):
    project.set_params(PARAMS | {"datasets": {"cut": {"path": "data/generated/ex3"}}})
    output = project.run("python", "-m", "stages.rebuild_ex3", fails=True)
    assert output.startswith("error: ex3 is rebuilt from MNIST: data/raw/mnist")


def test_data_behind_a_link_that_dvc_does_not_follow_is_refused(project, tmp_path):
    (project.folder / "data/raw/pictures").mkdir()
    (project.folder / "data/raw/pictures/3").symlink_to(tmp_path.parent)
    project.set_params(PARAMS | {"datasets": {"cut": {"path": "data/raw/pictures"}}})
    output = project.run("python", "-m", "stages.ingest", "cut", fails=True)
    assert "does not follow the link data/raw/pictures/3" in output


def test_an_estimator_may_not_import_code_that_dvc_does_not_watch(project):
    (project.folder / "helpers.py").write_text("from sklearn.svm import SVC")
    (project.folder / "custom/mine.py").write_text("import helpers\nclass Mine(helpers.SVC): pass")
    project.set_models(mine={"task": "pair", "kind": "sklearn", "estimator": "custom.mine.Mine"})
    output = project.run("python", "-m", "stages.validate", fails=True)
    assert "models.mine.estimator: DVC would not notice edits to helpers.py" in output


def test_an_output_that_a_user_added_to_a_stage_is_not_pruned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"train@pair_nb": tmp_path / "data/log", "mine": tmp_path / "data/datasets/mine"}
    (tmp_path / "data/datasets").mkdir(parents=True)
    files["ingest@gone"] = tmp_path / "data/datasets/gone"
    stages = {}
    for stage, file in files.items():
        file.write_text("made")
        out = {"path": file.relative_to(tmp_path).as_posix(), "md5": md5(b"made").hexdigest()}
        stages[stage] = {"outs": [out]}
    (tmp_path / "dvc.lock").write_text(json.dumps({"stages": stages}))
    prune(Params(PARAMS))
    assert [stage for stage, file in files.items() if not file.exists()] == ["ingest@gone"]
