"""Publication figures, drawn on Matplotlib axes with colour-blind-safe palettes."""

import textwrap
from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from radixel._base.errors import InputError
from radixel._base.extras import import_optional
from radixel._base.text import truncate_middle
from radixel._base.types import FloatArray, IntArray
from radixel.describe.levels import find_parents
from radixel.describe.profiles import ClusterProfiles, select_top_taxa
from radixel.model.levels import LevelClassifier
from radixel.model.model import Model
from radixel.output.row_sampling import sample_stacked_bar_rows
from radixel.table.kinds import COUNTS, format_kinds
from radixel.table.taxonomy import find_lineages

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type AxesFactory = Callable[[float, float], "Axes"]  # takes a width and a height in inches

_OKABE_ITO_COLORS = "#0072B2 #E69F00 #009E73 #CC79A7 #56B4E9 #D55E00 #F0E442 #000000"
_TOL_MUTED_COLORS = "#332288 #DDCC77 #117733 #CC6677 #88CCEE #882255 #44AA99 #999933 #AA4499"
_REMAINDER_COLOR = "#DDDDDD"
_MAX_DOT_PLOT_MARKERS = 40
_MAX_PANELS = 8
_PAGE_HEIGHT_INCHES = 10.5
_CRITERION_TITLES = {
    "log_likelihood": "held-out log-likelihood per row, relative to one cluster (higher is better)",
    "silhouette": "mean silhouette width (higher is better)",
    "entropy": "normalised classification entropy (lower is better)",
    "stability": "stability: expected ARI with a refit (higher is better)",
    "smallest_cluster": "rows in the smallest cluster",
}
# Places the legend to the right of the axes.
_LEGEND_KWARGS: dict[str, Any] = {
    "frameon": False,
    "loc": "upper left",
    "bbox_to_anchor": (1.01, 1),
}


