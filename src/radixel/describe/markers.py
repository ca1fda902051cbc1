"""Marker variables of each cluster, with text descriptions and data for plots."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from radixel._base.text import truncate_middle
from radixel._base.types import FloatArray, IntArray
from radixel.describe.contrasts import Contrasts
from radixel.describe.profiles import ClusterProfiles
from radixel.table.kinds import BINARY, COUNTS
from radixel.table.table import Table
from radixel.table.taxonomy import get_lowest_taxon, is_lineage

_MARKERS_PER_CLUSTER = 20
_MAX_CURVE_POINTS = 2000


class Marker(NamedTuple):
    """A variable that distinguishes one cluster from the other rows.

    Attributes
    ----------
    cluster : int
        Cluster label.
    rank : int
        Rank among the markers of the cluster; 1 is the strongest.
    variable : str
        Name of the variable, or its 1-based column number if the columns have no names.
    level : str or None
        The category that marks the cluster, if the variable is nominal.
    annotation : str or None
        Annotation of the variable, such as its taxonomy.
    effect : float
        Mean in the cluster minus mean in the other rows, in overall standard deviations.
    in_cluster, overall : float
        Mean or proportion in the cluster, and in all rows.
    description : str
        Text that compares `in_cluster` with `overall`.
    """

    cluster: int
    rank: int
    variable: str
    level: str | None
    annotation: str | None
    effect: float
    in_cluster: float
    overall: float
    description: str


class HeatMap(NamedTuple):
    """Effect sizes of the top markers in every cluster.

    Attributes
    ----------
    names : list of str
        Display names of the markers.
    effects : ndarray of shape (n_markers, n_clusters)
        Effect size of each marker in each cluster, as defined for `Marker.effect`.
    """

    names: list[str]
    effects: FloatArray


class Curves(NamedTuple):
    """Cluster means over variables whose names are increasing numbers, such as years.

    Attributes
    ----------
    positions : ndarray of shape (n_features,)
        Variable names, converted to numbers.
    means : ndarray of shape (n_clusters, n_features)
        Mean of each variable in each cluster.
    unit : str
        Unit of `means`, for use as an axis label.
    """

    positions: FloatArray
    means: FloatArray
    unit: str


@dataclass(frozen=True)
class Markers:
    """Marker variables of all clusters.

    Attributes
    ----------
    top : list of Marker
        The markers, sorted by cluster and then by rank.
    heat_map : HeatMap
        Effect sizes of the first few markers of each cluster, in all clusters.
    curves : Curves or None
        Mean curves, or None unless the variable names are increasing numbers.
    """

    top: list[Marker]
    heat_map: HeatMap
    curves: Curves | None


def find_markers(profiles: ClusterProfiles) -> Markers:
    """Select and describe the top markers of each cluster."""
    table, contrasts = profiles.table, profiles.contrasts
    n_clusters = profiles.model.n_clusters
    top_features = [
        contrasts.select_top_features(k, _MARKERS_PER_CLUSTER, profiles.two_sided_mask).tolist()
        for k in range(n_clusters)
    ]
    markers = {
        (k, feature): build_marker(table, profiles.kinds, contrasts, k, rank, feature)
        for k, features in enumerate(top_features)
        for rank, feature in enumerate(features, 1)
    }
    n_plotted_per_cluster = int(np.clip(40 // n_clusters, 1, 8))
    plotted_markers = {
        feature: markers[k, feature]
        for k, features in enumerate(top_features)
        for feature in features[:n_plotted_per_cluster]
    }
    names = [
        format_marker_name(marker)
        + ("" if marker.level is None else f" = {truncate_middle(marker.level, 40)}")
        for marker in plotted_markers.values()
    ]
    heat_map = HeatMap(names, contrasts.effects[:-1, list(plotted_markers)].T)
    curves = _build_curves(table, contrasts) if profiles.source_column_indices is None else None
    return Markers(list(markers.values()), heat_map, curves)


def format_marker_name(marker: Marker, *, full_text: bool = False) -> str:
    """Return a display name for the variable of `marker`.

    A sequence or an accession number is uninformative, so the first annotation (lowest taxon, gene
    symbol or question text) precedes it. `full_text` raises the length limit for question text.
    """
    variable = marker.variable
    annotation = (marker.annotation or "").split(" | ")[0]
    label = get_lowest_taxon(annotation) if is_lineage(annotation) else annotation
    if len(label) > 1:
        max_length = 600 if full_text else 100
        return f"{truncate_middle(label, max_length)} ({truncate_middle(variable, 24)})"
    if is_lineage(variable):
        return get_lowest_taxon(variable)
    return truncate_middle(variable, 600 if full_text and " " in variable else 110)


def build_marker(
    table: Table, kinds: IntArray, contrasts: Contrasts, cluster: int, rank: int, feature: int
) -> Marker:
    """Describe one feature of `contrasts` in one cluster; `kinds` has shape (n_columns,)."""
    j = int(contrasts.column_indices[feature])
    category_code = int(contrasts.category_codes[feature])
    mean, overall_mean = contrasts.means[[cluster, -1], feature].tolist()
    prevalence, overall_prevalence = contrasts.prevalences[[cluster, -1], feature].tolist()
    categories = table.categories.get(j)
    category = None
    if category_code >= 0:
        category = categories.levels[category_code] if categories else str(category_code)
        description = f'{mean:.0%} answer "{category}", against {overall_mean:.0%} overall'
        if categories and categories.is_checkbox:
            checked_fractions = np.abs(1 - category_code - np.array([mean, overall_mean]))
            description = "ticked by {:.0%}, against {:.0%} overall".format(*checked_fractions)
    elif kinds[j] == BINARY:
        description = f"present in {mean:.0%}, against {overall_mean:.0%} overall"
    elif contrasts.is_total_normalized:
        description = f"{100 * mean:.3g}% of counts, against {100 * overall_mean:.3g}% overall"
    elif categories and categories.is_checkbox:
        description = f"ticked by {mean:.0%}, against {overall_mean:.0%} overall"
    elif categories and re.fullmatch(r"-\d+", categories.levels[0]):  # a scale such as -2..2
        offset = int(categories.levels[0])
        description = f"mean {mean + offset:z.2f}, against {overall_mean + offset:z.2f} overall"
    elif categories:  # a scale with text labels, numbered from 1
        mean_label = categories.levels[round(mean)]
        overall_label = categories.levels[round(overall_mean)]
        description = (
            f"mean {mean + 1:.2f} ({mean_label}), "
            f"against {overall_mean + 1:.2f} ({overall_label}) overall"
        )
    else:
        description = f"mean {mean:,.2f}, against {overall_mean:,.2f} overall"
    if kinds[j] == COUNTS and overall_prevalence < 0.995:
        description += f"; present in {prevalence:.0%}, against {overall_prevalence:.0%}"
    if (observed_fraction := contrasts.observed_fractions[cluster, feature]) < 0.9:
        description += f"; missing in {1 - observed_fraction:.0%}"
    annotation = " | ".join(str(texts[j]) for texts in table.annotations.values() if texts[j])
    return Marker(
        cluster=cluster,
        rank=rank,
        variable=str(j + 1) if table.variables is None else table.variables[j],
        level=category,
        annotation=annotation or None,
        effect=float(contrasts.effects[cluster, feature]),
        in_cluster=mean,
        overall=overall_mean,
        description=description,
    )


def _build_curves(table: Table, contrasts: Contrasts) -> Curves | None:
    """Return the mean curves, or None unless all variables are numeric and so are their names."""
    n_names = len(table.variables or ())
    if not 3 <= n_names <= _MAX_CURVE_POINTS or (contrasts.category_codes >= 0).any():
        return None
    try:
        positions = np.array(table.variables, np.float64)
    except ValueError:
        return None
    # Consecutive integers from 0 or 1 are column numbers, not positions on an axis.
    are_column_numbers = positions[0] in (0, 1) and (np.diff(positions) == 1).all()
    if are_column_numbers or not (np.diff(positions) > 0).all() or not np.isfinite(positions).all():
        return None
    if contrasts.is_total_normalized:
        return Curves(positions, 100 * contrasts.means[:-1], "mean % of a row's counts")
    return Curves(positions, contrasts.means[:-1], "mean value")
