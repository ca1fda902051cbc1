"""Variable selection by name, annotation, genomic region or prevalence."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import translate

import numpy as np

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel.matrix.records import Encoding
from radixel.readers.notes import DroppedColumnsNote
from radixel.readers.options import ColumnPatterns, ReadOptions, ensure_sequence, match_columns
from radixel.table.table import Table
from radixel.table.taxonomy import find_lineages, parse_lineage

_LOCUS_PATTERN = re.compile(r"(.+?):(\d+)(?!\d)")
_REGION_PATTERN = re.compile(r"([\w.]+):(?:\*|(\d+)-(\d+))")
_PLINK_CHROMOSOME_ALIASES = {"23": "X", "24": "Y", "25": "XY", "26": "MT", "M": "MT"}


def normalize_chromosome(chromosome: str) -> str:
    return chromosome.upper().removeprefix("CHR")


def parse_loci(table: Table) -> list[tuple[str, int]]:
    """Return the (chromosome, position) of each variable, or ("", 0) if it is unknown."""
    texts = table.annotations.get("position") or table.variables or [""] * table.shape[1]
    return [
        (match[1], int(match[2])) if (match := _LOCUS_PATTERN.match(text or "")) else ("", 0)
        for text in texts
    ]


def select_variables(
    table: Table, options: ReadOptions, *, strict_drop: bool = True, is_deferred_pass: bool = False
) -> Table:
    """Apply --use and --drop to the variables of `table`.

    If `options.is_selection_deferred`, positional patterns are applied to each file as it is read,
    and other patterns in a second call with `is_deferred_pass=True`. With `strict_drop`, a --drop
    pattern that matches nothing raises InputError.
    """
    use, drop = options.use, options.drop
    if options.is_selection_deferred or is_deferred_pass:
        drop_patterns = [
            pattern
            for argument in ensure_sequence(drop)
            for pattern in (argument.split(",") if has_positional_pattern(argument) else [argument])
        ]
        use = () if has_positional_pattern(use) == is_deferred_pass else use
        drop = [
            pattern
            for pattern in drop_patterns
            if has_positional_pattern(pattern) != is_deferred_pass
        ]
    if (not use and not drop) or (is_deferred_pass and not options.is_selection_deferred):
        return table
    names = table.variables or [str(j + 1) for j in range(table.shape[1])]
    table = replace(table, variables=names)
    use_indices = sorted(match_variables(table, use, "--use")) or range(len(names))
    drop_indices = set(match_variables(table, drop, "--drop" if strict_drop else None))
    if not (selected_indices := [j for j in use_indices if j not in drop_indices]):
        raise InputError("No variables are left. Check --use and --drop.")
    if len(selected_indices) == len(names):
        return table
    n_excluded = len(names) - len(selected_indices)
    note = DroppedColumnsNote(f"Left out {n_excluded:,} variables on request.")
    return replace(table.with_columns(selected_indices), notes=(*table.notes, note))


def has_positional_pattern(patterns: ColumnPatterns) -> bool:
    """Return whether any of `patterns` is a column position or a range of positions, like 2-9."""
    arguments = (
        argument
        for argument in ensure_sequence(patterns)
        if not _REGION_PATTERN.fullmatch(argument.replace(",", ""))
    )
    return any(
        re.fullmatch(r"\s*\d+([-:]\d*)?\s*", pattern)
        for argument in arguments
        for pattern in argument.split(",")
    )


def match_variables(table: Table, patterns: ColumnPatterns, option: str | None) -> list[int]:
    """Return the indices of the variables that match `patterns`, like `match_columns`.

    Each pattern is tried as a genomic region, a column pattern, a glob for annotations, and the
    prefix of variables named "prefix: ...", in that order.
    """
    names = table.variables or ()
    matched_indices = []
    for argument in ensure_sequence(patterns):
        # Commas in a name, or thousands separators in a region, do not separate patterns.
        is_single = argument in names or _REGION_PATTERN.fullmatch(argument.replace(",", ""))
        for pattern in (
            [argument] if is_single else filter(None, map(str.strip, argument.split(",")))
        ):
            indices = (
                _match_region(table, pattern)
                or match_columns(names, [pattern], None)
                or _match_annotations(table, pattern)
                or match_columns(names, [f"{pattern}: *"], None)
            )
            if not indices and option:
                annotation_examples = "".join(
                    f"; {name}: {format_list(texts, 3)}"
                    for name, texts in table.annotations.items()
                )
                raise InputError(
                    f"{option} {pattern!r} matches no column. The variables are "
                    f"{format_list(names, 8)}{annotation_examples}. Specify names, globs such as "
                    "'Q*', positions such as 2-10, or regions such as 6:25000000-35000000."
                )
            matched_indices += indices
    return list(dict.fromkeys(matched_indices))


def _match_region(table: Table, pattern: str) -> list[int]:
    """Return the indices of the variables in CHROMOSOME:START-END (inclusive) or CHROMOSOME:*."""
    if not (region := _REGION_PATTERN.fullmatch(pattern.replace(",", ""))):
        return []
    loci = parse_loci(table)
    requested = normalize_chromosome(region[1])
    normalized_by_name = {name: normalize_chromosome(name) for name in {name for name, _ in loci}}
    aliases = _PLINK_CHROMOSOME_ALIASES
    # PLINK's numeric aliases apply only if no chromosome has the requested name.
    chromosomes = {
        name for name, normalized in normalized_by_name.items() if normalized == requested
    } or {
        name
        for name, normalized in normalized_by_name.items()
        if aliases.get(normalized, normalized) == aliases.get(requested, requested)
    }
    start, end = int(region[2] or 0), int(region[3] or 2**62)
    return [
        j
        for j, (chromosome, position) in enumerate(loci)
        if chromosome in chromosomes and start <= position <= end
    ]


def _match_annotations(table: Table, pattern: str) -> list[int]:
    """Return the indices of the variables that have an annotation or taxon matching a glob."""
    match_glob = re.compile(translate(pattern), re.IGNORECASE).match
    lineages = find_lineages(table)
    matched_indices = set[int]()
    for texts in (*table.annotations.values(), *filter(None, [lineages])):
        matched_texts = {
            text
            for text in set(texts)
            if text and any(map(match_glob, _list_search_terms(text, texts is lineages)))
        }
        matched_indices.update(j for j, text in enumerate(texts) if text in matched_texts)
    return sorted(matched_indices)


def _list_search_terms(text: str, is_lineage: bool) -> Sequence[str]:
    """Return `text` and, for a lineage, each taxon both with and without its rank prefix."""
    if not is_lineage:
        return [text]
    return [text, *re.split(r"\s*[;|]\s*", text), *parse_lineage(text).values()]


def filter_by_prevalence(table: Table, min_prevalence: float) -> Table:
    """Drop the variables that are non-zero in less than `min_prevalence` of their observed rows.

    For genotypes, the threshold applies to the minor allele frequency. Categorical variables are
    never dropped.
    """
    if not 0 <= min_prevalence <= 1:
        raise InputError(
            f"--min-prevalence must be a fraction from 0 to 1, got {min_prevalence:g}."
        )
    n_rows, n_columns = table.shape
    single_group = np.zeros(n_rows, np.intp)
    with table.as_matrix() as matrix:
        group_sums = matrix.sum_groups(
            Encoding.make_identity(n_columns), single_group, 1, np.ones(n_rows)
        )
    sums, sums_of_squares, n_nonzero, n_missing = (statistic[0] for statistic in group_sums)
    n_observed = np.maximum(n_rows - n_missing, 1)
    # sum(x**2) / sum(x) is at most max(x), so it estimates the ploidy of allele dosages.
    estimated_ploidy = (sums_of_squares / np.maximum(sums, 1)).max()
    prevalences = n_nonzero / n_observed
    measure = "prevalence"
    if table.kind == "ordinal" or (
        table.kind == "auto"
        and not table.categories
        and 1 < estimated_ploidy <= 2
        and prevalences.mean() > 0.1
    ):
        allele_frequencies = sums / n_observed / max(2, np.ceil(estimated_ploidy))
        prevalences = np.minimum(allele_frequencies, 1 - allele_frequencies)
        measure = "minor allele frequency"
    prevalences[list(table.categories)] = 1
    if not (selected_indices := np.flatnonzero(prevalences >= min_prevalence - 1e-12).tolist()):
        raise InputError(
            f"No variable reaches --min-prevalence {min_prevalence:g}. The highest {measure} is "
            f"{prevalences.max():.3g}."
        )
    if len(selected_indices) == n_columns:
        return table
    note = (
        f"Left out {n_columns - len(selected_indices):,} variables with a {measure} under "
        f"{100 * min_prevalence:g}%."
    )
    names = table.variables or [str(j + 1) for j in range(n_columns)]
    table = replace(table, variables=names, notes=(*table.notes, note))
    return table.with_columns(selected_indices)
