"""Tests for the VCF, HapMap and PLINK readers."""

import bed_reader
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal

from radixel import DiscreteClustering, InputError, read
from radixel.matrix.containers import materialize_array
from radixel.readers import plink

MISSING_CALL = -127
GENOTYPES = samples.make_genotypes(samples.make_labels(40, 2), 60)


def format_vcf(records):
    """Return VCF text for records of the form "CHROM POS REF ALT FILTER FORMAT CALL ..."."""
    rows = [line.split() for line in records]
    header = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
    header += [f"p{i}" for i in range(len(rows[0]) - 6)]
    lines = [header]
    for chrom, pos, ref, alt, filter_, *genotype_fields in rows:
        lines.append([chrom, pos, ".", ref, alt, ".", filter_, ".", *genotype_fields])
    meta_lines = "##fileformat=VCFv4.2\n" + "".join(
        f'##FORMAT=<ID={key},Number=1,Type=String,Description="">\n' for key in ("GT", "FT")
    )
    return meta_lines + "".join("\t".join(fields) + "\n" for fields in lines)


def test_vcf_reader_excludes_failed_filters_and_spanning_deletion_alleles(parse_content):
    text = format_vcf(
        [
            "1 1 A G,* PASS GT 0/1 2/2",
            "1 2 A G q10 GT 0/1 1/1",
            "1 3 A G . GT:FT 0/1:PASS 1/1:LowGQ",
            "1 4 A <NON_REF> . GT 0/0 0/0",
        ]
    )
    table = parse_content(text, "t.vcf")
    assert table.variables == ["1:1:A:G", "1:3:A:G"]
    assert table.values.tolist() == [[1, 1], [0, MISSING_CALL]]
    assert parse_content(text, "t.vcf", keep="failed").values.tolist() == [[1, 1, 1], [0, 2, 2]]


@pytest.mark.parametrize(("call", "expected"), [("0/1", 2), ("0/0/1/1", 4), ("1", 1)])
def test_vcf_reader_scales_haploid_calls_to_the_modal_ploidy(parse_content, call, expected):
    table = parse_content(
        format_vcf([f"1 1 A G . GT {call} {call} 1", "1 2 A G . GT 1 0 ."]), "t.vcf"
    )
    assert (table.values[2, 0], *table.values[:, 1]) == (expected, expected, 0, MISSING_CALL)


@pytest.mark.parametrize(
    ("chromosomes", "expected_n_variants"),
    [
        ("chr1 chr2 chrX chrY chrM", 2),
        ("1 22 23 26", 2),
        ("1 23 29", 3),
        ("1 23 X", 2),
        ("X X Y", 3),
        ("IX X XI", 3),
    ],
)
def test_sex_chromosomes_are_excluded_when_autosomes_are_present(
    parse_content, tmp_path, chromosomes, expected_n_variants
):
    names = chromosomes.split()
    text = format_vcf([f"{name} {j + 1} A G . GT 0/1 0/0" for j, name in enumerate(names)])
    bed_reader.to_bed(tmp_path / "t.bed", np.ones((2, len(names))), {"chromosome": names})
    assert (
        parse_content(text, "t.vcf").shape
        == read(tmp_path / "t.bed").shape
        == (2, expected_n_variants)
    )
    assert parse_content(text, "t.vcf", keep="sex-chromosomes").shape == (2, len(names))


