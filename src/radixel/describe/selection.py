"""Criteria for choosing the number of clusters, evaluated at every level of a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy.special import entr

from radixel._base.blas import single_threaded_blas
from radixel._base.threads import map_in_parallel
from radixel._base.types import FloatArray, IntArray
from radixel.matrix.base import Matrix
from radixel.matrix.wrap import gather_in_memory
from radixel.methods.adaptive.batches import Batches
from radixel.methods.adaptive.features import build_sample_features
from radixel.methods.adaptive.labels import compute_squared_distances, relabel_consecutively
from radixel.methods.adaptive.multinomial import (
    MultinomialModel,
    compute_mixture_log_likelihood,
    extract_counts,
)
from radixel.methods.adaptive.sample import Sample
from radixel.methods.adaptive.tuning import TUNING
from radixel.model.adaptive import AdaptiveProjection, compute_row_keys
from radixel.model.features import FeatureMap
from radixel.model.interface import Prediction
from radixel.model.model import Model

# The sample is in pseudo-random order, so its first rows are a smaller sample.
_MAX_SCORED_ROWS = 2000  # for the silhouette and the entropy
_MIN_LIKELIHOOD_ROWS, _MAX_LIKELIHOOD_ROWS = 1000, 10_000
_MAX_LIKELIHOOD_NONZEROS = 2**21
_FEATURE_OVERHEAD = 16  # the cost of a feature's parameters, in nonzeros
_SCHEMA = pl.Schema(
    {
        "n_clusters": pl.Int64(),
        "log_likelihood": pl.Float64(),
        "silhouette": pl.Float64(),
        "entropy": pl.Float64(),
        "stability": pl.Float64(),
        "smallest_cluster": pl.Int64(),
        "kind": pl.String(),
        "support": pl.Float64(),
    }
)


@single_threaded_blas()
def build_selection_frame(
    model: Model,
    matrix: Matrix,
    batch: IntArray | None,
    prediction: Prediction,
    sample: Sample,
    feature_map: FeatureMap,
    stabilities: Sequence[float] | None,
) -> pl.DataFrame:
    """Return one row per level of `model`, as `diagnostics.compare_levels` describes.

    `batch` (n_rows,) and `prediction` cover the rows of `matrix`. `sample` is drawn from `matrix`,
    and `feature_map` is fitted to `sample`. `stabilities` has one entry per level. The values of
    `matrix` are not read if `model` was fitted to `sample`.
    """
    hierarchy = model.hierarchy
    sample_batch = np.full(len(sample), -1) if batch is None else batch[sample.row_indices]
    sample_labels = prediction.level_labels[sample.row_indices].T.astype(np.intp)
    counts = _build_counts(sample, feature_map, sample_batch)
    multinomial = MultinomialModel(counts, TUNING.prior_strength)
    scored = prediction.take_rows(sample.row_indices[:_MAX_SCORED_ROWS])
    distances = _compute_distances(scored.coordinates)
    level_scores = [scored.scores]
    if len(hierarchy.cluster_counts) > 1:
        level_scores = _score_levels(model, matrix, sample, sample_batch[:_MAX_SCORED_ROWS])
    support = {} if model.fit_statistics is None else model.fit_statistics.evidence

    def evaluate_level(level_index: int) -> tuple[Any, ...]:
        n_clusters, labels = hierarchy.cluster_counts[level_index], sample_labels[level_index]
        counted = relabel_consecutively(labels[: counts.shape[0]])
        return (
            n_clusters,
            compute_mixture_log_likelihood(multinomial.compute_log_likelihoods(counted), counted),
            _compute_silhouette(distances, labels[:_MAX_SCORED_ROWS]),
            _compute_entropy(replace(scored, scores=level_scores[level_index])),
            None if stabilities is None else stabilities[level_index],
            int(np.bincount(prediction.level_labels[:, level_index], minlength=n_clusters).min()),
            hierarchy.level_kinds[level_index],
            support.get(n_clusters),
        )

    rows = map_in_parallel(evaluate_level, range(len(hierarchy.cluster_counts)))
    frame = pl.DataFrame(rows, _SCHEMA, orient="row")
    # The multinomial model computes in float32, so further digits would be rounding error.
    return frame.with_columns(pl.col(pl.Float64).fill_nan(None).round(4))


def _build_counts(sample: Sample, feature_map: FeatureMap, batch: IntArray) -> Any:
    """Return a CSR array of non-negative features of the first rows of `sample`.

    `batch` has shape (n_sample,). To bound the cost, the rows are limited first. If that does not
    suffice, evenly spaced features are used, a choice that is independent of the clusters.
    """
    max_rows = _MAX_LIKELIHOOD_NONZEROS / max(1, sample.summary.n_nonzero.mean())
    max_rows = np.clip(max_rows, _MIN_LIKELIHOOD_ROWS, _MAX_LIKELIHOOD_ROWS)
    rows = slice(0, min(len(sample), int(max_rows)))
    features = build_sample_features(
        sample.matrix.take_rows(rows),
        feature_map.encoding,
        feature_map.kinds[feature_map.column_mask],
        Batches(batch[rows]),
        sample.keys[rows],
    )
    columns = np.flatnonzero(features.means > 0) if features.means.any() else np.zeros(1, np.intp)
    n_complements = rows.stop * np.count_nonzero(features.scales.upper_bounds)
    n_entries = features.n_nonzero + len(features.imputed_indices) + n_complements
    cost = n_entries + _FEATURE_OVERHEAD * len(columns)
    n_selected = min(len(columns), int(len(columns) * _MAX_LIKELIHOOD_NONZEROS / cost))
    return extract_counts(features, columns[np.arange(n_selected) * len(columns) // n_selected])


def _compute_distances(coordinates: FloatArray) -> FloatArray:
    """Return the (n_rows, n_rows) Euclidean distances between the rows of `coordinates`."""
    centered = coordinates - coordinates.mean(axis=0, dtype=np.float64)
    distances = compute_squared_distances(centered, centered)
    np.fill_diagonal(distances, 0)
    np.sqrt(distances.clip(0, out=distances), out=distances)
    return distances


def _compute_silhouette(distances: FloatArray, labels: IntArray) -> float | None:
    """Return the mean silhouette width of `labels` (n_rows,), or None if it is undefined.

    `distances` has shape (n_rows, n_rows). A row that is alone in its cluster has width 0.
    """
    labels = relabel_consecutively(labels)
    sizes = np.bincount(labels)
    if not 1 < len(sizes) < len(labels):
        return None
    is_member = labels[:, None] == np.arange(len(sizes))
    distance_sums = distances @ is_member.astype(float)
    within = distance_sums[is_member] / np.maximum(sizes[labels] - 1, 1)
    nearest = np.where(is_member, np.inf, distance_sums / sizes).min(axis=1)
    widths = (nearest - within) / np.maximum(np.maximum(nearest, within), 1e-300)
    return float((widths * (sizes[labels] > 1)).mean())


def _score_levels(
    model: Model, matrix: Matrix, sample: Sample, batch: IntArray
) -> list[FloatArray]:
    """Return each level's `Prediction.scores` for the first `len(batch)` rows of `sample`."""
    projection = model.projection
    assert isinstance(projection, AdaptiveProjection)
    row_indices = sample.row_indices[: len(batch)]
    summary = matrix.row_summary.take_rows(row_indices)
    if (projection.find_sample_indices(compute_row_keys(summary.hashes, batch)) >= 0).all():
        # The model looks training rows up by their hashes, so `sample.matrix` may lack columns.
        rows = sample.matrix.take_rows(slice(0, len(batch)))
    else:
        density = (summary.n_nonzero + summary.n_missing).mean() / matrix.shape[1]
        rows = gather_in_memory(matrix, row_indices, density)
    rows.row_summary = summary
    return [
        model.select_level(n_clusters).predict(rows, batch).scores
        for n_clusters in model.hierarchy.cluster_counts
    ]


def _compute_entropy(prediction: Prediction) -> float | None:
    """Return the mean entropy of the probabilities over log(n_clusters), or None if undefined."""
    n_clusters = prediction.scores.shape[1]
    if n_clusters < 2:
        return None
    return float(entr(prediction.probabilities).sum(axis=1).mean() / np.log(n_clusters))
