"""Tests for each file format, on files from its reference library or built to its specification."""

import gzip
import re
import sys
import zipfile

import bed_reader
import biom
import cyvcf2
import h5py
import numpy as np
import pandas as pd
import pyreadstat
import pytest
import samples
import scipy.io
import scipy.sparse as sp
import xlsxwriter
import zarr
from anndata import AnnData
from anndata.io import write_elem
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

from radixel import DiscreteClustering, InputError, load, read
from radixel.matrix.chunked_array import ChunkedArray
from radixel.matrix.containers import materialize_array
from radixel.readers import matrices, plink
from radixel.table.schema import Schema

VALUES = np.array([[1, 0, 2, 0], [0, 2, 1, 1], [2, 2, 0, 1]])
IDS = ["s1", "s2", "s3"]
VARIABLES = ["a", "b", "c", "d"]
FRAME = pd.DataFrame(VALUES, IDS, VARIABLES)


def to_dense(table):
    values = materialize_array(table.values)
    return values.toarray() if sp.issparse(values) else values


def write_excel(path):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for row, cells in enumerate([["My counts"], [], ["id", *VARIABLES], *FRAME.itertuples()]):
            sheet.write_row(row, 0, cells)


def make_anndata():
    return AnnData(sp.csr_matrix(VALUES), pd.DataFrame(index=IDS), pd.DataFrame(index=VARIABLES))


