"""Terminal summaries of the input table and of the clustering."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any

from radixel._base.text import format_list
from radixel._base.types import IntArray
from radixel.cli.terminal import print_message
from radixel.model.hierarchy import OVERLAPPING, SEPARATE, SLICES
from radixel.pipeline.row_filter import count_exclusion_reasons
from radixel.table.kinds import format_kinds
from radixel.table.table import Table

_LEVEL_KIND_DESCRIPTIONS = {
    SEPARATE: "separate (every cluster is a union of groups that density valleys separate)",
    OVERLAPPING: "overlapping (evidence of groups, but not a valley between all clusters)",
    SLICES: "slices (no evidence that the additional clusters are distinct groups)",
}
_MAX_PRINTED_CLUSTERS = 30
_PRINTED_MARKERS_PER_CLUSTER = 2


def print_table_summary(table: Table, input_name: str, format_name: str) -> None:
    """Print the table's shape, its first row and column names, and the reader's notes."""
    print_message(f"Read {input_name} ({format_name})")
    for count, axis_name, names in zip(
        table.shape, ("observations", "variables"), (table.ids, table.variables), strict=True
    ):
        preview = "numbered from 1" if names is None else format_list(names, 3)
        print_message(f"  {count:,} {axis_name}: {preview}")
    if table.annotations:
        print_message(f"  Annotations of the variables: {format_list(table.annotations)}")
    print_notes(table.notes)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print_message(f"  {note}")


def print_preprocessing_summary(kinds: IntArray | None, exclusion_codes: IntArray) -> None:
    """Print the column `kinds`, shape (n_columns,), and the number of rows excluded per reason."""
    if kinds is not None:
        print_message(f"  Kind of data: {format_kinds(kinds)}")
    for reason, count in count_exclusion_reasons(exclusion_codes).items():
        print_message(f"  Rows left out, with {reason}: {count:,}")


def print_cluster_summary(summary: dict[str, Any], label_columns: dict[str, Any]) -> None:
    """Print the output of `build_summary`, including the agreement with `label_columns`."""
    count_text = f"{summary['n_clusters']} clusters" if summary["n_clusters"] > 1 else "1 cluster"
    print_message(
        f"\nFound {count_text} ({summary['method']}, {summary['n_components']} coordinates). "
        + summary["evidence"]["text"]
    )
    for cluster in summary["clusters"][:_MAX_PRINTED_CLUSTERS]:
        stability = cluster["stability"]
        stability_text = "" if stability is None else f", stability {stability:.2f}"
        weight_text = f" ({cluster['share']:.0%} by weight)" if summary["effective_rows"] else ""
        print_message(
            f"  Cluster {cluster['cluster']}: {cluster['size']:,} rows{weight_text}{stability_text}"
        )
        for marker in cluster["markers"][:_PRINTED_MARKERS_PER_CLUSTER]:
            print_message(f"      {marker['name']}: {marker['description']}")

    if len(summary["levels"]) > 1:
        print_message(
            "Levels, as numbers of clusters (fitted independently, so they need not nest):"
        )
        nontrivial_levels = (level for level in summary["levels"] if level["n_clusters"] > 1)
        for level_kind, levels in groupby(nontrivial_levels, key=itemgetter("kind")):
            cluster_counts = ", ".join(str(level["n_clusters"]) for level in levels)
            print_message(f"  {cluster_counts}: {_LEVEL_KIND_DESCRIPTIONS[level_kind]}")
    stability_line = (
        f"Stability (expected adjusted Rand index with a refit): {summary['stability']:.2f}."
    )
    if alternatives := ", ".join(map(str, summary["nearly_as_good"])):
        stability_line += f" Nearly as good: {alternatives} clusters."
    print_message(stability_line)
    for admixture_message in summary["blends"]:
        print_message(admixture_message)

    for cross_table in summary["cross_tables"]:
        if cross_table["name"] in label_columns:
            p_value = cross_table["p_value"]
            p_value_text = "" if p_value is None else f" (p {p_value:.3f})"
            print_message(f"ARI against {cross_table['name']}: {cross_table['ari']:z.3f}")
            print_message(
                "  Strength of association (Cramer's V): "
                f"{cross_table['strength']:.2f}{p_value_text}"
            )
    print_warnings(summary["warnings"])


def print_warnings(warnings: list[str]) -> None:
    for warning in warnings:
        print_message(f"Warning: {warning}")
