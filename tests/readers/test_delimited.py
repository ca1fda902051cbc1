"""Tests for delimited text: each file parses like the clean file or raises a specific error."""

import gzip
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from radixel import InputError, read
from radixel.readers.labels import read_labels
from radixel.table.schema import Schema

CLEAN_CSV = "sample,a,b c,d\n007,1,0,12000\nS2,5,2,0\nS3,0,100000,3\nS4,4,4,1\n"
EXPECTED_VALUES = [[1, 0, 12000], [5, 2, 0], [0, 100000, 3], [4, 4, 1]]
SEMICOLON_CSV = CLEAN_CSV.replace(",", ";")


FORMAT_VARIANTS = {
    "clean": CLEAN_CSV,
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "semicolons": SEMICOLON_CSV,
    "pipes": CLEAN_CSV.replace(",", "|"),
    "aligned": CLEAN_CSV.replace("b c", '"b c"').replace(",", "   "),
    "bom": "\ufeff" + CLEAN_CSV,
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "no-last-newline": CLEAN_CSV.strip(),
    "title": "Counts, spring survey\n\n" + CLEAN_CSV,
    "padded-title": "Counts,,,\n,,,\n" + CLEAN_CSV,
    "comments": "# made by, a, tool, today\n# v2\n" + CLEAN_CSV,
    "sep-line": "sep=;\n" + SEMICOLON_CSV,
    "empty-rows": CLEAN_CSV.replace("\nS3", "\n\n,,,\nS3") + "\n\n",
    "empty-column": CLEAN_CSV.replace("\n", ",\n"),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "quotes": "".join('"' + '","'.join(line.split(",")) + '"\n' for line in CLEAN_CSV.splitlines()),
    "decimals": CLEAN_CSV.replace(",5,", ",5.0,").replace("100000", "1e+05"),
    "full-width": CLEAN_CSV.replace(",5,", ",\uff15,"),
    "decimal-commas": SEMICOLON_CSV.replace(";5;", ";5,0;"),
    "thousands": CLEAN_CSV.replace("12000", '"12,000"').replace("100000", "100 000"),
    "dotted-thousands": SEMICOLON_CSV.replace("12000", "12.000").replace("100000", "100.000"),
    "margin": "".join(f",,{line}\n" for line in ["", *CLEAN_CSV.splitlines()]),
    "ids-last": "".join(
        "{2},{0}\n".format(*line.partition(",")) for line in CLEAN_CSV.splitlines()
    ),
    "r-header": CLEAN_CSV.removeprefix("sample,"),
    "totals": CLEAN_CSV + "Total,10,100006,12004\n",
    "footnote": CLEAN_CSV + "\nSource: our own survey\n",
}


@pytest.mark.parametrize("name", FORMAT_VARIANTS)
def test_read_parses_format_variants_like_the_clean_file(parse_content, name):
    table = parse_content(FORMAT_VARIANTS[name])
    assert_array_equal(table.values, EXPECTED_VALUES)
    assert (table.ids, table.variables) == (["007", "S2", "S3", "S4"], ["a", "b c", "d"])


def test_read_handles_compression_and_non_utf8_encodings(parse_content, tmp_path):
    assert_array_equal(
        parse_content(gzip.compress(CLEAN_CSV.encode()), "table.csv.gz").values, EXPECTED_VALUES
    )
    with zipfile.ZipFile(tmp_path / "table.zip", "w") as archive:
        archive.writestr("inner.csv", CLEAN_CSV)
    assert_array_equal(read(tmp_path / "table.zip").values, EXPECTED_VALUES)
    for encoding in ("cp1252", "utf-16"):
        content = CLEAN_CSV.replace("S2", "Seán").encode(encoding)
        with pytest.raises(InputError, match=r"UTF-8.*--encoding"):
            parse_content(content)
        assert parse_content(content, encoding=encoding).ids[1] == "Seán"


