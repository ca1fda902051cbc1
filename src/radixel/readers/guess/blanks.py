"""What an empty cell means: missing, zero, or a box that was not ticked."""

import re
from dataclasses import replace

import numpy as np

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel._base.types import Array
from radixel.readers.options import ReadOptions
from radixel.table.table import UNCHECKED_CATEGORY, Categories, Table

_MANY_BLANKS, _SOME_BLANKS = 0.2, 0.05
_GENOTYPE = re.compile(r"[ACGT01]\W?[ACGT01]|[AB]{2}")


def with_blanks_settled(table: Table, options: ReadOptions) -> Table:
    values = table.values
    if values.dtype.kind != "f" or options.blank == "missing":
        return table
    if not (blank := np.isnan(values)).any():
        return table
    if options.blank == "zero":
        blank[:, list(table.categories)] = False
        table = replace(table, values=np.where(blank, 0, values))
    elif not table.categories and (values == 0).any():
        return table
    elif not table.categories and (share := blank.mean()) > _MANY_BLANKS:
        # Answers on a scale seldom include 0 either, but they do not run so high.
        largest = np.nanmax(values, initial=0)
        if table.kind == "counts" or largest > 10 or largest == 1:
            raise InputError(
                f"{share:.0%} of the cells are blank and none is 0, so a blank could mean "
                "either. Say which with --blank zero or --blank missing."
            )
    # New rows are few, and the model knows which of its variables are boxes.
    return table if options.fitted_feature_names else _with_tick_boxes(table)


def _with_tick_boxes(table: Table) -> Table:
    """A column with one answer or none says nothing, unless none is an answer too."""
    values: Array = table.values
    blank = np.isnan(values)
    single = np.fmin.reduce(values) == np.fmax.reduce(values)
    boxes = {}
    for j in np.flatnonzero(single & (blank.mean(axis=0) > _SOME_BLANKS)).tolist():
        own = table.categories.get(j)
        tick = own.levels[0] if own else "1" if np.nanmax(values[:, j]) == 1 else ""
        if tick and not (own and own.ordered) and not _GENOTYPE.fullmatch(tick):
            boxes[j] = Categories((UNCHECKED_CATEGORY, tick))
    if not boxes:
        return table
    values = values.copy(order="K")
    values[:, list(boxes)] = ~blank[:, list(boxes)]
    values[blank.all(axis=1)] = np.nan
    names = format_list((table.variables or [])[j] for j in boxes)
    note = f"Read as tick boxes, where a blank means not ticked (else --blank missing): {names}."
    categories = dict(sorted({**table.categories, **boxes}.items()))
    return replace(table, values=values, categories=categories, notes=(*table.notes, note))
