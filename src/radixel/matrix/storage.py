"""Detection of a container's storage type, without importing any optional library.

All container type checks belong in this module. The operations that depend on the result are in
`containers.py`.
"""

import sys
from enum import Enum, auto
from typing import Any, cast

import numpy as np
import scipy.sparse as sp

from radixel._base.errors import InputError
from radixel._base.extras import import_optional
from radixel._base.types import Array
from radixel.matrix import chunked_array
from radixel.matrix.chunked_array import ChunkedArray


class StorageType(Enum):
    DENSE = auto()  # a NumPy array, or any other array-like
    SPARSE = auto()
    CHUNKED = auto()
    DASK = auto()
    GPU_DENSE = auto()
    GPU_SPARSE = auto()
    PANDAS = auto()
    POLARS = auto()
    ANNDATA = auto()


_CONTAINER_CLASSES = (
    ("dask.array", "Array", StorageType.DASK),
    ("pandas", "DataFrame", StorageType.PANDAS),
    ("polars", "DataFrame", StorageType.POLARS),
    ("anndata", "AnnData", StorageType.ANNDATA),
)


def get_storage_type(container: object) -> StorageType:
    """Return the storage type. Call `unwrap_container` first for on-disk and pydata arrays."""
    if _is_on_gpu(container):
        return StorageType.GPU_SPARSE if hasattr(container, "nnz") else StorageType.GPU_DENSE
    if isinstance(container, np.ndarray):
        return StorageType.DENSE
    if sp.issparse(container):
        return StorageType.SPARSE
    if isinstance(container, ChunkedArray):
        return StorageType.CHUNKED
    for module_name, class_name, storage_type in _CONTAINER_CLASSES:
        if isinstance(container, getattr(sys.modules.get(module_name), class_name, ())):
            return storage_type
    return StorageType.DENSE


def is_masked_array(container: object) -> bool:
    """Return whether `container`, of storage type `DENSE`, is a NumPy masked array."""
    return isinstance(container, np.ma.MaskedArray)


def unwrap_container(container: Any) -> Any:
    """Convert a third-party array to a SciPy sparse matrix, a CuPy array or a `ChunkedArray`.

    A container that needs no conversion is returned unchanged.
    """
    package = _get_package_name(container)
    if package == "dask" and get_storage_type(container) is not StorageType.DASK:
        raise InputError(
            f"Dask input must be a Dask array, got {type(container).__name__}. Convert a Dask "
            "data frame with to_dask_array(lengths=True)."
        )
    if hasattr(type(container), "to_scipy_sparse"):  # pydata/sparse
        return container.to_scipy_sparse()
    if package == "torch" and _is_on_gpu(container):
        return import_optional("cupy", "gpu").from_dlpack(container.detach())
    if len(getattr(container, "shape", ())) != 2 or 0 in container.shape:
        return container
    if isinstance(container, np.memmap) and container.nbytes > chunked_array.CHUNK_BYTES:
        return ChunkedArray.from_memmap(container)
    if (
        package == "anndata"
        and getattr(container, "format", None) in ("csr", "csc")
        and not sp.issparse(container)
    ):
        return ChunkedArray.from_backed_sparse(container)
    return ChunkedArray.from_dataset(container) if package in ("h5py", "zarr") else container


def to_host(array: Any) -> Array:
    """Convert `array` to a NumPy array, copying it from the GPU if necessary."""
    return np.asarray(array.get() if _is_on_gpu(array) else array)


def get_array_module(array: object) -> Any:
    """Return the `cupy` module if `array` is on the GPU, and otherwise `numpy`."""
    return import_optional("cupy", "gpu") if _is_on_gpu(array) else np


def to_input_device(input_container: object, output: Any) -> Array:
    """Convert `output` to CuPy or PyTorch, to match `input_container` if that is on the GPU."""
    if not _is_on_gpu(input_container):
        return cast(Array, output)
    array = import_optional("cupy", "gpu").asarray(output)
    is_torch = _get_package_name(input_container) == "torch"
    return cast(Array, import_optional("torch", "gpu").from_dlpack(array) if is_torch else array)


def _is_on_gpu(container: object) -> bool:
    package = _get_package_name(container)
    return package in ("cupy", "cupyx") or (
        package == "torch" and getattr(container, "is_cuda", False)
    )


def _get_package_name(container: object) -> str:
    """Return the top-level package that defines the type of `container`."""
    return type(container).__module__.partition(".")[0]
