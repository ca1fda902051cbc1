"""Variable annotations from a separate file: a taxonomy, or any table keyed by variable."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel.readers.files import check_fits_in_memory
from radixel.readers.formats import detect_format, read_text_table, wrap_read_errors
from radixel.readers.raw_table import MISSING_TOKENS, RawTable, normalize_text, try_parse_numbers
from radixel.table.table import Table
from radixel.table.taxonomy import RANKS

_MIN_MATCHED_FRACTION = 0.2  # of the table's variables
_CHROMOSOME_HEADERS = ("chr", "chrom", "chromosome", "seqnames")
_POSITION_HEADERS = ("start", "pos", "position")


def add_annotations(table: Table, path: Path, encoding: str) -> Table:
    """Left-join the annotations in `path` to the variables of `table`."""
    variables = table.variables or [str(j + 1) for j in range(table.shape[1])]
    with wrap_read_errors(path, detect_format(path)):
        raw_table = _read_annotation_file(path, encoding)
        key_index, variable_keys = _find_join_keys(raw_table, variables, table)
        unmatched_keys = {*variable_keys} - {*raw_table.get_text_column(key_index)}
        if raw_table.column_names[key_index] in unmatched_keys:  # The first row is not a header.
            raw_table = _read_annotation_file(path, encoding, header_rows=0)
        file_keys = raw_table.get_text_column(key_index)
        # Reversed, so that a duplicated key maps to its first row.
        row_by_key = {key: row for row, key in reversed([*enumerate(file_keys)]) if key}
        row_indices = pl.Series([row_by_key.get(key) for key in variable_keys], dtype=pl.UInt32)
        n_matched = len(row_indices) - row_indices.null_count()
        if n_matched < max(1, _MIN_MATCHED_FRACTION * len(variables)):
            raise InputError(
                f"Only {n_matched:,} of the {len(variables):,} variables match a row of the "
                f"--annotations file. The variables are {format_list(variables, 3)}; the file's "
                f"keys are {format_list(file_keys, 3)}."
            )
        if not (columns := _extract_annotation_columns(raw_table, key_index)):
            raise InputError("The --annotations file has variable names but no other text column.")
    added = {name: column.gather(row_indices).to_list() for name, column in columns.items()}
    retained = {name: texts for name, texts in table.annotations.items() if name not in added}
    note = f"{path.name} annotates {n_matched:,} of the {len(variables):,} variables."
    return replace(
        table, variables=variables, annotations=added | retained, notes=(*table.notes, note)
    )


def _find_join_keys(
    raw_table: RawTable, variables: Sequence[str], table: Table
) -> tuple[int, Sequence[str | None]]:
    """Return the column index in `raw_table` and the variable keys that overlap the most.

    The file may be keyed by variable name, or by an existing annotation such as the gene symbol.
    """

    def count_matches(candidate: tuple[int, Sequence[str | None]]) -> int:
        column_index, keys = candidate
        return len({*keys}.intersection(raw_table.get_text_column(column_index).drop_nulls()))

    candidates = (
        (j, keys)
        for j in range(min(len(raw_table.column_names), 20))
        for keys in (variables, *table.annotations.values())
    )
    return max(candidates, key=count_matches)


def _read_annotation_file(path: Path, encoding: str, header_rows: int = 1) -> RawTable:
    """Read a tabular file, or the taxonomy in a QIIME 2 artifact, as text."""
    if path.suffix.lower() != ".qza":
        return read_text_table(path, encoding, header_rows)
    with zipfile.ZipFile(path) as archive, TemporaryDirectory() as temporary_directory:
        members = [
            member
            for member in archive.infolist()
            if member.filename.split("/")[1:] == ["data", "taxonomy.tsv"]
        ]
        if not members:
            raise InputError(
                "The artifact has no data/taxonomy.tsv. Pass a FeatureData[Taxonomy] artifact to "
                "--annotations."
            )
        check_fits_in_memory(2 * members[0].file_size)
        extracted_path = Path(temporary_directory, "taxonomy.tsv")
        extracted_path.write_bytes(archive.read(members[0]))
        return read_text_table(extracted_path, "utf-8", header_rows)


def _extract_annotation_columns(raw_table: RawTable, key_index: int) -> dict[str, pl.Series]:
    """Return the text columns other than the key, by annotation name.

    Taxonomic rank columns are merged into "taxonomy", and chromosome and start columns are combined
    as "position". Numeric columns, such as a confidence, are not labels and are skipped.
    """
    columns = {
        name: normalize_text(raw_table.get_text_column(j), MISSING_TOKENS)
        for j, name in enumerate(raw_table.column_names)
        if j != key_index
    }
    by_header = {name.lower(): column for name, column in columns.items()}
    by_header.setdefault("kingdom", by_header.get("domain", pl.Series(dtype=pl.String)))
    rank_columns = [
        f"{rank[0]}__" + by_header[rank].fill_null("")
        for rank in RANKS
        if len(by_header.get(rank, ()))
    ]
    annotations = {}
    if len(rank_columns) > 1:
        frame = pl.DataFrame({str(i): column for i, column in enumerate(rank_columns)})
        annotations["taxonomy"] = frame.select(pl.concat_str(pl.all(), separator="; ")).to_series()
        columns = {
            name: column
            for name, column in columns.items()
            if name.lower() not in (*RANKS, "domain")
        }
    chromosomes = next((by_header[name] for name in _CHROMOSOME_HEADERS if name in by_header), None)
    starts = next((by_header[name] for name in _POSITION_HEADERS if name in by_header), None)
    for name, column in columns.items():
        if try_parse_numbers(column) is None:
            annotations["taxonomy" if name.lower() in ("taxon", "taxonomy") else name] = column
    if chromosomes is not None and starts is not None:
        annotations["position"] = chromosomes + ":" + starts
    return annotations
