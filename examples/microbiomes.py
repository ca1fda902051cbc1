"""Cluster the gut microbiomes of Hadza and Italian adults.

Usage: python examples/microbiomes.py DATA_DIRECTORY [FIGURE_PATH]

DATA_DIRECTORY contains schnorr_counts.csv and schnorr_labels.csv, from Schnorr et al. (2014).
"""

import csv
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import radixel
from radixel import DiscreteClustering


def main(data_directory, figure_path="microbiomes.png"):
    table = radixel.read(Path(data_directory, "schnorr_counts.csv"))
    label_lines = Path(data_directory, "schnorr_labels.csv").read_text().splitlines()
    population_by_id = dict(csv.reader(label_lines))
    populations = np.array([population_by_id[id_] for id_ in table.ids])
    totals = table.values.sum(axis=1)

    kmeans = KMeans(2, n_init=10, random_state=0)
    ari = adjusted_rand_score(populations, kmeans.fit_predict(totals[:, None].astype(float)))
    print(f"{'row totals alone, k-means':34} ARI {ari:5.2f}")
    models = {
        f"positional, q={q}, {clusterer}": DiscreteClustering(
            2, method="positional", n_components=q, clusterer=clusterer
        )
        for clusterer in ("kmeans", "mixture")
        for q in (1, 2, 3)
    }
    default_model = DiscreteClustering()
    models |= {"adaptive, 2 clusters": DiscreteClustering(2), "adaptive, free": default_model}
    for name, model in models.items():
        ari = adjusted_rand_score(populations, model.fit_predict(table))
        print(f"{name:34} ARI {ari:5.2f}, {model.n_clusters_} clusters")
    for cluster in range(default_model.n_clusters_):
        print(f"  cluster {cluster}:", *np.array(table.ids)[default_model.labels_ == cluster])

    figure, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
    axes[0].hist([totals[populations == name] for name in np.unique(populations)], stacked=True)
    axes[0].set(title="row totals", xlabel="reads", ylabel="samples")
    for ax, model in zip(axes[1:], (models["positional, q=2, kmeans"], default_model), strict=True):
        radixel.plot.scatter(model, color=populations, ax=ax).set(title=model.method)
    figure.savefig(figure_path, dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])
