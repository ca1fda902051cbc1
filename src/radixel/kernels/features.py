"""Row summaries and feature encoding (see `RowSummary` and `Encoding` in `radixel.matrix.records`).

In row-major kernels, row i is `values[indptr[i] : indptr[i + 1]]`. `indices` holds the column
indices of a CSR matrix, and is None for a dense matrix.
"""

from typing import Any

import numpy as np

from radixel._base.types import Array, FloatArray, HashArray, IntArray
from radixel.kernels.cells import cast_to_count, get_max_if_valid, is_count, is_missing
from radixel.kernels.indexing import find_lower_bound
from radixel.kernels.jit import fastmath_helper, inline_helper, kernel
from radixel.kernels.simd import (
    FLOAT32_WIDTH,
    FLOAT64_WIDTH,
    count_trailing_zeros,
    load,
    mask_less_than,
    prefetch,
)
from radixel.kernels.simd_math import log_in_place

PASSTHROUGH, LOG1P, ONE_HOT = 0, 1, 2
MISSING_HASH_SENTINEL = 2**41 + 1  # odd, and greater than any valid count
_CELLS_PER_MASK = 64  # one bit of an int64 per cell


@inline_helper
def _get_column_index(indices: Any, row_start: Any, offset: Any) -> Any:
    """Return the column of a row's entry number `offset`; `indices` is (nnz,) or None."""
    if indices is None:
        return offset
    return np.uint64(indices[row_start + offset])


@kernel
def summarize_rows(
    values: Array,
    indices: Any,
    indptr: IntArray,
    missing_code: Any,
    hash_keys: HashArray,
    first_row: int,
    out: IntArray,
) -> bool:
    """Summarise a row-major chunk of rows. Return False if a cell is neither a count nor missing.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_chunk_rows + 1,); `hash_keys` (n_columns,).
    Output: `out` (4, n_rows), the fields of a `RowSummary`, written from `out[:, first_row]` on.
    """
    for i in range(len(indptr) - 1):
        row_start = np.uint64(indptr[i])
        row = values[indptr[i] : indptr[i + 1]]
        # The two loops are separate because only the first vectorises for every dtype.
        has_invalid = n_nonzero = n_missing = np.int32(0)
        for offset in range(len(row)):
            cell_is_missing = is_missing(row[offset], missing_code)
            has_invalid |= not (cell_is_missing | is_count(row[offset]))
            n_nonzero = np.int32(n_nonzero + ((row[offset] != 0) & (not cell_is_missing)))
            n_missing = np.int32(n_missing + cell_is_missing)
        if has_invalid:
            return False
        row_hash, total = np.uint64(0), np.int64(0)
        for offset in range(np.uint64(len(row))):
            cell_is_missing = n_missing > 0 and is_missing(row[offset], missing_code)
            count = np.int64(MISSING_HASH_SENTINEL) if cell_is_missing else np.int64(row[offset])
            row_hash += hash_keys[_get_column_index(indices, row_start, offset)] * np.uint64(count)
            total += count
            if indices is not None:  # the prefetch also prevents slow vector gathers of the keys
                prefetch(row, (offset + np.uint64(1024),))
        row_index = first_row + i
        total -= n_missing * MISSING_HASH_SENTINEL
        out[0, row_index], out[1, row_index] = row_hash, total
        out[2, row_index], out[3, row_index] = n_nonzero, n_missing
    return True


