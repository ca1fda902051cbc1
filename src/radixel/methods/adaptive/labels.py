"""Operations on cluster labels, which are arrays of shape (n_rows,) that count from 0."""

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.kernels.aggregation import add_rows_by_label


def relabel_consecutively(labels: IntArray) -> IntArray:
    """Renumber the clusters in the same order, so that none is empty."""
    return np.asarray((np.cumsum(np.bincount(labels) > 0) - 1)[labels])


def compute_centroids(
    points: FloatArray, labels: IntArray, n_clusters: int = 0
) -> tuple[IntArray, FloatArray]:
    """Return each cluster's size, and its mean of `points`, which has shape (n_rows, d)."""
    sizes = np.bincount(labels, minlength=n_clusters)
    sums = np.zeros((len(sizes), points.shape[1]))
    add_rows_by_label(points, labels.astype(np.intp, copy=False), sums)
    return sizes, sums / np.maximum(sizes, 1)[:, None]


def compute_squared_distances(points: FloatArray, centers: FloatArray) -> FloatArray:
    """Return the squared distances between `points` (n, d) and `centers` (k, d), as (n, k)."""
    centers = centers.astype(points.dtype)
    distances = points @ (-2 * centers.T)
    distances += np.einsum("ij,ij->i", centers, centers)
    distances += np.einsum("ij,ij->i", points, points)[:, None]
    return distances


def get_member_indices(labels: IntArray, n_clusters: int) -> list[IntArray]:
    """Return the row indices of each cluster. Rows with a negative label are omitted."""
    order: IntArray = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], np.arange(n_clusters + 1)))[1:-1]
