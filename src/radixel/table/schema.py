"""The column schema of a fitted model, and alignment of new tables with that schema."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel._base.types import Array, FloatArray
from radixel.matrix.containers import append_column, map_cells
from radixel.table.recoding import apply_missing_codes, equalize_assay_depths, to_float_array
from radixel.table.rules import Rules
from radixel.table.table import Categories, Table
from radixel.table.taxonomy import apply_collapse_rule
from radixel.table.text_keys import compute_category_keys

# The key of an annotation whose value "A/G" means that the column counts copies of allele A.
ALLELES_ANNOTATION = "counted/other allele"


@dataclass(frozen=True)
class Schema:
    """The column names, categories, alleles and preprocessing rules of a training table."""

    n_columns: int
    variables: Sequence[str] | None
    categories: Mapping[int, Categories]
    alleles: Sequence[str | None] | None = None
    rules: Rules = Rules()  # noqa: RUF009

    @staticmethod
    def from_table(table: Table) -> "Schema":
        alleles = table.annotations.get(ALLELES_ANNOTATION)
        return Schema(table.shape[1], table.variables, table.categories, alleles, table.rules)

    def is_compatible_with(self, other: "Schema") -> bool:
        """Return whether the schemas have equal column names, categories and rules."""
        has_same_names = list(self.variables or ()) == list(other.variables or ())
        return has_same_names and (self.categories, self.rules) == (other.categories, other.rules)

    @cached_property
    def _index_by_name(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.variables or ())}

    def get_column_index(self, column: object, parameter: str) -> int:
        """Resolve `column`, a name or an index. `parameter` is shown in the error message."""
        if str(column) in self._index_by_name:
            return self._index_by_name[str(column)]
        if isinstance(column, int | np.integer) and 0 <= column < self.n_columns:
            return int(column)
        raise InputError(
            f"{parameter} names the column {column!r}, which is not in the data. "
            f"Use a column name, or an index from 0 to {self.n_columns - 1}."
        )

    def conform_table(self, table: Table, estimator_name: str = "the model") -> Table:
        """Validate the columns of `table`, and apply the fitted alleles, categories and rules.

        A category that was not seen during fit becomes missing.
        """
        if self.variables is not None and table.variables is not None:
            self._validate_names(table.variables)
        if table.shape[1] != self.n_columns:
            raise InputError(
                f"X has {table.shape[1]} features, but {estimator_name} is expecting "
                f"{self.n_columns} features as input. Pass the columns that it was fitted on."
            )
        table = self._align_categories(self._align_alleles(table))
        rules = self.rules
        if rules.codes and rules.codes != table.rules.codes:
            table = apply_missing_codes(table, rules.codes, self.variables or ())
        if rules.assays and rules.assays != table.rules.assays:
            table = equalize_assay_depths(table, rules.assays, self.variables or ())
        return table

    def _align_categories(self, table: Table) -> Table:
        """Re-encode the categorical columns of `table` with the fitted category codes."""
        if table.categories == self.categories:
            return table
        values = to_float_array(table)
        is_nonempty_row = ~np.isnan(values).all(axis=1)
        for j in sorted({*self.categories, *table.categories}):
            new_categories = table.categories.get(j)
            fitted_categories = self.categories.get(j)
            if new_categories and new_categories.is_checkbox:
                # Restore the blanks: only the fitted schema decides whether they mean unchecked.
                values[values[:, j] == 0, j] = np.nan
            is_observed = ~np.isnan(values[:, j])
            codes, inverse = np.unique(values[is_observed, j], return_inverse=True)
            values[is_observed, j] = self._recode_column(j, codes.tolist(), new_categories)[inverse]
            if fitted_categories and fitted_categories.is_checkbox:
                values[is_nonempty_row & ~is_observed, j] = 0
        return replace(table, values=values, categories=self.categories, missing_codes=())

    def select_fitted_columns(self, table: Table, fill_value: float | None = None) -> Table:
        """Select the fitted columns from `table` by name, in the fitted order.

        A fitted column that `table` lacks is filled with `fill_value`, or raises `InputError` if
        `fill_value` is None. If the schema has a collapse rule, an absent taxon is always 0.
        """
        if self.variables is None or table.variables is None:
            return table
        if list(table.variables) == list(self.variables):
            return table
        collapse_rule = self.rules.collapse
        if collapse_rule and table.rules.collapse is None:
            table = apply_collapse_rule(table, collapse_rule)
        fill_value = 0.0 if collapse_rule else fill_value
        assert table.variables is not None
        index_by_name = {name: j for j, name in enumerate(table.variables)}
        name_counts = Counter(table.variables) | Counter(self.variables)  # maximum of both counts
        if absent_names := [name for name in self.variables if name not in index_by_name]:
            if len(absent_names) == self.n_columns:
                raise InputError(
                    "The data has none of the model's variables, which are "
                    f"{format_list(absent_names, 3)}. The data's variables are "
                    f"{format_list(table.variables, 3)}. Columns are matched by name."
                )
            if fill_value is None:
                raise InputError(
                    f"The data lacks {len(absent_names):,} of the model's {self.n_columns:,} "
                    f"variables: {format_list(absent_names)}. Add these columns, or fill them with "
                    "--blank zero or --blank missing."
                )
            table = _append_constant_column(table, fill_value)
        if duplicate_names := [name for name in self.variables if name_counts[name] > 1]:
            raise InputError(
                "Columns cannot be matched by name, because these names occur more than once: "
                f"{format_list(duplicate_names)}. Pass the columns in the order used at fit."
            )
        # Every absent name maps to the last column, which is the appended constant column.
        column_indices = [index_by_name.get(name, table.shape[1] - 1) for name in self.variables]
        return replace(table.with_columns(column_indices), variables=self.variables)

    def _align_alleles(self, table: Table) -> Table:
        """Recode the genotypes of `table` to count the alleles that were counted at fit.

        PLINK counts the minor allele of each file, which can differ between files.
        """
        if (
            self.alleles is None
            or self.variables is None
            or ALLELES_ANNOTATION not in table.annotations
        ):
            return table
        variants = zip(
            self.variables, self.alleles, table.annotations[ALLELES_ANNOTATION], strict=True
        )
        is_swapped = np.array([_are_alleles_swapped(*variant) for variant in variants])
        if not is_swapped.any():
            return table

        def flip_genotypes(genotypes: Array, columns: slice) -> Array:
            return np.where(is_swapped[columns] & (genotypes >= 0), 2 - genotypes, genotypes)

        values = map_cells(table.values, flip_genotypes)
        annotations = {**table.annotations, ALLELES_ANNOTATION: self.alleles}
        return replace(table, values=values, annotations=annotations)

    def _recode_column(
        self, j: int, codes: list[float], new_categories: Categories | None
    ) -> FloatArray:
        """Map `codes`, the unique observed values of column `j`, to the fitted encoding.

        Labels are matched exactly, or else by `compute_category_keys`. The result has shape
        (len(codes),), with NaN for an unseen category. Raise `InputError` if the column has
        changed between numbers and non-numeric text.
        """
        labels = [
            new_categories.levels[int(code)] if new_categories else f"{code:.17g}" for code in codes
        ]
        fitted_categories = self.categories.get(j)
        fitted_labels = fitted_categories.levels if fitted_categories else ()
        code_by_label = {label: code for code, label in enumerate(fitted_labels)}
        if all(label in code_by_label for label in labels):
            return np.array([code_by_label[label] for label in labels], np.float64)
        keys = compute_category_keys(labels)
        if fitted_categories is not None:
            fitted_keys = compute_category_keys(fitted_labels)
            code_by_key = {key: code for code, key in enumerate(fitted_keys)}
            if new_categories or any(map(str.isdecimal, code_by_key)):
                return np.array(
                    [
                        code_by_label.get(label, code_by_key.get(key, np.nan))
                        for label, key in zip(labels, keys, strict=True)
                    ]
                )
            invalid_labels = labels
        else:
            invalid_labels = [
                label for label, key in zip(labels, keys, strict=True) if not key.isdecimal()
            ]
            if not invalid_labels:
                return np.array(keys, np.float64)
        fitted_type, new_type = ("text", "numbers") if fitted_categories else ("numbers", "text")
        column = j if self.variables is None else self.variables[j]
        raise InputError(
            f"Column {column!r} held {fitted_type} at fit, but now holds {new_type} "
            f"({format_list(invalid_labels)}). Convert the column to the type used at fit."
        )

    def _validate_names(self, names: Sequence[str]) -> None:
        """Raise `InputError` unless `names` equals the fitted column names, in order."""
        assert self.variables is not None
        if list(names) == list(self.variables):
            return
        # The wording is scikit-learn's, which its estimator checks and its users expect.
        message = "The feature names should match those that were passed during fit.\n"
        unseen_names = sorted({*names} - {*self.variables})
        absent_names = sorted({*self.variables} - {*names})
        for heading, mismatches in (
            ("unseen at fit time", unseen_names),
            ("seen at fit time, yet now missing", absent_names),
        ):
            if mismatches:
                truncated = [*mismatches[:5], "..."] if len(mismatches) > 5 else mismatches
                message += f"Feature names {heading}:\n"
                message += "".join(f"- {name}\n" for name in truncated)
        if not unseen_names and not absent_names:
            message += "Feature names must be in the same order as they were in fit.\n"
        raise InputError(message + "Select the fitted columns with X[model.feature_names_in_].")


def _are_alleles_swapped(variant: str, fitted_alleles: str | None, new_alleles: str | None) -> bool:
    """Return whether two "counted/other" annotations of `variant` count opposite alleles."""
    if fitted_alleles == new_alleles or fitted_alleles is None or new_alleles is None:
        return False
    # An allele that occurs in no sample of the file is written as "0" or ".".
    fitted_indices, new_indices = (
        {
            allele: i
            for i, allele in enumerate(alleles.upper().split("/", 1))
            if allele not in ("0", ".")
        }
        for alleles in (fitted_alleles, new_alleles)
    )
    if len(fitted_indices | new_indices) > 2:
        raise InputError(
            f"Variant {variant!r} had the alleles {fitted_alleles} at fit, but now has "
            f"{new_alleles}. Align the files to the same strand, or exclude such variants with "
            "--drop and --blank missing."
        )
    # Swapped: one allele has changed its index, or two different alleles have the same index.
    return any(
        (a == b) != (fitted_indices[a] == new_indices[b])
        for a in fitted_indices
        for b in new_indices
    )


def _append_constant_column(table: Table, fill_value: float) -> Table:
    """Return a copy of `table` with an additional unnamed column of `fill_value`."""
    values = append_column(table.values, np.full((table.shape[0], 1), fill_value, np.float32))
    annotations = {name: [*texts, None] for name, texts in table.annotations.items()}
    variables = [*(table.variables or ()), ""]
    return replace(table, values=values, variables=variables, annotations=annotations)
