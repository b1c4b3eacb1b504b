"""Saving and loading models of kind sklearn, and what loading trusts."""

import io
import json
import os
import shutil
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import sklearn
import skops.io
from PIL import Image
from sklearn import ensemble, linear_model, neighbors, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from digitlab import DigitlabError, load_model, save_model
from digitlab.core.files import digest, read_arrays
from digitlab.models import storage
from digitlab.models.external import External
from digitlab.models.skops_archive import reproducible_dump
from digitlab.models.trust import LISTED, load_trusted
from digitlab.models.user_code import forget_own_modules, import_named
from digitlab.readers import Hints
from digitlab.serving import exports
from digitlab.serving.predict import SavedModel

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
STORED = Path(__file__).parents[1] / "stored/sklearn"
USUAL = {
    "logistic": linear_model.LogisticRegression,
    "sgd": linear_model.SGDClassifier,
    "svm": svm.SVC,
    "forest": lambda: ensemble.RandomForestClassifier(3),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=2),
    "histograms": lambda: make_pipeline(
        PCA(5), ensemble.HistGradientBoostingClassifier(max_iter=2)
    ),
    "neighbours": lambda: make_pipeline(StandardScaler(), PCA(5), neighbors.KNeighborsClassifier()),
    "network": lambda: make_pipeline(SelectKBest(chi2), MLPClassifier(5, max_iter=5)),
    "calibrated": lambda: CalibratedClassifierCV(svm.LinearSVC(), cv=2),
    "search": lambda: GridSearchCV(svm.SVC(), {"C": [1, 3]}, cv=2, scoring="accuracy"),
}
CENTROIDS = """
from os import system
import numpy as np

class Centroids:
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.means_ = np.array([X[y == label].mean(axis=0) for label in self.classes_])

    def predict(self, X):
        return self.classes_[((X[:, None] - self.means_) ** 2).sum(axis=2).argmin(axis=1)]
"""


def usual(name):
    return USUAL[name]()


@pytest.fixture(scope="module")
def digits(mnist):
    rows = np.flatnonzero(np.isin(mnist.labels[:400], [1, 4, 7]))
    return mnist.images[rows, 7:21, 7:21], mnist.labels[rows]


