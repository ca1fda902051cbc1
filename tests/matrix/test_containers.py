"""Operations on a table's values, and the rule that only `storage.py` checks container types."""

import ast
import re
from functools import partial
from pathlib import Path

import fake_cupy
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import radixel
from radixel.matrix import containers
from radixel.matrix.chunked_array import ChunkedArray
from radixel.matrix.storage import StorageType, get_storage_type
from radixel.table.conversion import as_table
from radixel.table.table import NonIntegerValueError, Table
from radixel.table.taxonomy import build_collapse_rule

VALUES = np.array([[0, 1, 0, 2], [3, 0, 0, 0], [0, 0, 0, 0], [4, 5, 0, 6], [0, 7, 8, 0]])
TYPE_CHECK_PATTERN = re.compile(
    r"\b(issparse|isspmatrix\w*)$"
    r"|^isinstance\(.*, .*\b(ndarray|memmap|\w*Array|sparray|spmatrix|sp\.\w+|DataFrame|AnnData)\b"
    r"|^hasattr\(.*, '(nnz|toarray|tocsr|read_chunk)'\)$"
)
ALLOWED_TYPE_CHECKS = {
    ("methods/clusters.py", "n_clusters"),  # a parameter
    ("output/model_file.py", "node"),  # a node of a JSON document
}


def make_chunked_array(values, to_format=np.asarray, *, is_row_major=True):
    """Split `values` into two chunks along the major axis."""
    array = to_format(values)
    slices = [slice(0, 2), slice(2, values.shape[0 if is_row_major else 1])]

    def read_chunk(index):
        return array[index] if is_row_major else array[:, index]

    return ChunkedArray(values.shape, values.dtype, is_row_major, read_chunk, slices)


CONVERTERS = {
    "dense": np.asarray,
    "csr": sp.csr_array,
    "csc": sp.csc_matrix,
    "coo": sp.coo_matrix,
    "dense_row_chunks": make_chunked_array,
    "dense_column_chunks": partial(make_chunked_array, is_row_major=False),
    "csr_row_chunks": partial(make_chunked_array, to_format=sp.csr_array),
    "csc_column_chunks": partial(make_chunked_array, to_format=sp.csc_array, is_row_major=False),
}


@pytest.fixture(params=CONVERTERS)
def layout(request):
    return request.param


@pytest.fixture
def values(layout):
    return CONVERTERS[layout](VALUES)


def assert_values_equal(actual, expected):
    assert actual.shape == expected.shape
    assert_array_equal(containers.to_dense_array(actual), expected, strict=True)


def find_type_checks(path, module_name):
    """Yield the location of each container type check in `path` that is not allowed."""
    for statement in ast.parse(path.read_text(encoding="utf-8")).body:
        for node in ast.walk(statement):
            if not isinstance(node, ast.Call | ast.Attribute | ast.Name):
                continue
            if TYPE_CHECK_PATTERN.search(ast.unparse(node)):
                subject = ast.unparse(node.args[0]) if isinstance(node, ast.Call) else None
                if (module_name, subject) not in ALLOWED_TYPE_CHECKS:
                    yield f"{module_name}:{node.lineno}"


def test_only_storage_module_checks_container_types():
    package_directory = Path(radixel.__file__).parent
    locations = [
        location
        for path in package_directory.rglob("*.py")
        for location in find_type_checks(path, path.relative_to(package_directory).as_posix())
    ]
    assert {location.partition(":")[0] for location in locations} == {"matrix/storage.py"}, (
        f"Use matrix/containers.py or get_storage_type outside storage.py: {locations}"
    )


def test_materialize_array_preserves_sparsity(values, layout):
    loaded = containers.materialize_array(values)
    assert sp.issparse(loaded) != layout.startswith("dense")
    assert (loaded is values) != layout.endswith("chunks")
    assert_values_equal(loaded, VALUES)


def test_transpose_is_supported_by_every_container(values):
    assert_values_equal(values.transpose(), VALUES.T)


