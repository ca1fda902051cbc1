"""Dask arrays with dense or sparse chunks. Each pass runs as Dask tasks, one per chunk."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from radixel.matrix.base import Matrix
from radixel.matrix.chunks import RowChunkedMatrix
from radixel.matrix.records import InvalidCellError
from radixel.matrix.storage import is_masked_array

_FAN_IN = 8  # results per node of the reduction tree


def rechunk_by_rows(array: Any) -> tuple[Any, list[slice]]:
    """Rechunk a 2D Dask array into non-empty chunks of complete rows.

    Return the array, with NaN in any masked cells, and the row slice of each chunk.
    """
    import dask.array as da

    if is_masked_array(da.utils.meta_from_array(array)):
        array = da.ma.filled(array.astype(np.float64), np.nan)
    row_counts = tuple(row_count for row_count in array.chunks[0] if row_count)
    array = array.rechunk({0: row_counts if array.numblocks[1] == 1 else "auto", 1: -1})
    bounds = np.cumsum([0, *array.chunks[0]]).tolist()
    return array, [slice(start, stop) for start, stop in pairwise(bounds)]


def wrap_dask_array(array: Any, wrap_chunk: Callable[[Any], Matrix]) -> RowChunkedMatrix:
    """Wrap a 2D Dask array. `wrap_chunk` converts each computed chunk to a `Matrix`."""
    from dask import delayed

    array, row_slices = rechunk_by_rows(array)

    def map_reduce(func: Callable[[Matrix, slice], Any], merge: Callable[[list[Any]], Any]) -> Any:
        # One delayed callable is shared by the tasks of all the chunks.
        delayed_func = delayed(
            partial(_process_chunk, func, wrap_chunk), traverse=False, pure=False
        )
        chunks = zip(array.to_delayed().ravel(), row_slices, strict=True)
        tasks = [delayed_func(chunk, rows) for chunk, rows in chunks]
        # The reduction tree depends only on the chunking, so scheduling cannot change the result.
        while len(tasks) > 1:
            tasks = [
                delayed(partial(_merge_results, merge), pure=False)(tasks[i : i + _FAN_IN])
                for i in range(0, len(tasks), _FAN_IN)
            ]
        merged = tasks[0].compute()
        if isinstance(merged, InvalidCellError):
            raise merged
        return merged

    return RowChunkedMatrix(array.shape, map_reduce, is_remote=True)


def _process_chunk(
    func: Callable[..., Any], wrap_chunk: Callable[[Any], Matrix], chunk: Any, rows: slice
) -> Any:
    """Apply `func` to one chunk, and return any `InvalidCellError` instead of raising it.

    The reduction then reports the first invalid cell in row order, whichever task fails first.
    """
    try:
        return func(wrap_chunk(chunk), rows)
    except InvalidCellError as error:
        return error


def _merge_results(merge: Callable[[list[Any]], Any], chunk_results: list[Any]) -> Any:
    """Return the first `InvalidCellError` in `chunk_results`, or else the merged results."""
    errors = [result for result in chunk_results if isinstance(result, InvalidCellError)]
    return errors[0] if errors else merge(chunk_results)


def map_dask_chunks(
    array: Any, func: Callable[[Any, slice], Any], trailing_shape: tuple[int, ...], dtype: Any
) -> Any:
    """Lazily apply `func(chunk, row_slice)` to a Dask array of shape (n_rows, n_columns).

    Return a Dask array of shape (n_rows, *trailing_shape).
    """
    import dask.array as da
    from dask import delayed

    array, row_slices = rechunk_by_rows(array)
    delayed_func = delayed(func, traverse=False, pure=False)
    return da.concatenate(
        [
            da.from_delayed(
                delayed_func(chunk, rows), (rows.stop - rows.start, *trailing_shape), dtype
            )
            for chunk, rows in zip(array.to_delayed().ravel(), row_slices, strict=True)
        ]
    )
