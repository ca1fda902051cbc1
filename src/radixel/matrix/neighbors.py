"""Brute-force nearest-neighbour search, for up to a few thousand points."""

import numpy as np

from radixel._base.threads import make_chunk_slices, map_in_parallel
from radixel._base.types import FloatArray, IntArray
from radixel.kernels.neighbors import find_smallest_products
from radixel.kernels.simd import FLOAT32_WIDTH
from radixel.matrix.alignment import make_aligned_zeros


def find_nearest_neighbors(
    queries: FloatArray, candidates: FloatArray, n_neighbors: int
) -> IntArray:
    """Return the indices of each query's nearest candidates, by increasing Euclidean distance.

    `queries` has shape (n_queries, d), `candidates` has shape (n_candidates, d), and the result
    has shape (n_queries, n_neighbors).
    """
    n_queries, d = queries.shape
    n_candidates = len(candidates)
    n_query_blocks = -(-n_queries // FLOAT32_WIDTH)
    n_candidate_blocks = -(-n_candidates // FLOAT32_WIDTH)

    # For a query q, the inner product (-q, 1) . (c, |c|^2 / 2) increases with |q - c|.
    augmented_queries = np.ones((n_query_blocks * FLOAT32_WIDTH, d + 1), np.float32)
    augmented_queries[:n_queries, :d] = -queries
    augmented_candidates = np.zeros((n_candidate_blocks * FLOAT32_WIDTH, d + 1), np.float32)
    augmented_candidates[:n_candidates, :d] = candidates
    augmented_candidates[:n_candidates, d] = (candidates**2).sum(axis=1) / 2
    augmented_candidates[n_candidates:, d] = np.inf  # padding rows are never selected

    candidate_blocks = make_aligned_zeros((n_candidate_blocks, d + 1, FLOAT32_WIDTH))
    candidate_blocks[:] = augmented_candidates.reshape(
        n_candidate_blocks, FLOAT32_WIDTH, d + 1
    ).transpose(0, 2, 1)
    neighbors = np.empty((len(augmented_queries), n_neighbors), np.int32)

    def search_blocks(query_blocks: slice) -> None:
        rows = slice(query_blocks.start * FLOAT32_WIDTH, query_blocks.stop * FLOAT32_WIDTH)
        find_smallest_products(
            augmented_queries[rows], candidate_blocks, query_blocks.start, neighbors[rows]
        )

    map_in_parallel(search_blocks, make_chunk_slices(n_query_blocks, 32))
    return neighbors[:n_queries]
