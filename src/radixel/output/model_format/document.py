"""The top level of a model document: the estimator, the column schema and the reader options."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from radixel._base.deferred import Deferred
from radixel._base.options import KEEP_CHOICES
from radixel.model.interface import Classifier, Projection
from radixel.model.model import FitStatistics, Model
from radixel.output.model_format.auxiliary_models import read_layout, serialize_layout
from radixel.output.model_format.classifiers import (
    read_calibrated_classifier,
    read_centroids,
    read_levels,
    read_mixture,
    read_tree,
    serialize_classifier,
)
from radixel.output.model_format.projections import (
    read_adaptive_projection,
    read_positional_projection,
    serialize_projection,
)
from radixel.output.model_format.section import Document, Section
from radixel.pipeline.options import METHODS
from radixel.table.conversion import MAX_TABLE_COLUMNS
from radixel.table.rules import Assay, CollapseRule, MissingCodeRule, Rules
from radixel.table.schema import Schema
from radixel.table.table import Categories
from radixel.table.taxonomy import RANKS

_PARAMETER_NAMES_BY_ESTIMATOR = {
    "DiscreteClustering": ("n_clusters", "method", "kind", "n_components", "clusterer"),
    "AdaptiveCompressor": ("n_components", "kind"),
    "PositionalCompressor": ("n_components", "blocks", "order_by_variance", "base"),
}


class ModelArtifact(NamedTuple):
    """The content of a model file: a fitted model, its estimator and its reader options."""

    model: Model
    estimator_name: str
    parameters: Mapping[str, Any]
    missing_values: Sequence[int] = ()
    missing_tokens: Sequence[str] = ()  # from the --missing option
    blank_policy: str | None = None  # from the --blank option


def serialize_artifact(artifact: ModelArtifact) -> Document:
    """Convert `artifact` to a document of JSON values and NumPy arrays."""
    model = artifact.model
    schema = model.schema
    fit_statistics = model.fit_statistics
    collapse_rule = schema.rules.collapse
    return {
        "estimator": artifact.estimator_name,
        "parameters": {
            name: _serialize_parameter(artifact.parameters[name])
            for name in _PARAMETER_NAMES_BY_ESTIMATOR[artifact.estimator_name]
        },
        "reading": {
            "missing_values": list(artifact.missing_values),
            "missing_words": list(artifact.missing_tokens),
            "blank": artifact.blank_policy,
        },
        "columns": {
            "count": schema.n_columns,
            "names": None if schema.variables is None else list(map(str, schema.variables)),
            "categories": [
                {"column": int(j), "levels": list(categories.levels), "ordered": categories.ordered}
                for j, categories in schema.categories.items()
            ],
            "alleles": None if schema.alleles is None else list(schema.alleles),
            "kept": list(schema.rules.disabled_guesses),
            "codes": [
                {"names": list(rule.variables), "values": list(rule.codes)}
                for rule in schema.rules.codes
            ],
            "collapse": collapse_rule
            and {
                "rank": collapse_rule.rank,
                "features": [*collapse_rule.features],
                "taxa": [*collapse_rule.taxa],
                "unwanted": [*collapse_rule.excluded_names],
            },
            "assays": [
                {"names": list(assay.variables), "total": assay.total}
                for assay in schema.rules.assays
            ],
        },
        "batches": list(model.batch_names),
        "cluster_names": list(model.cluster_names),
        "layout": serialize_layout(model.layout)
        if model.layout and len(model.layout.positions)
        else None,
        "projection": serialize_projection(model.projection),
        "classifier": model.classifier and serialize_classifier(model.classifier),
        "findings": fit_statistics
        and {
            "n_sample": fit_statistics.n_sample,
            "n_signal": fit_statistics.n_signal_axes,
            "by_level": fit_statistics.uses_total_axis,
            "evidence": [
                {"n_clusters": k, "support": support}
                for k, support in fit_statistics.evidence.items()
            ],
            "level_stability": fit_statistics.level_stability
            and np.array(fit_statistics.level_stability.value),
        },
    }


def deserialize_artifact(document: Document) -> ModelArtifact:
    """Build an artifact from a document in the current format.

    Raise a ValueError that names the first key with an invalid type, shape or value.
    """
    root = Section(document)
    estimator_name = root.get_choice("estimator", _PARAMETER_NAMES_BY_ESTIMATOR)
    schema = _read_schema(root.get_section("columns"))
    batch_names = root.get_tuple("batches", str)
    root.validate_key(len(set(batch_names)) == len(batch_names), "batches", "unique")
    projection, classifier = _read_projection_and_classifier(
        root, estimator_name, schema.n_columns, len(batch_names)
    )
    fit_statistics = None
    if root.has_value("findings"):
        n_levels = len(classifier.hierarchy.cluster_counts) if classifier else 0
        fit_statistics = _read_fit_statistics(root.get_section("findings"), n_levels)
    parameters = root.get_section("parameters")
    reader_options = root.get_section("reading")
    layout = (
        read_layout(root.get_section("layout"), projection.sample_layout_coordinates.shape[1])
        if root.has_value("layout")
        else None
    )
    cluster_names = root.get_tuple("cluster_names", str)
    root.validate_key(
        len(cluster_names) in (0, classifier and classifier.n_clusters),
        "cluster_names",
        f"empty or of length n_clusters, got length {len(cluster_names)}",
    )
    return ModelArtifact(
        Model(schema, projection, classifier, batch_names, fit_statistics, cluster_names, layout),
        estimator_name,
        {
            name: _deserialize_parameter(parameters.content[name])
            if parameters.has_value(name)
            else None
            for name in _PARAMETER_NAMES_BY_ESTIMATOR[estimator_name]
        },
        reader_options.get_tuple("missing_values", int),
        reader_options.get_tuple("missing_words", str),
        reader_options.get_choice("blank", ("zero", "missing"))
        if reader_options.has_value("blank")
        else None,
    )


def _serialize_parameter(parameter: Any) -> Any:
    """Convert an estimator parameter to JSON types.

    A mapping becomes a list of pairs, because the keys of a JSON object can only be strings.
    """
    if isinstance(parameter, Mapping):
        pairs = [
            [_serialize_parameter(key), _serialize_parameter(value)]
            for key, value in parameter.items()
        ]
        return {"pairs": pairs}
    if isinstance(parameter, range):
        return {"range": [parameter.start, parameter.stop, parameter.step]}
    if isinstance(parameter, Collection) and not isinstance(parameter, str):
        return [
            element if type(element) is str else _serialize_parameter(element)
            for element in parameter
        ]
    return parameter.item() if isinstance(parameter, np.generic) else parameter


def _deserialize_parameter(serialized: Any) -> Any:
    """Invert `_serialize_parameter`. Collections other than ranges and mappings become lists."""
    if isinstance(serialized, list):
        return [
            element if type(element) is str else _deserialize_parameter(element)
            for element in serialized
        ]
    if isinstance(serialized, dict):
        return range(*serialized["range"]) if "range" in serialized else dict(serialized["pairs"])
    return serialized


def _read_schema(section: Section) -> Schema:
    """Read the "columns" section."""
    n_columns = section.get_int("count", 1, MAX_TABLE_COLUMNS)
    categories = {}
    for column in section.get_sections("categories"):
        category_labels = column.get_tuple("levels", str)
        j = column.get_int("column", 0, n_columns - 1)
        column.validate_key(j not in categories, "column", f"unique, got {j} twice")
        categories[j] = Categories(category_labels, column.get_value("ordered", bool))
    variable_names = (
        section.get_tuple("names", str, length=n_columns) if section.has_value("names") else None
    )
    alleles = (
        section.get_tuple("alleles", str, type(None), length=n_columns)
        if section.has_value("alleles")
        else None
    )
    rules = Rules(
        section.get_tuple("kept", str),
        tuple(
            MissingCodeRule(rule.get_tuple("names", str), rule.get_tuple("values", int))
            for rule in section.get_sections("codes")
        ),
        tuple(
            Assay(assay.get_tuple("names", str), assay.get_float("total", 1))
            for assay in section.get_sections("assays")
        ),
        _read_collapse_rule(section.get_section("collapse"))
        if section.has_value("collapse")
        else None,
    )
    section.validate_key(
        set(rules.disabled_guesses) <= set(KEEP_CHOICES),
        "kept",
        f"a subset of {', '.join(KEEP_CHOICES)}",
    )
    section.validate_key(
        bool(variable_names) or not (rules.codes or rules.assays),
        "names",
        "non-null if there are codes or assays",
    )
    return Schema(n_columns, variable_names, categories, alleles, rules)


def _read_collapse_rule(section: Section) -> CollapseRule:
    features = section.get_tuple("features", str)
    return CollapseRule(
        section.get_choice("rank", RANKS),
        features,
        section.get_tuple("taxa", str, length=len(features)),
        section.get_tuple("unwanted", str),
    )


def _read_fit_statistics(section: Section, n_levels: int) -> FitStatistics:
    """Read the "findings" section."""
    evidence = {
        level.get_int("n_clusters", 1): level.get_float("support")
        for level in section.get_sections("evidence")
    }
    level_stability = None
    if section.has_value("level_stability"):
        expected_aris = section.get_array("level_stability", float, (n_levels,), 0, 1)
        level_stability = Deferred.from_value(expected_aris.tolist())
    return FitStatistics(
        section.get_int("n_sample", 1),
        section.get_int("n_signal", 0),
        section.get_value("by_level", bool),
        evidence,
        level_stability,
    )


def _read_projection_and_classifier(
    root: Section, estimator_name: str, n_columns: int, n_batches: int
) -> tuple[Projection, Classifier | None]:
    """Read both sections, and check that their types suit each other and the estimator."""
    section = root.get_section("projection")
    # The name of a compressor contains its projection type. DiscreteClustering allows any type.
    projection_types = [name for name in METHODS if name in estimator_name.lower()] or METHODS
    projection: Projection
    adaptive_projection = None
    if section.get_choice("type", projection_types) == "adaptive":
        projection = adaptive_projection = read_adaptive_projection(section, n_columns, n_batches)
    else:
        root.validate_key(n_batches == 0, "batches", "empty for a positional projection")
        projection = read_positional_projection(section, n_columns)
    if estimator_name != "DiscreteClustering":
        root.validate_key(not root.has_value("classifier"), "classifier", "null for a compressor")
        return projection, None
    section = root.get_section("classifier")
    adaptive_types = ("levels", "tree", "profiles", "prototypes") if adaptive_projection else ()
    classifier_type = section.get_choice("type", ("centroids", "mixture", *adaptive_types))
    if adaptive_projection and classifier_type in adaptive_types:
        readers = {"levels": read_levels, "tree": read_tree}
        read_classifier = readers.get(classifier_type, read_calibrated_classifier)
        return projection, read_classifier(section, adaptive_projection)
    if classifier_type == "mixture":
        return projection, read_mixture(section, projection.n_components)
    return projection, read_centroids(section, projection.n_components)
