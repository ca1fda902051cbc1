import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle.inputs import make_em_datasets, make_search_datasets
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from radixel import InputError, ModelBasedClustering
from radixel.methods.kmeans import fit_kmeans
from radixel.methods.mixture.em import SufficientStatistics, fit_em
from radixel.methods.mixture.models import COVARIANCE_MODELS
from radixel.methods.points import WeightedPoints
from radixel.model.interface import ProjectedRows
from radixel.pipeline.clusterers import cluster_with_mixture

MCLUST_RESULTS = json.loads((Path(__file__).parents[1] / "oracle" / "mclust.json").read_text())
LABELS = np.repeat([0, 1, 2], [250, 200, 150])
BLOBS = np.random.default_rng(0).normal(size=(600, 3)) + 8 * np.eye(3)[LABELS]


def compute_joint_log_densities(mixture, points):
    """Return log(weight * density), of shape (n_rows, n_clusters), at `points` (n_rows, d)."""
    components = zip(mixture.weights_, mixture.means_, mixture.covariances_, strict=True)
    log_densities = [
        np.log(weight) + multivariate_normal(mean, covariance).logpdf(points)
        for weight, mean, covariance in components
    ]
    return np.array(log_densities).T


def assert_covariance_constraints(covariance_model, covariances):
    """Assert that `covariances` (n_clusters, d, d) satisfy an mclust model such as "VEI"."""
    volume, shape, orientation = covariance_model.ljust(3, "I")
    volumes = np.linalg.det(covariances) ** (1 / covariances.shape[1])
    shapes = np.linalg.eigvalsh(covariances) / volumes[:, None]
    if volume == "E":
        assert_allclose(volumes, volumes[0])
    if shape != "V":
        assert_allclose(shapes, np.broadcast_to(1.0 if shape == "I" else shapes[0], shapes.shape))
    if orientation != "V":
        axes = np.eye(shapes.shape[1]) if orientation == "I" else np.linalg.eigh(covariances[0])[1]
        assert_allclose(np.triu(axes.T @ covariances @ axes, 1), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("dataset", "covariance_model"),
    [(dataset, model) for dataset, fits in MCLUST_RESULTS["fits"].items() for model in fits],
)
def test_em_reaches_mclust_likelihood_from_the_same_initialization(dataset, covariance_model):
    points, initial_labels = make_em_datasets()[dataset]
    expected = MCLUST_RESULTS["fits"][dataset][covariance_model]
    mixture = ModelBasedClustering(
        initial_labels.max() + 1,
        model=covariance_model,
        init=initial_labels,
        regularize=False,
        tol=1e-13,
        max_iter=100_000,
    )
    mixture.fit(points)
    assert mixture.n_parameters_ == expected["n_parameters"]
    tolerance = 1e-6 * abs(expected["log_likelihood"])
    assert mixture.log_likelihood_ >= expected["log_likelihood"] - tolerance
    log_joint = compute_joint_log_densities(mixture, points)
    assert_allclose(logsumexp(log_joint, axis=1).sum(), mixture.log_likelihood_)
    assert_covariance_constraints(covariance_model, mixture.covariances_)


def test_default_search_is_not_worse_than_mclust_in_bic_and_ari():
    bic_differences, ari_differences = [], []
    for dataset, (points, labels) in make_search_datasets().items():
        mixture = ModelBasedClustering().fit(points)
        expected = MCLUST_RESULTS["searches"][dataset]
        bic_differences.append(mixture.bic_ - expected["bic"])
        ari_differences.append(adjusted_rand_score(labels, mixture.labels_) - expected["ari"])
    assert np.mean(np.array(bic_differences) <= 2) >= 0.9
    assert np.mean(ari_differences) >= 0


@pytest.mark.parametrize("covariance_model", COVARIANCE_MODELS)
def test_em_log_likelihood_is_non_decreasing(covariance_model):
    rows, labels = make_em_datasets()["space"]
    points = WeightedPoints(rows, np.ones(len(rows)))
    statistics = SufficientStatistics.from_partition(points, labels)
    log_likelihoods = [
        fit_em(points, np.zeros(6), covariance_model, statistics, 0, n_iterations).log_likelihood
        for n_iterations in range(1, 20)
    ]
    assert np.diff(log_likelihoods).min() > -1e-9


def test_information_criteria_and_posteriors_match_their_definitions():
    points = make_search_datasets()["free-200x2"][0]
    mixture = ModelBasedClustering(criterion="icl").fit(points)
    log_joint = compute_joint_log_densities(mixture, points)
    posteriors = np.exp(log_joint - logsumexp(log_joint, axis=1, keepdims=True))
    assert_allclose(mixture.predict_proba(points), posteriors, atol=1e-12)
    assert_allclose(mixture.score_samples(points), logsumexp(log_joint, axis=1))
    assert_allclose(mixture.uncertainty_, 1 - posteriors.max(axis=1), atol=1e-12)
    assert_allclose(mixture.bic_, mixture.n_parameters_ * np.log(200) - 2 * mixture.log_likelihood_)
    assert_allclose(mixture.icl_, mixture.bic_ - 2 * np.log(posteriors.max(axis=1)).sum())
    assert len(mixture.icl_table_) == 14 * 9
    assert mixture.icl_ == mixture.icl_table_[mixture.model_, mixture.n_clusters_]
    assert mixture.icl_ == np.nanmin([*mixture.icl_table_.values()])


