"""Validate a model's typicality scores, stability estimate, warnings and probabilities.

Usage: python benchmarks/fit_diagnostics.py DATA_DIRECTORY [BENCHMARK ...]

Benchmarks: outliers, stability, warnings and calibration.
"""

import re
import sys
import warnings
from collections import Counter, defaultdict
from functools import partial
from itertools import product

import numpy as np
import scipy.sparse as sp
from harness import report_metric
from labeled_datasets import load_datasets
from scipy.optimize import linear_sum_assignment
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.metrics.cluster import contingency_matrix

from radixel import DiscreteClustering, RadixelWarning


def fit_rows(dataset, rows, n_clusters="auto"):
    """Fit a model to the rows of `dataset` that the slice or index array `rows` selects."""
    return dataset._replace(values=dataset.values[rows]).fit_model(n_clusters)


def load_with_encoded_labels(data_directory, max_rows):
    """Yield each data set and the labels of its first `max_rows` rows, encoded as 0, 1, ..."""
    for dataset in load_datasets(data_directory):
        yield dataset, np.unique(dataset.labels[:max_rows], return_inverse=True)[1]


def compute_best_f1(model, class_mask):
    """Return the highest F1 score for `class_mask` (n_rows,) of any cluster at any level."""
    partitions = (model.cut(k).labels_ for k in model.levels_)
    return max(
        (2 * np.bincount(labels, class_mask) / (np.bincount(labels) + class_mask.sum())).max()
        for labels in partitions
    )


def reduce_coverage(X, kind, fraction, rng):
    """Retain a random `fraction` of the counts or observed cells in `X` (n_rows, n_columns).

    Counts are thinned binomially. For any other `kind`, cells are replaced by NaN.
    """
    if kind == "counts":
        X = sp.csr_array(X, copy=True)
        X.data = rng.binomial(X.data.astype(int), fraction)
        return X
    X = X.toarray() if sp.issparse(X) else X
    return np.where(rng.random(X.shape) < fraction, X, np.nan)


