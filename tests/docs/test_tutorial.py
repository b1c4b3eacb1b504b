"""docs/changing.md, step by step, on the small project."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/changing.md").read_text(encoding="utf-8")
LAYERS, ACTIVATIONS = dict.fromkeys(re.findall(r"`(src/\S+\.py)`", PAGE))


def apply(project, file, diff):
    old, new = (line[1:] for line in diff.splitlines())
    project.edit(file, old, f"{old}\n{new}")


def test_a_student_reads_prints_adds_an_activation_and_compares(project):
    quoted, printing, look, softsign, judge = re.findall(r"```\w+\n(.*?)```", PAGE, re.S)
    assert quoted in (project.folder / LAYERS).read_text()

    apply(project, LAYERS, printing)
    compiled = project.run("python", "-m", "stages.train", "pair_mlp", fails=True)
    assert re.search(r"layers.py, line \d+\n +print.*\n.*\n.*NUMBA_DISABLE_JIT=1", compiled)
    assert len(compiled.splitlines()) < 6
    look = look.replace("raw/mnist", "raw/cut.npz")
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
