import anndata
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import KNeighborsClassifier, radius_neighbors_graph

import radixel
from radixel import DiscreteClustering
from radixel.kernels.embedding import compute_tsne_forces
from radixel.matrix.neighbors import find_nearest_neighbors

LABELS = np.arange(1200) % 30
GENOTYPES = samples.make_genotypes(LABELS, 500, frequency_sd=0.2)


def test_layout_separates_thirty_clusters_and_generalizes_to_new_rows(tmp_path):
    model = DiscreteClustering().fit(GENOTYPES[:900])
    assert model.model_.layout is None
    positions = model.layout(GENOTYPES)
    classifier = KNeighborsClassifier(5).fit(positions[:900], LABELS[:900])
    assert classifier.score(positions[900:], LABELS[900:]) > 0.99
    model.save(tmp_path / "model")
    loaded = radixel.load(tmp_path / "model")
    assert loaded.model_.layout is not None
    assert_array_equal(loaded.layout(GENOTYPES), positions)
    # The layout depends on neither the cluster labels nor the order of the training rows.
    reversed_model = DiscreteClustering(2).fit(GENOTYPES[899::-1])
    assert_array_equal(reversed_model.layout(GENOTYPES), positions)
    assert_allclose(model.layout(GENOTYPES[1000:1001]), positions[1000:1001], atol=1e-6)


def test_anndata_layout_matches_the_estimator():
    adata = anndata.AnnData(GENOTYPES[:300])
    radixel.anndata.cluster(adata, layout=True)
    assert_allclose(adata.obsm["X_radixel_layout"], DiscreteClustering().fit(adata).layout(adata))


def test_layout_of_homogeneous_data_is_connected():
    values = samples.make_genotypes(np.zeros_like(LABELS))
    positions = DiscreteClustering().fit(values).layout(values)
    graph = radius_neighbors_graph(positions, 0.1 * np.ptp(positions, axis=0).max())
    assert connected_components(graph)[0] == 1


@pytest.mark.parametrize("n_rows", [2, 4, 7, 20])
def test_layout_is_finite_with_few_training_rows(n_rows):
    positions = DiscreteClustering(n_components=3).fit(GENOTYPES[:n_rows]).layout(GENOTYPES[:30])
    assert positions.shape == (30, 2)
    assert np.isfinite(positions).all()


def test_tsne_forces_and_nearest_neighbors_match_brute_force():
    points = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
    offsets = points[:, None] - points
    similarities = 1 / (1 + (offsets**2).sum(axis=2))
    # A ring graph in CSR form: point i has one edge, of weight 1, to point i - 1.
    neighbor_indices = np.roll(np.arange(50, dtype=np.int32), 1)
    graph = np.ones(50, np.float32), neighbor_indices, np.arange(51)
    forces = np.empty((50, 5), np.float32)
    compute_tsne_forces(*points.T.copy(), *graph, 0, forces)
    attraction = (similarities[..., None] * offsets)[np.arange(50), neighbor_indices]
    repulsion = (similarities[..., None] ** 2 * offsets).sum(axis=1)
    assert_allclose(forces, np.c_[attraction, repulsion, similarities.sum(axis=1) - 1], atol=1e-4)
    expected_neighbors = np.argsort(-similarities[:9, 9:])[:, :3]
    assert_array_equal(find_nearest_neighbors(points[:9], points[9:], 3), expected_neighbors)
