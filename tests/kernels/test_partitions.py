import numpy as np
import pytest
import scipy.sparse as sp
from numpy.random import default_rng
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

from radixel.kernels.density import measure_density_valley
from radixel.kernels.partitions import run_louvain
from radixel.methods.adaptive.partitions import fit_normalizer, run_kmeans


def find_communities(adjacency, resolution):
    """Return the Louvain labels (n_nodes,) of a dense `adjacency` (n_nodes, n_nodes)."""
    graph = sp.csr_array(adjacency, dtype=np.int32)
    labels = np.empty(graph.shape[0], np.int32)
    run_louvain(graph.data, graph.indices, graph.indptr.astype(np.int64), resolution, labels)
    return labels


def compute_modularity(adjacency, labels):
    """Return the unnormalised modularity of `labels` (n_nodes,) on a dense `adjacency`."""
    degrees = adjacency.sum(axis=1)
    modularity_matrix = adjacency - np.outer(degrees, degrees) / adjacency.sum()
    return modularity_matrix[labels[:, None] == labels].sum()


def test_run_louvain_shows_resolution_limit_on_ring_of_cliques():
    # Fortunato and Barthélemy (2007): in a ring of 30 five-cliques, resolution 1 merges cliques.
    cliques = np.arange(150) // 5
    adjacency = (cliques[:, None] == cliques) - np.eye(150)
    last_nodes = np.arange(4, 150, 5)
    next_nodes = (last_nodes + 1) % 150
    adjacency[last_nodes, next_nodes] = adjacency[next_nodes, last_nodes] = 1
    assert_array_equal(find_communities(adjacency, 2.0), cliques)
    merged_labels = find_communities(adjacency, 1.0)
    assert 15 <= merged_labels.max() + 1 < 30
    assert compute_modularity(adjacency, merged_labels) > compute_modularity(adjacency, cliques)


@pytest.mark.parametrize("seed", range(3))
def test_run_louvain_is_locally_optimal_under_single_node_moves(seed):
    adjacency = kneighbors_graph(default_rng(seed).random((90, 2)), 6).toarray()
    adjacency += adjacency.T
    labels = find_communities(adjacency, 1.0)
    best_after_move = max(
        compute_modularity(adjacency, np.where(np.arange(90) == node, label, labels))
        for node in range(90)
        for label in set(labels)
    )
    assert best_after_move <= compute_modularity(adjacency, labels) + 1e-9


@pytest.mark.parametrize("n_clusters", [2, 9, 17])
@pytest.mark.parametrize("n_restarts", [1, 3])
def test_approximate_kmeans_assigns_rows_to_nearest_center(n_clusters, n_restarts):
    offsets = 2 * default_rng(1).normal(size=(19, 5)).repeat(10, 0)
    points = (default_rng(0).normal(size=(190, 5)) + offsets).astype(np.float32)
    normalizer = fit_normalizer(points)
    keys = default_rng(2).integers(2**63, size=190, dtype=np.uint64)
    labels = run_kmeans(points, normalizer, keys, n_clusters, n_restarts)
    normalized = normalizer(points)
    centers = [normalized[labels == k].mean(axis=0) for k in range(n_clusters)]
    assert_array_equal(cdist(normalized, centers).argmin(axis=1), labels)


@pytest.mark.parametrize("separation", [3.5, 4.5])
def test_measure_density_valley_estimates_ratio_between_two_gaussians(separation):
    positions = np.sort(default_rng(0).normal(size=20_000) + np.repeat([0, separation], 10_000))
    density_ratio, z_score = measure_density_valley(positions, 10_000)
    # The density at the midpoint over the mean density within one standard deviation of a mean.
    expected = 2 * np.exp(-(separation**2) / 8) / 0.856
    assert density_ratio == pytest.approx(expected, rel=0.25)
    assert z_score > 10


@pytest.mark.parametrize("distribution", ["normal", "random", "exponential"])
def test_measure_density_valley_finds_no_valley_in_unimodal_sample(distribution):
    positions = np.sort(getattr(default_rng(0), distribution)(size=2000))
    density_ratio, z_score = measure_density_valley(positions, 1000)
    assert density_ratio > 0.6
    assert z_score < 3
