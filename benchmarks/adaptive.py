"""Compare the speed of the adaptive method and the baselines.

Usage: python benchmarks/adaptive.py DATA_DIRECTORY [BENCHMARK ...]

Benchmarks: cells, scranpy, scanpy, genotypes, datasets, latent-class and scaling. Only datasets
and latent-class read DATA_DIRECTORY, which `labeled_datasets.py` describes.
"""

import os
import sys
import warnings
from functools import cache, partial
from statistics import geometric_mean

import baselines
import numpy as np
import scipy.sparse as sp
from harness import (
    measure_median_seconds,
    measure_peak_bytes,
    report_metric,
    report_slowdown,
    report_speedup,
    time_once,
)
from kmodes.kmodes import KModes
from labeled_datasets import load_datasets
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.metrics import adjusted_rand_score
from synthetic_datasets import (
    make_cell_counts,
    make_genotypes,
    make_survey_responses,
    scatter_columns,
)

from radixel import DiscreteClustering


@cache
def make_cell_atlas():
    """Return the counts and types of the 80,000 simulated cells that several benchmarks use."""
    return make_cell_counts(80_000)


def make_fit_job(X, n_clusters="auto", **options):
    """Return a job that clusters `X` (n_rows, n_columns) and returns the labels."""
    return lambda: DiscreteClustering(n_clusters, **options).fit(X).labels_


def compare_with_baseline(title, X, true_labels, baseline_job, min_speedup, *, is_slow=False):
    """Report radixel's speed-up and ARI gain over `baseline_job`, which runs once if `is_slow`.

    `X` has shape (n_rows, n_columns) and `true_labels` has shape (n_rows,).
    """
    fit_job = make_fit_job(X)
    if is_slow:
        baseline_labels, baseline_seconds = time_once(baseline_job)
        seconds = measure_median_seconds({"radixel": fit_job}) | {"baseline": baseline_seconds}
    else:
        baseline_labels = baseline_job()
        seconds = measure_median_seconds({"radixel": fit_job, "baseline": baseline_job}, n_rounds=3)
    report_speedup(title, seconds["radixel"], seconds["baseline"], min_speedup)
    ari = adjusted_rand_score(true_labels, fit_job())
    baseline_ari = adjusted_rand_score(true_labels, baseline_labels)
    detail = f"{ari:.3f} against {baseline_ari:.3f}"
    report_metric(
        "  ARI minus baseline ARI", ari - baseline_ari, at_least=0, unit="", detail=detail
    )


def benchmark_cells():
    """Compare with SVD and k-means on sparse counts, and measure memory and the cost of CSC."""
    counts, labels = make_cell_atlas()

    def run_baseline():
        points = TruncatedSVD(10, random_state=0).fit_transform(baselines.log_normalize(counts))
        return baselines.run_kmeans(points, labels.max() + 1)

    title = "80,000 cells against log1p, SVD, k-means"
    compare_with_baseline(title, counts, labels, run_baseline, 10)
    input_bytes = counts.data.nbytes + counts.indices.nbytes
    memory_ratio = measure_peak_bytes(make_fit_job(counts)) / input_bytes
    report_metric("  extra memory", 100 * memory_ratio, at_most=50, unit="%")
    jobs = {"csr": make_fit_job(counts), "csc": make_fit_job(counts.tocsc())}
    seconds = measure_median_seconds(jobs, n_rounds=3)
    report_slowdown("  CSC / CSR", seconds["csc"], seconds["csr"], 2)


def benchmark_scranpy():
    import scranpy

    counts, labels = make_cell_atlas()
    threads = {"num_threads": os.cpu_count()}

    def run_baseline():
        size_factors = scranpy.center_size_factors(counts.sum(axis=1).astype(float))
        log_counts = scranpy.normalize_counts(sp.csc_matrix(counts.T), size_factors)
        residuals = scranpy.model_gene_variances(log_counts, **threads)["statistics"]["residual"]
        variable_genes = scranpy.choose_highly_variable_genes(residuals)
        points = scranpy.run_pca(log_counts[variable_genes, :], **threads)["components"]
        return scranpy.cluster_graph(scranpy.build_snn_graph(points, **threads))["membership"]

    title = "80,000 cells against scranpy"
    compare_with_baseline(title, counts, labels, run_baseline, 40, is_slow=True)


def benchmark_scanpy():
    import scanpy as sc

    def run_baseline(counts):
        adata = sc.AnnData(sp.csr_matrix(counts, copy=True))
        sc.pp.normalize_total(adata)
        sc.pp.log1p(adata)
        sc.pp.highly_variable_genes(adata, n_top_genes=2000)
        sc.pp.pca(adata)
        sc.pp.neighbors(adata, transformer="sklearn")  # Exact search, without JIT compilation.
        sc.tl.leiden(adata, flavor="igraph", n_iterations=2)
        return adata.obs["leiden"]

    counts, labels = make_cell_atlas()
    run_baseline(counts[:10_000])  # Warm-up run.
    title = "80,000 cells against scanpy"
    compare_with_baseline(title, counts, labels, partial(run_baseline, counts), 40, is_slow=True)


