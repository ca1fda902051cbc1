"""Divergences of rows from the cluster means, computed in the full feature space."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from radixel._base.types import FloatArray
from radixel.matrix.alignment import pad_to_simd_width
from radixel.matrix.records import (
    Encoding,
    FeatureWeights,
    ProductRequest,
    ProductResult,
    RowSummary,
)
from radixel.model.features import sum_by_column

_EPSILON = 1e-6


class Divergences(NamedTuple):
    """The divergence of each row from each cluster, and the amount of data in each row."""

    values: FloatArray  # (n_rows, n_clusters), on a log scale
    log_coverage: FloatArray  # (n_rows,), the log of the row total or of the observed fraction
    # (n_rows,) if `log_coverage` is extrapolated to all cells of the row; otherwise a single 1.
    observed_fraction: FloatArray = np.ones(1)


@dataclass(frozen=True)
class MultinomialDivergence:
    """The Kullback-Leibler divergence from each cluster profile, for counts and sparse binary data.

    The exact entropy of a row would need another pass over the table, so it is approximated by a
    linear function of sums that are already available.
    """

    encoding: Encoding
    means: FloatArray  # (n_clusters, n_features); each row sums to 1
    entropy_slopes: FloatArray  # (4,), the coefficients of `compute_entropy_covariates`
    n_columns: int  # in the full table

    @cached_property
    def product_operands(self) -> ProductRequest:
        """The operands of the product that `__call__` expects: log profiles, then a row sum."""
        ones = np.ones(self.means.shape[1])
        slopes = np.column_stack([np.log(self.means.T), ones.astype(np.float32)])
        return self.encoding, FeatureWeights(
            pad_to_simd_width(slopes), pad_to_simd_width(self.means.T), ones
        )

    def __call__(self, product: ProductResult, summary: RowSummary) -> Divergences:
        k = len(self.means)
        feature_sums = np.maximum(product.features[:, k : k + 1], _EPSILON, dtype=np.float64)
        # Both the row and the profile are extrapolated from the observed cells to all cells.
        observed_fraction = self._compute_observed_fraction(summary)
        profile_mass = np.maximum(1 - product.missing[:, :k], _EPSILON) / observed_fraction[:, None]
        cross_entropies = np.log(profile_mass) - product.features[:, :k] / feature_sums
        covariates = self.compute_entropy_covariates(product, summary)
        entropies = np.einsum("ij,j->i", covariates, self.entropy_slopes)
        return Divergences(
            cross_entropies - entropies[:, None], covariates[:, 0].copy(), observed_fraction
        )

    def compute_entropy_covariates(self, product: ProductResult, summary: RowSummary) -> FloatArray:
        """Return the predictors of row entropy, shape (n_rows, 4).

        They are the logs of the row total, the non-zero count, the sum of the features and the sum
        of the squared features, each extrapolated to a row without missing cells.
        """
        sums = (
            summary.totals,
            summary.n_nonzero,
            product.features[:, len(self.means)],
            product.squared_norms,
        )
        observed_fraction = self._compute_observed_fraction(summary)
        return np.asarray(np.log(np.column_stack(sums) / observed_fraction[:, None] + 0.5))

    def _compute_observed_fraction(self, summary: RowSummary) -> FloatArray:
        return np.asarray(np.maximum(1 - summary.n_missing / self.n_columns, 0.01))


@dataclass(frozen=True)
class SquaredDistanceDivergence:
    """The standardised squared distance from each cluster mean, for genotypes and survey items.

    The distance is summed over a row's observed cells and divided by its expected value on those
    cells.
    """

    encoding: Encoding
    means: FloatArray  # (n_clusters, n_features)
    precisions: FloatArray  # (n_features,)
    mean_contributions: FloatArray  # (n_features,), each feature's expected term in the distance

    @cached_property
    def product_operands(self) -> ProductRequest:
        """The operands of the product that `__call__` expects.

        Each missing cell contributes its column's `_feature_terms` and a count of 1.
        """
        column_terms = sum_by_column(self.encoding, self._feature_terms)
        missing_weights = np.column_stack([column_terms, np.ones(len(column_terms))])
        slopes = pad_to_simd_width(self.means.T, self.precisions)
        return self.encoding, FeatureWeights(
            slopes, pad_to_simd_width(missing_weights), self.precisions
        )

    def __call__(self, product: ProductResult, summary: RowSummary) -> Divergences:
        k = len(self.means)
        n_used_columns = len(self.encoding.transforms)
        observed_terms = self._feature_term_sums - product.missing[:, : k + 1]
        squared_distances = (
            product.squared_norms[:, None] - 2 * product.features[:, :k] + observed_terms[:, :k]
        )
        ratios = (np.maximum(squared_distances, 0) + 0.1) / (observed_terms[:, k:].clip(0) + 0.1)
        missing_fraction = product.missing[:, k + 1].astype(np.float64) / (n_used_columns + 0.5)
        return Divergences(np.log(ratios), np.log1p(-missing_fraction))

    @property
    def _feature_terms(self) -> FloatArray:
        """Weighted squared means, then `mean_contributions`: (n_features, n_clusters + 1)."""
        return np.column_stack([(self.means**2 * self.precisions).T, self.mean_contributions])

    @cached_property
    def _feature_term_sums(self) -> FloatArray:
        return np.asarray(self._feature_terms.sum(axis=0))
