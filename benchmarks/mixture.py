"""Compare `ModelBasedClustering` with mclust and scikit-learn's `GaussianMixture`.

Usage: python benchmarks/mixture.py DATA_DIRECTORY [accuracy|speed]

Requires R with mclust.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from statistics import mean, median

import numpy as np
from harness import measure_median_seconds, measure_peak_bytes, report_metric, report_speedup
from labeled_datasets import load_datasets
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from radixel import ModelBasedClustering, PositionalCompressor

sys.path.append(str(Path(__file__).parents[1] / "tests" / "oracle"))
from inputs import make_search_datasets, sample_mixture
from record import run_mclust

FIRST_FIT_SCRIPT = """
import time, numpy, radixel.estimators.mixture as mixture
start = time.perf_counter()
mixture.ModelBasedClustering().fit(numpy.random.default_rng(0).normal(size=(200, 2)))
print(time.perf_counter() - start)
"""


def benchmark_accuracy(data_directory):
    """Compare the BIC and ARI of the selected model with mclust's.

    The inputs are the oracle's data sets and the positional coordinates of the labelled data sets.
    """
    inputs = make_search_datasets()
    for index, dataset in enumerate(load_datasets(data_directory)):
        n_components = (2, 3, 5)[index % 3]
        points = PositionalCompressor(n_components).fit_transform(dataset.values)
        inputs[f"{dataset.name}, q={n_components}"] = points, dataset.labels
    bic_differences, aris, mclust_aris = [], [], []
    for name, (points, labels) in inputs.items():
        model = ModelBasedClustering().fit(points)
        mclust_fit = run_mclust("search", points, labels)
        bic_differences.append(model.bic_ - mclust_fit["bic"])
        aris.append(adjusted_rand_score(labels, model.labels_))
        mclust_aris.append(mclust_fit["ari"])
        print(
            f"{name:28} {model.model_:3} {model.n_clusters_} "
            f"against {mclust_fit['model']:3} {mclust_fit['n_clusters']}, "
            f"BIC {bic_differences[-1]:+9.1f}, ARI {aris[-1] - mclust_aris[-1]:+.3f}"
        )
    title = f"BIC within 2 of mclust's or better, {len(inputs)} data sets"
    report_metric(title, 100 * np.mean(np.array(bic_differences) <= 2), at_least=90, unit="%")
    ari_gain = mean(aris) - mean(mclust_aris)
    detail = f"{mean(aris):.3f} against {mean(mclust_aris):.3f}"
    report_metric("mean ARI minus mclust ARI", ari_gain, at_least=0, unit="", detail=detail)


def benchmark_model_search():
    """Compare the time of the default model search with that of `Mclust()`."""
    settings = (200, 2, 5, 5), (2000, 5, 10, 3), (50_000, 10, 10, 1)
    for n_rows, n_dimensions, min_speedup, n_mclust_runs in settings:
        points, labels = sample_mixture(n_rows, n_dimensions, 4, 2, "free", seed=n_rows)
        mclust_seconds = median(
            run_mclust("search", points, labels)["seconds"] for _ in range(n_mclust_runs)
        )
        jobs = {"radixel": lambda X=points: ModelBasedClustering().fit(X)}
        seconds = measure_median_seconds(jobs, n_rounds=3)["radixel"]
        title = f"default search, {n_rows:,} x {n_dimensions}, against Mclust()"
        report_speedup(title, seconds, mclust_seconds, min_speedup)


def benchmark_em_iteration():
    """Compare the time per full-covariance EM iteration with scikit-learn's; measure memory."""
    points, _ = sample_mixture(100_000, 10, 8, 0.7, "free", seed=1)
    initial_labels = np.arange(len(points)) % 8
    models = {
        "radixel": ModelBasedClustering(8, model="VVV", init=initial_labels, tol=0, max_iter=30),
        "sklearn": GaussianMixture(
            8, init_params="random_from_data", tol=0, max_iter=30, random_state=0
        ),
    }
    warnings.simplefilter("ignore")  # With tol=0, neither model converges.
    jobs = {name: partial(model.fit, points) for name, model in models.items()}
    fit_seconds = measure_median_seconds(jobs)
    seconds, sklearn_seconds = (fit_seconds[name] / model.n_iter_ for name, model in models.items())
    title = "a VVV iteration, 100,000 x 10, against GaussianMixture"
    report_speedup(title, seconds, sklearn_seconds, 5)
    peak_bytes = measure_peak_bytes(lambda: ModelBasedClustering(8, model="VVV").fit(points))
    report_metric("peak memory / (8 bytes x n x (d + k))", peak_bytes / (8e5 * 18), at_most=5)


def benchmark_first_fit():
    """Time a fit in a new process with an empty Numba cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        output = subprocess.check_output([sys.executable, "-c", FIRST_FIT_SCRIPT], env=environment)
    report_metric("first fit, with compilation", float(output), at_most=10, unit="s")


def benchmark_speed():
    benchmark_model_search()
    benchmark_em_iteration()
    benchmark_first_fit()


def main(data_directory, *benchmark_names):
    benchmarks = {"accuracy": partial(benchmark_accuracy, data_directory), "speed": benchmark_speed}
    for name in benchmark_names or benchmarks:
        benchmarks[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
