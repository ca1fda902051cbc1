"""Matrix products with narrow float32 matrices, and related weighted sums.

The `width` of a narrow matrix is a multiple of FLOAT32_WIDTH. Each element of a product is one
chain of multiply-adds in column order. A zero term leaves the accumulator unchanged, so a row's
product is bitwise identical for dense and sparse storage, and independent of the other rows.
Sums of squares are computed in float64, and agree between storage formats up to rounding.
"""

from typing import Any

import numpy as np

from radixel._base.types import Array, FloatArray, IntArray
from radixel.kernels.cells import is_missing
from radixel.kernels.jit import fastmath_helper, fastmath_kernel, inline_helper, kernel
from radixel.kernels.simd import FLOAT32_WIDTH, HAS_AVX512, fma, load, prefetch, splat, store


@inline_helper
def _get_prefetch_index(indices: IntArray, entry: Any) -> Any:
    """Return the column 12 entries ahead in `indices` (nnz,), enough to hide the fetch latency."""
    return np.uint32(indices[min(entry + np.uint64(12), np.uint64(len(indices) - 1))])


@kernel
def multiply_sparse(
    values: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    weights: FloatArray,
    out: FloatArray,
    norm_weights: FloatArray,
    squared_norms: FloatArray,
) -> None:
    """Multiply a CSR matrix by `weights`, and optionally compute weighted squared row norms.

    The norms are computed in the same loop, where they overlap with the latency of loading weights.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_rows + 1,); `weights` (n_columns, width);
    `norm_weights` (n_columns,), or empty to skip the norms.
    Outputs: `out` (n_rows, width); `squared_norms` (n_rows,).
    """
    width = weights.shape[1]
    for offset in range(0, width, 2 * FLOAT32_WIDTH):
        has_right = offset + FLOAT32_WIDTH < width
        needs_norms = offset == 0 and len(norm_weights) > 0
        for i in range(len(indptr) - 1):
            left_sums = right_sums = splat(np.float32(0))
            squared_norm = 0.0
            for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                j, value = np.uint64(np.uint32(indices[entry])), values[entry]
                prefetch_index = _get_prefetch_index(indices, entry)
                left_sums = fma(load(weights, (j, offset)), value, left_sums)
                prefetch(weights, (prefetch_index, offset))
                if has_right:
                    prefetch(weights, (prefetch_index, offset + FLOAT32_WIDTH))
                    right_sums = fma(load(weights, (j, offset + FLOAT32_WIDTH)), value, right_sums)
                if needs_norms:
                    squared_norm += norm_weights[j] * value * value
            store(out, (i, offset), left_sums)
            if has_right:
                store(out, (i, offset + FLOAT32_WIDTH), right_sums)
            if needs_norms:
                squared_norms[i] = squared_norm


@kernel
def add_transposed_product(
    values: FloatArray, indices: IntArray, indptr: IntArray, dense: Array, out: FloatArray
) -> None:
    """Add `X.T @ dense` to `out`, where X is a CSR matrix and `width` is one or two vectors.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_rows + 1,); `dense` (n_rows, width).
    In/out: `out` (n_columns, width).
    """
    has_right = dense.shape[1] > FLOAT32_WIDTH
    for i in range(len(indptr) - 1):
        left, right = load(dense, (i, 0)), load(dense, (i, FLOAT32_WIDTH * has_right))
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j, value = np.uint32(indices[entry]), values[entry]
            prefetch_index = _get_prefetch_index(indices, entry)
            store(out, (j, 0), fma(left, value, load(out, (j, 0))))
            prefetch(out, (prefetch_index, 0))
            if has_right:
                store(out, (j, FLOAT32_WIDTH), fma(right, value, load(out, (j, FLOAT32_WIDTH))))
                prefetch(out, (prefetch_index, FLOAT32_WIDTH))


@kernel
def compute_sparse_squared_norms(
    values: FloatArray, indices: IntArray, indptr: IntArray, weights: FloatArray, out: FloatArray
) -> None:
    """Compute `sum(weights * row**2)` for each row of a CSR matrix.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_rows + 1,); `weights` (n_columns,).
    Output: `out` (n_rows,).
    """
    for i in range(len(indptr) - 1):
        squared_norm = 0.0
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            squared_norm += weights[np.uint64(indices[entry])] * values[entry] * values[entry]
        out[i] = squared_norm


@kernel
def add_sparse_column_moments(
    values: FloatArray, indices: IntArray, indptr: IntArray, row_scales: FloatArray, out: FloatArray
) -> None:
    """Add the column sums and sums of squares of a CSR matrix with scaled rows to `out`.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_rows + 1,); `row_scales` (n_rows,).
    In/out: `out` (n_columns, 2).
    """
    for i in range(len(indptr) - 1):
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j, value = np.uint64(indices[entry]), row_scales[i] * values[entry]
            out[j, 0] += value
            out[j, 1] += value * value


