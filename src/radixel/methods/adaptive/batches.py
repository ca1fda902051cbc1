"""Batches: a known nuisance grouping of the sample rows."""

import numpy as np

from radixel._base.types import FloatArray, IntArray


class Batches:
    """The batch membership of the sample rows.

    `labels` (n_sample,) holds codes below `n_batches`, the number of batches in the full table.
    Without batches, every label is -1 and the rows form a single group.
    """

    def __init__(self, labels: IntArray, n_batches: int = 0) -> None:
        self.n_batches = n_batches
        # The batches present in the sample, each row's index among them, and their row counts.
        self.labels, self.codes, self.sizes = np.unique(
            labels, return_inverse=True, return_counts=True
        )
        # (n_sample, n_sampled_batches), such that `averaging_matrix.T @ X` is the batch means of X.
        self.averaging_matrix = (self.codes[:, None] == np.arange(len(self.sizes))) / self.sizes

    def center_rows(self, X: FloatArray) -> FloatArray:
        """Subtract the batch mean from each row of `X` (n_sample, k)."""
        means = self.averaging_matrix.T.astype(X.dtype) @ X
        return np.asarray(X - (means if len(means) == 1 else means[self.codes]))

    def expand_to_all_batches(self, sampled_values: FloatArray) -> FloatArray:
        """Expand `sampled_values` from (n_sampled_batches, k) to (n_batches + 1, k).

        Batches absent from the sample, and the last row for unknown batches, get the mean weighted
        by batch size.
        """
        expanded = np.tile(np.average(sampled_values, 0, self.sizes), (self.n_batches + 1, 1))
        expanded[self.labels] = sampled_values
        return expanded
