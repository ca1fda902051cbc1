"""Readers for single matrices: NumPy, SciPy, MatrixMarket, svmlight, FPS, HDF5 and Zarr arrays."""

import io
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel._base.threads import map_in_parallel
from radixel.matrix.storage import StorageType, get_storage_type, unwrap_container
from radixel.readers.files import MAX_IN_MEMORY_BYTES, check_fits_in_memory, read_file_bytes
from radixel.readers.guess.indices import index_shift
from radixel.readers.options import ReadOptions
from radixel.table.conversion import as_table, validate_shape
from radixel.table.table import Table


def read_npy(path: Path, options: ReadOptions) -> Table:
    return as_table(np.load(path, mmap_mode="r"))


def read_npz(path: Path, options: ReadOptions) -> Table:
    """Read a sparse matrix, the array named by `options.layer`, or the archive's only array."""
    with zipfile.ZipFile(path) as archive:
        check_fits_in_memory(sum(member.file_size for member in archive.infolist()))
    with np.load(path) as arrays:
        has_sparse_buffers = {"data", "indices", "indptr"} <= {*arrays} and not options.layer
        if "shape" in arrays and ("format" in arrays or has_sparse_buffers):
            return Table(_load_sparse_npz(path, arrays))
        if options.layer not in arrays and (options.layer or len(arrays) != 1):
            raise InputError(f"Choose one of the arrays with --layer: {format_list(arrays)}.")
        return as_table(arrays[options.layer or next(iter(arrays))])


def _load_sparse_npz(path: Path, arrays: Any) -> Any:
    """Load the output of `save_npz`, or of `np.savez` on CSR or CSC buffers and a shape.

    `arrays` is the open NpzFile of `path`.
    """
    shape = tuple(arrays["shape"].tolist())
    validate_shape(shape)
    if "format" in arrays:
        sparse_format = arrays["format"].astype(str).item()
    elif shape[0] == shape[1]:
        raise InputError(
            "The archive has no 'format' entry and the matrix is square, so indptr could index "
            "its rows or its columns. Save it with scipy.sparse.save_npz."
        )
    else:
        sparse_format = "csr" if len(arrays["indptr"]) == shape[0] + 1 else "csc"
    if sparse_format not in ("csr", "csc"):
        return sp.load_npz(path)

    def load_buffer(name: str) -> Any:
        # A separate file handle per thread lets the buffers be decompressed in parallel.
        with np.load(path) as archive:
            return archive[name]

    buffers = tuple(map_in_parallel(load_buffer, ("data", "indices", "indptr")))
    class_name = sparse_format + ("_array" if arrays.get("_is_array") else "_matrix")
    return getattr(sp, class_name)(buffers, shape)


def read_matrix_market(path: Path, options: ReadOptions) -> Table:
    return Table(load_matrix_market(path))


def load_matrix_market(path: Path) -> Any:
    """Load a MatrixMarket file as a dense, CSR or CSC array of shape (n_rows, n_columns)."""
    from scipy.io import mminfo, mmread

    data = read_file_bytes(path)
    if not data.endswith(b"\n"):  # SciPy crashes on an unterminated last line that ends in a space.
        data += b"\n"
    n_rows, n_columns, n_entries, *_ = mminfo(io.BytesIO(data))
    validate_shape((n_rows, n_columns))
    check_fits_in_memory(64 * n_rows)
    if n_entries > len(data):
        raise InputError(
            f"The header declares {n_entries:,} entries, more than the file can contain."
        )
    # SciPy silently stops at the first unexpected character of a number: 1,5 and 1D+05 become 1.
    body_offset = re.match(rb"(%.*\n|\s*\n)*", data).end()  # type: ignore[union-attr]
    if any(data.find(character, body_offset) >= 0 for character in (b",", b"d", b"D")):
        raise InputError(
            "The entries contain a comma or a D exponent. Write numbers as 1500 or 1.5e3."
        )
    # If the header declares integers, SciPy also parses 1e+05 as 1, and 2.5 as 2.
    if b"integer" in data[:60].lower() and any(
        data.find(character, body_offset) >= 0 for character in (b".", b"e", b"E")
    ):
        data = re.sub(rb"(?i)integer", b"real", data, count=1)
    values = mmread(io.BytesIO(data), spmatrix=False)
    if get_storage_type(values) is StorageType.DENSE:
        return values
    # Compressing along the axis by which the entries are sorted takes a single pass.
    return values.tocsr() if (np.diff(values.row[:1000]) >= 0).all() else values.tocsc()


