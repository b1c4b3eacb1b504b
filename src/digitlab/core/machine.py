"""What this machine can spare: cores, memory and a cache folder. None of it changes results."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path

import platformdirs
import psutil

from digitlab.core.errors import DigitlabError

_allowance: ContextVar[Callable[[], int] | None] = ContextVar("allowance", default=None)
_CONTAINER_LIMITS = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]


def cache_folder(name: str) -> Path:
    """A folder that every checkout and queued experiment of this user shares."""
    return Path(os.environ.get("DIGITLAB_CACHE") or platformdirs.user_cache_dir("digitlab"), name)


def usable_cores() -> int:
    """DIGITLAB_WORKERS if it is set, or else all the cores that this process may use."""
    wanted = os.environ.get("DIGITLAB_WORKERS")
    if not wanted:
        return _machine_cores()
    if not wanted.isdecimal() or not 1 <= int(wanted) <= 1024:
        raise DigitlabError(f"DIGITLAB_WORKERS is {wanted!r}. Set it to a number from 1 to 1024.")
    return int(wanted)


def cores() -> int:
    """DIGITLAB_WORKERS if it is set, or else this process's fair share of the machine just now."""
    if os.environ.get("DIGITLAB_WORKERS"):
        return usable_cores()
    return max(1, usable_cores() // _busy_processes(int(time.monotonic() * 4)))


def threads() -> int:
    """How many threads the calling job may use just now."""
    return (_allowance.get() or cores)()


@contextmanager
def allowed_threads(count: Callable[[], int]) -> Iterator[None]:
    """Limit the calling job's threads. `count` is asked again as the job goes on."""
    token = _allowance.set(count)
    try:
        yield
    finally:
        _allowance.reset(token)


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Tell other experiments on this machine that this process wants its share of the cores."""
    marker = cache_folder("busy") / str(os.getpid())
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.write_text(str(psutil.Process().create_time()))
    try:
        yield
    finally:
        marker.unlink(missing_ok=True)


@cache
def _machine_cores() -> int:
    from joblib import cpu_count  # heeds CPU affinity and a container's quota

    return int(cpu_count())


@lru_cache(maxsize=1)
def _busy_processes(_tick: int) -> int:
    others = 0
    for marker in cache_folder("busy").glob("[0-9]*"):
        with suppress(psutil.Error, OSError, ValueError):  # the marker of a killed process
            process = psutil.Process(int(marker.name))
            alive = process.status() != psutil.STATUS_ZOMBIE
            same = abs(process.create_time() - float(marker.read_text())) < 1
            others += alive and same and process.pid != os.getpid()
    return 1 + others


@cache
def memory() -> int:
    """Bytes of memory in this machine, or in this container if that is less."""
    limits = [int(psutil.virtual_memory().total)]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


def require_memory(size: float, remedy: str) -> None:
    if size > memory():
        raise DigitlabError(
            f"this needs about {size / 1e9:,.1f} GB of memory, "
            f"and the machine has {memory() / 1e9:.1f} GB. {remedy}"
        )
