"""Tests of the levels of the adaptive method, and of the statements made about them."""

import re

import numpy as np
import pandas as pd
import pytest
import samples
from crossed_factors import is_nested, make_crossed_counts
from numpy.random import default_rng
from numpy.testing import assert_array_equal
from scipy.cluster.hierarchy import fcluster, is_monotonic, is_valid_linkage
from sklearn.metrics import adjusted_rand_score

from radixel import DiscreteClustering, InputError, datasets, load
from radixel.diagnostics import markers
from radixel.methods.adaptive.summary import _link_finest_clusters


def draw_genotypes(logits, seed=0):
    """Draw dosages from 0 to 2, given allele-frequency `logits` (n_rows, n_columns)."""
    return default_rng(seed).binomial(2, 1 / (1 + np.exp(-logits)))


# Six populations nested in two superpopulations: population i belongs to superpopulation i % 2.
POPULATIONS = np.arange(660) % 6
SUPERPOPULATION_LOGITS = default_rng(1).normal(size=(2, 300))[np.arange(6) % 2]
POPULATION_LOGITS = SUPERPOPULATION_LOGITS + default_rng(2).normal(0, 0.5, (6, 300))
X_TRAIN, X_TEST = np.split(draw_genotypes(POPULATION_LOGITS[POPULATIONS]), [600])

TABLES = {
    "separated": X_TRAIN,
    "crossed": make_crossed_counts().to_numpy(),
    "overlapping": samples.make_counts(np.arange(500) % 5, 100, fold_change=1.8, depth=250),
    "borderline": samples.make_genotypes(np.arange(300) % 3, frequency_sd=0.045),
    "cline": draw_genotypes(np.outer(np.linspace(-1, 1, 400), default_rng(3).normal(size=100))),
    "noise": draw_genotypes(np.zeros((200, 100))),
}


@pytest.fixture(scope="module")
def models():
    """Return the default fit to each of `TABLES`, by name."""
    return {name: DiscreteClustering().fit(values) for name, values in TABLES.items()}


@pytest.fixture
def model(models):
    return models["separated"]


def test_levels_include_superpopulations_and_populations(model):
    assert len(model.levels_) <= 12
    for k in (2, 6):
        labels = np.r_[model.cut(k).labels_, model.cut(k).predict(X_TEST)]
        assert adjusted_rand_score(POPULATIONS % k, labels) == 1
    level_kinds = dict(zip(model.levels_, model.level_kinds_, strict=True))
    assert level_kinds == {k: "separate" if k <= 6 else "slices" for k in level_kinds}
    assert model.n_clusters_ == 6
    assert "Density valleys separate" in model.reason_
    assert_array_equal(model.gaps_[::-1], np.arange(len(model.gaps_)) < 5)


def test_levels_follow_crossed_factors_without_nesting(models):
    model, row_indices = models["crossed"], np.arange(360)
    assert adjusted_rand_score(row_indices % 6, model.labels_) > 0.97
    assert not is_nested(pd.DataFrame({k: model.cut(k).labels_ for k in model.levels_}))


