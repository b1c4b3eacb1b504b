"""docs/compiler.md: its scripts print what it says, and its edits add the operations."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from digitlab.core.files import PACKAGE
from digitlab.models.kernels.generate.loops import build_loop
from digitlab.models.kernels.schedule.instructions import Apply, Load, LoadConstant, StoreCell
from digitlab.models.kernels.trace.arrays import OPERATIONS, TracedArray

PAGE = (Path(__file__).parents[2] / "docs/compiler.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


def promised(script):
    return script.rpartition("  # ")[2]


def test_the_formula_goes_through_the_stages_as_shown(monkeypatch, capsys):
    monkeypatch.setenv("DIGITLAB_DEBUG", "1")
    script = blocks("python")[0]
    exec(script, {})
    printed = capsys.readouterr()
    assert printed.out == promised(script)
    assert printed.err == "step, compiled\n" + "".join(blocks("text"))

    update = LoadConstant(0), Load(0, "cell"), Apply("multiply", (0, 1)), StoreCell(0, 2)
    assert blocks("llvm")[0].strip() in build_loop(update, 1, False, 0).text


def test_the_operations_that_it_lists_compile():
    table = PAGE.partition("| Functions |")[2].partition("| In place |")[0]
    names = re.findall(r"`(?:np\.)?([a-z][\w.]+)`", table)
    assert len(names) > 40
    for name in names:
        assert hasattr(TracedArray, name) or eval(f"np.{name}", {"np": np}) in OPERATIONS, name


def test_its_edits_add_two_operations(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "src/digitlab")
    for diff in blocks("diff"):
        name, *lines = diff.splitlines()
        file = tmp_path / name.removeprefix("--- ")
        old = "".join(f"{line[1:]}\n" for line in lines if line[0] == " ")
        new = "".join(f"{line[1:]}\n" for line in lines)
        source = file.read_text()
        assert source.count(old) == 1, name
        file.write_text(source if new in source else source.replace(old, new))
    script = blocks("python")[1]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == promised(script)
