"""The reproducibility check, through the real dvc."""

import pytest
from project import PARAMS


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
