"""Tests of `diagnostics.compare_levels` and `selection.csv` against reference computations."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import samples
from crossed_factors import make_crossed_counts
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy.special import logsumexp
from scipy.stats import entropy
from sklearn.metrics import silhouette_score

import radixel
from radixel import DiscreteClustering, datasets, diagnostics
from radixel.describe import selection
from radixel.methods.adaptive.tuning import TUNING

COUNTS = make_crossed_counts()
STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def compute_reference_log_likelihood(counts, labels):
    """Return the mean leave-one-out log-likelihood of a multinomial mixture, row by row."""
    means = counts.mean(axis=0)
    prior = TUNING.prior_strength * (means + 0.1 * means.mean())
    log_joint = np.empty((len(counts), labels.max() + 1))
    for i, k in np.ndindex(log_joint.shape):
        is_member = labels == k
        sums = counts[is_member].sum(axis=0) - is_member[i] * counts[i]
        profile = sums + (is_member.sum() + 1) * prior
        log_joint[i, k] = np.log(is_member.mean()) + counts[i] @ np.log(profile / profile.sum())
    return logsumexp(log_joint, axis=1).mean()


@pytest.mark.parametrize("rows", [slice(0, 240), slice(240, None)], ids=["training", "new"])
def test_criteria_match_reference_computations(rows):
    model = DiscreteClustering().fit(COUNTS[:240])
    values = COUNTS[rows]
    criteria = diagnostics.compare_levels(model, values)
    assert criteria["n_clusters"].to_list() == model.levels_
    assert criteria["kind"].to_list() == model.level_kinds_
    for record in criteria.iter_rows(named=True):
        level = model.cut(record["n_clusters"])
        labels = level.predict(values)
        expected = {
            "silhouette": silhouette_score(model.transform(values), labels),
            "entropy": entropy(level.predict_proba(values), base=level.n_clusters_, axis=1).mean(),
            "stability": level.stability_,
            "smallest_cluster": np.bincount(labels, minlength=level.n_clusters_).min(),
            "support": model.evidence_[level.n_clusters_],
        }
        assert {name: record[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_log_likelihood_matches_leave_one_out_reference_on_binary_data():
    values = samples.make_genotypes(samples.make_labels(90), 60, frequency_sd=0.3).clip(0, 1)
    model = DiscreteClustering().fit(values)
    counts = np.hstack([values, 1 - values])
    baseline = compute_reference_log_likelihood(counts, np.zeros(90, int))
    expected = [
        compute_reference_log_likelihood(counts, model.cut(k).labels_) - baseline
        for k in model.levels_
    ]
    criteria = diagnostics.compare_levels(model, values)
    assert_allclose(criteria["log_likelihood"], expected, atol=1e-3)


def test_criteria_favor_the_true_level_with_subsets_of_rows_and_features(monkeypatch):
    values = samples.make_genotypes(samples.make_labels(300), 400)
    model = DiscreteClustering().fit(values)
    monkeypatch.setattr(selection, "_MAX_SCORED_ROWS", 100)
    monkeypatch.setattr(selection, "_MIN_LIKELIHOOD_ROWS", 150)
    monkeypatch.setattr(selection, "_MAX_LIKELIHOOD_NONZEROS", 30_000)
    criteria = diagnostics.compare_levels(model, values)
    for name in ("log_likelihood", "silhouette"):
        assert model.levels_[criteria[name].arg_max()] == 3


def test_criteria_are_the_same_in_every_container(to_container):
    values = samples.make_counts(samples.make_labels(90))
    model = DiscreteClustering().fit(values[:60])
    expected = diagnostics.compare_levels(model, values)
    assert_frame_equal(
        diagnostics.compare_levels(model, to_container(values)), expected, abs_tol=1e-3
    )


def test_one_cluster_has_zero_log_likelihood_and_null_criteria():
    criteria = diagnostics.compare_levels(DiscreteClustering(1).fit(COUNTS), COUNTS)
    assert criteria.row(0)[:4] == (1, 0, None, None)


@pytest.mark.parametrize("options", ["", "--clusterer kmeans -k 3", "--method positional"])
def test_selection_csv_matches_compare_levels_of_the_saved_model(run_cli, options):
    COUNTS.to_csv("t.csv", index=False)
    run_cli("cluster", "t.csv", "-o", "out", *options.split())
    expected = diagnostics.compare_levels(radixel.load("out/model.radixel"), COUNTS)
    header = "n_clusters,log_likelihood,silhouette,entropy,stability,smallest_cluster,kind,support"
    assert Path("out/selection.csv").read_text().splitlines()[0] == header
    criteria = pl.read_csv("out/selection.csv", schema=expected.schema)
    assert criteria["stability"].null_count() == 0
    assert criteria["entropy"].null_count() == ("kmeans" in options)
    if options:  # only the command has the stability of k-means and mixtures
        criteria = criteria.with_columns(stability=pl.lit(None, pl.Float64))
    assert_frame_equal(criteria, expected)


def test_criteria_use_the_batch_labels():
    values, _, batch = datasets.batched(300, 400)
    model = DiscreteClustering().fit(values, batch=batch)
    criteria = diagnostics.compare_levels(model, values, batch=batch)
    record = criteria.row(model.levels_.index(model.n_clusters_), named=True)
    expected = silhouette_score(model.embedding_, model.labels_)
    assert record["silhouette"] == pytest.approx(expected, abs=1e-4)
    assert record["log_likelihood"] > 0


@pytest.mark.parametrize(
    "name", ["format1/scaled-counts", "format1/thinned-columns", "format2/scaled-counts"]
)
@pytest.mark.parametrize("n_rows", [1, 75])
def test_compare_levels_accepts_old_models(name, n_rows):
    model = radixel.load(STORED_DIRECTORY / name / "model.radixel")
    values = pd.read_csv(STORED_DIRECTORY / name / "rows.csv")[model.feature_names_in_][:n_rows]
    criteria = diagnostics.compare_levels(model, values)
    assert criteria["n_clusters"].to_list() == model.levels_
    assert criteria["stability"].count() == criteria["log_likelihood"].null_count() == 0
