"""Tests of the unimodality test on point clouds with known distributions."""

import numpy as np
import pytest
from numpy.random import default_rng

from radixel.methods.adaptive.embedding import Embedding
from radixel.methods.adaptive.tuning import TUNING
from radixel.methods.adaptive.unimodality import measure_mixture_evidence

N_ROWS = 900
# Each sampler takes a generator and a shape (n_rows, n_axes).
UNIMODAL_SAMPLERS = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(-2, 2, shape),
    "skewed": lambda rng, shape: rng.gamma(3, 0.6, shape),
    "heavy-tailed": lambda rng, shape: (
        rng.normal(size=shape) / np.sqrt(rng.chisquare(4, (shape[0], 1)) / 4)
    ),
}


def measure_excess(signal, rng, groups=None):
    """Test `signal` (n_rows, n_axes) with added noise axes; a positive result means a mixture."""
    n_rows, n_signal_axes = signal.shape
    points = np.hstack([signal, rng.normal(0, 0.3, (n_rows, TUNING.n_spare_axes))])
    points = (points - points.mean(axis=0)).astype(np.float32)
    embedding = Embedding(
        axes=None,
        sample_rows=np.arange(n_rows),
        keys=rng.integers(2**63, size=n_rows, dtype=np.uint64),
        first_copies=np.arange(n_rows),
        log_depths=np.zeros(n_rows),
        coordinates=points,
        test_coordinates=points,
        n_signal_axes=n_signal_axes,
        jitter_vectors=np.zeros((1, points.shape[1])),
        is_log_scale=False,
    )
    groups = np.zeros(n_rows, np.intp) if groups is None else groups
    return measure_mixture_evidence(embedding, groups, TUNING).excess


def draw_gaussian_mixture(rng, n_components, separation):
    """Return points and labels of unit Gaussians whose centres are all `separation` apart."""
    labels = rng.integers(n_components, size=N_ROWS)
    basis = np.linalg.svd(np.eye(n_components) - 1 / n_components)[0][:, :-1]
    return basis[labels] * separation / 2**0.5 + rng.normal(size=(N_ROWS, n_components - 1)), labels


@pytest.mark.parametrize("n_axes", [1, 2, 4])
@pytest.mark.parametrize("distribution", UNIMODAL_SAMPLERS)
def test_unimodal_cloud_is_not_a_mixture(distribution, n_axes):
    excesses = []
    for rng in map(default_rng, range(3)):
        signal = UNIMODAL_SAMPLERS[distribution](rng, (N_ROWS, n_axes))
        excesses.append(measure_excess(signal * np.linspace(2, 1, n_axes), rng))
    assert max(excesses) < 0, excesses


@pytest.mark.parametrize("n_components", [2, 3, 6])
def test_overlapping_gaussians_are_a_mixture(n_components):
    excesses = [
        measure_excess(draw_gaussian_mixture(rng, n_components, 4)[0], rng)
        for rng in map(default_rng, range(3))
    ]
    assert min(excesses) > 0, excesses


def test_only_structure_within_the_given_groups_counts():
    rng = default_rng(0)
    points, labels = draw_gaussian_mixture(rng, 4, 8)
    assert measure_excess(points, rng, labels) < 0
    assert measure_excess(points, rng, labels // 2) > 0


@pytest.mark.parametrize("n_rows", [2, 10])
def test_too_few_rows_are_not_a_mixture(n_rows):
    assert measure_excess(100.0 * (np.arange(n_rows)[:, None] % 2), default_rng(0)) < 0
