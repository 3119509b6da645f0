"""Running independent jobs on local processes or a Dask cluster. A job that kills its worker fails alone."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

Job = TypeVar("Job")
CONNECT_LIMIT_S = 20


def locally(work: Callable[[Job], Any], jobs: Mapping[str, Job], n_processes: int | None) -> Iterator[tuple[str, Any]]:
    """Each job's name with its outcome or exception, as it ends. Each process has one thread."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    n_processes, broken = max(1, min(n_processes or usable or 1, len(jobs))), []
    with ProcessPoolExecutor(n_processes, multiprocessing.get_context("spawn"), _start_worker) as pool:
        names = {pool.submit(work, job): name for name, job in jobs.items()}
        try:
            for future in as_completed(names):
                if isinstance(future.exception(), BrokenProcessPool) and len(jobs) > 1:
                    broken.append(names[future])
                else:
                    yield names[future], future.exception() or future.result()
        finally:
            pool.shutdown(cancel_futures=True)
    # One dead worker breaks every job that was waiting. Halving them finds the one at fault.
    for half in (broken[: len(broken) // 2], broken[len(broken) // 2 :]):
        if half:
            yield from locally(work, {name: jobs[name] for name in half}, n_processes)


def _start_worker() -> None:
    """Numba, BLAS and PyTorch each read their limit on threads when they are imported, which is after this."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ.update(dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))


def _end_with_parent() -> None:
    """A parent that is killed cannot stop its workers, and they would wait for its next job for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def on_cluster(work: Callable[[Job], Any], jobs: Mapping[str, Job], scheduler: str) -> Iterator[tuple[str, Any]]:
    """The same on a Dask cluster, whose workers must have Stillheart and see the same files."""
    from stillheart.models.core.extras import require_extra

    require_extra("distributed", "dask")
    import distributed

    with distributed.Client(scheduler, timeout=CONNECT_LIMIT_S, set_as_default=False) as client:
        names = {client.submit(work, job, pure=False): name for name, job in jobs.items()}
        for future in distributed.as_completed(names, loop=client.loop):
            yield names[future], future.exception() or future.result()
