"""Result tables as CSV and as QIIME 2 metadata.

In this module, `ids` and `exclusion_codes` have one entry per row of the input table. An exclusion
code is an index into `EXCLUSION_REASONS`, and is 0 for an included row. A `Prediction` covers only
the included rows. The `iter_*` functions yield chunks of rows to limit memory use.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, Any

import numpy as np
import polars as pl

from radixel._base.threads import make_chunk_slices
from radixel._base.types import FloatArray, IntArray
from radixel.describe.markers import Marker
from radixel.model.hierarchy import Hierarchy
from radixel.model.interface import Prediction
from radixel.model.model import Model
from radixel.model.typicality import OUTLIER_THRESHOLD
from radixel.pipeline.row_filter import EXCLUSION_REASONS

_ROWS_PER_CHUNK = 2**16
_NUMBER_PATTERN = r"^[+-]?\d*\.?\d*$"


def iter_prediction_frames(
    ids: Sequence[Any] | None, exclusion_codes: IntArray, prediction: Prediction, model: Model
) -> Iterator[pl.DataFrame]:
    """Yield the cluster, probability and coordinates of every row. Excluded rows get cluster -1."""
    max_probabilities = prediction.max_probabilities
    typicality = prediction.typicality
    # Outliers keep their cluster, and are flagged by one extra code in the reason column.
    reason_texts = pl.Series([None, *EXCLUSION_REASONS[1:], "unlike the fitted rows"])
    reason_codes = exclusion_codes.copy()
    if typicality is not None:
        outlier_rows = np.flatnonzero(exclusion_codes == 0)[typicality < OUTLIER_THRESHOLD]
        reason_codes[outlier_rows] = len(EXCLUSION_REASONS)
    has_reason_column = reason_codes.any()

    def build_columns(rows: slice) -> dict[str, Any]:
        labels = prediction.labels[rows]
        if max_probabilities is None:
            probabilities = np.full(rows.stop - rows.start, np.nan)
        else:
            probabilities = max_probabilities[rows].round(6)
        trailing_columns = {}
        if typicality is not None:
            trailing_columns["typicality"] = pl.Series(typicality[rows]).round_sig_figs(4)
        if model.cluster_names:
            trailing_columns["name"] = pl.Series(model.cluster_names).gather(labels)
        if model.cluster_names and max_probabilities is not None:
            # Report the total probability of all clusters that have the predicted name.
            by_class = model.sum_by_cluster_name(prediction.take_rows(rows).probabilities)
            class_indices = np.array([model.classes.index(name) for name in model.cluster_names])
            probabilities = by_class[np.arange(len(by_class)), class_indices[labels]].round(6)
        return {
            "cluster": labels,
            "probability": pl.Series(probabilities, nan_to_null=True),
            **{f"z{axis}": z for axis, z in enumerate(prediction.coordinates[rows].T, 1)},
            **trailing_columns,
        }

    for table_rows, frame in _iter_padded_frames(ids, exclusion_codes, build_columns):
        if has_reason_column:
            column_index = frame.width - (typicality is not None) - bool(model.cluster_names)
            reasons = reason_texts.gather(reason_codes[table_rows]).alias("reason")
            frame.insert_column(column_index, reasons)
        yield frame.with_columns(pl.col("cluster").fill_null(-1))


def iter_membership_frames(
    ids: Sequence[Any] | None,
    exclusion_codes: IntArray,
    model: Model,
    get_memberships: Callable[[slice], FloatArray],
) -> Iterator[pl.DataFrame]:
    """Yield probabilities or proportions, with one column per cluster or distinct cluster name.

    `get_memberships` maps a slice of the included rows to an array (n_slice_rows, n_clusters).
    """
    class_names = [f"name {name}" if name == "id" else name for name in model.classes]
    name_frame = pl.DataFrame({"name": class_names}, {"name": pl.String})
    escaped_names = _escape_formulas(name_frame, _NUMBER_PATTERN)["name"].to_list()
    column_names = escaped_names or [f"cluster{k}" for k in range(model.n_clusters)]

    def build_columns(rows: slice) -> dict[str, Any]:
        memberships = model.sum_by_cluster_name(get_memberships(rows)).round(6)
        return dict(zip(column_names, memberships.T, strict=True))

    return (frame for _, frame in _iter_padded_frames(ids, exclusion_codes, build_columns))


def _iter_padded_frames(
    ids: Sequence[Any] | None,
    exclusion_codes: IntArray,
    build_columns: Callable[[slice], dict[str, Any]],
) -> Iterator[tuple[slice, pl.DataFrame]]:
    """Yield (slice of table rows, frame), adding the id column and nulls for excluded rows.

    `build_columns` maps a slice of the included rows to the columns for those rows.
    """
    n_included_before = np.concatenate([[0], np.cumsum(exclusion_codes == 0)])
    for rows in make_chunk_slices(len(exclusion_codes), _ROWS_PER_CHUNK):
        included_rows = slice(n_included_before[rows.start], n_included_before[rows.stop])
        frame = pl.DataFrame(build_columns(included_rows))
        if exclusion_codes[rows].any():
            is_excluded = pl.Series(exclusion_codes[rows] > 0)
            frame_indices = pl.Series(n_included_before[rows] - included_rows.start)
            frame = frame.select(pl.all().gather(frame_indices.set(is_excluded, None)))
        yield rows, frame.insert_column(0, _build_id_column(ids, rows))


def iter_level_frames(
    ids: Sequence[Any] | None,
    exclusion_codes: IntArray,
    prediction: Prediction,
    hierarchy: Hierarchy,
) -> Iterator[pl.DataFrame]:
    """Yield the cluster of every row at each level of `hierarchy`. Excluded rows get -1."""
    names = [f"k{k}" for k in hierarchy.cluster_counts]

    def build_columns(rows: slice) -> dict[str, Any]:
        return dict(zip(names, prediction.level_labels[rows].T, strict=True))

    for _, frame in _iter_padded_frames(ids, exclusion_codes, build_columns):
        yield frame.with_columns(pl.col(names).fill_null(-1))


def _build_id_column(ids: Sequence[Any] | None, rows: slice) -> pl.Series:
    """Return the ids of `rows`, or 1-based row numbers if `ids` is None."""
    return pl.Series("id", np.arange(rows.start, rows.stop) + 1 if ids is None else ids[rows])


def build_markers_frame(markers: list[Marker]) -> pl.DataFrame:
    """Return one row per marker, with floats rounded to five significant figures."""
    dtypes = (pl.Int64, pl.Int64, *[pl.String] * 3, *[pl.Float64] * 3, pl.String)
    frame = pl.DataFrame(markers, dict(zip(Marker._fields, dtypes, strict=True)), orient="row")
    return frame.with_columns(pl.col(pl.Float64).round_sig_figs(5))


def write_csv(
    frames: Iterable[pl.DataFrame],
    stream: IO[bytes],
    separator: str = ",",
    safe_pattern: str = _NUMBER_PATTERN,
) -> None:
    """Write `frames` as one UTF-8 table, escaping formulas that do not match `safe_pattern`."""
    for index, frame in enumerate(frames):
        escaped_frame = _escape_formulas(frame, safe_pattern)
        text = escaped_frame.write_csv(separator=separator, include_header=index == 0)
        stream.write(text.encode())


def _escape_formulas(frame: pl.DataFrame, safe_pattern: str) -> pl.DataFrame:
    """Prefix an apostrophe to strings that a spreadsheet would evaluate as formulas.

    This prevents CSV injection. Strings that match the regular expression `safe_pattern` are
    unchanged.
    """
    text = pl.col(pl.String)
    is_formula = text.str.contains(r"^\s*[=+\-@]|^[\t\r]") & ~text.str.contains(safe_pattern)
    return frame.with_columns(pl.when(is_formula).then("'" + text).otherwise(text).name.keep())


def write_qiime_metadata(frames: Iterator[pl.DataFrame], stream: IO[bytes]) -> None:
    """Write the output of `iter_prediction_frames` as a QIIME 2 metadata file.

    QIIME 2 reads an empty cell in any column as a missing value, so nulls need no conversion.
    """
    qiime_frames = (
        frame.drop("reason", strict=False).rename({"id": "sample-id"}) for frame in frames
    )
    first_frame = next(qiime_frames)
    column_types = ["#q2:types", "categorical", *["numeric"] * (first_frame.width - 2)]
    types_frame = pl.DataFrame([column_types], first_frame.columns, orient="row")
    all_frames = chain([types_frame, first_frame], qiime_frames)
    # Sample ids must equal the ids in the feature table, so an id such as "-a.1" is not escaped.
    # A string that matches this pattern cannot call a spreadsheet function.
    write_csv(all_frames, stream, "\t", safe_pattern=r"^[+-][\w.-]*$")
