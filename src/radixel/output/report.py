"""The report: one self-contained HTML file that works offline.

The data is embedded as JSON, and the scripts in `page/` render it. The scripts insert strings only
as text nodes, so that input data is never parsed as HTML.
"""

import json
from collections import defaultdict
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from radixel._base.threads import map_in_parallel
from radixel._base.types import Array, FloatArray, IntArray
from radixel.describe.analysis import Analysis
from radixel.describe.levels import find_parents
from radixel.describe.markers import build_marker, format_marker_name
from radixel.describe.profiles import ClusterProfiles, select_top_taxa
from radixel.output.row_sampling import sample_stacked_bar_rows
from radixel.output.scatter_data import build_scatter_data
from radixel.table.kinds import COUNTS

_SCRIPT_NAMES = "dom", "colors", "state", "scatter", "charts", "sections"  # in dependency order
_MAX_ADMIXTURE_BARS = 1000
_MAX_DOT_PLOT_MARKERS = 40
_MAX_BREAKDOWN_CELLS = 500_000  # limit on n_categories * the number of clusters of all levels


class _CategoricalVariable(NamedTuple):
    """A fitted variable whose categories the report counts by cluster."""

    column_index: int
    feature_offsets: IntArray  # of the observed categories, from the first feature of the column
    name: str
    categories: list[str | None]
    is_ordinal: bool


def render_report_html(analysis: Analysis, summary: dict[str, Any]) -> str:
    """Return the HTML of the report. `summary` is the result of `build_summary`."""
    curves = analysis.markers.curves
    hierarchy = analysis.fit.model.hierarchy
    taxon_names, taxon_indices = _select_taxa(analysis.profiles)
    variables = _list_categorical_variables(analysis.profiles)
    report_data = {
        "summary": summary,
        "selection": analysis.selection.to_dicts(),
        "scatter": build_scatter_data(analysis),
        "levels": map_in_parallel(
            lambda level_index: _build_level_data(analysis, level_index, taxon_indices, variables),
            range(len(hierarchy.cluster_counts)),
        ),
        "leafOrder": [
            leaf for sides in hierarchy.get_split_leaves()[-1:] for side in sides for leaf in side
        ],
        "taxonNames": taxon_names,
        # The metadata columns come first, so they have the indices of summary["cross_tables"].
        "breakdowns": [
            *(
                {"name": table.name, "categories": table.categories}
                for table in analysis.cross_tables
            ),
            *(
                {"name": name, "categories": categories, "isOrdinal": is_ordinal}
                for _, _, name, categories, is_ordinal in variables
            ),
        ],
        "admixtureBars": analysis.admixture
        and _build_admixture_bars(analysis.admixture.proportions, analysis.member_indices),
        "curves": curves
        and {
            "positions": curves.positions.tolist(),
            "means": curves.means[:50].round(4).tolist(),
            "unit": curves.unit,
        },
    }
    report_json = json.dumps(report_data, separators=(",", ":"), ensure_ascii=False)
    # Escaping "<" prevents a string in the data from closing the enclosing script element.
    escaped_json = report_json.replace("<", "\\u003c")
    html = _read_asset("page.html").replace("/*STYLE*/", _read_asset("page.css"))
    return html.replace("/*SCRIPT*/", bundle_scripts()).replace("/*DATA*/", escaped_json)


def bundle_scripts() -> str:
    """Concatenate the JavaScript files into one strict-mode script."""
    return "\n".join(['"use strict";', *(_read_asset(f"{name}.js") for name in _SCRIPT_NAMES)])


def _read_asset(file_name: str) -> str:
    return files(__package__).joinpath("page", file_name).read_text("utf-8")


def _build_level_data(
    analysis: Analysis,
    level_index: int,
    taxon_indices: IntArray | None,
    variables: list[_CategoricalVariable],
) -> dict[str, Any]:
    """Return the data of one level. `taxon_indices` is the second result of `_select_taxa`.

    "breakdownCounts" holds an array (n_clusters, n_categories + 1) per breakdown, whose last column
    counts missing values. A statistic is None if the profiles of the level lack columns for it.
    """
    profiles = analysis.level_profiles.compute_profiles(level_index)
    n_clusters = profiles.model.n_clusters
    level_labels = analysis.fit.prediction.level_labels
    labels = level_labels[:, level_index].astype(np.intp)
    n_leaves = profiles.model.hierarchy.cluster_counts[-1]
    n_profiled_rows = len(
        labels if profiles is analysis.profiles else analysis.level_profiles.source_labels
    )
    has_all_columns = len(profiles.kinds) == len(analysis.profiles.kinds)
    breakdown_counts: list[list[list[float]] | None] = []
    for cross_table in analysis.cross_tables:
        n_codes = len(cross_table.categories) + 1
        # The modulo maps the missing code, -1, to the last column.
        cell_indices = labels * n_codes + cross_table.codes % n_codes
        counts = np.bincount(cell_indices, analysis.weights, n_clusters * n_codes)
        breakdown_counts.append(_round_counts(counts.reshape(-1, n_codes)))
    breakdown_counts += [
        _count_categories(profiles, variable) if has_all_columns else None for variable in variables
    ]
    taxon_sums = None
    if taxon_indices is not None and has_all_columns:
        feature_sums = profiles.statistics.group_sums.sums
        taxon_sums = _round_counts(
            np.array([np.bincount(taxon_indices, sums) for sums in feature_sums])
        )
    return {
        "leafParents": find_parents(level_labels[:, -1], labels, n_leaves).tolist(),
        "sampleRowCount": n_profiled_rows if n_profiled_rows < len(labels) else None,
        "sampleColumnCount": None if has_all_columns else len(profiles.kinds),
        "breakdownCounts": breakdown_counts,
        "taxonSums": taxon_sums,
        **_build_marker_data(profiles),
    }


