"""Saved models: nothing lost, nothing that answers otherwise, and every format still opens."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from scipy.io import loadmat

from digitlab import CNN, MLP, Committee, DigitlabError, NaiveBayes, load_model, save_model
from digitlab.models import storage
from digitlab.models.neural import activations, augmentation
from digitlab.serving import exports, onnx_graph

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def digits(mnist):
    return mnist.images[:300], mnist.labels[:300]


def test_about_takes_numpys_numbers_and_any_keys(digits, tmp_path):
    save_model(NaiveBayes().fit(*digits), tmp_path, {"acc": np.float32(0.5), "x": {2: 1, 10: 2}})
    assert load_model(tmp_path).score(*digits) > 0.8


@pytest.mark.parametrize("about", [{"a": object()}, {"a": float("nan")}, {(1, 2): 3}])
def test_a_failed_save_leaves_the_old_model(about, digits, tmp_path):
    save_model(NaiveBayes(alpha=3).fit(*digits), tmp_path)
    with pytest.raises(DigitlabError, match="about: "):
        save_model(NaiveBayes().fit(*digits), tmp_path, about)
    assert load_model(tmp_path).alpha == 3
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.json", "weights.npz"]


def change_relu(monkeypatch):
    relu = activations.ACTIVATIONS["relu"]._replace(value=lambda z: np.where(z > 0, z, z / 100))
    monkeypatch.setitem(activations.ACTIVATIONS, "relu", relu)


def change_deskewing(monkeypatch):
    moments = augmentation._moments
    monkeypatch.setattr(augmentation, "_moments", lambda *given: (*moments(*given)[:2], 0))


@pytest.mark.parametrize("change", [change_relu, change_deskewing])
def test_an_edited_formula_is_noticed_on_loading_and_followed_by_onnx(
    change, digits, tmp_path, monkeypatch
):
    save_model(MLP(deskew=True).fit(*digits), tmp_path)
    change(monkeypatch)
    with pytest.raises(DigitlabError, match="answers otherwise than when it was saved"):
        load_model(tmp_path)
    save_model(model := MLP(deskew=True).fit(*digits), tmp_path)
    onnx_graph.write_onnx(tmp_path, tmp_path / "m.onnx")
    pixels = {"pixels": digits[0].reshape(300, -1) / np.float32(255)}
    _, found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, pixels)
    np.testing.assert_allclose(found, model.predict_proba(digits[0]), atol=1e-5)


def test_a_model_of_a_kind_or_a_setting_that_this_code_lacks_is_refused(
    digits, tmp_path, monkeypatch
):
    @dataclass(kw_only=True, eq=False)
    class Edited(MLP):
        layer_norm: bool = False

    for kind, missing in ("mlp", "setting layer_norm"), ("edited", "kind edited"):
        with monkeypatch.context() as patch:
            patch.setattr(storage, "kind_of", lambda _, kind=kind: kind)
            save_model(Edited(epochs=1).fit(*digits), tmp_path)
        with pytest.raises(DigitlabError, match=f"has no {missing}. Set PYTHONPATH"):
            load_model(tmp_path)


@pytest.mark.parametrize("model", [CNN(epochs=2), MLP(binarize=0.5)], ids=type)
def test_an_edit_that_acts_only_on_large_values_is_noticed(model, digits, tmp_path, monkeypatch):
    save_model(model.fit(*digits), tmp_path)
    relu = activations.ACTIVATIONS["relu"]
    for cap in (3, 6, 30):
        capped = relu._replace(value=lambda z, cap=cap: np.clip(z, 0, cap))
        monkeypatch.setitem(activations.ACTIVATIONS, "relu", capped)
        with pytest.raises(DigitlabError, match="answers otherwise than when it was saved"):
            load_model(tmp_path)


@pytest.mark.parametrize(
    "model",
    [
        CNN(channels=(5, 3), kernel=4, padding=True, deskew=True),
        MLP(hidden=(9, 7), batch_norm=True, activation="gelu"),
        Committee(CNN(channels=(3,), batch_norm=True, hidden=(5,)), 2),
        Committee(CNN(channels=(4,), convolutions=2, kernel=3, hidden=()), 2),
    ],
)
def test_a_network_is_exported_and_drawn(model, digits, tmp_path):
    X = digits[0][:128, 3:24, 5:23]
    save_model(model.fit(X, digits[1][:128]), tmp_path)
    exports.onnx(tmp_path, tmp_path / "m.onnx")
    pixels = {"pixels": X.reshape(128, -1) / np.float32(255)}
    _, found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, pixels)
    np.testing.assert_allclose(found, model.predict_proba(X), atol=1e-4)
    if isinstance(model, CNN):
        exports.weights(tmp_path, tmp_path / "m.mat")
        filters = loadmat(tmp_path / "m.mat")["W1"].T.reshape(5, 4, 4)
        assert (model.exhibits()[-1].images == filters).all() and filters.std() > 0.1


def test_an_export_that_answers_otherwise_is_not_written(digits, tmp_path, monkeypatch):
    save_model(MLP().fit(*digits), tmp_path)
    monkeypatch.setitem(onnx_graph._NAMES, "maximum", "Min")
    with pytest.raises(DigitlabError, match="would answer otherwise"):
        onnx_graph.write_onnx(tmp_path, tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()


# The form of the images that a stored model was fitted on, if not bytes, by the end of its name.
FORMS = {
    "integers": lambda X: X.astype(int),
    "levels": lambda X: X.astype(float),
    "unit": lambda X: X / 255,
    "sixteenths": lambda X: X // 16,
    "binary": lambda X: (X > 127).astype(np.uint8),
}


@pytest.mark.parametrize(
    "folder", sorted(STORED.glob("models/*/*/")), ids=lambda f: f"{f.parent.name}/{f.name}"
)
def test_stored_models_answer_as_they_did(folder, mnist, tmp_path):
    """The answers are those of the version that saved them."""
    images = FORMS.get(folder.name.split("_")[-1], np.asarray)(
        mnist.images[60000:60020, 7:21, 7:21]
    )
    expected = np.load(folder.parent / "answers.npz")[folder.name]
    save_model(model := load_model(folder), tmp_path)
    for each in (model, load_model(tmp_path)):
        np.testing.assert_allclose(each.predict_proba(images), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["format1/ova", "format2/ova_levels", "format2/ova_unit"])
def test_an_old_model_takes_bytes_and_unit_floats_alike(name, mnist):
    model, images = load_model(STORED / "models" / name), mnist.images[:20, 7:21, 7:21]
    assert (model.logits(images) == model.logits(images / 255)).all()


def test_an_old_model_refuses_a_batch_on_two_scales(mnist):
    model, images = load_model(STORED / "models/format1/ova"), mnist.images[:2, 7:21, 7:21]
    with pytest.raises(DigitlabError, match="such as X / 255"):
        model.predict(np.r_[images, images > 127])
