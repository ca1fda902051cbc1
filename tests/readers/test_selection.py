"""Tests for selecting rows and variables, adding annotations, and joining files."""

import zipfile

import anndata
import bed_reader
import numpy as np
import pandas as pd
import pytest
import samples
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import radixel
from radixel import DiscreteClustering, InputError, read
from radixel.matrix.chunked_array import ChunkedArray
from radixel.matrix.containers import materialize_array
from radixel.readers import matrices
from radixel.table.taxonomy import get_lowest_taxon, get_taxon_at_rank

LABELS = samples.make_labels(90)
IDS = pd.Index([f"s{i}" for i in range(90)], name="id")
COUNTS = pd.DataFrame(samples.make_counts(LABELS, 40), IDS).add_prefix("f")
GENERA = [f"Genus{j % 10}" for j in range(40)]
LINEAGES = [f"k__Bacteria; p__P; c__; o__; f__Fam; g__{genus}; s__" for genus in GENERA]
TAXONOMY = pd.DataFrame({"Feature ID": COUNTS.columns, "Taxon": LINEAGES, "Confidence": 0.9})[::-1]


def to_dense(table):
    values = materialize_array(table.values)
    return values.toarray() if sp.issparse(values) else values


def test_where_filters_by_metadata_variable_or_external_file(write_file):
    sites = np.array(["Gut", "skin, left", "oral"])[LABELS]
    path = write_file(COUNTS.assign(site=sites), index=True)
    labels_path = write_file(pd.DataFrame({"k": LABELS}, IDS)[::-1], "other.csv", index=True)
    for where, row_mask in {
        "site=gut,ORAL": LABELS != 1,
        "Site=skin, left": LABELS == 1,
        f"{labels_path}:k!=2": LABELS != 2,
        "f0=0,1": COUNTS.f0 < 2,
        ("site=gut,oral", f"{labels_path}:k=2,1"): LABELS == 2,
    }.items():
        table = read(path, where=where)
        assert (table.ids, table.metadata["site"]) == (list(IDS[row_mask]), list(sites[row_mask]))
        assert_array_equal(table.values, COUNTS[row_mask])
    for where, pattern in {
        "site=nose": "'nose'.*'site'.*'Gut'",
        "place=gut": "--where place.*'site'",
        "site": "COLUMN=VALUE",
        ("site=gut", "site=oral"): "--where 'site=gut', 'site=oral'",
    }.items():
        with pytest.raises(InputError, match=pattern):
            read(path, where=where)


