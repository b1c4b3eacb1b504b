"""A sweep's points are true DVC experiments: the real dvc is the judge."""

import json
import shutil

import numpy as np
import pytest
from distributed import get_task_stream
from project import PARAMS, Project, stages_run
from sweeping import OTHER, WITH_OTHER, file_in, fits, names_in, state_of, yaml_in

from digitlab.project.pipeline.yaml_parser import parse_yaml

DRAWING = {"plot", "report"}
OWN_STAGES = """
  tally:
    cmd:
      - python -c "import os; print(sorted(os.listdir('../data/models/pair')))" > tally.txt
      - python -c "print(open('../data/models/pair/pair_nb/model.json').read())" >> tally.txt
    wdir: custom_stage
    deps: [../data/models/pair]
    params: [{own.json: [limits.most]}]
    outs: [tally.txt]
  note:
    cmd: python -m stages.note
    params: [models.pair_nb.alpha]
    metrics: [{note.json: {cache: false}}]

metrics:"""
# It reads the params on import, so it would be wrong in a process that ran another point before.
HELPER = "import yaml\nALPHA = yaml.safe_load(open('params.yaml'))['models']['pair_nb']['alpha']\n"
NOTE = "from stages.helper import ALPHA\nopen('note.json', 'w').write('{\"alpha\": %s}' % ALPHA)\n"


def kinds_run(output):
    return {stage.partition("@")[0] for stage in stages_run(output)}


def test_a_point_is_what_dvc_exp_run_gives(project, tmp_path):
    plain = Project(shutil.copytree(project.folder, tmp_path / "plain"))  # with a cache of its own
    settings = "models.pair_mlp.hidden=[30]", "+models.pair_mlp.label_smoothing=0.1"
    plain.run("dvc", "exp", "run", *(f"--set-param={each}" for each in settings))

    before = state_of(project)
    grid = "models.pair_mlp.hidden=[5],[30]", "models.pair_mlp.label_smoothing=0.1"
    output = project.run("digitlab", "sweep", *grid)
    small, large = names_in(output)
    assert state_of(project) == before
    scores = plain.json("metrics/summary.json")
    assert f"2/2 {large} (hidden=[30]) accuracy {scores['accuracy']:.4f}" in output

    ours = yaml_in(project, large, "dvc.lock")["stages"]
    theirs = parse_yaml((plain.folder / "dvc.lock").read_bytes(), "")["stages"]
    assert list(ours) == list(theirs)
    for name in (name for name in theirs if name.partition("@")[0] not in DRAWING):
        assert ours[name] == theirs[name], name
    assert "dvc repro" in file_in(project, large, "plots/summary.md")

    [_, head] = json.loads(project.run("dvc", "exp", "show", "--json"))
    shown = {each["name"]: each["revs"][0]["data"] for each in head["experiments"]}
    assert shown[large]["metrics"]["metrics/summary.json"]["data"] == scores
    difference = json.loads(project.run("dvc", "exp", "diff", small, large, "--json"))
    assert list(difference["params"]["params.yaml"]) == ["models.pair_mlp.hidden"]

    project.run("dvc", "gc", "--workspace", "--all-experiments", "--force")
    assert project.run("digitlab", "sweep", *grid).count("already done") == 2
    project.run("dvc", "gc", "--workspace", "--force")  # this removes the points' models
    again = project.run("digitlab", "sweep", *grid)
    assert names_in(again) == [small, large] and "already done" not in again

    project.run("dvc", "exp", "apply", large)
    assert kinds_run(project.run("dvc", "repro")) == DRAWING
    assert project.outputs() == plain.outputs()


