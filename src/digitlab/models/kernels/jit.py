"""Compiling with numba, into a cache that every checkout of the same code shares.

numba's own cache is keyed by a file's path, which differs in each queued experiment, and it misses
edits to a kernel's callees in other files. Ours is keyed by the source of all the learners.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import caching

from digitlab.core.files import source_digest
from digitlab.core.machine import cache_folder

F = TypeVar("F", bound=Callable[..., Any])
_SOURCE = source_digest("models")


class _Locator(caching.InTreeCacheLocator):  # type: ignore[misc]
    def get_cache_path(self) -> str:
        return str(cache_folder("kernels") / f"{_SOURCE}-{numba.__version__}")

    def get_source_stamp(self) -> str:
        return _SOURCE


class _CacheImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheImpl

    def save_overload(self, signature: Any, result: Any) -> None:
        # Two processes that save at once would pair one's index with the other's code.
        from filelock import FileLock

        with FileLock(f"{self.cache_path}/lock"):
            super().save_overload(signature, result)


def _compile(function: F, **options: bool) -> F:
    # Kernels allocate nothing. Without reference counts (_nrt), slicing an array is free.
    compiled = numba.njit(
        function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False, **options
    )
    with suppress(RuntimeError):  # no writable cache folder: compile in each process
        compiled._cache = _Cache(function)
    return cast(F, compiled)


def kernel(function: F) -> F:
    """Compile a function that Python calls. It releases the GIL."""
    return _compile(function)


def inner(function: F) -> F:
    """Compile a function that only kernels call."""
    return _compile(function, no_cpython_wrapper=True)


def inlined(function: F) -> F:
    """Like `inner`, for a function so small that calling it would cost more than its work."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True)
