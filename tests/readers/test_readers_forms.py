"""Datasets as they are published give the same Dataset as MNIST itself."""

import bz2
import io
import shutil
import struct
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
from PIL import Image
from sklearn.datasets import dump_svmlight_file
from test_readers import (
    NAMES,
    TRAIN,
    assert_same,
    first,
    frame,
    idx,
    last,
    save_pictures,
    some_digits,
)

from digitlab.core.errors import DigitlabError
from digitlab.readers import load_dataset

SPLITS = {"train": np.s_[:TRAIN], "test": np.s_[TRAIN:]}
SCIPYS_FILES = Path(scipy.io.__file__).parent / "matlab/tests/data"


@pytest.fixture(scope="module")
def digits(mnist):
    return some_digits(mnist)


def flat(x):
    return x.reshape(len(x), -1)


def text(file, table):
    np.savetxt(file, table, "%g", ",")


def png(image):
    Image.fromarray(image).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def big_endian_mat(file, x, y):
    def element(kind, data):
        return struct.pack(">II", kind, len(data)) + data + bytes(-len(data) % 8)

    def matrix(name, values):
        head = element(6, struct.pack(">II", 6, 0)) + element(5, struct.pack(">2i", *values.shape))
        return element(14, head + element(1, name) + element(9, values.astype(">f8").tobytes("F")))

    header = b"MATLAB 5.0 MAT-file".ljust(124) + b"\1\0MI"
    file.write_bytes(header + matrix(b"X", flat(x)) + matrix(b"y", y[:, None]))


def workspace(file, x, y):
    """With a sparse logical, and a function handle that MATLAB itself saved."""
    mask = scipy.sparse.eye_array(100_000, dtype=bool, format="csc")
    scipy.io.savemat(file, {"X": flat(x), "y": y, "mask": mask, "options": {"data": 1, "y": 2}})
    file.write_bytes(file.read_bytes() + (SCIPYS_FILES / "parabola.mat").read_bytes()[128:])


def mat_73(file, x, y):
    with h5py.File(file, "w", userblock_size=512) as root:
        root["X"], root["y"] = x.transpose(1, 2, 0).T, y[None] + ord("0")
        root["X"].attrs["MATLAB_class"] = np.bytes_("uint8")
        root["y"].attrs["MATLAB_class"] = np.bytes_("char")
    file.write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + file.read_bytes()[128:])


def arff(file, x, y):
    header = ["% MNIST", "@RELATION digits", *(f"@ATTRIBUTE '{name}' real" for name in NAMES)]
    header += ["@ATTRIBUTE class {0,1,2,3,4,5,6,7,8,9}", "", "@DATA", "% the rows"]
    np.savetxt(file, last(x, y), "%d", ",", header="\n".join(header), comments="", footer="%")


def libsvm(file, x, y):
    dump_svmlight_file(flat(x) * 1.0, y, content := io.BytesIO(), zero_based=False, comment="a")
    file.write_bytes(bz2.compress(content.getvalue()))


def one_hot_with_names(file, x, y):
    frame(x).join(pd.get_dummies(y, prefix="digit", dtype=int)).to_csv(file)


FILES = {
    "one-hot last.data": lambda f, x, y: text(f, np.hstack([flat(x), np.eye(10)[y]])),
    "one-hot first.csv": lambda f, x, y: text(f, np.hstack([np.eye(10)[y], flat(x) / 255])),
    "one-hot with names.csv": one_hot_with_names,
    "one-hot.npy": lambda f, x, y: np.save(f, np.hstack([flat(x), np.eye(10)[y]])),
    "in columns.csv": lambda f, x, y: text(f, first(x, y).T),
    "in columns.npy": lambda f, x, y: np.save(f, last(x, y).T),
    "patterns.npz": lambda f, x, y: np.savez(f, patterns=flat(x).T, labels=2 * np.eye(10)[y].T - 1),
    "cells.mat": lambda f, x, y: scipy.io.savemat(f, {"X": pd.Series(list(x)).to_numpy(), "y": y}),
    "big-endian.mat": big_endian_mat,
    "workspace.mat": workspace,
    "version 7.3.mat": mat_73,
    "openml.arff": arff,
    "libsvm.bz2": libsvm,
    "columns.parquet": lambda f, x, y: frame(x, pd.Categorical(y.astype(str))).to_parquet(f),
    "lists.parquet": lambda f, x, y: pq.write_table(pa.table({"image": x.tolist(), "label": y}), f),
}


@pytest.mark.parametrize("name", FILES)
def test_files(digits, tmp_path, name):
    FILES[name](tmp_path / name, *digits)
    assert_same(load_dataset(tmp_path), *digits)


def emnist_structs(folder, x, y):
    parts = {
        split: {"images": flat(x[rows].swapaxes(1, 2)), "labels": y[rows], "writers": 7 * y[rows]}
        for split, rows in SPLITS.items()
    }
    dataset = parts | {"mapping": np.ones((10, 2))}
    scipy.io.savemat(folder / "emnist-digits.mat", {"dataset": dataset}, do_compression=True)


def hdf5_groups(folder, x, y):
    with h5py.File(folder / "usps.h5", "w") as root:
        for split, rows in SPLITS.items():
            root[f"{split}/data"], root[f"{split}/target"] = flat(x[rows]) / 255, y[rows]


