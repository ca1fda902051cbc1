"""Tests for the count-table heuristics, and for similar inputs that must not trigger them."""

import gzip
import io
from hashlib import md5

import h5py
import numpy as np
import pandas as pd
import pytest
import samples
import scipy.sparse as sp
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import mmwrite
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import adjusted_rand_score

import radixel
from radixel import DiscreteClustering, InputError, read

LABELS = samples.make_labels(24, 2)
COUNTS = default_rng(0).negative_binomial(0.4, 0.004, (24, 50))
SAMPLE_IDS = [f"s{i}" for i in range(24)]
GENE_IDS = [f"g{j}" for j in range(50)]


def format_transposed_csv(names, index_name="", values=COUNTS):
    """Return `values` (24, 50) as CSV text with one row per feature and one column per sample."""
    return pd.DataFrame(values.T, pd.Index(names, name=index_name), SAMPLE_IDS).to_csv()


def to_dense(table):
    return table.values.toarray() if sp.issparse(table.values) else table.values


@pytest.mark.parametrize(
    ("index_name", "pattern"),
    [
        ("", "ASV{}"),
        ("x", "Otu{:05}"),
        ("", "ENSG{:011}.4"),
        ("", "FBgn{:07}"),
        ("", "k__Bacteria; p__P{}"),
        ("", "ACGT" * 30 + "{}"),
        ("", "symbols"),
        ("ID_REF", "{}_s_at"),
        ("", "md5"),
        ("Gene Symbol", "g{}"),
        ("target_id", "t{}"),
        ("species", "Aus bus{}"),
    ],
)
def test_infer_orientation_transposes_rows_with_feature_names(parse_content, index_name, pattern):
    if pattern == "md5":
        names = [md5(bytes(j)).hexdigest() for j in range(50)]
    elif pattern == "symbols":
        names = ["ACTB", "GAPDH", "CD4", "RPL3", "B2M", *GENE_IDS[5:]]
    else:
        names = [pattern.format("T" * j if "ACGT" in pattern else j) for j in range(50)]
    text = format_transposed_csv(names, index_name)
    table = parse_content(text)
    assert (table.ids, table.variables) == (SAMPLE_IDS, names)
    assert_array_equal(table.values, COUNTS)
    assert parse_content(text, observations="rows").ids == names


def test_infer_orientation_keeps_named_observations_in_rows(parse_content):
    hashes = [md5(bytes(j)).hexdigest() for j in range(50)]
    assert parse_content(format_transposed_csv(hashes, "id", 1 + COUNTS % 5)).ids == hashes
    assert parse_content(format_transposed_csv(GENE_IDS, "species", COUNTS % 2)).ids == GENE_IDS
    assert parse_content(format_transposed_csv(GENE_IDS, "gender")).ids == GENE_IDS
    for index_name, pattern, values in (
        ("", "CD{}", COUNTS),
        ("student", "SV{}", COUNTS),
        ("id", "RS{}", 1 + COUNTS % 5),
    ):
        names = [pattern.format(j) for j in range(50)]
        assert parse_content(format_transposed_csv(names, index_name, values)).ids == names
    assert parse_content(format_transposed_csv(np.arange(50) % 2, "target")).shape == (50, 25)
    frame = pd.DataFrame(COUNTS, [f"SV{i}" for i in range(24)]).add_prefix("ASV_")
    assert parse_content(frame.to_csv()).shape == (24, 50)


def test_read_finds_feature_id_column_in_last_position(parse_content):
    frame = pd.DataFrame(COUNTS.T, columns=SAMPLE_IDS).assign(gene_id=["N_unmapped", *GENE_IDS[1:]])
    for text in (frame.to_csv(), frame.to_csv(index=False)):
        table = parse_content(text)
        assert (table.ids, table.variables) == (SAMPLE_IDS, GENE_IDS[1:])
        assert_array_equal(table.values, COUNTS[:, 1:])


def test_read_rejects_dots_that_may_be_thousands_separators(parse_content):
    with pytest.raises(InputError, match=r"1\.234.*1234"):
        parse_content(
            format_transposed_csv(
                GENE_IDS, "gene", np.where(COUNTS > 200, (5 * COUNTS + 1) / 1000, 4 * COUNTS)
            )
        )


