"""The block projection: column j adds `weights[j]` times its value to coordinate `blocks[j]`.

Every kernel projects the rows from `first_row` on, as many as `out` has, and adds the result to
`out`. A missing cell (see `radixel.kernels.cells`) in column j is replaced by `fill_values[j]`.
Indices are unsigned so that Numba omits its check for negative indices.
"""

from typing import Any

import numpy as np

from radixel._base.types import Array, FloatArray, IntArray
from radixel.kernels.cells import is_missing
from radixel.kernels.indexing import find_lower_bound
from radixel.kernels.jit import fastmath_kernel, inline_helper, kernel
from radixel.kernels.simd import INT32_WIDTH, add_products, prefetch, reduce_sum, splat

BYTE_WEIGHT_LIMIT = 2**8  # `project_byte_rows` requires 1 <= weight < BYTE_WEIGHT_LIMIT
_DIGIT_BITS = 15
_CELLS_PER_STEP = 2 * INT32_WIDTH
# Each lane then sums at most 256 products of a byte and a digit, which fits an int32.
_MAX_RUN_LENGTH = 128 * _CELLS_PER_STEP


@inline_helper
def _impute_cell(value: Any, missing_code: Any, fill_value: Any) -> Any:
    return fill_value if is_missing(value, missing_code) else np.float64(value)


@inline_helper
def _find_runs(blocks: IntArray, max_length: int, run_bounds: IntArray) -> int:
    """Split the columns into runs of one block and at most `max_length`; return the run count.

    Input: `blocks` (n_columns,).
    Output: `run_bounds` (n_columns + 1,); run r is columns `run_bounds[r] : run_bounds[r + 1]`.
    """
    n_runs = run_length = 0
    for column in range(len(blocks)):
        if column == 0 or blocks[column] != blocks[column - 1] or run_length == max_length:
            run_bounds[n_runs] = column
            n_runs += 1
            run_length = 0
        run_length += 1
    run_bounds[n_runs] = len(blocks)
    return n_runs


@fastmath_kernel
def project_dense_rows(
    rows: Array,
    missing_code: Any,
    weights: FloatArray,
    blocks: IntArray,
    fill_values: FloatArray,
    first_row: int,
    out: FloatArray,
) -> None:
    """Project a chunk of rows of a row-major matrix.

    Inputs: `rows` (n_rows, n_columns); `weights`, `blocks`, `fill_values` (n_columns,).
    In/out: `out` (n_chunk_rows, n_blocks).
    """
    run_bounds = np.empty(len(blocks) + 1, np.uint64)
    n_runs = _find_runs(blocks, len(blocks), run_bounds)
    # Four rows, a quarter of the chunk apart, share each load of a weight. Row indices beyond the
    # chunk are clamped to its last row, and their sums are discarded.
    stride = (len(out) + 3) // 4
    last_row = first_row + len(out) - 1
    for i in range(first_row, first_row + stride):
        row_a = rows[i]
        row_b = rows[min(i + stride, last_row)]
        row_c = rows[min(i + 2 * stride, last_row)]
        row_d = rows[min(i + 3 * stride, last_row)]
        for run in range(n_runs):
            sum_a = sum_b = sum_c = sum_d = 0.0
            for j in range(run_bounds[run], run_bounds[run + 1]):
                weight, fill_value = weights[j], fill_values[j]
                sum_a += weight * _impute_cell(row_a[j], missing_code, fill_value)
                sum_b += weight * _impute_cell(row_b[j], missing_code, fill_value)
                sum_c += weight * _impute_cell(row_c[j], missing_code, fill_value)
                sum_d += weight * _impute_cell(row_d[j], missing_code, fill_value)
            sums = sum_a, sum_b, sum_c, sum_d
            for quarter, out_row in enumerate(range(i - first_row, len(out), stride)):
                out[out_row, blocks[run_bounds[run]]] += sums[quarter]


