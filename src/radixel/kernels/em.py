"""Expectation-maximisation for all Gaussian mixture models.

`points` has shape (d, n_padded): the rows are transposed, and padded to a multiple of
FLOAT64_WIDTH with rows of weight 0. Rows are processed in tiles, so no array of shape
(n_rows, n_clusters) is allocated.
"""

import math

import numpy as np

from radixel._base.types import FloatArray
from radixel.kernels.covariance import IDENTITY, update_covariances
from radixel.kernels.jit import kernel, kernel_helper
from radixel.kernels.simd import FLOAT64_WIDTH, fma, load, maximum, reduce_sum, splat, store
from radixel.kernels.simd_math import allocate_aligned, exp_nonpositive, log

_TILE_SIZE = 8 * FLOAT64_WIDTH
FLOOR_RIDGE_FACTOR, VARIANCE_RIDGE_FACTOR = 1e-4, 1e-11


@kernel
def run_em(
    points: FloatArray,
    weights: FloatArray,
    model: tuple[int, int, int],
    variance_floors: FloatArray,
    sizes: FloatArray,
    means: FloatArray,
    scatters: FloatArray,
    bases: FloatArray,
    variances: FloatArray,
    whiteners: FloatArray,
    tolerance: float,
    max_iterations: int,
    collapsed_dimensions: FloatArray,
) -> tuple[float, float, int]:
    """Run EM from the given sufficient statistics until the log-likelihood converges.

    Return the log-likelihood of the final sizes, means and whiteners (NaN if a cluster became
    empty or singular), the ICL penalty -sum(log(maximum membership)), and the iteration count.

    Inputs: `points` (d, n_padded); `weights` (n_padded,); `variance_floors` (d,).
    In/out: `sizes` (n_clusters,); `means`, `variances` (n_clusters, d); `scatters`, `bases`
    (n_clusters, d, d). See `update_covariances` for `model`, `bases` and `variances`.
    Outputs: `whiteners` (n_clusters, d, d); `collapsed_dimensions` (n_clusters,), the approximate
    number of directions in which each cluster has no variance.
    """
    n_clusters, d = means.shape
    regularized = np.empty((n_clusters, d, d))
    new_sizes = np.empty(n_clusters)
    residual_sums = np.empty((n_clusters, d))
    new_scatters = np.empty((n_clusters, d, d))
    memberships = allocate_aligned(n_clusters, _TILE_SIZE)
    scratch = allocate_aligned(d + 1, _TILE_SIZE)
    is_diagonal = model[2] == IDENTITY
    log_likelihood, icl_penalty = -np.inf, 0.0
    iteration = 0
    while True:
        iteration += 1
        _regularize_scatters(scatters, sizes, variance_floors, 1.0, regularized)
        update_covariances(model, sizes, regularized, bases, variances, whiteners, tolerance)
        log_constants = _compute_log_constants(sizes, whiteners)
        for k in range(n_clusters):
            new_sizes[k] = 0.0
            for a in range(d):
                residual_sums[k, a] = 0.0
                for b in range(d):
                    new_scatters[k, a, b] = 0.0
        previous_log_likelihood = log_likelihood
        log_likelihood, icl_penalty = 0.0, 0.0
        for first_row in range(0, points.shape[1], _TILE_SIZE):
            n_tile_rows = min(_TILE_SIZE, points.shape[1] - first_row)
            tile_log_likelihood, tile_icl_penalty = _run_e_step(
                points, weights, first_row, n_tile_rows, means, whiteners, log_constants,
                is_diagonal, scratch, memberships,
            )  # fmt: skip
            log_likelihood += tile_log_likelihood
            icl_penalty += tile_icl_penalty
            _accumulate_statistics(
                points, first_row, n_tile_rows, memberships, means, is_diagonal, scratch,
                new_sizes, residual_sums, new_scatters,
            )  # fmt: skip
        if not math.isfinite(log_likelihood):
            return np.nan, 0.0, iteration
        if (
            abs(log_likelihood - previous_log_likelihood) <= tolerance
            or iteration >= max_iterations
        ):
            break
        for k in range(n_clusters):
            sizes[k] = new_sizes[k]
            for a in range(d):
                means[k, a] += residual_sums[k, a] / sizes[k]
                for b in range(a + 1):
                    # Recentre the scatter from the previous mean to the new mean.
                    correction = (
                        0.0
                        if is_diagonal and b < a
                        else residual_sums[k, a] * residual_sums[k, b] / sizes[k]
                    )
                    scatters[k, a, b] = scatters[k, b, a] = new_scatters[k, a, b] - correction

    # Refit the covariances without the floors. trace(inverse covariance @ ridge) then counts the
    # directions whose variance is due to the ridge alone.
    unfloored_whiteners = new_scatters  # reuses the buffer
    _regularize_scatters(scatters, sizes, variance_floors, 0.0, regularized)
    update_covariances(model, sizes, regularized, bases, variances, unfloored_whiteners, tolerance)
    for k in range(n_clusters):
        collapsed_dimensions[k] = 0.0
        for b in range(d):
            ridge = (regularized[k, b, b] - scatters[k, b, b]) / sizes[k]
            for a in range(b, d):
                collapsed_dimensions[k] += unfloored_whiteners[k, a, b] ** 2 * ridge
    return log_likelihood, icl_penalty, iteration


