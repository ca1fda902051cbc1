"""Sums and counts by cluster label."""

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.kernels.jit import fastmath_kernel, kernel


@kernel
def add_rows_by_label(rows: FloatArray, labels: IntArray, sums: FloatArray) -> None:
    """Add `rows[i]` to `sums[labels[i]]` for each row i.

    Inputs: `rows` (n_rows, d); `labels` (n_rows,).
    In/out: `sums` (n_labels, d).
    """
    for i in range(len(rows)):
        row, label_sums = rows[i], sums[labels[i]]
        for j in range(len(row)):
            label_sums[j] += row[j]


@kernel
def add_sparse_moments_by_label(
    values: FloatArray, indices: IntArray, indptr: IntArray, labels: IntArray, moments: FloatArray
) -> None:
    """Add each row's values and their squares to the moments of its cluster.

    Inputs: CSR arrays `values`, `indices` (nnz,), `indptr` (n_rows + 1,); `labels` (n_rows,).
    In/out: `moments` (n_labels, n_columns, 2).
    """
    for i in range(len(labels)):
        label_moments = moments[labels[i]]
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j, value = np.uint32(indices[entry]), values[entry]
            label_moments[j, 0] += value
            label_moments[j, 1] += value * value


@fastmath_kernel
def multiply_sparse_by_label(
    values: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    labels: IntArray,
    weights: FloatArray,
    out: FloatArray,
) -> None:
    """Compute the dot product of each row i with `weights[labels[i]]`.

    Inputs: as for `add_sparse_moments_by_label`, and `weights` (n_labels, n_columns).
    Output: `out` (n_rows,).
    """
    for i in range(len(labels)):
        label_weights, total = weights[labels[i]], np.float32(0)
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            total += values[entry] * label_weights[np.uint32(indices[entry])]
        out[i] = total


@kernel
def count_shared_pairs(first: IntArray, second: IntArray, width: int, out: FloatArray) -> None:
    """Count the pairs of rows that share a cluster in both of two partitions, for all such two.

    Inputs: `first` (m, n_rows) and `second` (n, n_rows), with labels below `width`.
    Output: `out` (m, n).
    """
    table = np.zeros(width * width, np.int32)
    for a in range(len(first)):
        for b in range(len(second)):
            n_pairs = 0
            for i in range(first.shape[1]):
                cell = np.uint64(first[a, i] * width + second[b, i])
                n_pairs += table[cell]
                table[cell] += 1
            for i in range(first.shape[1]):
                table[np.uint64(first[a, i] * width + second[b, i])] = 0
            out[a, b] = n_pairs
