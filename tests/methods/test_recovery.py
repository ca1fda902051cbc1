"""Recovery of simulated groups in tables that radixel 0.2 clustered incorrectly."""

import numpy as np
import pytest
import samples
from numpy.random import default_rng
from sklearn.metrics import adjusted_rand_score

from radixel import DiscreteClustering


@pytest.mark.parametrize("seed", range(2))
def test_shallow_rows_join_their_own_group_among_many_separated_groups(seed):
    rng = default_rng(seed)
    labels = np.arange(1500) % 30
    values = samples.make_counts(labels, 400, seed, depth=1500)
    is_shallow = rng.random(1500) < 0.1
    values[is_shallow] = rng.binomial(values[is_shallow], 0.15)
    model = DiscreteClustering().fit(values)
    assert model.n_clusters_ == 30
    assert adjusted_rand_score(labels, model.labels_) > 0.99
    assert adjusted_rand_score(labels[is_shallow], model.labels_[is_shallow]) > 0.97


@pytest.mark.parametrize("seed", range(2))
def test_fit_finds_overlapping_survey_segments(seed):
    rng = default_rng(seed)
    labels = np.arange(2000) % 8
    probabilities = 1 / (1 + np.exp(-rng.normal(0, 0.55, (8, 24))))
    responses = rng.binomial(4, probabilities[labels])
    log_likelihoods = responses @ np.log(probabilities.T)
    log_likelihoods += (4 - responses) @ np.log1p(-probabilities.T)
    bayes_ari = adjusted_rand_score(labels, log_likelihoods.argmax(axis=1))
    assert bayes_ari < 0.95  # the segments overlap
    model = DiscreteClustering().fit(1 + responses)
    assert model.n_clusters_ == 8
    assert adjusted_rand_score(labels, model.labels_) > bayes_ari - 0.05


def test_fit_finds_several_rare_groups_at_once(monkeypatch):
    monkeypatch.setattr("radixel.methods.adaptive.sample.MAX_SAMPLE_ROWS", 1500)
    labels = np.r_[np.arange(20_000) % 4, np.repeat(np.arange(4, 10), 40)]
    model = DiscreteClustering().fit(samples.make_genotypes(labels, 600).astype(np.int8))
    assert model.n_clusters_ == 10
    assert samples.compute_clustering_accuracy(labels, model.labels_) == 1


def draw_counts_at_two_depths(labels, seed):
    """Draw counts whose depth is three times as large in the second half of the rows."""
    rng = default_rng(seed)
    profiles = rng.lognormal(0, 1.2, 500) * rng.lognormal(0, 0.6, (labels.max() + 1, 500))
    profiles /= profiles.sum(axis=1, keepdims=True)
    depths = np.repeat([600, 1800], len(labels) // 2) * rng.lognormal(0, 0.1, len(labels))
    return rng.poisson(depths[:, None] * profiles[labels])


@pytest.mark.parametrize("seed", range(2))
def test_two_sequencing_depths_do_not_split_the_groups(seed):
    labels = np.arange(800) % 4
    model = DiscreteClustering().fit(draw_counts_at_two_depths(labels, seed))
    assert model.n_clusters_ == 4
    assert adjusted_rand_score(labels, model.labels_) > 0.99


def test_two_sequencing_depths_of_one_group_are_attributed_to_the_totals():
    model = DiscreteClustering().fit(draw_counts_at_two_depths(np.zeros(800, int), 0))
    assert "differ in their row totals" in model.reason_
    assert any("sequencing depth" in message for message in model.warnings_)


@pytest.mark.parametrize("n_values", [2, 5, 40])
@pytest.mark.parametrize("n_prototypes", [3, 10])
def test_each_noise_free_prototype_is_a_cluster(n_prototypes, n_values):
    labels = samples.make_labels(500, n_prototypes)
    prototypes = default_rng(0).integers(n_values, size=(n_prototypes, 30))
    assert adjusted_rand_score(labels, DiscreteClustering().fit_predict(prototypes[labels])) == 1


@pytest.mark.parametrize(("n_columns", "frequency_sd"), [(1500, 0.25), (600, 0.2)])
def test_sample_grows_to_resolve_many_small_populations(monkeypatch, n_columns, frequency_sd):
    monkeypatch.setattr("radixel.methods.adaptive.sample._choose_sample_size", lambda *_: 600)
    labels = np.arange(1600) % 80
    values = samples.make_genotypes(labels, n_columns, frequency_sd=frequency_sd).astype(np.int8)
    model = DiscreteClustering().fit(values)
    assert model.model_.fit_statistics.n_sample > 600
    assert adjusted_rand_score(labels, model.labels_) == 1


def test_fit_recovers_groups_from_deep_counts_that_are_mostly_capped():
    rng = default_rng(0)
    labels = np.arange(600) % 3
    profiles = rng.lognormal(0, 1, 500) * rng.choice([1, 4], (3, 500), p=[0.9, 0.1])
    depths = rng.lognormal(np.log(300), 0.5, (600, 1))
    values = np.minimum(rng.poisson(depths * profiles[labels] * rng.gamma(5, 0.2, (600, 500))), 255)
    assert np.mean(values == 255) > 0.5
    model = DiscreteClustering().fit(values)
    assert (model.kind_, model.n_clusters_) == ("counts", 3)
    assert adjusted_rand_score(labels, model.labels_) > 0.95


@pytest.mark.parametrize("seed", range(10))
def test_fit_separates_two_distant_groups_of_eight_rows(seed):
    labels = np.arange(16) % 2
    values = samples.make_counts(labels, 200, seed=seed, depth=20_000)
    assert adjusted_rand_score(labels, DiscreteClustering().fit_predict(values)) == 1
