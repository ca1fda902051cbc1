"""A float32 CSR feature matrix with multithreaded products, for a bounded number of rows."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from radixel._base.threads import make_chunk_slices, map_in_parallel
from radixel._base.types import Array, FloatArray, IntArray
from radixel.kernels import products
from radixel.matrix.alignment import make_aligned_zeros, pad_to_simd_width

_CHUNK_SIZE = 2**17  # stored entries
_PANEL_WIDTH = 32  # columns of the dense operand that are processed together, to stay in cache
EMPTY_ARRAY = np.empty(0)


class SparseFeatures(NamedTuple):
    """A CSR feature matrix X of shape (n_rows, n_columns)."""

    values: FloatArray  # (nnz,)
    indices: IntArray  # (nnz,)
    indptr: IntArray  # (n_rows + 1,)
    n_columns: int

    @staticmethod
    def allocate_buffers(n_rows: int, n_columns: int, capacity: int) -> "SparseFeatures":
        """Return uninitialised buffers that can hold `capacity` entries."""
        values = np.empty(capacity, np.float32)
        indices = np.empty(capacity, np.int32)
        return SparseFeatures(values, indices, np.empty(n_rows + 1, np.int64), n_columns)

    @staticmethod
    def from_scipy(csr: Any) -> "SparseFeatures":
        values = np.asarray(csr.data, np.float32)
        indices = np.asarray(csr.indices, np.int32)
        return SparseFeatures(values, indices, csr.indptr.astype(np.int64), csr.shape[1])

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    def trim_buffers(self) -> "SparseFeatures":
        """Return a view without the unused capacity."""
        nnz = self.indptr[-1]
        return self._replace(values=self.values[:nnz], indices=self.indices[:nnz])

    def copy_buffers(self) -> "SparseFeatures":
        """Return a copy, so that the larger buffers behind a trimmed view can be freed."""
        return self._replace(values=self.values.copy(), indices=self.indices.copy())

    def to_scipy(self) -> Any:
        indptr = self.indptr.astype(np.int32)  # otherwise SciPy would upcast `indices` to int64
        return sp.csr_array((self.values, self.indices, indptr), (self.n_rows, self.n_columns))

    def take_rows(self, rows: IntArray) -> "SparseFeatures":
        """Return a copy of `rows`, an array of row indices."""
        return SparseFeatures.from_scipy(self.to_scipy()[rows])

    def extract_columns(self, columns: IntArray) -> Any:
        """Return a copy of `columns`, an array of column indices, as a SciPy CSR array."""
        return self.to_scipy()[:, columns]

    def make_row_slices(self, chunk_size: int = _CHUNK_SIZE, max_chunks: int = 32) -> list[slice]:
        """Split the rows into chunks of about `chunk_size` entries, but at most `max_chunks`."""
        n_chunks = min(max_chunks, max(1, self.values.size // chunk_size))
        return make_chunk_slices(self.n_rows, -(-self.n_rows // n_chunks))

    def get_csr_arrays(self, rows: slice) -> tuple[Array, Array, Array]:
        """Return `(values, indices, indptr)` for the kernels. Only `indptr` is sliced to `rows`."""
        return self.values, self.indices, self.indptr[rows.start : rows.stop + 1]

    def multiply_into(
        self, weights: FloatArray, out: FloatArray, rows: slice = slice(0, 2**62)
    ) -> None:
        """Write `X[rows] @ weights` to `out[rows]`.

        `weights` has shape (n_columns, k) and `out` has shape (n_rows, k), where k is a multiple
        of `FLOAT32_WIDTH`.
        """
        products.multiply_sparse(
            *self.get_csr_arrays(rows), weights, out[rows], EMPTY_ARRAY, EMPTY_ARRAY
        )

    def matmul(self, right: Array, row_scales: FloatArray | None = None) -> FloatArray:
        """Return `X @ diag(row_scales) @ right`, of shape (n_rows, k).

        `right` has shape (n_columns, k), and the optional `row_scales` has shape (n_columns,).
        """
        if right.shape[1] > _PANEL_WIDTH:
            return np.hstack([self.matmul(panel, row_scales) for panel in _split_panels(right)])
        padded = pad_to_simd_width(right, row_scales)
        out = make_aligned_zeros((self.n_rows, padded.shape[1]))
        map_in_parallel(lambda rows: self.multiply_into(padded, out, rows), self.make_row_slices())
        return out[:, : right.shape[1]]

    def matmul_transposed(self, right: Array, row_scales: FloatArray | None = None) -> FloatArray:
        """Return `X.T @ diag(row_scales) @ right`, of shape (n_columns, k).

        `right` has shape (n_rows, k), and the optional `row_scales` has shape (n_rows,).
        """
        if right.shape[1] > _PANEL_WIDTH:
            return np.hstack(
                [self.matmul_transposed(panel, row_scales) for panel in _split_panels(right)]
            )
        padded = pad_to_simd_width(right, row_scales)
        product = self._reduce_rows(
            products.add_transposed_product, padded, padded.shape[1], np.float32
        )
        return product[:, : right.shape[1]]

    def compute_raw_moments(self, row_scales: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the column means and mean squares of `diag(row_scales) @ X`.

        `row_scales` has shape (n_rows,), and each result has shape (n_columns,).
        """
        sums = self._reduce_rows(products.add_sparse_column_moments, row_scales, 2, np.float64)
        moments = sums / self.n_rows
        return moments[:, 0], moments[:, 1]

    def compute_column_max(self) -> FloatArray:
        """Return each column's maximum."""

        def compute_chunk_max(entries: slice) -> Array:
            column_max = np.zeros(self.n_columns, np.float32)
            products.update_column_max(self.values[entries], self.indices[entries], column_max)
            return column_max

        slices = make_chunk_slices(self.values.size, max(8 * _CHUNK_SIZE, 16 * self.n_columns))
        return np.asarray(np.max(map_in_parallel(compute_chunk_max, slices), axis=0))

    def compute_nonzero_min_and_count(self) -> tuple[FloatArray, IntArray]:
        """Return each column's smallest non-zero value (inf if none) and non-zero count."""
        column_min = np.full(self.n_columns, np.inf, np.float32)
        np.minimum.at(column_min, self.indices, self.values)
        return column_min, np.bincount(self.indices, minlength=self.n_columns)

    def rescale_nonzero(self, offsets: FloatArray, factors: FloatArray) -> None:
        """Set non-zero values to `(value - offsets) * factors`; both have shape (n_columns,)."""
        self.values[:] = (self.values - offsets[self.indices]) * factors[self.indices]

    def reserve_entries(self, pattern: "SparseFeatures") -> tuple["SparseFeatures", IntArray]:
        """Add an explicit entry for each cell of `pattern`, which must be zero in X.

        `pattern` has the shape of X. Return the extended matrix, whose indices are unsorted, and
        the offsets of the new entries in its `values`.
        """
        extended = SparseFeatures.from_scipy(
            sp.hstack([self.to_scipy(), pattern.to_scipy()], format="csr")
        )
        offsets = np.flatnonzero(extended.indices >= self.n_columns)
        extended.indices[offsets] = pattern.indices
        return extended._replace(n_columns=self.n_columns), offsets

    def compute_gram_matrix(self, rows: IntArray, weights: FloatArray) -> FloatArray:
        """Return `X[rows] @ diag(weights) @ X[rows].T` for a small number of rows.

        `rows` has shape (n_selected,), and `weights` has shape (n_columns,).
        """
        gram = np.empty((len(rows), len(rows)))
        products.compute_sparse_gram(*self[:3], rows, weights, gram)
        return gram

    def compute_squared_norms(self, weights: FloatArray) -> FloatArray:
        """Return `X**2 @ weights`, for `weights` of shape (n_columns,)."""
        out = np.empty(self.n_rows)
        slices = self.make_row_slices(4 * _CHUNK_SIZE)
        map_in_parallel(
            lambda rows: products.compute_sparse_squared_norms(
                *self.get_csr_arrays(rows), weights, out[rows]
            ),
            slices,
        )
        return out

    def _reduce_rows(
        self, kernel: Any, row_operand: FloatArray, width: int, dtype: Any
    ) -> FloatArray:
        """Run `kernel` on each chunk of rows, and sum its outputs of shape (n_columns, width).

        `row_operand` has shape (n_rows, ...), and is sliced to match each chunk.
        """

        def reduce_chunk(rows: slice) -> Array:
            accumulator = make_aligned_zeros((self.n_columns, width), dtype)
            kernel(*self.get_csr_arrays(rows), row_operand[rows], accumulator)
            return accumulator

        # Each chunk needs a separate accumulator, so use at most 8 chunks. A power of two divides
        # evenly among threads.
        n_work_units = self.values.size // (_CHUNK_SIZE + 24 * self.n_columns)
        n_chunks = 2 ** min(3, (n_work_units // 2).bit_length())
        partial_sums = map_in_parallel(reduce_chunk, self.make_row_slices(1, max_chunks=n_chunks))
        for partial_sum in partial_sums[1:]:
            partial_sums[0] += partial_sum
        return partial_sums[0]


def _split_panels(array: Array) -> list[Array]:
    """Split `array`, of shape (n, k), into views of at most `_PANEL_WIDTH` columns."""
    return np.split(array, range(_PANEL_WIDTH, array.shape[1], _PANEL_WIDTH), axis=1)
