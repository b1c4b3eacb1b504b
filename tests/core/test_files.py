"""Files: the same bytes on every system, nothing left behind, and YAML as DVC reads it."""

import ast
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from dvc.utils.serialize import ParseError
from dvc.utils.serialize import parse_yaml as dvc_parse
from hypothesis import example, given, settings
from hypothesis import strategies as st

from digitlab import DigitlabError
from digitlab.core.files import new_folder, write_arrays, write_text
from digitlab.project.pipeline.yaml_parser import parse_yaml

ROOT = Path(__file__).parents[2]


def test_arrays_get_the_same_bytes_on_windows(tmp_path, monkeypatch):
    for platform in ("linux", "win32"):
        monkeypatch.setattr(sys, "platform", platform)
        write_arrays(tmp_path / platform, {"a": np.arange(3)})
    assert (tmp_path / "linux").read_bytes() == (tmp_path / "win32").read_bytes()


def test_no_text_is_read_or_written_in_the_locales_encoding():
    calls = [
        (f"{file.name}:{node.lineno}", node)
        for file in [*(ROOT / "src").rglob("*.py"), *(ROOT / "stages").glob("*.py")]
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "").endswith("_text")
    ]
    needed = {"read_text": 1, "write_text": 2}  # the arguments up to the encoding
    assert calls
    assert not [
        place
        for place, call in calls
        if len(call.args) < needed.get(call.func.attr, 0)
        and "encoding" not in [keyword.arg for keyword in call.keywords]
    ]


def test_a_killed_writers_folder_is_cleared_and_a_live_ones_is_not(tmp_path):
    script = (
        "import pathlib, sys, time\nfrom digitlab.core.files import new_folder\n"
        "with new_folder(pathlib.Path(sys.argv[1])): print(flush=True), time.sleep(60)"
    )
    (tmp_path / ".partial-notes").mkdir()
    command = [sys.executable, "-c", script, tmp_path / "model"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write_text(tmp_path / "other", "")
        assert len(list(tmp_path.glob(".partial-*"))) == 2
        writer.send_signal(signal.SIGTERM)
    write_text(tmp_path / "other", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".partial-notes", "other"]


def test_another_machines_folder_is_cleared_only_when_it_is_old(tmp_path):
    names = ".partial-000000-99999999-new", ".partial-000000-1-old", ".partial-notes"
    for name in names:
        (tmp_path / name).mkdir()
    for name in names[1:]:
        os.utime(tmp_path / name, (0, 0))
    write_text(tmp_path / "other", "")
    assert sorted(path.name for path in tmp_path.glob(".*")) == [names[0], names[2]]


def test_a_folder_does_not_replace_a_file(tmp_path):
    write_text(tmp_path / "mine", "kept")
    with pytest.raises(OSError), new_folder(tmp_path / "mine"):
        pass
    assert (tmp_path / "mine").read_text() == "kept"


def agrees_with_dvc(text):
    try:
        expected = dvc_parse(text, "params.yaml")
    except (ParseError, ValueError, IndexError):
        with pytest.raises(DigitlabError, match="not valid YAML"):
            parse_yaml(text, "params.yaml")
    else:
        assert repr(parse_yaml(text, "params.yaml")) == repr(expected)  # 1 is not 1.0, nor True


WORDS = "yes no on Off y N true True TRUE tRue false null Null ~ .inf -.Inf .nan .NaN inf nan = <<"
PIECES = [*"0178.eE+-_:", "0x", "0o", "0b", "f", "10", "2024-01-02", *WORDS.split()]
scalars = st.lists(st.sampled_from(PIECES[:16]), min_size=1, max_size=6) | st.lists(
    st.sampled_from(PIECES), min_size=1, max_size=2
)


@settings(max_examples=1500)
@given(scalars.map("".join))
@example("1e-05")
@example("010")
@example("12:30")
def test_scalars_mean_what_dvc_means(scalar):
    agrees_with_dvc(f"a: {scalar}\nb: ['{scalar}']\n")


def mappings(merges):
    entry = st.builds(
        "{}: {}".format, st.sampled_from(["a", "b", "1", "01", "no"]), st.integers(0, 3)
    )
    entries = st.lists(
        entry | st.sampled_from([f"<<: {m}" for m in merges]), min_size=1, max_size=3
    )
    return entries.map(lambda some: "{" + ", ".join(some) + "}")


@settings(max_examples=500)
@given(mappings(["{b: 9}"]), mappings(["*x"]), mappings(["*x", "*y", "[*x, *y]", "[*y, *x]"]))
def test_merged_and_repeated_keys_mean_what_dvc_means(x, y, z):
    agrees_with_dvc(f"x: &x {x}\ny: &y {y}\nz: {z}\n")
