"""Cells that list the options that someone ticked."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

import polars as pl

from radixel._base.text import format_list
from radixel.readers.options import ReadOptions
from radixel.readers.raw_table import RawTable
from radixel.table.table import UNCHECKED_CATEGORY
from radixel.table.text_keys import compute_text_keys

_SEPARATORS = "\n;|,"
_WRAPPING = " []{}'\""  # as Python and JSON write lists
_MOST_OPTIONS, _FEWEST_MIXES, _TELLING_ROWS = 200, 10, 20_000
_TICK = pl.Enum([UNCHECKED_CATEGORY, "ticked"])


def with_lists_split(
    grid: RawTable, columns: list[int], options: ReadOptions, skipped: Collection[int]
) -> tuple[RawTable, list[int]]:
    """Each such column gives way to a tick box for each option, named "question: option"."""
    names, others, chosen, split = list(grid.column_names), dict(grid.non_numeric_columns), [], []
    for j in columns:
        may_list = options.fitted_feature_names or (
            j in grid.non_numeric_columns and j not in skipped
        )
        if not (found := _options_of(grid, j, options) if may_list else []):
            chosen.append(j)
            continue
        split.append(names[j])
        text = grid.get_text_column(j)
        distinct = text.drop_nulls().unique()
        keys, edge = compute_text_keys(distinct.str.replace_all("\n", ";")), r"[;|,\[\]{}]"
        if not any(" " in own for own in found) and not keys.str.contains(edge).any():
            edge = " "
        for option, key in zip(found, compute_text_keys(found), strict=True):
            has = keys.str.contains(rf"(^|{edge})[ ']*{pl.escape_regex(key)}[ '.]*($|{edge})")
            ticked = text.is_in(distinct.filter(has).implode()).fill_null(False)
            codes = ticked.cast(pl.UInt8).replace_strict(
                [0, 1], _TICK.categories, return_dtype=_TICK
            )
            chosen.append(len(names))
            others[len(names)] = codes.set(_unanswered(grid, j, columns, options), None)
            names.append(f"{grid.column_names[j]}: {option}")
    if not split:
        return grid, columns
    note = f"Split into a tick box for each option (else --keep lists): {format_list(split)}."
    return replace(
        grid, column_names=names, non_numeric_columns=others, notes=[*grid.notes, note]
    ), chosen


def _unanswered(grid: RawTable, j: int, columns: list[int], options: ReadOptions) -> pl.Series:
    """An empty cell ticks nothing, unless the row has no answer at all."""
    blank = grid.get_column(j).is_null()
    for other in columns if options.blank != "missing" else ():
        if not (blank := blank & grid.get_column(other).is_null()).any():
            break
    return blank


def _options_of(grid: RawTable, j: int, options: ReadOptions) -> list[str]:
    if "lists" in options.keep_flags or grid.column_names[j] in options.fitted_feature_names:
        return []
    if options.fitted_feature_names:  # new rows may be too few to tell
        if len(grid.column_names) > 10 * _MOST_OPTIONS:
            return []
        prefix = f"{grid.column_names[j]}: "
        absent = options.fitted_feature_names.difference(grid.column_names)
        return sorted(name.removeprefix(prefix) for name in absent if name.startswith(prefix))
    return listed_options(grid.non_numeric_columns[j])


def listed_options(column: pl.Series) -> list[str]:
    """The options, if they recur in more mixes than there are of them, and in no fixed places."""
    if column.dtype != pl.String:
        return []
    first = set(column.head(500).drop_nulls().to_list())
    shares = {own: sum(own in text for text in first) / (len(first) or 1) for own in _SEPARATORS}
    separator = next((own for own, share in shares.items() if share > 0.3), ",")
    if not shares[separator]:
        # KoBo parts the options' names by spaces. So do answers in words, in fewer mixes.
        if len(first) < _FEWEST_MIXES or not all(re.fullmatch(r"[a-z\d_ ]+", own) for own in first):
            return []
        separator = " "
    cells = Counter(column.head(_TELLING_ROWS).drop_nulls())
    between = re.compile(rf"{re.escape(separator)}(?![^(]*\))")  # but not in brackets
    mixes = [
        [own for part in between.split(cell) if (own := part.strip(_WRAPPING))] for cell in cells
    ]
    texts = Counter[str]()
    for mix, count in zip(mixes, cells.values(), strict=True):
        texts.update(dict.fromkeys(mix, count))
    key_of = dict(zip(texts, compute_text_keys(list(texts)), strict=True))
    usual = {key_of[text]: text for text in sorted(texts, key=lambda own: (texts[own], own))}
    places, counts = defaultdict[str, list[tuple[int, int]]](list), Counter[str]()
    for number, (mix, count) in enumerate(zip(mixes, cells.values(), strict=True)):
        for place, text in enumerate(mix):
            places[key_of[text]].append((number, place))
            counts[key_of[text]] += count
    common = [key for key in counts if counts[key] > 1]  # the others were typed in by one person
    # Parts that always go together are one option with a comma in it.
    wholes = defaultdict(list)
    for key in common:
        wholes[tuple(number for number, _ in places[key])].append(key)
    n_moving = sum(len({place for _, place in places[keys[0]]}) > 1 for keys in wholes.values())
    if (
        not 1 < len(wholes) <= min(_MOST_OPTIONS, (len(cells) - 1) // (1 + (separator == " ")))
        or sum(map(counts.__getitem__, common)) < 0.8 * counts.total()
        or n_moving < len(wholes) / 4
        or sum(len({*own}) < len(own) for own in wholes) > len(wholes) / 2  # genotypes, as A|A
    ):
        return []
    found = []
    for (number, *_), keys in wholes.items():
        parts = [usual[key] for key in keys]
        joined = re.search(r",\s*".join(map(re.escape, parts)), [*cells][number])
        found += [joined[0]] if joined and separator == "," else parts
    return sorted(found)
