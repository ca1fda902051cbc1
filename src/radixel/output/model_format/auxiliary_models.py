"""Serialisation and validated deserialisation of the typicality, proportion and layout models."""

import numpy as np

from radixel.model.divergence import MultinomialDivergence, SquaredDistanceDivergence
from radixel.model.features import FeatureMap, build_raw_count_encoding, include_dropped_features
from radixel.model.layout import Layout
from radixel.model.linear_projection import LinearProjection
from radixel.model.normalizer import SphericalNormalizer
from radixel.model.typicality import (
    MAX_REFERENCE_ROWS,
    DivergenceCalibration,
    NeighborDistanceScorer,
    TypicalityScorer,
)
from radixel.output.model_format.section import MAX_FLOAT32_FACTOR, MIN_POSITIVE, Document, Section

_MAX_MEAN = 2.0**41
_FACTOR_BOUNDS = -MAX_FLOAT32_FACTOR, MAX_FLOAT32_FACTOR
_UNIT_VECTOR_BOUNDS = -1.001, 1.001  # with a tolerance for rounding error


def serialize_typicality(scorer: TypicalityScorer) -> Document:
    """Return the "typicality" section. Keys that the divergence type does not use are null."""
    divergence = scorer.divergence
    calibration = scorer.calibration
    neighbor_scorer = scorer.neighbor_scorer
    return {
        "means": divergence.means,
        "entropy_slopes": getattr(divergence, "entropy_slopes", None),
        "precisions": getattr(divergence, "precisions", None),
        "usual": getattr(divergence, "mean_contributions", None),
        "offsets": calibration.offsets,
        "amounts": calibration.median_log_coverage,
        "batch_offsets": calibration.batch_offsets,
        "knots": calibration.knots,
        "medians": calibration.medians,
        "spreads": calibration.spreads,
        "axis_scales": neighbor_scorer.normalizer.scales,
        "lift": neighbor_scorer.normalizer.bias_coordinate,
        "references": neighbor_scorer.reference_rows,
        "usual_scores": neighbor_scorer.medians_and_spreads,
        "least_amount": np.array([neighbor_scorer.min_log_coverage]),
        "sample_z": scorer.sample_z_scores,
    }


def read_typicality(
    section: Section, feature_map: FeatureMap, n_batches: int, n_sample_rows: int, n_components: int
) -> TypicalityScorer:
    """Read the "typicality" section.

    The divergence is a squared distance if "precisions" is not null, and multinomial otherwise.
    """
    encoding = include_dropped_features(feature_map.encoding)
    feature_shape = encoding.category_values.shape
    is_squared_distance = section.has_value("precisions")
    section.validate_key(
        section.has_value("usual") == is_squared_distance,
        "usual",
        "null if and only if precisions is null",
    )
    min_mean = 0 if is_squared_distance else MIN_POSITIVE
    means = section.get_array("means", np.float32, (None, *feature_shape), min_mean, _MAX_MEAN)
    section.validate_key(
        section.has_value("entropy_slopes") != is_squared_distance,
        "entropy_slopes",
        "non-null if and only if precisions is null",
    )
    divergence: SquaredDistanceDivergence | MultinomialDivergence
    if is_squared_distance:
        precisions = section.get_array(
            "precisions", float, feature_shape, MIN_POSITIVE, MAX_FLOAT32_FACTOR
        )
        mean_contributions = section.get_array("usual", float, feature_shape, 0, 1)
        divergence = SquaredDistanceDivergence(encoding, means, precisions, mean_contributions)
    else:
        entropy_slopes = section.get_array("entropy_slopes", float, (4,), *_FACTOR_BOUNDS)
        n_columns = len(feature_map.column_mask)
        divergence = MultinomialDivergence(encoding, means, entropy_slopes, n_columns)

    knots = section.get_array("knots", float, (None,))
    section.validate_key((np.diff(knots) > 0).all(), "knots", "strictly increasing")
    calibration = DivergenceCalibration(
        offsets=section.get_array("offsets", float, (len(means),), *_FACTOR_BOUNDS),
        median_log_coverage=section.get_array("amounts", float, (len(means),)),
        batch_offsets=section.get_array("batch_offsets", float, (n_batches + 1,), *_FACTOR_BOUNDS),
        knots=knots,
        medians=section.get_array("medians", float, knots.shape, *_FACTOR_BOUNDS),
        spreads=section.get_array("spreads", float, knots.shape, 1e-9),
    )

    medians_and_spreads = section.get_array("usual_scores", float, (2, 2), *_FACTOR_BOUNDS)
    section.validate_key(
        (medians_and_spreads[:, 1] >= 0.1).all(),
        "usual_scores",
        "(median, spread) pairs with spread >= 0.1",
    )
    reference_shape = min(n_sample_rows, MAX_REFERENCE_ROWS), n_components + 1
    neighbor_scorer = NeighborDistanceScorer(
        _read_normalizer(section, n_components),
        section.get_array("references", float, reference_shape, *_UNIT_VECTOR_BOUNDS),
        medians_and_spreads,
        float(section.get_array("least_amount", float, (1,))[0]),
    )
    sample_z_scores = section.get_array("sample_z", np.float32, (n_sample_rows,), -1e30, 1e30)
    return TypicalityScorer(divergence, calibration, neighbor_scorer, sample_z_scores)


def serialize_proportion_model(projection: LinearProjection) -> Document:
    """Return the "shares" section: the linear projection from which proportions are estimated."""
    return {
        "means": projection.means,
        "slopes": projection.slopes,
        "offsets": projection.offsets,
        "sample_points": projection.sample_coordinates,
    }


def read_proportion_model(
    section: Section, feature_map: FeatureMap, n_batches: int, n_sample_rows: int, n_components: int
) -> LinearProjection:
    """Read the "shares" section. `n_components` only matches the signature of `read_typicality`."""
    encoding = build_raw_count_encoding(feature_map.encoding)
    n_features = len(encoding.category_values)
    slopes = section.get_array("slopes", np.float32, (n_features, None), *_FACTOR_BOUNDS)
    n_axes = slopes.shape[1]
    return LinearProjection(
        encoding=encoding,
        means=section.get_array("means", float, (n_features,), 0, 1 + 1e-6),
        slopes=slopes,
        offsets=section.get_array("offsets", float, (n_batches + 1, n_axes), *_FACTOR_BOUNDS),
        sample_coordinates=section.get_array(
            "sample_points", np.float32, (n_sample_rows, n_axes), *_FACTOR_BOUNDS
        ),
    )


def serialize_layout(layout: Layout) -> Document:
    """Return the "layout" section."""
    return {
        "axis_scales": layout.normalizer.scales,
        "lift": layout.normalizer.bias_coordinate,
        "landmarks": layout.landmarks,
        "positions": layout.positions,
    }


def read_layout(section: Section, n_axes: int) -> Layout:
    """Read the "layout" section, for input coordinates with `n_axes` columns."""
    landmarks = section.get_array("landmarks", float, (None, n_axes + 1), *_UNIT_VECTOR_BOUNDS)
    positions = section.get_array("positions", float, (len(landmarks), 2), *_FACTOR_BOUNDS)
    return Layout(_read_normalizer(section, n_axes), landmarks, positions)


def _read_normalizer(section: Section, n_axes: int) -> SphericalNormalizer:
    """Read a normaliser for exactly `n_axes` axes, with a positive bias coordinate."""
    return SphericalNormalizer(
        section.get_array("axis_scales", float, (n_axes,), 0),
        section.get_float("lift", MIN_POSITIVE),
    )
