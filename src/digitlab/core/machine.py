"""What this machine can spare: cores and memory. None of it changes results.

One rule shares out the cores: this process's fits divide those that other programs leave free.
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
_LOOK_SECONDS = 0.2  # long against the ticks, of up to 16 ms, in which CPU time is counted
_fits: list[None] = []


def usable_cores() -> int:
    """DIGITLAB_WORKERS if it is set, or else all the cores that this process may use."""
    wanted = os.environ.get("DIGITLAB_WORKERS")
    if not wanted:
        return _machine_cores()
    if not wanted.isdecimal() or not 1 <= int(wanted) <= 1024:
        raise DigitlabError(f"DIGITLAB_WORKERS is {wanted!r}. Set it to a number from 1 to 1024.")
    return int(wanted)


def most_threads() -> int:
    """No call of `threads` will ask for more."""
    return max(os.cpu_count() or 1, usable_cores() if os.environ.get("DIGITLAB_WORKERS") else 1)


def cores() -> int:
    """DIGITLAB_WORKERS if it is set, or else the cores that other programs have lately left."""
    if os.environ.get("DIGITLAB_WORKERS"):
        return usable_cores()
    return max(1, min(usable_cores(), _load.free_cores()))


def threads() -> int:
    """How many threads the calling fit may use just now."""
    return max(1, cores() // max(1, len(_fits)))


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Count the caller among this process's fits."""
    _fits.append(None)
    try:
        yield
    finally:
        _fits.pop()


def _spare_seconds() -> float:
    """The time that our cores have spent idle, or on this process."""
    times = psutil.cpu_times(percpu=True)
    ours = getattr(os, "sched_getaffinity", lambda _: range(len(times)))(0)
    idle = (each.idle + getattr(each, "iowait", 0) for n, each in enumerate(times) if n in ours)
    return float(sum(idle) + time.process_time())


class _Load:
    def __init__(self) -> None:
        self._last = time.monotonic(), _spare_seconds(), os.cpu_count() or 1

    def free_cores(self) -> int:
        then, spare, free = self._last
        if (now := time.monotonic()) > then + _LOOK_SECONDS:
            latest = _spare_seconds()
            free = int((latest - spare) / (now - then) + 0.4)
            self._last = now, latest, free
        return free


_load = _Load()


@cache
def _machine_cores() -> int:
    from joblib import cpu_count  # heeds CPU affinity and a container's quota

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
    if size > memory():
        raise DigitlabError(
            f"this needs about {size / 1e9:,.1f} GB of memory, "
            f"and the machine has {memory() / 1e9:.1f} GB. {remedy}"
        )


def kill_descendants(process: int | None) -> None:
    """Such as the processes that an estimator with `n_jobs` has started."""
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
