"""Fitting of a linear counterpart to the principal axes, which are non-linear in the counts."""

from dataclasses import replace

import numpy as np

from radixel._base.blas import single_threaded_blas
from radixel._base.types import FloatArray
from radixel.matrix.records import Encoding
from radixel.methods.adaptive.axes import orthonormalize_columns
from radixel.methods.adaptive.batches import Batches
from radixel.methods.adaptive.sample import Sample
from radixel.model.features import build_raw_count_encoding, compute_inverse_norms
from radixel.model.linear_projection import LinearProjection


@single_threaded_blas()
def fit_linear_projection(
    sample: Sample, encoding: Encoding, coordinates: FloatArray, batches: Batches
) -> LinearProjection:
    """Regress the relative counts on `coordinates` (n_sample, n_components).

    The projection maps onto the span of the regression coefficients, with each column weighted by
    its inverse Poisson variance.
    """
    matrix = sample.matrix
    raw_encoding = build_raw_count_encoding(encoding)
    counts = matrix.encode_features(raw_encoding)[0]
    totals = np.maximum(matrix.row_summary.totals, 1.0)
    means = counts.compute_raw_moments(1 / totals)[0]
    precisions = 1 / (means + 0.1 * means.mean() + 1e-12)
    design = orthonormalize_columns(batches.center_rows(coordinates))
    coefficients = counts.matmul_transposed(design, 1 / totals).astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(coefficients.T * precisions @ coefficients)
    whitening = eigenvectors * compute_inverse_norms(
        np.where(eigenvalues > 1e-9 * eigenvalues.sum(), eigenvalues, 0)
    )
    slopes = (coefficients * precisions[:, None] @ whitening).astype(np.float32)
    uncentered = LinearProjection(
        raw_encoding, means, slopes, np.zeros((1, slopes.shape[1])), np.empty(0)
    )
    linear_coordinates = uncentered.evaluate_new_rows(
        matrix.multiply(*uncentered.product_operands), sample.summary, np.full(len(totals), -1)
    )
    # Leave-one-out correction: subtract each row's contribution to `coefficients`.
    mean_products = counts.matmul(means[:, None], precisions)[:, 0] / totals
    self_products = counts.compute_squared_norms(precisions) / totals**2 - mean_products
    linear_coordinates -= self_products[:, None] * (design @ whitening)
    return replace(
        uncentered,
        offsets=batches.expand_to_all_batches(batches.averaging_matrix.T @ linear_coordinates),
        sample_coordinates=batches.center_rows(linear_coordinates)[sample.distinct_indices],
    )