@kernel
def project_byte_rows(
    rows: Array, weights: FloatArray, blocks: IntArray, first_row: int, out: FloatArray
) -> None:
    """Project a chunk of rows of a row-major matrix of 8-bit integers with no missing cells.

    A weight in [1, BYTE_WEIGHT_LIMIT) is an integer multiple of 2^-52, so it splits into four
    15-bit digits. Integer products with the digits are exact, and take half the time of
    converting the bytes to floats.

    Inputs: `rows` (n_rows, n_columns); `weights`, `blocks` (n_columns,).
    In/out: `out` (n_chunk_rows, n_blocks).
    """
    digits = np.empty((4, len(weights)), np.int16)
    run_bounds = np.empty(len(blocks) + 1, np.int64)
    for j in range(len(weights)):
        for k in range(4):
            fixed_point = np.int64(weights[j] * 2.0**52)
            digits[k, j] = (fixed_point >> (_DIGIT_BITS * k)) & ((1 << _DIGIT_BITS) - 1)
    n_runs = _find_runs(blocks, _MAX_RUN_LENGTH, run_bounds)
    stride = (len(out) + 1) // 2
    # Rows a and b are processed together. a0 to a3 and b0 to b3 accumulate their products with
    # the weight digits w0 to w3.
    w0, w1, w2, w3 = digits[0], digits[1], digits[2], digits[3]
    for i in range(stride):
        row_a = rows[first_row + i]
        row_b = rows[first_row + min(i + stride, len(out) - 1)]
        for run in range(n_runs):
            tail_start = (
                run_bounds[run + 1] - (run_bounds[run + 1] - run_bounds[run]) % _CELLS_PER_STEP
            )
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(np.int32(0))
            for j in range(run_bounds[run], tail_start, _CELLS_PER_STEP):
                prefetch(row_a, (j + 1024,))
                prefetch(row_b, (j + 1024,))
                a0, b0 = add_products(a0, row_a, w0, (j,)), add_products(b0, row_b, w0, (j,))
                a1, b1 = add_products(a1, row_a, w1, (j,)), add_products(b1, row_b, w1, (j,))
                a2, b2 = add_products(a2, row_a, w2, (j,)), add_products(b2, row_b, w2, (j,))
                a3, b3 = add_products(a3, row_a, w3, (j,)), add_products(b3, row_b, w3, (j,))
            sum_a = _combine_digit_sums(a0, a1, a2, a3)
            sum_b = _combine_digit_sums(b0, b1, b2, b3)
            for j in range(tail_start, run_bounds[run + 1]):
                sum_a += weights[j] * row_a[j]
                sum_b += weights[j] * row_b[j]
            out[i, blocks[run_bounds[run]]] += sum_a
            if i + stride < len(out):
                out[i + stride, blocks[run_bounds[run]]] += sum_b


@inline_helper
def _combine_digit_sums(sums0: Any, sums1: Any, sums2: Any, sums3: Any) -> Any:
    """Combine the int32 accumulator vectors of four digits, lowest first, into one float64."""
    base = 2.0**_DIGIT_BITS
    low = reduce_sum(sums0) + base * reduce_sum(sums1)
    high = reduce_sum(sums2) + base * reduce_sum(sums3)
    return (low + base * base * high) * 2.0**-52


@fastmath_kernel
def project_dense_columns(
    columns: Array,
    missing_code: Any,
    weights: FloatArray,
    blocks: IntArray,
    fill_values: FloatArray,
    first_row: int,
    out: FloatArray,
) -> None:
    """Project a chunk of rows of a column-major matrix.

    Inputs: `columns` (n_columns, n_rows); `weights`, `blocks`, `fill_values` (n_columns,).
    In/out: `out` (n_chunk_rows, n_blocks).
    """
    sums = np.zeros((out.shape[1], len(out)))
    stop_row = first_row + len(out)
    j = 0
    while j < len(columns):
        block_sums = sums[blocks[j]]
        column_a = columns[j, first_row:stop_row]
        next_weights, next_fills = weights[j : j + 4], fill_values[j : j + 4]
        # Four consecutive columns of one block share each load and store of `block_sums`.
        if len(next_weights) == 4 and blocks[j] == blocks[j + 1] == blocks[j + 2] == blocks[j + 3]:
            column_b = columns[j + 1, first_row:stop_row]
            column_c = columns[j + 2, first_row:stop_row]
            column_d = columns[j + 3, first_row:stop_row]
            for i in range(len(block_sums)):
                block_sums[i] += (
                    next_weights[0] * _impute_cell(column_a[i], missing_code, next_fills[0])
                    + next_weights[1] * _impute_cell(column_b[i], missing_code, next_fills[1])
                    + next_weights[2] * _impute_cell(column_c[i], missing_code, next_fills[2])
                    + next_weights[3] * _impute_cell(column_d[i], missing_code, next_fills[3])
                )
            j += 4
        else:
            for i in range(len(block_sums)):
                block_sums[i] += next_weights[0] * _impute_cell(
                    column_a[i], missing_code, next_fills[0]
                )
            j += 1
    for i in range(len(out)):
        for block in range(out.shape[1]):
            out[i, block] += sums[block, i]


