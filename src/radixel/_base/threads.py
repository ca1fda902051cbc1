"""The shared thread pool.

Work is split into chunks by array shape only, so results do not depend on the thread count.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from radixel._base.blas import is_blas_limited, single_threaded_blas
from radixel._base.errors import validate_positive_int

_MAX_POOL_THREADS = 64


def get_thread_count() -> int:
    """Return RADIXEL_NUM_THREADS, else OMP_NUM_THREADS, else the number of available CPUs."""
    if radixel_setting := os.environ.get("RADIXEL_NUM_THREADS"):
        return validate_positive_int(
            "RADIXEL_NUM_THREADS",
            int(radixel_setting) if radixel_setting.isdigit() else radixel_setting,
        )
    # joblib, Dask and batch schedulers allocate cores to their workers through OMP_NUM_THREADS.
    if (omp_setting := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        return max(1, int(omp_setting))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_POOL_THREADS, thread_name_prefix="radixel")


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Compute `[function(item) for item in items]` on several threads.

    If several items fail, the exception of the lowest index is raised. The calling thread also
    processes items and never waits for a worker that has not started, so nested calls cannot
    deadlock.
    """
    if len(items) < 2 or (n_threads := min(get_thread_count(), len(items))) == 1:
        return [function(item) for item in items]
    pending_indices = list(reversed(range(len(items))))
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}

    def process_pending() -> None:
        while not errors:
            try:
                index = pending_indices.pop()
            except IndexError:
                return
            try:
                results[index] = function(items[index])
            except Exception as error:
                errors[index] = error

    # Some BLAS limits are thread-local, so each worker must apply the caller's limit itself.
    run_worker = single_threaded_blas()(process_pending) if is_blas_limited() else process_pending
    futures = [_get_pool().submit(run_worker) for _ in range(n_threads - 1)]
    try:
        process_pending()
    finally:
        pending_indices.clear()
        for future in futures:
            if not future.cancel():
                future.result()
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]


def make_chunk_slices(length: int, max_chunk_size: int) -> list[slice]:
    """Split `range(length)` into consecutive slices of nearly equal size <= `max_chunk_size`."""
    n_chunks = max(1, -(-length // max(1, max_chunk_size)))
    return [slice(length * i // n_chunks, length * (i + 1) // n_chunks) for i in range(n_chunks)]


# A forked child inherits the pool object but not its worker threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)