@kernel
def compute_memberships(
    points: FloatArray, sizes: FloatArray, means: FloatArray, whiteners: FloatArray, out: FloatArray
) -> None:
    """Compute each row's posterior cluster probabilities and its log density.

    Inputs: `points` (d, n_padded); `sizes` (n_clusters,); `means` (n_clusters, d); `whiteners`
    (n_clusters, d, d).
    Output: `out` (n_rows, n_clusters + 1), with the log density in the last column.
    """
    n_clusters, d = means.shape
    memberships = allocate_aligned(n_clusters, _TILE_SIZE)
    scratch = allocate_aligned(d + 1, _TILE_SIZE)
    log_constants = _compute_log_constants(sizes, whiteners)
    unit_weights = np.empty(points.shape[1])
    for i in range(len(unit_weights)):
        unit_weights[i] = 1.0
    for first_row in range(0, points.shape[1], _TILE_SIZE):
        n_tile_rows = min(_TILE_SIZE, points.shape[1] - first_row)
        _run_e_step(
            points, unit_weights, first_row, n_tile_rows, means, whiteners, log_constants,
            d == 1, scratch, memberships,
        )  # fmt: skip
        for i in range(min(n_tile_rows, len(out) - first_row)):
            for k in range(n_clusters):
                out[first_row + i, k] = memberships[k, i]
            out[first_row + i, n_clusters] = scratch[d, i]


@kernel_helper
def _regularize_scatters(
    scatters: FloatArray,
    sizes: FloatArray,
    variance_floors: FloatArray,
    floor_factor: float,
    out: FloatArray,
) -> None:
    """Raise each variance to `floor_factor` times its floor, and add a ridge against singularity.

    Inputs: `scatters` (n_clusters, d, d); `sizes` (n_clusters,); `variance_floors` (d,).
    Output: `out` (n_clusters, d, d).
    """
    for k in range(len(sizes)):
        for a in range(len(variance_floors)):
            for b in range(len(variance_floors)):
                out[k, a, b] = scatters[k, a, b]
            if variance_floors[a] > 0:
                squared_sum = scatters[k, a, a]
                floor = sizes[k] * variance_floors[a]
                ridge = FLOOR_RIDGE_FACTOR * floor + VARIANCE_RIDGE_FACTOR * squared_sum
                out[k, a, a] = max(squared_sum, floor_factor * floor) + ridge


@kernel_helper
def _compute_log_constants(sizes: FloatArray, whiteners: FloatArray) -> FloatArray:
    """Return log(mixing proportion * density at the mean) for each cluster, (n_clusters,).

    Inputs: `sizes` (n_clusters,); `whiteners` (n_clusters, d, d).
    """
    log_constants = np.empty(len(sizes))
    total_size = 0.0
    for k in range(len(sizes)):
        total_size += sizes[k]
    for k in range(len(sizes)):
        log_constants[k] = math.log(sizes[k] / total_size)
        for a in range(whiteners.shape[1]):
            log_constants[k] += math.log(abs(whiteners[k, a, a]) / math.sqrt(2 * math.pi))
    return log_constants


