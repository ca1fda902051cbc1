"""Groups too rare to show in the sample, which stand apart once every row has coordinates."""

import numpy as np

from radixel._base.threads import make_chunk_slices, map_in_parallel
from radixel._base.types import FloatArray, IntArray
from radixel.matrix.base import Matrix
from radixel.methods.adaptive.graph import find_closed_sets, find_neighbors
from radixel.methods.adaptive.labels import compute_centroids, get_member_indices
from radixel.methods.adaptive.sample import Sample, is_mostly_missing
from radixel.methods.adaptive.tuning import Tuning

_N_SEARCHED_ROWS = 1500
_MAX_KEPT_ROWS = 100  # per small cluster
_MAX_RARE_FRACTION = 0.02  # of the sample


def find_rare_rows(
    matrix: Matrix, sample: Sample, coordinates: FloatArray, labels: IntArray, tuning: Tuning
) -> IntArray:
    """Return rows to add to the sample, or none unless the outliers contain a group.

    `coordinates` (n_rows, d) and `labels` (n_rows,) cover the whole table.
    """
    summary = matrix.row_summary
    distances, scales = _compute_centroid_distances(coordinates, labels, sample.row_indices)
    sample_sizes = np.bincount(labels[sample.row_indices], minlength=len(scales))
    is_small = sample_sizes < _MAX_RARE_FRACTION * len(sample)
    # A small, diffuse cluster may be several rare groups, so its rows count as outliers.
    median_scale = np.median(scales[labels[sample.row_indices]])
    scales[is_small & (scales > tuning.min_rare_distance * median_scale)] = median_scale / 2
    scores = distances / scales[labels]
    scores[is_mostly_missing(summary.n_missing, matrix.shape[1]) | (summary.totals == 0)] = 0
    n_outliers = max(1, min(_N_SEARCHED_ROWS, len(labels) // 10))
    threshold = np.partition(scores, -n_outliers)[-n_outliers]

    def sort_distinct(rows: IntArray) -> IntArray:  # duplicates are no group
        return rows[np.unique(summary.hashes[rows], return_index=True)[1]]

    rows = sort_distinct(np.flatnonzero(scores > threshold))
    if len(rows) > tuning.n_neighbors:  # keep those closer to their neighbours than to a centroid
        points = coordinates[rows]
        offsets = points - points[find_neighbors(points, tuning.n_neighbors)[:, -1]]
        rows = rows[np.vecdot(offsets, offsets) < 0.8 * distances[rows]]
    excess = scores[rows] / (threshold + 1e-30)
    # The tail of an ordinary cluster can be a closed set too, but lies just beyond the threshold.
    if len(rows) <= tuning.n_neighbors or not any(
        np.median(excess[members]) > tuning.min_rare_distance
        for members in find_closed_sets(find_neighbors(coordinates[rows], tuning.n_neighbors))
    ):
        return rows[:0]
    # The second sample is smaller, so it must also keep the rare groups that the first one found.
    is_known = is_small[labels] & (scores <= threshold)
    known_rows = sort_distinct(np.flatnonzero(is_known))
    known_groups = get_member_indices(labels[known_rows], len(scales))
    kept = (known_rows[members[:_MAX_KEPT_ROWS]] for members in known_groups)
    return np.concatenate([rows[excess > 1.2], *kept])


def _compute_centroid_distances(
    coordinates: FloatArray, labels: IntArray, sample_rows: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return each row's squared distance from its centroid, and each cluster's mean of that."""
    sample_labels = labels[sample_rows]
    sizes, centroids = compute_centroids(coordinates[sample_rows], sample_labels, labels.max() + 1)

    def compute_chunk(rows: slice) -> FloatArray:
        offsets = coordinates[rows] - centroids.astype(coordinates.dtype)[labels[rows]]
        return np.asarray(np.einsum("ij,ij->i", offsets, offsets))

    chunks = make_chunk_slices(len(labels), 2**15)
    distances = np.concatenate(map_in_parallel(compute_chunk, chunks))
    means = np.bincount(sample_labels, distances[sample_rows], len(sizes)) / np.maximum(sizes, 1)
    return distances, means + 1e-12
