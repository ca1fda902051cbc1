"""The classifier of models that radixel 0.2 saved: discriminants for nested levels."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from radixel._base.types import IntArray
from radixel.matrix.storage import get_array_module
from radixel.model.levels import LevelClassifier


@dataclass(frozen=True)
class TreeClassifier(LevelClassifier):
    """Assigns a row at `anchor_level`, then to the best child of that cluster, down to a leaf.

    The leaf determines the label at every level. The nodes start at `anchor_level`.
    """

    anchor_level: int
    leaf_labels: IntArray  # (n_levels, n_leaves), the cluster of each leaf

    def drop_other_levels(self) -> Self:
        return self  # the descent needs them

    def _assign_rows(self, node_scores: Any) -> tuple[Any, Any]:
        xp = get_array_module(node_scores)
        counts = self.hierarchy.cluster_counts[self.anchor_level :]
        scores = [node_scores[:, start:stop] for start, stop in pairwise([0, *accumulate(counts)])]
        labels = scores[0].argmax(axis=1)
        for level, level_scores in enumerate(scores[1:], self.anchor_level + 1):
            parents = xp.asarray(get_parent_labels(self.leaf_labels, level, level - 1))
            labels = xp.where(parents == labels[:, None], level_scores, -np.inf).argmax(axis=1)
        # A cluster above the anchor level scores as the best of its descendants there.
        depth = max(0, self.level_index - self.anchor_level)
        owners = get_parent_labels(self.leaf_labels, self.anchor_level + depth, self.level_index)
        members = (xp.asarray(np.flatnonzero(owners == k)) for k in range(self.n_clusters))
        cluster_scores = xp.column_stack([scores[depth][:, nodes].max(axis=1) for nodes in members])
        return xp.asarray(self.leaf_labels.T.astype(np.int16))[labels], cluster_scores


def get_parent_labels(leaf_labels: IntArray, level: int, parent_level: int) -> IntArray:
    """Map each cluster of `level` to the cluster that contains it at `parent_level`."""
    parents = np.zeros(leaf_labels[level].max() + 1, np.intp)
    parents[leaf_labels[level]] = leaf_labels[parent_level]
    return parents
