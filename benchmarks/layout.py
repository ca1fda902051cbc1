"""Compare radixel's two-dimensional layout with umap-learn and openTSNE.

Usage: python benchmarks/layout.py DATA_DIRECTORY [accuracy|speed]

The baselines receive 30 principal components, computed after each field's standard preprocessing.
"""

import sys
import warnings
from functools import partial

import numpy as np
from baselines import compute_principal_components
from harness import measure_median_seconds, report_metric, report_speedup, time_once
from labeled_datasets import LabeledDataset, load_datasets
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from synthetic_datasets import make_cell_counts

from radixel import DiscreteClustering


def embed_with_radixel(X, kind="auto"):
    return DiscreteClustering(kind=kind).fit(X).layout(X)


def embed_with_umap(points):
    import umap

    return umap.UMAP().fit_transform(points)


def embed_with_tsne(points):
    import openTSNE

    return np.asarray(openTSNE.TSNE(n_jobs=2, random_state=0).fit(points))


def compute_knn_accuracy(embedding, labels):
    """Return the cross-validated 5-NN accuracy of `labels` (n_rows,) in `embedding` (n_rows, 2)."""
    folds = KFold(5, shuffle=True, random_state=0)
    return cross_val_score(KNeighborsClassifier(5), embedding, labels, cv=folds).mean()


def benchmark_accuracy(data_directory):
    """Compare the 5-NN accuracy of the embeddings on up to 1,000 rows of every third data set."""
    accuracies = []
    for dataset in list(load_datasets(data_directory))[::3]:
        X, labels = dataset.values[:1000], dataset.labels[:1000]
        points = compute_principal_components(dataset._replace(values=X))[:, :30]
        embeddings = (
            embed_with_radixel(X, "nominal" if dataset.kind == "nominal" else "auto"),
            embed_with_umap(points),
            embed_with_tsne(points),
        )
        accuracies.append([compute_knn_accuracy(embedding, labels) for embedding in embeddings])
        print(f"     {dataset.name:26}", np.round(accuracies[-1], 3), flush=True)
    accuracy, umap_accuracy, tsne_accuracy = np.mean(accuracies, axis=0)
    report_metric(
        "5-NN accuracy: best baseline minus radixel",
        max(umap_accuracy, tsne_accuracy) - accuracy,
        at_most=0.03,
        unit="",
        detail=f"{accuracy:.3f} against {umap_accuracy:.3f} and {tsne_accuracy:.3f}",
    )


def benchmark_speed():
    """Time radixel from raw counts, and the baselines from precomputed principal components."""
    counts, labels = make_cell_counts(80_000)
    dataset = LabeledDataset("cells", "rnaseq", "counts", counts, labels)
    points = compute_principal_components(dataset)[:, :30]
    seconds = measure_median_seconds({"radixel": partial(embed_with_radixel, counts)}, n_rounds=3)
    embed_with_umap(points[:5000])  # Exclude JIT compilation from the timing.
    for name, embed_points in {"openTSNE": embed_with_tsne, "umap-learn": embed_with_umap}.items():
        baseline_seconds = time_once(partial(embed_points, points))[1]
        report_speedup(f"80,000 cells, against {name}", seconds["radixel"], baseline_seconds, 20)


def main(data_directory, *benchmark_names):
    benchmarks = {"accuracy": partial(benchmark_accuracy, data_directory), "speed": benchmark_speed}
    for name in benchmark_names or benchmarks:
        benchmarks[name]()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
