"""Conversion of pandas and Polars frames to tables. Text is encoded as category indices."""

import sys
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from radixel._base.errors import InputError
from radixel._base.threads import make_chunk_slices, map_in_parallel
from radixel._base.types import Array, IntArray
from radixel.matrix.chunked_array import CHUNK_BYTES, ChunkedArray
from radixel.matrix.storage import StorageType, get_storage_type
from radixel.table.table import Categories, Table


class CellTypeError(InputError, TypeError):
    """A cell that is neither a number nor text, for which scikit-learn expects a `TypeError`."""


def map_columns[T, R](func: Callable[[T], R], columns: Sequence[T], n_rows: int) -> list[R]:
    """Apply `func` to each column, in parallel if `n_rows` justifies the threading overhead."""
    return map_in_parallel(func, columns) if n_rows > 10_000 else list(map(func, columns))


def convert_frame(frame: Any) -> Table:
    """Convert a pandas or Polars frame. Unordered categories are encoded in sorted order."""
    is_pandas = get_storage_type(frame) is StorageType.PANDAS
    names = frame.columns.tolist() if is_pandas else frame.columns
    if set(map(type, names)) == {str}:
        variables = names
    else:  # pandas labels unnamed columns 0, 1, ...
        variables = None if names == list(range(len(names))) else list(map(str, names))
    ids = frame.index if is_pandas else None
    values = _get_numeric_pandas_values(frame) if is_pandas else _get_numeric_polars_values(frame)
    if values is not None:
        return Table(values, ids, variables)

    columns = (column for _, column in frame.items()) if is_pandas else frame.get_columns()
    encode_column = _encode_pandas_column if is_pandas else _encode_polars_column
    encoded_columns = map_columns(encode_column, list(columns), len(frame))
    categories_by_column = {
        j: categories for j, (_, categories) in enumerate(encoded_columns) if categories is not None
    }
    numeric_dtypes = {column.dtype for column, categories in encoded_columns if categories is None}
    # float32 represents every category code and every small integer exactly.
    values = np.empty(frame.shape, np.result_type(np.float32, *numeric_dtypes), order="F")
    for j, (column, _) in enumerate(encoded_columns):
        values[:, j] = column
    return Table(values, ids, variables, categories_by_column)


def convert_objects_to_frame(array: Array) -> Any:
    """Convert a string or object array of shape (n_rows, n_columns) to a Polars frame."""
    import polars as pl

    return pl.DataFrame([_convert_to_series(str(j), column) for j, column in enumerate(array.T)])


def _convert_to_series(name: str, column: Array) -> Any:
    """Convert a string or object array of shape (n_rows,) to a Polars series.

    The series is Float64 if every observed cell is a number, and otherwise String.
    """
    import polars as pl

    if column.dtype.kind in "US":
        return pl.Series(name, column.astype(str))
    null_types = (type(None), type(getattr(sys.modules.get("pandas"), "NA", None)))
    cells = column.tolist()
    if set(map(type, cells)) == {str}:
        return pl.Series(name, cells, pl.String)
    cells = [None if isinstance(cell, null_types) or cell != cell else cell for cell in cells]
    cell_types = set(map(type, cells)) - {type(None)}
    if all(issubclass(cell_type, Real | np.bool_) for cell_type in cell_types):
        return pl.Series(name, np.array(cells, np.float64))
    unsupported_types = [
        cell_type for cell_type in cell_types if not issubclass(cell_type, str | Real | np.bool_)
    ]
    if unsupported_types:
        # scikit-learn's estimator checks expect "argument must be ... string ... number".
        raise CellTypeError(
            f"Column {name!r} contains a value of type {unsupported_types[0].__name__}: each "
            "argument must be a string or a number. Drop or recode the column."
        )
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)


def _get_numeric_pandas_values(frame: Any) -> Any:
    """Return an all-numeric frame as a dense or sparse array, or None if it needs encoding."""
    import pandas as pd

    dtypes = set(frame.dtypes.tolist())
    if dtypes and all(
        isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes
    ):
        return frame.sparse.to_coo()
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return frame.to_numpy(np.result_type(bool, *dtypes))
    return None


