"""A fitted model, which holds everything needed to predict new rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from radixel._base.deferred import Deferred
from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel._base.types import FloatArray, IntArray
from radixel.matrix.base import Matrix
from radixel.model.hierarchy import Hierarchy
from radixel.model.interface import (
    NO_OPTIONAL_OUTPUTS,
    Classifier,
    OutputFlags,
    Prediction,
    Predictor,
    Projection,
)
from radixel.model.layout import Layout
from radixel.model.levels import LevelClassifier
from radixel.table.batches import encode_batches
from radixel.table.schema import Schema


@dataclass(frozen=True)
class FitStatistics:
    """Statistics of an adaptive fit that are reported to the user."""

    n_sample: int  # rows in the training sample
    n_signal_axes: int  # axes above the noise edge
    uses_total_axis: bool  # whether the log row total is the first coordinate
    evidence: dict[int, float]  # the support for each number of clusters
    # The expected adjusted Rand index of each level with a refit, if that is known.
    level_stability: Deferred[list[float]] | None = None


@dataclass(frozen=True)
class Model:
    """A projection and an optional classifier, with the schema of the training table."""

    schema: Schema
    projection: Projection
    classifier: Classifier | None = None  # None for a compressor
    batch_names: tuple[str, ...] = ()
    fit_statistics: FitStatistics | None = None
    cluster_names: tuple[str, ...] = ()  # one per cluster, or empty if the user gave none
    layout: Layout | None = None  # fitted on demand

    @property
    def n_clusters(self) -> int:
        return 0 if self.classifier is None else self.classifier.n_clusters

    @property
    def kinds(self) -> IntArray | None:
        """Each column's index into `KINDS`, or None if the projection ignores kinds."""
        feature_map = self.projection.feature_map
        return None if feature_map is None else feature_map.kinds

    def predict(
        self,
        matrix: Matrix,
        batch: IntArray | None = None,
        output_flags: OutputFlags = NO_OPTIONAL_OUTPUTS,
    ) -> Prediction:
        """Project and classify the rows of `matrix`, which must already conform to `schema`.

        `batch` has shape (n_rows,) and comes from `encode_batches`.
        """
        return self._predictor(matrix, batch, output_flags)

    @property
    def hierarchy(self) -> Hierarchy:
        assert self.classifier is not None
        return self.classifier.hierarchy

    @cached_property
    def single_level_model(self) -> "Model":
        """An equivalent model that need not compute the labels of other levels."""
        if not isinstance(self.classifier, LevelClassifier):
            return self
        return replace(self, classifier=self.classifier.drop_other_levels(), fit_statistics=None)

    def select_level(self, n_clusters: int) -> "Model":
        """Return a copy that uses the level with `n_clusters` clusters and has no cluster names."""
        assert self.classifier is not None
        return replace(self, classifier=self.classifier.select_level(n_clusters), cluster_names=())

    def rename_clusters(self, names: Mapping[Any, Any]) -> "Model":
        """Return a copy with `names` applied by label; other clusters are named by their label."""
        name_by_label = {str(label): str(name) for label, name in names.items()}
        labels = [*map(str, range(self.n_clusters))]
        if unknown_labels := [label for label in name_by_label if label not in labels]:
            raise InputError(
                f"The names refer to clusters {format_list(unknown_labels)}, but the selected "
                f"level has clusters 0 to {self.n_clusters - 1}. "
                "Select the level that the names were written for."
            )
        cluster_names = tuple(name_by_label.get(label, label) for label in labels)
        return replace(self, cluster_names=cluster_names)

    def sum_by_cluster_name(self, cluster_values: FloatArray) -> FloatArray:
        """Sum `cluster_values` (n_rows, n_clusters) by cluster name, in the order of `classes`."""
        if not self.cluster_names:
            return cluster_values
        membership = np.equal.outer(self.cluster_names, self.classes)
        return np.asarray(np.einsum("ij,jk->ik", cluster_values, membership.astype(float)))

    @property
    def classes(self) -> list[str]:
        """The distinct cluster names, in order of first occurrence."""
        return list(dict.fromkeys(self.cluster_names))

    def require_optional_outputs(self, output_name: str) -> None:
        """Raise an `InputError` about `output_name` if the model has no optional outputs."""
        if not self.projection.has_optional_outputs:
            is_positional = self.projection.feature_map is None
            cause = 'method="positional"' if is_positional else "a model saved by radixel 0.1"
            raise InputError(
                f'{output_name} is not available with {cause}. Refit with method="adaptive".'
            )

    def encode_batches(self, batch: ArrayLike | None, n_rows: int) -> IntArray | None:
        """Convert the (n_rows,) labels in `batch` to indices into `batch_names`."""
        return encode_batches(batch, self.batch_names, n_rows)

    @cached_property
    def _predictor(self) -> Predictor:
        return self.projection.make_predictor(self.classifier)
