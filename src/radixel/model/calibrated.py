"""The classifier of models from radixel 0.1: a scorer followed by temperature scaling."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.kernels.kmeans import assign_nearest_centers
from radixel.matrix.alignment import transpose_for_simd
from radixel.model.hierarchy import SingleLevelMixin
from radixel.model.interface import Classification, LinearTerms, ProjectedRows
from radixel.model.normalizer import SphericalNormalizer


class PrototypeScorer(NamedTuple):
    """A scorer that gives each cluster minus the squared distance to its nearest prototype."""

    normalizer: SphericalNormalizer
    centers: FloatArray  # (n_prototypes, n_dimensions)
    center_labels: IntArray  # (n_prototypes,), the cluster of each prototype, ascending

    @property
    def linear_terms(self) -> None:
        return None

    def compute_scores(self, rows: ProjectedRows) -> FloatArray:
        """Return the uncalibrated scores, shape (n_rows, n_clusters)."""
        simd_points = transpose_for_simd(self.normalizer(rows.coordinates))
        nearest_indices = np.empty(simd_points.shape[1])
        squared_distances = np.empty((self.center_labels[-1] + 1, simd_points.shape[1]))
        for cluster, cluster_distances in enumerate(squared_distances):
            prototypes = self.centers[self.center_labels == cluster]
            assign_nearest_centers(simd_points, prototypes, nearest_indices, cluster_distances)
        return -squared_distances[:, : len(rows.coordinates)].T


class MultinomialScorer(NamedTuple):
    """A scorer that uses the multinomial log-likelihood, which is linear in the features."""

    linear_terms: LinearTerms
    intercepts: FloatArray  # (n_clusters,)
    batch_effects: FloatArray  # (n_batches + 1, n_clusters), subtracted per unit of row total

    def compute_scores(self, rows: ProjectedRows) -> FloatArray:
        """Return the uncalibrated scores, shape (n_rows, n_clusters)."""
        return rows.sums + self.intercepts - self.batch_effects[rows.batch] * rows.totals[:, None]


@dataclass(frozen=True)
class CalibratedClassifier(SingleLevelMixin):
    """A classifier whose logits are a scorer's output times `inverse_temperature`."""

    scorer: MultinomialScorer | PrototypeScorer
    inverse_temperature: float
    cluster_order: IntArray  # (n_clusters,), the scorer's column for each cluster label
    # (n_sample, n_clusters), in the scorer's column order. These are out-of-sample scores, because
    # scoring a sample row directly would favour the cluster that the row helped to estimate.
    sample_scores: FloatArray

    has_probabilities = True

    @property
    def n_clusters(self) -> int:
        return len(self.cluster_order)

    @property
    def linear_terms(self) -> LinearTerms | None:
        return self.scorer.linear_terms

    def classify_rows(self, rows: ProjectedRows) -> Classification:
        is_in_sample = rows.sample_indices >= 0
        if is_in_sample.all():
            scores = self.sample_scores[rows.sample_indices]
        else:
            raw_scores = self.scorer.compute_scores(rows)
            relative_scores = raw_scores - reduce(np.maximum, raw_scores.T)[:, None]
            scores = (relative_scores * self.inverse_temperature).astype(np.float32)
            scores[is_in_sample] = self.sample_scores[rows.sample_indices[is_in_sample]]
        labels = np.argsort(self.cluster_order)[scores.argmax(axis=1)]
        return labels, scores[:, self.cluster_order], labels[:, None]
