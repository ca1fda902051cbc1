"""The training sample, which depends on the content of the rows and not on their order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from radixel._base.errors import InputError
from radixel._base.types import Array, BoolArray, FloatArray, HashArray, IntArray
from radixel.matrix.base import InMemoryMatrix, Matrix
from radixel.matrix.hashing import compute_range_keys, hash_splitmix64
from radixel.matrix.pooling import find_nonzero_columns, make_column_pooler
from radixel.matrix.records import RowSummary
from radixel.matrix.wrap import gather_in_memory
from radixel.methods.clusters import format_too_many_clusters_error
from radixel.table.weights import compute_effective_sample_size

MAX_SAMPLE_ROWS = 20_000
_MIN_SAMPLE_ROWS = 1500
# Budgets of non-zero cells, each of which takes about 16 bytes during the fit.
_TARGET_SAMPLE_CELLS = 2**22
_MAX_SAMPLE_CELLS = 2**24
_MAX_WIDE_SAMPLE_CELLS = 2**25  # above this, the columns are subsampled too
_ROW_OVERHEAD_CELLS = 256  # the fixed cost of a row in the neighbour graphs, counted in cells
# All-zero columns are pooled in a table that is wider and sparser than these limits.
_POOLING_MIN_COLUMNS = 2**17
_POOLING_MAX_DENSITY = 0.02
_DEDUPLICATION_MIN_DISTINCT_ROWS = 20
_MAX_CHANCE_DUPLICATE_NONZEROS = 100  # rows with more non-zero cells do not recur by chance


@dataclass(frozen=True)
class Sample:
    """The rows to which the model is fitted, held in memory."""

    row_indices: IntArray  # (n_sample,), indices into the table
    column_mask: BoolArray  # (n_columns,), the columns in `matrix`: all, unless the table is wide
    matrix: InMemoryMatrix
    summary: RowSummary  # over all table columns, regardless of `column_mask`
    keys: HashArray  # (n_sample,), pseudo-random functions of row content, ascending
    pool_column: int | None = None  # as in `FeatureMap`

    @cached_property
    def distinct_indices(self) -> IntArray:
        """The index of the first occurrence of each distinct row, sorted by row hash."""
        return np.unique(self.summary.hashes, return_index=True)[1]

    def __len__(self) -> int:
        return len(self.row_indices)


def draw_sample(
    matrix: Matrix,
    summary: RowSummary,
    n_nominal: int,
    n_clusters: int,
    required_rows: IntArray | None = None,
    weights: FloatArray | None = None,
    n_sample_rows: int = 0,
) -> Sample:
    """Draw the rows with the smallest content-based random keys.

    The sample contains at least `n_clusters` distinct rows, and the rows indexed by
    `required_rows`. A nonzero `n_sample_rows` replaces the default size. `n_nominal` is the number
    of nominal columns. With `weights` (n_rows,), the inclusion probabilities follow the weights and
    the size is at most the effective sample size, so the sample can be treated as unweighted.
    """
    n_columns = matrix.shape[1]
    hash_order = np.argsort(summary.hashes)
    n_rows = len(hash_order)
    # The per-row arrays below are in `hash_order`.
    hashes = summary.hashes[hash_order]
    is_first = np.r_[True, hashes[1:] != hashes[:-1]]
    n_distinct = int(is_first.sum())
    if n_clusters > n_distinct:
        raise InputError(format_too_many_clusters_error(n_clusters, n_distinct))
    # Each duplicate gets a separate key, so that it is sampled independently.
    positions = np.arange(n_rows)
    duplicate_ranks = positions - np.maximum.accumulate(np.where(is_first, positions, 0))
    random_keys = hash_splitmix64(hash_splitmix64(hashes) + duplicate_ranks.astype(np.uint64))

    cells_per_row = max(1, n_nominal, (summary.n_nonzero.sum() + summary.n_missing.sum()) / n_rows)
    sample_size = n_sample_rows or _choose_sample_size(n_rows, cells_per_row)
    is_excluded = is_mostly_missing(summary.n_missing[hash_order], n_columns)
    is_excluded |= _find_redundant_duplicates(duplicate_ranks, is_first, summary)
    random_keys = np.where(is_excluded, np.uint64(2**64 - 1), random_keys >> 1)
    sample_size = min(sample_size, n_rows - int(is_excluded.sum()))
    priorities: Array = random_keys
    if weights is not None:
        eligible_weights = weights[hash_order] * ~is_excluded
        effective_size = round(compute_effective_sample_size(eligible_weights))
        sample_size = max(1, min(sample_size, effective_size))
        priorities = np.divide(
            random_keys, eligible_weights, out=np.full(n_rows, np.inf), where=eligible_weights > 0
        )
        # Rehash, because drawn rows of low weight have small keys and would all sort first.
        random_keys[:] = hash_splitmix64(random_keys) >> 1
    drawn = np.argpartition(priorities, sample_size - 1)[:sample_size]
    if len(np.unique(hashes[drawn])) < n_clusters:
        drawn = np.union1d(drawn, np.flatnonzero(is_first)[:n_clusters])
    if required_rows is not None:
        required_positions = np.searchsorted(hashes, summary.hashes[required_rows])
        random_keys[required_positions] %= random_keys[drawn].max()  # interleave with drawn rows
        drawn = np.union1d(drawn, required_positions)
    drawn = drawn[np.lexsort((hashes[drawn], random_keys[drawn]))]

    row_indices = hash_order[drawn]
    keys = random_keys[drawn]
    sample_summary = summary.take_rows(row_indices)
    density = (sample_summary.n_nonzero + sample_summary.n_missing).mean() / n_columns
    # In a very wide table, drop columns instead of rows, because small clusters need the rows.
    column_fraction = _MAX_WIDE_SAMPLE_CELLS / (cells_per_row * len(row_indices))
    if column_fraction < 1:
        column_mask = compute_range_keys(0, n_columns) < column_fraction * 2**64
        sample_matrix = gather_in_memory(matrix.select_columns(column_mask), row_indices, density)
        return Sample(row_indices, column_mask, sample_matrix, sample_summary, keys)
    sample_matrix = gather_in_memory(matrix, row_indices, density)
    if n_columns > _POOLING_MIN_COLUMNS and density < _POOLING_MAX_DENSITY and not n_nominal:
        column_mask = find_nonzero_columns(sample_matrix)
        if 0 < np.count_nonzero(column_mask) < n_columns / 2:
            pool_column = int(column_mask.argmin())
            column_mask[pool_column] = True
            pooled_matrix = make_column_pooler(column_mask, pool_column)(sample_matrix)
            return Sample(
                row_indices, column_mask, pooled_matrix, sample_summary, keys, pool_column
            )
    return Sample(row_indices, np.ones(n_columns, bool), sample_matrix, sample_summary, keys)


def estimate_full_row_size(n_missing: IntArray, n_columns: int) -> float:
    """Return the 90th percentile of observed cells per row; `n_missing` has shape (n_rows,)."""
    return n_columns - float(np.quantile(n_missing, 0.1)) if n_missing.any() else float(n_columns)


def is_mostly_missing(n_missing: IntArray, n_columns: int, full_row_size: float = 0) -> BoolArray:
    """Flag the rows with fewer observed cells than a third of `full_row_size`.

    Such rows would project near the origin and form a spurious cluster. `n_missing` has shape
    (n_rows,), and is used to estimate `full_row_size` if that is 0.
    """
    full_row_size = full_row_size or estimate_full_row_size(n_missing, n_columns)
    return n_missing > n_columns - full_row_size / 3


def _find_redundant_duplicates(
    duplicate_ranks: IntArray, is_first: BoolArray, summary: RowSummary
) -> BoolArray:
    """Flag the duplicate rows that would make noise look like structure.

    If rows are too long to recur by chance, all duplicates are flagged. Otherwise, if every row
    occurs at least m times, only one occurrence in m is kept. Both arrays have shape (n_rows,) and
    are in hash order; `duplicate_ranks` numbers the occurrences of each distinct row from 0.
    """
    multiplicities = np.diff(np.flatnonzero(is_first), append=len(duplicate_ranks))
    if len(multiplicities) < _DEDUPLICATION_MIN_DISTINCT_ROWS:
        return np.zeros(len(duplicate_ranks), bool)
    if summary.n_nonzero.mean() > _MAX_CHANCE_DUPLICATE_NONZEROS:
        return np.asarray(duplicate_ranks > 0)
    return np.asarray(duplicate_ranks % multiplicities.min() > 0)


def _choose_sample_size(n_rows: int, cells_per_row: float) -> int:
    """Return the number of rows to sample.

    Fitting costs about 30 prediction passes per row, so a large table gets a sample of n_rows / 30.
    """
    target_size = max(_TARGET_SAMPLE_CELLS / (cells_per_row + _ROW_OVERHEAD_CELLS), n_rows / 30)
    capped_size = min(target_size, MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS / cells_per_row)
    return int(min(n_rows, max(capped_size, _MIN_SAMPLE_ROWS)))
