"""Saving and loading of model files, and rejection of invalid files."""

import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal

from radixel import (
    AdaptiveCompressor,
    DiscreteClustering,
    InputError,
    PositionalCompressor,
    datasets,
    load,
)
from radixel.output.model_file import (
    FORMAT_VERSION,
    _compute_checksum,
    read_document,
    read_model,
    write_document,
)

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
MODEL_PATHS = sorted(STORED_DIRECTORY.glob("format*/*/model.radixel"))
LABELS = samples.make_labels(120)
SURVEY = (
    pd.DataFrame(np.array(list("abcd"))[samples.make_survey_responses(LABELS)])
    .add_prefix("q")
    .assign(n=LABELS)
)


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (DiscreteClustering(range(2, 6), kind={"n": "ordinal"}, missing_values=[-9]), SURVEY),
        (DiscreteClustering(), datasets.independent_counts(120)[0]),
        (DiscreteClustering(3, method="positional"), SURVEY),
        (DiscreteClustering(3, clusterer="kmeans"), samples.make_counts(LABELS)),
        (AdaptiveCompressor(4), samples.make_genotypes(LABELS)),
    ],
)
def test_save_and_load_preserve_parameters_and_predictions(model, X, tmp_path):
    model.fit(X[::2]).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    for method in ("transform", "predict", "predict_proba"):
        if hasattr(model, method):
            assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))


@pytest.mark.parametrize("classifier_name", ["profiles", "prototypes", "mixture", "kmeans"])
def test_format_1_model_matches_recorded_output(classifier_name):
    expected = pd.read_csv(STORED_DIRECTORY / f"v1-{classifier_name}.csv")
    model = load(STORED_DIRECTORY / f"v1-{classifier_name}.radixel")
    X = pd.read_csv(STORED_DIRECTORY / "rows.csv")[model.feature_names_in_]
    assert_array_equal(model.predict(X), expected.pop("cluster"))
    assert_allclose(model.transform(X), expected, atol=1e-4)


def test_load_detects_truncation_and_bit_flips(tmp_path):
    original_path = STORED_DIRECTORY / "v1-kmeans.radixel"
    content = original_path.read_bytes()
    expected_centers = load(original_path).model_.classifier.centers
    path = tmp_path / "model"
    for offset in range(0, len(content), 23):
        path.write_bytes(content[:offset])
        with pytest.raises(InputError, match="truncated"):
            load(path)
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        try:
            centers = load(path).model_.classifier.centers
        except InputError:
            continue
        # The file loaded, so the flipped bit must be in a header field that zipfile ignores.
        assert_array_equal(centers, expected_centers)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": FORMAT_VERSION + 1}, f"version {FORMAT_VERSION + 1}.*Upgrade"),
        ({"x": 1}, "checksum"),
    ],
)
def test_load_rejects_newer_version_and_edited_document(changes, message, tmp_path):
    with (
        zipfile.ZipFile(STORED_DIRECTORY / "v1-kmeans.radixel") as original,
        zipfile.ZipFile(tmp_path / "model", "w") as edited,
    ):
        for name in original.namelist():
            content = original.read(name)
            if name == "model.json":
                content = json.dumps(json.loads(content) | changes)
            edited.writestr(name, content)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    "parameters",
    [{}, {"blocks": [["q1", *range(2, 21)], [0]], "base": 2**70, "order_by_variance": False}],
)
def test_save_and_load_preserve_positional_compressor(parameters, tmp_path):
    model = PositionalCompressor(**parameters).fit(SURVEY[::2])
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert type(loaded) is PositionalCompressor
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.transform(SURVEY), model.transform(SURVEY))


def test_save_preserves_reader_options_until_refit(run_cli):
    case = STORED_DIRECTORY / "format1" / "survey"
    load(case / "model.radixel").save("copy")
    artifact = read_model(Path("copy"))
    assert artifact.missing_values == (99,)
    assert artifact.missing_tokens == ("refused", "99")
    assert artifact.blank_policy is None
    run_cli("predict", "copy", case / "rows.csv", "-o", "actual.csv")
    assert_array_equal(
        pd.read_csv("actual.csv").cluster, pd.read_csv(case / "predicted.csv").cluster
    )
    load("copy").set_params(kind="auto").fit(SURVEY).save("refitted")
    assert read_model(Path("refitted")).missing_tokens == ()