@inline_helper
def multiply_eight_rows(rows: Array, weights: FloatArray, offset: int) -> Any:
    """Return `rows @ weights[:, offset : offset + FLOAT32_WIDTH]` as a tuple of eight vectors.

    Eight independent accumulators hide the latency of the multiply-adds. Without AVX-512 they do
    not fit in the registers, so the last four rows take a second pass.

    Inputs: `rows` (8, n_columns); `weights` (n_columns, width).
    """
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = sum6 = sum7 = splat(np.float32(0))
    for j in range(rows.shape[1]):
        weight = load(weights, (j, offset))
        sum0, sum1 = fma(weight, rows[0, j], sum0), fma(weight, rows[1, j], sum1)
        sum2, sum3 = fma(weight, rows[2, j], sum2), fma(weight, rows[3, j], sum3)
        if HAS_AVX512:
            sum4, sum5 = fma(weight, rows[4, j], sum4), fma(weight, rows[5, j], sum5)
            sum6, sum7 = fma(weight, rows[6, j], sum6), fma(weight, rows[7, j], sum7)
    for j in range(0 if HAS_AVX512 else rows.shape[1]):
        weight = load(weights, (j, offset))
        sum4, sum5 = fma(weight, rows[4, j], sum4), fma(weight, rows[5, j], sum5)
        sum6, sum7 = fma(weight, rows[6, j], sum6), fma(weight, rows[7, j], sum7)
    return sum0, sum1, sum2, sum3, sum4, sum5, sum6, sum7


@fastmath_helper
def _compute_squared_norm(row: FloatArray, weights: FloatArray) -> float:
    """Return `sum(weights * row**2)` for arrays (n_columns,), or 0 if `weights` is empty."""
    squared_norm = 0.0
    for j in range(len(weights)):
        squared_norm += weights[j] * row[j] * row[j]
    return squared_norm


@kernel
def compute_dense_squared_norms(rows: FloatArray, weights: FloatArray, out: FloatArray) -> None:
    """Compute `sum(weights * row**2)` for each row of a dense matrix.

    Inputs: `rows` (n_rows, n_columns); `weights` (n_columns,).
    Output: `out` (n_rows,).
    """
    for i in range(len(rows)):
        out[i] = _compute_squared_norm(rows[i], weights)


@kernel
def add_dense_column_moments(rows: FloatArray, row_scales: FloatArray, out: FloatArray) -> None:
    """Add the column sums and sums of squares of a dense matrix with scaled rows to `out`.

    Inputs: `rows` (n_rows, n_columns); `row_scales` (n_rows,).
    In/out: `out` (2, n_columns).
    """
    sums, squared_sums = out[0], out[1]
    for i in range(len(rows)):
        row, scale = rows[i], row_scales[i]
        for j in range(len(row)):
            value = scale * row[j]
            sums[j] += value
            squared_sums[j] += value * value


@kernel
def multiply_dense(
    rows: Array,
    missing_code: Any,
    weights: FloatArray,
    missing_weights: FloatArray,
    norm_weights: FloatArray,
    out: FloatArray,
    missing_sums: FloatArray,
    squared_norms: FloatArray,
) -> None:
    """Multiply a dense matrix by `weights`, with missing cells as 0, and compute squared row norms.

    Inputs: `rows` (n_rows, n_columns); `weights` (n_columns, width); `missing_weights`
    (n_columns, missing_width); `norm_weights` (n_columns,), or empty for norms of 0.
    Outputs: `out` (n_rows, width); `squared_norms` (n_rows,).
    In/out: `missing_sums` (n_rows, missing_width), to which `missing_weights[j]` is added for each
    missing cell in column j.
    """
    tile = np.zeros((8, rows.shape[1]), np.float32)
    for first_row in range(0, len(rows), 8):
        n_tile_rows = min(8, len(rows) - first_row)
        for i in range(n_tile_rows):
            row, tile_row = rows[first_row + i], tile[i]
            has_missing = False
            for j in range(len(row)):
                cell_is_missing = is_missing(row[j], missing_code)
                tile_row[j] = np.float32(0) if cell_is_missing else np.float32(row[j])
                has_missing |= cell_is_missing
            squared_norms[first_row + i] = _compute_squared_norm(tile_row, norm_weights)
            for j in range(len(row) * has_missing):
                if is_missing(row[j], missing_code):
                    for offset in range(0, missing_weights.shape[1], FLOAT32_WIDTH):
                        index = (first_row + i, offset)
                        updated = load(missing_sums, index) + load(missing_weights, (j, offset))
                        store(missing_sums, index, updated)
        for offset in range(0, weights.shape[1], FLOAT32_WIDTH):
            products = multiply_eight_rows(tile, weights, offset)
            for i in range(n_tile_rows):
                store(out, (first_row + i, offset), products[i])


