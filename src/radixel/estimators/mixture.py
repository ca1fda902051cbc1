"""Model-based clustering of continuous data as a scikit-learn estimator."""

from collections.abc import Sequence
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from radixel._base.blas import single_threaded_blas
from radixel._base.errors import InputError, validate_positive_int
from radixel._base.types import FloatArray, IntArray
from radixel.methods.mixture.moments import compute_full_moments
from radixel.methods.mixture.search import select_mixture
from radixel.model.mixture import GaussianMixture
from radixel.pipeline.options import ClusterCounts

_MAX_ABS_VALUE = 1e60


class ModelBasedClustering(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Gaussian mixture clustering with the 14 covariance models of R's mclust.

    The covariance model and the number of clusters are selected by BIC or ICL.

    Parameters
    ----------
    n_clusters : int, range or "auto", default="auto"
        Number of mixture components, or the candidate numbers. "auto" tries 1 to 9.
    model : str, list of str or "auto", default="auto"
        Covariance model, or the candidate models: EII, VII, EEI, VEI, EVI, VVI, EEE, VEE, EVE, VVE,
        EEV, VEV, EVV or VVV; E or V for one-dimensional data. The three letters state whether the
        volume, shape and orientation of the clusters are Equal, Varying or the Identity.
    criterion : "bic" or "icl", default="bic"
        Model selection criterion: the Bayesian information criterion or the integrated completed
        likelihood.
    init : array of shape (n_samples,), optional
        Initial cluster labels, used instead of the built-in initialisations.
    regularize : bool, default=True
        Whether to guard against tied values and singular covariance matrices. Set it to False
        only to obtain the unconstrained maximum-likelihood estimate.
    tol : float, default=1e-6
        Convergence threshold: EM stops when the log-likelihood per row improves by less than this.
    max_iter : int, default=1000
        Maximum number of iterations of each EM run.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Most probable cluster of each training row.
    uncertainty_ : ndarray of shape (n_samples,)
        One minus the posterior probability of that cluster.
    model_ : str
        Selected covariance model.
    n_clusters_, n_parameters_, n_iter_ : int
        Number of clusters, of free parameters and of EM iterations of the selected fit.
    log_likelihood_, bic_, icl_ : float
        Log-likelihood, BIC and ICL of the selected fit. Lower BIC and ICL are better; mclust uses
        the opposite sign.
    bic_table_, icl_table_ : dict from (model, n_clusters) to float
        Criterion of every candidate. It is NaN if a component collapsed onto tied points.
    weights_ : ndarray of shape (n_clusters_,)
        Mixing proportions.
    means_ : ndarray of shape (n_clusters_, n_features)
        Mean of each component.
    covariances_ : ndarray of shape (n_clusters_, n_features, n_features)
        Covariance matrix of each component.
    """

    mixture_: GaussianMixture

    def __init__(
        self,
        n_clusters: ClusterCounts = "auto",
        *,
        model: str | Sequence[str] = "auto",
        criterion: str = "bic",
        init: ArrayLike | None = None,
        regularize: bool = True,
        tol: float = 1e-6,
        max_iter: int = 1000,
    ) -> None:
        self.n_clusters = n_clusters
        self.model = model
        self.criterion = criterion
        self.init = init
        self.regularize = regularize
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit every candidate covariance model and number of clusters, and keep the best fit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite real values.
        y : None
            Ignored; present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Frequency weights: a weight of w is equivalent to w copies of the row. If the nonzero
            weights have a mean below 1, they are rescaled to mean 1.

        Returns
        -------
        self
            The fitted estimator.
        """
        points = self._validate_points(X, reset=True)
        if not isinstance(self.tol, Real) or not self.tol >= 0:
            raise InputError(f"tol must be a non-negative number, got {self.tol!r}.")
        weights = None if sample_weight is None else _validate_weights(sample_weight, len(points))
        selection = select_mixture(
            points,
            self.n_clusters,
            self.model,
            weights=weights,
            criterion=self.criterion,
            init=None if self.init is None else np.asarray(self.init),
            regularize=self.regularize,
            tolerance=float(self.tol),
            max_iterations=validate_positive_int("max_iter", self.max_iter),
        )
        best_run = selection.best_run
        self.mixture_ = selection.mixture
        self.model_ = best_run.covariance_model
        self.n_clusters_ = best_run.n_clusters
        self.n_iter_ = best_run.n_iterations
        self.log_likelihood_ = best_run.log_likelihood
        self.n_parameters_ = best_run.n_parameters
        self.bic_ = best_run.bic
        self.bic_table_ = selection.get_criterion_table("bic")
        self.icl_ = best_run.icl
        self.icl_table_ = selection.get_criterion_table("icl")
        self.weights_ = self.mixture_.proportions
        with single_threaded_blas():
            self.means_, self.covariances_ = compute_full_moments(self.mixture_, points, weights)
        posteriors, _ = self.mixture_.compute_posteriors(points)
        self.labels_ = posteriors.argmax(axis=1)
        self.uncertainty_ = 1 - posteriors.max(axis=1)
        return self

    def predict(self, X: ArrayLike) -> IntArray:
        """Assign each row to its most probable cluster.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite real values.

        Returns
        -------
        ndarray of shape (n_samples,)
            Cluster label of each row.
        """
        return np.asarray(self.predict_proba(X).argmax(axis=1))

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Compute the posterior probability of each cluster for each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite real values.

        Returns
        -------
        ndarray of shape (n_samples, n_clusters_)
            Probabilities, which sum to 1 in each row.
        """
        return np.ascontiguousarray(self._evaluate_mixture(X)[0])

    def score_samples(self, X: ArrayLike) -> FloatArray:
        """Compute the log-likelihood of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite real values.

        Returns
        -------
        ndarray of shape (n_samples,)
            Log density of the mixture at each row.
        """
        return np.ascontiguousarray(self._evaluate_mixture(X)[1])

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Compute the mean log-likelihood per row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite real values.
        y : None
            Ignored; present for compatibility with scikit-learn.

        Returns
        -------
        float
            Mean of `score_samples(X)`.
        """
        return float(self.score_samples(X).mean())

    def _evaluate_mixture(self, X: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """Return the posteriors, shape (n_samples, n_clusters_), and the log densities of `X`."""
        check_is_fitted(self, "mixture_")
        return self.mixture_.compute_posteriors(self._validate_points(X, reset=False))

    def _validate_points(self, X: ArrayLike, *, reset: bool) -> FloatArray:
        """Return `X` as float64 of shape (n_samples, n_features), rejecting non-finite values."""
        points: FloatArray = validate_data(
            self, X, reset=reset, dtype=np.float64, ensure_all_finite=False
        )
        is_valid = np.abs(points) <= _MAX_ABS_VALUE
        if not is_valid.all():
            row, column = np.argwhere(~is_valid)[0]
            raise InputError(
                f"Row {row}, column {column} of X is {points[row, column]}. X must not contain "
                f"NaN, inf or magnitudes above {_MAX_ABS_VALUE}. Impute the value or drop the row."
            )
        return points


def _validate_weights(sample_weight: ArrayLike, n_rows: int) -> FloatArray:
    """Return weights of shape (n_rows,), scaled so that the nonzero ones average at least 1."""
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape != (n_rows,):
        raise InputError(f"sample_weight must have shape ({n_rows},), got {weights.shape}.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise InputError(
            "sample_weight must be finite, non-negative and not all zero, "
            f"got values from {weights.min():g} to {weights.max():g}."
        )
    # The BIC penalty is proportional to log(sum of weights), which is 0 if the weights sum to 1.
    inverse_mean_weight = np.count_nonzero(weights) / weights.sum()
    return np.asarray(weights * max(1.0, inverse_mean_weight))
