"""The 2-D layout for plots, which interpolates each row between the nearest landmarks."""

from typing import NamedTuple

import numpy as np

from radixel._base.threads import make_chunk_slices
from radixel._base.types import FloatArray
from radixel.matrix.neighbors import find_nearest_neighbors
from radixel.model.normalizer import SphericalNormalizer

_N_NEIGHBORS = 6
_KERNEL_RADIUS = 3.0  # in layout units, in which neighbouring landmarks are about 1 apart


class Layout(NamedTuple):
    """Landmark rows of the training sample, with their positions in two dimensions."""

    normalizer: SphericalNormalizer
    landmarks: FloatArray  # (n_landmarks, n_dimensions), normalised
    positions: FloatArray  # (n_landmarks, 2)

    def __call__(self, coordinates: FloatArray) -> FloatArray:
        """Map `coordinates` (n_rows, n_axes) to (n_rows, 2); for n_axes <= 2, only zero-pad."""
        if coordinates.shape[1] <= 2:
            return np.pad(coordinates, ((0, 0), (0, 2 - coordinates.shape[1]))).astype(float)
        chunks = make_chunk_slices(len(coordinates), 2**13)
        return np.vstack([self._interpolate_positions(coordinates[rows]) for rows in chunks])

    def _interpolate_positions(self, coordinates: FloatArray) -> FloatArray:
        """Map (n_rows, n_axes) to (n_rows, 2) by inverse squared distance weighting."""
        points = self.normalizer(coordinates)
        n_neighbors = min(_N_NEIGHBORS, len(self.landmarks))
        neighbors = find_nearest_neighbors(points, self.landmarks, n_neighbors)
        differences = self.landmarks[neighbors] - points[:, None]
        positions = self.positions[neighbors]
        weights = 1 / (np.einsum("ijk,ijk->ij", differences, differences) + 1e-14)
        # Downweight landmarks whose position is far from that of the nearest landmark. Otherwise a
        # row between two clusters could be averaged into the area of a third.
        squared_distances = ((positions - positions[:, :1]) ** 2).sum(axis=2)
        weights /= (1 + squared_distances / _KERNEL_RADIUS**2) ** 2
        weighted_sums = np.einsum("ij,ijk->ik", weights, positions)
        return np.asarray(weighted_sums / weights.sum(axis=1)[:, None])
