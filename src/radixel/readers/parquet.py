"""Reader for Parquet files and partitioned Parquet directories."""

import json
import re
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel.readers.delimited import VerbatimSelector
from radixel.readers.files import check_fits_in_memory
from radixel.readers.options import ReadOptions
from radixel.readers.raw_table import RawTable, build_raw_table_from_columns

_UNNAMED_INDEX_PATTERN = re.compile(r"^__(index_level_\d+|null_dask_index)__$")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_SUPPORTED_NON_NUMERIC_DTYPES = (
    pl.String,
    pl.Categorical,
    pl.Enum,
    pl.Boolean,
    pl.Null,
    pl.Date,
    pl.Datetime,
    pl.Time,
)


def list_parquet_files(path: Path) -> list[Path]:
    """Return `[path]` for a file, or a directory's files in natural order (part 2 before part 10).

    The list is empty if the directory contains any data file that is not Parquet.
    """
    if not path.is_dir():
        return [path]
    # Arrow and Spark store their metadata under names that start with an underscore or a dot.
    files = [
        file
        for file in path.rglob("*")
        if file.is_file() and not any(part[0] in "._" for part in file.relative_to(path).parts)
    ]
    if not all(map(_is_parquet_file, files)):
        return []
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def _is_parquet_file(file: Path) -> bool:
    """Check the suffix, or the magic number if there is none, as in Hive and Athena output."""
    if file.suffix:
        return file.suffix.lower() in (".parquet", ".pq")
    with file.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def _concatenate_partitions(files: list[Path], directory: Path) -> pl.LazyFrame:
    """Concatenate `files` in common dtypes, adding a column for each key=value subdirectory."""
    partitions = [
        dict(part.split("=", 1) for part in file.relative_to(directory).parts[:-1] if "=" in part)
        for file in files
    ]
    frames = [pl.scan_parquet(file, glob=False, hive_partitioning=False) for file in files]
    for key in dict.fromkeys(key for partition in partitions for key in partition):
        key_values = [
            None if partition.get(key, _HIVE_NULL) == _HIVE_NULL else unquote(partition[key])
            for partition in partitions
        ]
        is_integer = all(
            re.fullmatch(r"-?\d{1,18}", value) for value in key_values if value is not None
        )
        dtype = pl.Int64 if is_integer else pl.String
        frames = [
            frame.with_columns(pl.lit(value).cast(dtype).alias(unquote(key)))
            for frame, value in zip(frames, key_values, strict=True)
        ]
    return pl.concat(frames, how="diagonal_relaxed")


def _scan_parquet(path: Path) -> tuple[pl.LazyFrame, list[str], list[str]]:
    """Scan a Parquet file or directory, and interpret its pandas metadata.

    Returns the frame with any index columns first, the names of the index columns (none if the
    index has duplicates), and the names of the ordered categorical columns.
    """
    if not (files := list_parquet_files(path)):
        raise InputError("The directory must contain .parquet files and no other files.")
    lazy_frame = _concatenate_partitions(files, path)
    column_names = lazy_frame.collect_schema().names()
    n_rows = lazy_frame.select(pl.len()).collect().item()
    check_fits_in_memory(n_rows * len(column_names))
    pandas_metadata = json.loads(pl.read_parquet_metadata(files[0]).get("pandas", "{}"))
    index_names = []
    for index_level in pandas_metadata.get("index_columns", []):
        if index_level in column_names:
            index_names.append(index_level)
        elif isinstance(index_level, dict) and index_level["name"] not in (None, *column_names):
            # A RangeIndex is stored only as metadata, which is valid for one complete file.
            index_values = pl.int_range(
                index_level["start"], index_level["stop"], index_level["step"], eager=True
            )
            if len(index_values) == n_rows and len(files) == 1:
                index_names.append(str(index_level["name"]))
                lazy_frame = lazy_frame.with_columns(index_values.alias(index_names[-1]))
    if index_names and lazy_frame.select(index_names).collect().is_duplicated().any():
        # The default index of concatenated frames restarts at 0 for each frame.
        lazy_frame = lazy_frame.drop(
            name for name in index_names if _UNNAMED_INDEX_PATTERN.match(name)
        )
        index_names = []
    ordered_names = [
        column["name"]
        for column in pandas_metadata.get("columns", [])
        if (column.get("metadata") or {}).get("ordered")
    ]
    index_selector = pl.selectors.by_name(index_names)
    return lazy_frame.select(index_selector, ~index_selector), index_names, ordered_names


def read_parquet(path: Path, options: ReadOptions, select_verbatim: VerbatimSelector) -> RawTable:
    """Read a Parquet file or directory. A unique pandas index provides the default ids."""
    lazy_frame, index_names, ordered_names = _scan_parquet(path)
    schema = lazy_frame.collect_schema()
    unsupported_names = [
        name
        for name, dtype in schema.items()
        if not (dtype.is_numeric() or dtype in _SUPPORTED_NON_NUMERIC_DTYPES)
    ]
    frame = lazy_frame.drop(pl.selectors.by_name(unsupported_names)).collect()
    column_names = [_UNNAMED_INDEX_PATTERN.sub("", name) for name in frame.columns]
    id_indices = (
        []
        if options.id or options.long
        else [j for j, name in enumerate(frame.columns) if name in index_names]
    )
    text_indices = [
        j for j, dtype in enumerate(frame.dtypes) if dtype in (pl.String, pl.Categorical)
    ]
    raw_table = build_raw_table_from_columns(
        column_names,
        frame.get_columns(),
        {*select_verbatim(column_names), *id_indices},
        options.missing,
        categorical_indices=() if "text" in options.keep_flags else set(text_indices),
    )
    raw_table.id_indices = id_indices
    if unsupported_names:
        raw_table.notes.append(
            f"Left out, as neither numbers nor text: {format_list(unsupported_names)}."
        )
    if lost_order_names := [name for name in ordered_names if schema.get(name) == pl.Categorical]:
        raw_table.notes.append(
            f"The category order of these columns is not read: {format_list(lost_order_names)}. "
            "To preserve it, store the category codes."
        )
    return raw_table
