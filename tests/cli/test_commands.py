import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import adjusted_rand_score

import radixel
from radixel import datasets
from radixel.cli import results

LABELS = samples.make_labels(90)
IDS = [f"s{i}" for i in range(90)]


def write_table(values, path="counts.csv"):
    """Write `values` (n_rows, n_columns) as CSV with ids and column names; return the frame."""
    ids = pd.Index([f"s{i}" for i in range(len(values))], name="id")
    frame = pd.DataFrame(values, ids).add_prefix("v")
    frame.to_csv(path)
    return frame


def read_summary():
    return json.loads(Path("out/summary.json").read_text())


def test_cluster_output_matches_the_estimator(run_cli):
    frame = write_table(samples.make_counts(LABELS))
    sites = pd.DataFrame({"id": IDS, "site": LABELS})[:0:-1]  # reversed, and without s0
    sites.to_csv("labels.tsv", sep="\t", index=False, lineterminator="\r")
    stdout = run_cli("cluster", "counts.csv", "-o", "out", "--labels", "labels.tsv:site", "--qiime")
    for expected in ("90 observations", "80 variables", "counts", "ARI against site: 1.000"):
        assert expected in stdout
    assert re.search(r"labels\.tsv\D+1\D.*'s0'", stdout)
    assert "Warning" not in stdout
    rows = pd.read_csv("out/clusters.csv")
    model = radixel.DiscreteClustering().fit(frame)
    assert list(rows) == ["id", "cluster", "probability", "z1", "z2", "typicality"]
    assert list(rows.id) == IDS
    assert_array_equal(rows.cluster, model.labels_)
    assert_allclose(rows[["z1", "z2"]], model.embedding_)
    assert_array_equal(radixel.load("out/model.radixel").predict(frame), model.labels_)
    qiime_lines = Path("out/qiime2-metadata.tsv").read_text().splitlines()
    assert qiime_lines[1].startswith("#q2:types\tcategorical")
    assert min(cluster["stability"] for cluster in read_summary()["clusters"]) > 0.9
    top_marker = pd.read_csv("out/markers.csv").iloc[0]
    fractions = frame[top_marker.variable] / frame.sum(axis=1)
    assert_allclose(
        [top_marker.in_cluster, top_marker.overall],
        [fractions[rows.cluster.values == 0].mean(), fractions.mean()],
        rtol=1e-4,
    )


def test_cluster_writes_every_level_and_predict_selects_one(run_cli):
    write_table(np.r_[samples.make_counts(LABELS), np.zeros((1, 80), int)])
    assert re.search(r"2, 3: separate \D*valleys", run_cli("cluster", "counts.csv", "-o", "out"))
    rows = pd.read_csv("out/levels.csv", index_col="id")
    levels = read_summary()["levels"]
    assert list(rows) == [f"k{level['n_clusters']}" for level in levels]
    assert set(rows.iloc[-1]) == {-1}
    assert_array_equal(rows.k3, pd.read_csv("out/clusters.csv").cluster)
    for level, labels in zip(levels, rows.to_numpy()[:-1].T, strict=True):
        assert level["sizes"] == np.bincount(labels).tolist()
    assert_array_equal(np.take(levels[1]["parents"], rows.k3[:-1]), rows.k2[:-1])
    assert [split["gap"] for split in read_summary()["splits"][:3]] == [True, True, False]
    predict_args = "predict", "out/model.radixel", "counts.csv", "-o", "predicted.csv", "-k"
    run_cli(*predict_args, levels[-1]["n_clusters"])
    assert_array_equal(pd.read_csv("predicted.csv").cluster, rows.iloc[:, -1])
    stderr = run_cli(*predict_args, 80, status=2)
    assert "80" in stderr
    assert "2, 3" in stderr


def test_cluster_reports_a_continuum_and_marks_its_levels_as_slices(run_cli):
    rng = np.random.default_rng(0)
    logits = np.outer(rng.normal(size=400), rng.normal(size=60))
    write_table(rng.binomial(2, 1 / (1 + np.exp(-logits))))
    stdout = run_cli("cluster", "counts.csv", "-o", "out")
    assert "vary smoothly" in stdout
    assert "slices (no evidence that the additional clusters" in stdout
    assert "overlap" not in stdout


@pytest.mark.parametrize(
    "options", [[], ["--method", "positional", "-k", "2:4"], ["-k", "3", "--clusterer", "kmeans"]]
)
def test_predict_matches_columns_by_name(run_cli, options):
    frame = write_table(samples.make_counts(LABELS))
    run_cli("cluster", "counts.csv", "-o", "out", *options)
    frame.iloc[:, ::-1].assign(extra=1).to_csv("new.csv")
    run_cli("predict", "out/model.radixel", "new.csv", "-o", "new-clusters.csv")
    pd.testing.assert_frame_equal(pd.read_csv("new-clusters.csv"), pd.read_csv("out/clusters.csv"))
    frame.drop(columns="v7").to_csv("new.csv")
    assert "'v7'" in run_cli("predict", "out/model.radixel", "new.csv", "-o", "x.csv", status=2)
    run_cli("predict", "out/model.radixel", "new.csv", "-o", "x.csv", "--blank", "zero")


