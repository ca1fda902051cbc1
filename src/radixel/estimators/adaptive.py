"""Adaptive compression as a scikit-learn transformer."""

from numpy.typing import ArrayLike

from radixel._base.types import FloatArray, TableLike
from radixel.describe.warnings import emit_warnings
from radixel.estimators.base import MissingValues
from radixel.estimators.frames import prepare_training_table
from radixel.estimators.pipeline import PipelineEstimator
from radixel.matrix.storage import to_input_device
from radixel.pipeline.fit import fit_compressor
from radixel.pipeline.options import FitOptions, KindSpec
from radixel.table.weights import resolve_weights


class AdaptiveCompressor(PipelineEstimator):
    """Dimension reduction of discrete data, with weights learned from the data.

    Each column is transformed and scaled according to its data type. The rows are then projected
    onto the leading principal axes, which are estimated from a deterministic sample of the rows.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        Number of output coordinates. "auto" keeps the axes whose variance exceeds the noise level
        (the Marchenko-Pastur edge), and at least 2.
    kind : str, list or dict, default="auto"
        Data type: "counts", "binary", "ordinal", "nominal", or "auto" to infer it. Pass a string
        for all columns, a list with one entry per column, or a dict for selected columns. Text
        columns are nominal; numeric columns are nominal only if declared so.
    missing_values : int or list of int, optional
        Values to treat as missing, in addition to NaN and null.

    Attributes
    ----------
    n_components_ : int
        Number of output coordinates.
    kind_ : str
        Data type of all columns, or "mixed" if the types differ.
    kinds_ : ndarray of shape (n_features_in_,)
        Data type of each column.
    """

    _serialized_name = "AdaptiveCompressor"

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        kind: KindSpec = "auto",
        missing_values: MissingValues = None,
    ) -> None:
        self.n_components = n_components
        self.kind = kind
        self.missing_values = missing_values

    def _fit(self, X: TableLike, batch: ArrayLike | None, weights: ArrayLike | None) -> FloatArray:
        table, column_warnings = prepare_training_table(X, self.missing_values, self.kind)
        options = FitOptions(n_components=self.n_components, kind=self.kind)
        with table.as_matrix() as matrix:
            fit = fit_compressor(
                table, matrix, options, batch, weights=resolve_weights(table, weights)
            )
        self._set_model(fit.model)
        emit_warnings(column_warnings, stacklevel=3)
        return to_input_device(X, fit.prediction.coordinates)
