"""The density of rows along the axis through the centroids of two groups."""

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.kernels.jit import fastmath_kernel, kernel, kernel_helper

_N_BINS = 8


@fastmath_kernel
def project_onto_centroid_axis(
    points: FloatArray,
    row_indices: IntArray,
    centroid: FloatArray,
    other_centroid: FloatArray,
    out: FloatArray,
) -> None:
    """Compute each row's signed distance from the centroids' midpoint, positive towards `centroid`.

    `row_indices` is the group whose mean is `centroid`. Each row is left out of that mean;
    otherwise any group would appear separated in high dimensions.

    Inputs: `points` (n_rows, d); `row_indices` (group_size,); `centroid`, `other_centroid` (d,).
    Output: `out` (group_size,).
    """
    axis = centroid - other_centroid
    squared_length = 0.0
    for j in range(len(axis)):
        squared_length += axis[j] * axis[j]
    for i in range(len(row_indices)):
        point = points[row_indices[i]]
        projection, self_influence = 0.0, 0.0
        for j in range(len(axis)):
            from_midpoint = point[j] - (centroid[j] + other_centroid[j]) / 2
            projection += from_midpoint * axis[j]
            self_influence += from_midpoint * (point[j] - centroid[j])
        # The row's influence parallel to the axis only rescales the axis, so it is not corrected.
        self_influence -= (projection - squared_length / 2) * projection / squared_length
        out[i] = (projection - self_influence / (len(row_indices) - 1)) / np.sqrt(squared_length)


@kernel_helper
def _compute_density_deficit_z(
    count: float, width: float, other_count: float, other_width: float
) -> float:
    """Return a z-score for `count / width < other_count / other_width`, or 0 if that is false.

    The score is the square root of the binomial deviance from equal densities in the two windows.
    """
    expected = (count + other_count) * width / (width + other_width)
    if count >= expected:
        return 0.0
    other_term = other_count * np.log(other_count / (count + other_count - expected))
    return float(
        np.sqrt(2 * max(0, other_term + (count * np.log(count / expected) if count else 0)))
    )


@kernel
def measure_density_valley(positions: FloatArray, n_lower: int) -> tuple[float, float]:
    """Return the density ratio of the valley between two groups, and a z-score for ratio < 1.

    The ratio is the minimum density between the groups divided by the density of the sparser group.

    Input: `positions` (n_rows,), whose first `n_lower` entries are the group with the lower mean.
    """
    lower_mean, lower_std = _compute_mean_and_std(positions[:n_lower])
    upper_mean, upper_std = _compute_mean_and_std(positions[n_lower:])
    density_ratio, z_score = 1.0, 0.0
    # A group's density is measured within `n_stds` of its mean. The wider window includes every
    # row of a very small group.
    for n_stds in (1.0, 2.0):
        start, stop = lower_mean + n_stds * lower_std, upper_mean - n_stds * upper_std
        if stop <= start:
            break
        histogram = np.zeros(_N_BINS + 1)
        lower_count, upper_count = 0.0, 0.0
        for position in positions:
            lower_count += 2 * lower_mean - start <= position <= start
            upper_count += stop <= position <= 2 * upper_mean - stop
            if start < position < stop:
                histogram[min(_N_BINS - 1, int((position - start) / (stop - start) * _N_BINS))] += 1
        lower_width, upper_width = 2 * (start - lower_mean), 2 * (upper_mean - stop)
        sparser_density = min(lower_count / lower_width, upper_count / upper_width)
        for first_bin in range(_N_BINS):
            count = 0.0
            for last_bin in range(first_bin, _N_BINS):
                count += histogram[last_bin]
                width = (last_bin - first_bin + 1) * (stop - start) / _N_BINS
                density_ratio = min(density_ratio, (count + 1) / width / sparser_density)
                lower_z = _compute_density_deficit_z(count, width, lower_count, lower_width)
                upper_z = _compute_density_deficit_z(count, width, upper_count, upper_width)
                z_score = max(z_score, min(lower_z, upper_z))
    return density_ratio, z_score


@kernel_helper
def _compute_mean_and_std(values: FloatArray) -> tuple[float, float]:
    """Return the mean and a strictly positive sample standard deviation of `values` (n_values,)."""
    mean = squared_sum = 0.0
    for value in values:
        mean += value / len(values)
    for value in values:
        squared_sum += (value - mean) ** 2
    return mean, np.sqrt(squared_sum / (len(values) - 1)) + 1e-6 * abs(mean) + 1e-30
