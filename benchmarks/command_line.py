"""Time the CLI end to end, from the input file to the report.

Usage: python benchmarks/command_line.py [BENCHMARK ...]

Benchmarks: startup, tables, cells and plink. The last requires plink2 on the PATH.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse as sp
from harness import (
    compile_bytecode,
    make_cli_job,
    measure_median_seconds,
    report_metric,
    report_slowdown,
    report_speedup,
    time_once,
)
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from synthetic_datasets import make_cell_counts, write_bed

from radixel import DiscreteClustering, datasets


def make_cluster_job(path, **environment):
    return make_cli_job("cluster", path, "-o", "out", **environment)


def write_counts_csv(path, n_rows, n_columns):
    counts = datasets.independent_counts(n_rows, n_columns, form="profile")[0]
    frame = pl.DataFrame(counts, [f"v{j}" for j in range(n_columns)], orient="row")
    frame.insert_column(0, pl.Series("id", [f"s{i}" for i in range(n_rows)])).write_csv(path)


def benchmark_startup():
    """Time `--help` and a small fit, the latter with a warm and with an empty Numba cache."""
    write_counts_csv("t.csv", 400, 1000)
    jobs = {"help": make_cli_job("--help"), "cluster": make_cluster_job("t.csv")}
    seconds = measure_median_seconds(jobs)
    report_metric("radixel --help", seconds["help"], at_most=0.3, unit="s")
    report_metric("radixel cluster, 400 x 1,000", seconds["cluster"], at_most=2, unit="s")
    cold_seconds = [
        time_once(make_cluster_job("t.csv", NUMBA_CACHE_DIR=f"empty{i}"))[1] for i in range(3)
    ]
    report_metric("  on the first run", np.median(cold_seconds), at_most=10, unit="s")


def benchmark_tables():
    """Measure the run time and report size for a very wide and a very tall CSV file."""
    for n_rows, n_columns in ((100, 200_000), (1_000_000, 50)):
        write_counts_csv("t.csv", n_rows, n_columns)
        seconds = measure_median_seconds({"cluster": make_cluster_job("t.csv")}, n_rounds=3)
        report_metric(
            f"radixel cluster, {n_rows:,} x {n_columns:,}: report size",
            Path("out/report.html").stat().st_size / 1e6,
            at_most=10,
            unit="MB",
            detail=f"in {seconds['cluster']:.1f} s",
        )


def benchmark_cells():
    """Measure the overhead of `radixel cluster` relative to `fit` on sparse counts."""
    counts = make_cell_counts(80_000)[0]
    sp.save_npz("t.npz", counts, compressed=False)
    jobs = {"cluster": make_cluster_job("t.npz"), "fit": lambda: DiscreteClustering().fit(counts)}
    seconds = measure_median_seconds(jobs, n_rounds=3)
    report_slowdown("80,000 cells, radixel cluster / fit", seconds["cluster"], seconds["fit"], 3)


def benchmark_plink():
    """Compare with plink2's approximate PCA followed by k-means."""

    def run_baseline():
        command = f"plink2 --bfile t --pca 10 approx --threads {os.cpu_count()}"
        subprocess.run(command.split(), capture_output=True, check=True)
        points = np.loadtxt("plink2.eigenvec", usecols=range(2, 12))
        return KMeans(5, n_init=10, random_state=0).fit_predict(points)

    for n_samples, n_variants in ((2500, 50_000), (10_000, 100_000), (40_000, 50_000)):
        write_bed(Path("t.bed"), n_samples, n_variants)
        baseline_labels, baseline_seconds = time_once(run_baseline)
        seconds = measure_median_seconds({"cluster": make_cluster_job("t.bed")}, n_rounds=3)
        title = f"{n_samples:,} x {n_variants:,} in .bed, against plink2 and k-means"
        report_speedup(title, seconds["cluster"], baseline_seconds, 5)
        true_labels = np.arange(n_samples) % 5
        ari = adjusted_rand_score(true_labels, pl.read_csv("out/clusters.csv")["cluster"])
        print("     ARI", ari, adjusted_rand_score(true_labels, baseline_labels))


BENCHMARKS = {
    "startup": benchmark_startup,
    "tables": benchmark_tables,
    "cells": benchmark_cells,
    "plink": benchmark_plink,
}

if __name__ == "__main__":
    compile_bytecode()
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        for name in sys.argv[1:] or BENCHMARKS:
            BENCHMARKS[name]()
