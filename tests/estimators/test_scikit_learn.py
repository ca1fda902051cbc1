import pickle

import pandas as pd
import pytest
import samples
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from radixel import (
    AdaptiveCompressor,
    DiscreteClustering,
    ModelBasedClustering,
    PositionalCompressor,
)

TRANSFORMERS = [
    PositionalCompressor(1),
    AdaptiveCompressor(),
    DiscreteClustering(),
    DiscreteClustering(method="positional"),
]


def get_expected_failed_checks(estimator):
    """Map each scikit-learn check that does not apply to `estimator` to the reason."""
    if isinstance(estimator, ModelBasedClustering):
        return {}
    reasons = {
        "check_positive_only_tag_during_fit": (
            "the check's data has a non-integer value before the first negative value"
        )
    }
    if not isinstance(estimator, PositionalCompressor):
        weight_reason = "sample_weight holds survey weights, not frequency weights"
        reasons |= {
            "check_sample_weight_equivalence_on_dense_data": weight_reason,
            "check_sample_weight_equivalence_on_sparse_data": weight_reason,
        }
    if isinstance(estimator, DiscreteClustering):
        classifier_reason = "the check treats any estimator with predict_proba as a classifier"
        reasons |= {
            "check_clustering": "the check uses non-integer data (standardised Gaussian blobs)",
            "check_estimator_sparse_array": classifier_reason,
            "check_estimator_sparse_matrix": classifier_reason,
        }
    return reasons


@estimator_checks.parametrize_with_checks(
    [*TRANSFORMERS, ModelBasedClustering()], expected_failed_checks=get_expected_failed_checks
)
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize(
    "estimator_class", [PositionalCompressor, AdaptiveCompressor, DiscreteClustering]
)
def test_set_output_returns_frames_with_feature_names(estimator_class, library):
    frame = pd.DataFrame(samples.make_counts(samples.make_labels())).add_prefix("v")
    model = estimator_class(n_components=2).set_output(transform=library)
    expected = [f"{estimator_class.__name__.lower()}{i}" for i in range(2)]
    assert list(model.fit_transform(frame).columns) == expected
    assert list(model.transform(frame).columns) == expected
    assert list(model.get_feature_names_out()) == expected
    assert list(model.feature_names_in_) == list(frame)


def test_estimators_work_in_pipeline_and_grid_search():
    labels = samples.make_labels()
    values = samples.make_counts(labels)
    pipeline = make_pipeline(AdaptiveCompressor(), LogisticRegression())
    pipeline_search = GridSearchCV(pipeline, {"adaptivecompressor__n_components": [1, 2]}, cv=3)
    assert pipeline_search.fit(values, labels).best_score_ == 1
    clustering_search = GridSearchCV(
        DiscreteClustering(),
        {"n_clusters": [2, 3, 5]},
        scoring="adjusted_rand_score",
        cv=ShuffleSplit(2, random_state=0),
    )
    assert clustering_search.fit(values, labels).best_params_ == {"n_clusters": 3}
    assert_array_equal(pickle.loads(pickle.dumps(clustering_search)).predict(values), labels)


@pytest.mark.parametrize(
    ("fitted_clusterer", "new_clusterer"), [("kmeans", "auto"), ("auto", "kmeans")]
)
def test_predict_proba_availability_follows_the_fitted_clusterer(fitted_clusterer, new_clusterer):
    model = DiscreteClustering(3, clusterer=fitted_clusterer)
    assert hasattr(model, "predict_proba") == (fitted_clusterer == "auto")
    model.fit(samples.make_counts(samples.make_labels())).set_params(clusterer=new_clusterer)
    assert hasattr(model, "predict_proba") == (fitted_clusterer == "auto")
