"""Weighted points in a canonical order, with the memory layout of the clustering kernels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from radixel._base.errors import InputError
from radixel._base.types import FloatArray, IntArray
from radixel.kernels.simd import FLOAT64_WIDTH
from radixel.matrix.alignment import transpose_for_simd
from radixel.matrix.hashing import hash_splitmix64
from radixel.methods.clusters import format_too_many_clusters_error

_HASH_SORT_MIN_ROWS = 100_000


@dataclass(frozen=True)
class WeightedPoints:
    """Points in continuous coordinates, each with a weight."""

    rows: FloatArray  # (n_points, n_dimensions)
    weights: FloatArray  # (n_points,)

    @staticmethod
    def from_distinct_rows(rows: FloatArray, weights: FloatArray | None = None) -> "WeightedPoints":
        """Merge duplicates among `rows` (n_rows, n_dimensions), summing their (n_rows,) `weights`.

        Rows of weight 0 are dropped. The order of the result does not depend on the input order.
        """
        if weights is not None and not weights.all():
            rows, weights = rows[weights > 0], weights[weights > 0]
        order = _argsort_rows(rows, weights)
        rows = rows[order]
        weights = np.ones(len(rows)) if weights is None else weights[order]
        run_starts = np.flatnonzero(np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)])
        return WeightedPoints(rows[run_starts], np.add.reduceat(weights, run_starts))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def simd_arrays(self) -> tuple[FloatArray, FloatArray]:
        """The (n_dimensions, n_padded) points and (n_padded,) weights; padding has weight 0."""
        padded_weights = np.zeros(-(-len(self) // FLOAT64_WIDTH) * FLOAT64_WIDTH)
        padded_weights[: len(self)] = self.weights
        return transpose_for_simd(self.rows), padded_weights

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def mean(self) -> FloatArray:
        return np.asarray(np.einsum("i,ij->j", self.weights, self.rows) / self.total_weight)

    @cached_property
    def variances(self) -> FloatArray:
        sums_of_squares = np.einsum("i,ij->j", self.weights, (self.rows - self.mean) ** 2)
        return np.asarray(sums_of_squares / self.total_weight)

    def draw_subsample(self, target_size: int) -> "WeightedPoints":
        """Draw about `target_size` points by importance sampling, always keeping far outliers."""
        if len(self) <= target_size:
            return self
        variances = np.where(self.variances > 0, self.variances, 1)
        squared_distances = ((self.rows - self.mean) ** 2 / variances).mean(axis=1)
        # Half of the probability is proportional to weight, and half to weight times squared
        # distance. Inverse probability weighting then removes the bias.
        probabilities = np.minimum(
            1, target_size / 2 * self.weights * (1 + squared_distances) / self.total_weight
        )
        is_drawn = np.random.default_rng(0).random(len(self)) < probabilities
        return WeightedPoints(self.rows[is_drawn], self.weights[is_drawn] / probabilities[is_drawn])

    def validate_cluster_count(self, n_clusters: int) -> None:
        """Raise `InputError` if there are fewer than `n_clusters` points."""
        if n_clusters > len(self):
            raise InputError(format_too_many_clusters_error(n_clusters, len(self)))


def _argsort_rows(rows: FloatArray, weights: FloatArray | None) -> IntArray:
    """Return an order that makes equal rows adjacent and does not depend on the input order.

    `rows` has shape (n_rows, n_dimensions). The (n_rows,) `weights` break ties.
    """
    if len(rows) > _HASH_SORT_MIN_ROWS and weights is None:
        # One sort by a 64-bit hash is much faster than a lexicographic sort over all columns.
        hashes = np.zeros(len(rows), np.uint64)
        for column in rows.T:  # adding 0.0 converts -0.0 to 0.0
            hashes = hash_splitmix64(hashes ^ (column + 0.0).view(np.uint64))
        return np.argsort(hashes)
    order = np.argsort(rows[:, 0])
    if (np.diff(rows[order, 0]) != 0).all():
        return order
    return np.lexsort(rows.T[::-1] if weights is None else (weights, *rows.T[::-1]))
