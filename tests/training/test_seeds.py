"""`seeds` and `refit`, and what training leaves behind."""

from pathlib import Path

import numpy as np
import pytest
from project import MLP

from digitlab import DigitlabError, load_model
from digitlab.core.seeds import derive_seed
from digitlab.data.outcome import Outcome
from digitlab.data.splits import SplitSettings, split
from digitlab.data.subset import Subset, SubsetSettings, write_subset
from digitlab.evaluation.results import evaluate_task
from digitlab.training import folds


@pytest.fixture(scope="module")
def subset(mnist, tmp_path_factory):
    folder = tmp_path_factory.mktemp("subset")
    write_subset(mnist, SubsetSettings(digits=[4, 7, 9], max_rows=600), 0, folder)
    return Subset.open(folder)


def trained(subset, folder, settings, **how):
    rows = split(subset.data, SplitSettings(**how), 0)
    folder.mkdir(exist_ok=True)
    folds.train("net", settings, 0, subset, rows, folder)
    return Outcome.open(folder), rows


@pytest.mark.parametrize("members", [1, 2])
def test_more_seeds_and_a_refit_leave_the_first_seeds_fits_as_they_are(subset, tmp_path, members):
    how, settings = {"method": "kfold", "folds": 2}, MLP | {"members": members}
    one, rows = trained(subset, tmp_path / "one", settings, **how)
    three, _ = trained(subset, tmp_path / "three", settings | {"seeds": 3, "refit": True}, **how)
    by_seed = three.probabilities.reshape(3, *one.probabilities.shape)
    assert np.array_equal(by_seed[0], one.probabilities)
    assert len({each.tobytes() for each in by_seed}) == 3
    assert load_model(tmp_path / "one").settings_.seed == derive_seed(0, "net", 0)
    assert three.split == rows.identity

    correct = subset.targets[three.row] == three.predicted
    accuracies = correct.reshape(3, 2, -1).mean(axis=(1, 2))
    results = evaluate_task(subset, rows, [three])["models"]["net"]
    assert results["scores"]["accuracy"] == pytest.approx(accuracies.mean())
    assert results["spreads"]["accuracy"] == pytest.approx(accuracies.std(ddof=1))


def test_a_learner_without_a_seed_is_fitted_once(subset, tmp_path):
    outcome, _ = trained(subset, tmp_path, {"kind": "naive_bayes", "seeds": 5})
    assert not outcome.seed.any() and "seeds" in outcome.idle


@pytest.mark.parametrize("validation", [False, True])
@pytest.mark.parametrize("method", ["kfold", "holdout", "official"])
def test_a_refit_learns_from_all_rows_but_the_reserved_ones(subset, tmp_path, method, validation):
    settings = {"kind": "naive_bayes", "refit": True}
    outcome, rows = trained(subset, tmp_path, settings, method=method, validation=validation)
    fitted, data = np.load(tmp_path / "fitted.npz")["row"], subset.data
    if validation:
        assert set(fitted) == set(np.flatnonzero(rows.roles.any(axis=0))) != set(range(len(data)))
    else:
        assert set(fitted) == set(np.flatnonzero(~data.is_test | (method != "official")))
    shipped = load_model(tmp_path)
    expected = type(shipped)().fit(data.images[fitted], data.labels[fitted])
    assert np.array_equal(shipped.weights_[0], expected.weights_[0])
    assert set(outcome.row) == set(np.concatenate([rows.scored(k) for k in range(len(rows))]))


@pytest.mark.parametrize("validation", [False, True])
def test_only_validation_rows_are_scored_by_epoch(subset, tmp_path, validation):
    outcome, _ = trained(subset, tmp_path, MLP, validation=validation)
    lines = outcome.curves[0][1].lines
    assert ("validation" in lines) == validation
    if validation:
        accuracy = np.mean(subset.targets[outcome.row] == outcome.predicted)
        assert lines["validation"][-1] == pytest.approx(accuracy)


def test_an_outcome_of_version_0_1_opens_as_one_seed():
    outcome = Outcome.open(Path(__file__).parents[1] / "stored/outcome")
    assert (outcome.name, outcome.split, outcome.probabilities.shape) == ("held_ova", None, (44, 3))
    assert outcome.seed.tolist() == [0] * 44


@pytest.mark.parametrize(("key", "value"), [("seeds", 0), ("seeds", 101), ("refit", "maybe")])
def test_a_bad_value_is_refused_by_its_key(key, value):
    with pytest.raises(DigitlabError, match=f"^{key}: "):
        folds.model_for(MLP | {key: value}, 0, None)
