"""The feature matrix of the sample: rescaling, imputation of missing cells, and weighting."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from radixel._base.types import BoolArray, FloatArray, HashArray, IntArray
from radixel.matrix.base import InMemoryMatrix
from radixel.matrix.dense_features import DenseFeatures, build_feature_matrix
from radixel.matrix.records import Encoding
from radixel.matrix.sparse_features import SparseFeatures
from radixel.methods.adaptive.batches import Batches
from radixel.methods.adaptive.kinds import find_upper_end
from radixel.model.features import FeatureScales, compute_inverse_norms
from radixel.table.kinds import BINARY, COUNTS, NOMINAL

# A scale with a larger range is shrunk to this, so that a column such as age cannot dominate.
_MAX_SCALE_RANGE = 4
_MAX_SPARSE_BINARY_DENSITY = 0.25


@dataclass
class SampleFeatures:
    """The encoded, rescaled and imputed features of the sample."""

    values: SparseFeatures | DenseFeatures  # (n_sample, n_features)
    n_nonzero: int  # entries of `values` that are neither 0 nor imputed
    scales: FeatureScales
    source_columns: IntArray  # (n_features,), the column from which each feature is derived
    is_one_hot: BoolArray  # (n_features,), whether the feature indicates a nominal category
    is_compositional: bool  # whether only the relative sizes of a row's non-zero values matter
    imputed_indices: IntArray  # the indices of the missing entries in `values.values`
    missing_pattern: SparseFeatures  # (n_sample, n_features), the indicator of missing entries
    means: FloatArray  # (n_features,), over the observed entries
    batches: Batches
    keys: HashArray  # (n_sample,), as in `Sample`

    @cached_property
    def raw_moments(self) -> tuple[FloatArray, FloatArray]:
        """The mean and the mean square of each feature."""
        return self.values.compute_raw_moments(np.ones(self.values.n_rows))

    def set_imputed_values(self, imputed_values: FloatArray) -> None:
        """Write one value for each of the `imputed_indices`, and invalidate `raw_moments`."""
        self.values.values[self.imputed_indices] = imputed_values
        vars(self).pop("raw_moments", None)


def build_sample_features(
    matrix: InMemoryMatrix, encoding: Encoding, kinds: IntArray, batches: Batches, keys: HashArray
) -> SampleFeatures:
    """Encode and rescale `matrix`, and impute feature means for its missing cells.

    `kinds` has one entry per column of `matrix`, and `keys` one per row.
    """
    values, missing_cells, n_nonzero = build_feature_matrix(matrix, encoding)
    n_rows, n_features = values.n_rows, values.n_columns
    source_columns = np.repeat(np.arange(len(kinds)), np.diff(encoding.indptr))
    feature_kinds = kinds[source_columns]
    missing_pattern = SparseFeatures.from_scipy(missing_cells[:, source_columns])
    n_observed = n_rows - np.bincount(missing_pattern.indices, minlength=n_features)

    # In sparse binary data, as in counts, a zero shared by two rows carries little information.
    is_sparse = n_nonzero < _MAX_SPARSE_BINARY_DENSITY * n_observed.sum()
    is_count = feature_kinds == COUNTS
    is_compositional = bool((is_count | ((feature_kinds == BINARY) & is_sparse)).all())
    is_compositional &= encoding.depth > 0 or not is_count.any()
    is_scale = (feature_kinds != NOMINAL) & (not is_compositional)
    scales = _rescale_features(values, is_scale, n_observed)

    imputed_indices: IntArray = np.empty(0, np.intp)
    raw_moments = values.compute_raw_moments(np.ones(n_rows))
    means = raw_moments[0] * n_rows / np.maximum(n_observed, 1)
    if missing_pattern.values.size:
        values, imputed_indices = values.reserve_entries(missing_pattern)
        values.values[imputed_indices] = means[missing_pattern.indices]
    features = SampleFeatures(
        values=values,
        n_nonzero=n_nonzero,
        scales=scales,
        source_columns=source_columns,
        is_one_hot=feature_kinds == NOMINAL,
        is_compositional=is_compositional,
        imputed_indices=imputed_indices,
        missing_pattern=missing_pattern,
        means=means,
        batches=batches,
        keys=keys,
    )
    if not len(imputed_indices):  # the moments are still valid, so cache them
        features.raw_moments = raw_moments
    return features


def _rescale_features(
    values: SparseFeatures | DenseFeatures, is_scale: BoolArray, n_observed: IntArray
) -> FeatureScales:
    """Shift and shrink the scale features in place, to fit in [0, `_MAX_SCALE_RANGE`].

    Stray values are clipped, and do not determine the range of their feature. `is_scale` and
    `n_observed` have shape (n_features,).
    """
    n_features = len(is_scale)
    offsets = np.zeros(n_features)
    factors = np.ones(n_features)
    if not is_scale.any():
        return FeatureScales(offsets, factors, np.zeros(n_features))
    maxima = values.compute_column_max().astype(np.float64)
    if maxima[is_scale].max() > 2:  # values from 0 to 2 need no rescaling
        nonzero_minima, n_nonzero = values.compute_nonzero_min_and_count()
        is_never_zero = is_scale & (n_nonzero == n_observed) & (n_observed > 0)
        offsets[is_never_zero] = nonzero_minima[is_never_zero]
        wide_features = np.flatnonzero(is_scale & (maxima - offsets > _MAX_SCALE_RANGE))
        columns = values.extract_columns(wide_features).tocsc()
        for feature, (start, stop) in zip(wide_features, pairwise(columns.indptr), strict=True):
            upper_end = find_upper_end(columns.data[start:stop], (stop - start + 50) // 100)
            factors[feature] = _MAX_SCALE_RANGE / max(
                _MAX_SCALE_RANGE, upper_end - offsets[feature]
            )
        values.rescale_nonzero(offsets, factors)
        np.minimum(values.values, _MAX_SCALE_RANGE, out=values.values)
    upper_bounds = np.minimum((maxima - offsets) * factors, _MAX_SCALE_RANGE)
    return FeatureScales(offsets, factors, np.where(is_scale, upper_bounds, 0))


class WeightedFeatures:
    """The implicit matrix X = diag(row_scales) @ values @ diag(weights), centred within batches.

    `standardization` ranges from 0, for unweighted features, to 1, for about unit variances.
    `centers` holds the batch means, with shape (n_features, n_batches).
    """

    def __init__(self, features: SampleFeatures, standardization: float = 0.5) -> None:
        self.features = features
        self.values = features.values
        self.batches = features.batches
        self.row_scales: FloatArray = np.ones(self.values.n_rows)
        means, mean_squares = features.raw_moments
        # The variance of a scale feature, and the mean square of any other feature.
        spreads = np.maximum(mean_squares - means**2 * (features.scales.upper_bounds > 0), 0)
        self.weights = (spreads + 0.1 * spreads.mean() + 1e-30) ** (-standardization / 2)
        if features.is_compositional:
            self.row_scales = compute_inverse_norms(
                self.values.compute_squared_norms(self.weights**2)
            )
            means, mean_squares = self.values.compute_raw_moments(self.row_scales)
        self.mean_squares = mean_squares * self.weights**2
        batch_fractions = self.batches.sizes / self.values.n_rows
        if len(batch_fractions) == 1:
            self.centers = (means * self.weights)[:, None]
        else:
            self.centers = self.matmul_transposed(self.batches.averaging_matrix).astype(np.float64)
        self.variances = np.maximum(self.mean_squares - self.centers**2 @ batch_fractions, 0)

    def matmul(self, vectors: FloatArray) -> FloatArray:
        """Return `X @ vectors`, shape (n_sample, k), for `vectors` of shape (n_features, k)."""
        product = self.values.matmul(vectors, self.weights)
        return self.batches.center_rows(product * self.row_scales.astype(np.float32)[:, None])

    def matmul_transposed(self, vectors: FloatArray) -> FloatArray:
        """Return `X.T @ vectors`, shape (n_features, k), for `vectors` of shape (n_sample, k).

        No centring is applied, so the result is exact only if `vectors` is centred within batches.
        """
        product = self.values.matmul_transposed(vectors, self.row_scales)
        product *= self.weights.astype(np.float32)[:, None]
        return product

    def compute_squared_norms(self) -> FloatArray:
        """Return the squared norm of each row of X, shape (n_sample,)."""
        if self.features.is_compositional:
            uncentered = np.sign(self.row_scales)  # 1, or 0 for an all-zero row
        else:
            uncentered = self.values.compute_squared_norms(self.weights**2)
        codes = self.batches.codes
        cross_terms = self.values.matmul(self.centers, self.weights)[np.arange(len(codes)), codes]
        center_terms = (self.centers**2).sum(axis=0)[codes]
        return np.asarray(uncentered - 2 * cross_terms * self.row_scales + center_terms)

    def compute_squared_distances(self, row_indices: IntArray) -> FloatArray:
        """Return the (k, k) squared distances among k `row_indices`, without batch centring."""
        gram = self.values.compute_gram_matrix(row_indices, self.weights**2)
        gram *= np.outer(self.row_scales[row_indices], self.row_scales[row_indices])
        return np.asarray(np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram)
