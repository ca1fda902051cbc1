"""The M-step for constrained covariances (Celeux and Govaert 1995; Browne and McNicholas 2014).

Every model alternates two steps: find a basis of unit determinant in which the covariances are
diagonal, then estimate the diagonal variances under the model's volume and shape constraints.
Models with a closed-form solution need one iteration. A model is a tuple of constraint codes
(volume, shape, orientation), in the order of the letters of its name. `d` is the dimension.
"""

import math

import numpy as np

from radixel._base.types import FloatArray
from radixel.kernels.jit import kernel_helper

IDENTITY, EQUAL, VARYING = 0, 1, 2
_MAX_ITERATIONS = 30


@kernel_helper
def update_covariances(
    model: tuple[int, int, int],
    sizes: FloatArray,
    scatters: FloatArray,
    bases: FloatArray,
    variances: FloatArray,
    whiteners: FloatArray,
    tolerance: float,
) -> None:
    """Estimate each cluster's covariance under the constraints of `model`.

    Inputs: `sizes` (n_clusters,); `scatters` (n_clusters, d, d).
    In/out: `bases` (n_clusters, d, d) and `variances` (n_clusters, d), which warm-start the next
    call. On the first call the bases must be orthogonal (the identity for axis-aligned models)
    and the variances zero.
    Output: `whiteners` (n_clusters, d, d), lower triangular T with T'T = inverse covariance.
    """
    volume, shape, orientation = model
    n_clusters, d = variances.shape
    # If shape and orientation have the same constraint, the basis need not be orthogonal, and
    # Gaussian elimination finds one fastest.
    use_elimination = shape == orientation != IDENTITY
    use_rotation = orientation != IDENTITY and not use_elimination
    is_iterative = (volume == VARYING and shape == EQUAL) or (use_rotation and orientation == EQUAL)
    transformed_scatters = np.empty((n_clusters, d, d))
    diagonals = np.empty((n_clusters, d))
    pooled_scatter = np.empty((1, d, d))
    is_first_call = variances[0, 0] == 0
    for k in range(n_clusters if is_first_call else 0):
        for j in range(d):
            variances[k, j] = 1.0
    if use_rotation:
        _change_basis(scatters, bases, transformed_scatters)
    for k in range(n_clusters if orientation == VARYING else 0):
        if use_rotation:
            _diagonalize_by_jacobi(transformed_scatters[k : k + 1], bases[k : k + 1])
        else:
            _diagonalize_by_elimination(scatters[k], bases[k], transformed_scatters[k])

    objective = np.inf
    for iteration in range(_MAX_ITERATIONS if is_iterative else 1):
        if orientation == EQUAL and use_elimination:
            _pool_scatters(scatters, variances, pooled_scatter[0])
            _diagonalize_by_elimination(pooled_scatter[0], bases[0], transformed_scatters[0])
            _broadcast_first_basis(bases)
            _change_basis(scatters, bases, transformed_scatters)
        elif orientation == EQUAL and (iteration > 0 or not is_first_call):
            _run_rotation_sweep(transformed_scatters, bases, variances)
        scatters_in_basis = scatters if orientation == IDENTITY else transformed_scatters
        for k in range(n_clusters):
            for j in range(d):
                diagonals[k, j] = scatters_in_basis[k, j, j]
        previous_objective = objective
        objective = _estimate_variances(volume, shape, sizes, diagonals, variances)
        if not previous_objective - objective > tolerance:
            break

    for k in range(n_clusters):
        for i in range(d):
            scale = 1 / math.sqrt(variances[k, i])
            for j in range(d):
                whiteners[k, i, j] = bases[k, i, j] * scale
        if use_rotation:
            _make_lower_triangular(whiteners[k])