def write_tenx_directory(path):
    path.mkdir()
    with gzip.open(path / "GSM1_matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, sp.coo_array(np.c_[VALUES, [9, 9, 9]].T))
    (path / "GSM1_barcodes.tsv").write_text("\n".join(IDS))
    genes = "".join(f"{name}\t{name.upper()}\tGene Expression\n" for name in VARIABLES)
    (path / "GSM1_features.tsv").write_text(genes + "cd3\tCD3\tAntibody Capture\n")


def write_tenx_v2_h5(path):
    matrix = sp.csc_array(VALUES.T)
    string_datasets = {"barcodes": IDS, "genes": VARIABLES, "gene_names": VARIABLES}
    with h5py.File(path, "w") as file:
        for name in ("data", "indices", "indptr", "shape"):
            file[f"hg19/{name}"] = getattr(matrix, name)
        for name, strings in string_datasets.items():
            file[f"hg19/{name}"] = np.array(strings, "S")


def make_biom_table():
    return biom.Table(
        VALUES.T, VARIABLES, IDS, [{"taxonomy": ["k__B", f"g__{n}"]} for n in VARIABLES]
    )


def write_biom_hdf5(path):
    with h5py.File(path, "w") as file:
        make_biom_table().to_hdf5(file, "tests")


def write_qza(path):
    write_biom_hdf5(path.with_suffix(".biom"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(path.with_suffix(".biom"), "uuid/data/feature-table.biom")


def write_plink(path):
    bed_reader.to_bed(path, VALUES.astype(float), {"iid": IDS, "sid": VARIABLES})


WRITERS_WITH_NAMES = {
    "t.xlsx": write_excel,
    "t.parquet": FRAME.to_parquet,
    "t.sav": lambda path: pyreadstat.write_sav(FRAME.rename_axis("id").reset_index(), path),
    "t.h5ad": lambda path: make_anndata().write_h5ad(path),
    "cells.zarr": lambda path: make_anndata().write_zarr(path),
    "tenx": write_tenx_directory,
    "t.h5": write_tenx_v2_h5,
    "v1.biom": lambda path: path.write_text(make_biom_table().to_json("tests")),
    "v2.biom": write_biom_hdf5,
    "t.qza": write_qza,
    "t.bed": write_plink,
}


def write_npz_without_format(path, matrix, **layers):
    """Save the arrays of a CSR or CSC matrix without the `format` key that `save_npz` adds."""
    arrays = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}
    np.savez(path, **arrays, **layers)


WRITERS_WITHOUT_NAMES = {
    "t.npy": lambda path: np.save(path, VALUES),
    "t.npz": lambda path: sp.save_npz(path, sp.csr_array(VALUES)),
    "csc.npz": lambda path: sp.save_npz(path, sp.csc_matrix(VALUES)),
    "coo.npz": lambda path: sp.save_npz(path, sp.coo_array(VALUES)),
    "csr_arrays.npz": lambda path: write_npz_without_format(path, sp.csr_array(VALUES)),
    "csc_arrays.npz": lambda path: write_npz_without_format(path, sp.csc_array(VALUES)),
    "t.mtx": lambda path: scipy.io.mmwrite(path, sp.coo_array(VALUES)),
    "t.svm": lambda path: dump_svmlight_file(VALUES, [0, 1, 1], str(path)),
    "t.zarr": lambda path: zarr.create_array(path, data=VALUES),
}
WRITERS = WRITERS_WITH_NAMES | WRITERS_WITHOUT_NAMES


@pytest.mark.parametrize("name", WRITERS)
def test_read_round_trips_each_format(tmp_path, name):
    WRITERS[name](tmp_path / name)
    table = read(tmp_path / name)
    assert_array_equal(to_dense(table), VALUES)
    if name in WRITERS_WITH_NAMES:
        assert (table.ids, table.variables) == (IDS, VARIABLES)
    else:
        assert table.ids is None
        assert table.variables == (list("0123") if name == "t.svm" else None)
    dense_formats = (".xlsx", ".parquet", ".sav", ".bed", ".npy", "t.zarr")
    assert sp.issparse(table.values) != name.endswith(dense_formats)


def test_npz_layer_is_read_alongside_compressed_sparse_arrays(tmp_path):
    write_npz_without_format(tmp_path / "t.npz", sp.csr_array(VALUES), doubled=2 * VALUES)
    assert_array_equal(read(tmp_path / "t.npz", layer="doubled").values, 2 * VALUES)


@pytest.mark.parametrize("sparse_class", [sp.csr_array, sp.csr_matrix, sp.csc_array, sp.csc_matrix])
def test_npz_reader_preserves_sparse_class(tmp_path, sparse_class):
    sp.save_npz(tmp_path / "t.npz", sparse_class(VALUES))
    assert type(read(tmp_path / "t.npz").values) is sparse_class


def test_non_integer_sheet_error_suggests_layer_option(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="xlsxwriter") as workbook:
        for name in ("scaled", "raw"):
            values = np.random.default_rng(0).normal(size=(30, 5))
            pd.DataFrame(values).add_prefix("v").to_excel(workbook, sheet_name=name, index=False)
    with pytest.raises(InputError, match=r"'scaled'.*--layer"):
        read(tmp_path / "t.xlsx")


def test_npz_reader_rejects_square_matrix_without_format_key(tmp_path):
    write_npz_without_format(tmp_path / "t.npz", sp.csr_array(VALUES[:, :3]))
    with pytest.raises(InputError, match=r"'format'.*square"):
        read(tmp_path / "t.npz")


@pytest.mark.parametrize("name", ["t.h5ad", "cells.zarr", "t.zarr", "t.bed"])
def test_large_files_stay_on_disk(tmp_path, monkeypatch, name):
    for module in (plink, matrices):
        monkeypatch.setattr(module, "MAX_IN_MEMORY_BYTES", 0)
    WRITERS[name](tmp_path / name)
    table = read(tmp_path / name, drop="2")
    assert isinstance(table.values, ChunkedArray)
    assert_array_equal(to_dense(table), VALUES[:, [0, 2, 3]])


@pytest.mark.parametrize(
    "name", [name for name in WRITERS if not name.endswith(("zarr", "tenx", "svm"))]
)
def test_truncated_file_error_names_the_file(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=name):
        read(path)


@pytest.mark.parametrize(
    ("sizes", "pattern"),
    [
        ("10 10 99999999999", "99,999,999,999 entries"),
        ("9999999999999 5 1", "9,999,999,999,999 rows"),
        ("5 9999999999 1", "9,999,999,999 columns"),
    ],
)
def test_mtx_reader_rejects_implausible_header_sizes(tmp_path, sizes, pattern):
    path = tmp_path / "t.mtx"
    path.write_text(f"%%MatrixMarket matrix coordinate integer general\n{sizes}\n1 1 1\n")
    with pytest.raises(InputError, match=pattern):
        read(path)


def test_mtx_reader_accepts_exponents_in_integer_file(tmp_path):
    path = tmp_path / "t.mtx"
    path.write_text("%%MatrixMarket matrix coordinate integer general\n% note\n1 2 1\n1 2 1e+05\n")
    assert to_dense(read(path)).tolist() == [[0, 100_000]]
    assert to_dense(read(path, observations="columns")).tolist() == [[0], [100_000]]


def test_vcf_reader_counts_each_alternative_allele(tmp_path):
    calls = ["0/0", "0|1", "1/2", "1", "0", "./1", ".", "./.", "0/1/1"]
    path = tmp_path / "t.vcf"
    path.write_text(
        '##fileformat=VCFv4.2\n##contig=<ID=1>\n##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n'
        + "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c d e f g h i".replace(" ", "\t")
        + "\n1\t5\trs1\tA\tC,T\t.\t.\t.\tGT\t" + "\t".join(calls) + "\n"
    )  # fmt: skip
    table = read(path)
    (missing,) = table.missing_codes
    assert table.variables == ["1:5:A:C", "1:5:A:T"]
    assert table.values[:, 0].tolist() == [0, 1, 1, 2, 0, missing, missing, missing, 2]
    assert table.values[:, 1].tolist() == [0, 0, 1, 0, 0, missing, missing, missing, 0]
    unsplit_counts = read(path, keep="alleles,haploid").values[:, 0]
    assert unsplit_counts.tolist() == [0, 1, 2, 1, 0, missing, missing, missing, 2]

    reader = cyvcf2.VCF(str(path))
    bgzip_path = tmp_path / "t.vcf.gz"
    writer = cyvcf2.Writer(str(bgzip_path), reader, "wz")
    writer.write_record(next(reader))
    writer.close()
    assert_array_equal(read(bgzip_path).values, table.values)
    bgzip_path.write_bytes(bgzip_path.read_bytes()[:-28])  # Remove only the BGZF EOF block.
    with pytest.raises(InputError, match="truncated"):
        read(bgzip_path)


def test_normalized_anndata_error_lists_layers(tmp_path):
    adata = make_anndata()
    adata.layers["counts"] = adata.X
    adata.X = adata.X / 3
    path = tmp_path / "t.h5ad"
    adata.write_h5ad(path)
    with pytest.raises(InputError, match=r"whole numbers.*--layer: 'counts'"):
        read(path)
    assert_array_equal(to_dense(read(path, layer="counts")), VALUES)


def test_spss_reader_preserves_value_label_order(tmp_path):
    frame = pd.DataFrame({"q": [3.0, 1, 2, 9, 1]})
    path = tmp_path / "t.sav"
    pyreadstat.write_sav(
        frame,
        path,
        variable_value_labels={"q": {1: "low", 2: "mid", 3: "high", 9: "refused"}},
        variable_measure={"q": "ordinal"},
        missing_ranges={"q": [9]},
    )
    table = read(path)
    assert table.categories[0] == (("low", "mid", "high"), True)
    assert_array_equal(table.values[:, 0], [2, 0, 1, np.nan, 0])


def test_missing_dependency_error_gives_install_command(tmp_path, monkeypatch):
    (tmp_path / "t.vcf").write_text("##fileformat=VCFv4.2\n")
    monkeypatch.setitem(sys.modules, "cyvcf2", None)
    with pytest.raises(InputError, match=r'pip install "\.\[genetics\]"'):
        read(tmp_path / "t.vcf")


def test_plink_reader_accepts_space_separated_bim(tmp_path):
    write_plink(tmp_path / "t.bed")
    bim_path = tmp_path / "t.bim"
    bim_path.write_text(bim_path.read_text().replace("\t", "  "))
    assert read(tmp_path / "t.bed").variables == VARIABLES


def test_plink_reader_accepts_sample_major_files_with_uppercase_suffixes(tmp_path):
    with bed_reader.create_bed(tmp_path / "t.bed", *VALUES.shape, major="individual") as file:
        for sample_calls in VALUES.astype(np.int8):
            file.write(sample_calls)
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_suffix(path.suffix.upper()))
    assert_array_equal(to_dense(read(tmp_path / "t.BED")), VALUES)


@pytest.mark.parametrize("centimorgans", ["0", ""])
def test_plink_reader_loads_phenotypes_and_excludes_negative_positions(tmp_path, centimorgans):
    write_plink(tmp_path / "t.bed")
    variants = zip(VARIABLES, (5, -6, 7, 8), strict=True)
    lines = (f"1 {name} {centimorgans} {position} A G\n" for name, position in variants)
    (tmp_path / "t.bim").write_text("".join(lines))
    (tmp_path / "t.fam").write_text("f s1 0 0 1 2\nf s2 0 0 2 -9\nf s3 0 0 0 1\n")
    table = read(tmp_path / "t.bed")
    assert_array_equal(to_dense(table), VALUES[:, [0, 2, 3]])
    assert table.annotations["position"] == ["1:5", "1:7", "1:8"]
    assert table.metadata["sex"] == ["1", "2", None]
    assert table.metadata["phenotype"] == ["2", None, "1"]


def round_trip_bed(path, calls, alleles, names=None):
    """Write `calls` (n_samples, n_variants) with an allele pair per variant, and read the file."""
    allele_1, allele_2 = zip(*alleles, strict=True)
    properties = {"allele_1": allele_1, "allele_2": allele_2} | ({"sid": names} if names else {})
    bed_reader.to_bed(path, np.array(calls, float), properties)
    return read(path)


@pytest.mark.parametrize("max_in_memory_bytes", [0, 2**28])
def test_loaded_model_flips_swapped_alleles(tmp_path, monkeypatch, max_in_memory_bytes):
    monkeypatch.setattr(plink, "MAX_IN_MEMORY_BYTES", max_in_memory_bytes)
    monkeypatch.setattr(plink, "CHUNK_BYTES", 2000)
    calls = samples.make_genotypes(samples.make_labels(90)).astype(float)
    calls[::7, ::4] = np.nan
    is_swapped = np.arange(calls.shape[1]) % 3 == 0
    training_table = round_trip_bed(tmp_path / "a.bed", calls, ["AG"] * len(is_swapped))
    new_table = round_trip_bed(
        tmp_path / "b.bed", np.where(is_swapped, 2 - calls, calls), np.where(is_swapped, "GA", "AG")
    )
    DiscreteClustering(3).fit(training_table).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert_array_equal(to_dense(model.conform(model.conform(new_table))), to_dense(training_table))
    assert_array_equal(model.predict(new_table), model.predict(training_table))


def test_conform_table_aligns_unknown_alleles_and_rejects_different_alleles(tmp_path):
    training_table = round_trip_bed(
        tmp_path / "a.bed", [[0] * 5], ["AG", "AG", "0G", "0G", "AG"], [*"abcde"]
    )
    schema = Schema.from_table(training_table)
    new_table = round_trip_bed(tmp_path / "b.bed", [[0] * 4], ["0A", "AG", "0A", "0G"], [*"dcba"])
    conformed = schema.conform_table(schema.select_fitted_columns(new_table, 0))
    assert to_dense(conformed).tolist() == [[0, 2, 0, 2, 0]]
    with pytest.raises(InputError, match=r"'a'.*A/G.*T/C"):
        schema.conform_table(round_trip_bed(tmp_path / "c.bed", [[0] * 5], ["TC"] * 5, [*"abcde"]))


@pytest.mark.parametrize("name", ["peaks.bed", "features.tsv"])
def test_tenx_peaks_are_named_by_locus(tmp_path, name):
    path = tmp_path / "matrix.mtx"
    scipy.io.mmwrite(path, sp.coo_array(VALUES.T))
    (tmp_path / "barcodes.tsv").write_text("\n".join(IDS))
    with pytest.raises(InputError, match="--format mtx"):
        read(path)
    (tmp_path / name).write_text("".join(f"chr{i}\t10\t20\n" for i in range(4)))
    table = read(path)
    assert_array_equal(to_dense(table), VALUES)
    assert table.variables == [f"chr{i}:10-20" for i in range(4)]


def test_tenx_reader_loads_one_feature_type(tmp_path):
    directory = tmp_path / "tenx"
    write_tenx_directory(directory)
    assert read(directory, layer="Antibody Capture").variables == ["cd3"]
    path = tmp_path / "t.h5"
    write_tenx_v2_h5(path)
    with h5py.File(path, "a") as file:
        file.move("hg19", "matrix")
        file.move("matrix/genes", "matrix/features/id")
        file.move("matrix/gene_names", "matrix/features/name")
        file["matrix/features/feature_type"] = np.array(["Peaks", "Custom"] * 2, "S")
    assert_array_equal(to_dense(read(path, layer="Peaks")), VALUES[:, ::2])
    with pytest.raises(InputError, match="--layer: 'Peaks', 'Custom'"):
        read(path)


@pytest.mark.filterwarnings("ignore:.*(old version|without encoding metadata)")
def test_h5ad_reader_supports_files_before_anndata_0_7(tmp_path):
    path = tmp_path / "t.h5ad"
    with h5py.File(path, "w") as file:
        file["X"] = VALUES / 3
        file["raw.X"] = VALUES
        file["obs"] = np.rec.fromarrays([np.array(IDS, "S"), [1, 0, 1]], names="index,site")
        file["var"] = file["raw.var"] = np.rec.fromarrays([np.array(VARIABLES, "S")], names="index")
        file["uns/site_categories"] = np.array(["x", "y"], "S")
    table = read(path, layer="raw")
    assert_array_equal(to_dense(table), VALUES)
    assert (table.ids, table.variables, table.metadata) == (IDS, VARIABLES, {"site": [*"yxy"]})


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_h5ad_reader_resolves_duplicate_ids_and_layer_named_raw(tmp_path):
    adata = make_anndata()
    adata.raw = adata
    adata.layers["raw"] = adata.X * 2
    adata.obs_names = ["a", "a", "a-1"]
    adata.obs["batch"] = pd.array([1, None, 2])
    path = tmp_path / "t.h5ad"
    adata.write_h5ad(path)
    table = read(path, layer="layers/raw")
    assert_array_equal(to_dense(table), VALUES * 2)
    assert (table.ids, table.metadata) == (["a", "a-2", "a-1"], {"batch": ["1", None, "2"]})


def test_numeric_ids_are_converted_to_strings(tmp_path):
    path = tmp_path / "t.biom"
    path.write_text(re.sub(r'"s(\d)"', r"\1", make_biom_table().to_json("tests")))
    assert read(path).ids == ["1", "2", "3"]
    path = tmp_path / "t.h5ad"
    make_anndata().write_h5ad(path)
    with h5py.File(path, "a") as file:
        write_elem(file["obs"], "_index", np.arange(1, 4))
    assert read(path).ids == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("coordinate pattern general\n2 2 1\n2 1\n", [[0, 0], [1, 0]]),
        ("coordinate integer symmetric\n% d, e\n2 2 1\n2 1 4\n", [[0, 4], [4, 0]]),
        ("array integer general\n2 2\n1\n2\n3\n4\n", [[1, 3], [2, 4]]),
        ("coordinate real general\n1 1 1\n1 1 3 ", [[3]]),
    ],
)
def test_mtx_reader_supports_pattern_symmetric_and_array_files(tmp_path, text, expected):
    path = tmp_path / "t.mtx"
    path.write_text(f"%%MatrixMarket matrix {text}")
    assert to_dense(read(path)).tolist() == expected


