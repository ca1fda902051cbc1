"""Conversion of long-format tables, which have one row per count, to sparse matrices."""

import numpy as np
import polars as pl
import scipy.sparse as sp

from radixel._base.errors import InputError
from radixel.readers.options import ReadOptions, match_columns
from radixel.readers.raw_table import MISSING_TOKENS, RawTable, normalize_text
from radixel.table.table import Table


def pivot_long_table(raw_table: RawTable, options: ReadOptions) -> Table:
    """Pivot the (ROW, COLUMN[, COUNT]) columns that `options.long` names to a sparse table.

    Without a COUNT column, each record counts 1. Counts of duplicate (ROW, COLUMN) keys are summed.
    """
    column_indices = match_columns(raw_table.column_names, options.long, "--long")
    if len(column_indices) not in (2, 3):
        raise InputError(
            "--long requires two or three columns, ROW,COLUMN or ROW,COLUMN,COUNT; "
            f"got {len(column_indices)}."
        )
    key_indices, count_indices = column_indices[:2], column_indices[2:]
    keys = [
        normalize_text(raw_table.get_text_column(j), [*MISSING_TOKENS[:1], "NA", *options.missing])
        for j in key_indices
    ]
    has_keys = (keys[0].is_not_null() & keys[1].is_not_null()).to_numpy()
    if not has_keys.any():
        raise InputError("No row has a value in both the ROW and the COLUMN column of --long.")
    notes = []
    if not has_keys.all():
        notes.append(f"Left out {(~has_keys).sum():,} rows that lack a row or column name.")
    if count_indices and count_indices[0] in raw_table.non_numeric_columns:
        raise InputError(
            f"The counts in {raw_table.column_names[count_indices[0]]!r} must be integers, "
            "got text."
        )
    counts = (
        raw_table.get_numeric_block(count_indices)[has_keys, 0]
        if count_indices
        else np.ones(has_keys.sum(), np.int32)
    )
    negative_indices = np.flatnonzero((counts < 0) & ~np.isin(counts, options.missing_codes))
    if negative_indices.size:
        raise InputError(
            "The counts of --long must be non-negative integers, got "
            f"{counts[negative_indices[0]]:g}. If that is a missing-value code, use --missing."
        )
    if options.missing_codes:
        counts = np.where(np.isin(counts, options.missing_codes), np.nan, counts)
    if options.blank == "zero":
        counts = np.nan_to_num(counts)
    axis_labels = [key.filter(has_keys).unique(maintain_order=True) for key in keys]
    coordinates = [
        key.filter(has_keys).cast(pl.Enum(labels)).to_physical().to_numpy()
        for key, labels in zip(keys, axis_labels, strict=True)
    ]
    values = sp.csr_array(
        (counts.astype(np.result_type(counts, np.int64)), tuple(coordinates)),
        tuple(map(len, axis_labels)),
    )
    ids, variables = axis_labels
    return Table(values, ids.to_list(), variables.to_list(), notes=(*raw_table.notes, *notes))
