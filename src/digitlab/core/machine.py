"""How many cores and how much memory this process may use. No result depends on either.

Training, the compiler and the dataset readers all get these limits from this module. Several fits
may run at once in this process. They then share equally the cores that other programs leave free.
The environment variable DIGITLAB_WORKERS fixes the number of cores instead.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from digitlab.core.errors import DigitlabError

_CONTAINER_LIMITS = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
_MEASURE_SECONDS = 0.2  # CPU time is counted in ticks of up to 16 ms, so this must be much longer
# This has one item for each running fit. Unlike a counter, a list needs no lock between threads.
_running_fits: list[None] = []


def usable_cores() -> int:
    """DIGITLAB_WORKERS if it is set, or else all the cores that this process may use."""
    wanted = os.environ.get("DIGITLAB_WORKERS")
    if not wanted:
        return _machine_cores()
    if not wanted.isdecimal() or not 1 <= int(wanted) <= 1024:
        raise DigitlabError(f"DIGITLAB_WORKERS is {wanted!r}. Set it to a number from 1 to 1024.")
    return int(wanted)


def most_threads() -> int:
    """The largest number of threads that a fit may ever be given in this process.

    The number that a fit may use changes with the machine's load. Scratch memory for threads is
    allocated in advance, so it is sized for this upper limit.
    """
    return max(os.cpu_count() or 1, usable_cores() if os.environ.get("DIGITLAB_WORKERS") else 1)


def cores() -> int:
    """DIGITLAB_WORKERS if it is set, or else how many cores other programs have left free."""
    if os.environ.get("DIGITLAB_WORKERS"):
        return usable_cores()
    return max(1, min(usable_cores(), _meter.free_cores()))


def threads() -> int:
    """How many threads one fit may use just now: the free cores, divided among the running fits."""
    return max(1, cores() // max(1, len(_running_fits)))


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Within this block, count the caller as one of the fits that divide the cores."""
    _running_fits.append(None)
    try:
        yield
    finally:
        _running_fits.pop()


def _spare_seconds() -> float:
    """The CPU seconds so far that other programs have not used, on the cores that we may run on.

    That is the time those cores spent idle, plus the time that this process itself has used.
    """
    times = psutil.cpu_times(percpu=True)
    has_affinity = hasattr(os, "sched_getaffinity")  # only Linux has it
    our_cores = os.sched_getaffinity(0) if has_affinity else range(len(times))
    our_times = [core_times for core, core_times in enumerate(times) if core in our_cores]
    idle = sum(core_times.idle + getattr(core_times, "iowait", 0) for core_times in our_times)
    return float(idle + time.process_time())


class _FreeCoreMeter:
    """Measures how many cores other programs leave free.

    `_spare_seconds` counts the CPU time that other programs have not used. If it grows by 3 seconds
    in one second, three cores are free.
    """

    def __init__(self) -> None:
        self._last = time.monotonic(), _spare_seconds(), os.cpu_count() or 1

    def free_cores(self) -> int:
        """The number of free cores. It is measured again once `_MEASURE_SECONDS` have passed."""
        then, spare_then, free = self._last
        now = time.monotonic()
        if now > then + _MEASURE_SECONDS:
            spare_now = _spare_seconds()
            spare_cores = (spare_now - spare_then) / (now - then)
            free = int(spare_cores + 0.4)  # a core that is at least 60% free counts as free
            self._last = now, spare_now, free
        return free


_meter = _FreeCoreMeter()


@cache
def _machine_cores() -> int:
    from joblib import cpu_count  # it respects CPU affinity and a container's quota

    return int(cpu_count())


@cache
def memory() -> int:
    """Bytes of memory in this machine, or in this container if that is less."""
    limits = [int(psutil.virtual_memory().total)]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_bytes()))
    return min(limits)


def require_memory(size: float, remedy: str) -> None:
    """Refuse work that needs more bytes than the machine has. `remedy` ends the message."""
    if size > memory():
        raise DigitlabError(
            f"this needs about {size / 1e9:,.1f} GB of memory, "
            f"and the machine has {memory() / 1e9:.1f} GB. {remedy}"
        )


def kill_descendants(process: int | None) -> None:
    """Kill the children of the process with this id, and their children in turn.

    An example is the workers of an estimator with `n_jobs`. None stands for the current process.
    """
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
