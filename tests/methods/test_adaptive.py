import numpy as np
import pandas as pd
import pytest
import samples
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from radixel import AdaptiveCompressor, DiscreteClustering, datasets

LABELS = samples.make_labels(400, 4)


def make_mixed_frame(labels):
    """Return ten nominal columns and an uninformative age column, with 3% of cells missing."""
    responses = np.array(list("abcd"))[samples.make_survey_responses(labels, 10)]
    frame = pd.DataFrame(responses).add_prefix("q")
    frame["age"] = default_rng(0).integers(18, 90, len(labels))
    return frame.mask(default_rng(1).random(frame.shape) < 0.03)


@pytest.mark.parametrize(
    ("values", "expected_kind"),
    [
        (samples.make_counts(LABELS), "counts"),
        (samples.make_counts(LABELS, 600, depth=120, fold_change=12) > 0, "binary"),
        (samples.make_genotypes(LABELS, 400) > 1, "binary"),
        (samples.make_genotypes(LABELS), "ordinal"),
        (
            1 + samples.make_genotypes(LABELS, 80) + samples.make_genotypes(LABELS, 80, seed=1),
            "ordinal",
        ),
        (np.array(list("wxyz"))[samples.make_survey_responses(LABELS)], "nominal"),
        (make_mixed_frame(LABELS), "mixed"),
    ],
)
def test_fit_infers_kind_and_recovers_clusters(values, expected_kind):
    model = DiscreteClustering().fit(values)
    assert (model.kind_, model.n_clusters_) == (expected_kind, 4)
    assert adjusted_rand_score(LABELS, model.labels_) > 0.93
    assert_array_equal(model.predict(values), model.labels_)
    assert_array_equal(model.predict_proba(values).argmax(axis=1), model.labels_)
    assert_array_equal(model.transform(values), model.embedding_)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "make_values", [samples.make_counts, samples.make_genotypes, samples.make_survey_responses]
)
def test_fit_finds_one_cluster_in_homogeneous_data(make_values, seed):
    kind = "nominal" if make_values is samples.make_survey_responses else "auto"
    values = make_values(np.zeros(300, int), seed=seed)
    assert DiscreteClustering(kind=kind).fit(values).n_clusters_ == 1


def test_embedding_of_noise_is_unaffected_by_requested_clusters():
    values = samples.make_genotypes(np.zeros(80, int), 3000)
    assert_array_equal(
        DiscreteClustering(3).fit(values).embedding_, AdaptiveCompressor(2).fit_transform(values)
    )


@pytest.mark.parametrize(
    "labels",
    [np.arange(1800) % 45, np.repeat([0, 1, 2], [3000, 2000, 40]), np.arange(20) % 2],
    ids=["many-clusters", "rare-cluster", "few-rows"],
)
def test_fit_selects_the_true_number_of_clusters(labels):
    values = samples.make_counts(labels, 400, depth=1500)
    assert adjusted_rand_score(labels, DiscreteClustering().fit_predict(values)) == 1


@pytest.mark.parametrize("make_dataset", [datasets.independent_counts, datasets.correlated_counts])
def test_fit_recovers_clusters_that_differ_only_in_row_total(make_dataset):
    values, labels = make_dataset(400)
    model = DiscreteClustering().fit(values[:200])
    assert adjusted_rand_score(labels[200:], model.predict(values[200:])) > 0.97


def test_blockwise_missingness_neither_forms_a_cluster_nor_shrinks_coordinates():
    complete_values = samples.make_genotypes(LABELS, 1000).astype(float)
    values = complete_values.copy()
    values[::2, :400] = np.nan
    model = DiscreteClustering().fit(values)
    assert adjusted_rand_score(LABELS, model.labels_) == 1
    expected_std = model.transform(complete_values[::2])[:, 0].std()
    assert model.embedding_[::2, 0].std() == pytest.approx(expected_std, rel=0.1)


