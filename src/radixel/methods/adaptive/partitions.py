"""Fitting one level: two k-means initialisations, of which the better is refined by EM."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from radixel._base.threads import map_in_parallel
from radixel._base.types import FloatArray, HashArray, IntArray
from radixel.kernels.partitions import normalize_to_sphere, run_approximate_kmeans
from radixel.kernels.simd import FLOAT32_WIDTH
from radixel.matrix.alignment import make_aligned_zeros
from radixel.matrix.hashing import hash_splitmix64
from radixel.methods.adaptive.embedding import Embedding
from radixel.methods.adaptive.graph import NeighborGraph
from radixel.methods.adaptive.labels import relabel_consecutively
from radixel.methods.adaptive.multinomial import (
    MultinomialModel,
    Multinomials,
    compute_mixture_log_likelihood,
)
from radixel.methods.adaptive.tuning import Tuning
from radixel.model.normalizer import SphericalNormalizer

_LINEAR_BIAS = 4.0  # so far away that the projection onto the sphere preserves distances
_MAX_KMEANS_ROWS = 4096  # a random subsample, since the sample is in random order


class Candidate(NamedTuple):
    """A partition of the sample, with its two measures of quality."""

    labels: IntArray
    gain: float  # mean leave-one-out log-likelihood, minus that of one cluster
    kappa: float  # Cohen's kappa between the labels of neighbours


class LevelFit(NamedTuple):
    """The candidates for one number of clusters."""

    candidates: list[Candidate]  # the best first
    log_likelihood: float  # per row and leave-one-out, of the refined candidate as a mixture


def fit_normalizer(
    coordinates: FloatArray, whitening: float = 0.5, bias: float = 0.25
) -> SphericalNormalizer:
    """Fit the projection of `coordinates` (n, d) onto a sphere; `whitening` is from 0 to 1.

    The rows are viewed from `bias` times their spread above their centre.
    """
    spreads = coordinates.std(axis=0, dtype=np.float64)
    scales = np.where(spreads > 0, spreads, 1) ** -whitening * (spreads > 0)
    # The direction along one axis is only a sign, so there a large bias preserves distances.
    bias = (bias if len(spreads) > 1 else _LINEAR_BIAS) * float(np.linalg.norm(spreads * scales))
    return SphericalNormalizer(scales, bias or 1.0)


def run_kmeans(
    coordinates: FloatArray,
    normalizer: SphericalNormalizer,
    keys: HashArray,
    n_clusters: int,
    n_restarts: int,
) -> IntArray:
    """Return the best k-means labels of the normalised `coordinates` (n, d), which are float32.

    Seeds are drawn from the rows' `keys` (n,), so removing other rows does not change them.
    """
    n_blocks, width = -(-len(coordinates) // FLOAT32_WIDTH), len(normalizer.scales) + 2
    rows = np.zeros((n_blocks * FLOAT32_WIDTH, width), np.float32)
    normalize_to_sphere(coordinates, normalizer.scales, normalizer.bias_coordinate, rows)
    seeds = hash_splitmix64(np.arange(n_restarts, dtype=np.uint64))
    draws = hash_splitmix64(seeds[:, None] ^ keys[:_MAX_KMEANS_ROWS]) >> np.uint64(32)
    priorities = 1 / (draws.astype(np.float32) + 1)
    blocks = make_aligned_zeros((n_blocks, width, FLOAT32_WIDTH))
    labels = np.empty(len(coordinates), np.intp)
    run_approximate_kmeans(rows, blocks, priorities, n_clusters, labels)
    return relabel_consecutively(labels)


class LevelFitter:
    """Partitions an embedding into any number of clusters, independently of other numbers."""

    def __init__(self, embedding: Embedding, counts: Any, tuning: Tuning) -> None:
        """`counts` is the output of `select_counts`, for the rows of `embedding`."""
        self.embedding, self.counts, self.tuning = embedding, counts, tuning
        normalizer = fit_normalizer(embedding.coordinates)
        if embedding.n_signal_axes == 1:  # directions would split the middle of a line
            normalizer = fit_normalizer(embedding.coordinates, 0, _LINEAR_BIAS)
        points = normalizer(embedding.coordinates)
        self.graph = NeighborGraph(points, embedding.first_copies, tuning.n_neighbors)
        self._points = points

    @cached_property
    def _diffused(self) -> FloatArray:
        return self.graph.diffuse_points(self._points, self.tuning.n_diffusion_steps)

    @cached_property
    def _model(self) -> MultinomialModel:
        return MultinomialModel(self.counts, self.tuning.prior_strength)

    def fit_levels(self, levels: list[int]) -> list[LevelFit]:
        """Fit each number of clusters in `levels`, in parallel."""
        if levels:  # so that the threads do not each compute these
            _ = self._diffused, self._model
        return map_in_parallel(self.fit_level, levels)

    def fit_level(self, n_clusters: int) -> LevelFit:
        """Partition the rows into `n_clusters` clusters, in three ways."""
        embedding, n_restarts = self.embedding, self.tuning.n_restarts
        # Three or more groups along one axis differ in magnitude, which directions would ignore.
        n_axes = 1 if embedding.n_signal_axes == 1 and n_clusters > 2 else n_clusters
        leading = np.ascontiguousarray(embedding.coordinates[:, :n_axes])
        # The leading axes suit compact groups, and diffusion suits connected ones.
        spaces = (
            (leading, fit_normalizer(leading, 0)),
            (self._diffused, SphericalNormalizer(np.ones(self._diffused.shape[1]), 1e-6)),
        )
        scored = []
        for coordinates, normalizer in spaces:
            labels = run_kmeans(coordinates, normalizer, embedding.keys, n_clusters, n_restarts)
            scored.append(self._score_partition(self._fill_clusters(labels, n_clusters)))
        refined, profiles = max(scored, key=lambda pair: pair[0].gain * pair[0].kappa)
        scores = self._model.score_rows(profiles)
        for n_remaining in reversed(range(self.tuning.n_em_rounds)):
            labels = _reassign_rows(refined.labels, scores)[embedding.first_copies]
            if np.array_equal(labels, refined.labels):
                break
            refined, profiles = self._score_partition(labels)
            scores = self._model.score_rows(profiles) if n_remaining else scores
        candidates = [candidate for candidate, _ in scored] + [refined]
        candidates.sort(key=lambda candidate: -candidate.gain * candidate.kappa)
        return LevelFit(candidates, compute_mixture_log_likelihood(scores, refined.labels))

    def _score_partition(self, labels: IntArray) -> tuple[Candidate, Multinomials]:
        profiles = self._model.fit_profiles(labels)
        gain, kappa = float(profiles.left_out.mean()), self.graph.compute_kappa(labels)
        return Candidate(labels, max(gain, 1e-9), max(kappa, 1e-3)), profiles

    def _fill_clusters(self, labels: IntArray, n_clusters: int) -> IntArray:
        """Give duplicates one label, and halve the largest cluster until there are `n_clusters`."""
        first_copies = self.embedding.first_copies
        labels = relabel_consecutively(labels[first_copies])
        for new_label in range(int(labels.max()) + 1, n_clusters):
            distinct = np.unique(first_copies)
            members = distinct[labels[distinct] == np.bincount(labels[distinct]).argmax()]
            order = np.argsort(self.embedding.coordinates[members, 0], kind="stable")
            labels[members[order[: len(members) // 2]]] = new_label
        return labels[first_copies]


def _reassign_rows(labels: IntArray, log_likelihoods: FloatArray) -> IntArray:
    """Move each row to its most likely cluster, but keep the rows of any that would be emptied."""
    updated = log_likelihoods.argmax(axis=1)
    while (is_emptied := np.bincount(updated, minlength=log_likelihoods.shape[1]) == 0).any():
        updated = np.where(is_emptied[labels], labels, updated)
    return np.asarray(updated)
