"""The same bits on every CPU, and a cache of machine code that is safe to share."""

import os
import platform
import shutil
import subprocess
import sys

import arm
import pytest

from digitlab.core.files import PACKAGE
from digitlab.models.kernels.generate import native
from digitlab.models.kernels.generate.runner import build_runner

FIT = """
import hashlib, sys, numpy as np, digitlab
random = np.random.default_rng(0)
X, y = np.uint8(random.integers(256, size=(90, 9, 9)) * (random.random((90, 9, 9)) < 0.2)), np.arange(90) % 3
models = [digitlab.MLP(hidden=(70,), epochs=2, batch_size=32, deskew=True, elastic=0.5, dropout=0.1)]
if "all" in sys.argv:
    models += [digitlab.MLP(optimizer="sgd", batch_size=1, epochs=1), digitlab.OneVsAll(), digitlab.RNN(hidden=5, epochs=1)]
    models += [digitlab.CNN(channels=(20,), convolutions=2, kernel=3, padding=True, batch_size=45, epochs=1)]
    models += [digitlab.CNN(channels=(3,), kernel=3, batch_norm=True, activation="gelu", epochs=1)]
    from digitlab.models.kernels.vocabulary import erf, row_by_row
    functions = np.exp, np.expm1, np.log, np.log1p, np.tanh, erf, lambda x: x**x, lambda x: x / 41
    values = row_by_row(lambda x: tuple(f(x) for f in functions), 9)(random.random((9, 999)) * 20)
    print(hashlib.sha256(np.array(values)).hexdigest())
print(hashlib.sha256(b"".join(w.tobytes() for m in models for w in m.fit(X, y).weights_)).hexdigest())
"""  # noqa: E501


def weights_with(*arguments, python=(sys.executable,), before="", **variables):
    command = [*python, "-c", before + FIT, *arguments]
    return subprocess.check_output(command, env=os.environ | variables, text=True)


@pytest.mark.cold
@pytest.mark.parametrize("wide", [False, True])
def test_the_code_for_avx2_and_for_avx512_gives_the_same_bits_on_this_cpu(wide, tmp_path):
    """LLVM makes up for the instructions that this CPU lacks."""
    force = "from digitlab.models.kernels.generate import native\n"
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


@pytest.mark.cold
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


@pytest.mark.parametrize(
    ("process", "instructions"),
    [
        ("x86_64-pc-windows-msvc", "llvm.x86."),
        ("arm64-apple-darwin24.0.0", "llvm.aarch64."),
        ("aarch64-unknown-linux-gnu", "llvm.aarch64."),
    ],
)
def test_the_runner_is_written_for_the_process_and_not_the_machine(
    process, instructions, monkeypatch
):
    """Windows on ARM reports ARM64 even to an x86 Python that it emulates."""
    monkeypatch.setattr(platform, "machine", lambda: "ARM64")
    monkeypatch.setattr(native._llvm(), "get_process_triple", lambda: process)
    assert instructions in build_runner().text


def test_another_interpreter_gets_kernels_of_its_own(monkeypatch):
    ours = native._environment()
    monkeypatch.setattr(sys.implementation, "cache_tag", "cpython-399")
    assert native._environment.__wrapped__() != ours


def test_another_object_layout_gets_kernels_of_its_own(monkeypatch):
    class FreeThreaded:
        __slots__ = "lock", "owner"

    ours = native._environment()
    monkeypatch.setattr(native, "object", FreeThreaded, raising=False)
    assert native._environment.__wrapped__() != ours
