"""Scales in numbers: codes that lie outside them, and steps below zero."""

from dataclasses import replace

import numpy as np

from radixel._base.text import format_list
from radixel._base.types import BoolArray, FloatArray
from radixel.table.recoding import apply_missing_codes, to_float_array
from radixel.table.rules import MissingCodeRule
from radixel.table.table import Categories, Table

_LONG_CODES = [10**n - i for n in range(2, 7) for i in (1, 2, 3, 4)]
_LONG_CODES += [digit * ones for digit in (6, 7, 8) for ones in (11, 111, 1111)]
_CODES = np.array([7, 8, 9, *_LONG_CODES, *range(-9, 0), *(-code for code in _LONG_CODES)])
_LONGEST, _FAR, _SLIDER = 11, 50, 100
_FEWEST_ITEMS, _MANY_HEIGHTS, _MOST_CODES = 3, 5, 10
_TRIAL_ROWS, _TRIAL_COLUMNS = 3000, 300


def with_scales_settled(table: Table, *, codes: bool = True, negatives: bool = True) -> Table:
    """For a dense table with names."""
    numeric = np.delete(np.arange(table.shape[1]), list(table.categories))
    if len(numeric) < _FEWEST_ITEMS or table.variables is None:
        return table
    # Most tables are cleared by the ranges of a few columns.
    step = -(-len(numeric) // _TRIAL_COLUMNS)
    trial = numeric[::step] if step > 1 or table.categories else slice(None)
    least, most = np.fmin.reduce(table.values[:, trial]), np.fmax.reduce(table.values[:, trial])
    is_suspect = (least < 0) | (most == 8) | (most == 9) | (most >= _FAR)
    if not is_suspect.any():
        return table
    corner = to_float_array(replace(table, values=table.values[:_TRIAL_ROWS, trial]))
    if step > 1:
        codes = codes and bool(_codes_of(corner))
    else:
        codes = codes and any(is_suspect[own].any() for own in _scales_of(corner)[0].values())
    names = np.array(table.variables, object)[numeric]
    if codes and (found := _codes_of(to_float_array(table)[:, numeric])):
        rules = tuple(MissingCodeRule(tuple(names[items]), own) for items, own in found)
        notes = [
            f"Took {', '.join(map(str, own.codes))} for missing, as outside the scale of "
            f"{format_list(own.variables, 3)} (else --keep codes)."
            for own in rules
        ]
        table = replace(
            apply_missing_codes(table, rules, table.variables), notes=(*table.notes, *notes)
        )
    return _with_negative_steps(table) if negatives and (least < 0).any() else table


def _scales_of(values: FloatArray) -> tuple[dict[int, BoolArray], FloatArray, FloatArray]:
    """The items that share each last step; and every column's ends, less any codes."""
    is_short = ~((values > _LONGEST) & (values < _FAR)).any(axis=0)
    lows = -_end(-values, -_CODES)
    tops = _end(np.where(is_short & (values >= _FAR), np.nan, values), _CODES)
    tops = np.where(np.isnan(tops) | (values > np.floor(values)).any(axis=0), np.inf, tops)
    # Sparse counts end at every height, and some of those heights are a code's.
    if len(np.unique(tops[(values == 0).mean(axis=0) > 0.5])) >= _MANY_HEIGHTS:
        return {}, lows, tops
    scales = {}
    for top in (*range(1, _LONGEST + 1), _SLIDER):
        last = 80 if top == _SLIDER else top
        items = (last <= tops) & (tops <= top) & (lows < tops)
        own = values[:, items]
        # Counts thin out towards their largest value, where a scale's last step is in real use.
        n_at_top = ((last <= own) & (own <= top)).sum()
        if items.sum() >= _FEWEST_ITEMS and n_at_top >= max(10, 0.02 * own.size):
            steps = range(max(0, int(np.median(lows[items]))), min(top, _LONGEST))
            if all((own == step).any() for step in steps) or top == _SLIDER:
                scales[top] = items
    are_most = 2 * sum(own.sum() for own in scales.values()) >= (tops <= _SLIDER).sum()
    return scales if are_most else {}, lows, tops


def _codes_of(values: FloatArray) -> list[tuple[BoolArray, tuple[int, ...]]]:
    """Sets of items that share a scale, each with the codes that lie outside it."""
    scales, lows, tops = _scales_of(values)
    found, rest = [], ~np.any([*scales.values(), tops > _SLIDER], axis=0) if scales else tops < 0
    for top, items in scales.items():
        own = values[:, items]
        outside = (own > top) | (own < np.minimum(lows[items], 0))
        if len(codes := np.unique(own[outside])) > _MOST_CODES:
            codes = codes[np.isin(codes, _CODES)]
        has = np.array([((own == code) & outside).any(axis=0) for code in codes]).reshape(
            -1, own.shape[1]
        )
        near = (codes > 0) & (codes < 10)
        # Small codes may be the tails of counts, unless most items have them.
        is_thin = (values == top + 1).any() or (own == 0).mean() > 0.2
        is_piled = np.median((own == top).sum(axis=0)) >= (5 if is_thin else 3)
        are_spread = has[near].any(axis=0).sum() >= max(_FEWEST_ITEMS, own.shape[1] / 2)
        shared = has.sum(axis=1) > 1
        is_code = np.where(
            near,
            shared & is_piled & (are_spread or not is_thin),
            (shared & (abs(codes) < 1000)) | np.isin(codes, _CODES),
        )
        if is_code.any():
            # An item with other values past the top has a scale of its own.
            items[items] = ~has[~is_code].any(axis=0)
            items |= (joining := rest & (tops < top))  # nobody chose their last step
            rest &= ~joining
            found.append((items, tuple(codes[is_code].astype(int).tolist())))
    return found


def _end(values: FloatArray, codes: FloatArray) -> FloatArray:
    """Each column's largest value, less any codes that a gap parts from the rest."""
    ends = np.fmax.reduce(values)
    current = ends.copy()
    while len(coded := np.flatnonzero(np.isin(current, codes[codes > 0]))):
        own = values[:, coded]
        below = np.fmax.reduce(np.where(own < current[coded], own, np.nan))
        parted = coded[current[coded] - below > 1]
        current[coded] = below
        ends[parted] = current[parted]
    return np.asarray(ends)


def _with_negative_steps(table: Table) -> Table:
    """Items that run from -n to n become ordered categories."""
    values = to_float_array(table)
    least, most = np.fmin.reduce(values), np.fmax.reduce(values)
    reach, categories = np.maximum(-least, most), dict(table.categories)
    signed = (least < 0) & (reach <= _SLIDER) & ~(values > np.floor(values)).any(axis=0)
    for end in np.unique(reach[signed])[::-1].astype(int).tolist():
        items = signed & (reach <= end) & (reach >= (end if end <= _LONGEST else 0.8 * end))
        own = values[:, items]
        n_below, n_above = (own < 0).sum(), (own > 0).sum()
        # A lone negative value, which few cells have, may as well mean missing.
        n_steps = len(np.unique(own[own < 0]))
        balanced = min(n_below, n_above) >= (0.02 if n_steps > 1 else 0.25) * (n_below + n_above)
        both_ends = items.any() and min(-least[items].min(), most[items].max()) >= 0.8 * end
        is_full = n_steps >= min(end, 3) or {*np.unique(-own[own < 0])} == {
            *np.unique(own[own > 0])
        }
        if both_ends and balanced and is_full and items.sum() > 1:
            items = signed & (reach <= end) & (reach >= end - 1) | items
            values[:, items] += end
            steps = Categories(tuple(map(str, range(-end, end + 1))), ordered=True)
            categories |= dict.fromkeys(np.flatnonzero(items).tolist(), steps)
            signed &= ~items
    if not (new := sorted(categories.keys() - table.categories.keys())):
        return table
    names = format_list((table.variables or ())[j] for j in new)
    note = f"Read as scales with negative steps (else --missing): {names}."
    return replace(
        table,
        values=values,
        categories=dict(sorted(categories.items())),
        missing_codes=(),
        notes=(*table.notes, note),
    )
