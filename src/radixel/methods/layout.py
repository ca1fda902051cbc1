"""Fitting of the 2-D layout: t-SNE on the neighbour graph of landmarks, without cluster labels."""

import numpy as np
import scipy.sparse as sp

from radixel._base.threads import make_chunk_slices, map_in_parallel
from radixel._base.types import FloatArray
from radixel.kernels.embedding import compute_tsne_forces
from radixel.matrix.sparse_features import SparseFeatures
from radixel.methods.adaptive.graph import find_neighbors
from radixel.methods.adaptive.partitions import fit_normalizer
from radixel.model.layout import Layout
from radixel.model.normalizer import SphericalNormalizer

_MAX_LANDMARKS = 3000
_MAX_NEIGHBORS = 15
# (n_iterations, factor on the attractive forces) for each stage. The last factor stays above 1 so
# that a unimodal distribution does not break into spurious clusters.
_EXAGGERATION_SCHEDULE = (60, 12.0), (40, 4.0), (120, 1.5)
_MOMENTUM = 0.8
_MAX_STEP = 2.0


def fit_layout(coordinates: FloatArray) -> Layout:
    """Fit a layout to `coordinates` (n_rows, n_axes) of distinct rows in random order."""
    if coordinates.shape[1] <= 2:  # already 2-D; t-SNE would only add filament artefacts
        return Layout(
            SphericalNormalizer(np.ones(coordinates.shape[1]), 0.0),
            np.empty((0, 0)),
            np.empty((0, 2)),
        )
    normalizer = fit_normalizer(coordinates)
    landmarks = normalizer(coordinates[:_MAX_LANDMARKS])
    n_landmarks = len(landmarks)
    # Initialise from the first two axes, excluding the bias coordinate.
    initial_positions = np.pad(landmarks[:, :-1], ((0, 0), (0, 1)))[:, :2]
    initial_positions = initial_positions - initial_positions.mean(axis=0)
    if n_landmarks <= 3:
        return Layout(normalizer, landmarks, initial_positions)

    n_neighbors = min(_MAX_NEIGHBORS, max(2, n_landmarks // 6))
    # The affinity to the neighbour of rank r is proportional to 1 / sqrt(r).
    rank_weights = np.tile(1 / np.sqrt(np.arange(1, n_neighbors + 1)), n_landmarks)
    csr_arrays = (
        rank_weights / rank_weights.sum() / 2,
        find_neighbors(landmarks, n_neighbors).ravel(),
        np.arange(n_landmarks + 1) * n_neighbors,
    )
    directed_affinities = sp.csr_array(csr_arrays, (n_landmarks, n_landmarks), np.float32)
    affinities = SparseFeatures.from_scipy(directed_affinities + directed_affinities.T)
    positions = np.ascontiguousarray(
        0.01 * initial_positions.T / (initial_positions.std() or 1), np.float32
    )
    velocities = np.zeros_like(positions)
    # The columns are the attraction (x, y), the repulsion (x, y) and the sum of similarities.
    forces = np.empty((n_landmarks, 5), np.float32)

    def compute_chunk_forces(rows: slice) -> None:
        compute_tsne_forces(positions[0], positions[1], *affinities[:3], rows.start, forces[rows])

    for n_iterations, exaggeration in _EXAGGERATION_SCHEDULE:
        for _ in range(n_iterations):
            map_in_parallel(compute_chunk_forces, make_chunk_slices(n_landmarks, 768))
            gradient = exaggeration * forces[:, :2].T - forces[:, 2:4].T / forces[:, 4].sum()
            velocities = _MOMENTUM * velocities - n_landmarks / exaggeration * gradient
            positions += velocities.clip(-_MAX_STEP, _MAX_STEP)
    return Layout(normalizer, landmarks, (positions.T - positions.mean(axis=1)).astype(float))
