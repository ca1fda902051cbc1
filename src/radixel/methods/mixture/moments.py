"""The means and covariance matrices of a mixture, in all the input columns."""

import numpy as np

from radixel._base.types import FloatArray
from radixel.methods.points import WeightedPoints
from radixel.model.mixture import GaussianMixture


def compute_full_moments(
    mixture: GaussianMixture, X: FloatArray, weights: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return the (n_clusters, n_columns) means and (n_clusters, n_columns, n_columns) covariances.

    Columns outside `mixture.columns` are recovered by linear regression on the training data `X`
    (n_rows, n_columns), ignoring rows whose entry in `weights` (n_rows,) is 0.
    """
    # Equilibrating the columns keeps the inverse accurate when their units differ greatly.
    scales = np.abs(mixture.whiteners).max(axis=1, keepdims=True)
    cholesky_factors = np.linalg.inv(mixture.whiteners / scales) / scales.transpose(0, 2, 1)
    means = mixture.means
    if len(mixture.columns) < X.shape[1]:
        distinct_rows = WeightedPoints.from_distinct_rows(X, weights).rows
        origin = distinct_rows[0]
        differences = distinct_rows - origin
        column_scales = scales.min(axis=0)
        design = differences[:, mixture.columns] * column_scales
        slopes = column_scales.T * np.linalg.lstsq(design, differences)[0]
        means = origin + (means - origin[mixture.columns]) @ slopes
        cholesky_factors = slopes.T @ cholesky_factors
    return means, cholesky_factors @ cholesky_factors.transpose(0, 2, 1)
