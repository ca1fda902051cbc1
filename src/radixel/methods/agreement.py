"""Measures of agreement between two partitions of the same rows."""

from typing import Any

import numpy as np

from radixel._base.types import Array, FloatArray, IntArray
from radixel.kernels.aggregation import count_shared_pairs


def build_contingency_table(labels_a: Array, labels_b: Array) -> IntArray:
    """Cross-tabulate two (n_rows,) label arrays, with the labels on both axes in sorted order."""
    _, codes_a = np.unique(labels_a, return_inverse=True)
    _, codes_b = np.unique(labels_b, return_inverse=True)
    return count_label_pairs(codes_a, codes_b)


def count_label_pairs(labels_a: IntArray, labels_b: IntArray) -> IntArray:
    """Cross-tabulate two (n_rows,) arrays of labels that count from 0, keeping empty clusters."""
    shape = int(labels_a.max()) + 1, int(labels_b.max()) + 1
    pair_codes = labels_a.astype(np.intp) * shape[1] + labels_b
    return np.bincount(pair_codes, minlength=shape[0] * shape[1]).reshape(shape)


def compare_partitions(first: IntArray, second: IntArray) -> FloatArray:
    """Return the (m, n) ARIs between the partitions in `first` (m, r) and `second` (n, r)."""
    first, second = (np.ascontiguousarray(labels, np.int32) for labels in (first, second))
    n_pairs_both = np.empty((len(first), len(second)))
    count_shared_pairs(first, second, int(max(first.max(), second.max())) + 1, n_pairs_both)
    n_pairs_first, n_pairs_second = (
        np.array([count_pairs_within(np.bincount(labels)).sum() for labels in partitions])
        for partitions in (first, second)
    )
    return compute_ari_from_pair_counts(
        n_pairs_both, n_pairs_first[:, None], n_pairs_second, count_pairs_within(first.shape[1])
    )


def compute_adjusted_rand_index(contingency: IntArray) -> float:
    """Return the adjusted Rand index (ARI) of a table of shape (n_labels_a, n_labels_b).

    The index is 1 for identical partitions and has expectation 0 for independent partitions.
    """
    group_sizes = contingency, contingency.sum(axis=1), contingency.sum(axis=0), contingency.sum()
    pair_counts = (np.sum(count_pairs_within(sizes)) for sizes in group_sizes)
    return float(compute_ari_from_pair_counts(*pair_counts))


def count_pairs_within(sizes: Any) -> Any:
    """Return the number of unordered pairs, n (n - 1) / 2, for each n in `sizes`."""
    return sizes * (sizes - 1.0) / 2


def compute_ari_from_pair_counts(
    n_pairs_both: Any, n_pairs_a: Any, n_pairs_b: Any, n_pairs_total: Any
) -> FloatArray:
    """Return the adjusted Rand index from counts of row pairs, which are broadcast together.

    The first three arguments count the pairs that share a cluster in both partitions, in partition
    A, and in partition B.
    """
    expected = n_pairs_a * n_pairs_b / np.maximum(n_pairs_total, 1)
    max_excess = (n_pairs_a + n_pairs_b) / 2 - expected
    return np.where(max_excess > 0, (n_pairs_both - expected) / np.maximum(max_excess, 1e-9), 1.0)


def compute_entropy(counts: IntArray) -> float:
    """Return the Shannon entropy, in nats, of an array of `counts` of any shape."""
    probabilities = counts[counts > 0] / counts.sum()
    return float(-(probabilities * np.log(probabilities)).sum())
