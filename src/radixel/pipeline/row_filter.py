"""Exclusion of rows from a fit, with a reason code for each excluded row."""

import numpy as np

from radixel._base.errors import InputError
from radixel._base.types import IntArray
from radixel.matrix.base import Matrix
from radixel.methods.adaptive.kinds import infer_feature_map
from radixel.methods.adaptive.sample import is_mostly_missing
from radixel.pipeline.options import RowFilter
from radixel.table.kinds import AUTO, COUNTS

# Indexed by exclusion code; 0 means that the row is included. Result files contain these strings.
EXCLUSION_REASONS = (
    "",
    "no answers",
    "no counts",
    "a total under --min-total",
    "more missing than --max-missing",
    "too few answers to place",
)


def compute_exclusion_codes(
    matrix: Matrix, declared_kinds: IntArray, row_filter: RowFilter, full_row_size: float = 0
) -> IntArray:
    """Return the (n_rows,) indices into `EXCLUSION_REASONS`; the first reason that applies is used.

    `declared_kinds` has shape (n_columns,). `full_row_size` comes from a fitted model, or is 0 to
    estimate it from `matrix`.
    """
    summary = matrix.row_summary
    n_columns = matrix.shape[1]
    is_all_missing = summary.n_missing == n_columns
    has_no_counts = (summary.totals == 0) & ~is_all_missing
    # An all-zero row is uninformative only if every column holds counts. On a scale, 0 is a value.
    if has_no_counts.any() and not np.isin(declared_kinds, (AUTO, COUNTS)).all():
        has_no_counts[:] = False
    elif has_no_counts.any() and (declared_kinds == AUTO).any():
        has_no_counts &= (infer_feature_map(matrix, declared_kinds).kinds == COUNTS).all()
    is_below_min_total = summary.totals < (row_filter.min_total or 0)
    max_missing = 1 if row_filter.max_missing is None else row_filter.max_missing
    exceeds_max_missing = summary.n_missing > max_missing * n_columns + 1e-9
    exceeds_default_limit = is_mostly_missing(summary.n_missing, n_columns, full_row_size) & (
        row_filter.max_missing is None
    )
    conditions = [
        is_all_missing,
        has_no_counts,
        is_below_min_total,
        exceeds_max_missing,
        exceeds_default_limit,
    ]
    return np.select(conditions, [1, 2, 3, 4, 5]).astype(np.int8)


def count_exclusion_reasons(exclusion_codes: IntArray) -> dict[str, int]:
    """Count the excluded rows by reason, from `exclusion_codes` of shape (n_rows,)."""
    return {
        EXCLUSION_REASONS[code]: int(row_count)
        for code, row_count in enumerate(np.bincount(exclusion_codes))
        if code and row_count
    }


def select_included_rows(matrix: Matrix, exclusion_codes: IntArray) -> Matrix:
    """Return the rows whose entry in `exclusion_codes` (n_rows,) is 0; raise if there are none."""
    if exclusion_codes.all():
        reasons = ", ".join(EXCLUSION_REASONS[code] for code in np.unique(exclusion_codes))
        raise InputError(
            f"Every row was left out ({reasons}). Check the selected columns and the thresholds."
        )
    return matrix.select_rows(exclusion_codes == 0) if exclusion_codes.any() else matrix