def _get_numeric_polars_values(frame: Any) -> Any:
    """Return an all-numeric frame as an array or a `ChunkedArray`, or None if it needs encoding."""
    if all(dtype.is_integer() or dtype.is_float() for dtype in set(frame.dtypes)):
        if (
            frame.estimated_size() <= 4 * CHUNK_BYTES
            or len(set(frame.dtypes)) > 1
            or any(frame.null_count().row(0))
        ):
            return frame.to_numpy()
        # Copy a large frame one chunk of columns at a time, so that the memory can be reused.
        arrays = [column.to_numpy() for column in frame.get_columns()]
        return ChunkedArray(
            frame.shape,
            arrays[0].dtype,
            is_row_major=False,
            read_chunk=lambda columns: np.concatenate(arrays[columns]).reshape(-1, len(frame)).T,
            slices=make_chunk_slices(frame.width, CHUNK_BYTES // 4 // arrays[0].nbytes),
        )
    return None


def _encode_pandas_column(column: Any) -> tuple[Array, Categories | None]:
    """Return a series' values or category codes, of shape (n_rows,), and any categories."""
    import pandas as pd

    dtype = column.dtype
    if dtype.kind in "biuf":
        if isinstance(dtype, np.dtype):
            return column.to_numpy(), None
        return column.to_numpy(float, na_value=np.nan), None  # a pandas extension dtype
    if dtype.kind in "mMc":
        raise _make_dtype_error(column.name, dtype)
    is_categorical = isinstance(dtype, pd.CategoricalDtype)
    if is_categorical and dtype.ordered:
        labels = tuple(map(_format_category, dtype.categories))
        values = _map_codes(column.cat.codes.to_numpy(), np.arange(len(labels)))
        return values, Categories(labels, ordered=True)
    # Factorise first, so that only the unique values are processed as Python objects.
    codes, uniques = pd.factorize(column)
    if is_categorical:
        is_numeric = dtype.categories.dtype.kind in "biuf"
        unique_labels = np.array([_format_category(category) for category in uniques], object)
        order = np.argsort(np.asarray(uniques) if is_numeric else unique_labels)
        return _map_codes(codes, np.argsort(order)), Categories(tuple(unique_labels[order]))
    unique_series = _convert_to_series(str(column.name), np.asarray(uniques, object))
    encoded_uniques, categories = _encode_polars_column(unique_series)
    return _map_codes(codes, encoded_uniques), categories


def _map_codes(codes: IntArray, lookup_table: Array) -> Array:
    """Return `lookup_table[codes]` as floats, with NaN for the pandas missing code -1.

    `codes` has shape (n_rows,), and `lookup_table` has shape (n_categories,).
    """
    dtype = np.float64 if lookup_table.dtype.kind == "f" else np.float32
    return np.asarray(np.append(lookup_table, np.nan).astype(dtype)[codes])


def _format_category(category: object) -> str:
    """Convert `category` to a string, formatting 1.0 as "1"."""
    if isinstance(category, float) and category.is_integer():
        return str(int(category))
    return str(category)


def _encode_polars_column(column: Any) -> tuple[Array, Categories | None]:
    """Return a series' values or category codes, of shape (n_rows,), and any categories."""
    import polars as pl

    dtype = column.dtype
    if dtype == pl.Enum:
        return column.to_physical().to_numpy(), Categories(tuple(dtype.categories), ordered=True)
    if dtype in (pl.String, pl.Categorical):
        strings = column.cast(pl.String)
        labels = strings.drop_nulls().unique().sort()
        return strings.cast(pl.Enum(labels)).to_physical().to_numpy(), Categories(tuple(labels))
    if dtype.is_integer() or dtype.is_float():
        return column.to_numpy(), None
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.UInt8 if dtype == pl.Boolean else pl.Float64).to_numpy(), None
    raise _make_dtype_error(column.name, dtype)


def _make_dtype_error(column_name: object, dtype: object) -> InputError:
    return InputError(
        f"Column {column_name!r} has type {dtype}, but only integers and text are supported. "
        "Drop the column, or recode it as categories."
    )
