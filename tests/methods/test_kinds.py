import numpy as np
import pytest
import samples
import scipy.sparse as sp
from numpy.random import default_rng
from sklearn.metrics import adjusted_rand_score

from radixel import DiscreteClustering

LABELS = samples.make_labels(300, 3)
SLIDER_MEANS = default_rng(0).uniform(25, 75, (3, 10))[LABELS]
SLIDER_SCORES = (SLIDER_MEANS + default_rng(1).normal(0, 9, (300, 10))).clip(0, 100).round()
# Each case is (values, expected kind).
CASES = {
    "sliders": (SLIDER_SCORES, "ordinal"),
    "ratings": (1 + SLIDER_SCORES // 21, "ordinal"),
    "genotypes": (samples.make_genotypes(LABELS), "ordinal"),
    "presence": (np.sign(samples.make_counts(LABELS, 400, fold_change=6, depth=60)), "binary"),
    "checkboxes": (samples.make_genotypes(LABELS, 40, frequency_sd=0.3) // 2, "binary"),
}


@pytest.mark.parametrize("n_nuisance_columns", [1, 3])
@pytest.mark.parametrize("case", CASES)
def test_large_valued_nuisance_columns_preserve_kinds_and_accuracy(case, n_nuisance_columns):
    values, expected_kind = CASES[case]
    nuisance_columns = np.c_[
        default_rng(2).lognormal(5.5, 0.8, 300),
        default_rng(3).integers(1940, 2005, 300),
        default_rng(4).lognormal(10, 1, 300),
    ]
    augmented_values = np.c_[nuisance_columns[:, :n_nuisance_columns].round(), values]
    reference = DiscreteClustering(3).fit(values)
    model = DiscreteClustering(3).fit(augmented_values)
    assert set(reference.kinds_) == set(model.kinds_[n_nuisance_columns:]) == {expected_kind}
    reference_ari = adjusted_rand_score(LABELS, reference.labels_)
    assert adjusted_rand_score(LABELS, model.labels_) > reference_ari - 0.05


@pytest.mark.parametrize(
    ("max_count", "n_columns", "depth"),
    [(10, 40, 200), (10, 500, 1500), (255, 60, 6000), (255, 800, 50_000)],
)
def test_kind_inference_treats_capped_counts_as_counts(max_count, n_columns, depth):
    scales = default_rng(0).lognormal(0, 1, n_columns) * default_rng(1).lognormal(0, 0.6, (300, 1))
    values = default_rng(2).poisson(scales * samples.make_counts(LABELS, n_columns, depth=depth))
    assert DiscreteClustering(3).fit(np.minimum(values, max_count)).kind_ == "counts"


def test_kind_inference_detects_an_ordinal_block_among_counts():
    counts = samples.make_counts(np.zeros_like(LABELS), 40)
    ratings = 1 + samples.make_survey_responses(LABELS, 8)
    model = DiscreteClustering().fit(np.c_[counts, ratings])
    assert model.kinds_.tolist() == ["counts"] * 40 + ["ordinal"] * 8


@pytest.mark.parametrize("seed", range(6))
def test_kind_inference_treats_counts_with_few_abundant_columns_as_counts(seed):
    rng = default_rng(seed)
    for means in (rng.lognormal(-3, 2, 300), rng.lognormal(0, 1.5, 15), np.full(200, 2.0)):
        values = rng.poisson(means * rng.lognormal(0, 0.4, (100, 1)))
        assert DiscreteClustering(2).fit(values).kind_ == "counts"


def add_stray_cells(values, stray_values):
    """Return a copy of `values` with each of `stray_values` in a different row and column."""
    indices = np.arange(len(stray_values))
    values = values.astype(float)
    values[7 * indices, indices] = stray_values
    return values


@pytest.mark.parametrize("stray_values", [[255], [999, 255, 10**7, 999]])
@pytest.mark.parametrize("case", CASES)
def test_stray_cells_preserve_kinds_and_accuracy(case, stray_values):
    values, expected_kind = CASES[case]
    reference_ari = adjusted_rand_score(LABELS, DiscreteClustering(3).fit_predict(values))
    model = DiscreteClustering(3).fit(add_stray_cells(values, stray_values))
    assert model.kind_ == expected_kind
    assert adjusted_rand_score(LABELS, model.labels_) > reference_ari - 0.05


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("case", ["ratings", "genotypes", "presence", "checkboxes"])
def test_kind_inference_ignores_missing_cells_and_rare_values_just_above_the_scale(case, convert):
    values, expected_kind = CASES[case]
    values = add_stray_cells(values, [values.max() + 1, values.max() + 2, np.nan])
    assert DiscreteClustering(3).fit(convert(values)).kind_ == expected_kind


def test_stray_cells_do_not_shrink_the_scale_of_their_columns():
    probabilities = np.array([[0.15, 0.85] * 3, [0.85, 0.15] * 3, [0.85] * 6])[LABELS]
    ratings = 1 + default_rng(0).binomial(4, probabilities)
    model = DiscreteClustering().fit(add_stray_cells(ratings, [34, 99, 55, 11]))
    assert (model.model_.projection.scales.factors == 1).all()
    assert adjusted_rand_score(LABELS, model.labels_) > 0.9


def test_kind_inference_keeps_the_tail_of_sparse_counts():
    values = default_rng(0).poisson(0.15, (300, 500))
    assert DiscreteClustering(2).fit(values).kind_ == "counts"
