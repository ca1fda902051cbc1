import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import samples
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from radixel import DiscreteClustering
from radixel._base import blas
from radixel._base.blas import single_threaded_blas
from radixel._base.threads import map_in_parallel


def get_blas_limits():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@single_threaded_blas()
def get_blas_limits_in_context():
    return get_blas_limits()


def test_single_threaded_blas_applies_in_worker_while_main_thread_controls_blas():
    get_blas_limits_in_context()  # loads every BLAS library before the limit of 2 is set
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as worker:
        assert worker.submit(get_blas_limits_in_context).result() == {1}
        assert get_blas_limits() == {2}


def test_single_threaded_blas_restores_limit_on_last_exit_from_any_thread():
    worker_context = single_threaded_blas()
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as worker:
        worker.submit(worker_context.__enter__).result()
        with single_threaded_blas():
            worker.submit(worker_context.__exit__, None, None, None).result()
            assert get_blas_limits() == {1}
        assert get_blas_limits() == {2}


def test_map_in_parallel_applies_thread_local_blas_limit_in_workers(monkeypatch):
    class FakeMklController(threading.local):
        num_threads = 4

        def set_num_threads(self, num_threads):
            self.num_threads = num_threads

    library = FakeMklController()
    barrier = threading.Barrier(2, timeout=30)  # forces the two items onto different threads
    monkeypatch.setattr(blas, "_find_blas_libraries", lambda: ([], [library]))
    monkeypatch.setenv("RADIXEL_NUM_THREADS", "2")

    def get_thread_local_limit(_):
        barrier.wait()
        return library.num_threads

    with single_threaded_blas():
        assert map_in_parallel(get_thread_local_limit, range(2)) == [1, 1]
    assert map_in_parallel(get_thread_local_limit, range(2)) == [4, 4]


def test_fit_transform_is_bitwise_identical_in_worker_and_main_thread():
    X = samples.make_counts(np.arange(2500) % 7, 1500, fold_change=2, depth=30)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as worker:
        expected = DiscreteClustering().fit_transform(X)
        assert_array_equal(worker.submit(DiscreteClustering().fit_transform, X).result(), expected)
