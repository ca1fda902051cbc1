"""Exact t-SNE forces, computed over all pairs of up to a few thousand points."""

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.kernels.jit import fastmath_kernel


@fastmath_kernel
def compute_tsne_forces(
    xs: FloatArray,
    ys: FloatArray,
    affinities: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    first_point: int,
    out: FloatArray,
) -> None:
    """Compute the terms of the t-SNE gradient for the chunk of points starting at `first_point`.

    Inputs: `xs`, `ys` (n_points,); the CSR affinity matrix `affinities`, `indices` (nnz,) and
    `indptr` (n_points + 1,).
    Output: `out` (n_chunk_points, 5), holding the attraction in x and y, the unnormalised
    repulsion in x and y, and the sum of Student-t similarities to all other points.
    """
    one = np.float32(1)
    for out_row in range(len(out)):
        i = first_point + out_row
        x, y = xs[i], ys[i]
        attraction_x = attraction_y = repulsion_x = repulsion_y = similarity_sum = np.float32(0)
        for entry in range(indptr[i], indptr[i + 1]):
            dx, dy = x - xs[indices[entry]], y - ys[indices[entry]]
            strength = affinities[entry] / (one + dx * dx + dy * dy)
            attraction_x += strength * dx
            attraction_y += strength * dy
        for j in range(len(xs)):
            dx, dy = x - xs[j], y - ys[j]
            similarity = one / (one + dx * dx + dy * dy)
            repulsion_x += similarity * similarity * dx
            repulsion_y += similarity * similarity * dy
            similarity_sum += similarity
        out[out_row, 0], out[out_row, 1] = attraction_x, attraction_y
        out[out_row, 2], out[out_row, 3] = repulsion_x, repulsion_y
        out[out_row, 4] = similarity_sum - one  # excludes the point's similarity to itself
