from itertools import product

import numpy as np
import pandas as pd
import pytest
import samples
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal

from radixel import DiscreteClustering, InputError, PositionalCompressor, diagnostics
from radixel.matrix.records import InvalidCellError
from radixel.matrix.wrap import as_matrix

COUNTS = np.random.default_rng(0).poisson(2, (37, 23))
FORMAT_CONVERTERS = [np.asarray, np.asfortranarray, sp.csr_array, sp.csc_array]
deterministic_settings = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def assert_matches_reference(coordinates, values, blocks, **options):
    """Compare `coordinates` (n_rows, n_blocks) with the reference for `values`."""
    expected = samples.compute_positional_reference(values, blocks, **options)
    assert_allclose(coordinates, expected, rtol=1e-12)


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", ">i4"]
)
def test_fit_transform_matches_reference_for_every_dtype(dtype):
    values = COUNTS.astype(dtype)
    assert_matches_reference(PositionalCompressor(3).fit_transform(values), values, 3)


@deterministic_settings
@given(
    arrays(
        np.int64,
        array_shapes(min_dims=2, max_dims=2, max_side=13),
        elements=st.integers(0, 3) | st.integers(0, 2**40),
    ),
    st.sampled_from(FORMAT_CONVERTERS),
    st.data(),
)
def test_fit_transform_matches_reference_for_any_table(values, to_format, data):
    n_components = data.draw(st.integers(1, values.shape[1]))
    coordinates = PositionalCompressor(n_components).fit_transform(to_format(values))
    assert_matches_reference(coordinates, values, n_components)


@pytest.mark.parametrize("to_format", FORMAT_CONVERTERS)
def test_column_order_is_exact_for_nearly_equal_large_variances(to_format):
    values = np.array([[0, 0, 1], [2**40, 2**40, 2**40], [1, 0, 1]] * 3)
    assert_matches_reference(PositionalCompressor(1).fit_transform(to_format(values)), values, 1)


@pytest.mark.parametrize("order", "CF")
def test_column_sums_of_uint8_do_not_overflow(order):
    values = np.zeros((70_000, 3), np.uint8, order)
    values[::2, 1] = 255
    values[::3, 2] = 255
    values[::9, 0] = 255
    assert_array_equal(np.argsort(-PositionalCompressor(1).fit(values).components_[0]), [1, 2, 0])


@pytest.mark.parametrize("base", [None, 256, 5000])
@pytest.mark.parametrize(("dtype", "max_value"), [("u1", 255), ("i1", 127), ("u1", 1)])
def test_fit_transform_matches_reference_for_long_8_bit_rows(dtype, max_value, base):
    values = np.random.default_rng(0).integers(max_value + 1, size=(5, 9001), dtype=dtype)
    values[0] = max_value
    values[1] = 0
    coordinates = PositionalCompressor(2, base=base).fit_transform(values)
    assert_matches_reference(coordinates, values, 2, base=base)


@pytest.mark.parametrize("first_large_row", [0, 1, 300, 900])
@pytest.mark.parametrize("missing_codes", [(), (-9,)])
def test_column_moments_are_exact_across_the_4_bit_limit(first_large_row, missing_codes):
    values = np.random.default_rng(0).integers(16, size=(900, 2400), dtype=np.int8)
    values[:, 0] = 15
    values[first_large_row:, 1] = 16
    values[::7, 2] = missing_codes[0] if missing_codes else 0
    matrix = as_matrix(values, missing_codes)
    counts = values.clip(0).astype(int)
    moments = matrix._compute_row_chunk_moments(slice(0, 900))
    assert_array_equal(moments.sums, counts.sum(axis=0))
    assert_array_equal(moments.squared_sums, (counts**2).sum(axis=0))
    assert_array_equal(moments.n_observed, (values >= 0).sum(axis=0))
    assert moments.max_value == values.max()
    values[500, 5] = -1
    with pytest.raises(InvalidCellError):
        matrix._compute_row_chunk_moments(slice(0, 900))


@pytest.mark.parametrize("to_format", FORMAT_CONVERTERS)
def test_fit_transform_uses_explicit_blocks_order_and_base(to_format):
    blocks = [list(range(22, -1, -2)), list(range(1, 23, 2))]
    model = PositionalCompressor(blocks=blocks, order_by_variance=False, base=50)
    coordinates = model.fit_transform(to_format(COUNTS))
    assert_matches_reference(coordinates, COUNTS, blocks, order_by_variance=False, base=50)


def test_transform_keeps_the_fitted_order_and_base():
    model = PositionalCompressor().fit(COUNTS)
    new_rows = 10 * COUNTS[:5, ::-1]
    assert model.base_ == COUNTS.max() + 1
    assert_allclose(model.transform(new_rows), new_rows @ model.components_.T, rtol=1e-12)


