"""Tests for the survey heuristics, and for similar inputs that must not trigger them."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import samples
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal

import radixel
from radixel import DiscreteClustering, InputError, RadixelWarning, read

LABELS = samples.make_labels(150, 3)
ITEMS = pd.DataFrame(1 + samples.make_survey_responses(LABELS, 8)).add_prefix("Q")


def inject_codes(frame, codes):
    """Replace 5% of the cells by random `codes`; return the new frame and the cells' mask."""
    missing_mask = default_rng(1).random(frame.shape) < 0.05
    return frame.mask(missing_mask, default_rng(2).choice(codes, frame.shape)), missing_mask


def make_text_frame(categories, n_rows=60):
    """Return a frame whose columns `a` and `b` both cycle through `categories`."""
    return pd.DataFrame({name: np.resize(categories, n_rows) for name in "ab"})


@pytest.mark.parametrize(
    "codes", [[9], [8, 9], [98, 99], [-9], [-1, -7, -8], [-99, 999], [77, 88], [55, 95, 99]]
)
def test_missing_codes_are_inferred_only_in_columns_with_a_shared_scale(parse_content, codes):
    frame, missing_mask = inject_codes(ITEMS, codes)
    table = parse_content(frame.assign(age=np.arange(150) % 95 + 5))
    assert_array_equal(np.isnan(table.values), np.c_[missing_mask, np.zeros(150, bool)])
    assert str(codes[-1]) in table.notes[-1]


def test_missing_codes_are_inferred_in_genotypes_and_sliders_unless_kept(parse_content):
    for values, code in (
        (samples.make_genotypes(LABELS, 900), 9),
        (default_rng(0).integers(101, size=(150, 6)), 999),
    ):
        frame, missing_mask = inject_codes(pd.DataFrame(values).add_prefix("v"), [code])
        assert_array_equal(np.isnan(parse_content(frame).values), missing_mask)
        assert_array_equal(parse_content(frame, keep="codes").values, frame)


@pytest.mark.parametrize("seed", range(8))
def test_missing_codes_are_not_inferred_in_counts_or_wide_scales(parse_content, seed):
    rng = default_rng(seed)
    for values in (
        rng.poisson(rng.gamma(0.6, 2, 40), (30, 40)),
        rng.negative_binomial(0.4, 0.4, (80, 12)),
        rng.negative_binomial(0.1, 0.15, (40, 300)),
        rng.integers(1, 10, (40, 6)),
        2 * rng.integers(5, size=(60, 6)) + 1,
        rng.integers(0, 100, (40, 6)),
        np.c_[rng.integers(1, 6, (60, 6)), rng.integers(1, 10, (60, 3))],
    ):
        assert_array_equal(parse_content(pd.DataFrame(values).add_prefix("v")).values, values)


@pytest.mark.parametrize("missing", ["-1,-7,refused", "-1, -7,refused", ["-1,-7", "refused"]])
def test_missing_option_accepts_a_list(parse_content, missing):
    table = parse_content("a,b\n1,-1\n1,-7\n0,refused\n3,3\n", missing=missing)
    assert (np.isnan(table.values) | np.isin(table.values, table.missing_codes)).sum() == 3


def test_missing_option_accepts_a_token_containing_a_comma(parse_content):
    table = parse_content(make_text_frame(["No", "No, never", "Yes"]), missing="No, never")
    assert table.categories[0].levels == ("No", "Yes")


def test_read_shifts_symmetric_scales_and_rejects_ambiguous_negatives(parse_content):
    responses = default_rng(0).integers(-2, 3, (60, 5))
    frame = pd.DataFrame(responses).add_prefix("v")
    table = parse_content(frame)
    assert_array_equal(table.values, responses + 2)
    assert table.categories[0] == (("-2", "-1", "0", "1", "2"), True)
    with pytest.raises(InputError, match=r"--missing -1.*--order"):
        parse_content(frame.clip(lower=-1))
    assert_array_equal(
        parse_content(frame.clip(lower=-1), order="-1<0<1<2").values, responses.clip(-1) + 1
    )
    with pytest.raises(InputError, match="--missing -1"):
        parse_content(inject_codes(frame.abs() % 2, [-1])[0])


