"""The mapping from table columns to the features of the adaptive projection."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from radixel._base.types import BoolArray, FloatArray, IntArray
from radixel.kernels.features import LOG1P, ONE_HOT, PASSTHROUGH
from radixel.matrix.base import Matrix
from radixel.matrix.pooling import pool_columns
from radixel.matrix.records import Encoding, RowSummary

# Indexed by a kind's position in `KINDS`.
TRANSFORM_BY_KIND = np.array([PASSTHROUGH, LOG1P, PASSTHROUGH, PASSTHROUGH, ONE_HOT], np.int8)


class FeatureMap(NamedTuple):
    """The kind of each column, the columns that the model uses, and their encoding."""

    kinds: IntArray  # (n_columns,), indices into `KINDS`
    column_mask: BoolArray  # (n_columns,), the used columns: all, unless the table is very wide
    encoding: Encoding  # of the used columns only
    # If most columns were all zero in the sample, the one used column into which they are pooled.
    pool_column: int | None = None

    def select_used_columns(self, matrix: Matrix) -> Matrix:
        """Restrict `matrix` to `column_mask`, pooling the other columns if `pool_column` is set."""
        if self.pool_column is not None:
            return pool_columns(matrix, self.column_mask, self.pool_column)
        return matrix if self.column_mask.all() else matrix.select_columns(self.column_mask)

    def build_full_encoding(self) -> Encoding:
        """Extend `encoding` to all table columns, giving the unused columns no features."""
        feature_counts = np.zeros(len(self.kinds), np.int64)
        feature_counts[self.column_mask] = np.diff(self.encoding.indptr)
        transforms = TRANSFORM_BY_KIND[self.kinds]
        transforms[self.column_mask] = self.encoding.transforms
        indptr = np.concatenate([[0], np.cumsum(feature_counts)])
        return self.encoding._replace(transforms=transforms, indptr=indptr)


class FeatureScales(NamedTuple):
    """The affine map `(x - offsets) * factors` of scale features onto [0, `upper_bounds`].

    Each array has shape (n_features,). A feature that is not on a scale has an upper bound of 0.
    """

    offsets: FloatArray
    factors: FloatArray
    upper_bounds: FloatArray


def compute_inverse_norms(squared_norms: FloatArray) -> FloatArray:
    """Return `1 / sqrt(squared_norms)` elementwise, with 0 where a squared norm is 0."""
    inverse_norms: FloatArray = (squared_norms > 0) / np.sqrt(np.maximum(squared_norms, 1e-300))
    return inverse_norms


def compute_log_totals(summary: RowSummary, n_columns: int) -> FloatArray:
    """Return log1p of each row total, extrapolated from the observed cells to all `n_columns`."""
    return np.asarray(
        np.log1p(summary.totals * n_columns / np.maximum(1, n_columns - summary.n_missing))
    )


def sum_by_column(encoding: Encoding, feature_values: FloatArray) -> FloatArray:
    """Sum `feature_values` (n_features, ...) over each column's features, to (n_columns, ...)."""
    n_features = len(feature_values)
    csr_arrays = np.ones(n_features), np.arange(n_features), encoding.indptr
    membership = sp.csr_array(csr_arrays, (len(encoding.transforms), n_features))
    return np.asarray(membership @ feature_values)


def include_dropped_features(encoding: Encoding) -> Encoding:
    """Restore a feature for each numeric column that was dropped as too rare or constant."""
    is_one_hot = encoding.transforms == ONE_HOT
    old_counts = np.diff(encoding.indptr)
    new_counts = np.where(is_one_hot, old_counts, 1)
    one_hot_values = encoding.category_values[np.repeat(is_one_hot, old_counts)]
    category_values = np.zeros(new_counts.sum(), np.int64)
    category_values[np.repeat(is_one_hot, new_counts)] = one_hot_values
    indptr = np.concatenate([[0], np.cumsum(new_counts)])
    return encoding._replace(indptr=indptr, category_values=category_values)


def build_raw_count_encoding(encoding: Encoding) -> Encoding:
    """Return an encoding of every column that applies neither depth scaling nor log1p."""
    transforms = np.where(encoding.transforms == ONE_HOT, ONE_HOT, PASSTHROUGH).astype(np.int8)
    return include_dropped_features(encoding._replace(transforms=transforms, depth=0.0))
