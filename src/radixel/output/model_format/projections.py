"""Serialisation and validated deserialisation of each projection type."""

from collections.abc import Callable
from functools import singledispatch

import numpy as np

from radixel._base.deferred import Deferred
from radixel.kernels.cells import MAX_CELL_VALUE
from radixel.kernels.features import LOG1P, ONE_HOT, PASSTHROUGH
from radixel.matrix.records import Encoding
from radixel.model.adaptive import AdaptiveProjection
from radixel.model.features import TRANSFORM_BY_KIND, FeatureMap, FeatureScales
from radixel.model.positional import PositionalProjection
from radixel.output.model_format.auxiliary_models import (
    read_proportion_model,
    read_typicality,
    serialize_proportion_model,
    serialize_typicality,
)
from radixel.output.model_format.section import (
    MAX_FLOAT32_FACTOR,
    MIN_POSITIVE,
    Document,
    Section,
    remap_codes,
)
from radixel.table.kinds import BINARY, COUNTS, NOMINAL, ORDINAL

_STORED_KIND_CODES = {COUNTS: 1, BINARY: 2, ORDINAL: 3, NOMINAL: 4}
_STORED_TRANSFORM_CODES = {PASSTHROUGH: 0, LOG1P: 1, ONE_HOT: 2}


@singledispatch
def serialize_projection(projection: object) -> Document:
    """Return the "projection" section of a model document."""
    raise NotImplementedError


@serialize_projection.register
def _serialize_positional_projection(projection: PositionalProjection) -> Document:
    return {
        "type": "positional",
        "base": projection.base,
        "n_components": projection.n_components,
        "weights": projection.weights,
        "blocks": projection.blocks,
        "column_means": projection.column_means,
    }


def read_positional_projection(section: Section, n_columns: int) -> PositionalProjection:
    """Read a projection of type "positional"."""
    base = section.get_int("base", 2)
    n_components = section.get_int("n_components", 1, n_columns)
    blocks = section.get_array("blocks", np.int32, (n_columns,), 0, n_components - 1)
    section.validate_key(
        len(np.unique(blocks)) == n_components,
        "blocks",
        f"an assignment that uses all {n_components} components",
    )
    return PositionalProjection(
        base=base,
        n_components=n_components,
        weights=section.get_array("weights", float, (n_columns,), 1, base),
        blocks=blocks,
        column_means=section.get_array("column_means", float, (n_columns,), 0, base),
    )


@serialize_projection.register
def _serialize_adaptive_projection(projection: AdaptiveProjection) -> Document:
    kinds, column_mask, encoding, pool_column = projection.feature_map
    # The array `total_axis` is either empty or (centre, scale).
    total_axis = dict(zip(("centre", "scale"), projection.total_axis.tolist(), strict=False))
    return {
        "type": "adaptive",
        "n_components": projection.n_components,
        "kinds": remap_codes(kinds, _STORED_KIND_CODES),
        "used": column_mask,
        "pool": pool_column,
        "transforms": remap_codes(encoding.transforms, _STORED_TRANSFORM_CODES),
        "feature_indptr": encoding.indptr,
        "levels": encoding.category_values,
        "depth": encoding.depth,
        "lows": projection.scales.offsets,
        "units": projection.scales.factors,
        "ceilings": projection.scales.upper_bounds,
        "means": projection.means,
        "weights": projection.weights,
        "unit_rows": projection.normalize_rows,
        "loadings": projection.loadings,
        "offsets": projection.offsets,
        "total_axis": total_axis or None,
        "sample_keys": projection.sample_keys,
        "sample_coordinates": projection.sample_coordinates,
        "usual_answers": projection.full_row_size,
        "typicality": projection.typicality and serialize_typicality(projection.typicality.value),
        "shares": projection.linear_projection
        and serialize_proportion_model(projection.linear_projection.value),
    }


