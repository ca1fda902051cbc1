"""Compare the mean adjusted Rand index (ARI) of radixel and the baselines.

Usage: python benchmarks/accuracy.py DATA_DIRECTORY|digits

`labeled_datasets.py` describes the data files, and `uv sync --group peers` installs the baselines.
mclust is included if R is installed. A method that returns several partitions is scored by the
partition with the highest ARI.
"""

import shutil
import sys
import warnings
from collections import defaultdict
from statistics import mean

import baselines
import numpy as np
from labeled_datasets import load_datasets
from sklearn.metrics import adjusted_rand_score

from radixel import PositionalCompressor


def generate_partitions(dataset, model):
    """Yield each method's name and list of partitions; `model` is radixel's default fit.

    The prefix of a name says whether the number of clusters is given, is chosen by the method, or
    varies over several levels.
    """
    k = dataset.n_classes
    points = baselines.compute_principal_components(dataset)
    leiden = baselines.Leiden(points)
    positional_points = PositionalCompressor(2).fit_transform(dataset.values)
    yield "given: radixel", [dataset.fit_model(k).labels_]
    yield "given: positional, k-means", [baselines.run_kmeans(positional_points, k)]
    yield "given: PCA, k-means", [baselines.run_kmeans(points, k)]
    yield "given: PCA, Gaussian mixture", [baselines.run_gaussian_mixture(points, k)]
    yield "given: PCA, Leiden", [leiden.search_resolution(k)]
    if dataset.pooled_family in ("binary", "nominal") and dataset.kind != "counts":
        yield "given: StepMix", [baselines.run_stepmix(dataset)]
    yield "chosen: radixel", [model.labels_]
    yield "chosen: PCA, Leiden at 1", [leiden.cluster_at_resolution(1.0)]
    yield "chosen: PCA, Leiden at 0.3", [leiden.cluster_at_resolution(0.3)]
    if shutil.which("Rscript"):
        yield "chosen: PCA, mclust", [baselines.run_mclust(points)]
    yield "levels: radixel", [model.cut(level).labels_ for level in model.levels_]
    yield "levels: PCA, Leiden", leiden.sweep_resolutions()
    yield "levels: PCA, Ward", baselines.compute_ward_partitions(points)


def compute_subsample_ari(dataset, model):
    """Return the ARI between `model` and a refit with a random 2% of the rows deleted."""
    n_rows = len(dataset.labels)
    row_indices = np.sort(np.random.default_rng(0).permutation(n_rows)[max(1, n_rows // 50) :])
    subsample = dataset._replace(values=dataset.values[row_indices])
    return adjusted_rand_score(model.labels_[row_indices], subsample.fit_model().labels_)


def print_score_table(scores):
    """Print the mean of each list `scores[method][family]`, and the mean over families."""
    families = sorted(scores["given: radixel"])
    print(f"{'':30}" + "".join(f"{heading:>11}" for heading in [*families, "mean"]))
    for method in sorted(scores, key=lambda name: name.split(":")[0]):
        means = [mean(scores[method].get(family, [np.nan])) for family in families]
        print(f"{method:30}" + "".join(f"{ari:11.3f}" for ari in [*means, mean(means)]))


def main(data_directory):
    scores = defaultdict(lambda: defaultdict(list))
    subsample_aris = []
    for dataset in load_datasets(data_directory):
        model = dataset.fit_model()
        for method, partitions in generate_partitions(dataset, model):
            best_ari = max(adjusted_rand_score(dataset.labels, labels) for labels in partitions)
            scores[method][dataset.pooled_family].append(best_ari)
        subsample_aris.append(compute_subsample_ari(dataset, model))
        default_ari = scores["chosen: radixel"][dataset.pooled_family][-1]
        print(f"{dataset.name}: {default_ari:.2f}", file=sys.stderr)
    print_score_table(scores)
    print(
        f"subsample ARI: mean {mean(subsample_aris):.2f}, "
        f"below 0.7 in {np.less(subsample_aris, 0.7).mean():.0%} of data sets"
    )


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    main(sys.argv[1])
