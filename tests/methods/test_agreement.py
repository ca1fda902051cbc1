import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

from radixel.methods.agreement import (
    build_contingency_table,
    compare_partitions,
    compute_adjusted_rand_index,
)
from radixel.methods.stability import Refit, measure_stability


def test_adjusted_rand_index_matches_scikit_learn():
    labels_a, labels_b = np.random.default_rng(0).integers(4, size=(2, 50))
    constant = np.zeros_like(labels_a)
    pairs = (labels_a, labels_b), (labels_a, labels_a), (constant, constant), (labels_a, constant)
    for pair in pairs:
        actual = compute_adjusted_rand_index(build_contingency_table(*pair))
        assert actual == pytest.approx(adjusted_rand_score(*pair))


def test_compare_partitions_matches_scikit_learn():
    rng = np.random.default_rng(0)
    first = np.array([*(rng.integers(k, size=60) for k in (1, 2, 7)), np.arange(60)])
    second = np.array([*first, first[2] // 2, 3 * rng.integers(30, size=60)])
    expected = [[adjusted_rand_score(a, b) for b in second] for a in first]
    assert_allclose(compare_partitions(first, second), expected, atol=1e-12)


def test_measure_stability_matches_mean_ari_and_best_jaccard_index():
    rng = np.random.default_rng(0)
    labels = np.arange(100) % 4
    refits = []
    for n_clusters in (3, 4, 6):
        rows = rng.permutation(100)[:80]
        random_labels = rng.integers(n_clusters, size=80)
        refits.append(Refit(rows, np.where(rng.random(80) < 0.3, random_labels, 3 - labels[rows])))

    def compute_best_jaccard(cluster, refit):
        members = set(refit.rows[labels[refit.rows] == cluster])
        others = (set(refit.rows[refit.labels == k]) for k in set(refit.labels))
        return max(len(members & other) / len(members | other) for other in others)

    stability = measure_stability(labels, 4, refits)
    aris = [adjusted_rand_score(labels[refit.rows], refit.labels) for refit in refits]
    assert stability.expected_ari == pytest.approx(np.mean(aris))
    expected = [np.mean([compute_best_jaccard(k, refit) for refit in refits]) for k in range(4)]
    assert_allclose(stability.cluster_jaccard, expected)


def test_measure_stability_scores_a_cluster_only_in_refits_that_have_its_rows():
    labels = np.repeat([0, 1, 2, 3], 5)
    refits = [Refit(np.arange(n_rows), labels[:n_rows]) for n_rows in (10, 15)]
    stability = measure_stability(labels, 4, refits)
    assert stability.expected_ari == 1
    assert_allclose(stability.cluster_jaccard, [1, 1, 1, np.nan])


def test_measure_stability_is_zero_below_chance_and_one_for_a_single_cluster():
    rows = np.arange(8)
    refits = [Refit(rows, rows // 4)]
    assert measure_stability(rows % 2, 2, refits).expected_ari == 0
    assert measure_stability(np.zeros(8, int), 1, refits).expected_ari == 1
