"""predict, export, inspect and init, through the command line."""

import csv
import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scipy.io import loadmat

from digitlab import MLP, Committee, NaiveBayes, OneVsAll, load_dataset, load_model, save_model
from digitlab.data.subset import Subset, SubsetSettings, write_subset
from digitlab.project.scaffold import CODE_FILES, STARTING_FILES
from digitlab.serving import exports

MODEL = "data/models/pair/pair_mlp"


def answers(output):
    return list(csv.DictReader(line for line in output.splitlines() if line.count(",") == 2))


def test_predict_answers_what_it_can_and_the_status_tells(project, mnist):
    eight = 255 - mnist.images[60000:][mnist.labels[60000:] == 8][2]
    Image.fromarray(eight).resize((300, 300), Image.BICUBIC).save(project.folder / "=eight.jpg")
    Image.new("RGB", (200, 100), "white").save(project.folder / "blank.png")
    (project.folder / "broken.png").write_text("not a picture")
    inputs = "broken.png", "=eight.jpg", "absent.csv", "blank.png"
    output = project.run("digitlab", "predict", MODEL, *inputs, "--preview", "seen.png", fails=True)
    found = [(row["input"], row["label"]) for row in answers(output)]
    assert found[:2] == [("'=eight.jpg", "8"), ("blank.png", "")]
    assert "error: broken.png" in output and "error: absent.csv" in output
    assert (project.folder / "seen.png").exists()


@pytest.mark.parametrize("form", [np.array, np.invert, lambda images: images > 0])
def test_predict_scores_only_rows_that_the_model_was_not_fitted_on(
    finished_project, mnist, tmp_path, form
):
    np.savez(tmp_path / "again.npz", X=form(mnist.images[:1500]), y=mnist.labels[:1500])
    output = finished_project.run("digitlab", "predict", MODEL, str(tmp_path / "again.npz"))
    fold = finished_project.json("metrics/tasks/pair.json")["models"]["pair_mlp"]["folds"][0]
    rows = sum(fold[name] for name in ("tp", "tn", "fp", "fn"))
    assert f"accuracy {fold['accuracy']:.4f} on {rows} images" in output
    assert output.count("again.npz#") == 1500


@pytest.mark.parametrize("full", [1, 255])
def test_dark_ink_gives_the_same_dataset(mnist, tmp_path, full):
    np.savez(tmp_path / "white.npz", X=~mnist.images[:50] / 255 * full, y=mnist.labels[:50])
    assert (load_dataset(tmp_path / "white.npz").images == mnist.images[:50]).all()
    assert (
        load_dataset(tmp_path / "white.npz", pixel_range=full).images == ~mnist.images[:50]
    ).all()


def test_exports_of_a_task(project, mnist):
    project.run("digitlab", "export", "subset", MODEL, "subset.mat")
    assert "--force" in project.run(
        "digitlab", "export", "weights", MODEL, "subset.mat", fails=True
    )
    subset = loadmat(project.folder / "subset.mat")
    rows = np.isin(mnist.labels[:1500], [3, 8])
    expected = np.c_[mnist.images[:1500][rows].reshape(-1, 784), mnist.labels[:1500][rows] == 8]
    assert sorted(map(tuple, np.r_[subset["train"], subset["test"]])) == sorted(
        map(tuple, expected)
    )

    project.run("digitlab", "export", "mistakes", MODEL, "mistakes.mat")
    mistakes = loadmat(project.folder / "mistakes.mat")
    counts = project.json("metrics/tasks/pair.json")["models"]["pair_mlp"]["counts"]
    assert mistakes["images"].shape == (counts["fp"] + counts["fn"], 784)
    assert (mistakes["label"] == 3).sum() == counts["fp"]

    exports.weights(project.folder / MODEL, project.folder / "weights.mat")
    layers, model = loadmat(project.folder / "weights.mat"), load_model(project.folder / MODEL)
    hidden = np.maximum((expected[:, :784] > 0) @ layers["W1"] + layers["b1"], 0)
    logits = model.logits(expected[:, :784] / 255)
    np.testing.assert_allclose(hidden @ layers["W2"] + layers["b2"], logits, atol=1e-4)

    header = ",".join(f"pixel{n}" for n in range(784))
    np.savetxt(
        project.folder / "test.csv", expected[:, :784], "%d", ",", header=header, comments=""
    )
    project.run("digitlab", "export", "kaggle", MODEL, "test.csv", "submission.csv")
    assert "Name Kaggle's" in project.run(
        "digitlab", "export", "kaggle", MODEL, ".", "x.csv", fails=True
    )
    submitted = list(csv.reader((project.folder / "submission.csv").read_text().splitlines()))
    labels = model.predict(expected[:, :784] / 255)
    assert submitted == [["ImageId", "Label"], *([str(n), str(k)] for n, k in enumerate(labels, 1))]


