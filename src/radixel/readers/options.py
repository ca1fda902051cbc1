"""Options for reading files, and matching of column patterns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from radixel._base.errors import InputError, validate_choice
from radixel._base.options import KEEP_CHOICES, Option
from radixel._base.text import format_list

if TYPE_CHECKING:
    from radixel.model.model import Model

type ColumnPatterns = str | Sequence[str]


@dataclass(frozen=True)
class ReadOptions:
    """The reading options shared by `radixel.read` and every command.

    This module must not import NumPy, which would slow down --help.
    """

    format: Annotated[
        str | None, Option("NAME", "The file format, if not implied by the file name.")
    ] = None
    observations: Annotated[
        str | None, Option("rows|columns", "The axis that holds the observations.")
    ] = None
    layer: Annotated[str | None, Option("NAME", "An AnnData layer, sheet or 10x type.")] = None
    long: Annotated[
        ColumnPatterns, Option("ROW,COLUMN[,COUNT]", "The columns of a long-format table.")
    ] = ()
    id: Annotated[ColumnPatterns, Option("COLUMNS", "The columns that identify a row.")] = ()
    use: Annotated[
        ColumnPatterns, Option("COLUMNS", "The variables to use: names, globs or ranges (2-9).")
    ] = ()
    drop: Annotated[
        ColumnPatterns, Option("COLUMNS", "Columns to describe clusters by, not to fit.")
    ] = ()
    missing: Annotated[Sequence[str], Option("CODES", "Numbers or words that mean missing.")] = ()
    order: Annotated[Sequence[str], Option("[COLUMNS=]A<B<C", "The order of categories.")] = ()
    assay: Annotated[Sequence[str], Option("COLUMNS", "Counts with a separate depth.")] = ()
    keep: Annotated[
        Sequence[str], Option("WHAT", f"Read as written: {', '.join(KEEP_CHOICES)}.")
    ] = ()
    where: Annotated[Sequence[str], Option("[FILE:]COLUMN=VALUES", "Select only these rows.")] = ()
    weights: Annotated[str | None, Option("[FILE:]COLUMN", "Case weights, or none.")] = None
    annotations: Annotated[str | None, Option("FILE", "Taxonomy or other text by variable.")] = None
    collapse: Annotated[str | None, Option("RANK", "Sum the features to this rank.")] = None
    min_prevalence: Annotated[
        float | None, Option("FRACTION", "Exclude rarer variables or alleles.", 0, 1)
    ] = None
    blank: Annotated[str | None, Option("zero|missing", "What an empty cell means.")] = None
    encoding: Annotated[str, Option("NAME", "The encoding of a text file.")] = "utf-8"
    header_rows: Annotated[int | None, Option("N", "The number of header rows.", 0, 9)] = None
    n_files: int = 1  # number of input files to join
    model: "Model | None" = None  # the fitted model that will be applied to the rows

    @cached_property
    def fitted_feature_names(self) -> frozenset[str]:
        """The variable names of `model`. Inference never drops them or treats them as ids."""
        return frozenset((self.model and (self.model.schema.variables or ())) or ())

    @property
    def is_selection_deferred(self) -> bool:
        """Whether --use and --drop are applied only after joining and annotating the files."""
        return bool(self.n_files > 1 or self.annotations or self.collapse)

    @cached_property
    def keep_flags(self) -> tuple[str, ...]:
        """The validated --keep choices, including those with which `model` was fitted."""
        requested_flags = [
            validate_choice("--keep", flag.strip(), KEEP_CHOICES)
            for argument in self.keep
            for flag in argument.split(",")
        ]
        fitted_flags = self.model.schema.rules.disabled_guesses if self.model else ()
        return tuple(flag for flag in KEEP_CHOICES if flag in (*requested_flags, *fitted_flags))

    def __post_init__(self) -> None:
        """Split `missing` at commas, except at a comma and a space within text: "No, never"."""
        tokens = (
            token
            for argument in self.missing
            for token in re.split(r",(?=\S|\s+-?\d+(?:,|$))", argument)
        )
        object.__setattr__(
            self, "missing", [*dict.fromkeys((*self.missing, *map(str.strip, tokens)))]
        )

    @property
    def missing_codes(self) -> tuple[int, ...]:
        """The tokens in `missing` that are integers."""
        return tuple(int(code) for code in self.missing if re.fullmatch(r"[+-]?\d+", code))


def ensure_sequence(texts: ColumnPatterns) -> Sequence[str]:
    """Wrap a single string in a list, and return any other sequence unchanged."""
    return [texts] if isinstance(texts, str) else texts


def match_columns(names: Sequence[str], patterns: ColumnPatterns, option: str | None) -> list[int]:
    """Return the indices of the `names` that match `patterns`, in order of first match.

    Patterns are comma-separated names, globs, and 1-based positions or ranges. A pattern without a
    match raises an InputError that cites `option`, or is ignored if `option` is None.
    """
    if not patterns:
        return []
    indices_by_name: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        indices_by_name.setdefault(name, []).append(j)
    matched_indices: list[int] = []
    for argument in ensure_sequence(patterns):
        is_name = argument in indices_by_name  # A name may contain commas.
        for pattern in [argument] if is_name else map(str.strip, argument.split(",")):
            indices = indices_by_name.get(pattern) or _match_range_or_glob(
                names, indices_by_name, pattern
            )
            if not indices and option:
                raise InputError(
                    f"{option} {pattern!r} matches no column. The columns are "
                    f"{format_list(names, 8)}. Specify names, globs such as 'Q*', or positions "
                    "such as 2-10."
                )
            matched_indices += indices
    return list(dict.fromkeys(matched_indices))


def _match_range_or_glob(
    names: Sequence[str], indices_by_name: dict[str, list[int]], pattern: str
) -> list[int]:
    """Match `pattern` as a position or range, or else as a case-insensitive name or glob."""
    if match := re.fullmatch(r"(\d+)(?:([-:])(\d*))?", pattern):
        first = match[1]
        last = match[3] or (None if match[2] else first)
        # Numeric column names, such as years, take precedence over positions.
        if first in indices_by_name and last in indices_by_name:
            return list(range(indices_by_name[first][0], indices_by_name[last][0] + 1))
        stop = int(last or len(names))
        return list(range(int(first) - 1, stop)) if 1 <= int(first) <= stop <= len(names) else []
    folded = pattern.casefold()
    name_matches = [j for j, name in enumerate(names) if name.casefold() == folded]
    return name_matches or [
        j for j, name in enumerate(names) if fnmatchcase(name.casefold(), folded)
    ]
