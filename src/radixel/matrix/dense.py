"""Dense NumPy matrices. C-contiguous and Fortran-contiguous arrays are read without a copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from radixel._base.threads import make_chunk_slices, map_in_parallel
from radixel._base.types import Array, BoolArray, FloatArray, HashArray, IntArray
from radixel.kernels import blocks, moments, products
from radixel.kernels.features import PASSTHROUGH, summarize_dense_columns
from radixel.kernels.indexing import gather_rows
from radixel.matrix.alignment import make_aligned_zeros
from radixel.matrix.base import InMemoryMatrix
from radixel.matrix.records import BlockWeights, Encoding, FeatureWeights, GroupSums, ProductResult
from radixel.matrix.threaded import ThreadedMatrix
from radixel.matrix.values import make_readonly_view

_GATHER_CHUNK_CELLS = 2**21
_SMALL_COUNT_KERNEL_MIN_CELLS = 2**21  # for fewer cells, compiling the kernel costs too much
_BYTE_KERNEL_MIN_RUN_LENGTH = 256  # mean number of consecutive columns in the same block


class DenseMatrix(ThreadedMatrix):
    """A matrix backed by a NumPy array of shape (n_rows, n_columns).

    `contiguous_array` is C-contiguous: it is the array if `is_row_major`, else its transpose.
    """

    def __init__(self, array: Array, missing_code: Any) -> None:
        self.shape = array.shape
        self.missing_code = missing_code
        self.is_row_major = array.flags.c_contiguous or not array.flags.f_contiguous
        self.contiguous_array = make_readonly_view(
            np.ascontiguousarray(array) if self.is_row_major else array.T
        )
        self.values = self.contiguous_array.reshape(-1)

    def take_rows(self, rows: IntArray | slice) -> "DenseMatrix":
        if self.is_row_major:
            return DenseMatrix(self.contiguous_array[rows], self.missing_code)
        row_indices = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        out = np.empty((len(row_indices), self.shape[1]), self.contiguous_array.dtype)
        gather_rows(self.contiguous_array, row_indices, out)
        return DenseMatrix(out, self.missing_code)

    @classmethod
    def from_matrix(cls, matrix: InMemoryMatrix) -> "DenseMatrix":
        return DenseMatrix(matrix.to_array(), matrix.missing_code)

    @classmethod
    def from_chunks(cls, chunks: Sequence[InMemoryMatrix], axis: int) -> "DenseMatrix":
        return DenseMatrix(
            np.concatenate([chunk.to_array() for chunk in chunks], axis), chunks[0].missing_code
        )

    def gather_rows(self, rows: IntArray, matrix_class: type[InMemoryMatrix]) -> InMemoryMatrix:
        if matrix_class is DenseMatrix:
            return self.take_rows(rows)
        slices = make_chunk_slices(len(rows), _GATHER_CHUNK_CELLS // self.shape[1])
        chunks = map_in_parallel(
            lambda chunk_slice: matrix_class.from_matrix(self.take_rows(rows[chunk_slice])), slices
        )
        return matrix_class.from_chunks(chunks, axis=0)

    def take_columns(self, column_mask: BoolArray) -> "DenseMatrix":
        subset = (
            np.compress(column_mask, self.contiguous_array, axis=1)
            if self.is_row_major
            else self.contiguous_array[column_mask].T
        )
        return DenseMatrix(subset, self.missing_code)

    def to_array(self) -> Array:
        return self.contiguous_array if self.is_row_major else self.contiguous_array.T

    def _get_buffers(self) -> tuple[Array, None, Array]:
        return self.values, None, self._get_indptr(slice(0, len(self.contiguous_array)))

    def _multiply_into(
        self,
        encoding: Encoding,
        weights: FeatureWeights,
        out: ProductResult,
        depth_factors: FloatArray,
    ) -> None:
        if (encoding.transforms != PASSTHROUGH).any():
            super()._multiply_into(encoding, weights, out, depth_factors)
            return
        column_weights, norm_weights = weights.features, weights.squared_features
        if len(column_weights) < self.shape[1]:
            # The kernel reads every column, so columns without a feature get zero weights.
            has_feature = np.diff(encoding.indptr) > 0
            column_weights = make_aligned_zeros((self.shape[1], column_weights.shape[1]))
            column_weights[has_feature] = weights.features
            if norm_weights.size:
                norm_weights = np.zeros(self.shape[1])
                norm_weights[has_feature] = weights.squared_features
        products.multiply_dense(
            self.contiguous_array,
            self.missing_code,
            column_weights,
            weights.missing,
            norm_weights,
            *out,
        )

    def sum_groups(
        self, encoding: Encoding, groups: IntArray, n_groups: int, scales: FloatArray
    ) -> GroupSums:
        n_columns = self.shape[1]
        is_identity = (
            encoding.indptr[-1] == n_columns and (encoding.transforms == PASSTHROUGH).all()
        )
        if self.is_row_major or not is_identity or scales.ndim == 2 or (scales != 1).any():
            return super().sum_groups(encoding, groups, n_groups, scales)
        # Fast path: sum the unscaled column-major values without converting them to rows.
        self.validate_values()
        row_order = np.argsort(groups.astype(np.int16), kind="stable").astype(np.uint32)
        group_bounds = np.searchsorted(groups[row_order], np.arange(n_groups + 1))
        out = GroupSums._make(np.empty((4, n_groups, n_columns)))

        def sum_chunk(columns: slice) -> None:
            chunk = self.contiguous_array[columns]
            products.compute_dense_group_sums(
                chunk, self.missing_code, row_order, group_bounds, columns.start, *out
            )

        map_in_parallel(sum_chunk, self._make_slices(n_columns))
        return out

    def _get_indptr(self, major_slice: slice) -> IntArray:
        n_minor = self.contiguous_array.shape[1]
        return np.asarray(np.arange(major_slice.start, major_slice.stop + 1) * n_minor)

    def _accumulate_row_moments(self, rows: slice, totals: Array) -> int:
        chunk = self.contiguous_array[rows]
        max_value, n_processed = 0, 0
        if chunk.itemsize == 1 and chunk.size >= _SMALL_COUNT_KERNEL_MIN_CELLS:
            # This kernel uses 16-bit accumulators, and stops when it reaches a large count.
            max_value, n_processed = moments.accumulate_small_count_rows(
                chunk, self.missing_code, totals
            )
        if n_processed == len(chunk):
            return max_value
        tail_max = moments.accumulate_dense_rows(chunk[n_processed:], self.missing_code, totals)
        return -1 if tail_max < 0 else max(max_value, tail_max)

    def _summarize_column_major(self, keys: HashArray, rows: slice, sums: IntArray) -> bool:
        return summarize_dense_columns(
            self.contiguous_array, self.missing_code, keys, rows.start, rows.stop, sums
        )

    def _project_rows(self, weights: BlockWeights, first_row: int, out: FloatArray) -> None:
        if self.is_row_major and self._can_use_byte_kernel(weights):
            blocks.project_byte_rows(
                self.contiguous_array, weights.weights, weights.blocks, first_row, out
            )
        else:
            kernel = (
                blocks.project_dense_rows if self.is_row_major else blocks.project_dense_columns
            )
            kernel(self.contiguous_array, self.missing_code, *weights, first_row, out)

    def _can_use_byte_kernel(self, weights: BlockWeights) -> bool:
        """Return whether `project_byte_rows` is applicable and the runs are long enough for it."""
        if self.contiguous_array.itemsize > 1 or self.missing_code is not None:
            return False
        n_runs = 1 + np.count_nonzero(weights.blocks[1:] != weights.blocks[:-1])
        in_range = weights.weights.min() >= 1 and weights.weights.max() < blocks.BYTE_WEIGHT_LIMIT
        return bool(in_range and self.shape[1] >= _BYTE_KERNEL_MIN_RUN_LENGTH * n_runs)

    def _locate_entries(self, offsets: IntArray) -> tuple[IntArray, IntArray]:
        return np.divmod(offsets, self.contiguous_array.shape[1])
