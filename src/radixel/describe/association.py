"""Strength and significance of the association in a two-way contingency table."""

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.methods.adaptive.labels import relabel_consecutively

_MAX_PERMUTED_ROWS = 5000
_PERMUTATIONS_PER_BATCH = 111
_MAX_PERMUTATION_BATCHES = 9
_EARLY_STOP_COUNT = 20  # permutations at least as extreme as the observed table


def compute_cramers_v(counts: IntArray) -> float:
    """Return Cramér's V of a 2-D contingency table, with Bergsma's (2013) bias correction.

    V is about 0 under independence, and 1 if one variable determines the other.
    """
    n = int(counts.sum())
    dof_per_axis = np.array(counts.shape) - 1
    corrected_phi_squared = _compute_phi_squared(counts) - dof_per_axis.prod() / max(n - 1, 1)
    max_phi_squared = (dof_per_axis - dof_per_axis**2 / max(n - 1, 1)).min()
    if max_phi_squared > 0:
        return float(np.sqrt(np.clip(corrected_phi_squared / max_phi_squared, 0, 1)))
    return 0.0


def compute_permutation_p_value(counts: IntArray) -> float:
    """Return the Monte Carlo p-value of the chi-square statistic of a 2-D contingency table.

    The test subsamples at most `_MAX_PERMUTED_ROWS` observations, and stops early by the
    sequential rule of Besag and Clifford.
    """
    rng = np.random.default_rng(0)
    sampled_counts = rng.multivariate_hypergeometric(
        counts.ravel(), min(int(counts.sum()), _MAX_PERMUTED_ROWS)
    )
    sampled_cells = np.repeat(np.arange(len(sampled_counts)), sampled_counts)
    row_codes, column_codes = map(relabel_consecutively, np.divmod(sampled_cells, counts.shape[1]))
    shape = int(row_codes.max()) + 1, int(column_codes.max()) + 1

    def compute_statistics(permuted_codes: IntArray) -> FloatArray:
        """Return phi squared for each row of `permuted_codes`, of shape (n_tables, n_sampled)."""
        n_tables = len(permuted_codes)
        cells = (np.arange(n_tables)[:, None] * shape[0] + row_codes) * shape[1] + permuted_codes
        tables = np.bincount(cells.ravel(), minlength=n_tables * shape[0] * shape[1])
        return _compute_phi_squared(tables.reshape(-1, *shape))

    observed_statistic = compute_statistics(column_codes[None])[0]
    max_permutations = _PERMUTATIONS_PER_BATCH * _MAX_PERMUTATION_BATCHES
    n_extreme = n_permutations = 0
    while n_extreme < _EARLY_STOP_COUNT and n_permutations < max_permutations:
        permuted_codes = rng.permuted(np.tile(column_codes, (_PERMUTATIONS_PER_BATCH, 1)), axis=1)
        n_extreme += int((compute_statistics(permuted_codes) >= observed_statistic - 1e-12).sum())
        n_permutations += _PERMUTATIONS_PER_BATCH
    return (n_extreme + 1) / (n_permutations + 1)


def _compute_phi_squared(counts: IntArray) -> FloatArray:
    """Return chi-square / n for contingency tables of shape (..., n_rows, n_columns)."""
    row_totals = counts.sum(axis=-1, keepdims=True)
    column_totals = counts.sum(axis=-2, keepdims=True).astype(float)
    margin_products = row_totals * column_totals
    return np.asarray((counts.astype(float) ** 2 / margin_products).sum(axis=(-2, -1)) - 1)
