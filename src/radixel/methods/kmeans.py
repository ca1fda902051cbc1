"""Deterministic k-means, whose result does not depend on row order or on the thread count."""

import math

import numpy as np

from radixel._base.threads import map_in_parallel
from radixel._base.types import FloatArray
from radixel.kernels import kmeans as kernels
from radixel.methods.clusters import order_clusters_by_size
from radixel.methods.points import WeightedPoints
from radixel.model.centroids import CentroidClassifier, find_nearest_centers

_SUBSAMPLE_SIZE = 10_000
_MIN_PARALLEL_WORK = 100_000  # n_rows * n_dimensions * n_clusters


def fit_kmeans(points: WeightedPoints, n_clusters: int) -> CentroidClassifier:
    """Take the best of ten restarts on a subsample, then run it to convergence on all `points`."""
    points.validate_cluster_count(n_clusters)
    subsample = points.draw_subsample(max(_SUBSAMPLE_SIZE, 50 * n_clusters))
    restart_points = subsample if len(subsample) >= n_clusters else points
    centers = run_kmeans_restarts(restart_points, n_clusters, n_starts=10)[0]
    simd_points, weights = points.simd_arrays
    kernels.run_lloyd(simd_points, weights, centers, 1e-9, 300)
    sizes = np.bincount(find_nearest_centers(simd_points, centers), weights, n_clusters)
    return CentroidClassifier(centers[order_clusters_by_size(sizes, centers)])


def run_kmeans_restarts(
    points: WeightedPoints, n_clusters: int, n_starts: int, seed: int = 0
) -> list[FloatArray]:
    """Return the (n_clusters, n_dimensions) centres of each restart, by increasing inertia."""
    simd_points, weights = points.simd_arrays
    n_local_trials = 2 + int(math.log(n_clusters))  # candidates per centre in greedy k-means++
    uniform_draws = np.random.default_rng(seed).random((n_starts, n_clusters, n_local_trials))
    uniform_draws[:, 1:].sort()

    def run_restart(draws: FloatArray) -> tuple[float, FloatArray]:
        centers = np.empty((n_clusters, len(simd_points)))
        kernels.seed_centers(simd_points, weights, draws, centers)
        inertia = kernels.run_lloyd(simd_points, weights, centers, 1e-4, 100)
        return inertia, centers

    if simd_points.size * n_clusters > _MIN_PARALLEL_WORK:
        runs = map_in_parallel(run_restart, list(uniform_draws))
    else:
        runs = [run_restart(draws) for draws in uniform_draws]
    return [centers for _, centers in sorted(runs, key=lambda run: run[0])]
