"""also_train and also_test: other datasets in a task, and nothing scored among what is fitted."""

import csv
import io
import json

import hypothesis
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from project import MLP, PARAMS, stages_run
from scipy import ndimage
from sklearn.metrics import confusion_matrix

import digitlab
from digitlab import DigitlabError, load_model
from digitlab.data.dataset import Dataset, Origins
from digitlab.data.extras import open_extras, save_extras
from digitlab.data.outcome import Outcome
from digitlab.data.splits import SplitSettings, split
from digitlab.data.subset import Subset
from digitlab.evaluation.results import evaluate_extra
from digitlab.mixing import near_duplicates
from digitlab.mixing.extra_rows import choose_extras
from digitlab.mixing.near_duplicates import find_near_duplicates
from digitlab.models.neural import epochs
from digitlab.readers import Hints
from digitlab.serving.predict import SavedModel
from digitlab.training import folds

FILTERS = Image.Resampling


def resized(images, side, kind=FILTERS.BICUBIC):
    return np.array([Image.fromarray(image).resize((side, side), kind) for image in images])


def jpeg(image):
    Image.fromarray(image).save(file := io.BytesIO(), "jpeg")
    return np.asarray(Image.open(file))


def dataset(images, labels, is_test=False):
    rows = np.arange(len(labels))
    return Dataset(images, labels, np.full(len(rows), is_test), Origins(("f",), 0 * rows, rows))


def part(mnist, rows, is_test=False):
    return dataset(mnist.images[rows], mnist.labels[rows], is_test)


def marked(images, known):
    return find_near_duplicates(images, np.arange(len(images)), known, np.arange(len(known)))


@pytest.fixture(scope="module")
def task(mnist):
    """The first 1,000 images, of which the last 200 are the official test part."""
    return Subset(part(mnist, slice(1000), np.arange(1000) >= 800), list(range(10)), None, None)


COPIES = {
    "the same": lambda images: images,
    "inverted and faint": lambda images: np.float32(0.9 - images / 500),
    "JPEG": lambda images: np.array([jpeg(image) for image in images]),
    "padded": lambda images: np.pad(images, [(0, 0), (2, 2), (2, 2)]),
    "pooled": lambda images: images.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)) / 255,
    "bilinear": lambda images: resized(images, 16, FILTERS.BILINEAR),
    "nearest": lambda images: resized(images, 20, FILTERS.NEAREST),
    "Lanczos": lambda images: resized(images, 12, FILTERS.LANCZOS),
    "zoomed": lambda images: ndimage.zoom(images, (1, 0.72, 0.72), order=1),
    "enlarged": lambda images: resized(images, 40, FILTERS.BILINEAR),
}


@pytest.mark.parametrize("change", COPIES)
def test_a_copy_is_found_in_any_size_and_another_image_is_not(mnist, change):
    images = COPIES[change](mnist.images[2700:3300])
    assert marked(images, mnist.images[:3000]).tolist() == [True] * 300 + [False] * 300
    assert marked(mnist.images[2400:3000], images).tolist() == [False] * 300 + [True] * 300


@pytest.mark.parametrize("change", ["the same", "nearest", "zoomed", "padded"])
def test_the_screen_rules_out_nothing_that_comparing_all_pairs_finds(mnist, monkeypatch, change):
    known, copies = mnist.images[:900], COPIES[change](mnist.images[:600])
    # From no noise to so much that a copy is none, so that many lie near the limit.
    noise = np.random.default_rng(0).normal(size=copies.shape) * np.arange(600)[:, None, None] / 25
    screened = marked(copies + noise, known), marked(known, copies + noise)
    monkeypatch.setattr(near_duplicates, "_ROUNDING_MARGIN", np.inf)
    assert 100 < screened[0].sum() < 500
    assert np.array_equal(screened[0], marked(copies + noise, known))
    assert np.array_equal(screened[1], marked(known, copies + noise))


def test_all_of_ex3_is_found_in_mnist_and_nothing_else(mnist, ex3):
    images, labels = ex3[0].reshape(-1, 20, 20).swapaxes(1, 2), mnist.labels[:7000]
    sources = np.concatenate([np.flatnonzero(labels == digit)[:500] for digit in range(10)])
    assert set(np.flatnonzero(marked(mnist.images[:7000], images))) == set(sources)


@hypothesis.settings(max_examples=15)
@given(
    st.sampled_from(["holdout", "kfold", "official"]),
    st.booleans(),
    st.lists(st.integers(900, 1099), min_size=3, max_size=10, unique=True),
    st.lists(st.integers(750, 1099), min_size=3, max_size=10, unique=True),
)
def test_no_image_is_on_both_sides_whatever_its_label(mnist, task, method, validation, a, b):
    rows = split(task.data, SplitSettings(method, folds=3, validation=validation), 0)
    mine = dataset(resized(mnist.images[a], 20), (mnist.labels[a] + 1) % 10)
    trained, tested = choose_extras(task, rows, {"mine": mine}, {"theirs": part(mnist, b)})
    assert [a[i] for i in trained.subset.data.origins.row] == [
        row for row in a if row >= 1000 and row not in b
    ]
    first_unfitted = 9999 if validation else 800 if method == "official" else 1000
    assert [b[i] for i in tested.subset.data.origins.row] == [r for r in b if r >= first_unfitted]


