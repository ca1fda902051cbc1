"""Reader for Excel and OpenDocument workbooks."""

from pathlib import Path

import polars as pl

from radixel._base.errors import InputError
from radixel._base.extras import import_optional
from radixel._base.text import format_list
from radixel.readers.delimited import VerbatimSelector
from radixel.readers.header import find_header
from radixel.readers.notes import OtherLayersNote
from radixel.readers.options import ReadOptions
from radixel.readers.raw_table import MISSING_TOKENS, RawTable, build_raw_table_from_cells


def read_excel(path: Path, options: ReadOptions, select_verbatim: VerbatimSelector) -> RawTable:
    """Read the sheet named by `options.layer`, or by default the first visible, non-empty sheet."""
    workbook = import_optional("fastexcel", "excel").read_excel(path)
    if options.layer is not None and options.layer not in workbook.sheet_names:
        raise InputError(
            f"--layer {options.layer!r} matches no sheet. The sheets are "
            f"{format_list(workbook.sheet_names)}."
        )
    for sheet_name in [options.layer] if options.layer else workbook.sheet_names:
        # Load cells as text, because a column has one dtype for both its header and its values.
        sheet = workbook.load_sheet(sheet_name, header_row=None, dtypes="string")
        if sheet.height and sheet.visible == "visible":
            break
    frame = sheet.to_polars()
    header = find_header(frame.head(50).fill_null("").rows(), options.header_rows)
    body = frame[header.n_rows_before_data :]
    column_names = header.column_names + [""] * (body.width - len(header.column_names))
    cells = body.select(pl.concat_arr(pl.all()).arr.explode()).to_series()
    raw_table = build_raw_table_from_cells(
        column_names, cells, select_verbatim(column_names), [*MISSING_TOKENS, *options.missing]
    )
    raw_table.notes += header.notes
    if len(workbook.sheet_names) > 1 and options.layer is None:
        raw_table.notes.append(
            OtherLayersNote(f"Read the sheet {sheet_name!r}. Choose another with --layer.")
        )
    return raw_table.drop_empty_rows()
