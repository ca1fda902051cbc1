"""Tests of cluster profiles, cluster names and case weights, with pandas as the reference."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import radixel
from radixel import DiscreteClustering, InputError, diagnostics

LABELS = samples.make_labels(240, 3)
COUNTS = pd.DataFrame(samples.make_counts(LABELS, 30, depth=80)).add_prefix("v")
RATINGS = pd.DataFrame(1 + samples.make_survey_responses(LABELS, 14)).add_prefix("q")
WEIGHTS = np.random.default_rng(0).lognormal(0, 0.6, 240)


def compute_weighted_means(frame, labels, weights):
    """Return weighted means (n_clusters, n_columns) of the observed cells of `frame`."""
    weighted_sums = frame.mul(weights, axis=0).groupby(labels).sum()
    observed_weights = frame.notna().mul(weights, axis=0).groupby(labels).sum()
    return weighted_sums / observed_weights


@pytest.mark.parametrize("weights", [np.ones(240), WEIGHTS], ids=["equal", "unequal"])
def test_count_profiles_match_pandas_in_every_container(to_container, weights):
    values = COUNTS.to_numpy()
    model = DiscreteClustering().fit(values)
    profiles = diagnostics.profiles(model, to_container(values), sample_weight=weights)
    fractions = COUNTS.div(COUNTS.sum(axis=1), axis=0)
    for column, frame, labels in [
        ("mean", fractions, model.labels_),
        ("prevalence", COUNTS > 0, model.labels_),
        ("overall", fractions, np.zeros_like(LABELS)),
    ]:
        expected = np.broadcast_to(compute_weighted_means(frame, labels, weights), (3, 30))
        assert_allclose(profiles[column].to_numpy().reshape(3, 30), expected, rtol=1e-5)


def test_profiles_csv_and_summary_apply_case_weights(run_cli):
    frame = RATINGS.assign(word=np.array(list("abcd"))[RATINGS.q0 - 1], town=LABELS % 2)
    frame = frame.mask(np.random.default_rng(1).random(frame.shape) < 0.05)
    frame.assign(w=WEIGHTS).to_csv("t.csv", index=False)
    run_cli("cluster", "t.csv", "--weights", "w", "--drop", "town", "-o", "out")
    labels = pd.read_csv("out/clusters.csv").cluster
    profiles = pd.read_csv("out/profiles.csv", dtype={"level": str}).fillna({"level": ""})
    means = profiles.set_index(["variable", "level"])["mean"].sort_index(kind="stable")
    for name, category, cells in [
        ("q1", "", frame.q1),
        ("q1", "2", frame.q1 == 2),
        ("word", "c", frame.word == "c"),
    ]:
        cells = cells.astype(float).where(frame[name].notna()).to_frame()
        expected = compute_weighted_means(cells, labels, WEIGHTS)[name]
        assert_allclose(means[name, category], expected, rtol=1e-5)
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["n_variables"] == 15
    assert summary["effective_rows"] == round(WEIGHTS.sum() ** 2 / (WEIGHTS**2).sum(), 1)
    fractions = [cluster["share"] for cluster in summary["clusters"]]
    assert_allclose(fractions, np.bincount(labels, WEIGHTS) / WEIGHTS.sum(), atol=1e-4)
    assert fractions == sorted(fractions, reverse=True)
    (town,) = summary["cross_tables"]
    expected = pd.crosstab(labels, frame.town, WEIGHTS, aggfunc="sum", normalize="index")
    assert_allclose(town["percent"], 100 * expected, atol=0.06)


def test_comparison_and_split_markers_match_pandas(run_cli):
    model = DiscreteClustering().fit(COUNTS)
    fractions = COUNTS.div(COUNTS.sum(axis=1), axis=0)
    cluster_0, cluster_2 = (fractions[model.labels_ == k] for k in (0, 2))
    effects = (cluster_0.mean() - cluster_2.mean()) / pd.concat([cluster_0, cluster_2]).std(ddof=0)
    markers = diagnostics.markers_between(model, COUNTS, 0, 2, count=1)
    assert markers.select("higher_in", "variable").rows() == [
        ("0", effects.idxmax()),
        ("2", effects.idxmin()),
    ]
    COUNTS.to_csv("t.csv", index=False)
    run_cli("cluster", "t.csv", "--compare", "0,2", "-o", "out")
    assert pd.read_csv("out/comparison.csv").variable[0] == effects.idxmax()
    splits = pd.read_csv("out/splits.csv", dtype={"higher_in": str})
    n_leaves = model.levels_[-1]
    leaf_labels = model.cut(n_leaves).labels_
    assert splits.split.nunique() == n_leaves - 1
    assert diagnostics.split_markers(model, COUNTS)["split"].n_unique() == n_leaves - 1
    for marker in splits.iloc[::25].itertuples():
        row_mask = np.isin(leaf_labels, [*map(int, marker.higher_in.split())])
        assert marker.mean == pytest.approx(fractions[marker.variable][row_mask].mean(), rel=1e-4)
    stderr = run_cli("cluster", "t.csv", "--compare", "0,7", "-o", "out", status=2)
    assert "0 to 2" in stderr
    assert "[7]" in stderr


@pytest.mark.parametrize(
    "params", [{}, {"clusterer": "kmeans", "n_clusters": 3}, {"method": "positional"}]
)
def test_fit_is_invariant_to_the_scale_of_sample_weight(params):
    def fit_labels_and_embedding(weights):
        model = DiscreteClustering(**params).fit(COUNTS, sample_weight=weights)
        return np.c_[model.labels_, model.embedding_]

    assert_array_equal(fit_labels_and_embedding(np.full(240, 1e6)), fit_labels_and_embedding(None))
    assert_array_equal(fit_labels_and_embedding(1024 * WEIGHTS), fit_labels_and_embedding(WEIGHTS))


def test_sample_weight_determines_clusters_and_sample_size():
    labels = np.repeat([0, 1, 2, 3], 100)
    values = samples.make_genotypes(labels)
    for upweighted_clusters in ([0, 1], [2, 3]):
        weights = np.where(np.isin(labels, upweighted_clusters), 1, 1e-4)
        model = DiscreteClustering().fit(values, sample_weight=weights)
        assert (model.n_clusters_, model.model_.fit_statistics.n_sample) == (2, 200)
        assert adjusted_rand_score(labels[weights == 1], model.labels_[weights == 1]) == 1


@pytest.mark.parametrize(
    ("weights", "error_pattern"),
    [
        ([1, 2], r"240.*\(2,\)"),
        (-WEIGHTS, r"row 0\b.*-1\.07"),
        (0 * WEIGHTS, "all zero"),
        ([None] * 240, r"row 0\b.*none"),
        (["a"] * 240, "'a'"),
    ],
)
def test_fit_rejects_invalid_sample_weight(weights, error_pattern):
    with pytest.raises(InputError, match=f"sample_weight.*{error_pattern}"):
        DiscreteClustering().fit(COUNTS, sample_weight=weights)


@pytest.mark.parametrize("string_width", [3, 20, 600])
def test_read_uses_the_weight_variable_of_an_spss_header(tmp_path, string_width):
    frame = RATINGS.assign(note=["x" * string_width, "y"] * 120, wt=WEIGHTS)
    path = tmp_path / "t.sav"
    pyreadstat.write_sav(frame, path)
    file_bytes = bytearray(path.read_bytes())
    # `wt` occupies the last slot, so its 1-based index (offset 76) is the slot count (offset 68).
    file_bytes[76:80] = file_bytes[68:72]
    path.write_bytes(file_bytes)
    table = radixel.read(path)
    assert (table.weight, table.variables) == ("wt", [*RATINGS, "note"])
    unweighted = radixel.read(path, weights="none", drop="wt")
    expected = DiscreteClustering().fit(unweighted, sample_weight=WEIGHTS).embedding_
    assert_array_equal(DiscreteClustering().fit(table).embedding_, expected)


def test_named_merges_clusters_with_the_same_name(run_cli):
    COUNTS.to_csv("t.csv", index=False)
    run_cli("cluster", "t.csv", "-k", "5", "--probabilities", "-o", "out")
    unnamed_model = radixel.load("out/model.radixel")
    probabilities = pd.read_csv("out/probabilities.csv", index_col="id")
    assert_allclose(probabilities, unnamed_model.predict_proba(COUNTS), atol=1e-6)

    Path("names.csv").write_text("cluster;name\n0;T cell\n3;T cell\n1;=B\n")
    unnamed_model.named("names.csv").save("named.radixel")
    model = radixel.load("named.radixel")
    names = np.array(["T cell", "=B", "2", "T cell", "4"])
    assert model.names_ == ["T cell", "=B", "2", "4"]
    assert_array_equal(model.predict(COUNTS), names[unnamed_model.predict(COUNTS)])
    expected = probabilities.cluster0 + probabilities.cluster3
    assert_allclose(model.predict_proba(COUNTS)[:, 0], expected, atol=2e-6)

    output_args = "-o", "rows.csv", "--probabilities", "merged.csv"
    run_cli("predict", "out/model.radixel", "t.csv", "--names", "names.csv", *output_args)
    rows, merged = pd.read_csv("rows.csv"), pd.read_csv("merged.csv")
    assert rows.name.str.lstrip("'").tolist() == model.predict(COUNTS).tolist()
    assert list(merged) == ["id", "T cell", "'=B", "2", "4"]
    is_t_cell = rows.name == "T cell"
    assert_allclose(rows.probability[is_t_cell], merged["T cell"][is_t_cell])
    assert diagnostics.markers_between(model, COUNTS, "T cell", 2)["higher_in"][0] == "0 3"

    Path("unquoted.csv").write_text("0,CD4, naive\n1,B\n")
    with pytest.raises(InputError, match=r"[Qq]uote"):
        unnamed_model.named("unquoted.csv")
    with pytest.raises(InputError, match=r"7.*0 to 4"):
        unnamed_model.named({7: "x"})


@pytest.mark.parametrize(
    ("frame", "figure_name"), [(COUNTS, "taxa"), (RATINGS, "answers")], ids=["counts", "ratings"]
)
def test_figure_files_have_axis_labels_and_legends(run_cli, frame, figure_name):
    frame.add_prefix("$x_").to_csv("t.csv", index=False)
    run_cli("cluster", "t.csv", "--figures", "svg", "-o", "out")
    svg_by_name = {path.stem: path.read_text() for path in Path("out").glob("*.svg")}
    assert set(svg_by_name) == {figure_name, "dots", "proportions", "tree", "selection"}
    assert all("legend_1" in svg and "cluster" in svg for svg in svg_by_name.values())
    assert ">$x_" in svg_by_name[figure_name]
    run_cli("cluster", "t.csv", "--figures", "svg", "-o", "out")
    assert Path("out/dots.svg").read_text() == svg_by_name["dots"]


def test_profiles_report_ordinal_means_on_the_original_scale():
    text_ratings = np.array(["Never", "Rarely", "Often", "Always"])[RATINGS - 1]
    for frame, scores in (
        (pd.DataFrame(text_ratings, columns=RATINGS.columns), RATINGS),
        (2 * RATINGS - 5, 2 * RATINGS - 5),
    ):
        profiles = diagnostics.profiles(DiscreteClustering(2).fit(frame), frame)
        assert profiles["overall"][0] == pytest.approx(scores.q0.mean(), abs=1e-6)


def test_sample_weight_series_is_aligned_by_index():
    series_model = DiscreteClustering().fit(COUNTS, sample_weight=pd.Series(WEIGHTS).sort_values())
    array_model = DiscreteClustering().fit(COUNTS, sample_weight=WEIGHTS)
    assert_allclose(series_model.embedding_, array_model.embedding_)


def test_fit_warns_about_extreme_sample_weights():
    assert "Trim the" in str(DiscreteClustering().fit(COUNTS, sample_weight=WEIGHTS**8).warnings_)
