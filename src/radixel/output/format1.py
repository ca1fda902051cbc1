"""Migration of a model document from format 1, which radixel 0.1 wrote, to format 2.

Format 1 nests records of the form `{"record": TYPE, "fields": ...}`. Both formats use the same
codes for kinds and transforms, the same row hash, and the same encoding of ranges and dictionaries.
"""

import numpy as np

from radixel.output.model_format.section import Document

# The `--keep` choices for the reader heuristics that radixel 0.1 did not have. They are disabled so
# that new data is read in the same way as the training data.
_DISABLED_GUESSES = (
    "layout",
    "codes",
    "text",
    "lists",
    "ranks",
    "failed",
    "haploid",
    "alleles",
    "sex-chromosomes",
)


def migrate_format_1(document: Document) -> Document:
    """Convert a format 1 document to format 2, without validating it."""
    artifact = document["content"]["fields"]
    model = artifact["model"]["fields"]
    options = artifact["options"]["fields"]
    schema = model["schema"]["fields"]
    fit_statistics = model["findings"]
    has_classifier = options["clusterer"] is not None
    return {
        "estimator": "DiscreteClustering" if has_classifier else "AdaptiveCompressor",
        "parameters": options,
        "reading": {key: artifact[key] for key in ("missing_values", "missing_words", "blank")},
        "columns": {
            "count": schema["n_columns"],
            "names": schema["variables"],
            "categories": [
                {"column": j, **record["fields"]} for j, record in schema["categories"]["pairs"]
            ],
            "alleles": schema.get("alleles"),
            "kept": list(_DISABLED_GUESSES),
            "codes": [],
            "assays": [],
            "collapse": None,
        },
        "batches": model["batches"],
        "cluster_names": [],
        "layout": None,
        "projection": _migrate_projection(model["compressor"]),
        "classifier": _migrate_classifier(model) if has_classifier else None,
        "findings": fit_statistics and _migrate_fit_statistics(fit_statistics["fields"]),
    }


def _migrate_fit_statistics(fields: Document) -> Document:
    """Convert the evidence from (n_clusters, spectral gap) pairs to a list of objects."""
    evidence = [
        {"n_clusters": k, "support": spectral_gap}
        for k, spectral_gap in fields["evidence"]["pairs"]
    ]
    return fields | {"evidence": evidence}


def _migrate_projection(record: Document) -> Document:
    """Convert a "compressor" record to a "projection" section."""
    fields = record["fields"]
    if record["record"] == "PositionalMap":
        return {"type": "positional", **fields}
    encoding = fields["recipe"]["fields"]
    training_sample = fields["memory"]["fields"]
    total_axis = fields["level"]
    return {
        "type": "adaptive",
        **{key: fields[key] for key in ("n_components", "kinds", "means", "weights", "loadings")},
        **fields["scales"]["fields"],
        "offsets": fields["offsets"],
        "used": fields["columns"],
        "pool": None,
        "transforms": encoding["treatments"],
        "feature_indptr": encoding["starts"],
        "levels": encoding["levels"],
        "depth": encoding["depth"],
        "unit_rows": fields["by_profile"],
        "total_axis": _build_total_axis(*total_axis.tolist()) if len(total_axis) else None,
        "sample_keys": training_sample["hashes"],
        "sample_coordinates": training_sample["coordinates"],
        "usual_answers": 0.0,
        "typicality": None,
        "shares": None,
    }


def _build_total_axis(center: float, scale: float) -> Document:
    return {"centre": center, "scale": scale}


def _migrate_classifier(model: Document) -> Document:
    """Build the "classifier" section from the fields of a format 1 model."""
    record = model["clusterer"]
    if record is None:  # The adaptive method stored its classifier inside the compressor.
        compressor = model["compressor"]["fields"]
        return _migrate_scorer(compressor["classifier"]) | {
            "inverse_temperature": compressor["sharpness"],
            "order": model["numbering"],
            "sample_scores": compressor["memory"]["fields"]["scores"],
        }
    fields = record["fields"]
    if record["record"] == "KMeans":
        return {"type": "centroids", **fields}
    return {
        "type": "mixture",
        "covariance_model": fields["model"],
        "components": fields["columns"],
        **fields,
    }


def _migrate_scorer(record: Document | None) -> Document:
    """Convert the scorer of an adaptive model to the keys of type "profiles" or "prototypes"."""
    if record is None:  # A model with one cluster had no scorer. A single prototype is equivalent.
        return {
            "type": "prototypes",
            "axis_scales": np.ones(1),
            "lift": 0.0,
            "centres": np.zeros((1, 1)),
            "centre_clusters": np.zeros(1, np.int64),
        }
    fields = record["fields"]
    if record["record"] == "Profiles":
        return {
            "type": "profiles",
            "slopes": fields["slopes"].astype(np.float32, casting="same_kind"),
            "baselines": fields["idle"],
            "intercepts": fields["intercepts"],
            "batch_effects": fields["drifts"],
        }
    return {
        "type": "prototypes",
        "axis_scales": fields["view"]["fields"]["scales"],
        "lift": fields["view"]["fields"]["lift"],
        "centres": fields["centres"],
        "centre_clusters": fields["owners"],
    }