@pytest.fixture
def custom(tmp_path, monkeypatch):
    """The custom/ of a project that is the working directory, and is not on sys.path."""
    (folder := tmp_path / "project/custom").mkdir(parents=True)
    (folder.parent / "dvc.yaml").touch()
    (folder / "__init__.py").touch()
    (folder / "mine.py").write_text(CENTROIDS)
    monkeypatch.chdir(folder.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    forget_own_modules()
    yield folder
    forget_own_modules()


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def edit_description(folder, **changes):
    description = json.loads((folder / "model.json").read_text()) | changes
    del description["checksum"]
    checksum = storage._checksum(description, read_arrays(folder / "weights.npz"))
    (folder / "model.json").write_text(json.dumps(description | {"checksum": checksum}))


@pytest.mark.parametrize("name", USUAL)
def test_usual_estimators_are_saved_in_bytes_that_repeat(name, digits, tmp_path):
    settings = {"estimator": f"{__name__}.usual", "arguments": {"name": name}}
    models = [External(**settings).fit(*digits) for _ in range(2)]
    save_model(models[0], tmp_path / "a")
    save_model(models[1], tmp_path / "b")
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")
    loaded = load_model(tmp_path / "a")
    np.testing.assert_equal(loaded.answer(digits[0]), models[0].answer(digits[0]))


def test_an_archive_keeps_shared_arrays_and_holds_no_time_or_order_of_a_set():
    shared = np.zeros(2)
    archive = reproducible_dump([shared, shared, np.zeros(2), b"bytes", {0, 8}])
    assert archive == reproducible_dump([shared, shared, np.zeros(2), b"bytes", {8, 0}])
    assert {entry.date_time[0] for entry in ZipFile(io.BytesIO(archive)).infolist()} == {1980}
    first, second, equal, *rest = skops.io.loads(archive)
    assert first is second and first is not equal and rest == [b"bytes", {0, 8}]


def test_arguments_that_json_cannot_hold_and_the_threshold_are_kept(digits, tmp_path):
    X, y = digits[0], np.where(digits[1] == 4, 4, 1)
    arguments = {"C": np.inf, "class_weight": {1: 1.0, 4: 3.0}}
    name = "sklearn.linear_model.LogisticRegression"
    model = External(estimator=name, arguments=arguments, decision_threshold=0.99999).fit(X, y)
    save_model(model, tmp_path)
    loaded = load_model(tmp_path)
    assert loaded.get_params() == model.get_params()
    assert (loaded.predict(X) == model.predict(X)).all()
    assert (loaded.predict(X) != loaded.classifier_.predict(X.reshape(len(X), -1) / 255)).any()


def test_every_listed_name_exists():
    assert all(callable(import_named(name)) for name in LISTED)


@pytest.mark.parametrize("function", [os.getcwd, np.load, sklearn.get_config])
def test_an_unlisted_function_is_refused_by_name_whatever_its_library(function, digits, tmp_path):
    save_model(External(estimator="sklearn.svm.SVC").fit(*digits), tmp_path)
    archive = reproducible_dump(FunctionTransformer(function))
    (tmp_path / "estimator.skops").write_bytes(archive)
    with pytest.raises(DigitlabError, match=r"estimator\.skops is damaged"):
        load_model(tmp_path)
    edit_description(tmp_path, estimator_checksum=digest(archive))
    with pytest.raises(DigitlabError, match=rf"holds \S+\.{function.__name__}, which .* not trust"):
        load_model(tmp_path)


def test_loading_does_not_call_what_the_params_name(digits, tmp_path):
    save_model(External(estimator="sklearn.svm.SVC").fit(*digits), tmp_path)
    arguments = json.dumps({"name": str(tmp_path / "called")})
    edit_description(tmp_path, params={"estimator": "os.makedirs", "arguments": arguments})
    assert load_model(tmp_path).score(*digits) > 0.9
    assert not (tmp_path / "called").exists()


def test_what_custom_has_only_imported_is_not_trusted(custom):
    def system():
        pass

    system.__module__ = "custom.mine"
    with pytest.raises(DigitlabError, match=r"holds custom\.mine\.system,"):
        load_trusted(reproducible_dump(system))


def test_a_lambda_is_refused_when_saving_and_a_named_function_is_not(custom, digits, tmp_path):
    (custom / "steps.py").write_text(
        "from sklearn import pipeline, preprocessing, svm\n"
        "def square(x): return x * x\n"
        "def make(named):\n"
        "  step = preprocessing.FunctionTransformer(square if named else lambda x: x * x)\n"
        "  return pipeline.make_pipeline(step, svm.SVC())"
    )
    model = External(estimator="custom.steps.make", arguments={"named": False})
    with pytest.raises(DigitlabError, match=r"cannot be saved: it holds custom\.steps\.<lambda>"):
        save_model(model.fit(*digits), tmp_path / "model")
    save_model(model.set_params(arguments={"named": True}).fit(*digits), tmp_path / "model")
    assert load_model(tmp_path / "model").score(*digits) > 0.9


def test_own_classes_come_from_the_project_and_never_from_the_models_folder(
    custom, digits, tmp_path, monkeypatch
):
    save_model(model := External(estimator="custom.mine.Centroids").fit(*digits), tmp_path / "m")
    shutil.copytree(custom.parent, tmp_path / "m", dirs_exist_ok=True)
    (tmp_path / "m/custom/__init__.py").write_text("raise SystemExit('it ran')")
    monkeypatch.syspath_prepend(tmp_path / "m")
    forget_own_modules()
    monkeypatch.chdir(custom)  # any folder of the project will do
    assert (load_model(tmp_path / "m").predict(digits[0]) == model.predict(digits[0])).all()
    for elsewhere in (tmp_path, tmp_path / "m"):
        forget_own_modules()
        monkeypatch.chdir(elsewhere)
        with pytest.raises(DigitlabError, match=r"needs custom\.mine\.Centroids\. Work in the"):
            load_model(tmp_path / "m")


def test_other_answers_are_refused_with_the_versions_that_differ(custom, digits):
    save_model(External(estimator="custom.mine.Centroids").fit(*digits), folder := Path("model"))
    libraries = storage.describe_model(folder)["libraries"]
    assert libraries["sklearn"] == sklearn.__version__
    edit_description(folder, libraries=libraries | {"numpy": "1.0"})
    assert load_model(folder).score(*digits) > 0.8
    (custom / "mine.py").write_text(CENTROIDS.replace("argmin", "argmax"))
    forget_own_modules()
    with pytest.raises(DigitlabError, match=r"answers otherwise.* saved with numpy 1\.0, and this"):
        load_model(folder)


@pytest.mark.parametrize("name", ["custom.net.Net", "custom.net:Net"])
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\nimport absent_library", r"No module named 'absent_library' \(custom/net.py, line 2\)$"),
        ("from numpy import absent", "cannot import name 'absent'"),
        ("class Net(Base): pass", r"NameError: .*'Base'.*line 1"),
        ("class Net(", r"SyntaxError: .*net.py, line 1"),
        ("def Net():\n  import absent_library", r"'absent_library' \(custom/net.py, line 2\)"),
        ("class Other: pass", "has no attribute 'Net'. Name a class"),
        (None, "No module named 'custom.net'. Name a class"),
    ],
)
def test_a_failed_import_shows_its_real_cause(custom, name, source, cause):
    if source:
        (custom / "net.py").write_text(source)
    with pytest.raises(DigitlabError, match=cause):
        External(estimator=name).validated()


@pytest.mark.parametrize("estimator", ["svm.SVC", "linear_model.LogisticRegression"])
def test_pictures_are_read_and_exports_of_layers_say_why_not(estimator, mnist, tmp_path):
    model = External(estimator=f"sklearn.{estimator}").fit(mnist.images[:300], mnist.labels[:300])
    save_model(model, tmp_path, {"style": vars(mnist.style(np.arange(300)))})
    page = np.pad(np.hstack([mnist.images[1], mnist.images[2]]), 20)
    Image.fromarray(255 - page).resize((384, 272)).save(tmp_path / "04.png")
    found = SavedModel(tmp_path).predict([tmp_path / "04.png"], Hints(), previewed=1)
    [(_, label, probability)] = found.answers
    assert label == "04" and found.seen[0].images.shape == (2, 28, 28)
    assert (probability == "") == (estimator == "svm.SVC")
    for export in (exports.onnx, exports.weights, exports.theta):
        with pytest.raises(DigitlabError, match=r"of kind (sklearn|ova)"):
            export(tmp_path, tmp_path / "out")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_stored_model_answers_as_it_did(mnist):
    found = load_model(STORED / "format3").predict_proba(mnist.images[60000:60020, 7:21, 7:21])
    np.testing.assert_allclose(found, np.load(STORED / "answers.npz")["format3"], atol=1e-4)
