"""Aligned and padded arrays for the SIMD kernels."""

import math
from typing import Any

import numpy as np

from radixel._base.types import Array, FloatArray
from radixel.kernels.simd import FLOAT32_WIDTH, FLOAT64_WIDTH


def make_aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    """Return zeros aligned to 64 bytes, so that no SIMD vector spans two cache lines."""
    size = math.prod(shape)
    buffer = np.zeros(size + 16, dtype)
    offset = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[offset:][:size].reshape(shape)


def pad_to_simd_width(array: Array, row_scales: FloatArray | None = None) -> FloatArray:
    """Return an aligned float32 copy of `array`, zero-padded to a multiple of `FLOAT32_WIDTH`.

    `array` has shape (n, k), and the padding extends axis 1. If `row_scales`, of shape (n,), is
    given, row i is multiplied by `row_scales[i]`.
    """
    n_rows, n_columns = array.shape
    padded = make_aligned_zeros((n_rows, -(-n_columns // FLOAT32_WIDTH) * FLOAT32_WIDTH))
    if row_scales is None:
        padded[:, :n_columns] = array
    else:
        scale_dtype = array.dtype if array.dtype.kind == "f" else float
        np.multiply(array, row_scales.astype(scale_dtype)[:, None], out=padded[:, :n_columns])
    return padded


def transpose_for_simd(points: FloatArray) -> FloatArray:
    """Return the aligned float64 transpose of `points`, which has shape (n_points, n_dims).

    Axis 1 of the result is padded to a multiple of `FLOAT64_WIDTH` by repeating the last point.
    """
    n_points, n_dims = points.shape
    n_padded = -(-n_points // FLOAT64_WIDTH) * FLOAT64_WIDTH
    transposed = make_aligned_zeros((n_dims, n_padded), np.float64)
    transposed[:, :n_points] = points.T
    transposed[:, n_points:] = points[-1:].T
    return transposed
