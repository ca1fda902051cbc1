import numpy as np
import pytest
import samples
from numpy.random import default_rng
from numpy.testing import assert_allclose

from radixel.matrix import dense_features
from radixel.matrix.hashing import hash_splitmix64
from radixel.matrix.sparse_features import SparseFeatures
from radixel.matrix.wrap import as_matrix
from radixel.methods.adaptive.axes import fit_axes
from radixel.methods.adaptive.batches import Batches
from radixel.methods.adaptive.features import build_sample_features
from radixel.methods.adaptive.kinds import make_encoding
from radixel.table.kinds import COUNTS, NOMINAL, ORDINAL

LABELS = samples.make_labels(400, 4)


def build_features_and_encoding(values, kind):
    """Encode `values` (n_rows, n_columns) without batches, with every column of type `kind`."""
    matrix = as_matrix(values)
    kinds = np.full(values.shape[1], kind, np.int8)
    encoding = make_encoding(matrix, matrix.compute_column_moments(), kinds)
    batches = Batches(np.full(len(values), -1))
    row_keys = hash_splitmix64(matrix.row_summary.hashes)
    return build_sample_features(matrix, encoding, kinds, batches, row_keys), encoding


def test_fit_axes_matches_dense_eigendecomposition():
    values = samples.make_counts(LABELS)
    features, encoding = build_features_and_encoding(values, COUNTS)
    reference = np.log1p(values * encoding.depth / values.sum(axis=1, keepdims=True))
    assert_allclose(features.values.matmul(np.eye(reference.shape[1])), reference, rtol=1e-6)
    mean_squares = (reference**2).mean(axis=0)
    reference *= (mean_squares + 0.1 * mean_squares.mean()) ** -0.25
    reference /= np.linalg.norm(reference, axis=1, keepdims=True)
    reference -= reference.mean(axis=0)
    gram_matrix = reference @ reference.T
    np.fill_diagonal(gram_matrix, gram_matrix.diagonal().mean())
    expected_eigenvalues = np.linalg.eigvalsh(gram_matrix)[:-4:-1]
    assert_allclose(fit_axes(features, 32).eigenvalues[:3], expected_eigenvalues, rtol=1e-4)


@pytest.mark.parametrize("kind", [COUNTS, ORDINAL, NOMINAL])
def test_dense_and_sparse_features_agree(kind, monkeypatch):
    values = samples.make_counts(LABELS, 30, depth=90) + np.arange(30) % 3
    values = np.where(default_rng(0).random(values.shape) < 0.1, np.nan, values)
    monkeypatch.setattr(dense_features, "_CHUNK_CELLS", 2000)
    outputs_by_type = {}
    for min_density in (0, 2):  # 0 forces dense features, and 2 forces sparse features
        monkeypatch.setattr(dense_features, "_MIN_DENSITY", min_density)
        features = build_features_and_encoding(values, kind)[0]
        axes = fit_axes(features)
        feature_matrix = features.values
        outputs_by_type[type(feature_matrix)] = [
            feature_matrix.matmul(np.eye(feature_matrix.n_columns)),
            np.array(features.scales),
            features.n_nonzero,
            axes.eigenvalues[:2],
            axes.weighted_features.compute_squared_distances(np.arange(9)),
        ]
    for dense_output, sparse_output in zip(
        outputs_by_type[dense_features.DenseFeatures], outputs_by_type[SparseFeatures], strict=True
    ):
        assert_allclose(dense_output, sparse_output, rtol=1e-3, atol=1e-4)
