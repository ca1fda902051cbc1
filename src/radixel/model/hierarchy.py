"""The levels of a clustering, and a dendrogram of its finest level."""

from typing import NamedTuple, Self

import numpy as np

from radixel._base.errors import InputError, validate_positive_int
from radixel._base.types import BoolArray, FloatArray

SEPARATE = "separate"
OVERLAPPING = "overlapping"
SLICES = "slices"
UNTESTED = "untested"
LEVEL_KINDS = (SEPARATE, OVERLAPPING, SLICES, UNTESTED)


class Hierarchy(NamedTuple):
    """A description of the levels, which need not nest. The leaves are the finest clusters."""

    cluster_counts: list[int]  # at each level, in increasing order
    level_kinds: tuple[str, ...]  # one of `LEVEL_KINDS` for each level
    linkage: FloatArray  # (n_leaves - 1, 4), in the format of `scipy.cluster.hierarchy`
    # (n_leaves - 1,): for each merge, the minimum density between the two children divided by the
    # density of the sparser child.
    valley_ratios: FloatArray
    has_valley: BoolArray  # (n_leaves - 1,)

    @staticmethod
    def from_single_level(n_clusters: int) -> "Hierarchy":
        """Build a hierarchy with one level, whose clusters all merge at height 1."""
        n_merges = n_clusters - 1
        right_children = np.arange(1, n_clusters)
        left_children = np.where(right_children > 1, n_clusters + right_children - 2, 0)
        linkage = np.column_stack(
            [left_children, right_children, np.ones(n_merges), right_children + 1]
        )
        return Hierarchy(
            cluster_counts=[n_clusters],
            level_kinds=(UNTESTED,),
            linkage=linkage,
            valley_ratios=np.ones(n_merges),
            has_valley=np.zeros(n_merges, bool),
        )

    def get_level_index(self, n_clusters: object) -> int:
        """Return the index of the level with `n_clusters` clusters, or raise `InputError`."""
        cluster_count = validate_positive_int("n_clusters", n_clusters)
        if cluster_count not in self.cluster_counts:
            raise InputError(
                f"The model has no level with n_clusters={cluster_count}. Choose among "
                f"{', '.join(map(str, self.cluster_counts))}, "
                f"or refit with {cluster_count} clusters."
            )
        return self.cluster_counts.index(cluster_count)

    def get_split_leaves(self) -> list[tuple[list[int], list[int]]]:
        """Return the leaves under the left and the right child of each merge in `linkage`."""
        leaves_by_node = [[leaf] for leaf in range(self.cluster_counts[-1])]
        splits = []
        for left, right in self.linkage[:, :2].astype(int).tolist():
            splits.append((leaves_by_node[left], leaves_by_node[right]))
            leaves_by_node.append(leaves_by_node[left] + leaves_by_node[right])
        return splits


class SingleLevelMixin:
    """The hierarchy methods of `Classifier`, for a classifier with a flat partition."""

    @property
    def n_clusters(self) -> int:
        raise NotImplementedError

    @property
    def hierarchy(self) -> Hierarchy:
        return Hierarchy.from_single_level(self.n_clusters)

    def select_level(self, n_clusters: int) -> Self:
        self.hierarchy.get_level_index(n_clusters)  # raises for any other number of clusters
        return self
