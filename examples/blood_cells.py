"""Plot the clusters of blood cells for the figure in the README.

Usage: python examples/blood_cells.py pbmc_facs.npz [FIGURE_PATH]

The file contains the counts of FACS-sorted blood cells from Zheng et al. (2017) as the arrays of a
CSR matrix, with `labels` and `label_names`.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp
from sklearn.metrics import adjusted_rand_score

import radixel


def main(path, figure_path="blood_cells.png"):
    arrays = np.load(path)
    counts = sp.csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), arrays["shape"])
    cell_types = arrays["label_names"][arrays["labels"]]
    model = radixel.DiscreteClustering().fit(counts)
    nearest_level = min(model.levels_, key=lambda k: abs(k - len(set(cell_types))))
    cuts = {"default settings": model, f"cut at {nearest_level} clusters": model.cut(nearest_level)}

    figure, (*cut_axes, type_ax) = plt.subplots(1, 3, figsize=(14, 3.6), layout="constrained")
    for ax, (title, cut) in zip(cut_axes, cuts.items(), strict=True):
        ari = adjusted_rand_score(cell_types, cut.labels_)
        radixel.plot.scatter(cut, ax=ax).set(title=f"radixel, {title} (ARI {ari:.2f})")
    radixel.plot.scatter(model, color=cell_types, ax=type_ax).set(title="sorted cell types")
    figure.savefig(figure_path, dpi=85)


if __name__ == "__main__":
    main(*sys.argv[1:])