@kernel
def summarize_sparse_columns(
    values: Array,
    indices: IntArray,
    indptr: IntArray,
    missing_code: Any,
    hash_keys: HashArray,
    first_row: int,
    stop_row: int,
    out: IntArray,
) -> bool:
    """Summarise a row range of a CSC matrix. Return False if a cell is invalid.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_columns + 1,); `hash_keys` (n_columns,).
    Output: `out` (4, n_rows), the fields of a `RowSummary`, written to `[:, first_row:stop_row]`.
    """
    # The transposed layout keeps the four fields of a row in one cache line.
    summaries = np.zeros((stop_row - first_row, 4), np.int64)
    min_count = max_count = np.int64(0)
    for j in range(len(indptr) - 1):
        start = find_lower_bound(indices, indptr[j], indptr[j + 1], first_row)
        key = np.int64(hash_keys[j])
        stop = find_lower_bound(indices, start, indptr[j + 1], stop_row)
        for entry in range(np.uint64(start), np.uint64(stop)):
            row = np.uint64(indices[entry] - first_row)
            count = np.int64(cast_to_count(values[entry], missing_code))
            if is_missing(values[entry], missing_code):
                summaries[row, 0] += key * MISSING_HASH_SENTINEL
                summaries[row, 3] += 1
                continue
            summaries[row, 0] += key * count
            summaries[row, 1] += count
            summaries[row, 2] += count != 0
            min_count, max_count = min(min_count, count), max(max_count, count)
    for i in range(len(summaries)):
        for field in range(4):
            out[field, first_row + i] = summaries[i, field]
    return bool(get_max_if_valid(min_count, max_count) >= 0)


@kernel
def summarize_dense_columns(
    columns: Array,
    missing_code: Any,
    hash_keys: HashArray,
    first_row: int,
    stop_row: int,
    out: IntArray,
) -> bool:
    """Summarise a row range of a dense column-major matrix. Return False if a cell is invalid.

    Inputs: `columns` (n_columns, n_rows); `hash_keys` (n_columns,).
    In/out: `out` (4, n_rows), initially zero; the fields of a `RowSummary` are added to
    `[:, first_row:stop_row]`.
    """
    hashes, totals = out[0, first_row:stop_row], out[1, first_row:stop_row]
    n_nonzero = np.zeros(stop_row - first_row, np.uint8)
    n_missing = np.zeros(stop_row - first_row, np.uint8)
    for j in range(len(columns)):
        column = columns[j, first_row:stop_row]
        key = np.int64(hash_keys[j])
        has_invalid = np.uint8(0)
        # The loops are separate so that each vectorises with the narrowest possible dtype.
        for i in range(len(column)):
            cell_is_missing = is_missing(column[i], missing_code)
            has_invalid = np.uint8(has_invalid | (not (cell_is_missing | is_count(column[i]))))
            n_nonzero[i] += np.uint8((column[i] != 0) & (not cell_is_missing))
            n_missing[i] += np.uint8(cell_is_missing)
        if has_invalid:
            return False
        for i in range(len(column)):
            cell_is_missing = is_missing(column[i], missing_code)
            count = np.int64(MISSING_HASH_SENTINEL) if cell_is_missing else np.int64(column[i])
            hashes[i] += key * count
            totals[i] += count
        if j % 255 == 254 or j == len(columns) - 1:  # flush the uint8 counters before they overflow
            for i in range(len(column)):
                totals[i] -= np.int64(n_missing[i]) * MISSING_HASH_SENTINEL
                out[2, first_row + i] += n_nonzero[i]
                out[3, first_row + i] += n_missing[i]
                n_nonzero[i] = n_missing[i] = 0
    return True


