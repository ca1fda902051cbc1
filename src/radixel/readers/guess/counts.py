"""Tables of counts that hold fractions or their own subtotals, or that join two assays."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel._base.threads import make_chunk_slices
from radixel._base.types import FloatArray
from radixel.matrix.containers import (
    broadcast_row_values,
    get_stored_values,
    replace_stored_values,
    to_csr_if_sparse,
)
from radixel.matrix.storage import StorageType, get_storage_type
from radixel.readers.guess.knowledge import KNOWN, matching
from radixel.readers.options import ReadOptions, match_columns
from radixel.table.recoding import compute_assay_totals, compute_name_mask, equalize_assay_depths
from radixel.table.rules import Assay
from radixel.table.table import Table

_LARGEST_LOG = 30
_FEWEST_COLUMNS = 10


def common_total(totals: FloatArray) -> float:
    """The power of ten that nearly all the totals are, or 0."""
    if not len(totals := totals[totals > 0]):
        return 0.0
    whole = 10 ** np.round(np.log10(np.median(totals)))
    close = (np.abs(totals / whole - 1) < 0.02).mean() >= 0.9
    return float(whole) if close and whole in (1, 100, 1e3, 1e4, 1e5, 1e6) else 0.0


def with_whole_counts(table: Table, options: ReadOptions) -> Table:
    """Shares on a common total, or estimated counts rounded. Other fractions are left."""
    values: Any = table.values
    if values.dtype.kind != "f" or table.categories or "fractions" in options.keep_flags:
        return table
    if not _has_fractions(get_stored_values(values)):
        return table
    values = to_csr_if_sparse(values)
    cells = get_stored_values(values)
    if table.missing_codes:
        cells = np.where(np.isin(cells, table.missing_codes), np.nan, cells)
    seen = cells[cells > 0]
    if (
        (cells < 0).any()
        or not np.isfinite(seen).all()
        or not (n_parts := (seen > np.floor(seen)).sum())
    ):
        return table
    is_sparse = get_storage_type(values) is StorageType.SPARSE
    totals = np.asarray(replace_stored_values(values, np.nan_to_num(cells)).sum(axis=1), float)
    if _are_shares(totals, seen, table.shape[1]):
        # It depends on the columns alone, so that a row's result does not depend on the others.
        total = 10 ** int(np.clip(np.ceil(np.log10(20 * table.shape[1])), 4, 6))
        factors = total / np.where(totals > 0, totals, 1)
        cells = cells * broadcast_row_values(values, factors)
        note = f"The values are shares, and each row's were put on a total of {total:,}"
    elif n_parts >= min(5, table.shape[0]) and _are_estimates(seen, table, is_sparse):
        if not is_sparse and _may_be_thousands(seen):
            raise InputError(
                "No value reaches 1000, and some have three decimals, so 1.234 may mean 1234. Save "
                "the table without separators in its numbers, or round it."
            )
        note = "The values are estimated counts, and were rounded"
    else:
        return table
    values = replace_stored_values(values, np.rint(cells))
    notes = (*table.notes, f"{note} (else --keep fractions).")
    return replace(table, values=values, kind="counts", missing_codes=(), notes=notes)


def _has_fractions(cells: FloatArray) -> bool:
    flat = cells.ravel("K")
    return any(
        (np.floor(flat[own]) < flat[own]).any() for own in make_chunk_slices(len(flat), 2**15)
    )


def _are_shares(totals: FloatArray, seen: FloatArray, n_columns: int) -> bool:
    """They may fall short of the whole, where rare or unclassified features were taken out. Logs
    and ratings may too, but are never as uneven."""
    if common_total(totals):
        return n_columns > 2
    low, high = np.median(totals), totals.max()
    nearly = any(0.6 * whole < low and 0.9 * whole < high < 1.001 * whole for whole in (1, 100))
    same = len(totals) > 1 and np.ptp(totals) < 0.002 * high
    return bool(
        (nearly or same) and n_columns >= _FEWEST_COLUMNS and np.median(seen) < 0.6 * seen.mean()
    )


def _may_be_thousands(seen: FloatArray) -> bool:
    parts = seen[seen > np.floor(seen)].astype(float)
    is_round = [np.abs(parts * own - np.rint(parts * own)).max() < 0.05 for own in (100, 1000)]
    return bool(
        is_round == [False, True]
        and parts.min() > 1
        and 500 < seen.max() < 1000
        and np.median(parts) < 10
    )


def _are_estimates(seen: FloatArray, table: Table, is_sparse: bool) -> bool:
    """Reads that fit one feature alone leave whole numbers, which logs and measurements lack."""
    parts = seen[seen > np.floor(seen)][:1000].astype(float)
    for undone in (parts**2, np.exp2(np.minimum(parts, _LARGEST_LOG))):
        if (np.abs(undone - np.rint(undone)) < 0.01).mean() > 0.8:
            return False
    share_whole, is_deep = (seen == np.floor(seen)).mean(), seen.max() > _LARGEST_LOG
    if table.kind == "counts" or is_sparse:
        return bool(seen.max() > 10 * _LARGEST_LOG or share_whole > (0.2 if is_deep else 0.5))
    skewed = np.median(seen) < seen.max() / 10
    return bool(is_deep and skewed and share_whole > 0.2 and table.shape[1] >= 3 * _FEWEST_COLUMNS)


def without_subtotals(table: Table, options: ReadOptions) -> Table:
    """Less the reads that fit no feature, and lineages such as A|B that are sums of others."""
    names = pl.Series(table.variables or (), dtype=pl.String)
    if (
        "ranks" in options.keep_flags
        or get_storage_type(table.values) is StorageType.CHUNKED
        or table.categories
        or not len(names)
    ):
        return table
    unwanted = matching(KNOWN["names"]["leftovers"], names).to_numpy(writable=True)
    present = set(names) if names.str.contains("[|;]").any() else set()
    parents = [_parent(name, present) for name in names] if present else []
    if any(parents):
        totals, below = np.asarray(abs(table.values).sum(axis=0)).ravel(), Counter[str]()
        for parent, total in zip(parents, totals, strict=True):
            below[parent] += total
        # Elsewhere, a short lineage holds the reads that could be placed no further.
        sums = np.array([below.get(name, np.nan) for name in names])
        if (is_parent := sums == sums).any() and (totals > 0.98 * sums)[is_parent].mean() > 0.9:
            unwanted |= is_parent
    if unwanted.any():
        unwanted &= ~compute_name_mask(names.to_list(), options.fitted_feature_names)
    if not unwanted.any():
        return table
    some = format_list(names.filter(unwanted), 2)
    note = f"Left out {unwanted.sum():,} sums or leftovers: {some} (else --keep ranks)."
    return replace(
        table.with_columns(np.flatnonzero(~unwanted).tolist()), notes=(*table.notes, note)
    )


def _parent(lineage: str, present: set[str]) -> str:
    """Its nearest ancestor that is present, or an empty name."""
    ancestors = (lineage[: cut.start()] for cut in re.finditer("[|;]", lineage))
    return max((own for own in ancestors if own in present), key=len, default="")


def with_assays(table: Table, patterns: Sequence[str]) -> Table:
    """The variables that no pattern names are one more assay."""
    if table.variables is None:
        table = replace(table, variables=[str(j + 1) for j in range(table.shape[1])])
    assert table.variables is not None
    names, codes = np.array(table.variables, object), np.zeros(table.shape[1], int)
    for number, pattern in enumerate(patterns, 1):
        if codes[columns := match_columns(table.variables, pattern, "--assay")].any():
            raise InputError(f"--assay {pattern!r} names a variable that another --assay has.")
        codes[columns] = number
    members = [codes == own for own in np.unique(codes)]
    if table.categories or len(members) < 2 or min(own.sum() for own in members) < 2:
        raise InputError(
            "--assay must divide a table of counts into parts of two variables or more."
        )
    with table.as_matrix() as matrix:
        matrix.summarize_rows()  # refuses fractions, which scaling would hide
    totals = compute_assay_totals(table, members)[1].T
    assays = tuple(
        Assay(tuple(names[own]), float(np.median(total[total > 0])) if total.any() else 1.0)
        for own, total in zip(members, totals, strict=True)
    )
    sizes = " and ".join(f"{len(own.variables):,}" for own in assays)
    note = f"Scaled each row's assays, of {sizes} variables, to one depth."
    levelled = equalize_assay_depths(table, assays, table.variables)
    return replace(levelled, kind="counts", notes=(*table.notes, note))
