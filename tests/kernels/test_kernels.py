"""Compiled code against the NumPy that defines it."""

import os
import platform
import shutil
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import arm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from digitlab import DigitlabError
from digitlab.core.files import PACKAGE
from digitlab.models.kernels import team, vocabulary
from digitlab.models.kernels.pixels import Pixels
from digitlab.models.kernels.vocabulary import in_turn, matrix, neighbours, row_by_row, uniform

sizes = st.sampled_from([1, 2, 5, 15, 16, 17, 47, 63, 64, 65, 100, 129, 200])
seeds = st.integers(0, 1000)


@contextmanager
def on_threads(count):
    with (
        mock.patch.multiple(team, WORTH_WAKING=1e-9, WORTH_WAITING=1e-9),
        mock.patch.dict(os.environ, DIGITLAB_WORKERS=str(count)),
    ):
        yield


def check(work, **tolerance):
    """`work()` gives what its NumPy gives, and the same bits on one thread and on three."""
    with mock.patch.object(vocabulary, "COMPILED", False):
        expected = work()
    runs = []
    for count in (1, 3):
        with on_threads(count):
            runs.append([np.array(each) for each in work()])
    for alone, together, wanted in zip(*runs, expected, strict=True):
        np.testing.assert_allclose(alone, wanted, **{"rtol": 1e-4, "atol": 1e-4} | tolerance)
        assert alone.shape == wanted.shape and alone.tobytes() == together.tobytes()


def drawn(seed, *shape, lit=1.0):
    random = np.random.default_rng([seed, *shape])
    return np.float32(random.normal(size=shape) * (random.random(shape) < lit))


@settings(max_examples=60)
@given(sizes, sizes, sizes, st.sampled_from([0.1, 1.0]), st.sampled_from([0.0, 0.1]), seeds)
def test_products_and_updates(batch, inputs, units, lit, decay, seed):
    rows = 2 * batch + seed % batch

    def work():
        W, b = matrix(drawn(seed, inputs, units) / inputs), matrix(drawn(seed, 1, units))

        def step(x, d, rate):
            z, back = x @ W + b, d @ W.T
            W[:] = (1 - rate * decay) * W - rate * (x.T @ d)
            b[:] -= rate * d.sum(axis=0)
            return z, back

        given = drawn(seed, rows, inputs, lit=lit), drawn(seed + 1, rows, units)
        return *in_turn(step, batch)(*given, numbers=[[0.01, 0.02, 0.03]]), W, b

    check(work)


@given(sizes, sizes, sizes, st.sampled_from([1, 255]), st.sampled_from([-np.inf, 0, 0.4]), seeds)
def test_pixels_as_an_input_and_as_a_design(rows, columns, outputs, full, threshold, seed):
    random = np.random.default_rng(seed)
    stored = np.uint8(random.integers(256, size=(rows, columns)) * (drawn(seed, rows, columns) > 1))
    chosen = random.integers(rows, size=rows)
    pixels = Pixels(stored if full > 1 else np.float32(stored / 255), chosen, full, threshold)

    def work():
        X, W = vocabulary.design(pixels), matrix(drawn(seed, columns, outputs))
        both = in_turn(lambda w, e: (w @ X.T, e @ X, X.T @ e.T), outputs)
        return (
            *both(drawn(seed, outputs, 1 + columns), drawn(seed, outputs, rows)),
            *row_by_row(lambda x: (x @ W, x), 12)(pixels),
        )

    check(work)


@given(sizes, sizes, seeds)
def test_sums_slices_stacks_and_broadcasts(rows, columns, seed):
    def function(x):
        a, b, c = np.hsplit(x, 3)
        scaled = (a - a.max(axis=1, keepdims=True)) * np.arange(columns) / (1 + (b * b).sum())
        return np.hstack([c, scaled, b.mean(axis=1, keepdims=True)]), a.T + 1, c.mean(axis=0) + b

    check(lambda: in_turn(function, rows)(drawn(seed, rows, 3 * columns)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (np.exp(x), np.tanh(x), np.expm1(x / 10), 0.9**x, x**3, np.square(x)),
        lambda x: (np.log(abs(x)), np.log1p(abs(x)), np.logaddexp(0, x), np.sqrt(abs(x)), 1 / x),
        lambda x: (np.floor(x), np.sign(x), np.clip(x, -1, 2), np.where((x >= 1) & (x < 3), x, 7)),
        lambda x: (x**2.0, x**-1, x.clip(None, 1).copy(), (x > 1) + (x > 0), (x > 1) | (x < 0)),
        lambda x: (x.max(axis=-1, keepdims=True), np.mean(x > 0, -1, keepdims=True).astype(float)),
        lambda x: (x <= 0, x == 0, x != 0, np.zeros_like(x), np.ones_like(x) * 2, -x),
    ],
)
def test_elementwise_functions(function):
    x = np.r_[drawn(0, 50, 70) * np.float32(np.geomspace(1e-4, 10, 70)), np.zeros((1, 70), "f4")]
    with np.errstate(divide="ignore"):
        check(lambda: [1.0 * each for each in row_by_row(function, 20)(x)], rtol=3e-6, atol=3e-7)


@given(sizes, sizes.filter(lambda n: n > 1), sizes, seeds)
def test_neighbours_stay_inside_their_row(rows, columns, wanted, seed):
    places = np.floor(drawn(seed, rows, wanted) * columns)
    places[0, 0] = np.nan
    pick = lambda x, at: tuple(neighbours(x, at))  # noqa: E731
    check(lambda: row_by_row(pick, 7)(drawn(seed, rows, columns), places), rtol=0, atol=0)


