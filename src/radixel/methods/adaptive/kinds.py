"""Inference of each column's kind, and construction of the matching feature encoding."""

import numpy as np

from radixel._base.errors import InputError
from radixel._base.types import Array, BoolArray, FloatArray, IntArray
from radixel.kernels.features import LOG1P, ONE_HOT, PASSTHROUGH
from radixel.matrix.base import InMemoryMatrix, Matrix
from radixel.matrix.records import ColumnMoments, Encoding
from radixel.methods.adaptive.sample import Sample, draw_sample
from radixel.model.features import TRANSFORM_BY_KIND, FeatureMap
from radixel.table.kinds import AUTO, BINARY, COUNTS, NOMINAL, ORDINAL

_MIN_COLUMNS_FOR_DEPTH_SCALING = 5
_MIN_COLUMNS_FOR_CAPPED_COUNTS = 12
_MAX_OUTLIER_COLUMNS = 10
_MIN_ORDINAL_RUN_LENGTH = 4
_SLIDER_MAX_VALUE = 100
_MAX_MIXED_KIND_COLUMNS = 5000  # a wider table with many dense columns gets a single kind
_MAX_INSPECTED_ROWS = 400
_MAX_INSPECTED_CELLS = 2**20
_DEEP_ROW_TOTAL = 1000
# The number of stray cells is limited to both fractions, so a whole column is never stray.
_MAX_STRAYS_PER_NONZERO_CELL = 0.01
_MAX_STRAYS_PER_ROW = 0.1


def infer_feature_map(matrix: Matrix, declared_kinds: IntArray) -> FeatureMap:
    """Return the feature map that a fit would use; `declared_kinds` has shape (n_columns,)."""
    return draw_sample_with_feature_map(matrix, declared_kinds)[1]


def draw_sample_with_feature_map(
    matrix: Matrix, declared_kinds: IntArray, weights: FloatArray | None = None
) -> tuple[Sample, FeatureMap]:
    """Draw a sample and fit its feature map.

    `declared_kinds` has shape (n_columns,) and `weights` (n_rows,).
    """
    n_nominal = int(np.count_nonzero(declared_kinds == NOMINAL))
    sample = draw_sample(matrix, matrix.row_summary, n_nominal, n_clusters=1, weights=weights)
    return sample, fit_feature_map(sample, declared_kinds)


def fit_feature_map(sample: Sample, declared_kinds: IntArray) -> FeatureMap:
    """Resolve each `AUTO` in `declared_kinds` (n_columns,), and encode the sample's columns.

    An undeclared column outside `sample.column_mask` gets the most frequent inferred kind.
    """
    sample_kinds = declared_kinds[sample.column_mask]
    moments = sample.matrix.compute_column_moments()
    # The sum of squares of non-negative integers equals their sum only if all are 0 or 1.
    is_invalid_binary = (sample_kinds == BINARY) & (moments.squared_sums != moments.sums)
    if is_invalid_binary.any():
        column = np.flatnonzero(sample.column_mask)[is_invalid_binary][0]
        raise InputError(
            f"Column {column} was declared binary, but has values above 1. "
            "Set its kind to ordinal or counts, or recode it as 0 and 1."
        )
    default_kind = COUNTS
    is_auto = sample_kinds == AUTO
    if is_auto.any():
        auto_matrix = sample.matrix if is_auto.all() else sample.matrix.take_columns(is_auto)
        auto_moments = moments if is_auto.all() else auto_matrix.compute_column_moments()
        inferred_kinds = _infer_column_kinds(auto_matrix, auto_moments, sample_kinds)
        sample_kinds[is_auto] = inferred_kinds
        default_kind = int(np.bincount(inferred_kinds).argmax())
    kinds = declared_kinds + (declared_kinds == AUTO) * np.int8(default_kind - AUTO)
    kinds[sample.column_mask] = sample_kinds
    encoding = make_encoding(sample.matrix, moments, sample_kinds)
    return FeatureMap(kinds, sample.column_mask, encoding, sample.pool_column)


