"""Reader for SPSS, Stata and SAS files, including their value labels and variable labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import polars as pl

from radixel._base.extras import import_optional
from radixel.readers.delimited import VerbatimSelector
from radixel.readers.files import get_format_suffix
from radixel.readers.options import ReadOptions
from radixel.readers.raw_table import RawTable, build_raw_table_from_columns


def read_stat_package(
    format_name: str, path: Path, options: ReadOptions, select_verbatim: VerbatimSelector
) -> RawTable:
    """Read an "spss", "stata" or "sas" file, replacing codes by their value labels."""
    sas_reader_name = "read_xport" if get_format_suffix(path) == ".xpt" else "read_sas7bdat"
    reader_name = {"spss": "read_sav", "stata": "read_dta", "sas": sas_reader_name}[format_name]
    pyreadstat = import_optional("pyreadstat", "spss")
    frame, metadata = getattr(pyreadstat, reader_name)(path, output_format="polars")
    value_labels = dict(metadata.variable_value_labels)
    if format_name == "sas" and (catalogs := find_sas_catalog(path)):
        sas_formats = pyreadstat.read_sas7bcat(catalogs[0], output_format="dict")[1].value_labels
        value_labels = {
            name: sas_formats[sas_format]
            for name, sas_format in metadata.variable_to_label.items()
            if sas_format in sas_formats
        }
    columns = [
        _apply_value_labels(
            column,
            value_labels.get(column.name, {}),
            metadata.variable_measure[column.name],
            options.missing,
        )
        for column in frame
    ]
    names = frame.columns
    labeled_indices = {j for j, name in enumerate(names) if name in value_labels}
    raw_table = build_raw_table_from_columns(
        names, columns, select_verbatim(names), options.missing, categorical_indices=labeled_indices
    )
    variable_labels = enumerate(map(metadata.column_names_to_labels.get, names))
    return replace(
        raw_table,
        question_texts={j: label for j, label in variable_labels if label and label != names[j]},
        weight_column=_read_spss_weight_name(path, metadata) if format_name == "spss" else None,
    )


def _read_spss_weight_name(path: Path, metadata: Any) -> str | None:
    """Return the name of the weight variable of an SPSS file, which pyreadstat does not expose.

    The header stores the 1-based index of the variable's 8-byte slot, or 0 for no weights.
    """
    with path.open("rb") as file:
        header = file.read(80)
    byte_order: Literal["little", "big"] = "little" if header[64] in (2, 3) else "big"
    weight_slot = int.from_bytes(header[76:80], byte_order)
    slot = 1
    for name in metadata.column_names:
        if slot == weight_slot:
            return str(name)
        width = metadata.variable_storage_width[name]
        # A very long string is stored in segments of 256 bytes (32 slots) with 252 bytes of data.
        n_full_segments = (width - 1) // 252 if width > 256 else 0
        slot += 32 * n_full_segments + -(-(width - 252 * n_full_segments) // 8)
    return None


def find_sas_catalog(path: Path) -> list[Path]:
    """Return the value label catalogue in the directory of `path`, as a list of 0 or 1 paths."""
    candidates = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
    return [candidate for candidate in candidates if candidate.is_file()][:1]


def _apply_value_labels(
    column: pl.Series, labels: dict[Any, str], measure: str, missing_tokens: Sequence[str]
) -> pl.Series:
    """Replace the codes in `column` by their `labels`, unless `measure` is "scale".

    A code becomes null if it or its label is in `missing_tokens`. The result is an Enum in code
    order if the variable is ordinal, or if it is numeric, not nominal and only partly labelled.
    """
    if not labels:
        return column
    is_numeric = column.dtype.is_numeric()
    text_by_code = {
        code: f"{code:.15g}" if is_numeric else code
        for code in (*column.drop_nulls().unique(), *labels)
    }
    label_by_code = text_by_code | labels
    missing_codes = [
        code
        for code in label_by_code
        if {text_by_code[code], label_by_code[code]} & {"", *missing_tokens}
    ]
    column = column.set(column.is_in(missing_codes).fill_null(False), None)
    if measure == "scale" or not (observed_codes := sorted(column.drop_nulls().unique())):
        return column
    # Retain unobserved codes within the observed range, to preserve the spacing of the categories.
    codes = sorted(
        code
        for code in label_by_code
        if observed_codes[0] <= code <= observed_codes[-1] and code not in missing_codes
    )
    categories = [label_by_code[code] for code in codes]
    is_ordered = measure == "ordinal" or (
        is_numeric and measure != "nominal" and not set(observed_codes) <= set(labels)
    )
    dtype = pl.Enum(list(dict.fromkeys(categories))) if is_ordered else pl.String
    return column.replace_strict(codes, categories, default=None, return_dtype=dtype)
