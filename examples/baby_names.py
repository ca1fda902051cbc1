"""Cluster Irish baby names by their births per year.

Usage: python examples/baby_names.py CSV [FIGURE_PATH]

The CSV file has the columns Name and Gender, and one column of births for each year. The data are
from the Central Statistics Office's tables VSA50 and VSA60.
"""

import sys
import unicodedata

import matplotlib.pyplot as plt
import numpy as np

import radixel

N_CLUSTERS = 6  # The names form a continuum, so this only sets the granularity.
MIN_BIRTHS = 100


def load_births(path):
    """Return a table of births per year for each name and sex with at least `MIN_BIRTHS` births.

    Accented spellings, which the source counts separately from 2018, are merged with unaccented.
    """
    table = radixel.read(path, id="Name,Gender", blank="zero")  # A blank means under 3 births.
    ascii_ids = [
        unicodedata.normalize("NFKD", id_).encode("ascii", "ignore").decode() for id_ in table.ids
    ]
    names, name_indices = np.unique(ascii_ids, return_inverse=True)
    births = np.zeros((len(names), table.shape[1]))
    np.add.at(births, name_indices, table.values)
    is_frequent = births.sum(axis=1) >= MIN_BIRTHS
    return radixel.Table(births[is_frequent], names[is_frequent], table.variables)


def main(path, figure_path="baby_names.png"):
    table = load_births(path)
    years = np.array(table.variables, int)
    totals = table.values.sum(axis=1)
    percentages = 100 * table.values / totals[:, None]
    print(f"{len(totals):,} names with at least {MIN_BIRTHS} births")
    default_model = radixel.DiscreteClustering().fit(table)
    print(f"With n_clusters='auto', radixel finds {default_model.n_clusters_} clusters")

    figure, axes = plt.subplots(2, 1, figsize=(10, 7), sharex=True, layout="constrained")
    for method, ax in zip(("adaptive", "positional"), axes, strict=True):
        model = radixel.DiscreteClustering(N_CLUSTERS, method=method).fit(table)
        print(method)
        for cluster in range(N_CLUSTERS):
            rows = np.flatnonzero(model.labels_ == cluster)
            mean_curve = percentages[rows].mean(axis=0)
            distances = np.abs(percentages[rows] - mean_curve).sum(axis=1)
            nearest_rows = rows[np.argsort(distances)[:4]]
            typical_names = ", ".join(table.ids[row].rsplit(" ", 1)[0] for row in nearest_rows)
            ax.plot(years, mean_curve, label=f"{typical_names} ({len(rows)})")
            print(
                f"  {len(rows):4} names, peak {years[mean_curve.argmax()]}, "
                f"median {np.median(totals[rows]):6,.0f} births: {typical_names}"
            )
        ax.set(title=f"{method} compression", ylabel="mean % of a name's births")
        ax.legend(
            title="typical names (size)", frameon=False, loc="upper left", bbox_to_anchor=(1, 1)
        )
    figure.savefig(figure_path, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
