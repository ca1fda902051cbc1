"""Serialisation and validated deserialisation of each classifier type."""

from functools import singledispatch

import numpy as np

from radixel._base.types import FloatArray
from radixel.methods.clusters import MAX_CLUSTERS
from radixel.methods.mixture.models import COVARIANCE_MODELS
from radixel.model.adaptive import AdaptiveProjection
from radixel.model.calibrated import CalibratedClassifier, MultinomialScorer, PrototypeScorer
from radixel.model.centroids import CentroidClassifier
from radixel.model.hierarchy import LEVEL_KINDS, Hierarchy
from radixel.model.interface import LinearTerms
from radixel.model.levels import LevelClassifier
from radixel.model.mixture import GaussianMixture
from radixel.model.normalizer import SphericalNormalizer
from radixel.model.tree import TreeClassifier, get_parent_labels
from radixel.output.model_format.section import MAX_FLOAT32_FACTOR, MIN_POSITIVE, Document, Section


@singledispatch
def serialize_classifier(classifier: object) -> Document:
    """Return the "classifier" section of a model document, or a scorer's part of that section."""
    raise NotImplementedError


@serialize_classifier.register
def _serialize_centroids(classifier: CentroidClassifier) -> Document:
    return {"type": "centroids", "centres": classifier.centers}


def read_centroids(section: Section, n_components: int) -> CentroidClassifier:
    """Read a classifier of type "centroids"."""
    return CentroidClassifier(section.get_array("centres", float, (None, n_components)))


@serialize_classifier.register
def _serialize_mixture(mixture: GaussianMixture) -> Document:
    return {
        "type": "mixture",
        "covariance_model": mixture.covariance_model,
        "components": mixture.columns,
        "proportions": mixture.proportions,
        "means": mixture.means,
        "whiteners": mixture.whiteners,
    }


def read_mixture(section: Section, n_components: int) -> GaussianMixture:
    """Read a classifier of type "mixture". `n_components` is the dimension of the projection."""
    columns = section.get_increasing_array("components", np.int64, n_components - 1)
    proportions = section.get_array("proportions", float, (None,), MIN_POSITIVE, 1)
    total = proportions.sum()
    section.validate_key(
        abs(total - 1) < 1e-6, "proportions", f"normalised to sum to 1, got a sum of {total:.8g}"
    )
    means_shape = len(proportions), len(columns)
    whiteners = section.get_array("whiteners", float, (*means_shape, len(columns)))
    # A triangular matrix is invertible if its diagonal has no zeros.
    section.validate_key(whiteners.diagonal(axis1=1, axis2=2).all(), "whiteners", "invertible")
    covariance_model = section.get_choice("covariance_model", (*COVARIANCE_MODELS, "E", "V"))
    means = section.get_array("means", float, means_shape)
    return GaussianMixture(covariance_model, columns, proportions, means, whiteners)


@serialize_classifier.register
def _serialize_calibrated_classifier(classifier: CalibratedClassifier) -> Document:
    return serialize_classifier(classifier.scorer) | {
        "inverse_temperature": classifier.inverse_temperature,
        "order": classifier.cluster_order,
        "sample_scores": classifier.sample_scores,
    }


def read_calibrated_classifier(
    section: Section, projection: AdaptiveProjection
) -> CalibratedClassifier:
    """Read a classifier of type "profiles" or "prototypes", the types that radixel 0.1 fitted."""
    cluster_order = section.get_array("order", np.int64, (None,))
    n_clusters = len(cluster_order)
    section.validate_key(
        (np.sort(cluster_order) == np.arange(n_clusters)).all(),
        "order",
        f"a permutation of range({n_clusters})",
    )
    is_multinomial = section.get_value("type", str) == "profiles"
    read_scorer = _read_multinomial_scorer if is_multinomial else _read_prototype_scorer
    scores_shape = len(projection.sample_keys), n_clusters
    return CalibratedClassifier(
        scorer=read_scorer(section, projection, n_clusters),
        inverse_temperature=section.get_float("inverse_temperature", MIN_POSITIVE),
        cluster_order=cluster_order,
        sample_scores=section.get_array("sample_scores", np.float32, scores_shape, high=0),
    )