@pytest.mark.parametrize("last_cell", ["7", "7.0", "NA", " 7 ", "3000000000"])
@pytest.mark.parametrize("shape", [(300, 5), (12, 2500)])
def test_read_parses_irregular_last_cell_of_tall_or_wide_table(parse_content, shape, last_cell):
    values = np.random.default_rng(0).poisson(3, shape).astype(float)
    cells = values.astype(int).astype(str).astype(object)
    cells[-1, -1] = last_cell
    values[-1, -1] = np.nan if last_cell == "NA" else float(last_cell)
    lines = [
        ["id", *(f"v{j}" for j in range(shape[1]))],
        *([f"s{i}", *row] for i, row in enumerate(cells)),
    ]
    assert_array_equal(parse_content("\n".join(map(",".join, lines))).values, values)


def test_read_detects_qiime_mothur_featurecounts_and_plink_headers(parse_content):
    qiime = parse_content(
        "# Constructed from biom file\n#OTU ID\tA\tB\ttaxonomy\n"
        "o1\t1.0\t2.0\tk; p\no2\t0.0\t5.0\tk; q\n"
    )
    assert (qiime.ids, qiime.variables) == (["A", "B"], ["o1", "o2"])
    assert qiime.annotations == {"taxonomy": ["k; p", "k; q"]}
    assert_array_equal(qiime.values, [[1, 0], [2, 5]])
    mothur = parse_content(
        "label\tGroup\tnumOtus\tO1\tO2\n0.03\t1_1\t2\t4\t5\n0.03\t1_2\t2\t0\t1\n0.05\t1_1\t1\t9\n"
    )
    assert (mothur.ids, mothur.values.tolist()) == (["1_1", "1_2"], [[4, 5], [0, 1]])
    featurecounts = parse_content(
        "# Program\nGeneid\tChr\tStart\tEnd\tStrand\tLength\tx\ty\ng\tI\t1\t9\t+\t9\t3\t4\n"
    )
    assert (featurecounts.ids, featurecounts.values.tolist()) == (["x", "y"], [[3], [4]])
    plink_raw = parse_content(
        "FID IID PAT MAT SEX PHENOTYPE s1_A s2_C\nf p1 0 0 1 -9 2 NA\nf p2 0 0 2 -9 0 1\n"
    )
    assert_array_equal(plink_raw.values, [[2, np.nan], [0, 1]])


def test_read_excludes_numeric_annotation_columns_from_observations(parse_content):
    text = "gene,chr,start,a,b\n7157,17,500,1,2\n672,X,90,0,5\n__no_feature,,,99,99\n"
    for content in (text, text.partition("__")[0]):
        genes = parse_content(content, observations="columns")
        assert (genes.ids, genes.variables) == (["a", "b"], ["7157", "672"])
        assert list(genes.annotations) == ["chr", "start"]
    genes = parse_content("gene,start,end\ng,1,2\nh,0,3\n", observations="columns")
    assert genes.ids == ["start", "end"]
    taxa = parse_content("#OTU ID\tA\tB\ttaxonomy\tConfidence\no1\t1\t2\t\t0.9\no2\t0\t5\t\t1\n")
    assert taxa.ids == ["A", "B"]


def test_separator_detection_ignores_semicolons_in_taxonomy(parse_content):
    assert parse_content("#OTU ID,A,B,taxonomy\no1,1,2,k; p\no2,0,5,k; q\n").ids == ["A", "B"]


def test_categories_merge_unicode_equivalent_labels(parse_content):
    assert len(parse_content("id,drink\n1,th\xe9\n2,the\u0301\n3,milk\n").categories[0].levels) == 2


def test_id_inference_accepts_unique_and_rejects_repeated_first_column(parse_content):
    assert parse_content("Plot,a,b\n12,1,2\n7,0,3\n45,1,1\n").ids == ["12", "7", "45"]
    text = "PartyID,a\n" + "left,1\nright,0\n" * 3
    with pytest.raises(InputError, match=r"--use '\*'"):
        parse_content(text)
    assert parse_content(text, use="*").variables == ["PartyID", "a"]


def test_header_detection_handles_one_cell_line_above_two_columns(parse_content):
    for text in ("Counts\nkey,n\na,1\nb,4\n", "n\na,1\nb,4\n"):
        table = parse_content(text)
        assert (table.ids, table.variables) == (["a", "b"], ["n"])


