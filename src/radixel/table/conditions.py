"""Row filters on a metadata column, written COLUMN=VALUE[,VALUE] or COLUMN!=VALUE[,VALUE]."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel._base.types import BoolArray
from radixel.table.text_keys import compute_category_keys


class Condition(NamedTuple):
    """A test of whether a row's value in `column` is one of the comma-separated `values`."""

    column: str
    values: str
    is_negated: bool

    @staticmethod
    def from_text(text: str, option: str) -> "Condition":
        """Parse `text`. `option` is the option name to show in an error message."""
        match = re.fullmatch(r"(.+?)\s*(!=|==?)\s*(.+)", text)
        if not match:
            raise InputError(
                f"{option} must have the form COLUMN=VALUE[,VALUE] or COLUMN!=VALUE, got {text!r}."
            )
        return Condition(column=match[1], values=match[3], is_negated=match[2] == "!=")

    def compute_mask(self, cells: Sequence[Any]) -> BoolArray:
        """Return a mask of shape (n_rows,) of the `cells` that satisfy the condition.

        Values are compared by `compute_category_keys`. A missing cell satisfies only a negated
        condition.
        """
        # `cell == cell` excludes NaN.
        unique_cells = [cell for cell in dict.fromkeys(cells) if cell is not None and cell == cell]
        cell_keys = compute_category_keys([*map(str, unique_cells)])
        # A category may itself contain commas, so try the unsplit text first.
        requested_values = (
            [self.values]
            if compute_category_keys([self.values])[0] in cell_keys
            else self.values.split(",")
        )
        requested_keys = compute_category_keys(requested_values)
        unmatched_values = [
            value
            for value, key in zip(requested_values, requested_keys, strict=True)
            if key not in cell_keys
        ]
        if unmatched_values:
            raise InputError(
                f"No row has {format_list(unmatched_values)} in column {self.column!r}. The "
                f"column's values are {format_list(unique_cells, 12)}."
            )
        matching_cells = {
            cell for cell, key in zip(unique_cells, cell_keys, strict=True) if key in requested_keys
        }
        is_match = np.fromiter(map(matching_cells.__contains__, cells), bool, len(cells))
        return np.asarray(is_match != self.is_negated)
