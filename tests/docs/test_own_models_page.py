"""docs/own-models.md, step by step, on the small project."""

import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML

PAGE = (Path(__file__).parents[2] / "docs/own-models.md").read_text(encoding="utf-8")
SMALL = PAGE.replace("raw/mnist", "raw/cut.npz").replace("mnist38", "pair")
NETWORK, ENTRY, COMMANDS, PROGRAM, PIPELINE = re.findall(r"```\w+\n(.*?)```", SMALL, re.S)
TORCH = find_spec("torch")


def answers_and_accuracy(project):
    rows = [line.split(",") for line in (project.folder / "answers.csv").read_text().split()[1:]]
    truth = np.load(project.folder / "data/raw/cut.npz")["y"]
    correct = np.array([int(label) for _, label, _ in rows]) == truth
    return rows, correct[np.isin(truth, [3, 8])].mean()


@pytest.mark.skipif(not TORCH, reason="PyTorch is not among our dependencies")
def test_a_pytorch_network_goes_from_custom_to_predict(project):
    with_torch = {"PYTHONPATH": str(Path(TORCH.origin).parents[1])}
    (project.folder / "custom/net.py").write_text(NETWORK)
    project.set_models(**YAML(typ="safe").load(ENTRY))
    assert "warning" not in project.run("sh", "-ec", COMMANDS, DIGITLAB_WORKERS="2", **with_torch)
    assert answers_and_accuracy(project)[1] > 0.9
    assert "(64, 784)" in project.run("python", "-c", PROGRAM, **with_torch)
    assert "torch" in project.json("data/models/pair/pair_net/model.json")["libraries"]

    before = project.outputs()
    again = "dvc", "repro", "--force", "--single-item", "train@pair_net"
    project.run(*again, DIGITLAB_WORKERS="1", **with_torch)
    assert project.outputs() == before


def test_a_pipeline_without_probabilities_predicts_labels(project):
    (project.folder / "custom/pipelines.py").write_text(PIPELINE)
    entry = {"task": "pair", "kind": "sklearn", "estimator": "custom.pipelines.pca_svm"}
    project.set_models(pair_net=entry)
    assert "warning" not in project.run("sh", "-ec", COMMANDS)
    rows, accuracy = answers_and_accuracy(project)
    assert accuracy > 0.9 and {probability for *_, probability in rows} == {""}
