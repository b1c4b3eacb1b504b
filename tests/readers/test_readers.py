"""The same digits give the same Dataset in every form."""

import gzip
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from PIL import Image

from digitlab.readers import Hints, is_picture_folder, load_dataset, read_source

ROOT = Path(__file__).parents[2]
TRAIN = 20
NAMES = [f"pixel{i}" for i in range(784)]


@pytest.fixture(scope="module")
def digits(mnist):
    return some_digits(mnist)


def some_digits(mnist):
    """20 training and 10 test images, each part sorted by class as folders are."""
    by_class = np.array([np.flatnonzero(mnist.labels == digit)[:3] for digit in range(10)])
    rows = np.concatenate([by_class[:, :2].ravel(), by_class[:, 2]])
    return mnist.images[rows], mnist.labels[rows]


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def frame(x, y=None, names=NAMES):
    table = pd.DataFrame(x.reshape(len(x), -1), columns=names)
    if y is not None:
        table.insert(0, "label", y)
    return table


def first(x, y):
    return np.column_stack([y, x.reshape(len(x), -1)])


def last(x, y):
    return np.roll(first(x, y), -1, axis=1)


def spaced(table, **options):
    return table.to_csv(sep=" ", index=False, header=False, **options)


def save_pictures(folder, x, y, suffix="png", convert=np.asarray):
    for index, (image, label) in enumerate(zip(x, y, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(convert(image)).save(folder / str(label) / f"{index:03}.{suffix}")


def assert_same(dataset, x, y, test_images=0):
    np.testing.assert_array_equal(dataset.images, x, strict=True)
    np.testing.assert_array_equal(dataset.labels, y, strict=True)
    assert dataset.is_test.tolist() == [False] * (len(x) - test_images) + [True] * test_images
    assert not any(Path(name).is_absolute() for name in dataset.origins.names)
    assert dataset.layout == "rows"


TABLES = {
    "kaggle": lambda x, y: frame(x, y).to_csv(index=False),
    "label first": lambda x, y: frame(x, y).to_csv(index=False, header=False),
    "label last": lambda x, y: pd.DataFrame(last(x, y)).to_csv(index=False, header=False),
    "openml": lambda x, y: frame(x).assign(**{"class": [f"'{n}'" for n in y]}).to_csv(index=False),
    "pandas index": lambda x, y: frame(x, y).to_csv(),
    "pandas numbered header": lambda x, y: pd.DataFrame(last(x, y)).to_csv(),
    "index without header": lambda x, y: frame(x, y).to_csv(header=False),
    "R write.csv": lambda x, y: frame(x, y).rename(str).to_csv(quoting=2),
    "R write.table": lambda x, y: frame(x, y).rename(str).to_csv(sep=" ", index_label=False),
    "decimal commas": lambda x, y: frame(x / 255, y).to_csv(sep=";", decimal=",", index=False),
    "sorted columns": lambda x, y: frame(x, y).sort_index(axis=1).to_csv(index=False),
    "more columns": lambda x, y: frame(x, y).assign(writer="Ada").reset_index().to_csv(),
    "tabs": lambda x, y: frame(x, y).to_csv(sep="\t", index=False),
    "aligned": lambda x, y: frame(x, y).to_string(index=False),
    "four decimals": lambda x, y: spaced(frame(x / 255, y), float_format="%.4f"),
    "exponents": lambda x, y: spaced(frame(x * 1.0, y * 1.0), float_format="%e"),
    "comma and space": lambda x, y: spaced(frame(x, y)).replace(" ", ", "),
    "trailing commas": lambda x, y: frame(x, y).to_csv(index=False).replace("\n", ",\n"),
    "windows": lambda x, y: (
        "\ufeffMy digits, 2024\r\n\r\n" + frame(x, y).to_csv(lineterminator="\r\n\r\n") + ",,,\r\n"
    ),
}
ARRAYS = {
    "X, y": lambda x, y: {"X": x.reshape(-1, 784) / 255, "y": y[:, None] * 1.0},
    "float32": lambda x, y: {"images": x[..., None] / np.float32(255), "labels": y.astype(str)},
    "mnist-original": lambda x, y: {"data": x.reshape(-1, 784).T, "label": y[None], "note": [1]},
    "images last": lambda x, y: {"X": x.transpose(1, 2, 0), "Y": np.eye(10)[y]},
}
SPLIT_ARRAYS = {
    "keras": lambda x, y: {
        "x_test": x[TRAIN:],
        "x_train": x[:TRAIN],
        "y_train": y[:TRAIN],
        "y_test": y[TRAIN:],
    },
    "label last": lambda x, y: {"train": last(x, y)[:TRAIN], "test": last(x, y)[TRAIN:]},
    "mnist_all": lambda x, y: {
        f"{name}{digit}": x[rows][y[rows] == digit].reshape(-1, 784)
        for digit in range(10)
        for name, rows in [("test", np.s_[TRAIN:]), ("train", np.s_[:TRAIN])]
    },
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", TABLES)
def test_tables(digits, tmp_path, form, pack):
    (tmp_path / "digits.csv").write_bytes(pack(TABLES[form](*digits).encode()))
    assert_same(load_dataset(tmp_path / "digits.csv"), *digits)


@pytest.mark.parametrize("suffix", ["mat", "npz"])
@pytest.mark.parametrize("form", ARRAYS | SPLIT_ARRAYS)
def test_arrays(digits, tmp_path, form, suffix):
    arrays, file = (ARRAYS | SPLIT_ARRAYS)[form](*digits), tmp_path / f"digits.{suffix}"
    if suffix == "mat":
        scipy.io.savemat(file, arrays, do_compression=True)
    else:
        np.savez_compressed(file, **arrays)
    assert_same(load_dataset(file), *digits, test_images=10 * (form in SPLIT_ARRAYS))


def test_sparse_matrix_and_npy_pair(digits, tmp_path):
    x, y = digits
    scipy.io.savemat(tmp_path / "a.mat", {"X": scipy.sparse.csc_array(x.reshape(-1, 784)), "y": y})
    np.save(tmp_path / "X.npy", x)
    np.save(tmp_path / "y.npy", y)
    assert_same(load_dataset(tmp_path / "a.mat"), x, y)
    assert_same(load_dataset(tmp_path / "X.npy"), x, y)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "pattern", ["{}-{}-idx{}-ubyte.gz", "{}-{}.idx{}-ubyte", "{}-{}-IDX{}-UBYTE", "emnist-{}-{}.gz"]
)
def test_idx(digits, tmp_path, pattern, pack):
    x, y = digits[0], np.where(digits[1] == 0, 10, digits[1])  # 10 is a class like any other
    stored = x.transpose(0, 2, 1) if "emnist" in pattern else x
    for part, rows in [("train", np.s_[:TRAIN]), ("t10k", np.s_[TRAIN:])]:
        (tmp_path / pattern.format(part, "images", 3)).write_bytes(pack(idx(stored[rows])))
        (tmp_path / pattern.format(part, "Labels", 1)).write_bytes(pack(idx(y[rows])))
    (tmp_path / "emnist-mapping.txt").write_text("1 65 97\n")
    dataset = load_dataset(tmp_path)
    assert_same(dataset, x, y, test_images=10)
    assert dataset.origins.of(TRAIN + 3) == (pattern.format("t10k", "images", 3), 3)
    assert_same(load_dataset(tmp_path / dataset.origins.names[1]), x[TRAIN:], y[TRAIN:])


@pytest.mark.parametrize("convert", [np.asarray, lambda x: x * np.uint16(257)])
@pytest.mark.parametrize("wrapper", ["", "mnist_png"])
def test_folders_with_a_test_part(digits, tmp_path, wrapper, convert):
    x, y = digits
    save_pictures(tmp_path / wrapper / "training", x[:TRAIN], y[:TRAIN], convert=convert)
    save_pictures(tmp_path / wrapper / "testing", x[TRAIN:], y[TRAIN:], "tif", convert)
    for junk in [".DS_Store", "training/3/Thumbs.db", "README", "notes.txt", "training.dvc"]:
        (tmp_path / wrapper / junk).write_text("junk")
    dataset = load_dataset(tmp_path)
    assert_same(dataset, x, y, test_images=10)
    assert dataset.origins.of(2) == (Path(wrapper, "training/1/002.png").as_posix(), 0)


def test_folders_take_any_class_names_and_resize_on_request(digits, tmp_path):
    save_pictures(tmp_path, digits[0][:3], ["test", "zwölf", "zwölf"], "bmp")
    Image.fromarray(digits[0][3]).convert("RGB").save(tmp_path / "zwölf/no suffix", "PNG")
    dataset = load_dataset(tmp_path, shape=[12, 16])
    assert dataset.images.shape == (4, 12, 16)
    assert dataset.labels.tolist() == ["test", "zwölf", "zwölf", "zwölf"]


def test_kaggle_folder_leaves_out_the_unlabelled_test_file_and_says_so(digits, tmp_path):
    x, y = digits
    frame(x, y).to_csv(tmp_path / "train.csv", index=False)
    frame(x[:5]).to_csv(tmp_path / "test.csv", index=False)
    (tmp_path / "sample_submission.csv").write_text("ImageId,Label\n1,0\n")
    reading = read_source(tmp_path, Hints(label_column="label"), True)
    assert_same(reading.dataset, x, y)
    assert reading.facts["left out"] == "test.csv (no labels)"
    assert reading.facts["size"] == "30 images of 28 x 28 pixels"
    assert not is_picture_folder(tmp_path)


@pytest.mark.parametrize("name", ["test.csv", "t10k-images-idx3-ubyte", "X.mat", "a.npy", "loose"])
def test_forms_without_labels(digits, tmp_path, name):
    x, _ = digits
    frame(x).to_csv(tmp_path / "test.csv", index=False)
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(idx(x))
    scipy.io.savemat(tmp_path / "X.mat", {"X": x.reshape(-1, 784)})
    np.save(tmp_path / "a.npy", x)
    save_pictures(tmp_path, x, ["loose"] * len(x))
    reading = read_source(tmp_path / name, Hints())
    assert not reading.labelled
    assert is_picture_folder(tmp_path / name) == (name == "loose")
    np.testing.assert_array_equal(reading.dataset.images, x)


@pytest.mark.parametrize("header", ["{}", "x\n{}", "My labels\nlabel\n{}"])
def test_label_file_beside_a_table(digits, tmp_path, header):
    x, y = digits
    frame(x).to_csv(tmp_path / "my_images.csv")
    (tmp_path / "my_labels.csv").write_text(header.format("\n".join(map(str, y))))
    assert_same(load_dataset(tmp_path), x, y)


def test_text_labels_stay_as_written(digits, tmp_path):
    names = np.array(["Ankle boot", "coat, long", "7"] * 10)
    frame(digits[0], names).to_csv(tmp_path / "a.csv", sep=";", index=False, header=False)
    assert_same(load_dataset(tmp_path / "a.csv"), digits[0], names)


def test_class_names_in_a_cell_array(digits, tmp_path):
    names = np.array(["één", "twee", "drie"] * 10)
    scipy.io.savemat(tmp_path / "a.mat", {"X": digits[0], "y": names.astype(object), "s": {"a": 1}})
    assert_same(load_dataset(tmp_path / "a.mat"), digits[0], names)


def test_label_column_is_found_after_a_long_run_of_zeros(mnist, tmp_path):
    rows = np.concatenate([np.flatnonzero(mnist.labels == digit)[:700] for digit in (0, 1)])
    np.savetxt(tmp_path / "a.csv", last(mnist.images[rows], mnist.labels[rows]), "%d", ",")
    assert_same(load_dataset(tmp_path / "a.csv"), mnist.images[rows], mnist.labels[rows])


def test_hints(digits, tmp_path, monkeypatch):
    x, y = digits[0][:, :, 4:24], digits[1]
    table = pd.DataFrame(x.transpose(0, 2, 1).reshape(len(x), -1) / 127.5 - 1).add_prefix("p")
    table.insert(7, "answer", y)
    table.to_csv(tmp_path / "a.csv", index=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    hints = {"shape": [28, 20], "orientation": "columns", "pixel_range": [-1, 1]}
    assert_same(load_dataset("~/a.csv", label_column="answer", **hints), x, y)


def test_pixels_are_bytes_only_where_that_is_exact(digits, tmp_path):
    x, y = digits
    np.savez(tmp_path / "binary.npz", X=x > 0, y=y)
    np.savez(tmp_path / "sixteen.npz", X=x // 15 % 17, y=y)
    assert_same(load_dataset(tmp_path / "binary.npz"), (x > 0) * np.uint8(255), y)
    expected = (x // 15 % 17 / 16).astype(np.float32)
    assert_same(load_dataset(tmp_path / "sixteen.npz", pixel_range=16), expected, y)


def test_reading_idx_imports_no_heavy_library():
    code = (
        "import sys; from digitlab.readers import load_dataset; load_dataset('data/raw/mnist')"
        "; print({'scipy', 'PIL', 'pandas', 'pydantic'} & set(sys.modules))"
    )
    environment = os.environ | {"PYTHONPATH": "src"}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment)
    assert output.strip() == b"set()"