def test_mostly_missing_rows_do_not_form_a_cluster():
    values = samples.make_survey_responses(LABELS).astype(float)
    values[::4, 1:] = np.nan
    assert DiscreteClustering(kind="nominal").fit(values).n_clusters_ == 4


@pytest.mark.parametrize(
    ("n_train", "n_columns", "frequency_sd"), [(1500, 100, 0.05), (200, 3000, 0.028)]
)
def test_probabilities_and_embedding_scale_generalize_to_new_rows(n_train, n_columns, frequency_sd):
    labels = np.arange(n_train + 2000) % 3
    values = samples.make_genotypes(labels, n_columns, frequency_sd=frequency_sd)
    model = DiscreteClustering(3).fit(values[:n_train])
    new_rows = values[n_train:]
    probabilities = model.predict_proba(new_rows)
    accuracy = samples.compute_clustering_accuracy(labels[n_train:], probabilities.argmax(axis=1))
    assert 0.6 < accuracy < 0.97
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)
    assert model.embedding_.std() == pytest.approx(model.transform(new_rows).std(), rel=0.15)


@pytest.mark.parametrize("make_values", [samples.make_counts, samples.make_genotypes])
def test_prediction_of_a_row_is_independent_of_other_rows(make_values):
    values = make_values(LABELS).astype(float)
    values[3::7, :5] = np.nan
    model = DiscreteClustering(4).fit(values[::2])
    new_rows = values[1::2]
    for method in (model.transform, model.predict_proba):
        single_row_outputs = np.vstack([method(row[None]) for row in new_rows[:20]])
        assert_array_equal(method(new_rows)[:20], single_row_outputs)


def test_sample_of_a_large_table_is_independent_of_row_order_and_container():
    labels = np.arange(24_000) % 3
    values = samples.make_counts(labels, 40, depth=40)
    values[:3000] = values[0]
    model = DiscreteClustering(3).fit(values)
    assert model.model_.fit_statistics.n_sample < len(labels)
    order = default_rng(0).permutation(len(labels))
    permuted_model = DiscreteClustering(3).fit(sp.csr_array(values[order]))
    assert_array_equal(permuted_model.embedding_, model.embedding_[order])


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, max_side=24),
        elements=st.sampled_from([0, 0, 1, 2, 7, 10**9, np.nan]),
    ),
    st.sampled_from(["auto", "counts", "ordinal", "nominal"]),
    st.sampled_from(["auto", 2, 3, range(1, 5)]),
)
def test_fit_of_any_small_table_is_independent_of_row_order_and_container(values, kind, k):
    if isinstance(k, int) and len(np.unique(np.nan_to_num(values, nan=-1), axis=0)) < k:
        return
    model = DiscreteClustering(k, kind=kind).fit(values)
    assert np.isfinite(model.embedding_).all()
    assert set(model.labels_) == set(range(k if isinstance(k, int) else model.n_clusters_))
    assert_allclose(model.predict_proba(values + 1).sum(axis=1), 1)
    reversed_model = DiscreteClustering(k, kind=kind).fit(sp.csr_array(values[::-1]))
    assert_array_equal(reversed_model.labels_[::-1], model.labels_)


def test_fit_recovers_weak_clusters_despite_varying_depth():
    labels = np.arange(300) % 3
    values = samples.make_counts(labels, 2000, fold_change=1.5, depth=1100)
    predicted_labels = DiscreteClustering(3).fit_predict(values)
    assert samples.compute_clustering_accuracy(labels, predicted_labels) > 0.85


@pytest.mark.parametrize("n_columns", [1, 2, 4])
@pytest.mark.parametrize("k", [2, "auto"])
def test_fit_recovers_clusters_from_few_count_columns(n_columns, k):
    labels = samples.make_labels(120, 2)
    values = default_rng(0).poisson(np.where(labels, 5, 200)[:, None], (120, n_columns))
    assert_array_equal(DiscreteClustering(k).fit_predict(values), labels)


