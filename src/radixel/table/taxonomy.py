"""Taxonomic lineages in the QIIME, SILVA, GTDB, mothur and MetaPhlAn formats."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from radixel._base.errors import InputError
from radixel._base.types import IntArray
from radixel.matrix.containers import map_row_chunks
from radixel.table.rules import CollapseRule
from radixel.table.table import Table

RANKS = ("kingdom", "phylum", "class", "order", "family", "genus", "species")
UNASSIGNED = "Unassigned"
_GENUS, _SPECIES = RANKS.index("genus"), RANKS.index("species")
# Domain ("d") and superkingdom ("sk") are treated as kingdom.
_RANK_BY_PREFIX = {rank[0]: i for i, rank in enumerate(RANKS)} | {"d": 0, "sk": 0}
# The groups are the rank prefix ("g__" or "g:"), SILVA's rank index ("D_5__") and the name. A
# trailing confidence score, such as "(100)", is discarded.
_TAXON_PATTERN = re.compile(r"\s*(?:([a-z]{1,2})(?:__|:)|D_(\d+)__)?(.*?)(?:\(\d+(?:\.\d+)?\))?\s*")
_PLACEHOLDER_PATTERN = re.compile(
    r"(?i)_*|na|root|other|(un(known|assigned|cultured|identified|classified)|ambiguous_taxa).*"
    r"|.*(_unclassified|metagenome)|incertae.sedis"
)
_LINEAGE_PATTERN = re.compile(r"[a-z]__|D_0__|[A-Z][\w()]+; ?[A-Z_]")


def is_lineage(text: str) -> bool:
    return _LINEAGE_PATTERN.match(text) is not None


def parse_lineage(lineage: str) -> dict[int, str]:
    """Return the taxon names by index in `RANKS`, omitting placeholders such as "uncultured"."""
    taxa = {}
    fields = re.split("[;|]", re.sub(r"(?i)^root(\(\d+\))?;", "", lineage))
    for field_index, field in enumerate(fields):
        match = _TAXON_PATTERN.fullmatch(field)
        assert match is not None
        prefix, silva_index, name = match.groups()
        rank_index = _RANK_BY_PREFIX.get(prefix, -1) if prefix else int(silva_index or field_index)
        if 0 <= rank_index < len(RANKS) and not _PLACEHOLDER_PATTERN.fullmatch(name):
            taxa[rank_index] = name
    genus, species = taxa.get(_GENUS), taxa.get(_SPECIES)
    if genus and species and species[0].islower():  # a specific epithet without its genus
        taxa[_SPECIES] = f"{genus} {species}"
    return taxa


def get_lowest_taxon(lineage: str) -> str:
    """Return the name at the lowest assigned rank of `lineage`, or `UNASSIGNED`."""
    taxa = parse_lineage(lineage)
    return taxa[max(taxa)] if taxa else UNASSIGNED


def get_taxon_at_rank(lineage: str, rank_index: int) -> str:
    """Return the name at `RANKS[rank_index]`, else "unclassified <ancestor>" or `UNASSIGNED`."""
    taxa = {i: name for i, name in parse_lineage(lineage).items() if i <= rank_index}
    if not taxa:
        return UNASSIGNED
    return taxa.get(rank_index) or f"unclassified {taxa[max(taxa)]}"


def find_lineages(table: Table) -> Sequence[str | None] | None:
    """Return each column's lineage from the annotations or else the column names, or None."""
    for name, texts in (*table.annotations.items(), ("", table.variables or ())):
        sample = [text for text in texts[:200] if text]
        has_taxonomy_name = re.match("(?i)taxon(omy)?$|.*lineage", name)
        if sample and (has_taxonomy_name or sum(map(is_lineage, sample)) > len(sample) / 2):
            return texts
    return None


