"""Matrices that are loaded in chunks of columns. Per-row results are summed over the chunks."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from radixel._base.threads import make_chunk_slices
from radixel._base.types import Array, BoolArray, FloatArray, IntArray
from radixel.matrix.base import InMemoryMatrix
from radixel.matrix.chunks import (
    ChunkedMatrix,
    ChunkLoader,
    apply_to_chunk,
    concatenate_fields,
    flatten_lists,
    sum_fields,
)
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


class ColumnChunkedMatrix(ChunkedMatrix):
    """A matrix that is partitioned into chunks of complete columns."""

    def __init__(self, shape: tuple[int, int], loader: ChunkLoader) -> None:
        self.shape = shape
        self.loader = loader

    def _map_reduce[T](
        self, func: Callable[[InMemoryMatrix, slice], T], merge: Callable[[list[T]], T]
    ) -> T:
        """Apply `func(chunk, column_slice)` to every chunk and `merge` the results in order."""
        return self.loader.map_reduce(partial(apply_to_chunk, func, 1), merge)

    def compute_column_moments(self) -> ColumnMoments:
        return self._cached_moments or self._map_reduce(
            lambda chunk, _: chunk.compute_column_moments(), ColumnMoments.from_column_chunks
        )

    def _compute_summary_and_moments(self) -> tuple[RowSummary, ColumnMoments]:
        def compute_statistics(
            chunk: InMemoryMatrix, columns: slice
        ) -> tuple[RowSummary, ColumnMoments]:
            return chunk.summarize_rows(columns.start), chunk.compute_column_moments()

        def merge_statistics(statistics: list[tuple[RowSummary, ColumnMoments]]) -> Any:
            summaries, moments = zip(*statistics, strict=True)
            return sum_fields([*summaries]), ColumnMoments.from_column_chunks([*moments])

        return self._map_reduce(compute_statistics, merge_statistics)

    def project_blocks(self, weights: BlockWeights, n_blocks: int) -> FloatArray:
        def project_chunk(chunk: InMemoryMatrix, columns: slice) -> Array:
            chunk_weights = BlockWeights._make(field[columns] for field in weights)
            return chunk.project_blocks(chunk_weights, n_blocks)

        return self._map_reduce(project_chunk, lambda projections: reduce(np.add, projections))

    def summarize_rows(self) -> RowSummary:
        return self._map_reduce(
            lambda chunk, columns: chunk.summarize_rows(columns.start), sum_fields
        )

    def multiply_batch(self, requests: Sequence[ProductRequest]) -> list[ProductResult]:
        depth_factors = [
            self._compute_depth_factors(encoding) if encoding.depth else None
            for encoding, _ in requests
        ]

        def multiply_chunk(chunk: InMemoryMatrix, columns: slice) -> list[ProductResult]:
            chunk_requests = [_slice_request(*request, columns) for request in requests]
            return chunk.multiply_batch(chunk_requests, depth_factors)

        def sum_products(chunk_products: list[list[ProductResult]]) -> list[ProductResult]:
            return [sum_fields([*terms]) for terms in zip(*chunk_products, strict=True)]

        return self._map_reduce(multiply_chunk, sum_products)

    def sum_groups(
        self, encoding: Encoding, groups: IntArray, n_groups: int, scales: FloatArray
    ) -> GroupSums:
        def sum_chunk(chunk: InMemoryMatrix, columns: slice) -> list[GroupSums]:
            chunk_encoding, _ = _slice_encoding(encoding, columns)
            return [chunk.sum_groups(chunk_encoding, groups, n_groups, scales)]

        return concatenate_fields(self._map_reduce(sum_chunk, flatten_lists), axis=1)

    def gather_rows(self, rows: IntArray, matrix_class: type[InMemoryMatrix]) -> InMemoryMatrix:
        chunks = self._map_reduce(
            lambda chunk, _: [chunk.gather_rows(rows, matrix_class)], flatten_lists
        )
        return matrix_class.from_chunks(chunks, axis=1)

    def select_rows(self, row_mask: BoolArray) -> "ColumnChunkedMatrix":
        loader = self.loader._replace(
            load_chunk=lambda columns: self.loader.load_chunk(columns).select_rows(row_mask)
        )
        subset = ColumnChunkedMatrix((int(row_mask.sum()), self.shape[1]), loader)
        subset.row_summary = self.row_summary.take_rows(row_mask)
        return subset

    def select_columns(self, column_mask: BoolArray) -> "ColumnChunkedMatrix":
        """Lazily select the columns where `column_mask`, of shape (n_columns,), is true.

        Every chunk costs a partial result for every row, so the selected columns are regrouped
        into chunks of the original width.
        """
        column_indices = np.flatnonzero(column_mask)
        source_slices, load_source, supports_fancy_indexing = self.loader

        def load_chunk(columns: slice) -> InMemoryMatrix:
            source_columns = column_indices[columns]
            if supports_fancy_indexing:
                return load_source(source_columns)
            chunk_mask = np.zeros(len(column_mask), bool)
            chunk_mask[source_columns] = True
            source_chunks = [
                load_source(source_slice).take_columns(chunk_mask[source_slice])
                for source_slice in source_slices
                if chunk_mask[source_slice].any()
            ]
            return type(source_chunks[0]).from_chunks(source_chunks, axis=1)

        chunk_size = max(columns.stop - columns.start for columns in source_slices)
        loader = ChunkLoader(make_chunk_slices(len(column_indices), chunk_size), load_chunk)
        return ColumnChunkedMatrix((self.shape[0], len(column_indices)), loader)


def _slice_encoding(encoding: Encoding, columns: slice) -> tuple[Encoding, slice]:
    """Return the encoding of `columns`, and the slice of features that those columns produce."""
    indptr = encoding.indptr[columns.start : columns.stop + 1]
    features = slice(indptr[0], indptr[-1])
    chunk_encoding = Encoding(
        encoding.transforms[columns],
        indptr - indptr[0],
        encoding.category_values[features],
        encoding.depth,
    )
    return chunk_encoding, features


def _slice_request(encoding: Encoding, weights: FeatureWeights, columns: slice) -> ProductRequest:
    """Restrict a product request to `columns`."""
    chunk_encoding, features = _slice_encoding(encoding, columns)
    return chunk_encoding, FeatureWeights(
        weights.features[features], weights.missing[columns], weights.squared_features[features]
    )
