"""Fitting of D'Angelo and Fop's positional compression, as defined in `docs/methods.md`."""

from collections.abc import Sequence

import numpy as np

from radixel._base.errors import InputError, validate_positive_int
from radixel._base.types import Array, FloatArray, IntArray
from radixel.matrix.base import Matrix
from radixel.matrix.records import ColumnMoments
from radixel.model.positional import PositionalProjection


def fit_positional(
    matrix: Matrix,
    n_components: int,
    *,
    blocks: Sequence[Sequence[int]] | None = None,
    order_by_variance: bool = True,
    base: int | None = None,
) -> PositionalProjection:
    """Assign each column to a block and a positional weight.

    `blocks` lists the column indices of each block, and overrides `n_components`. With
    `order_by_variance`, the columns of higher variance in a block get the larger weights.
    """
    n_rows, n_columns = matrix.shape
    block_columns = (
        make_contiguous_blocks(n_columns, n_components)
        if blocks is None
        else _validate_blocks(n_columns, blocks)
    )
    moments = matrix.compute_column_moments()
    base = choose_base(base, moments.max_value)
    variance_keys = _compute_variance_keys(moments, n_rows) if order_by_variance else None
    weights = np.empty(n_columns)
    block_indices = np.empty(n_columns, np.int32)
    weights_by_block_size = {
        size: _compute_positional_weights(size, base) for size in set(map(len, block_columns))
    }
    for block_index, columns in enumerate(block_columns):
        if variance_keys is not None:
            columns = columns[_argsort_descending(variance_keys[columns])]
        weights[columns] = weights_by_block_size[len(columns)]
        block_indices[columns] = block_index
    return PositionalProjection(base, len(block_columns), weights, block_indices, moments.means)


def choose_base(base: int | None, max_value: int) -> int:
    """Validate `base`, or if it is None return the smallest base that represents `max_value`."""
    min_base = max(2, max_value + 1)
    if base is not None and validate_positive_int("base", base) < min_base:
        raise InputError(
            f"base={base} is too small for data whose largest value is {max_value}. "
            f"Use at least {min_base}, or omit base to infer it from the data."
        )
    return min_base if base is None else int(base)


def make_contiguous_blocks(n_columns: int, n_components: int) -> list[IntArray]:
    """Split the column indices into `n_components` contiguous blocks of nearly equal size."""
    if validate_positive_int("n_components", n_components) > n_columns:
        raise InputError(
            f"n_components={n_components} exceeds the number of columns "
            f"(n_features={n_columns}). Each component needs a column, so use at most {n_columns}."
        )
    return np.array_split(np.arange(n_columns), n_components)


def _validate_blocks(n_columns: int, blocks: Sequence[Sequence[int]]) -> list[IntArray]:
    """Check that `blocks` partitions the columns, and return each block as an index array."""
    block_columns: list[IntArray] = [np.array(block, np.intp) for block in blocks]
    if empty_blocks := [i for i, columns in enumerate(block_columns) if columns.size == 0]:
        raise InputError(
            f"blocks[{empty_blocks[0]}] is empty. Each block must contain at least one column."
        )
    all_columns = np.concatenate([[], *block_columns]).astype(np.intp)
    block_counts = np.bincount(all_columns, minlength=n_columns)
    invalid_columns = np.flatnonzero(block_counts != 1)
    if invalid_columns.size:
        column = invalid_columns[0]
        raise InputError(
            f"Column {column} is in {block_counts[column]} blocks. "
            "blocks must contain each column exactly once."
        )
    return block_columns


def _compute_positional_weights(block_size: int, base: int) -> FloatArray:
    """Return `base ** ((m - j) / (m * base ** (1 / base)))` for j = 1..m, with m = `block_size`."""
    exponents = np.arange(block_size - 1, -1, -1) / (block_size * base ** (1 / base))
    return np.asarray(float(base) ** exponents)


def _compute_variance_keys(moments: ColumnMoments, n_rows: int) -> Array:
    """Return integers with exactly the order and ties of the mean-imputed column variances."""
    is_complete = moments.n_observed.min() == n_rows
    # Distinct fractions with denominators up to n differ by at least 1 / n^2, so after scaling by
    # n^2 floor division preserves their order.
    scale = 1 if is_complete else n_rows**2
    exact_dtype = np.int64 if (n_rows * moments.max_value) ** 2 * scale < 2**63 else object
    n_observed, sums, squared_sums = (
        moment.astype(exact_dtype, copy=False)
        for moment in (moments.n_observed, moments.sums, moments.squared_sums)
    )
    numerators: Array = n_observed * squared_sums - sums * sums
    return numerators if is_complete else numerators * scale // np.maximum(n_observed, 1)


def _argsort_descending(keys: Array) -> IntArray:
    """Return the stable descending order of a 1-D array of non-negative integer `keys`."""
    index_bits = len(keys).bit_length()
    if keys.dtype == object or int(keys.max()) >> (62 - index_bits):
        return np.argsort(-keys, kind="stable")
    # Packing the index into the low bits allows `np.sort`, which is much faster than `np.argsort`.
    packed_keys = (-keys << index_bits) + np.arange(len(keys))
    return np.asarray(np.sort(packed_keys) & ((1 << index_bits) - 1))
