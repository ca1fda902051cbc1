"""Validation of user input, and its conversion to a `Table`."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from radixel._base.errors import InputError
from radixel.matrix.storage import StorageType, get_storage_type, is_masked_array, unwrap_container
from radixel.table import frames
from radixel.table.table import Table

MAX_TABLE_ROWS = 2**31
MAX_TABLE_COLUMNS = 2**27


def as_table(X: Any, missing_values: Any = None) -> Table:
    """Convert a table, array, sparse matrix, data frame or AnnData to a validated `Table`.

    `X` has shape (n_rows, n_columns) and is not modified.
    """
    missing_codes = parse_missing_codes(missing_values)
    table = X if isinstance(X, Table) else _convert_container(unwrap_container(X))
    validate_shape(table.values.shape)
    dtype = table.values.dtype
    if dtype.kind not in "biuf":
        # scikit-learn's estimator checks expect "Complex data not supported".
        type_name = "Complex data" if dtype.kind == "c" else f"Data of dtype {dtype}"
        raise InputError(f"{type_name} not supported. Values must be whole numbers or text.")
    return _add_missing_codes(table, missing_codes) if missing_codes else table


def _convert_container(container: Any) -> Table:
    """Convert a container that `unwrap_container` returned to a `Table`."""
    match get_storage_type(container):
        case StorageType.PANDAS | StorageType.POLARS:
            return frames.convert_frame(container)
        case StorageType.ANNDATA if container.X is None:
            raise InputError("The AnnData object's X is None. Pass one of its layers instead.")
        case StorageType.ANNDATA:
            table = _convert_container(unwrap_container(container.X))
            return replace(table, ids=container.obs_names, variables=container.var_names.tolist())
        case StorageType.DENSE:
            array = _convert_to_ndarray(container)
            validate_shape(array.shape)
            if array.dtype.kind not in "OUST":
                return Table(array)
            return replace(
                frames.convert_frame(frames.convert_objects_to_frame(array)), variables=None
            )
        case _:
            return Table(container)


def _add_missing_codes(table: Table, missing_codes: tuple[int, ...]) -> Table:
    """Return a table in which `missing_codes` also mark missing cells."""
    if not table.categories:
        unique_codes = tuple(dict.fromkeys(table.missing_codes + missing_codes))
        return replace(table, missing_codes=unique_codes)
    # In a categorical column, a missing code matches a category's label, not its integer code.
    missing_mask = np.isin(table.values, missing_codes)
    missing_labels = [str(code) for code in missing_codes]
    for j, categories in table.categories.items():
        category_codes = np.flatnonzero(np.isin(categories.levels, missing_labels))
        missing_mask[:, j] = np.isin(table.values[:, j], category_codes)
    sentinel = table.missing_codes[0] if table.missing_codes else np.nan
    return replace(table, values=np.where(missing_mask, sentinel, table.values))


def _convert_to_ndarray(array_like: Any) -> Any:
    """Convert `array_like`, of any shape, to a NumPy array with NaN in any masked cells."""
    if is_masked_array(array_like):
        return np.ma.filled(array_like.astype(np.float64), np.nan)
    try:
        array = np.asarray(array_like)
    except ValueError:
        raise InputError(
            "The rows of X have different lengths. Pad the shorter rows with None or NaN."
        ) from None
    # For a list that mixes strings and numbers, NumPy converts the numbers and NaN to strings.
    if array.dtype.kind == "U" and array is not array_like:
        return np.array(array_like, object)
    return array


def validate_shape(shape: tuple[int, ...]) -> None:
    """Raise `InputError` unless `shape` is 2D, known, non-empty and within the size limits."""
    # scikit-learn's estimator checks expect "Reshape your data" and "0 feature(s) (shape=...".
    if len(shape) != 2:
        raise InputError(
            f"Expected a 2D table with one row per observation, got shape {shape}. Reshape "
            "your data: reshape(1, -1) for one observation, reshape(-1, 1) for one variable."
        )
    if any(size != size for size in shape):  # Dask reports an unknown size as NaN
        raise InputError(
            f"The Dask array has unknown shape {shape}. Call its compute_chunk_sizes() first."
        )
    for size, unit, axis_name in zip(shape, ("sample", "feature"), ("row", "column"), strict=True):
        if size == 0:
            raise InputError(
                f"The table has no {axis_name}s: found 0 {unit}(s) (shape={shape}) while a minimum "
                "of 1 is required. Check how it was read or filtered."
            )
    if shape[0] > MAX_TABLE_ROWS or shape[1] > MAX_TABLE_COLUMNS:
        raise InputError(
            f"The table has {shape[0]:,} rows and {shape[1]:,} columns, but the limits are "
            f"{MAX_TABLE_ROWS:,} rows and {MAX_TABLE_COLUMNS:,} columns. Drop empty rows and "
            "columns, or split the table."
        )


def parse_missing_codes(missing_values: Any) -> tuple[int, ...]:
    """Convert `missing_values` to a tuple of integers, omitting NaN, which is always missing."""
    if missing_values is None:
        return ()
    codes = [code for code in np.ravel(missing_values).tolist() if code == code]
    if not all(isinstance(code, Real) and float(code).is_integer() for code in codes):
        raise InputError(
            f"missing_values must be an integer or a list of integers, got {missing_values!r}."
        )
    return tuple(int(code) for code in codes)
