"""Validation of `n_clusters`, and the order in which clusters are numbered."""

import numpy as np

from radixel._base.errors import InputError, validate_positive_int
from radixel._base.types import Array, FloatArray, IntArray

MAX_CLUSTERS = 1000
USER_SPECIFIED_REASON = "The number of clusters was given."


def parse_cluster_counts(n_clusters: object, auto_counts: range) -> list[int]:
    """Return the distinct numbers of clusters to try, ascending; "auto" gives `auto_counts`."""
    if isinstance(n_clusters, str) and n_clusters == "auto":
        return list(auto_counts)
    is_sequence = isinstance(n_clusters, range | list | tuple | np.ndarray) and len(n_clusters) > 0
    # The slice bounds the work for a huge range.
    requested = n_clusters[: MAX_CLUSTERS + 1] if is_sequence else [n_clusters]  # type: ignore[index]
    cluster_counts = sorted(
        {validate_positive_int("n_clusters", k, ', a range or "auto"') for k in requested}
    )
    if cluster_counts[-1] > MAX_CLUSTERS:
        raise InputError(
            f"n_clusters must be at most {MAX_CLUSTERS:,}, got {cluster_counts[-1]:,}."
        )
    return cluster_counts


def format_too_many_clusters_error(n_clusters: int, n_distinct: int) -> str:
    return (
        f"n_clusters={n_clusters} exceeds the number of distinct rows "
        f"(n_samples={n_distinct}). Use at most {n_distinct}."
    )


def order_clusters_by_size(sizes: Array, centers: FloatArray) -> IntArray:
    """Return the cluster indices by decreasing size, with ties in lexicographic order of centre.

    `sizes` has shape (n_clusters,) and `centers` (n_clusters, n_dimensions).
    """
    return np.lexsort((*centers.T[::-1], -sizes))
