"""Tests of prediction on rows outside the training sample, which bypass the hash lookup."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import multivariate_normal

from radixel import DiscreteClustering, load
from radixel.kernels.features import LOG1P
from radixel.matrix.wrap import as_matrix

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "stored" / "format1"


def load_model_and_unseen_rows(case):
    """Return a stored model and its recorded rows, modified to be complete and unseen."""
    estimator = load(FORMAT_1_DIRECTORY / case / "model.radixel")
    frame = pd.read_csv(FORMAT_1_DIRECTORY / case / "rows.csv", index_col="id")
    values = frame.fillna(1).to_numpy()
    values[:, 0] += values[:, 0].max() + 1
    return estimator, values


def compute_reference_features(projection, values):
    """Encode `values` (n_rows, n_columns) as features (n_rows, n_features) in NumPy."""
    _, column_mask, encoding, _ = projection.feature_map
    cells = values[:, column_mask]
    log_mask = encoding.transforms == LOG1P
    if log_mask.any():
        row_totals = cells[:, log_mask].sum(axis=1, keepdims=True)
        cells[:, log_mask] = np.log1p(cells * encoding.depth / row_totals)[:, log_mask]
    has_feature = np.diff(encoding.indptr) > 0
    return (cells[:, has_feature] - projection.scales.offsets) * projection.scales.factors


def compute_reference_coordinates(projection, values):
    """Project `values` (n_rows, n_columns) to coordinates (n_rows, n_axes) in NumPy."""
    features = compute_reference_features(projection, values) * projection.weights
    if projection.normalize_rows:
        features /= np.linalg.norm(features, axis=1, keepdims=True)
    coordinates = features @ projection.loadings - projection.offsets[-1]
    if projection.total_axis.size:
        center, scale = projection.total_axis
        return np.c_[(np.log1p(values.sum(axis=1)) - center) / scale, coordinates]
    return coordinates


def assert_predictions_match_scores(estimator, values, scores):
    """Compare predictions with the softmax and argmax of `scores` (n_rows, n_clusters)."""
    assert_allclose(estimator.predict_proba(values), softmax(scores, axis=1), atol=1e-3)
    assert_array_equal(estimator.predict(values), scores.argmax(axis=1))


@pytest.mark.parametrize(
    "case", ["scaled-counts", "sparse-binary", "thinned-columns", "groups-by-level", "compressor"]
)
def test_transform_matches_reference(case):
    estimator, values = load_model_and_unseen_rows(case)
    expected = compute_reference_coordinates(estimator.model_.projection, values)
    assert_allclose(estimator.transform(values), expected[:, : estimator.n_components_], atol=1e-4)


@pytest.mark.parametrize("case", ["scaled-counts", "thinned-columns"])
def test_multinomial_scorer_uses_log_likelihood(case):
    estimator, values = load_model_and_unseen_rows(case)
    classifier = estimator.model_.classifier
    features = compute_reference_features(estimator.model_.projection, values)
    scorer = classifier.scorer
    log_likelihoods = features @ scorer.linear_terms.slopes + scorer.intercepts
    scores = log_likelihoods * classifier.inverse_temperature
    assert_predictions_match_scores(estimator, values, scores[:, classifier.cluster_order])


@pytest.mark.parametrize("case", ["several-prototypes", "groups-by-level"])
def test_prototype_scorer_uses_distance_to_nearest_center(case):
    estimator, values = load_model_and_unseen_rows(case)
    classifier = estimator.model_.classifier
    points = compute_reference_coordinates(estimator.model_.projection, values)
    (scales, bias_coordinate), centers, center_labels = classifier.scorer
    points = points[:, : len(scales)] * scales
    if bias_coordinate:
        points = np.c_[points, np.full(len(points), bias_coordinate)]
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    squared_distances = ((points[:, None] - centers) ** 2).sum(axis=2)
    min_squared_distances = np.column_stack(
        [squared_distances[:, center_labels == k].min(axis=1) for k in classifier.cluster_order]
    )
    scores = -classifier.inverse_temperature * min_squared_distances
    assert_predictions_match_scores(estimator, values, scores)


@pytest.mark.parametrize("case", ["adaptive-mixture", "positional-mixture"])
def test_gaussian_mixture_uses_joint_log_density(case):
    estimator, values = load_model_and_unseen_rows(case)
    mixture = estimator.model_.classifier
    points = estimator.transform(values)
    log_densities = [
        multivariate_normal(mean, np.linalg.inv(whitener.T @ whitener)).logpdf(points)
        for mean, whitener in zip(mixture.means, mixture.whiteners, strict=True)
    ]
    scores = np.transpose(log_densities) + np.log(mixture.proportions)
    assert_predictions_match_scores(estimator, values, scores)


@pytest.mark.parametrize(
    "make_values", [samples.make_counts, samples.make_genotypes, samples.make_survey_responses]
)
def test_predict_without_hash_lookup_approximates_training_results(make_values):
    values = make_values(samples.make_labels(400, 4))
    kind = "nominal" if make_values is samples.make_survey_responses else "auto"
    estimator = DiscreteClustering(kind=kind).fit(values)
    projection = estimator.model_.projection
    # Shift the stored keys so that every hash lookup misses.
    projection = replace(projection, sample_keys=projection.sample_keys + np.uint64(1))
    prediction = replace(estimator.model_, projection=projection).predict(as_matrix(values))
    assert not np.array_equal(prediction.coordinates, estimator.embedding_)
    assert (prediction.labels == estimator.labels_).mean() > 0.99
    # Projecting training rows as if they were new slightly inflates their variance.
    for projected, cached in zip(prediction.coordinates.T, estimator.embedding_.T, strict=True):
        assert np.corrcoef(projected, cached)[0, 1] > 0.999
        assert 1 <= projected.std() / cached.std() < 1.15
