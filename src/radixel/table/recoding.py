"""Application of missing-code and assay `Rules` to the values of a table."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from radixel._base.types import Array, BoolArray, FloatArray
from radixel.matrix.containers import materialize_array, to_dense_array
from radixel.matrix.hashing import compute_range_keys
from radixel.table.rules import Assay, MissingCodeRule
from radixel.table.table import Table


def to_float_array(table: Table) -> FloatArray:
    """Return a dense float copy of shape (n_rows, n_columns), with NaN in missing cells."""
    dense = to_dense_array(table.values)
    values = np.array(dense, np.result_type(np.float32, dense.dtype), order="F")
    if table.missing_codes:
        values[np.isin(values, table.missing_codes)] = np.nan
    return values


def compute_name_mask(names: Sequence[str], selected_names: Collection[str]) -> BoolArray:
    """Return a mask of shape (len(names),) of the `names` that are in `selected_names`."""
    return np.fromiter(map(set(selected_names).__contains__, names), bool, len(names))


def apply_missing_codes(
    table: Table, rules: tuple[MissingCodeRule, ...], column_names: Sequence[str]
) -> Table:
    """Replace each rule's codes by NaN in the rule's numeric columns, and record the rules."""
    values = to_float_array(table)
    for rule in rules:
        column_mask = compute_name_mask(column_names, rule.variables)
        column_mask[list(table.categories)] = False
        values[np.isin(values, rule.codes) & column_mask] = np.nan
    return replace(table, values=values, missing_codes=(), rules=table.rules._replace(codes=rules))


def compute_assay_totals(table: Table, assay_masks: Sequence[BoolArray]) -> tuple[Any, FloatArray]:
    """Sum each row over the columns of each assay; each mask has shape (n_columns,).

    Return a float64 CSR copy of the counts, with NaN in missing cells, and the totals, of shape
    (n_rows, n_assays).
    """
    counts = sp.csr_array(materialize_array(table.values), dtype=np.float64, copy=True)
    counts.data[np.isin(counts.data, table.missing_codes)] = np.nan
    zero_filled = sp.csr_array(
        (np.nan_to_num(counts.data), counts.indices, counts.indptr), counts.shape
    )
    return counts, zero_filled @ np.column_stack(assay_masks).astype(float)


def equalize_assay_depths(
    table: Table, assays: tuple[Assay, ...], column_names: Sequence[str]
) -> Table:
    """Scale each row's assays to the same relative depth, and round the counts to integers.

    The relative depth is the row's total in an assay divided by `Assay.total`. The target is the
    row's maximum relative depth, so counts are only scaled up and none is rounded to zero.
    """
    assay_masks = [compute_name_mask(column_names, assay.variables) for assay in assays]
    counts, totals = compute_assay_totals(table, assay_masks)
    depths = totals / [assay.total for assay in assays]
    factors = depths.max(axis=1, keepdims=True) / np.where(depths > 0, depths, np.inf)
    row_indices = np.repeat(np.arange(table.shape[0]), np.diff(counts.indptr))
    # Dither the rounding with a pseudorandom offset in [0, 1) for each column. Otherwise, all the
    # equal counts of a row would be rounded in the same direction.
    dither: Array = (compute_range_keys(0, table.shape[1]) >> 12) / 2**52
    assay_indices = np.argmax(assay_masks, axis=0)
    scaled = counts.data * factors[row_indices, assay_indices[counts.indices]]
    counts.data = np.floor(scaled + dither[counts.indices] * (1 - 1e-6) + 5e-7)
    rules = table.rules._replace(assays=assays)
    return replace(table, values=counts, missing_codes=(), rules=rules)
