"""One-versus-rest contrasts between clusters, on the scale of the input data.

The clusters were fitted to the same data, so p-values would be invalid. Only effect sizes are
computed.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from radixel._base.types import BoolArray, FloatArray, IntArray
from radixel.kernels.features import LOG1P, ONE_HOT
from radixel.matrix.base import Matrix
from radixel.matrix.records import Encoding, GroupSums
from radixel.model.features import build_raw_count_encoding

_MIN_DENOMINATOR = 1e-12


@dataclass(frozen=True)
class Contrasts:
    """Statistics of every feature in every cluster.

    A feature is a numeric column, or one category of a nominal column. The float arrays have shape
    (n_clusters + 1, n_features), and their last row pools all the clusters.
    """

    column_indices: IntArray  # (n_features,): source column
    category_codes: IntArray  # (n_features,): category, or -1 for a numeric column
    is_total_normalized: bool  # whether counts were divided by their row totals
    means: FloatArray
    prevalences: FloatArray  # fraction of the observed values that are nonzero
    observed_fractions: FloatArray  # fraction of the values that are not missing
    effects: FloatArray  # (mean - mean of the other rows) / overall standard deviation

    def select_top_features(self, cluster: int, count: int, two_sided_mask: BoolArray) -> IntArray:
        """Return up to `count` features by decreasing effect in `cluster`, at most one per column.

        `two_sided_mask`, of shape (n_columns,), marks the columns that are ranked by absolute
        effect. The other columns qualify only with a positive effect.
        """
        effects = self.effects[cluster]
        scores = np.where(two_sided_mask[self.column_indices], np.abs(effects), effects)
        scores *= self.observed_fractions[cluster]  # an effect from few observations is unreliable
        n_candidates = min(len(scores), 50 * count)
        min_score = np.partition(scores, -n_candidates)[-n_candidates]
        candidates = np.flatnonzero(scores >= max(min_score, 1e-300))
        candidates = candidates[np.argsort(-scores[candidates], kind="stable")][:n_candidates]
        first_per_column = np.unique(self.column_indices[candidates], return_index=True)[1]
        return np.asarray(candidates[np.sort(first_per_column)][:count])


class GroupStatistics(NamedTuple):
    """Weighted sufficient statistics of groups of rows.

    Any unions of the groups can be contrasted without another pass over the data. The first three
    fields are as in `Contrasts`.
    """

    column_indices: IntArray
    category_codes: IntArray
    is_total_normalized: bool
    group_sums: GroupSums
    group_sizes: FloatArray  # (n_groups,): sum of the row weights
    has_missing: bool

    @staticmethod
    def from_matrix(
        matrix: Matrix,
        encoding: Encoding,
        groups: IntArray,
        n_groups: int,
        weights: FloatArray | None,
        *,
        by_row_total: bool,
    ) -> "GroupStatistics":
        """Accumulate the statistics of each group.

        `groups` and `weights` have shape (n_rows,); rows in group -1 are ignored. Counts are
        divided by their row totals unless `by_row_total` says that the totals define the groups.
        """
        is_total_normalized = bool(
            encoding.depth and (encoding.transforms == LOG1P).all() and not by_row_total
        )
        if is_total_normalized:
            row_scales = 1 / np.maximum(matrix.row_summary.totals, 1)
        else:
            row_scales = np.ones(len(groups))
        raw_encoding = build_raw_count_encoding(encoding)
        column_indices = np.repeat(
            np.arange(len(raw_encoding.transforms)), np.diff(raw_encoding.indptr)
        )
        category_codes = np.where(
            raw_encoding.transforms[column_indices] == ONE_HOT, raw_encoding.category_values, -1
        )
        row_factors = row_scales if weights is None else np.column_stack([row_scales, weights])
        group_sizes = np.bincount(groups + 1, weights, n_groups + 1)[1:].astype(float)
        group_sums = matrix.sum_groups(raw_encoding, groups, n_groups, row_factors)
        return GroupStatistics(
            column_indices,
            category_codes,
            is_total_normalized,
            group_sums,
            group_sizes,
            has_missing=bool(group_sums.n_missing.any()),
        )

    def compute_contrasts(self, labels: IntArray) -> Contrasts:
        """Merge the groups into clusters, and contrast each cluster with the others.

        `labels`, of shape (n_groups,), holds the cluster of each group, or -1 to ignore the group.
        """
        membership = np.vstack([labels == np.arange(labels.max() + 1)[:, None], labels >= 0])
        merge_matrix = sp.csr_array(membership, dtype=float)
        cluster_sizes = (membership @ self.group_sizes)[:, None]
        sums = merge_matrix @ self.group_sums.sums
        n_nonzero = merge_matrix @ self.group_sums.n_nonzero
        n_observed = cluster_sizes
        if self.has_missing:
            n_observed = (
                cluster_sizes - (merge_matrix @ self.group_sums.n_missing)[:, self.column_indices]
            )
            n_observed = np.where(n_observed > 1e-9 * cluster_sizes, n_observed, 0)
        denominators = np.maximum(n_observed, _MIN_DENOMINATOR)
        n_observed_outside = n_observed[-1] - n_observed
        means = sums / denominators
        squared_sums = (merge_matrix[[-1]] @ self.group_sums.squared_sums)[0]
        variances = np.maximum(squared_sums / denominators[-1] - means[-1] ** 2, 0)
        # Without a floor, features with only a few nonzero values would have the largest effects.
        typical_variance = variances.mean() if self.is_total_normalized else np.median(variances)
        variance_floor = 0.01 * typical_variance + 1e-300

        # These arrays can be large, so the effects and the prevalences are computed in place.
        effects = sums
        effects -= sums[-1].copy()
        effects /= np.maximum(n_observed_outside, _MIN_DENOMINATOR)
        effects += means
        effects /= np.sqrt(variances + variance_floor)
        is_undefined = (n_observed <= 0) | (n_observed_outside <= 1e-9 * n_observed[-1])
        np.copyto(effects, 0, where=is_undefined)
        prevalences = n_nonzero
        prevalences /= denominators
        observed_fractions = np.broadcast_to(
            n_observed / np.maximum(cluster_sizes, _MIN_DENOMINATOR), means.shape
        )
        return Contrasts(
            self.column_indices,
            self.category_codes,
            self.is_total_normalized,
            means,
            prevalences,
            observed_fractions,
            effects,
        )
