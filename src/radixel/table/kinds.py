"""Column data kinds, and resolution of the `kind` parameter to one kind per column."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from radixel._base.errors import InputError, validate_choice
from radixel._base.text import format_list
from radixel._base.types import IntArray
from radixel.table.schema import Schema
from radixel.table.table import Table

KINDS = ("auto", "counts", "binary", "ordinal", "nominal")
AUTO, COUNTS, BINARY, ORDINAL, NOMINAL = range(5)


def resolve_declared_kinds(kind: Any, table: Table) -> IntArray:
    """Return each column's index in `KINDS`, as an array of shape (n_columns,).

    A categorical column that is declared ordinal or counts, but has no known order, is nominal.
    """
    kinds = _parse_kinds(kind, table)
    kinds[_find_unordered_columns(kinds, table)] = NOMINAL
    return kinds


def build_kind_notes(kind: Any, table: Table) -> list[str]:
    """Return a note that lists the columns that `resolve_declared_kinds` makes nominal, if any."""
    unordered_columns = _find_unordered_columns(_parse_kinds(kind, table), table)
    if not unordered_columns:
        return []
    names = format_list(table.variables[j] if table.variables else j for j in unordered_columns)
    return [
        f"Kept as nominal, since their categories have no known order: {names}. Specify the order "
        "with --order, or use an ordered categorical."
    ]


def _find_unordered_columns(kinds: IntArray, table: Table) -> list[int]:
    """Return the ordinal or count columns whose categories are in merely alphabetical order.

    `kinds` has shape (n_columns,). A column with at most two categories needs no order.
    """

    def is_numerically_sorted(labels: tuple[str, ...]) -> bool:
        return all(map(str.isdecimal, labels)) and list(labels) == sorted(labels, key=int)

    return [
        j
        for j, categories in table.categories.items()
        if kinds[j] in (ORDINAL, COUNTS)
        and not (
            categories.ordered
            or len(categories.levels) < 3
            or is_numerically_sorted(categories.levels)
        )
    ]


def _parse_kinds(kind: Any, table: Table) -> IntArray:
    """Expand `kind`, a string, sequence or mapping, to `KINDS` indices of shape (n_columns,)."""

    def get_kind_index(name: object) -> int:
        return KINDS.index(validate_choice("kind", name, KINDS))

    schema = Schema.from_table(table)
    default_kind = get_kind_index(kind) if isinstance(kind, str) else AUTO
    kinds = np.full(schema.n_columns, default_kind, np.int8)
    if isinstance(kind, str) and kind != "nominal":
        kinds[list(table.categories)] = AUTO  # a table-wide kind applies only to numeric columns
    if isinstance(kind, Mapping):
        for column, name in kind.items():
            kinds[schema.get_column_index(column, "kind")] = get_kind_index(name)
    elif not isinstance(kind, str):
        if not isinstance(kind, Collection) or len(kind) != schema.n_columns:
            received = f"{len(kind)} entries" if isinstance(kind, Collection) else repr(kind)
            raise InputError(
                f"kind must be one of {', '.join(KINDS)}; a list with one kind for each of the "
                f"{schema.n_columns} columns; or a dict from columns to kinds. Got {received}."
            )
        kinds[:] = [get_kind_index(name) for name in kind]
    for j, categories in table.categories.items():
        if kinds[j] == AUTO:
            kinds[j] = ORDINAL if categories.ordered else NOMINAL
    if table.kind != "auto":
        kinds[kinds == AUTO] = get_kind_index(table.kind)
    return kinds


def format_kinds(kinds: IntArray) -> str:
    """Format `kinds`, of shape (n_columns,), as "3 binary, 2 nominal", or as one shared name."""
    column_counts = {
        name: count for k, name in enumerate(KINDS) if (count := np.count_nonzero(kinds == k))
    }
    return ", ".join(
        f"{count:,} {name}" if len(column_counts) > 1 else name
        for name, count in column_counts.items()
    )
