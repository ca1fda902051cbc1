"""Tests of the result files for levels that do not nest, with pandas as the reference."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
import scipy.sparse as sp
from crossed_factors import is_nested, make_crossed_counts
from numpy.testing import assert_allclose

from radixel import DiscreteClustering, diagnostics
from radixel.describe import levels, profiles
from radixel.describe.analysis import analyze_table
from radixel.matrix import chunked_array
from radixel.matrix.base import InMemoryMatrix
from radixel.methods.adaptive import sample
from radixel.pipeline.options import FitOptions, RowFilter
from radixel.table.table import Table

COUNTS = make_crossed_counts()
FRACTIONS = COUNTS.div(COUNTS.sum(axis=1), axis=0)
WEIGHTS = np.random.default_rng(0).lognormal(0, 0.4, len(COUNTS))
WEIGHTS /= WEIGHTS.mean()  # as the fit normalises them


def read_report_data():
    html = Path("out/report.html").read_text()
    return json.loads(re.search(r'id="report-data"[^>]*>(.*?)</script>', html, re.DOTALL)[1])


def use_sample_of_200_rows(monkeypatch):
    monkeypatch.setattr(levels, "_MAX_SMALL_TABLE_CELLS", 0)
    monkeypatch.setattr(sample, "_choose_sample_size", lambda *_: 200)


def test_summary_report_and_splits_match_pandas_at_every_level(run_cli):
    COUNTS.assign(w=WEIGHTS).to_csv("t.csv", index=False)
    run_cli("cluster", "t.csv", "--weights", "w", "-o", "out")
    level_labels = pd.read_csv("out/levels.csv", index_col="id").reset_index(drop=True)
    assert not is_nested(level_labels)
    report_data = read_report_data()
    leaves, previous_labels = level_labels.iloc[:, -1], None
    weighted_fractions = FRACTIONS.mul(WEIGHTS, axis=0)
    for record, level_data, (_, labels) in zip(
        report_data["summary"]["levels"], report_data["levels"], level_labels.items(), strict=True
    ):
        assert record["sizes"] == np.bincount(labels).tolist()
        assert_allclose(record["shares"], np.bincount(labels, WEIGHTS) / WEIGHTS.sum(), atol=1e-4)
        if previous_labels is not None:
            assert record["parents"] == pd.crosstab(labels, previous_labels).idxmax(axis=1).tolist()
        previous_labels = labels
        assert level_data["leafParents"] == pd.crosstab(leaves, labels).idxmax(axis=1).tolist()
        sums = weighted_fractions.groupby(labels).sum()
        taxon_sums = np.array(level_data["taxonSums"])[:, :-1]
        assert_allclose(taxon_sums, sums[report_data["taxonNames"][:-1]], atol=1e-3)
        name, description = level_data["markers"][0][0]
        assert description.startswith(f"{100 * sums[name][0] / WEIGHTS[labels == 0].sum():.3g}%")
    splits = pd.read_csv("out/splits.csv", dtype={"higher_in": str})
    assert splits.split.nunique() == leaves.nunique() - 1
    for marker in splits.iloc[::20].itertuples():
        row_mask = leaves.isin([*map(int, marker.higher_in.split())])
        expected = np.average(FRACTIONS[marker.variable][row_mask], weights=WEIGHTS[row_mask])
        assert marker.mean == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("is_large", [False, True])
def test_report_counts_categories_at_every_level(run_cli, monkeypatch, is_large):
    if is_large:
        use_sample_of_200_rows(monkeypatch)
    frame = pd.DataFrame(1 + samples.make_survey_responses(np.arange(360) % 3)).add_prefix("q")
    frame = frame.assign(word=np.array(list("abcd"))[frame.q0 - 1], town=np.arange(360) % 5)
    frame.to_csv("t.csv", index=False)
    run_cli("cluster", "t.csv", "--use", "q*", "--use", "word", "-o", "out")
    report_data = read_report_data()
    names = [breakdown["name"] for breakdown in report_data["breakdowns"]]
    level_labels = pd.read_csv("out/levels.csv", index_col="id").to_numpy().T
    for level_data, labels in zip(report_data["levels"], level_labels, strict=True):
        uses_sample = is_large and labels.max() + 1 != report_data["summary"]["n_clusters"]
        assert level_data["sampleRowCount"] == (200 if uses_sample else None)
        for name in ("town", "word", "q3"):
            counts = np.array(level_data["breakdownCounts"][names.index(name)])[:, :-1]
            expected = pd.crosstab(labels, frame[name]).to_numpy()
            if uses_sample and name != "town":
                assert counts.sum() == 200
                assert (counts <= expected).all()
            else:
                assert counts.tolist() == expected.tolist()


@pytest.mark.parametrize("columns", ["all", "thinned", "pooled", "limited"])
def test_other_levels_of_a_large_table_use_the_training_sample(monkeypatch, columns):
    use_sample_of_200_rows(monkeypatch)
    values = COUNTS.to_numpy()
    if columns == "thinned":
        monkeypatch.setattr(sample, "_MAX_WIDE_SAMPLE_CELLS", 8000)
    elif columns == "pooled":
        monkeypatch.setattr(sample, "_POOLING_MIN_COLUMNS", 100)
        values = np.hstack([np.zeros((360, 5000), int), values])
    if columns in ("thinned", "limited"):
        monkeypatch.setattr(profiles, "_MAX_CLUSTER_SUMS", 800)
    analysis = analyze_table(Table(sp.csr_array(values)), FitOptions(2), RowFilter(), {})
    fractions = pd.DataFrame(values / values.sum(axis=1, keepdims=True))
    level_labels = analysis.fit.prediction.level_labels
    for level_index, n_clusters in enumerate(analysis.fit.model.hierarchy.cluster_counts):
        rows = np.arange(360) if n_clusters == 2 else analysis.fit.sample.row_indices
        level_profiles = analysis.level_profiles.compute_profiles(level_index)
        column_indices = [int(name) - 1 for name in level_profiles.variable_names]
        assert (len(column_indices) < 80) == (n_clusters != 2 and columns in ("thinned", "limited"))
        expected = fractions.iloc[rows, column_indices].groupby(level_labels[rows, level_index])
        assert_allclose(level_profiles.contrasts.means[:-1], expected.mean(), rtol=1e-5)


def test_other_levels_of_a_small_file_use_an_in_memory_copy(monkeypatch, tmp_path):
    np.save(tmp_path / "t.npy", COUNTS.to_numpy())
    monkeypatch.setattr(chunked_array, "CHUNK_BYTES", 8000)
    table = Table(np.load(tmp_path / "t.npy", mmap_mode="r"))
    analysis = analyze_table(table, FitOptions(), RowFilter(), {})
    assert isinstance(analysis.level_profiles.source.matrix, InMemoryMatrix)


def test_split_markers_do_not_depend_on_the_selected_level():
    model = DiscreteClustering().fit(COUNTS)
    expected = diagnostics.split_markers(model.cut(model.levels_[-1]), COUNTS)
    assert diagnostics.split_markers(model.cut(2), COUNTS).equals(expected)