def test_missing_cells_are_mean_imputed_in_every_representation():
    missing_mask = np.random.default_rng(1).random(COUNTS.shape) < 0.2
    nan_values = np.where(missing_mask, np.nan, COUNTS)
    coded_values = np.where(missing_mask, np.where(COUNTS % 2, -9, 99), COUNTS)
    for values in (
        nan_values,
        np.ma.array(COUNTS, mask=missing_mask),
        pd.DataFrame(nan_values).astype("Int64"),
    ):
        assert_matches_reference(PositionalCompressor().fit_transform(values), nan_values, 2)
    original_values = coded_values.copy()
    coordinates = PositionalCompressor(missing_values=[-9, 99]).fit_transform(coded_values)
    assert_matches_reference(coordinates, nan_values, 2)
    assert_array_equal(coded_values, original_values)


def test_duplicate_and_unsorted_sparse_entries_are_summed_without_mutating_the_input():
    matrix = sp.csr_array((np.array([200, 1, 100, 2], np.uint8), [1, 0, 1, 1], [0, 3, 4]), (2, 2))
    coordinates = PositionalCompressor(1).fit_transform(matrix)
    assert_matches_reference(coordinates, np.array([[1, 300], [0, 2]]), 1)
    assert_array_equal(matrix.indices, [1, 0, 1, 1])


@pytest.mark.parametrize(
    ("model", "values", "error_pattern"),
    [
        (PositionalCompressor(), COUNTS[:0], r"0 sample.*\(0, 23\)"),
        (PositionalCompressor(), COUNTS[0], "2D"),
        (PositionalCompressor(24), COUNTS, "n_components=24.*n_features=23"),
        (PositionalCompressor(1.5), COUNTS, r"n_components.*1\.5"),
        (PositionalCompressor(base=3), COUNTS, rf"base=3\b.*\b{COUNTS.max() + 1}\b"),
        (PositionalCompressor(blocks=[[0, 1], [1]]), COUNTS[:, :2], r"olumn 1\b.* 2 blocks"),
        (PositionalCompressor(blocks=[["a"]]), COUNTS, "blocks.*'a'"),
        (PositionalCompressor(missing_values=0), sp.csr_array(COUNTS), "missing_values.*sparse"),
        (PositionalCompressor(1), pd.DataFrame({"a": [1, 0.5]}, ["x", "y"]), r"\('y'\).*\('a'\)"),
        (PositionalCompressor(1), pd.DataFrame({"t": pd.to_datetime(["2020"])}), "'t'.*atetime"),
        (DiscreteClustering(3, method="positional"), [[0, 1], [1, 0]] * 5, "n_samples=2"),
        (DiscreteClustering(3), [[0, 1], [1, 0]] * 5, "n_samples=2"),
        (DiscreteClustering(clusterer="kmeans"), COUNTS, "k-?means.*n_clusters"),
    ],
)
def test_fit_rejects_invalid_input(model, values, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        model.fit(values)


def test_transform_rejects_columns_that_differ_from_the_fit():
    model = PositionalCompressor().fit(pd.DataFrame({"a": [1, 2], "b": [0, 1]}))
    with pytest.raises(InputError, match="unseen at fit time:\n- c"):  # scikit-learn's wording
        model.transform(pd.DataFrame({"a": [1], "c": [0]}))
    with pytest.raises(InputError, match=r"'b'.*num.*'x'"):
        model.transform(pd.DataFrame({"a": [1], "b": ["x"]}))
    with pytest.raises(InputError, match="3 features"):
        model.transform([[1, 2, 3]])


@pytest.mark.parametrize(("base", "n_columns"), [(2, 14), (3, 8), (4, 6), (7, 4)])
def test_transform_is_injective_on_short_rows(base, n_columns):
    rows = np.array(list(product(range(base), repeat=n_columns)))
    assert diagnostics.collisions(PositionalCompressor(1).fit(rows), rows) == (base**n_columns, 0)


@pytest.mark.parametrize("clusterer", ["kmeans", "mixture"])
def test_positional_clustering_recovers_clusters_that_differ_in_row_total(clusterer):
    labels = samples.make_labels()
    values = np.random.default_rng(0).poisson(2 + 2 * labels[:, None], (len(labels), 200))
    model = DiscreteClustering(3, method="positional", clusterer=clusterer).fit(values)
    assert_array_equal(model.labels_, labels)
    assert hasattr(model, "predict_proba") == (clusterer == "mixture")


def test_column_moments_are_exact_for_a_long_column_of_a_wide_sparse_matrix():
    n_rows = 70_000
    csr_arrays = np.full(n_rows, 2047), np.zeros(n_rows, int), np.arange(n_rows + 1)
    moments = as_matrix(sp.csr_array(csr_arrays, (n_rows, 100_000))).compute_column_moments()
    assert (moments.sums[0], moments.squared_sums[0]) == (2047 * n_rows, 2047**2 * n_rows)
