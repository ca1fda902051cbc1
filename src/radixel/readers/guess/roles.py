"""Telling ids, timestamps, free text, totals, measurements and a platform's own columns from
variables."""

import re

import numpy as np
import polars as pl

from radixel._base.errors import InputError
from radixel.readers.guess.counts import common_total
from radixel.readers.guess.knowledge import KNOWN, matching
from radixel.readers.guess.layouts import names_a_feature
from radixel.readers.guess.lists import listed_options
from radixel.readers.raw_table import RawTable, parse_numbers, try_parse_numbers
from radixel.table.frames import map_columns
from radixel.table.text_keys import compute_text_keys

_OBSERVED = (
    "sample|subject|respondent|participant|patient|person|user|case|record|cell|row|"
    "site|plot|station|specimen|individual"
)
_ID_NAME = re.compile(
    r"^$|^unnamed: ?0$|(^|[\W_])id(entifier)?$|^id[\W_]|(?-i:[a-z]I[Dd])$|"
    rf"^#?({_OBSERVED})s?"
    r"[\W_]?(id|name|no|number)?$|^(barcode|index|name|rownames|responseid|caseid|seqn)$",
    re.IGNORECASE,
)
_FEATURE_NAME = re.compile(r"gene|entrez|feature|probe|taxid|^#?(otu|asv)s?$", re.IGNORECASE)
# A spreadsheet's dashes and errors, and an accountant's negative numbers.
_MARK = r"^(--?|[\u2013\u2014]|#(DIV/0!|VALUE!|REF!|NAME\?|NUM!)|\(\d+\)|\d+-)$"
_TIME_NAME = re.compile(r"time ?stamp|(^|[\W_])(date|time|datetime)($|[\W_])|_at$", re.IGNORECASE)
_TIME = KNOWN["names"]["time"]
_HINT = rf"(?i)^$|id|date|time|_at$|total|sum|index|name|no$|number|seqn|barcode|{_OBSERVED}"
_TOTAL = re.compile(r"(grand |row |column )?(totals?|sum):?", re.IGNORECASE)
OF_VARIABLES = _MEASUREMENTS, _PHONES = "measurements", "ids or phone numbers"
_WIDEST_SURVEY, _MOST_ODD, _TELLING_ROWS = 10_000, 20, 1000
_MOST_LEVELS, _LONGEST_SCALE = 30, 12


def is_id_name(name: str) -> bool:
    return _ID_NAME.search(name) is not None


def is_total_name(name: str | None) -> bool:
    return _TOTAL.fullmatch(name or "") is not None


def names_variables(name: str, column: pl.Series) -> bool:
    """Whether a first column names the variables, where observations lie in columns."""
    if column.dtype == pl.String and try_parse_numbers(column) is None:
        return True
    # Entrez ids are numbers.
    return bool(_FEATURE_NAME.search(name)) and column.n_unique() > 0.9 * len(column)


def holds_ids(name: str, column: pl.Series) -> bool:
    """Whether a first column names the rows. It may still hold duplicates by mistake."""
    if column.dtype == pl.Enum or (not is_id_name(name) and listed_options(column)):
        return False
    column = column.head(5000)
    filled = column.drop_nulls()
    share = filled.n_unique() / max(1, len(column))
    numbers = filled.cast(pl.Float64, strict=False)
    if is_id_name(name):
        return not name or name.lower().endswith("id") or share > 0.5
    if numbers.null_count() and parse_numbers(filled.head(20).cast(pl.String)).null_count():
        return not _holds_times(name, column) and (share == 1 or (share > 0.5 and len(filled) > 10))
    return share == 1 and _numbers_rows(numbers.to_numpy())


def _numbers_rows(numbers: np.ndarray) -> bool:
    """Distinct whole numbers that run on by ones, or that all have the same many digits."""
    if len(numbers) < 5 or not np.isfinite(numbers).all():
        return False
    low, high = numbers.min(), numbers.max()
    in_order = (
        len(numbers) >= 10 and bool((np.diff(numbers) > 0).all()) and high - low < 2 * len(numbers)
    )
    return (
        in_order
        or bool(high - low == len(numbers) - 1 and len(numbers) >= 20)
        or (low >= 1e6 and high < 1.1 * low)
    )