def _infer_column_kinds(
    matrix: InMemoryMatrix, moments: ColumnMoments, declared_kinds: IntArray
) -> IntArray:
    """Return a kind for each column of `matrix`, which holds only the undeclared columns.

    Similar columns are classified jointly, because one sparse column has too little information.
    `declared_kinds` has one entry for every column of the sample, declared or not.
    """
    matrix, moments = _drop_rows_with_stray_cells(matrix, moments)
    n_columns = len(moments.sums)
    # A few numeric columns among categorical ones are usually ages, ratings or similar scales.
    n_categorical = int(np.count_nonzero((declared_kinds == ORDINAL) | (declared_kinds == NOMINAL)))
    is_mostly_categorical = n_columns < min(10, n_categorical + 1)
    if moments.max_value <= 2 or is_mostly_categorical:
        return np.full(n_columns, BINARY if moments.max_value <= 1 else ORDINAL)
    # Outlier columns and scales are mostly non-zero, unlike most columns of a wide table.
    is_dense = moments.means > 0.5
    if not is_dense.any() or (
        is_dense.sum() > _MAX_OUTLIER_COLUMNS and n_columns > _MAX_MIXED_KIND_COLUMNS
    ):
        return np.full(n_columns, _infer_common_kind(matrix, moments))
    inspected_rows = matrix.take_rows(slice(0, min(matrix.shape[0], _MAX_INSPECTED_ROWS)))
    dense_values = inspected_rows.take_columns(is_dense).to_floats(np.float32)
    column_maxima = np.fmax.reduce(dense_values, initial=0)
    kinds = np.full(n_columns, ORDINAL)
    is_outlier = np.zeros(n_columns, bool)
    is_outlier[is_dense] = _find_outlier_columns(column_maxima, dense_values, n_columns)
    common_kind = COUNTS
    if is_outlier.any():
        inliers = matrix.take_columns(~is_outlier)
        common_kind = _infer_common_kind(
            *_drop_rows_with_stray_cells(inliers, inliers.compute_column_moments())
        )
        kinds[~is_outlier] = common_kind
    if common_kind == COUNTS:  # large values are normal among counts, so reclassify all columns
        common_kind = _infer_common_kind(matrix, moments)
        kinds[:] = common_kind
    if common_kind == COUNTS:
        kinds[_find_ordinal_runs(np.flatnonzero(is_dense), column_maxima, dense_values)] = ORDINAL
    return kinds


def find_upper_end(values: Array, max_strays: int) -> float:
    """Return the largest of the 1-D `values` after excluding at most `max_strays` stray values.

    Stray values, such as typing errors, do not continue the distribution of the others: they lie
    beyond a wide gap, or are 100 times rarer than the value below them. The result is positive if
    any value is. `values` must have no NaN.
    """
    # An order statistic of a prefix is a lower bound of the result, which avoids a full sort.
    prefix = values[: 100 * (max_strays + 1)]
    rank = max(0, len(prefix) - 1 - max_strays)
    lower_bound = np.partition(prefix, rank)[rank]
    levels, counts = np.unique(values[values > lower_bound], return_counts=True)
    levels = np.r_[lower_bound, levels].astype(np.float64)
    counts = np.r_[np.count_nonzero(values == lower_bound), counts]
    n_above = counts.sum() - counts.cumsum()
    is_end = (np.r_[levels[1:], np.inf] > 1.5 * levels + 1) | (counts >= 100 * n_above)
    return float(min(levels[is_end & (n_above <= max_strays) & (levels > 0)], default=0))


def _drop_rows_with_stray_cells(
    matrix: InMemoryMatrix, moments: ColumnMoments
) -> tuple[InMemoryMatrix, ColumnMoments]:
    """Return the rows of `matrix` that do not exceed its `find_upper_end`, and their moments."""
    if moments.max_value <= 1:
        return matrix, moments
    n_rows, n_columns = matrix.shape
    summary = matrix.row_summary
    max_strays = min(
        _MAX_STRAYS_PER_NONZERO_CELL * summary.n_nonzero.sum(), _MAX_STRAYS_PER_ROW * n_rows
    )
    values = matrix.values
    if summary.n_missing.any():
        values = values[~matrix.is_missing(values)]
    upper_end = find_upper_end(values, round(max_strays))
    if upper_end == moments.max_value:
        return matrix, moments
    cells = matrix.encode_features(Encoding.make_identity(n_columns))[0]
    stray_rows = np.searchsorted(cells.indptr, np.flatnonzero(cells.values > upper_end), "right")
    matrix = matrix.take_rows(np.setdiff1d(np.arange(n_rows), stray_rows - 1))
    return matrix, matrix.compute_column_moments()