@pytest.mark.parametrize(
    "scale",
    [
        "Strongly disagree|Disagree|Neither agree nor disagree|Agree|Strongly agree",
        "Disagree strongly|Disagree|Disagree a little|Neutral|Agree a little|Agree strongly",
        "Very dissatisfied|Somewhat dissatisfied|Somewhat satisfied|Very satisfied",
        "Extremely unlikely|Unlikely|Neutral|Likely|Very likely|Extremely likely",
        "Very unfavorably|Somewhat unfavorably|Neither (neutral)|Somewhat favorably|Very favorably",
        "Not at all important|Not very important|Somewhat important|Important|Very important",
        "No, not at all rude|Yes, somewhat rude|Yes, very rude",
        "Strongly oppose|Tend to oppose|Tend to support|Strongly support",
        "Never|Rarely|Sometimes|Often|Always",
        "Never|Once a year or less|Monthly|A few times a week|Every day",
        "Very poor|Poor|Fair|Good|Excellent",
        "Definitely not|Probably not|Might or might not|Probably yes|Definitely yes",
        "Under 18|18\u201329|30 to 44|45-60 years|> 60",
        "Less than $9,999|$10,000 - $24,999|$25k-$100k|$100,001 or more",
        "None|1|2-4|5+",
        "Less than a year|1-3 years|4 years or more",
        "Under 6 months|6-12 months|1-2 years",
        "Not at all distressed|Somewhat distressed|Very distressed",
        "Very unfamiliar|Unfamiliar|Neutral|Familiar|Very familiar",
        "strongly_disagree|disagree|agree|strongly_agree",
        "1 - Never|2|3|4 - Always",
        "1 = Disagree|2 = Neutral|3 = Agree",
    ],
)
def test_english_scales_are_ordered_and_dont_know_is_missing(parse_content, scale):
    categories = scale.split("|")
    frame = make_text_frame([*categories, "Don\u2019t know"])
    table = parse_content(frame)
    assert table.categories[0] == (tuple(categories), True)
    assert_array_equal(table.values[: len(categories) + 1, 0], [*range(len(categories)), np.nan])
    assert not parse_content(frame, keep="text").categories[0].ordered


@pytest.mark.parametrize(
    "categories",
    [
        "Yes|No|Don't know",
        "Agree|Disagree|Banana",
        "Paris|Very old Paris|Rome",
        "1 - Paris|2 - Rome|3 - Oslo",
        "1-5|3-8|9-12",
        "10-20 cm|21-30 kg|31-40 km",
        "Never|Sometimes|Red",
        "Insurance|Retail|Neutral",
    ],
)
def test_unrecognized_categories_stay_nominal(parse_content, categories):
    table = parse_content(make_text_frame(categories.split("|")))
    assert table.categories[0] == (tuple(sorted(categories.split("|"))), False)


def test_item_with_unobserved_categories_shares_the_scale_of_other_items(parse_content):
    categories = ["Never", "Rarely", "Sometimes", "Often"]
    frame = make_text_frame(categories).assign(b=np.resize(["Often", "Never"], 60))
    assert parse_content(frame).values[:2, 1].tolist() == [3, 0]


def test_order_option_sets_and_validates_category_order(parse_content):
    frame = make_text_frame(["<5 cm", "tall", "Short", "n/a", "Not sure"]).assign(c=["x", "y"] * 30)
    for order in ("<5 cm<short<tall", "a,b=<5 cm < short < tall"):
        assert_array_equal(
            parse_content(frame, order=order).values[:5, 0], [0, 2, 1, np.nan, np.nan]
        )
    for order, pattern in {
        "a=short<tall": "'<5 cm'",
        "p<q": "--order 'p<q'",
        "tall": "--order 'tall'.* two",
    }.items():
        with pytest.raises(InputError, match=pattern):
            parse_content(frame, order=order)


def test_ordinal_kind_does_not_order_text_alphabetically(run_cli):
    make_text_frame(["north", "east", "south"]).to_csv("t.csv", index=False)
    output = run_cli("inspect", "t.csv", "--kind", "*=ordinal")
    assert "Kind of data: nominal" in output
    assert "--order" in output


@pytest.mark.parametrize("separator", [", ", ",", ";", " | ", "\n"])
@pytest.mark.parametrize(
    "options",
    [
        ["Bus", "Car", "Ferry", "Tram"],
        ["1", "2", "3", "4"],
        ["Books, comics", "Film", "Radio", "TV (live, or not)"],
    ],
)
def test_multi_select_column_expands_to_indicators(parse_content, separator, options):
    selection_mask = default_rng(0).random((150, 4)) < 0.5
    cells = [separator.join(np.compress(row, options)) for row in selection_mask]
    cells[0] += separator + "something typed in"
    frame = pd.concat([pd.DataFrame({"Uses": cells}), ITEMS], axis=1)
    table = parse_content(frame)
    assert table.variables[:5] == [*(f"Uses: {option}" for option in options), "Q0"]
    assert_array_equal(table.values[:, :4], selection_mask)
    assert parse_content(frame, keep="lists", use="*").variables[0] == "Uses"


