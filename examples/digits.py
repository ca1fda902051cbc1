"""Cluster handwritten digits.

Usage: python examples/digits.py

Each of the 64 columns counts the inked pixels in one block of an image.
"""

import warnings

from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from radixel import DiscreteClustering, RadixelWarning

counts, digits = load_digits(return_X_y=True)
print(f"{len(counts):,} images of 10 digits. The first run takes several seconds to compile.")
models = {
    "adaptive, n_clusters='auto'": DiscreteClustering(),
    "adaptive, n_clusters=10": DiscreteClustering(10),
    "positional (as published), n_clusters=10": DiscreteClustering(10, method="positional"),
}
for description, model in models.items():
    with warnings.catch_warnings(action="ignore", category=RadixelWarning):
        ari = adjusted_rand_score(digits, model.fit_predict(counts))
    print(f"{description}: {model.n_clusters_} clusters, ARI {ari:.2f}")
    for message in model.warnings_:
        print(f"  {message}")
