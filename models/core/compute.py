"""How the numerics use the processor: compiled kernels, and threads that do not fight with those of BLAS."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

Function = TypeVar("Function", bound=Callable[..., Any])

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

MAX_THREADS = 4  # beyond this the interpreter lock, not arithmetic, sets the pace

# glibc returns large blocks to the system when they are freed, and each temporary array then pays for fresh
# pages. It raises that size to the largest block freed so far, up to 32 MB (mallopt(3), M_MMAP_THRESHOLD).
np.empty(30 * 2**20, np.uint8)


def kernel(function: Function) -> Function:
    """Compile with Numba, without the interpreter lock, and cache the code where a folder is writable.

    Arithmetic may be fused but not reordered, so a loop's vector and scalar forms give the same bits.
    """
    options = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}
    try:
        return cast("Function", numba.njit(cache=True, **options)(function))
    except RuntimeError:
        return cast("Function", numba.njit(**options)(function))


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


def in_parallel(work: Callable[[slice], object], count: int, *, at_most: int | None = None) -> None:
    """Call `work` on runs that cover range(count), each `at_most` long. NUMBA_NUM_THREADS limits the threads."""
    pool, n_threads = _pool(os.getpid())
    length = min(at_most or count, -(-count // n_threads))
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
    in_parallel(lambda run: outcomes.update({run.start: work(items[run.start])}), len(items), at_most=1)
    return [outcomes[n] for n in range(len(items))]