@pytest.mark.parametrize("number", ["1,500", "1.0D+02"])
def test_mtx_reader_rejects_commas_and_fortran_exponents(tmp_path, number):
    path = tmp_path / "t.mtx"
    path.write_text(f"%%MatrixMarket matrix array real general\n1 1\n{number}\n")
    with pytest.raises(InputError, match=r"comma.*\bD\b"):
        read(path)


def test_svmlight_labels_preserve_all_digits(tmp_path):
    path = tmp_path / "t.svm"
    path.write_text("1234567 qid:1 1:2 # a, b\n1234568 qid:1 2:1\n")
    table = read(path)
    assert to_dense(table).tolist() == [[2, 0], [0, 1]]
    assert table.metadata == {"label": ["1234567", "1234568"]}


def test_npy_string_array_cannot_be_transposed(tmp_path):
    path = tmp_path / "t.npy"
    np.save(path, [["a", "b"], ["z", "b"]])
    with pytest.raises(InputError, match="--observations columns"):
        read(path, observations="columns")


@pytest.mark.parametrize("missing", [9, "unsure"])
def test_spss_reader_handles_unused_absent_and_missing_value_labels(tmp_path, missing):
    scale = {1: "low", 2: "mid", 3: "high", 9: "unsure"}
    frame = pd.DataFrame(
        {"n": [1.0, 2, 9], "q": [1.0, 3, 9], "job": [1234567.0, 1234568, 1], "s": ["a", "", "b"]}
    )
    path = tmp_path / "t.sav"
    pyreadstat.write_sav(
        frame,
        path,
        variable_value_labels={"n": scale, "q": scale, "job": {1: "none"}, "s": {"a": "apple"}},
        variable_measure={"n": "scale", "q": "ordinal", "job": "nominal"},
    )
    table = read(path, missing=missing)
    assert table.categories == {
        1: (("low", "mid", "high"), True),
        2: (("1234567", "1234568", "none"), False),
        3: (("apple", "b"), False),
    }
    assert_array_equal(table.values, [[1, 0, 0, 0], [2, 2, 1, np.nan], [np.nan, np.nan, 2, 1]])


