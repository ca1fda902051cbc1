"""NumPy fakes of CuPy and `kernels/cuda.py`, so that `matrix/device.py` runs without a GPU.

The fakes exercise the logic of `matrix/device.py`, not the CUDA kernels. As in CuPy, an operation
that mixes host and device arrays raises TypeError.
"""

import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

from radixel.kernels.cells import MAX_CELL_VALUE
from radixel.kernels.features import LOG1P, MISSING_HASH_SENTINEL, ONE_HOT

THREADS_PER_BLOCK = 256
WARP_SIZE = 32
ROWS_PER_STRIP = 512
HOST_TRANSFER_SHAPES = []  # the shape of every dense array copied from the device to the host


def to_host(operand):
    """Unwrap device arrays, also inside lists and tuples; raise TypeError on a host array."""
    if isinstance(operand, list | tuple):
        return type(operand)(map(to_host, operand))
    if isinstance(operand, DeviceArray):
        return operand.view(np.ndarray)
    if isinstance(operand, np.ndarray) and operand.ndim:
        raise TypeError(f"Expected a device array, got a host array of shape {operand.shape}.")
    return operand


def to_device(operand):
    """View a NumPy array as a `DeviceArray`; return any other operand unchanged."""
    return operand.view(DeviceArray) if isinstance(operand, np.ndarray) else operand


def wrap_for_device(function):
    """Wrap a NumPy function so that it accepts and returns device arrays only."""

    def call_on_host(*args, **kwargs):
        kwargs = {name: to_host(operand) for name, operand in kwargs.items()}
        return to_device(function(*to_host(args), **kwargs))

    return call_on_host


class DeviceArray(np.ndarray):
    """A fake `cupy.ndarray` in host memory."""

    __module__ = "cupy"

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return wrap_for_device(getattr(ufunc, method))(*args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return wrap_for_device(function)(*args, **kwargs)

    def __setitem__(self, index, value):
        self.view(np.ndarray)[index] = to_host(value)

    def get(self):
        HOST_TRANSFER_SHAPES.append(self.shape)
        return self.view(np.ndarray).copy()

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)


class DeviceCsr:
    """A fake `cupyx.scipy.sparse.csr_matrix` that delegates to a SciPy matrix."""

    __module__ = "cupyx.scipy.sparse"

    def __init__(self, source, shape=None):
        self._host_matrix = sp.csr_matrix(to_host(source), shape)

    def __getattr__(self, name):
        return to_device(getattr(self._host_matrix, name))

    def __getitem__(self, index):
        return DeviceCsr(self._host_matrix[to_host(index)])

    def tocsr(self):
        return self

    def toarray(self):
        return to_device(self._host_matrix.toarray())

    def get(self):
        return self._host_matrix.copy()


class FakeKernel:
    """A fake CUDA kernel, launched as `kernel[n_blocks, threads_per_block](...)`.

    `function` computes the whole output and returns the number of threads that the real kernel
    needs. A launch asserts that the grid has at least that many threads.
    """

    def __init__(self, function):
        self.function = function

    def __getitem__(self, grid):
        def launch_kernel(*args):
            assert self.function(*to_host(args)) <= grid[0] * grid[1]

        return launch_kernel


def multiply_sparse(values, indices, indptr, weights, out):
    """Add a CSR matrix times `weights` (n_columns, k) to `out` (n_rows, k)."""
    row_indices = np.repeat(np.arange(len(out)), np.diff(indptr))
    np.add.at(out, row_indices, values[:, None] * weights[indices])
    return out.size


