"""Detection of genotype clusters that reflect kinship or one genomic region, not ancestry."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from radixel._base.blas import single_threaded_blas
from radixel._base.types import FloatArray, IntArray
from radixel.matrix.base import InMemoryMatrix
from radixel.matrix.records import Encoding
from radixel.methods.adaptive.labels import compute_squared_distances, get_member_indices
from radixel.methods.adaptive.sample import Sample
from radixel.model.features import FeatureMap
from radixel.table.kinds import ORDINAL

_MIN_VARIANTS = 500
_MAX_KINSHIP_VARIANTS = 2048
_KINSHIP_SAMPLE_SIZE = 160  # individuals, divided equally among the clusters
_MIN_SECOND_DEGREE_KINSHIP = 2**-3.5
_MIN_THIRD_DEGREE_KINSHIP = 2**-4.5
_REGION_RADIUS = 5_000_000  # base pairs on each side of the most differentiated variant
_MAX_GENOTYPE_CALLS = 2**22


def is_genotype_data(sample: Sample, feature_map: FeatureMap) -> bool:
    """Return whether the data has many columns, all ordinal, with a maximum value of 2."""
    if len(feature_map.kinds) < _MIN_VARIANTS or (feature_map.kinds != ORDINAL).any():
        return False
    first_rows = sample.matrix.take_rows(slice(0, min(32, len(sample))))
    return first_rows.compute_column_moments().max_value == 2


class GenotypeFindings(NamedTuple):
    """The clusters of one level that do not reflect ancestry."""

    families: list[int]
    clusters_by_region: dict[str, list[int]]  # by "chromosome:start-end"


@single_threaded_blas()
def inspect_genotypes(
    sample: Sample, locus_names: Sequence[str | None] | None, labels: IntArray
) -> GenotypeFindings:
    """Check the clusters given by `labels` (n_sample,); `locus_names` has one entry per column."""
    return GenotypeFindings(
        _find_families(sample.matrix, labels),
        _find_separating_regions(sample, locus_names or [None], labels),
    )


def _find_families(genotypes: InMemoryMatrix, labels: IntArray) -> list[int]:
    """Return the clusters that consist of close relatives, judged from a few members of each.

    At least 80% of those must have a second-degree relative among them, and their mean kinship
    must reach the third degree.
    """
    member_indices = get_member_indices(labels, int(labels.max()) + 1)
    rows_per_cluster = max(4, min(40, _KINSHIP_SAMPLE_SIZE // len(member_indices)))
    rows = np.concatenate([members[:rows_per_cluster] for members in member_indices])
    coefficients = _estimate_kinship(genotypes, rows)
    families = []
    for cluster, members in enumerate(get_member_indices(labels[rows], len(member_indices))):
        if len(members) > 1:
            kinship = coefficients[np.ix_(members, members)][~np.eye(len(members), dtype=bool)]
            closest = kinship.reshape(len(members), -1).max(axis=1)
            related_fraction = (closest > _MIN_SECOND_DEGREE_KINSHIP).mean()
            if related_fraction >= 0.8 and kinship.mean() > _MIN_THIRD_DEGREE_KINSHIP:
                families.append(cluster)
    return families


def _estimate_kinship(genotypes: InMemoryMatrix, selected_rows: IntArray) -> FloatArray:
    """Return the (m, m) kinship coefficients of `selected_rows` (m,).

    The KING estimator (Manichaikul et al. 2010) is not inflated by drift or inbreeding.
    """
    variant_step = -(-genotypes.shape[1] // _MAX_KINSHIP_VARIANTS)
    variant_mask = np.arange(genotypes.shape[1]) % variant_step == 0
    calls = genotypes.take_rows(selected_rows).take_columns(variant_mask).to_array()
    is_called = ~genotypes.is_missing(calls)
    dosages = np.where(is_called, calls, 0).astype(np.float32)
    call_indicators = is_called.astype(np.float32)
    # Entry (i, j) of each product sums over the variants that are called in both individuals.
    squared_sums = dosages**2 @ call_indicators.T
    n_heterozygous = (dosages == 1).astype(np.float32) @ call_indicators.T
    squared_differences = squared_sums + squared_sums.T - 2 * dosages @ dosages.T
    coefficients = 0.5 - (squared_differences + 1) / (2 * (n_heterozygous + n_heterozygous.T) + 1)
    return np.asarray(coefficients)


def _find_separating_regions(
    sample: Sample, locus_names: Sequence[str | None], labels: IntArray
) -> dict[str, list[int]]:
    """Find regions that explain most of the difference between a cluster and its nearest.

    There is at most one region per chromosome, and none unless `locus_names` hold positions.
    """
    locus_pattern = re.compile(r"(\w+)[:_](\d{1,12})(?!\d)")
    if not locus_pattern.match(locus_names[0] or ""):
        return {}
    columns = np.flatnonzero(sample.column_mask).tolist()
    loci = [locus_pattern.match(locus_names[j] or "") for j in columns]
    chromosomes = np.array([locus[1] if locus else "" for locus in loci])
    all_positions = np.array([int(locus[2]) if locus else 0 for locus in loci])
    n_rows = min(len(sample), max(400, _MAX_GENOTYPE_CALLS // len(loci)))
    n_clusters = int(labels.max()) + 1
    cluster_sums = sample.matrix.take_rows(slice(0, n_rows)).sum_groups(
        Encoding.make_identity(len(loci)), labels[:n_rows], n_clusters, np.ones(n_rows)
    )
    dosage_sums = cluster_sums.sums
    sizes = np.bincount(labels[:n_rows], minlength=n_clusters)
    call_counts = sizes[:, None] - cluster_sums.n_missing + 1e-6
    overall_means = dosage_sums.sum(axis=0) / call_counts.sum(axis=0)
    binomial_stds = np.sqrt(overall_means * (1 - overall_means / 2) + 0.01)
    means = np.where(call_counts < 1, overall_means, dosage_sums / call_counts) / binomial_stds
    sampling_variances = (1 / call_counts.clip(1)).sum(axis=1)
    distances = (
        compute_squared_distances(means, means)
        - sampling_variances
        + np.diag(np.full(len(means), np.inf))
    )
    clusters_by_region: dict[str, list[int]] = {}
    for cluster, nearest in enumerate(distances.argmin(axis=1)):
        difference_variances = (1 / call_counts[[cluster, nearest]]).sum(axis=0)
        chi_square = (means[cluster] - means[nearest]) ** 2 / difference_variances
        peak = int(chi_square.argmax())
        in_window = (chromosomes == chromosomes[peak]) & (
            abs(all_positions - all_positions[peak]) <= _REGION_RADIUS
        )
        # Under the null hypothesis, each statistic has mean 1 and variance 2.
        excess_inside = (chi_square[in_window] - 1).sum()
        excess_outside = (chi_square[~in_window] - 1).sum()
        chance_excess = 5 * np.sqrt(2 * len(chi_square))
        if in_window.mean() < 0.25 and excess_inside > max(excess_outside, chance_excess):
            positions = all_positions[in_window & (chi_square > chi_square[peak] / 4)]
            prefix = f"{chromosomes[peak]}:"
            new_region = f"{prefix}{positions.min()}-{positions.max()}"
            existing = (region for region in clusters_by_region if region.startswith(prefix))
            clusters_by_region.setdefault(next(existing, new_region), []).append(cluster)
    return clusters_by_region
