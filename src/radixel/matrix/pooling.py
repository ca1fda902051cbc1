"""Column pooling, which reduces the width of a very sparse matrix without dropping any entry.

The columns in `column_mask` are retained. The entries of all other columns are reassigned to
`pool_column`, which must be a retained column. A row can then have duplicate and unsorted column
indices, so the result is valid only for sums along rows.
"""

from collections.abc import Callable

import numpy as np

from radixel._base.threads import make_chunk_slices
from radixel._base.types import BoolArray
from radixel.matrix.base import InMemoryMatrix, Matrix
from radixel.matrix.chunks import ChunkLoader, RowChunkedMatrix
from radixel.matrix.sparse import SparseMatrix

# Non-zero values per chunk, for an in-memory source and for a source read with `gather_rows`.
_IN_MEMORY_CHUNK_SIZE = 2**22
_GATHER_CHUNK_SIZE = 2**25


def find_nonzero_columns(matrix: InMemoryMatrix) -> BoolArray:
    """Return a mask of shape (n_columns,) of the columns that are non-zero in any row."""
    sparse = SparseMatrix.from_matrix(matrix)
    column_mask = np.zeros(matrix.shape[1], bool)
    column_mask[sparse.indices[sparse.values != 0]] = True
    return column_mask


def pool_columns(matrix: Matrix, column_mask: BoolArray, pool_column: int) -> Matrix:
    """Lazily pool the columns where `column_mask`, of shape (n_columns,), is false."""
    pool_chunk = make_column_pooler(column_mask, pool_column)
    n_rows = matrix.shape[0]
    n_retained = int(np.count_nonzero(column_mask))
    if isinstance(matrix, RowChunkedMatrix):
        return matrix.transform_chunks(pool_chunk, n_retained)

    def load_chunk(rows: slice) -> InMemoryMatrix:
        if isinstance(matrix, InMemoryMatrix):
            return pool_chunk(matrix.take_rows(rows))
        return pool_chunk(matrix.gather_rows(np.arange(rows.start, rows.stop), SparseMatrix))

    chunk_size = _IN_MEMORY_CHUNK_SIZE if isinstance(matrix, InMemoryMatrix) else _GATHER_CHUNK_SIZE
    rows_per_chunk = chunk_size * n_rows // (1 + int(matrix.row_summary.n_nonzero.sum()))
    loader = ChunkLoader(make_chunk_slices(n_rows, rows_per_chunk), load_chunk)
    return RowChunkedMatrix((n_rows, n_retained), loader.map_reduce)


def make_column_pooler(
    column_mask: BoolArray, pool_column: int
) -> Callable[[InMemoryMatrix], InMemoryMatrix]:
    """Return a function that pools an in-memory chunk; `column_mask` has shape (n_columns,)."""
    retained_columns = np.flatnonzero(column_mask)
    pool_index = int(np.searchsorted(retained_columns, pool_column))
    # New indices are stored relative to `pool_index`, so most of this array is never written.
    index_offsets = np.zeros(len(column_mask), np.int32)
    index_offsets[retained_columns] = np.arange(len(retained_columns)) - pool_index

    def pool_chunk(chunk: InMemoryMatrix) -> InMemoryMatrix:
        csr = SparseMatrix.from_matrix(
            chunk if chunk.is_row_major else chunk.take_rows(slice(0, chunk.shape[0]))
        )
        values = csr.values
        indices = index_offsets[csr.indices] + np.int32(pool_index)
        # Pooled columns are zero in every training row, so a missing cell is imputed as 0.
        is_pooled_missing = csr.is_missing(values) & (indices == pool_index)
        if is_pooled_missing.any():
            values = np.where(is_pooled_missing, values.dtype.type(0), values)
        shape = csr.shape[0], len(retained_columns)
        return SparseMatrix((values, indices, csr.indptr), shape, True, csr.missing_code)

    return pool_chunk
