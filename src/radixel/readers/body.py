"""Parsers for the data rows of a delimited text file whose separator and header are known."""

import csv
import io
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import polars as pl

from radixel._base.errors import InputError
from radixel.readers.header import Header
from radixel.readers.raw_table import (
    RawTable,
    build_raw_table_from_cells,
    build_raw_table_from_columns,
    has_decimal_commas,
    normalize_text,
)

_MISSING_SENTINEL = -(2**31) + 7
# Polars has a per-column overhead and np.loadtxt does not, so wider tables use np.loadtxt.
_MAX_POLARS_COLUMNS = 2000


class TextBody(NamedTuple):
    """The bytes of a delimited file, with the settings needed to parse its data rows."""

    data: bytes
    start_offset: int  # byte offset of the first data row in `data`
    separator: str
    header: Header
    sample_rows: list[list[str]]  # the first data rows, split into cells
    verbatim_indices: Collection[int]  # columns that must remain text
    missing_tokens: list[str]

    def get_numeric_cells(self, n_rows: int | None = None) -> list[str]:
        """Return the cells in the numeric columns of the first `n_rows` sample rows."""
        numeric_mask = self.header.numeric_mask
        return [cell for row in self.sample_rows[:n_rows] for cell in compress(row, numeric_mask)]

    def find_missing_tokens(self, cells: list[str]) -> set[str]:
        """Return the missing-value tokens in `cells`, except integer codes, which parse as is."""
        tokens = {*self.missing_tokens}.intersection(cells)
        return {token for token in tokens if not token.lstrip("+-").isdigit()}