def hugging_face(folder, x, y):
    (folder / "mnist").mkdir()
    shards = {
        "train-0-of-2": np.s_[:9],
        "train-1-of-2": np.s_[9:TRAIN],
        "test-0-of-1": np.s_[TRAIN:],
    }
    for name, rows in shards.items():
        pictures = [{"bytes": png(image), "path": None} for image in x[rows]]
        table = pa.table({"image": pictures, "label": y[rows]})
        pq.write_table(table, folder / f"mnist/{name}.parquet")


def torchvision(folder, x, y):
    (raw := folder / "MNIST/raw").mkdir(parents=True)
    for split, rows in zip(["train", "t10k"], SPLITS.values(), strict=True):
        (raw / f"{split}-images-idx3-ubyte").write_bytes(idx(x[rows]))
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(idx(y[rows]))


def tra_and_tes(folder, x, y):
    text(folder / "digits.tra", last(x, y)[:TRAIN])
    text(folder / "digits.tes", last(x, y)[TRAIN:])


def kmnist(folder, x, y):
    for split, rows in SPLITS.items():
        np.savez(folder / f"kmnist-{split}-imgs.npz", x[rows])
        np.savez(folder / f"kmnist-{split}-labels.npz", y[rows])


def classes_in_columns(folder, x, y):
    by_class = {
        f"{split}{digit}": flat(x[rows][y[rows] == digit]).T
        for split, rows in SPLITS.items()
        for digit in range(10)
    }
    scipy.io.savemat(folder / "digits.mat", by_class)


def splits_within_classes(folder, x, y):
    for split, rows in zip(["training", "test"], SPLITS.values(), strict=True):
        save_pictures(folder, x[rows], [f"{digit}/{split}" for digit in y[rows]])


def one_table_of_paths(folder, x, y):
    paths = []
    for split, rows in SPLITS.items():
        save_pictures(folder, x[rows], [split] * len(y[rows]))
        paths += [f"C:\\data\\{split}\\{index:03}.png" for index in range(len(y[rows]))]
    table = pd.DataFrame({"writer": "Ada", "file": paths, "digit": y})
    table[::-1].to_csv(folder / "labels.csv", sep=";")


def a_table_for_each_split(folder, x, y):
    save_pictures(folder, x, ["images"] * len(x))
    table = pd.DataFrame({"id": [f"{index:03}" for index in range(len(x))], "answer": y})
    for split, rows in SPLITS.items():
        table[rows].to_csv(folder / f"{split}.csv", index=False, header=False)


FOLDERS = [emnist_structs, hdf5_groups, hugging_face, torchvision, tra_and_tes, kmnist]
FOLDERS += [classes_in_columns, splits_within_classes, one_table_of_paths, a_table_for_each_split]


@pytest.mark.parametrize("write", FOLDERS)
def test_folders_with_a_test_part_and_stray_notes(digits, tmp_path, write):
    write(tmp_path, *digits)
    for name in ("notes.txt", "NOTES", "notes.docx", "writers.csv", "digits.names"):
        (tmp_path / name).write_bytes("Café, 12 May 2024\n".encode("latin-1"))
    assert_same(load_dataset(tmp_path), *digits, test_images=10)


@pytest.mark.parametrize("packing", ["zip", "tar", "gztar", "bztar"])
@pytest.mark.parametrize("write", [torchvision, one_table_of_paths, hdf5_groups])
def test_archives_are_read_in_place(digits, tmp_path, write, packing):
    (tmp_path / "digits/__MACOSX").mkdir(parents=True)
    (tmp_path / "digits/__MACOSX/a.png").write_text("junk")
    write(tmp_path / "digits", *digits)
    archive = shutil.make_archive(tmp_path / "packed", packing, tmp_path / "digits")
    shutil.rmtree(tmp_path / "digits")
    assert_same(load_dataset(archive), *digits, test_images=10)
    assert list(tmp_path.iterdir()) == [Path(archive)]


def test_a_path_into_an_archive_chooses_one_of_its_datasets(digits, tmp_path):
    x, y = digits
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name, rows in {"few": np.s_[:10], "many": np.s_[:]}.items():
            archive.writestr(f"idx/{name}-images.gz", idx(x[rows]))
            archive.writestr(f"idx/{name}-labels.gz", idx(y[rows]))
    with pytest.raises(DigitlabError, match=r"idx/few-images\.gz, idx/many-images\.gz\. Give"):
        load_dataset(tmp_path / "all.zip")
    assert_same(load_dataset(tmp_path / "all.zip/idx/many-images.gz"), x, y)


def test_pixels_by_examples_by_digits(digits, tmp_path):
    x, y = digits[0][:TRAIN], digits[1][:TRAIN]
    np.savez(tmp_path / "a.npz", data=x.reshape(10, 2, 784).T)
    assert_same(load_dataset(tmp_path / "a.npz"), x, y)


@pytest.mark.parametrize(
    ("name", "module"), [("version 7.3.mat", "h5py"), ("lists.parquet", "pyarrow")]
)
def test_a_missing_extra_is_named(digits, tmp_path, monkeypatch, name, module):
    FILES[name](tmp_path / name, *digits)
    (tmp_path / f"{module}.py").write_text("raise ImportError")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    with pytest.raises(DigitlabError, match=rf"{name}: .* extra.* pip install '\.\[formats\]'$"):
        load_dataset(tmp_path / name)
