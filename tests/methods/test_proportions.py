import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment, nnls
from scipy.spatial.distance import cdist

from radixel import DiscreteClustering
from radixel.describe.admixture import estimate_admixture, find_admixed_rows
from radixel.methods.simplex import Simplex, fit_simplex
from radixel.model.interface import OutputFlags
from radixel.table.conversion import as_table


def predict_linear_coordinates(model, values):
    """Return the `Prediction` of the fitted estimator `model`, with its linear coordinates."""
    with as_table(values).as_matrix() as matrix:
        return model.model_.predict(matrix, None, OutputFlags(linear_coordinates=True))


def compute_matched_rmse(estimated, expected):
    """Return the RMSE between two arrays (n_rows, k) under the best matching of their columns."""
    squared_errors = cdist(estimated.T, expected.T, "sqeuclidean")
    return np.sqrt(squared_errors[linear_sum_assignment(squared_errors)].sum() / expected.size)


def draw_admixed_genotypes(proportions, rng):
    """Draw dosages (n_rows, 4000) from Balding-Nichols sources with `proportions` (n_rows, k)."""
    ancestral = rng.uniform(0.2, 0.8, 4000)
    frequencies = rng.beta(6 * ancestral, 6 * (1 - ancestral), (proportions.shape[1], 4000))
    return rng.binomial(2, proportions @ frequencies)


def draw_admixed_counts(proportions, rng):
    """Draw word counts (n_rows, 500) from a topic model with `proportions` (n_rows, k)."""
    topics = rng.dirichlet(np.full(500, 0.1), proportions.shape[1])
    return rng.multinomial(rng.integers(200, 800, len(proportions)), proportions @ topics)


def draw_admixed_responses(proportions, rng):
    """Draw four-category responses (n_rows, 600) from sources with `proportions` (n_rows, k)."""
    source_probabilities = rng.dirichlet(np.full(4, 0.3), (proportions.shape[1], 600))
    probabilities = np.tensordot(proportions, source_probabilities, 1)
    return (probabilities.cumsum(axis=2) < rng.random((len(proportions), 600, 1))).sum(axis=2)


@pytest.mark.parametrize("k", [3, 6])
@pytest.mark.parametrize(
    "draw_values", [draw_admixed_genotypes, draw_admixed_counts, draw_admixed_responses]
)
def test_proportions_recover_admixture_in_training_and_new_rows(draw_values, k):
    rng = np.random.default_rng(0)
    expected = rng.dirichlet(np.full(k, 0.15), 700)
    values = draw_values(expected, rng)
    kind = "nominal" if draw_values is draw_admixed_responses else "auto"
    estimated = DiscreteClustering(k, kind=kind).fit(values[:500]).proportions(values)
    assert_allclose(estimated.sum(axis=1), 1)
    assert estimated.min() >= 0
    assert compute_matched_rmse(estimated[:500], expected[:500]) < 0.03
    assert compute_matched_rmse(estimated[500:], expected[500:]) < 0.03


@pytest.mark.parametrize("k", [1, 2, 5, 12])
def test_compute_proportions_projects_onto_the_simplex(k):
    rng = np.random.default_rng(k)
    vertices = rng.normal(size=(k, 14))
    points = rng.normal(size=(50, 14))
    # The heavily weighted last equation constrains the NNLS solution to sum to 1.
    design = np.vstack([vertices.T, np.full(k, 1e5)])
    expected = [nnls(design, np.r_[point, 1e5])[0] for point in points]
    assert_allclose(Simplex(vertices, np.zeros(k)).compute_proportions(points), expected, atol=2e-3)


def test_proportions_exist_at_every_level_and_peak_at_the_assigned_cluster():
    values = samples.make_counts(samples.make_labels(300, 4))
    model = DiscreteClustering().fit(values)
    for cut_model in map(model.cut, model.levels_):
        assert cut_model.proportions(values).shape == (300, cut_model.n_clusters_)
    assert (model.proportions(values).argmax(axis=1) == model.labels_).all()