def parse_text_body(body: TextBody) -> RawTable:
    """Parse with the fastest parser for the table's width, falling back to the csv module."""
    last_cell = body.data[-(2**12) :].rpartition(b"\n")[2].rpartition(body.separator.encode())[2]
    if last_cell.startswith(b'"') and last_cell.count(b'"') == 1 and body.data.count(b'"') % 2:
        raise InputError("The file ends inside a quoted cell. It may be truncated.")
    is_wide = len(body.header.column_names) > _MAX_POLARS_COLUMNS
    raw_table = None
    with suppress(ValueError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raw_table = _parse_with_numpy(body) if is_wide else _parse_with_polars(body)
    return _parse_with_csv_module(body) if raw_table is None else raw_table


def split_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Split `lines` into cells with the csv module, skipping spaces after a separator."""
    csv.field_size_limit(2**27)
    if separator == " ":
        lines = map(str.strip, lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _parse_with_polars(body: TextBody) -> RawTable | None:
    """Parse with `pl.read_csv`, or return None for padding that Polars would misread."""
    data, start_offset, separator, header, _, verbatim_indices, missing_tokens = body
    sample_cells = body.get_numeric_cells()
    is_integer = all(cell.isdigit() or cell in missing_tokens for cell in sample_cells)
    numeric_dtype = pl.Int32 if is_integer else pl.Float64
    if separator == " " and any(
        b"  " in line or line.startswith(b" ")
        for line in data[start_offset : start_offset + 2**16].splitlines()
    ):
        return None  # The columns are aligned with runs of spaces.
    schema = {
        str(j): numeric_dtype if is_numeric and j not in verbatim_indices else pl.String
        for j, is_numeric in enumerate(header.numeric_mask)
    }
    read_csv = partial(
        pl.read_csv,
        data,
        skip_lines=data.count(b"\n", 0, start_offset),
        has_header=False,
        separator=separator,
    )
    # Matching null values is slow, so the first attempt uses only the tokens in the sample rows.
    null_values = list(body.find_missing_tokens(sample_cells) - {""})
    try:
        frame = read_csv(schema=schema, null_values=null_values or None)
    except pl.exceptions.ComputeError:
        frame = read_csv(schema=dict.fromkeys(schema, pl.String))
    text_columns = frame.select(pl.selectors.string())
    if b'"' in data and any(column.str.contains(r'^\s+"').any() for column in text_columns):
        return None  # Polars treats a quote that follows a space as a literal character.
    decimal_comma = separator != "," and any(map(has_decimal_commas, text_columns))
    return build_raw_table_from_columns(
        header.column_names,
        frame.get_columns(),
        verbatim_indices,
        missing_tokens,
        decimal_comma=decimal_comma,
    )


def _parse_with_numpy(body: TextBody) -> RawTable | None:
    """Parse with `np.loadtxt`, or return None for many text columns or an unexpected row width."""
    data, start_offset, separator, header, _, verbatim_indices, missing_tokens = body
    n_columns = len(header.column_names)
    text_indices = sorted({*np.flatnonzero(~header.numeric_mask).tolist(), *verbatim_indices})
    if len(text_indices) > _MAX_POLARS_COLUMNS // 10:
        return None
    text_cells: dict[int, list[str]] = {j: [] for j in text_indices}

    def make_converter(cells: list[str]) -> Callable[[str], int]:
        """Return a converter that appends each cell to `cells` and parses it as 0."""
        return lambda cell: cells.append(cell) or 0  # type: ignore[func-returns-value]

    # np.loadtxt does not support missing values, so one token from the sample rows is replaced by
    # a sentinel. In space-separated files, an empty cell is padding and not a missing value.
    sample_cells = body.get_numeric_cells(3)
    missing_token = min(
        body.find_missing_tokens(sample_cells) - ({""} if separator == " " else set()), default=None
    )
    if missing_token is None:
        stream = io.BytesIO(data)
        stream.seek(start_offset)
    else:
        stream = io.BytesIO(_replace_with_sentinel(data[start_offset:], separator, missing_token))
    is_integer = "".join(
        cell for cell in sample_cells[:_MAX_POLARS_COLUMNS] if cell != missing_token
    ).isdigit()
    values = np.loadtxt(
        stream,
        np.int32 if is_integer else np.float64,
        comments=None,
        delimiter=separator,
        quotechar='"',
        converters={j: make_converter(cells) for j, cells in text_cells.items()},
        encoding="utf-8",
        ndmin=2,
    )
    if values.shape[1] != n_columns:
        return None
    text_columns = {j: pl.Series(cells) for j, cells in text_cells.items()}
    if missing_token is not None:
        missing_mask = values == _MISSING_SENTINEL
        values = values.astype(
            np.float32 if is_integer and values.max().item() < 2**24 else np.float64
        )
        values[missing_mask] = np.nan
        text_columns = {
            j: column.str.replace_all(str(_MISSING_SENTINEL), missing_token, literal=True)
            for j, column in text_columns.items()
        }
    text_columns = {
        j: normalize_text(column, () if j in verbatim_indices else missing_tokens)
        for j, column in text_columns.items()
    }
    numeric_indices = np.delete(np.arange(n_columns), text_indices)
    # `values` still has a placeholder column of zeros for each text column.
    padded_table = RawTable(header.column_names, values, np.arange(n_columns), text_columns)
    numeric_values = padded_table.get_numeric_block(numeric_indices)
    return RawTable(header.column_names, numeric_values, numeric_indices, text_columns)


def _replace_with_sentinel(rows: bytes, separator: str, token: str) -> bytes:
    """Replace each cell that equals `token`, outside the first column, by `_MISSING_SENTINEL`."""
    rows += b"\n"
    # The separator needs two passes, because the matches of adjacent cells overlap in it.
    for terminator in (separator, separator, "\n", "\r"):
        old, new = (
            f"{separator}{cell}{terminator}".encode() for cell in (token, _MISSING_SENTINEL)
        )
        rows = rows.replace(old, new)
    return rows


def _parse_with_csv_module(body: TextBody) -> RawTable:
    """Parse with the csv module, which is slow but accepts any cell. Short rows are padded."""
    data, start_offset, separator, header, _, verbatim_indices, missing_tokens = body
    n_columns = len(header.column_names)

    def iter_padded_rows() -> Iterator[list[str]]:
        rows = split_rows(io.StringIO(data[start_offset:].decode(), newline=""), separator)
        for line_number, row in enumerate(rows, data.count(b"\n", 0, start_offset) + 1):
            if len(row) > n_columns and any(map(str.strip, row[n_columns:])):
                raise InputError(
                    f"Row {line_number} has {len(row)} cells, but the header has {n_columns}. "
                    "Quote any cell that contains the separator."
                )
            yield row if len(row) == n_columns else (row + [""] * n_columns)[:n_columns]

    cells = pl.Series(list(chain.from_iterable(iter_padded_rows())), dtype=pl.String)
    decimal_comma = separator != "," and has_decimal_commas(cells)
    return build_raw_table_from_cells(
        header.column_names, cells, verbatim_indices, missing_tokens, decimal_comma=decimal_comma
    )
