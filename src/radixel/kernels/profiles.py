"""Comparison of rows with cluster profiles: leave-one-out likelihoods and admixture proportions."""

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.kernels.jit import kernel
from radixel.kernels.simd import FLOAT64_WIDTH
from radixel.kernels.simd_math import log_in_place


@kernel
def compute_leave_one_out_log_sums(
    values: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    full_values: FloatArray,
    full_indices: IntArray,
    full_indptr: IntArray,
    groups: IntArray,
    group_sums: FloatArray,
    row_scales: FloatArray,
    out: FloatArray,
) -> None:
    """Compute `sum(X[i] * log(group_sums[groups[i]] - row_scales[i] * F[i]))` for each row i.

    F is the full CSR matrix that was summed into `group_sums`. Each row of the CSR matrix X must
    store a subset of the entries of the same row of F, in the same order.

    Inputs: X as `values`, `indices` (nnz,), `indptr` (n_rows + 1,); F as `full_values`,
    `full_indices` (full_nnz,), `full_indptr` (n_rows + 1,); `groups`, `row_scales` (n_rows,);
    `group_sums` (n_groups, n_columns).
    Output: `out` (n_rows,).
    """
    log_buffer = np.ones(group_sums.shape[1] + FLOAT64_WIDTH)
    for i in range(len(groups)):
        row_start, row_length = indptr[i], indptr[i + 1] - indptr[i]
        full_entry = full_indptr[i]
        profile = group_sums[groups[i]]
        for offset in range(row_length):
            j = indices[row_start + offset]
            while full_indices[full_entry] != j:
                full_entry += 1
            log_buffer[offset] = max(
                profile[j] - row_scales[i] * full_values[full_entry], 1e-7 * profile[j]
            )
        log_in_place(log_buffer, row_length)
        log_sum = 0.0
        for offset in range(row_length):
            log_sum += values[row_start + offset] * log_buffer[offset]
        out[i] = log_sum


@kernel
def project_onto_simplex(products: FloatArray, gram: FloatArray, out: FloatArray) -> None:
    """For each row b of `products`, minimise q'Gq / 2 - b'q subject to q >= 0 and sum(q) = 1.

    The method is Platt's sequential minimal optimisation: start at the best vertex, and repeatedly
    transfer weight between the pair of vertices that decreases the objective most.

    Inputs: `products` (n_rows, n_vertices); `gram` (n_vertices, n_vertices), the matrix G.
    Output: `out` (n_rows, n_vertices), the proportions q.
    """
    n_vertices = len(gram)
    tolerance = 1e-10 * np.trace(gram) / len(gram)
    gradient = np.empty(n_vertices)
    for i in range(len(products)):
        proportions = out[i]
        best = 0
        for k in range(n_vertices):
            proportions[k] = 0
            if gram[k, k] / 2 - products[i, k] < gram[best, best] / 2 - products[i, best]:
                best = k
        proportions[best] = 1
        for k in range(n_vertices):
            gradient[k] = gram[best, k] - products[i, k]
        for _ in range(100 * n_vertices):
            target, source = 0, -1
            best_gain, step = tolerance, 0.0
            for k in range(n_vertices):
                target = k if gradient[k] < gradient[target] else target
            for k in range(n_vertices):
                if proportions[k] > 0 and gradient[k] > gradient[target]:
                    slope = gradient[k] - gradient[target]
                    curvature = max(gram[k, k] + gram[target, target] - 2 * gram[target, k], 1e-300)
                    if slope * slope > best_gain * curvature:
                        source = k
                        best_gain = slope * slope / curvature
                        step = slope / curvature
            if source < 0:
                break
            step = min(step, proportions[source])
            proportions[target] += step
            proportions[source] -= step
            for k in range(n_vertices):
                gradient[k] += step * (gram[target, k] - gram[source, k])