def test_excel_reader_skips_hidden_and_empty_sheets(tmp_path):
    path = tmp_path / "t.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        hidden_sheet, _, data_sheet = map(workbook.add_worksheet, ("lists", "empty", "data"))
        for row, cells in enumerate([["id", *VARIABLES], *FRAME.itertuples()]):
            hidden_sheet.write_row(row, 0, cells[:3])
            data_sheet.write_row(row, 0, cells)
        data_sheet.activate()
        hidden_sheet.hide()
    assert read(path).variables == VARIABLES
    assert read(path, layer="lists").variables == VARIABLES[:2]


@pytest.mark.parametrize(
    ("index", "ids"),
    [
        (pd.Index([7, 3, 9], name="home"), ["7", "3", "9"]),
        (pd.RangeIndex(10, 16, 2, name="home"), ["10", "12", "14"]),
        (pd.MultiIndex.from_arrays([[*"xxy"], [1, 2, 1]]), ["x 1", "x 2", "y 1"]),
        (pd.MultiIndex.from_arrays([[*"xyz"], [1, 2, 1]], names=[*"gv"]), ["x 1", "y 2", "z 1"]),
        (pd.Index(2**60 + np.array([0, 1, 3])), [str(2**60 + i) for i in (0, 1, 3)]),
        (pd.Index([0, 1, 0]), None),
        (pd.RangeIndex(3), None),
    ],
)
def test_parquet_reader_excludes_pandas_index_from_variables(tmp_path, index, ids):
    path = tmp_path / "t.parquet"
    FRAME.astype(float).set_axis(index).to_parquet(path)
    table = read(path)
    assert (table.ids, table.variables) == (ids, VARIABLES)
    assert_array_equal(table.values, VALUES)


