"""The nearest-centroid classifier that k-means produces."""

from dataclasses import dataclass

import numpy as np

from radixel._base.threads import make_chunk_slices, map_in_parallel
from radixel._base.types import FloatArray, IntArray
from radixel.kernels.kmeans import assign_nearest_centers
from radixel.matrix.alignment import transpose_for_simd
from radixel.model.hierarchy import SingleLevelMixin
from radixel.model.interface import Classification, ProjectedRows


@dataclass(frozen=True)
class CentroidClassifier(SingleLevelMixin):
    """A classifier that assigns each row to the nearest centre in Euclidean distance."""

    centers: FloatArray  # (n_clusters, n_components)

    has_probabilities = False
    linear_terms = None

    @property
    def n_clusters(self) -> int:
        return len(self.centers)

    def classify_rows(self, rows: ProjectedRows) -> Classification:
        labels = self.predict(rows.coordinates[:, : self.centers.shape[1]])
        return labels, np.empty((len(labels), 0)), labels[:, None]

    def predict(self, coordinates: FloatArray) -> IntArray:
        """Return the (n_rows,) labels for `coordinates` of shape (n_rows, n_components)."""

        def predict_chunk(rows: slice) -> IntArray:
            labels = find_nearest_centers(transpose_for_simd(coordinates[rows]), self.centers)
            return labels[: rows.stop - rows.start]  # drop the SIMD padding

        chunks = make_chunk_slices(len(coordinates), 2**15)
        return np.concatenate(map_in_parallel(predict_chunk, chunks))


def find_nearest_centers(simd_points: FloatArray, centers: FloatArray) -> IntArray:
    """Return the index of the nearest centre for each point, including the padding points.

    `simd_points` has shape (n_dimensions, n_padded) and `centers` (n_clusters, n_dimensions).
    """
    labels, squared_distances = np.empty((2, simd_points.shape[1]))
    assign_nearest_centers(simd_points, np.array(centers, order="C"), labels, squared_distances)
    return labels.astype(np.intp)
