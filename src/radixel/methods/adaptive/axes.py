"""The principal axes of the weighted features, and the test of each axis against noise."""

from dataclasses import dataclass

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.matrix.hashing import hash_splitmix64
from radixel.methods.adaptive.features import SampleFeatures, WeightedFeatures
from radixel.methods.adaptive.labels import compute_centroids

MAX_AXES = 256
DEFAULT_N_AXES = 32
# Numbers of block Lanczos iterations.
_MIN_ITERATIONS = 4
_MAX_ITERATIONS = 8
_WARM_START_ITERATIONS = 2
# Low-rank imputation replaces mean imputation above this fraction of missing stored entries.
_IMPUTATION_MIN_MISSING_FRACTION = 0.05
_MAX_IMPUTATION_RANK = 8


@dataclass(frozen=True)
class Spectrum:
    """The leading eigenvalues of the sample's Gram matrix, and the rows' coordinates."""

    weighted_features: WeightedFeatures
    eigenvalues: FloatArray  # (n_axes,), descending; 0 beyond the numerical rank
    noise_edge: float  # the largest eigenvalue expected from independent columns
    coordinates: FloatArray  # (n_sample, n_axes), shrunk to the scale of out-of-sample rows
    n_signal_axes: int  # axes above the noise edge

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.eigenvalues))

    def has_residual_signal(self, covariate: FloatArray) -> bool:
        """Return whether signal remains after removing a trend in `covariate` (n_sample,)."""
        if self.n_signal_axes == 0 or self.rank == 0:
            return False
        scores = self.coordinates[:, : self.rank]
        # Undo the shrinkage, so that the sums of squares are comparable with `noise_edge`.
        scores = scores * np.sqrt(self.eigenvalues[: self.rank] / (scores**2).sum(axis=0))
        residuals = remove_trend(scores, covariate)
        return bool(np.linalg.eigvalsh(residuals.T @ residuals)[-1] > self.noise_edge)


@dataclass(frozen=True)
class PrincipalAxes(Spectrum):
    """A spectrum with the loadings that project new rows."""

    loadings: FloatArray  # (n_features, n_axes), columns of unit norm
    noise_variances: FloatArray  # (n_axes,), the variances if the columns were independent

    def has_flat_spectrum(self, n_axes: int) -> bool:
        """Return whether the first `n_axes` are of similar strength, as with many clusters."""
        return bool(self.coordinates[:, n_axes - 5].var() > self.coordinates[:, 0].var() / 4)

    def has_signal_within(self, labels: IntArray) -> bool:
        """Return whether the residuals from `labels` (n_rows,) exceed the noise edge."""
        n_axes, n_rows = min(self.rank, DEFAULT_N_AXES), len(labels)
        points = self.coordinates[:, :n_axes]
        residuals = points - compute_centroids(points, labels)[1][labels]
        # Undo the shrinkage of `coordinates`, and scale each axis to unit noise variance.
        variances = self.estimate_within_variances(n_axes) * (points**2).sum(axis=0) + 1e-30
        residuals *= np.sqrt(self.eigenvalues[:n_axes] / variances)
        noise_edge = n_rows * (1 + np.sqrt(len(self.loadings) / n_rows)) ** 2
        return bool(np.linalg.eigvalsh(residuals.T @ residuals).max(initial=0) > noise_edge)

    def estimate_within_variances(self, n_axes: int) -> FloatArray:
        """Return the noise variance of the first `n_axes` axes, which bounds a cluster's variance.

        The column variances, and hence `noise_variances`, include part of the between-cluster
        variance. A fixed-point iteration estimates that part and subtracts it.
        """
        loadings = self.loadings[:, :n_axes]
        noise_variances = self.noise_variances[:n_axes]
        features = self.weighted_features.features
        # leakage[i, j] is the fraction of axis j's signal variance counted in axis i's noise.
        if features.is_one_hot.any():
            column_starts = np.flatnonzero(np.diff(features.source_columns, prepend=-1))
            leakage = np.array(
                [
                    (np.add.reduceat(loadings * loading[:, None], column_starts) ** 2).sum(axis=0)
                    for loading in loadings.T
                ]
            )
        else:
            leakage = loadings.T**2 @ loadings**2
        excess_variances = self.coordinates[:, :n_axes].var(axis=0) - noise_variances
        between_variances = np.zeros(n_axes)
        for _ in range(5):
            between_variances = np.maximum(excess_variances + leakage @ between_variances, 0)
        return np.asarray(np.maximum(noise_variances - leakage @ between_variances, 0))


