"""Column moments: the sum, the sum of squares and the number of missing cells of each column.

The kernels write these to the three rows of `totals`, computing in the dtype of `totals`. Unless
stated otherwise, they return the largest count, or -1 if a cell is neither a count nor missing.
"""

from typing import Any

import numpy as np

from radixel._base.types import Array, IntArray
from radixel.kernels.cells import cast_to_count, find_max_count, get_max_if_valid, is_missing
from radixel.kernels.jit import kernel
from radixel.kernels.simd import prefetch

# The row limit of the `accumulate_*` kernels. The squares of this many bytes sum within an int32.
MAX_ROWS_PER_CALL = 2**15
# For MAX_ROWS_PER_CALL counts below _PACKED_COUNT_LIMIT, the sum fits 26 bits and the sum of
# squares 37 bits, so one int64 holds both.
_PACKED_COUNT_LIMIT, _SUM_BITS = 2**11, 26
# The squares of _ROWS_PER_STRIP counts up to _MAX_SMALL_COUNT sum within a uint16.
_MAX_SMALL_COUNT, _ROWS_PER_STRIP = 15, 256


@kernel
def accumulate_dense_rows(rows: Array, missing_code: Any, totals: Array) -> int:
    """Add the column moments of a row-major matrix to `totals`.

    Input: `rows` (n_rows, n_columns).
    In/out: `totals` (3, n_columns).
    """
    sums, squared_sums, missing_counts = totals[0], totals[1], totals[2]
    sum_type = totals.dtype.type
    min_count = max_count = cast_to_count(rows[0, 0], missing_code)
    # Four rows share one load and store of the totals. They are a quarter of the chunk apart, so
    # they form four sequential streams for the hardware prefetcher.
    stride = len(rows) // 4
    for first_row in range(stride):
        for j in range(rows.shape[1]):
            total, squared_sum, n_missing = sums[j], squared_sums[j], 0
            for i in range(4):
                value = rows[np.uint64(first_row + i * stride), j]
                count = cast_to_count(value, missing_code)
                min_count, max_count = min(min_count, count), max(max_count, count)
                total = sum_type(total + sum_type(count))
                squared_sum = sum_type(squared_sum + sum_type(sum_type(count) * sum_type(count)))
                n_missing += is_missing(value, missing_code)
            sums[j], squared_sums[j] = total, squared_sum
            if missing_code is not None:
                missing_counts[j] += n_missing
    for i in range(4 * stride, len(rows)):
        for j in range(rows.shape[1]):
            count = cast_to_count(rows[i, j], missing_code)
            min_count, max_count = min(min_count, count), max(max_count, count)
            sums[j] += sum_type(count)
            squared_sums[j] += sum_type(count) * sum_type(count)
            missing_counts[j] += is_missing(rows[i, j], missing_code)
    return get_max_if_valid(min_count, max_count)


@kernel
def accumulate_small_count_rows(rows: Array, missing_code: Any, totals: Array) -> tuple[int, int]:
    """Add the column moments of the leading strips of rows whose counts are all small.

    Summing in uint16 doubles the number of lanes per vector. Stop at the first strip with a count
    outside [0, _MAX_SMALL_COUNT], and return the largest count and the number of rows added.

    Input: `rows` (n_rows, n_columns).
    In/out: `totals` (3, n_columns).
    """
    strip_totals = np.zeros(totals.shape, np.uint16)
    max_count = 0
    for first_row in range(0, len(rows), _ROWS_PER_STRIP):
        # Checking the first row rejects most unsuitable strips before they are summed.
        strip_max = find_max_count(rows[first_row], missing_code)
        if strip_max <= _MAX_SMALL_COUNT:
            strip_max = accumulate_dense_rows(
                rows[first_row : first_row + _ROWS_PER_STRIP], missing_code, strip_totals
            )
        if not 0 <= strip_max <= _MAX_SMALL_COUNT:
            return max_count, first_row
        max_count = max(max_count, strip_max)
        for field in range(3):
            for j in range(rows.shape[1]):
                totals[field, j] += strip_totals[field, j]
                strip_totals[field, j] = 0
    return max_count, len(rows)


@kernel
def reduce_contiguous_columns(
    values: Array, indptr: IntArray, missing_code: Any, totals: Array
) -> int:
    """Compute the column moments of a dense column-major matrix or a CSC matrix.

    Inputs: `values` (nnz,) and `indptr` (n_columns + 1,); column j is
    `values[indptr[j] : indptr[j + 1]]`.
    Output: `totals` (3, n_columns).
    """
    sum_type = totals.dtype.type
    max_count = 0
    for j in range(len(indptr) - 1):
        column = values[indptr[j] : indptr[j + 1]]
        total, squared_sum, n_missing = sum_type(0), sum_type(0), 0
        for i in range(len(column)):
            count = sum_type(cast_to_count(column[i], missing_code))
            total = sum_type(total + count)
            squared_sum = sum_type(squared_sum + count * count)
            n_missing += is_missing(column[i], missing_code)
        totals[0, j], totals[1, j], totals[2, j] = total, squared_sum, n_missing
        column_max = find_max_count(column, missing_code)
        if column_max < 0:
            return -1
        max_count = max(max_count, column_max)
    return max_count


@kernel
def accumulate_sparse_rows(
    values: Array, indices: IntArray, missing_code: Any, totals: Array
) -> int:
    """Add the column moments of at most MAX_ROWS_PER_CALL rows of a CSR matrix to `totals`.

    Inputs: `values`, `indices` (nnz,).
    In/out: `totals` (3, n_columns).
    """
    sum_type = totals.dtype.type
    max_count = 0
    # A small count is packed with its square in the high bits, so one addition updates both sums.
    packed_sums = np.zeros(totals.shape[1], np.int64)
    packed_counts = np.empty(128, np.int64)
    for start in range(0, len(values), len(packed_counts)):
        batch = values[start : start + len(packed_counts)]
        batch_indices = indices[start:]
        for offset in range(512, 512 + len(packed_counts), 8):
            prefetch(batch, (offset,))
            prefetch(batch_indices, (offset,))
        batch_min = batch_max = np.int64(0)
        n_missing = 0
        for i in range(len(batch)):
            count = np.int64(cast_to_count(batch[i], missing_code))
            batch_min, batch_max = min(batch_min, count), max(batch_max, count)
            packed_counts[i] = count + (count * count << _SUM_BITS)
            n_missing += is_missing(batch[i], missing_code)
        if get_max_if_valid(batch_min, batch_max) < 0:
            return -1
        max_count = max(max_count, int(batch_max))
        if batch_max < _PACKED_COUNT_LIMIT and not n_missing:
            for i in range(len(batch)):
                packed_sums[np.uint64(batch_indices[i])] += packed_counts[i]
            continue
        for i in range(len(batch)):
            j = np.uint64(batch_indices[i])
            unpacked_count = sum_type(cast_to_count(batch[i], missing_code))
            totals[0, j] += unpacked_count
            totals[1, j] += unpacked_count * unpacked_count
            totals[2, j] += is_missing(batch[i], missing_code)
    for column in range(len(packed_sums)):
        totals[0, column] += packed_sums[column] & (2**_SUM_BITS - 1)
        totals[1, column] += packed_sums[column] >> _SUM_BITS
    return max_count