def test_parquet_notes_name_unsupported_columns(tmp_path):
    unsupported_columns = {"tags": [[1], [], [2]], "raw": b"\xff", "took": pd.Timedelta(1)}
    FRAME.assign(**unsupported_columns, q=pd.Categorical([*"xyx"], [*"yx"], True)).to_parquet(
        tmp_path / "t.pq"
    )
    table = read(tmp_path / "t.pq")
    assert table.variables == [*VARIABLES, "q"]
    assert re.search("'tags', 'raw', 'took'.*order.*'q'", " ".join(table.notes))


def test_parquet_reader_concatenates_partitions_in_numeric_order(tmp_path):
    for row, site in enumerate((1, 2, 10)):
        directory = tmp_path / f"site={site}"
        directory.mkdir()
        FRAME[row : row + 1].to_parquet(directory / "part.parquet")
    (tmp_path / "_SUCCESS").touch()
    table = read(tmp_path)
    assert (table.ids, table.variables) == (IDS, [*VARIABLES, "site"])
    assert_array_equal(table.values, np.c_[VALUES, [1, 2, 10]])


def test_parquet_typed_columns_bypass_text_heuristics(tmp_path):
    frame = pd.DataFrame(
        {"n": range(6), "country": ["NA", "ZA", "ZW"] * 2, "grade": ["10", "2", "7"] * 2}
    )
    frame.astype({"grade": "category"}).assign(month=pd.Period("2020-01")).to_parquet(
        tmp_path / "t.pq"
    )
    table = read(tmp_path / "t.pq")
    category_labels = [encoding.levels for encoding in table.categories.values()]
    assert category_labels == [("NA", "ZA", "ZW"), ("10", "2", "7")]
    assert np.isnan(read(tmp_path / "t.pq", missing="NA").values).sum() == 2


def test_parquet_partitions_follow_arrow_conventions(tmp_path):
    directory = tmp_path / "run=7" / "table"
    for name, values in {
        "site=a%20b": [1, 2],
        "site=c": [3.0, np.nan],
        "_tmp": [9],
        ".x": [9],
    }.items():
        (directory / name).mkdir(parents=True)
        index = pd.RangeIndex(4, name="key")[: len(values)]
        pd.DataFrame({"x": values}, index).to_parquet(directory / name / "0.parquet")
    table = read(directory)
    assert (table.ids, table.variables) == (None, ["x", "site"])
    assert_array_equal(table.values, [[1, 0], [2, 0], [3, 1], [np.nan, 1]])
    assert table.categories[1].levels == ("a b", "c")
