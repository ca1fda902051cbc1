"""exp and log of float64 SIMD vectors, accurate to about 1e-15, and aligned allocation."""

import math
from typing import Any

import numpy as np

from radixel._base.types import FloatArray
from radixel.kernels.jit import inline_helper, kernel_helper
from radixel.kernels.simd import (
    FLOAT64_WIDTH,
    exp2_integer,
    extract_exponent,
    floor,
    fma,
    load,
    maximum,
    splat,
    store,
    where_negative,
)

_LN2 = math.log(2)
# Taylor coefficients in Horner order: of exp(r) in r, and of 2 * atanh(r) / r in r^2.
_EXP_COEFFICIENTS = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_ATANH_COEFFICIENTS = tuple(2 / n for n in range(19, 0, -2))
_MIN_EXP_ARGUMENT = -200.0


@inline_helper
def exp_nonpositive(x: Any) -> Any:
    """Return exp(x) for a vector x <= 0.

    The result is exactly 0 below _MIN_EXP_ARGUMENT, to avoid slow subnormals in later products.
    """
    clipped = maximum(x, _MIN_EXP_ARGUMENT)
    exponent = floor(fma(clipped, 1 / _LN2, 0.5))
    remainder = fma(exponent, -_LN2, clipped)
    series = splat(0.0)
    for coefficient in _EXP_COEFFICIENTS:
        series = fma(series, remainder, coefficient)
    return where_negative(x - _MIN_EXP_ARGUMENT, 0.0, series * exp2_integer(exponent))


@inline_helper
def log(x: Any) -> Any:
    """Return log(x) for a vector x > 0."""
    # With x = mantissa * 2^exponent and the mantissa in [1 / sqrt(2), sqrt(2)),
    # log(x) = exponent * log(2) + 2 * atanh((mantissa - 1) / (mantissa + 1)).
    exponent = extract_exponent(x * math.sqrt(2))
    mantissa = x * exp2_integer(0.0 - exponent)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = splat(0.0)
    for coefficient in _ATANH_COEFFICIENTS:
        series = fma(series, ratio * ratio, coefficient)
    return fma(exponent, _LN2, series * ratio)


@kernel_helper
def log_in_place(values: FloatArray, n_values: int) -> None:
    """Replace `values[:n_values]` with their logarithms.

    In/out: `values` (at least n_values + FLOAT64_WIDTH,). The padding is needed because the last
    vector is overwritten in full.
    """
    for i in range(0, n_values, FLOAT64_WIDTH):
        store(values, (i,), log(load(values, (i,))))


@kernel_helper
def allocate_aligned(n_rows: int, n_columns: int) -> FloatArray:
    """Return an uninitialised float64 array (n_rows, n_columns) aligned to a 64-byte cache line.

    The alignment prevents vector loads and stores from being split across cache lines.
    """
    buffer = np.empty(n_rows * n_columns + 8)
    offset = (64 - np.int64(buffer.ctypes.data) % 64) // 8
    return buffer[offset : offset + n_rows * n_columns].reshape(n_rows, n_columns)
