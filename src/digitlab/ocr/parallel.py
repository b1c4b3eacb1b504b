"""Reading many pictures, or the many lines of one, side by side."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Lock
from typing import TypeVar

from threadpoolctl import threadpool_limits

from digitlab.core.machine import cores

Item = TypeVar("Item")
Result = TypeVar("Result")
_FEW = 4  # fewer items are not worth starting threads for
_CORES_TAKEN, _BLAS_LIMITED = Lock(), Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep NumPy's matrix products on the calling thread, within this block.

    The reader's products are too small to gain from BLAS's threads. On a busy machine those threads
    wait for each other, which makes reading three times as slow. The limit holds for the whole
    process, so only the first of several overlapping blocks sets and restores it.
    """
    if not _BLAS_LIMITED.acquire(blocking=False):
        yield
        return
    try:
        with threadpool_limits(1):
            yield
    finally:
        _BLAS_LIMITED.release()


def on_all_cores(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map the work over the items, with a thread for each core.

    While one call is using the cores, any other call runs on its own thread alone. So the lines of
    a picture are not read in parallel while several pictures are.
    """
    if len(items) < _FEW or not _CORES_TAKEN.acquire(blocking=False):
        return list(map(work, items))
    try:
        with one_blas_thread(), ThreadPoolExecutor(cores()) as pool:
            return list(pool.map(work, items))
    finally:
        _CORES_TAKEN.release()
