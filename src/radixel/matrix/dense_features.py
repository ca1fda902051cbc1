"""A dense float32 feature matrix, and the choice between the dense and sparse layouts."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from radixel._base.threads import make_chunk_slices, map_in_parallel
from radixel._base.types import Array, FloatArray, IntArray
from radixel.kernels import products
from radixel.kernels.indexing import scatter_to_dense
from radixel.matrix.base import InMemoryMatrix
from radixel.matrix.records import Encoding
from radixel.matrix.sparse_features import SparseFeatures

_MIN_DENSITY = 0.35  # the fraction of non-zero features from which the dense layout is faster
_DENSITY_SAMPLE_ROWS = 64
_CHUNK_CELLS = 2**19
_MIN_MATMUL_BLOCK_ROWS = 256


class DenseFeatures(NamedTuple):
    """A dense feature matrix X of shape (n_rows, n_columns).

    The methods have the same contracts and shapes as the methods of `SparseFeatures`.
    """

    values: FloatArray  # (n_rows * n_columns,), in row-major order
    n_columns: int

    @property
    def n_rows(self) -> int:
        return len(self.values) // self.n_columns

    @property
    def array(self) -> FloatArray:
        """A view of `values` with shape (n_rows, n_columns)."""
        return self.values.reshape(-1, self.n_columns)

    def take_rows(self, rows: IntArray) -> "DenseFeatures":
        return self._replace(values=self.array[rows].ravel())

    def extract_columns(self, columns: IntArray) -> Any:
        return sp.csr_array(self.array.take(columns, axis=1))

    def matmul(self, right: Array, row_scales: FloatArray | None = None) -> FloatArray:
        """Return `X @ diag(row_scales) @ right`, for `right` of shape (n_columns, k)."""
        return _matmul_in_blocks(self.array, right, row_scales)

    def matmul_transposed(self, right: Array, row_scales: FloatArray | None = None) -> FloatArray:
        """Return `X.T @ diag(row_scales) @ right`, for `right` of shape (n_rows, k)."""
        return _matmul_in_blocks(self.array.T, right, row_scales)

    def compute_raw_moments(self, row_scales: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each column's mean and mean square, with `row_scales` of shape (n_rows,)."""

        def sum_chunk(rows: slice) -> FloatArray:
            sums = np.zeros((2, self.n_columns))
            products.add_dense_column_moments(self.array[rows], row_scales[rows], sums)
            return sums

        chunk_sums = map_in_parallel(sum_chunk, self._make_row_slices())
        means, mean_squares = np.sum(chunk_sums, axis=0) / self.n_rows
        return means, mean_squares

    def compute_column_max(self) -> FloatArray:
        """Return each column's maximum."""
        chunk_maxima = map_in_parallel(
            lambda rows: self.array[rows].max(axis=0), self._make_row_slices()
        )
        return np.asarray(np.max(chunk_maxima, axis=0))

    def compute_nonzero_min_and_count(self) -> tuple[FloatArray, IntArray]:
        """Return each column's smallest non-zero value (inf if none) and non-zero count."""
        is_nonzero = self.array > 0
        return self.array.min(axis=0, where=is_nonzero, initial=np.inf), is_nonzero.sum(axis=0)

    def rescale_nonzero(self, offsets: FloatArray, factors: FloatArray) -> None:
        """Set non-zero values to `(value - offsets) * factors`; both have shape (n_columns,)."""

        def rescale_chunk(rows: slice) -> None:
            chunk = self.array[rows]
            chunk[:] = (chunk - offsets * (chunk > 0)) * factors

        map_in_parallel(
            rescale_chunk, make_chunk_slices(self.n_rows, _CHUNK_CELLS // self.n_columns)
        )

    def reserve_entries(self, pattern: SparseFeatures) -> tuple["DenseFeatures", IntArray]:
        """Return this matrix, which stores every cell, and the offsets of `pattern` in `values`."""
        row_offsets = np.arange(self.n_rows) * self.n_columns
        return self, np.repeat(row_offsets, np.diff(pattern.indptr)) + pattern.indices

    def compute_gram_matrix(self, rows: IntArray, weights: FloatArray) -> FloatArray:
        """Return `X[rows] @ diag(weights) @ X[rows].T`, for `weights` of shape (n_columns,)."""
        weighted_rows = self.array[rows] * np.sqrt(weights)
        return np.asarray(weighted_rows @ weighted_rows.T)

    def compute_squared_norms(self, weights: FloatArray) -> FloatArray:
        """Return `X**2 @ weights`, for `weights` of shape (n_columns,)."""
        out = np.empty(self.n_rows)
        array = self.array
        map_in_parallel(
            lambda rows: products.compute_dense_squared_norms(array[rows], weights, out[rows]),
            self._make_row_slices(),
        )
        return out

    def _make_row_slices(self) -> list[slice]:
        """Split the rows into chunks of about `_CHUNK_CELLS` cells, but at most 16 chunks."""
        return make_chunk_slices(
            self.n_rows, max(_CHUNK_CELLS // self.n_columns, -(-self.n_rows // 16))
        )


def build_feature_matrix(
    matrix: InMemoryMatrix, encoding: Encoding
) -> tuple[SparseFeatures | DenseFeatures, Any, int]:
    """Encode `matrix` in the layout, dense or sparse, whose products are faster.

    The density is estimated from the first rows, so the rows must be in random order. Return
    the features, of shape (n_rows, n_features); the SciPy CSR indicator matrix of missing cells,
    of shape (n_rows, n_columns); and the number of non-zero feature values.
    """
    n_rows, n_columns = matrix.shape
    features_per_column = np.diff(encoding.indptr)
    sample_rows = slice(0, min(n_rows, _DENSITY_SAMPLE_ROWS))
    features, missing = matrix.take_rows(sample_rows).encode_features(encoding)
    n_features = features.n_columns
    # Imputation will add an entry for every feature of a missing cell.
    n_sample_entries = features.values.size + features_per_column[missing.indices].sum()
    if n_sample_entries < _MIN_DENSITY * features.n_rows * n_features:
        features, missing = matrix.encode_features(encoding)
        return features, missing.to_scipy(), features.values.size
    dense_features = DenseFeatures(np.zeros(n_rows * n_features, np.float32), n_features)

    def encode_chunk(rows: slice) -> tuple[Any, int]:
        features, missing = matrix.take_rows(rows).encode_features(encoding)
        scatter_to_dense(*features[:3], dense_features.array[rows])
        return missing.to_scipy(), features.values.size

    slices = make_chunk_slices(n_rows, max(16, _CHUNK_CELLS // n_columns))
    missing_chunks, nonzero_counts = zip(*map_in_parallel(encode_chunk, slices), strict=True)
    return dense_features, sp.vstack(missing_chunks, "csr"), sum(nonzero_counts)


def _matmul_in_blocks(left: FloatArray, right: Array, row_scales: FloatArray | None) -> FloatArray:
    """Compute `left @ diag(row_scales) @ right` in float32, in parallel over row blocks.

    The shapes are (m, n) for `left`, (n, k) for `right` and (n,) for `row_scales`.
    """
    scaled = np.multiply(right, 1 if row_scales is None else row_scales[:, None], dtype=np.float32)
    out = np.empty((len(left), right.shape[1]), np.float32)
    block_size = max(_MIN_MATMUL_BLOCK_ROWS, _CHUNK_CELLS // left.shape[1])
    slices = make_chunk_slices(len(left), block_size)
    map_in_parallel(lambda rows: np.matmul(left[rows], scaled, out=out[rows]), slices)
    return out