@pytest.mark.slow
def test_a_new_project_in_a_subfolder_with_its_own_stages_shares_its_points(tmp_path, mnist):
    top = tmp_path / "données 数字"
    project = Project.create(top / "sub", mnist)
    (project.folder / ".git").rename(top / ".git")
    (top / "elsewhere.txt").write_text("of another project")
    project.edit("dvc.yaml", "\nmetrics:", OWN_STAGES)
    project.commit()
    (project.folder / "custom_stage").mkdir()
    (project.folder / "custom_stage/own.json").write_text('{"limits": {"most": 3}}')
    (project.folder / "custom_stage/.gitignore").write_text("/tally.txt\n")
    project.run("git", "add", "custom_stage")
    (project.folder / "stages/helper.py").write_text(HELPER)  # new code needs no `git add`
    (project.folder / "stages/note.py").write_text(NOTE)

    before = state_of(project)
    output = project.run("digitlab", "sweep", "models.pair_nb.alpha=2,5", DIGITLAB_WORKERS="1")
    assert state_of(project) == before
    names = names_in(output)
    assert [yaml_in(project, name, "note.json")["alpha"] for name in names] == [2, 5]

    project.run("git", "clone", "--quiet", "--bare", str(top), str(tmp_path / "origin"))
    project.run("git", "remote", "add", "origin", str(tmp_path / "origin"))
    project.run("git", "clone", "--quiet", str(tmp_path / "origin"), str(tmp_path / "second"))
    second = Project(tmp_path / "second/sub")
    for clone in (project, second):
        with (clone.folder / ".dvc/config.local").open("w") as config:
            config.write(
                f"[core]\nremote = team\n['remote \"team\"']\nurl = {tmp_path / 'store'}\n"
            )
    assert "WARNING" not in project.run("dvc", "exp", "push", "origin", "--rev", "HEAD")
    second.run("dvc", "exp", "pull", "origin", "--rev", "HEAD")
    second.run("dvc", "exp", "apply", names[1])
    assert kinds_run(second.run("dvc", "repro")) == DRAWING
    assert second.json("data/models/pair/pair_nb/model.json")["params"]["alpha"] == 5
    assert '"alpha": 5' in (second.folder / "custom_stage/tally.txt").read_text()
    assert (second.folder.parent / "elsewhere.txt").exists()


def test_a_name_stands_for_the_code_and_the_data(project, tmp_path, mnist):
    def sweep(*more):
        [name] = names_in(project.run("digitlab", "sweep", "models.pair_nb.alpha=2", *more))
        return name, sum(yaml_in(project, name, "metrics/tasks/pair.json")["class_sizes"])

    def save(file, rows):
        np.savez(file, X=mnist.images[:rows], y=mnist.labels[:rows])
        return np.isin(mnist.labels[:rows], [3, 8]).sum()

    first = sweep()
    project.edit("README.md", "Experiments", "Trials")
    (project.folder / "params.yaml").open("a").write("# a remark\n")
    assert sweep() == first
    project.edit("src/digitlab/data/splits.py", '"""', '""" ')
    edited = sweep()
    count = save(project.folder / "data/raw/cut.npz", 900)  # without another `dvc add`
    smaller = sweep()
    assert len({first[0], edited[0], smaller[0]}) == 3 and smaller[1] == count

    outside = f"datasets.cut.path='{tmp_path / 'outside.npz'}'"
    for rows in (700, 800):
        assert save(tmp_path / "outside.npz", rows) == sweep(outside)[1]

    save(project.folder / "data/raw/cut.npz", 500)
    project.run("dvc", "exp", "apply", smaller[0])
    assert len(np.load(project.folder / "data/raw/cut.npz")["y"]) == 900
    assert list(json.loads(project.run("dvc", "status", "--json"))) == ["plot@pair", "report"]


@pytest.mark.slow
def test_only_keeps_the_other_tasks_and_gives_them_no_seed(project):
    project.set_params(WITH_OTHER)
    [name] = names_in(output := project.run("digitlab", "sweep", "seed=7", "--only", "pair"))
    assert "not up to date: other" in output
    params = yaml_in(project, name, "params.yaml")
    assert params["tasks"]["other"] == OTHER and params["seed"] == 0
    assert [model.get("seed") for model in params["models"].values()] == [None, 7, None]
    assert "other_mlp" not in yaml_in(project, name, "metrics/summary.json")
    project.run("dvc", "exp", "apply", name)
    assert fits(project.run("dvc", "repro")) == ["other_mlp"]

    other = (project.folder / "metrics/tasks/other.json").read_text()  # git does not track it yet
    [name] = names_in(output := project.run("digitlab", "sweep", "seed=8", "--only", "pair"))
    assert "not up to date" not in output
    assert file_in(project, name, "metrics/tasks/other.json") == other
    locked = yaml_in(project, name, "dvc.lock")["stages"]["plot@other"]["outs"][0]["md5"]
    assert locked == project.outputs()["plots/tasks/other"]

    project.edit("stages/score.py", '"""', '""" ')  # its models are still up to date
    [name] = names_in(project.run("digitlab", "sweep", "seed=8", "--only", "pair"))
    assert file_in(project, name, "metrics/tasks/other.json") == other


