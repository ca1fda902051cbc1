import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import samples
import scanpy as sc
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import radixel

matplotlib.use("agg")
LABELS = samples.make_labels(90)


def test_cluster_follows_scanpy_conventions(tmp_path):
    adata = sc.AnnData(sp.csr_matrix(samples.make_counts(LABELS), dtype=np.float32))
    adata.layers["counts"] = adata.X.copy()
    sc.pp.log1p(adata)
    with pytest.raises(radixel.InputError, match=r"layer=.*'counts'"):
        radixel.anndata.cluster(adata)
    assert radixel.anndata.cluster(adata, range(2, 6), layer="counts") is None
    assert_array_equal(adata.obs["radixel"].cat.codes, LABELS)
    ax = sc.pl.embedding(adata, "radixel", color="radixel", show=False)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0", "1", "2"]
    plt.close("all")
    adata.write_h5ad(tmp_path / "data.h5ad")
    assert sc.io.read_h5ad(tmp_path / "data.h5ad").uns["radixel"]["params"]["layer"] == "counts"


def test_cluster_writes_one_column_per_level_and_removes_stale_columns():
    adata = sc.AnnData(samples.make_counts(LABELS))
    radixel.anndata.cluster(adata)
    model = radixel.DiscreteClustering().fit(adata.X)
    for k in model.levels_:
        assert_array_equal(adata.obs[f"radixel_k{k}"].cat.codes, model.cut(k).labels_)
    radixel.anndata.cluster(adata, 4, clusterer="kmeans")
    assert list(adata.obs) == ["radixel", "radixel_typicality", "radixel_k4"]


@pytest.fixture(params=[np.asarray, sp.csr_matrix])
def backed_adata(request, tmp_path):
    sc.AnnData(request.param(samples.make_counts(LABELS))).write_h5ad(tmp_path / "data.h5ad")
    return sc.io.read_h5ad(tmp_path / "data.h5ad", backed="r")


@pytest.mark.parametrize("rows", [None, slice(0, None, 2)])
def test_cluster_copies_backed_data_and_views_into_memory(backed_adata, rows):
    source = backed_adata if rows is None else backed_adata[rows]
    copied = radixel.anndata.cluster(source, copy=True)
    assert_array_equal(copied.obs["radixel"].cat.codes, LABELS[rows or slice(None)])
    assert not copied.isbacked
    assert "radixel" not in backed_adata.obs


def test_cluster_in_place_accepts_backed_data_but_rejects_backed_views(backed_adata):
    with pytest.raises(radixel.InputError, match="copy=True"):
        radixel.anndata.cluster(backed_adata[::2])
    radixel.anndata.cluster(backed_adata)
    assert_array_equal(backed_adata.obs["radixel"].cat.codes, LABELS)


def test_estimator_accepts_anndata(backed_adata):
    model = radixel.DiscreteClustering().fit(backed_adata)
    assert list(model.feature_names_in_) == list(backed_adata.var_names)
    assert_array_equal(model.predict(backed_adata.to_memory()[::2]), LABELS[::2])
