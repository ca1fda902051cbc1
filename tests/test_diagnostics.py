from itertools import combinations_with_replacement, product

import numpy as np
from numpy.testing import assert_allclose

from radixel import PositionalCompressor, diagnostics


def test_collisions_counts_rows_that_round_to_the_same_float64():
    rows = np.full((3, 2**15), 2**40)
    rows[1, -1] -= 1
    rows[2, :] = 0
    model = PositionalCompressor(1, order_by_variance=False).fit(rows)
    assert diagnostics.collisions(model, rows) == (3, 2)


def test_centroid_separation_is_positive_for_distinct_centroids():
    rows = np.array(list(product(range(3), repeat=3)))
    model = PositionalCompressor(1).fit(rows)
    pairs = np.array(list(combinations_with_replacement(range(len(rows)), 2)))
    labels = np.arange(2 * len(pairs)) // 2
    separation = diagnostics.centroid_separation(model, rows[pairs.ravel()], labels)
    assert (separation.after[separation.before > 0] > 1e-6).all()
    assert np.nanmax(separation.retained) <= 1


def test_centroid_separation_is_fully_retained_along_the_weight_vectors():
    model = PositionalCompressor(2).fit([[0, 0], [3, 4]])
    separation = diagnostics.centroid_separation(model, [[0, 0], [3, 4]], ["a", "b"])
    assert separation.pairs == [("a", "b")]
    assert_allclose([separation.before, separation.retained], [[5], [1]])


def test_gaussianity_increases_with_block_size():
    def compute_kurtosis(n_columns):
        rows = np.array(list(product(range(2), repeat=n_columns)))
        coordinates = PositionalCompressor(1).fit_transform(rows)
        return diagnostics.gaussianity(coordinates).excess_kurtosis[0]

    assert compute_kurtosis(2) < compute_kurtosis(6) < compute_kurtosis(15) < 0
    assert compute_kurtosis(15) > -0.15
    sparse_rows = np.random.default_rng(0).random((2000, 5)) < 0.05
    skewed_coordinates = PositionalCompressor(1).fit_transform(sparse_rows)
    assert diagnostics.gaussianity(skewed_coordinates).shapiro_p < 1e-6
