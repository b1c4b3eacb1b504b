"""docs/changing.md, step by step, on the small project."""

import re
from pathlib import Path

from scipy.io import loadmat

PAGE = (Path(__file__).parents[2] / "docs/changing.md").read_text(encoding="utf-8")
LAYERS, ACTIVATIONS, MLP = dict.fromkeys(re.findall(r"`(src/\S+\.py)`", PAGE))
BLOCKS = re.findall(r"```\w+\n(.*?)```", PAGE.replace("raw/mnist", "raw/cut.npz"), re.S)


def apply(project, file, diff):
    old, *new = (line[1:] for line in diff.splitlines())
    project.edit(file, old, "\n".join([old, *new]))


def test_a_student_reads_prints_adds_an_activation_and_compares(project):
    quoted, printing, look, softsign, judge = BLOCKS[:5]
    assert quoted in (project.folder / LAYERS).read_text()

    apply(project, LAYERS, printing)
    compiled = project.run("python", "-m", "stages.train", "pair_mlp", fails=True)
    assert re.search(r"layers.py, line \d+\n +print.*\n.*\n.*NUMBA_DISABLE_JIT=1", compiled)
    assert len(compiled.splitlines()) < 6
    printed = re.findall(r"(\(\d+, \d+\)) \d\.\d+", project.run("sh", "-ec", look))
    assert printed == ["(100, 3)", "(784, 100)"] * 3
    project.run("git", "checkout", LAYERS)

    apply(project, ACTIVATIONS, softsign)
    judged = project.run("sh", "-ec", judge.replace("mnist38", "pair").replace("=0.3", "=0.01"))
    assert "softsign" in judged.split("pair_mlp\n")[-1]
    tried = [row for row in project.comparison() if row["model"] == "pair_mlp"]
    tried = [row for row in tried if row["experiment"].startswith("sweep")]
    assert {row["params"]["models.pair_mlp.activation"] for row in tried} == {"sigmoid", "softsign"}
    assert tried[0]["verdict"] == "best" and min(row["accuracy"] for row in tried) > 0.85


def test_a_student_adds_a_layer_with_parameters(project):
    layer, *diffs, check, trial = BLOCKS[5:]
    with (project.folder / LAYERS).open("a") as file:
        file.write(f"\n\n{layer}")
    for diff in diffs:
        apply(project, MLP, diff)
    table = project.run("sh", "-ec", check)
    assert "LayerNorm1.gain" in table and table.count("True") == 6

    assert "warning" not in project.run("sh", "-ec", trial.replace("mnist38", "pair"))
    folder = project.folder / "data/models/pair/pair_mlp"
    assert project.json(folder / "model.json")["params"]["layer_norm"]
    project.run("digitlab", "export", "weights", folder, "weights.mat")
    project.run("digitlab", "export", "onnx", folder, "model.onnx")
    assert 0 < abs(loadmat(project.folder / "weights.mat")["LayerNorm1_gain"] - 1).max() < 0.5

    project.edit(LAYERS, " - through_variance)", ")")
    failed = re.findall(r"(\S+) .*False +(.*)", project.run("sh", "-ec", check))
    assert failed == [("Dense1.W", "the layer LayerNorm"), ("Dense1.b", "the layer LayerNorm")]
    trained = project.run("dvc", "repro", "train@pair_mlp")
    assert "warning: pair_mlp: the derivative in the layer LayerNorm" in trained
