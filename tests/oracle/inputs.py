"""Seeded data sets for comparing `ModelBasedClustering` with mclust.

The names of the data sets are the keys of `mclust.json`.
"""

import numpy as np
from sklearn.datasets import load_iris, load_wine

# Positional arguments of `sample_mixture`, except `seed`.
SIMULATION_SETTINGS = [
    (n_rows, n_dimensions, n_clusters, separation, geometry)
    for geometry in ("round", "parallel", "free", "heavy-tailed")
    for n_rows, n_dimensions, n_clusters, separation in (
        (120, 1, 2, 5),
        (200, 2, 3, 4),
        (300, 3, 4, 3),
        (600, 2, 6, 6),
        (400, 8, 3, 1.5),
        (1500, 5, 5, 2),
    )
]


def sample_mixture(n_rows, n_dimensions, n_clusters, separation, geometry, seed):
    """Return points of shape (n_rows, n_dimensions) and labels of shape (n_rows,).

    `separation` is the standard deviation of the cluster centres. `geometry` is "round" (spherical
    covariances), "parallel" (one random perturbation shared by all clusters), "free" (one
    perturbation per cluster) or "heavy-tailed" (as "free", with Student's t noise).
    """
    # RandomState's streams are frozen, so the recorded results are valid for every NumPy version.
    rng = np.random.RandomState(seed)
    labels = rng.choice(n_clusters, n_rows, p=rng.dirichlet(np.full(n_clusters, 8.0)))
    shape = n_rows, n_dimensions
    noise = rng.standard_t(6, shape) if geometry == "heavy-tailed" else rng.normal(size=shape)
    transforms = np.eye(n_dimensions) * rng.uniform(0.6, 1.4, (n_clusters, 1, 1))
    if geometry != "round":
        perturbation_shape = 1 if geometry == "parallel" else n_clusters, n_dimensions, n_dimensions
        transforms = transforms + rng.normal(0, 0.7 / n_dimensions**0.5, perturbation_shape)
    centers = rng.normal(0, separation, (n_clusters, n_dimensions))
    return centers[labels] + np.einsum("nij,nj->ni", transforms[labels], noise), labels


def make_search_datasets():
    """Return `{name: (points, true_labels)}` for testing the default model search."""
    datasets = {"iris": load_iris(return_X_y=True), "wine": load_wine(return_X_y=True)}
    for seed, settings in enumerate(SIMULATION_SETTINGS):
        n_rows, n_dimensions, *_, geometry = settings
        datasets[f"{geometry}-{n_rows}x{n_dimensions}"] = sample_mixture(*settings, seed)
    return datasets


def make_em_datasets():
    """Return `{name: (points, initial_labels)}` for testing EM with each covariance model."""
    datasets = {
        "iris": load_iris(return_X_y=True),
        "line": sample_mixture(300, 1, 3, 5, "round", 101),
        "plane": sample_mixture(400, 2, 3, 3, "free", 102),
        "space": sample_mixture(900, 6, 4, 1.5, "free", 103),
    }
    for _, labels in datasets.values():
        # Corrupt every fifth label, so that EM does not start at its optimum.
        labels[::5] = (labels[::5] + 1) % (labels.max() + 1)
    return datasets
