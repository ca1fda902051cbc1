"""Typicality: the fraction of training rows whose outlier score is at least that of a given row.

The score combines two kinds of outlier. One differs from every cluster in columns that the axes do
not capture. The other is far from every training row along the axes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.kernels.kmeans import assign_nearest_centers
from radixel.matrix.alignment import transpose_for_simd
from radixel.matrix.records import ProductRequest, ProductResult, RowSummary
from radixel.model.divergence import Divergences, MultinomialDivergence, SquaredDistanceDivergence
from radixel.model.normalizer import SphericalNormalizer

OUTLIER_THRESHOLD = 0.001  # a row with a lower typicality is reported as an outlier
MAX_REFERENCE_ROWS = 512
# The smoothing weight rises from 0 to its maximum as typicality falls between these two values.
_SMOOTHING_START = 0.05
_SMOOTHING_END = 1e-4


class DivergenceCalibration(NamedTuple):
    """The median and spread of the divergence, given the nearest cluster, batch and coverage."""

    offsets: FloatArray  # (n_clusters,)
    median_log_coverage: FloatArray  # (n_clusters,)
    batch_offsets: FloatArray  # (n_batches + 1,); the last entry is for unknown batches
    knots: FloatArray  # (n_knots,), log coverage relative to the cluster median, ascending
    medians: FloatArray  # (n_knots,)
    spreads: FloatArray  # (n_knots,)

    def compute_residuals(
        self, divergences: Divergences, batch: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each row's minimum divergence and log coverage, less cluster and batch effects.

        `batch` and both results have shape (n_rows,).
        """
        nearest = divergences.values.argmin(axis=1)
        residuals = (
            divergences.values.min(axis=1) - self.offsets[nearest] - self.batch_offsets[batch]
        )
        return residuals, divergences.log_coverage - self.median_log_coverage[nearest]

    def compute_z_scores(
        self, divergences: Divergences, batch: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the z-scores, and the relative log coverage for `NeighborDistanceScorer`.

        `batch` and both results have shape (n_rows,). The returned coverage has an extra penalty
        for missing cells, which add more noise to the coordinates than low depth does.
        """
        residuals, log_coverage = self.compute_residuals(divergences, batch)
        medians = np.interp(log_coverage, self.knots, self.medians)
        spreads = np.interp(log_coverage, self.knots, self.spreads)
        z_scores = (residuals - medians) / spreads * np.sqrt(divergences.observed_fraction)
        return z_scores, log_coverage + 3 * np.log(divergences.observed_fraction)


class NeighborDistanceScorer(NamedTuple):
    """An outlier score from the distance to the nearest reference row along the signal axes."""

    normalizer: SphericalNormalizer
    reference_rows: FloatArray  # (n_references, n_dimensions), normalised training rows
    # (2, 2): the (median, spread) of the log distance, then of the combined score.
    medians_and_spreads: FloatArray
    # Below this relative log coverage the distance is noisy, so its weight decays exponentially.
    min_log_coverage: float

    def compute_squared_distances(self, coordinates: FloatArray) -> FloatArray:
        """Map (n_rows, n_components) to (n_rows,) squared distances to the nearest reference."""
        simd_points = transpose_for_simd(self.normalizer(coordinates))
        nearest_indices, squared_distances = np.empty((2, simd_points.shape[1]))
        assign_nearest_centers(simd_points, self.reference_rows, nearest_indices, squared_distances)
        return np.asarray(squared_distances[: len(coordinates)])

    @staticmethod
    def compute_log_distances(
        squared_distances: FloatArray, log_coverage: FloatArray
    ) -> FloatArray:
        """Return log distances, reduced for rows of low coverage; all shapes are (n_rows,)."""
        log_distances = np.log(np.sqrt(squared_distances) + 0.01)
        return np.asarray(log_distances + np.minimum(log_coverage, 0) / 4)

    def combine_z_scores(
        self, divergence_z: FloatArray, squared_distances: FloatArray, log_coverage: FloatArray
    ) -> FloatArray:
        """Return the standardised smooth maximum of the divergence and distance z-scores.

        All arrays have shape (n_rows,). At low coverage the result tends to `divergence_z`.
        """
        (median, spread), (joint_median, joint_spread) = self.medians_and_spreads
        distance_z = (self.compute_log_distances(squared_distances, log_coverage) - median) / spread
        joint_z = (np.logaddexp(divergence_z, distance_z) - joint_median) / joint_spread
        joint_weights = np.exp(4 * np.minimum(log_coverage - self.min_log_coverage, 0))
        return np.asarray(divergence_z + joint_weights * (joint_z - divergence_z), np.float32)


@dataclass(frozen=True)
class TypicalityScorer:
    """A scorer that ranks a row's combined z-score among those of the training sample."""

    divergence: MultinomialDivergence | SquaredDistanceDivergence
    calibration: DivergenceCalibration
    neighbor_scorer: NeighborDistanceScorer
    sample_z_scores: FloatArray  # leave-one-out scores of the distinct sample rows

    @property
    def product_operands(self) -> ProductRequest:
        return self.divergence.product_operands

    def evaluate_new_rows(
        self, product: ProductResult, summary: RowSummary, batch: IntArray, coordinates: FloatArray
    ) -> FloatArray:
        """Return (n_rows,) typicalities; `batch` is (n_rows,), `coordinates` (n_rows, n_axes)."""
        divergence_z, log_coverage = self.calibration.compute_z_scores(
            self.divergence(product, summary), batch
        )
        squared_distances = self.neighbor_scorer.compute_squared_distances(coordinates)
        return self._compute_tail_probabilities(
            self.neighbor_scorer.combine_z_scores(divergence_z, squared_distances, log_coverage)
        )

    def evaluate_sample_rows(self, sample_indices: IntArray) -> FloatArray:
        """Return the typicalities of the training rows with the (n_rows,) `sample_indices`."""
        return self._compute_tail_probabilities(self.sample_z_scores[sample_indices])

    def _compute_tail_probabilities(self, z_scores: FloatArray) -> FloatArray:
        """Evaluate the sample's empirical survival function at the (n_rows,) `z_scores`.

        Ties get their mid-rank. Above the tail threshold the function decays exponentially.
        """
        threshold, scale = self._exponential_tail
        sorted_scores = self._sorted_z_scores
        clipped = np.minimum(z_scores, threshold)
        rank_sums = sum(np.searchsorted(sorted_scores, clipped, side) for side in ("left", "right"))
        probabilities = 1 - (rank_sums + 1) / (2 * len(sorted_scores) + 2)
        decay = np.exp(-np.minimum((z_scores - clipped) / scale, 80), dtype=np.float64)
        return np.asarray(probabilities * decay)

    @cached_property
    def _sorted_z_scores(self) -> FloatArray:
        return np.sort(self.sample_z_scores)

    @cached_property
    def _exponential_tail(self) -> tuple[float, float]:
        """The tail's threshold, near the 99th percentile, and its scale, fitted to the top 5%."""
        z_scores = self._sorted_z_scores
        n_sample = len(z_scores)
        threshold = z_scores[-min(n_sample, max(2, n_sample // 100))]
        tail = z_scores[-min(n_sample, max(8, n_sample // 20)) :]
        return float(threshold), max(float(np.median(tail) - tail[0]) / np.log(2), 0.5)


def compute_smoothing_weight(typicality: FloatArray) -> FloatArray:
    """Return the weight of the uniform distribution in each row's probabilities, shape (n_rows,).

    A row of low `typicality` may belong to none of the clusters.
    """
    log_ratios = np.log(_SMOOTHING_START / np.maximum(typicality, _SMOOTHING_END))
    return np.asarray(0.95 * np.maximum(log_ratios, 0) / np.log(_SMOOTHING_START / _SMOOTHING_END))