def _holds_times(name: str, column: pl.Series) -> bool:
    if column.dtype.is_temporal():
        return True
    seen = column.drop_nulls().head(50)
    if column.dtype == pl.String:
        return len(seen) > 0 and all(re.match(_TIME, text) for text in seen)
    return column.dtype.is_numeric() and bool(_TIME_NAME.search(name)) and bool((seen > 1e4).all())


def why_not_variables(grid: RawTable, columns: list[int]) -> dict[int, str]:
    """The columns that would mislead as variables, each with the reason."""
    reasons = of_platforms(grid, columns)
    columns = [j for j in columns if j not in reasons]
    textual = [j for j in columns if j in grid.non_numeric_columns]
    mostly_numbers = len(columns) >= 20 and len(textual) <= 0.1 * len(columns)

    def of_text(j: int) -> str:
        name, column = grid.column_names[j], grid.non_numeric_columns[j]
        if _holds_times(name, column):
            return "dates or times"
        if column.dtype != pl.String:
            return "" if column.dtype == pl.Enum else f"of type {column.dtype}"
        distinct = column.rename("text").drop_nulls().value_counts()
        if _holds_phones(distinct["text"], len(column) - column.null_count()):
            return _PHONES
        if j not in grid.categorical_indices:
            _refuse_stray_text(name, column, distinct, len(textual) <= 0.5 * len(columns))
        n_filled = len(column) - column.null_count()
        if len(distinct) > max(min(_MOST_LEVELS, max(8, 0.9 * n_filled)), 0.3 * n_filled):
            return "ids or free text"
        return "text in a table of numbers" if mostly_numbers else ""

    found = zip(textual, map_columns(of_text, textual, len(grid)), strict=True)
    reasons |= {j: reason for j, reason in found if reason}
    reasons |= _odd_numbers(grid, columns)
    for j in sorted({*hinted(grid.column_names)}.intersection(columns) - {*textual}):
        name, column = grid.column_names[j], grid.get_column(j)
        if not name and column.null_count() == len(column):
            reasons[j] = "empty"
        elif _holds_times(name, column):
            reasons[j] = "dates or times"
        elif name and names_ids(name) and column.n_unique() > max(4, len(column) / 2):
            reasons[j] = "ids"
        elif is_total_name(name) and _is_sum_of_others(grid, j, columns):
            reasons[j] = "the rows' totals"
    return reasons


def of_platforms(grid: RawTable, columns: list[int]) -> dict[int, str]:
    if len(grid.column_names) > _WIDEST_SURVEY:
        return {}
    # LimeSurvey's names may have their wording after them, as may any that were joined.
    names = pl.Series(grid.column_names).str.replace(r"^([\w ()]+)[.:] .*", "$1")
    reasons = dict[int, str]()
    for platform in KNOWN["platforms"]:
        signs = matching(platform["signs"], names)
        enough = (
            signs.sum() >= platform["needed"]
            and matching(platform.get("required", ".*"), names).any()
        )
        if enough or matching(platform.get("certain", "$."), names).any():
            own = (signs | matching(platform["others"], names)) & (names != "")
            reasons |= dict.fromkeys(own.arg_true(), f"{platform['name']}'s own columns")
    # KoBo writes a question's ticked options once as a list, and once as columns.
    questions = {name.rpartition("/")[0] for name in grid.column_names} - {""}
    lists = [j for j in grid.non_numeric_columns if grid.column_names[j] in questions]
    reasons |= dict.fromkeys(lists, "lists of options that have columns too")
    return {j: reasons[j] for j in columns if j in reasons}


def _holds_phones(distinct: pl.Series, n_filled: int) -> bool:
    if len(distinct) <= max(4, n_filled / 2):
        return False
    like_one = distinct.head(200).str.contains(r"^\+?\(?\d([ ().-]{0,2}\d){6,14}$")
    return bool(like_one.sum() >= 0.8 * len(like_one))


