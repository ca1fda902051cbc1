"""Cross-tabulation of metadata columns against the clusters."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from radixel._base.types import Array, FloatArray, IntArray
from radixel.describe.association import compute_cramers_v, compute_permutation_p_value
from radixel.methods.agreement import build_contingency_table, compute_adjusted_rand_index
from radixel.table.text_keys import compute_category_keys
from radixel.table.weights import compute_effective_sample_size

_MAX_CATEGORIES = 60  # less frequent categories are pooled as "(others)"
_MAX_DISCRETE_VALUES = 12  # a numeric column with more distinct values is binned


class MetadataColumn(NamedTuple):
    """A column to cross-tabulate against the clusters."""

    name: str
    values: Sequence[Any]  # one per row of the table
    is_requested: bool  # whether the user named the column
    is_used_in_fit: bool  # as a variable or as the batch, which invalidates a significance test


class CrossTable(NamedTuple):
    """A contingency table of clusters by categories, with measures of association."""

    name: str
    categories: list[str]
    counts: Array  # (n_clusters, n_categories + 1); the last column counts missing values
    cramers_v: float
    p_value: float  # NaN for a column that was used in the fit
    ari: float  # NaN for a continuous column that was not requested
    codes: IntArray  # (n_included_rows,): indices into `categories`, or -1 if missing


def build_cross_table(
    column: MetadataColumn,
    included_rows: IntArray,
    labels: IntArray,
    n_clusters: int,
    missing_tokens: Collection[str] = (),
    weights: FloatArray | None = None,
) -> CrossTable | None:
    """Cross-tabulate `column` against the cluster `labels`.

    `included_rows`, `labels` and `weights` have shape (n_included_rows,). Return None for an
    uninformative column: identifiers, or a constant that was not requested.
    """
    value_names, value_codes = _factorize_values(column.values, included_rows, missing_tokens)
    is_observed = value_codes >= 0
    observed_codes, observed_labels = value_codes[is_observed], labels[is_observed]
    n_values, n_observed = len(value_names), len(observed_codes)
    if n_values < (1 if column.is_requested else 2):
        return None

    # Map each distinct value to a displayed category.
    numbers = _try_parse_numbers(value_names)
    if numbers is not None and n_values > _MAX_DISCRETE_VALUES:  # continuous, such as age
        category_by_value, bin_edges = _bin_by_quantile(numbers, observed_codes, 4)
        categories = [
            f"{'over ' if i > 0 else ''}{low:g} to {high:g}"
            for i, (low, high) in enumerate(pairwise(bin_edges))
        ]
    elif n_values > n_observed * (0.9 if column.is_requested else 0.5) > 5:  # identifiers
        return None
    else:
        by_frequency = np.argsort(-np.bincount(observed_codes), kind="stable")
        frequent_codes = by_frequency[:_MAX_CATEGORIES].tolist()
        frequent_codes.sort(
            key=lambda code: (
                _make_natural_sort_key(value_names[code]) if numbers is None else [numbers[code]]
            )
        )
        category_by_value = np.full(n_values, len(frequent_codes))
        category_by_value[frequent_codes] = np.arange(len(frequent_codes))
        categories = [value_names[code] for code in frequent_codes]
        if n_values > len(frequent_codes):
            categories.append("(others)")

    # Association is measured on the distinct values, or on finer bins than those displayed.
    is_binned = False
    association_codes = observed_codes
    max_unbinned_values = np.clip(n_observed // 10, _MAX_DISCRETE_VALUES, _MAX_CATEGORIES)
    if numbers is not None and n_values > max_unbinned_values:
        is_binned = True
        n_bins = int(np.clip(n_observed // 10, 4, 40))
        association_codes = _bin_by_quantile(numbers, observed_codes, n_bins)[0][observed_codes]
    observed_weights = None if weights is None else weights[is_observed]
    tabulate_codes = partial(_compute_effective_counts, observed_labels, observed_weights)
    ari = np.nan
    if not is_binned or column.is_requested:
        ari = compute_adjusted_rand_index(tabulate_codes(observed_codes))
    tested_codes = association_codes if numbers is not None else category_by_value[observed_codes]
    p_value = (
        np.nan
        if column.is_used_in_fit or n_clusters == 1
        else compute_permutation_p_value(tabulate_codes(tested_codes))
    )
    cramers_v = compute_cramers_v(tabulate_codes(association_codes))

    category_codes = np.where(is_observed, category_by_value[value_codes], -1)
    n_columns = len(categories) + 1  # the modulo sends code -1 to the last column
    cell_indices = labels * n_columns + category_codes % n_columns
    counts = np.bincount(cell_indices, weights, n_clusters * n_columns).reshape(-1, n_columns)
    return CrossTable(column.name, categories, counts, cramers_v, p_value, ari, category_codes)


def _compute_effective_counts(
    labels: IntArray, weights: FloatArray | None, codes: IntArray
) -> IntArray:
    """Return the weighted table of `labels` by `codes`, rescaled to the effective sample size.

    All three arguments have shape (n_rows,). Empty rows and columns of the table are dropped.
    """
    if weights is None or not weights.any():
        return build_contingency_table(labels, codes)
    n_codes = int(codes.max()) + 1
    weight_sums = np.bincount(labels * n_codes + codes, weights, (int(labels.max()) + 1) * n_codes)
    # Rounding the cumulative sums preserves the total.
    cumulative_counts = np.rint(
        np.cumsum(weight_sums) * compute_effective_sample_size(weights) / weights.sum()
    ).astype(np.int64)
    counts = np.diff(cumulative_counts, prepend=0).reshape(-1, n_codes)
    return np.asarray(counts[counts.any(axis=1)][:, counts.any(axis=0)])


def _factorize_values(
    values: Sequence[Any], included_rows: IntArray, missing_tokens: Collection[str]
) -> tuple[list[str], IntArray]:
    """Return the distinct values of the included rows, as strings, and each row's code.

    The codes have shape (n_included_rows,) and index the distinct values; -1 means missing.
    """
    code_by_value: dict[Any, int] = {}
    all_codes = [code_by_value.setdefault(value, len(code_by_value)) for value in values]
    codes = np.array(all_codes)[included_rows]
    names = list(map(str, code_by_value))
    valid_mask = np.array([value is not None for value in code_by_value])
    valid_mask &= np.bincount(codes, minlength=len(names)) > 0
    if missing_tokens:
        valid_mask &= ~np.isin(
            compute_category_keys(names), compute_category_keys(list(missing_tokens))
        )
    names = [name for name, is_valid in zip(names, valid_mask, strict=True) if is_valid]
    return names, np.where(valid_mask, np.cumsum(valid_mask) - 1, -1)[codes]


def _bin_by_quantile(
    numbers: FloatArray, codes: IntArray, n_bins: int
) -> tuple[IntArray, FloatArray]:
    """Return the bin of each of the distinct `numbers`, shape (n_values,), and the bin edges.

    The edges are the distinct quantiles of `numbers[codes]`, where `codes` has shape (n_rows,).
    """
    edges = np.unique(np.quantile(numbers[codes], np.linspace(0, 1, n_bins + 1), method="lower"))
    return np.clip(np.searchsorted(edges, numbers) - 1, 0, len(edges) - 2), edges


def _make_natural_sort_key(name: str) -> list[Any]:
    """Return a key that sorts "day 2" before "day 10", and "under 18" or "<18" before "18-29"."""
    text = re.sub(r"(?<=\d),(?=\d{3})", "", name.casefold())
    prefix = re.match(r"(<|under|less than|below|up to)|>|over|more than|above|", text)
    assert prefix is not None
    is_upper_bound = bool(prefix[1])
    unprefixed_text = text[prefix.end() :].lstrip("= $€£")
    if unprefixed_text[:1].isdecimal():
        text = unprefixed_text
    tokens = re.split(r"(\d{1,30})", text)
    tokens[1::2] = [int(digits) - 0.5 * is_upper_bound for digits in tokens[1::2]]
    return [*tokens, -1, name]


def _try_parse_numbers(names: list[str]) -> FloatArray | None:
    """Return `names` as floats, or None unless every name is a finite number."""
    try:
        numbers = np.array(names, np.float64)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None
