"""Check that every array container gives the same results as a NumPy array."""

import tracemalloc

import fake_cupy
import numpy as np
import pytest
import samples
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import to_numpy

from radixel import DiscreteClustering, InputError, PositionalCompressor, Table, diagnostics, load
from radixel.describe.analysis import analyze_table
from radixel.kernels.features import LOG1P
from radixel.matrix import threaded
from radixel.matrix.chunked_array import ChunkedArray
from radixel.matrix.records import Encoding
from radixel.matrix.wrap import as_matrix
from radixel.methods.adaptive import sample
from radixel.pipeline.options import FitOptions, RowFilter
from radixel.table.conversion import as_table

LABELS = samples.make_labels()
MISSING_MASK = np.random.default_rng(0).random((len(LABELS), 60)) < 0.03
COUNTS = samples.make_counts(LABELS, 60, depth=60, fold_change=9)
GENOTYPES = samples.make_genotypes(LABELS, 60, frequency_sd=0.3)
MIXED = np.hstack(
    [
        samples.make_survey_responses(LABELS),
        samples.make_counts(LABELS, 20),
        samples.make_genotypes(LABELS, 20),
    ]
)
# Each case is (values, kind). A missing cell is NaN in a float array, and -9 in an integer array.
CASES = {
    "counts": (np.where(MISSING_MASK, np.nan, COUNTS), "auto"),
    "genotypes": (np.where(MISSING_MASK, np.nan, GENOTYPES), "auto"),
    "uint8-counts": (COUNTS.astype(np.uint8), "auto"),
    "int8-genotypes": (np.where(MISSING_MASK, -9, GENOTYPES).astype(np.int8), "auto"),
    "mixed": (
        np.where(MISSING_MASK, np.nan, MIXED),
        ["nominal"] * 20 + ["counts"] * 20 + ["ordinal"] * 20,
    ),
}


