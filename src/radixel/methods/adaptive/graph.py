"""The nearest-neighbour graph of the sample."""

import numpy as np
import scipy.sparse as sp

from radixel._base.types import FloatArray, IntArray
from radixel.kernels.partitions import run_louvain
from radixel.matrix.neighbors import find_nearest_neighbors
from radixel.matrix.sparse_features import SparseFeatures
from radixel.methods.adaptive.labels import get_member_indices


def find_neighbors(points: FloatArray, n_neighbors: int) -> IntArray:
    """Return the nearest other rows of each row of `points` (n, d), as (n, n_neighbors)."""
    n_rows, n_axes = points.shape
    # In this order a row meets its neighbours early, so few later candidates displace them.
    order = np.argsort(points[:, 0] + 4 * np.sign(points[:, min(1, n_axes - 1)]), kind="stable")
    neighbors = find_nearest_neighbors(points[order], points[order], n_neighbors + 1)
    is_other = neighbors != np.arange(n_rows)[:, None]
    is_other[is_other.all(axis=1), -1] = False  # a row with many duplicates may not find itself
    return np.asarray(order[neighbors[is_other].reshape(n_rows, n_neighbors)][np.argsort(order)])


def find_closed_sets(neighbors: IntArray) -> list[IntArray]:
    """Return the minimal sets of rows that contain all their `neighbors` (n, n_neighbors)."""
    from scipy.sparse.csgraph import connected_components

    n_sets, labels = connected_components(_build_adjacency(neighbors), connection="strong")
    is_closed = np.bincount(labels, (labels[neighbors] != labels[:, None]).any(axis=1), n_sets) == 0
    closed_labels = np.where(is_closed, np.cumsum(is_closed) - 1, -1)
    return get_member_indices(closed_labels[labels], int(is_closed.sum()))


class NeighborGraph:
    """The symmetrised graph in which each row links to its nearest distinct rows."""

    def __init__(self, points: FloatArray, first_copies: IntArray, max_neighbors: int) -> None:
        """`first_copies`, of shape (n_rows,), holds the first row that equals each row."""
        # Only distinct rows can be neighbours; otherwise duplicates would be disconnected.
        distinct, inverse = np.unique(first_copies, return_inverse=True)
        n_neighbors = min(len(distinct) - 1, max(2, len(distinct) // 8), max_neighbors)
        self.neighbors = distinct[find_neighbors(points[distinct], n_neighbors)][inverse]
        directed = _build_adjacency(self.neighbors)
        self._adjacency = SparseFeatures.from_scipy(directed + directed.T)

    def find_communities(self, resolution: float) -> IntArray:
        """Return the Louvain community of each row."""
        weights, indices, indptr, n_rows = self._adjacency
        labels = np.empty(n_rows, np.int32)
        run_louvain(weights.astype(np.int32), indices, indptr, resolution, labels)
        return labels.astype(np.intp)

    def diffuse_points(self, points: FloatArray, n_steps: int) -> FloatArray:
        """Replace each row of `points` (n, d) by its neighbours' mean, `n_steps` times."""
        degrees = self._adjacency.matmul(np.ones((len(points), 1), np.float32)).clip(1)
        points = (points - points.mean(axis=0)).astype(np.float32)
        for _ in range(n_steps):
            points = self._adjacency.matmul(points) / degrees
        return np.asarray(points - points.mean(axis=0))

    def compute_kappa(self, labels: IntArray) -> float:
        """Return Cohen's kappa between the labels of rows and those of their neighbours."""
        chance = float(((np.bincount(labels) / len(labels)) ** 2).sum())
        agreement = np.count_nonzero(labels[self.neighbors] == labels[:, None])
        return (int(agreement) / max(self.neighbors.size, 1) - chance) / max(1 - chance, 1e-9)


def _build_adjacency(neighbors: IntArray) -> sp.csr_array:
    n_rows, n_neighbors = neighbors.shape
    indptr = np.arange(n_rows + 1) * n_neighbors
    return sp.csr_array((np.ones(neighbors.size), neighbors.ravel(), indptr), (n_rows, n_rows))
