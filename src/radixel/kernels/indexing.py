"""Searching, gathering and transposing in dense and compressed sparse matrices.

A *major slice* is a row of a CSR matrix or a column of a CSC matrix.
"""

from typing import Any

import numpy as np

from radixel._base.types import Array, IntArray
from radixel.kernels.jit import inline_helper, kernel
from radixel.kernels.simd import prefetch


@inline_helper
def find_lower_bound(sorted_values: IntArray, start: Any, stop: Any, target: Any) -> Any:
    """Return the first i in [start, stop) with `sorted_values[i] >= target`, or `stop` if none.

    Input: `sorted_values` (at least stop,), which must be ascending within the range.
    """
    low, high = np.int64(start), np.int64(stop)
    if low == high or sorted_values[low] >= target:
        return low
    if sorted_values[high - 1] < target:
        return high
    while low < high:
        middle = (low + high) >> 1
        if sorted_values[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def is_canonical(indices: IntArray, indptr: IntArray, n_minor: int) -> bool:
    """Return whether each major slice has strictly increasing indices in [0, n_minor).

    Inputs: `indices` (nnz,); `indptr` (n_major + 1,).
    """
    for i in range(len(indptr) - 1):
        slice_indices = indices[indptr[i] : indptr[i + 1]]
        n_unordered = 0
        for entry in range(len(slice_indices) - 1):
            n_unordered += slice_indices[entry] >= slice_indices[entry + 1]
        if n_unordered or (
            len(slice_indices) and (slice_indices[0] < 0 or slice_indices[-1] >= n_minor)
        ):
            return False
    return True


@kernel
def gather_rows(columns: Array, row_indices: IntArray, out: Array) -> None:
    """Copy selected rows of a column-major matrix, 16 columns at a time for cache locality.

    Inputs: `columns` (n_columns, n_rows); `row_indices` (n_selected,).
    Output: `out` (n_selected, n_columns).
    """
    for start in range(0, len(columns), 16):
        for i in range(len(row_indices)):
            row = np.uint64(row_indices[i])
            for j in range(np.uint64(start), np.uint64(min(start + 16, len(columns)))):
                out[i, j] = columns[j, row]


@kernel
def count_row_range_entries(
    indices: IntArray, indptr: IntArray, first_row: int, entry_bounds: IntArray, row_nnz: IntArray
) -> None:
    """Locate and count the entries of a CSC matrix in the range of rows starting at `first_row`.

    Inputs: `indices` (nnz,); `indptr` (n_columns + 1,).
    Output: `entry_bounds` (n_columns, 2), the start and stop entry of the range in each column.
    In/out: `row_nnz` (n_range_rows,), initially zero, which receives each row's entry count.
    """
    for j in range(len(entry_bounds)):
        start = find_lower_bound(indices, indptr[j], indptr[j + 1], first_row)
        stop = find_lower_bound(
            indices, start, min(indptr[j + 1], start + len(row_nnz)), first_row + len(row_nnz)
        )
        for entry in range(np.uint64(start), np.uint64(stop)):
            row_nnz[np.uint64(indices[entry] - first_row)] += 1
        entry_bounds[j, 0], entry_bounds[j, 1] = start, stop


@kernel
def transpose_row_range(
    values: Array,
    indices: IntArray,
    first_row: int,
    entry_bounds: IntArray,
    row_cursors: IntArray,
    out_values: Array,
    out_indices: IntArray,
) -> None:
    """Convert a range of rows of a CSC matrix to CSR.

    Inputs: `values`, `indices` (nnz,); `entry_bounds` (n_columns, 2), from
    `count_row_range_entries`.
    In/out: `row_cursors` (n_range_rows,), which advance from each output row's start to its end.
    Outputs: `out_values`, `out_indices` (range_nnz,).
    """
    for j in range(len(entry_bounds)):
        for entry in range(np.uint64(entry_bounds[j, 0]), np.uint64(entry_bounds[j, 1])):
            row = np.uint64(indices[entry] - first_row)
            cursor = np.uint64(row_cursors[row])
            out_values[cursor], out_indices[cursor] = values[entry], j
            row_cursors[row] = cursor + np.uint64(1)
            prefetch(out_values, (cursor + np.uint64(16),))
            prefetch(out_indices, (cursor + np.uint64(16),))


@kernel
def gather_major_slices(
    values: Array,
    indices: IntArray,
    indptr: IntArray,
    major_indices: IntArray,
    out_values: Array,
    out_indices: IntArray,
    out_indptr: IntArray,
) -> None:
    """Copy selected major slices of a compressed sparse matrix.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_major + 1,); `major_indices` (n_selected,);
    `out_indptr` (n_selected + 1,), which the caller computes.
    Outputs: `out_values`, `out_indices` (out_indptr[-1],).
    """
    for i in range(len(major_indices)):
        source, target = np.uint64(indptr[major_indices[i]]), np.uint64(out_indptr[i])
        for offset in range(np.uint64(out_indptr[i + 1] - out_indptr[i])):
            out_values[target + offset] = values[source + offset]
            out_indices[target + offset] = indices[source + offset]


@kernel
def unpack_calls(packed: Array, record_indices: IntArray, lookup_table: Array, out: Array) -> None:
    """Unpack genotype calls, four per byte: `out[:] = lookup_table[packed[record_indices]]`.

    Inputs: `packed` (n_records, n_bytes); `record_indices` (n_selected,); `lookup_table` (256,).
    Output: `out` (n_selected, n_bytes).
    """
    for i in range(len(record_indices)):
        source, target = packed[record_indices[i]], out[i]
        for j in range(len(source)):
            target[j] = lookup_table[source[j]]


@kernel
def scatter_to_dense(values: Array, indices: IntArray, indptr: IntArray, out: Array) -> None:
    """Write the stored entries of a CSR matrix into a dense matrix.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_rows + 1,).
    Output: `out` (n_rows, n_columns); cells without a stored entry are left unchanged.
    """
    for i in range(len(out)):
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            out[i, np.uint64(indices[entry])] = values[entry]