def _infer_common_kind(matrix: InMemoryMatrix, moments: ColumnMoments) -> int:
    """Return the single kind that best describes all columns of `matrix`."""
    if moments.max_value <= 1:
        return BINARY
    return ORDINAL if moments.max_value == 2 or _is_ordinal(matrix, moments) else COUNTS


def _find_outlier_columns(
    column_maxima: FloatArray, dense_values: FloatArray, n_columns: int
) -> BoolArray:
    """Flag the few dense columns, such as a duration, that far exceed the others' common maximum.

    `dense_values` (n_rows, n_dense) and `column_maxima` (n_dense,) cover the dense columns. The
    remaining columns among the `n_columns` are taken to have a maximum of 1.
    """
    sorted_maxima = np.sort(np.r_[column_maxima, np.ones(n_columns - len(column_maxima))])[::-1]
    for n_outliers in range(min(_MAX_OUTLIER_COLUMNS, (n_columns - 1) // 2), 0, -1):
        inlier_max = sorted_maxima[n_outliers]
        is_common_max = (
            inlier_max <= 2 or (sorted_maxima[n_outliers:] >= 0.8 * inlier_max).mean() >= 0.5
        )
        is_separated = sorted_maxima[n_outliers - 1] > max(1.5 * inlier_max, inlier_max + 4)
        if is_common_max and inlier_max <= _SLIDER_MAX_VALUE and is_separated:
            is_outlier: BoolArray = column_maxima > inlier_max
            zero_fractions = (dense_values[:, is_outlier] == 0).mean(axis=0)
            return is_outlier & bool((zero_fractions < 0.25).all())
    return np.zeros(len(column_maxima), bool)


def _find_ordinal_runs(
    column_indices: IntArray, column_maxima: FloatArray, dense_values: FloatArray
) -> IntArray:
    """Return the `column_indices` that form runs of adjacent rating items among count columns.

    The items of a run share a small maximum, often take that maximum, and are seldom 0.
    `dense_values` has shape (n_rows, n_dense), and the other arrays (n_dense,).
    """
    n_at_max = (dense_values == column_maxima).sum(axis=0)
    n_just_below_max = (dense_values == column_maxima - 1).sum(axis=0)
    is_item = (
        (n_at_max >= max(5, 0.03 * len(dense_values)))
        & (n_at_max < 6 * n_just_below_max)
        & (column_maxima > 2)
        & (column_maxima <= 11)
        & ((dense_values == 0).mean(axis=0) < 0.3)
        & (column_maxima < column_maxima.max())  # the overall maximum may be a cap on counts
    )
    item_indices, item_maxima = column_indices[is_item], column_maxima[is_item]
    is_run_start = (np.diff(item_indices, prepend=-2) > 1) | (np.diff(item_maxima, prepend=0) != 0)
    run_ids = np.cumsum(is_run_start)
    return np.asarray(item_indices[np.bincount(run_ids)[run_ids] >= _MIN_ORDINAL_RUN_LENGTH])


def _is_ordinal(matrix: InMemoryMatrix, moments: ColumnMoments) -> bool:
    """Return whether `matrix` holds scales rather than counts.

    Counts rarely take their maximum value, and have at least the variance of a Poisson variable.
    """
    n_at_max = np.count_nonzero(matrix.values == moments.max_value)
    n_nonzero = matrix.row_summary.n_nonzero.sum()
    if n_at_max >= max(5, 0.01 * n_nonzero):
        return not _has_capped_counts(matrix, moments.max_value)
    means, variances = moments.means, moments.variances
    # Sliders from 0 to 100 are scales, although few responses are at the maximum.
    if 0.9 * _SLIDER_MAX_VALUE <= moments.max_value <= _SLIDER_MAX_VALUE:
        is_slider = (means > _SLIDER_MAX_VALUE / 5) & (variances > 2 * means)
        if is_slider.mean() >= 0.8:
            return True
    is_underdispersed = variances < 0.75 * means
    column_weights = np.minimum(means, 1)
    return matrix.shape[0] >= 10 and bool(
        column_weights @ is_underdispersed > column_weights.sum() / 2
    )


def _has_capped_counts(matrix: InMemoryMatrix, max_value: int) -> bool:
    """Return whether value frequencies decay like counts, except for a spike at `max_value`."""
    values = matrix.values[:_MAX_INSPECTED_CELLS]
    # Values are binned, because single values of a long range are too rare to compare.
    bin_width = max(1, max_value // 5)
    n_low = np.count_nonzero((values >= 1) & (values <= bin_width))
    n_high = np.count_nonzero((values >= max_value - bin_width) & (values < max_value))
    has_spike = 1.5 * n_high < bin_width * np.count_nonzero(values == max_value)
    # Deep counts need not decay before the cap, but no scale that long piles up there.
    is_deep = max_value > _SLIDER_MAX_VALUE and measure_capped_fraction(matrix) > 0.3
    is_wide = matrix.shape[1] >= _MIN_COLUMNS_FOR_CAPPED_COUNTS
    return bool(is_wide and has_spike and (2 * n_high < n_low or (is_deep and n_high < 2 * n_low)))


def measure_capped_fraction(matrix: InMemoryMatrix) -> float:
    """Return the fraction of the nonzero cells that equal the largest, judged from a prefix."""
    values = matrix.values[: _MAX_INSPECTED_CELLS // 16]
    values = values[(values > 0) & ~matrix.is_missing(values)]
    return float(np.mean(values == values.max())) if len(values) else 0.0


def make_encoding(matrix: InMemoryMatrix, moments: ColumnMoments, kinds: IntArray) -> Encoding:
    """Create a feature for each numeric column and nominal category present in at least two rows.

    A feature that is non-zero in fewer rows cannot make two rows similar. `kinds` has one entry
    per column of `matrix`.
    """
    transforms = TRANSFORM_BY_KIND[kinds]
    sums = moments.sums.astype(np.float64)
    squared_sums = moments.squared_sums.astype(np.float64)
    feature_counts = (sums * sums > squared_sums).astype(np.int64)  # true with two non-zero cells
    nominal_columns = np.flatnonzero(kinds == NOMINAL)
    repeated_categories = []
    if len(nominal_columns):
        sorted_values = np.sort(matrix.take_columns(kinds == NOMINAL).to_array().T, axis=1)
        # Mark the second cell of each run of equal values. NaN compares unequal, so has no runs.
        is_second = sorted_values[:, 1:] == sorted_values[:, :-1]
        is_second[:, 1:] &= ~is_second[:, :-1].copy()
        is_second &= ~matrix.is_missing(sorted_values[:, 1:])
        feature_counts[nominal_columns] = is_second.sum(axis=1)
        repeated_categories = sorted_values[:, 1:][is_second]
    if not feature_counts.any():  # later stages need at least one feature
        transforms[0] = PASSTHROUGH
        feature_counts[0] = 1
    indptr = np.concatenate([[0], np.cumsum(feature_counts)])
    category_values = np.zeros(indptr[-1], np.int64)
    category_values[np.repeat(transforms == ONE_HOT, feature_counts)] = repeated_categories
    depth = _choose_target_depth(matrix, transforms == LOG1P)
    return Encoding(transforms, indptr, category_values, depth)


def _choose_target_depth(matrix: InMemoryMatrix, is_count: BoolArray) -> float:
    """Return the total to which the `is_count` (n_columns,) columns are scaled, or 0 for none.

    The target is the median row total. Scaling a shallow row far up turns its sampling zeros into
    structure, so the target is capped at `_DEEP_ROW_TOTAL` or the 10th percentile, if higher.
    """
    if is_count.sum() < _MIN_COLUMNS_FOR_DEPTH_SCALING:
        return 0.0
    totals = (matrix if is_count.all() else matrix.take_columns(is_count)).row_summary.totals
    first_decile, median = np.quantile(totals[totals > 0] if totals.any() else [1], (0.1, 0.5))
    return float(max(first_decile, min(median, _DEEP_ROW_TOTAL)))
