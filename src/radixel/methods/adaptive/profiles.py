"""Cluster mean profiles, and the leave-one-out divergences of the sample rows from them."""

from dataclasses import replace

import numpy as np

from radixel._base.threads import map_in_parallel
from radixel._base.types import IntArray
from radixel.kernels.products import add_group_moments
from radixel.kernels.profiles import compute_leave_one_out_log_sums
from radixel.matrix.base import InMemoryMatrix
from radixel.matrix.records import Encoding, ProductResult, RowSummary
from radixel.model.divergence import Divergences, MultinomialDivergence, SquaredDistanceDivergence

# Slopes for entropy = log(n_nonzero), which is exact if a row's non-zero features are all equal.
_UNIFORM_ENTROPY_SLOPES = np.array([0.0, 1, 0, 0])
_RIDGE = 1e-4
_VARIANCE_FLOOR_FRACTION = 0.2  # of the mean feature variance


class MultinomialFit:
    """Multinomial cluster profiles, each smoothed by adding the sample mean as one pseudo-row.

    `labels` has shape (n_sample,), and `n_columns` counts the columns of the full table.
    """

    def __init__(
        self, matrix: InMemoryMatrix, encoding: Encoding, labels: IntArray, n_columns: int
    ) -> None:
        self.matrix = matrix
        self.encoding = encoding
        self.labels = labels
        self.sample_features = features = matrix.encode_features(encoding)[0]
        n_rows, n_features = features.n_rows, features.n_columns
        row_sums = features.matmul(np.ones((n_features, 1), np.float32))[:, 0].astype(np.float64)
        self.row_scales = 1 / np.maximum(row_sums, 1e-6)
        moments = np.zeros((labels.max() + 1, n_features, 3))
        add_group_moments(*features[:3], labels, self.row_scales, np.ones(n_rows), moments)
        mean_profile = (moments[..., 0].sum(axis=0) + 0.5 / n_features) / n_rows
        self.cluster_sums = moments[..., 0] + mean_profile
        self.cluster_totals = self.cluster_sums.sum(axis=1)
        profiles = (self.cluster_sums / self.cluster_totals[:, None]).astype(np.float32)
        self.divergence = MultinomialDivergence(
            encoding, profiles, _UNIFORM_ENTROPY_SLOPES, n_columns
        )

    def compute_sample_divergences(self, summary: RowSummary) -> Divergences:
        """Return the sample's leave-one-out divergences, and update `divergence`.

        The entropy slopes are fitted by ridge regression of each row's minimum divergence on the
        entropy covariates.
        """
        product = self._compute_leave_one_out_product(self.matrix)
        min_divergences = self.divergence(product, summary).values.min(axis=1)
        covariates = self.divergence.compute_entropy_covariates(product, summary)
        covariates -= covariates.mean(axis=0)
        ridge = _RIDGE * len(covariates) * np.eye(covariates.shape[1])
        entropy_slopes = _UNIFORM_ENTROPY_SLOPES + np.linalg.solve(
            covariates.T @ covariates + ridge, covariates.T @ min_divergences
        )
        self.divergence = replace(self.divergence, entropy_slopes=entropy_slopes)
        return self.divergence(product, summary)

    def compute_leave_one_out_divergences(
        self, matrix: InMemoryMatrix, summary: RowSummary
    ) -> Divergences:
        """Return the divergences of `matrix`, whose row i is sample row i or a thinned copy."""
        return self.divergence(self._compute_leave_one_out_product(matrix), summary)

    def _compute_leave_one_out_product(self, matrix: InMemoryMatrix) -> ProductResult:
        """Multiply by the log profiles, with sample row i removed from its cluster for row i."""
        n_rows = matrix.shape[0]
        product = matrix.multiply(*self.divergence.product_operands)
        is_sample = matrix is self.matrix
        features = self.sample_features if is_sample else matrix.encode_features(self.encoding)[0]
        labels = self.labels[:n_rows]
        log_likelihoods = np.empty(n_rows)
        # A row also contributes 1 / n_sample of itself through the pseudo-row.
        removal_scales = self.row_scales * (1 + 1 / self.sample_features.n_rows)

        def evaluate_chunk(rows: slice) -> None:
            compute_leave_one_out_log_sums(
                *features.get_csr_arrays(rows),
                *self.sample_features.get_csr_arrays(rows),
                labels[rows],
                self.cluster_sums,
                removal_scales[rows],
                log_likelihoods[rows],
            )

        map_in_parallel(evaluate_chunk, features.make_row_slices())
        row_sums = product.features[:, len(self.cluster_sums)]
        log_likelihoods -= row_sums * np.log(np.maximum(self.cluster_totals[labels] - 1, 0.5))
        product.features[np.arange(n_rows), labels] = log_likelihoods
        return product


class DistanceFit:
    """Cluster means, with each feature weighted by its inverse within-cluster variance.

    `labels` has shape (n_sample,).
    """

    def __init__(self, matrix: InMemoryMatrix, encoding: Encoding, labels: IntArray) -> None:
        self.matrix = matrix
        self.labels = labels
        self.cluster_sizes = np.bincount(labels)
        sums, squared_sums, _, n_missing = matrix.sum_groups(
            encoding, labels, len(self.cluster_sizes), np.ones(len(labels))
        )
        # The observed entries by cluster and feature.
        counts = self.cluster_sizes[:, None] - n_missing.repeat(np.diff(encoding.indptr), axis=1)
        n_observed = np.maximum(counts.sum(axis=0), 1)
        grand_means = sums.sum(axis=0) / n_observed
        means = np.where(counts > 0, sums / np.maximum(counts, 1), grand_means)
        within_variances = np.maximum((squared_sums - sums * means).sum(axis=0), 0) / n_observed
        total_variances = np.maximum(squared_sums.sum(axis=0) / n_observed - grand_means**2, 0)
        # Clipping at 1 keeps a high-variance column, such as age, from raising the floor.
        variance_floor = _VARIANCE_FLOOR_FRACTION * np.minimum(total_variances, 1).mean() + 1e-3
        # The last term covers float32 rounding error in features with a large mean.
        precisions = 1 / (within_variances + variance_floor + 1e-4 * grand_means**2)
        self.divergence = SquaredDistanceDivergence(
            encoding, means.astype(np.float32), precisions, within_variances * precisions
        )

    def compute_sample_divergences(self, summary: RowSummary) -> Divergences:
        """Return the sample's leave-one-out divergences."""
        return self.compute_leave_one_out_divergences(self.matrix, summary)

    def compute_leave_one_out_divergences(
        self, matrix: InMemoryMatrix, summary: RowSummary
    ) -> Divergences:
        """Return the divergences of `matrix`, whose row i is sample row i or a thinned copy."""
        divergences = self.divergence(matrix.multiply(*self.divergence.product_operands), summary)
        labels = self.labels[: matrix.shape[0]]
        # Removing a row from a cluster of n multiplies its distance to the mean by n / (n - 1).
        log_corrections = 2 * np.log(self.cluster_sizes / np.maximum(self.cluster_sizes - 1, 1e-3))
        divergences.values[np.arange(len(labels)), labels] += log_corrections[labels]
        return divergences