def remove_trend(coordinates: FloatArray, covariate: FloatArray) -> FloatArray:
    """Return the residuals of `coordinates` (n_rows, n_axes) from a polynomial regression.

    The polynomial in `covariate` (n_rows,) has one degree per ten rows, up to degree 4.
    """
    standardized = (covariate - covariate.mean()) / (covariate.std() or 1)
    basis = orthonormalize_columns(np.vander(standardized, min(5, 1 + len(standardized) // 10)))
    return np.asarray(coordinates - basis @ (basis.T @ coordinates))


def fit_axes(features: SampleFeatures, min_axes: int = DEFAULT_N_AXES) -> PrincipalAxes:
    """Fit at least `min_axes` axes, doubling the number while nearly all of them are strong signal.

    If many cells are missing, their imputed values in `features` are first refined in place.
    """
    n_imputed = len(features.imputed_indices)
    if n_imputed > _IMPUTATION_MIN_MISSING_FRACTION * (features.n_nonzero + n_imputed):
        for _ in range(3):
            _impute_from_axes(
                features, compute_leading_axes(WeightedFeatures(features), 2 * _MAX_IMPUTATION_RANK)
            )
    weighted = WeightedFeatures(features)
    n_axes = -(-max(min_axes, DEFAULT_N_AXES) // 16) * 16  # round up to a multiple of 16
    while True:
        axes = compute_leading_axes(weighted, n_axes)
        is_saturated = axes.n_signal_axes >= n_axes - 4 and axes.has_flat_spectrum(n_axes)
        if n_axes >= MAX_AXES or axes.rank < n_axes or not is_saturated:
            return axes
        n_axes = min(MAX_AXES, 2 * n_axes)


def compute_warm_started_spectrum(axes: PrincipalAxes, weighted: WeightedFeatures) -> Spectrum:
    """Compute half as many axes for another weighting of the same rows, starting from `axes`."""
    n_axes = axes.loadings.shape[1] // 2
    warm_start = axes.coordinates[:, : 2 * n_axes].astype(np.float32)
    return _run_block_lanczos(weighted, n_axes, warm_start)[0]


def compute_leading_axes(weighted: WeightedFeatures, n_axes: int = DEFAULT_N_AXES) -> PrincipalAxes:
    """Compute `n_axes` principal axes, and count those that exceed noise."""
    spectrum, dual_coefficients = _run_block_lanczos(weighted, n_axes)
    loadings = weighted.matmul_transposed(dual_coefficients)
    noise_variances = _compute_null_variances(weighted, loadings)
    n_rows = len(dual_coefficients)
    is_signal = spectrum.eigenvalues > spectrum.noise_edge
    if not weighted.features.is_compositional:
        # In a narrow table one high-variance column can determine the noise edge, so also test
        # against the Marchenko-Pastur edge of the correlation matrix.
        correlation_edge = (1 + np.sqrt((len(loadings) + 8) / n_rows)) ** 2 * 1.02
        is_signal |= spectrum.eigenvalues > correlation_edge * n_rows * noise_variances
    return PrincipalAxes(
        weighted_features=weighted,
        eigenvalues=spectrum.eigenvalues,
        noise_edge=spectrum.noise_edge,
        coordinates=spectrum.coordinates,
        n_signal_axes=int(is_signal.sum()),
        loadings=loadings,
        noise_variances=noise_variances,
    )


def _run_block_lanczos(
    weighted: WeightedFeatures, n_axes: int, warm_start: FloatArray | None = None
) -> tuple[Spectrum, FloatArray]:
    """Compute the leading eigenpairs of the Gram matrix G = X @ X.T by block Lanczos.

    With more features than axes, the diagonal of G is replaced by its mean, so that a single noisy
    row cannot create an axis. `warm_start` (n_sample, block_size) is the first block. Return the
    spectrum and the (n_sample, n_axes) dual coefficients A, for which the loadings are X.T @ A.
    """
    n_rows, n_features = weighted.values.n_rows, weighted.values.n_columns
    center_rows = weighted.batches.center_rows
    squared_norms = weighted.compute_squared_norms()
    diagonal_excess = (squared_norms - squared_norms.mean())[:, None] * (n_features > n_axes)
    diagonal_excess = diagonal_excess.astype(np.float32)
    noise_edge, eigenvalue_grid, inflation_factors = _estimate_noise_spectrum(
        weighted, squared_norms
    )

    def multiply_gram(vectors: FloatArray) -> FloatArray:
        return center_rows(
            weighted.matmul(weighted.matmul_transposed(vectors)) - diagonal_excess * vectors
        )

    if warm_start is None:
        # Seeding each row from its key makes the weak axes insensitive to the removal of a row.
        random_words = hash_splitmix64(
            np.add.outer(weighted.features.keys, np.arange(-(-n_axes // 4), dtype=np.uint64))
        )
        random_block = random_words.view(np.uint16)[:, :n_axes] / np.float32(2**16)
        next_block = multiply_gram(center_rows(random_block))
    else:
        next_block = warm_start / (np.linalg.norm(warm_start, axis=0) + np.float32(1e-30))
    capacity = min(_MAX_ITERATIONS * n_axes, n_rows + next_block.shape[1])
    # The Krylov basis Q and the product Q @ G hold one vector per row, so that they grow in place.
    basis, gram_products = np.empty((2, capacity, n_rows), np.float32)
    projected_gram = np.zeros((capacity, capacity))  # the lower triangle of Q @ G @ Q.T
    basis_size = 0

    def project_out_basis(vectors: FloatArray) -> FloatArray:
        return center_rows(vectors - basis[:basis_size].T @ (basis[:basis_size] @ vectors))

    for iteration in range(_MAX_ITERATIONS if warm_start is None else _WARM_START_ITERATIONS):
        block = orthonormalize_columns(
            project_out_basis(next_block),
            min_squared_norm=1e-9 * float(np.einsum("ij,ij->", next_block, next_block)),
        )
        if block.shape[1] == 0 or basis_size + block.shape[1] > capacity:
            break
        # Reorthogonalise, because a small residual is dominated by rounding error.
        block = orthonormalize_columns(project_out_basis(block))
        new_rows = slice(basis_size, basis_size + block.shape[1])
        basis_size = new_rows.stop
        next_block = multiply_gram(block)
        basis[new_rows] = block.T
        gram_products[new_rows] = next_block.T
        projected_gram[new_rows, :basis_size] = gram_products[new_rows] @ basis[:basis_size].T
        # Only a wide table with its signal near the noise edge needs the remaining iterations.
        if iteration + 1 == _MIN_ITERATIONS:
            max_eigenvalue = np.linalg.eigvalsh(projected_gram[:basis_size, :basis_size])[-1]
            if n_rows > n_features or max_eigenvalue > 2 * noise_edge - squared_norms.mean():
                break

    # Rayleigh-Ritz step.
    n_ritz = max(basis_size, 1)
    eigenvalues, rotation = np.linalg.eigh(projected_gram[:n_ritz, :n_ritz])
    eigenvalues = eigenvalues[::-1][:n_axes]
    rotation = rotation[:basis_size, ::-1][:, :n_axes]
    is_nonzero = eigenvalues > 1e-5 * eigenvalues[0] + 1e-6 * weighted.mean_squares.sum()
    singular_values = np.sqrt(np.where(is_nonzero, eigenvalues, 1))
    rotation = (rotation * is_nonzero / singular_values).astype(np.float32)
    coordinates = (gram_products[:basis_size].T @ rotation).astype(np.float64)
    # Orient each axis so that its skewness is non-negative.
    signs = np.where(np.einsum("ij,ij,ij->j", *[coordinates] * 3) < 0, -1, 1)
    coordinates *= signs / np.interp(eigenvalues, eigenvalue_grid, inflation_factors)
    eigenvalues = np.where(is_nonzero, eigenvalues, 0)
    dual_coefficients = basis[:basis_size].T @ rotation * signs
    if n_padding := n_axes - len(eigenvalues):  # the data has fewer than `n_axes` dimensions
        eigenvalues = np.pad(eigenvalues, (0, n_padding))
        coordinates = np.pad(coordinates, ((0, 0), (0, n_padding)))
        dual_coefficients = np.pad(dual_coefficients, ((0, 0), (0, n_padding)))
    n_signal_axes = int((eigenvalues > noise_edge).sum())
    spectrum = Spectrum(weighted, eigenvalues, noise_edge, coordinates, n_signal_axes)
    return spectrum, dual_coefficients


def _compute_null_variances(weighted: WeightedFeatures, loadings: FloatArray) -> FloatArray:
    """Return the variance along each of `loadings` (n_features, n_axes) for independent columns."""
    variances: FloatArray = weighted.variances.astype(np.float32) @ loadings**2
    one_hot = np.flatnonzero(weighted.features.is_one_hot)
    if len(one_hot):  # add the negative covariances between the categories of one column
        mean_terms = weighted.centers[one_hot].mean(axis=1, keepdims=True) * loadings[one_hot]
        source_columns = weighted.features.source_columns[one_hot]
        column_starts = np.flatnonzero(np.diff(source_columns, prepend=-1))
        column_terms = np.add.reduceat(mean_terms, column_starts)
        variances += (mean_terms**2).sum(axis=0) - (column_terms**2).sum(axis=0)
    return np.asarray(np.maximum(variances, 0))


def orthonormalize_columns(vectors: FloatArray, min_squared_norm: float = 0.0) -> FloatArray:
    """Return an orthonormal basis (n, rank) of the column span of `vectors` (n, k).

    Directions with a squared singular value of at most `min_squared_norm` are dropped.
    """
    vectors64 = vectors.astype(np.float64, copy=False)
    eigenvalues, eigenvectors = np.linalg.eigh(vectors64.T @ vectors64)
    is_retained = eigenvalues > max(min_squared_norm, 1e-13 * eigenvalues.max(initial=0))
    whitening = eigenvectors[:, is_retained] / np.sqrt(eigenvalues[is_retained])
    return np.asarray(vectors64 @ whitening, vectors.dtype)


def _estimate_noise_spectrum(
    weighted: WeightedFeatures, squared_norms: FloatArray
) -> tuple[float, FloatArray, FloatArray]:
    """Return the noise edge, a grid of sample eigenvalues, and the inflation factor at each.

    With n rows and independent columns of variances v, a population eigenvalue t gives the sample
    eigenvalue t * (1 + sum(v / (t - n * v))), whose minimum is the Marchenko-Pastur edge. The same
    factor inflates in-sample coordinates relative to out-of-sample coordinates. `squared_norms`
    has shape (n_sample,).
    """
    n_rows = len(squared_norms)
    features = weighted.features
    # The categories of a nominal column are mutually exclusive, which concentrates their variance
    # in fewer directions.
    column_variances = np.bincount(features.source_columns, weighted.variances)
    null_eigenvalues = np.where(
        features.is_one_hot,
        np.minimum(weighted.mean_squares, column_variances[features.source_columns]),
        weighted.variances,
    )
    max_pole = n_rows * null_eigenvalues.max()
    if max_pole <= 0:
        return np.inf, np.zeros(1), np.ones(1)
    # The sum over features is approximated by a sum over 256 bins of the poles n * v.
    bins = (null_eigenvalues * (255 * n_rows / max_pole)).astype(np.intp)
    bin_variances = np.bincount(bins, weighted.variances)
    poles = (
        n_rows
        * np.bincount(bins, weighted.variances * null_eigenvalues)
        / np.maximum(bin_variances, 1e-300)
    )
    population_grid = max_pole * (1 + np.geomspace(1e-3, 1e4, 200))
    sample_grid = population_grid * (
        1 + (bin_variances / (population_grid[:, None] - poles)).sum(axis=1)
    )
    edge_index = int(sample_grid.argmin())
    # The margin allows for unequal row norms, which widen the noise spectrum, and for the
    # Tracy-Widom fluctuation of its largest eigenvalue.
    norm_dispersion = np.sqrt((squared_norms**2).mean()) / max(squared_norms.mean(), 1e-300)
    margin = norm_dispersion * (1.02 + 0.75 * min(n_rows, len(null_eigenvalues)) ** (-2 / 3))
    baseline = max_pole + squared_norms.mean()
    noise_edge = baseline + (sample_grid[edge_index] - baseline) * margin + 0.02 * max_pole
    return float(noise_edge), sample_grid[edge_index:], (sample_grid / population_grid)[edge_index:]


def _impute_from_axes(features: SampleFeatures, axes: PrincipalAxes) -> None:
    """Impute the missing cells in place, by ridge regression of observed cells on the loadings.

    Mean imputation alone shrinks rows that lack the same columns towards the origin, where they
    form a spurious cluster.
    """
    weighted = axes.weighted_features
    missing_pattern = features.missing_pattern
    missing_features = missing_pattern.indices
    variances = axes.coordinates.var(axis=0)
    # That shrinkage also creates weak axes, which would reinforce themselves if they were used.
    n_strong_axes = int((variances > variances[0] / 5).sum())
    rank = min(axes.n_signal_axes, _MAX_IMPUTATION_RANK, n_strong_axes)
    if rank == 0:
        return
    loadings = axes.loadings[:, :rank].astype(np.float64)
    features.set_imputed_values(features.means[missing_features])
    # Each row's normal equations use the Gram matrix of the loadings over its observed features.
    missing_grams = missing_pattern.matmul(
        (loadings[:, :, None] * loadings[:, None]).reshape(len(loadings), -1)
    )
    ridge = weighted.variances.mean() / variances[:rank]
    observed_grams = loadings.T @ loadings + np.diag(ridge) - missing_grams.reshape(-1, rank, rank)
    scores = np.linalg.solve(observed_grams, weighted.matmul(loadings)[:, :, None])[:, :, 0]
    scores /= np.where(weighted.row_scales > 0, weighted.row_scales, np.inf)[:, None]
    missing_rows = np.repeat(np.arange(missing_pattern.n_rows), np.diff(missing_pattern.indptr))
    imputed_values = features.means[missing_features]
    for axis in range(rank):
        unweighted_loading = loadings[:, axis] / weighted.weights
        imputed_values += scores[missing_rows, axis] * unweighted_loading[missing_features]
    upper_bounds = np.where(features.scales.upper_bounds > 0, features.scales.upper_bounds, np.inf)
    features.set_imputed_values(np.clip(imputed_values, 0, upper_bounds[missing_features]))