def test_a_failed_point_is_reported_and_the_others_go_on(project):
    project.set_params(WITH_OTHER)
    grid = "tasks.other.split.holdout=0.001,0.1,0.3"
    output = project.run("digitlab", "sweep", grid, "--only", "other", fails=True)
    assert "error: holdout=0.001: tasks.other.split.holdout: 0.001 of the" in output
    assert output.count("FAILED") == 1 and "pair_mlp" not in output
    assert len(project.run("git", "for-each-ref", "refs/exps").splitlines()) == 2
    last = names_in(output)[-1]
    assert yaml_in(project, last, "params.yaml")["models"]["other_mlp"]["seeds"] == 3
    # A sweep of one point has nothing to compare, and shows the models that it was about.
    output = project.run("digitlab", "sweep", "tasks.other.split.holdout=0.3", "--only", "other")
    assert "other_mlp" in output and "pair_mlp" not in output


CRASHING = """
import os
from sklearn.naive_bayes import BernoulliNB

class Crashing(BernoulliNB):
    def fit(self, X, y):
        if self.alpha == 1:
            os.kill(os.getpid(), 9)
        return super().fit(X, y)
"""


def test_a_worker_that_dies_is_replaced(project):
    (project.folder / "custom/crashing.py").write_text(CRASHING)
    project.set_models(
        own={"task": "pair", "kind": "sklearn", "estimator": "custom.crashing.Crashing"}
    )
    grid = "models.own.arguments.alpha=1,2"
    output = project.run("digitlab", "sweep", grid, fails=True, DIGITLAB_WORKERS="1")
    assert "error: alpha=1: the process that ran train@own ended" in output
    assert "(alpha=2) accuracy 0." in output


def test_a_study_has_its_report_and_nothing_of_the_other_tasks(project):
    study = {
        "tasks": {"other": OTHER},
        "models": {"nb": {"task": "other", "kind": "naive_bayes"}},
        "table": [{"what": "zeros and ones", "models": ["nb"]}],
    }
    (project.folder / "studies/my study.yaml").write_text(json.dumps(study))
    project.commit()
    output = project.run("digitlab", "study", "studies/my study.yaml")
    [name] = names_in(output)
    accuracy = yaml_in(project, name, "metrics/summary.json")["accuracy"]
    assert "zeros and ones" in output and f"{accuracy:.4f}" in output
    assert "data:image/png" in (project.folder / "plots/studies/my study.html").read_text()
    assert yaml_in(project, name, "params.yaml")["datasets"] == PARAMS["datasets"]
    project.run("dvc", "exp", "apply", name)
    assert not (project.folder / "metrics/tasks/pair.json").exists()
    assert set(json.loads(project.run("dvc", "status", "--json"))) <= {"evaluate", "report"}


@pytest.mark.slow
def test_a_sweep_gives_what_dvcs_queue_gives(project, tmp_path):
    queue = Project(shutil.copytree(project.folder, tmp_path / "queue"))
    grid = "models.pair_mlp.hidden=[5],[30]", "tasks.pair.split.folds=2,4"
    queue.run("dvc", "exp", "run", "--queue", *(f"--set-param={axis}" for axis in grid))
    queue.run("dvc", "exp", "run", "--run-all")
    project.run("digitlab", "sweep", *grid)
    ours, theirs = (
        {
            file_in(each, name, "metrics/tasks/pair.json")
            for name in each.run("dvc", "exp", "list", "--name-only").split()
        }
        for each in (project, queue)
    )
    assert ours == theirs and len(ours) == 4


def test_a_sweep_on_a_cluster_gives_the_local_points(project, cluster, tmp_path):
    address, client, _ = cluster
    local = Project(shutil.copytree(project.folder, tmp_path / "local"))
    sweep = "digitlab", "sweep", "models.pair_mlp.hidden=[5],[30]"
    with get_task_stream(client) as stream:
        names = names_in(project.run(*sweep, DIGITLAB_SCHEDULER=address))
    assert len(stream.data) >= 2 * 3  # a fit for each point and fold
    assert names_in(local.run(*sweep)) == names
    for name in names:
        assert file_in(project, name, "dvc.lock") == file_in(local, name, "dvc.lock")
