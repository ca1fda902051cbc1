"""Dense and sparse CuPy matrices. Passes run on the GPU, and products stay in device memory."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import cupy as cp
import numpy as np

from radixel._base.threads import make_chunk_slices
from radixel._base.types import Array, BoolArray, FloatArray, IntArray
from radixel.kernels import cuda as kernels
from radixel.kernels.cells import MAX_CELL_VALUE
from radixel.kernels.features import LOG1P, MISSING_HASH_SENTINEL, ONE_HOT
from radixel.matrix.base import InMemoryMatrix, Matrix
from radixel.matrix.chunks import ChunkLoader, RowChunkedMatrix
from radixel.matrix.dense import DenseMatrix
from radixel.matrix.hashing import compute_range_keys
from radixel.matrix.records import (
    BlockWeights,
    ColumnMoments,
    Encoding,
    FeatureWeights,
    GroupSums,
    ProductRequest,
    ProductResult,
    RowSummary,
)
from radixel.matrix.sparse import SparseMatrix
from radixel.matrix.values import compute_missing_mask, normalize_values

_CHUNK_CELLS = 2**27


def wrap_dense_device_array(array: Any, missing_codes: tuple[int, ...]) -> "DeviceMatrix":
    """Wrap a 2D CuPy array."""
    return DenseDeviceMatrix(*normalize_values(cp.ascontiguousarray(array), missing_codes))


def wrap_sparse_device_array(array: Any, missing_codes: tuple[int, ...]) -> "DeviceMatrix":
    """Wrap a CuPy sparse matrix."""
    # `normalize_values` would convert bool to uint8, and CuPy has no integer sparse matrices.
    csr = (array.astype(np.float32) if array.dtype.kind == "b" else array).tocsr()
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    values, missing_code = normalize_values(csr.data, missing_codes)
    return SparseDeviceMatrix(type(csr)((values, csr.indices, csr.indptr), csr.shape), missing_code)


def _launch_kernel(kernel: Any, n_threads: int, *arguments: Any) -> None:
    """Launch `kernel` on a 1D grid of at least `n_threads` threads."""
    kernel[-(-n_threads // kernels.THREADS_PER_BLOCK), kernels.THREADS_PER_BLOCK](*arguments)


class DeviceMatrix(Matrix):
    """The base class of matrices in GPU memory."""

    def __init__(self, array: Any, missing_code: Any) -> None:
        self.array = array
        self.shape = array.shape
        self.missing_code = missing_code
        # Every unsigned integer of at most 32 bits is a valid count.
        self._is_validated = array.dtype.kind == "u" and array.dtype.itemsize < 8

    @abstractmethod
    def _compute_column_totals(self) -> tuple[Array, int]:
        """Return the column totals, as a host array of shape (3, n_columns), and the maximum.

        The totals are the sums, sums of squares and missing counts, modulo 2**64. The maximum
        is outside [0, `MAX_CELL_VALUE`] if any cell is invalid.
        """

    @abstractmethod
    def _compute_row_sums(self) -> Any:
        """Return the fields of `RowSummary` as an int64 device array of shape (4, n_rows)."""

    @abstractmethod
    def _copy_rows_to_host(self, rows: Any) -> InMemoryMatrix:
        """Copy `rows`, a slice or a device array of shape (n_selected,), to host memory."""

    @abstractmethod
    def _multiply_on_device(
        self, encoding: Encoding, weights: FeatureWeights, depth_factors: Any
    ) -> ProductResult:
        """Compute a product; `weights` and `depth_factors`, of shape (n_rows,), are on the GPU."""

    def compute_column_moments(self) -> ColumnMoments:
        (sums, squared_sums, n_missing), max_value = self._compute_column_totals()
        if not 0 <= max_value <= MAX_CELL_VALUE or max_value**2 * self.shape[0] >= 2**63:
            # The host implementation locates an invalid cell, and is exact if int64 overflows.
            return self._make_host_matrix().compute_column_moments()
        self._is_validated = True
        return ColumnMoments(sums, squared_sums, self.shape[0] - n_missing, max_value)

    def summarize_rows(self) -> RowSummary:
        self._validate_values()
        sums = self._compute_row_sums().get()
        return RowSummary(sums[0].view(np.uint64), *sums[1:])

    def multiply_batch(self, requests: Sequence[ProductRequest]) -> list[ProductResult]:
        self._validate_values()
        return [self._compute_product(*request) for request in requests]

    def _compute_product(self, encoding: Encoding, weights: FeatureWeights) -> ProductResult:
        """Copy the weights and the depth factors to the GPU, and multiply."""
        depth_factors = (
            self._compute_depth_factors(encoding) if encoding.depth else np.ones(self.shape[0])
        )
        device_weights = FeatureWeights(*map(cp.asarray, weights))
        return self._multiply_on_device(encoding, device_weights, cp.asarray(depth_factors))

    def sum_groups(
        self, encoding: Encoding, groups: IntArray, n_groups: int, scales: FloatArray
    ) -> GroupSums:
        return self._make_host_matrix().sum_groups(encoding, groups, n_groups, scales)

    def gather_rows(self, rows: IntArray, matrix_class: type[InMemoryMatrix]) -> InMemoryMatrix:
        return matrix_class.from_matrix(self._copy_rows_to_host(cp.asarray(rows)))

    def select_rows(self, row_mask: BoolArray) -> "DeviceMatrix":
        return self._wrap_array(self.array[cp.asarray(np.flatnonzero(row_mask))])

    def select_columns(self, column_mask: BoolArray) -> "DeviceMatrix":
        return self._wrap_array(self.array[:, cp.asarray(np.flatnonzero(column_mask))])

    def _wrap_array(self, array: Any) -> "DeviceMatrix":
        """Wrap the 2D device `array` with this matrix's class and missing code."""
        return type(self)(array, self.missing_code)

    def _validate_values(self) -> None:
        """Raise `InvalidCellError` if a cell is neither a count nor missing."""
        if not self._is_validated:
            self.compute_column_moments()

    def _make_row_slices(self, cells_per_row: int) -> list[slice]:
        """Split the rows into chunks of about `_CHUNK_CELLS` cells."""
        return make_chunk_slices(self.shape[0], _CHUNK_CELLS // cells_per_row)

    def _make_host_matrix(self) -> RowChunkedMatrix:
        """Return a lazy matrix that copies the rows to host memory in chunks."""
        loader = ChunkLoader(self._make_row_slices(8 * self.shape[1]), self._copy_rows_to_host)
        return RowChunkedMatrix(self.shape, loader.map_reduce)


class DenseDeviceMatrix(DeviceMatrix):
    """A C-contiguous CuPy array.

    The kernels read it as the flat array `words`. A word is one cell, or four one-byte cells if
    every row is aligned to 4 bytes.
    """

    def __init__(self, array: Any, missing_code: Any) -> None:
        super().__init__(cp.ascontiguousarray(array), missing_code)
        is_packed = (
            array.dtype.itemsize == 1 and self.shape[1] % 4 == 0 and self.array.data.ptr % 4 == 0
        )
        self.cells_per_word = 4 if is_packed else 1
        self.words = (self.array.view(np.uint32) if is_packed else self.array).ravel()
        self.words_per_row = np.int64(self.shape[1] // self.cells_per_word)
        self.kernels = kernels.build_dense_kernels(
            array.dtype, self.cells_per_word, missing_code is not None
        )
        self.missing_sentinel = array.dtype.type(0) if missing_code is None else missing_code

    def project_blocks(self, weights: BlockWeights, n_blocks: int) -> Any:
        self._validate_values()
        block_mask = weights.blocks == np.arange(n_blocks)[:, None]  # (n_blocks, n_columns)
        block_starts = block_mask.argmax(axis=1)
        block_stops = self.shape[1] - block_mask[:, ::-1].argmax(axis=1)
        column_bounds = np.column_stack([block_starts, block_stops + self.cells_per_word - 1])
        host_arguments = (
            self._deinterleave_columns(block_mask * weights.weights),
            weights.fill_values,
            (column_bounds // self.cells_per_word).astype(np.int32),
        )
        out = cp.empty((self.shape[0], n_blocks))
        n_warps = -(-self.shape[0] // 4)
        _launch_kernel(
            self.kernels.project_rows,
            n_warps * kernels.WARP_SIZE,
            self.words,
            self.words_per_row,
            self.missing_sentinel,
            *map(cp.asarray, host_arguments),
            out,
        )
        return out

    def _deinterleave_columns(self, array: Array) -> Array:
        """Rearrange shape (..., n_columns) to (..., cells_per_word, words_per_row).

        Adjacent threads then read adjacent entries, so their memory accesses are coalesced.
        """
        return np.ascontiguousarray(
            array.reshape(*array.shape[:-1], -1, self.cells_per_word).swapaxes(-1, -2)
        )

    def _compute_column_totals(self) -> tuple[Array, int]:
        totals = cp.zeros(3 * self.shape[1], np.uint64)
        max_value = cp.zeros(1, np.uint64)
        n_strips = -(-self.shape[0] // kernels.ROWS_PER_STRIP)
        _launch_kernel(
            self.kernels.accumulate_moments,
            n_strips * int(self.words_per_row),
            self.words,
            np.int64(self.shape[0]),
            self.words_per_row,
            self.missing_sentinel,
            totals,
            max_value,
        )
        return totals.get().view(np.int64).reshape(-1, 3).T, int(max_value[0])

    def _compute_row_sums(self) -> Any:
        keys = cp.asarray(self._deinterleave_columns(compute_range_keys(0, self.shape[1])))
        out = cp.empty((4, self.shape[0]), np.uint64)
        _launch_kernel(
            self.kernels.summarize_rows,
            self.shape[0] * kernels.WARP_SIZE,
            self.words,
            self.words_per_row,
            self.missing_sentinel,
            keys,
            out,
        )
        return out.view(np.int64)

    def _copy_rows_to_host(self, rows: Any) -> InMemoryMatrix:
        return DenseMatrix(self.array[rows].get(), self.missing_code)

    def _multiply_on_device(
        self, encoding: Encoding, weights: FeatureWeights, depth_factors: Any
    ) -> ProductResult:
        indptr = encoding.indptr
        source_columns = np.repeat(np.arange(self.shape[1]), np.diff(indptr))  # (n_features,)
        device_columns = cp.asarray(source_columns)
        transforms = cp.asarray(encoding.transforms[source_columns])
        category_values = cp.asarray(encoding.category_values)
        one_hot_columns = np.flatnonzero((encoding.transforms == ONE_HOT) & (np.diff(indptr) > 0))
        encode_rows = kernels.build_dense_kernels(
            self.array.dtype, 1, self.missing_code is not None
        ).encode_rows
        chunk_products = []
        for rows in self._make_row_slices(max(len(source_columns), self.shape[1])):
            chunk = self.array[rows]
            features = cp.empty((len(chunk), len(source_columns)), np.float32)
            _launch_kernel(
                encode_rows,
                len(chunk) * kernels.THREADS_PER_BLOCK,
                chunk,
                self.missing_sentinel,
                device_columns,
                transforms,
                category_values,
                depth_factors[rows],
                features,
            )
            missing_product = cp.zeros((len(chunk), 0), np.float32)
            squared_norms = cp.zeros(len(chunk))
            if weights.missing.size:
                missing_mask = compute_missing_mask(chunk, self.missing_code)
                if len(one_hot_columns):
                    # A value that matches no category of its column also counts as missing.
                    cumulative_matches = cp.cumsum(
                        cp.pad(features * (transforms == ONE_HOT), ((0, 0), (1, 0))), axis=1
                    )
                    missing_mask[:, one_hot_columns] = (
                        cumulative_matches[:, indptr[one_hot_columns + 1]]
                        == cumulative_matches[:, indptr[one_hot_columns]]
                    )
                missing_product = missing_mask.astype(np.float32) @ weights.missing
            feature_product = features @ weights.features
            if weights.squared_features.size:
                norm_weights = weights.squared_features.astype(np.float32)
                squared_norms = cp.square(features, out=features) @ norm_weights
            chunk_products.append(
                ProductResult(feature_product, missing_product, squared_norms.astype(np.float64))
            )
        return _concatenate_products(chunk_products)


class SparseDeviceMatrix(DeviceMatrix):
    """A CuPy CSR matrix with `nnz` stored entries."""

    def project_blocks(self, weights: BlockWeights, n_blocks: int) -> Any:
        self._validate_values()
        block_mask = weights.blocks[:, None] == np.arange(n_blocks)  # (n_columns, n_blocks)
        imputed_values = cp.where(
            self._missing_mask, cp.asarray(weights.fill_values)[self.array.indices], self.array.data
        )
        return self._matmul(imputed_values, cp.asarray(block_mask * weights.weights[:, None]))

    @property
    def _missing_mask(self) -> Any:
        """Whether each stored entry is missing, of shape (nnz,)."""
        return compute_missing_mask(self.array.data, self.missing_code)

    @property
    def _zero_filled_values(self) -> Any:
        """The stored entries with 0 for each missing entry, of shape (nnz,)."""
        return cp.where(self._missing_mask, 0, self.array.data)

    def _matmul(self, values: Any, weights: Any, indices: Any = None) -> Any:
        """Multiply the CSR matrix `(values, indices, self.array.indptr)` by `weights`.

        `values` and `indices` have shape (nnz,), and `indices` defaults to the stored column
        indices. `weights` has shape (n, k), and the result has shape (n_rows, k).
        """
        out = cp.zeros((self.shape[0], weights.shape[1]), weights.dtype)
        indices = self.array.indices if indices is None else indices
        if out.size and values.size:
            _launch_kernel(
                kernels.multiply_sparse,
                out.size,
                values.astype(weights.dtype),
                indices,
                self.array.indptr,
                weights,
                out,
            )
        return out

    def _compute_column_totals(self) -> tuple[Array, int]:
        values = self._zero_filled_values
        totals = cp.zeros((3, self.shape[1]), np.uint64)
        is_valid = bool(
            ((values >= 0) & (values <= MAX_CELL_VALUE) & (cp.floor(values) == values)).all()
        )
        counts = (values if is_valid else cp.zeros(len(values))).astype(np.uint64)
        for total, terms in zip(
            totals, (counts, counts * counts, self._missing_mask.astype(np.uint64)), strict=True
        ):
            cp.add.at(total, self.array.indices, terms)
        max_value = int(counts.max()) if counts.size else 0
        return totals.get().view(np.int64), max_value if is_valid else -1

    def _compute_row_sums(self) -> Any:
        counts = self._zero_filled_values.astype(np.int64)
        missing_mask = self._missing_mask
        keys = cp.asarray(compute_range_keys(0, self.shape[1]).view(np.int64))[:, None]
        sums = [
            self._matmul(terms, cp.ones_like(keys)) for terms in (counts, counts != 0, missing_mask)
        ]
        hashes = self._matmul(cp.where(missing_mask, MISSING_HASH_SENTINEL, counts), keys)
        return cp.hstack([hashes, *sums]).T.copy()

    def _copy_rows_to_host(self, rows: Any) -> InMemoryMatrix:
        csr = self.array[rows].get()
        csr.has_sorted_indices = False  # CuPy does not guarantee the order after column indexing
        csr.sort_indices()
        return SparseMatrix((csr.data, csr.indices, csr.indptr), csr.shape, True, self.missing_code)

    def _multiply_on_device(
        self, encoding: Encoding, weights: FeatureWeights, depth_factors: Any
    ) -> ProductResult:
        if ONE_HOT in encoding.transforms:  # implicit zeros are a category, so densify each chunk
            chunk_products = []
            for rows in self._make_row_slices(self.shape[1]):
                chunk = DenseDeviceMatrix(self.array[rows].toarray(), self.missing_code)
                chunk_products.append(
                    chunk._multiply_on_device(encoding, weights, depth_factors[rows])
                )
            return _concatenate_products(chunk_products)
        column_indices = self.array.indices
        values = self._zero_filled_values
        row_indices = cp.searchsorted(self.array.indptr, cp.arange(len(values)), side="right") - 1
        values = cp.where(
            cp.asarray(encoding.transforms == LOG1P)[column_indices],
            cp.log1p(values * depth_factors[row_indices]),
            values,
        )
        # An entry in a column without a feature contributes the value 0 to feature 0.
        has_feature = np.diff(encoding.indptr) > 0
        values *= cp.asarray(has_feature)[column_indices]
        feature_indices = cp.asarray(encoding.indptr[:-1] * has_feature)[column_indices]
        squared_norms = cp.zeros(self.shape[0])
        if weights.squared_features.size:
            norm_weights = weights.squared_features[:, None]
            squared_norms = self._matmul(values**2, norm_weights, feature_indices)[:, 0]
        feature_product = self._matmul(values, weights.features, feature_indices)
        missing_product = self._matmul(self._missing_mask, weights.missing)
        return ProductResult(feature_product, missing_product, squared_norms)


def _concatenate_products(products: list[ProductResult]) -> ProductResult:
    """Concatenate the products of consecutive row chunks on the GPU."""
    return ProductResult(*(cp.concatenate(arrays) for arrays in zip(*products, strict=True)))
