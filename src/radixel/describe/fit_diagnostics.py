"""Compact statistics of a fit, from which every level's stability and warnings are derived."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from radixel._base.blas import single_threaded_blas
from radixel._base.deferred import Deferred
from radixel._base.types import FloatArray, IntArray
from radixel.describe.genetics import GenotypeFindings, inspect_genotypes, is_genotype_data
from radixel.matrix.base import Matrix
from radixel.methods.adaptive.sample import is_mostly_missing
from radixel.methods.stability import Stability
from radixel.model.hierarchy import SEPARATE, SLICES, Hierarchy
from radixel.model.model import FitStatistics
from radixel.pipeline.fit import FitResult
from radixel.table.kinds import BINARY, COUNTS
from radixel.table.table import Table
from radixel.table.weights import compute_effective_sample_size

_MAX_DIAGNOSTIC_ROWS = 4000
_MIN_RELATIVE_SUPPORT = 0.95  # of an alternative level, as a fraction of the chosen level's


@dataclass(frozen=True)
class FitDiagnostics:
    """Statistics for assessing any level of a fit. They include no values of the input table."""

    hierarchy: Hierarchy
    fit_statistics: FitStatistics | None
    stabilities: tuple[Deferred[Stability], ...]  # one per level
    allowed_counts: list[int] | None  # the range of numbers of clusters that the user gave
    stability_penalty: float
    # The next four fields cover the first `_MAX_DIAGNOSTIC_ROWS` rows of the training sample.
    level_labels: IntArray
    coordinates: FloatArray
    log_totals: FloatArray | None  # None if the row totals do not measure sampling depth
    missing_fractions: FloatArray
    n_mostly_missing: int  # rows of the whole table
    effective_size_fraction: float  # effective sample size / number of rows with nonzero weight
    batch_variance_fraction: float | None  # on the leading axes, in excess of chance
    genotype_findings: tuple[Deferred[GenotypeFindings], ...]  # one per level, for genotypes

    def get_labels(self, n_clusters: int) -> IntArray:
        """Return the cluster of each row of `coordinates` at the level with `n_clusters`."""
        return self.level_labels[:, self.hierarchy.get_level_index(n_clusters)].astype(np.intp)

    def estimate_stability(self, n_clusters: int) -> Stability:
        """Estimate the stability of a level, discounted by `stability_penalty`."""
        stability = self.stabilities[self.hierarchy.get_level_index(n_clusters)].value
        return Stability(
            stability.expected_ari * (1 - self.stability_penalty),
            stability.cluster_jaccard * (1 - self.stability_penalty),
        )

    def find_alternative_levels(self, n_clusters: int) -> list[int]:
        """Return the other levels in the allowed range with nearly as much support, or more."""
        support = {} if self.fit_statistics is None else self.fit_statistics.evidence
        kind_by_level = dict(
            zip(self.hierarchy.cluster_counts, self.hierarchy.level_kinds, strict=True)
        )
        return [
            k
            for k, level_kind in kind_by_level.items()
            if k != n_clusters
            and (self.allowed_counts is None or k in self.allowed_counts)
            and support.get(k, 0) > _MIN_RELATIVE_SUPPORT * support.get(n_clusters, np.inf)
            and (kind_by_level[n_clusters], level_kind) != (SEPARATE, SLICES)
        ]


@single_threaded_blas()
def compute_fit_diagnostics(table: Table, matrix: Matrix, fit: FitResult) -> FitDiagnostics:
    """Compute the diagnostics of a clustering that was fitted to `matrix`, the rows of `table`."""
    model, sample, clustering = fit.model, fit.sample, fit.clustering
    assert sample is not None
    assert clustering is not None
    assert fit.feature_map is not None
    row_summary = sample.summary.take_rows(slice(_MAX_DIAGNOSTIC_ROWS))
    n_columns = matrix.shape[1]
    level_labels = fit.prediction.level_labels[sample.row_indices]
    log_totals = np.log1p(row_summary.totals)
    # Totals of category codes or genotypes do not measure sampling depth, and neither do totals
    # that vary by only a few percent.
    totals_measure_depth = (
        np.isin(fit.feature_map.kinds, (COUNTS, BINARY)).all() and log_totals.std() > 0.05
    )
    effective_size_fraction = 1.0
    if fit.weights is not None:
        n_weighted_rows = int(np.count_nonzero(fit.weights))
        effective_size_fraction = compute_effective_sample_size(fit.weights) / n_weighted_rows
    genotype_findings: tuple[Deferred[GenotypeFindings], ...] = ()
    if is_genotype_data(sample, fit.feature_map):
        locus_names = table.annotations.get("position") or table.variables
        genotype_findings = tuple(
            Deferred(partial(inspect_genotypes, sample, locus_names, labels.astype(np.intp)))
            for labels in level_labels.T
        )
    return FitDiagnostics(
        hierarchy=model.hierarchy,
        fit_statistics=model.fit_statistics,
        stabilities=clustering.stabilities,
        allowed_counts=clustering.allowed_counts,
        stability_penalty=clustering.stability_penalty,
        level_labels=level_labels[:_MAX_DIAGNOSTIC_ROWS],
        coordinates=fit.prediction.coordinates[sample.row_indices[:_MAX_DIAGNOSTIC_ROWS]],
        log_totals=log_totals if totals_measure_depth else None,
        missing_fractions=row_summary.n_missing / n_columns,
        n_mostly_missing=int(is_mostly_missing(matrix.row_summary.n_missing, n_columns).sum()),
        effective_size_fraction=effective_size_fraction,
        batch_variance_fraction=_compute_batch_variance_fraction(fit),
        genotype_findings=genotype_findings,
    )


def _compute_batch_variance_fraction(fit: FitResult) -> float | None:
    """Return the ratio of between- to within-batch variance on the leading axes, minus chance.

    A technical batch effect lies in other directions than the clusters. A difference in cluster
    composition shifts a batch along the axes that separate the clusters, so a large ratio indicates
    confounding. Return None unless the fit corrected for at least two batches.
    """
    model, batch_codes, batch_offsets = fit.model, fit.batch, fit.batch_offsets
    if (
        batch_codes is None
        or batch_offsets is None
        or model.fit_statistics is None
        or len(model.batch_names) == 1
    ):
        return None
    n_axes = min(
        model.fit_statistics.n_signal_axes, model.n_clusters - 1, model.projection.n_components
    )
    leading_axes = slice(max(1, n_axes))
    between_variance = batch_offsets[batch_codes][:, leading_axes].var(axis=0).sum()
    within_variance = fit.prediction.coordinates[:, leading_axes].var(axis=0).sum()
    chance_ratio = 3 * len(model.batch_names) / len(batch_codes)
    return float(between_variance / max(float(within_variance), 1e-300) - chance_ratio)
