"""Row-wise concatenation of the tables of several files, aligned by variable name."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel.matrix.containers import stack_rows
from radixel.matrix.storage import StorageType, get_storage_type
from radixel.readers.files import check_fits_in_memory
from radixel.readers.options import ReadOptions
from radixel.table.recoding import to_float_array
from radixel.table.schema import ALLELES_ANNOTATION, Schema
from radixel.table.table import Categories, Table
from radixel.table.text_keys import compute_category_keys

_MAX_RATING_VALUE = 11  # Larger values suggest counts and not a rating scale.


def join_tables(tables: Sequence[Table], paths: Sequence[Path], options: ReadOptions) -> Table:
    """Concatenate the rows of `tables`, read from `paths`, over the union of their variables.

    A variable that a file lacks is filled as `options.blank` specifies. By default it is 0 if all
    the tables contain counts, and missing otherwise.
    """
    file_labels = make_file_labels(paths, options)
    variables = _merge_variables(tables, file_labels)
    annotations = {
        key: _merge_annotation(variables, tables, key)
        for key in dict.fromkeys(key for table in tables for key in table.annotations)
    }
    n_columns = tables[0].shape[1] if variables is None else len(variables)
    categories = _merge_categories(tables, variables or (), file_labels)
    schema = Schema(n_columns, variables, categories, annotations.get(ALLELES_ANNOTATION))
    fill_with_zero = options.blank == "zero" if options.blank else all(map(_is_count_table, tables))
    aligned_tables = [
        schema.conform_table(schema.select_fitted_columns(table, 0.0 if fill_with_zero else np.nan))
        for table in tables
    ]
    notes = [
        f"Joined {len(tables)} files, whose names are in the column 'file': "
        f"{format_list(file_labels)}."
    ]
    file_counts = Counter(name for table in tables for name in table.variables or ())
    if n_incomplete := sum(count < len(tables) for count in file_counts.values()):
        fill, alternative = ("zero", "missing") if fill_with_zero else ("missing", "zero")
        notes.append(
            f"{n_incomplete:,} variables are {fill} in files that lack them "
            f"(else --blank {alternative})."
        )
    values, missing_codes = _stack_values(aligned_tables)
    ids_by_file = [table.ids or [str(i + 1) for i in range(table.shape[0])] for table in tables]
    if len({id_ for ids in ids_by_file for id_ in ids}) < values.shape[0]:
        ids_by_file = [
            [f"{label}_{id_}" for id_ in ids]
            for label, ids in zip(file_labels, ids_by_file, strict=True)
        ]
        notes.append("Some ids are duplicated, so each id is prefixed with its file's name.")
    metadata = {
        key: [cell for table in tables for cell in table.metadata.get(key, [None] * table.shape[0])]
        for key in dict.fromkeys(key for table in tables for key in table.metadata)
    }
    metadata["file"] = [
        label for label, ids in zip(file_labels, ids_by_file, strict=True) for _ in ids
    ]
    return replace(
        tables[0],
        values=values,
        ids=[id_ for ids in ids_by_file for id_ in ids],
        variables=variables,
        categories=schema.categories,
        missing_codes=missing_codes,
        annotations=annotations,
        metadata=metadata,
        notes=(*dict.fromkeys(note for table in tables for note in table.notes), *notes),
    )


def make_file_labels(paths: Sequence[Path], options: ReadOptions) -> list[str]:
    """Label each file by the innermost path component that distinguishes all the `paths`.

    A component that matches more of the batch names of `options.model` takes precedence.
    """
    reversed_parts = [path.resolve().parts[::-1] for path in paths]
    if len(set(reversed_parts)) < len(reversed_parts):
        raise InputError("The same input file is listed twice. List each file once.")
    stems = [parts[0].partition(".")[0] for parts in reversed_parts]
    candidates = stems, *map(list, zip(*reversed_parts, strict=False)), [*map(str, paths)]
    unique_candidates = [labels for labels in candidates if len(set(labels)) == len(paths)]
    batch_names = set(options.model.batch_names if options.model else ())
    return max(unique_candidates, key=lambda labels: len(batch_names.intersection(labels)))


def _merge_variables(tables: Sequence[Table], file_labels: list[str]) -> list[str] | None:
    """Return the union of the variable names in order of appearance, or None if all are unnamed."""
    if any(table.variables is None for table in tables):
        if len({(table.shape[1], table.variables is None) for table in tables}) > 1:
            raise InputError(
                "A file without variable names can be joined only to other such files with the "
                "same number of variables."
            )
        return None
    names_by_file = [list(table.variables or ()) for table in tables]
    if all(names == names_by_file[0] for names in names_by_file):
        return names_by_file[0]
    file_counts = Counter(name for names in names_by_file for name in set(names))
    for label, names in zip(file_labels, names_by_file, strict=True):
        if all(file_counts[name] == 1 for name in names):
            other_names = next(other for other in names_by_file if other is not names)
            raise InputError(
                f"{label} shares no variable with the other files: it has {format_list(names, 3)}, "
                f"and another has {format_list(other_names, 3)}. Files are joined by variable name."
            )
    return list(dict.fromkeys(name for names in names_by_file for name in names))


def _merge_annotation(variables: list[str] | None, tables: Sequence[Table], key: str) -> list[Any]:
    """Return the annotation `key` of each variable, from the first table where it is non-empty."""
    text_by_variable = {
        name: text
        for table in reversed(tables)
        for name, text in zip(table.variables or (), table.annotations.get(key, ()), strict=False)
        if text
    }
    return [text_by_variable.get(name) for name in variables or ()]


def _merge_categories(
    tables: Sequence[Table], variables: Sequence[str], file_labels: list[str]
) -> dict[int, Categories]:
    """Return the categories of each categorical variable, by its index in `variables`.

    If one file has all the categories of a variable, that file's order is preserved. Otherwise the
    result is the unordered union.
    """
    categories_by_name: dict[str, list[Categories]] = {}
    for table, label in zip(tables, file_labels, strict=True):
        if table.categories and table.variables is None:
            raise InputError(f"{label} cannot be joined: it contains text but no column names.")
        for j, categories in table.categories.items():
            categories_by_name.setdefault((table.variables or ())[j], []).append(categories)
    for table, label in zip(tables, file_labels, strict=True):
        for j, name in enumerate((table.variables or ()) if categories_by_name else ()):
            is_text = name in categories_by_name and not any(
                category.isdecimal() for category in categories_by_name[name][0].levels
            )
            if (
                is_text
                and j not in table.categories
                and not np.isnan(to_float_array(table.with_columns([j]))).all()
            ):
                raise InputError(
                    f"Column {name!r} contains numbers in {label}, but text in another file. "
                    "Use the same coding in all files."
                )
    merged = {}
    for j, name in enumerate(variables):
        if name in categories_by_name:
            per_file = categories_by_name[name]
            # Reversed, so that the earliest file's spelling of each category is retained.
            spellings = [text for categories in per_file[::-1] for text in categories.levels]
            # Letter case is significant in genotypes such as Aa, so they are not normalised.
            is_genotype = all(len(text) <= 2 for text in spellings)
            keys = spellings if is_genotype else compute_category_keys(spellings)
            union = {*dict(zip(keys, spellings, strict=True)).values()}
            largest = max(per_file, key=lambda categories: len(categories.levels))
            is_complete = len(largest.levels) == len(union)
            merged[j] = largest if is_complete else Categories(tuple(sorted(union)))
    return merged


def _is_count_table(table: Table) -> bool:
    """Return whether `table` is declared to contain counts, or its values resemble counts."""
    values = table.values
    if table.kind != "auto" or table.categories:
        return table.kind == "counts"
    return get_storage_type(values) is not StorageType.DENSE or bool(
        (values == 0).mean() > 0.5
        or ((values > _MAX_RATING_VALUE).any(axis=0).mean() > 0.25 and (values == 0).any())
    )


def _stack_values(tables: list[Table]) -> tuple[Any, tuple[int, ...]]:
    """Return the stacked values, of shape (n_total_rows, n_columns), and their missing codes.

    If all the inputs are row-major chunked arrays, the result is also chunked and is not loaded.
    """
    if len({table.missing_codes for table in tables}) > 1:
        return np.vstack([to_float_array(table) for table in tables]), ()
    arrays = [table.values for table in tables]
    check_fits_in_memory(
        sum(
            2 * array.shape[0] * array.shape[1]
            for array in arrays
            if get_storage_type(array) is StorageType.CHUNKED and not array.is_row_major
        )
    )
    return stack_rows(arrays), tables[0].missing_codes