def test_cli_reports_the_cluster_with_admixed_rows(run_cli):
    expected = np.eye(3)[samples.make_labels(300, 3)]
    expected[:30] = 0.75, 0.25, 0
    np.save("calls.npy", draw_admixed_genotypes(expected, np.random.default_rng(0)))
    stdout = run_cli("cluster", "calls.npy", "-k", "3", "-o", "out")
    assert re.findall(r"Cluster (\d+) \w+ (\d+) admixed", stdout) == [("0", "30")]
    clusters = json.loads(Path("out/summary.json").read_text())["clusters"]
    assert [cluster["blends"] for cluster in clusters] == [30, 0, 0]
    estimated = pd.read_csv("out/proportions.csv", index_col="id")
    assert compute_matched_rmse(estimated.to_numpy(), expected) < 0.03
    run_cli("predict", "out/model.radixel", "calls.npy", "-o", "a.csv", "--proportions", "b.csv")
    assert_allclose(pd.read_csv("b.csv", index_col="id"), estimated, atol=1e-4)


def test_fit_simplex_keeps_each_vertex_dominant_at_its_cluster_centroid():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [600, 140, 70])
    points = rng.exponential(1, (810, 2)) + np.array([[0, 0], [1.5, 0.3], [0.8, -0.1]])[labels]
    centroids = np.array([points[labels == k].mean(axis=0) for k in range(3)])
    proportions = fit_simplex(points, labels, 3).compute_proportions(centroids)
    assert proportions.argmax(axis=1).tolist() == [0, 1, 2]


def find_admixed_indices(true_proportions, labels, noise_std=0.02, offsets=0):
    """Simulate points from `true_proportions` (n_rows, k), and return the admixed rows' indices.

    `offsets` (n_rows,) moves the points along an extra axis, which is orthogonal to the simplex.
    """
    n_rows, k = true_proportions.shape
    points = np.c_[true_proportions, np.zeros(n_rows) + offsets]
    points += np.random.default_rng(0).normal(0, noise_std, points.shape)
    simplex = fit_simplex(points, labels, k)
    rows, _ = find_admixed_rows(simplex, points, simplex.compute_proportions(points), labels)
    return rows.tolist()


def test_misassigned_rows_and_outliers_are_not_admixed():
    labels = samples.make_labels(600, 3)
    true_proportions = np.eye(3)[labels]
    true_proportions[:40] = 0.7, 0.3, 0
    true_proportions[40:60] = 0, 1, 0  # misassigned to cluster 0
    offsets = np.zeros(600)
    offsets[20:40] = np.tile([-1, 1], 10)
    assert find_admixed_indices(true_proportions, labels, offsets=offsets) == [*range(20)]


def test_a_cluster_without_pure_rows_is_not_a_source():
    labels = samples.make_labels(600, 3)
    true_proportions = np.eye(3)[labels]
    true_proportions[labels == 2] = 0.4, 0, 0.6
    true_proportions[-5:] = 0, 0, 1
    simplex = Simplex(np.eye(3), np.full(3, 0.02))
    assert not find_admixed_rows(simplex, true_proportions, true_proportions, labels)[0].size


def test_slices_of_one_population_are_not_admixed():
    values = samples.make_genotypes(samples.make_labels(300, 2), 2000)
    model = DiscreteClustering().fit(values)
    for cut_model in map(model.cut, model.levels_[:5]):
        prediction = predict_linear_coordinates(cut_model, values)
        assert not estimate_admixture(cut_model.model_, prediction).admixed_counts.any()


@pytest.mark.parametrize("draw_values", [draw_admixed_genotypes, draw_admixed_counts])
def test_estimate_admixture_counts_planted_admixed_rows(draw_values):
    rng = np.random.default_rng(0)
    true_proportions = rng.dirichlet(np.full(3, 0.15), 500)
    values = draw_values(true_proportions, rng)
    model = DiscreteClustering(3).fit(values)
    admixture = estimate_admixture(model.model_, predict_linear_coordinates(model, values))
    expected_count = np.count_nonzero(np.sort(true_proportions)[:, -2] > 0.15)
    assert admixture.admixed_counts.sum() == pytest.approx(expected_count, rel=0.1)
