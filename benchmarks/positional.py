"""Compare the speed of positional compression and other dimensionality reductions.

Usage: python benchmarks/positional.py
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from harness import (
    measure_median_seconds,
    measure_peak_bytes,
    report_metric,
    report_slowdown,
    report_speedup,
)
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.manifold import TSNE, ClassicalMDS
from synthetic_datasets import make_cell_counts

from radixel import PositionalCompressor
from radixel._base.blas import single_threaded_blas
from radixel._base.threads import get_thread_count


def make_compression_job(X):
    return lambda: PositionalCompressor(2).fit_transform(X)


def run_with_single_threaded_blas(job):
    with single_threaded_blas():
        return job()


def report_dataframe_overhead(X, title):
    """Compare compressing pandas and Polars frames with compressing `X` (n_rows, n_columns)."""
    column_names = [f"v{j}" for j in range(X.shape[1])]
    frame_jobs = {
        "pandas": make_compression_job(pd.DataFrame(X, columns=column_names)),
        "Polars": make_compression_job(pl.DataFrame(X, schema=column_names, orient="row")),
    }
    seconds = measure_median_seconds({"array": make_compression_job(X), **frame_jobs})
    budget_seconds = 2 * seconds["array"] + 5e-6 * len(column_names)
    for library in frame_jobs:
        library_title = f"{title} {library} / (2 x array + 5 us per column)"
        report_slowdown(library_title, seconds[library], budget_seconds, 1)


def benchmark_small_dense():
    """Compare with PCA, MDS and t-SNE at 200 x 5,000, and time `transform` on one row."""
    counts = np.random.default_rng(0).poisson(3, (200, 5000))
    # covariance_eigh is omitted because it takes many seconds at 5,000 columns.
    solvers = ("arpack", "randomized", "full")
    min_speedups = {"default PCA": 40, "classical MDS": 28, "t-SNE": 362, "fastest PCA": 20}
    for X in (counts.astype(np.uint8), counts):
        title = f"200 x 5,000 {X.dtype}"
        reducers = {solver: PCA(2, svd_solver=solver) for solver in solvers}
        reducers |= {"default PCA": PCA(2), "classical MDS": ClassicalMDS(2), "t-SNE": TSNE(2)}
        jobs = {
            "radixel": make_compression_job(X),
            "fortran": make_compression_job(np.asfortranarray(X)),
            **{name: partial(reducer.fit_transform, X) for name, reducer in reducers.items()},
        }
        # At this size BLAS threading can be a net loss, so each baseline also runs on one thread
        # and is credited with the shorter time.
        for name in reducers:
            jobs[f"{name}, serial"] = partial(run_with_single_threaded_blas, jobs[name])
        seconds = measure_median_seconds(jobs)
        seconds |= {name: min(seconds[name], seconds[f"{name}, serial"]) for name in reducers}
        seconds["fastest PCA"] = min(seconds[solver] for solver in solvers)
        for name, min_speedup in min_speedups.items():
            report_speedup(
                f"{title} against {name}", seconds["radixel"], seconds[name], min_speedup
            )
        report_slowdown(f"{title} Fortran / C order", seconds["fortran"], seconds["radixel"], 2)
        report_dataframe_overhead(X, title)
    compressor = PositionalCompressor(2).fit(counts)
    row_seconds = measure_median_seconds({"row": lambda: compressor.transform(counts[:1])})["row"]
    report_metric("transform, one row of 5,000", row_seconds * 1e3, at_most=0.2, unit="ms")


def benchmark_large_dense():
    """Compare with one multithreaded read of a 500 MB array, and measure extra memory."""
    X = np.random.default_rng(0).integers(8, size=(100_000, 5000), dtype=np.uint8)
    title = "100,000 x 5,000 uint8"
    with ThreadPoolExecutor(get_thread_count()) as pool:
        chunks = np.array_split(X, get_thread_count())
        seconds = measure_median_seconds(
            {
                "radixel": make_compression_job(X),
                "read": lambda: list(pool.map(np.max, chunks)),
                "fortran": make_compression_job(np.asfortranarray(X)),
            },
            n_rounds=9,
        )
    report_slowdown(f"{title} / one threaded read", seconds["radixel"], seconds["read"], 2.8)
    report_slowdown(f"{title} Fortran / C order", seconds["fortran"], seconds["radixel"], 2)
    memory_percentage = 100 * measure_peak_bytes(make_compression_job(X)) / X.nbytes
    report_metric(f"{title} extra memory", memory_percentage, at_most=5, unit="%")
    report_dataframe_overhead(X, title)


def benchmark_sparse():
    """Compare with `TruncatedSVD` on CSR counts, and measure the cost of CSC."""
    counts, _ = make_cell_counts(80_000)
    title = f"80,000 x {counts.shape[1]:,} CSR, {counts.nnz / 1e6:.0f}M non-zeros"
    seconds = measure_median_seconds(
        {
            "csr": make_compression_job(counts),
            "csc": make_compression_job(counts.tocsc()),
            "svd": lambda: TruncatedSVD(2).fit_transform(counts),
        }
    )
    report_speedup(f"{title} against TruncatedSVD", seconds["csr"], seconds["svd"], 30)
    report_slowdown("  CSC / CSR", seconds["csc"], seconds["csr"], 2)


if __name__ == "__main__":
    benchmark_small_dense()
    benchmark_large_dense()
    benchmark_sparse()
