"""Selection of the `Matrix` implementation for each type of storage."""

from functools import partial
from typing import Any

import numpy as np

from radixel._base.errors import InputError
from radixel._base.types import IntArray
from radixel.matrix.base import InMemoryMatrix, Matrix
from radixel.matrix.chunks import ChunkLoader, RowChunkedMatrix
from radixel.matrix.column_chunks import ColumnChunkedMatrix
from radixel.matrix.dense import DenseMatrix
from radixel.matrix.distributed import wrap_dask_array
from radixel.matrix.sparse import SparseMatrix
from radixel.matrix.storage import StorageType, get_storage_type, unwrap_container
from radixel.matrix.values import normalize_values

_MAX_SPARSE_DENSITY = 0.2  # the fraction of non-zero cells below which rows are gathered as CSR


def as_matrix(array: Any, missing_codes: tuple[int, ...] = ()) -> Matrix:
    """Wrap a numeric `array` of shape (n_rows, n_columns), without a copy if its layout allows."""
    wrap_in_memory = partial(_wrap_in_memory, missing_codes=missing_codes)
    match get_storage_type(array):
        case StorageType.GPU_DENSE:
            from radixel.matrix.device import wrap_dense_device_array

            return wrap_dense_device_array(array, missing_codes)
        case StorageType.GPU_SPARSE:
            from radixel.matrix.device import wrap_sparse_device_array

            _validate_sparse_missing_codes(missing_codes)
            return wrap_sparse_device_array(array, missing_codes)
        case StorageType.CHUNKED:
            loader = ChunkLoader(
                array.slices,
                lambda chunk_slice: wrap_in_memory(array.read_chunk(chunk_slice)),
                array.supports_fancy_indexing,
            )
            if array.is_row_major:
                return RowChunkedMatrix(array.shape, loader.map_reduce)
            return ColumnChunkedMatrix(array.shape, loader)
        case StorageType.DASK:
            return wrap_dask_array(array, wrap_in_memory)
        case _:
            return wrap_in_memory(array)


def gather_in_memory(matrix: Matrix, rows: IntArray, density: float) -> InMemoryMatrix:
    """Load the rows at the indices `rows`, of shape (n_selected,), as a dense or sparse matrix.

    `density`, the fraction of non-zero cells, selects the format.
    """
    return matrix.gather_rows(rows, SparseMatrix if density < _MAX_SPARSE_DENSITY else DenseMatrix)


def _wrap_in_memory(array: Any, missing_codes: tuple[int, ...]) -> InMemoryMatrix:
    """Wrap a 2D array in host memory as a `DenseMatrix` or a `SparseMatrix`."""
    unwrapped = unwrap_container(array)  # a Dask chunk may be a pydata/sparse array
    if get_storage_type(unwrapped) is not StorageType.SPARSE:
        return DenseMatrix(*normalize_values(np.asarray(array), missing_codes))
    _validate_sparse_missing_codes(missing_codes)
    return SparseMatrix.from_scipy(unwrapped, missing_codes)


def _validate_sparse_missing_codes(missing_codes: tuple[int, ...]) -> None:
    if 0 in missing_codes:
        raise InputError(
            "missing_values contains 0, but the zeros of a sparse matrix are implicit and cannot "
            "be missing. Encode missing cells as NaN or a non-zero code, or pass a dense array."
        )