@kernel
def encode_homogeneous_rows(
    values: Array,
    indices: Any,
    indptr: IntArray,
    missing_code: Any,
    column_to_feature: IntArray,
    use_log1p: bool,
    depth: float,
    depth_factors: FloatArray,
    out_values: FloatArray,
    out_indices: IntArray,
    out_indptr: IntArray,
    missing_indices: IntArray,
    missing_indptr: IntArray,
) -> None:
    """Encode rows whose columns are all `PASSTHROUGH` or all `LOG1P`, as `encode_mixed_rows` does.

    Counts below FLOAT64_WIDTH - 1 are transformed through a lookup table, computed once per row.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_rows + 1,); `column_to_feature` (n_columns,),
    -1 for unused columns; `depth_factors` (n_rows,), or empty to compute them from `depth`.
    Outputs: `out_values`, `out_indices`, `missing_indices` (nnz,), filled from the start;
    `out_indptr`, `missing_indptr` (n_rows + 1,).
    """
    max_length = _find_max_row_length(indptr)
    counts = np.empty(max_length + _CELLS_PER_MASK, np.float32)
    capped_counts = np.empty(max_length, np.uint32)
    log_buffer = np.ones(max_length + 2 * FLOAT64_WIDTH)
    large_entries = np.empty(max_length, np.uint64)  # output entries that the table does not cover
    lookup_table = np.empty(FLOAT64_WIDTH, np.float32)
    out_nnz = missing_nnz = np.uint64(0)
    out_indptr[0] = missing_indptr[0] = 0
    for i in range(len(indptr) - 1):
        row_start = np.uint64(indptr[i])
        row = values[indptr[i] : indptr[i + 1]]
        row_total, n_missing = _read_counts(row, missing_code, counts, capped_counts)
        for offset in range(np.uint64(len(row) if n_missing else 0)):
            if is_missing(row[offset], missing_code):
                missing_indices[missing_nnz] = _get_column_index(indices, row_start, offset)
                missing_nnz += np.uint64(1)
        depth_factor = _compute_depth_factor(
            depth * (1 - n_missing / len(column_to_feature)), row_total, depth, depth_factors, i
        )
        for capped in range(FLOAT64_WIDTH):
            log_buffer[capped] = 1 + depth_factor * capped
        log_in_place(log_buffer, FLOAT64_WIDTH * use_log1p)
        for capped in range(FLOAT64_WIDTH):
            lookup_table[capped] = log_buffer[capped] if use_log1p else capped
        n_large = 0
        for start in range(0, len(row), _CELLS_PER_MASK):
            # Dense rows iterate over a bitmask, since a branch on each zero would be mispredicted.
            mask = _compute_nonzero_mask(counts, start) if indices is None else -1
            mask &= -1 if start + _CELLS_PER_MASK <= len(row) else ~(-1 << (len(row) - start))
            while mask:
                cell = np.uint64(start + count_trailing_zeros(mask))
                mask &= mask - 1
                capped = capped_counts[cell]
                feature = column_to_feature[_get_column_index(indices, row_start, cell)]
                if capped == 0 or feature < 0:
                    continue
                out_values[out_nnz], out_indices[out_nnz] = lookup_table[capped], feature
                if capped == FLOAT64_WIDTH - 1:
                    out_values[out_nnz] = counts[cell]
                    large_entries[n_large] = out_nnz
                    log_buffer[n_large] = 1 + depth_factor * counts[cell]
                    n_large += use_log1p
                out_nnz += np.uint64(1)
        log_in_place(log_buffer, n_large)
        for k in range(n_large):
            out_values[large_entries[k]] = log_buffer[k]
        out_indptr[i + 1], missing_indptr[i + 1] = out_nnz, missing_nnz


@inline_helper
def _find_max_row_length(indptr: IntArray) -> int:
    """Return the largest number of entries in a row, given `indptr` (n_rows + 1,)."""
    max_length = 0
    for i in range(len(indptr) - 1):
        max_length = max(max_length, indptr[i + 1] - indptr[i])
    return max_length


@inline_helper
def _compute_nonzero_mask(counts: FloatArray, start: int) -> int:
    """Return a bitmask of the positive values in the 1-D `counts[start:][:_CELLS_PER_MASK]`."""
    mask = 0
    for offset in range(0, _CELLS_PER_MASK, FLOAT32_WIDTH):
        mask |= mask_less_than(0 - load(counts, (start + offset,)), 0) << offset
    return mask


@fastmath_helper
def _read_counts(
    row: Array, missing_code: Any, counts: FloatArray, capped_counts: IntArray
) -> tuple[float, int]:
    """Convert `row` (row_length,) to counts, and return their sum and the number of missing cells.

    Outputs, each (at least row_length,): `counts`, with 0 for missing cells; `capped_counts`, the
    counts capped at FLOAT64_WIDTH - 1.
    """
    row_total, n_missing = 0.0, np.int32(0)
    for offset in range(len(row)):
        cell_is_missing = is_missing(row[offset], missing_code)
        counts[offset] = count = np.float32(0) if cell_is_missing else np.float32(row[offset])
        capped_counts[offset] = np.int32(
            count if count < np.float32(FLOAT64_WIDTH) else np.float32(FLOAT64_WIDTH - 1)
        )
        n_missing = np.int32(n_missing + cell_is_missing)
    # A float64 sum inside the first loop would halve that loop's vector width.
    for offset in range(len(row)):
        row_total += counts[offset]
    return row_total, int(n_missing)


