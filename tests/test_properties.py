"""Deterministic end-to-end property tests on randomly generated tables."""

import contextlib
import os
import sys
from unittest import mock

import numpy as np
import pandas as pd
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from radixel import DiscreteClustering, InputError, PositionalCompressor, cli, exact, load
from radixel.readers import formats

deterministic_settings = settings(derandomize=True, deadline=None, database=None, max_examples=40)


@st.composite
def tables(draw, missing_fractions=(0, 0.1), n_rows_range=(12, 150)):
    """Draw capped Poisson counts (n_rows, n_columns) from 1 to 4 clusters, with NaN for missing."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows = draw(st.integers(*n_rows_range))
    n_columns = draw(st.integers(2, 60))
    n_clusters = draw(st.integers(1, 4))
    means = rng.gamma(1, draw(st.sampled_from([0.3, 3, 1e6])), (n_clusters, n_columns))
    counts = rng.poisson(means[np.arange(n_rows) % n_clusters])
    counts = np.minimum(counts, draw(st.sampled_from([1, 4, 2**40])))
    counts[:3, :2] = [[0, 1], [1, 0], [1, 1]]  # enough distinct rows for any n_clusters below
    missing_mask = rng.random((n_rows, n_columns)) < draw(st.sampled_from(missing_fractions))
    return np.where(missing_mask, np.nan, counts)


ESTIMATOR_PARAMS = st.sampled_from(
    [
        {},
        {"n_clusters": 2},
        {"n_clusters": range(1, 4), "kind": "nominal"},
        {"n_clusters": 2, "clusterer": "kmeans"},
        {"method": "positional"},
    ]
)


@deterministic_settings
@given(tables(), ESTIMATOR_PARAMS)
def test_save_and_load_round_trip_is_bitwise_exact(tmp_path_factory, values, params):
    path = tmp_path_factory.getbasetemp() / "any.radixel"
    model = DiscreteClustering(**params).fit(values)
    model.save(path)
    loaded = load(path)
    rows = np.vstack([values, values[::-1, ::-1]])
    assert_array_equal(loaded.transform(rows), model.transform(rows))
    assert_array_equal(loaded.predict(rows), model.predict(rows))
    original_bytes = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == original_bytes


@settings(deterministic_settings, max_examples=8)
@given(tables(n_rows_range=(5000, 9000)), ESTIMATOR_PARAMS)
def test_fit_is_bitwise_independent_of_thread_count(values, params):
    if params.get("kind") == "nominal":  # imputing thousands of categories would take minutes
        values = values % 50
    models = []
    for thread_count in ("1", "5"):
        with (
            mock.patch.dict(os.environ, RADIXEL_NUM_THREADS=thread_count),
            mock.patch("radixel.matrix.threaded._MIN_CHUNK_SIZE", 1000),
        ):
            models.append(DiscreteClustering(**params).fit(values))
    assert_array_equal(models[0].embedding_, models[1].embedding_)
    assert_array_equal(models[0].labels_, models[1].labels_)


@deterministic_settings
@given(tables(), st.sampled_from([np.asfortranarray, sp.csr_array, sp.csc_array, pd.DataFrame]))
def test_fit_is_independent_of_container_and_row_order(values, to_format):
    order = np.random.default_rng(0).permutation(len(values))
    reference, permuted = (DiscreteClustering().fit(X) for X in (values, to_format(values[order])))
    assert_array_equal(permuted.embedding_, reference.embedding_[order])
    assert_array_equal(permuted.labels_, reference.labels_[order])
    expected, actual = map(PositionalCompressor().fit_transform, (values, to_format(values[order])))
    assert_allclose(actual, expected[order], rtol=1e-12)


@deterministic_settings
@given(tables(missing_fractions=[0]), st.sampled_from([np.asarray, sp.csr_array]))
def test_exact_code_round_trips(values, to_format):
    assert_array_equal(exact.decode(exact.encode(to_format(values))), values)


TABLE_TEXT = "id,q,r,box,n\n" + "".join(
    f"s{i},{'ab'[i % 2]},{i % 3},{'x' if i % 4 else ''},{i * i % 7}\n" for i in range(14)
)
LABELS_TEXT = "id\tsite\n" + "".join(f"s{i}\t{i % 2}\n" for i in range(14))
TEXT_FRAGMENTS = st.text(',;\t\n" #.-:*[0129aqN', max_size=4)
TEXT_EDITS = st.lists(
    st.tuples(st.integers(0, 200), st.integers(0, 12), TEXT_FRAGMENTS), max_size=3
)
COLUMN_PATTERNS = (
    st.sampled_from(["q", "r,n", "id,q", "id,q,n", "2-", "*", "3-2", "id"]) | TEXT_FRAGMENTS
)
CLI_OPTIONS = st.one_of(
    st.tuples(st.sampled_from(["--use", "--drop", "--id", "--long", "--missing"]), COLUMN_PATTERNS),
    st.tuples(st.just("--kind"), COLUMN_PATTERNS.map("{}=nominal".format) | st.just("binary")),
    st.tuples(st.sampled_from(["--labels", "--batch"]), st.sampled_from(["l.tsv", "l.tsv:2", "q"])),
    st.tuples(st.sampled_from(["-k", "-q", "--header-rows"]), st.sampled_from(["1", "2", "9"])),
    st.sampled_from([("--observations", "columns"), ("--blank", "zero"), ("--min-total", "4")]),
    st.just(("--method", "positional")),
)


def apply_edits(text, edits):
    """Apply each (start, length, replacement) edit to `text` in order."""
    for start, length, replacement in edits:
        text = text[:start] + replacement + text[start + length :]
    return text


@settings(deterministic_settings, max_examples=300)
@given(TEXT_EDITS, TEXT_EDITS, st.lists(CLI_OPTIONS, max_size=3))
def test_cli_succeeds_or_reports_input_error_on_fuzzed_input(
    tmp_path_factory, table_edits, label_edits, options
):
    wrap_read_errors = formats.wrap_read_errors

    @contextlib.contextmanager
    def reraise_wrapped_errors(*arguments):
        """Re-raise the cause of a wrapped exception, so that only explicit InputErrors pass."""
        try:
            with wrap_read_errors(*arguments):
                yield
        except InputError as error:
            if error.__cause__ is not None:
                raise error.__cause__ from None
            raise

    def run_main(*arguments):
        """Run the command line and return the exit status."""
        with mock.patch.object(sys, "argv", ["radixel", *arguments]):
            try:
                cli.main()
            except SystemExit as system_exit:
                return system_exit.code or 0

    directory = tmp_path_factory.getbasetemp()
    (directory / "t.csv").write_text(apply_edits(TABLE_TEXT, table_edits))
    (directory / "l.tsv").write_text(apply_edits(LABELS_TEXT, label_edits))
    with (
        contextlib.chdir(directory),
        mock.patch("radixel.readers.formats.wrap_read_errors", reraise_wrapped_errors),
        mock.patch("radixel.readers.labels.wrap_read_errors", reraise_wrapped_errors),
    ):
        cluster_args = [token for option in options for token in option]
        exit_status = run_main("cluster", "t.csv", "-o", "out", *cluster_args)
        assert exit_status in (0, 2)
        if exit_status == 0:
            fit_only_flags = ("-k", "-q", "--labels", "--method")
            predict_args = [
                token for option in options if option[0] not in fit_only_flags for token in option
            ]
            command = "predict", "out/model.radixel", "t.csv", "-o", "predicted.csv"
            assert run_main(*command, *predict_args) == 0
            fitted, predicted = map(pd.read_csv, ("out/clusters.csv", "predicted.csv"))
            assert_array_equal(fitted.cluster, predicted.cluster)