@pytest.mark.parametrize(
    "categories",
    [
        ["Yes, often", "Yes, rarely", "No, often", "No, rarely", "Maybe, often", "Maybe, rarely"],
        ["Paris, France", "Lyon, France", "Rome, Italy", "Oslo"],
        ["a;b;c", "b;a;c", "c;a;b", "a;c;b", "c;b;a"],
        ["good", "very good", "not good", "bad", "very bad", "not bad"],
        ["A|A", "A|G", "G|A", "G|G"],
    ],
)
def test_single_choice_column_with_separators_is_not_expanded(parse_content, categories):
    assert parse_content(make_text_frame(categories)).variables == ["a", "b"]


@pytest.mark.parametrize("format_list", [" ".join, str])
def test_multi_select_parses_kobo_and_python_list_syntax(parse_content, format_list):
    selection_mask = default_rng(0).random((150, 4)) < 0.5
    options = ["bus", "car", "mini_bus", "tram"]
    table = parse_content(
        ITEMS.assign(m=[format_list(np.compress(row, options).tolist()) for row in selection_mask])
    )
    assert table.variables[8:] == [f"m: {option}" for option in options]
    assert_array_equal(table.values[:, 8:], selection_mask)


def test_missing_code_inference_keeps_values_of_item_on_another_scale(parse_content):
    responses = np.resize([0, 1, 2, 3, 4, 0, 6, 7, 8], 150)
    table = parse_content(inject_codes(ITEMS, [9])[0].assign(a=responses))
    assert_array_equal(table.values[:, -1], responses)


def test_stata_value_labeled_as_refusal_is_missing(tmp_path):
    value_labels = {"Q0": {1: "Unlike me", 4: "Like me", 9: "Refused"}}
    frame, missing_mask = inject_codes(ITEMS[["Q0"]], [9])
    pyreadstat.write_dta(frame, tmp_path / "t.dta", variable_value_labels=value_labels)
    assert_array_equal(np.isnan(read(tmp_path / "t.dta").values), missing_mask)


def test_qualtrics_question_row_is_skipped_without_import_ids(parse_content):
    header_lines = [
        "StartDate,EndDate,Progress,ResponseId,Q1,Q_trust",
        "Start Date,End Date,Progress,Response ID,How?,Who?",
    ]
    table = parse_content(
        "\n".join(
            [*header_lines, *(f"2024-01-01,2024-01-01,100,R_{i},{i % 3},1" for i in range(20))]
        )
    )
    assert (table.shape, table.variables) == ((20, 2), ["Q1", "Q_trust"])


def test_categories_merge_across_dash_and_quote_variants(parse_content):
    table = parse_content(
        make_text_frame(["it's so-so", "it\u2019s so\u2013so", "it's so - so", "fine"])
    )
    assert len(table.categories[0].levels) == 2


@pytest.mark.parametrize(
    "names",
    [
        "Status|Progress|Duration (in seconds)|UserLanguage|DistributionChannel|Q9_Click Count",
        "start|deviceid|_status|__version__",
        "lastpage|startlanguage|seed|interviewtime",
        "redcap_event_name|intake_complete",
        "Collector ID|Custom Data 1|IP Address",
        "Timestamp|Username|Score",
        "Start time|Completion time|Language|Points - Q1",
    ],
)
def test_survey_platform_columns_become_metadata(parse_content, names):
    table = parse_content(ITEMS.assign(**dict.fromkeys(names.split("|"), LABELS)))
    assert (table.variables, list(table.metadata)) == (list(ITEMS), names.split("|"))


def test_platform_column_names_stay_variables_without_a_platform_signature(parse_content):
    frame = ITEMS.assign(Status=LABELS, Progress=LABELS, start=LABELS, Score=LABELS, mobile=LABELS)
    frame = frame.assign(homework_complete=LABELS, course_complete=LABELS)
    assert parse_content(frame).variables == list(frame)


def test_read_excludes_measurements_and_phone_numbers_but_rejects_stray_decimals(parse_content):
    phone_numbers = default_rng(0).integers(2 * 10**9, 9 * 10**9, 150)
    phone_strings = [f"+1 {n}" if n % 5 == 0 else str(n) for n in phone_numbers]
    table = parse_content(
        ITEMS.assign(
            bmi=default_rng(0).normal(25, 3, 150).round(1), work=phone_numbers, home=phone_strings
        )
    )
    assert (table.variables, list(table.metadata)) == (list(ITEMS), ["bmi", "work", "home"])
    with pytest.raises(InputError, match="whole numbers"):
        parse_content(ITEMS.assign(Q0=[2.5, *ITEMS.Q0[1:]]))
    with pytest.raises(InputError, match="whole numbers"):
        parse_content(pd.DataFrame(default_rng(0).normal(50, 9, (150, 6)).round(1)).add_prefix("v"))