@fastmath_kernel
def compute_dense_group_sums(
    columns: Array,
    missing_code: Any,
    row_order: IntArray,
    group_indptr: IntArray,
    first_column: int,
    sums: FloatArray,
    squared_sums: FloatArray,
    nonzero_counts: FloatArray,
    missing_counts: FloatArray,
) -> None:
    """Compute per-group statistics of a chunk of columns of a column-major matrix.

    Inputs: `columns` (n_chunk_columns, n_rows); `row_order` (n_rows,) and `group_indptr`
    (n_groups + 1,), where group g has the rows `row_order[group_indptr[g] : group_indptr[g + 1]]`.
    Outputs: `sums`, `squared_sums`, `nonzero_counts`, `missing_counts` (n_groups, n_columns),
    written from `first_column` on.
    """
    ordered_cells = np.empty(len(row_order), columns.dtype)
    for j in range(len(columns)):
        column = columns[j]
        for i in range(len(row_order)):
            ordered_cells[i] = column[row_order[i]]
        for group in range(len(group_indptr) - 1):
            group_cells = ordered_cells[group_indptr[group] : group_indptr[group + 1]]
            total = squared_sum = 0.0
            n_nonzero = n_missing = np.int32(0)
            for i in range(len(group_cells)):
                cell_is_missing = is_missing(group_cells[i], missing_code)
                value = np.float64(np.float32(0) if cell_is_missing else np.float32(group_cells[i]))
                total += value
                squared_sum += value * value
                n_nonzero = np.int32(n_nonzero + ((group_cells[i] != 0) & (not cell_is_missing)))
                n_missing = np.int32(n_missing + cell_is_missing)
            sums[group, first_column + j] = total
            squared_sums[group, first_column + j] = squared_sum
            nonzero_counts[group, first_column + j] = n_nonzero
            missing_counts[group, first_column + j] = n_missing


@kernel
def update_column_max(values: FloatArray, indices: IntArray, out: FloatArray) -> None:
    """Update running column maxima with the entries of a CSR matrix.

    Inputs: `values`, `indices` (nnz,).
    In/out: `out` (n_columns,).
    """
    for entry in range(len(values)):
        out[np.uint64(indices[entry])] = max(out[np.uint64(indices[entry])], values[entry])


@kernel
def add_group_moments(
    values: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    groups: IntArray,
    row_scales: FloatArray,
    row_weights: FloatArray,
    out: FloatArray,
) -> None:
    """Add per-group moments of a CSR matrix with scaled rows to `out`, skipping group -1.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_rows + 1,); `groups`, `row_scales`,
    `row_weights` (n_rows,).
    In/out: `out` (n_groups, n_columns, 3), the weighted sum, sum of squares and entry count.
    """
    for i in range(len(groups)):
        if groups[i] >= 0:
            moments, weight = out[groups[i]], row_weights[i]
            for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                j, value = np.uint64(indices[entry]), row_scales[i] * values[entry]
                moments[j, 0] += weight * value
                moments[j, 1] += weight * value * value
                moments[j, 2] += weight


@kernel
def compute_sparse_gram(
    values: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    row_indices: IntArray,
    weights: FloatArray,
    out: FloatArray,
) -> None:
    """Compute `X @ diag(weights) @ X.T`, where X is a small selection of rows of a CSR matrix.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_rows + 1,); `row_indices` (n_selected,);
    `weights` (n_columns,).
    Output: `out` (n_selected, n_selected).
    """
    dense_row = np.zeros(len(weights))
    for a in range(len(row_indices)):
        start, stop = np.uint64(indptr[row_indices[a]]), np.uint64(indptr[row_indices[a] + 1])
        for entry in range(start, stop):
            j = np.uint64(indices[entry])
            dense_row[j] = values[entry] * weights[j]
        for b in range(a + 1):
            other_row = row_indices[b]
            dot_product = 0.0
            for entry in range(np.uint64(indptr[other_row]), np.uint64(indptr[other_row + 1])):
                dot_product += dense_row[np.uint64(indices[entry])] * values[entry]
            out[a, b] = out[b, a] = dot_product
        for entry in range(start, stop):
            dense_row[np.uint64(indices[entry])] = 0