def _build_marker_data(profiles: ClusterProfiles) -> dict[str, Any]:
    """Return the markers and the dot plot of one level."""
    n_clusters = profiles.model.n_clusters
    contrasts = profiles.contrasts
    n_markers = 5 if n_clusters < 100 else 2
    cluster_markers = []
    dot_plot_labels = {}  # by feature index
    for k in range(n_clusters):
        features = contrasts.select_top_features(k, n_markers, profiles.two_sided_mask).tolist()
        markers = [
            build_marker(profiles.table, profiles.kinds, contrasts, k, 0, feature)
            for feature in features
        ]
        cluster_markers.append(
            [(format_marker_name(marker, full_text=True), marker.description) for marker in markers]
        )
        # If there are more clusters than plot rows, the first clusters get one marker each.
        n_plotted = max(_MAX_DOT_PLOT_MARKERS // n_clusters, int(k < _MAX_DOT_PLOT_MARKERS))
        for feature, marker in [*zip(features, markers, strict=True)][:n_plotted]:
            suffix = "" if marker.level is None else f" = {marker.level}"
            dot_plot_labels[feature] = format_marker_name(marker, full_text=True) + suffix
    plotted_features = [*dot_plot_labels]
    return {
        "markers": cluster_markers,
        "dotPlot": {
            "names": [*dot_plot_labels.values()],
            "effects": contrasts.effects[:-1, plotted_features].T.round(2).tolist(),
            "prevalences": contrasts.prevalences[:-1, plotted_features].T.round(2).tolist(),
        },
    }


def _round_counts(counts: Array) -> list[list[float]]:
    """Round the 2D array `counts` to three decimals, or to integers if they are equal to those."""
    rounded = counts.round(3)
    rows: list[list[float]] = (rounded if (rounded % 1).any() else rounded.astype(int)).tolist()
    return rows


def _select_taxa(profiles: ClusterProfiles) -> tuple[list[str] | None, IntArray | None]:
    """Return the top genera followed by "other", and each column's index into those names.

    Both results are None unless the data is counts.
    """
    if not (profiles.kinds == COUNTS).all():
        return None, None
    taxa, taxon_codes = profiles.encode_taxa("genus")
    top_taxa = select_top_taxa(
        np.array([np.bincount(taxon_codes, means) for means in profiles.contrasts.means[:-1]])
    )
    name_indices = np.full(len(taxa), len(top_taxa))
    name_indices[top_taxa] = np.arange(len(top_taxa))
    return [*taxa[top_taxa], "other"], name_indices[taxon_codes]


def _list_categorical_variables(profiles: ClusterProfiles) -> list[_CategoricalVariable]:
    """Return the nominal variables and then the ordinal items, within `_MAX_BREAKDOWN_CELLS`."""
    max_features = _MAX_BREAKDOWN_CELLS // sum(profiles.model.hierarchy.cluster_counts)
    variables = []
    for contrasts, features in profiles.category_contrasts:
        features_by_column = defaultdict(list)
        for feature in features[:max_features].tolist():
            features_by_column[int(contrasts.column_indices[feature])].append(feature)
        # If the features were truncated, the last column may lack some categories, so drop it.
        n_complete_columns = len(features_by_column) - (len(features) > max_features)
        for j, column_features in [*features_by_column.items()][:n_complete_columns]:
            variable_name, display_name = profiles.variable_names[j], profiles.display_names[j]
            codes = contrasts.category_codes[column_features].tolist()
            variables.append(
                _CategoricalVariable(
                    j,
                    np.array(column_features) - np.searchsorted(contrasts.column_indices, j),
                    f"{display_name} ({variable_name})" if display_name else variable_name,
                    [profiles.get_category_label(j, code) for code in codes],
                    is_ordinal=contrasts is not profiles.contrasts,
                )
            )
    return variables


def _count_categories(
    profiles: ClusterProfiles, variable: _CategoricalVariable
) -> list[list[float]] | None:
    """Return each cluster's counts of the categories and of missing values, or None if unknown."""
    statistics = profiles.ordinal_statistics if variable.is_ordinal else profiles.statistics
    if statistics is None:
        return None
    j = variable.column_index
    start, stop = np.searchsorted(statistics.column_indices, [j, j + 1])
    if start == stop:
        return None
    counts = statistics.group_sums.sums[:, start + variable.feature_offsets]
    n_missing = np.maximum(statistics.group_sizes - counts.sum(axis=1), 0)
    return _round_counts(np.column_stack([counts, n_missing]))


def _build_admixture_bars(
    proportions: FloatArray, member_indices: list[IntArray]
) -> list[list[list[int]]]:
    """Return sampled rows of `proportions` (n_rows, n_clusters) as integer thousandths.

    The result is indexed by [cluster][row][source].
    """
    n_bars = min(_MAX_ADMIXTURE_BARS, 50_000 // len(member_indices))
    rows_by_cluster = sample_stacked_bar_rows(proportions, member_indices, n_bars)
    return [(1000 * proportions[rows]).round().astype(int).tolist() for rows in rows_by_cluster]