def test_theta_works_on_the_ex3_file_as_it_is(ex3, tmp_path):
    features, digits = ex3
    model = OneVsAll().fit(features.reshape(-1, 20, 20).swapaxes(1, 2), digits)
    save_model(model, tmp_path, {"layout": "ex3"})
    exports.theta(tmp_path, tmp_path / "theta.csv")
    exports.cost(tmp_path, tmp_path / "cost_hist.csv")
    theta, costs = (np.loadtxt(tmp_path / f, delimiter=",") for f in ("theta.csv", "cost_hist.csv"))
    labels = 1 + (np.c_[np.ones(5000), features] @ theta).argmax(axis=1)
    assert np.mean(labels == np.where(digits == 0, 10, digits)) == pytest.approx(0.9446, abs=2e-4)
    assert costs[:, 9] == pytest.approx(model.history_["cost"][:, 0])


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize(
    "model",
    [
        OneVsAll(),
        NaiveBayes(),
        MLP(hidden=(30, 20), activation="tanh", deskew=True),
        Committee(MLP(activation="sigmoid", loss="squared_error", binarize=0.3), 2),
    ],
)
def test_onnx_gives_our_answers(model, classes, mnist, tmp_path):
    images, labels = mnist.images[:600, 2:], mnist.labels[:600] % classes
    save_model(model.fit(images, labels.astype(str) if classes == 2 else labels), tmp_path)
    exports.onnx(tmp_path, tmp_path / "model.onnx")
    pixels = images.reshape(600, -1) / np.float32(255)
    label, probabilities = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"pixels": pixels}
    )
    np.testing.assert_allclose(probabilities, model.predict_proba(images), atol=3e-4)
    assert (label == model.predict(images)).all()


def test_onnx_says_what_its_input_must_look_like(finished_project, tmp_path):
    exports.onnx(finished_project.folder / MODEL, tmp_path / "model.onnx")
    about = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta()
    metadata = about.custom_metadata_map
    assert [metadata[key] for key in ("image_shape", "paper", "box")] == ["[28, 28]", "0.0", "20.0"]
    assert metadata["classes"] == "[3, 8]" and "centre of mass at row 1" in metadata["input"]


def test_inspect_says_what_it_understood(finished_project, tmp_path):
    output = finished_project.run(
        "digitlab", "inspect", "data/raw/cut.npz", "--sheet", str(tmp_path / "s.png")
    )
    assert "1,500" in output and "28x28" in output.replace(" ", "")
    assert Image.open(tmp_path / "s.png").width > 500


def test_init_refuses_a_folder_in_use(finished_project):
    assert "not an empty folder" in finished_project.run("digitlab", "init", ".", fails=True)


def test_the_wheel_packs_what_init_copies():
    pyproject = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    packed = pyproject["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert packed == {name: f"digitlab/template/{name}" for name in CODE_FILES + STARTING_FILES}


def test_a_model_of_format_1_still_opens(mnist):
    model = load_model(Path(__file__).parents[1] / "stored/format1")
    assert model.score(mnist.images[60000:], mnist.labels[60000:]) == pytest.approx(
        0.8593, abs=3e-4
    )


def test_what_reading_decided_is_kept_through_the_subset(ex3, mnist, tmp_path):
    images, labels = mnist.images[:60], mnist.labels[:60]
    parts = {"x_train": ~images[:40], "y_train": labels[:40], "x_val": ~images[40:]}
    np.savez(tmp_path / "a.npz", **parts, y_val=labels[40:])
    write_subset(load_dataset(tmp_path / "a.npz"), SubsetSettings([1, 3]), 0, tmp_path)
    inverted, joined = Subset.open(tmp_path).data.notes
    assert "inverted" in inverted and "validation rows (a.npz:x_val)" in joined

    np.savez(tmp_path / "b.npz", X=ex3[0][::50], y=np.where(ex3[1], ex3[1], 10)[::50])
    transposed, relabelled = load_dataset(tmp_path / "b.npz").notes
    assert "transposed" in transposed and "10 was read as digit 0" in relabelled
    assert mnist.notes == ()
