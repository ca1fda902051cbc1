"""The abstract matrix interface that every type of storage implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from radixel._base.types import Array, BoolArray, FloatArray, IntArray
from radixel.kernels.features import LOG1P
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
from radixel.matrix.sparse_features import SparseFeatures
from radixel.matrix.values import compute_missing_mask


class Matrix(ABC):
    """A matrix of shape (n_rows, n_columns) whose cells are counts or missing.

    A count is an integer from 0 to `MAX_CELL_VALUE`. Every pass over the data raises
    `InvalidCellError` on any other value.
    """

    shape: tuple[int, int]

    @abstractmethod
    def compute_column_moments(self) -> ColumnMoments:
        """Compute the exact sum, sum of squares and number of observed cells of each column."""

    @abstractmethod
    def project_blocks(self, weights: BlockWeights, n_blocks: int) -> FloatArray:
        """Compute each row's weighted sum over each block of columns.

        The result has shape (n_rows, n_blocks), and is on the GPU if the matrix is.
        """

    @cached_property
    def row_summary(self) -> RowSummary:
        """The cached result of `summarize_rows`."""
        return self.summarize_rows()

    @abstractmethod
    def summarize_rows(self) -> RowSummary:
        """Compute each row's hash, total, and numbers of non-zero and missing cells."""

    def prefetch_statistics(self) -> None:  # noqa: B027
        """Hint that `row_summary` and `compute_column_moments` will both be needed.

        A chunked matrix then computes both in one pass. The default does nothing.
        """

    def multiply(self, encoding: Encoding, weights: FeatureWeights) -> ProductResult:
        """Encode the cells as features and multiply the features by `weights`."""
        return self.multiply_batch([(encoding, weights)])[0]

    @abstractmethod
    def multiply_batch(self, requests: Sequence[ProductRequest]) -> list[ProductResult]:
        """Compute several products in one pass. The results are on the GPU if the matrix is."""

    @abstractmethod
    def sum_groups(
        self, encoding: Encoding, groups: IntArray, n_groups: int, scales: FloatArray
    ) -> GroupSums:
        """Sum the encoded features by group, after multiplying each row by its scale.

        `groups` has shape (n_rows,); rows in group -1 are skipped. `scales` has shape (n_rows,),
        or (n_rows, 2) with sample weights in the second column.
        """

    @abstractmethod
    def gather_rows(self, rows: IntArray, matrix_class: "type[InMemoryMatrix]") -> "InMemoryMatrix":
        """Load the rows at the indices `rows`, in that order, as a row-major `matrix_class`.

        `rows` has shape (n_selected,), and the selection must fit in memory.
        """

    @abstractmethod
    def select_rows(self, row_mask: BoolArray) -> "Matrix":
        """Return the rows where `row_mask`, of shape (n_rows,), is true."""

    @abstractmethod
    def select_columns(self, column_mask: BoolArray) -> "Matrix":
        """Return the columns where `column_mask`, of shape (n_columns,), is true.

        The selection may be lazy: each later pass then applies it one chunk at a time.
        """

    def _compute_depth_factors(self, encoding: Encoding) -> FloatArray:
        """Compute the factor, of shape (n_rows,), that scales each row's `LOG1P` cells.

        A pass that does not read complete rows cannot compute the row totals itself.
        """
        log_mask = encoding.transforms == LOG1P
        log_columns = self if log_mask.all() else self.select_columns(log_mask)
        return encoding.compute_depth_factors(log_columns.row_summary)

    def map_row_chunks(self, func: "Callable[[Matrix, slice], Sequence[Array]]") -> Sequence[Array]:
        """Apply `func(chunk, row_slice)` to each chunk of rows and concatenate the results.

        `func` returns arrays whose axis 0 matches the chunk's rows. Each chunk is loaded once,
        however many passes `func` makes over it.
        """
        return func(self, slice(0, self.shape[0]))


class InMemoryMatrix(Matrix):
    """A matrix in host memory. Chunks of every other type of storage are loaded as this class."""

    values: Array  # flat and read-only; ordered by row if `is_row_major`, otherwise by column
    missing_code: Any  # marks a missing cell, as NaN does; None if no cell can be missing
    is_row_major: bool

    @classmethod
    @abstractmethod
    def from_matrix(cls, matrix: "InMemoryMatrix") -> "InMemoryMatrix":
        """Convert a row-major matrix to this class."""

    @classmethod
    @abstractmethod
    def from_chunks(cls, chunks: "Sequence[InMemoryMatrix]", axis: int) -> "InMemoryMatrix":
        """Concatenate row-major matrices of this class along `axis`."""

    @abstractmethod
    def take_rows(self, rows: IntArray | slice) -> "InMemoryMatrix":
        """Return a row-major matrix of `rows`: a slice, or indices of shape (n_selected,)."""

    @abstractmethod
    def take_columns(self, column_mask: BoolArray) -> "InMemoryMatrix":
        """Copy the columns where `column_mask`, of shape (n_columns,), is true."""

    @abstractmethod
    def to_array(self) -> Array:
        """Return the cells as a dense array of shape (n_rows, n_columns)."""

    def is_missing(self, values: Array) -> BoolArray:
        """Return the missing mask of `values`, an array of any shape with this matrix's dtype."""
        return np.asarray(compute_missing_mask(values, self.missing_code))

    def to_floats(self, dtype: Any = np.float64) -> FloatArray:
        """Return a dense float array of shape (n_rows, n_columns), with NaN in missing cells."""
        array = self.to_array()
        return np.where(self.is_missing(array), np.nan, array.astype(dtype))

    @abstractmethod
    def validate_values(self) -> None:
        """Raise `InvalidCellError` for the first cell that is neither a count nor missing."""

    @abstractmethod
    def summarize_rows(self, first_column: int = 0) -> RowSummary:
        """Summarise the rows. `first_column` is this chunk's column offset in the full matrix."""

    @abstractmethod
    def multiply_batch(
        self, requests: Sequence[ProductRequest], depth_factors: Sequence[FloatArray | None] = ()
    ) -> list[ProductResult]:
        """Compute several products in one pass.

        For a column chunk of a wider matrix, `depth_factors` holds each request's
        `Encoding.compute_depth_factors` over the full rows, of shape (n_rows,), or None.
        """

    @abstractmethod
    def encode_features(self, encoding: Encoding) -> tuple[SparseFeatures, SparseFeatures]:
        """Encode a small row-major matrix.

        Return the features, of shape (n_rows, n_features), and the indicator matrix of missing
        cells, of shape (n_rows, n_columns).
        """

    @abstractmethod
    def select_rows(self, row_mask: BoolArray) -> "InMemoryMatrix": ...
