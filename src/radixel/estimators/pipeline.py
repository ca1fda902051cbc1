"""Base class of the estimators that wrap `radixel.pipeline`."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from radixel._base.types import Array, FloatArray, TableLike
from radixel.estimators.base import DiscreteTransformer, map_row_chunks
from radixel.matrix.base import Matrix
from radixel.matrix.storage import to_input_device
from radixel.model.interface import NO_OPTIONAL_OUTPUTS, OutputFlags, Prediction
from radixel.table.kinds import KINDS


class PipelineEstimator(DiscreteTransformer):
    """Base class of the transformers that support batches, sample weights and column kinds."""

    def fit(
        self,
        X: TableLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        batch: ArrayLike | None = None,
    ) -> Self:
        """Fit the model to `X`.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features)
            Training data: non-negative integers or text categories. AnnData objects and
            disk-backed, Dask and GPU arrays are also accepted.
        y : None
            Ignored; present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Sampling (survey) weights; only their ratios matter. Defaults to the weights of `X`
            if it is a `Table`.
        batch : array-like of shape (n_samples,), optional
            Batch label of each row. Each batch is centred on its own mean to remove batch effects.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._fit(X, batch, sample_weight)
        return self

    def fit_transform(
        self,
        X: TableLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        batch: ArrayLike | None = None,
    ) -> FloatArray:
        """Fit the model to `X` and return the coordinates of its rows.

        This takes no more passes over the data than `fit` alone.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features)
            Training data: non-negative integers or text categories. AnnData objects and
            disk-backed, Dask and GPU arrays are also accepted.
        y : None
            Ignored; present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Sampling (survey) weights; only their ratios matter. Defaults to the weights of `X`
            if it is a `Table`.
        batch : array-like of shape (n_samples,), optional
            Batch label of each row. Each batch is centred on its own mean to remove batch effects.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            Coordinates of each row. GPU input gives a GPU array.
        """
        return self._fit(X, batch, sample_weight)

    def transform(self, X: TableLike, *, batch: ArrayLike | None = None) -> FloatArray:
        """Project the rows of `X` onto the fitted coordinates.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
            Data with the same columns as at fit. The columns of a `Table` are matched by name.
        batch : array-like of shape (n_samples,), optional
            Batch label of each row. If omitted, or for a label not seen at fit, the average
            batch offset is used.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            Coordinates of each row. Dask input gives a lazy Dask array, and GPU input gives a GPU
            array.
        """
        check_is_fitted(self)
        return self._apply_model(X, batch, attrgetter("coordinates"), (self.n_components_,))

    @property
    def kinds_(self) -> Array:
        """Data type that the adaptive method used for each column, of shape (n_features_in_,)."""
        if self.model_.kinds is None:
            raise AttributeError(
                "kinds_ is undefined for method='positional', which treats all data types alike."
            )
        return np.asarray(np.array(KINDS, object)[self.model_.kinds])

    @property
    def kind_(self) -> str:
        """Data type of all columns, or "mixed" if the types differ."""
        first_kind, *other_kinds = set(self.kinds_)
        return "mixed" if other_kinds else str(first_kind)

    def _fit(self, X: TableLike, batch: ArrayLike | None, weights: ArrayLike | None) -> FloatArray:
        """Fit the model, and return the coordinates of `X`, shape (n_samples, n_components_)."""
        raise NotImplementedError

    def _apply_model(
        self,
        X: TableLike,
        batch: ArrayLike | None,
        extract_output: Callable[[Prediction], Any],
        row_shape: tuple[int, ...] | None,
        output_flags: OutputFlags = NO_OPTIONAL_OUTPUTS,
    ) -> Array:
        """Run the model on `X`, and return `extract_output(prediction)` on the device of `X`.

        The output is float64 of shape (n_samples, *row_shape), or integer labels of shape
        (n_samples,) if `row_shape` is None.
        """
        table = self.conform(X)
        model = self.model_.single_level_model
        batch_codes = model.encode_batches(batch, table.shape[0])

        def predict_chunk(matrix: Matrix, rows: slice) -> Any:
            chunk_batch_codes = None if batch_codes is None else batch_codes[rows]
            return extract_output(model.predict(matrix, chunk_batch_codes, output_flags))

        return to_input_device(X, map_row_chunks(table, predict_chunk, row_shape))