@inline_helper
def _compute_depth_factor(
    target_total: float, row_total: float, depth: float, depth_factors: FloatArray, row_index: int
) -> float:
    """Return the factor that scales `row_total` to `target_total`, or 1 if `depth` is 0.

    Precomputed `depth_factors` (n_rows,) take precedence, unless the array is empty.
    """
    if depth_factors.size:
        return depth_factors[row_index]  # type: ignore[no-any-return]
    return target_total / max(row_total, 1.0) if depth else 1.0


@kernel
def encode_mixed_rows(
    values: Array,
    indices: Any,
    indptr: IntArray,
    missing_code: Any,
    transforms: IntArray,
    feature_indptr: IntArray,
    category_values: IntArray,
    depth: float,
    depth_factors: FloatArray,
    out_values: FloatArray,
    out_indices: IntArray,
    out_indptr: IntArray,
    missing_indices: IntArray,
    missing_indptr: IntArray,
) -> None:
    """Encode rows as a CSR feature matrix and a CSR pattern of missing cells.

    Inputs: `values`, `indices` (nnz,); `indptr` (n_rows + 1,); the `Encoding` fields `transforms`
    (n_columns,), `feature_indptr` (n_columns + 1,) and `category_values` (n_features,);
    `depth_factors` (n_rows,), which scale each row's `LOG1P` counts, or empty to compute them from
    `depth`.
    Outputs: `out_values`, `out_indices`, `missing_indices` (nnz,), filled from the start;
    `out_indptr`, `missing_indptr` (n_rows + 1,).
    """
    n_log_columns = 0
    log_entries = np.empty(_find_max_row_length(indptr), np.uint64)
    for transform in transforms:
        n_log_columns += transform == LOG1P
    out_nnz = missing_nnz = np.uint64(0)
    out_indptr[0] = missing_indptr[0] = 0
    for i in range(len(indptr) - 1):
        row_start, row_length = np.uint64(indptr[i]), np.uint64(indptr[i + 1] - indptr[i])
        row_total, n_missing, n_log_entries = 0.0, 0, 0  # over the `LOG1P` columns only
        for offset in range(row_length):
            value = values[row_start + offset]
            j = _get_column_index(indices, row_start, offset)
            count = np.int64(cast_to_count(value, missing_code))
            cell_is_missing = is_missing(value, missing_code)
            feature, feature_stop = feature_indptr[j], feature_indptr[j + np.uint64(1)]
            has_features = feature < feature_stop
            use_log1p = transforms[j] == LOG1P
            if transforms[j] == ONE_HOT and has_features:
                # Categories numbered 0, 1, 2, ... need no search. An unknown category is missing.
                if count < feature_stop - feature and category_values[feature + count] == count:
                    feature += count
                else:
                    feature = find_lower_bound(category_values, feature, feature_stop, count)
                    cell_is_missing |= feature == feature_stop or category_values[feature] != count
                count = np.int64(not cell_is_missing)
            if cell_is_missing:
                missing_indices[missing_nnz] = j
                missing_nnz += np.uint64(1)
                n_missing += use_log1p
            row_total += count * use_log1p
            if count != 0 and has_features:
                out_values[out_nnz], out_indices[out_nnz] = count, feature
                if use_log1p:
                    log_entries[n_log_entries] = out_nnz
                    n_log_entries += 1
                out_nnz += np.uint64(1)
        out_indptr[i + 1], missing_indptr[i + 1] = out_nnz, missing_nnz
        depth_factor = _compute_depth_factor(
            depth * (1 - n_missing / n_log_columns), row_total, depth, depth_factors, i
        )
        for k in range(n_log_entries):
            out_values[log_entries[k]] = np.log1p(depth_factor * out_values[log_entries[k]])