@kernel_helper
def _run_e_step(
    points: FloatArray,
    weights: FloatArray,
    first_row: int,
    n_tile_rows: int,
    means: FloatArray,
    whiteners: FloatArray,
    log_constants: FloatArray,
    is_diagonal: bool,
    scratch: FloatArray,
    memberships: FloatArray,
) -> tuple[float, float]:
    """Compute the memberships of one tile, and return its log-likelihood and ICL penalty.

    Inputs: `points` (d, n_padded); `weights` (n_padded,); `means` (n_clusters, d); `whiteners`
    (n_clusters, d, d); `log_constants` (n_clusters,).
    Outputs: `memberships` (n_clusters, _TILE_SIZE), multiplied by the row weights; `scratch`
    (d + 1, _TILE_SIZE), whose last row receives the log densities.
    """
    n_clusters, d = means.shape
    log_likelihood, icl_penalty = splat(0.0), splat(0.0)
    for i in range(0, n_tile_rows, FLOAT64_WIDTH):
        max_log_joint = splat(-np.inf)
        for k in range(n_clusters):
            squared_distance = splat(0.0)
            for a in range(d):
                centered = load(points, (a, first_row + i)) - means[k, a]
                whitened = centered * whiteners[k, a, a]
                if not is_diagonal:
                    store(scratch, (0, a * FLOAT64_WIDTH), centered)
                    for b in range(a):
                        whitened = fma(
                            load(scratch, (0, b * FLOAT64_WIDTH)), whiteners[k, a, b], whitened
                        )
                squared_distance = fma(whitened, whitened, squared_distance)
            log_joint = fma(squared_distance, -0.5, log_constants[k])
            store(memberships, (k, i), log_joint)
            max_log_joint = maximum(log_joint, max_log_joint)
        normalizer = splat(0.0)
        for k in range(n_clusters):
            unnormalized = exp_nonpositive(load(memberships, (k, i)) - max_log_joint)
            store(memberships, (k, i), unnormalized)
            normalizer = normalizer + unnormalized
        weight = load(weights, (first_row + i,))
        log_normalizer = log(normalizer)
        scale = weight / normalizer
        for k in range(n_clusters):
            store(memberships, (k, i), load(memberships, (k, i)) * scale)
        store(scratch, (d, i), max_log_joint + log_normalizer)
        # Adding 0 * normalizer propagates a NaN, which `log` would not do.
        log_likelihood = fma(
            weight, fma(normalizer, 0.0, max_log_joint + log_normalizer), log_likelihood
        )
        icl_penalty = fma(weight, log_normalizer, icl_penalty)
    return reduce_sum(log_likelihood), reduce_sum(icl_penalty)


@kernel_helper
def _accumulate_statistics(
    points: FloatArray,
    first_row: int,
    n_tile_rows: int,
    memberships: FloatArray,
    means: FloatArray,
    is_diagonal: bool,
    scratch: FloatArray,
    sizes: FloatArray,
    residual_sums: FloatArray,
    scatters: FloatArray,
) -> None:
    """Add one tile's sufficient statistics, centred on `means`.

    Centring avoids cancellation errors in clusters that are far from the origin.

    Inputs: `points` (d, n_padded); `memberships` (n_clusters, _TILE_SIZE); `means` (n_clusters, d).
    In/out: `sizes` (n_clusters,); `residual_sums` (n_clusters, d); the lower triangles of
    `scatters` (n_clusters, d, d). `scratch` (d + 1, _TILE_SIZE) is overwritten.
    """
    n_clusters, d = means.shape
    for k in range(n_clusters):
        size = splat(0.0)
        for i in range(0, n_tile_rows, FLOAT64_WIDTH):
            size = size + load(memberships, (k, i))
        sizes[k] += reduce_sum(size)
        for a in range(d):
            residual_sum, squared_sum = splat(0.0), splat(0.0)
            for i in range(0, n_tile_rows, FLOAT64_WIDTH):
                centered = load(points, (a, first_row + i)) - means[k, a]
                weighted = centered * load(memberships, (k, i))
                residual_sum = residual_sum + weighted
                squared_sum = fma(weighted, centered, squared_sum)
                if not is_diagonal:
                    store(scratch, (a, i), centered)
                    store(scratch, (d, i), weighted)
            residual_sums[k, a] += reduce_sum(residual_sum)
            scatters[k, a, a] += reduce_sum(squared_sum)
            for b in range(0, 0 if is_diagonal else a, 2):
                even_sum, odd_sum = splat(0.0), splat(0.0)
                for i in range(0, n_tile_rows, FLOAT64_WIDTH):
                    weighted = load(scratch, (d, i))
                    even_sum = fma(weighted, load(scratch, (b, i)), even_sum)
                    odd_sum = fma(weighted, load(scratch, (b + 1, i)), odd_sum)
                scatters[k, a, b] += reduce_sum(even_sum)
                if b + 1 < a:
                    scatters[k, a, b + 1] += reduce_sum(odd_sum)
