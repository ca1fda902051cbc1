import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import samples
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

from radixel import DiscreteClustering, PositionalCompressor
from radixel._base.threads import map_in_parallel


@pytest.fixture(scope="module")
def large_counts():
    """A matrix that is large enough to be split into several chunks in every pass."""
    counts = samples.make_counts(np.arange(21_000) % 3, 400, depth=500, fold_change=2)
    return counts.astype(np.uint8)


def compute_model_outputs(X):
    """Return the embedding and predictions of each of three models, as (n_rows, k) arrays."""
    models = (
        DiscreteClustering(),
        DiscreteClustering(3, method="positional"),
        DiscreteClustering(3, method="positional", clusterer="kmeans"),
    )
    return [
        np.c_[model.fit(X).embedding_, getattr(model, "predict_proba", model.predict)(X)]
        for model in models
    ]


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sp.csr_array, sp.csc_array])
def test_fit_is_bitwise_identical_for_any_thread_count(large_counts, convert, monkeypatch):
    X = convert(large_counts)
    outputs = []
    for n_threads in ("1", "2", "8"):
        monkeypatch.setenv("RADIXEL_NUM_THREADS", n_threads)
        outputs.append(np.hstack(compute_model_outputs(X)))
    assert_array_equal(outputs[0], outputs[1])
    assert_array_equal(outputs[0], outputs[2])


def test_concurrent_fits_are_identical_and_restore_blas_limits(large_counts):
    original_limits = [pool["num_threads"] for pool in threadpool_info()]
    X = large_counts[:3000]
    with ThreadPoolExecutor(4) as executor:
        embeddings = list(executor.map(lambda _: DiscreteClustering(3).fit_transform(X), range(4)))
    for embedding in embeddings[1:]:
        assert_array_equal(embedding, embeddings[0])
    assert [pool["num_threads"] for pool in threadpool_info()] == original_limits


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fit_transform_in_forked_child_matches_parent(large_counts):
    models = PositionalCompressor(), DiscreteClustering(3)
    parent_embeddings = [model.fit_transform(large_counts) for model in models]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for model, expected in zip(models, parent_embeddings, strict=True):
            embedding = pool.apply_async(model.fit_transform, [large_counts]).get(timeout=120)
            assert_array_equal(embedding, expected)


def test_map_in_parallel_supports_nested_calls(monkeypatch):
    monkeypatch.setenv("RADIXEL_NUM_THREADS", "8")
    sums = map_in_parallel(lambda i: sum(map_in_parallel(abs, range(i))), range(50))
    assert sums[-1] == sum(range(49))


def test_map_in_parallel_raises_error_of_lowest_index(monkeypatch):
    monkeypatch.setenv("RADIXEL_NUM_THREADS", "8")
    with pytest.raises(ValueError, match="'a'"):
        map_in_parallel(int, ["1", "a", "b", "c"])
