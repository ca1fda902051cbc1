"""Implementations of the cluster, compress, predict and inspect commands."""

import json
import shlex
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from radixel._base.blas import single_threaded_blas
from radixel._base.errors import InputError
from radixel._base.types import IntArray
from radixel.cli.inputs import (
    format_input_name,
    list_input_files,
    parse_kind_options,
    read_batch_column,
    read_table,
)
from radixel.cli.messages import (
    print_cluster_summary,
    print_notes,
    print_preprocessing_summary,
    print_warnings,
)
from radixel.cli.results import OutputOptions, build_result_writers, find_stale_files
from radixel.cli.terminal import print_message, show_progress
from radixel.describe.analysis import analyze_table
from radixel.describe.warnings import collect_prediction_warnings
from radixel.methods.adaptive.kinds import infer_feature_map
from radixel.model.interface import OutputFlags
from radixel.output import tables
from radixel.output.atomic import Writer, validate_output_paths, write_files_atomically
from radixel.output.model_file import read_model
from radixel.output.model_format.document import ModelArtifact
from radixel.output.summary import build_summary
from radixel.pipeline.admixture import fit_model_simplex
from radixel.pipeline.fit import fit_compressor
from radixel.pipeline.options import FitOptions, RowFilter
from radixel.pipeline.row_filter import (
    compute_exclusion_codes,
    count_exclusion_reasons,
    select_included_rows,
)
from radixel.readers.formats import detect_format
from radixel.readers.labels import LabelColumns, read_cluster_names, read_labels
from radixel.readers.options import ReadOptions
from radixel.table.kinds import build_kind_notes, format_kinds, resolve_declared_kinds
from radixel.table.weights import resolve_weights


def run_cluster(
    input_paths: list[Path],
    output_directory: Path | None,
    read_options: ReadOptions,
    row_filter: RowFilter,
    fit_options: FitOptions,
    kind_arguments: list[str],
    label_sources: list[str],
    batch_source: str | None,
    output_options: OutputOptions,
) -> None:
    """Cluster the input and print a summary; write the result files if given a directory."""
    file_names = output_options.list_file_names(fit_options)
    output_paths = [output_directory / name for name in file_names] if output_directory else []
    validate_output_paths(
        output_paths, list_input_files(input_paths, read_options, *label_sources, batch_source)
    )
    table = read_table(input_paths, read_options)
    fit_options = replace(fit_options, kind=parse_kind_options(table, kind_arguments))
    notes = [*table.notes, *build_kind_notes(fit_options.kind, table)]
    label_columns: LabelColumns = {}
    for label_source in label_sources:
        matched_labels = read_labels(label_source, table, "--labels", read_options.encoding)
        label_columns |= matched_labels.columns
        notes += matched_labels.notes
    print_notes(notes[len(table.notes) :])
    batch = read_batch_column(batch_source, table, read_options)

    with show_progress("Clustering"):
        analysis = analyze_table(
            table, fit_options, row_filter, label_columns, batch, read_options.missing
        )
    command_line = shlex.join(["radixel", *sys.argv[1:]])
    summary = build_summary(analysis, format_input_name(input_paths), command_line, notes)
    print_preprocessing_summary(analysis.kinds, analysis.exclusion_codes)
    print_cluster_summary(summary, label_columns)
    if output_directory is None:
        print_message("\nNothing was saved. Add -o DIR to write the clusters, markers and report.")
        return

    artifact = ModelArtifact(
        analysis.fit.model,
        "DiscreteClustering",
        vars(fit_options),
        read_options.missing_codes,
        read_options.missing,
        read_options.blank,
    )
    writers = build_result_writers(analysis, summary, artifact, output_options)
    with single_threaded_blas():  # the writers compute the report and the split markers
        write_files_atomically(
            {output_directory / name: writer for name, writer in writers.items()}
        )
    print_message(f"\nWrote {', '.join(writers)} in {output_directory}")
    if stale_files := find_stale_files(output_directory, writers):
        print_message(f"Files remaining from an earlier run: {', '.join(stale_files)}")


