"""k-means and Gaussian mixtures on the coordinates, as alternatives to the adaptive levels."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from radixel._base.deferred import Deferred
from radixel._base.errors import InputError
from radixel._base.types import FloatArray
from radixel.methods.clusters import USER_SPECIFIED_REASON
from radixel.methods.kmeans import fit_kmeans
from radixel.methods.mixture.search import select_mixture
from radixel.methods.points import WeightedPoints
from radixel.methods.stability import Refit, Stability, measure_stability
from radixel.model.centroids import CentroidClassifier
from radixel.model.interface import Classifier, ProjectedRows
from radixel.model.mixture import GaussianMixture
from radixel.pipeline.options import ClusterCounts

_MAX_REFIT_ROWS = 3000
_N_FOLDS = 5
_MAX_MIXTURE_ROWS = 200_000  # distinct rows


class ClusteringFit(NamedTuple):
    """A fitted classifier, with the evidence for its number of clusters and for its stability."""

    classifier: Classifier
    stabilities: tuple[Deferred[Stability], ...]  # one per level
    selection_reason: str  # why this number of clusters was chosen
    evidence: Mapping[int, float]  # by number of clusters
    evidence_metric: str | None = None  # the name of the quantity in `evidence`
    covariance_model: str | None = None
    # Subtracted from the stability when the test for overlapping clusters is near its threshold.
    stability_penalty: float = 0.0
    allowed_counts: list[int] | None = None  # the range of numbers that the user gave, if any


def cluster_with_kmeans(coordinates: FloatArray, n_clusters: int) -> ClusteringFit:
    """Fit k-means to `coordinates` of shape (n_rows, n_components)."""

    def fit_classifier(X: FloatArray) -> CentroidClassifier:
        return fit_kmeans(WeightedPoints.from_distinct_rows(X), n_clusters)

    classifier = fit_classifier(coordinates)
    stability = _cross_validate(coordinates, classifier, fit_classifier)
    return ClusteringFit(classifier, (stability,), USER_SPECIFIED_REASON, {})


def cluster_with_mixture(coordinates: FloatArray, n_clusters: ClusterCounts) -> ClusteringFit:
    """Select a Gaussian mixture by BIC for `coordinates` of shape (n_rows, n_components)."""
    points = (
        WeightedPoints.from_distinct_rows(coordinates)
        if len(coordinates) > _MAX_MIXTURE_ROWS
        else None
    )
    if points is None or len(points) <= _MAX_MIXTURE_ROWS:
        selection = select_mixture(coordinates, n_clusters)
    else:  # with more rows, BIC would only add components that model the same clusters
        subsample = points.draw_subsample(_MAX_MIXTURE_ROWS)
        selection = select_mixture(
            subsample.rows, n_clusters, weights=subsample.weights / subsample.weights.mean()
        )
    mixture = selection.mixture
    best_bic: dict[int, float] = {}  # by number of clusters
    for (_, k), bic in selection.get_criterion_table("bic").items():
        if bic < best_bic.get(k, np.inf):
            best_bic[k] = bic
    refit_counts = sorted({mixture.n_clusters, *sorted(best_bic, key=best_bic.__getitem__)[:3]})

    def refit_mixture(X: FloatArray) -> GaussianMixture:
        return select_mixture(X, refit_counts, mixture.covariance_model.ljust(3, "I")).mixture

    stability = _cross_validate(coordinates, mixture, refit_mixture)
    reason = (
        USER_SPECIFIED_REASON
        if isinstance(n_clusters, int)
        else "The mixture with the lowest BIC was chosen."
    )
    evidence = dict(sorted(best_bic.items()))
    return ClusteringFit(
        mixture, (stability,), reason, evidence, "BIC (lower is better)", mixture.covariance_model
    )


def _cross_validate(
    coordinates: FloatArray,
    classifier: Classifier,
    fit_classifier: Callable[[FloatArray], Classifier],
) -> Deferred[Stability]:
    """Refit with each fold held out, and compare the labels with those of `classifier`.

    The refits use a subsample of `coordinates` (n_rows, n_components) that is chosen by value, so
    the result does not depend on row order.
    """
    order = np.argsort(coordinates[:, 0])
    points = coordinates[order[:: 1 + len(order) // _MAX_REFIT_ROWS]]
    points = points[np.lexsort(points.T)]
    labels = classifier.classify_rows(ProjectedRows(points))[0]
    folds = np.random.default_rng(0).permutation(len(points)) % _N_FOLDS

    refits = []
    for fold in range(_N_FOLDS if len(points) > 2 else 0):
        with suppress(InputError):  # the training folds have too few distinct rows
            refit_labels = fit_classifier(points[folds != fold]).classify_rows(
                ProjectedRows(points)
            )[0]
            refits.append(Refit(np.arange(len(points)), refit_labels))
    return Deferred.from_value(measure_stability(labels, classifier.n_clusters, refits))
