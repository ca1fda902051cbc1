"""The reading pipeline: read each file, then join, interpret, annotate and filter the tables."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Protocol, cast

from radixel._base.errors import InputError, validate_choice
from radixel._base.text import format_list
from radixel.matrix.base import InMemoryMatrix
from radixel.matrix.storage import StorageType, get_storage_type
from radixel.model.model import Model
from radixel.readers.annotations import add_annotations
from radixel.readers.formats import (
    RAW_TABLE_READERS,
    detect_format,
    find_duplicates,
    list_source_files,
    read_file,
    wrap_read_errors,
)
from radixel.readers.guess.blanks import with_blanks_settled
from radixel.readers.guess.chromosomes import with_autosomes
from radixel.readers.guess.counts import with_assays, with_whole_counts, without_subtotals
from radixel.readers.guess.orders import with_orders
from radixel.readers.guess.scales import with_scales_settled
from radixel.readers.joining import join_tables, make_file_labels
from radixel.readers.notes import DroppedColumnsNote, OtherLayersNote
from radixel.readers.options import ColumnPatterns, ReadOptions, ensure_sequence
from radixel.readers.rows import apply_case_weights, apply_row_conditions
from radixel.readers.variables import filter_by_prevalence, select_variables
from radixel.table.schema import ALLELES_ANNOTATION, Schema
from radixel.table.table import Table
from radixel.table.taxonomy import RANKS, apply_collapse_rule, build_collapse_rule


class FittedEstimator(Protocol):
    """An estimator that exposes its fitted `Model`."""

    model_: Model


def read(
    path: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    format: str | None = None,
    observations: str | None = None,
    layer: str | None = None,
    long: ColumnPatterns = (),
    id: ColumnPatterns = (),
    use: ColumnPatterns = (),
    drop: ColumnPatterns = (),
    missing: int | str | Sequence[int | str] = (),
    order: str | Sequence[str] = (),
    assay: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    where: str | Sequence[str] = (),
    weights: str | None = None,
    annotations: str | PathLike[str] | None = None,
    collapse: str | None = None,
    min_prevalence: float | None = None,
    blank: str | None = None,
    encoding: str = "utf-8",
    header_rows: int | None = None,
    model: "FittedEstimator | None" = None,
) -> Table:
    """Read a table of discrete data. The options are those of the command line.

    Parameters
    ----------
    path : str, path-like or list of them
        A file, or a 10x, Zarr or Parquet directory. The rows of several inputs are concatenated,
        with the variables aligned by name.
    format : str, optional
        The file format. By default it is inferred from the file name.
    observations : "rows" or "columns", optional
        The axis that holds the observations. The default is "rows", unless the format or the
        header implies otherwise.
    layer : str, optional
        An AnnData layer or "raw", an Excel sheet, an array in an .npz file, or a 10x genome or
        feature type.
    long : str or list of str, optional
        The ROW, COLUMN and optional COUNT columns of a long-format table.
    id : str or list of str, optional
        The columns that together identify a row.
    use : str or list of str, optional
        The columns to use as variables: names, globs, ranges of positions, annotations or
        genomic regions.
    drop : str or list of str, optional
        Columns to exclude from the variables.
    missing : int, str or list of them, optional
        Numbers or strings that denote a missing value.
    order : str or list of str, optional
        The order of ordinal categories, as "low<mid<high" or "COLUMNS=low<mid<high".
    assay : str or list of str, optional
        For a count table that combines several assays, the columns of each assay except one.
    keep : str or list of str, optional
        Automatic interpretations to disable, such as "codes" or "text". The notes of the returned
        table name the choice that disables each interpretation.
    where : str or list of str, optional
        Conditions that rows must meet, as "[FILE:]COLUMN=VALUE[,VALUE]", or with "!=".
    weights : str, optional
        The case weights, as "[FILE:]COLUMN"; or "none", to ignore those of an SPSS file.
    annotations : str or path-like, optional
        A taxonomy, or any table with a row for each variable.
    collapse : str, optional
        A taxonomic rank, such as "genus", at which to sum the features.
    min_prevalence : float, optional
        The minimum fraction of rows in which a variable is non-zero; for genotypes, the minimum
        minor allele frequency.
    blank : "zero" or "missing", optional
        The interpretation of an empty cell.
    encoding : str, default="utf-8"
        The encoding of a text file.
    header_rows : int, optional
        The number of rows that contain column names.
    model : fitted estimator, optional
        Interpret the file in the same way as this estimator's training data. A few new rows may
        be too few to infer the same interpretation.

    Returns
    -------
    Table of shape (n_samples, n_features)
        The values, with their names and notes on how the file was read.

    Raises
    ------
    InputError
        If the file does not exist, is corrupt or is ambiguous.
    """
    missing_tokens = [missing] if isinstance(missing, int | str) else missing
    options = ReadOptions(
        format=format,
        observations=observations,
        layer=layer,
        long=long,
        id=id,
        use=use,
        drop=drop,
        missing=[*map(str, missing_tokens)],
        order=ensure_sequence(order),
        assay=ensure_sequence(assay),
        keep=ensure_sequence(keep),
        where=ensure_sequence(where),
        weights=weights,
        annotations=(annotations and fspath(annotations)) or None,
        collapse=collapse,
        min_prevalence=min_prevalence,
        blank=blank,
        encoding=encoding,
        header_rows=header_rows,
        model=None if model is None else model.model_,
    )
    paths = [path] if isinstance(path, str | PathLike) else path
    if not (sources := [Path(source).expanduser().absolute() for source in paths]):
        raise InputError("path must name at least one file, got an empty sequence.")
    table = read_sources(sources, options)
    reread_file = partial(_reread_for_model, sources, options, _stat_sources(sources, options))
    object.__setattr__(table, "_reread_file", reread_file)
    return table


def _stat_sources(sources: list[Path], options: ReadOptions) -> list[tuple[int, int]]:
    """Return (size, mtime_ns) for each source file, or [] if a source, such as a pipe, has none."""
    if not all(source.is_file() or source.is_dir() for source in sources):
        return []
    files = (file for source in sources for file in list_source_files(source, options.format))
    return [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _reread_for_model(
    sources: list[Path],
    options: ReadOptions,
    original_stats: list[tuple[int, int]],
    table: Table,
    model: Model,
) -> Table:
    """Read `sources` again for `model` if `table` may be interpreted unlike the training data.

    `table` is returned as is if the files have changed since `original_stats` were recorded.
    """
    if (
        Schema.from_table(table).is_compatible_with(model.schema)
        or not original_stats
        or _stat_sources(sources, options) != original_stats
    ):
        return table
    # The note for an inferred choice names the option that overrides it, as "(else --option)".
    has_inferred_choices = any("(else --" in note for note in table.notes)
    lacks_variables = not set(model.schema.variables or ()) <= set(table.variables or ())
    if (
        has_inferred_choices
        or lacks_variables
        or detect_format(sources[0], options.format) == "svmlight"
    ):
        return read_sources(sources, replace(options, model=model))
    return table


def read_sources(sources: Sequence[Path], options: ReadOptions) -> Table:
    """Read and join `sources`, and apply all the `options` to the resulting table."""
    validate_choice("observations", options.observations or "rows", ("rows", "columns"))
    validate_choice("blank", options.blank or "zero", ("zero", "missing"))
    rank = options.collapse and validate_choice("--collapse", options.collapse.lower(), RANKS)
    options = replace(options, n_files=len(sources))
    format_name = detect_format(sources[0], options.format)
    has_header = format_name in RAW_TABLE_READERS
    tables = [read_file(source, options) for source in sources]
    table = tables[0] if len(tables) == 1 else join_tables(tables, sources, options)
    if len(tables) > 1 and has_header and get_storage_type(table.values) is StorageType.DENSE:
        table = with_blanks_settled(table, options)
    elif len(tables) == 1 and options.model and options.model.batch_names:
        file_labels = make_file_labels(sources, options) * table.shape[0]
        table = replace(table, metadata={"file": file_labels, **table.metadata})
    with wrap_read_errors(sources[0], format_name) if len(tables) == 1 else nullcontext():
        table = _interpret_values(table, options, has_header=has_header)
        # Validation is deferred for a chunked table until its chunks are read, and for new rows
        # until the model has recoded them.
        schema = options.model and options.model.schema
        if get_storage_type(table.values) is not StorageType.CHUNKED and not (
            schema and (schema.categories or schema.rules.codes)
        ):
            _validate_values(table)
    if options.annotations:
        table = add_annotations(table, Path(options.annotations).expanduser(), options.encoding)
    unfiltered_table = table
    has_dropped_columns = bool(_filter_notes(table, DroppedColumnsNote))
    table = select_variables(
        table, options, strict_drop=not has_dropped_columns, is_deferred_pass=True
    )
    if format_name == "vcf" or ALLELES_ANNOTATION in table.annotations:
        table = with_autosomes(table, options)
    table = apply_case_weights(apply_row_conditions(table, options), options)
    if options.model is None:  # A fitted model already determines the variables.
        if rank:
            collapse_rule = build_collapse_rule(unfiltered_table, {*(table.variables or ())}, rank)
            table = apply_collapse_rule(table, collapse_rule)
        if options.min_prevalence:
            table = filter_by_prevalence(table, options.min_prevalence)
    if table.variables is not None and len(set(table.variables)) < len(table.variables):
        duplicates = find_duplicates(table.variables)
        note = f"Some variables share a name, and all are kept: {format_list(duplicates)}."
        table = replace(table, notes=(*table.notes, note))
    return table


def _interpret_values(table: Table, options: ReadOptions, *, has_header: bool) -> Table:
    """Resolve subtotals, category orders, rating scales, fractional counts and assays.

    Orders and assays are skipped if `options.model` is set, because the model stores its own.
    """
    keep_flags = table.rules.disabled_guesses or options.keep_flags
    is_training_data = options.model is None
    table = without_subtotals(
        replace(table, rules=table.rules._replace(disabled_guesses=keep_flags)), options
    )
    if is_training_data and (has_header or options.order):
        table = with_orders(
            table, options.order, skipped=table.categories if "text" in keep_flags else ()
        )
    if has_header and table.kind != "counts" and not options.long:
        table = with_scales_settled(
            table, codes="codes" not in keep_flags, negatives=is_training_data
        )
    # Do not convert fractional values to counts if another layer may contain the raw counts. This
    # does not apply to workbooks, whose other sheets are unrelated tables.
    if get_storage_type(table.values) is not StorageType.CHUNKED and (
        has_header or not _filter_notes(table, OtherLayersNote)
    ):
        table = with_whole_counts(table, options)
    return with_assays(table, options.assay) if options.assay and is_training_data else table


def _validate_values(table: Table) -> None:
    """Validate an in-memory table, and add any note about other layers to the error message."""
    try:
        with table.as_matrix() as matrix:
            cast(InMemoryMatrix, matrix).validate_values()
    except InputError as error:
        raise InputError(" ".join([str(error), *_filter_notes(table, OtherLayersNote)])) from None


def _filter_notes(table: Table, note_type: type[str]) -> list[str]:
    return [note for note in table.notes if isinstance(note, note_type)]
