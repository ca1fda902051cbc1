"""Simulated data sets that follow the scenarios of D'Angelo and Fop's simulation study.

The parameter values were chosen for this package. Each generator returns a matrix and its true
cluster labels. The `form` parameter sets how the clusters differ:

- "level": the clusters have the same relative column means, and differ in expected row total.
- "profile": the clusters have the same expected row total, and differ in relative column means.

For the scenario of varying size, call `independent_counts` with each shape in `SIZES`.
"""

import numpy as np

from radixel._base.errors import InputError, validate_choice, validate_positive_int
from radixel._base.types import FloatArray, IntArray

__all__ = [
    "FORMS",
    "SIZES",
    "batched",
    "binary",
    "correlated_counts",
    "independent_counts",
    "noisy_counts",
]

FORMS = ("level", "profile")
SIZES = ((50, 100), (50, 5000), (200, 100), (200, 5000))

_LEVEL_STEP = 0.5  # with form="level", cluster k has (1 + k * _LEVEL_STEP) times the base means
# With form="profile", each cluster multiplies a random fraction of the base means by a fold change.
_ENRICHED_FRACTION = 0.2
_FOLD_CHANGE = 2.0


def independent_counts(
    n: int = 200, p: int = 500, *, form: str = "level", n_clusters: int = 3, seed: int = 0
) -> tuple[IntArray, IntArray]:
    """Generate independent Poisson counts.

    The base mean of each column is drawn from a gamma distribution with shape 4 and scale 0.75,
    which has mean 3.

    Parameters
    ----------
    n, p : int
        Number of rows and number of columns.
    form : "level" or "profile", default="level"
        Whether the clusters differ in their expected row totals ("level") or in the relative
        means of the columns ("profile").
    n_clusters : int, default=3
        Number of clusters, all of equal size.
    seed : int, default=0
        Seed of the random number generator.

    Returns
    -------
    values : ndarray of shape (n, p)
        Counts.
    labels : ndarray of shape (n,)
        True cluster of each row.
    """
    rng, labels, means = _draw_labels_and_means(n, p, form, n_clusters, seed)
    return rng.poisson(means[labels]), labels


