import pickle

import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import radixel
from radixel import DiscreteClustering, InputError, RadixelWarning
from radixel.matrix.records import Encoding
from radixel.matrix.wrap import as_matrix
from radixel.methods.adaptive.profiles import MultinomialFit

LABELS = np.arange(1600) % 4
# Cluster 3 is never fitted, so its rows are outliers. The other rows are split in half.
OUTLIER_MASK = LABELS == 3
TRAINING_MASK = ~OUTLIER_MASK & (np.arange(1600) < 800)
HELD_OUT_MASK = ~OUTLIER_MASK & (np.arange(1600) >= 800)
TABLE_FACTORIES = {
    "counts": lambda: samples.make_counts(LABELS, n_columns=200, fold_change=3),
    "binary": lambda: (samples.make_counts(LABELS, n_columns=600, depth=100) > 0).astype(int),
    "ordinal": lambda: samples.make_genotypes(LABELS, n_columns=400),
    "nominal": lambda: samples.make_survey_responses(LABELS, n_columns=30),
}


@pytest.fixture(scope="module", params=TABLE_FACTORIES)
def model_and_values(request):
    values = TABLE_FACTORIES[request.param]()
    return DiscreteClustering(kind=request.param).fit(values[TRAINING_MASK]), values


def test_typicality_is_uniform_for_held_out_rows_and_low_for_outliers(model_and_values):
    model, values = model_and_values
    inlier_scores = model.typicality(values[HELD_OUT_MASK])
    outlier_scores = model.typicality(values[OUTLIER_MASK])
    assert_allclose(np.quantile(inlier_scores, (0.1, 0.5, 0.9)), (0.1, 0.5, 0.9), atol=0.12)
    assert (inlier_scores < 0.01).mean() <= 0.025
    assert roc_auc_score(np.arange(1000) < 600, np.r_[inlier_scores, outlier_scores]) > 0.98


@pytest.mark.parametrize("retained_fraction", [0.5, 0.1])
def test_typicality_does_not_flag_incomplete_or_low_depth_rows(model_and_values, retained_fraction):
    model, values = model_and_values
    rng = np.random.default_rng(0)
    rows = values[HELD_OUT_MASK]
    incomplete_rows = np.where(rng.random(rows.shape) < retained_fraction, rows, np.nan)
    assert (model.typicality(incomplete_rows) < 0.01).mean() <= 0.025
    if model.kind_ == "counts":
        thinned_rows = rng.binomial(rows, retained_fraction)
        assert (model.typicality(thinned_rows) < 0.01).mean() <= 0.025


def test_outliers_get_the_nearest_cluster_with_low_probability(model_and_values):
    model, values = model_and_values
    with pytest.warns(RadixelWarning, match="shifted"):
        probabilities = model.predict_proba(values[OUTLIER_MASK])
    assert_array_equal(probabilities.argmax(axis=1), model.predict(values[OUTLIER_MASK]))
    assert_allclose(probabilities.sum(axis=1), 1)
    assert np.median(probabilities.max(axis=1)) < 0.8


def test_typicality_is_independent_of_other_rows_level_and_serialization(
    model_and_values, tmp_path
):
    model, values = model_and_values
    rows = values[760:840]  # both training rows and new rows
    model.save(tmp_path / "model")
    copies = radixel.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    for equivalent_model in (*copies, model.cut(model.levels_[-1])):
        assert_array_equal(equivalent_model.typicality(rows), model.typicality(rows))
    single_row_scores = [model.typicality(row[None])[0] for row in rows]
    assert_allclose(single_row_scores, model.typicality(rows), rtol=1e-6)


def test_typicality_and_proportions_are_independent_of_container(to_container):
    values = samples.make_counts(LABELS[:300])
    model = DiscreteClustering(3).fit(values[:200])
    for method, tolerance in ((model.typicality, 0.011), (model.proportions, 1e-4)):
        actual = method(to_container(values))
        actual = actual.compute() if hasattr(actual, "compute") else actual
        assert_allclose(samples.to_numpy(actual), method(values), atol=tolerance)


def test_leave_one_out_divergences_match_profiles_refitted_without_the_row():
    labels = LABELS[:40]
    values = samples.make_counts(labels, n_columns=30)
    matrix = as_matrix(values)
    fit = MultinomialFit(matrix, Encoding.make_identity(30), labels, 30)
    divergences = fit.compute_leave_one_out_divergences(matrix, matrix.row_summary)
    fractions = values / values.sum(axis=1, keepdims=True)
    for i in range(40):
        row_mask = np.arange(40) != i
        profile = fractions[row_mask & (labels == labels[i])].sum(axis=0)
        profile += (fractions[row_mask].sum(axis=0) + 0.5 / 30) / 40
        cross_entropy = -fractions[i] @ np.log(profile / profile.sum())
        expected = cross_entropy - np.log((values[i] > 0).sum() + 0.5)
        assert divergences.values[i, labels[i]] == pytest.approx(expected, abs=0.005)


def test_predict_command_reports_outliers_and_distribution_shift(run_cli):
    values = samples.make_counts(LABELS, n_columns=200)
    subsets = {"training": TRAINING_MASK, "mixed": slice(800, 900), "outliers": OUTLIER_MASK}
    for name, subset in subsets.items():
        pd.DataFrame(values[subset]).add_prefix("v").to_csv(f"{name}.csv", index=False)
    run_cli("cluster", "training.csv", "-o", "out")
    assert pd.read_csv("out/clusters.csv").typicality.median() == pytest.approx(0.5, abs=0.02)
    stdout = run_cli("predict", "out/model.radixel", "mixed.csv", "-o", "new.csv")
    assert "Rows unlike any" in stdout
    rows = pd.read_csv("new.csv")
    is_outlier = OUTLIER_MASK[800:900]
    assert_array_equal(rows.reason == "unlike the fitted rows", is_outlier)
    assert rows.cluster.min() == 0
    assert rows.probability[is_outlier].max() < 0.7
    assert "shifted" in run_cli("predict", "out/model.radixel", "outliers.csv", "-o", "new.csv")


def test_typicality_and_proportions_require_the_adaptive_method():
    values = samples.make_counts(LABELS[:90])
    model = DiscreteClustering(2, method="positional").fit(values)
    for method in (model.typicality, model.proportions):
        with pytest.raises(InputError, match=r"method=.adaptive"):
            method(values)
