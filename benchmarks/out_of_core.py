"""Benchmark clustering of files that are too large to load, and of Dask arrays.

Usage: python benchmarks/out_of_core.py SCRATCH_DIRECTORY [BENCHMARK ...]

Benchmarks: npy, zarr, h5ad, bed and dask. Each of the first four writes a temporary file of over
8 GB (for zarr, before compression) in SCRATCH_DIRECTORY. Requires Linux.
"""

import logging
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import scipy.sparse as sp
import zarr
from harness import make_cli_job, report_metric, report_speedup, time_once
from sklearn.metrics import adjusted_rand_score
from synthetic_datasets import BED_MAGIC_BYTES

from radixel import DiscreteClustering

N_CLUSTERS = 5  # Row i belongs to cluster i % N_CLUSTERS.
CHUNK_ROWS = 20_000
DENSE_SHAPE = 1_700_000, 5000
rng = np.random.default_rng(0)


def generate_count_chunks(n_rows, n_columns):
    """Yield row slices and uint8 chunks of shape (CHUNK_ROWS, n_columns).

    Only one chunk is simulated. Each yielded chunk rotates every 50-column block of it by a random
    multiple of `N_CLUSTERS` rows, which preserves the labels and avoids duplicate rows.
    """
    labels = np.arange(CHUNK_ROWS) % N_CLUSTERS
    base_means = rng.lognormal(-1.5, 1, n_columns)
    means = base_means * (1 + 2 * (rng.random((N_CLUSTERS, n_columns)) < 0.1))
    blocks = np.split(rng.poisson(means[labels]).astype(np.uint8), n_columns // 50, axis=1)
    for start in range(0, n_rows, CHUNK_ROWS):
        shifts = N_CLUSTERS * rng.integers(CHUNK_ROWS // N_CLUSTERS, size=len(blocks))
        rotated_blocks = [
            np.roll(block, shift, axis=0) for block, shift in zip(blocks, shifts, strict=True)
        ]
        yield slice(start, start + CHUNK_ROWS), np.hstack(rotated_blocks)


def fill_with_counts(array):
    """Fill the on-disk `array` of shape (n_rows, n_columns) one chunk at a time."""
    for row_slice, chunk in generate_count_chunks(*array.shape):
        array[row_slice] = chunk


def write_npy(path):
    fill_with_counts(np.lib.format.open_memmap(path, "w+", np.uint8, DENSE_SHAPE))


def write_zarr(path):
    fill_with_counts(zarr.create_array(path, shape=DENSE_SHAPE, chunks=(5000, 5000), dtype="u1"))


def write_h5ad(path, n_rows=800_000, n_columns=5000):
    import anndata

    anndata.AnnData(shape=(n_rows, n_columns)).write_h5ad(path)
    with h5py.File(path, "a") as file:
        for row_slice, chunk in generate_count_chunks(n_rows, n_columns):
            matrix = sp.csr_matrix(chunk, dtype=np.float32)
            if row_slice.start:
                anndata.io.sparse_dataset(file["X"]).append(matrix)
            else:
                anndata.io.write_elem(
                    file, "X", matrix, dataset_kwargs={"chunks": (2**18,), "indptr_dtype": np.int64}
                )


def write_bed(path, n_samples=200_000, n_variants=170_000, block_size=1000):
    """Write a PLINK file set that repeats `block_size` variants with the samples rotated."""
    ancestral = rng.uniform(0.1, 0.9, (block_size, 1))
    frequencies = (ancestral + rng.normal(0, 0.04, (block_size, N_CLUSTERS))).clip(0.01, 0.99)
    labels = np.arange(n_samples) % N_CLUSTERS
    codes = np.array([3, 2, 0], np.uint8)[rng.binomial(2, frequencies[:, labels])]
    bit_offsets = np.array([0, 2, 4, 6], np.uint8)
    packed = (codes.reshape(block_size, -1, 4) << bit_offsets).sum(axis=2, dtype=np.uint8)
    with path.open("wb") as file:
        file.write(BED_MAGIC_BYTES)
        for block_index in range(n_variants // block_size):
            # A byte holds four samples, so a shift by N_CLUSTERS bytes preserves the labels.
            file.write(np.roll(packed, N_CLUSTERS * 37 * block_index, axis=1))
    path.with_suffix(".fam").write_text("".join(f"f p{i} 0 0 0 -9\n" for i in range(n_samples)))
    path.with_suffix(".bim").write_text("".join(f"1 v{j} 0 {j} A C\n" for j in range(n_variants)))


WRITERS = {"npy": write_npy, "zarr": write_zarr, "h5ad": write_h5ad, "bed": write_bed}


def compute_ari(labels):
    """Return the ARI between `labels` (n_rows,) and the simulated clusters."""
    return adjusted_rand_score(np.arange(len(labels)) % N_CLUSTERS, labels)


def benchmark_file(scratch_directory, file_format):
    """Report the peak memory, run time and ARI of `radixel cluster` on one large file."""
    directory = Path(scratch_directory, f"radixel-{file_format}")
    directory.mkdir()
    try:
        path = directory / f"table.{file_format}"
        WRITERS[file_format](path)
        size_bytes = sum(file.stat().st_size for file in directory.rglob("*"))
        peak_bytes, seconds = time_once(make_cli_job("cluster", path, "-o", directory / "out"))
        ari = compute_ari(pl.read_csv(directory / "out/clusters.csv")["cluster"])
        report_metric(
            f"{size_bytes / 1e9:.1f} GB .{file_format}: peak anonymous memory",
            peak_bytes / 1e9,
            at_most=1.5,
            unit="GB",
            detail=f"{seconds:.0f} s, ARI {ari:.3f}",
        )
    finally:
        shutil.rmtree(directory)


def benchmark_dask(n_rows=400_000, n_columns=1000):
    """Compare with dask-ml's PCA and k-means on two local workers, and time `predict`."""
    import dask.array as da
    from dask_ml.cluster import KMeans
    from dask_ml.decomposition import PCA
    from distributed import Client, wait

    def run_baseline(counts):
        scaled = da.log1p(counts * (500 / counts.sum(axis=1, keepdims=True)).astype(np.float32))
        points = PCA(10, svd_solver="randomized", random_state=0).fit_transform(scaled).persist()
        return KMeans(N_CLUSTERS, random_state=0).fit(points).labels_.compute()

    with Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.ERROR,
    ) as client:
        futures = [client.scatter(chunk) for _, chunk in generate_count_chunks(n_rows, n_columns)]
        chunks = [da.from_delayed(future, (CHUNK_ROWS, n_columns), np.uint8) for future in futures]
        counts = da.concatenate(chunks).persist()
        wait(counts)
        jobs = {
            "radixel": lambda: DiscreteClustering(N_CLUSTERS).fit(counts).labels_,
            "baseline": lambda: run_baseline(counts),
        }
        # The first round is a warm-up.
        rounds = [{name: time_once(job) for name, job in jobs.items()} for _ in range(4)][1:]
        predict_seconds = []
        for _ in range(3):
            model = DiscreteClustering(N_CLUSTERS).fit(counts[:CHUNK_ROWS])
            predict_seconds.append(time_once(model.predict(counts).compute)[1])
    seconds, baseline_seconds = (np.median([runs[name][1] for runs in rounds]) for name in jobs)
    title = f"{n_rows:,} x {n_columns:,} on two workers, against dask-ml"
    report_speedup(title, seconds, baseline_seconds, 10)
    ari, baseline_ari = (compute_ari(rounds[0][name][0]) for name in jobs)
    detail = f"{ari:.3f} against {baseline_ari:.3f}"
    report_metric("  ARI minus dask-ml ARI", ari - baseline_ari, at_least=0, unit="", detail=detail)
    print(f"     predict: {n_rows / np.median(predict_seconds):,.0f} rows per second")


if __name__ == "__main__":
    for name in sys.argv[2:] or (*WRITERS, "dask"):
        if name == "dask":
            benchmark_dask()
        else:
            benchmark_file(sys.argv[1], name)
