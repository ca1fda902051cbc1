"""Reader for a MatrixMarket file with sidecar files that list its cells and features.

The file naming conventions of Cell Ranger, STARsolo, kallisto, Parse and GEO are recognised.
"""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl
import scipy.sparse as sp

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel.readers.files import get_format_suffix, read_file_bytes
from radixel.readers.guess.knowledge import KNOWN, matches
from radixel.readers.matrices import load_matrix_market
from radixel.readers.options import ReadOptions
from radixel.readers.single_cell import build_gene_table
from radixel.table.table import Table

_SIDECAR_PATTERNS = KNOWN["beside"]
_REQUIRED_FILES_MESSAGE = (
    "A 10x directory requires matrix.mtx, barcodes.tsv, and features.tsv, genes.tsv or peaks.bed."
)


def find_mtx_files(path: Path) -> list[Path] | None:
    """Return the matrix, cell and feature paths for a directory or matrix file, if all exist."""
    directory = path if path.is_dir() else path.parent
    files = sorted(file for file in directory.iterdir() if file.name[0] != ".")
    matrix_paths = (
        [file for file in files if get_format_suffix(file) == ".mtx"] if path.is_dir() else [path]
    )
    matrix_paths = [file for file in matrix_paths if "matrix.mtx" in file.name] or matrix_paths
    if len({file.name.removesuffix(".gz") for file in matrix_paths}) > 1:
        raise InputError(
            "The directory contains several matrices. Specify one of them: "
            f"{format_list(file.name for file in matrix_paths)}."
        )
    if not matrix_paths:
        return None
    matrix_path = matrix_paths[0]
    cells_path = _find_sidecar(matrix_path, files, _SIDECAR_PATTERNS["cells"], allow_shared=False)
    features_path = _find_sidecar(
        matrix_path, files, _SIDECAR_PATTERNS["features"], allow_shared=cells_path is not None
    )
    if cells_path and features_path:
        return [matrix_path, cells_path, features_path]
    # A 10x matrix has features in rows, which the plain reader would treat as observations.
    if (cells_path or features_path) and "matrix.mtx" in matrix_path.name:
        raise InputError(
            f"{_REQUIRED_FILES_MESSAGE} To read {matrix_path.name} alone, use --format mtx."
        )
    return None


def _find_sidecar(
    matrix_path: Path, files: list[Path], patterns: list[str], *, allow_shared: bool
) -> Path | None:
    """Return the file that matches `patterns` and shares the longest affixes with the matrix.

    Earlier patterns break ties. With `allow_shared`, a file whose prefix and suffix do not match
    the matrix's name is accepted if no candidate has other affixes: several matrices may share it.
    """
    candidates = [
        ((match[1].rstrip("._-"), match[2] or ""), priority, file)
        for file in files
        for priority, pattern in enumerate(patterns)
        if (
            match := re.fullmatch(
                rf"(?i)(.*?){pattern}([_-].+?)?(\.(tsv|txt|csv|bed))?(\.gz)?", file.name
            )
        )
        and (match[3] or pattern.startswith("mtx"))
    ]
    affix_matches = [
        (-len(prefix + suffix), priority, file)
        for (prefix, suffix), priority, file in candidates
        if re.match(
            rf"{re.escape(prefix)}(?!\d).*{re.escape(suffix)}\.mtx", matrix_path.name, re.IGNORECASE
        )
    ]
    if affix_matches:
        return min(affix_matches)[2]
    if allow_shared and len({affixes for affixes, _, _ in candidates}) == 1:
        return min(candidates)[2]
    return None


def read_tenx_mtx(path: Path, options: ReadOptions) -> Table:
    """Read a matrix and its sidecar files, whose line counts determine the orientation."""
    if (files := find_mtx_files(path)) is None:
        raise InputError(_REQUIRED_FILES_MESSAGE)
    matrix_path, cells_path, features_path = files
    values = load_matrix_market(matrix_path)
    cells, features = _read_sidecar(cells_path), _read_sidecar(features_path)
    line_counts = len(cells), len(features)

    def matches_sidecars(shape: tuple[int, int]) -> bool:
        # A sidecar file may have one additional line, its header.
        return all(n_lines - n in (0, 1) for n_lines, n in zip(line_counts, shape, strict=True))

    has_cells_in_rows = matches_sidecars(values.shape)
    if has_cells_in_rows and matches_sidecars(values.shape[::-1]):
        # Both orientations match, so prefer an exact match, and then the file naming convention.
        is_exact = line_counts == values.shape
        is_exact_transposed = line_counts == values.shape[::-1]
        if is_exact != is_exact_transposed:
            has_cells_in_rows = is_exact
        else:
            has_cells_in_rows = any(
                matches(_SIDECAR_PATTERNS["cells_in_rows"], file.name) for file in files
            )
    values = values if has_cells_in_rows else values.T
    n_cells, n_features = values.shape
    if not matches_sidecars(values.shape):
        raise InputError(
            f"The matrix has {n_cells:,} cells and {n_features:,} features, but there are "
            f"{len(cells):,} barcodes in {cells_path.name} and {len(features):,} feature names in "
            f"{features_path.name}. To read the matrix without them, use --format mtx."
        )
    # Only Cell Ranger's headerless TSV layout has the feature type in its third column.
    may_have_types = len(features) == n_features and get_format_suffix(features_path) != ".csv"
    cells = _drop_header_and_row_numbers(cells, n_cells)
    features = _drop_header_and_row_numbers(features, n_features)
    if features.width == 3 and all(
        column.str.contains(r"^\d+$").all() for column in features[:, 1:]
    ):
        # The features are peaks in BED format: chromosome, start and end.
        features = features.select(pl.format("{}:{}-{}", *features.columns))
    feature_columns = [column.to_list() for column in features]
    table = build_gene_table(
        sp.csr_array(values),
        barcodes=cells[:, 0].to_list(),
        feature_ids=feature_columns[0],
        symbols=feature_columns[min(1, len(feature_columns) - 1)],
        feature_types=feature_columns[2] if feature_columns[2:] and may_have_types else None,
        requested_type=options.layer,
    )
    if path.is_dir() and matrix_path.name.startswith("matrix.mtx"):
        return table
    note = f"Read the names from {cells_path.name} and {features_path.name} (else --format mtx)."
    return replace(table, notes=(note, *table.notes))


def _read_sidecar(path: Path) -> pl.DataFrame:
    """Read the lines of a cell or feature list as text columns, without interpreting a header."""
    data = read_file_bytes(path).rstrip()
    separator = "," if get_format_suffix(path) == ".csv" else "\t"
    # R's write.table separates by spaces, and its header lacks a field for the row numbers.
    if re.match(rb'("\w+"\r?\n)?"1" "', data):
        data = data[data.index(b'"1" "') :]
        separator = " "
    return pl.read_csv(
        data, separator=separator, has_header=False, infer_schema=False, truncate_ragged_lines=True
    )


def _drop_header_and_row_numbers(frame: pl.DataFrame, n_rows: int) -> pl.DataFrame:
    """Return the last `n_rows` rows of `frame`, without a leading column of row numbers."""
    frame = frame.tail(n_rows)
    numbers = frame[:, 0].cast(pl.Int64, strict=False)
    has_row_numbers = (
        numbers.null_count() == 0 and numbers[0] in (0, 1) and (numbers.diff() == 1).all()
    )
    return frame[:, 1:] if frame.width > 1 and has_row_numbers else frame
