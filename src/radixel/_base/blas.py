"""Restrict BLAS to one thread, because its rounding errors depend on the thread count."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


class _ProcessLimitState:
    """The reference count of the process-wide limit, and the thread counts to restore at zero."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.reference_count = 0
        self.original_limits: dict[Any, int] = {}


_limit_state = _ProcessLimitState()


def is_blas_limited() -> bool:
    """Return whether any thread is inside `single_threaded_blas`."""
    return _limit_state.reference_count > 0


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread within the context, which is reentrant and thread-safe."""
    process_wide_libraries, thread_local_libraries = _find_blas_libraries()
    with _limit_state.lock:
        if _limit_state.reference_count == 0:
            _limit_state.original_limits = _set_limits(dict.fromkeys(process_wide_libraries, 1))
        _limit_state.reference_count += 1
        original_thread_local_limits = _set_limits(dict.fromkeys(thread_local_libraries, 1))
    try:
        yield
    finally:
        with _limit_state.lock:
            _set_limits(original_thread_local_limits)
            _limit_state.reference_count -= 1
            if _limit_state.reference_count == 0:
                _set_limits(_limit_state.original_limits)


def _set_limits(limits: dict[Any, int]) -> dict[Any, int]:
    """Set the thread count of each library in `limits`, and return the previous counts."""
    from threadpoolctl import OpenBLASController

    previous_limits = {library: library.num_threads for library in limits}
    for library, n_threads in limits.items():
        # threadpoolctl makes the first thread that sets an OpenBLAS limit the controlling thread,
        # and silently ignores all other threads. Clear that ownership before and after the call.
        OpenBLASController.clear_controlling_thread(force=True)
        library.set_num_threads(n_threads)
        OpenBLASController.clear_controlling_thread()
    return previous_limits


@cache
def _find_blas_libraries() -> tuple[list[Any], list[Any]]:
    """Return the BLAS libraries with a process-wide limit, and those with a thread-local limit."""
    import scipy.linalg  # noqa: F401  # loads SciPy's bundled BLAS, so that threadpoolctl finds it
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    thread_local = [
        library
        for library in libraries
        if library.internal_api == "mkl"
        or (library.internal_api == "openblas" and library.threading_layer == "openmp")
    ]
    return [library for library in libraries if library not in thread_local], thread_local


# A forked child can inherit the lock while it is held by a thread that exists only in the parent.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_limit_state, "lock", threading.Lock()))