def run_compress(
    input_paths: list[Path],
    output_path: Path,
    read_options: ReadOptions,
    row_filter: RowFilter,
    fit_options: FitOptions,
    kind_arguments: list[str],
    batch_source: str | None,
) -> None:
    """Fit a compressor to the input, and write the coordinates of each row."""
    validate_output_paths([output_path], list_input_files(input_paths, read_options, batch_source))
    table = read_table(input_paths, read_options)
    fit_options = replace(fit_options, kind=parse_kind_options(table, kind_arguments))
    batch = read_batch_column(batch_source, table, read_options)
    with show_progress("Compressing"), table.as_matrix() as matrix:
        # The positional map is defined for every row, so skip the pass that finds empty rows.
        if fit_options.method == "positional" and row_filter == RowFilter():
            exclusion_codes: IntArray = np.zeros(table.shape[0], np.int8)
        else:
            declared_kinds = resolve_declared_kinds(fit_options.kind, table)
            exclusion_codes = compute_exclusion_codes(matrix, declared_kinds, row_filter)
        is_included = exclusion_codes == 0
        batch_values = batch and batch[1][is_included]
        all_weights = resolve_weights(table)
        weights = None if all_weights is None else all_weights[is_included]
        fit = fit_compressor(
            table, select_included_rows(matrix, exclusion_codes), fit_options, batch_values, weights
        )
    print_notes(build_kind_notes(fit_options.kind, table))
    print_preprocessing_summary(fit.model.kinds, exclusion_codes)
    frames = tables.iter_prediction_frames(table.ids, exclusion_codes, fit.prediction, fit.model)
    _write_tables({output_path: (frame.drop("cluster", "probability") for frame in frames)})
    n_components = fit.model.projection.n_components
    print_message(f"Wrote {n_components} {fit_options.method} coordinates per row to {output_path}")


def run_predict(
    model_path: Path,
    input_paths: list[Path],
    output_path: Path,
    read_options: ReadOptions,
    row_filter: RowFilter,
    batch_source: str | None,
    n_clusters: int | None,
    names_path: Path | None,
    proportions_path: Path | None,
    probabilities_path: Path | None,
) -> None:
    """Assign the input rows to the clusters of a saved model, and write the requested tables."""
    output_paths = [output_path, *filter(None, [proportions_path, probabilities_path])]
    if len({path.resolve() for path in output_paths}) < len(output_paths):
        raise InputError(
            "-o, --proportions and --probabilities must not name the same file, "
            f"got {', '.join(map(str, output_paths))}."
        )
    input_files = list_input_files(input_paths, read_options, batch_source, str(names_path or ""))
    validate_output_paths(output_paths, [model_path, *input_files])

    artifact = read_model(model_path)
    model = artifact.model
    if model.classifier is None:
        raise InputError(
            f"predict requires a model with clusters, but {model_path.name} only compresses. "
            "Save a model with radixel cluster or DiscreteClustering."
        )
    if n_clusters is not None:
        model = model.select_level(n_clusters)
    if names_path:
        model = model.rename_clusters(read_cluster_names(names_path, read_options.encoding))
    if probabilities_path and not (model.classifier and model.classifier.has_probabilities):
        raise InputError(
            f"--probabilities is not available: {model_path.name} was fitted with k-means, "
            "which gives no probabilities."
        )
    simplex = proportions_path and fit_model_simplex(model)

    # The svmlight and long formats list only nonzero values, so an absent variable is zero.
    omits_zeros = (
        read_options.long or detect_format(input_paths[0], read_options.format) == "svmlight"
    )
    absent_policy = read_options.blank or ("zero" if omits_zeros else "")
    absent_value = {"zero": 0.0, "missing": np.nan}.get(absent_policy)
    read_options = replace(
        read_options,
        missing=[
            *read_options.missing,
            *artifact.missing_tokens,
            *map(str, artifact.missing_values),
        ],
        blank=read_options.blank or artifact.blank_policy,
        model=model,
    )
    table = read_table(input_paths, read_options)
    batch = read_batch_column(batch_source, table, read_options)
    n_printed_notes = len(table.notes)
    table = model.schema.conform_table(model.schema.select_fitted_columns(table, absent_value))
    print_notes(table.notes[n_printed_notes:])

    fitted_kinds = model.kinds
    with show_progress("Predicting"), table.as_matrix() as matrix:
        kinds = fitted_kinds
        if kinds is None:
            kinds = resolve_declared_kinds(artifact.parameters["kind"], table)
        exclusion_codes = compute_exclusion_codes(
            matrix, kinds, row_filter, model.projection.full_row_size
        )
        batch_codes = model.encode_batches(batch and batch[1], len(exclusion_codes))
        output_flags = OutputFlags(typicality=True, linear_coordinates=simplex is not None)
        prediction = model.predict(matrix, batch_codes, output_flags)
        prediction = prediction.take_rows(exclusion_codes == 0)
    print_preprocessing_summary(fitted_kinds, exclusion_codes)
    if model.batch_names and (batch_codes is None or (batch_codes < 0).any()):
        print_message("  Rows with an omitted or unseen batch got the average batch offset.")
    print_warnings(collect_prediction_warnings(prediction.typicality))

    frames_by_path = {
        output_path: tables.iter_prediction_frames(table.ids, exclusion_codes, prediction, model)
    }
    if proportions_path and simplex and prediction.linear_coordinates is not None:
        proportions = simplex.compute_proportions(prediction.linear_coordinates)
        frames_by_path[proportions_path] = tables.iter_membership_frames(
            table.ids, exclusion_codes, model, proportions.__getitem__
        )
    if probabilities_path:
        frames_by_path[probabilities_path] = tables.iter_membership_frames(
            table.ids, exclusion_codes, model, prediction.compute_probabilities
        )
    _write_tables(frames_by_path)
    sizes = np.bincount(prediction.labels, minlength=model.n_clusters)
    print_message(f"Wrote {output_path}. Rows in each cluster: {', '.join(map(str, sizes))}")