def benchmark_outliers(data_directory):
    """Measure how well typicality separates a held-out class from new rows of the other classes.

    Each of a data set's four largest classes is held out in turn, and the model is fitted to 70% of
    the remaining rows. A class is recoverable if a fit with all classes finds it with F1 >= 0.85.
    """
    all_aucs = defaultdict(list)
    recoverable_aucs = defaultdict(list)
    inlier_scores_by_coverage = defaultdict(list)
    for dataset, labels in load_with_encoded_labels(data_directory, 3500):
        class_sizes = np.bincount(labels)
        full_model = fit_rows(dataset, slice(3500))
        rng = np.random.default_rng(0)
        for held_out_class in np.argsort(-class_sizes, kind="stable")[:4]:
            is_outlier = labels == held_out_class
            inlier_rows = np.flatnonzero(~is_outlier)
            if class_sizes[held_out_class] < max(25, 0.04 * len(labels)) or len(inlier_rows) < 150:
                continue
            train_rows, test_rows = np.split(inlier_rows, [len(inlier_rows) * 7 // 10])
            model = fit_rows(dataset, train_rows)
            inlier_scores = model.typicality(dataset.values[test_rows])
            outlier_scores = model.typicality(dataset.values[np.flatnonzero(is_outlier)])
            scores = np.r_[inlier_scores, outlier_scores]
            auc = roc_auc_score(np.arange(len(scores)) < len(inlier_scores), scores)
            all_aucs[dataset.family].append(auc)
            if compute_best_f1(full_model, is_outlier) >= 0.85:
                recoverable_aucs[dataset.family].append(auc)

            inlier_scores_by_coverage["at full coverage"].append(inlier_scores)
            unit = "counts" if model.kind_ == "counts" else "cells"
            for fraction in (0.5, 0.15):
                X = reduce_coverage(dataset.values[test_rows[:300]], model.kind_, fraction, rng)
                coverage = f"with {fraction:.0%} of their {unit}"
                inlier_scores_by_coverage[coverage].append(model.typicality(X))
    report_outlier_aucs(all_aucs, recoverable_aucs)
    report_false_positive_rates(inlier_scores_by_coverage)


def report_outlier_aucs(all_aucs, recoverable_aucs):
    """Report the median AUC per family and overall; each argument maps a family to a list."""
    for aucs_by_family in (all_aucs, recoverable_aucs):
        aucs_by_family["all"] = [auc for aucs in aucs_by_family.values() for auc in aucs]
    for family, aucs in sorted(recoverable_aucs.items()):
        title = f"{family}: median AUC for recoverable classes"
        overall_median = np.median(all_aucs[family])
        detail = f"{len(aucs)} trials; {overall_median:.3f} in all {len(all_aucs[family])}"
        report_metric(title, np.median(aucs), at_least=0.95, unit="", detail=detail)


def report_false_positive_rates(inlier_scores_by_coverage):
    """Report the percentage of inliers with typicality below 0.01, from one array per trial."""
    for coverage, trials in inlier_scores_by_coverage.items():
        percentages = np.array([100 * (scores < 0.01).mean() for scores in trials])
        median_score = np.median(np.concatenate(trials))
        title = f"new rows {coverage}: typicality < 0.01"
        detail = f"median {median_score:.2f}; {(percentages > 5).mean():.0%} of trials over 5%"
        report_metric(title, percentages.mean(), at_most=2.5, unit="%", detail=detail)


def benchmark_stability(data_directory):
    """Compare `stability_` with the mean ARI of six `n_clusters="auto"` refits to 80% of rows."""
    stability_pairs = []
    for dataset, labels in load_with_encoded_labels(data_directory, 2500):
        model = fit_rows(dataset, slice(2500))
        refit_aris = []
        for seed in range(6):
            rows = np.random.default_rng(seed).permutation(len(labels))[: len(labels) * 4 // 5]
            refit_labels = fit_rows(dataset, rows).labels_
            refit_aris.append(adjusted_rand_score(model.labels_[rows], refit_labels))
        stability_pairs.append((model.stability_, np.mean(refit_aris)))
    estimated, measured = np.transpose(stability_pairs)
    correlation = spearmanr(estimated, measured)[0]
    report_metric("stability: rank correlation with refits", correlation, at_least=0.7, unit="")
    mean_error = np.abs(estimated - measured).mean()
    report_metric("stability: mean absolute error", mean_error, at_most=0.1, unit="")
    for lower, upper in ((0, 0.7), (0.7, 0.8), (0.8, 0.9), (0.9, 1.01)):
        bin_mask = (lower <= estimated) & (estimated < upper)
        print(
            f"     estimated {estimated[bin_mask].mean():.2f}, "
            f"measured {measured[bin_mask].mean():.2f}: {bin_mask.sum()} data sets"
        )


def benchmark_warnings(data_directory):
    """Measure how often each warning is emitted for an accurate fit, one with ARI >= 0.7.

    Each data set is fitted twice: with `n_clusters="auto"` and with the true number of classes.
    """
    warning_counts = defaultdict(Counter)
    fit_counts = Counter()
    for dataset, labels in load_with_encoded_labels(data_directory, None):
        for n_clusters in ("auto", dataset.n_classes):
            model = fit_rows(dataset, slice(None), n_clusters)
            is_accurate = adjusted_rand_score(labels, model.labels_) >= 0.7
            fit_counts[is_accurate] += 1
            for message in model.warnings_:
                first_clause = re.split(r"[:(,.]", message)[0]
                warning_counts[first_clause][is_accurate] += 1
                if is_accurate:
                    print(f"     {dataset.name}, {model.n_clusters_}: {message}")
    for first_clause, counts in warning_counts.items():
        detail = (
            f"{counts[True]} of {fit_counts[True]} accurate fits; "
            f"{counts[False]} of {fit_counts[False]} other fits"
        )
        percentage = 100 * counts[True] / fit_counts[True]
        report_metric(first_clause[:58], percentage, at_most=10, unit="%", detail=detail)


def make_weak_clusters(kind, n_train, n_columns, n_clusters, strength, seed):
    """Return a matrix of `n_train` training rows followed by 2,000 test rows, and its labels.

    At a `strength` of 1, the clusters are near the threshold at which noise hides them.
    """
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_clusters, size=n_train + 2000)
    effect_size = np.sqrt(strength * n_clusters / np.sqrt(n_train * n_columns))
    shape = n_clusters, n_columns
    if kind == "genotypes":
        ancestral = rng.uniform(0.15, 0.85, n_columns)
        shifts = effect_size * np.sqrt(ancestral * (1 - ancestral) / 2) * rng.normal(size=shape)
        return rng.binomial(2, (ancestral + shifts).clip(0.01, 0.99)[labels]), labels
    if kind == "counts":
        means = rng.gamma(2, 0.5, n_columns) * np.exp(effect_size * rng.normal(size=shape))
        return rng.poisson(means[labels] * rng.lognormal(0, 0.3, (len(labels), 1))), labels
    # Sample one of four categories by the Gumbel-max method.
    logits = 1.5 * effect_size * rng.normal(size=(*shape, 4))
    return (logits[labels] + rng.gumbel(size=(len(labels), n_columns, 4))).argmax(axis=2), labels


def benchmark_calibration():
    """Measure the mean top-class probability minus the accuracy on held-out simulated rows."""
    errors_by_stratum = defaultdict(list)
    shapes = (150, 2000), (400, 400), (2000, 60)
    for kind, (n_train, n_columns), n_clusters, strength, seed in product(
        ("genotypes", "counts", "nominal"), shapes, (2, 4), (1.0, 1.5, 2.2, 3.5), range(3)
    ):
        X, labels = make_weak_clusters(kind, n_train, n_columns, n_clusters, strength, seed)
        model = DiscreteClustering(n_clusters, kind="nominal" if kind == "nominal" else "auto")
        probabilities = model.fit(X[:n_train]).predict_proba(X[n_train:])
        contingency = contingency_matrix(labels[n_train:], probabilities.argmax(axis=1))
        accuracy = contingency[linear_sum_assignment(-contingency)].sum() / contingency.sum()
        for stratum in (kind, f"{n_train} x {n_columns}", f"strength {strength}", "all"):
            errors_by_stratum[stratum].append(probabilities.max(axis=1).mean() - accuracy)
    for stratum, errors in sorted(errors_by_stratum.items()):
        title = f"probabilities, {stratum}: mean absolute error"
        large_error_fraction = (np.abs(errors) > 0.05).mean()
        detail = f"bias {np.mean(errors):+.3f}; {large_error_fraction:.0%} of fits over 0.05"
        report_metric(title, 100 * np.abs(errors).mean(), at_most=5, unit="%", detail=detail)


def main(data_directory, *benchmark_names):
    benchmarks = {
        "outliers": partial(benchmark_outliers, data_directory),
        "stability": partial(benchmark_stability, data_directory),
        "warnings": partial(benchmark_warnings, data_directory),
        "calibration": benchmark_calibration,
    }
    for name in benchmark_names or benchmarks:
        benchmarks[name]()


if __name__ == "__main__":
    warnings.simplefilter("ignore", RadixelWarning)
    main(*sys.argv[1:])