def test_read_rejects_log_values_whose_row_totals_are_near_100(parse_content):
    with pytest.raises(InputError, match="whole numbers"):
        parse_content(
            pd.DataFrame(default_rng(0).uniform(2, 5.2, (30, 25)).round(3)).add_prefix("v")
        )


def test_read_rounds_estimated_counts(parse_content):
    estimates = COUNTS + default_rng(1).random(COUNTS.shape).round(3) * (np.arange(50) % 3 == 0)
    text = format_transposed_csv(GENE_IDS, "gene_id", estimates)
    table = parse_content(text)
    assert_array_equal(table.values, np.rint(estimates))
    frame = pd.DataFrame(
        COUNTS + (estimates % 1).round(2)[:, ::-1] + estimates % 1, columns=GENE_IDS
    )
    assert_array_equal(parse_content(frame).values, np.rint(frame))
    with pytest.raises(InputError, match="whole numbers"):
        parse_content(text, keep="fractions")


@pytest.mark.parametrize("row_total", [1, 100, 1e6])
def test_read_rescales_relative_abundances_in_either_orientation(parse_content, row_total):
    fractions = COUNTS / COUNTS.sum(axis=1, keepdims=True)
    for content in (
        format_transposed_csv(GENE_IDS, "", row_total * fractions),
        pd.DataFrame(row_total * fractions, columns=GENE_IDS),
    ):
        assert_allclose(parse_content(content).values, 1e4 * fractions, atol=0.51)


