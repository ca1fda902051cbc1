"""Compare radixel's admixture proportions with those of fastmixture and scikit-learn's LDA.

Usage: python benchmarks/admixture.py

fastmixture is not a dependency; it is included only if its executable is on the PATH.
"""

import shutil
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from bed_reader import to_bed
from harness import measure_median_seconds, report_metric, report_speedup, time_once
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.decomposition import LatentDirichletAllocation

import radixel


def compute_matched_rmse(proportions, true_proportions):
    """Return the RMSE between two (n_rows, k) arrays under the optimal column permutation."""
    costs = cdist(proportions.T, true_proportions.T, "sqeuclidean")
    return np.sqrt(costs[linear_sum_assignment(costs)].sum() / true_proportions.size)


def make_admixed_genotypes(rng, n_populations, fst, alpha, n_samples=600, n_variants=10_000):
    """Return Balding-Nichols genotypes and their Dirichlet(`alpha`) ancestry proportions.

    Monomorphic variants are dropped. The proportions have shape (n_samples, n_populations).
    """
    ancestral = rng.uniform(0.1, 0.9, n_variants)
    concentration = (1 - fst) / fst
    proportions = rng.dirichlet(np.full(n_populations, alpha), n_samples)
    frequencies = proportions @ rng.beta(
        ancestral * concentration, (1 - ancestral) * concentration, (n_populations, n_variants)
    )
    genotypes = rng.binomial(2, frequencies.clip(0, 1)).astype(np.int8)
    return genotypes[:, genotypes.std(axis=0) > 0], proportions


def make_documents(rng, n_topics, mean_length, alpha, n_documents=3000, n_words=3000):
    """Return CSR word counts from the LDA model and their proportions (n_documents, n_topics)."""
    proportions = rng.dirichlet(np.full(n_topics, alpha), n_documents)
    word_probabilities = proportions @ rng.dirichlet(np.full(n_words, 0.05), n_topics)
    lengths = rng.poisson(mean_length, n_documents)
    return sp.csr_array(rng.multinomial(lengths, word_probabilities)), proportions


def compare_with_baseline(title, X, true_proportions, baseline_job, rmse_tolerance):
    """Report radixel's RMSE, which may exceed the baseline's by `rmse_tolerance`, and speed-up.

    `X` has shape (n_rows, n_columns) and `true_proportions` has shape (n_rows, k).
    """

    def estimate_proportions():
        return radixel.DiscreteClustering(true_proportions.shape[1]).fit(X).proportions(X)

    baseline_proportions, baseline_seconds = time_once(baseline_job)
    rmse = compute_matched_rmse(estimate_proportions(), true_proportions)
    baseline_rmse = compute_matched_rmse(baseline_proportions, true_proportions)
    max_rmse = round(baseline_rmse + rmse_tolerance, 3)
    detail = f"{rmse:.3f} against {baseline_rmse:.3f}"
    report_metric(f"{title}: RMSE", rmse, at_most=max_rmse, unit="", detail=detail)
    seconds = measure_median_seconds({"radixel": estimate_proportions}, n_rounds=3)["radixel"]
    report_speedup(f"{title}: speed", seconds, baseline_seconds, 20)


def run_fastmixture(genotypes, k):
    """Return fastmixture's proportions (n_samples, k) for `genotypes` (n_samples, n_variants)."""
    with tempfile.TemporaryDirectory() as directory:
        to_bed(f"{directory}/genotypes.bed", genotypes)
        command = f"fastmixture --bfile genotypes --K {k} --threads 2 --out proportions"
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
        return np.loadtxt(next(Path(directory).glob("*.Q")))


def main():
    rng = np.random.default_rng(0)
    for k, mean_length, alpha in ((3, 100, 0.3), (5, 200, 0.1), (8, 300, 0.2), (12, 150, 0.05)):
        counts, proportions = make_documents(rng, k, mean_length, alpha)
        lda_job = partial(LatentDirichletAllocation(k, random_state=0).fit_transform, counts)
        title = f"{k} topics, {mean_length} words, alpha {alpha}"
        compare_with_baseline(title, counts, proportions, lda_job, rmse_tolerance=0)
    if not shutil.which("fastmixture"):
        return
    for k, fst, alpha in ((3, 0.1, 0.5), (4, 0.05, 0.1), (6, 0.1, 0.2), (8, 0.1, 0.1)):
        genotypes, proportions = make_admixed_genotypes(rng, k, fst, alpha)
        fastmixture_job = partial(run_fastmixture, genotypes, k)
        title = f"{k} populations, Fst {fst}, alpha {alpha}"
        compare_with_baseline(title, genotypes, proportions, fastmixture_job, rmse_tolerance=0.01)


if __name__ == "__main__":
    warnings.simplefilter("ignore", radixel.RadixelWarning)
    main()
