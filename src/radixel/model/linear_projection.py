"""Coordinates that are linear in relative counts, so that admixed rows lie between the sources."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.matrix.alignment import pad_to_simd_width
from radixel.matrix.records import (
    Encoding,
    FeatureWeights,
    ProductRequest,
    ProductResult,
    RowSummary,
)


@dataclass(frozen=True)
class LinearProjection:
    """The projection `(counts / total) @ slopes - offsets[batch]`."""

    encoding: Encoding  # the raw counts of every column
    means: FloatArray  # (n_columns,), the mean of counts / total
    slopes: FloatArray  # (n_columns, n_axes)
    offsets: FloatArray  # (n_batches + 1, n_axes)
    sample_coordinates: FloatArray  # out-of-sample coordinates of the distinct sample rows

    @cached_property
    def product_operands(self) -> ProductRequest:
        """The operands of the product that `evaluate_new_rows` expects: axes, then a row sum."""
        slopes = np.column_stack([self.slopes, np.ones(len(self.means), np.float32)])
        weights = FeatureWeights(
            pad_to_simd_width(slopes), pad_to_simd_width(slopes, self.means), np.empty(0)
        )
        return self.encoding, weights

    def evaluate_new_rows(
        self, product: ProductResult, _: RowSummary, batch: IntArray, *unused: object
    ) -> FloatArray:
        """Return (n_rows, n_axes) coordinates, imputing `means` for missing cells.

        `batch` has shape (n_rows,). The signature matches `TypicalityScorer.evaluate_new_rows`.
        """
        n_axes = self.slopes.shape[1]
        observed_sums, imputed_sums = product.features, product.missing
        row_scales = (1 - imputed_sums[:, n_axes]) / np.maximum(observed_sums[:, n_axes], 1)
        coordinates = (
            observed_sums[:, :n_axes] * row_scales[:, None]
            + imputed_sums[:, :n_axes]
            - self.offsets[batch]
        )
        return np.asarray(coordinates, np.float32)

    def evaluate_sample_rows(self, sample_indices: IntArray) -> FloatArray:
        """Return the stored (n_rows, n_axes) coordinates for the (n_rows,) `sample_indices`."""
        return self.sample_coordinates[sample_indices]
