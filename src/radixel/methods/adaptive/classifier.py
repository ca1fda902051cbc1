"""Linear discriminants that extend each level to new rows, with calibrated probabilities."""

from dataclasses import replace

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.methods.adaptive.labels import compute_centroids
from radixel.methods.adaptive.partitions import fit_normalizer
from radixel.methods.clusters import order_clusters_by_size
from radixel.model.hierarchy import Hierarchy
from radixel.model.interface import Prediction, softmax
from radixel.model.levels import LevelClassifier, compute_logits

_N_CALIBRATION_ROWS = 400
_INVERSE_TEMPERATURES = np.geomspace(0.004, 1, 7, dtype=np.float32)
_MIN_SHRINKAGE = 0.3  # of the covariance towards its diagonal


def fit_level_classifier(
    coordinates: FloatArray, noise_variances: FloatArray, hierarchy: Hierarchy, partitions: IntArray
) -> LevelClassifier:
    """Fit a discriminant to each of `partitions` (n_levels, n_rows) of `coordinates` (n_rows, d).

    `noise_variances` holds the smallest possible within-cluster variance on the leading axes.
    """
    normalizer = fit_normalizer(coordinates)
    points = normalizer(coordinates)
    mean = points.mean(axis=0)
    centered = points - mean
    scatter = centered.T @ centered
    leading = coordinates[:, : len(noise_variances)]
    leading = np.ascontiguousarray(leading - leading.mean(axis=0))
    variances, rows = leading.var(axis=0), slice(_N_CALIBRATION_ROWS)
    slopes, intercepts, inverse_temperatures = [], [], np.ones(len(partitions))
    for level, labels in enumerate(partitions):
        # Gaussians with one covariance, which is shrunk more when there are few rows per axis.
        sizes, centers = compute_centroids(centered, labels)
        within = (scatter - (centers.T * sizes) @ centers) / max(len(labels) - len(sizes), 1)
        diagonal = np.maximum(within.diagonal(), 0.02 * scatter.diagonal() / len(labels)) + 1e-12
        shrinkage = min(1, _MIN_SHRINKAGE + 2 * len(scatter) / len(labels))
        covariance = (1 - shrinkage) * within + shrinkage * np.diag(diagonal)
        slopes.append(np.linalg.solve(covariance, centers.T).T)
        intercepts.append(np.log(sizes / len(labels)) - np.vecdot(slopes[-1], centers / 2 + mean))
        accuracy = _estimate_accuracy(leading, labels, variances, noise_variances)
        if accuracy is not None:
            logits = compute_logits(points[rows] @ slopes[-1].T + intercepts[-1], labels[rows], 1)
            inverse_temperatures[level] = _find_inverse_temperature(logits, accuracy)
    return LevelClassifier(
        hierarchy,
        0,
        normalizer,
        np.concatenate(slopes),
        np.concatenate(intercepts),
        inverse_temperatures,
        partitions.T.astype(np.int16),
    )


def _estimate_accuracy(
    points: FloatArray, labels: IntArray, variances: FloatArray, noise_variances: FloatArray
) -> float | None:
    """Return the expected fraction of correct `labels`, or None if noise does not affect them.

    Hard labels make overlapping groups look tighter and further apart than they are. No group is
    tighter than noise, and the remaining variance of the centred `points` bounds their separation.
    """
    sizes, centers = compute_centroids(points, labels)
    between = sizes @ centers**2 / sizes.sum()
    within = np.maximum(variances - between, 1e-9 * variances + 1e-300)
    true_within = np.maximum(within, noise_variances)
    shrinkage = np.sqrt(np.maximum(variances - true_within, 0) / (between + 1e-300))
    weights = between / within
    if weights @ (shrinkage * within / true_within) >= 0.97 * weights.sum():
        return None
    centers *= shrinkage
    slopes = centers / true_within
    scores = points[:_N_CALIBRATION_ROWS] @ slopes.T - np.vecdot(slopes, centers) / 2
    return float(softmax(scores).max(axis=1).mean())


def _find_inverse_temperature(logits: FloatArray, accuracy: float) -> float:
    """Return the factor for `logits` (n, k) at which the mean top probability is `accuracy`."""
    partition_sums = np.exp(logits.T[:, None] * _INVERSE_TEMPERATURES[:, None]).sum(axis=0)
    mean_probabilities = (1 / partition_sums).mean(axis=1)
    return float(np.exp(np.interp(accuracy, mean_probabilities, np.log(_INVERSE_TEMPERATURES))))


def renumber_by_size(
    classifier: LevelClassifier, prediction: Prediction, weights: FloatArray | None
) -> tuple[LevelClassifier, Prediction]:
    """Number the clusters of every level by decreasing total of `weights` (n_rows,)."""
    level_labels, sample_labels = prediction.level_labels.copy(), classifier.sample_labels.copy()
    orders, node_order, counts = [], list[int](), classifier.hierarchy.cluster_counts
    for level, n_clusters in enumerate(counts):
        labels = level_labels[:, level].astype(np.intp)
        slopes = classifier.slopes[len(node_order) : len(node_order) + n_clusters]
        orders.append(order_clusters_by_size(np.bincount(labels, weights, n_clusters), slopes))
        node_order += (len(node_order) + orders[-1]).tolist()
        new_labels = np.argsort(orders[-1]).astype(np.int16)
        level_labels[:, level] = new_labels[labels]
        sample_labels[:, level] = new_labels[sample_labels[:, level]]
    linkage = classifier.hierarchy.linkage.copy()
    new_nodes = np.r_[np.argsort(orders[-1]), np.arange(counts[-1], 2 * counts[-1])]
    linkage[:, :2] = new_nodes[linkage[:, :2].astype(int)]
    return replace(
        classifier,
        hierarchy=classifier.hierarchy._replace(linkage=linkage),
        slopes=classifier.slopes[node_order],
        intercepts=classifier.intercepts[node_order],
        sample_labels=sample_labels,
    ), replace(
        prediction,
        labels=level_labels[:, classifier.level_index].astype(np.intp),
        scores=prediction.scores.take(orders[classifier.level_index], axis=1),
        level_labels=level_labels,
    )
