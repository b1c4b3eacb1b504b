"""From a search to a promoted winner."""

import re

import numpy as np
import pytest
from project import MLP, PARAMS
from sweeping import names_in, state_of, yaml_in

from digitlab.data.splits import Split
from digitlab.project.pipeline.yaml_parser import parse_yaml

RANGES = (
    "models.pair_mlp.learning_rate=tag(log,interval(1e-5,0.1))",
    "models.pair_mlp.hidden=int(interval(4,40))",
    "models.pair_mlp.activation=relu,tanh",
)


def params_in(project):
    return parse_yaml((project.folder / "params.yaml").read_bytes(), "")


def test_a_search_is_repeatable_and_resumable_and_its_winner_is_promoted(project):
    search = "digitlab", "sweep", *RANGES, "--trials"
    first = project.run(*search, "12", DIGITLAB_WORKERS="3")
    project.run("dvc", "exp", "remove", *names_in(first)[3:])
    second = project.run(*search, "14", DIGITLAB_WORKERS="1")
    names = names_in(second)
    assert names[:12] == names_in(first) and second.count("already done") == 3
    assert "VALIDATION" in second
    scores = [float(score) for score in re.findall(r"\) accuracy ([\d.]+)", second)]

    winner = names[np.argmax(scores)]
    project.edit("params.yaml", "alpha: 1.0", "alpha: 3.0  # my own edit")
    output = project.run("digitlab", "promote", winner)
    tried, params = yaml_in(project, winner, "params.yaml"), params_in(project)
    assert tried["tasks"]["pair"]["split"]["validation"] is True
    assert params["models"]["pair_mlp"] == tried["models"]["pair_mlp"] != MLP
    assert params["tasks"] == PARAMS["tasks"]
    assert "alpha: 3.0  # my own edit" in (project.folder / "params.yaml").read_text()
    assert "git commit" in output

    [sealed] = names_in(output)
    assert f"accuracy {yaml_in(project, sealed, 'metrics/summary.json')['accuracy']:.4f}" in output
    again = project.run("digitlab", "promote", winner)
    assert "already done" in again and "has scored the sealed rows" not in again + second
    other = next(name for name in names if name != winner)
    assert "has scored the sealed rows 2 times" in project.run("digitlab", "promote", other)
    project.run("dvc", "exp", "remove", *names_in(project.run("digitlab", "promote", other)))
    assert "has scored the sealed rows 2 times" in project.run("digitlab", "compare", winner, other)
    splits = []
    for name in (winner, sealed):
        project.run("dvc", "exp", "apply", name)
        splits.append(Split.open(project.folder / "data/tasks/pair/split"))
    tuning, final = splits
    assert len(final) == 1 and len(final.scored(0)) > 30
    assert not tuning.roles[:, final.scored(0)].any()


@pytest.mark.slow
def test_promote_claims_no_sealed_score_without_validation_and_refuses_other_inputs(project):
    project.run("dvc", "exp", "run", "--temp", "--name", "mine", "-S", "models.pair_nb.alpha=4")
    data = project.folder / "data/raw/cut.npz"
    code = project.folder / "src/digitlab/data/splits.py"
    for file, changed in ((data, "data/raw/cut.npz"), (code, "src/digitlab/data")):
        original = file.read_bytes()
        file.write_bytes(original + b"\n")
        before = state_of(project)
        output = project.run("digitlab", "promote", "mine", fails=True)
        assert f"{changed} has changed since mine" in output and state_of(project) == before
        file.write_bytes(original)

    project.edit("params.yaml", "folds: 3", "folds: 4")
    output = project.run("digitlab", "promote", "mine")
    assert "No sealed score for pair" in output and not names_in(output)
    assert "not quite mine's: tasks.pair.split.folds=4" in output
    assert params_in(project)["models"]["pair_nb"]["alpha"] == 4
    assert "no experiment or commit mien" in project.run("digitlab", "promote", "mien", fails=True)


def test_promote_claims_no_sealed_score_if_the_sweep_moved_the_sealed_rows(project):
    grid = "tasks.pair.split.holdout=0.1,0.3", "tasks.pair.split.validation=true"
    names = names_in(project.run("digitlab", "sweep", *grid))
    output = project.run("digitlab", "promote", names[1])
    assert "No sealed score for pair: the sweep varied tasks.pair.split.holdout" in output
    split = PARAMS["tasks"]["pair"]["split"] | {"holdout": 0.3}
    assert params_in(project)["tasks"]["pair"]["split"] == split
