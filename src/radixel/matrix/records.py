"""The argument and result types of the `Matrix` methods."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from radixel._base.types import Array, BoolArray, FloatArray, HashArray, IntArray
from radixel.kernels.features import LOG1P, PASSTHROUGH


class InvalidCellError(Exception):
    """A cell that is neither a count nor missing. `Table.as_matrix` raises `InputError` for it."""

    def __init__(self, row: int, column: int, value: float) -> None:
        super().__init__(row, column, value)
        self.row = row
        self.column = column
        self.value = value


@dataclass(frozen=True)
class ColumnMoments:
    """Exact sums over the observed cells of each column, as arrays of shape (n_columns,).

    The sums are int64, or Python integers (dtype object) if int64 could overflow.
    """

    sums: Array
    squared_sums: Array
    n_observed: IntArray
    max_value: int  # over all the columns

    @property
    def means(self) -> FloatArray:
        return np.asarray(self.sums / np.maximum(self.n_observed, 1), np.float64)

    @property
    def variances(self) -> FloatArray:
        """The population variances. Unlike the sums, they have floating-point rounding error."""
        mean_squares = np.asarray(self.squared_sums / np.maximum(self.n_observed, 1), np.float64)
        return np.asarray(np.maximum(mean_squares - self.means**2, 0))

    @staticmethod
    def from_row_chunks(chunks: "list[ColumnMoments]") -> "ColumnMoments":
        """Sum the moments of chunks that have the same columns."""
        if len(chunks) == 1:
            return chunks[0]
        max_value = max(chunk.max_value for chunk in chunks)
        n_observed = np.sum([chunk.n_observed for chunk in chunks], axis=0)
        dtype = np.int64 if max_value**2 * int(n_observed.max()) < 2**63 else object
        sums, squared_sums = np.zeros((2, len(n_observed)), dtype)
        for chunk in chunks:
            sums += chunk.sums.astype(dtype, copy=False)
            squared_sums += chunk.squared_sums.astype(dtype, copy=False)
        return ColumnMoments(sums, squared_sums, n_observed, max_value)

    @staticmethod
    def from_column_chunks(chunks: "list[ColumnMoments]") -> "ColumnMoments":
        """Concatenate the moments of consecutive column chunks."""
        return ColumnMoments(
            np.concatenate([chunk.sums for chunk in chunks]),
            np.concatenate([chunk.squared_sums for chunk in chunks]),
            np.concatenate([chunk.n_observed for chunk in chunks]),
            max(chunk.max_value for chunk in chunks),
        )


class BlockWeights(NamedTuple):
    """The parameters of `Matrix.project_blocks`, as arrays of shape (n_columns,)."""

    weights: FloatArray
    blocks: IntArray  # the output coordinate to which each column contributes
    fill_values: FloatArray  # the value imputed for each column's missing cells


class RowSummary(NamedTuple):
    """The hash, total, and numbers of non-zero and missing cells of each row.

    Every field has shape (n_rows,), is independent of the storage format, and is additive over
    columns (the hash modulo 2**64).
    """

    hashes: HashArray
    totals: IntArray
    n_nonzero: IntArray
    n_missing: IntArray

    def take_rows(self, rows: IntArray | BoolArray | slice) -> "RowSummary":
        """Index every field by `rows`: 1D indices, a mask of shape (n_rows,), or a slice."""
        return RowSummary._make(field[rows] for field in self)


class Encoding(NamedTuple):
    """The mapping from columns to features, which is applied on the fly during a pass.

    Column j produces the features in `range(indptr[j], indptr[j + 1])`, which may be empty.
    `transforms[j]` is one of:

    - `PASSTHROUGH`: the feature is the cell's value, so zeros remain zero.
    - `LOG1P`: the feature is `log(1 + value * depth / total)`, where `total` is the row's sum over
      the `LOG1P` columns. If `depth` is 0, the feature is `log(1 + value)`.
    - `ONE_HOT`: the feature whose entry in `category_values` equals the cell's value is 1. A cell
      that matches no category is missing.
    """

    transforms: IntArray  # (n_columns,)
    indptr: IntArray  # (n_columns + 1,)
    category_values: IntArray  # (n_features,)
    depth: float

    @staticmethod
    def make_identity(n_columns: int) -> "Encoding":
        """Return the encoding in which feature j equals column j."""
        transforms = np.full(n_columns, PASSTHROUGH, np.int8)
        category_values = np.zeros(n_columns, np.int64)
        return Encoding(transforms, np.arange(n_columns + 1), category_values, 0.0)

    def compute_depth_factors(self, log_summary: RowSummary) -> FloatArray:
        """Return the factor, of shape (n_rows,), that normalises each row's counts to `depth`.

        `log_summary` covers only the `LOG1P` columns. The target depth of a row is reduced in
        proportion to its missing cells.
        """
        observed_fraction = 1 - log_summary.n_missing / np.count_nonzero(self.transforms == LOG1P)
        return np.asarray(self.depth * observed_fraction / np.maximum(log_summary.totals, 1))


class FeatureWeights(NamedTuple):
    """The right operands of `Matrix.multiply`.

    The two matrices are float32, and their widths k and m are multiples of `FLOAT32_WIDTH`.
    """

    features: FloatArray  # (n_features, k)
    missing: FloatArray  # (n_columns, m)
    squared_features: FloatArray  # (n_features,), or empty to skip the squared norms


type ProductRequest = tuple[Encoding, FeatureWeights]  # the arguments of `Matrix.multiply`


class ProductResult(NamedTuple):
    """The result of `Matrix.multiply`, where X is the matrix of encoded features."""

    features: FloatArray  # (n_rows, k): X @ weights.features
    missing: FloatArray  # (n_rows, m): missing_mask @ weights.missing
    squared_norms: FloatArray  # (n_rows,): X**2 @ weights.squared_features


class GroupSums(NamedTuple):
    """The result of `Matrix.sum_groups`: sums and cell counts for each group of rows."""

    sums: FloatArray  # (n_groups, n_features)
    squared_sums: FloatArray  # (n_groups, n_features)
    n_nonzero: FloatArray  # (n_groups, n_features)
    n_missing: FloatArray  # (n_groups, n_columns)
