"""Compression and clustering in one scikit-learn estimator."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from radixel._base.types import Array, BoolArray, FloatArray, IntArray, TableLike
from radixel.describe.fit_diagnostics import FitDiagnostics, compute_fit_diagnostics
from radixel.describe.warnings import (
    collect_fit_warnings,
    collect_prediction_warnings,
    emit_warnings,
)
from radixel.estimators.base import MissingValues
from radixel.estimators.frames import prepare_training_table
from radixel.estimators.pipeline import PipelineEstimator
from radixel.matrix.storage import StorageType, get_storage_type, to_host, to_input_device
from radixel.methods.clusters import USER_SPECIFIED_REASON
from radixel.model.interface import OutputFlags, Prediction
from radixel.pipeline.admixture import fit_model_simplex
from radixel.pipeline.fit import fit_clustering
from radixel.pipeline.layout import compute_layout_positions, ensure_layout
from radixel.pipeline.options import ClusterCounts, FitOptions, KindSpec
from radixel.table.weights import resolve_weights


class DiscreteClustering(ClusterMixin, PipelineEstimator):  # type: ignore[misc]
    """Clustering of count, binary, ordinal, nominal or mixed data.

    The rows are reduced to a few coordinates and then clustered. By default, up to 12 numbers of
    clusters, called levels, are each fitted by k-means and a multinomial model, and one is
    selected. Levels need not nest. The result is deterministic.

    Parameters
    ----------
    n_clusters : int, range or "auto", default="auto"
        Number of clusters, or the candidate numbers to select from. "auto" selects the number
        from the data.
    method : "adaptive" or "positional", default="adaptive"
        Dimension reduction: weights learned from the data, as in `AdaptiveCompressor`, or the
        fixed weights of D'Angelo and Fop, as in `PositionalCompressor`.
    kind : str, list or dict, default="auto"
        Data type: "counts", "binary", "ordinal", "nominal", or "auto" to infer it. Pass a string
        for all columns, a list with one entry per column, or a dict for selected columns.
    n_components : int or "auto", default="auto"
        Number of coordinates. "auto" is the number of axes above the noise level for the adaptive
        method, and 2 for the positional method.
    clusterer : "auto", "kmeans" or "mixture", default="auto"
        Clustering algorithm. "auto" is the adaptive method's own, and a Gaussian mixture for
        the positional method. "kmeans" requires an integer `n_clusters`, and provides
        no `predict_proba`.
    missing_values : int or list of int, optional
        Values to treat as missing, in addition to NaN and null.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Cluster of each training row. Clusters are numbered from 0 by decreasing size.
    n_clusters_, n_components_ : int
        Number of clusters and number of coordinates.
    embedding_ : ndarray of shape (n_samples, n_components_)
        Coordinates of the training rows, equal to `transform(X)`.
    levels_ : list of int
        Number of clusters at each level, in increasing order. They include `n_clusters_` and
        any range of `n_clusters`. Pass any of these numbers to `cut`.
    level_kinds_ : list of str
        Type of each level: "separate" if density valleys part its clusters, "overlapping" if there
        are groups without valleys, and "slices" if nothing shows further groups. k-means,
        mixtures and models from radixel 0.1 have a single level, of type "untested".
    linkage_ : ndarray of shape (levels_[-1] - 1, 4)
        Linkage matrix in SciPy's format, whose leaves are the clusters of the finest level.
    gaps_ : ndarray of shape (levels_[-1] - 1,)
        For each row of `linkage_`, whether a density valley separates the two merged branches.
    reason_ : str
        Explanation of how the number of clusters was selected.
    evidence_ : dict
        Selection criterion by level: the mean adjusted Rand index with the candidate
        partitions or, for a mixture, the best BIC.
    stability_ : float
        Expected adjusted Rand index between this clustering and a refit, with the same parameters,
        to 80% of the rows.
    cluster_stability_ : ndarray of shape (n_clusters_,)
        Expected Jaccard index between each cluster and its best match in such a refit.
    nearly_as_good_ : list of int
        Other levels, within any range of `n_clusters`, with over 95% of the selected `evidence_`.
    warnings_ : list of str
        Reasons why the result may mislead. `fit` also issues each as a `RadixelWarning`.
    kind_ : str
        Data type that the adaptive method used for all columns, or "mixed" if the types differ.
        `kinds_` holds the type of each column.
    """

    _serialized_name = "DiscreteClustering"

    def __init__(
        self,
        n_clusters: ClusterCounts = "auto",
        *,
        method: str = "adaptive",
        kind: KindSpec = "auto",
        n_components: int | str = "auto",
        clusterer: str = "auto",
        missing_values: MissingValues = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.method = method
        self.kind = kind
        self.n_components = n_components
        self.clusterer = clusterer
        self.missing_values = missing_values

    def predict(self, X: TableLike, *, batch: ArrayLike | None = None) -> Array:
        """Assign each row to one of the fitted clusters.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
            Data with the same columns as at fit. The columns of a `Table` are matched by name.
        batch : array-like of shape (n_samples,), optional
            Batch label of each row. If omitted, or for a label not seen at fit, the average
            batch offset is used.

        Returns
        -------
        ndarray of shape (n_samples,)
            Cluster number of each row, or cluster name if the estimator comes from `named`. Dask
            input gives a lazy Dask array, and GPU input gives a GPU array.
        """
        labels = self._apply_model(X, batch, attrgetter("labels"), None)
        if not self.model_.cluster_names:
            return labels
        names = np.array(self.model_.cluster_names, object)
        if get_storage_type(labels) is StorageType.DASK:
            return cast(Array, cast(Any, labels).map_blocks(names.take, dtype=object))
        return np.asarray(names[to_host(labels)])

    def _has_probabilities(self) -> bool:
        """Return whether `predict_proba` exists; a fitted model overrides later `set_params`."""
        if not self.__sklearn_is_fitted__():
            return self.clusterer != "kmeans"
        return self.model_.classifier is not None and self.model_.classifier.has_probabilities

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: TableLike, *, batch: ArrayLike | None = None) -> FloatArray:
        """Estimate the probability that each row belongs to each cluster.

        This method is not available with `clusterer="kmeans"`.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
            Data with the same columns as at fit. The columns of a `Table` are matched by name.
        batch : array-like of shape (n_samples,), optional
            Batch label of each row. If omitted, or for a label not seen at fit, the average
            batch offset is used.

        Returns
        -------
        ndarray of shape (n_samples, n_clusters_)
            Probabilities, which sum to 1 in each row. They are smoothed towards uniform for rows
            whose `typicality` is below 0.05. Dask input gives a lazy Dask array, and GPU input
            gives a GPU array.
        """
        check_is_fitted(self)
        model = self.model_

        def extract_probabilities(prediction: Prediction) -> FloatArray:
            emit_warnings(collect_prediction_warnings(prediction.typicality), stacklevel=6)
            return model.sum_by_cluster_name(prediction.probabilities)

        return self._apply_model(
            X, batch, extract_probabilities, (self._n_classes,), OutputFlags(typicality=True)
        )

    def typicality(self, X: TableLike, *, batch: ArrayLike | None = None) -> FloatArray:
        """Score how typical each row is of the training data, for outlier detection.

        The score is adjusted for the row's total count and fraction of missing values, and is the
        same at every level. It requires `method="adaptive"`.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
            Data with the same columns as at fit. The columns of a `Table` are matched by name.
        batch : array-like of shape (n_samples,), optional
            Batch label of each row. If omitted, or for a label not seen at fit, the average
            batch offset is used.

        Returns
        -------
        ndarray of shape (n_samples,)
            Fraction of the training rows that are at least as atypical. It is roughly uniform on
            [0, 1] for rows from the training distribution, and near 0 for outliers.
        """
        check_is_fitted(self)
        self.model_.require_optional_outputs("Typicality")
        return self._apply_model(
            X, batch, attrgetter("typicality"), (), OutputFlags(typicality=True)
        )

    def proportions(self, X: TableLike, *, batch: ArrayLike | None = None) -> FloatArray:
        """Estimate admixture proportions, such as ancestry fractions or topic weights.

        Each row is modelled as a convex combination of one pure source per cluster. To use the
        clusters of another level, call `cut` first. This method requires `method="adaptive"`.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
            Data with the same columns as at fit. The columns of a `Table` are matched by name.
        batch : array-like of shape (n_samples,), optional
            Batch label of each row. If omitted, or for a label not seen at fit, the average
            batch offset is used.

        Returns
        -------
        ndarray of shape (n_samples, n_clusters_)
            Proportions, which sum to 1 in each row.
        """
        check_is_fitted(self)
        model = self.model_
        simplex = fit_model_simplex(model)

        def compute_proportions(prediction: Prediction) -> FloatArray:
            assert prediction.linear_coordinates is not None
            proportions = simplex.compute_proportions(prediction.linear_coordinates)
            return model.sum_by_cluster_name(proportions)

        return self._apply_model(
            X, batch, compute_proportions, (self._n_classes,), OutputFlags(linear_coordinates=True)
        )

    def layout(self, X: TableLike, *, batch: ArrayLike | None = None) -> FloatArray:
        """Embed the rows in two dimensions for visualisation.

        The first call fits a t-SNE embedding to a sample of the training rows, and a later `save`
        stores it. Other rows are positioned among their nearest neighbours in that sample. This
        method requires `method="adaptive"`.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features_in_)
            Data with the same columns as at fit. The columns of a `Table` are matched by name.
        batch : array-like of shape (n_samples,), optional
            Batch label of each row. If omitted, or for a label not seen at fit, the average
            batch offset is used.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            Position of each row. Nearby rows are similar, but long distances and the areas of
            clusters should not be interpreted.
        """
        check_is_fitted(self)
        self.model_ = model = ensure_layout(self.model_)
        return self._apply_model(
            X,
            batch,
            partial(compute_layout_positions, model),
            (2,),
            OutputFlags(layout_coordinates=True),
        )

    @property
    def n_clusters_(self) -> int:
        """Number of clusters."""
        return self.model_.n_clusters

    @property
    def levels_(self) -> list[int]:
        """Number of clusters at each level, in increasing order."""
        return self.model_.hierarchy.cluster_counts

    @property
    def level_kinds_(self) -> list[str]:
        """Type of each level: "separate", "overlapping", "slices" or "untested"."""
        return list(self.model_.hierarchy.level_kinds)

    @property
    def linkage_(self) -> FloatArray:
        """SciPy linkage matrix of the finest level's clusters, of shape (levels_[-1] - 1, 4)."""
        return self.model_.hierarchy.linkage.copy()

    @property
    def gaps_(self) -> BoolArray:
        """Whether each merge in `linkage_` crosses a density valley, shape (levels_[-1] - 1,)."""
        return self.model_.hierarchy.has_valley.copy()

    def cut(self, n_clusters: int) -> Self:
        """Select another level of the fit, without refitting.

        Parameters
        ----------
        n_clusters : int
            Number of clusters. It must be one of `levels_`.

        Returns
        -------
        DiscreteClustering
            A new fitted estimator, equivalent to one that was fitted with this `n_clusters`.
        """
        check_is_fitted(self)
        estimator = copy(self)
        estimator.model_ = self.model_.select_level(n_clusters)
        estimator.n_clusters = estimator.n_clusters_
        if hasattr(self, "labels_"):  # a loaded model has no training results
            level_index = self.model_.hierarchy.get_level_index(n_clusters)
            labels = self._level_labels[:, level_index].astype(np.intp)
            estimator.labels_ = to_input_device(self.labels_, labels)
            estimator.reason_ = USER_SPECIFIED_REASON
            # The penalty is for uncertainty in the number of clusters, which is now fixed.
            estimator._set_diagnostics(
                replace(self._diagnostics, stability_penalty=0.0, allowed_counts=None)
            )
        return estimator

    def named(self, names: Mapping[int, str] | str | PathLike[str]) -> Self:
        """Assign names to the clusters, and merge clusters that share a name.

        Parameters
        ----------
        names : dict, str or path-like
            Mapping from cluster number to name, or the path of a file with those two columns.
            Clusters that are not listed use their number as their name. An empty dict removes all
            names.

        Returns
        -------
        DiscreteClustering
            A new fitted estimator. Its `predict` returns names, and its `predict_proba` and
            `proportions` have one column per entry of `names_`. `labels_` remains numeric.
        """
        check_is_fitted(self)
        name_by_cluster: Mapping[Any, str]
        if isinstance(names, str | PathLike):
            from radixel.readers.labels import read_cluster_names

            name_by_cluster = read_cluster_names(Path(names).expanduser(), "utf-8")
        else:
            name_by_cluster = names
        estimator = copy(self)
        estimator.model_ = (
            self.model_.rename_clusters(name_by_cluster)
            if len(name_by_cluster)
            else replace(self.model_, cluster_names=())
        )
        return estimator

    @property
    def names_(self) -> list[str]:
        """Distinct cluster names assigned by `named`, ordered by their lowest cluster number."""
        return self.model_.classes

    @property
    def _n_classes(self) -> int:
        """Number of clusters after those that share a name are merged."""
        return len(self.names_) or self.n_clusters_

    def _fit(self, X: TableLike, batch: ArrayLike | None, weights: ArrayLike | None) -> FloatArray:
        table, self._column_warnings = prepare_training_table(
            X, self.missing_values, self.kind, infer_scales=self.method == "adaptive"
        )
        options = FitOptions(
            self.n_clusters, self.method, self.n_components, self.clusterer, self.kind
        )
        with table.as_matrix() as matrix:
            fit = fit_clustering(
                table, matrix, options, batch, weights=resolve_weights(table, weights)
            )
            diagnostics = compute_fit_diagnostics(table, matrix, fit)
        self._set_model(fit.model)
        self._set_diagnostics(diagnostics)
        assert fit.clustering is not None
        self.reason_ = fit.clustering.selection_reason
        self._evidence_metric = fit.clustering.evidence_metric
        self._level_labels = fit.prediction.level_labels
        self.evidence_ = dict(fit.clustering.evidence)
        self.embedding_: FloatArray = to_input_device(X, fit.prediction.coordinates)
        self.labels_: IntArray = to_input_device(X, fit.prediction.labels)
        emit_warnings(self.warnings_, stacklevel=3)
        return self.embedding_

    def _set_diagnostics(self, diagnostics: FitDiagnostics) -> None:
        """Store `diagnostics`, and derive the attributes that depend on the selected level."""
        n_clusters = self.n_clusters_
        self._diagnostics = diagnostics
        self.warnings_ = [*self._column_warnings, *collect_fit_warnings(diagnostics, n_clusters)]
        self.stability_, self.cluster_stability_ = diagnostics.estimate_stability(n_clusters)
        self.nearly_as_good_ = diagnostics.find_alternative_levels(n_clusters)
