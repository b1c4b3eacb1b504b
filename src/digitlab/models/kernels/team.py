"""Running one piece of work on several threads."""

import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from digitlab.core.machine import threads

ARRIVED, ROUND, ABANDONED = 0, 16, 32  # a team's signals, a cache line apart
WORTH_WAKING, WORTH_WAITING = 4e6, 4e5  # multiply-adds for each thread: in all, and in one step
_helpers = threading.local()


def team_size(work: float, most: int, in_a_step: float = math.inf) -> int:
    wanted = int(min(most, work / WORTH_WAKING, in_a_step / WORTH_WAITING))
    return 1 if wanted < 2 else min(wanted, threads())


def together(size: int, work: Callable[..., object]) -> None:
    """Call `work(rank, size, the signals' address)` on `size` threads at once."""
    if size == 1:
        work(0, 1, 0)
        return
    # Each caller has helpers of its own, or a member could be queued behind a team that waits.
    if getattr(_helpers, "pid", None) != os.getpid():
        _helpers.pid, _helpers.pool = os.getpid(), ThreadPoolExecutor(1024)
    signals = np.zeros(ABANDONED + 1, np.int64)

    def take_part(rank: int) -> None:
        work(rank, size, signals.ctypes.data)

    try:
        others = [_helpers.pool.submit(take_part, rank) for rank in range(1, size)]
        take_part(0)
        for other in others:
            other.result()
    finally:
        signals[ABANDONED] = 1  # after Ctrl-C, nobody waits for this thread
