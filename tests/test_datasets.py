import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from radixel import datasets

GENERATORS = [
    datasets.independent_counts,
    datasets.correlated_counts,
    datasets.binary,
    datasets.noisy_counts,
]


@pytest.mark.parametrize("make_dataset", GENERATORS)
def test_generator_is_seeded_and_varies_row_totals_only_in_level_form(make_dataset):
    def compute_mean_totals(form):
        values, labels = make_dataset(1500, 200, form=form)
        return np.bincount(labels, values.sum(axis=1)) / np.bincount(labels)

    assert (np.diff(np.log(compute_mean_totals("level"))) > 0.04).all()
    profile_totals = compute_mean_totals("profile")
    assert_allclose(profile_totals, profile_totals.mean(), rtol=0.02)
    assert_array_equal(make_dataset(seed=3)[0], make_dataset(seed=3)[0])
    assert not np.array_equal(make_dataset(seed=3)[0], make_dataset(seed=4)[0])


def test_correlated_counts_are_correlated_only_within_blocks():
    correlations = np.corrcoef(datasets.correlated_counts(4000, 20, n_clusters=1)[0].T)
    assert correlations[0, 1:10].min() > 0.35
    assert np.abs(correlations[0, 10:]).max() < 0.06
