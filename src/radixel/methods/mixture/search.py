"""Model selection over covariance models and numbers of clusters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from radixel._base.blas import single_threaded_blas
from radixel._base.errors import InputError, validate_choice
from radixel._base.threads import map_in_parallel
from radixel._base.types import Array, FloatArray, IntArray
from radixel.methods.clusters import order_clusters_by_size, parse_cluster_counts
from radixel.methods.mixture.em import EMResult, SufficientStatistics, fit_em
from radixel.methods.mixture.initialization import (
    KMeansInitializer,
    generate_removal_starts,
    generate_split_starts,
)
from radixel.methods.mixture.models import SHARED_ORIENTATION_MODELS, parse_model_names
from radixel.methods.points import WeightedPoints
from radixel.model.mixture import GaussianMixture

MAX_DIMENSIONS = 1000
_AUTO_CLUSTER_COUNTS = range(1, 10)
_SCREENING_TOLERANCE = 2e-4
_N_SHORTLISTED = 8  # candidates that get additional starts
_N_FINALISTS = 4  # candidates that run to the final tolerance
_TRIAL_ITERATIONS = 8
_SUBSAMPLE_SIZE = 20_000  # rows

type Candidate = tuple[str, int]  # (covariance model, number of clusters)


@dataclass(frozen=True)
class MixtureSelection:
    """The selected mixture, and the best EM run of every candidate."""

    mixture: GaussianMixture
    best_run: EMResult
    runs: dict[Candidate, EMResult]

    def get_criterion_table(self, criterion: str) -> dict[Candidate, float]:
        """Return "bic" or "icl" by candidate, with NaN for a degenerate run that was not chosen."""
        return {
            candidate: math.nan
            if run.is_degenerate and run is not self.best_run
            else getattr(run, criterion)
            for candidate, run in self.runs.items()
        }


def select_mixture(
    X: FloatArray,
    n_clusters: object = "auto",
    model: object = "auto",
    *,
    weights: FloatArray | None = None,
    criterion: str = "bic",
    init: Array | None = None,
    regularize: bool = True,
    tolerance: float = 1e-6,
    max_iterations: int = 1000,
) -> MixtureSelection:
    """Fit every combination of `n_clusters` and `model`, and select the lowest `criterion`.

    `X` has shape (n_rows, n_columns). `weights` and the initial labels `init` have shape (n_rows,).
    `ModelBasedClustering` documents the other parameters.
    """
    if X.shape[1] > MAX_DIMENSIONS:
        raise InputError(
            f"A Gaussian mixture supports at most {MAX_DIMENSIONS:,} dimensions, "
            f"got {X.shape[1]:,}. Compress the data first."
        )
    validate_choice("criterion", criterion, ("bic", "icl"))
    parse_model_names(model, X.shape[1])  # validate before any expensive work
    full_points = WeightedPoints.from_distinct_rows(X, weights)
    # With fewer than three rows per cluster, BIC favours singleton clusters.
    max_auto_count = max(1, int(full_points.total_weight) // 3)
    cluster_counts = parse_cluster_counts(n_clusters, _AUTO_CLUSTER_COUNTS[:max_auto_count])
    full_points.validate_cluster_count(cluster_counts[0])
    with single_threaded_blas():
        columns = _find_independent_columns(full_points) if regularize else np.arange(X.shape[1])
        points = WeightedPoints(full_points.rows[:, columns], full_points.weights)
        variance_floors = _compute_variance_floors(points) if regularize else np.zeros(len(columns))
        models = parse_model_names(model, len(columns))
        if len(points) <= len(columns):  # any full covariance would be singular
            models = [name for name in models if name.endswith("I")] or models
        search = _MixtureSearch(
            points, variance_floors, models, criterion, tolerance, max_iterations
        )
        if init is None:
            search.fit_candidates([k for k in cluster_counts if k <= len(points)])
        else:
            search.fit_from_start(_make_user_start(X[:, columns], weights, init, cluster_counts))
        return search.select_best_run(columns)


@dataclass
class _MixtureSearch:
    """The state of a search, which keeps the best run so far for each candidate."""

    points: WeightedPoints
    variance_floors: FloatArray
    models: list[str]
    criterion: str
    tolerance: float
    max_iterations: int
    runs: dict[Candidate, EMResult] = field(default_factory=dict)
    fallback_start: SufficientStatistics | None = None  # used if no run is acceptable

    def fit_from_start(self, start: SufficientStatistics) -> None:
        """Fit every covariance model from `start`."""
        self.fallback_start = start
        stopping_rule = self.tolerance, self.max_iterations
        jobs: list[tuple[str, SufficientStatistics, FloatArray | None]] = [
            (model, start, None) for model in self.models
        ]
        if shared_models := [model for model in self.models if model in SHARED_ORIENTATION_MODELS]:
            # A shared orientation has local optima, so also start from the eigenvectors of each
            # cluster of the unconstrained model.
            unconstrained = self._run_em("VVV", start, *stopping_rule)
            statistics = unconstrained.statistics
            bases: Any = (
                [] if unconstrained.is_degenerate else np.linalg.eigh(statistics.scatters)[1]
            )
            jobs += [(model, statistics, basis.T) for model in shared_models for basis in bases]

        def run_job(job: tuple[str, SufficientStatistics, FloatArray | None]) -> EMResult:
            model, job_start, basis = job
            return fit_em(
                self.points, self.variance_floors, model, job_start, *stopping_rule, basis
            )

        self._record_runs(map_in_parallel(run_job, jobs))

    def fit_candidates(self, cluster_counts: list[int]) -> None:
        """Screen all candidates at a loose tolerance, then run the best few to convergence."""
        screening_tolerance = max(_SCREENING_TOLERANCE, self.tolerance)
        subsample_size = max(_SUBSAMPLE_SIZE, 200 * cluster_counts[-1])
        if len(self.points) > 1.5 * subsample_size:
            self._search_subsample(self.points.draw_subsample(subsample_size), cluster_counts)
            self._resume_runs(self._rank_runs()[:_N_SHORTLISTED], screening_tolerance)
        else:
            self._screen_candidates(cluster_counts, screening_tolerance)
        self._resume_runs(self._rank_runs()[:_N_FINALISTS], self.tolerance)

    def _search_subsample(self, subsample: WeightedPoints, cluster_counts: list[int]) -> None:
        """Run the search on `subsample`, then score each resulting run on all points."""
        mean_weight = subsample.total_weight / len(subsample)
        reweighted = WeightedPoints(subsample.rows, subsample.weights / mean_weight)
        subsample_search = replace(self, points=reweighted, runs={})
        subsample_search.fit_candidates(cluster_counts)
        self.fallback_start = subsample_search.fallback_start

        def rescore_run(run: EMResult) -> EMResult:
            sizes, means, scatters = run.statistics
            rescaled = SufficientStatistics(sizes * mean_weight, means, scatters * mean_weight)
            return self._run_em(run.covariance_model, replace(run, statistics=rescaled), 0.0, 1)

        self._record_runs(map_in_parallel(rescore_run, list(subsample_search.runs.values())[::-1]))

    def _screen_candidates(self, cluster_counts: list[int], tolerance: float) -> None:
        """Fit every candidate from one start, then give the top candidates additional starts."""
        initializer = KMeansInitializer(self.points, cluster_counts[-1])
        primary_starts = map_in_parallel(initializer.make_primary_start, cluster_counts[::-1])
        self.fallback_start = primary_starts[-1]
        self._run_jobs(
            [(model, start) for start in primary_starts for model in self.models[::-1]], tolerance
        )
        alternative_starts: dict[int, list[SufficientStatistics]] = {}  # by number of clusters
        restarted: set[Candidate] = set()
        for n_shortlisted in (_N_SHORTLISTED, _N_SHORTLISTED // 2):
            shortlist = [run for run in self._rank_runs() if run.n_clusters > 1][:n_shortlisted]
            new_counts = sorted({run.n_clusters for run in shortlist} - set(alternative_starts))
            if new_counts:
                new_starts = map_in_parallel(initializer.make_alternative_starts, new_counts)
                alternative_starts |= zip(new_counts, new_starts, strict=True)
            best_by_count = {run.n_clusters: run for run in reversed(self._rank_runs())}
            jobs = []
            for run in shortlist:
                model, k = run.covariance_model, run.n_clusters
                starts = [] if (model, k) in restarted else [*alternative_starts[k]]
                restarted.add((model, k))
                if best_by_count[k] is not run:
                    starts.append(best_by_count[k].statistics)
                if k - 1 in best_by_count:
                    scales = np.sqrt(self.points.variances + self.variance_floors)
                    starts += generate_split_starts(best_by_count[k - 1].statistics, scales)
                if k + 1 in best_by_count:
                    starts += generate_removal_starts(best_by_count[k + 1].statistics)
                jobs.append((model, starts))
            trials = map_in_parallel(
                lambda job: self._select_best_trial(initializer.sample, *job), jobs
            )
            self._resume_runs([run for run in trials if run is not None], tolerance)
        # A model that converged to a poor local optimum may win from the best run's clusters.
        best_run = self._rank_runs()[0]
        other_models = [model for model in self.models if model != best_run.covariance_model]
        self._run_jobs([(model, best_run.statistics) for model in other_models], tolerance)

    def select_best_run(self, columns: IntArray) -> MixtureSelection:
        """Select the best run in which every cluster is the most probable one for some point.

        `columns` (n_dimensions,) holds the input column of each dimension.
        """
        assert self.fallback_start is not None
        for run in [*self._rank_runs(), self._run_em("EII", self.fallback_start, 0.0, 1)]:
            if math.isnan(run.bic):
                continue
            mixture = run.build_mixture(np.arange(len(columns)))
            posteriors, _ = mixture.compute_posteriors(self.points.rows)
            sizes = np.bincount(posteriors.argmax(axis=1), self.points.weights, run.n_clusters)
            if sizes.all():
                break
        else:
            if math.isnan(run.bic):
                raise InputError(
                    "Every candidate model has a singular covariance matrix. Use regularize=True."
                )
        mixture = run.build_mixture(columns, order_clusters_by_size(sizes, run.statistics.means))
        return MixtureSelection(mixture, run, dict(sorted(self.runs.items())))

    def _run_em(
        self,
        model: str,
        start: SufficientStatistics | EMResult,
        tolerance: float,
        max_iterations: int,
    ) -> EMResult:
        return fit_em(self.points, self.variance_floors, model, start, tolerance, max_iterations)

    def _run_jobs(
        self, jobs: Sequence[tuple[str, SufficientStatistics | EMResult]], tolerance: float
    ) -> None:
        """Run EM in parallel for each (covariance model, start), and record the results."""
        self._record_runs(
            map_in_parallel(lambda job: self._run_em(*job, tolerance, self.max_iterations), jobs)
        )

    def _resume_runs(self, runs: list[EMResult], tolerance: float) -> None:
        self._run_jobs([(run.covariance_model, run) for run in runs], tolerance)

    def _record_runs(self, runs: list[EMResult]) -> None:
        """Store each run unless its candidate already has a better one."""
        for run in runs:
            candidate = run.covariance_model, run.n_clusters
            self.runs[candidate] = min(run, self.runs.get(candidate, run), key=self._get_sort_key)

    def _select_best_trial(
        self, subsample: WeightedPoints, model: str, starts: list[SufficientStatistics]
    ) -> EMResult | None:
        """Run a few iterations from each start, and return the best run, or None without starts."""
        trials = (
            fit_em(
                subsample,
                self.variance_floors,
                model,
                start,
                _SCREENING_TOLERANCE,
                _TRIAL_ITERATIONS,
            )
            for start in starts
        )
        return min(trials, key=self._get_sort_key, default=None)

    def _get_sort_key(self, run: EMResult) -> tuple[bool, float, int]:
        """Return a key that sorts runs from best to worst, with degenerate runs last."""
        score = getattr(run, self.criterion)
        # The likelihood of a degenerate run is uninformative, so prefer the fewest parameters.
        if run.is_degenerate:
            return True, math.inf if math.isnan(score) else run.n_parameters, run.n_clusters
        # Rounding makes equivalent models tie, as happens with one cluster.
        return False, float(f"{score:.11g}"), self.models.index(run.covariance_model)

    def _rank_runs(self) -> list[EMResult]:
        return sorted(self.runs.values(), key=self._get_sort_key)


def _make_user_start(
    X: FloatArray, weights: FloatArray | None, labels: IntArray, cluster_counts: list[int]
) -> SufficientStatistics:
    """Validate the `init` labels (n_rows,), and return the statistics of `X` (n_rows, d)."""
    weights = np.ones(len(X)) if weights is None else weights
    if labels.shape != weights.shape:
        raise InputError(
            f"init must have one label per row: expected shape {weights.shape}, got {labels.shape}."
        )
    has_weight = weights > 0
    n_labels = len(np.unique(labels[has_weight]))
    if n_labels not in cluster_counts:
        raise InputError(f"init must have n_clusters distinct labels, got {n_labels}.")
    return SufficientStatistics.from_partition(
        WeightedPoints(X[has_weight], weights[has_weight]), labels[has_weight]
    )


def _find_independent_columns(points: WeightedPoints) -> IntArray:
    """Return the columns that are neither constant nor linear functions of earlier columns."""
    varying_columns = np.flatnonzero(np.ptp(points.rows, axis=0) > 0)
    if len(varying_columns) == 0:
        return np.arange(1)
    if len(points) <= 2 * len(varying_columns):  # so few points can be coplanar by chance
        return varying_columns
    centered = (points.rows - points.mean)[:, varying_columns]
    r_factor: Any = np.linalg.qr(centered / np.linalg.norm(centered, axis=0), mode="r")
    return np.asarray(varying_columns[np.abs(r_factor.diagonal()) > 1e-11])


def _compute_variance_floors(points: WeightedPoints) -> FloatArray:
    """Return h^2 / 3 for each column, where h is the median spacing of its distinct values.

    On a grid of step h, the densities of a Gaussian with variance h^2 / 3 sum to 1 / h within 0.3%
    for any mean. A narrower Gaussian would gain likelihood merely by centring on a grid point.
    """
    variance_floors = []
    for column in points.rows.T:
        spacings = np.diff(np.unique(column))
        median_index = (len(spacings) - 1) // 2
        variance_floors.append(
            np.partition(spacings, median_index)[median_index] ** 2 / 3 if len(spacings) else 1.0
        )
    return np.array(variance_floors)
