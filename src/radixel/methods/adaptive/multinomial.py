"""A multinomial mixture of the sample's features, for scoring and refining partitions."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from radixel._base.types import FloatArray, IntArray
from radixel.kernels.aggregation import add_sparse_moments_by_label, multiply_sparse_by_label
from radixel.matrix.sparse_features import SparseFeatures
from radixel.methods.adaptive.embedding import Embedding
from radixel.methods.adaptive.features import SampleFeatures

# Every level is scored four times, so the model uses only the most informative features.
_MAX_NONZEROS = 2**19
_FEATURE_OVERHEAD = 30  # the cost of a feature's parameters, in nonzeros


def select_counts(embedding: Embedding) -> Any:
    """Return non-negative features of the sample as a CSR array, of shape (n_rows, n_features).

    A scale x with maximum m gives the two features x and m - x, which makes it binomial.
    """
    if embedding.is_total_based:
        line = embedding.coordinates
        return sp.csr_array(np.hstack([line - line.min(), line.max() - line]) / np.ptp(line))
    axes = embedding.axes
    features, n_rows = axes.weighted_features.features, len(axes.coordinates)
    means, mean_squares = features.raw_moments
    upper_bounds = features.scales.upper_bounds
    costs = n_rows * (means**2 / (mean_squares + 1e-30) + (upper_bounds > 0)) + _FEATURE_OVERHEAD
    explained_variances = axes.loadings**2 @ axes.eigenvalues.astype(np.float32)
    priorities = explained_variances / (axes.weighted_features.variances + 1e-12) / costs
    order = np.argsort(-priorities, kind="stable")
    columns = np.sort(order[np.cumsum(costs[order]) <= _MAX_NONZEROS])
    return extract_counts(features, columns)


def extract_counts(features: SampleFeatures, columns: IntArray) -> Any:
    """Return the features at `columns` as a CSR array, followed by the complements of scales."""
    upper_bounds = features.scales.upper_bounds
    counts = features.values.extract_columns(columns)
    if len(scales := np.flatnonzero(upper_bounds[columns])):
        complements = np.maximum(upper_bounds[columns[scales]] - counts[:, scales].toarray(), 0)
        counts = sp.hstack([counts, sp.csr_array(complements.astype(np.float32))], "csr")
    if len(features.batches.sizes) > 1:  # the multiplicative counterpart of centring each batch
        sizes = features.batches.sizes
        sums = (counts.T @ features.batches.averaging_matrix).T * sizes[:, None]
        factors = (sums + 1) / (np.outer(sizes, counts.mean(axis=0)) + 1)
        batch_codes = np.repeat(features.batches.codes, np.diff(counts.indptr))
        counts.data /= factors[batch_codes, counts.indices]
    return counts


class Multinomials(NamedTuple):
    """The multinomial distributions of the clusters of one partition."""

    labels: IntArray  # (n_rows,)
    counts: FloatArray  # (n_clusters, n_features), including the prior
    masses: FloatArray  # (n_clusters,), the row sums of `counts`
    left_out: FloatArray  # (n_rows,), each row's log-likelihood in its cluster, without itself


class MultinomialModel:
    """Each cluster is a multinomial distribution, shrunk towards the mean of all rows.

    Log-likelihoods are relative to that of a single cluster.
    """

    def __init__(self, counts: Any, prior_strength: float) -> None:
        self._counts = SparseFeatures.from_scipy(counts)
        self._totals = counts.sum(axis=1, dtype=np.float64)
        means = self._counts.compute_raw_moments(np.ones(len(self._totals)))[0]
        self._prior = (prior_strength * (means + 0.1 * means.mean()) + 1e-20).astype(np.float32)
        self._baseline: FloatArray = np.zeros(len(self._totals))
        self._baseline = self.fit_profiles(np.zeros(len(self._totals), np.intp)).left_out

    def fit_profiles(self, labels: IntArray) -> Multinomials:
        """Estimate the distribution of each cluster in `labels`, of shape (n_rows,)."""
        values, indices, indptr, n_features = self._counts
        masses = np.bincount(labels, self._totals)
        moments = np.zeros((len(masses), n_features, 2), np.float32)
        add_sparse_moments_by_label(values, indices, indptr, labels, moments)
        sums, squares = moments[..., 0], moments[..., 1]
        n_pseudo_rows = masses / (self._totals.mean() + 1e-20) + 1
        prior = np.outer(n_pseudo_rows.astype(np.float32), self._prior)
        masses += n_pseudo_rows * self._prior.sum()
        # Leaving a row out subtracts its own count. The size-biased mean count of the cluster
        # stands for it, which is exact for binary data and for a feature that only one row has.
        log_counts = np.log(np.maximum(sums - squares / (sums + np.float32(1e-20)), 0) + prior)
        left_out = np.empty(len(labels))
        multiply_sparse_by_label(values, indices, indptr, labels, log_counts, left_out)
        left_out -= self._totals * np.log(np.maximum(masses[labels] - self._totals, 1e-20))
        return Multinomials(labels, sums + prior, masses, left_out - self._baseline)

    def score_rows(self, profiles: Multinomials) -> FloatArray:
        """Return the (n_rows, n_clusters) log-likelihoods, each row left out of its cluster."""
        log_probabilities = np.log(profiles.counts / profiles.masses.astype(np.float32)[:, None])
        scores = self._counts.matmul(log_probabilities.T) - self._baseline[:, None].astype(
            np.float32
        )
        scores[np.arange(len(scores)), profiles.labels] = profiles.left_out
        return scores

    def compute_log_likelihoods(self, labels: IntArray) -> FloatArray:
        """Fit the clusters in `labels` (n_rows,), and return the result of `score_rows`."""
        return self.score_rows(self.fit_profiles(labels.astype(np.intp)))


def compute_mixture_log_likelihood(log_likelihoods: FloatArray, labels: IntArray) -> float:
    """Return the mean log-likelihood of a mixture; `log_likelihoods` has shape (n_rows, k)."""
    with np.errstate(divide="ignore"):  # an empty cluster has no weight
        log_fractions = np.log(
            np.bincount(labels, minlength=log_likelihoods.shape[1]) / len(labels)
        )
    log_joint = np.add(log_likelihoods.T, log_fractions[:, None], order="C", dtype=np.float32)
    maxima = log_joint.max(axis=0)
    return float((np.log(np.exp(log_joint - maxima).sum(axis=0)) + maxima).mean(dtype=np.float64))
