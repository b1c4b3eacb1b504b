"""Sharing the machine's cores."""

import pytest

from digitlab import DigitlabError
from digitlab.core import machine


def test_fits_divide_the_cores_that_other_programs_leave(monkeypatch):
    clock = {"now": 0.0, "spare": 0.0}
    monkeypatch.delenv("DIGITLAB_WORKERS", raising=False)
    monkeypatch.setattr(machine, "_machine_cores", lambda: 8)
    monkeypatch.setattr(machine, "_spare_seconds", lambda: clock["spare"])
    monkeypatch.setattr(machine.time, "monotonic", lambda: clock["now"])
    monkeypatch.setattr(machine, "_meter", machine._FreeCoreMeter())

    def after(seconds, free_cores):
        clock["now"] += seconds
        clock["spare"] += seconds * free_cores
        return machine.threads()

    assert [after(1, 7.8), after(1, 4.1), after(1, 0.3), after(1, 30)] == [8, 4, 1, 8]
    assert after(0.016, 0) == 8  # one tick of Windows' clock is no evidence
    with machine.sharing_cores(), machine.sharing_cores():
        assert after(1, 8) == 4


def test_this_processs_own_work_counts_as_spare():
    before, start = machine._spare_seconds(), machine.time.process_time()
    while machine.time.process_time() < start + 0.1:
        pass
    assert machine._spare_seconds() - before >= 0.1


def test_a_bad_worker_count_is_named(monkeypatch):
    monkeypatch.setenv("DIGITLAB_WORKERS", "many")
    with pytest.raises(DigitlabError, match="DIGITLAB_WORKERS is 'many'"):
        machine.cores()
