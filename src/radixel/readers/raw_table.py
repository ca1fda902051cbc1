"""The parsed columns of a tabular file before roles are assigned, and parsing of numeric text."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from radixel._base.types import Array, BoolArray, IntArray
from radixel.table.frames import map_columns

MISSING_TOKENS = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", ".", "?")
_BOOLEAN_DIGITS = {"TRUE": "1", "True": "1", "true": "1", "FALSE": "0", "False": "0", "false": "0"}
_FULL_WIDTH_DIGITS = {chr(0xFF10 + digit): str(digit) for digit in range(10)}
# Thousands separated by commas, spaces or apostrophes: 1,234.5 or 1 234.
_THOUSANDS_PATTERN = r"^[+-]?[1-9]\d{0,2}((,\d{3})+|([ '’\u{a0}\u{202f}]\d{3})+)(\.\d+)?$"  # noqa: RUF001
# Thousands separated by dots that cannot be decimal points: 1.234.567 or 1.234,5.
_DOT_THOUSANDS_PATTERN = r"^[+-]?[1-9]\d{0,2}((\.\d{3}){2,}|(\.\d{3})+,\d+)$"


@dataclass
class RawTable:
    """The named columns of a file, before any is identified as an id, a variable or metadata.

    Attributes
    ----------
    column_names : list of str
        The name of every column. Column indices refer to this list.
    numeric_values : ndarray of shape (n_rows, n_numeric_columns)
        The numeric columns, with NaN for missing cells.
    numeric_indices : ndarray of shape (n_numeric_columns,)
        The column index of each column of `numeric_values`.
    non_numeric_columns : dict of int to polars.Series
        All other columns, by column index.
    notes : list of str
        Messages for the user about how the file was read.
    id_indices, categorical_indices : collection of int
        The columns that the file declares to be ids, and to be categorical.
    question_texts : mapping of int to str
        The wording of survey questions, by column index.
    weight_column : str or None
        The column that the file declares to contain case weights.
    """

    column_names: list[str]
    numeric_values: Array
    numeric_indices: IntArray
    non_numeric_columns: dict[int, pl.Series]
    notes: list[str] = field(default_factory=list)
    id_indices: Sequence[int] = ()
    categorical_indices: Collection[int] = ()
    question_texts: Mapping[int, str] = field(default_factory=dict)
    weight_column: str | None = None

    def __len__(self) -> int:
        return len(self.numeric_values)

    @cached_property
    def numeric_index_by_column(self) -> IntArray:
        """Each column's index in `numeric_values`, or -1 if not numeric; shape (n_columns,)."""
        indices = np.full(len(self.column_names), -1)
        indices[self.numeric_indices] = np.arange(len(self.numeric_indices))
        return indices

    def get_column(self, j: int) -> pl.Series:
        """Return column `j`, with null for missing cells."""
        if j in self.non_numeric_columns:
            return self.non_numeric_columns[j]
        return pl.Series(self.numeric_values[:, self.numeric_index_by_column[j]], nan_to_null=True)

    def get_text_column(self, j: int) -> pl.Series:
        """Return column `j` as strings, with integer-valued floats formatted as integers."""
        column = self.get_column(j)
        if column.dtype.is_float():
            return column.cast(pl.String).str.strip_suffix(".0")
        return column.cast(pl.String)

    def get_numeric_block(self, column_indices: Sequence[int] | IntArray) -> Array:
        """Return numeric columns with shape (n_rows, len(column_indices)); a view if contiguous."""
        indices = self.numeric_index_by_column[np.asarray(column_indices, np.intp)]
        if len(indices) and (np.diff(indices) == 1).all():
            block = self.numeric_values[:, indices[0] : indices[-1] + 1]
            return block if block.flags.forc else np.ascontiguousarray(block)
        return np.asarray(self.numeric_values[:, indices])

    def filter_rows(self, row_mask: BoolArray) -> "RawTable":
        """Return the rows where `row_mask`, of shape (n_rows,), is True."""
        if row_mask.all():
            return self
        columns = {j: column.filter(row_mask) for j, column in self.non_numeric_columns.items()}
        return replace(
            self, numeric_values=self.numeric_values[row_mask], non_numeric_columns=columns
        )

    def drop_empty_rows(self) -> "RawTable":
        """Return the table without the rows in which every cell is missing."""
        if self.numeric_values.dtype.kind != "f" and self.numeric_values.shape[1]:
            return self
        # Scan a full row only if its first numeric cell is missing.
        has_value = np.asarray(~np.isnan(self.numeric_values[:, :1]).all(axis=1))
        if not has_value.all():
            has_value[~has_value] = ~np.isnan(self.numeric_values[~has_value]).all(axis=1)
        for column in self.non_numeric_columns.values():
            has_value |= column.is_not_null().to_numpy()
        return self.filter_rows(has_value)