def correlated_counts(
    n: int = 200,
    p: int = 500,
    *,
    form: str = "level",
    n_clusters: int = 3,
    seed: int = 0,
    correlation: float = 0.5,
) -> tuple[IntArray, IntArray]:
    """Generate Poisson counts that are correlated within blocks of ten columns.

    The marginal distributions are those of `independent_counts`, joined by a Gaussian copula.

    Parameters
    ----------
    n, p : int
        Number of rows and number of columns.
    form : "level" or "profile", default="level"
        Whether the clusters differ in their expected row totals ("level") or in the relative
        means of the columns ("profile").
    n_clusters : int, default=3
        Number of clusters, all of equal size.
    seed : int, default=0
        Seed of the random number generator.
    correlation : float, default=0.5
        Correlation of the copula within a block, in [0, 1].

    Returns
    -------
    values : ndarray of shape (n, p)
        Counts.
    labels : ndarray of shape (n,)
        True cluster of each row.
    """
    from scipy import stats

    if not 0 <= correlation <= 1:
        raise InputError(f"correlation must be in [0, 1], got {correlation}.")
    rng, labels, means = _draw_labels_and_means(n, p, form, n_clusters, seed)
    n_blocks = -(-p // 10)
    block_factors = rng.standard_normal((n, n_blocks))[:, np.arange(p) // 10]
    noise = rng.standard_normal((n, p))
    latent = correlation**0.5 * block_factors + (1 - correlation) ** 0.5 * noise
    return stats.poisson.ppf(stats.norm.cdf(latent), means[labels]).astype(np.int64), labels


def binary(
    n: int = 200, p: int = 500, *, form: str = "level", n_clusters: int = 3, seed: int = 0
) -> tuple[IntArray, IntArray]:
    """Generate binary presence/absence data.

    A value is 1 with probability 1 - exp(-m / 8), where m is its mean in `independent_counts`.
    With `form="profile"`, the probabilities are rescaled to equalise the expected row totals.

    Parameters
    ----------
    n, p : int
        Number of rows and number of columns.
    form : "level" or "profile", default="level"
        Whether the clusters differ in their expected row totals ("level") or in the relative
        means of the columns ("profile").
    n_clusters : int, default=3
        Number of clusters, all of equal size.
    seed : int, default=0
        Seed of the random number generator.

    Returns
    -------
    values : ndarray of shape (n, p)
        Zeros and ones.
    labels : ndarray of shape (n,)
        True cluster of each row.
    """
    rng, labels, means = _draw_labels_and_means(n, p, form, n_clusters, seed)
    probabilities = -np.expm1(-means / 8)
    if form == "profile":
        probabilities *= probabilities.mean() / probabilities.mean(axis=1, keepdims=True)
    return (rng.random((n, p)) < probabilities[labels]).astype(np.uint8), labels


def noisy_counts(
    n: int = 200,
    p: int = 500,
    *,
    form: str = "level",
    n_clusters: int = 3,
    seed: int = 0,
    noise: float = 0.8,
) -> tuple[IntArray, IntArray]:
    """Generate independent Poisson counts, followed by uninformative columns.

    The uninformative columns are negative binomial, with mean 4 and variance 12 in every cluster.

    Parameters
    ----------
    n, p : int
        Number of rows and number of columns.
    form : "level" or "profile", default="level"
        Whether the clusters differ in their expected row totals ("level") or in the relative
        means of the columns ("profile").
    n_clusters : int, default=3
        Number of clusters, all of equal size.
    seed : int, default=0
        Seed of the random number generator.
    noise : float, default=0.8
        Fraction of the columns that are uninformative, in [0, 1).

    Returns
    -------
    values : ndarray of shape (n, p)
        Counts.
    labels : ndarray of shape (n,)
        True cluster of each row.
    """
    if not 0 <= noise < 1:
        raise InputError(f"noise must be in [0, 1), got {noise}.")
    n_noise_columns = int(noise * validate_positive_int("p", p))
    rng, labels, means = _draw_labels_and_means(n, p - n_noise_columns, form, n_clusters, seed)
    signal_counts = rng.poisson(means[labels])
    noise_counts = rng.negative_binomial(2, 1 / 3, (n, n_noise_columns))
    return np.hstack([signal_counts, noise_counts]), labels


def batched(
    n: int = 600, p: int = 1000, *, kind: str = "counts", batch_effect: float = 2.0, seed: int = 0
) -> tuple[IntArray, IntArray, IntArray]:
    """Generate three clusters crossed with three batches.

    Each cluster shifts the log mean of each column (for genotypes, the logit of the allele
    frequency) by a normal variate with standard deviation 0.3.

    Parameters
    ----------
    n, p : int
        Number of rows and number of columns.
    kind : "counts" or "genotypes", default="counts"
        Whether to generate Poisson counts or allele dosages (0, 1 or 2).
    batch_effect : float, default=2.0
        Standard deviation of the batch shifts, as a multiple of that of the cluster shifts.
    seed : int, default=0
        Seed of the random number generator.

    Returns
    -------
    values : ndarray of shape (n, p)
        Counts or genotypes.
    labels : ndarray of shape (n,)
        True cluster of each row.
    batches : ndarray of shape (n,)
        Batch of each row.
    """
    rng = np.random.default_rng(seed)
    labels, batches = rng.integers(3, size=(2, validate_positive_int("n", n)))
    cluster_shifts, batch_shifts = rng.normal(0, 0.3, (2, 3, validate_positive_int("p", p)))
    linear_predictor = (
        rng.normal(0, 1, p) + cluster_shifts[labels] + batch_effect * batch_shifts[batches]
    )
    if validate_choice("kind", kind, ("counts", "genotypes")) == "counts":
        return rng.poisson(np.exp(linear_predictor)), labels, batches
    allele_frequencies = 1 / (1 + np.exp(-linear_predictor))
    return rng.binomial(2, allele_frequencies).astype(np.int8), labels, batches


def _draw_labels_and_means(
    n: int, p: int, form: str, n_clusters: int, seed: int
) -> tuple[np.random.Generator, IntArray, FloatArray]:
    """Return the seeded generator, labels of shape (n,) and means of shape (n_clusters, p)."""
    rng = np.random.default_rng(seed)
    permutation = rng.permutation(validate_positive_int("n", n))
    labels = permutation % validate_positive_int("n_clusters", n_clusters)
    base_means = rng.gamma(4, 0.75, validate_positive_int("p", p))
    if validate_choice("form", form, FORMS) == "level":
        return rng, labels, np.outer(1 + _LEVEL_STEP * np.arange(n_clusters), base_means)
    means = base_means * np.where(rng.random((n_clusters, p)) < _ENRICHED_FRACTION, _FOLD_CHANGE, 1)
    return rng, labels, means * base_means.sum() / means.sum(axis=1, keepdims=True)