@serialize_classifier.register
def _serialize_multinomial_scorer(scorer: MultinomialScorer) -> Document:
    return {
        "type": "profiles",
        "slopes": scorer.linear_terms.slopes,
        "baselines": scorer.linear_terms.baselines,
        "intercepts": scorer.intercepts,
        "batch_effects": scorer.batch_effects,
    }


def _read_multinomial_scorer(
    section: Section, projection: AdaptiveProjection, n_clusters: int
) -> MultinomialScorer:
    """Read the scorer of a classifier of type "profiles"."""
    n_features = len(projection.weights)
    bounds = -MAX_FLOAT32_FACTOR, MAX_FLOAT32_FACTOR
    slopes = section.get_array("slopes", np.float32, (n_features, n_clusters), *bounds)
    # Baselines are stored only if some feature is a bounded scale.
    n_baselines = n_features if projection.scales.upper_bounds.any() else 0
    baselines = section.get_array("baselines", float, (n_baselines, n_clusters), *bounds)
    return MultinomialScorer(
        LinearTerms(slopes, baselines),
        section.get_array("intercepts", float, (n_clusters,)),
        section.get_array("batch_effects", float, (len(projection.offsets), n_clusters)),
    )


@serialize_classifier.register
def _serialize_prototype_scorer(scorer: PrototypeScorer) -> Document:
    return {
        "type": "prototypes",
        "axis_scales": scorer.normalizer.scales,
        "lift": scorer.normalizer.bias_coordinate,
        "centres": scorer.centers,
        "centre_clusters": scorer.center_labels,
    }


def _read_prototype_scorer(
    section: Section, projection: AdaptiveProjection, n_clusters: int
) -> PrototypeScorer:
    """Read the scorer of a classifier of type "prototypes"."""
    normalizer = _read_normalizer(section, projection.loadings.shape[1])
    n_dimensions = len(normalizer.scales) + (normalizer.bias_coordinate > 0)
    centers = section.get_array("centres", float, (None, n_dimensions))
    center_labels = section.get_array(
        "centre_clusters", np.int64, (len(centers),), 0, n_clusters - 1
    )
    section.validate_key(
        (np.diff(center_labels) >= 0).all() and len(np.unique(center_labels)) == n_clusters,
        "centre_clusters",
        f"sorted and include all {n_clusters} clusters",
    )
    return PrototypeScorer(normalizer, centers, center_labels)


@serialize_classifier.register
def _serialize_levels(classifier: LevelClassifier) -> Document:
    return _serialize_discriminants(classifier) | {
        "type": "levels",
        "cluster_counts": np.array(classifier.hierarchy.cluster_counts, np.int64),
        "sample_labels": classifier.sample_labels,
    }


def read_levels(section: Section, projection: AdaptiveProjection) -> LevelClassifier:
    """Read a classifier of type "levels"."""
    counts = section.get_increasing_array("cluster_counts", np.int64, MAX_CLUSTERS)
    section.validate_key(counts[0] > 0, "cluster_counts", "positive")
    shape = len(projection.sample_keys), len(counts)
    sample_labels = section.get_array("sample_labels", np.int16, shape, 0)
    section.validate_key((sample_labels < counts).all(), "sample_labels", "below cluster_counts")
    fields = _read_discriminants(section, projection, counts.tolist(), int(counts.sum()))
    return LevelClassifier(*fields, sample_labels)


@serialize_classifier.register
def _serialize_tree(tree: TreeClassifier) -> Document:
    return _serialize_discriminants(tree) | {
        "type": "tree",
        "level_labels": tree.leaf_labels,
        "anchor": tree.anchor_level,
        "sample_leaves": tree.sample_labels[:, -1].astype(np.int64),
    }


