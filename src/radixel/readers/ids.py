"""Inference of the id columns of a `RawTable`, and validation of row ids."""

from functools import reduce

import numpy as np
import polars as pl

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel.readers.guess import roles
from radixel.readers.options import ReadOptions, match_columns
from radixel.readers.raw_table import RawTable


def infer_id_columns(raw_table: RawTable, options: ReadOptions, is_transposed: bool) -> list[int]:
    """Return the index of the column that identifies the file's rows, as a list of 0 or 1 items."""
    names = raw_table.column_names
    if len(names) < 2:
        return []
    first_name, first_column = names[0], raw_table.get_column(0)
    if is_transposed:
        has_row_names = roles.names_variables(first_name, first_column) or roles.holds_ids(
            first_name, first_column
        )
        return [0] if has_row_names and first_name not in options.fitted_feature_names else []
    # Columns that --use or --drop matches.
    matched_indices = {
        j for patterns in (options.use, options.drop) for j in match_columns(names, patterns, None)
    }
    # A variable can have an id-like name, such as PartyID.
    is_first_variable = first_name in options.fitted_feature_names or (
        0 in matched_indices and first_column.n_unique() < len(first_column)
    )
    if not is_first_variable and roles.holds_ids(first_name, first_column):
        return [0]
    return [
        j
        for j in roles.hinted(names)
        if j not in matched_indices
        and names[j]
        and names[j] not in options.fitted_feature_names
        and roles.names_ids(names[j])
        # In a short table, numbers can be distinct by chance.
        and (j in raw_table.non_numeric_columns or len(raw_table) > 10)
        and raw_table.get_column(j).drop_nulls().n_unique() == len(raw_table)
    ][:1]


def join_text_columns(raw_table: RawTable, column_indices: list[int]) -> pl.Series:
    """Concatenate the text of the given columns in each row, separated by spaces."""
    first_column, *other_columns = (
        raw_table.get_text_column(j).fill_null("") for j in column_indices
    )
    return reduce(
        lambda joined, column: (joined + " " + column).str.strip_chars(),
        other_columns,
        first_column,
    )


def validate_ids(ids: pl.Series) -> list[str]:
    """Return `ids` as a list, with blanks replaced by "row N"; raise InputError for duplicates."""
    # pandas writes an integer column that has missing values as floats.
    if ids.head(50).str.ends_with(".0").any() and ids.str.contains(r"^(\d+\.0)?$").all():
        ids = ids.str.strip_suffix(".0")
    if (is_blank := ids == "").any():
        ids = ids.scatter(is_blank.arg_true(), "row " + (is_blank.arg_true() + 1).cast(pl.String))
    # Sorting the hashes rules out duplicates several times faster than n_unique() does.
    if not np.diff(np.sort(ids.hash().to_numpy())).all() and ids.n_unique() < len(ids):
        duplicates = ids.filter(ids.is_duplicated()).unique(maintain_order=True)
        raise InputError(
            f"Some ids occur more than once: {format_list(duplicates)}. "
            "Specify the columns that together identify a row with --id A,B. For a table with one "
            "row per count, use --long. If the first column is a variable, use --use '*'. "
            "If the rows are genes or taxa, use --observations columns."
        )
    return ids.to_list()