def test_what_is_left_out_is_counted_and_labels_match_by_name(mnist, task):
    rows = split(task.data, SplitSettings("official"), 0)
    images = np.concatenate([mnist.images[990:1030], np.zeros((1, 28, 28), np.uint8)])
    images[0] = 255 * (images[0] > 127)
    labels = np.append(mnist.labels[990:1030], 1).astype(str)
    labels[10:13] = "x"
    both = {"both": dataset(images / np.float32(255), labels, np.isin(range(41), range(30, 40)))}
    trained, tested = choose_extras(task, rows, both, both)
    assert trained.note == (
        "also_train takes 17 of the 41 images of both, 2 times each. Left out: 10 of its official "
        "test part; 3 of other classes; 1 blank; 10 copies of the task's own images."
    )
    assert np.array_equal(trained.subset.data.images, mnist.images[1003:1020])
    assert np.array_equal(tested.subset.data.labels, mnist.labels[1020:1030])

    [copies] = choose_extras(task, rows, {}, {"again": part(mnist, slice(20))})
    assert copies.note.startswith("warning: also_test takes 0 of the 20 images of again")
    with pytest.raises(DigitlabError, match=r"^also_train: letters has no image of the task's"):
        choose_extras(task, rows, {"letters": dataset(images[:1], np.array(["a"]))}, {})


def trained(task, folder, settings, train, test, **how):
    rows = split(task.data, SplitSettings(**how), 0)
    (folder / "split").mkdir(parents=True)
    save_extras(choose_extras(task, rows, train, test), folder / "split")
    extras = open_extras(folder / "split")
    return folds.train("net", settings, 0, task, rows, folder, extras), rows, extras


@pytest.mark.parametrize("refit", [False, True])
def test_extra_rows_count_so_many_times_and_join_after_the_cuts(mnist, task, tmp_path, refit):
    mine, theirs = part(mnist, slice(1000, 1005)), part(mnist, slice(2000, 2100))
    settings = {"kind": "naive_bayes", "refit": refit}
    others = {"mine": mine}, {"theirs": theirs}
    outcome, rows, _ = trained(task, tmp_path, settings, *others, method="official", train_size=400)
    own = [*(range(800) if refit else rows.fitted(0)), *[*range(1000, 1005)] * 4]
    expected = digitlab.NaiveBayes().fit(mnist.images[own], mnist.labels[own])
    assert np.array_equal(load_model(tmp_path).weights_[0], expected.weights_[0])
    assert outcome.row.tolist() == list(range(800, 1000))


def test_predict_does_not_score_what_a_task_of_floats_also_trained_on(mnist, ex3, tmp_path):
    images = np.float32(ex3[0][::20]).reshape(-1, 20, 20).swapaxes(1, 2)
    task = Subset(dataset(images, ex3[1][::20]), list(range(10)), None, None)
    mine = part(mnist, slice(9000, 9020))
    trained(task, tmp_path, {"kind": "ova"}, {"mine": mine}, {})
    np.savez(tmp_path / "mine.npz", X=mine.images, y=mine.labels)
    notes = SavedModel(tmp_path).predict([tmp_path / "mine.npz"], Hints()).notes
    assert notes[-1].endswith("mine.npz: Not scored: 20 that the model was fitted on.")


def test_early_stopping_sets_the_same_rows_aside_with_extra_rows(
    mnist, task, tmp_path, monkeypatch
):
    cuts, cut = [], epochs.set_aside
    monkeypatch.setattr(epochs, "set_aside", lambda *given: cuts.append(cut(*given)) or cuts[-1])
    settings = MLP | {"early_stopping": True, "validation_fraction": 0.3}
    for name, train in (("without", {}), ("with", {"mine": part(mnist, slice(1000, 1010))})):
        trained(task, tmp_path / name, settings, train, {}, method="official")
    (_, aside), (fitted, aside_too) = ([each.pixels.rows for each in pair] for pair in cuts)
    assert np.array_equal(aside, aside_too)
    assert np.bincount(fitted)[1000:].tolist() == [4] * 10