def flatten_document(document, prefix=()):
    """Yield (key path, value) for every value of a nested dict that is not itself a dict."""
    for key, value in document.items():
        if isinstance(value, dict):
            yield from flatten_document(value, (*prefix, key))
        else:
            yield (*prefix, key), value


def generate_invalid_values(value):
    """Yield replacements for `value` that have an invalid type, shape or range."""
    if not isinstance(value, np.ndarray):
        if isinstance(value, str):
            yield [[]]
        yield "?"
        if type(value) in (int, float):
            yield from (-1, np.nan, np.inf)
        return
    yield value[None]
    yield value.astype(complex)
    if not value.size:
        return
    for axis, length in enumerate(value.shape):
        yield np.delete(value, 0, axis) if length > 1 else np.repeat(value, 2, axis)
    for invalid_element in {"f": (np.nan, np.inf, -np.inf), "i": (-1,)}.get(value.dtype.kind, ()):
        invalid_array = value.copy()
        invalid_array.flat[-1] = invalid_element
        yield invalid_array


def replace_value(document, key_path, value):
    """Return a copy of the nested dict `document` that has `value` at `key_path`."""
    if not key_path:
        return value
    return document | {key_path[0]: replace_value(document[key_path[0]], key_path[1:], value)}


def save_document(document, path):
    """Write `document` to `path` with a valid checksum."""
    with path.open("wb") as stream:
        write_document(document, stream)


def convert_to_current_format(source_path, output_path):
    """Load a model file, save it to `output_path`, and return the saved document."""
    load(source_path).save(output_path)
    return read_document(output_path)


@pytest.mark.parametrize("source_path", MODEL_PATHS, ids=lambda path: "-".join(path.parts[-3:-1]))
def test_load_rejects_invalid_type_shape_or_range_despite_valid_checksum(source_path, tmp_path):
    document = convert_to_current_format(source_path, tmp_path / "model")
    path = tmp_path / "invalid"
    for key_path, value in flatten_document(document):
        if key_path[0] == "parameters":  # Prediction does not depend on the parameters.
            continue
        for invalid_value in generate_invalid_values(value):
            if (
                key_path[-1] == "centres"
                and np.shape(invalid_value) == (len(value) - 1, value.shape[1])
                and "lift" not in document["classifier"]
            ):
                continue  # A k-means model is still valid with one centre removed.
            save_document(replace_value(document, key_path, invalid_value), path)
            with pytest.raises(InputError, match="corrupt"):
                load(path)


@pytest.mark.parametrize(
    ("case", "key", "modify_value"),
    [
        ("survey", "projection.levels", np.flip),
        ("survey", "projection.feature_indptr", lambda indptr: indptr + 1),
        ("survey", "projection.transforms", np.zeros_like),
        ("survey", "projection.kinds", np.zeros_like),
        ("survey", "projection.depth", lambda depth: 5.0),
        ("survey", "projection.sample_keys", np.flip),
        ("survey", "projection.weights", np.negative),
        ("survey", "projection.loadings", lambda loadings: 1e30 * loadings),
        ("survey", "classifier.order", np.zeros_like),
        ("survey", "classifier.inverse_temperature", lambda inverse_temperature: 0.0),
        ("survey", "columns.names", lambda names: names[1:]),
        ("survey", "columns.categories", lambda categories: [categories[0] | {"column": 99}]),
        ("batches", "batches", lambda names: names[1:]),
        ("thinned-columns", "projection.used", np.ones_like),
        ("several-prototypes", "classifier.centre_clusters", np.flip),
        ("groups-by-level", "projection.total_axis.scale", lambda scale: 0.0),
        ("adaptive-mixture", "classifier.whiteners", np.zeros_like),
        ("adaptive-mixture", "classifier.proportions", lambda proportions: proportions / 2),
        ("adaptive-mixture", "classifier.components", lambda columns: columns + 1),
        ("positional-kmeans", "projection.blocks", np.zeros_like),
        ("positional-kmeans", "classifier.type", lambda name: "profiles"),
        ("compressor", "estimator", lambda name: "PositionalCompressor"),
    ],
)
def test_load_rejects_inconsistent_values(case, key, modify_value, tmp_path):
    path = tmp_path / "model"
    document = convert_to_current_format(
        STORED_DIRECTORY / "format1" / case / "model.radixel", path
    )
    key_path = tuple(key.split("."))
    value = dict(flatten_document(document))[key_path]
    save_document(replace_value(document, key_path, modify_value(value)), path)
    # For these keys, the inconsistency is detected at another key.
    reported_key = {
        "projection.transforms": "projection.feature_indptr",
        "columns.categories": "columns.categories.column",
        "batches": "projection.offsets",
        "projection.used": "projection.transforms",
        "estimator": "projection.type",
    }.get(key, key)
    with pytest.raises(InputError, match=re.escape(f"({reported_key} must be")):
        load(path)


