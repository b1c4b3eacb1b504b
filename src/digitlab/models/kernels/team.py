"""Running one kernel on several threads.

Threads divide the *outputs* among themselves and never share a sum, so every number is computed
in the same order however many threads there are.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from digitlab.core.files import Array
from digitlab.core.machine import threads
from digitlab.models.kernels.jit import inlined

# Places in `Member.signals`, a cache line apart.
_ARRIVED, _ROUND, _ABANDONED = 0, 16, 32
_SPINS_BEFORE_YIELDING = 4000
_WORTH_FACTOR = 1.0  # tests lower it, to put small jobs on several threads
_yield_core = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)
_helpers = threading.local()


class Member(NamedTuple):
    """One thread's place in its team."""

    rank: int
    size: int
    signals: Array


ALONE = Member(0, 1, np.zeros(_ABANDONED + 1, np.int64))


def team_size(multiply_adds: float, worth_a_thread: float = 4e6) -> int:
    """How many threads so much work can keep busy."""
    wanted = int(multiply_adds // (worth_a_thread * _WORTH_FACTOR))
    if wanted < 2:
        return 1
    smaller, until = getattr(_helpers, "crowded", (0, 0.0))
    return min(wanted, threads(), smaller if time.monotonic() < until else wanted)


def together(size: int, work: Callable[..., None], *arguments: Any) -> None:
    """Call `work(member, *arguments)` on `size` threads at once."""
    if size == 1:
        work(ALONE, *arguments)
        return
    # Each caller has helpers of its own, or a member could be queued behind a team that waits.
    if getattr(_helpers, "pid", None) != os.getpid():
        _helpers.pid, _helpers.pool, _helpers.lost = os.getpid(), ThreadPoolExecutor(1024), 0.0
    signals = np.zeros_like(ALONE.signals)

    def take_part(rank: int) -> float:
        idle = time.perf_counter() - time.thread_time()
        try:
            work(Member(rank, size, signals), *arguments)
        except BaseException:
            signals[_ABANDONED] = 1
            raise
        return time.perf_counter() - time.thread_time() - idle

    start = time.perf_counter()
    try:
        others = [_helpers.pool.submit(take_part, rank) for rank in range(1, size)]
        without_a_core = max(take_part(0), *(other.result() for other in others))
    finally:
        signals[_ABANDONED] = 1  # after Ctrl-C, nobody waits for this thread
    _note_crowding(size, without_a_core, time.perf_counter() - start)


def _note_crowding(size: int, without_a_core: float, seconds: float) -> None:
    """A team waits for its slowest member. If other programs keep taking a core, shrink it.

    One bad call does not count for much: it may have been compiling.
    """
    _helpers.lost = max(0.0, _helpers.lost + min(without_a_core - seconds / 4, 0.01))
    if _helpers.lost > 0.04:
        _helpers.crowded, _helpers.lost = (size // 2, time.monotonic() + 1), 0.03


@inlined
def my_share(member: Member, count: int) -> tuple[int, int]:
    """This member's part of range(count)."""
    return count * member.rank // member.size, count * (member.rank + 1) // member.size


@inlined
def my_rows(member: Member, strip: int, strips: int, rows: int) -> tuple[int, int]:
    """This member's rows of one strip. It keeps whole strips if it can, to stay in its cache."""
    first, last = my_share(member, strips * rows)
    return min(max(first - strip * rows, 0), rows), min(max(last - strip * rows, 0), rows)


def _signal(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    signals = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(signals.data, [values[1]])


def _typed_increment(_: Any, signals: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        one = context.get_constant(types.int64, 1)
        return builder.atomic_rmw(
            "add", _signal(context, builder, signature, values), one, "seq_cst"
        )

    return types.int64(signals, types.intp), emit


def _typed_read(_: Any, signals: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_signal(context, builder, signature, values), "acquire", 8)

    return types.int64(signals, types.intp), emit


_atomic_increment, _atomic_read = intrinsic(_typed_increment), intrinsic(_typed_read)


@inlined
def wait_for_team(member: Member) -> None:
    """A barrier. It spins, since a training step is shorter than waking a sleeping thread."""
    if member.size == 1:
        return
    signals = member.signals
    current = _atomic_read(signals, _ROUND)
    if (_atomic_increment(signals, _ARRIVED) + 1) % member.size == 0:
        _atomic_increment(signals, _ROUND)
    spins = 0
    while _atomic_read(signals, _ROUND) == current and not _atomic_read(signals, _ABANDONED):
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            _yield_core()
