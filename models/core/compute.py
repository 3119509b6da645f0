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
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from threadpoolctl import ThreadpoolController

from stillheart.models.core.sources import source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

MAX_THREADS = 4  # beyond this the interpreter lock, not arithmetic, sets the pace
DIGEST_DIGITS = 16  # in the name of a cache file: 64 bits, and short enough for a path on Windows

# glibc returns large blocks to the system when they are freed, and each temporary array then pays for fresh
# pages. It raises that size to the largest block freed so far, up to 32 MB (mallopt(3), M_MMAP_THRESHOLD).
np.empty(30 * 2**20, np.uint8)


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache of one function, keyed by all the sources that the function depends on.

    Numba watches only the function's own file, yet compiles in the constants and kernels of other files. It has no
    public way to change that key in all the releases that we support.

    The digest is also part of the file names, so that two versions of the source never share a file. Numba would
    otherwise unpickle an old index that names a class which has gone, or load old code under a new index while
    another process is still writing.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        digest = source_digest(Path(function.__code__.co_filename))
        name = f"{self._impl.filename_base}-{digest[:DIGEST_DIGITS]}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, source_stamp=digest)

    def load_overload(self, signature: object, target_context: object) -> object:
        """The cached machine code, or None.

        Numba first imports its whole compiler here, which takes a tenth of a second. Machine code needs only the
        runtime that allocates arrays, and a compilation imports the rest by itself.
        """
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def kernel(function: Function) -> Function:
    """Compile with Numba, without the interpreter lock, and cache the code where a folder is writable.

    The code is compiled anew after an edit to the function's module, or to any Stillheart module that it imports.
    Arithmetic may be fused but not reordered, so a loop's vector and scalar forms give the same bits.
    """
    compiled = numba.njit(nogil=True, fastmath={"contract"}, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError, OSError):  # with no writable folder or no source file, nothing is cached
        compiled._cache = _KernelCache(function)
    return cast("Function", compiled)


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
    """Call `work` on slices that together cover range(count), from several threads, and wait for all of them.

    No slice is longer than `at_most`. NUMBA_NUM_THREADS limits the threads. An error in `work` is raised here.
    """
    pool, n_threads = _pool(os.getpid())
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