def read_adaptive_projection(
    section: Section, n_columns: int, n_batches: int
) -> AdaptiveProjection:
    """Read a projection of type "adaptive", including its auxiliary models."""
    feature_map = _read_feature_map(section, n_columns)
    feature_shape = feature_map.encoding.category_values.shape
    loadings = section.get_array(
        "loadings", np.float32, (*feature_shape, None), -MAX_FLOAT32_FACTOR, MAX_FLOAT32_FACTOR
    )
    n_axes = loadings.shape[1]
    n_components = section.get_int("n_components", 1, n_axes)
    sample_keys = section.get_increasing_array("sample_keys", np.uint64)
    n_sample_rows = len(sample_keys)
    total_axis = np.empty(0)
    if section.has_value("total_axis"):
        axis_section = section.get_section("total_axis")
        total_axis = np.array(
            [axis_section.get_float("centre", 0), axis_section.get_float("scale", 1e-60)]
        )
    sample_coordinates = section.get_array("sample_coordinates", float, (n_sample_rows, None))
    # A "levels" or "tree" classifier needs every axis. Other models store only the components.
    n_all_axes = n_axes + section.has_value("total_axis")
    section.validate_key(
        sample_coordinates.shape[1] in (n_components, n_all_axes),
        "sample_coordinates",
        f"{n_components} or {n_all_axes} columns wide, got {sample_coordinates.shape[1]}",
    )

    def read_auxiliary_model[T](
        key: str, read_section: Callable[[Section, FeatureMap, int, int, int], T]
    ) -> Deferred[T] | None:
        if not section.has_value(key):
            return None
        subsection = section.get_section(key)
        return Deferred.from_value(
            read_section(subsection, feature_map, n_batches, n_sample_rows, n_components)
        )

    return AdaptiveProjection(
        feature_map=feature_map,
        scales=FeatureScales(
            offsets=section.get_array("lows", float, feature_shape, 0, 2 * MAX_CELL_VALUE),
            factors=section.get_array("units", float, feature_shape, MIN_POSITIVE, 1),
            upper_bounds=section.get_array("ceilings", float, feature_shape, 0, MAX_FLOAT32_FACTOR),
        ),
        means=section.get_array("means", float, feature_shape, 0, 2 * MAX_CELL_VALUE),
        weights=section.get_array(
            "weights", float, feature_shape, MIN_POSITIVE, MAX_FLOAT32_FACTOR
        ),
        normalize_rows=section.get_value("unit_rows", bool),
        loadings=loadings,
        offsets=section.get_array("offsets", float, (n_batches + 1, n_axes)),
        total_axis=total_axis,
        n_components=n_components,
        sample_keys=sample_keys,
        sample_coordinates=sample_coordinates,
        full_row_size=section.get_float("usual_answers", 0),
        typicality=read_auxiliary_model("typicality", read_typicality),
        linear_projection=read_auxiliary_model("shares", read_proportion_model),
    )


def _read_feature_map(section: Section, n_columns: int) -> FeatureMap:
    """Read the mapping from columns to features, and check that its arrays are consistent."""
    kinds = section.get_codes("kinds", _STORED_KIND_CODES, n_columns)
    column_mask = section.get_array("used", bool, (n_columns,))
    transforms = section.get_codes("transforms", _STORED_TRANSFORM_CODES, int(column_mask.sum()))
    indptr = section.get_array("feature_indptr", np.int64, (len(transforms) + 1,), 0, 2**31 - 1)
    feature_counts = np.diff(indptr)
    is_one_hot = transforms == ONE_HOT
    section.validate_key(
        indptr[0] == 0 < indptr[-1]
        and feature_counts.min() >= 0
        and (feature_counts[~is_one_hot] <= 1).all(),
        "feature_indptr",
        "non-decreasing from 0 to a positive total, with steps above 1 only for one-hot columns",
    )
    expected_transforms = TRANSFORM_BY_KIND[kinds[column_mask]]
    # If a table has no usable feature, the fit passes the first column through, whatever its kind.
    if indptr[-1] == 1 == feature_counts[0] and transforms[0] == PASSTHROUGH:
        expected_transforms[0] = PASSTHROUGH
    section.validate_key(
        (transforms == expected_transforms).all(), "transforms", "consistent with kinds"
    )
    category_values = section.get_array("levels", np.int64, (int(indptr[-1]),), 0, MAX_CELL_VALUE)
    is_same_column = np.diff(np.repeat(np.arange(len(feature_counts)), feature_counts)) == 0
    section.validate_key(
        (np.diff(category_values)[is_same_column] > 0).all(),
        "levels",
        "strictly increasing within each column",
    )
    depth = section.get_float("depth", 0)
    section.validate_key(
        depth == 0 or LOG1P in transforms, "depth", f"0 if no column holds counts, got {depth:g}"
    )
    pool_column = section.get_int("pool", 0, n_columns - 1) if section.has_value("pool") else None
    section.validate_key(
        pool_column is None or (column_mask[pool_column] and not is_one_hot.any()),
        "pool",
        f"the index of a used column in a model with no one-hot columns, got {pool_column}",
    )
    encoding = Encoding(transforms, indptr, category_values, depth)
    return FeatureMap(kinds, column_mask, encoding, pool_column)
