"""The adaptive projection, which maps each row to learned weighted sums of the row's features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from radixel._base.deferred import Deferred
from radixel._base.threads import make_chunk_slices, map_in_parallel
from radixel._base.types import Array, BoolArray, FloatArray, HashArray, IntArray
from radixel.kernels.features import ONE_HOT
from radixel.matrix.alignment import pad_to_simd_width
from radixel.matrix.base import Matrix
from radixel.matrix.chunks import RowResultBuffer
from radixel.matrix.records import FeatureWeights, ProductResult, RowSummary
from radixel.matrix.storage import get_array_module, to_host
from radixel.model.features import (
    FeatureMap,
    FeatureScales,
    compute_inverse_norms,
    compute_log_totals,
    sum_by_column,
)
from radixel.model.interface import (
    Classifier,
    OutputFlags,
    Prediction,
    Predictor,
    ProjectedRows,
    apply_classifier,
)
from radixel.model.levels import LevelClassifier
from radixel.model.linear_projection import LinearProjection
from radixel.model.typicality import TypicalityScorer

_MIN_OBSERVED_FRACTION = 0.25  # limits the rescaling of coordinates for missing cells
_MIN_LAYOUT_AXES = 10
_KEY_PREFIX_BITS = 18

type _RowScorer = TypicalityScorer | LinearProjection
_N_LEADING_AXES = 32


@dataclass(frozen=True)
class AdaptiveProjection:
    """A fitted projection onto the principal axes of the weighted features."""

    feature_map: FeatureMap
    scales: FeatureScales
    means: FloatArray  # (n_features,), imputed for missing cells
    weights: FloatArray  # (n_features,)
    normalize_rows: bool  # whether each row's weighted features are scaled to unit norm
    loadings: FloatArray  # (n_features, n_axes)
    offsets: FloatArray  # (n_batches + 1, n_axes); the last row is the mean over all batches
    # (centre, scale) of the log totals if they are prepended as the first coordinate, else empty.
    total_axis: FloatArray
    n_components: int
    # The axes overfit the sample rows, especially in a wide table. The model therefore stores the
    # sorted `compute_row_keys` of those rows and their bias-corrected, out-of-sample coordinates.
    sample_keys: HashArray
    sample_coordinates: FloatArray  # the components, then any further axes used for classification
    full_row_size: float  # observed cells in a complete row; 0 in models from radixel 0.1
    typicality: Deferred[TypicalityScorer] | None  # None in compressors and radixel 0.1 models
    # None if `typicality` is None, or if the coordinates are already linear.
    linear_projection: Deferred[LinearProjection] | None

    def make_predictor(self, classifier: Classifier | None) -> Predictor:
        return _AdaptivePredictor(self, classifier)

    @property
    def column_means(self) -> FloatArray:
        return sum_by_column(self.feature_map.build_full_encoding(), self.means)

    @property
    def has_optional_outputs(self) -> bool:
        return self.typicality is not None

    @property
    def training_coordinates(self) -> tuple[FloatArray, FloatArray]:
        if self.linear_projection is None:
            return self.sample_coordinates, self.sample_coordinates[:, : self.n_components]
        return self.sample_coordinates, self.linear_projection.value.sample_coordinates

    @property
    def sample_layout_coordinates(self) -> FloatArray:
        """The sample's leading coordinates, on at least `_MIN_LAYOUT_AXES` axes if available.

        Clusters can separate along axes that are individually below the noise edge.
        """
        return self.sample_coordinates[:, : max(self.n_components, _MIN_LAYOUT_AXES)]

    def find_sample_indices(self, keys: HashArray) -> IntArray:
        """Return the index in `sample_keys` of each of the (n_rows,) `keys`, or -1 if absent."""
        sample_indices = np.full(len(keys), -1)
        candidates = np.flatnonzero(self._key_prefix_filter[_extract_key_prefixes(keys)])
        insertion_indices = np.searchsorted(self.sample_keys[:-1], keys[candidates])
        is_match = self.sample_keys[insertion_indices] == keys[candidates]
        sample_indices[candidates] = np.where(is_match, insertion_indices, -1)
        return sample_indices

    @cached_property
    def _key_prefix_filter(self) -> BoolArray:
        """A Bloom filter with one hash, which lets most rows skip the binary search."""
        has_prefix = np.zeros(2**_KEY_PREFIX_BITS, bool)
        has_prefix[_extract_key_prefixes(self.sample_keys)] = True
        return has_prefix


def _extract_key_prefixes(keys: HashArray) -> IntArray:
    """Return the highest `_KEY_PREFIX_BITS` bits of each of the (n_rows,) `keys`."""
    return (keys >> np.uint64(64 - _KEY_PREFIX_BITS)).view(np.int64)


def compute_row_keys(hashes: HashArray, batch: IntArray) -> HashArray:
    """Combine the (n_rows,) content `hashes` and `batch` codes into row keys.

    Equal rows in different batches get different keys. Model files store the keys, so the formula
    must not change.
    """
    return np.asarray(hashes + (batch + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))


class _AdaptivePredictor:
    """A predictor that gets axes, linear terms and row totals from a single matrix product."""

    def __init__(self, projection: AdaptiveProjection, classifier: Classifier | None) -> None:
        self.projection = projection
        self.classifier = classifier
        self.linear_terms = None if classifier is None else classifier.linear_terms

    def __call__(
        self, matrix: Matrix, batch: IntArray | None, output_flags: OutputFlags
    ) -> Prediction:
        """Predict all rows; `batch` (n_rows,) indexes `offsets`, with -1 for an unknown batch."""
        projection = self.projection
        scorers: dict[str, _RowScorer] = {}  # by field of `Prediction`
        if output_flags.typicality and projection.typicality is not None:
            scorers["typicality"] = projection.typicality.value
        if output_flags.linear_coordinates and projection.linear_projection is not None:
            scorers["linear_coordinates"] = projection.linear_projection.value

        n_output_axes = (
            projection.sample_layout_coordinates.shape[1]
            if output_flags.layout_coordinates
            else projection.n_components
        )
        widths = n_output_axes, _N_LEADING_AXES * output_flags.leading_axes

        def predict_chunk(chunk: Matrix, rows: slice) -> Sequence[Array]:
            chunk_batch = np.full(chunk.shape[0], -1) if batch is None else batch[rows]
            return self._predict_rows(chunk, chunk_batch, list(scorers.values()), *widths)

        coordinates, leading_axes, labels, scores, level_labels, *scorer_outputs = (
            matrix.map_row_chunks(predict_chunk)
        )
        optional_outputs = {"leading_axes": leading_axes} if output_flags.leading_axes else {}
        if output_flags.layout_coordinates:
            optional_outputs["layout_coordinates"] = coordinates
        coordinates = np.ascontiguousarray(coordinates[:, : projection.n_components])
        if output_flags.linear_coordinates:  # overwritten below if there is a linear projection
            optional_outputs["linear_coordinates"] = coordinates
        optional_outputs.update(zip(scorers, scorer_outputs, strict=True))
        return Prediction(coordinates, labels, scores, level_labels, **optional_outputs)

    def _predict_rows(
        self,
        matrix: Matrix,
        batch: IntArray,
        scorers: list[_RowScorer],
        n_output_axes: int,
        n_leading_axes: int,
    ) -> Sequence[Array]:
        """Return two sets of coordinates, the `Classification` and one array per scorer."""
        projection = self.projection
        summary = matrix.row_summary
        sample_indices = projection.find_sample_indices(compute_row_keys(summary.hashes, batch))
        if (sample_indices >= 0).all():  # every result is stored, so no product is needed
            coordinates = projection.sample_coordinates[sample_indices]
            observed_fraction = self._compute_observed_fraction(summary.n_missing)
            sample_rows = ProjectedRows(coordinates, sample_indices, batch, observed_fraction)
            return (
                coordinates[:, :n_output_axes],
                coordinates[:, :n_leading_axes].astype(np.float32),
                *apply_classifier(self.classifier, sample_rows),
                *(scorer.evaluate_sample_rows(sample_indices) for scorer in scorers),
            )
        encoding = projection.feature_map.encoding
        weights = self._feature_weights
        if summary.n_missing.any() or ONE_HOT in encoding.transforms:
            weights = weights._replace(missing=self._missing_weights)
        used_columns = projection.feature_map.select_used_columns(matrix)
        products = used_columns.multiply_batch(
            [(encoding, weights), *(scorer.product_operands for scorer in scorers)]
        )
        # The products stay on their device unless a later step has only host kernels.
        if scorers or not isinstance(self.classifier, LevelClassifier | None):
            products = [ProductResult(*map(to_host, product)) for product in products]
        output_buffer = RowResultBuffer(matrix.shape[0])

        def postprocess_chunk(rows: slice) -> None:
            axis_product, *scorer_products = (
                ProductResult(*(field[rows] for field in product)) for product in products
            )
            chunk_summary = summary.take_rows(rows)
            chunk_indices = sample_indices[rows]
            projected = self._project_rows(axis_product, chunk_summary, chunk_indices, batch[rows])
            components = projected.coordinates[:, : projection.n_components]
            outputs = [
                projected.coordinates[:, :n_output_axes],
                projected.coordinates[:, :n_leading_axes].astype(np.float32),
                *apply_classifier(self.classifier, projected),
            ]
            for scorer, product in zip(scorers, scorer_products, strict=True):
                output = scorer.evaluate_new_rows(product, chunk_summary, batch[rows], components)
                is_in_sample = chunk_indices >= 0
                output[is_in_sample] = scorer.evaluate_sample_rows(chunk_indices[is_in_sample])
                outputs.append(output)
            output_buffer.write_rows([*map(to_host, outputs)], rows)

        if get_array_module(products[0].features) is np:
            map_in_parallel(postprocess_chunk, make_chunk_slices(matrix.shape[0], 2**12))
        else:  # the current GPU device is thread-local, so stay on the calling thread
            for rows in make_chunk_slices(matrix.shape[0], 2**17):
                postprocess_chunk(rows)
        return output_buffer.arrays

    def _project_rows(
        self, product: ProductResult, summary: RowSummary, sample_indices: IntArray, batch: IntArray
    ) -> ProjectedRows:
        """Convert the raw `product` to coordinates and linear sums, on the product's device.

        `sample_indices` and `batch` have shape (n_rows,). `_missing_weights` describes the columns
        of `product.missing`.
        """
        projection = self.projection
        xp = get_array_module(product.features)
        n_axes = projection.loadings.shape[1]
        n_sums = len(self._intercepts)
        sums = product.features[:, :n_sums] + xp.asarray(self._intercepts)
        squared_norms = product.squared_norms
        n_missing = summary.n_missing
        axis_coverage = None
        if product.missing.size:
            sums += product.missing[:, :n_sums]
            squared_norms = squared_norms + product.missing[:, n_sums + n_axes]
            axis_coverage = xp.maximum(
                1 - product.missing[:, n_sums : n_sums + n_axes], _MIN_OBSERVED_FRACTION
            )
            if self._uses_all_columns:  # the product also counts unseen categories as missing
                n_unusable = to_host(product.missing[:, n_sums + n_axes + 1]).astype(np.int64)
                n_missing = np.where(sample_indices < 0, n_unusable, n_missing)
        coordinates = sums[:, :n_axes]
        if projection.normalize_rows:
            coordinates *= compute_inverse_norms(squared_norms)[:, None]
        offsets = xp.asarray(projection.offsets)
        coordinates -= offsets if len(offsets) == 1 else offsets[xp.asarray(batch)]
        if axis_coverage is not None:  # extrapolate from the observed cells to the whole row
            coordinates /= axis_coverage
        if projection.total_axis.size:
            center, scale = projection.total_axis
            log_totals = compute_log_totals(summary, len(projection.feature_map.column_mask))
            coordinates = xp.column_stack([xp.asarray((log_totals - center) / scale), coordinates])
        in_sample = np.flatnonzero(sample_indices >= 0)
        stored_coordinates = xp.asarray(projection.sample_coordinates[sample_indices[in_sample]])
        coordinates[xp.asarray(in_sample), : stored_coordinates.shape[1]] = stored_coordinates
        observed_fraction = self._compute_observed_fraction(n_missing)
        return ProjectedRows(
            coordinates, sample_indices, batch, observed_fraction, sums[:, n_axes:-1], sums[:, -1]
        )

    @cached_property
    def _uses_all_columns(self) -> bool:
        return bool(self.projection.feature_map.column_mask.all())

    def _compute_observed_fraction(self, n_missing: IntArray) -> FloatArray:
        """Return the observed cells per row divided by `full_row_size`, shape (n_rows,).

        The result is empty if no cell is missing or if `full_row_size` is unknown.
        """
        n_columns = len(self.projection.feature_map.column_mask)
        full_row_size = self.projection.full_row_size
        if not (full_row_size and n_missing.any()):
            return np.empty(0)
        return np.asarray(np.clip((n_columns - n_missing) / full_row_size, 0.01, 1), np.float32)

    @cached_property
    def _slopes(self) -> FloatArray:
        """The coefficients of the rescaled features, shape (n_features, n_sums).

        The columns are the axes, followed by any linear terms and then the row total.
        """
        projection = self.projection
        axis_slopes = projection.loadings * projection.weights.astype(np.float32)[:, None]
        if self.linear_terms is None:
            return np.asarray(axis_slopes)
        columns = axis_slopes, self.linear_terms.slopes, projection.scales.upper_bounds == 0
        return np.column_stack(columns).astype(np.float32, copy=False)

    @cached_property
    def _intercepts(self) -> FloatArray:
        """The constant that the feature offsets add to each sum, shape (n_sums,)."""
        offsets, factors, upper_bounds = self.projection.scales
        shifted = np.flatnonzero(offsets)
        intercepts = -np.einsum("i,ij->j", (offsets * factors)[shifted], self._slopes[shifted])
        if self.linear_terms is not None:
            intercepts[-1] += upper_bounds.sum()
        return np.asarray(intercepts)

    @cached_property
    def _feature_weights(self) -> FeatureWeights:
        """The operand of the product for rows without missing cells."""
        projection = self.projection
        norm_weights = projection.weights**2 if projection.normalize_rows else np.empty(0)
        missing_weights = np.empty((len(projection.feature_map.encoding.transforms), 0), np.float32)
        slopes = pad_to_simd_width(self._slopes, projection.scales.factors)
        return FeatureWeights(slopes, missing_weights, norm_weights)

    @cached_property
    def _missing_weights(self) -> FloatArray:
        """The contributions of a missing cell, with one row per table column.

        In order, the entries are added to the n_sums sums, the unobserved squared loading of each
        of the n_axes axes, the row's squared norm, and the count of missing cells.
        """
        projection = self.projection
        n_axes = projection.loadings.shape[1]
        # Cancel the feature's part of `_intercepts`, then impute the feature mean.
        corrections = (
            self._slopes * (projection.scales.offsets * projection.scales.factors)[:, None]
        )
        corrections[:, :n_axes] += self._slopes[:, :n_axes] * projection.means[:, None]
        if self.linear_terms is not None and self.linear_terms.baselines.size:
            corrections[:, n_axes:-1] -= self.linear_terms.baselines
        feature_terms = np.column_stack(
            [corrections, projection.loadings**2, (projection.means * projection.weights) ** 2]
        )
        column_terms = sum_by_column(projection.feature_map.encoding, feature_terms)
        return pad_to_simd_width(np.column_stack([column_terms, np.ones(len(column_terms))]))
