"""The model protocols: a projection maps rows to coordinates, and a classifier assigns clusters."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from radixel._base.threads import make_chunk_slices
from radixel._base.types import BoolArray, FloatArray, IntArray
from radixel.matrix.base import Matrix
from radixel.model.features import FeatureMap
from radixel.model.hierarchy import Hierarchy
from radixel.model.typicality import compute_smoothing_weight


class OutputFlags(NamedTuple):
    """The optional fields of `Prediction` to compute.

    Only adaptive models fitted by a version later than radixel 0.1 support them.
    """

    typicality: bool = False
    linear_coordinates: bool = False
    layout_coordinates: bool = False
    leading_axes: bool = False


NO_OPTIONAL_OUTPUTS = OutputFlags()
ALL_OPTIONAL_OUTPUTS = OutputFlags(
    typicality=True, linear_coordinates=True, layout_coordinates=True
)


@dataclass(frozen=True)
class Prediction:
    """The per-row outputs of a model."""

    coordinates: FloatArray  # (n_rows, n_components)
    labels: IntArray  # (n_rows,)
    scores: FloatArray  # (n_rows, n_clusters) logits; (n_rows, 0) if there are no probabilities
    level_labels: IntArray  # (n_rows, n_levels), the labels at every level
    typicality: FloatArray | None = None  # (n_rows,)
    # Coordinates in which an admixed row is a convex combination of its sources.
    linear_coordinates: FloatArray | None = None
    # The input of the 2-D layout: `coordinates`, plus further axes if there are few components.
    layout_coordinates: FloatArray | None = None
    # (n_rows, up to 32), float32: the first axes, whether or not they are components.
    leading_axes: FloatArray | None = None

    def take_rows(self, rows: BoolArray | IntArray | slice) -> "Prediction":
        """Return the prediction for the rows that a slice, indices or an (n_rows,) mask select."""
        arrays: list[Any] = [getattr(self, field.name) for field in fields(self)]
        arrays = [array if array is None else array[rows] for array in arrays]
        return Prediction(*arrays)

    @property
    def probabilities(self) -> FloatArray:
        """The (n_rows, n_clusters) softmax of `scores`, smoothed towards uniform for outliers."""
        probabilities = softmax(self.scores)
        if self.typicality is not None:
            smoothing_weights = compute_smoothing_weight(self.typicality)[:, None]
            probabilities += smoothing_weights * (1 / probabilities.shape[1] - probabilities)
        return probabilities

    def compute_probabilities(self, rows: slice) -> FloatArray:
        """Return `probabilities[rows]` without computing the other rows."""
        return self.take_rows(rows).probabilities

    @cached_property
    def max_probabilities(self) -> FloatArray | None:
        """The highest probability in each row, or None if the classifier gives no scores."""
        if self.scores.shape[1] == 0:
            return None
        chunks = map(self.compute_probabilities, make_chunk_slices(len(self.scores), 2**14))
        return np.concatenate([chunk.max(axis=1) for chunk in chunks])


class LinearTerms(NamedTuple):
    """Feature coefficients of a classifier, which the projection applies in the same pass."""

    slopes: FloatArray  # (n_features, n_terms)
    baselines: FloatArray  # (n_features, n_terms), subtracted for a missing feature; or empty


class ProjectedRows(NamedTuple):
    """The input of a classifier.

    Only the adaptive projection sets the fields after `coordinates`. It omits `sums` and `totals`
    if every row is in the training sample.
    """

    coordinates: FloatArray  # (n_rows, n_axes): the components, then any further axes
    sample_indices: IntArray = np.empty(0, np.intp)  # indices into the training sample, or -1
    batch: IntArray = np.empty(0, np.intp)
    observed_fraction: FloatArray = np.empty(0)  # relative to `full_row_size`, at most 1; or empty
    sums: FloatArray = np.empty((0, 0))  # (n_rows, n_terms), the evaluated `LinearTerms`
    totals: FloatArray = np.empty(0)  # sums of features; a scale feature counts as its upper bound


# The labels, scores and level labels, as in `Prediction`.
type Classification = tuple[IntArray, FloatArray, IntArray]


class Classifier(Protocol):
    """A fitted mapping from projected rows to clusters."""

    @property
    def n_clusters(self) -> int: ...

    @property
    def has_probabilities(self) -> bool: ...

    @property
    def linear_terms(self) -> LinearTerms | None: ...

    @property
    def hierarchy(self) -> Hierarchy: ...

    def select_level(self, n_clusters: int) -> Self:
        """Return the classifier for the level of `hierarchy` that has `n_clusters` clusters."""

    def classify_rows(self, rows: ProjectedRows) -> Classification: ...


type Predictor = Callable[[Matrix, IntArray | None, OutputFlags], Prediction]


class Projection(Protocol):
    """A fitted mapping from table rows to coordinates."""

    @property
    def n_components(self) -> int: ...

    @property
    def feature_map(self) -> FeatureMap | None:
        """The feature map, or None if the projection ignores column kinds."""

    @property
    def column_means(self) -> FloatArray:
        """The training mean of each column, after the method's feature transform."""

    @property
    def full_row_size(self) -> float:
        """The number of observed cells in a complete training row, or 0 if unknown."""

    @property
    def has_optional_outputs(self) -> bool: ...

    @property
    def training_coordinates(self) -> tuple[FloatArray, FloatArray]:
        """The coordinates and the `Prediction.linear_coordinates` of the training sample."""

    @property
    def sample_layout_coordinates(self) -> FloatArray:
        """The `Prediction.layout_coordinates` of the training sample."""

    def make_predictor(self, classifier: Classifier | None) -> Predictor:
        """Return a function that projects and classifies rows in one pass over the table."""


def apply_classifier(classifier: Classifier | None, rows: ProjectedRows) -> Classification:
    """Classify `rows`. If `classifier` is None, return the label 0 and no scores for every row."""
    if classifier is None:
        labels = np.zeros(len(rows.coordinates), np.intp)
        return labels, np.empty((len(labels), 0)), labels[:, None]
    return classifier.classify_rows(rows)


def softmax(scores: FloatArray) -> FloatArray:
    """Convert logits of shape (n_rows, n_clusters) to float64 probabilities."""
    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True), dtype=np.float64)
    return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))
