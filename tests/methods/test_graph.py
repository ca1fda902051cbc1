"""Tests of the nearest-neighbour graph against dense reference computations."""

import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import cohen_kappa_score

from radixel.methods.adaptive.graph import NeighborGraph, find_closed_sets, find_neighbors

POINTS = default_rng(0).normal(size=(120, 5))


def test_nearest_neighbors_match_brute_force():
    points = default_rng(0).normal(size=(700, 5))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    neighbor_distances = np.take_along_axis(distances, find_neighbors(points, 6), axis=1)
    assert_allclose(neighbor_distances, np.sort(distances)[:, 1:7], atol=1e-4)


def test_duplicate_rows_share_the_neighbors_of_their_first_copy():
    first_copies = np.r_[np.arange(120), [7] * 30]
    expected = NeighborGraph(POINTS, np.arange(120), 6).neighbors[first_copies]
    assert_array_equal(NeighborGraph(POINTS[first_copies], first_copies, 6).neighbors, expected)


def test_find_closed_sets_returns_cycles_without_outgoing_edges():
    neighbors = np.array([[1], [0], [0], [4], [5], [3], [2]])
    assert sorted(rows.tolist() for rows in find_closed_sets(neighbors)) == [[0, 1], [3, 4, 5]]


@pytest.mark.parametrize("n_steps", [0, 1, 16])
def test_diffusion_matches_powers_of_the_dense_transition_matrix(n_steps):
    graph = NeighborGraph(POINTS, np.arange(120), 6)
    adjacency = np.zeros((120, 120))
    np.put_along_axis(adjacency, graph.neighbors, 1, axis=1)
    adjacency = adjacency + adjacency.T
    transitions = adjacency / adjacency.sum(axis=1, keepdims=True)
    expected = np.linalg.matrix_power(transitions, n_steps) @ POINTS
    expected -= expected.mean(axis=0)
    assert_allclose(graph.diffuse_points(POINTS, n_steps), expected, atol=1e-5)


@pytest.mark.parametrize("labels", [np.arange(60) // 25, default_rng(0).integers(4, size=60)])
def test_compute_kappa_matches_scikit_learn(labels):
    # On a ring every row has the same in-degree, so both raters have the same label frequencies.
    angles = 2 * np.pi * np.arange(60) / 60
    graph = NeighborGraph(np.column_stack([np.cos(angles), np.sin(angles)]), np.arange(60), 4)
    expected = cohen_kappa_score(labels.repeat(4), labels[graph.neighbors].ravel())
    assert graph.compute_kappa(labels) == pytest.approx(expected)
