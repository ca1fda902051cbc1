"""Format detection, and dispatch to the reader of each format.

Tabular formats have a reader that returns a `RawTable`, which `build_table` then interprets. Matrix
formats have a reader that returns a `Table` directly.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from radixel._base.errors import InputError, validate_choice
from radixel._base.text import format_list
from radixel.readers import matrices, microbiome, parquet, plink, single_cell, tenx_mtx, vcf
from radixel.readers.delimited import read_delimited
from radixel.readers.excel import read_excel
from radixel.readers.files import get_format_suffix
from radixel.readers.options import ReadOptions
from radixel.readers.raw_table import RawTable
from radixel.readers.stat_packages import find_sas_catalog, read_stat_package
from radixel.readers.tables import build_table, find_verbatim_columns
from radixel.readers.variables import select_variables
from radixel.table.conversion import as_table
from radixel.table.table import Table

RAW_TABLE_READERS: dict[str, Callable[..., RawTable]] = {
    "text": read_delimited,
    "excel": read_excel,
    "parquet": parquet.read_parquet,
    **{name: partial(read_stat_package, name) for name in ("spss", "stata", "sas")},
}
_MATRIX_READERS: dict[str, Callable[[Path, ReadOptions], Table]] = {
    "npy": matrices.read_npy,
    "npz": matrices.read_npz,
    "mtx": matrices.read_matrix_market,
    "svmlight": matrices.read_svmlight,
    "10x": tenx_mtx.read_tenx_mtx,
    "10x-h5": single_cell.read_tenx_h5,
    "h5ad": single_cell.read_h5ad,
    "zarr": single_cell.read_zarr,
    "biom": microbiome.read_biom,
    "qza": microbiome.read_qza,
    "plink": plink.read_plink,
    "vcf": vcf.read_vcf,
    "loom": single_cell.read_loom,
    "fps": matrices.read_fps,
}
_FORMAT_ALIASES = {
    **dict.fromkeys(("csv", "tsv"), "text"),
    **dict.fromkeys(("xlsx", "xlsm", "xlsb", "xls", "ods"), "excel"),
    **dict.fromkeys(("svm", "libsvm"), "svmlight"),
    **dict.fromkeys(("bed", "bim", "fam"), "plink"),
    **dict.fromkeys(("h5", "hdf5"), "10x-h5"),
    "pq": "parquet",
    "sav": "spss",
    "zsav": "spss",
    "mm": "mtx",
    "bcf": "vcf",
    "gvcf": "vcf",
    "dta": "stata",
    "xpt": "sas",
    "sas7bdat": "sas",
}


def read_file(source: Path, options: ReadOptions) -> Table:
    """Read one file as a `Table`. Its values are interpreted later, by `read_sources`."""
    format_name = detect_format(source, options.format)
    if (
        format_name == "10x"
        and "layout" in options.keep_flags
        and not options.fitted_feature_names
        and source.is_file()
    ):
        format_name = "mtx"
    with wrap_read_errors(source, format_name):
        if format_name in RAW_TABLE_READERS:
            select_verbatim = partial(find_verbatim_columns, options)
            table = build_table(
                RAW_TABLE_READERS[format_name](source, options, select_verbatim), options
            )
        else:
            table = _apply_matrix_options(
                _MATRIX_READERS[format_name](source, options), format_name, options
            )
        return as_table(table, options.missing_codes or None)


def read_text_table(path: Path, encoding: str, header_rows: int) -> RawTable:
    """Read an auxiliary file, such as labels or annotations, without parsing text as numbers."""
    options = ReadOptions(encoding=encoding, header_rows=header_rows)
    read_raw_table = RAW_TABLE_READERS.get(detect_format(path), RAW_TABLE_READERS["text"])
    return read_raw_table(path, options, lambda column_names: range(len(column_names)))


def find_duplicates(names: Sequence[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def detect_format(path: Path, requested_format: str | None = None) -> str:
    """Return the canonical name of `requested_format`, or else infer the format from `path`."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if requested_format is not None:
        return validate_choice(
            "format",
            _FORMAT_ALIASES.get(requested_format.lower(), requested_format.lower()),
            (*RAW_TABLE_READERS, *_MATRIX_READERS),
        )
    if path.is_dir():
        if any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup")):
            return "zarr"
        return "parquet" if parquet.list_parquet_files(path) else "10x"
    suffix = get_format_suffix(path).lstrip(".")
    format_name = _FORMAT_ALIASES.get(suffix, suffix)
    if format_name == "mtx" and tenx_mtx.find_mtx_files(path):
        return "10x"
    is_supported = format_name in RAW_TABLE_READERS or format_name in _MATRIX_READERS
    return format_name if is_supported else "text"


def list_source_files(path: Path, requested_format: str | None = None) -> list[Path]:
    """Return every file that is opened when `path` is read."""
    format_name = detect_format(path, requested_format)
    if format_name == "parquet":
        return parquet.list_parquet_files(path)
    if format_name == "plink":
        return plink.list_plink_files(path)
    if format_name == "sas":
        return [path, *find_sas_catalog(path)]
    return (tenx_mtx.find_mtx_files(path) or [path]) if format_name == "10x" else [path]


@contextmanager
def wrap_read_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert any exception to an InputError that names the file.

    Third-party parsers raise many different exception types for a corrupt file.
    """
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except MemoryError:
        raise InputError(
            f"{path.name} contains, or declares, more data than fits in memory."
        ) from None
    except Exception as error:
        raise InputError(
            f"{path.name} could not be read as {format_name}: {str(error).strip() or repr(error)}. "
            "The file may be corrupt; if it has another format, specify that with --format."
        ) from error


def _apply_matrix_options(table: Table, format_name: str, options: ReadOptions) -> Table:
    """Orient a table from a matrix format, make its ids unique, and apply --use and --drop."""
    for option in ("long", "id", "header_rows"):
        if getattr(options, option):
            raise InputError(
                f"--{option.replace('_', '-')} requires a table with a header, got the format "
                f"{format_name}."
            )
    # A format that stores ids also defines its orientation.
    if options.observations == "columns" and table.ids is None:
        if table.categories:  # Category codes are per column, so they cannot be transposed.
            raise InputError(
                "--observations columns is not supported for an array of text. Save it transposed."
            )
        table = Table(table.values.transpose())
    if table.ids is not None and len(set(table.ids)) < len(table.ids):
        note = (
            f"Added numeric suffixes to duplicate ids: {format_list(find_duplicates(table.ids))}."
        )
        table = replace(table, ids=_make_ids_unique(table.ids), notes=(*table.notes, note))
    return select_variables(table, options)


def _make_ids_unique(ids: Sequence[str]) -> list[str]:
    """Append -1, -2, ... to the second and later occurrences of each id."""
    original_ids = set(ids)
    next_suffix: Counter[str] = Counter()
    unique_ids = []
    for id_ in ids:
        # Skip suffixes that are in use: 10x barcodes already end in -1.
        while next_suffix[id_] and f"{id_}-{next_suffix[id_]}" in original_ids:
            next_suffix[id_] += 1
        unique_ids.append(f"{id_}-{next_suffix[id_]}" if next_suffix[id_] else id_)
        next_suffix[id_] += 1
    return unique_ids
