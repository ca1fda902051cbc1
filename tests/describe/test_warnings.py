import json
import warnings
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import samples
from sklearn.metrics import adjusted_rand_score

import radixel
from radixel import DiscreteClustering, RadixelWarning

LABELS = samples.make_labels(240, 3)


def test_estimator_cli_and_anndata_emit_the_same_warnings(run_cli):
    values = samples.make_genotypes(np.zeros(150, int))
    np.save("noise.npy", values)
    with pytest.warns(RadixelWarning) as records:
        model = DiscreteClustering(3).fit(values)
    assert [str(record.message) for record in records] == model.warnings_
    assert {record.filename for record in records} == {__file__}
    run_cli("cluster", "noise.npy", "-k", "3", "-o", "out")
    assert json.loads(Path("out/summary.json").read_text())["warnings"] == model.warnings_
    with pytest.warns(RadixelWarning) as records:
        radixel.anndata.cluster(anndata.AnnData(values), n_clusters=3)
    assert [str(record.message) for record in records] == model.warnings_


def test_fit_does_not_warn_about_true_clusters_that_also_differ_in_depth():
    values = samples.make_counts(LABELS, depth=300 * 4.0 ** LABELS[:, None])
    with warnings.catch_warnings(action="error", category=RadixelWarning):
        model = DiscreteClustering().fit(values)
    assert (model.n_clusters_, model.warnings_) == (3, [])
    assert model.stability_ > 0.95


@pytest.mark.parametrize(("frequency_sd", "k"), [(0.15, 3), (0.04, 3), (0.15, 7), (0, 4)])
def test_stability_approximates_mean_ari_of_subsample_refits(frequency_sd, k):
    values = samples.make_genotypes(LABELS, frequency_sd=frequency_sd)
    model = DiscreteClustering(k).fit(values)
    subsamples = (np.random.default_rng(seed).permutation(240)[:192] for seed in range(8))
    refit_aris = [
        adjusted_rand_score(model.labels_[rows], DiscreteClustering(k).fit_predict(values[rows]))
        for rows in subsamples
    ]
    assert model.stability_ == pytest.approx(np.mean(refit_aris), abs=0.2)


@pytest.mark.parametrize("frequency_sd", [0, 0.03, 0.04, 0.06])
def test_predict_proba_is_calibrated_near_the_noise_edge(frequency_sd):
    labels = np.arange(2400) % 2
    calibration_errors = []
    for seed in range(4):
        values = samples.make_genotypes(labels, n_columns=400, seed=seed, frequency_sd=frequency_sd)
        probabilities = DiscreteClustering(2).fit(values[:400]).predict_proba(values[400:])
        accuracy = samples.compute_clustering_accuracy(labels[400:], probabilities.argmax(axis=1))
        calibration_errors.append(probabilities.max(axis=1).mean() - accuracy)
    assert abs(np.mean(calibration_errors)) < 0.05


def test_kinship_warning_names_only_the_family_cluster():
    rng = np.random.default_rng(0)
    founders = samples.make_genotypes(np.repeat([0, 1], 100), n_columns=3000, frequency_sd=0.08)
    children = sum(rng.binomial(1, founders[parent] / 2, (15, 3000)) for parent in (0, 1))
    model = DiscreteClustering(3).fit(np.vstack([founders[2:], children]))
    (kinship_warning,) = (message for message in model.warnings_ if "relatives" in message)
    assert kinship_warning.endswith(": cluster 2.")


def test_region_warning_names_the_separating_genomic_region():
    rng = np.random.default_rng(0)
    loci = [f"{1 + j // 200}:{j % 200}000000" for j in range(1000)]
    values = samples.make_genotypes(np.zeros(300, int), n_columns=1000)
    loci[400:480] = [f"3:{25_000_000 + 10_000 * j}" for j in range(80)]
    values[:, 400:480] = rng.binomial(2, 0.5, (300, 1))
    messages = DiscreteClustering().fit(pd.DataFrame(values, columns=loci)).warnings_
    assert any("3:25000000-25790000" in message for message in messages)
    populations = pd.DataFrame(samples.make_genotypes(LABELS, n_columns=1000), columns=loci)
    assert DiscreteClustering().fit(populations).warnings_ == []


def test_mostly_missing_rows_are_excluded_unless_max_missing_is_set(run_cli):
    responses = np.array(list("abcd"))[samples.make_survey_responses(LABELS)]
    frame = pd.DataFrame(responses).add_prefix("q")
    frame.iloc[::6, 2:] = None
    frame.to_csv("survey.csv", index=False)
    run_cli("cluster", "survey.csv", "-o", "out")
    rows = pd.read_csv("out/clusters.csv")
    assert rows.index[rows.cluster < 0].tolist() == list(range(0, 240, 6))
    assert set(rows.reason[::6]) == {"too few answers to place"}
    stdout = run_cli("cluster", "survey.csv", "-o", "out", "--max-missing", "1")
    assert "observed values: 40." in stdout  # the warning counts the mostly missing rows
    assert pd.read_csv("out/clusters.csv").cluster.min() == 0