def _odd_numbers(grid: RawTable, columns: list[int]) -> dict[int, str]:
    """A few columns of fractions, or of long and distinct numbers, beside whole answers."""
    numeric = np.array([j for j in columns if j not in grid.non_numeric_columns], np.intp)
    first = grid.numeric_values[:_TELLING_ROWS]
    if not len(numeric) or len(first) < 5:
        return {}
    places = grid.numeric_index_by_column[numeric]
    least, most = np.fmin.reduce(first)[places], np.fmax.reduce(first)[places]
    long = (least >= 1e6) & ((least >= 1e6).sum() == (most >= 1e5).sum())
    fractional = np.zeros(len(places), bool)
    if first.dtype.kind == "f":
        fractional = np.asarray((np.floor(first) < first).any(axis=0))[places]
    whole = ~fractional & (most > 1)
    are_few = 0 < whole.sum() <= min(_MOST_ODD, fractional.sum() / 3)
    if are_few and common_total(np.nansum(first[:, places[~whole]], axis=1)) in (1, 100):
        return dict.fromkeys(numeric[whole & (least > 0)].tolist(), _MEASUREMENTS)  # beside shares
    if (odd := long | fractional).sum() > min(_MOST_ODD, len(columns) / 2):
        return {}
    reasons = {}
    for j, has_fractions in zip(numeric[odd].tolist(), fractional[odd], strict=True):
        own = grid.get_column(j).head(_TELLING_ROWS).drop_nulls()
        if names_a_feature(grid.column_names[j]):
            continue
        # One fraction on a scale is a typing slip, and is refused later.
        if has_fractions and (own > np.floor(own)).sum() >= max(2, len(own) / 10):
            reasons[j] = _MEASUREMENTS
        elif not has_fractions and own.n_unique() > max(4, 0.9 * len(own)):
            reasons[j] = _PHONES
    return reasons


def hinted(names: list[str]) -> list[int]:
    """Columns that may be ids, times or totals. One search of all the names is far quicker than
    one for each, in a wide table."""
    return pl.Series(names).str.contains(_HINT).arg_true().to_list()


def names_ids(name: str) -> bool:
    # Not genes such as ID2 or BID, nor samples such as id_7.
    return is_id_name(name) and not re.search(r"\d", name)


def _is_sum_of_others(grid: RawTable, j: int, columns: list[int]) -> bool:
    totals = np.nansum(
        grid.get_numeric_block(
            [other for other in columns if other not in grid.non_numeric_columns]
        ),
        axis=1,
    )
    return bool(np.array_equal(totals, 2 * grid.get_numeric_block([j])[:, 0]))


def _refuse_stray_text(
    name: str, column: pl.Series, distinct: pl.DataFrame, among_numbers: bool
) -> None:
    """A typing slip must not turn a column of numbers into categories."""
    if not 0 < (numbers := parse_numbers(distinct[:, 0])).null_count() < len(distinct):
        return
    words = distinct.filter(numbers.is_null())
    few = 2 * words["count"].sum() < distinct["count"].sum()
    # Among answers in text, "5 or more" is one more answer, if several give it on a short scale.
    slip = words["count"].max() == 1 or len(distinct) - len(words) > _LONGEST_SCALE
    # Spreadsheets show 0 as a dash, so such marks may fill most of every column.
    if (few and (among_numbers or slip)) or words[:, 0].str.contains(_MARK).all():
        row = int(column.is_in(words[:, 0].to_list()).arg_true()[0])
        raise InputError(
            f"Column {name!r} holds whole numbers, but row {row + 1} of the data has "
            f"{column[row]!r}. Correct it; or, if it means no value, use "
            f"--missing {column[row]!r} (with --blank zero if it means 0); or leave the column "
            "out with --drop, or take it as categories with --use."
        )


def merged_spellings(column: pl.Series, *, marks: bool = True) -> pl.Series:
    """Answers that differ only in their spelling, all in the commonest one."""
    if column.dtype != pl.String:
        return column
    spellings = column.drop_nulls().rename("text").value_counts()
    texts, keys = (
        spellings["text"],
        compute_text_keys(spellings["text"], normalize_punctuation=marks),
    )
    if keys.n_unique() == len(keys):
        return column
    # Case is the meaning in genotypes such as Aa and AA, where every spelling is in real use.
    if (
        texts.str.contains(r"^[a-zA-Z]([/|]?[a-zA-Z])?$").all()
        and not keys.is_in(["y", "n", "no", "m", "f", "ja", "si"]).any()
    ):
        return column
    commonest = pl.col("text").sort_by("count", "text", descending=[True, False]).first()
    usual = spellings.with_columns(key=keys).select(commonest.over("key"))
    return column.replace(texts, usual.to_series())
