"""Reading many pictures, or the many lines of one, side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import TypeVar

from threadpoolctl import threadpool_limits

from digitlab.core.machine import cores

Item = TypeVar("Item")
Result = TypeVar("Result")
_FEW = 4  # fewer items are not worth starting threads for
_CORES_TAKEN = Lock()


def on_all_cores(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map the work over the items, with a thread for each core.

    While one call is using the cores, any other call runs on its own thread alone. So the lines of
    a picture are not read in parallel while several pictures are.
    """
    if len(items) < _FEW or not _CORES_TAKEN.acquire(blocking=False):
        return list(map(work, items))
    try:
        # Our threads fill the cores, so BLAS's own would only be in their way.
        with threadpool_limits(1), ThreadPoolExecutor(cores()) as pool:
            return list(pool.map(work, items))
    finally:
        _CORES_TAKEN.release()
