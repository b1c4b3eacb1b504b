"""Sharing the machine's cores."""

import subprocess
import sys

import pytest

from digitlab import DigitlabError
from digitlab.core import machine

BUSY = """
from digitlab.core.machine import sharing_cores
with sharing_cores():
    print(flush=True)
    input()
"""


def test_experiments_divide_the_cores_until_one_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("DIGITLAB_CACHE", str(tmp_path))
    monkeypatch.delenv("DIGITLAB_WORKERS", raising=False)
    monkeypatch.setattr(machine, "_machine_cores", lambda: 8)
    monkeypatch.setattr(machine, "_busy_processes", machine._busy_processes.__wrapped__)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", BUSY], **pipes) as other:
        other.stdout.readline()
        assert machine.cores() == 4
        other.kill()
    assert machine.cores() == 8


def test_a_bad_worker_count_is_named(monkeypatch):
    monkeypatch.setenv("DIGITLAB_WORKERS", "many")
    with pytest.raises(DigitlabError, match="DIGITLAB_WORKERS is 'many'"):
        machine.cores()
