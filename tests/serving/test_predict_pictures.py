"""predict on pictures of numbers and sheets, and its agreement with the library and pipeline."""

import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import scenes
from photos import write_photos
from PIL import Image, ImageDraw, ImageFont
from scipy.special import softmax

from digitlab import MLP, OneVsAll, load_dataset, load_model, save_model
from digitlab.data.style import mnist_style
from digitlab.pictures.preparation import prepare_picture
from digitlab.readers import Hints
from digitlab.serving.predict import SavedModel
from digitlab.serving.preview import write_preview


@pytest.fixture(scope="module")
def saved(mnist, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("model"), np.arange(20000)
    model = MLP(hidden=(128,), epochs=4, label_smoothing=0.1, deskew=True)
    model.fit(mnist.images[rows], mnist.labels[rows])
    save_model(model, folder, {"style": asdict(mnist.style(rows))})
    return SavedModel(folder)


@pytest.fixture
def hand(mnist, saved):
    """It writes digits that the model is sure of, so that a mistake is the preparation's."""
    images, labels = mnist.images[50000:51000], mnist.labels[50000:51000]
    uncalibrated = softmax(saved.model.logits(images), axis=1)
    sure = uncalibrated[np.arange(1000), labels] > 0.8
    return scenes.Hand(images[sure], labels[sure], seed=0)


@pytest.fixture
def predict(saved, tmp_path):
    def save_and_predict(*pictures):
        files = [tmp_path / f"{number}.png" for number in range(len(pictures))]
        for picture, file in zip(pictures, files, strict=True):
            picture.save(file, compress_level=1)
        return saved.predict(files, Hints(), previewed=100)

    return save_and_predict


def test_the_reader_s_digits_are_cleaned_well_enough_for_the_model(hand, predict):
    for kinds in scenes.SINGLE * 4, scenes.SEVERAL * 2:
        pictures, texts = zip(*((scene(hand), hand.text) for scene in kinds), strict=True)
        labels = [str(answer.label) for answer in predict(*pictures).answers]
        assert scenes.fraction_right(zip(labels, texts, strict=True)) > 0.92


def test_a_sheet_of_small_writing_is_read_in_order_and_previewed(hand, predict, tmp_path):
    found = predict(hand.shot(hand.write(*[12] * 8, height=36, pen=0, margin=8), tilt=3))
    [answer], [seen] = found.answers, found.seen
    assert list(map(len, answer.label.split())) == [12] * 8
    assert np.mean(np.array(list(answer.label)) == np.array(list(hand.text))) > 0.95
    boxes = np.array([digit.box for digit in seen.transcript.digits]).reshape(8, 12, 4)
    assert (np.diff(boxes[..., 0], axis=1) > 0).all() and (np.diff(boxes[:, 0, 1]) > 0).all()
    write_preview(found.seen, tmp_path / "seen.png")
    red, _, blue = np.asarray(Image.open(tmp_path / "seen.png"), int).transpose(2, 0, 1)
    assert np.sum(blue - red > 150) > 96 * 100  # the boxes


def test_what_is_not_read_is_said(hand, predict):
    ink = hand.write(2, among=[3], gap=(0.8, 0.8), pen=0, margin=2)
    blot, point, ring = (scenes.scanned(ink) for _ in range(3))
    (height, width), middle = ink.shape, ink.shape[1] // 2
    ImageDraw.Draw(blot).ellipse((width - 75, 96, width - 30, 141), fill=0)
    ImageDraw.Draw(point).ellipse((middle - 5, height - 106, middle + 5, height - 96), fill=0)
    ImageDraw.Draw(ring).ellipse((60, 60, width - 60, height - 60), outline=0, width=3)
    grid = hand.shot(0 * ink, printed=0.4 * scenes.ruling(ink.shape, 30, upright=True), tilt=2)
    found = predict(blot, point, ring, grid)
    assert [answer.label for answer in found.answers] == ["33?", "33", "33", ""]
    assert [Path(error.split(":")[0]).name for error in found.errors] == ["0.png"]
    blot, point, ring, grid = (answer.probability for answer in found.answers)
    assert blot == "" and float(point) < 0.1 and min(float(ring), float(grid)) > 0.8
    assert "1.png: unsure of 33" in found.notes[0] and "1 mark was not taken" in found.notes[0]
    assert found.notes[-1].endswith("3.png is blank.")


def test_a_form_s_print_is_left_out_of_the_label_and_is_no_error(hand, predict):
    picture = scenes.scanned(hand.write(3, among=[3], pen=0, margin=2.5))
    ImageDraw.Draw(picture).text((20, 20), "Name", font=ImageFont.load_default(44))
    found = predict(picture)
    assert found.answers[0].label == "333" and not found.errors
    assert "not taken for a digit" in found.notes[0]


def test_numbers_are_scored_by_folders_and_by_a_table(hand, saved, tmp_path):
    for folder in "folders/33", "folders/38", "table":
        (tmp_path / folder).mkdir(parents=True)
    for name in "folders/33/a", "folders/38/b", "table/a", "table/b":
        hand.shot(hand.write(2, among=[3], pen=0)).save(tmp_path / f"{name}.png")
    (tmp_path / "table/labels.csv").write_text("file,label\na.png,33\nb.png,38\n")
    for name in "folders", "table":
        assert "accuracy 0.5000 on 2 images" in saved.predict([tmp_path / name], Hints()).notes[-1]


@pytest.mark.parametrize("classes", ["AKW", "012"])
def test_a_model_of_other_symbols_is_not_put_to_the_reader_s_test(classes, tmp_path):
    def printed(text, size=50):
        picture = Image.new("L", (100 * len(text), 100), 220)
        ImageDraw.Draw(picture).text((20, 20), " ".join(text), font=ImageFont.load_default(size))
        return picture

    style, sizes = mnist_style(), range(30, 60, 3)
    images = [prepare_picture(printed(letter, size), style) for letter in "AKW" for size in sizes]
    model = OneVsAll().fit(np.array(images), np.repeat(list(classes), len(sizes)))
    save_model(model, tmp_path / "model", {"style": asdict(style)})
    for text in "K", "WAK":
        printed(text).save(tmp_path / f"{text}.png")
    found = SavedModel(tmp_path / "model").predict(sorted(tmp_path.glob("*.png")), Hints())
    a, k, w = classes
    assert [answer.label for answer in found.answers] == [k, w + a + k] and not found.errors


def test_mnist_as_pictures_gives_the_library_s_answers(mnist, saved, predict):
    images = mnist.images[60000:60500]
    labels = [answer.label for answer in predict(*map(Image.fromarray, images)).answers]
    assert labels == saved.model.predict(images).tolist()


def test_a_dataset_of_another_size_is_read_like_its_pictures(mnist, saved, predict, tmp_path):
    digits, labels = mnist.images[60000:60200], mnist.labels[60000:60200]
    small = [Image.fromarray(digit[3:-3, 3:-3]).resize((16, 16)) for digit in digits]
    np.savetxt(tmp_path / "small.csv", np.c_[labels, np.reshape(small, (200, -1))], "%d", ",")
    table = saved.predict([tmp_path / "small.csv"], Hints(label_column="first"), previewed=100)
    score = float(re.search(r"accuracy (\S+)", table.notes[-1])[1])
    assert score >= saved.model.score(digits, labels) - 0.02
    for row, picture in zip(table.seen, predict(*small).seen, strict=True):
        if len(picture.images) == 1:
            np.testing.assert_array_equal(row.images, picture.images)


def test_a_model_whose_style_has_no_limits_reads_pictures(mnist, hand, tmp_path):
    style = {"shape": [28, 28], "paper": 0.0, "ink": 1.0, "box": 20.0}
    style |= {"centre": [14.0, 14.01], "stroke": [1.64, 3.0]}
    save_model(load_model(Path(__file__).parents[1] / "stored/format1"), tmp_path, {"style": style})
    files = [tmp_path / name for name in ("zeros.png", "same.png", "pale.png")]
    hand.shot(hand.write(3, among=[0], pen=0)).save(files[0])
    Image.fromarray(mnist.images[1]).save(files[1])
    Image.fromarray(mnist.images[1] // 2).save(files[2])
    found = SavedModel(tmp_path).predict(files, Hints(), previewed=3)
    assert [str(answer.label) for answer in found.answers] == ["000", "0", "0"]
    assert [each.transcript is None for each in found.seen] == [False, True, False]


def test_training_library_and_predict_see_the_same_pixels(project, mnist):
    raw, rows = project.folder / "data/raw", np.flatnonzero(np.isin(mnist.labels, [3, 8]))[:80]
    for part, some in [("train", rows[:60]), ("test", rows[60:])]:
        for label in (3, 8):
            digits = mnist.images[some[mnist.labels[some] == label]]
            write_photos(digits, raw / f"photos/{part}/{label}", size=(90, 120))
            (folder := raw / f"scans/{part}/{label}").mkdir(parents=True)
            for number, digit in enumerate(digits):  # neither centred nor of one size
                moved = np.pad(~digit, [(number % 9, 8 - number % 9), (0, 8)], "edge")
                Image.fromarray(moved).resize((50, 50)).save(folder / f"{number}.png")
    hints = {"photos": {}, "scans": {"shape": [16, 16]}}
    project.set_params(
        {
            "seed": 0,
            "headline": "photos",
            "datasets": {name: {"path": f"data/raw/{name}"} | hints[name] for name in hints},
            "tasks": {name: {"dataset": name, "split": {"method": "official"}} for name in hints},
            "models": {name: {"task": name, "kind": "ova"} for name in hints},
        }
    )
    project.run("dvc", "repro", "train")
    for name in hints:
        folder = project.folder / "data/models" / name / name
        data, model = load_dataset(raw / name, **hints[name]), load_model(folder)
        found = SavedModel(folder).predict([raw / name / "train", raw / name / "test"], Hints(), 80)
        seen = np.concatenate([each.images for each in found.seen])
        np.testing.assert_array_equal(seen, model.prepared(data.images))
        score = model.score(data.images[data.is_test], data.labels[data.is_test])
        notes = " ".join(found.notes)
        assert "train: Not scored: 60 that the model was fitted on." in notes
        assert f"test: accuracy {score:.4f} on 20 images." in notes
