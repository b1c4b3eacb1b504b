from dataclasses import replace

import numpy as np
import pytest
import scipy.io

from digitlab.core.errors import DigitlabError
from digitlab.readers import Hints, load_dataset, read_source
from digitlab.readers.ex3 import rebuild, write


@pytest.fixture(scope="module")
def sample(ex3):
    """Some rows of each digit, labelled as in the course."""
    features, digits = ex3
    return features[::100], np.where(digits == 0, 10, digits)[::100]


def upright(features):
    return features.reshape(-1, 20, 20).transpose(0, 2, 1).astype(np.float32)


def test_rebuild_matches_the_reference_values(mnist):
    features, labels = rebuild(mnist)
    assert (features.shape, features.dtype) == ((5000, 400), np.float64)
    assert labels.tolist() == np.repeat([10, *range(1, 10)], 500).tolist()
    assert features.min() == pytest.approx(-0.1319632301985249, abs=4e-15)
    assert features.max() == pytest.approx(1.1276882991588881, abs=4e-15)
    assert features.sum() == pytest.approx(262678.26015968, abs=1e-8)
    assert np.square(features).sum() == pytest.approx(208610.83198449, abs=1e-8)
    expected = [8.5605968e-06, 1.94035948e-06, -7.37438725e-04, -8.13403799e-03, -1.86104473e-02]
    np.testing.assert_allclose(features[0, 67:72], expected, rtol=1e-8)


def test_rebuild_needs_every_digit(mnist):
    with pytest.raises(DigitlabError, match="500 training images of each digit"):
        rebuild(replace(mnist, labels=mnist.labels % 9))


def test_written_floats_read_back_exactly(sample, tmp_path):
    write(*sample, tmp_path)
    assert (np.loadtxt(tmp_path / "ex3data1_features.txt", delimiter=",") == sample[0]).all()
    assert (np.loadtxt(tmp_path / "ex3data1_labs.txt") == sample[1]).all()


@pytest.mark.parametrize("name", ["", "ex3data1_features.txt", "mat/ex3data1.mat", "mat/own.mat"])
def test_each_form_gives_upright_unclipped_images_and_true_digits(sample, tmp_path, name):
    features, labels = sample
    write(features, labels, tmp_path)
    if name.endswith(".mat"):
        (tmp_path / "mat").mkdir()
        scipy.io.savemat(tmp_path / name, {"X": features, "y": labels[:, None]})
    dataset = load_dataset(tmp_path / name)
    assert dataset.layout == "ex3"
    np.testing.assert_array_equal(dataset.images, upright(features), strict=True)
    np.testing.assert_array_equal(dataset.labels, labels % 10, strict=True)


def test_features_alone_are_still_turned_upright(sample, tmp_path):
    np.savetxt(tmp_path / "new.csv", sample[0], delimiter=",")
    reading = read_source(tmp_path / "new.csv", Hints())
    assert not reading.labelled
    np.testing.assert_array_equal(reading.dataset.images, upright(sample[0]))


def test_orientation_rows_turns_the_layout_off(sample, tmp_path):
    write(*sample, tmp_path)
    dataset = load_dataset(tmp_path, orientation="rows")
    assert (dataset.layout, dataset.labels.max()) == ("rows", 10)