@kernel
def project_sparse_rows(
    values: Array,
    indices: IntArray,
    indptr: IntArray,
    missing_code: Any,
    weights: FloatArray,
    blocks: IntArray,
    fill_values: FloatArray,
    first_row: int,
    out: FloatArray,
) -> None:
    """Project a chunk of rows of a CSR matrix with sorted indices.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_rows + 1,); `weights`, `blocks`, `fill_values`
    (n_columns,).
    In/out: `out` (n_chunk_rows, n_blocks).
    """
    run_ends = np.empty(len(blocks), np.int64)  # per column, the next column of a different block
    for column in range(len(blocks) - 1, -1, -1):
        run_continues = column + 1 < len(blocks) and blocks[column + 1] == blocks[column]
        run_ends[column] = run_ends[column + 1] if run_continues else column + 1
    one = np.uint64(1)
    prefetch_distance = np.uint64(512)
    for i in range(len(out)):
        entry, stop = np.uint64(indptr[first_row + i]), np.uint64(indptr[first_row + i + 1])
        while entry < stop:
            block, run_end = blocks[indices[entry]], run_ends[indices[entry]]
            # Two scalar accumulators are faster than vector gathers or a search for `run_end`.
            even_sum = odd_sum = 0.0
            while entry + one < stop and indices[entry + one] < run_end:
                prefetch(values, (entry + prefetch_distance,))
                prefetch(indices, (entry + prefetch_distance,))
                j, k = np.uint64(indices[entry]), np.uint64(indices[entry + one])
                even_sum += weights[j] * _impute_cell(values[entry], missing_code, fill_values[j])
                odd_sum += weights[k] * _impute_cell(
                    values[entry + one], missing_code, fill_values[k]
                )
                entry += one + one
            if entry < stop and indices[entry] < run_end:
                j = np.uint64(indices[entry])
                even_sum += weights[j] * _impute_cell(values[entry], missing_code, fill_values[j])
                entry += one
            out[i, block] += even_sum + odd_sum


@kernel
def project_sparse_columns(
    values: Array,
    indices: IntArray,
    indptr: IntArray,
    missing_code: Any,
    weights: FloatArray,
    blocks: IntArray,
    fill_values: FloatArray,
    first_row: int,
    out: FloatArray,
) -> None:
    """Project a chunk of rows of a CSC matrix with sorted indices.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_columns + 1,); `weights`, `blocks`,
    `fill_values` (n_columns,).
    In/out: `out` (n_chunk_rows, n_blocks).
    """
    sums = np.zeros((out.shape[1], len(out)))
    for j in range(len(weights)):
        start = find_lower_bound(indices, indptr[j], indptr[j + 1], first_row)
        stop = find_lower_bound(indices, start, indptr[j + 1], first_row + len(out))
        block_sums, weight, fill_value = sums[blocks[j]], weights[j], fill_values[j]
        for entry in range(np.uint64(start), np.uint64(stop)):
            row = np.uint64(indices[entry] - first_row)
            block_sums[row] += weight * _impute_cell(values[entry], missing_code, fill_value)
    for i in range(len(out)):
        for block in range(out.shape[1]):
            out[i, block] += sums[block, i]
