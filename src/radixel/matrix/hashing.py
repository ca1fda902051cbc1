"""Pseudorandom column keys, which give each row a hash that depends only on its values."""

import numpy as np

from radixel._base.threads import make_chunk_slices
from radixel._base.types import HashArray, IntArray

_KEY_CHUNK_SIZE = 2**15  # keeps the temporary arrays of `hash_splitmix64` in cache


def hash_splitmix64(words: HashArray) -> HashArray:
    """Apply the SplitMix64 mixing function elementwise to a uint64 array of any shape."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ (words >> 31))


def compute_column_keys(column_indices: IntArray) -> HashArray:
    """Return an odd uint64 key for each of `column_indices`, which has shape (n,).

    The hash of a row is `sum(values * keys)` modulo 2**64.
    """
    keys = np.empty(len(column_indices), np.uint64)
    for chunk in make_chunk_slices(len(column_indices), _KEY_CHUNK_SIZE):
        keys[chunk] = hash_splitmix64(column_indices[chunk].astype(np.uint64)) | np.uint64(1)
    return keys


def compute_range_keys(first_column: int, n_columns: int) -> HashArray:
    """Return the keys of `n_columns` consecutive columns, starting at `first_column`."""
    return compute_column_keys(np.arange(first_column, first_column + n_columns, dtype=np.uint32))
