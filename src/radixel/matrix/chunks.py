"""Matrices that are loaded in chunks. Each pass is a map-reduce over in-memory chunks."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from radixel._base import progress
from radixel._base.threads import make_chunk_slices, map_in_parallel
from radixel._base.types import Array, BoolArray, FloatArray, IntArray
from radixel.matrix.base import InMemoryMatrix, Matrix
from radixel.matrix.records import (
    BlockWeights,
    ColumnMoments,
    Encoding,
    GroupSums,
    InvalidCellError,
    ProductRequest,
    ProductResult,
    RowSummary,
)

_MAX_LOADED_CHUNKS = 4  # bounds memory use, independently of the thread count


class ChunkLoader(NamedTuple):
    """The slices that partition one axis of a matrix, and a function that loads each chunk."""

    slices: Sequence[slice]
    load_chunk: Callable[[Any], InMemoryMatrix]
    supports_fancy_indexing: bool = False  # whether `load_chunk` also accepts an index array

    def map_reduce[T](
        self, func: Callable[[InMemoryMatrix, slice], T], merge: Callable[[list[T]], T]
    ) -> T:
        """Apply `func(chunk, chunk_slice)` to every chunk and `merge` the results in order.

        The results are merged after every `_MAX_LOADED_CHUNKS` chunks, to bound memory use.
        """
        advance_progress = progress.start_task("Reading the table", len(self.slices))

        def process_chunk(chunk_slice: slice) -> T:
            chunk_result = func(self.load_chunk(chunk_slice), chunk_slice)
            advance_progress()
            return chunk_result

        accumulator: list[T] = []
        for start in range(0, len(self.slices), _MAX_LOADED_CHUNKS):
            slices = self.slices[start : start + _MAX_LOADED_CHUNKS]
            accumulator = [merge(accumulator + map_in_parallel(process_chunk, slices))]
        return accumulator[0]


def apply_to_chunk[T](
    func: Callable[[Any, slice], T], axis: int, chunk: Any, chunk_slice: slice
) -> T:
    """Call `func`, and convert an `InvalidCellError` from chunk indices to full-matrix indices."""
    try:
        return func(chunk, chunk_slice)
    except InvalidCellError as error:
        row = error.row + (chunk_slice.start if axis == 0 else 0)
        column = error.column + (chunk_slice.start if axis == 1 else 0)
        raise InvalidCellError(row, column, error.value) from None


def flatten_lists[T](lists: list[list[T]]) -> list[T]:
    return [element for sublist in lists for element in sublist]


def sum_fields[T](records: list[T]) -> T:
    """Sum named tuples of arrays field by field."""
    return _merge_fields(lambda arrays: reduce(np.add, arrays), records)


def concatenate_fields[T](records: list[T], axis: int = 0) -> T:
    """Concatenate named tuples of arrays field by field."""
    return _merge_fields(lambda arrays: np.concatenate(arrays, axis), records)


def _merge_fields[T](merge: Callable[[Any], Array], records: list[T]) -> T:
    """Build one named tuple by applying `merge` to each field's arrays across `records`."""
    named_tuples: list[Any] = records
    merged: T = named_tuples[0]._make(map(merge, zip(*named_tuples, strict=True)))
    return merged


class RowResultBuffer:
    """Lazily allocated arrays of shape (n_rows, ...), which threads fill in disjoint row slices."""

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows
        self._arrays: dict[int, Array] = {}

    def write_rows(self, chunk_arrays: Sequence[Array], rows: slice) -> None:
        """Copy `chunk_arrays[i]`, of shape (n_chunk_rows, ...), into `rows` of the i-th array."""
        for i, chunk_array in enumerate(chunk_arrays):
            if i not in self._arrays:
                # If two threads race here, setdefault keeps the first allocation.
                shape = self.n_rows, *chunk_array.shape[1:]
                self._arrays.setdefault(i, np.empty(shape, chunk_array.dtype))
            self._arrays[i][rows] = chunk_array

    @property
    def arrays(self) -> list[Array]:
        return [self._arrays[i] for i in range(len(self._arrays))]


class ChunkedMatrix(Matrix):
    """The base class of matrices that load their chunks again on every pass."""

    _cached_moments: ColumnMoments | None = None

    @abstractmethod
    def _compute_summary_and_moments(self) -> tuple[RowSummary, ColumnMoments]:
        """Compute the row summary and the column moments in a single pass."""

    def prefetch_statistics(self) -> None:
        self.row_summary, self._cached_moments = self._compute_summary_and_moments()


