"""Fitting every level, and selecting the default among them."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from radixel._base.blas import single_threaded_blas
from radixel._base.threads import map_in_parallel
from radixel._base.types import FloatArray, IntArray
from radixel.matrix.hashing import hash_splitmix64
from radixel.methods.adaptive.embedding import Embedding
from radixel.methods.adaptive.labels import relabel_consecutively
from radixel.methods.adaptive.multinomial import select_counts
from radixel.methods.adaptive.partitions import Candidate, LevelFit, LevelFitter
from radixel.methods.adaptive.separation import find_separated_groups
from radixel.methods.adaptive.tuning import Tuning
from radixel.methods.adaptive.unimodality import measure_mixture_evidence
from radixel.methods.agreement import compare_partitions, compute_entropy, count_label_pairs
from radixel.methods.clusters import MAX_CLUSTERS
from radixel.methods.stability import Refit, measure_stability

MAX_LEVELS = 12
_MAX_REQUESTED_LEVELS = 32
_MAX_VOTING_ROWS, _VOTE_TOLERANCE = 4000, 0.005
_N_REFITS, _REFIT_FRACTION, _MAX_REFIT_ROWS = 2, 0.8, 3000


class LevelSearch:
    """The partitions of one embedding. Each is computed on first use."""

    def __init__(self, embedding: Embedding, tuning: Tuning) -> None:
        self.embedding, self.tuning = embedding, tuning
        self._fitter = LevelFitter(embedding, select_counts(embedding), tuning)
        self._fits: dict[int, LevelFit] = {}
        self.groups = find_separated_groups(embedding, self._fitter.graph, tuning)
        self.n_groups = int(self.groups.max()) + 1
        self.mixture_evidence = measure_mixture_evidence(embedding, self.groups, tuning)
        self.has_overlapping_groups = self.mixture_evidence.excess > 0
        if self.n_groups > 1 and not self.has_overlapping_groups:
            # Valleys that subsamples do not reproduce are no evidence of separation.
            stability = measure_stability(self.groups, self.n_groups, self._refitted_groups)
            mean_jaccard = np.nanmean(stability.cluster_jaccard[self.groups])
            self.has_overlapping_groups = bool(mean_jaccard < tuning.min_group_stability)

    @cached_property
    def voting_levels(self) -> list[int]:
        """Up to 12 numbers of clusters: the largest eigengap in each of some widening bands."""
        n_communities = int(self._fitter.graph.find_communities(1.0).max()) + 1
        finest = max(self.tuning.min_finest_level, 3 * (n_communities - 15), 2 * self.n_groups)
        n_distinct_rows = self.embedding.n_distinct_rows
        finest = min(finest, max(2, len(self.groups) // 3), n_distinct_rows, MAX_CLUSTERS)
        eigengaps = self._eigengaps
        levels, start = [], 2
        for n_remaining in range(MAX_LEVELS, 0, -1):
            stop = max(start + 1, round(start * ((finest + 1) / start) ** (1 / n_remaining)))
            if start <= finest:
                has_gaps = eigengaps[stop - 1] > 0  # not beyond the last axis
                levels.append(start + int(eigengaps[start:stop].argmax()) if has_gaps else stop - 1)
            start = stop
        return levels

    @cached_property
    def _eigengaps(self) -> FloatArray:
        """For each k, eigenvalue k - 1 over eigenvalue k, since k groups span k - 1 axes."""
        eigenvalues = np.r_[0, 0, self.embedding.axes.eigenvalues, np.zeros(MAX_CLUSTERS + 1)]
        return np.asarray(eigenvalues[:-1] / np.where(eigenvalues[1:] > 0, eigenvalues[1:], np.inf))

    @cached_property
    def complete_level(self) -> int | None:
        """The level with the best BIC, if its clusters leave only noise; otherwise None."""
        levels, n_rows = np.array(self.voting_levels), len(self.groups)
        fits = self._fit_levels(self.voting_levels)
        penalties = levels * (self.embedding.n_signal_axes + self.tuning.n_spare_axes) / 2
        scores = [fit.log_likelihood for fit in fits] - penalties * math.log(n_rows) / n_rows
        best = int(scores.argmax())
        # The maximum must lie well within the range, and small clusters hide residual structure.
        max_clusters = min(levels[-1] / 1.5, n_rows / self.tuning.min_complete_cluster_size)
        if levels[best] > max_clusters or self.embedding.is_total_based:
            return None
        has_signal = self.embedding.axes.has_signal_within(fits[best].candidates[0].labels)
        return None if has_signal else int(levels[best])

    @cached_property
    def overlapping_labels(self) -> IntArray:
        """The candidate with the most support in the vote, or `complete_level` if that is finer."""
        partitions = np.array([candidate.labels for candidate in self._voters])
        support = self._count_votes(partitions)
        # Splitting off a few rows hardly changes the support, so near ties go to the coarsest.
        labels = partitions[np.argmax(support >= support.max() - _VOTE_TOLERANCE)]
        if self.complete_level is not None and self.complete_level > labels.max():
            return self._fit_levels([self.complete_level])[0].candidates[0].labels
        return np.asarray(labels)

    @cached_property
    def default_labels(self) -> IntArray:
        """The separated groups or, if those are not unimodal, the overlapping ones."""
        labels = self.groups
        if self.has_overlapping_groups:
            labels = _split_off_groups(self.overlapping_labels, self.groups)
        return np.minimum(labels, MAX_CLUSTERS - 1)  # groups beyond the limit share a cluster

    @property
    def default_count(self) -> int:
        """The number of clusters in `default_labels`."""
        return int(self.default_labels.max()) + 1

    def choose_levels(self, requested: list[int] | None) -> tuple[list[int], int]:
        """Return the numbers of clusters to offer, and the one that is selected among `requested`.

        Voting levels fill the room that the default and the requested numbers leave.
        """
        n_distinct_rows = self.embedding.n_distinct_rows
        counts = [k for k in requested or [self.default_count] if k <= n_distinct_rows]
        is_default_allowed = self.default_count in counts
        if len(counts) > _MAX_REQUESTED_LEVELS:
            positions = np.geomspace(1, len(counts), _MAX_REQUESTED_LEVELS).round().astype(int)
            counts = [counts[position - 1] for position in np.unique(positions)]
        required = {self.default_count, *counts}
        optional = [k for k in self.voting_levels if k not in required]
        # The levels that are nearest to a required one, by ratio, are the first to be dropped.
        optional.sort(key=lambda k: -min(abs(math.log(k / other)) for other in required))
        if self.default_count == 1:  # then the coarse levels are the useful ones
            optional.sort(key=lambda k: k > 10)
        levels = sorted(required.union(optional[: max(0, MAX_LEVELS - len(required))]))
        if is_default_allowed or len(counts) == 1:
            return levels, self.default_count if is_default_allowed else counts[0]
        if self.default_count > counts[-1]:  # then the vote would only favour the finest
            return levels, counts[int(self._eigengaps[counts].argmax())]
        support = self.compute_support(counts)
        return levels, max(support, key=support.__getitem__)

    def get_partitions(self, levels: list[int]) -> IntArray:
        """Return the labels of the sample at each of `levels`, of shape (n_levels, n_rows)."""
        partitions = {1: 0 * self.groups, self.default_count: self.default_labels}
        others = [k for k in levels if k not in partitions]
        for k, fit in zip(others, self._fit_levels(others), strict=True):
            partitions[k] = fit.candidates[0].labels
        return np.array([partitions[k] for k in levels])

    def compute_support(self, levels: list[int]) -> dict[int, float]:
        """Return the support in the vote of each of `levels`, other than one cluster."""
        if not (levels := [k for k in levels if k > 1]):
            return {}
        support = self._count_votes(self.get_partitions(levels))
        return dict(zip(levels, support.tolist(), strict=True))

    @cached_property
    def _voters(self) -> list[Candidate]:
        return [voter for fit in self._fit_levels(self.voting_levels) for voter in fit.candidates]

    def _count_votes(self, partitions: IntArray) -> FloatArray:
        """Return the weighted mean ARI of each of `partitions` (m, n_rows) with all candidates."""
        # Gain grows with the number of clusters, and the entropy discounts that.
        weights = [
            gain
            * kappa**self.tuning.vote_kappa_power
            / compute_entropy(np.bincount(labels)) ** self.tuning.vote_entropy_power
            for labels, gain, kappa in self._voters
        ]
        agreement = compare_partitions(
            partitions[:, :_MAX_VOTING_ROWS],
            np.array([voter.labels[:_MAX_VOTING_ROWS] for voter in self._voters]),
        )
        return np.asarray(np.average(agreement, axis=1, weights=weights))

    @single_threaded_blas()
    def refit_level(self, n_clusters: int) -> list[Refit]:
        """Fit one level again to subsamples."""
        is_default = n_clusters == self.default_count
        if n_clusters == 1:
            return []
        if is_default and not self.has_overlapping_groups:
            return self._refitted_groups
        if is_default:
            n_clusters = int(self.overlapping_labels.max()) + 1

        def refit(subsample: tuple[IntArray, LevelFitter]) -> Refit:
            rows, fitter = subsample
            n_distinct_rows = fitter.embedding.n_distinct_rows
            labels = fitter.fit_level(min(n_clusters, n_distinct_rows)).candidates[0].labels
            return Refit(
                rows, _split_off_groups(labels, self.groups[rows]) if is_default else labels
            )

        return map_in_parallel(refit, self._subsample_fitters)

    @cached_property
    def _refitted_groups(self) -> list[Refit]:
        # A group has fewer rows in a subsample, so the thresholds shrink to match.
        tuning = replace(
            self.tuning,
            min_group_size=math.floor(_REFIT_FRACTION * self.tuning.min_group_size),
            min_valley_z=math.sqrt(_REFIT_FRACTION) * self.tuning.min_valley_z,
        )

        def refit(subsample: tuple[IntArray, LevelFitter]) -> Refit:
            rows, fitter = subsample
            return Refit(rows, find_separated_groups(fitter.embedding, fitter.graph, tuning))

        return map_in_parallel(refit, self._subsample_fitters)

    @cached_property
    def _subsample_fitters(self) -> list[tuple[IntArray, LevelFitter]]:
        def build_fitter(seed: int) -> tuple[IntArray, LevelFitter]:
            keys = hash_splitmix64(self.embedding.keys + np.uint64(seed))
            n_rows = min(math.ceil(_REFIT_FRACTION * len(keys)), _MAX_REFIT_ROWS)
            rows = np.argsort(keys)[:n_rows]
            embedding = self.embedding.take_rows(rows, keys[rows])
            return rows, LevelFitter(embedding, self._fitter.counts[rows], self.tuning)

        n_refits = _N_REFITS * (2 if self.embedding.has_weak_axes else 1)  # those vary more
        return map_in_parallel(build_fitter, range(n_refits))

    def _fit_levels(self, levels: list[int]) -> list[LevelFit]:
        pending = sorted(set(levels) - self._fits.keys(), reverse=True)
        fitted = self._fitter.fit_levels(pending)
        self._fits.update(zip(pending, fitted, strict=True))
        return [self._fits[k] for k in levels]


def _split_off_groups(labels: IntArray, groups: IntArray) -> IntArray:
    """Make a new cluster of each group that is the majority of no cluster.

    `labels`, `groups` and the result have shape (n_rows,).
    """
    table = count_label_pairs(labels, groups)
    is_hidden = ~np.isin(groups, table.argmax(axis=1))
    return relabel_consecutively(np.where(is_hidden, len(table) + groups, labels))