def build_raw_table_from_columns(
    column_names: list[str],
    columns: Sequence[pl.Series],
    verbatim_indices: Collection[int],
    missing_tokens: Sequence[str],
    *,
    decimal_comma: bool = False,
    categorical_indices: Collection[int] = (),
) -> RawTable:
    """Build a `RawTable` from `columns` of length n_rows, converting numeric text to numbers.

    Columns in `verbatim_indices` or `categorical_indices` are not converted. In the categorical
    columns, only `missing_tokens` mark missing cells, and the default `MISSING_TOKENS` do not.
    """

    def convert_column(j: int) -> pl.Series:
        column = columns[j]
        dtype = column.dtype
        is_verbatim = j in verbatim_indices
        if is_verbatim and dtype.is_integer() and (column.cast(pl.Float64).abs() >= 2**53).any():
            return column.cast(pl.String)  # A float64 block would round such long ids.
        if dtype in (pl.String, pl.Categorical):
            is_categorical = j in categorical_indices
            tokens = missing_tokens if is_categorical else [*MISSING_TOKENS, *missing_tokens]
            text = normalize_text(column.cast(pl.String), () if is_verbatim else tokens)
            if is_verbatim or is_categorical:
                return text
            numbers = try_parse_numbers(text, decimal_comma)
            return text if numbers is None else numbers
        return column.cast(pl.Float64) if dtype in (pl.Decimal, pl.Boolean, pl.Null) else column

    n_rows = len(columns[0])
    converted = dict(enumerate(map_columns(convert_column, range(len(columns)), n_rows)))
    numeric_columns = {j: column for j, column in converted.items() if column.dtype.is_numeric()}
    non_numeric_columns = {j: column for j, column in converted.items() if j not in numeric_columns}
    block = pl.DataFrame({str(j): column for j, column in numeric_columns.items()}).to_numpy()
    return RawTable(
        column_names,
        block if numeric_columns else np.empty((n_rows, 0)),
        np.array(list(numeric_columns), np.intp),
        non_numeric_columns,
        categorical_indices=categorical_indices,
    )


def build_raw_table_from_cells(
    column_names: list[str],
    cells: pl.Series,
    verbatim_indices: Collection[int],
    missing_tokens: Sequence[str],
    *,
    decimal_comma: bool = False,
) -> RawTable:
    """Build a `RawTable` from row-major text `cells` of length n_rows * n_columns.

    All cells are parsed in one vectorised pass, so numeric columns have no per-column overhead.
    """
    n_columns = len(column_names)
    numbers = cells.cast(pl.Float64, strict=False).to_numpy(writable=True)
    unparsed_indices = np.flatnonzero(np.isnan(numbers))
    unparsed_cells = normalize_text(cells.gather(unparsed_indices), missing_tokens)
    numbers[unparsed_indices] = parse_numbers(unparsed_cells, decimal_comma).to_numpy()
    is_text = np.isnan(numbers[unparsed_indices]) & unparsed_cells.is_not_null().to_numpy()
    text_indices = {*np.unique(unparsed_indices[is_text] % n_columns).tolist(), *verbatim_indices}
    text_columns = {
        j: normalize_text(
            cells.gather_every(n_columns, j), () if j in verbatim_indices else missing_tokens
        )
        for j in sorted(text_indices)
    }
    numeric_indices = np.delete(np.arange(n_columns), list(text_columns))
    numeric_values = np.take(numbers.reshape(-1, n_columns), numeric_indices, axis=1)
    return RawTable(column_names, numeric_values, numeric_indices, text_columns)


def normalize_text(text: pl.Series, missing_tokens: Sequence[str]) -> pl.Series:
    """Strip whitespace, and set the cells that are empty or in `missing_tokens` to null."""
    stripped = text.str.strip_chars()
    return stripped.set(stripped.is_in([*missing_tokens, ""]).fill_null(False), None)


def parse_numbers(text: pl.Series, decimal_comma: bool = False) -> pl.Series:
    """Parse `text` as Float64, with null for cells that are not numbers.

    Thousands separators, booleans, full-width digits and the Unicode minus sign are accepted.
    """
    # Return early if no cell can be numeric, because the expression below is slow to set up.
    if not text.str.contains(r"(?i)\d|true|false|inf|nan").any():
        return pl.Series(np.full(len(text), np.nan), nan_to_null=True)
    cell = pl.col("cell")
    cases: Any = pl.when(cell.str.contains(_DOT_THOUSANDS_PATTERN)).then(
        cell.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
    )
    if decimal_comma:
        cases = cases.when(cell.str.contains(r"^[^,]*,[^,]*$")).then(cell.str.replace(",", "."))
    cases = cases.when(cell.str.contains(_THOUSANDS_PATTERN)).then(
        cell.str.replace_all(r"[^\d.+-]", "")
    )
    ascii_cell = (
        cell.str.replace_many(_FULL_WIDTH_DIGITS)
        .replace(_BOOLEAN_DIGITS)
        .str.replace("^\u2212", "-")
    )
    number = cases.otherwise(ascii_cell).cast(pl.Float64, strict=False)
    return text.to_frame("cell").select(number).to_series()


def try_parse_numbers(text: pl.Series, decimal_comma: bool = False) -> pl.Series | None:
    """Parse `text` as Float64, or return None if any non-null cell is not a number."""
    sample = text.head(50).drop_nulls()
    unparsed = sample.filter(sample.cast(pl.Float64, strict=False).is_null())
    if len(unparsed) and parse_numbers(unparsed, decimal_comma).null_count():
        return None
    n_missing = text.null_count()
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == n_missing:
        return numbers
    numbers = parse_numbers(text, decimal_comma)
    return numbers if numbers.null_count() == n_missing else None


def has_decimal_commas(text: pl.Series) -> bool:
    """Return whether any number in `text` has a comma that cannot be a thousands separator."""
    has_comma = text.str.contains(r"^\s*[+-]?\d+,\d+([eE][+-]?\d+)?\s*$")
    return bool((has_comma & ~text.str.strip_chars().str.contains(_THOUSANDS_PATTERN)).any())
