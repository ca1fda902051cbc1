"""Weighted k-means.

`points` has shape (d, n_padded): the rows are transposed, and padded to a multiple of
FLOAT64_WIDTH with rows of weight 0. All distances are squared Euclidean distances.
"""

from typing import Any

import numpy as np

from radixel._base.types import FloatArray
from radixel.kernels.jit import inline_helper, kernel
from radixel.kernels.simd import (
    FLOAT64_WIDTH,
    fma,
    load,
    minimum,
    reduce_sum,
    splat,
    store,
    where_negative,
)


@inline_helper
def _compute_distances(points: FloatArray, first_row: int, centers: FloatArray, k: int) -> Any:
    """Return the squared distances from `centers[k]` to the vector of rows at `first_row`.

    Inputs: `points` (d, n_padded); `centers` (n_clusters, d).
    """
    distance = splat(0.0)
    for j in range(len(points)):
        difference = load(points, (j, first_row)) - centers[k, j]
        distance = fma(difference, difference, distance)
    return distance


@kernel
def assign_nearest_centers(
    points: FloatArray, centers: FloatArray, labels: FloatArray, distances: FloatArray
) -> None:
    """Find each row's nearest centre and its squared distance from that centre.

    Inputs: `points` (d, n_padded); `centers` (n_clusters, d).
    Outputs: `labels` and `distances` (n_padded,), both float64.
    """
    for i in range(0, points.shape[1], FLOAT64_WIDTH):
        min_distance, nearest = splat(np.inf), splat(0.0)
        for k in range(len(centers)):
            distance = _compute_distances(points, i, centers, k)
            nearest = where_negative(distance - min_distance, k, nearest)
            min_distance = minimum(distance, min_distance)
        store(labels, (i,), nearest)
        store(distances, (i,), min_distance)


@kernel
def seed_centers(
    points: FloatArray, weights: FloatArray, uniform_draws: FloatArray, centers: FloatArray
) -> None:
    """Choose initial centres by greedy k-means++.

    Inputs: `points` (d, n_padded); `weights` (n_padded,); `uniform_draws` (n_clusters, n_trials),
    in [0, 1), of which every row but the first must be sorted in ascending order.
    Output: `centers` (n_clusters, d).
    """
    d, n_padded = points.shape
    candidates = np.empty((uniform_draws.shape[1], d))
    min_distances = np.empty(n_padded)
    trial_distances = np.empty((uniform_draws.shape[1], n_padded))
    potential = 0.0  # sum(weights * min_distances)
    for i in range(n_padded):
        min_distances[i] = 1.0
        potential += weights[i]
    for k in range(len(centers)):
        row = 0
        cumulative_potential = weights[0] * min_distances[0]
        best_trial, best_potential = 0, np.inf
        for trial in range(len(candidates) if k else 1):
            while (
                cumulative_potential <= uniform_draws[k, trial] * potential and row < n_padded - 1
            ):
                row += 1
                cumulative_potential += weights[row] * min_distances[row]
            for j in range(d):
                candidates[trial, j] = points[j, row]
            trial_potential = splat(0.0)
            for i in range(0, n_padded, FLOAT64_WIDTH):
                distance = _compute_distances(points, i, candidates, trial)
                if k:
                    distance = minimum(distance, load(min_distances, (i,)))
                store(trial_distances, (trial, i), distance)
                trial_potential = fma(distance, load(weights, (i,)), trial_potential)
            if reduce_sum(trial_potential) < best_potential:
                best_trial, best_potential = trial, reduce_sum(trial_potential)
        potential = best_potential
        for j in range(d):
            centers[k, j] = candidates[best_trial, j]
        for i in range(0, n_padded, FLOAT64_WIDTH):
            store(min_distances, (i,), load(trial_distances, (best_trial, i)))


@kernel
def run_lloyd(
    points: FloatArray,
    weights: FloatArray,
    centers: FloatArray,
    tolerance: float,
    max_iterations: int,
) -> float:
    """Run Lloyd's algorithm, and return the inertia (the weighted sum of squared distances).

    Iteration stops when no cluster is empty and the relative decrease is at most `tolerance`.

    Inputs: `points` (d, n_padded); `weights` (n_padded,).
    In/out: `centers` (n_clusters, d).
    """
    d, n_padded = points.shape
    n_clusters = len(centers)
    labels = np.empty(n_padded)
    distances = np.empty(n_padded)
    previous_labels = np.empty(n_padded)
    # Each cluster's weighted coordinate sums, then its weight. Every row starts in a dummy last
    # cluster with zero sums, so `sums[n_clusters, d]` becomes minus the total weight.
    sums = np.empty((n_clusters + 1, d + 1))
    for k in range(n_clusters + 1):
        for j in range(d + 1):
            sums[k, j] = 0.0
    for i in range(n_padded):
        previous_labels[i] = n_clusters
    inertia = np.inf
    for iteration in range(max_iterations):
        assign_nearest_centers(points, centers, labels, distances)
        partial_inertia = splat(0.0)
        for i in range(0, n_padded, FLOAT64_WIDTH):
            partial_inertia = fma(load(weights, (i,)), load(distances, (i,)), partial_inertia)
        previous_inertia, inertia = inertia, reduce_sum(partial_inertia)
        for i in range(n_padded):  # only reassigned rows change the sums
            if labels[i] != previous_labels[i]:
                old_label, new_label = int(previous_labels[i]), int(labels[i])
                weight = weights[i]
                previous_labels[i] = labels[i]
                for j in range(d + 1):
                    contribution = weight * points[j, i] if j < d else weight
                    sums[old_label, j] -= contribution
                    sums[new_label, j] += contribution
        all_nonempty = True
        for k in range(n_clusters):
            all_nonempty &= sums[k, d] > -1e-13 * sums[n_clusters, d]
        if iteration == max_iterations - 1 or (
            all_nonempty and previous_inertia - inertia <= tolerance * inertia
        ):
            break
        for k in range(n_clusters):
            if sums[k, d] > -1e-13 * sums[n_clusters, d]:
                for j in range(d):
                    centers[k, j] = sums[k, j] / sums[k, d]
                continue
            # Relocate an empty cluster to the row that contributes most to the inertia.
            farthest = 0
            for i in range(n_padded):
                if weights[i] * distances[i] > weights[farthest] * distances[farthest]:
                    farthest = i
            distances[farthest] = 0.0
            for j in range(d):
                centers[k, j] = points[j, farthest]
    return inertia