@pytest.mark.parametrize("case", ["counts", "uint8-counts", "int8-genotypes"])
def test_positional_transform_matches_reference(to_container, case):
    values = CASES[case][0]
    model = PositionalCompressor(7, missing_values=-9).fit(to_container(values))
    expected = samples.compute_positional_reference(np.where(values == -9, np.nan, values), 7)
    assert_allclose(to_numpy(model.transform(to_container(values))), expected, rtol=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_adaptive_clustering_is_independent_of_container(to_container, case):
    values, kind = CASES[case]
    reference = DiscreteClustering(kind=kind, missing_values=-9).fit(values[::2])
    model = DiscreteClustering(kind=kind, missing_values=-9).fit(to_container(values[::2]))
    assert_array_equal(to_numpy(model.labels_), reference.labels_)
    X = to_container(values)
    assert_array_equal(to_numpy(model.predict(X)), reference.predict(values))
    assert_allclose(to_numpy(model.transform(X)), reference.transform(values), atol=1e-5)
    assert_allclose(to_numpy(model.predict_proba(X)), reference.predict_proba(values), atol=1e-4)


def test_markers_and_excluded_rows_are_independent_of_container(to_container):
    values = np.nan_to_num(CASES["counts"][0])
    values[:50] = 0
    expected, actual = (
        analyze_table(as_table(X), FitOptions(3), RowFilter(min_total=40), {})
        for X in (values, to_container(values))
    )
    assert_array_equal(actual.exclusion_codes, expected.exclusion_codes)
    assert_array_equal(actual.fit.prediction.labels, expected.fit.prediction.labels)
    assert_allclose(actual.markers.heat_map.effects, expected.markers.heat_map.effects)


@pytest.mark.parametrize("model", [PositionalCompressor(), DiscreteClustering()])
@pytest.mark.parametrize(
    ("invalid_value", "remedy"),
    [(0.5, "raw counts"), (-1, "missing_values=-1"), (np.inf, "NaN"), (2.0**41, "drop")],
)
def test_fit_reports_position_of_first_invalid_cell(to_container, model, invalid_value, remedy):
    values = np.ones((100, 30))
    values[[77, 90], [21, 23]] = invalid_value
    with pytest.raises(InputError, match=rf"row 77, column 21\b.*{remedy}"):
        model.fit(to_container(values))


@pytest.mark.parametrize("is_row_major", [True, False])
@pytest.mark.parametrize(
    ("operation", "max_passes"), [("adaptive", 4), ("positional", 4), ("compress", 2)]
)
def test_chunked_array_is_read_in_few_passes(is_row_major, operation, max_passes):
    values = samples.make_counts(LABELS)
    read_log = []

    def read_chunk(chunk_slice):
        read_log.append(chunk_slice)
        return values[chunk_slice] if is_row_major else values[:, chunk_slice]

    slices = [slice(0, 30), slice(30, values.shape[0 if is_row_major else 1])]
    table = Table(ChunkedArray(values.shape, values.dtype, is_row_major, read_chunk, slices))
    if operation == "compress":
        PositionalCompressor().fit_transform(table)
    else:
        options = FitOptions(3, operation)
        actual = analyze_table(table, options, RowFilter(), {}).fit.prediction
        expected = analyze_table(Table(values), options, RowFilter(), {}).fit.prediction
        assert_allclose(actual.coordinates, expected.coordinates, atol=1e-5)
    assert len(read_log) <= max_passes * len(slices)


@pytest.mark.parametrize("case", ["counts", "int8-genotypes", "mixed"])
def test_wide_table_sample_keeps_all_rows_and_subsamples_columns(to_container, case, monkeypatch):
    monkeypatch.setattr(sample, "_MAX_WIDE_SAMPLE_CELLS", 2000)
    values, kind = CASES[case]
    model = DiscreteClustering(3, kind=kind, missing_values=-9).fit(to_container(values[::2]))
    column_mask = model.model_.projection.feature_map.column_mask
    assert 5 < column_mask.sum() < 40
    assert model.model_.fit_statistics.n_sample == len(values[::2])
    markers = diagnostics.markers(model, values[::2]).top
    assert not column_mask[[int(marker.variable) - 1 for marker in markers]].all()
    monkeypatch.undo()
    # Dropping columns changes the row hashes, and thus the sample order and the initialisation,
    # so the two fits agree only approximately.
    reference = DiscreteClustering(3, kind=list(model.kinds_[column_mask]), missing_values=-9)
    reference.fit(values[::2, column_mask])
    actual = to_numpy(model.transform(to_container(values)))
    expected = reference.transform(values[:, column_mask])
    assert_allclose(actual[:, :2], expected[:, :2], atol=1e-3)


@pytest.mark.parametrize("to_format", [np.array, np.asfortranarray, sp.csr_array, sp.csc_array])
def test_row_chunking_in_memory_preserves_results_and_error_positions(to_format, monkeypatch):
    values = CASES["counts"][0].copy()
    model = DiscreteClustering().fit(values[::2])
    expected_coordinates = model.transform(values)
    expected_embedding = DiscreteClustering().fit(values).embedding_
    monkeypatch.setattr(threaded, "_MAX_UNCHUNKED_ROWS", 64)
    monkeypatch.setattr(threaded, "_ROW_BLOCK_SIZE", 50)
    assert_array_equal(model.transform(to_format(values)), expected_coordinates)
    assert_array_equal(DiscreteClustering().fit(to_format(values)).embedding_, expected_embedding)
    values[[177, 230], [21, 3]] = 0.5
    with pytest.raises(InputError, match="row 177, column 21"):
        model.transform(to_format(values))


def scatter_columns(values, n_columns):
    """Space the columns of `values` (n_rows, p) evenly across an otherwise empty matrix.

    Return the CSR array (n_rows, n_columns) and the new index of each column, of shape (p,).
    """
    column_indices = np.arange(values.shape[1]) * (n_columns // values.shape[1])
    entries = sp.coo_array(values)
    positions = entries.row, column_indices[entries.col]
    return sp.csr_array((entries.data, positions), (len(values), n_columns)), column_indices


def test_pooling_empty_columns_preserves_results(to_container, monkeypatch):
    monkeypatch.setattr(sample, "_POOLING_MIN_COLUMNS", 100)
    monkeypatch.setattr(sample, "_POOLING_MAX_DENSITY", 0.2)
    values = scatter_columns(CASES["uint8-counts"][0], 300)[0].toarray()
    values[1::4, 7] = 3  # non-zero only outside the training rows
    model = DiscreteClustering().fit(to_container(values[::2]))
    assert model.model_.projection.feature_map.column_mask.sum() == 61
    monkeypatch.undo()
    reference = DiscreteClustering().fit(values[::2])
    assert reference.model_.projection.feature_map.column_mask.all()
    assert_array_equal(to_numpy(model.predict(to_container(values))), reference.predict(values))
    coordinates = to_numpy(model.transform(to_container(values)))
    assert_allclose(coordinates, reference.transform(values), atol=1e-5)

    def compute_profile_means(estimator):
        profiles = diagnostics.profiles(estimator, to_container(values))
        return profiles["mean"].to_numpy().reshape(model.n_clusters_, -1)

    pooled_means = compute_profile_means(model)
    assert_allclose(pooled_means, compute_profile_means(reference)[:, ::5], rtol=1e-5)
    assert pooled_means.shape[1] == 60


def test_pooled_columns_accept_missing_and_nonzero_values_in_new_rows():
    # Ordinal columns among the counts make the encoder process the columns one at a time.
    values = np.hstack([samples.make_counts(LABELS), 1 + samples.make_genotypes(LABELS, 20)])
    wide, column_indices = scatter_columns(values.astype(float), 2**18)
    kinds = dict.fromkeys(column_indices[80:].tolist(), "ordinal")
    for model in (DiscreteClustering().fit(wide), DiscreteClustering(kind=kinds).fit(wide)):
        rows = scatter_columns(values[:3] + 1.0, 2**18)[0].toarray()
        expected_typicality = model.typicality(rows)
        expected_labels = model.predict(rows)
        rows[:, 1:2000] = np.nan
        assert_array_equal(model.predict(rows), expected_labels)
        assert_allclose(model.typicality(rows), expected_typicality, atol=0.05)
        rows[:, 1:2000] = 1
        assert np.isfinite(model.typicality(rows)).all()


def test_pooling_ignores_explicit_zeros():
    wide = scatter_columns(samples.make_counts(LABELS), 2**18)[0]
    with_explicit_zeros = wide + scatter_columns(np.ones((len(LABELS), 97), int), 2**18)[0] * 1000
    with_explicit_zeros.data %= 1000
    expected = DiscreteClustering().fit(wide).typicality(wide)
    assert_array_equal(DiscreteClustering().fit(with_explicit_zeros).typicality(wide), expected)


def test_wide_sparse_fit_bounds_memory_and_reports_original_marker_columns(tmp_path):
    counts = samples.make_counts(LABELS)
    wide, column_indices = scatter_columns(counts, 2**22)
    tracemalloc.start()
    analysis = analyze_table(Table(wide), FitOptions(), RowFilter(), {})
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 40 * wide.shape[1]
    reference = analyze_table(Table(counts), FitOptions(), RowFilter(), {})
    labels = analysis.fit.prediction.labels
    assert_array_equal(labels[:, None] == labels, LABELS[:, None] == LABELS)
    assert {marker.variable for marker in analysis.markers.top} == {
        str(column_indices[int(marker.variable) - 1] + 1) for marker in reference.markers.top
    }
    assert analysis.markers.curves is None
    DiscreteClustering().fit(wide).save(tmp_path / "model")
    # Move the odd counts, about half of each row, to columns that were empty during the fit.
    shifted = sp.csr_array((wide.data, wide.indices + wide.data % 2, wide.indptr), wide.shape)
    assert np.median(load(tmp_path / "model").typicality(shifted)) < 0.001


def test_device_predict_copies_no_intermediate_products_to_the_host():
    values = np.vstack(
        [CASES["uint8-counts"][0], samples.make_counts(LABELS, 60, seed=1).astype(np.uint8)]
    )
    model = DiscreteClustering(3, n_components=2).fit(values[:200])
    with fake_cupy.patch_cupy():
        fake_cupy.HOST_TRANSFER_SHAPES.clear()
        labels = to_numpy(model.predict(fake_cupy.to_device(values)))
    assert_array_equal(labels, model.predict(values))
    # Row summaries and results have at most 4 values per row; matrix products have at least 16.
    assert max(np.prod(shape) for shape in fake_cupy.HOST_TRANSFER_SHAPES) <= 4 * len(values)


@pytest.mark.parametrize(
    "to_format", [np.ascontiguousarray, np.asfortranarray, sp.csr_array, sp.csc_array]
)
def test_matrix_operations_match_numpy_on_large_and_missing_counts(to_format):
    rng = np.random.default_rng(0)
    values = np.floor(rng.lognormal(1, 3, (50, 300))).clip(0, 2**24)
    values[rng.random(values.shape) < 0.1] = np.nan
    matrix = as_matrix(to_format(values))
    counts = np.nan_to_num(values)
    missing_mask = np.isnan(values)
    totals = counts.sum(axis=1)
    n_missing = missing_mask.sum(axis=1)
    assert_array_equal(matrix.row_summary[1:], (totals, (counts > 0).sum(axis=1), n_missing))

    encoding = Encoding.make_identity(300)._replace(
        transforms=np.full(300, LOG1P, np.int8), depth=500.0
    )
    depth_factors = 500 * (1 - n_missing / 300) / totals
    features, missing_pattern = matrix.take_rows(slice(0, 50)).encode_features(encoding)
    expected_features = np.log1p(counts * depth_factors[:, None])
    assert_allclose(features.to_scipy().toarray(), expected_features, rtol=1e-6)
    assert_array_equal(missing_pattern.to_scipy().toarray(), missing_mask)

    groups = rng.integers(-1, 3, 50)
    group_sums = matrix.sum_groups(Encoding.make_identity(300), groups, 3, np.ones(50))
    membership = 1.0 * (np.arange(3)[:, None] == groups)
    expected_sums = [membership @ terms for terms in (counts, counts**2, counts > 0, missing_mask)]
    assert_allclose(group_sums, expected_sums)
