import numpy as np
import pytest
from scipy.stats import chi2_contingency
from scipy.stats.contingency import association, crosstab

from radixel.describe.association import compute_cramers_v, compute_permutation_p_value
from radixel.describe.crosstabs import MetadataColumn, build_cross_table

LABELS = np.arange(600) % 3


def cross_tabulate(values, missing_tokens=(), *, is_used_in_fit=False):
    """Cross-tabulate a metadata column of 600 `values` against `LABELS`."""
    column = MetadataColumn("column", list(values), False, is_used_in_fit)
    return build_cross_table(column, np.arange(600), LABELS, 3, missing_tokens)


def test_cross_table_distinguishes_associated_from_independent_columns():
    rng = np.random.default_rng(0)
    age_table = cross_tabulate(20 + 20 * LABELS + rng.integers(20, size=600))
    assert age_table.cramers_v > 0.95
    assert age_table.p_value == 0.001
    for independent in (rng.normal(size=600), rng.choice(list("abcdefghijklmnopqrst"), 600)):
        table = cross_tabulate(independent)
        assert table.cramers_v < 0.12
        assert table.p_value > 0.01


def test_cross_table_has_no_p_value_for_a_column_used_in_the_fit():
    assert np.isnan(cross_tabulate(LABELS, is_used_in_fit=True).p_value)


def test_association_statistics_match_scipy_on_large_samples():
    rng = np.random.default_rng(1)
    labels_a, labels_b = rng.integers(4, size=(2, 3000))
    table = crosstab(labels_a, labels_b).count
    expected_p_value = chi2_contingency(table).pvalue
    assert compute_permutation_p_value(table) == pytest.approx(expected_p_value, abs=0.1)
    table = crosstab(labels_a, np.where(rng.random(3000) < 0.5, labels_a, labels_b)).count
    assert compute_cramers_v(table) == pytest.approx(association(table), abs=0.002)


def test_cross_table_sorts_categories_naturally_and_counts_missing_separately():
    responses = ["> 60", "18-29", None, "Under 18", "refused", "100+"]
    table = cross_tabulate(responses * 100, ["Refused"])
    assert table.categories == ["Under 18", "18-29", "> 60", "100+"]
    assert table.counts.sum(axis=0).tolist() == [100, 100, 100, 100, 200]
    assert cross_tabulate(["day 10", "day 2"] * 300).categories == ["day 2", "day 10"]
