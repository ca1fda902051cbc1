"""A fitted Gaussian mixture."""

from dataclasses import dataclass

import numpy as np

from radixel._base.threads import make_chunk_slices, map_in_parallel
from radixel._base.types import FloatArray, IntArray
from radixel.kernels.em import compute_memberships
from radixel.matrix.alignment import transpose_for_simd
from radixel.model.hierarchy import SingleLevelMixin
from radixel.model.interface import Classification, ProjectedRows


@dataclass(frozen=True)
class GaussianMixture(SingleLevelMixin):
    """A Gaussian mixture over `columns`; the other columns were constant or linearly dependent."""

    covariance_model: str
    columns: IntArray  # (n_dimensions,)
    proportions: FloatArray  # (n_clusters,)
    means: FloatArray  # (n_clusters, n_dimensions)
    # (n_clusters, n_dimensions, n_dimensions): lower triangular T, where T.T @ T is the precision.
    whiteners: FloatArray

    has_probabilities = True
    linear_terms = None

    @property
    def n_clusters(self) -> int:
        return len(self.proportions)

    def classify_rows(self, rows: ProjectedRows) -> Classification:
        scores = np.log(np.maximum(self.compute_posteriors(rows.coordinates)[0], 1e-300))
        labels = scores.argmax(axis=1)
        return labels, scores, labels[:, None]

    def compute_posteriors(self, X: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the (n_rows, n_clusters) posteriors and the (n_rows,) log densities.

        `X` has shape (n_rows, n_columns), before `columns` is applied.
        """
        out = np.empty((len(X), len(self.means) + 1))

        def evaluate_chunk(rows: slice) -> None:
            simd_points = transpose_for_simd(X[rows, self.columns])
            compute_memberships(
                simd_points, self.proportions, self.means, self.whiteners, out[rows]
            )

        map_in_parallel(evaluate_chunk, make_chunk_slices(len(X), 2**14))
        return out[:, :-1], out[:, -1]
