"""Admixture proportions: each row as a convex combination of one source per cluster."""

from typing import NamedTuple

import numpy as np

from radixel._base.blas import single_threaded_blas
from radixel._base.threads import make_chunk_slices, map_in_parallel
from radixel._base.types import FloatArray, IntArray
from radixel.kernels.profiles import project_onto_simplex
from radixel.methods.adaptive.labels import compute_centroids

_MAX_FIT_ROWS = 3000
_MAX_EXPANDED_CLUSTERS = 32  # with more clusters, the vertices stay at the cluster centres
_MAX_ITERATIONS = 40
_LOCALITY_WEIGHT = 0.02


class Simplex(NamedTuple):
    """A simplex whose vertices are the sources."""

    vertices: FloatArray  # (n_clusters, n_axes)
    # (n_clusters,), the standard deviation of each proportion in rows where its true value is 0.
    noise_std: FloatArray
    # The penalty on distant vertices, which makes the proportions unique in a degenerate simplex.
    locality_weight: float = 0.0

    def compute_proportions(self, points: FloatArray) -> FloatArray:
        """Project `points` (n_rows, n_axes) onto the simplex, giving (n_rows, n_clusters)."""
        centroid = self.vertices.mean(axis=0)
        vertices = self.vertices - centroid
        gram = np.einsum("ij,kj->ik", vertices, vertices)
        proportions = np.empty((len(points), len(vertices)))

        def project_chunk(rows: slice) -> None:
            inner_products = np.einsum("ij,kj->ik", points[rows] - centroid, vertices)
            inner_products += self.locality_weight * (inner_products - gram.diagonal() / 2)
            project_onto_simplex(inner_products, gram, proportions[rows])

        map_in_parallel(project_chunk, make_chunk_slices(len(points), 2**12))
        return proportions


@single_threaded_blas()
def fit_simplex(points: FloatArray, labels: IntArray, n_clusters: int) -> Simplex:
    """Estimate the sources from `points` (n_rows, n_axes) and their (n_rows,) `labels`.

    The centre of a cluster of admixed rows is itself admixed. The vertices therefore start at the
    cluster centres, and each face moves outwards until the rows beyond it are explained by noise.
    """
    points = np.ascontiguousarray(points, np.float64)
    centers = compute_centroids(points, labels, n_clusters)[1]
    origin = centers.mean(axis=0)
    _, singular_values, directions = np.linalg.svd(centers - origin, full_matrices=False)
    scale = singular_values[0]
    if n_clusters == 1 or np.count_nonzero(singular_values > 1e-6 * scale) < n_clusters - 1:
        return Simplex(centers, np.full(n_clusters, np.inf), _LOCALITY_WEIGHT)
    basis = directions[: n_clusters - 1]

    def compute_homogeneous_coordinates(X: FloatArray) -> FloatArray:
        return np.column_stack([(X - origin) @ basis.T / scale, np.ones(len(X))])

    vertices = compute_homogeneous_coordinates(centers)
    barycentric = compute_homogeneous_coordinates(points[:_MAX_FIT_ROWS]) @ np.linalg.inv(vertices)
    center_barycentric = np.eye(n_clusters)
    for _ in range(_MAX_ITERATIONS if n_clusters <= _MAX_EXPANDED_CLUSTERS else 0):
        update = _compute_face_update(barycentric)
        if update is None:
            break
        # Each source must remain the largest component of the corresponding cluster centre.
        center_barycentric = center_barycentric @ update
        if (center_barycentric.argmax(axis=1) != np.arange(n_clusters)).any():
            break
        vertices = np.linalg.solve(update, vertices)
        barycentric = barycentric @ update
        if np.abs(update - np.eye(n_clusters)).max() < 3e-4:
            break
    return Simplex(vertices[:, :-1] * scale @ basis + origin, _estimate_noise_std(barycentric))


def _estimate_noise_std(barycentric: FloatArray) -> FloatArray:
    """Estimate the noise in each column of `barycentric` (n_rows, n_clusters).

    The negative entries are treated as half-normal, whose mean is the standard deviation / 1.25.
    """
    negative_parts = np.minimum(barycentric, 0)
    n_negative = np.maximum((negative_parts < 0).sum(axis=0), 1)
    return np.asarray(1.25 * -negative_parts.sum(axis=0) / n_negative + 1e-4)


def _compute_face_update(barycentric: FloatArray) -> FloatArray | None:
    """Refit each face to the rows beyond it or near it, by weighted least squares.

    Return the square matrix that right-multiplies `barycentric` (n_rows, n_clusters) to give the
    new barycentric coordinates, or None if the new simplex would be close to degenerate.
    """
    n_clusters = barycentric.shape[1]
    face_distances = np.maximum(barycentric, 0) / _estimate_noise_std(barycentric)
    # Unadmixed rows form a mode that is centred on the face. Uniformly admixed rows end at the
    # face, so they need a narrower bandwidth that weights only the outermost rows.
    n_near_face = (face_distances < 1).sum(axis=0)
    n_interior = ((face_distances > 1.5) & (face_distances < 3.5)).sum(axis=0)
    bandwidths = np.maximum(2.5 / (1 + 2.1 * n_interior / np.maximum(n_near_face, 1)), 0.7)
    weights = np.exp(-((face_distances / bandwidths) ** 2) / 2)
    update = np.eye(n_clusters)
    for face in range(n_clusters):
        is_on_face = np.arange(n_clusters) != face  # the vertices that span this face
        moments = barycentric.T * weights[:, face] @ barycentric
        ridge = np.eye(n_clusters - 1)  # one pseudo-observation per vertex limits the rotation
        update[is_on_face, face] = -np.linalg.solve(
            moments[is_on_face][:, is_on_face] + ridge, moments[is_on_face, face]
        )
    scales = np.linalg.solve(update, np.ones(n_clusters))  # so that each row still sums to 1
    return update * scales if (scales > 0.2).all() else None
