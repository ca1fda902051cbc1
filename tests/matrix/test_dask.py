import os

import dask.array as da
import numpy as np
import pytest
import samples
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

from radixel import DiscreteClustering, InputError

LABELS = samples.make_labels()


def test_predict_and_transform_are_lazy():
    values = samples.make_counts(LABELS)
    loaded_shapes = []

    def record_load(chunk):
        loaded_shapes.append(chunk.shape)
        return chunk

    array = da.from_array(values, (60, -1)).map_blocks(record_load, meta=values[:0])
    model = DiscreteClustering().fit(values)
    lazy_labels = model.predict(array)
    model.transform(array)
    assert not loaded_shapes
    assert_array_equal(lazy_labels.compute(), model.labels_)


def test_distributed_fit_recovers_from_a_worker_crash(tmp_path):
    values = samples.make_counts(LABELS)
    crash_marker = tmp_path / "crashed"

    def crash_worker_once(chunk, block_id=None):
        if block_id[0] == 2 and not crash_marker.exists():
            crash_marker.touch()
            os._exit(1)
        return chunk

    array = da.from_array(values, (40, -1)).map_blocks(crash_worker_once, meta=values[:0])
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        model = DiscreteClustering().fit(array)
    assert crash_marker.exists()
    assert_array_equal(model.labels_, DiscreteClustering().fit(values).labels_)


def test_transform_treats_masked_cells_as_missing():
    values = np.ma.masked_equal(samples.make_counts(LABELS), 3)
    array = da.ma.masked_equal(da.from_array(values.data, (60, -1)), 3)
    model = DiscreteClustering().fit(values)
    assert_allclose(model.transform(array).compute(), model.transform(values), atol=1e-4)


@pytest.mark.parametrize("method", ["fit", "predict", "transform"])
def test_estimator_rejects_unknown_chunk_sizes(method):
    values = samples.make_counts(LABELS)
    array = da.from_array(values, (60, -1))
    with pytest.raises(InputError, match="compute_chunk_sizes"):
        getattr(DiscreteClustering().fit(values), method)(array[array[:, 0] > 0])