def read_svmlight(path: Path, options: ReadOptions) -> Table:
    """Read an svmlight file, with its labels as the metadata column "label".

    Variables are named by feature index, so that files with different features can be aligned.
    """
    from sklearn.datasets import load_svmlight_file

    data = read_file_bytes(path)
    is_multilabel = re.search(rb"(?m)^[^\s#:]*,", data[: 2**16]) is not None
    values, labels = load_svmlight_file(io.BytesIO(data), multilabel=is_multilabel, zero_based=True)
    validate_shape(values.shape)
    # A file that never uses index 0 is assumed to be 1-based.
    first_index = int(values.nnz > 0 and values.indices.min() > 0)
    values.indices -= first_index
    values.resize(values.shape[0], values.shape[1] - first_index)
    shift = (
        0 if "indices" in options.keep_flags else index_shift(values, first_index, options.model)
    )
    first_index += shift
    if options.fitted_feature_names and all(map(str.isdecimal, options.fitted_feature_names)):
        # A feature that the file omits is 0, so pad the matrix to cover all the fitted indices.
        fitted_indices = [*map(int, options.fitted_feature_names)]
        n_prepended = max(0, first_index - min(fitted_indices))
        stop_index = max(first_index + values.shape[1], max(fitted_indices) + 1)
        first_index -= n_prepended
        values = sp.csr_array(
            (values.data, values.indices + n_prepended, values.indptr),
            (len(labels), stop_index - first_index),
        )
    variables = list(map(str, range(first_index, first_index + values.shape[1])))
    notes = ["Left out each row's label."]
    if shift:
        notes += [f"Added {shift} to the indices to match the fitted model (else --keep indices)."]
    label_texts = (
        [",".join(f"{label:.15g}" for label in row_labels) for row_labels in labels]
        if is_multilabel
        else np.char.mod("%.15g", labels).tolist()
    )
    return Table(values, None, variables, metadata={"label": label_texts}, notes=tuple(notes))


def read_fps(path: Path, options: ReadOptions) -> Table:
    """Read FPS records: a hexadecimal fingerprint in little-endian bit order, a tab, and an id."""
    text = read_file_bytes(path).decode()
    records = [line.split("\t") for line in text.splitlines() if line.strip() and line[0] != "#"]
    if len({len(fields[0]) for fields in records}) != 1 or min(map(len, records)) < 2:
        raise InputError(
            "Each line must contain a fingerprint of the same length, a tab, and an id."
        )
    packed = np.frombuffer(bytes.fromhex("".join(fields[0] for fields in records)), np.uint8)
    bits = np.unpackbits(packed.reshape(len(records), -1), axis=1, bitorder="little")
    n_bits = int(match[1]) if (match := re.search(r"(?m)^#num_bits=(\d+)", text)) else None
    ids = [fields[1] for fields in records]
    return Table(np.ascontiguousarray(bits[:, :n_bits]), ids, kind="binary")


def load_array_if_small(array: Any) -> Any:
    """Load an HDF5, Zarr or backed sparse array of shape (n_rows, n_columns) into memory.

    An array larger than `MAX_IN_MEMORY_BYTES` is instead wrapped, to be read in chunks.
    """
    validate_shape(tuple(array.shape))
    check_fits_in_memory(64 * array.shape[0])
    chunked_array = unwrap_container(array)
    assert chunked_array is not None
    is_sparse = hasattr(array, "group")
    n_bytes = (
        array.group["data"].shape[0] * 12  # a value and an index per stored entry
        if is_sparse
        else array.dtype.itemsize * array.shape[0] * array.shape[1]
    )
    if n_bytes > MAX_IN_MEMORY_BYTES:
        return chunked_array
    return array.to_memory() if is_sparse else array[...]