def run_inspect(
    input_paths: list[Path],
    read_options: ReadOptions,
    row_filter: RowFilter,
    kind_arguments: list[str],
    as_json: bool,
) -> None:
    """Print how the input is parsed, as text or as JSON."""
    table = read_table(input_paths, read_options, quiet=as_json)
    kind_spec = parse_kind_options(table, kind_arguments)
    with show_progress("Checking"), table.as_matrix() as matrix:
        row_summary = matrix.row_summary
        kinds = infer_feature_map(matrix, resolve_declared_kinds(kind_spec, table)).kinds
        exclusion_codes = compute_exclusion_codes(matrix, kinds, row_filter)
    summary = {
        "format": detect_format(input_paths[0], read_options.format),
        "n_observations": table.shape[0],
        "n_variables": table.shape[1],
        "total": int(row_summary.totals.sum(dtype=object)),
        "n_missing": int(row_summary.n_missing.sum()),
        "n_nonzero": int(row_summary.n_nonzero.sum()),
        "first_observation": "1" if table.ids is None else table.ids[0],
        "first_variable": "1" if table.variables is None else table.variables[0],
        "kind": format_kinds(kinds),
        "annotations": list(table.annotations),
        "columns_left_out": list(table.metadata),
        "rows_left_out": count_exclusion_reasons(exclusion_codes),
        "notes": [*table.notes, *build_kind_notes(kind_spec, table)],
    }
    if as_json:
        print_message(json.dumps(summary, indent=1))
    else:
        print_notes(build_kind_notes(kind_spec, table))
        print_preprocessing_summary(kinds, exclusion_codes)
        if not table.categories:
            print_message(
                f"  Total: {summary['total']:,}, in {summary['n_nonzero']:,} nonzero cells"
            )
        print_message(f"  Cells missing: {summary['n_missing']:,}")


def _write_tables(frames_by_path: Mapping[Path, Iterable[Any]]) -> None:
    """Write each sequence of frames atomically as CSV, or as TSV if the path ends in .tsv."""

    def make_writer(path: Path) -> Writer:
        separator = "\t" if path.suffix.lower() == ".tsv" else ","
        return lambda stream: tables.write_csv(frames_by_path[path], stream, separator)

    write_files_atomically({path: make_writer(path) for path in frames_by_path})