class RowChunkedMatrix(ChunkedMatrix):
    """A matrix that is partitioned into chunks of complete rows.

    `map_reduce(func, merge)` must call `func(chunk, row_slice)` on every chunk and merge the
    results in row order. `is_remote` means that `func` may run in another process.
    """

    def __init__(
        self, shape: tuple[int, int], map_reduce: Callable[..., Any], *, is_remote: bool = False
    ) -> None:
        self.shape = shape
        self._map_reduce = map_reduce
        self.is_remote = is_remote

    def map_reduce[T](self, func: Callable[[Matrix, slice], T], merge: Callable[[list[T]], T]) -> T:
        """Apply `func(chunk, row_slice)` to every chunk and `merge` the results in row order."""
        merged: T = self._map_reduce(partial(apply_to_chunk, func, 0), merge)
        return merged

    def map_row_chunks(self, func: Callable[[Matrix, slice], Sequence[Array]]) -> Sequence[Array]:
        buffer = RowResultBuffer(self.shape[0])
        if self.is_remote:
            for arrays, rows in self._map_chunks(lambda chunk, rows: (func(chunk, rows), rows)):
                buffer.write_rows(arrays, rows)
        else:
            # Write each chunk's results immediately, to avoid a second copy of all the results.
            self._map_chunks(
                lambda chunk, rows: buffer.write_rows(
                    func(self._attach_row_summary(chunk, rows), rows), rows
                )
            )
        return buffer.arrays

    def _attach_row_summary(self, chunk: Matrix, rows: slice) -> Matrix:
        """Return `chunk` with its slice of `row_summary` set, if the summary is already cached."""
        if "row_summary" in vars(self):
            chunk.row_summary = self.row_summary.take_rows(rows)
        return chunk

    def _map_chunks[T](self, func: Callable[[Matrix, slice], T]) -> list[T]:
        """Return `func(chunk, row_slice)` for every chunk, in row order."""
        return self.map_reduce(lambda chunk, rows: [func(chunk, rows)], flatten_lists)

    def compute_column_moments(self) -> ColumnMoments:
        return self._cached_moments or self.map_reduce(
            lambda chunk, _: chunk.compute_column_moments(), ColumnMoments.from_row_chunks
        )

    def _compute_summary_and_moments(self) -> tuple[RowSummary, ColumnMoments]:
        def merge_statistics(statistics: list[tuple[list[RowSummary], ColumnMoments]]) -> Any:
            summaries, moments = zip(*statistics, strict=True)
            return flatten_lists([*summaries]), ColumnMoments.from_row_chunks([*moments])

        summaries, moments = self.map_reduce(
            lambda chunk, _: ([chunk.row_summary], chunk.compute_column_moments()), merge_statistics
        )
        return concatenate_fields(summaries), moments

    def project_blocks(self, weights: BlockWeights, n_blocks: int) -> FloatArray:
        return self.map_row_chunks(lambda chunk, _: [chunk.project_blocks(weights, n_blocks)])[0]

    def summarize_rows(self) -> RowSummary:
        return RowSummary(*self.map_row_chunks(lambda chunk, _: chunk.row_summary))

    def multiply_batch(self, requests: Sequence[ProductRequest]) -> list[ProductResult]:
        # `map_row_chunks` takes a flat list of arrays, so flatten the results and regroup them.
        arrays = self.map_row_chunks(lambda chunk, _: list(chain(*chunk.multiply_batch(requests))))
        return [
            ProductResult(*arrays[fields])
            for fields in make_chunk_slices(len(arrays), len(ProductResult._fields))
        ]

    def sum_groups(
        self, encoding: Encoding, groups: IntArray, n_groups: int, scales: FloatArray
    ) -> GroupSums:
        return self.map_reduce(
            lambda chunk, rows: chunk.sum_groups(encoding, groups[rows], n_groups, scales[rows]),
            sum_fields,
        )

    def gather_rows(self, rows: IntArray, matrix_class: type[InMemoryMatrix]) -> InMemoryMatrix:
        sorted_rows = np.sort(rows)

        def gather_from_chunk(chunk: Matrix, chunk_slice: slice) -> list[InMemoryMatrix]:
            start, stop = np.searchsorted(sorted_rows, (chunk_slice.start, chunk_slice.stop))
            local_rows = sorted_rows[start:stop] - chunk_slice.start
            return [chunk.gather_rows(local_rows, matrix_class)] if len(local_rows) else []

        chunks = self.map_reduce(gather_from_chunk, flatten_lists)
        sorted_matrix = matrix_class.from_chunks(chunks, axis=0)
        return sorted_matrix.take_rows(np.searchsorted(sorted_rows, rows))

    def select_rows(self, row_mask: BoolArray) -> "RowChunkedMatrix":
        offsets = np.concatenate([[0], np.cumsum(row_mask)])  # selected rows before each row

        def map_reduce(
            func: Callable[[Matrix, slice], Any], merge: Callable[[list[Any]], Any]
        ) -> Any:
            # Each result is wrapped in a list, which is empty if no row of the chunk is selected.
            def process_chunk(chunk: Matrix, rows: slice) -> list[Any]:
                subset_rows = slice(int(offsets[rows.start]), int(offsets[rows.stop]))
                if subset_rows.stop > subset_rows.start:
                    return [func(chunk.select_rows(row_mask[rows]), subset_rows)]
                return []

            def merge_nonempty(wrapped_results: list[list[Any]]) -> list[Any]:
                chunk_results = flatten_lists(wrapped_results)
                return [merge(chunk_results)] if chunk_results else []

            return self._map_reduce(process_chunk, merge_nonempty)[0]

        shape = int(offsets[-1]), self.shape[1]
        subset = RowChunkedMatrix(shape, map_reduce, is_remote=self.is_remote)
        subset.row_summary = self.row_summary.take_rows(row_mask)
        return subset

    def select_columns(self, column_mask: BoolArray) -> "RowChunkedMatrix":
        return self.transform_chunks(
            lambda chunk: chunk.take_columns(column_mask), int(column_mask.sum())
        )

    def transform_chunks(
        self, transform: Callable[[InMemoryMatrix], InMemoryMatrix], n_columns: int
    ) -> "RowChunkedMatrix":
        """Lazily apply `transform`, which keeps a chunk's rows and returns `n_columns` columns."""

        def map_reduce(
            func: Callable[[Matrix, slice], Any], merge: Callable[[list[Any]], Any]
        ) -> Any:
            return self._map_reduce(lambda chunk, rows: func(transform(chunk), rows), merge)

        return RowChunkedMatrix((self.shape[0], n_columns), map_reduce, is_remote=self.is_remote)
