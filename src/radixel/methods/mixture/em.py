"""A single EM run, for one covariance model, one number of clusters and one initialisation."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.kernels.em import run_em
from radixel.methods.mixture.models import (
    SHARED_ORIENTATION_MODELS,
    count_parameters,
    get_constraint_codes,
)
from radixel.methods.points import WeightedPoints
from radixel.model.mixture import GaussianMixture

# A cluster is degenerate if its estimated number of zero-variance directions reaches this value.
_DEGENERACY_THRESHOLD = 0.5


class SufficientStatistics(NamedTuple):
    """The total weight, mean and centred scatter matrix of each cluster."""

    sizes: FloatArray  # (n_clusters,)
    means: FloatArray  # (n_clusters, n_dimensions)
    scatters: FloatArray  # (n_clusters, n_dimensions, n_dimensions)

    @staticmethod
    def from_partition(points: WeightedPoints, labels: IntArray) -> "SufficientStatistics":
        """Compute the statistics of the hard partition given by `labels` (n_points,)."""
        cluster_statistics = []
        for label in np.unique(labels):
            rows, weights = points.rows[labels == label], points.weights[labels == label]
            mean = weights @ rows / weights.sum()
            centered = rows - mean
            cluster_statistics.append((weights.sum(), mean, (centered.T * weights) @ centered))
        return SufficientStatistics(*map(np.array, zip(*cluster_statistics, strict=True)))


@dataclass(frozen=True)
class EMResult:
    """The final state of an EM run, from which the run can be resumed."""

    covariance_model: str
    statistics: SufficientStatistics
    axes: tuple[FloatArray, FloatArray]  # (bases, variances), the covariance update's warm start
    whiteners: FloatArray  # as in `GaussianMixture`
    log_likelihood: float
    n_parameters: int
    bic: float
    icl: float
    is_degenerate: bool
    n_iterations: int

    @property
    def n_clusters(self) -> int:
        return len(self.statistics.sizes)

    def build_mixture(
        self, columns: IntArray, order: IntArray | slice = slice(None)
    ) -> GaussianMixture:
        """Return the mixture over `columns` (n_dimensions,), with clusters permuted by `order`."""
        sizes, means, _ = self.statistics
        proportions = sizes[order] / sizes.sum()
        return GaussianMixture(
            self.covariance_model, columns, proportions, means[order], self.whiteners[order]
        )


def fit_em(
    points: WeightedPoints,
    variance_floors: FloatArray,
    covariance_model: str,
    start: SufficientStatistics | EMResult,
    tolerance: float,
    max_iterations: int,
    basis: FloatArray | None = None,
) -> EMResult:
    """Run EM until the log-likelihood changes by at most `tolerance` per unit of weight.

    An `EMResult` as `start` resumes that run. `variance_floors` has shape (n_dimensions,). The rows
    of `basis` (n_dimensions, n_dimensions) are the initial covariance eigenvectors of a new run.
    """
    start_statistics = start.statistics if isinstance(start, EMResult) else start
    # The kernel updates `statistics`, `bases` and `variances` in place.
    statistics = SufficientStatistics(*(array.copy() for array in start_statistics))
    n_clusters, n_dimensions = statistics.means.shape
    if isinstance(start, EMResult):
        bases, variances = start.axes[0].copy(), start.axes[1].copy()
    else:
        bases = np.empty((n_clusters, n_dimensions, n_dimensions))
        variances = np.zeros((n_clusters, n_dimensions))
        if basis is None and covariance_model in SHARED_ORIENTATION_MODELS:
            basis = np.linalg.eigh(statistics.scatters.sum(axis=0))[1].T
        bases[:] = np.eye(n_dimensions) if basis is None else basis
    whiteners = np.empty((n_clusters, n_dimensions, n_dimensions))
    rank_deficits = np.empty(n_clusters)
    log_likelihood, icl_penalty, n_iterations = run_em(
        *points.simd_arrays,
        get_constraint_codes(covariance_model),
        variance_floors,
        *statistics,
        bases,
        variances,
        whiteners,
        tolerance * points.total_weight,
        max_iterations,
        rank_deficits,
    )
    n_parameters = count_parameters(covariance_model, n_clusters, n_dimensions)
    bic = n_parameters * math.log(points.total_weight) - 2 * log_likelihood
    is_degenerate = math.isnan(bic) or not (
        rank_deficits.max() < _DEGENERACY_THRESHOLD
        or _has_isolated_point_mass(rank_deficits, statistics, whiteners)
    )
    if isinstance(start, EMResult):
        n_iterations += start.n_iterations
    return EMResult(
        covariance_model=covariance_model,
        statistics=statistics,
        axes=(bases, variances),
        whiteners=whiteners,
        log_likelihood=log_likelihood,
        n_parameters=n_parameters,
        bic=bic,
        icl=bic + 2 * icl_penalty,
        is_degenerate=is_degenerate,
        n_iterations=n_iterations,
    )


def _has_isolated_point_mass(
    rank_deficits: FloatArray, statistics: SufficientStatistics, whiteners: FloatArray
) -> bool:
    """Return whether the only degenerate cluster is a large point mass far from all the others.

    Such a cluster, for example of all-zero rows, is a real group. `rank_deficits` (n_clusters,)
    estimates the number of zero-variance directions; `whiteners` is as in `GaussianMixture`.
    """
    sizes, means, _ = statistics
    n_dimensions = means.shape[1]
    point_mass = np.argmax(rank_deficits)
    full_rank = np.flatnonzero(rank_deficits < _DEGENERACY_THRESHOLD)
    if (
        len(full_rank) == 0
        or len(full_rank) < len(rank_deficits) - 1
        or rank_deficits[point_mass] < n_dimensions - _DEGENERACY_THRESHOLD
    ):
        return False
    whitened = np.einsum("kij,kj->ki", whiteners[full_rank], means[point_mass] - means[full_rank])
    is_isolated = np.linalg.norm(whitened, axis=1).min() > math.sqrt(n_dimensions) + 3
    return bool(is_isolated and sizes[point_mass] >= max(10, 0.05 * sizes.sum()))
