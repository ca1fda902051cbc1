"""Fitting of a projection and a classifier according to `FitOptions`."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from numpy.typing import ArrayLike

from radixel._base.deferred import Deferred
from radixel._base.errors import InputError, validate_choice, validate_positive_int
from radixel._base.types import FloatArray, IntArray
from radixel.matrix.base import Matrix
from radixel.methods.adaptive.axes import MAX_AXES
from radixel.methods.adaptive.fit import AdaptiveFitOptions, fit_adaptive
from radixel.methods.adaptive.kinds import draw_sample_with_feature_map
from radixel.methods.adaptive.sample import Sample
from radixel.methods.clusters import parse_cluster_counts
from radixel.methods.positional import fit_positional
from radixel.methods.stability import Stability
from radixel.model.features import FeatureMap
from radixel.model.interface import NO_OPTIONAL_OUTPUTS, OutputFlags, Prediction, ProjectedRows
from radixel.model.model import Model
from radixel.pipeline.clusterers import ClusteringFit, cluster_with_kmeans, cluster_with_mixture
from radixel.pipeline.levels import describe_levels
from radixel.pipeline.options import CLUSTERERS, METHODS, FitOptions
from radixel.table.batches import encode_batches, get_batch_names
from radixel.table.kinds import resolve_declared_kinds
from radixel.table.schema import Schema
from radixel.table.table import Table


class FitResult(NamedTuple):
    """A fitted model, with the intermediate results that diagnostics need."""

    model: Model
    prediction: Prediction  # for the training rows
    batch: IntArray | None = None  # (n_rows,), indices into `model.batch_names`
    batch_offsets: FloatArray | None = None  # (n_batches + 1, n_axes), subtracted from coordinates
    # The positional method sets `sample` and `feature_map` only in `fit_clustering`.
    sample: Sample | None = None
    feature_map: FeatureMap | None = None
    clustering: ClusteringFit | None = None
    weights: FloatArray | None = None  # (n_rows,)


def fit_compressor(
    table: Table,
    matrix: Matrix,
    options: FitOptions,
    batch: ArrayLike | None = None,
    weights: FloatArray | None = None,
) -> FitResult:
    """Fit a projection without a classifier.

    `matrix` holds all or some rows of `table`. `batch` and `weights` have one entry per matrix row.
    """
    return _fit_method(table, matrix, options, batch, None, weights, fit_clusters=False)


def fit_clustering(
    table: Table,
    matrix: Matrix,
    options: FitOptions,
    batch: ArrayLike | None = None,
    output_flags: OutputFlags = NO_OPTIONAL_OUTPUTS,
    weights: FloatArray | None = None,
) -> FitResult:
    """Fit a projection and a classifier.

    `matrix` holds all or some rows of `table`. `batch` and `weights` have one entry per matrix row.
    """
    clusterer = validate_choice("clusterer", options.clusterer, CLUSTERERS)
    cluster_counts = parse_cluster_counts(options.n_clusters, range(0))
    if clusterer == "kmeans" and len(cluster_counts) != 1:
        raise InputError(
            f"k-means needs a number for n_clusters, got {options.n_clusters!r}. "
            'Pass a single integer, or use clusterer="auto".'
        )
    fit = _fit_method(
        table, matrix, options, batch, output_flags, weights, fit_clusters=clusterer == "auto"
    )
    fit = fit._replace(weights=weights)
    if fit.clustering:
        return fit
    if fit.sample is None:
        sample, feature_map = draw_sample_with_feature_map(
            matrix, resolve_declared_kinds(options.kind, table), weights
        )
        fit = fit._replace(sample=sample, feature_map=feature_map)
    assert fit.sample is not None
    coordinates = fit.prediction.coordinates
    # The sample is drawn in proportion to the weights, so it is clustered without them.
    training_coordinates = coordinates if weights is None else coordinates[fit.sample.row_indices]
    if clusterer == "kmeans":
        clustering = cluster_with_kmeans(training_coordinates, cluster_counts[0])
    else:
        clustering = cluster_with_mixture(training_coordinates, options.n_clusters)
    labels, scores, level_labels = clustering.classifier.classify_rows(ProjectedRows(coordinates))
    return fit._replace(
        model=replace(fit.model, classifier=clustering.classifier),
        prediction=replace(fit.prediction, labels=labels, scores=scores, level_labels=level_labels),
        clustering=clustering,
    )


def _fit_method(
    table: Table,
    matrix: Matrix,
    options: FitOptions,
    batch: ArrayLike | None,
    output_flags: OutputFlags | None,
    weights: FloatArray | None,
    *,
    fit_clusters: bool,
) -> FitResult:
    """Fit the projection of `options.method`; `batch` and `weights` have shape (n_rows,).

    With `fit_clusters`, the adaptive method also fits its levels.
    """
    if weights is not None and not weights.any():
        raise InputError("Every included row has a weight of 0. Check the weights.")
    is_adaptive = validate_choice("method", options.method, METHODS) == "adaptive"
    if batch is not None and not is_adaptive:
        raise InputError(
            f'batch requires method="adaptive", got method="{options.method}". '
            "Omit batch or change the method."
        )
    schema = Schema.from_table(table)
    n_components = _parse_n_components(options.n_components, is_adaptive)
    declared_kinds = resolve_declared_kinds(options.kind, table)
    if not is_adaptive:
        model = Model(schema, fit_positional(matrix, n_components or min(2, table.shape[1])))
        return FitResult(model, model.predict(matrix))

    batch_names = get_batch_names(batch, matrix.shape[0])
    batch_codes = encode_batches(batch, batch_names, matrix.shape[0])
    cluster_counts = parse_cluster_counts(options.n_clusters, range(0)) or None
    adaptive_options = AdaptiveFitOptions(
        cluster_counts, n_components, fit_clusters, output_flags=output_flags, weights=weights
    )
    adaptive_fit, prediction = fit_adaptive(matrix, declared_kinds, batch_codes, adaptive_options)
    projection, fit_statistics, sample, classifier, search = adaptive_fit
    clustering = None
    if search is not None:
        clustering = describe_levels(adaptive_fit, prediction, cluster_counts, schema)
        level_stability = Deferred(partial(_collect_expected_aris, clustering.stabilities))
        fit_statistics = replace(fit_statistics, level_stability=level_stability)
    model = Model(schema, projection, classifier, batch_names, fit_statistics)
    return FitResult(
        model,
        prediction,
        batch_codes,
        projection.offsets,
        sample,
        projection.feature_map,
        clustering,
    )


def _collect_expected_aris(stabilities: tuple[Deferred[Stability], ...]) -> list[float]:
    return [stability.value.expected_ari for stability in stabilities]


def _parse_n_components(n_components: object, is_adaptive: bool) -> int | None:
    """Validate `n_components`, and return None for "auto"."""
    if isinstance(n_components, str) and n_components == "auto":
        return None
    component_count = validate_positive_int("n_components", n_components, ' or "auto"')
    if is_adaptive and component_count > MAX_AXES:
        raise InputError(
            f'n_components must be at most {MAX_AXES} with method="adaptive", '
            f"got {component_count}."
        )
    return component_count