def test_uniform_numbers_are_numpys_and_new_in_each_step():
    def work():
        return [in_turn(lambda t: uniform((50, 70), 3, t), 1)(numbers=[np.arange(1, 41)])]

    check(work, rtol=0, atol=0)
    draws = work()[0].reshape(40, -1)
    assert np.histogram(draws, 10, (0, 1))[0] == pytest.approx(draws.size / 10, rel=0.04)
    assert np.abs(np.corrcoef(draws) - np.eye(40)).max() < 0.08


@given(st.integers(1, 20), st.integers(1, 40), seeds)
def test_orthonormal(count, length, seed):
    check(lambda: [vocabulary.orthonormal(drawn(seed, count, length))])


def test_a_product_reads_a_matrix_as_it_was_when_written():
    def work():
        A = matrix(drawn(0, 70, 70) / 9)

        def step():
            before, copy = A @ A.T, A + 0.0
            A[:] = A @ A + A.T
            return before, copy, 2 * A

        return in_turn(step, 1)()

    check(work)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (
            lambda x: print(np.linalg.norm(x)),
            r"print\(np.linalg.norm\(x\)\).*\n.*np.linalg.norm is not",
        ),
        (lambda x: print(x), r"test_kernels.py, line \d+\n.*print\(x\).*\n.*no values"),
        (lambda x: x if x > 0 else 0, "no values that Python could print or test"),
        (lambda x: (np.minimum(x, 0, out=x), x + 1), "changed in place under another name"),
        (lambda x: x.sum(axis=-1), "keepdims=True"),
        (lambda x: x.ravel(), r"\.ravel is not among"),
        (lambda x: x.reshape(-1), "only to join whole rows"),
        (lambda x: x.reshape(4, 3), "only to join whole rows"),
        (lambda x: x @ x, r"\(3, 4\) cannot be multiplied by one of \(3, 4\)"),
        (lambda x: x * (np.random.default_rng().random(x.shape) > 0.5), "recorded once"),
    ],
)
def test_what_does_not_compile_is_told_in_a_few_lines(function, cause):
    with pytest.raises(DigitlabError, match=cause) as caught:
        in_turn(function, 3)(np.ones((3, 4)))
    assert "NUMBA_DISABLE_JIT=1" in str(caught.value) and str(caught.value).count("\n") < 4


def test_rows_beyond_an_array_are_not_read():
    found = row_by_row(lambda x: x, 4)(Pixels(np.eye(3, dtype="f4"), np.array([-(10**12), 10**12])))
    assert found.tolist() == [[1, 0, 0], [0, 0, 1]]


def test_the_callers_denormals_survive():
    in_turn(lambda x: x + 1, 1)(np.ones((1, 1)))
    assert np.float32(1e-30) * np.float32(1e-10) > 0


FIT = """
import hashlib, sys, numpy as np, digitlab
random = np.random.default_rng(0)
X, y = np.uint8(random.integers(256, size=(90, 9, 9)) * (random.random((90, 9, 9)) < 0.2)), np.arange(90) % 3
models = [digitlab.MLP(hidden=(70,), epochs=2, batch_size=32, deskew=True, elastic=0.5, dropout=0.1)]
if "all" in sys.argv:
    models += [digitlab.MLP(optimizer="sgd", batch_size=1, epochs=1), digitlab.OneVsAll(), digitlab.RNN(hidden=5, epochs=1)]
    models += [digitlab.CNN(channels=(20,), convolutions=2, kernel=3, padding=True, batch_size=45, epochs=1)]
print(hashlib.sha256(b"".join(w.tobytes() for m in models for w in m.fit(X, y).weights_)).hexdigest())
"""  # noqa: E501


def weights_with(*arguments, python=(sys.executable,), before="", **variables):
    command = [*python, "-c", before + FIT, *arguments]
    return subprocess.check_output(command, env=os.environ | variables, text=True)


@pytest.mark.parametrize("wide", [False, True])
def test_the_code_for_avx2_and_for_avx512_gives_the_same_bits_on_this_cpu(wide, tmp_path):
    """LLVM makes up for the instructions that this CPU lacks."""
    force = "from digitlab.models.kernels import native\n"
    force += f"native.has_avx512, digest = lambda: {wide}, native.digest\n"
    force += f"native.digest = lambda *parts: digest(*parts, '{wide}')\n"
    assert weights_with("all", before=force) == weights_with("all")


@pytest.mark.slow
def test_the_real_arm_wheels_give_the_same_bits(tmp_path):
    if not shutil.which("qemu-aarch64") or platform.freedesktop_os_release()["ID"] != "debian":
        pytest.skip("this needs Debian, with its package qemu-user")
    python, wheels = arm.install(tmp_path)
    on_arm = "import platform\nassert platform.machine() == 'aarch64'\n"
    path = f"{wheels}:{PACKAGE.parent}"
    assert weights_with("all", python=python, before=on_arm, PYTHONPATH=path) == weights_with("all")


def test_a_damaged_or_unusable_cache_only_costs_time(tmp_path):
    expected, kernels = weights_with(DIGITLAB_CACHE=str(tmp_path)), tmp_path / "kernels"
    for index, file in enumerate(list(kernels.iterdir())):
        content = file.read_bytes()
        file.write_bytes(content[:-99] if index % 2 else content[:99] + bytes(len(content) - 99))
    stale = [
        kernels / name for name in ("0123456789abcdef0123-0.68.1", ".partial-000000-1-x", "mine")
    ]
    for folder in stale:
        folder.mkdir()
        os.utime(folder, (0, 0))
    assert weights_with(DIGITLAB_CACHE=str(tmp_path)) == expected
    assert [folder.exists() for folder in stale] == [False, False, True]
    assert weights_with(DIGITLAB_CACHE=str(file / "under a file")) == expected
