"""Parsing of command-line arguments, and loading of the inputs that they name."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from radixel._base.errors import InputError, validate_choice
from radixel._base.text import format_list
from radixel._base.types import Array
from radixel.cli.messages import print_table_summary
from radixel.cli.terminal import print_message, show_progress
from radixel.pipeline.options import CLUSTERERS, METHODS, ClusterCounts, FitOptions
from radixel.readers.formats import detect_format, list_source_files
from radixel.readers.labels import read_labels, split_source
from radixel.readers.options import ReadOptions, match_columns
from radixel.readers.reading import read_sources
from radixel.readers.rows import list_auxiliary_files
from radixel.table.kinds import KINDS, resolve_declared_kinds
from radixel.table.table import Table


def parse_fit_options(
    method: str, n_components: int | None, clusters: str = "auto", clusterer: str = "auto"
) -> FitOptions:
    """Validate the fit arguments; `clusters` is "auto", "N" or an inclusive range "LOW:HIGH"."""
    validate_choice("--method", method, METHODS)
    validate_choice("--clusterer", clusterer, CLUSTERERS)
    n_clusters: ClusterCounts = clusters
    if clusters != "auto":
        match = re.fullmatch(r"([1-9]\d*)(?:[:-](\d+))?", clusters)
        if match is None or int(match[2] or match[1]) < int(match[1]):
            raise InputError(
                "-k must be a positive integer, an increasing range such as 2:10, or auto, "
                f"got {clusters!r}."
            )
        n_clusters = range(int(match[1]), int(match[2]) + 1) if match[2] else int(match[1])
    return FitOptions(n_clusters, method, n_components or "auto", clusterer)


def list_input_files(
    input_paths: Sequence[Path], read_options: ReadOptions, *column_sources: str | None
) -> list[Path]:
    """Return every file that a command reads; `column_sources` are FILE[:COLUMN] arguments."""
    return [
        *(file for path in input_paths for file in list_source_files(path, read_options.format)),
        *list_auxiliary_files(read_options),
        *(split_source(source)[0] for source in column_sources if source),
    ]


def format_input_name(input_paths: Sequence[Path]) -> str:
    """Return text such as "counts.csv" or "counts.csv and 2 more"."""
    suffix = f" and {len(input_paths) - 1} more" if len(input_paths) > 1 else ""
    return input_paths[0].name + suffix


def parse_comparison(text: str) -> tuple[list[int], list[int]]:
    """Parse a --compare argument such as "2+3,5" into two lists of clusters."""
    match = re.fullmatch(r"(\d+(?:\+\d+)*),(\d+(?:\+\d+)*)", text.replace(" ", ""))
    if not match:
        raise InputError(
            f"--compare must be two clusters or sets of clusters, as in 2,5 or 2+3,5, got {text!r}."
        )
    return [*map(int, match[1].split("+"))], [*map(int, match[2].split("+"))]


def read_table(
    input_paths: Sequence[Path], read_options: ReadOptions, *, quiet: bool = False
) -> Table:
    """Read and join the inputs, and print a summary of the table unless `quiet`."""
    with show_progress("Reading"):
        table = read_sources(input_paths, read_options)
    if not quiet:
        format_name = detect_format(input_paths[0], read_options.format)
        print_table_summary(table, format_input_name(input_paths), format_name)
    return table


def parse_kind_options(table: Table, kind_arguments: Sequence[str]) -> str | list[str]:
    """Return one kind for the table, or one per column if any --kind argument names columns."""
    default_kind = "auto"
    kind_by_column: dict[int, str] = {}
    for argument in kind_arguments:
        column_patterns, _, kind = argument.rpartition("=")
        validate_choice("--kind", kind, KINDS)
        names = table.variables or [str(j + 1) for j in range(table.shape[1])]
        kind_by_column |= dict.fromkeys(match_columns(names, column_patterns, "--kind"), kind)
        if not column_patterns:
            default_kind = kind
    n_unordered = sum(not categories.ordered for categories in table.categories.values())
    if default_kind not in ("auto", "nominal") and n_unordered == table.shape[1]:
        raise InputError(
            f"--kind {default_kind} requires numeric or ordered variables, but every variable is "
            "text. Specify the order of the categories with --order 'A<B<C'."
        )
    if not kind_by_column:
        return default_kind
    # A list is returned because integer keys of a dict could be mistaken for column names.
    return [
        kind_by_column.get(j, KINDS[kind_code])
        for j, kind_code in enumerate(resolve_declared_kinds(default_kind, table))
    ]


def read_batch_column(
    batch_source: str | None, table: Table, read_options: ReadOptions
) -> tuple[str, Array] | None:
    """Return the name and the values, shape (n_rows,), of the --batch column, if one was given."""
    if batch_source is None:
        return None
    matched_labels = read_labels(batch_source, table, "--batch", read_options.encoding)
    if len(matched_labels.columns) > 1:
        raise InputError(
            f"--batch requires one column, but {batch_source!r} has "
            f"{format_list(matched_labels.columns)}. Select one with --batch FILE:COLUMN."
        )
    ((name, values),) = matched_labels.columns.items()
    if n_missing := sum(value is None for value in values):
        message = f"--batch requires a value for every row, but {n_missing:,} rows have no {name}."
        raise InputError(" ".join([message, *matched_labels.notes]))
    if table.variables is not None and name in table.variables:
        print_message(f"  The batch column {name!r} is also a variable. Exclude it with --drop.")
    return name, np.array(values)