@pytest.mark.parametrize(
    ("site_template", "call_strings"),
    [
        ("chr1 {} a g", ["0/0", "0/1", "1/1"]),
        ("1 {} A T,G", ["0/1", "0/2", "2/2"]),
        ("1 {} G A", ["1/1", "0/1", "0/0"]),
        ("1 {} AC A,GC", ["0/0", "2/1", "2/2"]),
    ],
)
def test_transform_matches_vcf_variants_by_allele(parse_content, site_template, call_strings):
    def make_records(site_template, call_strings):
        """Return a record per variant, in which genotype g is written as `call_strings[g]`."""
        return [
            f"{site_template.format(position)} . GT {' '.join(calls)}"
            for position, calls in enumerate(np.array(call_strings)[GENOTYPES.T], 1)
        ]

    model = DiscreteClustering().fit(
        parse_content(format_vcf(make_records("1 {} A G", ["0/0", "0/1", "1/1"])), "a.vcf")
    )
    decoy_records = make_records("1 {} A C", ["0/1"] * 3)  # Same positions, different ALT allele.
    new_table = parse_content(
        format_vcf(decoy_records + make_records(site_template, call_strings)[::-1]), "b.vcf"
    )
    assert_allclose(model.transform(new_table), model.embedding_)


def test_hapmap_reader_counts_alleles(parse_content):
    header = "rs# alleles chrom pos strand assembly# center protLSID assayLSID panel QCcode a b c"
    lines = [
        "s1 A/G 1 5 AG GG NN",
        "s2 C/T 1 6 Y C N",
        "s3 A/C/T 2 7 CT TT AA",
        "s4 NA 2 8 CC CT --",
        "s5 A/G X 9 AA AA GG",
    ]
    rows = [[*fields[:4], "+", *["NA"] * 6, *fields[4:]] for fields in map(str.split, lines)]
    table = parse_content("\n".join(map("\t".join, [header.split(), *rows])), "t.hmp.txt")
    assert (table.ids, table.variables) == (["a", "b", "c"], ["s1", "s2", "s3:C", "s3:T", "s4"])
    assert table.values.tolist() == [
        [1, 1, 1, 1, 0],
        [2, 0, 0, 2, 1],
        [MISSING_CALL, MISSING_CALL, 0, 0, MISSING_CALL],
    ]


@pytest.mark.parametrize(
    ("name", "text", "pattern"),
    [
        ("t.ped", "1 a 0 0 1 1 A G\n", "plink --file"),
        (
            "t.txt",
            "m1 m2 m3\n" + "".join(f"{id_} 1 120 122 -9 130\n" for id_ in "aabbcc"),
            "STRUCTURE",
        ),
        ("t.txt", "Voles\nloc1\nloc2\nPOP\nv1, 0102 0303\n", "GenePop"),
        ("t.dat", "2 2 4 1\nloc1\nloc2\n1 44 43\n", "FSTAT"),
        ("t.txt", "012901201201201201201\n" * 4, "EIGENSTRAT"),
        ("t.aln", ">one\nACGTACGTACGT-A\n", "FASTA"),
        ("T.RDS", "\x1f\x00", "readRDS"),
    ],
)
def test_unsupported_format_error_names_the_format_or_converter(parse_content, name, text, pattern):
    with pytest.raises(InputError, match=pattern):
        parse_content(text, name)


def test_format_option_overrides_unsupported_suffix(parse_content):
    assert parse_content("id a b\nx 1 2\ny 3 4\n", "t.ped", format="text").shape == (2, 2)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_plink_reader_matches_bed_reader(tmp_path, monkeypatch, is_streamed):
    calls = np.random.default_rng(0).choice([0, 1, 2, np.nan], (103, 57))
    path = tmp_path / "t.bed"
    bed_reader.to_bed(path, calls)
    monkeypatch.setattr(plink, "MAX_IN_MEMORY_BYTES", 0 if is_streamed else 2**28)
    monkeypatch.setattr(plink, "CHUNK_BYTES", 1000)
    expected = bed_reader.open_bed(path).read(dtype="int8")
    table = read(path)
    assert_array_equal(materialize_array(table.values), expected)
    column_indices = [50, 3, 4, 31]
    row_mask = np.arange(103) % 3 > 0
    subset = table.with_columns(column_indices).with_rows(row_mask).with_columns([0, 3])
    assert_array_equal(materialize_array(subset.values), expected[row_mask][:, [50, 31]])
    path.write_bytes(b"chr" + path.read_bytes()[3:])
    with pytest.raises(InputError, match=r"PLINK 1 \.bed"):
        read(path)
