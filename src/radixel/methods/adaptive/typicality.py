"""Fitting of the typicality scorer, calibrated on the sample and on thinned copies of its rows."""

from collections.abc import Sequence

import numpy as np

from radixel._base.blas import single_threaded_blas
from radixel._base.threads import make_chunk_slices
from radixel._base.types import FloatArray, IntArray
from radixel.matrix.records import Encoding, RowSummary
from radixel.matrix.thinning import mask_random_cells, thin_counts
from radixel.methods.adaptive.batches import Batches
from radixel.methods.adaptive.labels import (
    compute_squared_distances,
    get_member_indices,
    relabel_consecutively,
)
from radixel.methods.adaptive.partitions import fit_normalizer
from radixel.methods.adaptive.profiles import DistanceFit, MultinomialFit
from radixel.methods.adaptive.sample import Sample
from radixel.methods.kmeans import fit_kmeans
from radixel.methods.points import WeightedPoints
from radixel.model.divergence import Divergences
from radixel.model.features import include_dropped_features
from radixel.model.typicality import (
    MAX_REFERENCE_ROWS,
    DivergenceCalibration,
    NeighborDistanceScorer,
    TypicalityScorer,
)

# The nearest cluster of an outlier is often the most dispersed one, so a cluster's offset uses
# only this fraction of the cluster's median divergence.
_CLUSTER_OFFSET_WEIGHT = 0.4
_LOG_THINNING_FACTORS = 0.4, 1.0, 2.0, 3.5  # relative to the sample's low-coverage rows
_TARGET_THINNED_CELLS = 2**18
_MIN_THINNED_ROWS = 20
_MAX_THINNED_ROWS = 400
_MIN_LOG_DISTANCE_SPREAD = 0.1
_ROWS_PER_BIN = 100
_MAX_COVERAGE_BINS = 8


