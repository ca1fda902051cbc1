"""A cross-validated test of whether a mixture describes the rows better than a unimodal density."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from radixel._base.types import FloatArray, HashArray, IntArray
from radixel.methods.adaptive.axes import remove_trend
from radixel.methods.adaptive.embedding import Embedding
from radixel.methods.adaptive.labels import compute_squared_distances, get_member_indices
from radixel.methods.adaptive.partitions import run_kmeans
from radixel.methods.adaptive.tuning import Tuning
from radixel.model.normalizer import SphericalNormalizer

_COMPONENT_COUNTS = 7, 3, 14, 2  # the most often decisive first
_MAX_ROWS, _MAX_AXES, _N_FOLDS = 1800, 8, 3
_MIN_ROWS_PER_COMPONENT = 6
_DECISIVE_EXCESS = 3.0  # standard errors
_MAX_ROW_GAIN = 5.0  # nats, so that no few rows decide
_MAX_SHAPE_GAIN = 0.6  # nats; neither skew nor independent axes could explain a larger gain
_MAX_KURTOSIS = 8
_GRID = np.geomspace(0.02, 200, 160)  # squared radii per axis, in whitened units
_EDGE_POWER = 12  # a ball has a density proportional to exp(-(r^2 / scale) ** _EDGE_POWER)


class MixtureEvidence(NamedTuple):
    """The held-out log-likelihood per row of the best mixture, minus that of the unimodal model."""

    excess: float = -math.inf  # standard errors by which `gain` exceeds the threshold
    gain: float = 0.0


def measure_mixture_evidence(
    embedding: Embedding, groups: IntArray, tuning: Tuning
) -> MixtureEvidence:
    """Compare mixtures with a unimodal model of the residuals within `groups`, shape (n_rows,)."""
    if embedding.n_signal_axes == 0:
        return MixtureEvidence()
    n_groups, keys = int(groups.max()) + 1, embedding.keys[:_MAX_ROWS]
    is_large = len(keys) >= tuning.min_rows_for_shape
    # Each group after the first accounts for one signal axis. Strong groups also raise the noise
    # edge above weaker ones, so the spare axes are then tested too.
    n_spare_axes = tuning.n_spare_axes if is_large and n_groups > 1 else 0
    n_axes = max(1, embedding.n_signal_axes - n_groups + 1) + n_spare_axes
    points = _project_residuals(embedding, groups[:_MAX_ROWS], min(n_axes, _MAX_AXES))
    max_components = len(points) * (1 - 1 / _N_FOLDS) / _MIN_ROWS_PER_COMPONENT
    if max_components < 2 or not points.any():
        return MixtureEvidence()
    min_z = tuning.min_mixture_z if n_groups == 1 else tuning.min_subgroup_z
    if embedding.is_total_based:  # totals are tested even in pure noise, having no noise edge
        min_z = tuning.min_total_z

    def compare_models(mixture: FloatArray, unimodal: FloatArray) -> MixtureEvidence:
        gains = (mixture - unimodal).clip(-_MAX_ROW_GAIN, _MAX_ROW_GAIN)
        gain, error = float(gains.mean()), float(gains.std()) / math.sqrt(len(gains)) + 1e-9
        return MixtureEvidence((gain - max(tuning.min_mixture_gain, min_z * error)) / error, gain)

    best, unimodal = MixtureEvidence(), [_cross_validate(points, keys, 1)]
    for n_components in _COMPONENT_COUNTS:
        if n_components <= max_components and best.excess < _DECISIVE_EXCESS:
            mixture = _cross_validate(points, keys, n_components)
            excess, gain = compare_models(mixture, unimodal[0])
            if is_large and len(unimodal) == 1 and excess > 0 and gain < _MAX_SHAPE_GAIN:
                unimodal.append(_cross_validate(points, keys, 1, is_skewed=True))
                unimodal += _cross_validate_gradients(points, keys, is_curved=n_spare_axes > 0)
            best = max(best, compare_models(mixture, max(unimodal, key=np.mean)))
    return best


def _project_residuals(embedding: Embedding, groups: IntArray, n_axes: int) -> FloatArray:
    """Return the first len(groups) rows on the `n_axes` leading within-group principal axes."""
    residuals = embedding.test_coordinates[: len(groups)].astype(np.float64)
    for rows in filter(len, get_member_indices(groups, int(groups.max()) + 1)):
        residuals[rows] = remove_trend(residuals[rows], embedding.log_depths[rows])
    directions = np.linalg.eigh(residuals.T @ residuals)[1][:, ::-1][:, :n_axes]
    jitter = np.abs(embedding.jitter_vectors @ directions).max(axis=0)
    noise = np.random.default_rng(0).standard_normal((len(groups), directions.shape[1]))
    return np.asarray(residuals @ directions + jitter * noise)


def _cross_validate(
    points: FloatArray, keys: HashArray, n_components: int, *, is_skewed: bool = False
) -> FloatArray:
    """Return the held-out log density of each row of `points` (n, d).

    The components are elliptical, and share one covariance and one decreasing radial density. So
    one component can be a Gaussian, a uniform cline or a heavy-tailed distribution.
    """
    log_densities, folds = np.empty(len(points)), keys % np.uint64(_N_FOLDS)
    for fold in np.unique(folds):
        is_training = folds != fold
        training = points[is_training]
        if len(training) <= n_components:
            return np.full(len(points), -1e3)
        weights, centers, whitening, squared_radii = _fit_mixture(
            training, keys[is_training], n_components
        )
        held_out = points[~is_training] @ whitening
        if is_skewed:
            densities = _evaluate_skewed_density(training @ whitening - centers, held_out - centers)
        else:
            distances = compute_squared_distances(held_out, centers)
            densities = (
                _evaluate_radial_density(squared_radii, distances, points.shape[1]) @ weights
            )
        log_densities[~is_training] = np.log(densities) + np.log(whitening.diagonal()).sum()
    return log_densities


def _cross_validate_gradients(
    points: FloatArray, keys: HashArray, *, is_curved: bool
) -> list[FloatArray]:
    """Like `_cross_validate`, for independent axes, which may follow a curve along the first.

    Return no model for heavy-tailed axes, where it would also describe one small group per axis.
    """
    if is_curved:
        points = np.column_stack([points[:, 0], remove_trend(points[:, 1:], points[:, 0])])
    if ((points**4).mean(axis=0) > _MAX_KURTOSIS * points.var(axis=0) ** 2).any():
        return []
    marginals = [_cross_validate(axis[:, None], keys, 1, is_skewed=True) for axis in points.T]
    return [np.sum(marginals, axis=0)]


def _fit_mixture(
    points: FloatArray, keys: HashArray, n_components: int
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """Fit a Gaussian mixture with one covariance to `points` (n, d), by a few rounds of EM.

    Return its weights (k,), whitened centres (k, d) and triangular whitening matrix (d, d), and
    each row's squared distance from a component that is drawn from its posterior (n,).
    """
    n_rows, n_axes = points.shape
    scatter = points.T @ points
    # A distant bias coordinate makes the projection onto the sphere nearly linear.
    normalizer = SphericalNormalizer(np.ones(n_axes), 8 * math.sqrt(scatter.trace() / n_rows))
    labels = run_kmeans(points.astype(np.float32), normalizer, keys, n_components, 2)
    memberships = np.eye(labels.max() + 1)[:, labels]  # (k, n), which reduces fastest
    for _ in range(6 if n_components > 1 else 1):
        sizes = memberships.sum(axis=1) + 1e-9
        centers = memberships @ points / sizes[:, None]
        covariance = (scatter - centers.T * sizes @ centers) / (n_rows - n_components)
        ridge = covariance.diagonal() * n_axes + 1e-3 * scatter.diagonal() + 1e-30
        whitening = np.linalg.inv(np.linalg.cholesky(covariance + np.diag(ridge / n_rows))).T
        distances = compute_squared_distances(centers @ whitening, points @ whitening)
        memberships = sizes[:, None] * np.exp((distances.min(axis=0) - distances) / 2)
        memberships /= memberships.sum(axis=0)
    drawn = (memberships.cumsum(axis=0) > keys % 1009 / 1009).argmax(axis=0)
    # New rows lie further from the fitted centres than the training rows do.
    squared_radii = distances[drawn, np.arange(n_rows)] * (1 + 2 * n_components / n_rows)
    return sizes / n_rows, centers @ whitening, whitening, squared_radii


def _evaluate_skewed_density(training: FloatArray, queries: FloatArray) -> FloatArray:
    """Return a density at `queries` (m, d) with one radial profile on each side of the mode.

    `training` (n, d) is centred and whitened. The sides are split across the direction of skew.
    """
    direction, mode = np.vecdot(training, training) @ training, np.zeros(training.shape[1])
    for _ in range(10):  # mean shift, with a bandwidth that suits the number of axes
        distances = compute_squared_distances(training, mode[None])[:, 0]
        weights = np.exp((distances.min() - distances) / (0.4 * len(mode)))
        mode = weights @ training / weights.sum()
    training, queries, densities = training - mode, queries - mode, np.empty(len(queries))
    for side in (False, True):
        fitted, is_on_side = (
            training[(training @ direction > 0) == side],
            (queries @ direction > 0) == side,
        )
        squared_radii = np.r_[np.vecdot(fitted, fitted), len(mode)]  # never empty
        distances = np.vecdot(queries, queries)[is_on_side]
        mass = 2 * len(squared_radii) / (len(training) + 2)
        densities[is_on_side] = mass * _evaluate_radial_density(squared_radii, distances, len(mode))
    return densities


def _evaluate_radial_density(
    squared_radii: FloatArray, queries: FloatArray, n_axes: int
) -> FloatArray:
    """Return a decreasing density, at the squared radii `queries` (any shape).

    Every unimodal spherical density is a mixture of uniform balls (Khinchine). EM finds the
    weights of balls with soft edges, from `squared_radii` (n,).
    """
    kernels = _tabulate_ball_densities(n_axes)
    counts = np.bincount(np.searchsorted(_GRID[:-1], squared_radii / n_axes), minlength=len(_GRID))
    occupied, counts = kernels[counts > 0], counts[counts > 0]
    weights = np.full(kernels.shape[1], 1 / kernels.shape[1])
    for _ in range(25):
        weights = weights * ((counts / (occupied @ weights)) @ occupied) + 1 / len(weights)
    log_densities = np.log(kernels @ weights / weights.sum())
    return np.asarray(np.exp(np.interp(queries / n_axes, _GRID, log_densities)))


@cache
def _tabulate_ball_densities(n_axes: int) -> FloatArray:
    """Return the density, at each point of `_GRID`, of balls of many sizes: (n_grid, n_balls)."""
    scales = _GRID[4:-4:2]
    log_volumes = n_axes / 2 * np.log(np.pi * n_axes * scales)
    log_volumes += math.lgamma(1 + n_axes / (2 * _EDGE_POWER)) - math.lgamma(1 + n_axes / 2)
    return np.asarray(
        np.exp(-np.minimum((_GRID[:, None] / scales) ** _EDGE_POWER, 60) - log_volumes)
    )
