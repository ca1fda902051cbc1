"""Arrays that are read in chunks, because they are on disk or expensive to copy in full."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from radixel._base.errors import InputError
from radixel._base.threads import make_chunk_slices
from radixel._base.types import Array, BoolArray

CHUNK_BYTES = 2**25
_MAX_CHUNK_BYTES = 2**31


@dataclass(frozen=True)
class ChunkedArray:
    """A lazy 2D array that is partitioned along its major axis.

    The major axis is the rows if `is_row_major`, and otherwise the columns. `slices` partitions
    that axis, and `read_chunk(chunk_slice)` returns one chunk as an array or a sparse matrix.
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    is_row_major: bool
    read_chunk: Callable[[Any], Any]
    slices: Sequence[slice]
    # Whether `read_chunk` also accepts an index array, as efficiently as a slice.
    supports_fancy_indexing: bool = False

    @staticmethod
    def from_sliceable(
        array: Any, *, is_row_major: bool, bytes_per_index: float, chunk_size: int = 1
    ) -> "ChunkedArray":
        """Wrap a sliceable 2D array in chunks of about `CHUNK_BYTES`.

        `bytes_per_index` is the size of one row if `is_row_major`, and otherwise of one column.
        Each chunk's length is a multiple of `chunk_size`, the storage format's chunk length.
        """
        storage_chunk_bytes = chunk_size * bytes_per_index
        if storage_chunk_bytes > _MAX_CHUNK_BYTES:
            raise InputError(
                f"The array's chunk layout requires reading {storage_chunk_bytes / 2**30:,.0f} GiB "
                f"at a time, which exceeds the limit of {_MAX_CHUNK_BYTES // 2**30} GiB. Store the "
                "array in smaller chunks."
            )
        n_major = array.shape[0 if is_row_major else 1]
        step = chunk_size * max(1, int(CHUNK_BYTES / max(1, storage_chunk_bytes)))
        return ChunkedArray(
            array.shape,
            np.dtype(array.dtype),
            is_row_major,
            lambda chunk_slice: array[chunk_slice] if is_row_major else array[:, chunk_slice],
            [slice(start, min(start + step, n_major)) for start in range(0, n_major, step)],
        )

    @staticmethod
    def from_memmap(array: Array) -> "ChunkedArray":
        """Wrap a 2D memory map, in chunks that are contiguous on disk."""
        is_row_major = not array.flags.f_contiguous
        bytes_per_index = array.nbytes / array.shape[0 if is_row_major else 1]
        return ChunkedArray.from_sliceable(
            np.asarray(array), is_row_major=is_row_major, bytes_per_index=bytes_per_index
        )

    @staticmethod
    def from_backed_sparse(matrix: Any) -> "ChunkedArray":
        """Wrap one of AnnData's on-disk CSR or CSC matrices."""
        is_row_major = matrix.format == "csr"
        stored_bytes = matrix.group["data"].shape[0] * (matrix.dtype.itemsize + 8)
        bytes_per_index = stored_bytes / matrix.shape[0 if is_row_major else 1]
        return ChunkedArray.from_sliceable(
            matrix, is_row_major=is_row_major, bytes_per_index=bytes_per_index
        )

    @staticmethod
    def from_dataset(array: Any) -> "ChunkedArray":
        """Wrap a 2D Zarr array or HDF5 dataset, along the axis that suits its chunk shape."""
        n_rows, n_columns = array.shape
        chunk_rows, chunk_columns = array.chunks or (1, n_columns)
        is_row_major = chunk_rows * n_columns <= max(chunk_columns * n_rows, CHUNK_BYTES)
        return ChunkedArray.from_sliceable(
            array,
            is_row_major=is_row_major,
            bytes_per_index=array.dtype.itemsize * (n_columns if is_row_major else n_rows),
            chunk_size=chunk_rows if is_row_major else chunk_columns,
        )

    def transpose(self) -> "ChunkedArray":
        return replace(
            self,
            shape=self.shape[::-1],
            is_row_major=not self.is_row_major,
            read_chunk=lambda chunk_slice: self.read_chunk(chunk_slice).T,
        )

    def select_rows(self, row_mask: BoolArray) -> "ChunkedArray":
        """Lazily select the rows where `row_mask`, of shape (n_rows,), is true."""
        return self.transpose().select_columns(np.flatnonzero(row_mask).tolist()).transpose()

    def select_columns(self, column_indices: Sequence[int]) -> "ChunkedArray":
        """Lazily select the columns at `column_indices`, in that order."""
        indices = np.asarray(column_indices)
        shape = self.shape[0], len(column_indices)
        if self.is_row_major:
            return replace(
                self, shape=shape, read_chunk=lambda rows: self.read_chunk(rows)[:, indices]
            )
        if self.supports_fancy_indexing:
            chunk_size = max(columns.stop - columns.start for columns in self.slices)
            return replace(
                self,
                shape=shape,
                read_chunk=lambda columns: self.read_chunk(indices[columns]),
                slices=make_chunk_slices(len(indices), chunk_size),
            )
        # Each new chunk is a run of selected columns that belong to the same source chunk.
        chunk_stops = [columns.stop for columns in self.slices]
        source_chunks = np.searchsorted(chunk_stops, indices, side="right")
        bounds = [0, *(np.flatnonzero(np.diff(source_chunks)) + 1).tolist(), len(indices)]

        def read_chunk(columns: slice) -> Any:
            source_columns = indices[columns]
            start, stop = int(source_columns.min()), int(source_columns.max()) + 1
            return self.read_chunk(slice(start, stop))[:, source_columns - start]

        return replace(
            self, shape=shape, read_chunk=read_chunk, slices=list(map(slice, bounds, bounds[1:]))
        )
