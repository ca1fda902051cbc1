"""The measurements of the simulation study. They use only radixel's public API."""

import time
import warnings
from functools import partial

import numpy as np
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE, ClassicalMDS
from sklearn.metrics import adjusted_rand_score

from radixel import (
    DiscreteClustering,
    ModelBasedClustering,
    PositionalCompressor,
    datasets,
    diagnostics,
)

N_CLUSTERS = 3
SCENARIOS = {
    "independent": datasets.independent_counts,
    "correlated": datasets.correlated_counts,
    "binary": datasets.binary,
    "noise": datasets.noisy_counts,
    **{f"{n} x {p:,}": partial(datasets.independent_counts, n, p) for n, p in datasets.SIZES},
}


def make_reducers(n_rows):
    """Return the dimensionality reductions to compare, by name."""
    return {
        **{f"positional q={q}": PositionalCompressor(q) for q in (1, 2, 5, 10)},
        "PCA": PCA(2, random_state=0),
        "MDS": ClassicalMDS(2),
        "t-SNE": TSNE(2, perplexity=min(30, (n_rows - 1) / 3), random_state=0),
    }


def time_call(function, *args):
    """Return `function(*args)` and its run time in seconds."""
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def run_replicate(scenario, form, seed):
    """Simulate one data set, and return a record of the ARI and run time for each method."""
    warnings.simplefilter("ignore")  # SpectralClustering warns if the clusters are well separated.
    X, true_labels = SCENARIOS[scenario](form=form, n_clusters=N_CLUSTERS, seed=seed)
    kmeans = KMeans(N_CLUSTERS, n_init=10, random_state=0)
    runs = {}
    for reducer_name, reducer in make_reducers(len(true_labels)).items():
        coordinates, reduction_seconds = time_call(reducer.fit_transform, X)
        clusterers = {"k-means": kmeans, "mixture": ModelBasedClustering(N_CLUSTERS)}
        for name, clusterer in clusterers.items():
            labels, clustering_seconds = time_call(clusterer.fit_predict, coordinates.astype(float))
            runs[f"{reducer_name}, {name}"] = labels, reduction_seconds + clustering_seconds
    spectral = SpectralClustering(N_CLUSTERS, affinity="nearest_neighbors", random_state=0)
    for name, clusterer in (
        ("spectral", spectral),
        ("raw k-means", kmeans),
        ("adaptive", DiscreteClustering(N_CLUSTERS)),
    ):
        runs[name] = time_call(clusterer.fit_predict, X)
    return [
        {
            "scenario": scenario,
            "form": form,
            "seed": seed,
            "method": method,
            "ari": adjusted_rand_score(true_labels, labels),
            "seconds": seconds,
        }
        for method, (labels, seconds) in runs.items()
    ]


def measure_normality_rejection_rates(n_replicates):
    """Return, by scenario, how often Shapiro-Wilk rejects a coordinate of cluster 0 at 5%."""
    rejection_rates = {}
    for scenario, make_dataset in SCENARIOS.items():
        p_values = []
        for seed in range(n_replicates):
            X, labels = make_dataset(seed=seed)
            coordinates = PositionalCompressor(2).fit_transform(X)
            p_values.append(diagnostics.gaussianity(coordinates[labels == 0]).shapiro_p)
        rejection_rates[scenario] = float(np.mean(np.array(p_values) < 0.05))
    return rejection_rates


def measure_median_seconds(reducer, X, n_rounds):
    """Return the median time to reduce `X` (n_rows, n_columns), after one warm-up run."""
    time.sleep(0.2)  # The previous method's BLAS threads may still be spin-waiting.
    durations = [time_call(reducer.fit_transform, X)[1] for _ in range(n_rounds + 1)]
    return float(np.median(durations[1:]))


def measure_speedups(n_rounds):
    """Return the speed-up of positional compression over each other reducer at 200 x 5,000."""
    X = datasets.independent_counts(200, 5000)[0]
    reducers = make_reducers(200)
    positional_seconds = measure_median_seconds(reducers["positional q=2"], X, 10 * n_rounds)
    return {
        name: measure_median_seconds(reducers[name], X, n_rounds) / positional_seconds
        for name in ("MDS", "PCA", "t-SNE")
    }


def measure_scaling(n_rounds, max_length):
    """Return `{axis: {n_cells: seconds}}` for compression as each axis grows to `max_length`."""
    rng = np.random.default_rng(0)
    lengths = [max_length // 4**i for i in (3, 2, 1, 0)]
    shapes_by_axis = {
        "rows": [(n_rows, 2000) for n_rows in lengths],
        "columns": [(2000, n_columns) for n_columns in lengths],
    }
    return {
        axis: {
            n * p: measure_median_seconds(
                PositionalCompressor(2), rng.integers(8, size=(n, p), dtype=np.uint8), n_rounds
            )
            for n, p in shapes
        }
        for axis, shapes in shapes_by_axis.items()
    }


def measure_batch_correction(n_replicates):
    """Return the mean ARI without and with `batch=`, keyed by (kind, batch_effect)."""
    mean_aris = {}
    for kind in ("counts", "genotypes"):
        for batch_effect in (2, 0):
            aris = []
            for seed in range(n_replicates):
                X, labels, batch = datasets.batched(kind=kind, batch_effect=batch_effect, seed=seed)
                models = (
                    DiscreteClustering(N_CLUSTERS).fit(X),
                    DiscreteClustering(N_CLUSTERS).fit(X, batch=batch),
                )
                aris.append([adjusted_rand_score(labels, model.labels_) for model in models])
            mean_aris[kind, batch_effect] = np.mean(aris, axis=0)
    return mean_aris
