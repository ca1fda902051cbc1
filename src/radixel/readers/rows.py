"""Row filtering and case weights, based on a column of the table or of another file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel.readers.labels import get_row_ids, read_labels, split_source
from radixel.readers.options import ReadOptions
from radixel.readers.raw_table import parse_numbers
from radixel.table.conditions import Condition
from radixel.table.recoding import to_float_array
from radixel.table.table import Table
from radixel.table.weights import compute_effective_sample_size, resolve_weights


def apply_row_conditions(table: Table, options: ReadOptions) -> Table:
    """Return the rows of `table` that satisfy every condition in `options.where`."""
    row_mask = np.ones(table.shape[0], bool)
    notes = []
    for expression in options.where:
        condition = Condition.from_text(expression, "--where")
        _, cells = _resolve_column(condition.column, table, "--where", options.encoding)
        row_mask &= condition.compute_mask(cells)
        if not row_mask.any():
            raise InputError(f"No row meets all of --where {format_list(options.where)}.")
        notes.append(f"Kept {row_mask.sum():,} of {len(row_mask):,} rows, where {expression}.")
    filtered_table = table if row_mask.all() else table.with_rows(row_mask)
    return replace(filtered_table, notes=(*table.notes, *notes))


def apply_case_weights(table: Table, options: ReadOptions) -> Table:
    """Set the case weights from `options.weights`, or else from the file's own weight column.

    Weights affect only fitting, so they are removed if `options.model` is set.
    """
    source = options.weights or table.weight
    if options.weights == "none" or options.model or not source:
        return replace(table, weight=None)
    name, cells = _resolve_column(source, table, "--weights", options.encoding)
    texts = pl.Series(cells, dtype=pl.String)
    numbers = parse_numbers(texts, decimal_comma=True)
    if len(unparsed := texts.filter(numbers.is_null()).drop_nulls()):
        raise InputError(
            f"The weights in {name!r} must be numbers, got {format_list(unparsed.unique(), 3)}."
        )
    table = replace(table, metadata={**table.metadata, name: numbers.to_list()}, weight=name)
    weights = resolve_weights(table)
    effective_size = table.shape[0] if weights is None else compute_effective_sample_size(weights)
    note = f"Weighted by {name!r}: the effective number of rows is {effective_size:,.0f}"
    note += "." if options.weights else " (else --weights none)."
    return replace(table, notes=(*table.notes, note))


def list_auxiliary_files(options: ReadOptions) -> list[Path]:
    """Return the paths that --where, --weights and --annotations may refer to."""
    where_sources = [
        Condition.from_text(expression, "--where").column for expression in options.where
    ]
    sources = *where_sources, options.weights, options.annotations
    return [split_source(source)[0] for source in sources if source]


def _resolve_column(
    source: str, table: Table, option: str, encoding: str
) -> tuple[str, Sequence[str | None]]:
    """Return the name and the n_rows text cells of the column that `source` specifies.

    `source` is FILE[:COLUMN], "id", or the name of a variable or metadata column of `table`.
    """
    if not split_source(source)[0].is_file():
        names = [*table.metadata, *(table.variables or ()), "id"]
        matched_names = [name for name in names if name == source] or [
            name for name in names if name.casefold() == source.casefold()
        ]
        if not matched_names:
            raise InputError(
                f"{option} {source}: there is no such file, nor a column of that name. The "
                f"columns are {format_list(names, 8)}."
            )
        return matched_names[0], _get_text_column(table, matched_names[0])
    columns = read_labels(source, table, option, encoding).columns
    if len(columns) > 1:
        raise InputError(
            f"{option} requires one column, got {format_list(columns)}. Specify it as "
            f"{option} FILE:COLUMN."
        )
    return next(iter(columns.items()))


def _get_text_column(table: Table, name: str) -> Sequence[str | None]:
    """Return the metadata column or variable `name` as text, or the row ids if it is neither."""
    if name in table.metadata:
        return table.metadata[name]
    if name not in (table.variables or ()):
        return get_row_ids(table)
    column_table = table.with_columns([list(table.variables or ()).index(name)])
    codes, inverse = np.unique(to_float_array(column_table)[:, 0], return_inverse=True)
    categories = column_table.categories.get(0)

    def format_code(code: float) -> str | None:
        if code != code:  # NaN
            return None
        return categories.levels[int(code)] if categories else f"{code:.15g}"

    texts = [format_code(code) for code in codes]
    return [texts[i] for i in inverse.tolist()]
