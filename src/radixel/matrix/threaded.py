"""Validation and multithreaded passes, shared by the dense and sparse in-memory matrices."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from radixel._base.threads import get_thread_count, make_chunk_slices, map_in_parallel
from radixel._base.types import Array, BoolArray, FloatArray, HashArray, IntArray
from radixel.kernels.cells import MAX_CELL_VALUE, find_max_count
from radixel.kernels.features import (
    LOG1P,
    ONE_HOT,
    encode_homogeneous_rows,
    encode_mixed_rows,
    summarize_rows,
)
from radixel.kernels.moments import MAX_ROWS_PER_CALL, reduce_contiguous_columns
from radixel.kernels.products import add_group_moments, multiply_sparse
from radixel.matrix.base import InMemoryMatrix, Matrix
from radixel.matrix.chunks import RowChunkedMatrix
from radixel.matrix.hashing import compute_column_keys, compute_range_keys
from radixel.matrix.records import (
    BlockWeights,
    ColumnMoments,
    Encoding,
    FeatureWeights,
    GroupSums,
    InvalidCellError,
    ProductRequest,
    ProductResult,
    RowSummary,
)
from radixel.matrix.sparse_features import EMPTY_ARRAY, SparseFeatures
from radixel.matrix.values import make_readonly_view

_MIN_CHUNK_SIZE = 2**21  # stored values; for fewer, the threading overhead exceeds the gain
_TARGET_CHUNK_COUNT = 32
_ENCODING_BLOCK_SIZE = 2**18  # values encoded at a time, so that their features stay in cache
_ROW_BLOCK_SIZE = 2**14  # rows whose sums stay in cache during a column-major pass
_MAX_UNCHUNKED_ROWS = 2**18


class ThreadedMatrix(InMemoryMatrix):
    """An in-memory matrix whose passes run in parallel over chunks.

    The major axis is the rows if `is_row_major`, and otherwise the columns.
    """

    _is_validated = False

    @abstractmethod
    def take_rows(self, rows: IntArray | slice) -> "ThreadedMatrix": ...

    @abstractmethod
    def _get_indptr(self, major_slice: slice) -> IntArray:
        """Return the n + 1 offsets in `values` that delimit n indices of the major axis."""

    @abstractmethod
    def _accumulate_row_moments(self, rows: slice, totals: Array) -> int:
        """Add the sums, sums of squares and missing counts of `rows` to `totals`.

        The matrix must be row-major, and `totals` has shape (3, n_columns). Return the maximum
        count, or -1 if a value is invalid.
        """

    @abstractmethod
    def _summarize_column_major(self, keys: HashArray, rows: slice, sums: IntArray) -> bool:
        """Add the `RowSummary` fields of a column-major matrix to `sums[:, rows]`.

        `keys` has shape (n_columns,) and `sums` has shape (4, n_rows). Return False if a value is
        invalid.
        """

    @abstractmethod
    def _project_rows(self, weights: BlockWeights, first_row: int, out: FloatArray) -> None:
        """Project n rows, from `first_row`, into the zeroed array `out` of shape (n, n_blocks)."""

    @abstractmethod
    def _locate_entries(self, offsets: IntArray) -> tuple[IntArray, IntArray]:
        """Convert `offsets` in `values`, of shape (n,), to major-axis and minor-axis indices."""

    @abstractmethod
    def _get_buffers(self) -> tuple[Array, Array | None, Array]:
        """Return `(values, indices, indptr)`, where `indices` is None for a dense matrix."""

    def compute_column_moments(self) -> ColumnMoments:
        n_rows, n_columns = self.shape
        if self.is_row_major:
            # Each chunk has separate totals, which must be small relative to the chunk. The sums
            # are exact, so this is the only pass whose chunking may depend on the thread count.
            min_chunk_size = max(
                16 * n_columns, min(512 * n_columns, self.values.size // get_thread_count())
            )
            use_int32_totals = (
                self.values.itemsize == 1
                and MAX_ROWS_PER_CALL * self.values.size >= min_chunk_size * n_rows
            )
            slices = self._make_slices(
                n_rows, min_chunk_size, max_step=MAX_ROWS_PER_CALL if use_int32_totals else n_rows
            )
            moments = ColumnMoments.from_row_chunks(
                map_in_parallel(self._compute_row_chunk_moments, slices)
            )
        else:
            slices = self._make_slices(n_columns)
            moments = ColumnMoments.from_column_chunks(
                map_in_parallel(self._compute_column_chunk_moments, slices)
            )
        self._is_validated = True
        return moments

    def project_blocks(self, weights: BlockWeights, n_blocks: int) -> FloatArray:
        self.validate_values()
        n_rows = self.shape[0]
        out = np.zeros((n_rows, n_blocks))
        # In column-major storage every chunk has a fixed cost per column, so use larger chunks.
        slices = self._make_slices(
            n_rows, min_chunk_size=(0 if self.is_row_major else 2**12) * self.shape[1]
        )
        map_in_parallel(lambda rows: self._project_rows(weights, rows.start, out[rows]), slices)
        return out

    def summarize_rows(self, first_column: int = 0) -> RowSummary:
        n_rows, n_columns = self.shape
        # With fewer stored values than columns, one hash key per value is cheaper to compute.
        use_entry_keys = self.is_row_major and self.values.size < n_columns
        column_keys = compute_range_keys(first_column, 0 if use_entry_keys else n_columns)
        sums = np.zeros((4, n_rows), np.int64)

        def summarize_chunk(rows: slice) -> bool:
            if not self.is_row_major:
                return self._summarize_column_major(column_keys, rows, sums)
            values, indices, indptr = self.take_rows(rows)._get_buffers()
            keys = column_keys
            if use_entry_keys and indices is not None:
                keys = compute_column_keys(first_column + indices)
                indices = make_readonly_view(np.arange(len(keys), dtype=indices.dtype))
            return summarize_rows(
                values, indices, indptr, self.missing_code, keys, rows.start, sums
            )

        slices = (
            self._make_slices(n_rows)
            if self.is_row_major
            else make_chunk_slices(n_rows, _ROW_BLOCK_SIZE)
        )
        if not all(map_in_parallel(summarize_chunk, slices)):
            raise self._find_first_invalid_cell()
        self._is_validated = True
        return RowSummary(sums[0].view(np.uint64), *sums[1:])

    def multiply_batch(
        self, requests: Sequence[ProductRequest], depth_factors: Sequence[FloatArray | None] = ()
    ) -> list[ProductResult]:
        self.validate_values()
        n_rows = self.shape[0]
        products = [
            ProductResult(
                np.empty((n_rows, weights.features.shape[1]), np.float32),
                np.zeros((n_rows, weights.missing.shape[1]), np.float32),
                np.zeros(n_rows),
            )
            for _, weights in requests
        ]

        def multiply_chunk(rows: slice) -> None:
            chunk = self.take_rows(rows)
            for (encoding, weights), product, factors in zip_longest(
                requests, products, depth_factors
            ):
                out = ProductResult(*(field[rows] for field in product))
                chunk._multiply_into(
                    encoding, weights, out, EMPTY_ARRAY if factors is None else factors[rows]
                )

        map_in_parallel(multiply_chunk, self._make_row_slices())
        return products

    def sum_groups(
        self, encoding: Encoding, groups: IntArray, n_groups: int, scales: FloatArray
    ) -> GroupSums:
        self.validate_values()
        scales, weights = scales.T.copy() if scales.ndim == 2 else (scales, np.ones(len(scales)))

        def sum_chunks(row_slices: list[slice]) -> tuple[FloatArray, FloatArray]:
            # The last axis holds the sum, the sum of squares and the count.
            moments = np.zeros((n_groups, int(encoding.indptr[-1]), 3))
            missing_moments = np.zeros((n_groups, self.shape[1], 3))
            for rows in row_slices:
                chunk = self.take_rows(rows)
                for block in chunk._make_encoding_slices(encoding):
                    row_arrays = groups[rows][block], scales[rows][block], weights[rows][block]
                    features, missing = chunk.take_rows(block)._encode_rows(encoding, EMPTY_ARRAY)
                    add_group_moments(*features[:3], *row_arrays, moments)
                    add_group_moments(*missing[:3], *row_arrays, missing_moments)
            return moments, missing_moments[..., 2]

        # Each task needs separate accumulators, which can be large, so use few tasks.
        slices = self._make_row_slices()
        n_tasks = 2 if n_groups * self.shape[1] > 2**20 else 8
        slices_by_task = [
            slices[task] for task in make_chunk_slices(len(slices), -(-len(slices) // n_tasks))
        ]
        (moments, n_missing), *remaining_sums = map_in_parallel(sum_chunks, slices_by_task)
        for task_moments, task_n_missing in remaining_sums:
            moments += task_moments
            n_missing = n_missing + task_n_missing
        return GroupSums(moments[..., 0], moments[..., 1], moments[..., 2], n_missing)

    def select_rows(self, row_mask: BoolArray) -> "InMemoryMatrix":
        return self._take_rows_with_summary(np.flatnonzero(row_mask))

    def map_row_chunks(self, func: Callable[[Matrix, slice], Sequence[Array]]) -> Sequence[Array]:
        if self.shape[0] <= _MAX_UNCHUNKED_ROWS:
            return super().map_row_chunks(func)
        # Chunking bounds the size of the per-row temporary arrays that `func` allocates.
        chunked = self._make_chunked_view(self.shape[1], self._take_rows_with_summary)
        return chunked.map_row_chunks(func)

    def select_columns(self, column_mask: BoolArray) -> Matrix:
        return self._make_chunked_view(
            int(column_mask.sum()), lambda rows: self.take_rows(rows).take_columns(column_mask)
        )

    def _make_chunked_view(
        self, n_columns: int, load_chunk: Callable[[slice], "InMemoryMatrix"]
    ) -> Matrix:
        """Return a lazy matrix of shape (n_rows, n_columns) with chunks `load_chunk(row_slice)`."""

        def map_reduce(
            func: Callable[[Matrix, slice], Any], merge: Callable[[list[Any]], Any]
        ) -> Any:
            return merge(
                map_in_parallel(lambda rows: func(load_chunk(rows), rows), self._make_row_slices())
            )

        return RowChunkedMatrix((self.shape[0], n_columns), map_reduce)

    def _take_rows_with_summary(self, rows: IntArray | slice) -> "InMemoryMatrix":
        """Call `take_rows`, and propagate `row_summary` to the subset if it is already cached."""
        subset = self.take_rows(rows)
        if "row_summary" in vars(self):
            subset.row_summary = self.row_summary.take_rows(rows)
            subset._is_validated = True
        return subset

    def encode_features(self, encoding: Encoding) -> tuple[SparseFeatures, SparseFeatures]:
        features, missing = self._encode_rows(encoding, EMPTY_ARRAY)
        return features, missing.copy_buffers()

    def _multiply_into(
        self,
        encoding: Encoding,
        weights: FeatureWeights,
        out: ProductResult,
        depth_factors: FloatArray,
    ) -> None:
        """Write the product of a row-major matrix to `out`; see `_encode_rows` for the factors."""
        # Encode and multiply one block at a time, so that the features stay in cache.
        for rows in self._make_encoding_slices(encoding):
            features, missing = self.take_rows(rows)._encode_rows(encoding, depth_factors[rows])
            multiply_sparse(
                *features[:3],
                weights.features,
                out.features[rows],
                weights.squared_features,
                out.squared_norms[rows],
            )
            if missing.values.size:
                missing.multiply_into(weights.missing, out.missing[rows])

    def _make_encoding_slices(self, encoding: Encoding) -> list[slice]:
        """Split the rows into blocks whose encoded features fit in cache."""
        n_rows, n_columns = self.shape
        n_values = n_rows * n_columns if ONE_HOT in encoding.transforms else self.values.size
        block_size = max(_ENCODING_BLOCK_SIZE, 8 * n_columns)
        return make_chunk_slices(n_rows, -(-n_rows * block_size // max(1, n_values)))

    def _encode_rows(
        self, encoding: Encoding, depth_factors: FloatArray
    ) -> tuple[SparseFeatures, SparseFeatures]:
        """Return the features and the missing-cell indicators of a row-major matrix.

        `depth_factors` has shape (n_rows,), or is empty if the kernel should compute the factors.
        """
        capacity = self.values.size
        n_rows, n_columns = self.shape
        features = SparseFeatures.allocate_buffers(n_rows, int(encoding.indptr[-1]), capacity)
        missing = SparseFeatures.allocate_buffers(n_rows, n_columns, capacity)
        inputs = *self._get_buffers(), self.missing_code
        outputs: tuple[Any, ...] = *features[:3], missing.indices, missing.indptr
        transforms, indptr, _, depth = encoding
        if transforms[0] != ONE_HOT and (transforms == transforms[0]).all():
            feature_indices = np.where(indptr[1:] > indptr[:-1], indptr[:-1], -1).astype(np.int32)
            is_log = bool(transforms[0] == LOG1P)
            encode_homogeneous_rows(
                *inputs, feature_indices, is_log, depth, depth_factors, *outputs
            )
        else:
            encode_mixed_rows(*inputs, *encoding, depth_factors, *outputs)
        features, missing = features.trim_buffers(), missing.trim_buffers()
        missing.values[:] = 1
        return features, missing

    def _make_row_slices(self) -> list[slice]:
        """Split the rows into chunks that are small enough to copy in row-major order."""
        if self.is_row_major:
            return self._make_slices(self.shape[0], max_step=_MAX_UNCHUNKED_ROWS // 2)
        chunk_size = max(_MIN_CHUNK_SIZE, 128 * self.shape[1])
        step = -(-self.shape[0] * chunk_size // max(1, self.values.size))
        return make_chunk_slices(self.shape[0], min(step, _MAX_UNCHUNKED_ROWS // 2))

    def validate_values(self) -> None:
        # Every unsigned integer of at most 32 bits is a valid count.
        is_valid_by_dtype = self.values.dtype.kind == "u" and self.values.itemsize < 8
        if not self._is_validated and not is_valid_by_dtype:
            chunk_maxima = map_in_parallel(
                lambda entries: find_max_count(self.values[entries], self.missing_code),
                self._make_slices(self.values.size),
            )
            if min(chunk_maxima) < 0:
                raise self._find_first_invalid_cell()
        self._is_validated = True

    def _make_slices(
        self, length: int, min_chunk_size: int = 0, max_step: int = 2**62
    ) -> list[slice]:
        """Split an axis of size `length` into slices for parallel processing.

        `min_chunk_size` is a lower bound on the target number of stored values per slice.
        `max_step` limits the length of a slice, and takes precedence.
        """
        chunk_size = max(_MIN_CHUNK_SIZE, min_chunk_size, self.values.size // _TARGET_CHUNK_COUNT)
        step = -(-length * chunk_size // max(1, self.values.size))
        return make_chunk_slices(length, min(max_step, step))

    def _compute_row_chunk_moments(self, rows: slice) -> ColumnMoments:
        """Compute the column moments over `rows` of a row-major matrix."""
        n_rows = rows.stop - rows.start

        def accumulate_totals(totals: Array) -> int:
            block_maxima = [
                self._accumulate_row_moments(
                    slice(start, min(start + MAX_ROWS_PER_CALL, rows.stop)), totals
                )
                for start in range(rows.start, rows.stop, MAX_ROWS_PER_CALL)
            ]
            return -1 if min(block_maxima) < 0 else max(block_maxima)

        return self._compute_exact_moments(accumulate_totals, n_rows, self.shape[1])

    def _compute_column_chunk_moments(self, columns: slice) -> ColumnMoments:
        """Compute the moments of `columns` of a column-major matrix."""
        indptr = self._get_indptr(columns)
        return self._compute_exact_moments(
            lambda totals: reduce_contiguous_columns(
                self.values, indptr, self.missing_code, totals
            ),
            self.shape[0],
            len(indptr) - 1,
        )

    def _compute_exact_moments(
        self, accumulate_totals: Callable[[Array], int], n_rows: int, n_columns: int
    ) -> ColumnMoments:
        """Compute the moments of one chunk, and correct any integer overflow.

        `accumulate_totals` adds the sums, sums of squares and missing counts to an array of shape
        (3, n_columns). It returns the maximum count, or -1 if a value is invalid.
        """
        fits_int32 = self.values.itemsize == 1 and n_rows <= MAX_ROWS_PER_CALL
        totals = np.zeros((3, n_columns), np.int32 if fits_int32 else np.int64)
        max_value = accumulate_totals(totals)
        if max_value < 0:
            raise self._find_first_invalid_cell()
        sums, squared_sums, n_missing = totals.astype(np.int64, copy=False)
        if max_value**2 * n_rows >= 2**63:
            # The int64 totals are correct modulo 2**64. The same totals in float64 are accurate
            # enough to determine how many times each one wrapped around.
            float_totals = np.zeros((3, n_columns))
            accumulate_totals(float_totals)
            n_overflows = np.rint((float_totals[:2] - totals[:2]) / 2.0**64).astype(np.int64)
            sums, squared_sums = totals[:2].astype(object) + n_overflows.astype(object) * 2**64
        return ColumnMoments(sums, squared_sums, n_rows - n_missing, max_value)

    def _find_first_invalid_cell(self) -> InvalidCellError:
        """Return the error for the first invalid cell in row-major order. One must exist."""
        invalid_cells = []
        for entries in make_chunk_slices(self.values.size, _MIN_CHUNK_SIZE):
            values = self.values[entries]
            if find_max_count(values, self.missing_code) >= 0:
                continue
            floats = values.astype(np.float64)
            is_invalid = (floats < 0) | (floats > MAX_CELL_VALUE) | (floats > np.floor(floats))
            offsets = entries.start + np.flatnonzero(is_invalid & ~self.is_missing(values))
            major, minor = self._locate_entries(offsets)
            rows, columns = (major, minor) if self.is_row_major else (minor, major)
            first = int(np.argmin(rows))
            invalid_cells.append(
                (int(rows[first]), int(columns[first]), self.values[offsets[first]].item())
            )
            if self.is_row_major:
                break
        return InvalidCellError(*min(invalid_cells))
