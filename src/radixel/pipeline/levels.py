"""The reason for the level that an adaptive fit selected, and the stability of every level."""

import math
from functools import partial

import numpy as np

from radixel._base.deferred import Deferred
from radixel._base.text import format_list
from radixel._base.types import IntArray
from radixel.methods.adaptive.fit import AdaptiveFit
from radixel.methods.adaptive.levels import LevelSearch
from radixel.methods.adaptive.summary import explain_default
from radixel.methods.agreement import compute_adjusted_rand_index, count_label_pairs
from radixel.methods.clusters import USER_SPECIFIED_REASON
from radixel.methods.stability import Stability, measure_stability
from radixel.model.interface import Prediction
from radixel.pipeline.clusterers import ClusteringFit
from radixel.table.schema import Schema

_N_GRADIENT_COLUMNS = 3
_MAX_UNMENTIONED_RISK = 0.1


def describe_levels(
    fit: AdaptiveFit, prediction: Prediction, cluster_counts: list[int] | None, schema: Schema
) -> ClusteringFit:
    """Explain a fit with clusters; `cluster_counts` holds the numbers that the user allowed."""
    search, classifier = fit.search, fit.classifier
    assert search is not None
    assert classifier is not None
    stability_penalty = 0.0
    if cluster_counts is not None and len(cluster_counts) == 1:
        reason = USER_SPECIFIED_REASON
    elif classifier.n_clusters == search.default_count:
        reason = explain_default(search) + _describe_gradient(fit, search, schema)
        stability_penalty = _estimate_test_risk(search)
        if stability_penalty > _MAX_UNMENTIONED_RISK:
            reason += " The test for overlapping groups was borderline."
    else:
        criterion = "largest eigengap"
        if search.default_count < max(cluster_counts or [0]):
            criterion = "highest mean adjusted Rand index with the candidate partitions"
        reason = (
            f"Without the range, the number of clusters would be {search.default_count}. "
            f"Within it, this level has the {criterion}."
        )
    sample_labels = prediction.level_labels[fit.sample.row_indices].T
    stabilities = tuple(
        Deferred(partial(_measure_level_stability, search, labels, n_clusters))
        for labels, n_clusters in zip(
            sample_labels, classifier.hierarchy.cluster_counts, strict=True
        )
    )
    return ClusteringFit(
        classifier,
        stabilities,
        reason,
        fit.fit_statistics.evidence,
        "mean ARI with the candidate partitions",
        stability_penalty=stability_penalty,
        allowed_counts=cluster_counts if cluster_counts and len(cluster_counts) > 1 else None,
    )


def _measure_level_stability(search: LevelSearch, labels: IntArray, n_clusters: int) -> Stability:
    return measure_stability(labels, n_clusters, search.refit_level(n_clusters))


def _estimate_test_risk(search: LevelSearch) -> float:
    """Return the chance that a refit reverses the test for unimodality, times the ARI then lost."""
    probability = math.erfc(abs(search.mixture_evidence.excess) / math.sqrt(2)) / 2
    if probability < 1e-3:
        return 0.0
    table = count_label_pairs(search.groups, search.overlapping_labels)
    return probability * min(1, 1 - compute_adjusted_rand_index(table))


def _describe_gradient(fit: AdaptiveFit, search: LevelSearch, schema: Schema) -> str:
    """Name the columns with the largest loadings on the first axis, if the rows are a continuum."""
    embedding = search.embedding
    if search.default_count > 1 or embedding.n_signal_axes == 0 or embedding.is_total_based:
        return ""
    source_columns = embedding.axes.weighted_features.features.source_columns
    squared_loadings = np.bincount(source_columns, embedding.axes.loadings[:, 0] ** 2)
    top = np.argsort(-squared_loadings, kind="stable")[:_N_GRADIENT_COLUMNS]
    columns = np.flatnonzero(fit.projection.feature_map.column_mask)[top].tolist()
    names = [j + 1 if schema.variables is None else schema.variables[j] for j in columns]
    return f" The rows vary smoothly, mainly along the variables {format_list(names)}."
