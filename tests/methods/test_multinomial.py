"""Tests of the multinomial mixture against a row-by-row leave-one-out computation."""

import numpy as np
import pytest
import samples
import scipy.sparse as sp
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from radixel.methods.adaptive.multinomial import MultinomialModel, compute_mixture_log_likelihood

LABELS = samples.make_labels(90)


def compute_reference_log_likelihoods(counts, labels, prior_strength):
    """Return (n_rows, n_clusters) log-likelihoods, refitting each cluster without each row."""
    means = counts.mean(axis=0)
    prior = prior_strength * (means + 0.1 * means.mean())
    log_likelihoods = np.empty((len(counts), labels.max() + 1))
    for row, cluster in np.ndindex(log_likelihoods.shape):
        is_member = labels == cluster
        n_pseudo_rows = counts[is_member].sum() / means.sum() + 1
        is_member[row] = False
        profile = counts[is_member].sum(axis=0) + n_pseudo_rows * prior
        log_likelihoods[row, cluster] = counts[row] @ np.log(profile / profile.sum())
    return log_likelihoods


def compute_actual_and_expected(counts, labels, prior_strength=0.25):
    """Return the model's and the reference's log-likelihoods, relative to one cluster."""
    model = MultinomialModel(sp.csr_array(counts.astype(np.float32)), prior_strength)
    expected = compute_reference_log_likelihoods(counts, labels, prior_strength)
    expected -= compute_reference_log_likelihoods(counts, np.zeros_like(labels), prior_strength)
    return model.compute_log_likelihoods(labels), expected


@pytest.mark.parametrize("prior_strength", [0.02, 0.25])
@pytest.mark.parametrize(
    "labels",
    [LABELS, np.zeros(90, int), np.r_[LABELS[:-1], 3]],
    ids=["true", "one-cluster", "singleton"],
)
def test_log_likelihoods_equal_leave_one_out_on_binary_data(labels, prior_strength):
    counts = samples.make_counts(LABELS, 60, depth=30).clip(0, 1)
    counts[5], counts[:, 9] = 0, 0
    assert_allclose(*compute_actual_and_expected(counts, labels, prior_strength), atol=1e-3)


def test_log_likelihoods_equal_leave_one_out_for_counts_in_columns_of_one_row():
    counts = np.hstack([samples.make_counts(LABELS, 60, depth=30).clip(0, 1), 7 * np.eye(90)])
    assert_allclose(*compute_actual_and_expected(counts, LABELS), atol=1e-3)


def test_log_likelihoods_approximate_leave_one_out_on_counts():
    counts = np.log1p(samples.make_counts(LABELS, 60, depth=100))
    actual, expected = compute_actual_and_expected(counts, LABELS)
    assert np.abs(actual - expected).mean() < 0.05 * expected.std()
    assert (actual.argmax(axis=1) == expected.argmax(axis=1)).mean() > 0.97


def test_random_labels_do_not_improve_on_one_cluster():
    counts = default_rng(0).poisson(0.3, (90, 400))
    log_likelihoods, _ = compute_actual_and_expected(counts, LABELS)
    assert log_likelihoods[np.arange(90), LABELS].mean() < 0


def test_mixture_log_likelihood_matches_logsumexp_with_an_empty_cluster():
    log_likelihoods = default_rng(0).normal(0, 200, (90, 4))
    fractions = np.bincount(LABELS) / 90
    expected = logsumexp(log_likelihoods[:, :3], b=fractions, axis=1).mean()
    assert compute_mixture_log_likelihood(log_likelihoods, LABELS) == pytest.approx(expected, 1e-5)
