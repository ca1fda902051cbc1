"""The positional compression of D'Angelo and Fop as a scikit-learn transformer."""

import reprlib
from collections.abc import Sequence
from typing import Self, cast

import numpy as np

from radixel._base.errors import InputError
from radixel._base.types import FloatArray, TableLike
from radixel.estimators.base import DiscreteTransformer, MissingValues, map_row_chunks
from radixel.matrix.base import Matrix
from radixel.matrix.storage import to_input_device
from radixel.methods.positional import fit_positional
from radixel.model.model import Model
from radixel.model.positional import PositionalProjection
from radixel.table.conversion import as_table
from radixel.table.schema import Schema
from radixel.table.table import Table


class PositionalCompressor(DiscreteTransformer):
    """Positional compression (D'Angelo and Fop, 2026): one weighted sum per block of columns.

    For values in 0..K-1, column j = 1..m of a block has the fixed weight
    `K ** ((m - j) / (m * K ** (1 / K)))`.

    Parameters
    ----------
    n_components : int, default=2
        Number of contiguous blocks of columns, which is also the number of output coordinates.
    blocks : list of lists of columns, optional
        Explicit blocks, as column indices or names, which override `n_components`. Every column
        must be in exactly one block.
    order_by_variance : bool, default=True
        Whether to sort the columns of each block by decreasing variance, so that the most variable
        columns get the largest weights. If False, the columns keep their order.
    base : int, optional
        K, the number of possible values. Defaults to the maximum value plus one, and at least 2.
    missing_values : int or list of int, optional
        Values to treat as missing, in addition to NaN and null. Missing values and categories not
        seen at fit are replaced by the training mean of their column.

    Attributes
    ----------
    base_ : int
        K, as specified or inferred.
    components_ : ndarray of shape (n_components, n_features)
        Weight matrix, such that `transform(X)` equals `X @ components_.T`.

    Examples
    --------
    >>> PositionalCompressor(1).fit_transform([[0, 1], [1, 1], [0, 1]]).round(3).ravel()
    array([1.   , 2.278, 1.   ])
    """

    _serialized_name = "PositionalCompressor"

    def __init__(
        self,
        n_components: int = 2,
        *,
        blocks: Sequence[Sequence[int | str]] | None = None,
        order_by_variance: bool = True,
        base: int | None = None,
        missing_values: MissingValues = None,
    ) -> None:
        self.n_components = n_components
        self.blocks = blocks
        self.order_by_variance = order_by_variance
        self.base = base
        self.missing_values = missing_values

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Determine the base and the order of the columns within each block.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features)
            Training data: non-negative integers or text categories. AnnData objects and
            disk-backed, Dask and GPU arrays are also accepted.
        y : None
            Ignored; present for compatibility with scikit-learn.

        Returns
        -------
        self
            The fitted estimator.
        """
        table = as_table(X, self.missing_values)
        with table.as_matrix() as matrix:
            self._fit(table, matrix)
        return self

    def fit_transform(self, X: TableLike, y: object = None) -> FloatArray:
        """Fit the model to `X` and return its coordinates, validating the values only once.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features)
            Training data: non-negative integers or text categories. AnnData objects and
            disk-backed, Dask and GPU arrays are also accepted.
        y : None
            Ignored; present for compatibility with scikit-learn.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            Coordinates of each row. GPU input gives a GPU array.
        """
        table = as_table(X, self.missing_values)
        with table.as_matrix() as matrix:
            self._fit(table, matrix)
            return to_input_device(X, self._projection.transform(matrix))

    def transform(self, X: TableLike) -> FloatArray:
        """Compute the coordinates of `X` with the fitted base and column order.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
            Data with the same columns as at fit. The columns of a `Table` are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            Coordinates of each row. Dask input gives a lazy Dask array, and GPU input gives a GPU
            array.
        """
        table = self.conform(X)
        projection = self._projection
        coordinates = map_row_chunks(
            table, lambda matrix, _: projection.transform(matrix), (projection.n_components,)
        )
        return to_input_device(X, coordinates)

    @property
    def base_(self) -> int:
        """K, the number of possible values."""
        return self._projection.base

    @property
    def components_(self) -> FloatArray:
        """Weight matrix, of shape (n_components_, n_features_in_)."""
        return self._projection.components

    @property
    def _projection(self) -> PositionalProjection:
        return cast(PositionalProjection, self.model_.projection)

    def _fit(self, table: Table, matrix: Matrix) -> None:
        if not isinstance(self.order_by_variance, bool | np.bool_):
            raise InputError(
                f"order_by_variance must be True or False, got {self.order_by_variance!r}."
            )
        schema = Schema.from_table(table)
        projection = fit_positional(
            matrix,
            self.n_components,
            blocks=self._resolve_block_indices(schema),
            order_by_variance=self.order_by_variance,
            base=self.base,
        )
        self._set_model(Model(schema, projection))

    def _resolve_block_indices(self, schema: Schema) -> list[list[int]] | None:
        """Validate `blocks`, and convert its column names to indices."""
        if self.blocks is None:
            return None
        if not np.iterable(self.blocks) or any(np.ndim(block) != 1 for block in self.blocks):
            raise InputError(
                "blocks must be a list of lists of columns, such as [[0, 2], [1]], "
                f"got {reprlib.repr(self.blocks)}."
            )
        return [
            [schema.get_column_index(column, "blocks") for column in block] for block in self.blocks
        ]
