"""SciPy CSR and CSC matrices. Matrices in canonical format are read without a copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from radixel._base.errors import InputError
from radixel._base.threads import map_in_parallel
from radixel._base.types import Array, BoolArray, FloatArray, HashArray, IntArray
from radixel.kernels import blocks, moments
from radixel.kernels.features import ONE_HOT, PASSTHROUGH, summarize_sparse_columns
from radixel.kernels.indexing import (
    count_row_range_entries,
    gather_major_slices,
    is_canonical,
    transpose_row_range,
)
from radixel.matrix.base import InMemoryMatrix
from radixel.matrix.dense import DenseMatrix
from radixel.matrix.records import BlockWeights, ColumnMoments, Encoding, RowSummary
from radixel.matrix.sparse_features import SparseFeatures
from radixel.matrix.threaded import ThreadedMatrix
from radixel.matrix.values import make_readonly_view, normalize_values


class SparseMatrix(ThreadedMatrix):
    """A CSR matrix if `is_row_major`, otherwise a CSC matrix.

    `buffers` is `(values, indices, indptr)`, with shapes (nnz,), (nnz,) and (n_major + 1,). The
    indices increase strictly within each row (CSR) or column (CSC), except after column pooling.
    """

    _has_only_positive_entries = False  # set after verifying that no entry is 0 or missing

    def __init__(
        self,
        buffers: tuple[Array, Array, Array],
        shape: tuple[int, int],
        is_row_major: bool,
        missing_code: Any,
    ) -> None:
        self.shape = shape
        self.is_row_major = is_row_major
        self.missing_code = missing_code
        values, indices, indptr = buffers
        self.values = make_readonly_view(np.ascontiguousarray(values[: indptr[-1]]))
        self.indices = make_readonly_view(np.ascontiguousarray(indices[: indptr[-1]]))
        self.indptr = indptr.astype(np.int64)

    @staticmethod
    def from_scipy(array: Any, missing_codes: tuple[int, ...] = ()) -> "SparseMatrix":
        """Wrap a 2D SciPy sparse array, or a canonical copy if it is not canonical CSR or CSC."""
        array = array if array.format in ("csr", "csc") else array.tocsr()
        values, missing_code = normalize_values(array.data, missing_codes)
        buffers = values, array.indices, array.indptr
        matrix = SparseMatrix(buffers, array.shape, array.format == "csr", missing_code)
        if matrix._is_canonical():
            return matrix
        # Widen the dtype, because duplicate entries are summed.
        canonical = array.astype(np.result_type(values.dtype, np.int64))
        try:
            canonical.check_format()
        except ValueError as error:
            raise InputError(
                f"The sparse matrix has an invalid structure ({error}). Rebuild the matrix."
            ) from None
        canonical.has_sorted_indices = canonical.has_canonical_format = False
        canonical.sum_duplicates()
        return SparseMatrix.from_scipy(canonical, missing_codes)

    @classmethod
    def from_matrix(cls, matrix: InMemoryMatrix) -> "SparseMatrix":
        if isinstance(matrix, SparseMatrix):
            return matrix
        offsets = np.flatnonzero(matrix.values != 0)
        indptr = np.searchsorted(offsets, np.arange(matrix.shape[0] + 1) * matrix.shape[1])
        indices = (offsets % matrix.shape[1]).astype(np.int32)
        return SparseMatrix(
            (matrix.values[offsets], indices, indptr), matrix.shape, True, matrix.missing_code
        )

    @classmethod
    def from_chunks(cls, chunks: Sequence[InMemoryMatrix], axis: int) -> "SparseMatrix":
        sparse_chunks = [cls.from_matrix(chunk) for chunk in chunks]
        missing_code = chunks[0].missing_code
        if axis == 1:
            csr = sp.hstack([chunk.to_scipy() for chunk in sparse_chunks], format="csr")
            return SparseMatrix((csr.data, csr.indices, csr.indptr), csr.shape, True, missing_code)
        values, indices, _ = zip(*(chunk._get_buffers() for chunk in sparse_chunks), strict=True)
        row_lengths = (np.diff(chunk.indptr) for chunk in sparse_chunks)
        indptr = np.cumsum(np.concatenate([[0], *row_lengths]))
        shape = len(indptr) - 1, sparse_chunks[0].shape[1]
        return SparseMatrix(
            (np.concatenate(values), np.concatenate(indices), indptr), shape, True, missing_code
        )

    def gather_rows(self, rows: IntArray, matrix_class: type[InMemoryMatrix]) -> InMemoryMatrix:
        return matrix_class.from_matrix(self.take_rows(rows))

    def compute_column_moments(self) -> ColumnMoments:
        column_moments = super().compute_column_moments()
        if column_moments.n_observed.min() == self.shape[0]:
            # No cell is missing, and later passes are twice as fast without the missing check.
            self.missing_code = None
        return column_moments

    def take_rows(self, rows: IntArray | slice) -> "SparseMatrix":
        if not isinstance(rows, slice) and self.is_row_major:  # CSR, index array
            buffers = self._allocate_buffers(self.indptr[rows + 1] - self.indptr[rows])
            gather_major_slices(*self._get_buffers(), rows, *buffers)
        elif not isinstance(rows, slice):  # CSC, index array
            column_slices = self._make_slices(self.shape[1])
            chunks = map_in_parallel(
                lambda columns: self._slice_major_axis(columns).to_scipy()[rows], column_slices
            )
            csr = sp.hstack(chunks, format="csc").tocsr()
            buffers = csr.data, csr.indices, csr.indptr
        elif self.is_row_major:  # CSR, slice
            return self._slice_major_axis(rows)
        else:  # CSC, slice
            bounds = np.empty((self.shape[1], 2), np.int64)
            row_lengths = np.zeros(rows.stop - rows.start, np.int32)
            count_row_range_entries(self.indices, self.indptr, rows.start, bounds, row_lengths)
            buffers = self._allocate_buffers(row_lengths)
            values, indices, indptr = buffers
            transpose_row_range(
                self.values, self.indices, rows.start, bounds, indptr[:-1].copy(), values, indices
            )
        return self._wrap_buffers(buffers, (len(buffers[2]) - 1, self.shape[1]), is_row_major=True)

    def _slice_major_axis(self, major_slice: slice) -> "SparseMatrix":
        """Return a view of consecutive rows (CSR) or columns (CSC)."""
        indptr = self._get_indptr(major_slice)
        buffers = self.values[indptr[0] :], self.indices[indptr[0] :], indptr - indptr[0]
        n_rows, n_columns = self.shape
        shape = (len(indptr) - 1, n_columns) if self.is_row_major else (n_rows, len(indptr) - 1)
        return self._wrap_buffers(buffers, shape, is_row_major=self.is_row_major)

    def _wrap_buffers(
        self, buffers: tuple[Array, Array, Array], shape: tuple[int, int], *, is_row_major: bool
    ) -> "SparseMatrix":
        """Wrap a subset of the entries, which inherits the missing code and the positivity flag."""
        subset = SparseMatrix(buffers, shape, is_row_major, self.missing_code)
        subset._has_only_positive_entries = self._has_only_positive_entries
        return subset

    def _allocate_buffers(self, row_lengths: IntArray) -> tuple[Array, Array, Array]:
        """Allocate CSR buffers for `row_lengths`, of shape (n_selected,); only `indptr` is filled.

        Large arrays cause far fewer page faults when NumPy allocates them than when a kernel does.
        """
        indptr = np.concatenate([[0], np.cumsum(row_lengths)])
        nnz = indptr[-1]
        return np.empty(nnz, self.values.dtype), np.empty(nnz, self.indices.dtype), indptr

    def summarize_rows(self, first_column: int = 0) -> RowSummary:
        summary = super().summarize_rows(first_column)
        self._has_only_positive_entries = bool(summary.n_nonzero.sum() == self.values.size)
        return summary

    def take_columns(self, column_mask: BoolArray) -> "SparseMatrix":
        subset = self.to_scipy()[:, np.flatnonzero(column_mask)]
        buffers = subset.data, subset.indices, subset.indptr
        return SparseMatrix(buffers, subset.shape, self.is_row_major, self.missing_code)

    def to_scipy(self) -> Any:
        """Return a SciPy CSR or CSC array that shares `values` and `indices`."""
        array = (sp.csr_array if self.is_row_major else sp.csc_array)(self.shape)
        # Assign the buffers directly, since the constructor may copy the indices to another dtype.
        array.data = self.values
        array.indices = self.indices
        array.indptr = self.indptr.astype(self.indices.dtype)
        return array

    def to_array(self) -> Array:
        return np.asarray(self.to_scipy().toarray())

    def _is_canonical(self) -> bool:
        """Return whether `indptr` is sorted and the indices are in range, sorted and unique."""
        n_major, n_minor = self.shape if self.is_row_major else self.shape[::-1]
        return bool((self.indptr[1:] >= self.indptr[:-1]).all()) and all(
            map_in_parallel(
                lambda major_slice: is_canonical(
                    self.indices, self._get_indptr(major_slice), n_minor
                ),
                self._make_slices(n_major),
            )
        )

    def _get_buffers(self) -> tuple[Array, Array, Array]:
        return self.values, self.indices, self.indptr

    def _encode_rows(
        self, encoding: Encoding, depth_factors: FloatArray
    ) -> tuple[SparseFeatures, SparseFeatures]:
        if ONE_HOT in encoding.transforms:  # implicit zeros are a category, so densify
            return DenseMatrix.from_matrix(self)._encode_rows(encoding, depth_factors)
        n_rows, n_columns = self.shape
        is_identity = (
            encoding.indptr[-1] == n_columns and (encoding.transforms == PASSTHROUGH).all()
        )
        if not (self._has_only_positive_entries and is_identity):
            return super()._encode_rows(encoding, depth_factors)
        # Fast path: the stored entries are the features, and no cell is missing.
        values = self.values.astype(np.float32)
        indices = self.indices.astype(np.int32)
        missing = SparseFeatures(values[:0], indices[:0], np.zeros(n_rows + 1, np.int64), n_columns)
        return SparseFeatures(values, indices, self.indptr, n_columns), missing

    def _get_indptr(self, major_slice: slice) -> IntArray:
        return self.indptr[major_slice.start : major_slice.stop + 1]

    def _accumulate_row_moments(self, rows: slice, totals: Array) -> int:
        entries = slice(self.indptr[rows.start], self.indptr[rows.stop])
        return moments.accumulate_sparse_rows(
            self.values[entries], self.indices[entries], self.missing_code, totals
        )

    def _summarize_column_major(self, keys: HashArray, rows: slice, sums: IntArray) -> bool:
        return summarize_sparse_columns(
            *self._get_buffers(), self.missing_code, keys, rows.start, rows.stop, sums
        )

    def _project_rows(self, weights: BlockWeights, first_row: int, out: FloatArray) -> None:
        kernel = blocks.project_sparse_rows if self.is_row_major else blocks.project_sparse_columns
        kernel(*self._get_buffers(), self.missing_code, *weights, first_row, out)

    def _locate_entries(self, offsets: IntArray) -> tuple[IntArray, IntArray]:
        return np.searchsorted(self.indptr, offsets, side="right") - 1, self.indices[offsets]
