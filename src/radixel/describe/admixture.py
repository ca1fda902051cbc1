"""Admixture proportions of the rows, and the number of admixed rows in each cluster."""

from typing import NamedTuple

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.methods.simplex import Simplex
from radixel.model.interface import Prediction
from radixel.model.model import Model
from radixel.pipeline.admixture import fit_model_simplex

_MIN_PROPORTION = 0.15  # of each source of an admixed row; a pure row has less of all others
# A cluster counts as a source only within both limits.
_MAX_NOISE_STD = _MIN_PROPORTION / 3
_MIN_PURE_FRACTION = 0.1

# A cluster is reported if its admixed rows reach both thresholds.
_MIN_ADMIXED_FRACTION = 0.1
_MIN_ADMIXED_COUNT = 3


class Admixture(NamedTuple):
    """Admixture proportions per row, summarised per cluster."""

    proportions: FloatArray  # (n_rows, n_clusters)
    admixed_counts: IntArray  # (n_clusters,): number of admixed rows
    secondary_clusters: IntArray  # (n_clusters,): most frequent second source of those rows

    def format_messages(self, cluster_sizes: list[int]) -> list[str]:
        """Return one sentence for each cluster that has many admixed rows."""
        return [
            f"Cluster {k} has {count:,} admixed rows ({count / cluster_sizes[k]:.0%} of its rows), "
            f"most often mixed with cluster {self.secondary_clusters[k]}."
            for k, count in enumerate(self.admixed_counts)
            if count >= max(_MIN_ADMIXED_COUNT, _MIN_ADMIXED_FRACTION * cluster_sizes[k])
        ]


def estimate_admixture(model: Model, prediction: Prediction) -> Admixture | None:
    """Estimate the admixture of the predicted rows; return None without linear coordinates."""
    if prediction.linear_coordinates is None or not model.projection.has_optional_outputs:
        return None
    simplex = fit_model_simplex(model)
    n_clusters = model.n_clusters
    proportions = simplex.compute_proportions(prediction.linear_coordinates)
    admixed_rows, secondary_labels = find_admixed_rows(
        simplex, prediction.linear_coordinates, proportions, prediction.labels
    )
    pair_codes = prediction.labels[admixed_rows] * n_clusters + secondary_labels
    pair_counts = np.bincount(pair_codes, minlength=n_clusters**2).reshape(n_clusters, n_clusters)
    return Admixture(proportions, pair_counts.sum(axis=1), pair_counts.argmax(axis=1))


def find_admixed_rows(
    simplex: Simplex, points: FloatArray, proportions: FloatArray, labels: IntArray
) -> tuple[IntArray, IntArray]:
    """Return the indices of the admixed rows, and the largest other source of each.

    A cluster is a source if noise cannot produce `_MIN_PROPORTION` of it, and enough of its rows
    are pure to locate its vertex. A row is admixed if it has that proportion of its own cluster and
    of another, both are sources, and the mixture fits the row much better than its own vertex does.

    `points` has shape (n_rows, n_axes), `proportions` (n_rows, n_clusters) and `labels` (n_rows,).
    """
    n_clusters = len(simplex.vertices)
    own_proportions = proportions[np.arange(len(labels)), labels]
    pure_counts = np.bincount(labels[own_proportions >= 1 - _MIN_PROPORTION], minlength=n_clusters)
    has_pure_rows = pure_counts > _MIN_PURE_FRACTION * np.bincount(labels, minlength=n_clusters)
    is_source = has_pure_rows & (simplex.noise_std <= _MAX_NOISE_STD)
    is_substantial = (proportions > _MIN_PROPORTION) & is_source
    has_own_source = is_substantial[np.arange(len(labels)), labels]
    rows = np.flatnonzero(has_own_source & (is_substantial.sum(axis=1) > 1))
    # Outliers and rows of a group without a cluster also project between vertices, but from afar.
    residuals = points[rows] - np.einsum("ik,kj->ij", proportions[rows], simplex.vertices)
    deviations = points[rows] - simplex.vertices[labels[rows]]
    rows = rows[2 * np.vecdot(residuals, residuals) < np.vecdot(deviations, deviations)]
    is_substantial[rows, labels[rows]] = False
    return rows, (proportions[rows] * is_substantial[rows]).argmax(axis=1)