def make_palette(n_colors: int) -> FloatArray:
    """Return RGB colours of shape (n_colors, 3).

    Up to eight colours come from the Okabe-Ito palette. Larger palettes cycle through the nine
    colours of Paul Tol's muted palette, lightened on odd cycles and darkened on later even cycles.
    """
    base_colors = import_optional("matplotlib.colors", "plot").to_rgba_array(
        (_TOL_MUTED_COLORS if n_colors > 8 else _OKABE_ITO_COLORS).split()
    )
    cycles, base_indices = np.divmod(np.arange(n_colors), len(base_colors))
    mix_targets = (cycles % 2)[:, None]  # 1 is white and 0 is black.
    mix_weights = (0.55 / np.maximum((cycles + 1) // 2, 1) * (cycles > 0))[:, None]
    return np.asarray(base_colors[base_indices, :3] * (1 - mix_weights) + mix_weights * mix_targets)


def escape_label(text: str) -> str:
    """Escape `text` for Matplotlib, which parses $...$ and hides labels that start with "_"."""
    prefix = " " if text.startswith("_") else ""
    return prefix + text.replace("$", r"\$")


def format_cluster_labels(model: Model) -> list[str]:
    """Return an escaped label for each cluster: the index, then the name if there is one."""
    names = model.cluster_names or [""] * model.n_clusters
    return [
        escape_label(f"{k} {name}" if name not in ("", str(k)) else str(k))
        for k, name in enumerate(names)
    ]


def draw_taxa(profiles: ClusterProfiles, rank: str, create_axes: AxesFactory) -> "Axes":
    """Draw a stacked bar per cluster of the relative abundances of the top taxa at `rank`."""
    if not (profiles.kinds == COUNTS).all():
        raise InputError(
            "The taxa plot requires every variable to have kind 'counts', got "
            f"{format_kinds(profiles.kinds)}."
        )
    taxa, taxon_codes = profiles.encode_taxa(rank)
    cluster_means = profiles.contrasts.means[:-1]
    n_clusters = len(cluster_means)
    lineages = find_lineages(profiles.table)
    percentages = np.array(
        [
            100 * np.bincount(taxon_codes, means) / max(means.sum(), 1e-300)
            for means in cluster_means
        ]
    )
    top_taxa = select_top_taxa(percentages)
    ax = create_axes(min(12, 5.5 + 0.4 * n_clusters), 4)
    bottom = np.zeros(n_clusters)
    for j, color in zip(top_taxa, make_palette(len(top_taxa)), strict=True):
        label = escape_label(truncate_middle(taxa[j], 40))
        ax.bar(range(n_clusters), percentages[:, j], bottom=bottom, color=color, label=label)
        bottom += percentages[:, j]
    if len(taxa) > len(top_taxa):
        ax.bar(
            range(n_clusters), 100 - bottom, bottom=bottom, color=_REMAINDER_COLOR, label="other"
        )
    _label_cluster_axis(ax, profiles.model)
    ax.set(ylim=(0, 100), ylabel="mean relative abundance (%)")
    collapse_rule = profiles.table.rules.collapse
    legend_title = rank if lineages else collapse_rule.rank if collapse_rule else "variable"
    ax.legend(title=legend_title, reverse=True, **_LEGEND_KWARGS)
    return ax


def draw_dot_plot(profiles: ClusterProfiles, create_axes: AxesFactory) -> "Axes":
    """Draw the top markers by cluster, with dot area for prevalence and colour for effect size."""
    contrasts = profiles.contrasts
    n_clusters = profiles.model.n_clusters
    n_per_cluster = int(np.clip(_MAX_DOT_PLOT_MARKERS // n_clusters, 1, 5))
    top_features = (
        contrasts.select_top_features(k, n_per_cluster, profiles.two_sided_mask).tolist()
        for k in range(n_clusters)
    )
    features = [*dict.fromkeys(chain.from_iterable(top_features))]
    if not features:
        raise InputError(
            "The dot plot requires markers, which need at least 2 clusters; found no markers with "
            f"n_clusters={n_clusters}."
        )
    ax = create_axes(min(14, 4.5 + 0.3 * n_clusters), 1.6 + 0.21 * max(len(features), 8))
    x, y = np.indices((n_clusters, len(features)))
    effects = contrasts.effects[:-1, features]
    max_effect = max(np.abs(effects).max(), 1e-9)
    dots = ax.scatter(
        x,
        y,
        130 * contrasts.prevalences[:-1, features],
        effects,
        cmap="RdBu_r",
        vmin=-max_effect,
        vmax=max_effect,
        edgecolors="0.3",
        linewidths=0.3,
    )
    feature_labels = []
    for feature in features:
        j = int(contrasts.column_indices[feature])
        code = int(contrasts.category_codes[feature])
        feature_labels.append(escape_label(_format_feature_label(profiles, j, code, 45)))
    ax.set_yticks(range(len(features)), feature_labels, fontsize="small")
    _label_cluster_axis(ax, profiles.model)
    ax.set(xlim=(-0.6, n_clusters - 0.4), ylim=(len(features) - 0.4, -0.6), ylabel="marker")
    for percent in (25, 50, 100):
        ax.scatter([], [], 1.3 * percent, color="0.5", label=f"{percent}%")
    ax.legend(title="prevalence", **_LEGEND_KWARGS)
    ax.figure.colorbar(dots, cax=ax.inset_axes((1.06, 0, 0.04, 0.4)), label="effect (SD)")
    return ax


def draw_category_distributions(profiles: ClusterProfiles, create_axes: AxesFactory) -> "Axes":
    """Draw category frequencies by cluster, and return the axes of the first panel.

    There is one panel for each of the categorical variables with the largest effect sizes.
    """
    # A category is (code, frequencies, effects), where both arrays have shape (n_clusters,).
    categories_by_column = defaultdict(list)
    for contrasts, features in profiles.category_contrasts:
        for feature in features.tolist():
            categories_by_column[int(contrasts.column_indices[feature])].append(
                (
                    int(contrasts.category_codes[feature]),
                    contrasts.means[:-1, feature],
                    contrasts.effects[:-1, feature],
                )
            )
    if not categories_by_column:
        raise InputError(
            "The answers plot requires nominal variables, or ordinal variables with few "
            f"categories, got {format_kinds(profiles.kinds)}."
        )
    effect_by_column = {
        j: max(np.abs(effects).mean() for *_, effects in categories)
        for j, categories in categories_by_column.items()
    }
    n_clusters = profiles.model.n_clusters
    panel_height = max(1.3, 0.7 + 0.17 * n_clusters)
    max_panels = min(_MAX_PANELS, max(1, int(_PAGE_HEIGHT_INCHES // panel_height)))
    columns = sorted(categories_by_column, key=lambda j: -effect_by_column[j])[:max_panels]

    panels = _create_panels(create_axes(8, 0.5 + len(columns) * panel_height), len(columns))
    nominal_columns = profiles.contrasts.column_indices[profiles.category_contrasts[0][1]]
    for panel, j in zip(panels, columns, strict=True):
        categories = categories_by_column[j]
        if j in nominal_columns:  # Show only the most frequent categories.
            categories = sorted(categories, key=lambda category: -category[1].sum())[:8]
            colors = make_palette(len(categories))
        else:
            colormap = import_optional("matplotlib", "plot").colormaps["viridis"]
            colors = colormap(np.linspace(0.95, 0.05, len(categories)))
        left = np.zeros(n_clusters)
        for (code, frequencies, _), color in zip(categories, colors, strict=True):
            category_label = truncate_middle(profiles.get_category_label(j, code) or "", 90)
            label = escape_label(textwrap.fill(category_label, 45))
            panel.barh(range(n_clusters), 100 * frequencies, left=left, color=color, label=label)
            left += 100 * frequencies
        remainder = np.where(left > 0, 100 - left, 0)
        if remainder.max() > 0.5:
            panel.barh(
                range(n_clusters), remainder, left=left, color=_REMAINDER_COLOR, label="other"
            )
        title = textwrap.fill(_format_feature_label(profiles, j, -1, 160), 80)
        panel.set_title(escape_label(title), loc="left", fontsize="small")
        panel.set_yticks(range(n_clusters), format_cluster_labels(profiles.model))
        panel.set(xlim=(0, 100), ylim=(n_clusters - 0.5, -0.5), ylabel="cluster")
        panel.legend(fontsize="x-small", ncols=2 if len(categories) > 6 else 1, **_LEGEND_KWARGS)
    panels[-1].set_xlabel("frequency among non-missing values (%)")
    return panels[0]


def draw_selection(selection: pl.DataFrame, n_clusters: int, create_axes: AxesFactory) -> "Axes":
    """Draw each criterion in `selection` in a panel, mark `n_clusters`, and return the first."""
    cluster_counts = selection["n_clusters"].to_list()
    if len(cluster_counts) < 2:
        raise InputError(
            f"The selection plot requires at least 2 levels, got levels_={cluster_counts}."
        )
    names = [name for name in _CRITERION_TITLES if selection[name].count()]
    panels = _create_panels(create_axes(7, 0.5 + 1.4 * len(names)), len(names))
    # Ticks are thinned so that their labels do not overlap on the logarithmic axis.
    min_tick_ratio = (cluster_counts[-1] / cluster_counts[0]) ** (1 / 24)
    ticks = cluster_counts[:1]
    for k in cluster_counts[1:]:
        if k >= min_tick_ratio * ticks[-1]:
            ticks.append(k)
    for panel, name in zip(panels, names, strict=True):
        if panel is not panels[0]:
            panel.sharex(panels[0])
        panel.plot(cluster_counts, selection[name].to_numpy(), marker="o", markersize=4)
        panel.axvline(n_clusters, color="0.3", linestyle=":", label=f"selected ({n_clusters})")
        panel.set_title(_CRITERION_TITLES[name], loc="left", fontsize="small")
    panels[0].set_xscale("log")
    panels[0].set_xticks(ticks, map(str, ticks))
    panels[0].minorticks_off()
    panels[0].legend(frameon=False, fontsize="small")
    panels[-1].set_xlabel("number of clusters")
    return panels[0]


def _create_panels(ax: "Axes", n_panels: int) -> list["Axes"]:
    """Replace `ax` by a column of `n_panels` axes that occupies the same area of the figure."""
    subplot_spec = ax.get_subplotspec()
    figure = ax.get_figure()
    assert subplot_spec is not None
    assert figure is not None
    ax.remove()
    grid = subplot_spec.subgridspec(n_panels, 1)
    return [figure.add_subplot(grid[panel_index]) for panel_index in range(n_panels)]


def draw_proportions(
    model: Model, proportions: FloatArray, member_indices: list[IntArray], create_axes: AxesFactory
) -> "Axes":
    """Draw sampled rows of `proportions` (n_rows, n_clusters) as stacked bars, by cluster."""
    rows_by_cluster = sample_stacked_bar_rows(proportions, member_indices, 2000)
    cluster_labels = format_cluster_labels(model)
    rows = np.concatenate(rows_by_cluster)
    boundaries = np.cumsum([0, *map(len, rows_by_cluster)])
    ax = create_axes(7, 3)
    # A step plot needs one more point than there are bars, so repeat the last row.
    heights = proportions[np.r_[rows, rows[-1]]].T
    ax.stackplot(
        range(len(rows) + 1),
        heights,
        colors=make_palette(len(cluster_labels)),
        labels=cluster_labels,
        step="post",
        lw=0,
    )
    ax.vlines(boundaries[1:-1], 0, 1, color="black", lw=0.8)
    # Clusters that are too narrow for a tick label are identified by the legend.
    wide_clusters = np.flatnonzero(np.diff(boundaries) > len(rows) / 30)
    ax.set_xticks((boundaries[:-1] + boundaries[1:])[wide_clusters] / 2, map(str, wide_clusters))
    ax.set(xlim=(0, len(rows)), ylim=(0, 1), xlabel="rows, by cluster", ylabel="proportion")
    ax.legend(title="source", ncols=-(-len(cluster_labels) // 10), **_LEGEND_KWARGS)
    return ax


def draw_tree(model: Model, create_axes: AxesFactory) -> "Axes":
    """Draw the dendrogram of the finest level, with each split at the resulting number of branches.

    A leaf has the colour of the cluster of the selected level that holds most of its sample rows.
    """
    hierarchy, classifier = model.hierarchy, model.classifier
    n_leaves = hierarchy.cluster_counts[-1]
    if not isinstance(classifier, LevelClassifier) or n_leaves < 2:
        raise InputError(
            "The tree plot requires a dendrogram, which only method='adaptive' with its "
            f"default clusterer builds; the model has levels_={hierarchy.cluster_counts}."
        )
    leaf_order = [leaf for side in hierarchy.get_split_leaves()[-1] for leaf in side]
    # Nodes are numbered as in a SciPy linkage matrix: the leaves, then one node per merge.
    node_x = np.argsort(leaf_order).astype(float).tolist()
    node_y = [n_leaves + 1.0] * n_leaves
    ax = create_axes(min(14, max(6, 3 + 0.16 * n_leaves)), 4)
    level_labels = classifier.sample_labels.T
    leaf_labels = find_parents(level_labels[-1], level_labels[classifier.level_index], n_leaves)
    for i, (left, right) in enumerate(hierarchy.linkage[:, :2].astype(int).tolist()):
        line_style: dict[str, Any] = (
            {"color": "black"} if hierarchy.has_valley[i] else {"color": "0.55", "lw": 0.8}
        )
        height = n_leaves - i
        ax.plot(
            [node_x[left]] * 2 + [node_x[right]] * 2,
            [node_y[left], height, height, node_y[right]],
            **line_style,
        )
        node_x.append((node_x[left] + node_x[right]) / 2)
        node_y.append(height)
    for k, (label, color) in enumerate(
        zip(format_cluster_labels(model), make_palette(model.n_clusters), strict=True)
    ):
        leaf_x = np.flatnonzero(leaf_labels[leaf_order] == k)
        ax.scatter(leaf_x, [n_leaves + 1] * len(leaf_x), color=color, zorder=3, label=label)
    ax.plot([], [], color="black", label="split with a density valley")
    ax.plot([], [], color="0.55", lw=0.8, label="split with no valley")
    ax.set_yscale("log")
    y_ticks = [k for k in (2, 3, 5, 10, 20, 50, 100, 200, 500) if k <= n_leaves]
    ax.set_yticks(y_ticks, map(str, y_ticks), fontsize="small")
    rotation = 90 if n_leaves > 20 else 0
    ax.set_xticks(range(n_leaves), map(str, leaf_order), fontsize="x-small", rotation=rotation)
    ax.minorticks_off()
    ax.set(
        ylim=(1.08 * (n_leaves + 1), 1.4),
        xlabel=f"cluster at the finest level ({n_leaves} clusters)",
        ylabel="number of branches",
    )
    n_legend_columns = -(-(model.n_clusters + 2) // 16)
    ax.legend(title="mostly in cluster", fontsize="small", ncols=n_legend_columns, **_LEGEND_KWARGS)
    return ax


def _label_cluster_axis(ax: "Axes", model: Model) -> None:
    """Put one tick per cluster on the x axis, with rotated labels if the clusters have names."""
    text_style: dict[str, Any] = {"rotation": 45, "ha": "right"} if model.cluster_names else {}
    ax.set_xticks(range(model.n_clusters), format_cluster_labels(model), **text_style)
    ax.set_xlabel("cluster")


def _format_feature_label(
    profiles: ClusterProfiles, column_index: int, category_code: int, max_name_length: int
) -> str:
    """Return "name = category" for a column, or only the name if `category_code` is -1."""
    display_name = profiles.display_names[column_index]
    variable_name = profiles.variable_names[column_index]
    category = profiles.get_category_label(column_index, category_code)
    if display_name and find_lineages(profiles.table):  # Many variables can have the same taxon.
        display_name = f"{display_name} ({variable_name[:7]})"
    suffix = f" = {truncate_middle(category, 25)}" if category else ""
    return truncate_middle(display_name or variable_name, max_name_length) + suffix
