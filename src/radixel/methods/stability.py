"""Cluster stability: the agreement between a fit and refits to subsamples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.methods.agreement import compute_adjusted_rand_index, count_label_pairs


class Refit(NamedTuple):
    """The labels that another fit gives to some of the rows."""

    rows: IntArray
    labels: IntArray


class Stability(NamedTuple):
    """The expected agreement between a fit and a refit."""

    expected_ari: float  # the adjusted Rand index
    # (n_clusters,), the Jaccard index with the best-matching cluster; NaN if no refit had its rows.
    cluster_jaccard: FloatArray


def measure_stability(labels: IntArray, n_clusters: int, refits: Sequence[Refit]) -> Stability:
    """Average the agreement of `labels`, shape (n_rows,), with each of `refits`."""
    if n_clusters == 1 or not refits:
        return Stability(1.0, np.ones(n_clusters))
    rand_indices, (jaccard_sums, n_refits) = [], np.zeros((2, n_clusters))
    for rows, refit_labels in refits:
        table = count_label_pairs(labels[rows], refit_labels)
        rand_indices.append(compute_adjusted_rand_index(table))
        sizes = table.sum(axis=1)
        jaccard = table / np.maximum(sizes[:, None] + table.sum(axis=0) - table, 1)
        jaccard_sums[: len(table)] += jaccard.max(axis=1)
        n_refits[: len(table)] += sizes > 0
    cluster_jaccard = jaccard_sums / np.where(n_refits > 0, n_refits, np.nan)
    return Stability(max(0.0, float(np.mean(rand_indices))), cluster_jaccard)
