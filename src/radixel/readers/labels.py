"""Readers for observation labels, which are matched by id, and for cluster names."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel.readers.formats import detect_format, read_text_table, wrap_read_errors
from radixel.readers.guess.roles import merged_spellings, names_ids
from radixel.readers.ids import join_text_columns
from radixel.readers.options import match_columns
from radixel.readers.raw_table import MISSING_TOKENS, RawTable, normalize_text
from radixel.table.table import Table

type LabelColumns = dict[str, Sequence[str | None]]


class MatchedLabels(NamedTuple):
    """Label columns aligned with the rows of a table, and notes on unmatched ids."""

    columns: LabelColumns
    notes: list[str]


def split_source(source: str) -> tuple[Path, str]:
    """Split FILE[:COLUMN] where the prefix is an existing file. Either part may contain colons."""
    candidates = [len(source), *(i for i, character in enumerate(source) if character == ":")]
    split_index = next((i for i in candidates if Path(source[:i]).is_file()), len(source))
    return Path(source[:split_index]), source[split_index + 1 :]


def read_labels(source: str, table: Table, option: str, encoding: str = "utf-8") -> MatchedLabels:
    """Read label columns and align them with the rows of `table` by id.

    `source` is FILE[:COLUMN] or a key of `table.metadata`. Error messages cite `option`.
    """
    path, column_patterns = split_source(source)
    if not path.is_file() and source in table.metadata:
        return MatchedLabels({source: table.metadata[source]}, [])
    if not path.is_file():
        raise InputError(
            f"{option} {source}: there is no such file, nor a non-variable column of that name."
        )
    format_name = detect_format(path)
    with wrap_read_errors(path, format_name):
        table_ids = get_row_ids(table)
        raw_table = read_text_table(path, encoding, 1)
        id_indices, file_ids = _find_id_columns(raw_table, table_ids)
        table_id_set = set(table_ids)
        id_header = " ".join(raw_table.column_names[j] for j in id_indices)
        is_header_an_id = _normalize_id(id_header, table_id_set) in table_id_set - {*file_ids}
        if is_header_an_id and format_name in ("text", "excel"):  # The file has no header.
            raw_table = read_text_table(path, encoding, 0)
            id_indices, file_ids = _find_id_columns(raw_table, table_ids)
        column_names = raw_table.column_names
        non_id_indices = [j for j in range(len(column_names)) if j not in id_indices]
        named_indices = [j for j in non_id_indices if column_names[j]]
        label_indices = (
            match_columns(column_names, column_patterns, option) or named_indices or non_id_indices
        )
        if not label_indices:
            raise InputError(f"{option} requires a column of ids and a column of labels.")
        if duplicates := [
            id_ for id_, count in Counter(file_ids).items() if count > 1 and id_ in table_id_set
        ]:
            raise InputError(
                f"Some ids occur more than once: {format_list(duplicates)}. Keep one row per id."
            )
    row_by_id = {id_: row for row, id_ in enumerate(file_ids)}
    row_indices = [row_by_id.get(id_) for id_ in table_ids]
    notes = []
    if absent_ids := [id_ for id_, row in zip(table_ids, row_indices, strict=True) if row is None]:
        notes.append(
            f"{path.name} lacks {len(absent_ids):,} of the ids: {format_list(absent_ids)}."
        )
    if extra_ids := [
        id_ for id_ in file_ids if id_ not in table_id_set and not id_.startswith("#")
    ]:
        notes.append(
            f"{path.name} has {len(extra_ids):,} ids that are not among the rows: "
            f"{format_list(extra_ids)}."
        )
    columns: LabelColumns = {}
    for j in label_indices:
        labels = merged_spellings(normalize_text(raw_table.get_text_column(j), MISSING_TOKENS))
        columns[column_names[j]] = labels.gather(pl.Series(row_indices, dtype=pl.UInt32)).to_list()
    return MatchedLabels(columns, notes)


def read_cluster_names(path: Path, encoding: str) -> dict[str, str]:
    """Read names by cluster number from JSON, or from two columns with an optional header."""
    with wrap_read_errors(path, detect_format(path)):
        if path.suffix.lower() == ".json":
            return {str(k): str(name) for k, name in json.loads(path.read_bytes()).items()}
        raw_table = read_text_table(path, encoding, 0)
        n_columns = len(raw_table.column_names)
        numbers = raw_table.get_text_column(0)
        names = raw_table.get_text_column(min(1, n_columns - 1))
        pairs = [
            (k.removesuffix(".0"), name)
            for k, name in zip(numbers, names, strict=True)
            if k and name
        ]
        if pairs and not pairs[0][0].isdecimal():  # Skip the header.
            pairs = pairs[1:]
        if n_columns < 2 or not pairs or not all(k.isdecimal() for k, _ in pairs):
            raise InputError(
                "Cluster names require two columns: the cluster number, then the name."
            )
        # A third column that has no header indicates a name that was split at an unquoted comma.
        third_column = raw_table.get_text_column(2) if n_columns > 2 else None
        if (
            third_column is not None
            and third_column.count()
            and (third_column[0] is None or str(numbers[0]).isdecimal())
        ):
            raise InputError(
                "A line has more cells than a cluster number and a name. Put quotes around any "
                "name that contains a comma."
            )
        if len(dict(pairs)) < len(set(pairs)):
            raise InputError("A cluster has two names. Keep one line per cluster.")
    return dict(pairs)


def get_row_ids(table: Table) -> Sequence[str]:
    """Return `table.ids`, or 1-based row numbers if the table has no ids."""
    return table.ids if table.ids is not None else [str(row + 1) for row in range(table.shape[0])]


def _normalize_id(id_: str, table_ids: set[str]) -> str:
    """Remove a leading apostrophe or a trailing ".0" if that makes `id_` one of `table_ids`.

    radixel writes an id such as -a with a leading apostrophe, and pandas writes 1 as 1.0 in a
    column that has missing values.
    """
    if id_[:1] == "'" and id_ not in table_ids and id_[1:] in table_ids:
        return id_[1:]
    integer_id = id_.removesuffix(".0")
    if id_ not in table_ids and integer_id.isdigit() and integer_id in table_ids:
        return integer_id
    return id_


def _find_id_columns(raw_table: RawTable, table_ids: Sequence[str]) -> tuple[list[int], list[str]]:
    """Find the column, or the first two columns joined, that matches the most `table_ids`.

    Returns the column indices and the normalised id of each row of `raw_table`.
    """
    table_id_set = set(table_ids)
    column_names = raw_table.column_names
    candidates = [[j] for j in range(min(len(column_names), 50))]
    if len(column_names) > 2:
        candidates.append([0, 1])

    def count_matches(column_indices: list[int]) -> int:
        sample_ids = join_text_columns(raw_table, column_indices).head(10_000)
        return len(table_id_set & {_normalize_id(id_, table_id_set) for id_ in sample_ids})

    id_indices = max(candidates, key=count_matches)
    # The unnamed column of row numbers that R and pandas write can match integer ids by accident.
    if not column_names[id_indices[0]]:
        named_candidates = [
            [j] for j, name in enumerate(column_names[:50]) if name and names_ids(name)
        ]
        id_indices = next(
            (
                candidate
                for candidate in named_candidates
                if count_matches(candidate) > count_matches(id_indices) / 2
            ),
            id_indices,
        )
    file_ids = [
        _normalize_id(id_, table_id_set) for id_ in join_text_columns(raw_table, id_indices)
    ]
    n_matched = len(table_id_set.intersection(file_ids))
    if n_matched < max(1, 0.1 * min(len(table_id_set), len(file_ids))):
        raise InputError(
            f"No column contains the ids of the data ({format_list(table_ids, 3)}); the first "
            f"column has {format_list(raw_table.get_text_column(0), 3)}. Labels are matched by id, "
            "never by position."
        )
    return id_indices, file_ids
