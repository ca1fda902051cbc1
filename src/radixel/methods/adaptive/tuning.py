"""The tuned constants of the adaptive method's clustering. `docs/methods.md` explains each step."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Constants that affect the partitions. `benchmarks/ablation.py` measures their effect."""

    # Embedding
    n_spare_axes: int = 4  # beyond the signal axes; a small group's axis may be among them
    min_dominance: float = 0.25  # median Simpson index above which abundance axes are added
    min_capped_fraction: float = 0.2  # of the nonzero counts, above which depth is regressed out
    rows_per_axis: int = 40  # in the sample, if there are many groups
    # Candidate partitions
    n_neighbors: int = 12
    n_diffusion_steps: int = 16
    n_restarts: int = 3  # of k-means, for each initialisation
    n_em_rounds: int = 2
    prior_strength: float = 0.25  # pseudo-rows of the mean profile per row of a cluster
    # Levels and the vote
    min_finest_level: int = 31
    vote_kappa_power: float = 6.0
    vote_entropy_power: float = 0.5
    min_complete_cluster_size: int = 50  # mean rows per cluster, to test that only noise is left
    # Separated groups
    microcluster_resolution: float = 3.0  # of Louvain
    min_group_size: int = 4
    max_valley_ratio: float = 0.25  # density in the valley / density of the sparser side
    min_valley_z: float = 3.0
    small_group_fraction: float = 0.05  # a smaller group must also be cohesive in feature space
    max_depth_only_ratio: float = 1.5  # chi-square / expectation, for groups that differ in depth
    min_group_stability: float = 0.75  # mean Jaccard index of a row's group, in subsamples
    min_rare_distance: float = 1.5  # median squared distance of a rare group / outlier threshold
    # Test for unimodality
    min_mixture_gain: float = 0.025  # nats per held-out row
    min_rows_for_shape: int = 200  # fewer rows cannot tell skew from a second group
    min_mixture_z: float = 1.0
    min_subgroup_z: float = 2.0  # replaces `min_mixture_z` within separated groups
    min_total_z: float = 3.0  # replaces both for groups that differ only in their totals
    # Probabilities
    signal_noise_factor: float = 0.9  # of the estimated noise variance, on signal axes


TUNING = Tuning()
