"""Data for the report's scatter plot, quantised and base64-encoded to keep the file small.

`page/scatter.js` decodes this data.
"""

from base64 import b64encode
from typing import Any

import numpy as np

from radixel._base.text import truncate_middle
from radixel._base.types import Array, FloatArray, IntArray
from radixel.describe.analysis import Analysis
from radixel.describe.markers import build_marker, format_marker_name
from radixel.output.row_sampling import sample_scatter_rows
from radixel.table.kinds import COUNTS

_MAX_POINTS = 50_000
_MAX_BYTES = 4_000_000
_MAX_MARKERS = 30
_MAX_ID_LENGTH = 300
_MISSING_CODE = 255  # the largest uint8
_MAX_AXIS_CODE = 65535  # the largest uint16


def build_scatter_data(analysis: Analysis) -> dict[str, Any]:
    """Return the ids, coordinates, labels and colour variables of a sample of the included rows."""
    prediction = analysis.fit.prediction
    layout = analysis.fit.model.layout
    ids = analysis.table.ids
    table_indices = np.flatnonzero(analysis.exclusion_codes == 0)
    n_axes = prediction.coordinates.shape[1]

    def format_ids(rows: IntArray) -> list[str]:
        full_ids = (str(i + 1 if ids is None else ids[i]) for i in table_indices[rows].tolist())
        return [truncate_middle(full_id, _MAX_ID_LENGTH) for full_id in full_ids]

    # Estimate the encoded size of a row, taking the mean id length from the first rows.
    first_ids = format_ids(np.arange(min(len(table_indices), 500)))
    bytes_per_id = len("".join(first_ids).encode()) // len(first_ids)
    cluster_counts = analysis.fit.model.hierarchy.cluster_counts
    n_code_bytes = len(cluster_counts) + len(analysis.cross_tables) + _MAX_MARKERS
    bytes_per_row = 2 * n_axes + n_code_bytes + 10 + bytes_per_id
    n_points = min(_MAX_POINTS, _MAX_BYTES // bytes_per_row)
    rows = sample_scatter_rows(analysis.member_indices, n_points)

    axes = {f"z{axis}": z for axis, z in enumerate(prediction.coordinates[rows].T, 1)}
    if layout is not None and prediction.layout_coordinates is not None and len(layout.positions):
        positions = layout(prediction.layout_coordinates[rows])
        axes = dict(zip(("map 1", "map 2"), positions.T, strict=True)) | axes
    row_scores = {"probability": prediction.max_probabilities, "typicality": prediction.typicality}
    score_variables = [
        _encode_continuous_variable(name, scores[rows], (0, 1))
        for name, scores in row_scores.items()
        if scores is not None
    ]
    return {
        "ids": format_ids(rows),
        "axes": [_encode_axis(name, coordinates) for name, coordinates in axes.items()],
        "levelLabels": [
            _encode_base64(labels, "u1" if k <= 256 else "<u2")
            for k, labels in zip(cluster_counts, prediction.level_labels[rows].T, strict=True)
        ],
        # The modulo maps the missing code, -1, to _MISSING_CODE.
        "categoryCodes": [
            _encode_base64(cross_table.codes[rows] % (_MISSING_CODE + 1), "u1")
            for cross_table in analysis.cross_tables
        ],
        "continuousVariables": score_variables + _encode_marker_variables(analysis, rows),
    }


def _encode_marker_variables(analysis: Analysis, rows: IntArray) -> list[dict[str, Any]]:
    """Encode the values of the top markers at `rows`, shape (n_points,), as colour variables.

    Only the training sample is in memory. To avoid another pass over the table, rows outside the
    sample are encoded as missing, and markers whose columns are not in the sample are skipped.
    """
    sample = analysis.fit.sample
    assert sample is not None
    profiles = analysis.profiles
    contrasts = profiles.contrasts
    n_clusters = analysis.fit.model.n_clusters
    n_per_cluster = max(1, min(5, _MAX_MARKERS // n_clusters))
    cluster_by_feature = {
        feature: k
        for k in range(n_clusters)
        for feature in contrasts.select_top_features(
            k, n_per_cluster, profiles.two_sided_mask
        ).tolist()
    }
    source_columns = (
        contrasts.column_indices
        if profiles.source_column_indices is None
        else profiles.source_column_indices[contrasts.column_indices]
    )
    features = [
        feature for feature in cluster_by_feature if sample.column_mask[source_columns[feature]]
    ][:_MAX_MARKERS]
    if not features:
        return []
    marker_mask = np.zeros(len(sample.column_mask), bool)
    marker_mask[source_columns[features]] = True
    marker_matrix = sample.matrix.take_columns(marker_mask[sample.column_mask]).to_floats()
    sample_indices = np.full(len(analysis.fit.prediction.labels), -1)
    sample_indices[sample.row_indices] = np.arange(len(sample))
    variables = []
    for feature in features:
        j = contrasts.column_indices[feature]
        marker = build_marker(
            profiles.table, profiles.kinds, contrasts, cluster_by_feature[feature], 0, feature
        )
        name = format_marker_name(marker)
        values = marker_matrix[:, np.count_nonzero(marker_mask[: source_columns[feature]])]
        if marker.level is not None:
            name = f"{name} = {marker.level}"
            values = np.where(np.isnan(values), np.nan, values == contrasts.category_codes[feature])
        elif profiles.kinds[j] == COUNTS:
            name = f"{name}, log(1 + count)"
            values = np.log1p(values)
        else:
            values = values + profiles.code_offsets[j]
        observed_values = values[~np.isnan(values)]
        if len(observed_values):
            # Rows outside the sample have index -1, which selects the appended NaN.
            point_values = np.append(values, np.nan)[sample_indices[rows]]
            bounds = float(observed_values.min()), float(observed_values.max())
            variables.append(_encode_continuous_variable(name, point_values, bounds))
    return variables


def _encode_axis(name: str, coordinates: FloatArray) -> dict[str, Any]:
    """Quantise `coordinates`, shape (n_points,), to 16 bits over their range."""
    low = float(coordinates.min())
    extent = float(np.ptp(coordinates)) or 1.0
    codes = np.rint((coordinates - low) / extent * _MAX_AXIS_CODE)
    return {"name": name, "min": low, "extent": extent, "codes": _encode_base64(codes, "<u2")}


def _encode_continuous_variable(
    name: str, values: FloatArray, bounds: tuple[float, float]
) -> dict[str, Any]:
    """Quantise `values`, shape (n_points,), to 0..254 over `bounds`. NaN becomes 255."""
    low, high = map(float, bounds)
    codes = np.nan_to_num(
        np.rint((values - low) / (high - low or 1) * (_MISSING_CODE - 1)), nan=_MISSING_CODE
    )
    return {"name": name, "min": low, "max": high, "codes": _encode_base64(codes, "u1")}


def _encode_base64(values: Array, dtype: str) -> str:
    """Cast `values`, shape (n_points,), to `dtype` and return the bytes in base64."""
    return b64encode(values.astype(dtype).tobytes()).decode()