@pytest.mark.parametrize(
    "text",
    [
        "Labels\nid,g\n1,a\n2,b\n3,c\n",
        "id,g\n1.0,a\n2.0,b\n3.0,c\n",
        "a,1\nb,2\nc,3\n",
        '"","id","g"\n"1",3,c\n"2",1,a\n"3",2,b\n',
    ],
)
def test_read_labels_matches_every_id(parse_content, tmp_path, text):
    path = tmp_path / "labels.csv"
    path.write_text(text)
    matched = read_labels(str(path), parse_content("id,a,b\n1,1,2\n2,0,3\n3,1,2\n"), "--labels")
    assert (list(matched.columns.values()), matched.notes) == ([["a", "b", "c"]], [])


def test_header_detection_keeps_every_data_row(parse_content):
    assert parse_content("1,0,0\n3,1,2\n0,0,4\n").shape == (3, 3)
    assert parse_content("s1,4,0\ns2,3,1\n").ids == ["s1", "s2"]
    assert parse_content("name,1990,1991\nAnn,4,0\nBo,3,1\n").variables == ["1990", "1991"]


def test_read_normalizes_categories_and_excludes_ids_timestamps_and_free_text(parse_content):
    responses = ["Yes", " yes.", "None", "YES ", "", "None"] * 7
    rows = [
        f"2020-01-{1 + i % 28:02} 10:00:00,{9000 + 7 * i},{response},I think {i},{i % 3}"
        for i, response in enumerate(responses)
    ]
    table = parse_content("\n".join(["Timestamp,RespondentID,pets,comment,kids", *rows]))
    assert table.variables == ["pets", "kids"]
    assert [label.lower() for label in table.categories[0].levels] == ["none", "yes"]
    assert_array_equal(table.values[:6, 0], [1, 1, 0, 1, np.nan, 0])
    assert all(name in " ".join(table.notes) for name in ("Timestamp", "comment"))
    assert table.ids[:2] == ["9000", "9007"]


def test_categories_preserve_case_of_genotypes(parse_content):
    assert parse_content("id,g\n1,AA\n2,Aa\n3,aa\n").categories[0].levels == ("AA", "Aa", "aa")


def test_use_and_drop_select_columns_by_name_glob_and_position(parse_content):
    for selector in ("a,d", "[ad]", "2,4", ["A", "4-4"]):
        table = parse_content(CLEAN_CSV, use=selector)
        assert (table.variables, list(table.metadata)) == (["a", "d"], ["b c"])
    assert parse_content(CLEAN_CSV, drop="3-").variables == ["a"]
    assert parse_content(CLEAN_CSV, observations="columns", drop="S2,d").shape == (2, 3)


def test_long_format_sums_duplicates_into_sparse_matrix(parse_content):
    text = "site,species,n\nx,ant,2\ny,bee,1\nx,ant,3\ny,,4\n"
    assert parse_content(text, long="site,species,n").values.toarray().tolist() == [[5, 0], [0, 1]]
    assert parse_content(text, long="site,species").values.toarray().tolist() == [[2, 0], [0, 1]]


def test_blank_and_missing_options_control_missing_cells(parse_content):
    text = "id,a,b\nx,,30\ny,12,\nz,,5\n"
    with pytest.raises(InputError, match="--blank"):
        parse_content(text)
    assert parse_content(text, blank="zero").values.tolist() == [[0, 30], [12, 0], [0, 5]]
    text = CLEAN_CSV.replace(",5,", ",-9,").replace(",3\n", ",n.d.\n")
    with parse_content(text, missing=[-9, "n.d."]).as_matrix() as matrix:
        assert matrix.row_summary.n_missing.tolist() == [0, 1, 1, 0]


