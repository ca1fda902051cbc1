"""Backward compatibility of model files, against the predictions of `stored/record.py`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from radixel import InputError, load, read
from radixel.model.calibrated import CalibratedClassifier
from radixel.output.model_file import FORMAT_VERSION, read_document, read_model
from radixel.output.model_format.classifiers import serialize_classifier
from radixel.output.model_format.projections import serialize_projection

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
CASE_DIRECTORIES = sorted(path.parent for path in STORED_DIRECTORY.glob("format*/*/model.radixel"))


def find_input_file(case):
    return next(path for path in case.glob("rows.*") if path.suffix in (".csv", ".bed", ".vcf"))


def format_case_id(case):
    return f"{case.parent.name}-{case.name}"


def assert_matches_recorded_levels(model, table, kwargs, expected):
    """Compare the outputs of every level with `expected`, the arrays of a `levels.npz`."""
    for attribute in ("levels_", "level_kinds_", "linkage_", "gaps_"):
        assert_array_equal(getattr(model, attribute), expected[attribute])
    assert_allclose(model.typicality(table, **kwargs), expected["typicality"], atol=1e-4)
    assert (model.model_.layout is not None) == ("layout" in expected)
    if "layout" in expected:
        assert_allclose(model.layout(table, **kwargs), expected["layout"], atol=1e-3)
    for method, tolerance in {"predict": 0, "predict_proba": 1e-30, "proportions": 1e-3}.items():
        assert hasattr(model, method) == (method in expected)
        if method in expected:
            levels = [getattr(model.cut(k), method)(table, **kwargs) for k in model.levels_]
            assert_allclose(np.column_stack(levels), expected[method], rtol=1e-3, atol=tolerance)


def assert_matches_recorded_output(model, case):
    """Compare the outputs with `expected.csv` and any `levels.npz` in the directory `case`."""
    table = read(find_input_file(case), missing=["refused", 99])
    expected = pd.read_csv(case / "expected.csv")
    kwargs = {"batch": pd.read_csv(case / "batch.csv").run} if case.name == "batches" else {}
    coordinates = model.transform(table, **kwargs)
    assert_allclose(coordinates, expected.filter(like="z"), rtol=1e-6, atol=1e-5)
    assert hasattr(model, "predict") == ("cluster" in expected)
    assert hasattr(model, "predict_proba") == ("p0" in expected)
    if "cluster" in expected:
        assert_array_equal(model.predict(table, **kwargs), expected.cluster)
    if "p0" in expected:
        # The tolerance is relative, so that very small probabilities are checked too.
        probabilities = model.predict_proba(table, **kwargs)
        assert_allclose(probabilities, expected.filter(like="p"), rtol=1e-3, atol=1e-30)
    if (case / "levels.npz").exists():
        with np.load(case / "levels.npz") as expected_levels:
            assert_matches_recorded_levels(model, table, kwargs, expected_levels)


def test_stored_models_cover_every_format_version():
    versions = {read_document(case / "model.radixel")["version"] for case in CASE_DIRECTORIES}
    assert versions == set(range(1, FORMAT_VERSION + 1))


def test_stored_models_cover_every_projection_and_classifier_type():
    # Every loaded model can be saved again, so the serialisers' dispatch tables list every type
    # that the loader can produce. `object` is the fallback of singledispatch.
    expected_projection_types = serialize_projection.registry.keys() - {object}
    expected_classifier_types = serialize_classifier.registry.keys() - {object}

    models = [read_model(case / "model.radixel").model for case in CASE_DIRECTORIES]
    classifiers = [model.classifier for model in models if model.classifier is not None]
    scorers = [
        classifier.scorer
        for classifier in classifiers
        if isinstance(classifier, CalibratedClassifier)
    ]
    assert {type(model.projection) for model in models} == expected_projection_types
    assert set(map(type, classifiers + scorers)) == expected_classifier_types


def test_format_1_model_loads_with_a_single_level():
    case = STORED_DIRECTORY / "format1" / "scaled-counts"
    model = load(case / "model.radixel")
    assert (model.levels_, model.level_kinds_) == ([3], ["untested"])
    assert_matches_recorded_output(model.cut(3), case)


def test_format_1_model_has_no_optional_outputs():
    case = STORED_DIRECTORY / "format1" / "scaled-counts"
    model = load(case / "model.radixel")
    for method in (model.typicality, model.proportions, model.layout):
        with pytest.raises(InputError, match=r"radixel 0\.1"):
            method(read(case / "rows.csv"))


@pytest.mark.parametrize("case", CASE_DIRECTORIES, ids=format_case_id)
def test_loaded_model_matches_recorded_output_before_and_after_resaving(case, tmp_path):
    model = load(case / "model.radixel")
    assert_matches_recorded_output(model, case)
    model.save(tmp_path / "resaved")
    assert_matches_recorded_output(load(tmp_path / "resaved"), case)


@pytest.mark.parametrize(
    "case",
    [case for case in CASE_DIRECTORIES if (case / "predicted.csv").exists()],
    ids=format_case_id,
)
def test_predict_command_matches_recorded_output(case, run_cli):
    options = ["--batch", case / "batch.csv"] if case.name == "batches" else []
    run_cli("predict", case / "model.radixel", find_input_file(case), "-o", "actual.csv", *options)
    expected = pd.read_csv(case / "predicted.csv")
    pd.testing.assert_frame_equal(pd.read_csv("actual.csv")[list(expected)], expected, atol=1e-5)
    assert len(np.unique(expected.cluster)) == load(case / "model.radixel").n_clusters_