@pytest.mark.parametrize(("n_columns", "repeats"), [(30, 5), (1000, np.arange(100) // 90 + 1)])
def test_duplicate_rows_do_not_form_clusters(n_columns, repeats):
    values = np.repeat(default_rng(0).poisson(3, (100, n_columns)), repeats, axis=0)
    assert DiscreteClustering().fit(values).n_clusters_ == 1


@pytest.mark.parametrize("seed", range(3))
def test_fit_recovers_nested_clusters(seed):
    rng = default_rng(seed)
    labels = np.arange(720) % 12
    logits = rng.normal(size=(3, 300))[np.arange(12) % 3] + rng.normal(0, 0.45, (12, 300))
    values = rng.binomial(2, 1 / (1 + np.exp(-logits[labels])))
    assert adjusted_rand_score(labels, DiscreteClustering().fit_predict(values)) > 0.95
    assert DiscreteClustering(range(2, 7)).fit(values).n_clusters_ == 3


def test_fit_does_not_oversegment_a_cline():
    logits = (default_rng(0).random((600, 1)) - 0.5) * default_rng(1).normal(0, 1.5, 1000)
    values = default_rng(2).binomial(2, 1 / (1 + np.exp(-logits)))
    assert DiscreteClustering().fit(values).n_clusters_ <= 3


def test_fit_recovers_a_cluster_defined_by_low_abundance_columns():
    rng = default_rng(0)
    labels = (np.arange(300) % 4 == 0).astype(int)
    means = np.full((300, 100), 0.02)
    means[:, :6] = 300 * rng.gamma(0.3, 1, (300, 6))
    means[:, 6] = 1500
    means[labels == 1, -20:] = 2 / 3
    model = DiscreteClustering().fit(rng.poisson(means))
    assert adjusted_rand_score(labels, model.labels_) > 0.9
    assert model.model_.fit_statistics.n_signal_axes > 0


@pytest.mark.parametrize("k", [2, "auto"])
def test_fit_recovers_clusters_that_differ_in_profile_and_depth(k):
    labels = np.arange(600) % 2
    values = samples.make_counts(labels, 100, fold_change=2, depth=500)
    values = default_rng(0).binomial(values, np.where(labels, 1, 0.25)[:, None])
    assert adjusted_rand_score(labels, DiscreteClustering(k).fit_predict(values)) > 0.95


@pytest.mark.parametrize("k", ["auto", 5])
def test_fit_recovers_a_cluster_too_rare_for_the_initial_sample(k, monkeypatch):
    monkeypatch.setattr("radixel.methods.adaptive.sample.MAX_SAMPLE_ROWS", 1500)
    labels = np.r_[np.arange(20_000) % 4, [4] * 40]
    values = samples.make_genotypes(labels, 600).astype(np.int8)
    model = DiscreteClustering(k).fit(values)
    assert_array_equal(model.labels_ == 4, labels == 4)
    order = default_rng(0).permutation(len(labels))
    assert_array_equal(DiscreteClustering(k).fit(values[order]).embedding_, model.embedding_[order])
    # Without the rare cluster, the sample is drawn only once.
    assert DiscreteClustering().fit(values[:-40]).model_.fit_statistics.n_sample == 1500


def test_lowest_depth_rows_of_a_large_table_do_not_form_a_rare_cluster():
    values = samples.make_counts(np.zeros(40_000, int), 1500, depth=3000).astype(np.int32)
    assert DiscreteClustering().fit(values).n_clusters_ == 1


@pytest.mark.parametrize("n_columns", [6, 12])
def test_fit_finds_one_cluster_in_few_homogeneous_count_columns(n_columns):
    values = samples.make_counts(np.zeros(20_000, int), n_columns, seed=2, depth=3000)
    assert DiscreteClustering().fit(values).n_clusters_ == 1