@single_threaded_blas()
def fit_typicality(
    sample: Sample,
    encoding: Encoding,
    labels: IntArray | None,
    coordinates: FloatArray,
    batches: Batches,
    *,
    is_compositional: bool,
) -> TypicalityScorer:
    """Fit the divergence, its calibration and the nearest-neighbour score.

    `labels` (n_sample,) holds the clusters of the default level. If it is None, because no tree was
    fitted, k-means on `coordinates` (n_sample, n_components) supplies the clusters.
    """
    if labels is None:
        points = WeightedPoints.from_distinct_rows(coordinates)
        n_clusters = min(coordinates.shape[1] + 1, -(-len(points) // 10))
        labels = relabel_consecutively(fit_kmeans(points, n_clusters).predict(coordinates))
    matrix = sample.matrix
    encoding = include_dropped_features(encoding)
    profile_fit = (
        MultinomialFit(matrix, encoding, labels, len(sample.column_mask))
        if is_compositional
        else DistanceFit(matrix, encoding, labels)
    )
    divergences = profile_fit.compute_sample_divergences(sample.summary)
    batch = batches.labels[batches.codes]
    calibration = _fit_calibration(divergences, batches)
    z_scores, _ = calibration.compute_z_scores(divergences, batch)
    _, log_coverage = calibration.compute_residuals(divergences, batch)

    # New rows can have lower depth or more missing cells than any sample row, so thinned copies of
    # the first rows supply additional knots at lower coverage.
    row_budget = _TARGET_THINNED_CELLS * len(z_scores) / (matrix.values.size + 1)
    n_thinned = int(np.clip(row_budget, _MIN_THINNED_ROWS, _MAX_THINNED_ROWS))
    subset = slice(0, min(n_thinned, len(z_scores)))
    subset_matrix = matrix.take_rows(subset)
    subset_median, subset_spread = _compute_median_and_spread(z_scores[subset])
    low_log_coverage = min(calibration.knots[0], np.quantile(log_coverage, 0.1))
    thin_rows = thin_counts if is_compositional else mask_random_cells
    # Each row of these tables is (knot, median, spread).
    knot_tables = [np.array([calibration.knots, calibration.medians, calibration.spreads]).T]
    for log_factor in _LOG_THINNING_FACTORS:
        knot = low_log_coverage - log_factor
        keep_probabilities = np.exp(np.minimum(knot - log_coverage[subset], 0))
        thinned = thin_rows(subset_matrix, keep_probabilities)
        thinned_summary = _extrapolate_thinned_summary(
            sample.summary.take_rows(subset), subset_matrix.row_summary, thinned.row_summary
        )
        residuals, _ = calibration.compute_residuals(
            profile_fit.compute_leave_one_out_divergences(thinned, thinned_summary), batch[subset]
        )
        median, spread = _compute_median_and_spread(residuals)
        # The subset may be unrepresentative, so correct by its z-scores before thinning. The
        # spread must not decrease as coverage falls.
        spread = max(spread / max(subset_spread, 0.75), knot_tables[0][0, 2])
        knot_tables.insert(0, np.array([[knot, median - subset_median * spread, spread]]))
    knots, medians, spreads = np.vstack(knot_tables).T.copy()
    calibration = calibration._replace(knots=knots, medians=medians, spreads=spreads)

    z_scores, log_coverage = calibration.compute_z_scores(divergences, batch)
    z_scores = z_scores[sample.distinct_indices]
    log_coverage = log_coverage[sample.distinct_indices]
    neighbor_scorer, squared_distances = _fit_neighbor_scorer(
        coordinates[sample.distinct_indices], z_scores, log_coverage
    )
    sample_z_scores = neighbor_scorer.combine_z_scores(z_scores, squared_distances, log_coverage)
    return TypicalityScorer(profile_fit.divergence, calibration, neighbor_scorer, sample_z_scores)


def _fit_neighbor_scorer(
    coordinates: FloatArray, divergence_z: FloatArray, log_coverage: FloatArray
) -> tuple[NeighborDistanceScorer, FloatArray]:
    """Return the scorer, and each row's squared distance to the nearest other reference row.

    `coordinates` (n_rows, n_components) must hold distinct rows in random order. The other arrays
    have shape (n_rows,).
    """
    normalizer = fit_normalizer(coordinates)
    reference_rows = normalizer(coordinates[:MAX_REFERENCE_ROWS])
    min_log_coverage = float(np.quantile(log_coverage, 0.3))
    scorer = NeighborDistanceScorer(normalizer, reference_rows, np.empty(0), min_log_coverage)
    nearest_squared_distances = scorer.compute_squared_distances(coordinates)
    # Exclude self-matches: 4 is the largest squared distance between unit vectors.
    pairwise = compute_squared_distances(reference_rows, reference_rows) + 4 * np.eye(
        len(reference_rows)
    )
    nearest_squared_distances[:MAX_REFERENCE_ROWS] = pairwise.min(axis=1).clip(0)
    log_distances = scorer.compute_log_distances(nearest_squared_distances, log_coverage)
    median, spread = _compute_median_and_spread(log_distances)
    spread = max(spread, _MIN_LOG_DISTANCE_SPREAD)
    joint_median, joint_spread = _compute_median_and_spread(
        np.logaddexp(divergence_z, (log_distances - median) / spread)
    )
    medians_and_spreads = np.array([[median, spread], [joint_median, max(joint_spread, 0.5)]])
    return scorer._replace(medians_and_spreads=medians_and_spreads), nearest_squared_distances


def _fit_calibration(divergences: Divergences, batches: Batches) -> DivergenceCalibration:
    """Fit cluster offsets, batch offsets and a coverage trend to the unthinned sample."""
    nearest = divergences.values.argmin(axis=1)
    min_divergences = divergences.values.min(axis=1)
    cluster_rows = get_member_indices(nearest, divergences.values.shape[1])
    median_log_coverage = _compute_group_medians(divergences.log_coverage, cluster_rows)
    log_coverage = divergences.log_coverage - median_log_coverage[nearest]
    median_divergences = _compute_group_medians(min_divergences, cluster_rows)
    # Coverage explains part of the differences between clusters. That part stays in the offsets in
    # full, so that no row is atypical merely because of its coverage.
    deviations = min_divergences - median_divergences[nearest]
    slope = float(
        log_coverage @ deviations / (log_coverage @ log_coverage + 1e-2 * len(log_coverage))
    )
    offsets = (
        _CLUSTER_OFFSET_WEIGHT * median_divergences
        + (1 - _CLUSTER_OFFSET_WEIGHT) * slope * median_log_coverage
    )
    residuals = min_divergences - offsets[nearest]
    batch_rows = get_member_indices(batches.codes, len(batches.sizes))
    batch_offsets = _compute_group_medians(residuals - slope * log_coverage, batch_rows)
    residuals -= batch_offsets[batches.codes]

    order = np.argsort(log_coverage, kind="stable")
    bin_size = max(_ROWS_PER_BIN, -(-len(order) // _MAX_COVERAGE_BINS))
    bins = [order[chunk] for chunk in make_chunk_slices(len(order), bin_size)]
    # Merge the bins that have the same median coverage.
    bin_knots, knot_indices = np.unique(
        _compute_group_medians(log_coverage, bins), return_inverse=True
    )
    bins = [
        np.concatenate([bins[i] for i in bin_indices])
        for bin_indices in get_member_indices(knot_indices, len(bin_knots))
    ]
    detrended = residuals - slope * log_coverage
    bin_medians, bin_spreads = np.array(
        [_compute_median_and_spread(detrended[rows]) for rows in bins]
    ).T
    bin_spreads = (bin_spreads + _compute_median_and_spread(detrended)[1]) / 2
    # Two more knots extend the linear trend to the ends of the sample's coverage range.
    knots = np.unique(np.r_[bin_knots, np.quantile(log_coverage, (0.02, 0.99))])
    return DivergenceCalibration(
        offsets=offsets,
        median_log_coverage=median_log_coverage,
        batch_offsets=batches.expand_to_all_batches(batch_offsets[:, None])[:, 0],
        knots=knots,
        medians=np.interp(knots, bin_knots, bin_medians) + slope * knots,
        spreads=np.interp(knots, bin_knots, bin_spreads),
    )


def _compute_group_medians(values: FloatArray, groups: Sequence[IntArray]) -> FloatArray:
    """Return the median of 1-D `values` in each index group, or overall for an empty group."""
    return np.array([np.median(values[rows] if len(rows) else values) for rows in groups])


def _compute_median_and_spread(values: FloatArray) -> tuple[float, float]:
    """Return the median of 1-D `values` and a robust standard deviation from the upper tail.

    The 90th percentile of a Gaussian is 1.28 standard deviations above its median.
    """
    median, last_decile = np.quantile(values, (0.5, 0.9))
    return float(median), max(float(last_decile - median) / 1.28, float(values.std()) / 2, 1e-3)


def _extrapolate_thinned_summary(
    full_summary: RowSummary, unthinned: RowSummary, thinned: RowSummary
) -> RowSummary:
    """Scale `full_summary` by `thinned / unthinned`, which cover only the sample's columns."""
    totals = full_summary.totals / np.maximum(unthinned.totals, 1) * thinned.totals
    n_nonzero = full_summary.n_nonzero * thinned.n_nonzero // np.maximum(unthinned.n_nonzero, 1)
    return full_summary._replace(totals=totals.astype(np.int64), n_nonzero=n_nonzero)
