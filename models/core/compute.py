"""How the numerics use the processor: compiled kernels, and threads that do not fight with those of BLAS."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

from stillheart.models.core.sources import source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

MAX_THREADS = 4  # beyond this the interpreter lock, not arithmetic, sets the pace
DIGEST_DIGITS = 16  # in the name of a kernel, and so of its cache files: short enough for a path on Windows

# glibc returns large blocks to the system when they are freed, and each temporary array then pays for fresh
# pages. It raises that size to the largest block freed so far, up to 32 MB (mallopt(3), M_MMAP_THRESHOLD).
np.empty(30 * 2**20, np.uint8)


def kernel(function: Function) -> Function:
    """Compile with Numba, without the interpreter lock, and cache the code where a folder is writable.

    Numba watches only the function's own file, yet compiles in the constants and kernels of other files. So the
    function's name, under which Numba files its code, gains a digest of its module and of every Stillheart module that
    it imports. After an edit to any of those it is another function, and is compiled anew.

    Arithmetic may be fused but not reordered, so a loop's vector and scalar forms give the same bits.
    """
    jit = functools.partial(numba.njit, nogil=True, fastmath={"contract"}, error_model="numpy")
    try:
        digest = source_digest(Path(function.__code__.co_filename))
        function.__name__ = function.__qualname__ = f"{function.__name__}_{digest[:DIGEST_DIGITS]}"
        compiled = jit(cache=True)(function)
    except (RuntimeError, OSError):  # with no writable folder or no source file, nothing is cached
        return cast("Function", jit()(function))
    _speed_up_cache(compiled, digest)
    return cast("Function", compiled)


def _speed_up_cache(compiled: Any, digest: str) -> None:
    """Two savings that need Numba's private names. Where those have gone, its cache works as it does for anyone."""
    with contextlib.suppress(AttributeError):
        cache = compiled._cache
        cache.load_overload = functools.partial(_load_without_compiler, cache, cache.load_overload)
        # Older releases go by the source file's time, which a copy or a container's image changes.
        cache._cache_file._source_stamp = digest


def _load_without_compiler(cache: Any, numbas_load: Callable[..., object], *arguments: object) -> object:
    """The cached machine code, or None.

    Numba first imports its whole compiler here, which takes a tenth of a second. Machine code needs only the
    runtime that allocates arrays, and a compilation imports the rest by itself.
    """
    try:
        from numba.core.runtime import rtsys

        signature, target_context = arguments
        rtsys.initialize(target_context)
        return cache._load_overload(signature, target_context)
    except Exception:  # a fault of the files, and not of the shortcut, comes up again
        return numbas_load(*arguments)


_thread_pools = functools.cache(ThreadpoolController)


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. More only slow products as small as ours, and change their last bits.

    The limit is process-wide, so a program that runs scans in several threads holds it around all of them.
    """
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


@functools.cache
def _pool(process_id: int) -> tuple[ThreadPoolExecutor, int]:
    """Keyed by the process, because threads do not survive a fork."""
    n_threads = min(MAX_THREADS, numba.config.NUMBA_NUM_THREADS)
    return ThreadPoolExecutor(n_threads, "stillheart"), n_threads


def in_parallel(work: Callable[[slice], object], count: int, *, at_least: int = 1, at_most: int | None = None) -> None:
    """Call `work` on slices that together cover range(count), from several threads, and wait for all of them.

    A thread is woken only for `at_least` so many, and no slice is longer than `at_most`. NUMBA_NUM_THREADS limits the
    threads. An error in `work` is raised here.
    """
    pool, n_threads = _pool(os.getpid())
    n_threads = max(1, min(n_threads, count // at_least))
    length = min(at_most or count, math.ceil(count / n_threads))
    runs = iter([slice(start, min(start + length, count)) for start in range(0, count, length)])

    def drain() -> None:
        for run in runs:
            work(run)

    helpers = [pool.submit(drain) for _ in range(n_threads - 1)]
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def map_in_parallel(work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """The outcome of `work` for each of `items`, in their order."""
    outcomes: dict[int, Outcome] = {}

    def work_on_one(run: slice) -> None:
        outcomes[run.start] = work(items[run.start])

    in_parallel(work_on_one, len(items), at_most=1)
    return [outcomes[n] for n in range(len(items))]
