"""Matplotlib plots of fitted models.

Each function returns an `Axes`. Call `ax.figure.savefig` to write the plot as PDF or SVG.
"""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from radixel import diagnostics
from radixel._base.errors import InputError, validate_choice
from radixel._base.extras import import_optional
from radixel._base.text import truncate_middle
from radixel._base.types import TableLike
from radixel.matrix.storage import to_host
from radixel.methods.adaptive.labels import get_member_indices
from radixel.output import figures
from radixel.output.figures import escape_label, make_palette
from radixel.output.row_sampling import sample_scatter_rows
from radixel.table.taxonomy import RANKS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from radixel.estimators.clustering import DiscreteClustering

__all__ = [
    "answers",
    "curves",
    "dots",
    "evidence",
    "markers",
    "proportions",
    "scatter",
    "selection",
    "sizes",
    "taxa",
    "tree",
]

_MAX_SCATTER_POINTS = 100_000
_MAX_LEGEND_ENTRIES = 30


def scatter(
    model: "DiscreteClustering",
    *,
    color: ArrayLike | None = None,
    components: tuple[int, int] = (0, 1),
    layout: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a scatter plot of the training rows, coloured by cluster.

    Parameters
    ----------
    model : DiscreteClustering
        Estimator on which `fit` was called. A loaded model lacks the training results.
    color : array-like of shape (n_samples,), optional
        Labels to colour the points by, instead of the clusters.
    components : tuple of int, default=(0, 1)
        Columns of `model.embedding_` to use for the x and y axes.
    layout : array-like of shape (n_samples, 2), optional
        Positions to plot instead of `model.embedding_`, such as `model.layout(X)` for the training
        data `X`.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    _check_has_training_results(model)
    group_names, group_codes = np.unique(
        model.labels_ if color is None else np.asarray(color, str), return_inverse=True
    )
    n_rows = len(model.labels_)
    if group_codes.shape != model.labels_.shape:
        raise InputError(
            f"color must have one label for each of the {n_rows:,} rows, "
            f"got shape {group_codes.shape}."
        )
    ax = _ensure_axes(ax)
    rows = sample_scatter_rows(
        get_member_indices(group_codes, len(group_names)), _MAX_SCATTER_POINTS
    )
    if layout is not None:
        if np.shape(layout) != (n_rows, 2):
            raise InputError(
                f"layout must have two columns for each of the {n_rows:,} rows, "
                f"got shape {np.shape(layout)}."
            )
        points = np.asarray(layout)[rows]
        axis_labels = ["map 1", "map 2"]
    else:
        columns = [min(component, model.n_components_ - 1) for component in components]
        points = model.embedding_[rows][:, columns]
        axis_labels = [f"z{column + 1}" for column in columns]
    palette = make_palette(len(group_names))
    marker_size = np.clip(12_000 / len(rows), 1, 36)
    x, y = points.T
    ax.scatter(x, y, s=marker_size, c=palette[group_codes[rows]], linewidths=0)
    for name, group_color in zip(group_names[:_MAX_LEGEND_ENTRIES], palette, strict=False):
        ax.scatter([], [], color=group_color, label=escape_label(str(name)))
    ax.legend(
        title="cluster" if color is None else None,
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    ax.set(xlabel=axis_labels[0], ylabel=axis_labels[1])
    return ax


def sizes(model: "DiscreteClustering", *, ax: "Axes | None" = None) -> "Axes":
    """Draw a bar chart of the number of training rows in each cluster.

    Parameters
    ----------
    model : DiscreteClustering
        Estimator on which `fit` was called. A loaded model lacks the training results.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    _check_has_training_results(model)
    ax = _ensure_axes(ax)
    clusters = np.arange(model.n_clusters_)
    ax.bar(
        clusters,
        np.bincount(model.labels_, minlength=len(clusters)),
        color=make_palette(len(clusters)),
    )
    ax.set(xticks=clusters, xlabel="cluster", ylabel="rows")
    return ax


def markers(model: "DiscreteClustering", X: TableLike, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a heat map of the effect sizes of each cluster's top marker variables.

    Parameters
    ----------
    model : DiscreteClustering
        Fitted estimator.
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
        Data with the same columns as at fit.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    names, effects = diagnostics.markers(model, X).heat_map
    ax = _ensure_axes(ax, height=1.5 + 0.2 * len(names))
    image = ax.imshow(effects, cmap="RdBu_r", vmin=-3, vmax=3, aspect="auto")
    ax.set_yticks(
        range(len(names)),
        [escape_label(truncate_middle(name, 70)) for name in names],
        fontsize="small",
    )
    ax.set(xticks=range(model.n_clusters_), xlabel="cluster")
    ax.figure.colorbar(image, ax=ax, label="standard deviations above the other rows")
    return ax


def curves(model: "DiscreteClustering", X: TableLike, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each cluster's mean curve over variables named by increasing numbers, such as years.

    Parameters
    ----------
    model : DiscreteClustering
        Fitted estimator.
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
        Data with the same columns as at fit.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    mean_curves = diagnostics.markers(model, X).curves
    if mean_curves is None:
        raise InputError(
            "plot.curves requires X to have numeric columns whose names are increasing numbers, "
            "such as years. Use plot.markers instead."
        )
    ax = _ensure_axes(ax)
    palette = make_palette(len(mean_curves.means))
    for k, (means, color) in enumerate(zip(mean_curves.means, palette, strict=True)):
        ax.plot(mean_curves.positions, means, color=color, label=str(k))
    ax.legend(title="cluster", frameon=False)
    ax.set(ylabel=mean_curves.unit)
    return ax


def proportions(model: "DiscreteClustering", X: TableLike, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each row's admixture proportions as a stacked bar, as in a STRUCTURE plot.

    The rows are grouped by cluster, and subsampled to about 2,000 if there are more.

    Parameters
    ----------
    model : DiscreteClustering
        Fitted estimator.
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
        Data with the same columns as at fit.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    unnamed_model = model.named({})
    member_indices = get_member_indices(to_host(unnamed_model.predict(X)), model.n_clusters_)
    row_proportions = to_host(unnamed_model.proportions(X))
    return figures.draw_proportions(
        model.model_, row_proportions, member_indices, partial(_ensure_axes, ax)
    )


def taxa(
    model: "DiscreteClustering",
    X: TableLike,
    *,
    rank: str = "genus",
    batch: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each cluster's mean composition as a stacked bar of the most abundant taxa.

    Parameters
    ----------
    model : DiscreteClustering
        Fitted estimator.
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
        Data with the same columns as at fit. The annotations and weights of a `Table` are used.
    rank : str, default="genus"
        Taxonomic rank at which the features are aggregated, if they have a taxonomy.
    batch : array-like of shape (n_samples,), optional
        Batch label of each row, if the model was fitted with batches.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    profiles = diagnostics._compute_profiles(model, X, batch)
    rank = validate_choice("rank", rank, RANKS)
    return figures.draw_taxa(profiles, rank, partial(_ensure_axes, ax))


def dots(
    model: "DiscreteClustering",
    X: TableLike,
    *,
    batch: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a dot plot of the markers, with prevalence as dot size and effect size as colour.

    Parameters
    ----------
    model : DiscreteClustering
        Fitted estimator.
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
        Data with the same columns as at fit. The annotations and weights of a `Table` are used.
    batch : array-like of shape (n_samples,), optional
        Batch label of each row, if the model was fitted with batches.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    profiles = diagnostics._compute_profiles(model, X, batch)
    return figures.draw_dot_plot(profiles, partial(_ensure_axes, ax))


def answers(
    model: "DiscreteClustering",
    X: TableLike,
    *,
    batch: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the distribution of responses by cluster, for the most discriminating survey items.

    Each nominal or ordinal variable that is shown gets its own panel.

    Parameters
    ----------
    model : DiscreteClustering
        Fitted estimator.
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
        Data with the same columns as at fit. The annotations and weights of a `Table` are used.
    batch : array-like of shape (n_samples,), optional
        Batch label of each row, if the model was fitted with batches.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The first panel. The panels replace `ax` in its figure.
    """
    profiles = diagnostics._compute_profiles(model, X, batch)
    return figures.draw_category_distributions(profiles, partial(_ensure_axes, ax))


def tree(model: "DiscreteClustering", *, ax: "Axes | None" = None) -> "Axes":
    """Draw the dendrogram of the finest level's clusters, marking the density valleys.

    Each leaf has the colour of the cluster of the selected level that holds most of its rows.
    Levels need not nest, so the selected level is not always a cut of the dendrogram.

    Parameters
    ----------
    model : DiscreteClustering
        Fitted estimator.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    return figures.draw_tree(model.model_, partial(_ensure_axes, ax))


def evidence(model: "DiscreteClustering", *, ax: "Axes | None" = None) -> "Axes":
    """Draw the selection criterion `model.evidence_` against the number of clusters.

    Parameters
    ----------
    model : DiscreteClustering
        Estimator on which `fit` was called. A loaded model lacks the training results.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    _check_has_training_results(model)
    if len(model.evidence_) < 2:
        raise InputError(
            "plot.evidence requires a fit that compared at least 2 numbers of clusters, "
            f"but model.evidence_ has {len(model.evidence_)}."
        )
    ax = _ensure_axes(ax)
    ax.plot(*zip(*model.evidence_.items(), strict=True), marker="o")
    ax.axvline(model.n_clusters_, color="grey", linestyle=":")
    ax.set(xlabel="number of clusters", ylabel=model._evidence_metric)
    ax.locator_params("x", integer=True)
    return ax


def selection(
    model: "DiscreteClustering",
    X: TableLike,
    *,
    batch: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each criterion of `diagnostics.compare_levels` against the number of clusters.

    Parameters
    ----------
    model : DiscreteClustering
        Fitted estimator with at least 2 levels.
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
        Data with the same columns as at fit. The weights of a `Table` are used.
    batch : array-like of shape (n_samples,), optional
        Batch label of each row, if the model was fitted with batches.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The first panel. The panels, one per criterion, replace `ax` in its figure.
    """
    criteria = diagnostics.compare_levels(model, X, batch=batch)
    return figures.draw_selection(criteria, model.n_clusters_, partial(_ensure_axes, ax))


def _check_has_training_results(model: "DiscreteClustering") -> None:
    if not hasattr(model, "labels_"):
        raise InputError(
            "This plot requires model.labels_, which a loaded or unfitted model lacks. "
            "Call model.fit first."
        )


def _ensure_axes(ax: "Axes | None", width: float = 7, height: float = 4.5) -> "Axes":
    """Return `ax`, or if it is None, the axes of a new figure of this size in inches."""
    if ax is not None:
        return ax
    pyplot = import_optional("matplotlib.pyplot", "plot")
    new_axes: Axes = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    return new_axes