def test_selection_preserves_storage_type(values):
    row_mask = np.array([True, False, False, True, True])
    rows = containers.select_rows(values, row_mask)
    columns = containers.select_columns(values, [3, 0, 1])
    assert get_storage_type(rows) is get_storage_type(columns) is get_storage_type(values)
    assert_values_equal(rows, VALUES[row_mask])
    assert_values_equal(columns, VALUES[:, [3, 0, 1]])


def test_append_column_preserves_sparsity(values, layout):
    column = np.full((len(VALUES), 1), np.nan)
    appended = containers.append_column(values, column)
    assert sp.issparse(appended) != layout.startswith("dense")
    assert_values_equal(appended, np.hstack([VALUES, column]))


def test_stack_rows_is_lazy_only_for_row_chunks(values, layout):
    stacked = containers.stack_rows([values, CONVERTERS[layout](VALUES[:3] / 2)])
    assert isinstance(stacked, ChunkedArray) == layout.endswith("row_chunks")
    assert_values_equal(stacked, np.vstack([VALUES, VALUES[:3] / 2]))


def test_stack_rows_returns_csr_if_any_input_is_sparse(values):
    stacked = containers.stack_rows([values, sp.csc_array(VALUES[:2])])
    assert stacked.format == "csr"
    assert_values_equal(stacked, np.vstack([VALUES, VALUES[:2]]))


def test_map_row_chunks_is_lazy_only_for_row_chunks(values, layout):
    weights = np.arange(8.0).reshape(4, 2)
    mapped = containers.map_row_chunks(values, lambda chunk: chunk @ weights, 2, weights.dtype)
    assert isinstance(mapped, ChunkedArray) == layout.endswith("row_chunks")
    assert_values_equal(mapped, VALUES @ weights)


def test_map_cells_passes_the_columns_of_each_chunk(values, layout):
    offsets = np.array([10, 20, 30, 40])
    mapped = containers.map_cells(
        values, lambda chunk, columns: containers.to_dense_array(chunk) + offsets[columns]
    )
    assert isinstance(mapped, ChunkedArray) == layout.endswith("chunks")
    assert_values_equal(mapped, VALUES + offsets)


def test_stored_values_can_be_scaled_by_row(values):
    values = containers.to_csr_if_sparse(containers.materialize_array(values))
    factors = np.arange(1.0, 6.0)
    scaled = containers.get_stored_values(values) * containers.broadcast_row_values(values, factors)
    assert_values_equal(containers.replace_stored_values(values, scaled), VALUES * factors[:, None])
    assert_values_equal(values, VALUES)


@pytest.mark.parametrize(
    ("to_device", "expected_type"),
    [
        (fake_cupy.to_device, StorageType.GPU_DENSE),
        (lambda array: fake_cupy.DeviceCsr(sp.csr_matrix(array)), StorageType.GPU_SPARSE),
    ],
)
def test_gpu_storage_types_are_wrapped_as_matrices(to_device, expected_type):
    array = to_device(VALUES.astype(float))
    assert get_storage_type(array) is expected_type
    with fake_cupy.patch_cupy(), Table(array).as_matrix() as matrix:
        assert matrix.compute_column_moments().max_value == VALUES.max()


def test_masked_cells_are_converted_to_nan():
    table = as_table(np.ma.masked_equal(VALUES, 3))
    assert_values_equal(table.values, np.where(VALUES == 3, np.nan, VALUES))


@pytest.mark.parametrize(("cell", "is_integer"), [(0.5, False), (np.inf, False), (-1.0, True)])
def test_invalid_cell_error_type_identifies_non_integers(cell, is_integer):
    table = Table(np.array([[1.0, cell]]))
    with pytest.raises(radixel.InputError) as raised, table.as_matrix() as matrix:
        matrix.summarize_rows()
    assert isinstance(raised.value, NonIntegerValueError) != is_integer


def test_build_collapse_rule_rejects_an_empty_selection():
    table = Table(VALUES[:, :2], variables=["k__Bacteria;p__Firmicutes", "k__Archaea"])
    with pytest.raises(radixel.InputError, match=r"--collapse.*none is selected"):
        build_collapse_rule(table, set(), "phylum")
