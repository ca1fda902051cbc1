"""Header detection in the first rows of a spreadsheet or text file."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import polars as pl

from radixel._base.errors import InputError
from radixel._base.types import BoolArray
from radixel.readers.guess.knowledge import KNOWN, matches
from radixel.readers.guess.roles import names_ids
from radixel.readers.raw_table import MISSING_TOKENS, normalize_text, parse_numbers

_MAX_INSPECTED_COLUMNS = 1000  # enough to classify a row as header or data
_METADATA_ROW_PREFIXES = ("#q2:", '{"ImportId"', "#SampleID")
_SURVEY_MONKEY_SUBHEADERS = {"Response", "Open-Ended Response"}

type Rows = Sequence[Sequence[str]]


class Header(NamedTuple):
    """The column names of a table, and the position and types of its data."""

    column_names: list[str]
    n_rows_before_data: int  # title, header and metadata rows
    numeric_mask: BoolArray  # shape (n_columns,): whether a column is numeric in the sample rows
    notes: list[str]


def find_header(rows: Rows, header_rows: int | None) -> Header:
    """Locate the header in the leading `rows` of a file, skipping titles and comments.

    `header_rows` is the number of rows that contain column names, or None to infer it.
    """
    widths = [_get_filled_width(row) for row in rows]
    if not any(widths):
        raise InputError("The file is empty.")
    # A header is at least as wide as the data rows, except that R omits the id column's name.
    median_width = int(np.median([width for width in widths if width]))
    header_index = next(
        (
            i
            for i, row in enumerate(rows)
            if _is_header_candidate(row, median_width, rows[i + 1 : i + 2])
        ),
        next(i for i, width in enumerate(widths) if width),
    )
    if median_width == 2 and widths[header_index] == 1 and header_rows in (None, 1):
        # One cell above two columns is a title, and not R's short header, if a header follows it.
        later_indices = [i for i in range(header_index + 1, len(rows)) if widths[i]]
        if len(later_indices) > 1 and _has_two_column_header([rows[i] for i in later_indices]):
            header_index = later_indices[0]
    first_row = rows[header_index]
    next_row = rows[header_index + 1] if header_index + 1 < len(rows) else [""]
    notes = []
    if header_index:
        row_noun = "rows" if header_index > 1 else "row"
        notes.append(f"Skipped {header_index} {row_noun} above the table.")
    if (
        header_rows is None
        and not "".join(next_row[:1])
        and _is_survey_monkey_header(first_row, next_row)
    ):
        header_rows = 2
        notes.append("Joined SurveyMonkey's two header rows (else --header-rows 1).")
    data_start = header_index + (header_rows if header_rows is not None else 1)
    data_start += _count_metadata_rows(rows[data_start : data_start + 2])
    body = [row for row, width in zip(rows[data_start:], widths[data_start:], strict=True) if width]
    n_columns = max(widths[header_index:])
    if header_rows is None and len(first_row) + 1 < n_columns:
        n_columns = len(first_row)  # The parser raises an error for the longer row.
    numeric_mask = (
        np.asarray(_compute_numeric_mask(body, n_columns).all(axis=0))
        if body
        else np.zeros(n_columns, bool)
    )

    if header_rows == 0 or (header_rows is None and _is_data_row(first_row, numeric_mask, body)):
        notes.append("The first row is data, so columns are numbered. If not, use --header-rows 1.")
        return Header([str(j + 1) for j in range(n_columns)], header_index, numeric_mask, notes)
    names = _join_header_rows(rows[header_index : header_index + (header_rows or 1)])
    if body and len(first_row) == n_columns - 1 and all(len(row) >= n_columns for row in body):
        names = ["", *names]  # R's short header
    names = (names + [""] * n_columns)[:n_columns]
    if header_rows is None and len(body) > 2:
        _check_single_header_row(
            names[:_MAX_INSPECTED_COLUMNS], [row[:_MAX_INSPECTED_COLUMNS] for row in body]
        )
    return Header(names, data_start, numeric_mask, notes)


def _is_survey_monkey_header(first_row: Sequence[str], next_row: Sequence[str]) -> bool:
    has_id_names = "".join(first_row[:2]).replace(" ", "").lower() == "respondentidcollectorid"
    return has_id_names or not _SURVEY_MONKEY_SUBHEADERS.isdisjoint(next_row)


def _count_metadata_rows(rows: Rows) -> int:
    """Count the `rows` below the header up to QIIME 2's column types or Qualtrics' import ids."""
    marked_rows = [
        i for i, row in enumerate(rows, 1) if row and row[0].startswith(_METADATA_ROW_PREFIXES)
    ]
    if rows and not marked_rows:
        # Qualtrics' Excel export has a row of question texts, but no row of import ids.
        qualtrics_pattern = KNOWN["platforms"][0]["signs"]
        return int(sum(matches(qualtrics_pattern, cell) for cell in rows[0][:30]) >= 3)
    return max(marked_rows, default=0)


def _get_filled_width(row: Sequence[str]) -> int:
    """Return the length of `row` without its trailing blank cells."""
    return next((j for j in range(len(row), 0, -1) if row[j - 1].strip()), 0)


def _is_header_candidate(row: Sequence[str], median_width: int, next_rows: Rows) -> bool:
    """Return whether `row` is wide enough to be the header, and is not a title or a comment."""
    n_filled = sum(1 for cell in row[:_MAX_INSPECTED_COLUMNS] if cell.strip())
    if (
        n_filled == 0
        or _get_filled_width(row) < median_width - 1 - median_width // 10
        or n_filled < min(2, median_width - 1)
    ):
        return False
    if median_width == 2 and n_filled == 1 and len(row) > 1 and row[0].strip():
        return False  # A spreadsheet padded this title with empty cells.
    # Of consecutive lines that start with #, only the last can be the header.
    if row[0].startswith("#") and next_rows and next_rows[0]:
        next_cell = next_rows[0][0]
        if next_cell.startswith("#") and not next_cell.startswith("#q2:"):
            return False
    return not (median_width == 2 and len(row) == 1 and (" " in row[0] or row[0].startswith("#")))


def _has_two_column_header(rows: Rows) -> bool:
    """Return whether `rows[0]` names an id column, or has text above a numeric second column."""
    is_numeric = _compute_numeric_mask(rows, 2)[:, 1]
    return names_ids(rows[0][0].strip()) or bool(not is_numeric[0] and is_numeric[1:].all())


def _compute_numeric_mask(rows: Rows, n_columns: int) -> BoolArray:
    """Return a mask of shape (len(rows), n_columns) of the cells that are numeric or missing."""
    cells = pl.Series([cell for row in rows for cell in [*row, *[""] * n_columns][:n_columns]])
    is_numeric = cells.cast(pl.Float64, strict=False).is_not_null().to_numpy(writable=True)
    if not is_numeric.all():
        unparsed = normalize_text(cells.filter(~is_numeric), MISSING_TOKENS)
        is_numeric[~is_numeric] = (
            unparsed.is_null() | parse_numbers(unparsed, decimal_comma=True).is_not_null()
        ).to_numpy()
    return is_numeric.reshape(len(rows), n_columns)


def _is_data_row(row: Sequence[str], numeric_mask: BoolArray, body: Rows) -> bool:
    """Return whether the first `row` is data; `numeric_mask` has shape (n_columns,).

    Column names can be numbers, such as years, but unlike data they are distinct.
    """
    if not numeric_mask[1:].any() or len(row) < len(numeric_mask) - 1:
        return False
    row, numeric_mask = row[:_MAX_INSPECTED_COLUMNS], numeric_mask[:_MAX_INSPECTED_COLUMNS]
    n_columns = len(numeric_mask)
    if not _compute_numeric_mask([row], n_columns)[0, numeric_mask].all() or not row[0].strip():
        return False
    cells = [cell for cell, is_numeric in zip(row, numeric_mask, strict=False) if is_numeric]
    numbers = parse_numbers(pl.Series(cells, dtype=pl.String)).drop_nulls().to_numpy()
    if len(np.unique(numbers)) < len(numbers):
        return True
    if numeric_mask[0] and len(row) == n_columns:  # Consecutive numbers are column names.
        return not (len(numbers) > 2 and (np.diff(numbers) == 1).all())
    # The row is data if its id differs from the next row's only in the digits, like S1 and S2.
    id_templates = [re.sub(r"\d+", "0", leading_row[0]) for leading_row in (row, *body[:1])]
    return "0" in id_templates[0] and id_templates[0] == id_templates[-1] and len(row) == n_columns


def _join_header_rows(rows: Rows) -> list[str]:
    """Join header rows as "upper: lower", forward-filling the blank cells of the upper rows."""
    if len(rows) == 1:
        return [cell.strip() for cell in rows[0]]
    names = []
    prefixes = [""] * (len(rows) - 1)
    for *upper_cells, last_cell in zip_longest(*rows, fillvalue=""):
        prefixes = [
            cell.strip() or previous for cell, previous in zip(upper_cells, prefixes, strict=True)
        ]
        names.append(": ".join(part for part in (*prefixes, last_cell.strip()) if part))
    return names


def _check_single_header_row(names: list[str], body: Rows) -> None:
    """Raise InputError if the first row of `body` appears to be a second header row."""
    second_row = [*body[0], *[""] * len(names)]
    unnamed_indices = [j for j, name in enumerate(names) if j and not name]
    fills_unnamed = len(unnamed_indices) > 1 and all(second_row[j].strip() for j in unnamed_indices)
    is_numeric = _compute_numeric_mask(body, len(names))
    is_filled = np.array([bool(cell.strip()) for cell in second_row[: len(names)]])
    column_mask = is_numeric[1:].all(axis=0) & is_filled
    has_text_above_numbers = column_mask.sum() > 1 and (~is_numeric[0, column_mask]).mean() > 0.8
    if (
        has_text_above_numbers
        or _starts_with_question_texts(body)
        or (fills_unnamed and not is_numeric[0, unnamed_indices].all())
    ):
        raise InputError(
            "The table appears to have two header rows. Use --header-rows 2 to join them, or "
            "--header-rows 1 if the second row is data."
        )


def _starts_with_question_texts(body: Rows) -> bool:
    """Return whether, in most low-cardinality columns, the first cell is text that never recurs."""
    is_unique_text = []
    for first_cell, *other_cells in zip_longest(*body, fillvalue=""):
        values = [cell.strip().casefold() for cell in other_cells if cell.strip()]
        if first_cell.strip() not in MISSING_TOKENS and 0 < 4 * len({*values}) <= len(values):
            is_unique_text.append(
                first_cell.strip().casefold() not in values and any(map(str.isalpha, first_cell))
            )
    return len(is_unique_text) > 2 and sum(is_unique_text) > 0.8 * len(is_unique_text)