def build_collapse_rule(
    full_table: Table, selected_names: Collection[str], rank: str
) -> CollapseRule:
    """Build the rule that sums the features in `selected_names` to their taxa at `rank`.

    The rule also records the taxa that occur only in the other features of `full_table`, so that
    new features of those taxa are excluded too.
    """
    lineages = find_lineages(full_table)
    names = full_table.variables or ()
    if lineages is None or full_table.categories or not names:
        raise InputError(
            "--collapse requires a table of counts with a taxonomy. Provide the taxonomy with "
            "--annotations."
        )
    # Features share lineages, so parse only the unique (lineage, is_selected) keys.
    keys = [
        (lineage or "", name in selected_names)
        for lineage, name in zip(lineages, names, strict=True)
    ]
    taxon_by_key = {
        (lineage, is_selected): get_taxon_at_rank(lineage, RANKS.index(rank)) if is_selected else ""
        for lineage, is_selected in set(keys)
    }
    unique_taxa = {*taxon_by_key.values()} - {""}
    if not unique_taxa:
        raise InputError(
            "--collapse requires at least one feature, but none is selected. Check --use and "
            "--drop."
        )
    if len(unique_taxa) < 2:
        raise InputError(
            f"Every feature has the same {rank}, {min(unique_taxa)!r}. Choose a lower rank for "
            "--collapse."
        )
    selected_taxa: set[str] = set()
    unselected_taxa: set[str] = set()
    for lineage, is_selected in taxon_by_key:
        (selected_taxa if is_selected else unselected_taxa).update(_get_taxon_names(lineage))
    return CollapseRule(
        rank,
        features=tuple(names),
        taxa=tuple(map(taxon_by_key.__getitem__, keys)),
        excluded_names=tuple(sorted(unselected_taxa - selected_taxa)),
    )


def _get_taxon_names(lineage: str) -> set[str]:
    """Return the names at all ranks of `lineage`, or `{UNASSIGNED}` if it has none."""
    return {*parse_lineage(lineage).values()} or {UNASSIGNED}


def apply_collapse_rule(table: Table, rule: CollapseRule) -> Table:
    """Sum the columns of `table` to the taxa of `rule`.

    Lineages in `table` take precedence over the rule's mapping by feature id, because ids such as
    ASV1 denote different organisms in different studies.
    """
    lineages = find_lineages(table)
    taxon_by_feature = dict(zip(rule.features, rule.taxa, strict=True))
    excluded_names = set(rule.excluded_names)
    # Each column's taxon is "" if the feature is excluded, and None if the feature is unknown.
    taxa = [taxon_by_feature.get(name) for name in table.variables or ()]
    if lineages:
        taxon_by_lineage = {
            lineage: get_taxon_at_rank(lineage or "", RANKS.index(rule.rank))
            if excluded_names.isdisjoint(_get_taxon_names(lineage or ""))
            else ""
            for lineage in set(lineages)
        }
        new_taxa = [taxon_by_lineage[lineage] for lineage in lineages]
        # If every known id still has its fitted taxon, the exclusions by id remain valid.
        are_ids_consistent = all(
            not fitted or fitted == new for fitted, new in zip(taxa, new_taxa, strict=True)
        )
        taxa = [
            "" if are_ids_consistent and fitted == "" else new
            for fitted, new in zip(taxa, new_taxa, strict=True)
        ]
    index_by_taxon = {taxon: j for j, taxon in enumerate(filter(None, dict.fromkeys(rule.taxa)))}
    taxon_indices = np.array([index_by_taxon.get(taxon or "", -1) for taxon in taxa], int)
    if table.categories or not (taxon_indices >= 0).any():
        raise InputError(
            f"The model sums features by {rule.rank}, but no feature of the data matches a fitted "
            "taxon. Provide the taxonomy of the features with --annotations."
        )
    n_summed, n_taxa = (taxon_indices >= 0).sum(), len(index_by_taxon)
    note = f"Summed {n_summed:,} features to {n_taxa:,} taxa, by {rule.rank}."
    if n_unknown := taxa.count(None):
        note += f" Left out {n_unknown:,} features not seen at fit (else give --annotations)."
    return replace(
        table,
        values=_sum_columns_by_taxon(table, taxon_indices, n_taxa),
        variables=list(index_by_taxon),
        annotations={},
        kind="counts",
        notes=(*table.notes, note),
        rules=table.rules._replace(collapse=rule),
    )


def _sum_columns_by_taxon(table: Table, taxon_indices: IntArray, n_taxa: int) -> Any:
    """Sum the columns of each taxon into a matrix of shape (n_rows, n_taxa).

    `taxon_indices` has shape (n_columns,), with -1 for an excluded column. Missing cells count
    as 0.
    """
    columns = np.flatnonzero(taxon_indices >= 0)
    indicator = sp.csr_array(
        (np.ones(len(columns)), (columns, taxon_indices[columns])), (len(taxon_indices), n_taxa)
    )

    def sum_chunk(chunk: Any) -> Any:
        counts = sp.csr_array(chunk, dtype=np.float64, copy=True)
        counts.data[np.isin(counts.data, table.missing_codes) | np.isnan(counts.data)] = 0
        return counts @ indicator

    return map_row_chunks(table.values, sum_chunk, n_taxa, np.dtype(float))
