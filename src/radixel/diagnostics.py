"""Diagnostics of fitted models.

`collisions`, `gaussianity` and `centroid_separation` check, on a given data set, the three
properties that D'Angelo and Fop state for positional compression. `markers`, `profiles`,
`markers_between` and `split_markers` describe the clusters of a `DiscreteClustering`, and
`compare_levels` gives the evidence for each number of clusters.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from radixel._base.errors import InputError, validate_positive_int
from radixel._base.types import FloatArray, TableLike
from radixel.describe.markers import Curves, HeatMap, Marker, Markers, find_markers
from radixel.describe.profiles import ClusterProfiles, ProfileSource
from radixel.describe.selection import build_selection_frame
from radixel.matrix.records import Encoding
from radixel.matrix.storage import to_host
from radixel.methods.adaptive.kinds import draw_sample_with_feature_map, infer_feature_map
from radixel.methods.points import WeightedPoints
from radixel.model.interface import OutputFlags
from radixel.model.positional import PositionalProjection
from radixel.table.kinds import AUTO, BINARY, resolve_declared_kinds
from radixel.table.table import Table
from radixel.table.weights import resolve_weights

if TYPE_CHECKING:
    from radixel.estimators.clustering import DiscreteClustering
    from radixel.estimators.positional import PositionalCompressor

__all__ = [
    "Collisions",
    "Curves",
    "Gaussianity",
    "HeatMap",
    "Marker",
    "Markers",
    "Separation",
    "centroid_separation",
    "collisions",
    "compare_levels",
    "gaussianity",
    "markers",
    "markers_between",
    "profiles",
    "split_markers",
]

_MAX_SHAPIRO_ROWS = 5000


class Collisions(NamedTuple):
    """Number of distinct rows whose coordinates are identical in float64.

    Attributes
    ----------
    n_distinct_rows : int
        Number of distinct rows in the data.
    n_colliding_rows : int
        Number of distinct rows that have the same coordinates as another distinct row.
    """

    n_distinct_rows: int
    n_colliding_rows: int


class Gaussianity(NamedTuple):
    """Normality statistics of each coordinate.

    Attributes
    ----------
    skewness, excess_kurtosis : ndarray of shape (n_components,)
        Sample skewness and excess kurtosis. Both are 0 for a normal distribution.
    shapiro_statistic, shapiro_p : ndarray of shape (n_components,)
        Shapiro-Wilk statistic, which is near 1 for a normal distribution, and its p-value.
    """

    skewness: FloatArray
    excess_kurtosis: FloatArray
    shapiro_statistic: FloatArray
    shapiro_p: FloatArray


class Separation(NamedTuple):
    """Euclidean distances between group centroids, before and after compression.

    Attributes
    ----------
    pairs : list of tuple
        The two group labels of each pair.
    before : ndarray of shape (n_pairs,)
        Distances in the original data.
    after : ndarray of shape (n_pairs,)
        Distances after compression, with the weights of each block scaled to unit norm.
    retained : ndarray of shape (n_pairs,)
        The ratio `after / before`, in [0, 1].
    """

    pairs: list[tuple[Any, Any]]
    before: FloatArray
    after: FloatArray
    retained: FloatArray


def collisions(compressor: "PositionalCompressor", X: TableLike) -> Collisions:
    """Count the distinct rows that are mapped to identical coordinates.

    Positional compression is injective in exact arithmetic, but rows with many columns can collide
    after rounding to float64.

    Parameters
    ----------
    compressor : PositionalCompressor
        Fitted compressor.
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
        Data with the same columns as at fit.

    Returns
    -------
    Collisions
        Number of distinct rows and number of colliding rows.
    """
    with compressor.conform(X).as_matrix() as matrix:
        distinct_rows = np.unique(matrix.row_summary.hashes, return_index=True)[1]
        projection = _get_positional_projection(compressor)
        coordinates = to_host(projection.transform(matrix))[distinct_rows]
    multiplicities = WeightedPoints.from_distinct_rows(coordinates).weights
    return Collisions(len(distinct_rows), int(multiplicities[multiplicities > 1].sum()))


def gaussianity(coordinates: ArrayLike) -> Gaussianity:
    """Test each coordinate for normality.

    The Shapiro-Wilk test uses at most 5,000 evenly spaced rows.

    Parameters
    ----------
    coordinates : array-like of shape (n_samples, n_components)
        Coordinates of the rows of a single cluster. Several clusters together form a mixture,
        which is not normal even if each cluster is.

    Returns
    -------
    Gaussianity
        Four arrays of shape (n_components,), with NaN for a constant coordinate.
    """
    from scipy import stats

    points = np.asarray(coordinates, np.float64)
    if points.ndim != 2 or len(points) < 3:
        raise InputError(
            "coordinates must have shape (n_samples, n_components) with at least 3 rows, "
            f"got shape {points.shape}."
        )
    statistics = np.full((4, points.shape[1]), np.nan)
    for j, column in enumerate(points.T):
        subsample = column[:: 1 + (len(column) - 1) // _MAX_SHAPIRO_ROWS]
        if np.ptp(subsample) > 0:
            statistics[:, j] = stats.skew(column), stats.kurtosis(column), *stats.shapiro(subsample)
    return Gaussianity(*statistics)


def centroid_separation(
    compressor: "PositionalCompressor", X: TableLike, groups: ArrayLike
) -> Separation:
    """Measure how much of the distance between group centroids the compression preserves.

    Parameters
    ----------
    compressor : PositionalCompressor
        Fitted compressor.
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
        Data with the same columns as at fit.
    groups : array-like of shape (n_samples,)
        Group label of each row.

    Returns
    -------
    Separation
        Distances for every pair of groups, as arrays of shape (n_pairs,).
    """
    table = compressor.conform(X)
    n_rows, n_columns = table.shape
    labels = np.asarray(groups)
    group_names, group_codes = np.unique(
        labels.astype(str) if labels.dtype == object else labels, return_inverse=True
    )
    n_groups = len(group_names)
    projection = _get_positional_projection(compressor)
    if group_codes.shape != (n_rows,) or n_groups < 2:
        raise InputError(
            f"groups must assign each of the {n_rows:,} rows one of two or more labels, "
            f"got shape {labels.shape} with {n_groups} distinct values."
        )
    with table.as_matrix() as matrix:
        group_sums = matrix.sum_groups(
            Encoding.make_identity(n_columns), group_codes, n_groups, np.ones(n_rows)
        )
    imputed_sums = group_sums.sums + group_sums.n_missing * projection.column_means
    centroids = imputed_sums / np.bincount(group_codes)[:, None]
    block_norms = np.sqrt(np.bincount(projection.blocks, projection.weights**2))
    block_sums = [
        np.bincount(projection.blocks, projection.weights * centroid) for centroid in centroids
    ]
    projected_centroids = np.array(block_sums) / block_norms
    pairs = list(combinations(range(n_groups), 2))
    before, after = (
        np.array([np.linalg.norm(points[i] - points[j]) for i, j in pairs])
        for points in (centroids, projected_centroids)
    )
    retained = np.divide(after, before, out=np.full(len(pairs), np.nan), where=before > 0)
    names = group_names.tolist()
    return Separation([(names[i], names[j]) for i, j in pairs], before, after, retained)


def markers(
    model: "DiscreteClustering",
    X: TableLike,
    *,
    batch: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Markers:
    """Find the variables that best distinguish each cluster from the other rows of `X`.

    Parameters
    ----------
    model : DiscreteClustering
        Fitted estimator.
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
        Data with the same columns as at fit.
    batch : array-like of shape (n_samples,), optional
        Batch label of each row, if the model was fitted with batches.
    sample_weight : array-like of shape (n_samples,), optional
        Sampling (survey) weights. Defaults to the weights of `X` if it is a `Table`.

    Returns
    -------
    Markers
        Up to 20 markers per cluster, ranked by effect size. `pandas.DataFrame(result.top)` converts
        them to a table.
    """
    return find_markers(_compute_profiles(model, X, batch, sample_weight))


def profiles(
    model: "DiscreteClustering",
    X: TableLike,
    *,
    batch: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> pl.DataFrame:
    """Tabulate the mean, prevalence and effect size of every variable in every cluster.

    Parameters
    ----------
    model : DiscreteClustering
        Fitted estimator.
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
        Data with the same columns as at fit.
    batch : array-like of shape (n_samples,), optional
        Batch label of each row, if the model was fitted with batches.
    sample_weight : array-like of shape (n_samples,), optional
        Sampling (survey) weights. Defaults to the weights of `X` if it is a `Table`.

    Returns
    -------
    polars.DataFrame
        One row per cluster and variable or category, as in the result file `profiles.csv`.
    """
    return pl.concat(_compute_profiles(model, X, batch, sample_weight).iter_frames())


def markers_between(
    model: "DiscreteClustering",
    X: TableLike,
    first: int | str | Sequence[int],
    second: int | str | Sequence[int],
    *,
    count: int = 20,
    batch: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> pl.DataFrame:
    """Find the variables that differ most between two clusters, or two sets of clusters.

    Parameters
    ----------
    model : DiscreteClustering
        Fitted estimator.
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
        Data with the same columns as at fit.
    first, second : int, str or list of int
        The two sides of the comparison. Each is a cluster number, a list of cluster numbers, or a
        name that was assigned with `DiscreteClustering.named`.
    count : int, default=20
        Maximum number of variables per side.
    batch : array-like of shape (n_samples,), optional
        Batch label of each row, if the model was fitted with batches.
    sample_weight : array-like of shape (n_samples,), optional
        Sampling (survey) weights. Defaults to the weights of `X` if it is a `Table`.

    Returns
    -------
    polars.DataFrame
        The variables that are higher on each side, strongest first. The column `higher_in`
        identifies the side.
    """
    cluster_profiles = _compute_profiles(model, X, batch, sample_weight)

    def resolve_clusters(side: int | str | Sequence[int]) -> list[int]:
        named_clusters = [
            k
            for k, name in enumerate(cluster_profiles.model.cluster_names)
            if isinstance(side, str) and name == side
        ]
        return named_clusters or np.ravel(side).tolist()

    return cluster_profiles.compare_clusters(
        resolve_clusters(first), resolve_clusters(second), validate_positive_int("count", count)
    )


def split_markers(
    model: "DiscreteClustering",
    X: TableLike,
    *,
    batch: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> pl.DataFrame:
    """Find the variables that differ most between the two branches of each split of `linkage_`.

    Each branch is a set of clusters of the finest level, whichever level `model` has selected.

    Parameters
    ----------
    model : DiscreteClustering
        Fitted estimator.
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
        Data with the same columns as at fit.
    batch : array-like of shape (n_samples,), optional
        Batch label of each row, if the model was fitted with batches.
    sample_weight : array-like of shape (n_samples,), optional
        Sampling (survey) weights. Defaults to the weights of `X` if it is a `Table`.

    Returns
    -------
    polars.DataFrame
        Up to 10 variables per branch, from the root down, as in the result file `splits.csv`.
    """
    finest_profiles = _compute_profiles(model, X, batch, sample_weight, use_finest_level=True)
    return finest_profiles.find_split_markers()


def compare_levels(
    model: "DiscreteClustering",
    X: TableLike,
    *,
    batch: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> pl.DataFrame:
    """Tabulate criteria for choosing the number of clusters, for every level of `model`.

    The log-likelihood uses a sample of at most 10,000 rows of `X`, and a subset of the variables if
    `X` is wide. The silhouette and the entropy use at most 2,000 rows.

    Parameters
    ----------
    model : DiscreteClustering
        Fitted or loaded estimator. k-means and mixtures have a single level.
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
        Data with the same columns as at fit.
    batch : array-like of shape (n_samples,), optional
        Batch label of each row, if the model was fitted with batches.
    sample_weight : array-like of shape (n_samples,), optional
        Sampling (survey) weights. Defaults to the weights of `X` if it is a `Table`.

    Returns
    -------
    polars.DataFrame
        One row per level, as in the result file `selection.csv`. Undefined values are null.

        - `n_clusters`: the number of clusters.
        - `log_likelihood`: the mean log-likelihood per row of a multinomial mixture with these
          clusters, minus that of one cluster. Each row is left out of its cluster's parameters,
          but the clusters are not refitted, so the value is optimistic on the training data. Look
          for the level after which it rises little, rather than for its maximum.
        - `silhouette`: the mean silhouette width in the model's coordinates. Higher is better.
        - `entropy`: the mean entropy of the level's probabilities, divided by log(`n_clusters`).
          0 means certain assignments, and 1 uniform probabilities.
        - `stability`: the expected adjusted Rand index with a refit to a subsample of the training
          rows, if the model stores it.
        - `smallest_cluster`: the number of rows of `X` in the smallest cluster.
        - `kind`: as in `model.level_kinds_`.
        - `support`: the criterion by which the adaptive method compares levels, as in
          `model.evidence_`.
    """
    table = model.conform(X)
    fitted_model = model.model_
    weights = resolve_weights(X if isinstance(X, Table) else table, sample_weight)
    batch_codes = fitted_model.encode_batches(batch, table.shape[0])
    kinds = fitted_model.kinds
    if kinds is None:
        kinds = resolve_declared_kinds(model.kind, table)
    else:  # `predict` accepts values above 1 in a binary column, but a declared kind does not
        kinds = np.where(kinds == BINARY, AUTO, kinds).astype(kinds.dtype)
    level_stability = fitted_model.fit_statistics and fitted_model.fit_statistics.level_stability
    with table.as_matrix() as matrix:
        return build_selection_frame(
            fitted_model,
            matrix,
            batch_codes,
            fitted_model.predict(matrix, batch_codes, OutputFlags(typicality=True)),
            *draw_sample_with_feature_map(matrix, kinds, weights),
            level_stability.value if level_stability else None,
        )


def _compute_profiles(
    estimator: "DiscreteClustering",
    X: TableLike,
    batch: ArrayLike | None,
    sample_weight: ArrayLike | None = None,
    *,
    use_finest_level: bool = False,
) -> ClusterProfiles:
    """Assign the rows of `X` to clusters, and accumulate the statistics of each cluster."""
    table = estimator.conform(X)
    model = estimator.model_
    if use_finest_level:
        model = model.select_level(model.hierarchy.cluster_counts[-1])
    weights = resolve_weights(X if isinstance(X, Table) else table, sample_weight)
    with table.as_matrix() as matrix:
        labels = model.predict(matrix, model.encode_batches(batch, table.shape[0])).labels
        feature_map = model.projection.feature_map or infer_feature_map(
            matrix, resolve_declared_kinds(estimator.kind, table)
        )
        source = ProfileSource.from_matrix(table, matrix, feature_map, weights)
        if model.n_clusters != estimator.n_clusters_:
            source = source.limit_columns(model.n_clusters)
        return source.compute_profiles(model, labels)


def _get_positional_projection(compressor: object) -> PositionalProjection:
    """Return the projection of a `PositionalCompressor`, and reject any other estimator."""
    projection: PositionalProjection | None = getattr(compressor, "_projection", None)
    if projection is None:
        raise InputError(
            f"compressor must be a PositionalCompressor, got {type(compressor).__name__}."
        )
    return projection