def build_dense_kernels(dtype, cells_per_word, has_code):
    """Return fakes of the dense kernels, with the signatures that `kernels/cuda.py` documents."""

    def decode_cells(cells, missing_code):
        """Return counts (0 if missing, -1 if invalid) and a missing mask, shaped like `cells`."""
        missing_mask = ((cells != cells) | (cells == missing_code)) & has_code
        valid_mask = (cells >= 0) & (cells <= float(MAX_CELL_VALUE)) & (np.floor(cells) == cells)
        counts = np.where(missing_mask, 0, np.where(valid_mask, cells, np.int8(-1)))
        return counts.astype(np.int64), missing_mask

    def decode_words(words, words_per_row, missing_code):
        """Decode packed words to two arrays of shape (n_rows, words_per_row * cells_per_word)."""
        cells = words.view(dtype).reshape(-1, words_per_row * cells_per_word)
        return decode_cells(cells, missing_code)

    def accumulate_moments(words, n_rows, words_per_row, missing_code, totals, max_value):
        counts, missing_mask = decode_words(words, words_per_row, missing_code)
        column_sums = [terms.sum(axis=0) for terms in (counts, counts**2, missing_mask)]
        totals[:] = np.column_stack(column_sums).ravel()
        max_value[0] = min(counts.view(np.uint64).max(), MAX_CELL_VALUE + 1)
        return -(-n_rows // ROWS_PER_STRIP) * words_per_row

    def project_rows(words, words_per_row, missing_code, weights, fill_values, bounds, out):
        counts, missing_mask = decode_words(words, words_per_row, missing_code)
        imputed = np.where(missing_mask, fill_values, counts)
        imputed = imputed.reshape(len(out), words_per_row, cells_per_word)
        for block, (start, stop) in enumerate(bounds):
            out[:, block] = np.einsum(
                "iwp,pw->i", imputed[:, start:stop], weights[block, :, start:stop]
            )
        return -(-len(out) // 4) * WARP_SIZE

    def summarize_rows(words, words_per_row, missing_code, column_keys, out):
        counts, missing_mask = decode_words(words, words_per_row, missing_code)
        hash_inputs = np.where(missing_mask, MISSING_HASH_SENTINEL, counts).astype(np.uint64)
        out[0] = hash_inputs @ column_keys.T.ravel()
        out[1:] = [terms.sum(axis=1) for terms in (counts, counts != 0, missing_mask)]
        return len(counts) * WARP_SIZE

    def encode_rows(cells, missing_code, columns, transforms, category_values, depth_factors, out):
        counts, missing_mask = decode_cells(cells[:, columns], missing_code)
        one_hot = (counts == category_values) & ~missing_mask
        log_counts = np.log1p(counts * depth_factors[:, None])
        out[:] = np.select(
            [transforms == ONE_HOT, transforms == LOG1P], (one_hot, log_counts), counts
        )
        return len(cells) * THREADS_PER_BLOCK

    functions = accumulate_moments, project_rows, summarize_rows, encode_rows
    return SimpleNamespace(**{function.__name__: FakeKernel(function) for function in functions})


@contextmanager
def patch_cupy():
    """Install the fakes; on exit, unload `radixel.matrix.device`, which has imported them."""
    cupy = ModuleType("cupy")
    cuda = ModuleType("radixel.kernels.cuda")
    function_names = """arange ascontiguousarray clip column_stack concatenate cumsum einsum empty
        floor hstack log1p maximum multiply ones_like pad searchsorted sqrt square where zeros"""
    vars(cupy).update({name: wrap_for_device(getattr(np, name)) for name in function_names.split()})
    vars(cupy).update(
        ndarray=DeviceArray, add=np.add, asarray=lambda host_array: to_device(np.array(host_array))
    )
    vars(cuda).update(
        THREADS_PER_BLOCK=THREADS_PER_BLOCK,
        WARP_SIZE=WARP_SIZE,
        ROWS_PER_STRIP=ROWS_PER_STRIP,
        multiply_sparse=FakeKernel(multiply_sparse),
        build_dense_kernels=build_dense_kernels,
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(sys.modules, "cupy", cupy)
        monkeypatch.setattr("radixel.kernels.cuda", cuda, raising=False)
        monkeypatch.delitem(sys.modules, "radixel.matrix.device", raising=False)
        yield
        sys.modules.pop("radixel.matrix.device", None)