@pytest.mark.parametrize(
    "settings",
    [MLP | {"members": 2}, {"kind": "sklearn", "estimator": "sklearn.naive_bayes.BernoulliNB"}],
)
def test_every_fit_is_scored_on_also_test_which_changes_no_fit(mnist, task, tmp_path, settings):
    ones = part(mnist, 2000 + np.flatnonzero(mnist.labels[2000:2200] == 1))
    tests, how = {"theirs": part(mnist, slice(2000, 2200)), "ones": ones}, {"method": "kfold"}
    plain, _, _ = trained(task, tmp_path / "plain", settings, {}, {}, **how, folds=2)
    outcome, _, extras = trained(task, tmp_path, settings, {}, tests, **how, folds=2)
    assert np.array_equal(outcome.probabilities, plain.probabilities)
    for extra, data in zip(extras, tests.values(), strict=True):
        found = Outcome.open(tmp_path / extra.folder)
        results = evaluate_extra(extra, [found])["models"][f"net@{extra.name}"]
        expected = confusion_matrix(np.tile(data.labels, 2), found.predicted, labels=range(10))
        assert results["confusion"] == expected.tolist()
        assert results["scores"]["accuracy"] == pytest.approx(expected.trace() / expected.sum())
        assert (results["seeds"], results["warnings"]) == (2, [])
        if "members" in settings:
            assert np.array_equal(
                found.predicted[: len(data)], load_model(tmp_path).predict(data.images)
            )


def test_other_datasets_in_the_pipeline_in_sweeps_and_in_compare(project, mnist, monkeypatch):
    def write(name, rows, side):
        images = resized(mnist.images[rows], side)
        np.savez(project.folder / f"data/raw/{name}.npz", X=images, y=mnist.labels[rows])

    def repro(*targets):
        return stages_run(project.run("dvc", "repro", *targets))

    for name, rows in (("mine", np.r_[:100, 2000:2100]), ("theirs", np.r_[1400:1800])):
        write(name, rows, 20)
    write("idle", np.r_[:30], 28)
    names = "mine", "theirs", "idle"
    project.run("dvc", "add", *(f"data/raw/{name}.npz" for name in names))
    datasets = PARAMS["datasets"] | {name: {"path": f"data/raw/{name}.npz"} for name in names}
    pair = PARAMS["tasks"]["pair"] | {"also_train": ["mine"], "also_test": ["theirs"]}
    project.set_params(PARAMS | {"datasets": datasets, "tasks": {"pair": pair}})
    output = project.run("dvc", "repro")
    project.commit()

    def count(rows):
        return int(np.isin(mnist.labels[rows], [3, 8]).sum())

    assert f"also_train takes {count(np.r_[2000:2100])} of the 200 images of mine" in output
    summary = project.json("metrics/summary.json")
    assert 0.8 < summary["pair_mlp@theirs"]["accuracy"] != summary["pair_mlp"]["accuracy"]
    assert "pair_mlp@theirs.accuracy" in project.run("dvc", "exp", "show", "--csv")
    cells = csv.DictReader((project.folder / "metrics/curves/confusion.csv").read_text().split())
    scored = sum(int(cell["count"]) for cell in cells if cell["model"] == "pair_nb@theirs")
    assert scored == 3 * count(np.r_[1500:1800])
    report = (project.folder / "plots/report.html").read_text(encoding="utf-8")
    assert "pair_mlp@theirs: confusion" in report and "pair: also_train_mine" in report
    monkeypatch.chdir(project.folder)
    answers = digitlab.predictions("pair_mlp@theirs")
    assert answers.correct.mean() == pytest.approx(summary["pair_mlp@theirs"]["accuracy"], abs=1e-4)
    assert np.array_equal(answers.label, mnist.labels[1400 + answers.row])
    assert set(digitlab.results("HEAD")["dataset.path"]) == {"data/raw/cut.npz"}

    swept = "tasks.pair.also_train=[],[mine]", "--format", "json"
    output = project.run("digitlab", "sweep", *swept)
    rows = [row for row in json.loads(output[output.index("[\n") :]) if "@" in row["model"]]
    assert len(rows) == 4 and all(list(row["params"]) == ["tasks.pair.also_train"] for row in rows)
    assert "unpaired" not in {row["verdict"] for row in rows}
    sealing = "tasks.pair.also_train=[mine]", "tasks.pair.split.validation=true"
    output = project.run("digitlab", "sweep", *sealing, "--format", "json")
    rows = json.loads(output[output.index("[\n") :])
    assert {row["model"] for row in rows} == {"pair_nb", "pair_mlp"}

    write("idle", np.r_[:40], 28)
    assert repro() == ["ingest@idle", "split@pair"]
    gate = "digitlab", "compare", "HEAD", "workspace", "--fail-if-worse"
    assert "data differs" not in project.run(*gate)
    assert "pair_mlp@theirs: precision" in project.run("digitlab", "promote", rows[0]["experiment"])

    project.run("git", "checkout", "params.yaml")
    write("mine", np.r_[2000:2200], 20)
    assert "scored before data/raw/mine.npz changed" in project.run(*gate, fails=True)
    assert repro("ingest@mine")[-1] == "ingest@mine"
    assert "workspace: not shown" in project.run("digitlab", "compare", "HEAD", "workspace")
    assert repro()[:3] == ["split@pair", "train@pair_nb", "train@pair_mlp"]
    output = project.run("digitlab", "compare", "HEAD", "workspace")
    assert "The data differs, not only the params: data/raw/mine.npz." in output