def test_read_combines_two_header_rows(parse_content):
    text = "id,Seen,,,Age\n,A,B,C,Response\n" + "".join(f"{i},x,,y,{i % 2}\n" for i in range(5))
    with pytest.raises(InputError, match="--header-rows 2"):
        parse_content(text.replace("Response", "Years"))
    expected = ["Seen: A", "Seen: B", "Seen: C", "Age: Response"]
    assert parse_content(text, header_rows=2).variables == expected
    # "Response" identifies a SurveyMonkey export, which needs no `header_rows`.
    assert parse_content(text).variables == expected


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        (CLEAN_CSV.replace(",5,", ",10\u00b3,"), "'a'.*row 2.*'10\u00b3'"),
        ('a,b\n"x","1"\n"y","', "truncated"),
        ("1 3:1 9:1 12:1\n0 2:1 9:1 11:1\n", "--format svmlight"),
        (CLEAN_CSV.replace(",5,", ",0.25,"), r"whole numbers.*'S2'.*'a'"),
        (CLEAN_CSV.replace(",5,", ",5x,"), r"'a'.*row 2.*'5x'"),
        ("id,a,b\nx,-,2\ny,-,-\nz,7,-\n", r"'a'.*--missing '-'.*--blank zero"),
        (CLEAN_CSV + CLEAN_CSV.replace("S", "T"), "Row 5 .*repeats the header"),
        ("Survey, spring, north\nid,a,b\nx,1,2\ny,0,3\n", "--header-rows 2"),
        ("id,q,r,n\n1,a,b,#DIV/0!\n2,b,a,3\n3,a,a,1\n", "'n'.*row 1.*#DIV/0!"),
        (CLEAN_CSV.replace("S3", "S2"), "'S2'.*--id"),
        (CLEAN_CSV.replace("S4,4", "S4,4,4,4"), "Row 5 .*6 cells"),
    ],
)
def test_malformed_file_error_identifies_the_cause(parse_content, text, pattern):
    with pytest.raises(InputError, match=pattern):
        parse_content(text)


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(CLEAN_CSV)),
            st.integers(0, 6),
            st.text(',;\t\n\r" #.-e0129aN\0é', max_size=4),
        ),
        max_size=4,
    ),
    st.sampled_from([None, "columns"]),
)
def test_corrupted_file_yields_table_or_input_error_without_chained_cause(
    tmp_path_factory, edits, observations
):
    text = CLEAN_CSV
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    for start, length, replacement in edits:
        text = text[:start] + replacement + text[start + length :]
    path.write_bytes(text.encode())
    try:
        table = read(path, observations=observations)
    except InputError as error:
        cause = error.__cause__
    else:
        assert len(table.variables) == table.shape[1]
        cause = None
    assert cause is None