def test_compress_positional_matches_reference(run_cli):
    frame = write_table(samples.make_counts(LABELS))
    run_cli("compress", "counts.csv", "-o", "z.csv", "-q", "3", "--method", "positional")
    expected = samples.compute_positional_reference(frame.values, 3)
    assert_allclose(pd.read_csv("z.csv", index_col="id"), expected, rtol=1e-12)


def test_cluster_excludes_uninformative_rows_with_a_reason(run_cli):
    values = samples.make_counts(LABELS).astype(float)
    values[0] = 0
    values[1] = np.nan
    values[2] = np.eye(80)[0]
    values[3, :50] = np.nan
    write_table(values)
    report = json.loads(run_cli("inspect", "counts.csv", "--json"))
    assert report["n_observations"] == 90
    assert report["n_missing"] == 130
    assert report["total"] == np.nansum(values)
    run_cli("cluster", "counts.csv", "-o", "out", "--min-total", "5", "--max-missing", "0.5")
    rows = pd.read_csv("out/clusters.csv")
    assert list(rows.cluster[:5] == -1) == [True] * 4 + [False]
    expected_reasons = "no counts", "no answers", "--min-total", "--max-missing"
    for reason, expected in zip(rows.reason, expected_reasons, strict=False):
        assert expected in reason


def test_cluster_describes_a_survey_by_category_names_and_metadata_columns(run_cli):
    categories = np.array(["yes", "no", "maybe", "None"])
    frame = write_table(categories[samples.make_survey_responses(LABELS)])
    ages = 20 + 20 * LABELS + np.arange(90) % 15
    frame.assign(age=ages, town=np.array(list("xyz"))[LABELS]).to_csv("survey.csv")
    run_cli("cluster", "survey.csv", "-o", "out", "--use", "v*")
    top_marker = pd.read_csv("out/markers.csv", keep_default_na=False).iloc[0]
    fraction = (frame[top_marker.variable][LABELS == 0] == top_marker.level).mean()
    assert top_marker.description.startswith(f'{fraction:.0%} answer "{top_marker.level}", against')
    town, age = read_summary()["cross_tables"]  # the strongest association comes first
    assert len(age["levels"]) == 4
    assert town["levels"] == ["x", "y", "z"]
    assert town["ari"] == 1


def test_cluster_warns_about_unreliable_clusters(run_cli):
    write_table(datasets.independent_counts(p=100)[0])
    assert "follow the rows' totals" in run_cli("cluster", "counts.csv")
    write_table(samples.make_genotypes(np.zeros(150, int)))
    stdout = run_cli("cluster", "counts.csv", "-k", "3")
    for expected in ("stands out from noise", "Weakly separated", "Unstable"):
        assert expected in stdout
    values = samples.make_genotypes(LABELS).astype(float)
    values[LABELS == 0, :60] = np.nan
    write_table(values)
    assert "fraction of missing values" in run_cli("cluster", "counts.csv")


def test_batch_correction_is_saved_in_the_model(run_cli):
    values, labels, batch = datasets.batched(300, 400)
    pd.DataFrame({"run": batch, "group": labels}, write_table(values).index).to_csv("metadata.csv")
    batch_args = "--batch", "metadata.csv:run"
    run_cli("cluster", "counts.csv", "-o", "out", *batch_args)
    run_cli("predict", "out/model.radixel", "counts.csv", "-o", "predicted.csv", *batch_args)
    assert adjusted_rand_score(labels, pd.read_csv("predicted.csv").cluster) > 0.95
    assert "FILE:COLUMN" in run_cli("cluster", "counts.csv", "--batch", "metadata.csv", status=2)


def test_csv_output_escapes_spreadsheet_formulas(run_cli):
    frame = write_table(samples.make_counts(LABELS))
    frame.rename({"s0": "=1+1", "s1": "-5"}).add_prefix("@").to_csv("counts.csv")
    run_cli("cluster", "counts.csv", "-o", "out")
    assert list(pd.read_csv("out/clusters.csv").id[:2]) == ["'=1+1", "-5"]
    assert pd.read_csv("out/markers.csv").variable.str.startswith("'@").all()


