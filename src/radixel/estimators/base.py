"""Base class of the estimators for discrete data: input conversion, feature names and saving."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from radixel._base.types import Array, FloatArray, TableLike
from radixel.matrix.base import Matrix
from radixel.matrix.distributed import map_dask_chunks
from radixel.matrix.storage import StorageType, get_storage_type
from radixel.model.model import Model
from radixel.output.atomic import write_files_atomically
from radixel.output.model_file import write_model
from radixel.output.model_format.document import ModelArtifact
from radixel.table.conversion import as_table, parse_missing_codes
from radixel.table.table import Table

type MissingValues = int | Sequence[int] | None


class DiscreteTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Base class of the transformers whose fitted state is a `Model`."""

    missing_values: MissingValues
    model_: Model
    _serialized_name: str  # identifies the estimator class in a model file
    # The --missing and --blank options of a loaded model, retained so that `save` can write them.
    _missing_tokens: Sequence[str]
    _blank_policy: str | None

    @property
    def n_features_in_(self) -> int:
        """Number of columns seen at fit."""
        return self.model_.schema.n_columns

    @property
    def feature_names_in_(self) -> Array:
        """Column names seen at fit, of shape (n_features_in_,); undefined if there were none."""
        if self.model_.schema.variables is None:
            raise AttributeError("feature_names_in_ is undefined: X had no column names at fit.")
        return np.array(self.model_.schema.variables, object)

    @property
    def n_components_(self) -> int:
        """Number of output coordinates."""
        return self.model_.projection.n_components

    def conform(self, X: TableLike) -> Table:
        """Convert new data to the column order and category codes of the training data.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
            Data with the same columns as at fit. The columns of a `Table` are matched by name.

        Returns
        -------
        Table of shape (n_samples, n_features_in_)
            The training columns in their training order, with text encoded as at fit.
        """
        # check_is_fitted alone would take a third of the time of a single-row transform.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        table = as_table(X, self.missing_values)
        schema = self.model_.schema
        if isinstance(X, Table) and X._reread_file is not None:
            table = as_table(X._reread_file(X, self.model_), self.missing_values)
        if isinstance(X, Table) or schema.rules.collapse:
            table = schema.select_fitted_columns(table)
        return schema.conform_table(table, type(self).__name__)

    def save(self, path: str | PathLike[str]) -> None:
        """Save the fitted model for use by `radixel.load` and `radixel predict`.

        Results for the training rows, such as `labels_` and `embedding_`, are not saved.

        Parameters
        ----------
        path : str or path-like
            Output file. An existing file is replaced atomically.
        """
        check_is_fitted(self)
        artifact = ModelArtifact(
            self.model_,
            self._serialized_name,
            vars(self),
            parse_missing_codes(self.missing_values),
            self._missing_tokens,
            self._blank_policy,
        )
        write_files_atomically({Path(path): lambda stream: write_model(artifact, stream)})

    def _set_model(
        self, model: Model, missing_tokens: Sequence[str] = (), blank_policy: str | None = None
    ) -> None:
        self.model_ = model
        self._missing_tokens = missing_tokens
        self._blank_policy = blank_policy

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.categorical = True
        tags.input_tags.allow_nan = True
        tags.input_tags.positive_only = True
        return tags


def map_row_chunks(
    table: Table,
    function: Callable[[Matrix, slice], FloatArray],
    row_shape: tuple[int, ...] | None,
) -> Any:
    """Apply `function(matrix, rows)` to `table`: lazily per chunk for Dask, and otherwise once.

    The output is float64 of shape (n_rows, *row_shape), or integer labels of shape (n_rows,) if
    `row_shape` is None.
    """
    if get_storage_type(table.values) is not StorageType.DASK:
        with table.as_matrix() as matrix:
            return function(matrix, slice(None))
    template = replace(table, values=None)  # so that the tasks do not capture the Dask array

    def process_chunk(chunk: Any, rows: slice) -> Array:
        with replace(template, values=chunk).as_matrix(first_row=rows.start) as matrix:
            return function(matrix, rows)

    dtype = np.intp if row_shape is None else np.float64
    return map_dask_chunks(table.values, process_chunk, row_shape or (), dtype)