def make_survey_rows(n_rows=40):
    """Return a header and `n_rows` rows of three text columns and two numeric columns."""
    responses = ["Agree fully", "Disagree", "Neither"]
    return [
        ["q1", "q2", "q3", "age", "kids"],
        *(
            [*(responses[i // step % 3] for step in (1, 2, 5)), f"{20 + i}", f"{i % 3}"]
            for i in range(n_rows)
        ),
    ]


def format_csv(rows):
    return "".join(",".join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("column_index", "row_indices", "token"), [(3, [5, 9, 11], "Rather not say"), (4, [5], "two")]
)
def test_text_token_in_numeric_survey_column_is_reported(
    parse_content, column_index, row_indices, token
):
    cells = make_survey_rows()
    for row_index in row_indices:
        cells[row_index][column_index] = token
    with pytest.raises(InputError, match=f"row 5 .*--missing '{token}'"):
        parse_content(format_csv(cells))
    assert np.isnan(parse_content(format_csv(cells), missing=token).values).sum() == len(
        row_indices
    )


def test_text_token_at_end_of_short_numeric_scale_is_a_category(parse_content):
    table = parse_content(format_csv(make_survey_rows()).replace(",2\n", ",2 or more\n"))
    assert table.categories[4].levels == ("0", "1", "2 or more")


def test_question_text_row_is_not_read_as_data(parse_content):
    names, *rows = (row[:3] for row in make_survey_rows())
    questions = ["Is it safe?", "Is it fair?", "Is it fun?"]
    with pytest.raises(InputError, match="--header-rows 2"):
        parse_content(format_csv([names, questions, *rows]))
    qualtrics = [names, questions, [f'"{{""ImportId"":""{name}""}}"' for name in names], *rows]
    assert_array_equal(
        parse_content(format_csv(qualtrics)).values,
        parse_content(format_csv([names, *rows])).values,
    )


@pytest.mark.parametrize("footer", ["Source: our own survey", "```", "Total,,,1580,39"])
def test_read_skips_footer_of_table_without_ids(parse_content, footer):
    assert_array_equal(
        parse_content(format_csv(make_survey_rows()) + footer).values,
        parse_content(format_csv(make_survey_rows())).values,
    )


def test_read_keeps_last_row_with_one_response(parse_content):
    assert parse_content(format_csv(make_survey_rows()) + "Agree fully,,,,").shape == (41, 5)


def test_read_parses_single_column_of_phrases(parse_content):
    table = parse_content("answer\nAgree fully\nAgree partly\nAgree fully\n")
    assert (table.variables, table.values.tolist()) == (["answer"], [[0], [1], [0]])


def test_read_encodes_booleans_as_zero_and_one(parse_content):
    table = parse_content("site,a,b\nx,TRUE,False\ny,FALSE,True\nz,NA,True\n")
    assert_array_equal(table.values, [[1, 0], [0, 1], [np.nan, 1]])
    assert not table.categories


def test_read_detects_otu_table_with_id_column_in_later_position(parse_content):
    table = parse_content(",#OTU ID,A,B\n0,o1,1,2\n1,o2,0,5\n")
    assert (table.ids, table.variables) == (["A", "B"], ["o1", "o2"])
    assert parse_content("B,taxonomy,#OTU ID,A\n2,k,o1,1\n5,k,o2,0\n").ids == ["B", "A"]


def test_id_inference_finds_numeric_ids_in_later_column(parse_content):
    table = parse_content(
        "q,RespondentID\n" + "".join(f"{i % 3},{900 - 7 * i}\n" for i in range(12))
    )
    assert (table.ids[:2], table.variables) == (["900", "893"], ["q"])


def test_read_encodes_blank_checkbox_cells_as_zero(parse_content):
    text = "id,tea,milk,snp,q\n1,Tea,1,AA,a\n2,,1,,b\n3,Tea,,AA,\n4,,,,\n"
    table = parse_content(text)
    assert_array_equal(table.values[:, :2], [[1, 1], [0, 1], [1, 0], [np.nan, np.nan]])
    assert table.categories[2].levels == ("AA",)
    assert np.isnan(parse_content(text, blank="missing").values[1, 0])
    # A single row is too little to infer checkbox columns from, so the fitted schema decides.
    new_table = parse_content("id,tea,milk,snp,q\nx,,1,,a\n")
    assert_array_equal(
        Schema.from_table(table).conform_table(new_table).values, [[0, 1, np.nan, 0]]
    )


@pytest.mark.parametrize(("separator", "token"), [(" ", "NA"), (",", ""), ("\t", "."), (",", "NA")])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_wide_table_with_missing_cells_avoids_csv_module_fallback(
    parse_content, separator, token, line_ending, monkeypatch
):
    monkeypatch.delattr("radixel.readers.body._parse_with_csv_module")
    values = np.random.default_rng(0).choice([0, 1, 2**24 + 1, np.nan], (8, 2100))
    values[-1, -3:] = np.nan
    ids = ["NA", *"abcdefg"]
    rows = [
        ["1", id_, *(token if np.isnan(cell) else f"{cell:.0f}" for cell in row)]
        for id_, row in zip(ids, values, strict=True)
    ]
    lines = map(separator.join, [["run", "id", *(f"v{j}" for j in range(2100))], *rows])
    table = parse_content(line_ending.join(lines), id="id", drop="run")
    assert_array_equal(table.values, values)
    assert table.ids == ids


def test_conform_table_does_not_infer_checkboxes_from_new_rows(parse_content):
    schema = Schema.from_table(parse_content("id,q,n\nx,a,1\ny,b,3\nz,a,2\n"))
    conformed = schema.conform_table(parse_content("id,q,n\nv,b,1\nw,a,\n"))
    assert_array_equal(conformed.values, [[1, 1], [0, np.nan]])
