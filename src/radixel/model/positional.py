"""The positional projection of D'Angelo and Fop: one weighted sum per block of columns."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.matrix.base import Matrix
from radixel.matrix.records import BlockWeights
from radixel.matrix.storage import to_host
from radixel.model.interface import (
    Classifier,
    Prediction,
    Predictor,
    ProjectedRows,
    apply_classifier,
)


@dataclass(frozen=True)
class PositionalProjection:
    """A fitted positional projection, in which each column contributes to one coordinate."""

    base: int
    n_components: int
    weights: FloatArray  # (n_columns,)
    blocks: IntArray  # (n_columns,), the index of the coordinate that each column contributes to
    column_means: FloatArray  # (n_columns,), imputed for missing cells

    feature_map = None
    full_row_size = 0.0
    has_optional_outputs = False
    sample_layout_coordinates = np.empty((0, 0))
    training_coordinates = np.empty((0, 0)), np.empty((0, 0))

    def make_predictor(self, classifier: Classifier | None) -> Predictor:
        return partial(self._predict_rows, classifier)

    def _predict_rows(
        self, classifier: Classifier | None, matrix: Matrix, *_: object
    ) -> Prediction:
        """Implement `Predictor`, ignoring the batch and the output flags."""
        coordinates = to_host(self.transform(matrix))
        return Prediction(coordinates, *apply_classifier(classifier, ProjectedRows(coordinates)))

    def transform(self, matrix: Matrix) -> FloatArray:
        """Return the (n_rows, n_components) coordinates, on the same device as `matrix`."""
        block_weights = BlockWeights(self.weights, self.blocks, self.column_means)
        return matrix.project_blocks(block_weights, self.n_components)

    @property
    def components(self) -> FloatArray:
        """The projection matrix, shape (n_components, n_columns)."""
        components = np.zeros((self.n_components, len(self.weights)))
        components[self.blocks, np.arange(len(self.weights))] = self.weights
        return components
