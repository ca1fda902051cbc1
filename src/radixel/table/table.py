"""A matrix of discrete values with row names, column names and metadata."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from radixel._base.errors import InputError
from radixel._base.types import BoolArray
from radixel.kernels.cells import MAX_CELL_VALUE
from radixel.matrix.base import Matrix
from radixel.matrix.containers import select_columns, select_rows
from radixel.matrix.records import InvalidCellError
from radixel.matrix.wrap import as_matrix
from radixel.table.rules import Rules

UNCHECKED_CATEGORY = "(not ticked)"  # category 0 of a checkbox column; stored in model files


class NonIntegerValueError(InputError):
    """A cell of a table is fractional or infinite."""


class Categories(NamedTuple):
    """The category labels of a column: the code i represents `levels[i]`."""

    levels: tuple[str, ...]
    ordered: bool = False

    @property
    def is_checkbox(self) -> bool:
        return self.levels[:1] == (UNCHECKED_CATEGORY,)


@dataclass(frozen=True)
class Table:
    """A table with observations in rows and variables in columns, accepted by every estimator.

    Parameters
    ----------
    values : ndarray or sparse matrix of shape (n_samples, n_features)
        Integer values. For a large file, a lazy array that is read in chunks.
    ids : sequence of length n_samples, optional
        The name of each row.
    variables : sequence of str of length n_features, optional
        The name of each column.
    categories : dict, optional
        A mapping from the index of each text column to the labels (`levels`) of its codes.
    missing_codes : tuple of int, optional
        Values that mark a missing cell. NaN is always missing.
    annotations : dict of sequences of length n_features, optional
        Text attributes of the variables, such as taxonomy or gene symbols.
    metadata : dict of sequences of length n_samples, optional
        Attributes of the observations that are not used as variables.
    kind : str, default="auto"
        The kind of data, if the file format determines it.
    notes : tuple of str, optional
        Messages that describe what the reader inferred and what it excluded.
    weight : str, optional
        The key in `metadata` of the sample weights that a fit uses.
    rules : Rules, optional
        The preprocessing that the reader applied, which a fitted model repeats on new rows.
    """

    values: Any
    ids: Sequence[Any] | None = None
    variables: Sequence[str] | None = None
    categories: Mapping[int, Categories] = field(default_factory=dict)
    missing_codes: tuple[int, ...] = ()
    annotations: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    metadata: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    kind: str = "auto"
    notes: tuple[str, ...] = ()
    weight: str | None = None
    rules: Rules = Rules()  # noqa: RUF009
    # `_reread_file(table, model)` parses the source file again as the model's training data was
    # parsed. With init=False, a table derived by `dataclasses.replace` does not inherit it.
    _reread_file: Callable[["Table", Any], "Table"] | None = field(
        default=None, init=False, compare=False
    )

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return int(self.values.shape[0]), int(self.values.shape[1])

    def __repr__(self) -> str:
        return "Table({:,} observations, {:,} variables)".format(*self.shape)

    def with_columns(self, column_indices: Sequence[int]) -> "Table":
        """Select variables by index.

        Parameters
        ----------
        column_indices : sequence of int of length n_selected
            The zero-based indices of the columns to keep, in output order.

        Returns
        -------
        Table of shape (n_samples, n_selected)
            The selected columns, with their names, categories and annotations.
        """
        values = select_columns(self.values, column_indices)
        variables = None if self.variables is None else [self.variables[j] for j in column_indices]
        return replace(
            self,
            values=values,
            variables=variables,
            categories={
                new_index: self.categories[old_index]
                for new_index, old_index in enumerate(column_indices)
                if old_index in self.categories
            },
            annotations={
                name: [texts[j] for j in column_indices] for name, texts in self.annotations.items()
            },
        )

    def with_rows(self, row_mask: BoolArray) -> "Table":
        """Select observations by a boolean mask.

        Parameters
        ----------
        row_mask : ndarray of bool of shape (n_samples,)
            True for each row to keep.

        Returns
        -------
        Table of shape (n_selected, n_features)
            The selected rows, with their ids and metadata. If this table has no ids, the new ids
            are the original one-based row numbers.
        """
        rows = np.flatnonzero(row_mask).tolist()
        return replace(
            self,
            values=select_rows(self.values, row_mask),
            ids=[str(i + 1) if self.ids is None else self.ids[i] for i in rows],
            metadata={name: [column[i] for i in rows] for name, column in self.metadata.items()},
        )

    @contextmanager
    def as_matrix(self, first_row: int = 0) -> Iterator[Matrix]:
        """Yield the values as an internal `Matrix`, and report invalid cells by name.

        Parameters
        ----------
        first_row : int, default=0
            The index in `ids` of the first row of `values`, if `values` is a chunk of rows.

        Yields
        ------
        Matrix of shape (n_samples, n_features)
            A view of the values.
        """
        try:
            yield as_matrix(self.values, self.missing_codes)
        except InvalidCellError as error:
            row = _format_index(first_row + error.row, self.ids)
            column = _format_index(error.column, self.variables)
            message = _format_invalid_cell(error.value, f"row {row}, column {column}")
            error_type = InputError if float(error.value).is_integer() else NonIntegerValueError
            raise error_type(message) from None


def _format_index(index: int, names: Sequence[Any] | None) -> str:
    """Format a row or column index, followed by its name if the name differs from the index."""
    if names is None or str(names[index]) == str(index):
        return str(index)
    return f"{index} ({str(names[index])!r})"


def _format_invalid_cell(value: float, location: str) -> str:
    """Return the error message for an infinite, fractional, negative or too large `value`."""
    # scikit-learn's estimator checks expect "Negative values in data".
    if np.isinf(value):
        return (
            f"Values must be whole numbers, but {location} is {value}. Use NaN for missing cells."
        )
    if value != int(value):
        return (
            f"Values must be whole numbers, but {location} is {value:.9g}. Use raw counts rather "
            "than log-scaled or normalised values; bin or drop a column of continuous measurements."
        )
    if value < 0:
        return (
            f"Negative values in data: {location} is {int(value)}. If this value marks a missing "
            f"cell, pass missing_values={int(value)} or --missing {int(value)}. If the column is "
            "an ordinal scale, shift it to start at 0, or list its categories with --order. "
            "Otherwise, drop the column."
        )
    return (
        f"Values must be at most 2^40 = {MAX_CELL_VALUE:,}, but {location} is {int(value):,}. "
        "If the column contains ids or timestamps, drop it."
    )
