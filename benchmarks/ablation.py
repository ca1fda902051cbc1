"""Measure how much each stage of the adaptive method contributes to accuracy.

Usage: python benchmarks/ablation.py DATA_DIRECTORY [VARIANT ...]

Each variant disables one stage or changes its hyperparameters, and is scored as in `accuracy.py`.
The hard cases are run only if DATA_DIRECTORY has a `yardstick` subdirectory that defines them.
"""

import math
import sys
import warnings
from collections import defaultdict
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import mean
from unittest.mock import patch

import numpy as np
from accuracy import compute_subsample_ari
from labeled_datasets import load_datasets
from sklearn.metrics import adjusted_rand_score

from radixel.methods.adaptive.fit import AdaptiveFitOptions
from radixel.methods.adaptive.tuning import TUNING
from radixel.methods.adaptive.unimodality import MixtureEvidence


def patch_tuning(**overrides):
    """Return a context manager that overrides fields of `TUNING` in every fit."""
    return patch(
        "radixel.pipeline.fit.AdaptiveFitOptions",
        partial(AdaptiveFitOptions, tuning=replace(TUNING, **overrides)),
    )


def patch_mixture_evidence(excess):
    """Return a context manager that fixes the unimodality test; `excess` > 0 rejects it."""
    return patch(
        "radixel.methods.adaptive.levels.measure_mixture_evidence",
        return_value=MixtureEvidence(excess),
    )


VARIANTS = {
    "unmodified": nullcontext(),
    "no-em-rounds": patch_tuning(n_em_rounds=0),
    "no-diffusion": patch_tuning(n_diffusion_steps=0),
    "one-restart": patch_tuning(n_restarts=1),
    "double-neighbors": patch_tuning(n_neighbors=2 * TUNING.n_neighbors),
    "weak-prior": patch_tuning(prior_strength=TUNING.prior_strength / 10),
    "no-abundance-axes": patch_tuning(min_dominance=math.inf),
    "no-larger-sample": patch_tuning(rows_per_axis=0),
    "no-kappa-weight": patch_tuning(vote_kappa_power=0.0),
    "no-entropy-weight": patch_tuning(vote_entropy_power=0.0),
    "no-bic-level": patch_tuning(min_complete_cluster_size=sys.maxsize),
    "no-density-valleys": patch_tuning(max_valley_ratio=0.0),
    "no-depth-test": patch_tuning(max_depth_only_ratio=0.0),
    "no-group-stability": patch_tuning(min_group_stability=0.0),
    "no-unimodality-test": patch_mixture_evidence(math.inf),  # always selects by the vote
    "always-unimodal": patch_mixture_evidence(-math.inf),  # votes only if the groups are unstable
}


def summarize_accuracy(data_directory):
    """Format the family-averaged ARI of the default and best levels, and the subsample ARI."""
    aris_by_family = defaultdict(list)
    subsample_aris = []
    for dataset in load_datasets(data_directory):
        model = dataset.fit_model()
        default_ari = adjusted_rand_score(dataset.labels, model.labels_)
        best_ari = max(
            adjusted_rand_score(dataset.labels, model.cut(k).labels_) for k in model.levels_
        )
        aris_by_family[dataset.pooled_family].append((default_ari, best_ari))
        subsample_aris.append(compute_subsample_ari(dataset, model))
    family_means = [np.mean(aris, axis=0) for aris in aris_by_family.values()]
    mean_default_ari, mean_best_ari = np.mean(family_means, axis=0)
    return (
        f"default {mean_default_ari:.3f}  best level {mean_best_ari:.3f}  "
        f"subsample {mean(subsample_aris):.3f}"
    )


def summarize_hard_cases(data_directory):
    """Format the number of failed hard cases, or return "" if the cases are not available."""
    yardstick_directory = Path(data_directory, "yardstick")
    if not yardstick_directory.is_dir():
        return ""
    sys.path.append(str(yardstick_directory))
    cases = import_module("cases")
    score = import_module("score")
    with redirect_stdout(None):
        return f"hard cases failed {sum(not score.is_right(case) for case in cases.hard(0))}"


def main(data_directory, *variant_names):
    for name in variant_names or VARIANTS:
        with VARIANTS[name]:
            accuracy = summarize_accuracy(data_directory)
            print(f"{name:22}", accuracy, summarize_hard_cases(data_directory), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
