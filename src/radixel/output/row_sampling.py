"""Subsampling of rows for plots that cannot show every row."""

import numpy as np

from radixel._base.types import FloatArray, IntArray


def sample_scatter_rows(member_indices: list[IntArray], target_size: int) -> IntArray:
    """Return about `target_size` row indices, stratified by cluster.

    `member_indices[k]` holds the row indices of cluster k. A minimum sample size per cluster keeps
    small clusters visible. The result is shuffled so that no cluster is drawn on top of the others.
    """
    rng = np.random.default_rng(0)
    n_rows = sum(map(len, member_indices))
    min_size = target_size // 10 // len(member_indices)
    sizes = [max(target_size * len(rows) // n_rows, min_size) for rows in member_indices]
    samples = [
        rng.permutation(rows)[:size] for rows, size in zip(member_indices, sizes, strict=True)
    ]
    return rng.permutation(np.concatenate(samples))


def sample_stacked_bar_rows(
    proportions: FloatArray, member_indices: list[IntArray], target_size: int
) -> list[IntArray]:
    """Return evenly spaced row indices for each cluster, about `target_size` in total.

    `proportions` has shape (n_rows, n_clusters). The rows of cluster k are in decreasing order of
    `proportions[:, k]`, that is, from the least to the most admixed.
    """
    stride = -(-len(proportions) // target_size)
    samples = []
    for k, rows in enumerate(member_indices):
        sorted_rows = rows[np.argsort(-proportions[rows, k], kind="stable")]
        start = stride // 2 if len(rows) > stride else 0
        samples.append(sorted_rows[start::stride])
    return samples