@pytest.mark.parametrize(
    "transform", [np.log1p, np.sqrt, lambda x: np.log2(x + 1), lambda x: x - x.mean(axis=0)]
)
@pytest.mark.parametrize("values", [COUNTS, COUNTS // 100])
def test_read_rejects_transformed_and_centered_counts(parse_content, transform, values):
    with pytest.raises(InputError, match="whole numbers"):
        parse_content(format_transposed_csv(GENE_IDS, "gene_id", transform(values)))


def test_read_keeps_lowest_rank_of_metaphlan_profile(parse_content):
    lines = ["k__B,2,90,100", "k__B|p__F,2|1,90,100", "k__B|p__F|s__a,2|1|1,60.5,0"]
    lines += ["k__B|p__F|s__b,2|1|2,29.5,100", "UNCLASSIFIED,-1,10,0"]
    text = "\n".join(["#mpa_v4", "clade_name,NCBI_tax_id,x,y", *lines])
    table = parse_content(text)
    assert (table.ids, table.values.tolist()) == (["x", "y"], [[6050, 2950, 1000], [0, 10000, 0]])
    with pytest.raises(InputError, match="whole numbers"):
        parse_content(text, keep="ranks,fractions")


def test_use_matches_file_columns_or_variables_of_transposed_file(parse_content):
    text = format_transposed_csv(GENE_IDS, "gene")
    assert parse_content(text, use="s1*").shape == (11, 50)
    assert parse_content(text, use="g1*").shape == (24, 11)


def serialize_matrix_market(values):
    stream = io.BytesIO()
    mmwrite(stream, sp.coo_array(values))
    return stream.getvalue()


@pytest.mark.parametrize("n_genes", [24, 50])
@pytest.mark.parametrize(
    ("matrix_file", "cell_file", "gene_file", "cells_in_rows"),
    [
        ("GSE1_raw_counts.mtx.gz", "GSE1_barcodes.txt.gz", "GSE1_genes.txt.gz", False),
        ("GSM1_a.matrix.mtx", "GSM1_a.barcodes.tsv", "GSE9_features.tsv", False),
        ("matrix_WT.mtx", "barcodes_WT.tsv", "features_WT.tsv", False),
        ("E-1.counts.mtx", "E-1.counts.mtx_cols", "E-1.counts.mtx_rows", False),
        ("unspliced.mtx", "barcodes.tsv", "features.tsv", False),
        ("cells_x_genes.mtx", "cells_x_genes.barcodes.txt", "cells_x_genes.genes.txt", True),
        ("count_matrix.mtx", "cell_metadata.csv", "all_genes.csv", True),
    ],
)
def test_mtx_reader_takes_names_from_sidecar_files(
    write_file, matrix_file, cell_file, gene_file, cells_in_rows, n_genes
):
    values = COUNTS[:, :n_genes]
    # The GSM12 file belongs to another matrix and must be ignored.
    sidecars = {
        cell_file: SAMPLE_IDS,
        gene_file: GENE_IDS[:n_genes],
        "GSM12_barcodes.tsv": SAMPLE_IDS[::-1],
    }
    contents = {matrix_file: serialize_matrix_market(values if cells_in_rows else values.T)}
    for name, ids in sidecars.items():
        lines = ["id,name,genome", *(f"{id_},{id_},hg38" for id_ in ids)] if "csv" in name else ids
        contents[name] = "\n".join(lines).encode()
    paths = [
        write_file(gzip.compress(content) if "gz" in name else content, name)
        for name, content in contents.items()
    ]
    for table in (read(paths[0]), read(paths[0].parent)):
        assert (table.ids, table.variables) == (SAMPLE_IDS, GENE_IDS[:n_genes])
        assert_array_equal(to_dense(table), values)
    assert read(paths[0], format="mtx").ids is None


def test_assay_option_normalizes_each_assay_by_its_depth(write_file, tmp_path):
    labels = np.arange(300) % 3
    depths = np.where(default_rng(1).random((300, 1)) < 0.5, 8000, 200)
    counts = np.c_[
        samples.make_counts(labels, fold_change=2.2),
        samples.make_counts(labels, 60, 1, 1.3, depths),
    ]
    frame = pd.DataFrame(counts, columns=[f"{'ab'[j >= 80]}{j}" for j in range(140)])
    single_assay_labels = DiscreteClustering(3).fit_predict(read(write_file(frame)))
    assert adjusted_rand_score(labels, single_assay_labels) < 0.6
    model = DiscreteClustering(3).fit(read(write_file(frame), assay="b*"))
    assert adjusted_rand_score(labels, model.labels_) > 0.95
    model.save(tmp_path / "model")
    assert_allclose(radixel.load(tmp_path / "model").transform(frame[:9]), model.embedding_[:9])
    with pytest.raises(InputError, match="--assay"):
        read(write_file(frame), assay="*")


@pytest.mark.parametrize("fit_base", [0, 1])
@pytest.mark.parametrize("predict_base", [0, 1])
def test_svmlight_indices_align_across_zero_and_one_based_files(tmp_path, fit_base, predict_base):
    labels = samples.make_labels(90)
    values = samples.make_counts(labels)
    new_path = tmp_path / "new.svm"
    values[:10, [0, -1]] = 0
    dump_svmlight_file(values, labels, str(tmp_path / "old.svm"), zero_based=not fit_base)
    model = DiscreteClustering().fit(read(tmp_path / "old.svm"))
    dump_svmlight_file(values[5:30], labels[5:30], str(new_path), zero_based=not predict_base)
    assert_allclose(model.transform(read(new_path)), model.embedding_[5:30])


def test_read_parses_loom_and_fps_files(parse_content, tmp_path):
    with h5py.File(tmp_path / "t.loom", "w") as file:
        file["matrix"] = COUNTS.T
        file["col_attrs/CellID"] = SAMPLE_IDS
        file["row_attrs/Gene"] = GENE_IDS
    table = read(tmp_path / "t.loom")
    assert (table.ids, table.variables) == (SAMPLE_IDS, GENE_IDS)
    assert_array_equal(table.values, COUNTS)
    table = parse_content("#FPS1\n#num_bits=10\n0102\tone\n8000\ttwo\n", "t.fps")
    assert (table.ids, table.shape) == (["one", "two"], (2, 10))
    assert np.argwhere(table.values).tolist() == [[0, 0], [0, 9], [1, 7]]


def test_qiime_metadata_keeps_leading_dashes_and_escapes_formulas(run_cli, write_file):
    ids = [f"-{name}" for name in SAMPLE_IDS[:-1]] + ["=cmd()"]
    run_cli(
        "cluster",
        write_file(pd.DataFrame(COUNTS, ids, GENE_IDS), index=True),
        "--qiime",
        "-o",
        "out",
    )
    written_ids = pd.read_csv("out/qiime2-metadata.tsv", sep="\t", skiprows=[1])["sample-id"]
    assert written_ids.tolist() == [*ids[:-1], "'=cmd()"]
