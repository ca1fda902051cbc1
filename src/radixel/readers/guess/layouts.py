"""Which way round a table lies, from its header and from the names in its first column."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from radixel.readers.guess.counts import common_total
from radixel.readers.guess.knowledge import KNOWN, matches, matching
from radixel.readers.options import ReadOptions
from radixel.readers.raw_table import RawTable

_NAMES = KNOWN["names"]
_TELLING, _MOST_TEXTS = 2000, 10  # names, and columns of them


@dataclass(frozen=True)
class Layout:
    """What a header says of its table."""

    name: str = ""
    ids: tuple[int, ...] = ()
    aside: tuple[int, ...] = ()  # columns that hold no values
    observations: str | None = None
    kind: str = "auto"
    values: str = ""  # a pattern for the only columns that hold any


def layout_of(names: list[str], options: ReadOptions) -> Layout:
    # Past the first column with a name, only a # tells the features' ids from a long table's.
    first = int(names[0] == "" and len(names) > 1)
    places = first, *(j for j, name in enumerate(names) if name[:1] == "#" and name != "#NAME")
    for entry in KNOWN["layouts"]:
        start = entry["start"]
        for j in places if len(start) == 1 else (0,):
            found = len(names) - j >= len(start) and all(map(matches, start, names[j:]))
            if found and (entry.get("always") or "layout" not in options.keep_flags):
                aside = [own for own in entry.get("aside", range(first)) if own < len(names)]
                return Layout(
                    entry["name"],
                    (j + entry.get("id", 0),),
                    tuple(aside),
                    entry.get("observations", "rows"),
                    entry.get("kind", "counts"),
                    entry.get("values", ""),
                )
    return Layout()


def why_transposed(grid: RawTable, options: ReadOptions) -> tuple[int, str] | None:
    """The column of the features' names, and the evidence that it is one, if that is clear."""
    keys = sorted({0, *grid.non_numeric_columns})[:_MOST_TEXTS]
    if options.fitted_feature_names:
        across = len(options.fitted_feature_names.intersection(grid.column_names))
        down, key = max(
            (len(options.fitted_feature_names.intersection(grid.get_text_column(j))), -j)
            for j in keys
        )
        if across or down:
            return (
                (-key, "the rows are named like the model's variables") if down > across else None
            )
    header = pl.Series(grid.column_names[1:][:_TELLING], dtype=pl.String)
    if (
        "layout" in options.keep_flags
        or not len(grid.numeric_indices)
        or len(grid.non_numeric_columns) > max(_MOST_TEXTS, len(grid.numeric_indices))
    ):
        return None
    if (
        matches(_NAMES["observed"], grid.column_names[0])
        or _name_features(header)
        or _are_answers(grid)
    ):
        return None
    if _mostly(_NAMES["observations"], grid.get_text_column(0)):
        return None
    # Each feature has a name of its own, where a target or a taxon's phylum recurs.
    keys = [
        j for j in keys if (own := grid.get_text_column(j)[:_TELLING]).n_unique() > 0.8 * len(own)
    ]
    for j in keys:
        if matches(_NAMES["header"], grid.column_names[j]):
            return j, f"the rows' names are headed {grid.column_names[j]!r}"
        if _name_features(grid.get_text_column(j)):
            return j, "the rows are named like genes, taxa or variants"
        if matches(_NAMES["observed"], grid.column_names[j]):
            return None
    if keys[:1] != [0] or len(grid.numeric_indices) < 2:
        return None
    if _mostly(_NAMES["observations"], header):
        return 0, "the columns are named like cells or sequencing runs"
    if grid.numeric_values.dtype.kind == "f" and len(grid) > 4 and 0 in grid.non_numeric_columns:
        of_rows, of_columns = (
            common_total(np.nansum(grid.numeric_values, axis)) for axis in (1, 0)
        )
        if (
            of_columns
            and not of_rows
            and (grid.numeric_values > np.floor(grid.numeric_values)).any()
        ):
            return 0, "each column's shares add up to the whole"
    weak = matches(_NAMES["weak_header"], grid.column_names[0]) or _mostly(
        _NAMES["weak_features"], grid.get_text_column(0)
    )
    return (
        (0, "the rows are named like taxa, and hold counts") if weak and _are_counts(grid) else None
    )


def _are_answers(grid: RawTable) -> bool:
    """Most columns run over a short scale, and seldom hold 0."""
    first = grid.numeric_values[:200, :200]
    most, n_zeros = np.fmax.reduce(first), (first == 0).sum(axis=0)
    like = (
        (most >= 3)
        & (most <= 11)
        & (n_zeros < 0.3 * len(first))
        & ~(first > np.floor(first)).any(axis=0)
    )
    return len(first) >= 10 and bool(like.mean() > 0.6)


def _mostly(pattern: str, names: pl.Series) -> bool:
    return bool(matching(pattern, names[:_TELLING]).to_numpy().mean() >= 0.8)


def _name_features(names: pl.Series) -> bool:
    families = names.filter(matching(_NAMES["genes"], names)).str.extract("^([a-zA-Z]+)")
    return _mostly(_NAMES["features"], names) or (len(families) >= 5 and families.n_unique() >= 3)


def _are_counts(grid: RawTable) -> bool:
    """Like columns, as samples are: most have zeros or ones, and also large values."""
    least, most = np.fmin.reduce(grid.numeric_values), np.fmax.reduce(grid.numeric_values)
    medians = np.median(np.nan_to_num(grid.numeric_values[:_TELLING]), axis=0)
    return bool(((least <= most / 50) & (most > 10) & (medians < most / 4)).mean() >= 0.8)


def annotation_columns(names: list[str]) -> list[int]:
    """Columns that describe genes or taxa, and could pass for samples by holding numbers."""
    text = pl.Series(names)
    about, locus = matching(_NAMES["annotations"], text), matching(_NAMES["loci"], text)
    # Without a chromosome, "start" and "end" may well be samples.
    placed = any(re.match("(?i)chr", name) for name in text.filter(locus))
    return (about | (locus & placed)).arg_true().to_list()


def names_a_feature(name: str) -> bool:
    return matches(_NAMES["features"], name)
