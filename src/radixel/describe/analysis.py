"""End-to-end analysis of one table: filter the rows, fit a model and describe its clusters."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from radixel._base.types import Array, FloatArray, IntArray
from radixel.describe.admixture import Admixture, estimate_admixture
from radixel.describe.crosstabs import CrossTable, MetadataColumn, build_cross_table
from radixel.describe.fit_diagnostics import FitDiagnostics, compute_fit_diagnostics
from radixel.describe.geometry import compute_separation, find_exemplars
from radixel.describe.levels import LevelProfiles
from radixel.describe.markers import Markers, find_markers
from radixel.describe.profiles import ClusterProfiles
from radixel.describe.selection import build_selection_frame
from radixel.describe.warnings import collect_fit_warnings
from radixel.methods.adaptive.labels import get_member_indices
from radixel.model.interface import ALL_OPTIONAL_OUTPUTS
from radixel.pipeline.fit import FitResult, fit_clustering
from radixel.pipeline.layout import ensure_layout
from radixel.pipeline.options import FitOptions, RowFilter
from radixel.pipeline.row_filter import compute_exclusion_codes, select_included_rows
from radixel.table.kinds import resolve_declared_kinds
from radixel.table.table import Table
from radixel.table.weights import resolve_weights

_N_EXEMPLARS = 8  # per cluster


@dataclass(frozen=True)
class Analysis:
    """A fitted clustering with all the statistics that the result files and the report need.

    Included rows are the rows of `table` whose exclusion code is 0.
    """

    table: Table
    options: FitOptions
    fit: FitResult
    exclusion_codes: IntArray  # (n_rows,): indices into `EXCLUSION_REASONS`
    kinds: IntArray  # (n_columns,): indices into `KINDS`
    markers: Markers
    level_profiles: LevelProfiles
    selection: pl.DataFrame  # the content of `selection.csv`
    weights: FloatArray | None  # (n_included_rows,)
    member_indices: list[IntArray]  # per cluster, indices into the included rows
    exemplar_indices: list[IntArray]  # per cluster, indices into the rows of `table`
    diagnostics: FitDiagnostics
    admixture: Admixture | None
    separation: FloatArray  # (n_clusters,)
    cross_tables: list[CrossTable]
    warnings: list[str]

    @property
    def profiles(self) -> ClusterProfiles:
        """The profiles of the fitted level."""
        return self.level_profiles.fitted


def analyze_table(
    table: Table,
    options: FitOptions,
    row_filter: RowFilter,
    label_columns: Mapping[str, Sequence[Any]],
    batch: tuple[str, Array] | None = None,
    missing_tokens: Collection[str] = (),
) -> Analysis:
    """Cluster the rows of `table` that pass `row_filter`, and describe the clusters.

    `label_columns` and `table.metadata` are cross-tabulated against the clusters, with the values
    in `missing_tokens` treated as missing. `batch` is a column name and an array of shape
    (n_rows,).
    """
    declared_kinds = resolve_declared_kinds(options.kind, table)
    all_weights = resolve_weights(table)
    with table.as_matrix() as full_matrix:
        if options.method == "positional":
            full_matrix.prefetch_statistics()
        exclusion_codes = compute_exclusion_codes(full_matrix, declared_kinds, row_filter)
        matrix = select_included_rows(full_matrix, exclusion_codes)
        included_rows = np.flatnonzero(exclusion_codes == 0)
        weights = None if all_weights is None else all_weights[included_rows]
        fit = fit_clustering(
            table, matrix, options, batch and batch[1][included_rows], ALL_OPTIONAL_OUTPUTS, weights
        )
        if fit.model.projection.has_optional_outputs:
            fit = fit._replace(model=ensure_layout(fit.model))
        model, prediction = fit.model, fit.prediction
        diagnostics = compute_fit_diagnostics(table, matrix, fit)
        assert fit.sample is not None
        assert fit.feature_map is not None
        level_profiles = LevelProfiles.from_fit(table, matrix, fit)
        stabilities = [stability.value.expected_ari for stability in diagnostics.stabilities]
        selection = build_selection_frame(
            model, matrix, fit.batch, prediction, fit.sample, fit.feature_map, stabilities
        )
    member_indices = get_member_indices(prediction.labels, model.n_clusters)
    fitted_names = {*(table.variables or ()), batch and batch[0]}
    # `label_columns` is unpacked twice, so that its names come first and its values win.
    metadata_columns = (
        MetadataColumn(name, values, name in label_columns, name in fitted_names)
        for name, values in {**label_columns, **table.metadata, **label_columns}.items()
        if name != table.weight
    )
    cross_tables = [
        build_cross_table(
            column, included_rows, prediction.labels, model.n_clusters, missing_tokens, weights
        )
        for column in metadata_columns
    ]
    return Analysis(
        table=table,
        options=options,
        fit=fit,
        exclusion_codes=exclusion_codes,
        kinds=fit.feature_map.kinds,
        markers=find_markers(level_profiles.fitted),
        level_profiles=level_profiles,
        selection=selection,
        weights=weights,
        member_indices=member_indices,
        exemplar_indices=[
            included_rows[find_exemplars(prediction.coordinates, rows, _N_EXEMPLARS)]
            for rows in member_indices
        ],
        diagnostics=diagnostics,
        admixture=estimate_admixture(model, prediction),
        separation=compute_separation(prediction.coordinates, member_indices),
        cross_tables=sorted(
            filter(None, cross_tables),
            key=lambda cross_table: (cross_table.name not in label_columns, -cross_table.cramers_v),
        ),
        warnings=collect_fit_warnings(diagnostics, model.n_clusters),
    )
