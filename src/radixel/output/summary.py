"""The JSON-serialisable summary of an analysis, for `summary.json`, the report and the terminal."""

import math
from typing import Any

import numpy as np

from radixel._base import __version__
from radixel.describe.analysis import Analysis
from radixel.describe.crosstabs import CrossTable
from radixel.describe.levels import find_parents
from radixel.describe.markers import format_marker_name
from radixel.model.hierarchy import UNTESTED, Hierarchy
from radixel.pipeline.row_filter import count_exclusion_reasons
from radixel.table.kinds import format_kinds
from radixel.table.weights import compute_effective_sample_size


def build_summary(
    analysis: Analysis, input_name: str, command: str, notes: list[str]
) -> dict[str, Any]:
    """Return the content of `summary.json`, which `docs/formats.md` describes."""
    table = analysis.table
    model = analysis.fit.model
    max_probabilities = analysis.fit.prediction.max_probabilities
    admixture = analysis.admixture
    stability = analysis.diagnostics.estimate_stability(model.n_clusters)
    weights = analysis.weights
    cluster_weights = np.bincount(analysis.fit.prediction.labels, weights, model.n_clusters)
    clusters: list[dict[str, Any]] = [
        {
            "cluster": k,
            "size": len(rows),
            "mean_probability": None
            if max_probabilities is None or not len(rows)
            else _to_json_float(float(max_probabilities[rows].mean())),
            "stability": _to_json_float(stability.cluster_jaccard[k]),
            "separation": _to_json_float(analysis.separation[k]),
            "typical": [
                str(row + 1 if table.ids is None else table.ids[row])
                for row in analysis.exemplar_indices[k]
            ],
            "markers": [],
            "blends": admixture and int(admixture.admixed_counts[k]),
            "share": _to_json_float(cluster_weights[k] / cluster_weights.sum()),
        }
        for k, rows in enumerate(analysis.member_indices)
    ]
    for marker in analysis.markers.top:
        if marker.rank <= 5:
            marker_summary = {
                "name": format_marker_name(marker),
                "annotation": marker.annotation,
                "description": marker.description,
            }
            clusters[marker.cluster]["markers"].append(marker_summary)
    cluster_sizes = list(map(len, analysis.member_indices))
    return {
        "radixel": __version__,
        "input": input_name,
        "command": command,
        "n_observations": table.shape[0],
        "n_variables": table.shape[1],
        "kind": format_kinds(analysis.kinds),
        "method": analysis.options.method,
        "mixture_model": analysis.fit.clustering and analysis.fit.clustering.covariance_model,
        "n_components": model.projection.n_components,
        "n_clusters": model.n_clusters,
        "rows_left_out": count_exclusion_reasons(analysis.exclusion_codes),
        "notes": notes,
        "warnings": analysis.warnings,
        "evidence": _summarize_evidence(analysis),
        "clusters": clusters,
        "levels": _summarize_levels(analysis),
        "splits": _summarize_splits(model.hierarchy),
        "cross_tables": list(map(_summarize_cross_table, analysis.cross_tables)),
        "stability": _to_json_float(stability.expected_ari),
        "nearly_as_good": analysis.diagnostics.find_alternative_levels(model.n_clusters),
        "blends": admixture.format_messages(cluster_sizes) if admixture else [],
        "effective_rows": None
        if weights is None
        else round(compute_effective_sample_size(weights), 1),
    }


def _summarize_cross_table(cross_table: CrossTable) -> dict[str, Any]:
    """Return the counts and association statistics. Percentages exclude missing values."""
    counts = cross_table.counts[:, :-1]
    return {
        "name": cross_table.name,
        "ari": _to_json_float(cross_table.ari),
        "levels": cross_table.categories,
        "counts": counts.round(1).tolist(),
        "not_given": cross_table.counts[:, -1].round(1).tolist(),
        "percent": (100 * counts / counts.sum(axis=1, keepdims=True).clip(1e-9)).round(1).tolist(),
        "strength": _to_json_float(cross_table.cramers_v),
        "p_value": _to_json_float(cross_table.p_value),
    }


def _summarize_evidence(analysis: Analysis) -> dict[str, Any]:
    """Return the reason for the selected number of clusters, and the score of each candidate."""
    fit_statistics = analysis.fit.model.fit_statistics
    clustering = analysis.fit.clustering
    assert clustering is not None
    return {
        "text": clustering.selection_reason,
        "axes_above_noise": fit_statistics and fit_statistics.n_signal_axes,
        "measure": clustering.evidence_metric,
        "by_n_clusters": {
            str(k): _to_json_float(score) for k, score in clustering.evidence.items()
        },
    }


def _summarize_levels(analysis: Analysis) -> list[dict[str, Any]]:
    """Return one record per level, from the coarsest to the finest."""
    hierarchy = analysis.fit.model.hierarchy
    level_labels = analysis.fit.prediction.level_labels
    records = []
    for level, k in enumerate(hierarchy.cluster_counts):
        labels = level_labels[:, level].astype(np.intp)
        sizes = np.bincount(labels, minlength=k)
        totals = sizes if analysis.weights is None else np.bincount(labels, analysis.weights, k)
        parents = find_parents(labels, level_labels[:, level - 1], k).tolist() if level else None
        records.append(
            {
                "n_clusters": k,
                "kind": hierarchy.level_kinds[level],
                "sizes": sizes.tolist(),
                "parents": parents,
                "shares": (totals / totals.sum()).round(4).tolist(),
                "stability": analysis.selection["stability"][level],
            }
        )
    return records


def _summarize_splits(hierarchy: Hierarchy) -> list[dict[str, Any]]:
    """Return one record per split, root first. Each side of a split is a sorted list of leaves."""
    if hierarchy.level_kinds == (UNTESTED,):
        return []
    splits = zip(
        hierarchy.get_split_leaves(),
        hierarchy.has_valley.tolist(),
        hierarchy.valley_ratios,
        strict=True,
    )
    return [
        {
            "sides": [sorted(side) for side in sides],
            "gap": has_valley,
            "valley": _to_json_float(valley_ratio),
        }
        for sides, has_valley, valley_ratio in splits
    ][::-1]


def _to_json_float(value: float) -> float | None:
    """Round to four decimals. NaN and infinity, which JSON cannot represent, become None."""
    return round(float(value), 4) if math.isfinite(value) else None
