"""The train stage warns of a wrong derivative, and of none in the shipped models."""

from pathlib import Path

import numpy as np
import pytest
from project import MLP
from ruamel.yaml import YAML

from digitlab import DigitlabError
from digitlab.data.splits import SplitSettings, split
from digitlab.data.subset import Subset, SubsetSettings, write_subset
from digitlab.models.neural.activations import ACTIVATIONS
from digitlab.training import folds
from digitlab.training.gradients import gradient_warnings
from digitlab.training.job import Data, Job

SHIPPED = YAML(typ="safe").load(Path(__file__).parents[2] / "params.yaml")["models"]


@pytest.mark.parametrize("name", SHIPPED)
def test_no_shipped_model_warns(name, mnist):
    model, data = folds.model_for(SHIPPED[name], 0, None), Data(mnist.images, mnist.labels)
    for rows in np.arange(500).reshape(5, -1):
        assert not gradient_warnings(Job(model, rows, rows, False, ""), data, range(10))


def test_a_wrong_derivative_is_reported_once(mnist, tmp_path, monkeypatch):
    write_subset(mnist, SubsetSettings(digits=[4, 7, 9], max_rows=200), 0, tmp_path)
    subset = Subset.open(tmp_path)
    rows = split(subset.data, SplitSettings(method="kfold", folds=2), 0)
    wrong = ACTIVATIONS["relu"]._replace(derivative=lambda z, h: np.where(z > 0, 1, 0.5))
    monkeypatch.setitem(ACTIVATIONS, "relu", wrong)

    outcome = folds.train("net", MLP | {"members": 2}, 0, subset, rows, tmp_path)
    [warning] = outcome.warnings
    assert warning.startswith("the derivative in the layer Activate(relu) does not match")
    assert not any(character.isdigit() for character in warning)

    too_fast = MLP | {"optimizer": "sgd", "learning_rate": 1e6}
    with pytest.raises(DigitlabError, match=r"diverged.*Activate\(relu\)"):
        folds.train("net", too_fast, 0, subset, rows, tmp_path)