@pytest.mark.parametrize(
    ("key", "modify_value"),
    [
        ("level_labels", np.flipud),
        ("level_labels", lambda labels: np.vstack([labels[:2], labels[2:-1, ::-1], labels[-1]])),
        ("level_kinds", lambda kinds: ["certain"] * len(kinds)),
        ("linkage", np.flipud),
        ("sample_leaves", lambda leaves: leaves + 1),
        ("anchor", lambda level: 12),
    ],
)
def test_load_rejects_inconsistent_tree(key, modify_value, tmp_path):
    document = read_document(STORED_DIRECTORY / "format2" / "scaled-counts" / "model.radixel")
    invalid_value = modify_value(document["classifier"][key])
    save_document(replace_value(document, ("classifier", key), invalid_value), tmp_path / "model")
    with pytest.raises(InputError, match=rf"classifier\.{key} must be"):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    ("key", "modify_value"),
    [
        ("classifier.cluster_counts", np.flip),
        ("classifier.cluster_counts", lambda counts: counts - counts[0]),
        ("classifier.cluster_counts", lambda counts: counts + 2**15),
        ("classifier.sample_labels", lambda labels: labels + 1),
        ("classifier.sample_labels", np.fliplr),
        ("classifier.level", lambda level: 99),
        ("classifier.level_kinds", lambda kinds: kinds[1:]),
        ("classifier.linkage", np.flipud),
        ("classifier.inverse_temperatures", np.zeros_like),
        ("findings.level_stability", lambda stabilities: stabilities + 2),
    ],
)
def test_load_rejects_inconsistent_levels(key, modify_value, tmp_path):
    document = read_document(STORED_DIRECTORY / "format3" / "survey" / "model.radixel")
    key_path = tuple(key.split("."))
    invalid_value = modify_value(dict(flatten_document(document))[key_path])
    save_document(replace_value(document, key_path, invalid_value), tmp_path / "model")
    with pytest.raises(InputError, match=re.escape(f"({key} must be")):
        load(tmp_path / "model")


def test_save_and_load_preserve_every_level(tmp_path):
    values = samples.make_counts(LABELS)
    model = DiscreteClustering().fit(values[::2])
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.levels_ == model.levels_
    for k in model.levels_:
        assert_array_equal(loaded.cut(k).predict_proba(values), model.cut(k).predict_proba(values))
    expected_stabilities = model.model_.fit_statistics.level_stability.value
    assert loaded.model_.fit_statistics.level_stability.value == expected_stabilities


def test_load_validates_array_shapes_in_format_1(tmp_path):
    with zipfile.ZipFile(STORED_DIRECTORY / "v1-profiles.radixel") as archive:
        members = {name: archive.read(name) for name in archive.namelist() if name != "sha256"}
    for array_name in members.keys() - {"model.json"}:
        buffer = io.BytesIO()
        np.save(buffer, np.load(io.BytesIO(members[array_name]))[None])
        invalid_members = members | {array_name: buffer.getvalue()}
        invalid_members["sha256"] = _compute_checksum(invalid_members)
        with zipfile.ZipFile(tmp_path / "model", "w") as archive:
            for name, content in invalid_members.items():
                archive.writestr(name, content)
        with pytest.raises(InputError, match="corrupt"):
            load(tmp_path / "model")


def test_manual_documents_every_model_file_key(tmp_path):
    documents = [convert_to_current_format(path, tmp_path / "model") for path in MODEL_PATHS]
    keys = {
        key
        for document in documents
        for key_path, _ in flatten_document(document)
        if key_path[0] != "parameters"
        for key in key_path
    }
    manual = (STORED_DIRECTORY.parents[1] / "docs" / "model-files.md").read_text()
    assert keys <= set(re.findall(r"`(\w+)`", manual))
