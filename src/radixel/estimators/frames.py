"""Preprocessing of training data frames: ordinal scale inference and checks for id columns."""

import re
from dataclasses import replace

import numpy as np

from radixel._base.text import format_list
from radixel._base.types import TableLike
from radixel.estimators.base import MissingValues
from radixel.matrix.storage import StorageType, get_storage_type
from radixel.pipeline.options import KindSpec
from radixel.readers.guess.knowledge import KNOWN, matches
from radixel.readers.guess.orders import with_orders
from radixel.readers.guess.scales import with_scales_settled
from radixel.table.conversion import as_table
from radixel.table.kinds import AUTO, NOMINAL, ORDINAL, build_kind_notes, resolve_declared_kinds
from radixel.table.table import Table

_MAX_SURVEY_COLUMNS = 2000
_MIN_ID_ROWS = 20


def prepare_training_table(
    X: TableLike, missing_values: MissingValues, kind: KindSpec, *, infer_scales: bool = True
) -> tuple[Table, list[str]]:
    """Convert `X` to a table, and return the table and a list of warnings about its columns.

    For a data frame, ordinal scales and their missing-value codes are inferred as they are for a
    file. With `infer_scales=False`, no value is changed.
    """
    table = as_table(X, missing_values)
    messages = []
    is_frame = get_storage_type(X) in (StorageType.PANDAS, StorageType.POLARS)
    if is_frame and table.variables and get_storage_type(table.values) is StorageType.DENSE:
        if suspect_names := _find_id_and_date_columns(table):
            messages.append(
                "These columns look like ids or dates, but were fitted as variables: "
                f"{format_list(suspect_names, 12)}. Drop them, or make one the index."
            )
        # Columns that are declared nominal keep all their categories.
        declared_kinds = resolve_declared_kinds(kind, replace(table, categories={}))
        skipped_columns = np.flatnonzero((declared_kinds == NOMINAL) | (not infer_scales))
        table = with_orders(table, skipped=skipped_columns.tolist())
        if (
            infer_scales
            and table.shape[1] <= _MAX_SURVEY_COLUMNS
            and np.isin(declared_kinds, (AUTO, ORDINAL)).all()
        ):
            table = with_scales_settled(table, codes=not declared_kinds.any())
        # Inferring an order loses no information, so only notes on values that became missing turn
        # into warnings. Their command-line remedy, "(else --option)", is replaced.
        lossy_notes = [note for note in table.notes if "missing" in note.partition(" (else")[0]]
        messages += [
            re.sub(r" \(else .*", ". To keep these values, pass `kind`.", note)
            for note in lossy_notes
        ]
    return table, [*messages, *build_kind_notes(kind, table)]


def _find_id_and_date_columns(table: Table) -> list[str]:
    """Return the names of the columns that appear to hold row identifiers or dates.

    All text columns are checked. In a very wide table, only the first three other columns are.
    """
    n_rows, n_columns = table.shape
    n_leading_columns = 3 if n_columns > _MAX_SURVEY_COLUMNS else n_columns
    suspect_names = []
    for j in sorted({*table.categories, *range(n_leading_columns)}):
        name = (table.variables or ())[j]
        categories = table.categories.get(j)
        if categories is None:
            is_suspect = (
                matches(KNOWN["names"]["id"], name)
                and len(np.unique(table.values[:, j])) > 0.9 * n_rows >= _MIN_ID_ROWS
            )
        else:
            are_dates = categories.levels and all(
                re.match(KNOWN["names"]["time"], label) for label in categories.levels[:50]
            )
            is_suspect = bool(are_dates) or len(categories.levels) > 0.9 * n_rows >= _MIN_ID_ROWS
        if is_suspect:
            suspect_names.append(name)
    return suspect_names
