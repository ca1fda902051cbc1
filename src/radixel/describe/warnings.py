"""Warnings about results that may mislead, shared by the estimators, AnnData and the CLI."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from radixel._base.blas import single_threaded_blas
from radixel._base.errors import RadixelWarning
from radixel._base.types import FloatArray, IntArray
from radixel.describe.fit_diagnostics import FitDiagnostics
from radixel.describe.geometry import compute_separation
from radixel.methods.adaptive.labels import compute_centroids, get_member_indices
from radixel.model.hierarchy import SLICES, UNTESTED
from radixel.model.typicality import OUTLIER_THRESHOLD

_MAX_BATCH_VARIANCE_FRACTION = 0.2
_MIN_EFFECTIVE_SIZE_FRACTION = 0.15
_MIN_STABLE_ARI = 0.7
_MIN_STABLE_JACCARD = 0.6
# Unstable clusters that hold a smaller fraction of the rows show only in the per-cluster stability.
_MAX_UNSTABLE_ROW_FRACTION = 0.2
# For reference, the halves of a Gaussian have separation 2.7, and those of a uniform 3.46.
_MIN_SEPARATION = 3.5
_MIN_MEDIAN_TYPICALITY = 0.1
_MIN_ROWS_FOR_SHIFT_TEST = 20


@single_threaded_blas()
def collect_fit_warnings(diagnostics: FitDiagnostics, n_clusters: int) -> list[str]:
    """Return the warnings that apply to the level with `n_clusters` clusters."""
    messages = [
        *_iter_batch_warnings(diagnostics, n_clusters),
        *_iter_stability_warnings(diagnostics, n_clusters),
    ]
    if diagnostics.effective_size_fraction < _MIN_EFFECTIVE_SIZE_FRACTION:
        messages.append(
            "A few rows hold most of the weight: the effective sample size is "
            f"{diagnostics.effective_size_fraction:.1%} of the rows, so the fit may miss groups. "
            "Trim the weights."
        )
    if n_clusters > 1:
        messages += _iter_coverage_warnings(diagnostics, n_clusters)
        messages += _iter_separation_warnings(diagnostics, n_clusters)
        messages += _iter_genotype_warnings(diagnostics, n_clusters)
    return messages


def collect_prediction_warnings(typicality: FloatArray | None) -> list[str]:
    """Return a warning if `typicality`, shape (n_rows,), shows a distribution shift or outliers."""
    if typicality is None:
        return []
    if (
        len(typicality) >= _MIN_ROWS_FOR_SHIFT_TEST
        and (median := np.median(typicality)) < _MIN_MEDIAN_TYPICALITY
    ):
        return [
            f"The whole table is shifted from the training data (median typicality {median:.2g}, "
            "expected 0.5), possibly by a different protocol or population. Rows were assigned to "
            "the nearest clusters, which may fit poorly. Fit both tables together, with the source "
            "table as the batch."
        ]
    n_expected = OUTLIER_THRESHOLD * len(typicality)
    n_outliers = int((typicality < OUTLIER_THRESHOLD).sum())
    if n_outliers > 3 * n_expected + 2 * np.sqrt(n_expected):
        return [
            f"Rows unlike any in the training data (outliers): {n_outliers:,}. "
            "They were assigned to the nearest clusters."
        ]
    return []


def emit_warnings(messages: Iterable[str], stacklevel: int) -> None:
    """Issue each message as a `RadixelWarning`; `stacklevel` counts from the caller."""
    for message in messages:
        warnings.warn(message, RadixelWarning, stacklevel=stacklevel + 1)


def _iter_batch_warnings(diagnostics: FitDiagnostics, n_clusters: int) -> Iterator[str]:
    """Warn if batches differ in composition, since centring them then removes real differences."""
    if diagnostics.batch_variance_fraction is None or diagnostics.fit_statistics is None:
        return
    advice = "Real differences may have been removed too: compare with a fit without the batch."
    if n_clusters == 1 or diagnostics.fit_statistics.n_signal_axes == 0:
        yield (
            "No groups remain after batch correction. If each batch was one group, batch and group "
            f"are confounded. {advice}"
        )
    elif diagnostics.batch_variance_fraction > _MAX_BATCH_VARIANCE_FRACTION:
        yield (
            "Batch and clusters are confounded: the batches differ along the axes that separate "
            f"the clusters. {advice}"
        )


def _iter_stability_warnings(diagnostics: FitDiagnostics, n_clusters: int) -> Iterator[str]:
    """Warn if the number of clusters, the partition or individual clusters are unstable."""
    expected_ari, cluster_jaccard = diagnostics.estimate_stability(n_clusters)
    unstable_clusters = np.flatnonzero(cluster_jaccard < _MIN_STABLE_JACCARD)
    labels = diagnostics.get_labels(n_clusters)
    if diagnostics.stability_penalty > 1 - _MIN_STABLE_ARI:
        yield (
            "Unstable under resampling: the test for overlapping groups was borderline, so a small "
            "change in the rows could change the number of clusters. Compare the other levels."
        )
    elif expected_ari < _MIN_STABLE_ARI:
        yield (
            "Unstable under resampling: the expected adjusted Rand index (ARI) with a refit is "
            f"about {expected_ari:.2f}."
        )
    elif np.isin(labels, unstable_clusters).mean() > _MAX_UNSTABLE_ROW_FRACTION:
        yield f"Unstable under resampling: {_format_clusters(unstable_clusters)}."


def _iter_coverage_warnings(diagnostics: FitDiagnostics, n_clusters: int) -> Iterator[str]:
    """Warn if the clusters may be artefacts of the row totals or of missing values."""
    labels = diagnostics.get_labels(n_clusters)
    coordinates = diagnostics.coordinates
    if diagnostics.log_totals is not None and (
        variance_fraction := _measure_confounding(diagnostics.log_totals, coordinates, labels)
    ):
        yield (
            f"The clusters mostly follow the rows' totals ({variance_fraction:.0%} of the variance "
            "in log totals). Check that they do not just reflect sequencing depth, document length "
            "or sampling effort."
        )
    if variance_fraction := _measure_confounding(
        diagnostics.missing_fractions, coordinates, labels
    ):
        yield (
            f"The clusters mostly follow the fraction of missing values ({variance_fraction:.0%} "
            "of its variance). Check that they do not just reflect a batch or skipped questions."
        )
    if diagnostics.n_mostly_missing:
        yield (
            "Rows with under a third of the usual number of observed values: "
            f"{diagnostics.n_mostly_missing:,}. Their cluster assignments are unreliable."
        )


def _iter_separation_warnings(diagnostics: FitDiagnostics, n_clusters: int) -> Iterator[str]:
    """Warn if the data has no signal, or if clusters without a valley lie close together."""
    statistics, hierarchy = diagnostics.fit_statistics, diagnostics.hierarchy
    if statistics is not None and statistics.n_signal_axes == 0 and not statistics.uses_total_axis:
        yield "No axis of the data stands out from noise. These clusters may be arbitrary."
    if hierarchy.level_kinds[hierarchy.get_level_index(n_clusters)] in (SLICES, UNTESTED):
        labels = diagnostics.get_labels(n_clusters)
        separation = compute_separation(
            diagnostics.coordinates, get_member_indices(labels, n_clusters)
        )
        weak_clusters = np.flatnonzero(separation < _MIN_SEPARATION)
        if len(weak_clusters):
            yield (
                "Weakly separated, perhaps slices of a continuum: "
                f"{_format_clusters(weak_clusters)}."
            )


def _iter_genotype_warnings(diagnostics: FitDiagnostics, n_clusters: int) -> Iterator[str]:
    """Warn about clusters that reflect kinship or a single genomic region."""
    if not diagnostics.genotype_findings:
        return
    level_index = diagnostics.hierarchy.get_level_index(n_clusters)
    families, clusters_by_region = diagnostics.genotype_findings[level_index].value
    if families:
        yield f"Families of relatives rather than populations: {_format_clusters(families)}."
    for region, clusters in clusters_by_region.items():
        yield (
            f"Separated by the single region {region} (possibly an inversion) rather than by "
            f"ancestry: {_format_clusters(clusters)}."
        )


def _measure_confounding(covariate: FloatArray, coordinates: FloatArray, labels: IntArray) -> float:
    """Return the between-cluster fraction of the covariate's variance, or 0 if it is no confounder.

    Real groups often differ in a covariate such as depth, so a large fraction is not sufficient. A
    covariate that causes the clusters also shifts the rows within each cluster in the same
    direction, so the within-cluster regression must explain half of the between-cluster variance.

    `covariate` and `labels` have shape (n_rows,); `coordinates` has shape (n_rows, n_components).
    """
    centered = np.column_stack([covariate, coordinates])  # column 0 is the covariate
    centered -= centered.mean(axis=0)
    between = compute_centroids(centered, labels)[1][labels]
    between_fraction = between[:, 0] @ between[:, 0] / (centered[:, 0] @ centered[:, 0] + 1e-12)
    if between_fraction < 0.5:
        return 0.0
    within = centered - between
    slopes = within[:, 0] @ within[:, 1:] / (within[:, 0] @ within[:, 0] + 1e-12)
    residuals = between[:, 1:] - np.outer(between[:, 0], slopes)
    # If the covariate barely varies within clusters, the regression cannot rule out confounding.
    if between_fraction > 0.9 or (residuals**2).sum() < (between[:, 1:] ** 2).sum() / 2:
        return float(between_fraction)
    return 0.0


def _format_clusters(clusters: IntArray | list[int], max_items: int = 12) -> str:
    """Return text such as "cluster 2" or "clusters 0, 1 and 5 more"."""
    noun = "clusters" if len(clusters) > 1 else "cluster"
    suffix = f" and {len(clusters) - max_items} more" if len(clusters) > max_items else ""
    return f"{noun} {', '.join(map(str, clusters[:max_items]))}{suffix}"