@kernel_helper
def _estimate_variances(
    volume: int, shape: int, sizes: FloatArray, diagonals: FloatArray, variances: FloatArray
) -> float:
    """Estimate the constrained variances, and return sum(sizes[k] * log det(covariance k)).

    Input: `sizes` (n_clusters,).
    In/out: `diagonals` (n_clusters, d), the sums of squares along the basis vectors, whose column
    0 is then used as scratch space; `variances` (n_clusters, d).
    """
    n_clusters, d = diagonals.shape
    # Estimate the shapes first. Column 0 of `variances` is proportional to the previous
    # iteration's volumes, so it is overwritten last.
    for j in range(d - 1, -1, -1):
        pooled = 0.0
        for k in range(n_clusters):
            pooled += diagonals[k, j] / variances[k, 0]
        for k in range(n_clusters):
            if shape == VARYING:
                variances[k, j] = diagonals[k, j]
            else:
                variances[k, j] = pooled if shape == EQUAL else 1.0
    # Normalise each shape to determinant 1, and compute trace(scatter / shape).
    total_size = total_trace = 0.0
    scale = 1.0
    for k in range(n_clusters):
        if shape == VARYING or (shape == EQUAL and k == 0):
            log_determinant = 0.0
            for j in range(d):
                log_determinant += math.log(variances[k, j])
            scale = math.exp(-log_determinant / d)
        trace = 0.0
        for j in range(d):
            variances[k, j] *= scale
            trace += diagonals[k, j] / variances[k, j]
        diagonals[k, 0] = trace
        total_size += sizes[k]
        total_trace += trace
    objective = 0.0
    for k in range(n_clusters):
        cluster_volume = (
            total_trace / total_size if volume == EQUAL else diagonals[k, 0] / sizes[k]
        ) / d
        objective += sizes[k] * d * math.log(cluster_volume)
        for j in range(d):
            variances[k, j] *= cluster_volume
    return objective


@kernel_helper
def _set_identity(matrix: FloatArray) -> None:
    """Overwrite `matrix` (d, d) with the identity."""
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            matrix[i, j] = i == j


@kernel_helper
def _broadcast_first_basis(bases: FloatArray) -> None:
    """Copy `bases[0]` to every other cluster of `bases` (n_clusters, d, d), in place."""
    for k in range(1, len(bases)):
        for i in range(bases.shape[1]):
            for j in range(bases.shape[1]):
                bases[k, i, j] = bases[0, i, j]


@kernel_helper
def _pool_scatters(scatters: FloatArray, variances: FloatArray, out: FloatArray) -> None:
    """Sum the scatter matrices, each divided by its cluster's volume up to a common factor.

    Inputs: `scatters` (n_clusters, d, d); `variances` (n_clusters, d).
    Output: `out` (d, d).
    """
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = 0.0
            for k in range(len(scatters)):
                out[i, j] += scatters[k, i, j] / variances[k, 0]


@kernel_helper
def _change_basis(scatters: FloatArray, bases: FloatArray, out: FloatArray) -> None:
    """Write `bases[k] @ scatters[k] @ bases[k].T` to `out[k]`; all are (n_clusters, d, d)."""
    d = scatters.shape[1]
    product_row = np.empty(d)  # row i of bases[k] @ scatters[k]
    for k in range(len(scatters)):
        for i in range(d):
            for j in range(d):
                product_row[j] = 0.0
            for m in range(d):
                coefficient = bases[k, i, m]
                for j in range(d):
                    product_row[j] += coefficient * scatters[k, m, j]
            for j in range(i + 1):
                dot_product = 0.0
                for m in range(d):
                    dot_product += product_row[m] * bases[k, j, m]
                out[k, i, j] = out[k, j, i] = dot_product


@kernel_helper
def _diagonalize_by_elimination(
    scatter: FloatArray, basis: FloatArray, reduced: FloatArray
) -> None:
    """Find the unit lower triangular B for which B S B' is diagonal, by Gaussian elimination.

    Input: `scatter` (d, d), the matrix S.
    Outputs: `basis` (d, d), the matrix B; `reduced` (d, d), whose diagonal is that of B S B'.
    """
    d = len(scatter)
    _set_identity(basis)
    for i in range(d):
        for j in range(d):
            reduced[i, j] = scatter[i, j]
        for pivot in range(i):
            factor = reduced[i, pivot] / reduced[pivot, pivot]
            for j in range(d):
                reduced[i, j] -= factor * reduced[pivot, j]
                basis[i, j] -= factor * basis[pivot, j]


