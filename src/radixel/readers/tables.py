"""Conversion of a `RawTable` to a `Table`: orientation, ids, variables and metadata columns."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel._base.types import Array
from radixel.readers.guess import roles
from radixel.readers.guess.blanks import with_blanks_settled
from radixel.readers.guess.knowledge import KNOWN, matches
from radixel.readers.guess.layouts import annotation_columns, layout_of, why_transposed
from radixel.readers.guess.lists import with_lists_split
from radixel.readers.hapmap import build_hapmap_table
from radixel.readers.ids import infer_id_columns, join_text_columns, validate_ids
from radixel.readers.long import pivot_long_table
from radixel.readers.notes import DroppedColumnsNote
from radixel.readers.options import ReadOptions, match_columns
from radixel.readers.raw_table import MISSING_TOKENS, RawTable, normalize_text, try_parse_numbers
from radixel.readers.variables import has_positional_pattern, select_variables
from radixel.table import frames
from radixel.table.table import Categories, Table

# Names of the rows in which counting tools report unassigned reads, such as __no_feature.
_UNASSIGNED_READS_PATTERN = KNOWN["names"]["leftovers"]


def find_verbatim_columns(options: ReadOptions, column_names: list[str]) -> list[int]:
    """Return the indices of possible id and metadata columns, in which 007 must not become 7."""
    layout = layout_of(column_names, options)
    if key_indices := match_columns(column_names, options.long, "--long")[:2]:
        return key_indices
    id_indices = match_columns(column_names, options.id, "--id") or layout.ids or [0]
    return [*id_indices, *layout.aside]


def build_table(raw_table: RawTable, options: ReadOptions) -> Table:
    """Determine the orientation and column roles of `raw_table`, and convert it to a `Table`."""
    if len(raw_table) == 0:
        raise InputError("The table has a header but no rows.")
    if options.long:
        return pivot_long_table(raw_table, options)
    column_names = raw_table.column_names
    layout = layout_of(column_names, options)
    if layout.name:
        raw_table.notes.insert(0, f"The header is that of a {layout.name}.")
    if layout.name.startswith("mothur") and (labels := raw_table.get_text_column(0)).n_unique() > 1:
        raw_table.notes.append(
            f"Read the rows of the first label, {labels[0]}, and left out the others."
        )
        raw_table = raw_table.filter_rows((labels == labels[0]).to_numpy())
    if layout.name.startswith("HapMap"):
        return select_variables(build_hapmap_table(raw_table), options)

    is_transposed = (options.observations or layout.observations) == "columns"
    _check_no_repeated_header(raw_table)
    id_indices = match_columns(column_names, options.id, "--id") or list(
        raw_table.id_indices or layout.ids
    )
    raw_table = _drop_footer_rows(raw_table, id_indices[0] if id_indices else 0)
    is_orientation_known = options.observations or layout.observations or options.id
    if not is_orientation_known and (evidence := why_transposed(raw_table, options)):
        name_index, reason = evidence
        raw_table.notes.append(
            f"Read the columns as observations, because {reason} (else --observations rows)."
        )
        is_transposed = True
        layout = replace(layout, kind=_infer_feature_kind(raw_table))
        id_indices = [name_index]
        if name_index and roles.holds_ids(column_names[0], raw_table.get_column(0)):
            layout = replace(layout, aside=(0,))
        elif name_index:
            raw_table = _parse_first_column(raw_table, options)
    if not id_indices:
        id_indices = infer_id_columns(raw_table, options, is_transposed)
        if id_indices != [0]:
            raw_table = _parse_first_column(raw_table, options)
    if is_transposed:
        annotation_indices = {*annotation_columns(column_names)} - {*id_indices, *layout.aside}
        layout = replace(layout, aside=(*layout.aside, *annotation_indices))
        if numeric_names := [
            column_names[j]
            for j in sorted(annotation_indices)
            if j not in raw_table.non_numeric_columns
        ]:
            raw_table.notes.append(
                f"Read as annotations, not observations: {format_list(numeric_names)}."
            )

    row_names = join_text_columns(raw_table, id_indices) if id_indices else None
    candidate_indices = np.delete(
        np.arange(len(column_names)), [*id_indices, *layout.aside]
    ).tolist()
    if layout.values and not options.use:
        candidate_indices = [
            j for j in candidate_indices if matches(layout.values, column_names[j])
        ]
    metadata_indices = [j for j in layout.aside if j not in id_indices]
    build_oriented = (
        _build_from_observation_columns if is_transposed else _build_from_observation_rows
    )
    table = build_oriented(raw_table, options, row_names, candidate_indices, metadata_indices)
    table = replace(table, kind=layout.kind)
    # With several files, blank cells are resolved after the join.
    return table if options.n_files > 1 else with_blanks_settled(table, options)


def _infer_feature_kind(raw_table: RawTable) -> str:
    """Return "counts" for genes or taxa, or "auto" if the values may be binary or genotypes."""
    sample = raw_table.numeric_values[:1000]
    return "counts" if (sample > 2).any() or (sample > np.floor(sample)).any() else "auto"


def _check_no_repeated_header(raw_table: RawTable) -> None:
    """Raise InputError if a data row equals the header, as happens in concatenated files."""
    column_names = raw_table.column_names
    # A repeated header makes every column non-numeric.
    if len(raw_table.numeric_indices) or len(column_names) < 2:
        return
    equals_header = raw_table.get_text_column(len(column_names) - 1) == column_names[-1]
    for j in range(min(len(column_names), 20)):
        equals_header &= raw_table.get_text_column(j).fill_null("") == column_names[j]
    if equals_header.any():
        raise InputError(
            f"Row {equals_header.arg_true()[0] + 1} of the data repeats the header. Remove it."
        )


def _parse_first_column(raw_table: RawTable, options: ReadOptions) -> RawTable:
    """Parse column 0 as data, after it was read verbatim in case it contained the ids."""
    text_columns, numeric_values = raw_table.non_numeric_columns, raw_table.numeric_values
    if 0 not in text_columns or text_columns[0].dtype != pl.String:
        return raw_table
    is_categorical = 0 in raw_table.categorical_indices
    default_tokens = () if is_categorical else MISSING_TOKENS
    text = normalize_text(text_columns[0], [*default_tokens, "", *options.missing])
    if is_categorical or (numbers := try_parse_numbers(text)) is None:
        return replace(raw_table, non_numeric_columns=text_columns | {0: text})
    first_column = numbers.to_numpy()
    if (
        numeric_values.dtype.kind == "i"
        and np.abs(first_column).max() < 2**31
        and not (first_column % 1).any()
    ):
        first_column = first_column.astype(numeric_values.dtype)
    order: Any = "F" if numeric_values.flags.f_contiguous else "C"
    block = np.empty(
        (len(raw_table), len(raw_table.numeric_indices) + 1),
        np.result_type(first_column, numeric_values),
        order,
    )
    block[:, 0] = first_column
    block[:, 1:] = numeric_values
    return replace(
        raw_table,
        numeric_values=block,
        numeric_indices=np.r_[0, raw_table.numeric_indices],
        non_numeric_columns={j: column for j, column in text_columns.items() if j},
    )


def _drop_footer_rows(raw_table: RawTable, id_index: int) -> RawTable:
    """Drop up to 10 trailing rows of totals, unassigned reads, or comments in column `id_index`."""
    if id_index not in raw_table.non_numeric_columns or len(raw_table.column_names) < 2:
        return raw_table
    row_names = raw_table.get_text_column(id_index).fill_null("")
    row_mask = np.ones(len(raw_table), bool)
    for row in range(len(raw_table) - 1, max(0, len(raw_table) - 11), -1):
        name = row_names[row]
        is_comment = (
            re.search(r"^\W| ", name)
            and np.isnan(raw_table.numeric_values[row]).all()
            and all(
                column[row] is None
                for j, column in raw_table.non_numeric_columns.items()
                if j != id_index
            )
        )
        is_footer = (
            roles.is_total_name(name) or matches(_UNASSIGNED_READS_PATTERN, name) or is_comment
        )
        if not is_footer or (row_names == name).sum() > 1:
            break
        row_mask[row] = False
        raw_table.notes.append(f"Left out the footer row {name!r}.")
    return raw_table.filter_rows(row_mask)


def _build_from_observation_rows(
    raw_table: RawTable,
    options: ReadOptions,
    ids: pl.Series | None,
    candidate_indices: list[int],
    metadata_indices: list[int],
) -> Table:
    """Build a `Table` from a file with one observation per row; `ids` has length n_rows.

    The variables are chosen from `candidate_indices`. The candidates that are not chosen join
    `metadata_indices` in `Table.metadata`.
    """
    names = raw_table.column_names
    # If selection is deferred, a pattern may match only another file or an annotation.
    is_deferred = options.is_selection_deferred
    drop_indices = set(match_columns(names, options.drop, None if is_deferred else "--drop"))
    use_indices = set(match_columns(names, options.use, None if is_deferred else "--use"))
    if options.annotations and not has_positional_pattern(options.use):
        use_indices = set()  # The patterns may also match annotations, which are added later.
    weight_name = raw_table.weight_column if options.weights is None else options.weights
    if weight_name in names and weight_name not in options.fitted_feature_names:
        metadata_indices = [*metadata_indices, names.index(weight_name)]
        candidate_indices = [j for j in candidate_indices if j not in metadata_indices]
    variable_indices = [
        j
        for j in candidate_indices
        if j not in drop_indices and (j in use_indices or not use_indices)
    ]

    requested_indices = set(variable_indices)
    platform_columns = {} if use_indices else roles.of_platforms(raw_table, variable_indices)
    raw_table, variable_indices = with_lists_split(
        raw_table, variable_indices, options, platform_columns
    )
    names = raw_table.column_names  # Splitting list-valued columns appends indicator columns.
    split_indices = requested_indices.difference(variable_indices)

    exclusion_reasons = {} if use_indices else roles.why_not_variables(raw_table, variable_indices)
    exclusion_reasons = {
        j: reason
        for j, reason in exclusion_reasons.items()
        if names[j] not in options.fitted_feature_names
    }
    variable_indices = [j for j in variable_indices if j not in exclusion_reasons]
    notes = []
    for reason in dict.fromkeys(exclusion_reasons.values()):
        if reason != "empty":
            excluded_names = (names[j] for j in exclusion_reasons if exclusion_reasons[j] == reason)
            notes.append(f"Left out, as {reason}: {format_list(excluded_names, 12)}.")
    empty_indices = {j for j, reason in exclusion_reasons.items() if reason == "empty"}
    excluded_indices = sorted(
        {*candidate_indices, *metadata_indices}
        - {*variable_indices}
        - split_indices
        - empty_indices
    )
    if dropped_names := [
        names[j]
        for j in excluded_indices
        if j not in exclusion_reasons and j not in metadata_indices
    ]:
        notes.append(
            DroppedColumnsNote(
                f"Left out {len(dropped_names):,} on request: {format_list(dropped_names)}."
            )
        )
    if not variable_indices:
        raise InputError(
            " ".join(["No variables are left.", *notes, "Check the separator, --use and --drop."])
        )

    values, categories = _encode_columns(raw_table, variable_indices, options)
    question_texts = raw_table.question_texts
    questions = [question_texts.get(j) for j in variable_indices] if question_texts else []
    return Table(
        values,
        ids=None if ids is None else validate_ids(ids),
        variables=[names[j] or str(j + 1) for j in variable_indices],
        categories=categories,
        annotations={"question": questions} if any(questions) else {},
        metadata={
            names[j]: roles.merged_spellings(raw_table.get_text_column(j)).to_list()
            for j in sorted({*excluded_indices[:200], *metadata_indices})
        },
        weight=raw_table.weight_column,
        notes=(*raw_table.notes, *notes),
    )


def _encode_columns(
    raw_table: RawTable, column_indices: list[int], options: ReadOptions
) -> tuple[Array, dict[int, Categories]]:
    """Return values of shape (n_rows, len(column_indices)), with text as category codes.

    The second return value has the categories of each text column, by index in the values.
    """
    # Maps the output index of each text column to its index in `raw_table`.
    text_indices = {
        k: j for k, j in enumerate(column_indices) if j in raw_table.non_numeric_columns
    }
    if not text_indices:
        return raw_table.get_numeric_block(column_indices), {}
    text_columns = frames.map_columns(
        partial(roles.merged_spellings, marks="text" not in options.keep_flags),
        [raw_table.non_numeric_columns[j] for j in text_indices.values()],
        len(raw_table),
    )
    text_frame = pl.DataFrame(
        {str(k): column for k, column in zip(text_indices, text_columns, strict=True)}
    )
    encoded = frames.convert_frame(text_frame)
    dtype = np.result_type(np.float32, raw_table.numeric_values)
    values = np.empty((len(raw_table), len(column_indices)), dtype, "F")
    values[:, list(text_indices)] = encoded.values
    numeric_output_indices = np.delete(np.arange(len(column_indices)), list(text_indices))
    values[:, numeric_output_indices] = raw_table.get_numeric_block(
        [j for j in column_indices if j not in raw_table.non_numeric_columns]
    )
    return values, {k: encoded.categories[i] for i, k in enumerate(text_indices)}


def _build_from_observation_columns(
    raw_table: RawTable,
    options: ReadOptions,
    row_names: pl.Series | None,
    candidate_indices: list[int],
    annotation_indices: list[int],
) -> Table:
    """Build a `Table` from a file with one observation per column; `row_names` names the variables.

    Text columns in a mostly numeric file become annotations of the variables.
    """
    column_names, text_columns = raw_table.column_names, raw_table.non_numeric_columns
    drop_indices = set(match_columns(column_names, options.drop, None))
    observation_indices = [j for j in candidate_indices if j not in drop_indices]
    if drop_indices:
        raw_table.notes.append(
            DroppedColumnsNote(f"Left out {len(drop_indices):,} of the file's columns on request.")
        )
    variables = (
        [str(i + 1) for i in range(len(raw_table))] if row_names is None else row_names.to_list()
    )
    # Like --drop, --use selects the file's columns, unless its patterns match variable names.
    if not match_columns(variables, options.use, None) and (
        use_indices := {*match_columns(column_names, options.use, None)}
    ):
        observation_indices = [j for j in observation_indices if j in use_indices]
        options = replace(options, use=())
    if sum(j in text_columns for j in observation_indices) > 0.8 * len(observation_indices) > 2:
        # The values are mostly text, and categories are per variable, so transpose before encoding.
        transposed_columns = (
            pl.DataFrame({str(j): raw_table.get_text_column(j) for j in observation_indices})
            .transpose()
            .get_columns()
        )
        transposed_table = RawTable(
            variables,
            np.empty((len(observation_indices), 0)),
            np.empty(0, np.intp),
            dict(enumerate(transposed_columns)),
            raw_table.notes,
        )
        ids = pl.Series([column_names[j] for j in observation_indices])
        return _build_from_observation_rows(
            transposed_table, options, ids, list(range(len(variables))), []
        )
    exclusion_reasons = {
        j: reason
        for j, reason in roles.why_not_variables(raw_table, observation_indices).items()
        if reason not in roles.OF_VARIABLES
    }
    text_indices = [j for j in observation_indices if j in text_columns]
    observation_indices = [
        j for j in observation_indices if j not in text_columns and j not in exclusion_reasons
    ]
    notes = [
        f"Left out the column {column_names[j]!r}, as {reason}."
        for j, reason in exclusion_reasons.items()
        if j not in text_indices and column_names[j]
    ]
    table = Table(
        raw_table.get_numeric_block(observation_indices).T,
        ids=validate_ids(
            pl.Series([column_names[j] for j in observation_indices], dtype=pl.String)
        ),
        variables=variables,
        annotations={
            column_names[j]: raw_table.get_text_column(j).to_list()
            for j in sorted([*text_indices, *annotation_indices])
        },
        notes=(*raw_table.notes, *notes),
    )
    return select_variables(table, options, strict_drop=not drop_indices)
