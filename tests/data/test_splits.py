"""Subsets and splits."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsClassifier

from digitlab import Dataset, DigitlabError
from digitlab.data.dataset import Origins
from digitlab.data.splits import SplitSettings, split
from digitlab.data.subset import Subset, SubsetSettings, write_subset

class_sizes = st.lists(st.integers(20, 90), min_size=2, max_size=5)
seeds = st.integers(0, 1000)


def dataset(sizes):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = np.arange(len(labels))
    origins = Origins(("made up",), 0 * rows, rows)
    return Dataset(rows.reshape(-1, 1, 1).astype(np.float32), labels, rows % 4 == 0, origins)


@given(class_sizes, st.integers(2, 10), seeds)
def test_k_folds_score_each_row_once_and_keep_the_classes_shares(sizes, folds, seed):
    data = dataset(sizes)
    made = split(data, SplitSettings("kfold", folds=folds, repeats=2), seed)
    scored = [made.scored(fold) for fold in range(2 * folds)]
    assert (np.bincount(np.concatenate(scored)) == 2).all()
    assert not np.array_equal(scored[0], scored[folds])
    for fold, rows in enumerate(scored):
        assert sorted([*rows, *made.fitted(fold)]) == list(range(len(data)))
        assert np.abs(np.bincount(data.labels[rows]) - np.divide(sizes, folds)).max() < 1


@given(class_sizes, st.integers(5, 90), seeds)
def test_a_holdout_takes_the_floor_of_each_class(sizes, percent, seed):
    data = dataset(sizes)
    rows = split(data, SplitSettings("holdout", holdout=percent / 100), seed).scored(0)
    assert np.bincount(data.labels[rows]).tolist() == [size * percent // 100 for size in sizes]


@given(class_sizes, st.sampled_from(["holdout", "kfold", "official"]), seeds)
def test_validation_never_touches_the_test_rows(sizes, method, seed):
    data, settings = dataset(sizes), SplitSettings(method, folds=3)
    test = split(data, replace(settings, method=method.replace("kfold", "holdout")), seed).scored(0)
    tuning = split(data, replace(settings, validation=True, repeats=2), seed)
    assert tuning.scored_on == "validation"
    assert not tuning.roles[:, test].any()


@given(class_sizes, seeds)
def test_smaller_training_sets_nest_and_share_their_test_rows(sizes, seed):
    small, large = (split(dataset(sizes), SplitSettings(train_size=n), seed) for n in (10, 25))
    assert (len(small.fitted(0)), len(large.fitted(0))) == (10, 25)
    assert set(small.fitted(0)) < set(large.fitted(0))
    assert small.fingerprint == large.fingerprint
    assert small.fingerprint != split(dataset(sizes), SplitSettings(), seed + 1).fingerprint


def test_sample_order():
    data = dataset([30, 30])
    file, by_class, shuffled = (
        split(data, SplitSettings(order=order), 0).fitted(0)
        for order in ("file", "by_class", "shuffled")
    )
    assert file.tolist() == sorted(by_class) == sorted(shuffled) != shuffled.tolist()
    assert data.labels[by_class].tolist() == [0] * 21 + [1] * 21


def test_study_bs_subset_and_holdout(mnist, tmp_path):
    assert write_subset(mnist, SubsetSettings([3, 8], binarize=True), 0, tmp_path) == 13966
    subset = Subset.open(tmp_path)
    held = split(subset.data, SplitSettings(holdout=0.1), 0).scored(0)
    assert np.bincount(subset.targets[held]).tolist() == [714, 682]
    assert subset.classes[subset.positive] == 8
    assert (subset.seen(held) == (subset.data.images[held] > 0)).all()
    assert subset.data.origins.of(-1) == ("t10k-images-idx3-ubyte.gz", 9996)


def test_a_threshold_that_would_erase_dark_ink_is_refused(mnist, tmp_path):
    on_white = replace(mnist, images=~mnist.images)
    with pytest.raises(DigitlabError, match=r"threshold: .* Try 0\.5"):
        write_subset(on_white, SubsetSettings([3, 8], binarize=True), 0, tmp_path)
    assert write_subset(on_white, SubsetSettings([3, 8], binarize=True, threshold=0.5), 0, tmp_path)


def test_a_cap_keeps_the_classes_shares(tmp_path):
    write_subset(dataset([80, 20, 50]), SubsetSettings([1, 0], max_rows=10), 0, tmp_path)
    subset = Subset.open(tmp_path)
    assert (np.bincount(subset.targets).tolist(), subset.positive) == ([8, 2], 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (SplitSettings("kfold", folds=6), "folds: .* class 1 has 5"),
        (SplitSettings(holdout=0.1), "holdout: 0.1 of the 5 distinct images of class 1"),
        (SplitSettings("official"), "method: this data has no official"),
    ],
)
def test_impossible_splits_name_their_key(settings, message):
    data = dataset([50, 5])
    with pytest.raises(DigitlabError, match=message):
        split(replace(data, is_test=np.zeros(55, bool)), settings, 0)


def with_copies(sizes, seed):
    """Each row shows one of a third as many images, so copies cross classes and the test part."""
    data = dataset(sizes)
    picked = np.random.default_rng(seed).integers(len(data) // 3, size=len(data))
    return replace(data, images=data.images[picked], is_test=np.arange(len(data)) % 20 == 0)


@given(
    st.lists(st.integers(150, 200), min_size=2, max_size=3),
    st.sampled_from([("holdout", False), ("kfold", False), ("kfold", True), ("official", True)]),
    seeds,
)
def test_copies_stay_on_one_side(sizes, how, seed):
    data, (method, validation) = with_copies(sizes, seed), how
    made = split(data, SplitSettings(method, folds=3, repeats=2, validation=validation), seed)
    shown = data.images.ravel()
    for fold in range(len(made)):
        sides = made.fitted(fold), made.scored(fold), np.flatnonzero(made.roles[fold] == 0)
        assert sum(len(set(shown[rows])) for rows in sides) == len(set(shown))
    assert made.copies == len(shown) - len(set(shown))
    assert made.copies_across == np.isin(shown[data.is_test], shown[~data.is_test]).sum()


def test_recalling_copies_earns_nothing(mnist):
    """Three versions of each image, which are the same once binarized, with a random label."""
    labels = np.tile(np.random.default_rng(0).integers(2, size=300), 3)
    images = np.concatenate([(mnist.images[:300] > 0) * np.uint8(ink) for ink in (100, 200, 255)])
    data = replace(dataset([450, 450]), images=images, labels=labels)
    made, seen = split(data, SplitSettings(), 0, threshold=0.0), images.reshape(900, -1) > 0
    nearest = KNeighborsClassifier(1).fit(seen[made.fitted(0)], labels[made.fitted(0)])
    assert nearest.score(seen[made.scored(0)], labels[made.scored(0)]) < 0.65
    assert (made.copies, split(data, SplitSettings(), 0).copies) == (600, 0)


def test_an_official_split_is_kept_whatever_it_shares():
    data = with_copies([150, 150], 0)
    made = split(data, SplitSettings("official"), 0)
    assert made.copies_across > 0
    assert np.array_equal(made.scored(0), np.flatnonzero(data.is_test))
    assert np.array_equal(made.usable(), made.fitted(0)) and len(made.usable()) == 285


@given(class_sizes, st.sampled_from(["holdout", "kfold"]), seeds)
def test_validation_seals_the_holdout_and_the_official_test_part(sizes, method, seed):
    data = dataset(sizes)
    tuning = split(data, SplitSettings(method, folds=3, validation=True), seed)
    final = [split(data, SplitSettings(each), seed) for each in ("holdout", "official")]
    free = set(range(len(data))) - {*final[0].scored(0), *final[1].scored(0)}
    assert set(np.flatnonzero(tuning.roles.any(axis=0))) == set(tuning.usable()) == free
    assert (final[0].sealed, len(final[0].usable())) == (None, len(data))
    same, other = (split(data, SplitSettings(validation=True), seed + n) for n in (0, 1))
    assert tuning.sealed == same.sealed != other.sealed


def test_the_shipped_tasks_keep_their_rows(mnist, tmp_path):
    write_subset(mnist, SubsetSettings([3, 8], binarize=True), 0, tmp_path)
    made = split(Subset.open(tmp_path).data, SplitSettings("kfold"), 0, threshold=0.0)
    assert made.fingerprint == "5a2d0cd42f8633dcad35"