def read_tree(section: Section, projection: AdaptiveProjection) -> TreeClassifier:
    """Read a classifier of type "tree", the type that radixel 0.2 fitted."""
    labels = section.get_array("level_labels", np.int64, (None, None), 0, MAX_CLUSTERS - 1)
    n_levels, n_leaves = labels.shape
    # The last level must be the leaves, and the number of clusters must be strictly increasing.
    counts = (labels.max(axis=1) + 1).tolist()
    is_valid = (labels[-1] == np.arange(n_leaves)).all() and sorted(set(counts)) == counts
    # Each level must use consecutive labels, and must refine the previous level.
    for level, leaf_labels in enumerate(labels):
        is_valid &= len(np.unique(leaf_labels)) == counts[level]
        parent_level = max(0, level - 1)
        parent_labels = get_parent_labels(labels, level, parent_level)
        is_valid &= (parent_labels[leaf_labels] == labels[parent_level]).all()
    section.validate_key(
        is_valid, "level_labels", "nested partitions, ordered from the coarsest to the leaves"
    )
    anchor_level = section.get_int("anchor", 0, n_levels - 1)
    sample_leaves = section.get_array(
        "sample_leaves", np.int64, projection.sample_keys.shape, 0, n_leaves - 1
    )
    fields = _read_discriminants(section, projection, counts, sum(counts[anchor_level:]))
    return TreeClassifier(*fields, labels.T[sample_leaves].astype(np.int16), anchor_level, labels)


def _serialize_discriminants(classifier: LevelClassifier) -> Document:
    """Return the keys that the types "levels" and "tree" share."""
    return {
        "level_kinds": list(classifier.hierarchy.level_kinds),
        "linkage": classifier.hierarchy.linkage,
        "valleys": classifier.hierarchy.valley_ratios,
        "has_gap": classifier.hierarchy.has_valley,
        "level": classifier.level_index,
        "axis_scales": classifier.normalizer.scales,
        "lift": classifier.normalizer.bias_coordinate,
        "slopes": classifier.slopes,
        "intercepts": classifier.intercepts,
        "inverse_temperatures": classifier.inverse_temperatures,
    }


def _read_discriminants(
    section: Section, projection: AdaptiveProjection, cluster_counts: list[int], n_nodes: int
) -> tuple[Hierarchy, int, SphericalNormalizer, FloatArray, FloatArray, FloatArray]:
    """Invert `_serialize_discriminants`, and return the leading fields of `LevelClassifier`."""
    n_levels = len(cluster_counts)
    normalizer = _read_normalizer(section, projection.sample_coordinates.shape[1])
    n_dimensions = len(normalizer.scales) + (normalizer.bias_coordinate > 0)
    return (
        _read_hierarchy(section, cluster_counts),
        section.get_int("level", 0, n_levels - 1),
        normalizer,
        section.get_array("slopes", float, (n_nodes, n_dimensions)),
        section.get_array("intercepts", float, (n_nodes,)),
        section.get_array("inverse_temperatures", float, (n_levels,), MIN_POSITIVE),
    )


def _read_hierarchy(section: Section, cluster_counts: list[int]) -> Hierarchy:
    """Read the level kinds and the linkage, and check that the linkage is a tree."""
    level_kinds = section.get_tuple("level_kinds", str, length=len(cluster_counts))
    section.validate_key(
        set(level_kinds) <= set(LEVEL_KINDS), "level_kinds", f"among {', '.join(LEVEL_KINDS)}"
    )
    n_merges = cluster_counts[-1] - 1
    linkage = section.get_array("linkage", float, (n_merges, 4), 0, 2 * n_merges + 1)
    children = linkage[:, :2]
    parents = cluster_counts[-1] + np.arange(n_merges)[:, None]
    # Every node but the root is a child exactly once, and has a smaller index than its parent.
    is_tree = (
        np.array_equal(np.sort(children, None), np.arange(2 * n_merges))
        and (children < parents).all()
    )
    section.validate_key(is_tree, "linkage", "a binary tree in SciPy's linkage format")
    return Hierarchy(
        cluster_counts,
        level_kinds,
        linkage,
        section.get_array("valleys", float, (n_merges,), 0, 1),
        section.get_array("has_gap", bool, (n_merges,)),
    )


def _read_normalizer(section: Section, max_axes: int) -> SphericalNormalizer:
    """Read a normaliser for at most `max_axes` leading axes. The bias coordinate may be 0."""
    normalizer = SphericalNormalizer(
        section.get_array("axis_scales", float, (None,), 0), section.get_float("lift", 0)
    )
    n_axes = len(normalizer.scales)
    section.validate_key(
        n_axes <= max_axes, "axis_scales", f"of length at most {max_axes}, got {n_axes}"
    )
    return normalizer
