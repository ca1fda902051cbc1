"""Numba decorators. Kernels are cached on disk, release the GIL and are single-threaded."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, cast

import numba

from radixel._base.errors import InputError

# Numba's cache is keyed by function name, and is invalidated by changes to a kernel's source file
# but not to the files of its helpers. Appending a checksum of this whole package to each name
# prevents stale code from running after an upgrade.
_SOURCE_PATHS = sorted(Path(__file__).parent.glob("*.py"))
_CHECKSUM_SUFFIX = f"_{zlib.crc32(b''.join(path.read_bytes() for path in _SOURCE_PATHS)):08x}"


def _raise_jit_disabled(*arguments: object) -> NoReturn:
    raise InputError(
        "NUMBA_DISABLE_JIT is set, but radixel's kernels use SIMD intrinsics that run only when "
        "compiled. Unset NUMBA_DISABLE_JIT."
    )


def _make_dispatcher[Function: Callable[..., Any]](
    function: Function, *, cached: bool, **options: Any
) -> Function:
    """Apply `numba.njit(**options)` to `function`, with a disk cache if `cached` is true."""
    if numba.config.DISABLE_JIT:
        return cast(Function, _raise_jit_disabled)
    function.__qualname__ += _CHECKSUM_SUFFIX
    dispatcher = numba.njit(function, error_model="numpy", no_cfunc_wrapper=True, **options)
    if cached:
        # Numba raises if no cache directory is writable. Each process then compiles the kernel.
        with suppress(RuntimeError):
            dispatcher.enable_caching()
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that is called from Python."""
    return _make_dispatcher(function, cached=True, nogil=True)


def fastmath_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel whose floating-point sums may be reassociated and fused for vectorisation.

    The order of operations is fixed at compile time, so repeated runs give identical results.
    """
    return _make_dispatcher(function, cached=True, nogil=True, fastmath={"reassoc", "contract"})


def kernel_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. It is cached as part of each calling kernel."""
    return _make_dispatcher(function, cached=False, no_cpython_wrapper=True)


def fastmath_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel helper whose floating-point sums may be reassociated."""
    return _make_dispatcher(function, cached=False, no_cpython_wrapper=True, fastmath={"reassoc"})


def inline_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel helper that is always inlined, for use in innermost loops."""
    return _make_dispatcher(function, cached=False, no_cpython_wrapper=True, forceinline=True)
