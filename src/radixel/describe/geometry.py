"""Geometry of the clusters in the embedding: separation and exemplar rows."""

import numpy as np

from radixel._base.threads import make_chunk_slices
from radixel._base.types import FloatArray, IntArray


def compute_separation(coordinates: FloatArray, member_indices: list[IntArray]) -> FloatArray:
    """Return each cluster's minimum standardised distance to another, shape (n_clusters,).

    The distance between two centroids is divided by the mean of the two clusters' standard
    deviations along the line that joins the centroids. `coordinates` has shape
    (n_rows, n_components), and `member_indices` holds the row indices of each cluster.
    """
    cluster_points = [coordinates[rows[:: 1 + len(rows) // 5000]] for rows in member_indices]
    centroids = np.array(
        [
            points.mean(axis=0) if len(points) else np.full(points.shape[1], np.inf)
            for points in cluster_points
        ]
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        # The directions are not normalised, so the squared norm below cancels their length.
        directions = centroids[None] - centroids[:, None]
        projected_stds = np.array(
            [
                np.einsum("ij,kj->ik", points, directions[k]).std(axis=0)
                if len(points)
                else directions[k, :, 0]
                for k, points in enumerate(cluster_points)
            ]
        )
        separations = (directions**2).sum(axis=2) / ((projected_stds + projected_stds.T) / 2)
    return np.asarray(np.where(np.isnan(separations), np.inf, separations).min(axis=1))


def find_exemplars(coordinates: FloatArray, row_indices: IntArray, count: int) -> IntArray:
    """Return the `count` entries of `row_indices` that are nearest to the centroid of those rows.

    `coordinates` has shape (n_rows, n_components), and `row_indices` has shape (cluster_size,).
    """
    if len(row_indices) == 0:
        return row_indices
    chunks = [row_indices[chunk] for chunk in make_chunk_slices(len(row_indices), 2**14)]
    centroid = sum(coordinates[chunk].sum(axis=0) for chunk in chunks) / len(row_indices)
    squared_distances = np.concatenate(
        [((coordinates[chunk] - centroid) ** 2).sum(axis=1) for chunk in chunks]
    )
    return np.asarray(row_indices[np.argsort(squared_distances, kind="stable")[:count]])