@pytest.mark.parametrize(
    ("error", "status"), [(OSError(28, "No space left"), 1), (KeyboardInterrupt(), 130)]
)
def test_write_failure_leaves_previous_output_intact(run_cli, monkeypatch, error, status):
    def read_output_files():
        return {path: path.read_bytes() for path in Path("out").iterdir()}

    def raise_error(*_):
        raise error

    write_table(samples.make_counts(LABELS))
    run_cli("cluster", "counts.csv", "-o", "out")
    original_files = read_output_files()
    run_cli("cluster", "counts.csv", "-o", "out")
    assert read_output_files() == original_files
    monkeypatch.setattr(results, "write_model", raise_error)
    run_cli("cluster", "counts.csv", "-o", "out", "-k", "2", status=status)
    assert read_output_files() == original_files


@pytest.mark.parametrize(
    ("arguments", "error_pattern"),
    [
        ("compress clusters.csv -o ./clusters.csv", r"clusters\.csv.*input"),
        ("cluster clusters.csv -o .", r"clusters\.csv.*input"),
        ("cluster clusters.csv -o clusters.csv", r"clusters\.csv.*directory"),
        ("cluster absent.csv", r"absent\.csv.*not exist"),
        ("cluster clusters.csv -k 5:2", "-k.*'5:2'"),
        ("cluster clusters.csv -k 91", "n_clusters=91.*n_samples=90"),
        ("cluster clusters.csv --use nothing", "--use.*'nothing'"),
        ("cluster clusters.csv --kind v1=colour", "--kind.*nominal.*'colour'"),
        ("cluster clusters.csv --min-total 99999", "row.*--min-total"),
        ("cluster clusters.csv --labels other.csv", "'s0'.*'x', 'y'"),
        ("predict clusters.csv clusters.csv -o x.csv", r"clusters\.csv.*radixel model"),
    ],
)
def test_invalid_input_exits_with_status_2(run_cli, arguments, error_pattern):
    write_table(samples.make_counts(LABELS), "clusters.csv")
    Path("other.csv").write_text("id,group\nx,1\ny,2\n")
    assert re.search(error_pattern, run_cli(*arguments.split(), status=2))


def test_cli_avoids_unneeded_imports(run_cli):
    write_table(samples.make_counts(LABELS))

    def capture_import_log(*arguments):
        command = [sys.executable, "-m", "radixel", *arguments]
        environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, check=True
        ).stderr

    assert " numpy" not in capture_import_log("--help")
    assert " sklearn" not in capture_import_log("cluster", "counts.csv", "-o", "out")


def test_predict_reuses_fitted_read_options_and_accepts_few_rows(run_cli):
    frame = write_table(samples.make_counts(LABELS)).astype(object)
    frame.iloc[1, 1] = "lost"
    frame.iloc[0] = 0
    frame.to_csv("counts.csv")
    run_cli("cluster", "counts.csv", "-o", "out", "--missing", "lost")
    for n_rows in (1, 3):
        frame[:n_rows].to_csv("few.csv")
        run_cli("predict", "out/model.radixel", "few.csv", "-o", "predicted.csv")
        assert list(pd.read_csv("predicted.csv").cluster) == [-1, 0, 0][:n_rows]


def test_predict_accepts_svmlight_rows_without_the_first_and_last_features(run_cli):
    values = samples.make_counts(LABELS)
    values[-1, [0, -1]] = 0
    dump_svmlight_file(values, LABELS, "all.svm")
    dump_svmlight_file(values[-1:], LABELS[-1:], "one.svm")
    run_cli("cluster", "all.svm", "-o", "out")
    run_cli("predict", "out/model.radixel", "one.svm", "-o", "predicted.csv")
    assert pd.read_csv("predicted.csv").z1[0] == pd.read_csv("out/clusters.csv").z1.iloc[-1]


def test_kind_option_matches_numeric_column_name_before_position(run_cli):
    frame = write_table(samples.make_survey_responses(LABELS, 12))
    frame.set_axis(range(1, 13), axis=1).to_csv("counts.csv")
    run_cli("cluster", "counts.csv", "-o", "out", "--kind", "3=nominal")
    model = radixel.load("out/model.radixel")
    assert list(model.feature_names_in_[model.kinds_ == "nominal"]) == ["3"]


def test_column_globs_are_not_expanded_to_file_names_on_windows(run_cli, monkeypatch):
    write_table(samples.make_counts(LABELS))
    Path("v1 notes.txt").touch()
    # Patch os.name only in the argument parser: other modules must see the real platform.
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    assert "11 variables" in run_cli("inspect", "counts.csv", "--use", "v1*")


def test_cluster_lists_stale_files_from_an_earlier_run(run_cli):
    np.save("t.npy", samples.make_counts(samples.make_labels()))
    assert "earlier run" not in run_cli("cluster", "t.npy", "-o", "out", "--probabilities")
    assert "earlier run: probabilities.csv\n" in run_cli("cluster", "t.npy", "-o", "out", "-k", "2")