def test_cut_equals_fit_with_the_same_n_clusters_also_after_load(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (loaded.levels_, loaded.level_kinds_) == (model.levels_, model.level_kinds_)
    for k in model.levels_:
        refitted = DiscreteClustering(k).fit(X_TRAIN)
        cut_model = model.cut(k)
        assert (cut_model.n_clusters_, cut_model.get_params()) == (k, refitted.get_params())
        assert_array_equal(cut_model.labels_, refitted.labels_)
        assert_array_equal(loaded.cut(k).predict(X_TRAIN), refitted.labels_)
        assert (np.diff(np.bincount(cut_model.labels_)) <= 0).all()
        for estimator in (cut_model, loaded.cut(k)):
            probabilities = estimator.predict_proba(X_TEST)
            assert_array_equal(probabilities, refitted.predict_proba(X_TEST))
            assert_array_equal(probabilities.argmax(axis=1), estimator.predict(X_TEST))
    assert model.n_clusters_ == 6


@pytest.mark.parametrize("name", ["separated", "overlapping", "cline"])
def test_cut_has_the_labels_probabilities_and_stability_of_a_fit_at_every_level(models, name):
    model, values = models[name], TABLES[name]
    new_rows = np.roll(values[:40], 1, axis=0) // 2 + values[:40] // 2
    for k, level_kind in zip(model.levels_, model.level_kinds_, strict=True):
        actual, expected = model.cut(k), DiscreteClustering(k).fit(values)
        assert_array_equal(actual.labels_, expected.labels_)
        assert_array_equal(actual.predict_proba(new_rows), expected.predict_proba(new_rows))
        assert actual.stability_ == expected.stability_
        assert_array_equal(actual.cluster_stability_, expected.cluster_stability_)
        assert actual.warnings_ == expected.warnings_
        assert level_kind == expected.level_kinds_[expected.levels_.index(k)]


def test_markers_use_the_clusters_of_a_cut(model):
    assert {marker.cluster for marker in markers(model.cut(2), X_TRAIN).top} == {0, 1}


def test_linkage_reproduces_the_nested_populations_with_scipy_fcluster(model):
    leaf_labels = model.cut(model.levels_[-1]).labels_
    for k in (2, 6):
        scipy_labels = fcluster(model.linkage_, k, "maxclust")[leaf_labels]
        assert adjusted_rand_score(scipy_labels, model.cut(k).labels_) == 1


@pytest.mark.parametrize("seed", range(3))
def test_nested_partitions_are_cuts_of_the_linkage_regardless_of_centroids(seed):
    rng = default_rng(seed)
    leaves = rng.permutation(240) % 24
    partitions = np.array([leaves // size for size in (12, 6, 2, 1)])
    linkage = _link_finest_clusters(partitions, rng.normal(size=(240, 3)))
    for labels in partitions:
        scipy_labels = fcluster(linkage, labels.max() + 1, "maxclust")[leaves]
        assert adjusted_rand_score(scipy_labels, labels) == 1


@pytest.mark.parametrize("name", TABLES)
def test_linkage_is_a_valid_dendrogram_of_the_finest_level(models, name):
    model = models[name]
    assert is_valid_linkage(model.linkage_)
    assert is_monotonic(model.linkage_)
    assert len(model.linkage_) == len(model.gaps_) == model.levels_[-1] - 1


@pytest.mark.parametrize("name", TABLES)
def test_reason_level_kind_stability_and_warnings_are_consistent(models, name):
    model = models[name]
    kind_by_level = dict(zip(model.levels_, model.level_kinds_, strict=True))
    level_kind, warning_text = kind_by_level[model.n_clusters_], " ".join(model.warnings_)
    if model.reason_.startswith("Density valleys separate"):
        assert level_kind == "separate"
        assert model.stability_ >= 0.7
    elif model.reason_.startswith("The groups overlap"):
        assert model.n_clusters_ > 1
        assert level_kind == "overlapping"
    else:
        assert model.n_clusters_ == 1
        assert set(model.level_kinds_[1:]) == {"slices"}
        assert not model.gaps_.any()
    assert "slices of a continuum" not in warning_text
    assert model.stability_ >= 0.7 or "Unstable" in warning_text
    for k, other_kind in kind_by_level.items():
        level = model.cut(k)
        warning_text = " ".join(level.warnings_)
        assert other_kind != "slices" or k > model.n_clusters_
        assert other_kind == "slices" or "slices of a continuum" not in warning_text
        assert level.stability_ >= 0.7 or "Unstable" in warning_text


@pytest.mark.parametrize("k", [999, 0, 2.5, "2"])
def test_cut_rejects_values_that_are_not_levels(model, k):
    with pytest.raises(InputError, match="clusters"):
        model.cut(k)


@pytest.mark.parametrize("k", [1, 11, 29, 400])
def test_fit_adds_requested_n_clusters_as_a_level(k):
    model = DiscreteClustering(k).fit(X_TRAIN)
    assert len(set(model.labels_)) == k
    assert len(model.levels_) <= 12
    assert adjusted_rand_score(POPULATIONS[:600], model.cut(6).labels_) == 1


@pytest.mark.parametrize(
    ("n_clusters", "expected"), [(range(2, 5), 2), (range(4, 9), 6), (range(8, 11), 8)]
)
def test_n_clusters_range_selects_the_default_level_or_the_best_in_range(n_clusters, expected):
    assert DiscreteClustering(n_clusters).fit(X_TRAIN).n_clusters_ == expected


@pytest.mark.parametrize("name", ["separated", "overlapping", "noise"])
@pytest.mark.parametrize("counts", [range(2, 9), range(7, 10), range(1, 17)], ids=str)
def test_range_makes_every_number_a_level_and_bounds_the_alternatives(name, counts):
    model = DiscreteClustering(counts).fit(TABLES[name])
    assert set(counts) <= set(model.levels_)
    assert model.n_clusters_ in counts
    assert set(model.nearly_as_good_) <= set(counts) - {model.n_clusters_}
    assert [len(set(model.cut(k).labels_)) for k in counts] == list(counts)


def test_cline_gives_one_cluster_and_levels_that_follow_the_gradient():
    positions = default_rng(0).random(800)
    slopes = default_rng(1).normal(0, 1.5, 300)
    slopes[[7, 8, 9]] = 12
    model = DiscreteClustering().fit(draw_genotypes(np.outer(positions - 0.5, slopes)))
    assert model.n_clusters_ == 1
    assert set(model.level_kinds_[1:]) == {"slices"}
    assert not model.gaps_.any()
    assert "vary smoothly" in model.reason_
    assert set(re.findall(r"\d+", model.reason_)) == {"8", "9", "10"}  # 1-based column numbers
    assert abs(np.corrcoef(positions, model.cut(2).labels_)[0, 1]) > 0.7


def test_independent_overdispersed_columns_give_one_cluster():
    model = DiscreteClustering().fit(default_rng(0).negative_binomial(0.7, 0.02, (1500, 15)))
    assert model.n_clusters_ == 1
    assert "noise" in model.reason_


def test_small_outlier_cluster_does_not_split_the_main_cluster():
    labels = (np.arange(805) >= 800).astype(int)
    values = draw_genotypes(default_rng(1).normal(0, 0.7, (2, 1500))[labels])
    assert_array_equal(DiscreteClustering().fit_predict(values), labels)


def test_pairs_of_relatives_do_not_form_clusters():
    values = draw_genotypes(np.zeros((400, 2000)))
    values[1:40:2, :1000] = values[:40:2, :1000]
    assert DiscreteClustering().fit(values).n_clusters_ == 1


def test_fit_recovers_many_well_separated_clusters():
    labels = np.arange(2400) % 120
    model = DiscreteClustering().fit(draw_genotypes(default_rng(1).normal(size=(120, 400))[labels]))
    assert adjusted_rand_score(labels, model.labels_) == 1


def test_fit_does_not_oversegment_two_clusters_on_few_ordinal_columns():
    labels = np.arange(900) % 2
    values = 1 + default_rng(0).binomial(4, np.where(labels, 0.8, 0.2)[:, None], (900, 6))
    assert adjusted_rand_score(labels, DiscreteClustering().fit_predict(values)) > 0.97


def test_overlapping_clusters_are_stable_under_row_deletion():
    values = samples.make_counts(np.arange(900) % 7, 150, fold_change=2, depth=250)
    full_labels = DiscreteClustering().fit_predict(values)
    for seed in range(4):
        row_mask = default_rng(seed).random(900) > 0.02
        subset_labels = DiscreteClustering().fit_predict(values[row_mask])
        assert adjusted_rand_score(full_labels[row_mask], subset_labels) > 0.9


@pytest.mark.parametrize("make_dataset", [datasets.binary, datasets.noisy_counts])
def test_fit_recovers_collinear_clusters(make_dataset):
    aris = [
        adjusted_rand_score(labels, DiscreteClustering(3).fit_predict(values))
        for values, labels in (make_dataset(seed=seed) for seed in range(10))
    ]
    assert np.median(aris) > 0.75  # Splitting the middle cluster in half gives about 0.45.


def test_kind_inference_treats_capped_overdispersed_counts_as_counts():
    values = np.minimum(default_rng(0).negative_binomial(0.3, 0.1, (200, 300)), 12)
    assert DiscreteClustering().fit(values).kind_ == "counts"


@pytest.mark.parametrize("params", [{"clusterer": "kmeans"}, {"method": "positional"}])
def test_non_hierarchical_clusterers_have_one_level(params):
    model = DiscreteClustering(3, **params).fit(X_TRAIN)
    assert (model.levels_, model.level_kinds_) == ([3], ["untested"])
    assert is_valid_linkage(model.linkage_)
    assert_array_equal(model.cut(3).labels_, model.labels_)
