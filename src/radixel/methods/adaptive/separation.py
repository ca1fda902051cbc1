"""Separated groups: sets of rows with a deep density valley between them."""

import math
from typing import NamedTuple

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.kernels.density import measure_density_valley, project_onto_centroid_axis
from radixel.methods.adaptive.embedding import Embedding
from radixel.methods.adaptive.graph import NeighborGraph, find_closed_sets
from radixel.methods.adaptive.labels import (
    compute_centroids,
    compute_squared_distances,
    get_member_indices,
    relabel_consecutively,
)
from radixel.methods.adaptive.tuning import Tuning

_N_COMPARED_ROWS = 12  # per side, in the test for cohesion
_MAX_SEEDED_GROUPS = 64
_MIN_LOG_DEPTH_DIFFERENCE = 0.4


class Valley(NamedTuple):
    """The density minimum between two groups."""

    ratio: float = 1.0  # to the density of the sparser group
    z: float = 0.0  # evidence that `ratio` is below 1


class ValleyTest:
    """Measures the density along the line between the centroids of two sets of rows."""

    def __init__(self, embedding: Embedding, labels: IntArray, tuning: Tuning) -> None:
        """Each axis is scaled by its spread within the clusters given by `labels`."""
        self._embedding, self._tuning = embedding, tuning
        spreads = _compute_within_spreads(embedding.test_coordinates, labels)
        self.points = embedding.test_coordinates / spreads
        self._jitter_vectors = embedding.jitter_vectors / spreads
        self._noise = np.random.default_rng(0).standard_normal(len(labels))

    def measure_valley(self, first: IntArray, second: IntArray) -> Valley:
        """Return the valley between two arrays of row indices."""
        if min(len(first), len(second)) < self._tuning.min_group_size:
            return Valley()
        start, end = (self.points[rows].mean(axis=0, dtype=float) for rows in (first, second))
        if (length := math.dist(start, end)) < 1e-6:
            return Valley()
        positions = np.empty(len(first) + len(second))
        project_onto_centroid_axis(self.points, first, start, end, positions[: len(first)])
        project_onto_centroid_axis(self.points, second, end, start, positions[len(first) :])
        positions[: len(first)] *= -1
        jitter = np.abs(self._jitter_vectors @ (end - start)).max() / length
        positions += jitter * self._noise[: len(positions)]
        return Valley(*measure_density_valley(positions, len(first)))

    def are_separated(self, first: IntArray, second: IntArray) -> bool:
        """Return whether two arrays of row indices are distinct groups, parted by a deep valley."""
        ratio, z = self.measure_valley(first, second)
        if ratio >= self._tuning.max_valley_ratio or z <= self._tuning.min_valley_z:
            return False
        smaller, larger = sorted((first, second), key=len)
        return self._is_cohesive(smaller, larger) and not self._differ_only_in_depth(first, second)

    def _is_cohesive(self, smaller: IntArray, larger: IntArray) -> bool:
        """Return whether a small set of rows is a group, judged by distances in all features.

        Corrupt rows, or several pairs of relatives, are mostly no closer to each other than to the
        rest. Replicates of one row are far closer to each other than ordinary rows are.
        """
        n_rows, tuning = len(self.points), self._tuning
        may_be_replicates = len(smaller) < min(3 * tuning.n_neighbors, n_rows / 5)
        is_small = len(smaller) < min(tuning.small_group_fraction * n_rows, len(larger) / 2)
        if not (may_be_replicates or is_small):
            return True
        smaller, larger = np.sort(smaller)[:_N_COMPARED_ROWS], np.sort(larger)[:_N_COMPARED_ROWS]
        rows, split = self._embedding.sample_rows[np.r_[smaller, larger]], len(smaller)
        distances = self._embedding.axes.weighted_features.compute_squared_distances(rows)
        within_smaller, within_larger = (
            np.sort(block[~np.tri(len(block), dtype=bool)])
            for block in (distances[:split, :split], distances[split:, split:])
        )
        lower_quartile = within_larger[len(within_larger) // 4]
        if may_be_replicates and within_smaller.mean() < 0.6 * lower_quartile:
            return False
        across = distances[:split, split:].mean()
        between_means = across - (within_smaller.mean() + within_larger.mean()) / 2
        return bool(within_smaller[len(within_smaller) // 2] < across - between_means / 2)

    def _differ_only_in_depth(self, first: IntArray, second: IntArray) -> bool:
        """Return whether two sets of rows have different totals but the same mean composition.

        The log transform displaces shallow rows, whereas untransformed means are unbiased.
        """
        embedding = self._embedding
        difference = embedding.log_depths[first].mean() - embedding.log_depths[second].mean()
        if not embedding.is_log_scale or abs(difference) < _MIN_LOG_DEPTH_DIFFERENCE:
            return False
        moments = []
        for rows in (first, second):
            counts = embedding.extract_normalized_counts(np.sort(rows)[:100])
            means, mean_squares = counts.compute_raw_moments(np.ones(counts.n_rows))
            moments.append((means, (mean_squares - means**2) / (counts.n_rows - 1)))
        (first_means, first_variances), (second_means, second_variances) = moments
        weights = 1 / (first_means + second_means + 1e-9)
        chi_square = weights @ (first_means - second_means) ** 2
        expected = weights @ (first_variances + second_variances)
        return bool(chi_square < self._tuning.max_depth_only_ratio * expected)


def find_separated_groups(embedding: Embedding, graph: NeighborGraph, tuning: Tuning) -> IntArray:
    """Merge microclusters, nearest first, until each is separated from its two nearest."""
    if embedding.n_signal_axes == 0:
        return np.zeros(len(embedding.keys), np.intp)
    labels = _find_microclusters(embedding, graph, tuning)
    test = ValleyTest(embedding, labels, tuning)
    for _ in range(2):
        labels = relabel_consecutively(_assign_to_centroids(test.points, labels))
    centroids = dict(enumerate(compute_centroids(test.points, labels)[1]))
    members = dict(enumerate(get_member_indices(labels, len(centroids))))
    separated_pairs: set[tuple[int, int]] = set()
    while len(members) > 1:
        visited, new_label = set[int](), max(members) + 1
        for a, b in _find_nearest_pairs(centroids):
            if (a, b) in separated_pairs or {a, b} <= visited:
                continue
            if not {a, b} <= members.keys():
                visited |= {a, b}  # wait for the merged neighbour, rather than join a further one
                continue
            if test.are_separated(members[a], members[b]):
                separated_pairs.add((a, b))
                continue
            if visited.isdisjoint((a, b)):
                weight = len(members[a]) / (len(members[a]) + len(members[b]))
                centroids[new_label] = weight * centroids.pop(a) + (1 - weight) * centroids.pop(b)
                members[new_label] = np.concatenate([members.pop(a), members.pop(b)])
                new_label += 1
            visited |= {a, b}
        if not visited:
            break
    for label, rows in enumerate(members.values()):
        labels[rows] = label
    for _ in range(3 * bool(labels.any())):
        points = embedding.test_coordinates
        nearest = _assign_to_centroids(points / _compute_within_spreads(points, labels), labels)
        moved = nearest != labels
        n_moves = np.bincount(np.r_[labels[moved], nearest[moved]], minlength=labels.max() + 1)
        if not moved.any() or (n_moves > np.bincount(labels) / 3).any():
            break  # if so many rows move, the groups are not convex
        labels = nearest
    return relabel_consecutively(labels[embedding.first_copies])


def _find_microclusters(embedding: Embedding, graph: NeighborGraph, tuning: Tuning) -> IntArray:
    """Return a partition so fine that no cluster is likely to span two separated groups."""
    points, first_copies = embedding.test_coordinates, embedding.first_copies
    labels = graph.find_communities(tuning.microcluster_resolution)
    for _ in range(2):  # the graph also reflects axes that are only noise
        labels = relabel_consecutively(_assign_to_centroids(points, labels))
    # The graph resolves neither groups with fewer rows than neighbours, nor repeated rows.
    closed_sets = find_closed_sets(graph.neighbors[:, : tuning.min_group_size - 1])
    seeds = [rows for rows in closed_sets if len(rows) <= tuning.n_neighbors]
    seeds.sort(key=lambda rows: -float((points[rows] ** 2).mean()))
    for label, rows in enumerate(seeds[:_MAX_SEEDED_GROUPS], labels.max() + 1):
        labels[rows] = label
    n_copies = np.bincount(first_copies)[first_copies]
    is_repeated = n_copies > max(tuning.n_neighbors, len(labels) / (4 * _MAX_SEEDED_GROUPS))
    return relabel_consecutively(np.where(is_repeated, labels.max() + 1 + first_copies, labels))


def _compute_within_spreads(points: FloatArray, labels: IntArray) -> FloatArray:
    """Return a regularised within-cluster standard deviation for each axis of `points` (n, d)."""
    residuals = points - compute_centroids(points, labels)[1][labels]
    variances = (residuals**2).mean(axis=0) + 0.05 * points.var(axis=0) + 1e-30
    return np.asarray(np.sqrt(variances), np.float32)


def _assign_to_centroids(points: FloatArray, labels: IntArray) -> IntArray:
    """Return the nearest centroid of each row of `points` (n, d), leaving it out of its own."""
    sizes, centroids = compute_centroids(points, labels)
    distances = compute_squared_distances(points, centroids)
    distances[np.arange(len(labels)), labels] *= ((sizes / np.maximum(sizes - 1, 1)) ** 2)[labels]
    return np.asarray(distances.argmin(axis=1))


def _find_nearest_pairs(centroids: dict[int, FloatArray]) -> list[tuple[int, int]]:
    """Pair each centroid with its two nearest, and return the pairs by increasing distance."""
    labels, points = np.array(list(centroids)), np.array(list(centroids.values()))
    distances = compute_squared_distances(points, points)
    np.fill_diagonal(distances, np.inf)
    nearest = np.argsort(distances, axis=1)[:, : min(2, len(labels) - 1)]
    pairs = np.sort([np.repeat(np.arange(len(labels)), nearest.shape[1]), nearest.ravel()], axis=0)
    first, second = labels[pairs[:, np.argsort(distances[*pairs], kind="stable")]].tolist()
    return list(dict.fromkeys(zip(first, second, strict=True)))
