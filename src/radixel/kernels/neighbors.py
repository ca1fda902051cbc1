"""Exact nearest neighbours by brute-force search."""

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.kernels.jit import inline_helper, kernel
from radixel.kernels.products import multiply_eight_rows
from radixel.kernels.simd import (
    FLOAT32_WIDTH,
    count_trailing_zeros,
    load,
    mask_less_than,
    store,
    where_negative,
)


@kernel
def find_smallest_products(
    queries: FloatArray, candidate_blocks: FloatArray, first_block: int, out: IntArray
) -> None:
    """Find the candidates that have the smallest dot products with each query, in ascending order.

    The search for query i starts at block `first_block + i // FLOAT32_WIDTH` and wraps around.
    Ties go to the candidate that is visited first.

    Inputs: `queries` (n_queries, d), with n_queries a multiple of 8; `candidate_blocks`
    (n_blocks, d, FLOAT32_WIDTH), with fewer than 2^24 candidates because indices are float32.
    Output: `out` (n_queries, n_neighbors), the candidate indices.
    """
    n_neighbors = out.shape[1]
    # One sorted list per query. Slot 0 is a -inf sentinel, and whole vectors follow it.
    best_products = np.empty(
        (8, (n_neighbors + FLOAT32_WIDTH - 1) // FLOAT32_WIDTH * FLOAT32_WIDTH + 1), np.float32
    )
    best_indices = np.zeros(best_products.shape, np.float32)
    lane_products = np.empty(FLOAT32_WIDTH, np.float32)
    for first_query in range(0, len(queries), 8):
        for i in range(8):
            for slot in range(best_products.shape[1]):
                best_products[i, slot] = np.inf if slot else -np.inf
                best_indices[i, slot] = 0
        query_batch = queries[first_query : first_query + 8]
        block = (first_block + first_query // FLOAT32_WIDTH) % len(candidate_blocks)
        for _ in range(len(candidate_blocks)):
            products = multiply_eight_rows(query_batch, candidate_blocks[block], 0)
            for i in range(8):
                mask = mask_less_than(products[i], best_products[i, n_neighbors])
                while mask:
                    store(lane_products, (0,), products[i])
                    lane = count_trailing_zeros(mask)
                    mask &= mask - 1
                    candidate = block * FLOAT32_WIDTH + lane
                    _insert_sorted(lane_products[lane], candidate, best_products, best_indices, i)
            block = block + 1 if block + 1 < len(candidate_blocks) else 0
        for i in range(8):
            for slot in range(n_neighbors):
                out[first_query + i, slot] = np.int32(best_indices[i, slot + 1])


@inline_helper
def _insert_sorted(
    product: float, candidate: int, best_products: FloatArray, best_indices: FloatArray, i: int
) -> None:
    """Insert a candidate into the sorted list of query i, without branches.

    Each slot keeps its entry, takes the new entry, or takes the entry of the preceding slot.

    In/out: `best_products`, `best_indices` (8, n_slots).
    """
    for slot in range(best_products.shape[1] - FLOAT32_WIDTH, 0, -FLOAT32_WIDTH):
        preceding, current = load(best_products, (i, slot - 1)), load(best_products, (i, slot))
        delta_preceding, delta_current = product - preceding, product - current
        unshifted = where_negative(delta_current, product, current)
        store(best_products, (i, slot), where_negative(delta_preceding, preceding, unshifted))
        unshifted_indices = where_negative(delta_current, candidate, load(best_indices, (i, slot)))
        preceding_indices = load(best_indices, (i, slot - 1))
        new_indices = where_negative(delta_preceding, preceding_indices, unshifted_indices)
        store(best_indices, (i, slot), new_indices)
