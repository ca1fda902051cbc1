"""CUDA kernels, which CuPy's JIT translates from this Python source.

Floats are summed in a fixed order and only integers are added atomically, so results are bitwise
reproducible. CuPy gives each variable a single type, so constants are cast explicitly.

A dense matrix is passed as `words` (n_rows * words_per_row,). A *word* is either four 8-bit cells
packed into a uint32, or a single cell. `slot` is the index of a cell within its word.
"""

import warnings
from functools import cache
from typing import Any, NamedTuple

import cupy as cp
import numpy as np
from cupyx import jit
from numpy import float32, float64, int32, int64, uint32, uint64

from radixel.kernels.cells import MAX_CELL_VALUE
from radixel.kernels.features import LOG1P, MISSING_HASH_SENTINEL, ONE_HOT

THREADS_PER_BLOCK, WARP_SIZE, ROWS_PER_STRIP = 256, 32, 512
_FULL_WARP_MASK = 0xFFFFFFFF


class DenseKernels(NamedTuple):
    """The kernels for dense matrices, specialised by `build_dense_kernels`."""

    accumulate_moments: Any
    project_rows: Any
    summarize_rows: Any
    encode_rows: Any


def _rawkernel(function: Any, *, device: bool = False) -> Any:
    """Apply `jit.rawkernel`. CuPy warns unless a decorator's name contains "rawkernel"."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # "experimental"
        return jit.rawkernel(device=device)(function)


def _rawkernel_device(function: Any) -> Any:
    return _rawkernel(function, device=True)


@_rawkernel_device
def _get_thread_index() -> Any:
    return int64(jit.blockIdx.x) * THREADS_PER_BLOCK + int64(jit.threadIdx.x)


@_rawkernel_device
def _sum_over_warp(value: Any) -> Any:
    for step in jit.range(5, unroll=True):
        value += jit.shfl_xor_sync(_FULL_WARP_MASK, value, int32(1 << step))
    return value


@_rawkernel
def multiply_sparse(values: Any, indices: Any, indptr: Any, weights: Any, out: Any) -> None:
    """Add the product of a CSR matrix and `weights` to `out`, with one thread per element.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_rows + 1,); `weights` (n_columns, n_outputs).
    In/out: `out` (n_rows, n_outputs), initially zero.
    """
    i, j = _get_thread_index() // int64(out.shape[1]), _get_thread_index() % int64(out.shape[1])
    if i < int64(out.shape[0]):
        total = out[i, j]
        for entry in range(indptr[i], indptr[i + 1]):
            total += values[entry] * weights[int64(indices[entry]), j]
        out[i, j] = total


@cache
def build_dense_kernels(
    dtype: np.dtype[Any], cells_per_word: int, has_missing_code: bool
) -> DenseKernels:
    """Build the kernels for cells of type `dtype`, with `cells_per_word` equal to 1 or 4."""
    cell_type, is_float = dtype.type, dtype.kind == "f"
    count_type: Any = int32 if dtype.itemsize == 1 else int64
    unsigned_type: Any = uint32 if dtype.itemsize == 1 else uint64

    @_rawkernel_device
    def read_cell(word: Any, slot: Any, missing_code: Any) -> Any:
        """Return the cell's count (negative if invalid) and a flag that is 1 if it is missing."""
        if cells_per_word > 1:  # noqa: SIM108  # CuPy would type both arms of a conditional expression
            value = cell_type(word >> uint32(8 * slot))
        else:
            value = cell_type(word)
        count, missing_flag = count_type(value), count_type(0)
        if is_float:  # noqa: SIM102  # the outer `if` is resolved at translation time
            if value < 0 or value > MAX_CELL_VALUE or cp.floor(value) != value:
                count = count_type(-1)
        if has_missing_code:  # noqa: SIM102
            if value != value or value == missing_code:
                count, missing_flag = count_type(0), count_type(1)
        return count, missing_flag

    @_rawkernel_device
    def add_cell(
        total: Any,
        squared_sum: Any,
        n_missing: Any,
        max_count: Any,
        word: Any,
        slot: Any,
        missing_code: Any,
    ) -> Any:
        count, missing_flag = read_cell(word, slot, missing_code)
        return (
            total + count,
            squared_sum + count * count,
            n_missing + missing_flag,
            max(max_count, unsigned_type(count)),
        )

    @_rawkernel_device
    def accumulate_atomically(
        total: Any, squared_sum: Any, n_missing: Any, totals: Any, column: Any
    ) -> Any:
        jit.atomic_add(totals, 3 * column, uint64(total))
        jit.atomic_add(totals, 3 * column + 1, uint64(squared_sum))
        if n_missing > 0:
            jit.atomic_add(totals, 3 * column + 2, uint64(n_missing))
        return 0

    @_rawkernel
    def accumulate_moments(
        words: Any, n_rows: Any, words_per_row: Any, missing_code: Any, totals: Any, global_max: Any
    ) -> None:
        """Accumulate column moments, with one thread per column of words per strip of rows.

        In/out: `totals` (3 * n_columns,), the sum, sum of squares and missing count of each column;
        `global_max` (1,), the largest count. Invalid counts are negative and are compared as
        unsigned, so they make `global_max` exceed MAX_CELL_VALUE.
        """
        first_row, w = (
            _get_thread_index() // words_per_row * ROWS_PER_STRIP,
            _get_thread_index() % words_per_row,
        )
        z = count_type(0)
        # For slots 0 to 3: s is the sum, q the sum of squares and m the missing count.
        s0, s1, s2, s3, q0, q1, q2, q3, m0, m1, m2, m3 = z, z, z, z, z, z, z, z, z, z, z, z
        max_count = unsigned_type(0)
        for i in range(int32(min(n_rows - first_row, int64(ROWS_PER_STRIP)))):
            word = words[(first_row + i) * words_per_row + w]
            s0, q0, m0, max_count = add_cell(s0, q0, m0, max_count, word, 0, missing_code)
            if cells_per_word > 1:
                s1, q1, m1, max_count = add_cell(s1, q1, m1, max_count, word, 1, missing_code)
                s2, q2, m2, max_count = add_cell(s2, q2, m2, max_count, word, 2, missing_code)
                s3, q3, m3, max_count = add_cell(s3, q3, m3, max_count, word, 3, missing_code)
        accumulate_atomically(s0, q0, m0, totals, w * cells_per_word)
        if cells_per_word > 1:
            accumulate_atomically(s1, q1, m1, totals, w * cells_per_word + 1)
            accumulate_atomically(s2, q2, m2, totals, w * cells_per_word + 2)
            accumulate_atomically(s3, q3, m3, totals, w * cells_per_word + 3)
        # The maximum is clipped because CuPy compares as signed.
        clipped_max = min(uint64(count_type(max_count)), uint64(MAX_CELL_VALUE + 1))
        if clipped_max > global_max[0]:
            jit.atomic_max(global_max, 0, clipped_max)

    @_rawkernel_device
    def impute_cell(word: Any, slot: Any, missing_code: Any, fill_value: Any) -> Any:
        count, missing_flag = read_cell(word, slot, missing_code)
        return fill_value if missing_flag > 0 else float64(count)

    @_rawkernel
    def project_rows(
        words: Any,
        words_per_row: Any,
        missing_code: Any,
        weights: Any,
        fill_values: Any,
        word_bounds: Any,
        out: Any,
    ) -> None:
        """Compute the block projection, with one warp per four rows.

        Inputs: `weights` (n_blocks, cells_per_word, words_per_row), 0 outside each block;
        `fill_values` (n_columns,); `word_bounds` (n_blocks, 2), each block's start and stop word.
        Output: `out` (n_rows, n_blocks).
        """
        first_row, lane, last_row = (
            _get_thread_index() // WARP_SIZE * 4,
            int32(jit.laneid()),
            int64(out.shape[0]) - 1,
        )
        i, j, k, m = (
            min(first_row, last_row),
            min(first_row + 1, last_row),
            min(first_row + 2, last_row),
            min(first_row + 3, last_row),
        )
        for block in range(int32(out.shape[1])):
            sum_i, sum_j, sum_k, sum_m = float64(0), float64(0), float64(0), float64(0)
            for w in range(word_bounds[block, 0] + lane, word_bounds[block, 1], WARP_SIZE):
                row_words = (
                    words[i * words_per_row + w],
                    words[j * words_per_row + w],
                    words[k * words_per_row + w],
                    words[m * words_per_row + w],
                )
                for slot in jit.range(cells_per_word, unroll=True):
                    weight, fill_value = (
                        weights[block, slot, w],
                        fill_values[w * cells_per_word + slot],
                    )
                    sum_i += weight * impute_cell(row_words[0], slot, missing_code, fill_value)
                    sum_j += weight * impute_cell(row_words[1], slot, missing_code, fill_value)
                    sum_k += weight * impute_cell(row_words[2], slot, missing_code, fill_value)
                    sum_m += weight * impute_cell(row_words[3], slot, missing_code, fill_value)
            sum_i, sum_j, sum_k, sum_m = (
                _sum_over_warp(sum_i),
                _sum_over_warp(sum_j),
                _sum_over_warp(sum_k),
                _sum_over_warp(sum_m),
            )
            if lane == 0:
                out[i, block], out[j, block], out[k, block], out[m, block] = (
                    sum_i,
                    sum_j,
                    sum_k,
                    sum_m,
                )

    @_rawkernel
    def summarize_rows(
        words: Any, words_per_row: Any, missing_code: Any, hash_keys: Any, out: Any
    ) -> None:
        """Compute the fields of a `RowSummary`, with one warp per row.

        Input: `hash_keys` (cells_per_word, words_per_row), uint64.
        Output: `out` (4, n_rows), uint64.
        """
        i = min(_get_thread_index() // WARP_SIZE, int64(out.shape[1]) - 1)
        row_hash, total, n_nonzero, n_missing = uint64(0), uint64(0), int32(0), int32(0)
        for w in range(int32(jit.laneid()), int32(words_per_row), WARP_SIZE):
            word = words[i * words_per_row + w]
            for slot in jit.range(cells_per_word, unroll=True):
                count, missing_flag = read_cell(word, slot, missing_code)
                row_hash += hash_keys[slot, w] * (
                    uint64(MISSING_HASH_SENTINEL) if missing_flag > 0 else uint64(count)
                )
                total += uint64(count)
                n_nonzero += int32(count != 0)
                n_missing += int32(missing_flag)
        out[0, i], out[1, i] = _sum_over_warp(row_hash), _sum_over_warp(total)
        out[2, i], out[3, i] = uint64(_sum_over_warp(n_nonzero)), uint64(_sum_over_warp(n_missing))

    @_rawkernel
    def encode_rows(
        cells: Any,
        missing_code: Any,
        source_columns: Any,
        transforms: Any,
        category_values: Any,
        depth_factors: Any,
        out: Any,
    ) -> None:
        """Apply `transforms[f]` to column `source_columns[f]`, with one thread block per row.

        Inputs: `cells` (n_rows, n_columns); `source_columns`, `transforms`, `category_values`
        (n_features,); `depth_factors` (n_rows,).
        Output: `out` (n_rows, n_features).
        """
        i = int64(jit.blockIdx.x)
        for f in range(int64(jit.threadIdx.x), int64(out.shape[1]), THREADS_PER_BLOCK):
            count, missing_flag = read_cell(cells[i, source_columns[f]], 0, missing_code)
            value = float32(count)
            if transforms[f] == ONE_HOT:
                value = float32(int64(count) == category_values[f] and missing_flag == 0)
            elif transforms[f] == LOG1P:
                value = cp.log1p(value * float32(depth_factors[i]))
            out[i, f] = value

    return DenseKernels(accumulate_moments, project_rows, summarize_rows, encode_rows)