@pytest.mark.parametrize("make_matrix", [sp.csr_matrix, sp.csc_matrix, np.asarray])
def test_row_and_prevalence_filters_keep_large_tables_on_disk(tmp_path, monkeypatch, make_matrix):
    monkeypatch.setattr(matrices, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr("radixel.matrix.chunked_array.CHUNK_BYTES", 3000)
    values = COUNTS.to_numpy() * (np.arange(90)[:, None] % 3 < np.arange(40) % 3 + 1)
    adata = anndata.AnnData(make_matrix(values), pd.DataFrame({"k": LABELS}, IDS))
    adata.write_h5ad(tmp_path / "t.h5ad")
    table = read(tmp_path / "t.h5ad", where="k=0,2", min_prevalence=0.5)
    assert isinstance(table.values, ChunkedArray)
    selected_rows = values[LABELS != 1]
    prevalence = (selected_rows > 0).mean(axis=0)
    assert_array_equal(to_dense(table), selected_rows[:, prevalence >= 0.5])


def test_where_reclusters_one_cluster_like_a_fit_to_its_rows(run_cli):
    COUNTS.to_csv("t.csv")
    run_cli("cluster", "t.csv", "-o", "all")
    run_cli("cluster", "t.csv", "--where", "all/clusters.csv:cluster=1", "-k", "2", "-o", "one")
    clusters = pd.read_csv("one/clusters.csv")
    expected_labels = list(DiscreteClustering(2).fit(COUNTS[LABELS == 1]).labels_)
    assert list(clusters.id) == list(IDS[LABELS == 1])
    assert list(clusters.cluster) == expected_labels
    assert "is an input" in run_cli(
        "cluster", "t.csv", "--where", "all/clusters.csv:cluster=1", "-o", "all", status=2
    )

    adata = anndata.AnnData(COUNTS)
    radixel.anndata.cluster(adata)
    radixel.anndata.cluster(adata, 2, where="radixel=1", key_added="sub", probabilities=True)
    assert adata.obs["sub"].cat.codes[LABELS == 1].tolist() == expected_labels
    assert_array_equal(np.isnan(adata.obsm["sub_probabilities"]).all(axis=1), LABELS != 1)
    with pytest.raises(InputError, match="key_added"):
        radixel.anndata.cluster(adata, where="radixel=1")


def test_variants_are_selected_by_region_and_minor_allele_frequency(tmp_path):
    calls = np.array([[2, 2, 0, 1, 0], [2, 2, 0, 1, 1], [2, 1, 0, np.nan, 1], [2, 1, 1, 0, 2]])
    loci = {"chromosome": ["6", "6", "6", "7", "23"], "bp_position": [5, 2000, 3000, 2500, 9]}
    path = tmp_path / "t.bed"
    bed_reader.to_bed(path, calls, loci | {"sid": list("abcde")})
    for options, expected in [
        ({"drop": "chr6:2,000-3,000"}, "ad"),
        ({"drop": "23:*,a"}, "bcd"),
        ({"use": "X:*"}, "e"),
        ({"min_prevalence": 0.2}, "bd"),
    ]:
        assert "".join(read(path, **options).variables) == expected
    with pytest.raises(InputError, match="--drop '9:1-5'"):
        read(path, drop="9:1-5")
    with pytest.raises(InputError, match=r"--min-prevalence 0\.4.*0\.333"):
        read(path, min_prevalence=0.4)


def test_drop_matches_gene_symbols_case_insensitively(tmp_path):
    genes = pd.DataFrame(
        {"symbol": ["MT-CO1", "mt-Nd1", *COUNTS.columns[2:] + "x"]}, COUNTS.columns
    )
    anndata.AnnData(COUNTS.to_numpy(), var=genes).write_h5ad(tmp_path / "t.h5ad")
    assert read(tmp_path / "t.h5ad", drop="MT-*").variables == list(COUNTS)[2:]


@pytest.mark.parametrize(
    ("lineage", "lowest_taxon", "genus"),
    [
        ("k__Bacteria; p__Firm; c__; o__; f__Lachno; g__; s__", "Lachno", "unclassified Lachno"),
        ("d__Bacteria;p__B;c__C;o__O;f__F;g__Blautia;s__obeum", "Blautia obeum", "Blautia"),
        ("D_0__Bacteria;D_1__B;D_4__F;D_5__uncultured bacterium", "F", "unclassified F"),
        ("Bacteria(100);B(99);C(9);O(8);F(80);F_unclassified(80);", "F", "unclassified F"),
        ("k__B|p__P|g__Esch|s__Esch_coli|t__SGB1", "Esch_coli", "Esch"),
        ("Unassigned", "Unassigned", "Unassigned"),
    ],
)
def test_lineage_parsing_returns_lowest_taxon_and_genus(lineage, lowest_taxon, genus):
    assert (get_lowest_taxon(lineage), get_taxon_at_rank(lineage, 5)) == (lowest_taxon, genus)


@pytest.mark.parametrize("name", ["taxonomy.qza", "taxonomy.tsv", "ranks.csv", "headerless.tsv"])
def test_annotations_file_provides_taxonomy_for_drop_and_collapse(write_file, tmp_path, name):
    ranks = pd.DataFrame(
        {"Kingdom": "Bacteria", "Family": "Fam", "Genus": GENERA, "Species": "NA"}, COUNTS.columns
    )
    text = (
        ranks.to_csv()
        if "ranks" in name
        else TAXONOMY.to_csv(sep="\t", index=False, header="headerless" not in name)
    )
    annotations_path = write_file(text, name)
    path = write_file(COUNTS, index=True)
    if "qza" in name:
        with zipfile.ZipFile(annotations_path, "w") as archive:
            archive.writestr("uuid/data/taxonomy.tsv", text)
    table = read(path, annotations=annotations_path, drop="Genus3")
    assert table.variables == [f"f{j}" for j in range(40) if j % 10 != 3]
    profiles = radixel.diagnostics.profiles(DiscreteClustering().fit(table), table)
    assert profiles["name"][:3].to_list() == GENERA[:3]
    table = read(path, annotations=annotations_path, collapse="genus")
    assert table.variables == GENERA[:10]
    assert_array_equal(to_dense(table), COUNTS.T.groupby(GENERA).sum().T)


def test_predict_reapplies_the_fitted_collapse(run_cli):
    COUNTS.to_csv("t.csv")
    TAXONOMY.to_csv("tax.csv", index=False)
    assert "Genus" in run_cli(
        "cluster", "t.csv", "--annotations", "tax.csv", "--collapse", "genus", "-o", "out"
    )
    expected = pd.read_csv("out/clusters.csv").filter(like="z")
    run_cli("predict", "out/model.radixel", "t.csv", "-o", "same.csv")
    COUNTS.add_prefix("new").to_csv("new.csv")
    TAXONOMY.assign(**{"Feature ID": "new" + TAXONOMY["Feature ID"]}).to_csv(
        "new-tax.csv", index=False
    )
    assert "--annotations" in run_cli(
        "predict", "out/model.radixel", "new.csv", "-o", "x.csv", status=2
    )
    run_cli(
        "predict", "out/model.radixel", "new.csv", "--annotations=new-tax.csv", "-o", "renamed.csv"
    )
    for name in ("same.csv", "renamed.csv"):
        assert_allclose(pd.read_csv(name).filter(like="z"), expected)
    assert_allclose(radixel.load("out/model.radixel").transform(COUNTS), expected, atol=1e-6)


def test_read_rejects_unmatched_annotations_and_collapse_without_taxonomy(write_file):
    path = write_file(COUNTS, index=True)
    with pytest.raises(InputError, match=r"\b3 of the 40\b"):
        read(path, annotations=write_file(TAXONOMY[:3], "tax.csv"))
    with pytest.raises(InputError, match="--annotations"):
        read(path, collapse="genus")


def test_join_aligns_counts_by_name_and_fills_absent_variables_with_zero(write_file):
    frames = {"a": COUNTS.iloc[:50, :35], "b": COUNTS.iloc[50:, ::-1].set_axis(IDS[:40])}
    paths = [
        write_file(frame.T.rename_axis("#OTU ID"), f"{directory}/t.csv", index=True)
        for directory, frame in frames.items()
    ]
    table = read(paths)
    expected = COUNTS.to_numpy().copy()
    expected[:50, 35:] = 0
    assert_array_equal(
        pd.DataFrame(to_dense(table), columns=table.variables)[list(COUNTS)], expected
    )
    assert (table.ids[0], table.ids[50]) == ("a_s0", "b_s0")
    assert table.metadata["file"] == ["a"] * 50 + ["b"] * 40
    with pytest.raises(InputError, match=r"'f0'.*'xf0'"):
        read([paths[0], write_file(COUNTS.add_prefix("x"))])
    with pytest.raises(InputError, match="twice"):
        read(paths * 2)


def test_join_merges_categories_by_label(write_file):
    first_path = write_file("id,a,b\np1,Never,x\np2,Often,y\n", "1.csv")
    table = read([first_path, write_file("id,c,a\np3,1,Sometimes\np4,2,Never\n", "2.csv")])
    assert table.categories[0] == (("Never", "Sometimes", "Often"), True)
    assert_array_equal(
        table.values, [[0, 0, np.nan], [2, 1, np.nan], [1, np.nan, 1], [0, np.nan, 2]]
    )


def test_join_keeps_large_files_on_disk_and_provides_file_as_batch(run_cli, monkeypatch):
    monkeypatch.setattr(matrices, "MAX_IN_MEMORY_BYTES", 0)
    for start in (0, 1):
        frame = COUNTS[start::2]
        adata = anndata.AnnData(sp.csr_matrix(frame), pd.DataFrame(index=frame.index))
        adata.write_h5ad(f"{start}.h5ad")
    table = read(["0.h5ad", "1.h5ad"])
    assert isinstance(table.values, ChunkedArray)
    assert_array_equal(to_dense(table), COUNTS.loc[table.ids])
    run_cli("cluster", "0.h5ad", "1.h5ad", "--batch", "file", "-o", "out")
    assert radixel.load("out/model.radixel").model_.batch_names == ("0", "1")


@pytest.mark.parametrize("drop", ["Genus3", "f3,f4"])
def test_transform_excludes_variables_dropped_before_collapse(write_file, drop):
    # Each genus has a separate family, except that Genus3 shares F2 with Genus2.
    lineages = TAXONOMY.Taxon.str.replace(r"Fam(; g__Genus(\d))", r"F\2\1", regex=True)
    taxonomy = TAXONOMY.assign(Taxon=lineages.str.replace("F3", "F2"))
    path = write_file(COUNTS.T.rename_axis("#OTU ID"), index=True)
    annotations_path = write_file(taxonomy, "tax.csv")
    model = DiscreteClustering(3).fit(
        read(path, annotations=annotations_path, drop=drop, collapse="family")
    )
    for table in (read(path), read(path, annotations=annotations_path)):
        assert_allclose(model.transform(table), model.embedding_)
    if drop == "Genus3":  # Simulate a second study that assigns the same ids to other taxa.
        id_mapping = dict(zip(COUNTS, np.roll(list(COUNTS), 1), strict=True))
        path = write_file(COUNTS.rename(columns=id_mapping), "new.csv", index=True)
        annotations_path = write_file(taxonomy.replace({"Feature ID": id_mapping}), "new-tax.csv")
        assert_allclose(model.transform(read(path, annotations=annotations_path)), model.embedding_)


def test_join_applies_selection_and_encoding_across_files(write_file):
    first_path = write_file("id,a,b,x\np1,green,Agree,1\np2,red,,2\np3,red,Agree,1\n", "1.csv")
    second_path = write_file("id,a,b,c\np4,GREEN,Disagree,1\np5,red,Neutral,2\n", "2.csv")
    table = read([first_path, second_path], use="a,b,c")
    assert table.variables == ["a", "b", "c"]
    assert [encoding.levels for encoding in table.categories.values()] == [
        ("green", "red"),
        ("Disagree", "Neutral", "Agree"),
    ]
    assert read([first_path, second_path], drop="2").variables == ["b", "x", "c"]
    with pytest.raises(InputError, match="--use 'zz'"):
        read([first_path, second_path], use="a,zz")
    with pytest.raises(InputError, match=r"'a'.*numbers in 3\b.*text"):
        read([first_path, write_file("id,a\np6,1\np7,2\n", "3.csv")])


def test_predict_applies_the_batch_correction_of_one_joined_file(run_cli):
    for start, name in enumerate("ab"):
        (COUNTS[start::2] + 3 * start).to_csv(f"{name}.csv")
    run_cli("cluster", "a.csv", "b.csv", "--batch", "file", "-o", "out")
    run_cli("predict", "out/model.radixel", "b.csv", "--batch", "file", "-o", "b-predicted.csv")
    assert_allclose(pd.read_csv("b-predicted.csv").z1, pd.read_csv("out/clusters.csv").z1[45:])


def test_use_selects_region_from_gene_annotations(write_file):
    annotations_path = write_file(
        pd.DataFrame({"id": COUNTS.columns, "chr": 21, "start": range(40)}), "genes.csv"
    )
    assert read(write_file(COUNTS), annotations=annotations_path, use="21:5-7").variables == [
        "f5",
        "f6",
        "f7",
    ]


def test_join_reports_unmatched_drop_when_column_name_resembles_a_note(write_file):
    frame = COUNTS.assign(**{"Sent on request": "2024-01-02"})
    paths = [write_file(frame[i::2], f"{i}.csv", index=True) for i in (0, 1)]
    with pytest.raises(InputError, match="--drop 'f99'"):
        read(paths, drop="f99")
