"""The classifier of the adaptive method: one linear discriminant for each level."""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from radixel._base.blas import single_threaded_blas
from radixel._base.types import FloatArray, IntArray
from radixel.matrix.storage import get_array_module
from radixel.model.hierarchy import Hierarchy
from radixel.model.interface import Classification, ProjectedRows
from radixel.model.normalizer import SphericalNormalizer


@dataclass(frozen=True)
class LevelClassifier:
    """Assigns a row to its highest-scoring cluster at each level, independently of other levels.

    Rows of the training sample keep the labels that they were fitted with.
    """

    hierarchy: Hierarchy
    level_index: int  # the level whose labels and scores are returned
    normalizer: SphericalNormalizer
    slopes: FloatArray  # (n_nodes, n_dimensions); the nodes are the clusters, level by level
    intercepts: FloatArray  # (n_nodes,)
    inverse_temperatures: FloatArray  # (n_levels,)
    sample_labels: IntArray  # (n_distinct_sample_rows, n_levels)

    has_probabilities = True
    linear_terms = None

    @property
    def n_clusters(self) -> int:
        return self.hierarchy.cluster_counts[self.level_index]

    def select_level(self, n_clusters: int) -> Self:
        return replace(self, level_index=self.hierarchy.get_level_index(n_clusters))

    def drop_other_levels(self) -> Self:
        """Return a faster classifier, whose level labels have only the selected level."""
        start = sum(self.hierarchy.cluster_counts[: self.level_index])
        nodes, level = slice(start, start + self.n_clusters), [self.level_index]
        return replace(
            self,
            hierarchy=Hierarchy.from_single_level(self.n_clusters),
            level_index=0,
            slopes=self.slopes[nodes],
            intercepts=self.intercepts[nodes],
            inverse_temperatures=self.inverse_temperatures[level],
            sample_labels=self.sample_labels[:, level],
        )

    def classify_rows(self, rows: ProjectedRows) -> Classification:
        """Classify `rows`, on the same device as `rows.coordinates`."""
        xp = get_array_module(rows.coordinates)
        points = self.normalizer(rows.coordinates)
        with single_threaded_blas():
            node_scores = points @ xp.asarray(self.slopes).T
        node_scores += xp.asarray(self.intercepts)
        level_labels, scores = self._assign_rows(node_scores)
        in_sample = np.flatnonzero(rows.sample_indices >= 0)
        stored_labels = self.sample_labels[rows.sample_indices[in_sample]]
        level_labels[xp.asarray(in_sample)] = xp.asarray(stored_labels)
        labels = level_labels[:, self.level_index].astype(np.intp)
        logits = compute_logits(scores, labels, self.inverse_temperatures[self.level_index])
        if rows.observed_fraction.size:  # log-likelihood ratios scale with the observed cells
            logits *= xp.asarray(rows.observed_fraction)[:, None]
        return labels, logits, level_labels

    def _assign_rows(self, node_scores: Any) -> tuple[Any, Any]:
        """Return the labels (n_rows, n_levels), and the selected level's scores (n_rows, k)."""
        xp = get_array_module(node_scores)
        bounds = pairwise([0, *accumulate(self.hierarchy.cluster_counts)])
        scores = [node_scores[:, start:stop] for start, stop in bounds]
        level_labels = xp.empty((len(node_scores), len(scores)), np.int16)
        for level, level_scores in enumerate(scores):
            level_labels[:, level] = level_scores.argmax(axis=1)
        return level_labels, scores[self.level_index]


def compute_logits(scores: Any, labels: Any, inverse_temperature: float) -> Any:
    """Convert `scores` (n_rows, k) to float32 logits: 0 at `labels` (n_rows,), else negative."""
    xp = get_array_module(scores)
    assigned = xp.arange(len(labels)), labels
    logits = float(inverse_temperature) * (scores - scores[assigned][:, None])
    logits = xp.clip(logits, -1e30, -1e-3).astype(np.float32)
    logits[assigned] = 0
    return logits