@kernel_helper
def _rotate_rows(matrix: FloatArray, i: int, j: int, cosine: float, sine: float) -> None:
    """Apply a Givens rotation to rows i and j of `matrix` (d, d), in place."""
    for m in range(len(matrix)):
        a, b = matrix[i, m], matrix[j, m]
        matrix[i, m], matrix[j, m] = cosine * a + sine * b, cosine * b - sine * a


@kernel_helper
def _run_rotation_sweep(scatters: FloatArray, bases: FloatArray, variances: FloatArray) -> bool:
    """Apply one Givens rotation per pair of axes to all clusters; return whether any was needed.

    Each rotation minimises the sum over k of trace(scatters[k] / variances[k]).

    Input: `variances` (n_clusters, d).
    In/out: `bases` (n_clusters, d, d); `scatters` (n_clusters, d, d), expressed in `bases`.
    """
    d = scatters.shape[1]
    has_rotated = False
    for i in range(d - 1):
        for j in range(i + 1, d):
            # For a rotation by t in this plane, the objective is
            # constant - (cos_coefficient * cos(2t) + sin_coefficient * sin(2t)).
            cos_coefficient = sin_coefficient = scale = 0.0
            for k in range(len(scatters)):
                precision_difference = 1 / variances[k, j] - 1 / variances[k, i]
                cos_coefficient += (
                    precision_difference * (scatters[k, i, i] - scatters[k, j, j]) / 2
                )
                sin_coefficient += precision_difference * scatters[k, i, j]
                scale += (
                    precision_difference
                    * precision_difference
                    * scatters[k, i, i]
                    * scatters[k, j, j]
                )
            if cos_coefficient >= 0 and not sin_coefficient * sin_coefficient > 1e-16 * scale:
                continue
            has_rotated = True
            radius = math.sqrt(
                cos_coefficient * cos_coefficient + sin_coefficient * sin_coefficient
            )
            # Half-angle formulas. The larger of cos(t) and sin(t) has no cancellation error.
            larger = math.sqrt((1 + abs(cos_coefficient) / radius) / 2)
            smaller = sin_coefficient / (2 * radius * larger)
            cosine, sine = (larger, smaller) if cos_coefficient >= 0 else (smaller, larger)
            for k in range(len(scatters)):
                scatter = scatters[k]
                _rotate_rows(bases[k], i, j, cosine, sine)
                _rotate_rows(scatter, i, j, cosine, sine)
                # Rotate the columns of the 2 x 2 block. Symmetry gives the rest of both columns.
                new_ii = cosine * scatter[i, i] + sine * scatter[i, j]
                new_ij = cosine * scatter[i, j] - sine * scatter[i, i]
                scatter[j, j] = cosine * scatter[j, j] - sine * scatter[j, i]
                scatter[i, i], scatter[i, j], scatter[j, i] = new_ii, new_ij, new_ij
                for m in range(d):
                    scatter[m, i], scatter[m, j] = scatter[i, m], scatter[j, m]
    return has_rotated


@kernel_helper
def _diagonalize_by_jacobi(scatter: FloatArray, basis: FloatArray) -> None:
    """Diagonalise `scatter` (1, d, d) by Jacobi's method, in place, and rotate `basis` (1, d, d).

    For any decreasing variances, the rotation sweeps converge to the eigenvectors in order of
    decreasing eigenvalue.
    """
    decreasing_variances = np.empty((1, scatter.shape[1]))
    for j in range(scatter.shape[1]):
        decreasing_variances[0, j] = 1 / (j + 1)
    for _ in range(_MAX_ITERATIONS):
        if not _run_rotation_sweep(scatter, basis, decreasing_variances):
            break


@kernel_helper
def _make_lower_triangular(whitener: FloatArray) -> None:
    """Rotate the rows of `whitener` (d, d) in place until it is lower triangular.

    Rotations leave T'T unchanged, and a triangular T halves the cost of the E-step.
    """
    for j in range(len(whitener) - 1, 0, -1):
        for i in range(j):
            a, b = whitener[j, j], whitener[i, j]
            radius = math.sqrt(a * a + b * b)
            if radius > 0:
                _rotate_rows(whitener, j, i, a / radius, b / radius)
                whitener[i, j] = 0.0
