"""Fitting of the adaptive method.

One pass over the table summarises the rows, the model is fitted to a sample, and a second pass
predicts every row.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from radixel._base.blas import single_threaded_blas
from radixel._base.deferred import Deferred
from radixel._base.types import FloatArray, IntArray
from radixel.kernels.features import LOG1P
from radixel.matrix.base import Matrix
from radixel.methods.adaptive.axes import (
    DEFAULT_N_AXES,
    MAX_AXES,
    PrincipalAxes,
    fit_axes,
    remove_trend,
)
from radixel.methods.adaptive.batches import Batches
from radixel.methods.adaptive.classifier import fit_level_classifier, renumber_by_size
from radixel.methods.adaptive.embedding import Embedding, build_embedding
from radixel.methods.adaptive.features import build_sample_features
from radixel.methods.adaptive.kinds import fit_feature_map, measure_capped_fraction
from radixel.methods.adaptive.levels import LevelSearch
from radixel.methods.adaptive.linear_projection import fit_linear_projection
from radixel.methods.adaptive.rare import find_rare_rows
from radixel.methods.adaptive.sample import Sample, draw_sample, estimate_full_row_size
from radixel.methods.adaptive.summary import build_hierarchy
from radixel.methods.adaptive.tuning import TUNING, Tuning
from radixel.methods.adaptive.typicality import fit_typicality
from radixel.model.adaptive import AdaptiveProjection, compute_row_keys
from radixel.model.features import FeatureMap, compute_log_totals
from radixel.model.interface import NO_OPTIONAL_OUTPUTS, OutputFlags, Prediction
from radixel.model.levels import LevelClassifier
from radixel.model.model import FitStatistics
from radixel.table.kinds import NOMINAL

_MIN_REFIT_SAMPLE_ROWS = 3000
_MAX_CALIBRATION_AXES = 32  # axes whose noise variance calibrates the probabilities


class AdaptiveFit(NamedTuple):
    """The result of an adaptive fit. The optional fields are None without `fit_clusters`."""

    projection: AdaptiveProjection
    fit_statistics: FitStatistics
    sample: Sample
    classifier: LevelClassifier | None
    search: LevelSearch | None


class AdaptiveFitOptions(NamedTuple):
    """The validated options of an adaptive fit."""

    cluster_counts: list[int] | None = None  # the numbers of clusters to choose from; None for any
    n_components: int | None = None  # None for the number of signal axes
    fit_clusters: bool = True  # False fits only the projection
    tuning: Tuning = TUNING
    output_flags: OutputFlags | None = None  # for the prediction pass; None for a compressor
    weights: FloatArray | None = None  # (n_rows,)


def fit_adaptive(
    matrix: Matrix, declared_kinds: IntArray, batch: IntArray | None, options: AdaptiveFitOptions
) -> tuple[AdaptiveFit, Prediction]:
    """Fit and predict, and refit once if the prediction reveals groups that the sample missed.

    `declared_kinds` has shape (n_columns,). `batch` (n_rows,) holds batch codes from 0.
    """
    batch_codes = np.full(matrix.shape[0], -1) if batch is None else batch
    hashes = compute_row_keys(matrix.row_summary.hashes, batch_codes)
    summary = matrix.row_summary._replace(hashes=hashes)
    n_nominal = int(np.count_nonzero(declared_kinds == NOMINAL))
    min_clusters = min(options.cluster_counts or [1])

    @single_threaded_blas()
    def fit_sample(required_rows: IntArray | None, n_axes: int, n_rows: int) -> AdaptiveFit:
        sample = draw_sample(
            matrix, summary, n_nominal, min_clusters, required_rows, options.weights, n_rows
        )
        batches = Batches(batch_codes[sample.row_indices], n_batches=int(batch_codes.max()) + 1)
        feature_map = fit_feature_map(sample, declared_kinds)
        kinds = feature_map.kinds[feature_map.column_mask]
        features = build_sample_features(
            sample.matrix, feature_map.encoding, kinds, batches, sample.keys
        )
        axes = fit_axes(features, n_axes)
        has_many_axes = 2 * axes.n_signal_axes > DEFAULT_N_AXES
        if not n_rows and has_many_axes and axes.has_flat_spectrum(DEFAULT_N_AXES):
            # There are many groups, so the sample may have too few rows of each.
            n_rows = options.tuning.rows_per_axis * max(axes.rank, MAX_AXES // 2)
            if len(sample) < min(n_rows, matrix.shape[0]) / 1.25:
                return fit_sample(required_rows, axes.loadings.shape[1], n_rows)
        full_row_size = estimate_full_row_size(summary.n_missing, matrix.shape[1])
        return _fit_on_axes(sample, feature_map, axes, full_row_size, options)

    def predict_rows(fit: AdaptiveFit, *, leading_axes: bool = False) -> Prediction:
        flags = (options.output_flags or NO_OPTIONAL_OUTPUTS)._replace(leading_axes=leading_axes)
        return fit.projection.make_predictor(fit.classifier)(matrix, batch, flags)

    fit = fit_sample(None, max(DEFAULT_N_AXES, options.n_components or 0), 0)
    if fit.classifier is None or fit.search is None:
        return fit, predict_rows(fit)
    prediction = predict_rows(fit, leading_axes=matrix.shape[0] >= 2 * len(fit.sample))
    rare_rows: IntArray = np.empty(0, np.intp)
    if (leading_axes := prediction.leading_axes) is not None:
        # Rare groups are sought at the default level, so they do not depend on `cluster_counts`.
        default_level = fit.classifier.hierarchy.get_level_index(fit.search.default_count)
        labels = prediction.level_labels[:, default_level]
        rare_rows = find_rare_rows(matrix, fit.sample, leading_axes, labels, options.tuning)
        prediction = replace(prediction, leading_axes=None)
    if options.weights is not None:
        rare_rows = rare_rows[options.weights[rare_rows] > 0]
    if len(rare_rows) > options.tuning.n_neighbors:  # fewer rows cannot form a cluster
        # In a smaller sample, the rare rows weigh enough to get axes of their own.
        n_sample_rows = min(len(fit.sample), max(_MIN_REFIT_SAMPLE_ROWS, 6 * len(rare_rows)))
        refit = fit_sample(rare_rows, fit.search.embedding.axes.loadings.shape[1], n_sample_rows)
        if _count_rare_clusters(refit, rare_rows) > _count_rare_clusters(fit, rare_rows):
            fit, prediction = refit, predict_rows(refit)
    assert fit.classifier is not None
    classifier, prediction = renumber_by_size(fit.classifier, prediction, options.weights)
    return fit._replace(classifier=classifier), prediction


def _count_rare_clusters(fit: AdaptiveFit, rare_rows: IntArray) -> int:
    """Return the number of clusters of which `rare_rows` make up at least a third."""
    assert fit.search is not None
    labels, is_rare = fit.search.default_labels, np.isin(fit.sample.row_indices, rare_rows)
    return int(np.count_nonzero(3 * np.bincount(labels, is_rare) > np.bincount(labels)))


def _fit_on_axes(
    sample: Sample,
    feature_map: FeatureMap,
    axes: PrincipalAxes,
    full_row_size: float,
    options: AdaptiveFitOptions,
) -> AdaptiveFit:
    """Cluster the sample on its principal axes, and assemble the model."""
    encoding, features = feature_map.encoding, axes.weighted_features.features
    distinct = sample.distinct_indices
    sample_keys = sample.summary.hashes[distinct]
    first_copies = distinct[np.searchsorted(sample_keys, sample.summary.hashes)]
    log_totals = compute_log_totals(sample.summary, len(feature_map.kinds))
    is_log_scale = bool((encoding.transforms == LOG1P).all())
    is_capped = (
        is_log_scale and measure_capped_fraction(sample.matrix) > options.tuning.min_capped_fraction
    )
    embedding = build_embedding(
        axes,
        log_totals,
        first_copies,
        options.tuning,
        is_log_scale=is_log_scale,
        is_capped=is_capped,
    )
    search, total_axis = _search_profiles_or_totals(embedding, log_totals, options)
    n_components = options.n_components or max(2, min(axes.rank, axes.n_signal_axes))
    n_axes = max(n_components, axes.rank) if search else n_components
    coordinates = axes.coordinates[:, :n_axes]
    loadings = np.ascontiguousarray(axes.loadings[:, :n_axes])
    if total_axis.size:
        coordinates = np.column_stack([(log_totals - total_axis[0]) / total_axis[1], coordinates])

    classifier, evidence = None, {}
    if search is not None:
        levels, n_clusters = search.choose_levels(options.cluster_counts)
        partitions = search.get_partitions(levels)
        evidence = search.compute_support(levels)
        noise_variances = axes.estimate_within_variances(min(n_axes, _MAX_CALIBRATION_AXES))
        # Near the noise edge, signal inflates the estimate, which would understate probabilities.
        noise_variances[: axes.n_signal_axes] *= options.tuning.signal_noise_factor
        if total_axis.size:  # there is no noise model for the totals
            noise_variances = np.zeros(1)
        if features.is_compositional and search.default_count == 1:
            # A smooth trend in the totals is no cluster structure, so it counts as noise.
            leading = coordinates[:, : len(noise_variances)]
            noise_variances += leading.var(axis=0) - remove_trend(leading, log_totals).var(axis=0)
        hierarchy = build_hierarchy(search, partitions)
        classifier = fit_level_classifier(coordinates, noise_variances, hierarchy, partitions)
        classifier = replace(classifier, sample_labels=classifier.sample_labels[distinct])
        classifier = classifier.select_level(n_clusters)

    typicality = linear_projection = None
    if options.output_flags is not None:
        components, batches = coordinates[:, :n_components], features.batches
        labels = None if search is None else search.default_labels
        arguments = sample, encoding, labels, components, batches
        typicality = Deferred(
            partial(fit_typicality, *arguments, is_compositional=features.is_compositional)
        )
        if features.is_compositional and not total_axis.size and axes.rank:
            linear_projection = Deferred(
                partial(fit_linear_projection, sample, encoding, components, batches)
            )
    projection = AdaptiveProjection(
        feature_map=feature_map,
        scales=features.scales,
        means=features.means,
        weights=axes.weighted_features.weights,
        normalize_rows=features.is_compositional,
        loadings=loadings,
        offsets=features.batches.expand_to_all_batches(axes.weighted_features.centers.T @ loadings),
        total_axis=total_axis,
        n_components=n_components,
        sample_keys=sample_keys,
        sample_coordinates=coordinates[distinct, : None if search else n_components],
        full_row_size=full_row_size,
        typicality=typicality,
        linear_projection=linear_projection,
    )
    statistics = FitStatistics(len(sample), embedding.n_signal_axes, total_axis.size > 0, evidence)
    return AdaptiveFit(projection, statistics, sample, classifier, search)


def _search_profiles_or_totals(
    embedding: Embedding, log_totals: FloatArray, options: AdaptiveFitOptions
) -> tuple[LevelSearch | None, FloatArray]:
    """Return the levels, and the (centre, scale) of the log-total coordinate or an empty array.

    Normalising rows to a common total removes groups that differ only in their totals. The log
    total therefore becomes the first coordinate if the profiles have no other signal, or if the
    profiles give one cluster and the totals give more.
    """

    def search_levels(space: Embedding) -> LevelSearch | None:
        return LevelSearch(space, options.tuning) if options.fit_clusters else None

    features = embedding.axes.weighted_features.features
    if not features.is_compositional or len(features.batches.sizes) > 1 or np.ptp(log_totals) == 0:
        return search_levels(embedding), np.empty(0)
    by_profile = search_levels(embedding) if embedding.n_signal_axes else None
    if embedding.n_signal_axes and (by_profile is None or by_profile.default_count > 1):
        return by_profile, np.empty(0)
    # Three times the first axis's standard deviation, so as to dominate plots and other clusterers.
    scale = log_totals.std() / (3 * float(embedding.coordinates[:, 0].std()) or 1)
    # Add uniform jitter in (0, 1] to the totals, so integer steps do not look like density valleys.
    log_jitter = np.log1p(embedding.keys % 1024) - np.log(1024)
    jittered = np.logaddexp(log_totals, log_jitter)
    by_total = search_levels(embedding.use_totals((jittered - jittered.mean()) / scale))
    if by_profile is not None and by_total is not None and by_total.default_count == 1:
        return by_profile, np.empty(0)
    return by_total, np.array([log_totals.mean(), scale])
