"""Deterministic initialisations for EM, computed on a subsample of bounded size."""

from collections.abc import Iterator

import numpy as np

from radixel._base.types import FloatArray
from radixel.methods.kmeans import run_kmeans_restarts
from radixel.methods.mixture.em import SufficientStatistics
from radixel.methods.points import WeightedPoints
from radixel.model.centroids import find_nearest_centers

_SUBSAMPLE_SIZE = 3000


class KMeansInitializer:
    """A source of EM starts from k-means on standardised, unscaled and partly whitened points."""

    def __init__(self, points: WeightedPoints, max_clusters: int) -> None:
        subsample = points.draw_subsample(max(_SUBSAMPLE_SIZE, 50 * max_clusters))
        self.sample = subsample if len(subsample) >= max_clusters else points
        centered = self.sample.rows - points.mean
        standardized = centered / np.sqrt(np.where(points.variances > 0, points.variances, 1))
        left_vectors, singular_values, _ = np.linalg.svd(standardized, full_matrices=False)
        # The best metric depends on the cluster covariances, which are not yet known.
        scalings = standardized, centered, left_vectors * np.sqrt(singular_values)
        self.rescaled_samples = [WeightedPoints(rows, self.sample.weights) for rows in scalings]

    def make_primary_start(self, n_clusters: int) -> SufficientStatistics:
        """Return the start from the standardised points."""
        return self._make_start(self.rescaled_samples[0], n_clusters, n_starts=4)

    def make_alternative_starts(self, n_clusters: int) -> list[SufficientStatistics]:
        """Return one start from each of the other scalings."""
        return [
            self._make_start(rescaled, n_clusters, n_starts=2)
            for rescaled in self.rescaled_samples[1:]
        ]

    def _make_start(
        self, rescaled: WeightedPoints, n_clusters: int, n_starts: int
    ) -> SufficientStatistics:
        """Partition `rescaled` by k-means, and return the statistics in the original units."""
        centers = run_kmeans_restarts(rescaled, n_clusters, n_starts)[0]
        labels = find_nearest_centers(rescaled.simd_arrays[0], centers)[: len(rescaled)]
        # Rescaling can merge rows that differ only in their last bits, and so leave a cluster
        # empty. Each empty cluster takes one row from the largest cluster.
        for empty_label in set(range(n_clusters)) - set(np.unique(labels)):
            labels[np.argmax(labels == np.bincount(labels).argmax())] = empty_label
        return SufficientStatistics.from_partition(self.sample, labels)


def generate_split_starts(
    statistics: SufficientStatistics, scales: FloatArray
) -> Iterator[SufficientStatistics]:
    """Yield starts with one more cluster, by splitting each cluster along its principal axis.

    The axis is computed after dividing the coordinates by `scales`, of shape (n_dimensions,).
    """
    sizes, means, scatters = statistics
    eigenvalues, eigenvectors = np.linalg.eigh(scatters / np.outer(scales, scales))
    for k, size in enumerate(sizes):
        # Each half of a Gaussian has its mean sqrt(2 / pi) standard deviations from the centre.
        distance = np.sqrt(2 / np.pi * max(eigenvalues[k, -1], 0) / size)
        shift = eigenvectors[k, :, -1] * scales * distance
        split = SufficientStatistics(
            *(np.concatenate([array, array[k : k + 1]]) for array in statistics)
        )
        split.sizes[[k, -1]] = size / 2
        split.means[[k, -1]] = means[k] + shift, means[k] - shift
        split.scatters[[k, -1]] = (scatters[k] - size * np.outer(shift, shift)) / 2
        yield split


def generate_removal_starts(statistics: SufficientStatistics) -> Iterator[SufficientStatistics]:
    """Yield starts with one cluster fewer, by removing each cluster in turn."""
    for k in range(len(statistics.sizes)):
        cluster_mask = np.arange(len(statistics.sizes)) != k
        yield SufficientStatistics(*(array[cluster_mask] for array in statistics))