def test_integer_ids_drop_trailing_decimal_zero(parse_content):
    assert parse_content("id,a\n3434275578.0,1\n12.0,2\n,3\n").ids == ["3434275578", "12", "row 3"]
    assert parse_content("id,a\n1.0,1\n1.1,2\n").ids == ["1.0", "1.1"]


def make_mixed_survey():
    """Return a survey with missing codes, text scales, a multi-select column and signed scales."""
    categories = np.array(["Never", "Sometimes", "Always", "Not sure"])
    text_items = categories[samples.make_survey_responses(LABELS, 2)]
    selection_mask = default_rng(0).random((150, 3)) < np.array([0.2, 0.5, 0.8])[LABELS, None]
    signed_items = pd.DataFrame(default_rng(0).integers(-3, 4, (150, 3))).add_prefix("s")
    uses = [";".join(np.compress(row, ["bus", "car", "tram"])) for row in selection_mask]
    frame, _ = inject_codes(ITEMS, [98, 99])
    return frame.assign(a=text_items[:, 0], b=text_items[:, 1], uses=uses, **signed_items)


def test_predict_applies_fitted_parsing_rules_to_few_rows(run_cli, write_file):
    frame = make_mixed_survey()
    run_cli("cluster", write_file(frame), "-o", "out")
    fitted_coordinates = pd.read_csv("out/clusters.csv").filter(like="z")
    model = radixel.load("out/model.radixel")
    for row_index in np.flatnonzero(frame.Q0 > 9)[:3]:
        path = write_file(frame.iloc[[row_index]], "new.csv")
        run_cli("predict", "out/model.radixel", path, "-o", "p.csv")
        expected = fitted_coordinates.iloc[[row_index]]
        assert_allclose(pd.read_csv("p.csv").filter(like="z"), expected, atol=1e-6)
        assert_allclose(model.transform(read(path, model=model)), expected, atol=1e-6)
    unsigned_frame = frame.drop(columns=["s0", "s1", "s2"])
    model = DiscreteClustering().fit(read(write_file(unsigned_frame)))
    path = write_file(unsigned_frame[:6], "new.csv")
    assert_allclose(model.transform(read(path)), model.embedding_[:6])


def test_fit_gives_same_embedding_for_frame_and_file(parse_content):
    frame = make_mixed_survey().drop(columns="uses")
    with pytest.warns(RadixelWarning, match="98, 99|Not sure"):
        model = DiscreteClustering().fit(frame)
    assert_allclose(model.embedding_, DiscreteClustering().fit(parse_content(frame)).embedding_)
    assert_allclose(model.transform(frame[:5]), model.embedding_[:5])
    nominal_model = DiscreteClustering(kind="nominal").fit(frame.iloc[:, :10])
    assert nominal_model.model_.schema.rules.codes == ()


def test_fit_warns_about_id_and_date_columns_in_frame():
    dates = [f"2024-03-{1 + i % 28:02}" for i in range(150)]
    frame = ITEMS.assign(user_id=range(150), code=[f"r{i}" for i in range(150)], when=dates)
    assert "'user_id', 'code', 'when'" in DiscreteClustering(3).fit(frame).warnings_[0]
    assert "ids" not in str(DiscreteClustering(3).fit(ITEMS.assign(party_id=LABELS)).warnings_)


@pytest.mark.parametrize("name", ["t.sav", "t.dta", "t.xpt"])
def test_stat_package_reader_keeps_question_text_and_value_labels(tmp_path, name):
    writers = {
        "sav": pyreadstat.write_sav,
        "dta": pyreadstat.write_dta,
        "xpt": pyreadstat.write_xport,
    }
    has_value_labels = name != "t.xpt"  # The XPORT format cannot store value labels.
    options = {"column_labels": {"Q1": "How is it going?"}}
    if has_value_labels:
        options["variable_value_labels"] = {"Q0": {1: "10", 2: "5", 3: "7", 4: "1"}}
    writers[name[2:]](ITEMS, tmp_path / name, **options)
    table = read(tmp_path / name)
    assert table.annotations["question"][:2] == [None, "How is it going?"]
    assert_array_equal(table.values[:, 1:], ITEMS.iloc[:, 1:])
    label_sets = [set(encoding.levels) for encoding in table.categories.values()]
    assert label_sets == ([{"10", "5", "7", "1"}] if has_value_labels else [])