def benchmark_genotypes():
    genotypes, labels = make_genotypes(50_000, 10_000)

    def run_baseline():
        X = genotypes.astype(np.float32)
        X -= X.mean(axis=0)
        X /= np.sqrt(np.einsum("ij,ij->j", X, X) / len(X)) + 1e-9
        pca = PCA(10, svd_solver="randomized", copy=False, random_state=0)
        return baselines.run_kmeans(pca.fit_transform(X), 5)

    title = "50,000 x 10,000 genotypes against PCA, k-means"
    compare_with_baseline(title, genotypes, labels, run_baseline, 10)


def benchmark_datasets(data_directory):
    """Compare with PCA followed by k-means or Leiden on every labelled data set."""
    min_speedups = {"k-means": 2, "twelve Leiden resolutions": 10}
    speedups = {name: [] for name in min_speedups}
    for dataset in load_datasets(data_directory):
        points = baselines.compute_principal_components(dataset)
        jobs = {
            "radixel": dataset.fit_model,
            "PCA": partial(baselines.compute_principal_components, dataset),
            "k-means": partial(baselines.run_kmeans, points, dataset.n_classes),
            "twelve Leiden resolutions": lambda X=points: baselines.Leiden(X).sweep_resolutions(),
        }
        seconds = measure_median_seconds(jobs, n_rounds=1)
        for name, ratios in speedups.items():
            ratios.append((seconds["PCA"] + seconds[name]) / seconds["radixel"])
        speedup_text = "".join(f"{ratios[-1]:6.1f}x" for ratios in speedups.values())
        print(f"     {dataset.name:24} {seconds['radixel'] * 1e3:6.0f} ms {speedup_text}")
    for name, ratios in speedups.items():
        n_slower = np.less(ratios, 1).sum()
        report_metric(
            f"against PCA and {name}",
            geometric_mean(ratios),
            at_least=min_speedups[name],
            detail=f"from {min(ratios):.1f} to {max(ratios):.1f}; slower on {n_slower}",
        )


def benchmark_latent_class(data_directory):
    """Compare with StepMix and kmodes on the binary and nominal data sets that they fit quickly."""
    speedups = {"StepMix": [], "kmodes": []}
    for dataset in load_datasets(data_directory):
        if dataset.kind not in ("binary", "nominal") or np.prod(dataset.values.shape) > 500_000:
            continue
        seconds = measure_median_seconds({"radixel": dataset.fit_model}, n_rounds=3)["radixel"]
        speedups["StepMix"].append(time_once(partial(baselines.run_stepmix, dataset))[1] / seconds)
        if dataset.kind == "nominal":
            kmodes = KModes(dataset.n_classes, init="Cao", n_init=1)
            speedups["kmodes"].append(time_once(partial(kmodes.fit, dataset.values))[1] / seconds)
    for name, ratios in speedups.items():
        if ratios:
            title = f"{len(ratios)} data sets against {name}"
            report_metric(title, geometric_mean(ratios), at_least=2)


def benchmark_scaling():
    """Measure how the fit time grows with the numbers of rows, columns and clusters."""
    counts = make_cell_atlas()[0]
    genotypes = make_genotypes(20_000, 10_000)[0]
    few_clusters, many_clusters = (
        make_cell_counts(100 * k, 2000, k, 3000, balanced=True)[0] for k in (25, 250)
    )
    word_counts = make_cell_counts(2000, depth=150)[0]
    responses = make_survey_responses(5_000_000)[0]
    input_pairs = {
        "cells, 8,000 to 80,000 rows": (counts[:8000], counts),
        "genotypes, 2,000 to 20,000 rows": (genotypes[:2000], genotypes),
        "genotypes, 1,000 to 10,000 columns": (genotypes[:, :1000].copy(), genotypes),
        "survey, 500,000 to 5,000,000 rows": (responses[:500_000], responses),
        "25 to 250 clusters, of 100 rows each": (few_clusters, many_clusters),
        "2,000 documents, 20,000 to 2^24 columns": (word_counts, scatter_columns(word_counts)),
    }
    for title, (X_small, X_large) in input_pairs.items():
        jobs = {"small": make_fit_job(X_small), "large": make_fit_job(X_large)}
        seconds = measure_median_seconds(jobs, n_rounds=3)
        report_slowdown(title, seconds["large"], seconds["small"], 10)
    peak_bytes = measure_peak_bytes(make_fit_job(scatter_columns(word_counts)))
    report_metric("  memory for 2^24 columns", peak_bytes / 1e9, at_most=0.5, unit="GB")
    jobs = {
        "tree": make_fit_job(responses),
        "mixture": make_fit_job(responses, clusterer="mixture"),
    }
    seconds = measure_median_seconds(jobs, n_rounds=1)
    report_slowdown("5,000,000 rows, mixture / tree", seconds["mixture"], seconds["tree"], 3)


def main(data_directory, *benchmark_names):
    benchmarks = {
        "cells": benchmark_cells,
        "scranpy": benchmark_scranpy,
        "scanpy": benchmark_scanpy,
        "genotypes": benchmark_genotypes,
        "datasets": partial(benchmark_datasets, data_directory),
        "latent-class": partial(benchmark_latent_class, data_directory),
        "scaling": benchmark_scaling,
    }
    for name in benchmark_names or benchmarks:
        benchmarks[name]()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
