"""The reproducibility check, through the real dvc."""

import pytest
from project import PARAMS, Project


def test_verify_fails_on_an_edited_metric(project):
    project.edit("metrics/summary.json", '"accuracy": 0.', '"accuracy": 0.9')
    project.commit()
    assert "differs: the committed metrics/summary.json" in project.run(
        "digitlab", "verify", fails=True
    )


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("params.yaml", "epochs: 4", "epochs: 5", "validate depends on params.yaml"),
        ("stages/plot.py", "Draw", "Paint", "plot@pair depends on stages/plot.py"),
    ],
)
def test_verify_fails_on_a_stale_lock(project, file, old, new, cause):
    project.edit(file, old, new)
    project.commit()
    assert f"differs: dvc.lock is stale: {cause}" in project.run("digitlab", "verify", fails=True)


def test_a_nested_dvc_project_is_neither_run_nor_needed(project):
    (nested := Project(project.folder / "nested")).folder.mkdir()
    nested.run("dvc", "init", "--subdir")
    (nested.folder / "lines.txt").write_text("only in the nested project's cache")
    nested.run("dvc", "add", "lines.txt")
    (nested.folder / "lines.txt").unlink()
    (nested.folder / "dvc.yaml").write_text("stages:\n  fail: {cmd: exit 1, outs: [made]}\n")
    project.commit()
    project.run("digitlab", "sweep", "models.pair_nb.alpha=2")
    assert "passed" in project.run("digitlab", "compare", "HEAD^", "HEAD", "--fail-if-worse")
    project.run("dvc", "repro")

    # `verify` finds this edit only once it has pulled the raw data, and so saves itself a rebuild.
    project.edit("metrics/summary.json", '"accuracy": 0.', '"accuracy": 0.9')
    project.commit()
    assert "differs: the committed metrics" in project.run("digitlab", "verify", fails=True)


NOISY = """
import os
import numpy as np
from sklearn.naive_bayes import BernoulliNB

class Noisy(BernoulliNB):
    def predict_proba(self, X):
        random = np.random.default_rng(eval(os.environ["NOISE_SEED"]))
        return super().predict_proba(X) * (1 - 1e-6 * random.random((len(X), 1)))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "verdict"),
    [
        ("None", "differs: train@pair_mlp gives other bytes each time"),
        ("2", "within tolerance: train@pair_mlp is the first"),
        ("1", "identical"),
    ],
)
def test_verify_tells_an_unseeded_generator_from_another_machine(project, seed, verdict):
    (project.folder / "custom/noisy.py").write_text(NOISY)
    noisy = {"task": "pair", "kind": "sklearn", "estimator": "custom.noisy.Noisy"}
    project.set_params(PARAMS | {"models": {"pair_mlp": noisy}})
    project.run("dvc", "repro", NOISE_SEED="1")
    project.commit()
    assert verdict in project.run("digitlab", "verify", fails=seed == "None", NOISE_SEED=seed)


def test_a_file_saved_with_crlf_is_named_here_and_in_another_clone(project, tmp_path):
    file = project.folder / "src/digitlab/evaluation/scores.py"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    project.run("dvc", "repro")
    project.commit()
    project.run("git", "clone", "--quiet", ".", tmp_path / "ci")
    gate = "compare", "HEAD^", "HEAD", "--fail-if-worse"
    for clone, command in ((project, ["verify"]), (Project(tmp_path / "ci"), gate)):
        said = " ".join(clone.run("digitlab", *command, fails=True).split())
        assert "DVC hashed src/digitlab/evaluation/scores.py with CRLF line endings" in said
        assert "Save with LF line endings, run `dvc repro`, and commit." in said
