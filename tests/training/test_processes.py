"""The folds of a model of kind sklearn: in processes, on a cluster, and when they go wrong."""

import sys
import time
from pathlib import Path

import psutil
import pytest

TRAIN = sys.executable, "-m", "stages.train", "own"
FOLDER = "data/models/pair/own"
# With MEET set, no fit goes on until two processes are fitting.
ESTIMATOR = """
import multiprocessing, os, pathlib, random, time
import numpy as np
from sklearn.naive_bayes import BernoulliNB

GENERATOR = np.random.default_rng(0)

class Own(BernoulliNB):
    def fit(self, X, y):
        if meeting := os.environ.get("MEET"):
            pathlib.Path(meeting, str(os.getpid())).touch()
            while len(os.listdir(meeting)) < 2:
                time.sleep(0.01)
        self.alpha = GENERATOR.random() + random.random() + np.random.random()
        self.words_ = {"a", "set", "of", "several", "words"}
        in_helper = multiprocessing.parent_process() is not None
        EXTRA
        return super().fit(X, y)
"""


def add_model(project, extra="", **settings):
    (project.folder / "custom/own.py").write_text(ESTIMATOR.replace("EXTRA", extra))
    entry = {"task": "pair", "kind": "sklearn", "estimator": "custom.own.Own"}
    project.set_models(own=entry | settings)


def model_bytes(project):
    return {file.name: file.read_bytes() for file in (project.folder / FOLDER).iterdir()}


@pytest.fixture
def two_at_once(tmp_path):
    (tmp_path / "meeting").mkdir()
    return {"DIGITLAB_WORKERS": "2", "MEET": str(tmp_path / "meeting")}


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_processes_give_the_bytes_of_one_worker(project, two_at_once, start):
    add_model(project, refit=True)
    if start == "spawn":
        project.edit("src/digitlab/training/processes.py", 'sys.platform == "linux"', "False")
    project.run(*TRAIN, DIGITLAB_WORKERS="1")
    alone = model_bytes(project)
    assert "estimator.skops" in alone
    assert "not reserved" in project.json(f"{FOLDER}/model.json")["about"]["fitted_on"]
    project.run(*TRAIN, **two_at_once)
    assert model_bytes(project) == alone


def test_a_cluster_gives_the_local_bytes(project, cluster):
    add_model(project, refit=True)
    project.run(*TRAIN)
    local = model_bytes(project)
    project.run(*TRAIN, DIGITLAB_SCHEDULER=cluster[0])
    assert model_bytes(project) == local


def test_a_sweep_fits_in_processes(project, two_at_once):
    add_model(project)
    output = project.run("digitlab", "sweep", "models.own.arguments.binarize=0.5", **two_at_once)
    assert "accuracy 0." in output


def test_an_estimator_that_cannot_be_saved_is_still_scored(project):
    add_model(project, "self.lookup_ = os.getcwd")
    output = project.run(*TRAIN)
    assert "warning: own: it is scored, but the model cannot be saved" in output
    assert ".getcwd, which digitlab does not trust" in output and "NumPy arrays" in output
    assert "heldout.npz" in model_bytes(project) and "model.json" not in model_bytes(project)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("1 / 0", "division by zero (custom/own.py, line"), ("os._exit(1)", "without an answer")],
)
def test_a_failure_in_a_helper_is_one_clear_error(project, two_at_once, fault, message):
    add_model(project, f"if in_helper: {fault}")
    assert message in project.run(*TRAIN, fails=True, **two_at_once)


@pytest.mark.parametrize("signal", [9, 2], ids=["kill", "ctrl-c"])
def test_no_helper_outlives_its_stage(project, two_at_once, signal):
    add_model(project, "time.sleep(100)")
    with project.start(*TRAIN, **two_at_once) as stage:
        while len(list(Path(two_at_once["MEET"]).iterdir())) < 2:
            assert stage.poll() is None, stage.stdout.read()
            time.sleep(0.02)
        assert psutil.Process(stage.pid).children()
        stage.send_signal(signal)
        output = stage.communicate(timeout=20)[0]  # the helpers hold this pipe open too
    assert "Traceback" not in output
