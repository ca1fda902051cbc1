"""Shared fixtures: conversion to every supported array container, and a command-line runner."""

import sys
from contextlib import nullcontext
from importlib import import_module

import fake_cupy
import numpy as np
import pytest
import scipy.sparse as sp

from radixel.matrix import chunked_array

# Libraries are imported on first use, so that the GPU cases run where little but CuPy is installed.
lazy_import = import_module


def to_int64_csr(values):
    matrix = sp.csr_array(values)
    matrix.indices = matrix.indices.astype(np.int64)
    matrix.indptr = matrix.indptr.astype(np.int64)
    return matrix


def make_read_only_copy(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def to_memmap(values, directory):
    np.save(directory / "values.npy", values)
    return np.load(directory / "values.npy", mmap_mode="r")


def to_backed_h5ad(values, directory):
    lazy_import("anndata").AnnData(values).write_h5ad(directory / "values.h5ad")
    return lazy_import("anndata").read_h5ad(directory / "values.h5ad", backed="r").X


def to_hdf5_dataset(values, directory):
    file = lazy_import("h5py").File(directory / "values.h5", "w")
    return file.create_dataset("values", data=values)


def to_zarr_array(values, directory, chunks):
    return lazy_import("zarr").create_array(directory / "values.zarr", data=values, chunks=chunks)


def to_cupy_array(values, _):
    return pytest.importorskip("cupy").asarray(values)


def to_torch_tensor(values, directory):
    return pytest.importorskip("torch").from_dlpack(to_cupy_array(values, directory))


def to_cupy_csr(values, _):
    sparse = pytest.importorskip("cupyx.scipy.sparse")
    return sparse.csr_matrix(sp.csr_matrix(values.astype(np.float64)))


# Each factory takes an array of shape (n_rows, n_columns) and a temporary directory.
CONTAINER_FACTORIES = {
    "c": lambda values, _: values,
    "fortran": lambda values, _: np.asfortranarray(values),
    "strided": lambda values, _: np.repeat(values, 2, axis=1)[:, ::2],
    "read-only": lambda values, _: make_read_only_copy(values),
    "csr": lambda values, _: sp.csr_array(values),
    "csr64": lambda values, _: to_int64_csr(values),
    "csc": lambda values, _: sp.csc_matrix(values),
    "coo": lambda values, _: sp.coo_array(values),
    "pandas": lambda values, _: lazy_import("pandas").DataFrame(values),
    "polars": lambda values, _: lazy_import("polars").DataFrame(values, orient="row"),
    "memmap": to_memmap,
    "memmap-fortran": lambda values, directory: to_memmap(np.asfortranarray(values), directory),
    "hdf5": to_hdf5_dataset,
    "h5ad-csr": lambda values, directory: to_backed_h5ad(sp.csr_matrix(values), directory),
    "h5ad-csc": lambda values, directory: to_backed_h5ad(sp.csc_matrix(values), directory),
    "zarr-rows": lambda values, directory: to_zarr_array(values, directory, (37, 20)),
    "zarr-columns": lambda values, directory: to_zarr_array(values, directory, (len(values), 7)),
    "dask": lambda values, _: lazy_import("dask.array").from_array(values, (41, 25)),
    "dask-sparse": lambda values, _: (
        lazy_import("dask.array").from_array(values, (41, -1)).map_blocks(sp.csr_array)
    ),
    "gpu": to_cupy_array,
    "gpu-torch": to_torch_tensor,
    "gpu-sparse": to_cupy_csr,
    "fake-cupy": lambda values, _: fake_cupy.to_device(values.copy()),
    "fake-cupy-sparse": lambda values, _: fake_cupy.DeviceCsr(sp.csr_matrix(values.astype(float))),
}


@pytest.fixture(params=CONTAINER_FACTORIES)
def to_container(request, tmp_path_factory, monkeypatch):
    """Yield a function that converts a 2D array to the parametrised container type.

    `CHUNK_BYTES` is lowered so that file-backed containers are read in many chunks.
    """
    monkeypatch.setattr(chunked_array, "CHUNK_BYTES", 8000)
    factory = CONTAINER_FACTORIES[request.param]
    with fake_cupy.patch_cupy() if "fake-cupy" in request.param else nullcontext():
        yield lambda values: factory(values, tmp_path_factory.mktemp("container"))


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """Change to a temporary directory and return a function that runs the command line.

    The function asserts that the exit status equals `status`. It returns stdout if `status` is 0,
    and stderr otherwise.
    """
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["radixel", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            lazy_import("radixel.cli").main()
        stdout, stderr = capsys.readouterr()
        assert (exit_info.value.code or 0) == status, stderr
        return stderr if status else stdout

    return run_command
