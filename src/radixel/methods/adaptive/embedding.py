"""The sample's rows in the spaces where they are clustered and tested."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from radixel._base.types import FloatArray, HashArray, IntArray
from radixel.matrix.dense_features import DenseFeatures
from radixel.matrix.sparse_features import SparseFeatures
from radixel.methods.adaptive.axes import (
    PrincipalAxes,
    Spectrum,
    compute_leading_axes,
    compute_warm_started_spectrum,
    remove_trend,
)
from radixel.methods.adaptive.batches import Batches
from radixel.methods.adaptive.features import SampleFeatures, WeightedFeatures
from radixel.methods.adaptive.tuning import Tuning

_N_JITTER_VECTORS = 64
_MAX_DOMINANT_COLUMNS = 16
_MAX_PILOT_ROWS = 512
_MIN_STABLE_EIGENVALUE = 1.5  # relative to the noise edge


@dataclass(frozen=True)
class Embedding:
    """Coordinates of the sample. Every array but `jitter_vectors` has one row per sample row."""

    axes: PrincipalAxes  # of the whole sample
    sample_rows: IntArray  # the rows of `axes` that this embedding holds
    keys: HashArray  # random, and determined by each row's content
    first_copies: IntArray  # the first row that equals each row
    log_depths: FloatArray  # log row totals; 0 unless totals are a nuisance variable
    coordinates: FloatArray  # on all axes, for the graph and k-means
    test_coordinates: FloatArray  # on the signal axes and a few more, for the tests
    n_signal_axes: int
    # Half the displacement in `test_coordinates` when one cell changes, for the features with the
    # largest. The tests blur positions by this much, so that a lattice of answers has no valleys.
    jitter_vectors: FloatArray
    is_log_scale: bool  # whether all features are log-transformed counts
    is_total_based: bool = False

    @property
    def n_distinct_rows(self) -> int:
        """The number of distinct rows, which bounds the number of clusters."""
        return len(np.unique(self.first_copies))

    @property
    def has_weak_axes(self) -> bool:
        """Whether even the first axis is so near the noise edge that it depends on the rows."""
        is_weak = self.axes.eigenvalues[0] < _MIN_STABLE_EIGENVALUE * self.axes.noise_edge
        return bool(is_weak) and not self.is_total_based

    def take_rows(self, rows: IntArray, keys: HashArray) -> Self:
        """Return the embedding of a subsample with new `keys`. Weak axes are refitted."""
        _, first, inverse = np.unique(
            self.first_copies[rows], return_index=True, return_inverse=True
        )
        coordinates = self._refit_axes(rows, keys) if self.has_weak_axes else self.coordinates[rows]
        return replace(
            self,
            sample_rows=self.sample_rows[rows],
            keys=keys,
            first_copies=first[inverse],
            log_depths=self.log_depths[rows],
            coordinates=coordinates,
            test_coordinates=self.test_coordinates[rows],
        )

    def _refit_axes(self, rows: IntArray, keys: HashArray) -> FloatArray:
        features = self.axes.weighted_features.features
        values, batches = features.values.take_rows(rows), Batches(features.batches.codes[rows])
        subsample = replace(features, values=values, batches=batches, keys=keys)
        axes = compute_leading_axes(WeightedFeatures(subsample))
        return _get_nonzero_axes(axes)

    def extract_normalized_counts(self, rows: IntArray) -> SparseFeatures | DenseFeatures:
        """Return the counts of `rows`, scaled to a common total but not log-transformed."""
        values = self.axes.weighted_features.features.values.take_rows(self.sample_rows[rows])
        return _invert_log(values, 1)

    def use_totals(self, totals: FloatArray) -> Self:
        """Return an embedding whose only signal is `totals`, a centred coordinate (n_rows,)."""
        # As far as the first axis correlates with the totals, it is a second measurement of them.
        first_axis = self.coordinates[:, 0] * bool(self.axes.n_signal_axes)
        totals = totals + first_axis * (first_axis @ totals) / (first_axis @ first_axis or 1)
        line = totals[:, None].astype(np.float32)
        return replace(
            self,
            log_depths=np.zeros(len(line)),
            coordinates=line,
            test_coordinates=line,
            n_signal_axes=1,
            jitter_vectors=np.zeros((1, 1)),
            is_total_based=True,
        )


def build_embedding(
    axes: PrincipalAxes,
    log_totals: FloatArray,
    first_copies: IntArray,
    tuning: Tuning,
    *,
    is_log_scale: bool,
    is_capped: bool,
) -> Embedding:
    """Embed the sample. `log_totals` and `first_copies` have shape (n_rows,)."""
    features = axes.weighted_features.features
    dominance, has_signal = 0.0, True
    if features.is_compositional and is_log_scale:
        dominance, dominant_columns = _measure_dominance(features)
        if _are_columns_independent(features, dominant_columns, log_totals):
            # Scaling rows to one total makes such columns dependent, and crowds the rows into the
            # corners of a simplex. Standardising lets the other columns show any real groups.
            axes, dominance = compute_leading_axes(WeightedFeatures(features, 1.0)), 0.0
            has_signal = len(_find_dominant_columns(axes.weighted_features.variances)) == 0
    n_signal_axes = max(axes.n_signal_axes, int(axes.rank == 1))  # one column has no noise edge
    if features.is_compositional and not (has_signal and axes.has_residual_signal(log_totals)):
        n_signal_axes = 0  # unequal totals bend scaled counts along a curve, which is no signal

    coordinates = _get_nonzero_axes(axes)
    if is_capped and features.is_compositional:  # a cap flattens deep rows, whatever their scaling
        coordinates = remove_trend(coordinates, log_totals).astype(np.float32)
    test_coordinates = coordinates[:, : n_signal_axes + tuning.n_spare_axes]
    jitter_vectors = _compute_jitter_vectors(axes, test_coordinates.shape[1])
    if dominance > tuning.min_dominance:
        # The log scale hides which column holds most of a row's counts.
        abundances = _invert_log(features.values, (1 + dominance) / 2)
        spectrum = compute_warm_started_spectrum(
            axes, WeightedFeatures(replace(features, values=abundances), 0.0)
        )
        coordinates = _get_nonzero_axes(spectrum)
        n_added = min(spectrum.rank, spectrum.n_signal_axes + tuning.n_spare_axes)
        test_coordinates = np.column_stack([test_coordinates, coordinates[:, :n_added]])
        jitter_vectors = np.pad(jitter_vectors, ((0, 0), (0, n_added)))
        n_signal_axes = max(n_signal_axes, spectrum.n_signal_axes)
    return Embedding(
        axes,
        np.arange(len(coordinates)),
        features.keys,
        first_copies,
        log_totals * features.is_compositional,
        coordinates,
        np.ascontiguousarray(test_coordinates),
        n_signal_axes,
        jitter_vectors,
        is_log_scale,
    )


def _get_nonzero_axes(spectrum: Spectrum) -> FloatArray:
    return np.ascontiguousarray(spectrum.coordinates[:, : max(1, spectrum.rank)], np.float32)


def _compute_jitter_vectors(axes: PrincipalAxes, n_axes: int) -> FloatArray:
    weighted, loadings = axes.weighted_features, axes.loadings[:, :n_axes]
    # A change of category sets one indicator and clears another, so its step is twice as long.
    half_steps = np.where(weighted.features.is_one_hot, 1, 0.5) * weighted.features.scales.factors
    half_steps *= weighted.weights * np.median(weighted.row_scales)
    squared_norms = half_steps**2 * np.einsum("ij,ij->i", loadings, loadings)
    longest = np.argsort(-squared_norms)[:_N_JITTER_VECTORS]
    return np.asarray(loadings[longest] * half_steps[longest, None])


def _invert_log(
    values: SparseFeatures | DenseFeatures, power: float
) -> SparseFeatures | DenseFeatures:
    """Return the depth-normalised counts, raised to `power`."""
    return values._replace(values=np.expm1(values.values) ** np.float32(power))


def _measure_dominance(features: SampleFeatures) -> tuple[float, IntArray]:
    """Return the rows' median Simpson index, and the dominant columns on the square-root scale."""
    pilot = features.values.take_rows(np.arange(min(len(features.keys), _MAX_PILOT_ROWS)))
    roots, ones = _invert_log(pilot, 0.5), np.ones(pilot.n_columns)
    totals = np.maximum(roots.compute_squared_norms(ones), 1e-30)
    simpson_indices = _invert_log(pilot, 1).compute_squared_norms(ones) / totals**2
    means, mean_squares = roots.compute_raw_moments(totals**-0.5)
    return float(np.median(simpson_indices)), _find_dominant_columns(mean_squares - means**2)


def _find_dominant_columns(variances: FloatArray) -> IntArray:
    """Return the few columns that hold over half of `variances` (n_features,), or none."""
    top = np.argsort(-variances)[:_MAX_DOMINANT_COLUMNS]
    top = top[variances[top] > variances[top[0]] / 50]
    return np.asarray(top if variances[top].sum() > variances.sum() / 2 else top[:0])


def _are_columns_independent(
    features: SampleFeatures, columns: IntArray, log_totals: FloatArray
) -> bool:
    """Return whether a chi-square test finds no correlation among the raw counts of `columns`."""
    if len(columns) < 2:
        return False
    relative_depths = np.exp(log_totals) / np.exp(log_totals).mean()
    scaled_counts = np.expm1(features.values.extract_columns(columns).toarray())
    logs = np.log1p(scaled_counts * relative_depths[:, None])
    logs = (logs - logs.mean(axis=0)) / (logs.std(axis=0) + 1e-12)
    chi_square = (np.triu(logs.T @ logs, 1) ** 2).sum() / len(logs)
    n_pairs = math.comb(len(columns), 2)
    return bool(chi_square < n_pairs + 5 * math.sqrt(2 * n_pairs))
