"""What can be said of the levels: their kinds, a dendrogram, and why the default was chosen."""

from itertools import pairwise

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.methods.adaptive.labels import (
    compute_centroids,
    compute_squared_distances,
    get_member_indices,
)
from radixel.methods.adaptive.levels import LevelSearch
from radixel.methods.adaptive.separation import ValleyTest
from radixel.methods.agreement import count_label_pairs
from radixel.model.hierarchy import OVERLAPPING, SEPARATE, SLICES, Hierarchy

_MAX_STRAY_FRACTION = 0.02  # of a separated group's rows, outside its main cluster


def build_hierarchy(search: LevelSearch, partitions: IntArray) -> Hierarchy:
    """Describe `partitions`, of shape (n_levels, n_rows), which are ordered from coarse to fine."""
    counts, leaves = (partitions.max(axis=1) + 1).tolist(), partitions[-1]
    test = ValleyTest(search.embedding, search.default_labels, search.tuning)
    linkage = _link_finest_clusters(partitions, test.points)
    hierarchy = Hierarchy.from_single_level(counts[-1])._replace(linkage=linkage)
    members = get_member_indices(leaves, counts[-1])
    leaf_groups = count_label_pairs(leaves, search.groups).argmax(axis=1).tolist()
    for merge, sides in enumerate(hierarchy.get_split_leaves()):
        valley = test.measure_valley(
            *(np.concatenate([members[i] for i in side]) for side in sides)
        )
        first_groups, second_groups = ({leaf_groups[i] for i in side} for side in sides)
        hierarchy.valley_ratios[merge] = valley.ratio
        # With many groups on each side, a single line can miss the valleys between them.
        hierarchy.has_valley[merge] = first_groups.isdisjoint(second_groups) or (
            search.has_overlapping_groups and valley.z > search.tuning.min_valley_z
        )
    kinds = []
    for labels, (previous, count) in zip(partitions, pairwise([1, *counts]), strict=True):
        table = count_label_pairs(search.groups, labels)
        is_union = (table.max(axis=1) >= (1 - _MAX_STRAY_FRACTION) * table.sum(axis=1)).all()
        if is_union and len(np.unique(table.argmax(axis=1))) == count:
            kinds.append(SEPARATE)
        elif count <= search.default_count or (
            search.has_overlapping_groups
            and hierarchy.has_valley[::-1][previous - 1 : count - 1].any()
        ):
            kinds.append(OVERLAPPING)
        else:
            kinds.append(SLICES)
    return hierarchy._replace(cluster_counts=counts, level_kinds=tuple(kinds))


def _link_finest_clusters(partitions: IntArray, points: FloatArray) -> FloatArray:
    """Return an average linkage of the finest clusters, with heights in (0, 1].

    The distance between two is the chance that their rows are apart at a random level, so nested
    levels are cuts of the dendrogram. Distances between centroids of `points` break ties.
    """
    from scipy.cluster.hierarchy import linkage

    leaves = partitions[-1]
    sizes, centroids = compute_centroids(points, leaves)
    if len(sizes) == 1:
        return np.empty((0, 4))
    distances = compute_squared_distances(centroids, centroids).clip(0) ** 0.5
    distances *= 0.5 / (distances.max() + 1e-30)
    for labels in partitions:
        fractions = count_label_pairs(leaves, labels) / sizes[:, None]
        distances += 1 - fractions @ fractions.T
    merges = linkage(distances[np.triu_indices(len(sizes), 1)], "average")
    merges[:, 2] += 1e-6 * np.arange(len(merges))  # so that SciPy can cut at every number
    merges[:, 2] /= merges[-1, 2]
    return np.asarray(merges)


def explain_default(search: LevelSearch) -> str:
    """Return the reason for the default number of clusters."""
    if search.has_overlapping_groups:
        n_overlapping = int(search.overlapping_labels.max()) + 1
        reason = "The groups overlap. " + (
            "This number of clusters has the best BIC, and leaves only noise within the clusters."
            if n_overlapping == search.complete_level
            else "This partition has the highest mean adjusted Rand index with the candidate "
            "partitions of all levels."
        )
        if n_added := search.default_count - n_overlapping:
            reason += f" Groups behind a density valley were then split off: {n_added}."
    elif search.n_groups > 1:
        reason = (
            "Density valleys separate these clusters, and a test on held-out rows finds no "
            "further groups within them."
        )
    elif search.embedding.is_total_based:
        return "No axis stands out from noise, and the rows vary smoothly in their totals."
    elif search.embedding.n_signal_axes == 0:
        return "No axis stands out from noise."
    else:
        return "No mixture predicts held-out rows clearly better than a unimodal model."
    if search.embedding.is_total_based:
        reason += " The clusters differ in their row totals."
    return reason
