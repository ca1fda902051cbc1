"""Simulated tables with known clusters, and a reference implementation of positional compression.

Each table generator takes `labels` of shape (n_rows,) and returns integers of shape
(n_rows, n_columns).
"""

from fractions import Fraction

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix


def make_counts(labels, n_columns=80, seed=0, fold_change=5.0, depth=300):
    """Draw Poisson counts; each cluster scales about 20% of the columns by `fold_change`."""
    rng = np.random.default_rng(seed)
    base_rates = rng.gamma(2, 1, n_columns)
    is_enriched = rng.random((max(labels) + 1, n_columns)) < 0.2
    profiles = base_rates * np.where(is_enriched, fold_change, 1)
    depths = depth * rng.lognormal(0, 0.4, (len(labels), 1))
    return rng.poisson(depths * (profiles / profiles.sum(axis=1, keepdims=True))[labels])


def make_genotypes(labels, n_columns=200, seed=0, frequency_sd=0.15):
    """Draw dosages from 0 to 2; allele frequencies vary between clusters by `frequency_sd`."""
    rng = np.random.default_rng(seed)
    ancestral_frequencies = rng.uniform(0.25, 0.75, n_columns)
    frequencies = ancestral_frequencies + rng.normal(0, frequency_sd, (max(labels) + 1, n_columns))
    return rng.binomial(2, frequencies.clip(0.02, 0.98)[labels])


def make_survey_responses(labels, n_columns=20, seed=0):
    """Draw categories from 0 to 3: the cluster's mode with probability 0.7, otherwise uniform."""
    rng = np.random.default_rng(seed)
    modes = rng.integers(4, size=(max(labels) + 1, n_columns))[labels]
    return np.where(rng.random(modes.shape) < 0.7, modes, rng.integers(4, size=modes.shape))


def make_labels(n_rows=240, n_clusters=3):
    """Return sorted labels (n_rows,) of decreasing cluster size, the order that a fit uses."""
    boundaries = (n_rows * np.linspace(0, 1, n_clusters + 1) ** 0.8).astype(int)
    return np.repeat(np.arange(n_clusters), np.diff(boundaries))


def to_numpy(values):
    """Convert an array of any library, on the host or on a device, to a NumPy array."""
    return np.array(values.tolist()) if hasattr(values, "tolist") else np.asarray(values)


def compute_clustering_accuracy(true_labels, predicted_labels):
    """Return the accuracy under the best one-to-one matching of two labellings (n_rows,)."""
    contingency = contingency_matrix(true_labels, predicted_labels)
    return contingency[linear_sum_assignment(-contingency)].sum() / len(true_labels)


def compute_positional_reference(values, blocks, *, order_by_variance=True, base=None):
    """Compute positional coordinates (n_rows, n_blocks) of `values` (n_rows, n_columns).

    `blocks` is a number of contiguous blocks, or a list of lists of column indices. A missing cell
    is imputed with its column mean. Means and variances are exact fractions; only the weighted
    sums use floating point.
    """
    if isinstance(blocks, int):
        blocks = np.array_split(np.arange(values.shape[1]), blocks)
    columns = []
    for column in values.T.tolist():
        observed = [int(cell) for cell in column if cell == cell]
        mean = Fraction(sum(observed), max(1, len(observed)))
        columns.append([int(cell) if cell == cell else mean for cell in column])
    base = base or max(2, int(np.nanmax(values)) + 1)
    # Each variance is multiplied by n_rows**2, which preserves the order.
    variances = [len(column) * sum(y * y for y in column) - sum(column) ** 2 for column in columns]
    coordinates = np.zeros((len(values), len(blocks)))
    for block_index, block in enumerate(blocks):
        block_size = len(block)
        column_order = sorted(block, key=lambda j: -variances[j]) if order_by_variance else block
        for rank, j in enumerate(column_order, 1):
            weight = base ** ((block_size - rank) / (block_size * base ** (1 / base)))
            coordinates[:, block_index] += weight * np.array(columns[j], float)
    return coordinates