def test_sample_weight_equals_repeated_rows_in_any_order():
    rng = np.random.default_rng(1)
    weights = rng.integers(1, 4, len(BLOBS))
    weighted = ModelBasedClustering().fit(BLOBS, sample_weight=weights)
    repeated = ModelBasedClustering().fit(rng.permutation(np.repeat(BLOBS, weights, axis=0)))
    assert weighted.bic_ == repeated.bic_
    assert_array_equal(weighted.means_, repeated.means_)


@pytest.mark.parametrize(
    "points",
    [
        pytest.param(BLOBS * 1e-6, id="small-scale"),
        pytest.param(BLOBS * 1e12, id="large-scale"),
        pytest.param(BLOBS * [1e-6, 1, 1e12], id="mixed-scales"),
        pytest.param(BLOBS + 1e12, id="large-offset"),
        pytest.param(BLOBS + 1e8 * np.eye(3)[LABELS], id="distant-clusters"),
        pytest.param(BLOBS.round(), id="rounded"),
        pytest.param(np.c_[BLOBS, np.ones(600)], id="constant-column"),
        pytest.param(np.c_[BLOBS, BLOBS[:, 0] - 2 * BLOBS[:, 1]], id="collinear"),
        pytest.param(np.where(np.arange(600)[:, None] < 40, BLOBS[0], BLOBS), id="duplicate-rows"),
        pytest.param(np.where(LABELS[:, None] == 1, -9.0, BLOBS), id="point-mass"),
    ],
)
def test_fit_recovers_clusters_from_ill_conditioned_data(points):
    mixture = ModelBasedClustering().fit(points)
    assert_array_equal(mixture.labels_, LABELS)
    assert_allclose(mixture.means_[0], points[LABELS == 0].mean(axis=0), rtol=1e-4)
    assert np.isfinite(mixture.covariances_).all()


def test_fit_finds_one_cluster_in_a_rounded_gaussian():
    points = np.random.default_rng(0).normal(size=(3000, 2)).round()
    assert ModelBasedClustering().fit(points).n_clusters_ == 1


def test_fit_handles_fewer_distinct_rows_than_dimensions():
    labels = np.arange(21) % 2
    points = np.random.default_rng(0).normal(size=(21, 50)) + 3 * labels[:, None]
    assert_array_equal(ModelBasedClustering().fit(points).labels_, labels)
    assert_array_equal(ModelBasedClustering(2, model="VVV").fit(points).labels_, labels)
    assert ModelBasedClustering().fit(np.ones((9, 2))).n_clusters_ == 1


def test_kmeans_matches_scikit_learn_inertia_and_is_independent_of_row_order():
    points = make_search_datasets()["round-1500x5"][0]
    kmeans = fit_kmeans(WeightedPoints.from_distinct_rows(points), 7)
    inertia = ((points - kmeans.centers[kmeans.predict(points)]) ** 2).sum()
    assert inertia < 1.01 * KMeans(7, n_init=10, random_state=0).fit(points).inertia_
    reversed_kmeans = fit_kmeans(WeightedPoints.from_distinct_rows(points[::-1]), 7)
    assert_array_equal(kmeans.centers, reversed_kmeans.centers)


@pytest.mark.parametrize(
    ("params", "error_pattern"),
    [
        ({"model": "XYZ"}, "model.*VVV.*'XYZ'"),
        ({"n_clusters": 0}, r"n_clusters.*\b0\b"),
        ({"n_clusters": 601}, "n_clusters=601.*n_samples=600"),
        ({"n_clusters": 2, "init": LABELS}, r"\binit\b.*n_clusters"),
    ],
)
def test_fit_rejects_invalid_parameters(params, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        ModelBasedClustering(**params).fit(BLOBS)


def test_search_on_a_subsample_reports_criteria_for_all_rows():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 120_000, p=[0.7, 0.299, 0.001])
    points = (np.array([[0, 0], [6, 1], [0, 12]])[labels] + rng.normal(size=(120_000, 2))).round(3)
    mixture = ModelBasedClustering(range(1, 6)).fit(points)
    assert (mixture.model_, mixture.n_clusters_) == ("EII", 3)
    assert mixture.log_likelihood_ == pytest.approx(mixture.score_samples(points).sum())
    reference = ModelBasedClustering(3, model="EII", init=labels).fit(points)
    assert mixture.bic_ == pytest.approx(reference.bic_, abs=0.5)
    single_gaussian = ModelBasedClustering(1, model="VVV", init=np.zeros_like(labels)).fit(points)
    assert mixture.bic_table_["VVV", 1] == pytest.approx(single_gaussian.bic_, rel=1e-3)
    assert_array_equal(ModelBasedClustering(range(1, 6)).fit(points[::-1]).means_, mixture.means_)


def test_cluster_with_mixture_recovers_clusters_from_a_subsample(monkeypatch):
    monkeypatch.setattr("radixel.pipeline.clusterers._MAX_MIXTURE_ROWS", 2000)
    labels = np.repeat([0, 1, 2], [15_000, 4970, 30])
    points = np.random.default_rng(0).normal(size=(len(labels), 2)) + 20 * labels[:, None]
    mixture = cluster_with_mixture(points, "auto").classifier
    assert_array_equal(mixture.classify_rows(ProjectedRows(points))[0], labels)
    assert_allclose(mixture.proportions, np.bincount(labels) / len(labels), atol=0.02)
