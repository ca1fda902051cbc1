"""Relations between levels, and the profiles of the levels other than the fitted one."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from radixel._base.types import IntArray
from radixel.describe.profiles import ClusterProfiles, ProfileSource
from radixel.matrix.base import Matrix
from radixel.matrix.wrap import gather_in_memory
from radixel.pipeline.fit import FitResult
from radixel.table.table import Table

_MAX_SMALL_TABLE_CELLS = 2**23  # nonzero or missing cells, plus a fixed cost for each row
_ROW_OVERHEAD_CELLS = 16


def find_parents(labels: IntArray, parent_labels: IntArray, n_clusters: int) -> IntArray:
    """Return the cluster of `parent_labels` that holds the most rows of each cluster of `labels`.

    Both arrays have shape (n_rows,), and the result (n_clusters,). Ties go to the lowest label.
    """
    n_parents = int(parent_labels.max()) + 1
    pair_codes = labels.astype(np.intp) * n_parents + parent_labels
    pair_counts = np.bincount(pair_codes, minlength=n_clusters * n_parents)
    return np.asarray(pair_counts.reshape(n_clusters, n_parents).argmax(axis=1))


@dataclass(frozen=True)
class LevelProfiles:
    """The profiles of every level of a fit, for one pass over the table.

    The fitted level covers the whole table. Levels need not nest, so each other level takes its own
    pass over `source`, which is in memory: a small table, or else the training sample.
    """

    fitted: ClusterProfiles
    source: ProfileSource
    source_labels: IntArray  # (n_source_rows, n_levels)

    @classmethod
    def from_fit(cls, table: Table, matrix: Matrix, fit: FitResult) -> Self:
        """Profile the fitted level of `matrix`, the rows of `table` that `fit` was fitted to."""
        assert fit.sample is not None
        assert fit.feature_map is not None
        n_rows, n_columns = matrix.shape
        cluster_counts = fit.model.hierarchy.cluster_counts
        n_cells = int(matrix.row_summary.n_nonzero.sum() + matrix.row_summary.n_missing.sum())
        is_small = n_cells + _ROW_OVERHEAD_CELLS * n_rows <= _MAX_SMALL_TABLE_CELLS
        if is_small and len(cluster_counts) > 1:
            matrix = gather_in_memory(matrix, np.arange(n_rows), n_cells / (n_rows * n_columns))
        source = ProfileSource.from_matrix(table, matrix, fit.feature_map, fit.weights)
        fitted = source.compute_profiles(fit.model, fit.prediction.labels)
        labels = fit.prediction.level_labels
        if not is_small:
            source = ProfileSource.from_sample(table, fit.sample, fit.feature_map)
            labels = labels[fit.sample.row_indices]
        return cls(fitted, source.limit_columns(cluster_counts[-1]), labels)

    def compute_profiles(self, level_index: int) -> ClusterProfiles:
        """Return the profiles of the level at `level_index`."""
        model = self.fitted.model
        n_clusters = model.hierarchy.cluster_counts[level_index]
        if n_clusters == model.n_clusters:
            return self.fitted
        labels = self.source_labels[:, level_index].astype(np.intp)
        return self.source.compute_profiles(model.select_level(n_clusters), labels)
