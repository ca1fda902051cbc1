"""Operations on the values of a table, each dispatched on the storage type.

`values` has shape (n_rows, n_columns). A container that is neither a SciPy sparse matrix nor a
`ChunkedArray` is handled through the NumPy interface. Every container has its own `transpose()`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from radixel._base.types import Array, BoolArray
from radixel.matrix.chunked_array import ChunkedArray
from radixel.matrix.storage import StorageType, get_storage_type


def materialize_array(values: Any) -> Any:
    """Load a `ChunkedArray` into memory. Any other container is returned unchanged."""
    if get_storage_type(values) is not StorageType.CHUNKED:
        return values
    chunks = [values.read_chunk(chunk_slice) for chunk_slice in values.slices]
    if _is_sparse(chunks[0]):
        return (sp.vstack if values.is_row_major else sp.hstack)(chunks)
    return np.concatenate(chunks, axis=0 if values.is_row_major else 1)


def to_dense_array(values: Any) -> Array:
    """Convert `values` to a NumPy array, without a copy if it already is one."""
    values = materialize_array(values)
    return np.asarray(values.toarray() if _is_sparse(values) else values)


def to_csr_if_sparse(values: Any) -> Any:
    """Convert a sparse matrix to CSR. Any other container is returned unchanged."""
    return values.tocsr() if _is_sparse(values) else values


def select_rows(values: Any, row_mask: BoolArray) -> Any:
    """Select the rows where `row_mask` is true, lazily for a `ChunkedArray`."""
    if get_storage_type(values) is StorageType.CHUNKED:
        return values.select_rows(row_mask)
    return to_csr_if_sparse(values)[row_mask]


def select_columns(values: Any, column_indices: Sequence[int]) -> Any:
    """Select the columns at `column_indices`, in that order, lazily for a `ChunkedArray`."""
    if get_storage_type(values) is StorageType.CHUNKED:
        return values.select_columns(column_indices)
    return to_csr_if_sparse(values)[:, column_indices]


def append_column(values: Any, column: Array) -> Any:
    """Load `values` into memory and append `column`, of shape (n_rows, 1)."""
    values = materialize_array(values)
    if _is_sparse(values):
        return sp.hstack([values, sp.csr_array(column)])
    return np.hstack([values, column])


def stack_rows(arrays: Sequence[Any]) -> Any:
    """Concatenate the rows of `arrays`, lazily if each is a row-major `ChunkedArray`.

    Otherwise the result is in memory: CSR if any input is sparse, and dense if none is.
    """
    if not all(map(_is_row_chunked, arrays)):
        arrays = [materialize_array(array) for array in arrays]
        if any(map(_is_sparse, arrays)):
            return sp.vstack([sp.csr_array(array) for array in arrays], format="csr")
        return np.vstack(arrays)
    dtype = np.result_type(*(array.dtype for array in arrays))
    row_offsets = np.cumsum([0, *(array.shape[0] for array in arrays)]).tolist()

    def read_chunk(rows: slice) -> Any:
        i = int(np.searchsorted(row_offsets, rows.start, side="right")) - 1
        local_rows = slice(rows.start - row_offsets[i], rows.stop - row_offsets[i])
        return arrays[i].read_chunk(local_rows).astype(dtype)

    chunk_slices = [
        slice(offset + rows.start, offset + rows.stop)
        for offset, array in zip(row_offsets, arrays, strict=False)
        for rows in array.slices
    ]
    shape = row_offsets[-1], arrays[0].shape[1]
    return ChunkedArray(shape, dtype, True, read_chunk, chunk_slices)


def map_row_chunks(
    values: Any, function: Callable[[Any], Any], n_columns: int, dtype: np.dtype[Any]
) -> Any:
    """Apply `function`, which maps complete rows to rows of `n_columns` values of type `dtype`.

    It is applied lazily to each chunk of a row-major `ChunkedArray`, and otherwise once, in memory.
    """
    if not _is_row_chunked(values):
        return function(materialize_array(values))
    shape = values.shape[0], n_columns
    return ChunkedArray(
        shape, dtype, True, lambda rows: function(values.read_chunk(rows)), values.slices
    )


def map_cells(values: Any, function: Callable[[Any, Any], Any]) -> Any:
    """Apply the elementwise `function(chunk, columns)`, lazily for a `ChunkedArray`.

    `columns`, a slice or an index array, selects the columns of `values` that `chunk` contains.
    `function` must preserve the shape and dtype of `chunk`.
    """
    if get_storage_type(values) is not StorageType.CHUNKED:
        return function(values, slice(None))

    def read_chunk(index: Any) -> Any:
        return function(values.read_chunk(index), slice(None) if values.is_row_major else index)

    return replace(values, read_chunk=read_chunk)


def get_stored_values(values: Any) -> Any:
    """Return the explicit entries of a sparse matrix, or a dense array itself, without a copy."""
    return values.data if _is_sparse(values) else values


def replace_stored_values(values: Any, stored_values: Array) -> Any:
    """Return a container with the structure of `values`, dense or CSR, and `stored_values`."""
    if _is_sparse(values):
        return sp.csr_array((stored_values, values.indices, values.indptr), values.shape)
    return stored_values


def broadcast_row_values(values: Any, row_values: Array) -> Array:
    """Make `row_values`, of shape (n_rows,), broadcastable to `get_stored_values(values)`.

    `values` is dense or CSR.
    """
    if _is_sparse(values):
        return np.repeat(row_values, np.diff(values.indptr))
    return row_values[:, None]


def _is_sparse(values: object) -> bool:
    return get_storage_type(values) is StorageType.SPARSE


def _is_row_chunked(values: Any) -> bool:
    return get_storage_type(values) is StorageType.CHUNKED and values.is_row_major
