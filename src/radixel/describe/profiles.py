"""Statistics of every variable by cluster, and comparisons between two sets of clusters."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from radixel._base.errors import InputError
from radixel._base.threads import map_in_parallel
from radixel._base.types import Array, BoolArray, FloatArray, IntArray
from radixel.describe.contrasts import Contrasts, GroupStatistics
from radixel.kernels.features import ONE_HOT
from radixel.matrix.base import Matrix
from radixel.matrix.records import Encoding, RowSummary
from radixel.methods.adaptive.sample import Sample
from radixel.model.features import FeatureMap
from radixel.model.hierarchy import UNTESTED
from radixel.model.model import Model
from radixel.table.kinds import BINARY, ORDINAL
from radixel.table.schema import ALLELES_ANNOTATION
from radixel.table.table import Table
from radixel.table.taxonomy import RANKS, find_lineages, get_lowest_taxon, get_taxon_at_rank

_MAX_CLUSTER_SUMS = 2**23  # n_clusters * n_columns, at the levels other than the selected one
_MAX_SURVEY_ITEMS = 499  # a table with more ordinal columns is not treated as a questionnaire
_MAX_SCALE_CATEGORIES = 12
_MARKERS_PER_SPLIT_SIDE = 10


class ProfileSource(NamedTuple):
    """The rows and columns of a table from which profiles are computed."""

    table: Table  # supplies only the names and annotations of the columns of `matrix`
    matrix: Matrix
    kinds: IntArray  # (n_columns,): indices into `KINDS`
    encoding: Encoding
    weights: FloatArray | None = None  # (n_rows,)
    source_column_indices: IntArray | None = None  # as in `ClusterProfiles`

    @staticmethod
    def from_matrix(
        table: Table, matrix: Matrix, feature_map: FeatureMap, weights: FloatArray | None
    ) -> "ProfileSource":
        """Use all rows of `matrix`, and all columns except those that `feature_map` pools."""
        encoding = feature_map.build_full_encoding()
        source = ProfileSource(table, matrix, feature_map.kinds, encoding, weights)
        if feature_map.pool_column is None:
            return source
        used_columns = feature_map.select_used_columns(matrix)
        return source._keep_used_columns(feature_map, used_columns, matrix.row_summary)

    @staticmethod
    def from_sample(table: Table, sample: Sample, feature_map: FeatureMap) -> "ProfileSource":
        """Use the rows and columns of `sample`, which was drawn in proportion to the weights."""
        encoding = feature_map.build_full_encoding()
        source = ProfileSource(table, sample.matrix, feature_map.kinds, encoding)
        if sample.column_mask.all():
            return source
        return source._keep_used_columns(feature_map, sample.matrix, sample.summary)

    def limit_columns(self, n_clusters: int) -> "ProfileSource":
        """Keep the columns of highest variance, if the sums of `n_clusters` would be too large."""
        max_columns = _MAX_CLUSTER_SUMS // n_clusters
        if len(self.kinds) <= max_columns:
            return self
        variances = self.matrix.compute_column_moments().variances
        column_mask = np.zeros(len(variances), bool)
        column_mask[np.argsort(-variances, kind="stable")[:max_columns]] = True
        matrix = self.matrix.select_columns(column_mask)
        return self._keep_columns(column_mask, matrix, self.matrix.row_summary)

    def compute_profiles(self, model: Model, labels: IntArray) -> "ClusterProfiles":
        """Accumulate the statistics of `labels` (n_rows,), the clusters of the level of `model`."""
        grouping = labels, model.n_clusters, self.weights
        by_row_total = model.fit_statistics is None or model.fit_statistics.uses_total_axis
        statistics = GroupStatistics.from_matrix(
            self.matrix, self.encoding, *grouping, by_row_total=by_row_total
        )
        ordinal_encoding = _build_ordinal_encoding(self.table, self.kinds, statistics)
        ordinal_statistics = ordinal_encoding and GroupStatistics.from_matrix(
            self.matrix, ordinal_encoding, *grouping, by_row_total=True
        )
        return ClusterProfiles(
            self.table,
            model,
            self.kinds,
            statistics,
            ordinal_statistics,
            self.source_column_indices,
        )

    def _keep_used_columns(
        self, feature_map: FeatureMap, matrix: Matrix, row_summary: RowSummary
    ) -> "ProfileSource":
        """Keep the used columns of `feature_map`, which `matrix` holds, except the pool column."""
        column_mask = feature_map.column_mask.copy()
        if feature_map.pool_column is not None:
            column_mask[feature_map.pool_column] = False
            matrix = matrix.select_columns(column_mask[feature_map.column_mask])
        return self._keep_columns(column_mask, matrix, row_summary)

    def _keep_columns(
        self, column_mask: BoolArray, matrix: Matrix, row_summary: RowSummary
    ) -> "ProfileSource":
        """Keep the columns in `column_mask` (n_columns,), whose values `matrix` holds.

        `row_summary` covers all columns, so that counts remain fractions of the full row totals.
        """
        matrix = copy(matrix)
        matrix.row_summary = row_summary
        indices: IntArray = np.flatnonzero(column_mask)
        table = replace(self.table, values=sp.csr_array(self.table.shape))
        table = table.with_columns(indices.tolist())
        table = replace(table, variables=table.variables or [str(j + 1) for j in indices.tolist()])
        feature_counts = np.diff(self.encoding.indptr)
        encoding = self.encoding._replace(
            transforms=self.encoding.transforms[indices],
            indptr=np.concatenate([[0], np.cumsum(feature_counts[indices])]),
            category_values=self.encoding.category_values[np.repeat(column_mask, feature_counts)],
        )
        if self.source_column_indices is not None:
            indices = self.source_column_indices[indices]
        return ProfileSource(
            table, matrix, self.kinds[column_mask], encoding, self.weights, indices
        )


@dataclass(frozen=True)
class ClusterProfiles:
    """Sufficient statistics of the clusters of one level, with the names needed to report them."""

    table: Table
    model: Model  # with this level selected
    kinds: IntArray  # (n_columns,): indices into `KINDS`
    statistics: GroupStatistics  # one group per cluster
    # One feature per category of each ordinal questionnaire item.
    ordinal_statistics: GroupStatistics | None
    # If columns were dropped: the index of each column of `table` in the original table.
    source_column_indices: IntArray | None

    @cached_property
    def contrasts(self) -> Contrasts:
        """The one-versus-rest contrasts of the clusters."""
        return self.statistics.compute_contrasts(np.arange(self.model.n_clusters))

    @cached_property
    def category_contrasts(self) -> list[tuple[Contrasts, IntArray]]:
        """Pairs of contrasts and the indices of their features that are observed categories.

        The first pair covers the nominal columns. The second, if present, covers the ordinal items.
        """
        pairs: list[tuple[Contrasts, IntArray]] = [
            (self.contrasts, np.flatnonzero(self.contrasts.category_codes >= 0))
        ]
        if self.ordinal_statistics is not None:
            contrasts = self.ordinal_statistics.compute_contrasts(np.arange(self.model.n_clusters))
            is_observed_category = (contrasts.category_codes >= 0) & (contrasts.means[-1] > 0)
            pairs.append((contrasts, np.flatnonzero(is_observed_category)))
        return pairs

    @cached_property
    def two_sided_mask(self) -> BoolArray:
        """Mask, of shape (n_columns,), of the columns whose low values can mark a cluster."""
        is_dense = self.contrasts.prevalences[-1].mean() > 0.25
        return np.asarray((self.kinds == ORDINAL) | ((self.kinds == BINARY) & is_dense))

    @cached_property
    def variable_names(self) -> Sequence[str]:
        """The column names, or 1-based column numbers if there are none."""
        return self.table.variables or [str(j + 1) for j in range(self.table.shape[1])]

    @cached_property
    def display_names(self) -> list[str | None]:
        """A readable name for each variable: its lowest taxon, gene symbol or question text."""
        if lineages := find_lineages(self.table):
            taxon_by_lineage = {
                lineage: lineage and get_lowest_taxon(lineage) for lineage in set(lineages)
            }
            return [taxon_by_lineage[lineage] for lineage in lineages]
        annotations = (
            texts for key, texts in self.table.annotations.items() if key != ALLELES_ANNOTATION
        )
        return list(next(annotations, [None] * self.table.shape[1]))

    @cached_property
    def code_offsets(self) -> FloatArray:
        """The value that code 0 represents in each column, of shape (n_columns,).

        Scales with text labels are numbered from 1, and checkboxes from 0.
        """
        offsets = np.zeros(len(self.kinds))
        for j, categories in self.table.categories.items():
            first_label = categories.levels[0] if categories.levels else ""
            if re.fullmatch(r"-?\d+", first_label):
                offsets[j] = int(first_label)
            else:
                offsets[j] = 0 if categories.is_checkbox else 1
        return offsets

    def encode_taxa(self, rank: str) -> tuple[Array, IntArray]:
        """Return the distinct taxa at `rank`, and each column's index into them.

        Without a taxonomy, the display names of the variables serve as taxa.
        """
        taxa = [
            display_name or variable
            for display_name, variable in zip(self.display_names, self.variable_names, strict=True)
        ]
        if lineages := find_lineages(self.table):
            taxon_by_lineage = {
                lineage: get_taxon_at_rank(lineage or "", RANKS.index(rank))
                for lineage in set(lineages)
            }
            taxa = [taxon_by_lineage[lineage] for lineage in lineages]
        code_by_taxon = {taxon: code for code, taxon in enumerate(dict.fromkeys(taxa))}
        taxon_codes = np.array([code_by_taxon[taxon] for taxon in taxa])
        return np.array([*code_by_taxon], object), taxon_codes

    def get_category_label(self, column_index: int, code: int) -> str | None:
        """Return the label of category `code` in a column, or None if `code` is negative."""
        if code < 0:
            return None
        categories = self.table.categories.get(column_index)
        return categories.levels[code] if categories else str(code)

    def iter_frames(self) -> Iterator[pl.DataFrame]:
        """Yield a frame for each cluster, with one row per variable and per category."""
        feature_sets = [
            (self.contrasts, np.arange(len(self.contrasts.column_indices))),
            *self.category_contrasts[1:],
        ]
        column_indices = [
            contrasts.column_indices[features] for contrasts, features in feature_sets
        ]
        row_order = np.argsort(np.concatenate(column_indices), kind="stable")
        name_frame = pl.concat(
            [self._build_name_frame(contrasts, features) for contrasts, features in feature_sets]
        )
        for k in range(self.model.n_clusters):
            statistics_frames = [
                _build_statistics_frame(
                    contrasts,
                    features,
                    self.code_offsets,
                    mean=k,
                    prevalence=k,
                    overall=-1,
                    overall_prevalence=-1,
                    effect=k,
                )
                for contrasts, features in feature_sets
            ]
            frame = name_frame.hstack(pl.concat(statistics_frames))
            frame = frame.select(_make_constant_column("cluster", k), "*")
            yield frame[row_order] if len(feature_sets) > 1 else frame

    def compare_clusters(
        self, first: Sequence[int], second: Sequence[int], count: int
    ) -> pl.DataFrame:
        """Return up to `count` variables that are higher in each of two sets of clusters."""
        clusters = range(self.model.n_clusters)
        if not {*first, *second} <= {*clusters} or {*first} & {*second} or not (first and second):
            raise InputError(
                "A comparison requires two disjoint, non-empty sets of clusters "
                f"from 0 to {clusters[-1]}, got {[*first]} and {[*second]}."
            )
        return self._compare_sides([first, second], count)

    def find_split_markers(self) -> pl.DataFrame:
        """Return the markers of both sides of every split of the dendrogram, from the root down.

        The profiles must be those of the finest level, whose clusters are the leaves.
        """
        hierarchy = self.model.hierarchy
        assert self.model.n_clusters == hierarchy.cluster_counts[-1]
        splits = [] if hierarchy.level_kinds == (UNTESTED,) else hierarchy.get_split_leaves()[::-1]
        empty_frame = self._compare_sides([[0]], 0).select(_make_constant_column("split", 0), "*")

        def compare_split(split_index: int) -> pl.DataFrame:
            sides = [sorted(leaves) for leaves in splits[split_index]]
            frame = self._compare_sides(sides, _MARKERS_PER_SPLIT_SIDE)
            return frame.select(_make_constant_column("split", split_index), "*")

        return pl.concat([empty_frame, *map_in_parallel(compare_split, range(len(splits)))])

    def _compare_sides(self, side_clusters: Sequence[Sequence[int]], count: int) -> pl.DataFrame:
        """Return up to `count` features that are higher in each of two lists of clusters.

        With one list and `count=0`, the frame has the schema and no rows.
        """
        cluster_sides = np.full(self.model.n_clusters, -1)
        for side, clusters in enumerate(side_clusters):
            cluster_sides[np.array(clusters, np.intp)] = side
        contrasts = self.statistics.compute_contrasts(cluster_sides)
        side_names = [" ".join(map(str, clusters)) for clusters in side_clusters]
        frames = []
        for side in range(len(side_clusters)):
            top_features = (
                contrasts.select_top_features(side, count, np.zeros(len(self.kinds), bool))
                if count
                else contrasts.column_indices[:0]
            )
            statistics_frame = _build_statistics_frame(
                contrasts,
                top_features,
                self.code_offsets,
                mean=side,
                prevalence=side,
                other_mean=1 - side,
                other_prevalence=1 - side,
                effect=side,
            )
            side_columns = (
                _make_constant_column("higher_in", side_names[side]),
                _make_constant_column("than", side_names[side - 1]),
            )
            name_frame = self._build_name_frame(contrasts, top_features)
            frames.append(name_frame.hstack(statistics_frame).select(*side_columns, "*"))
        return pl.concat(frames)

    def _build_name_frame(self, contrasts: Contrasts, features: IntArray) -> pl.DataFrame:
        """Return the variable, category and display name of `features`, shape (n_selected,)."""
        column_indices = contrasts.column_indices[features].tolist()
        category_codes = contrasts.category_codes[features].tolist()
        columns = {
            "variable": [self.variable_names[j] for j in column_indices],
            "level": list(map(self.get_category_label, column_indices, category_codes)),
            "name": [self.display_names[j] for j in column_indices],
        }
        return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))


def select_top_taxa(abundances: FloatArray, count: int = 9) -> IntArray:
    """Return `count` taxa by decreasing total of `abundances`, of shape (n_clusters, n_taxa).

    Taxa are selected by their best rank within any cluster, so that the dominant taxa of a small
    cluster are included.
    """
    best_ranks = np.argsort(np.argsort(-abundances, axis=1), axis=1).min(axis=0)
    top_taxa = np.lexsort((-abundances.sum(axis=0), best_ranks))[:count]
    return np.asarray(top_taxa[np.argsort(-abundances[:, top_taxa].sum(axis=0))])


def _build_ordinal_encoding(
    table: Table, kinds: IntArray, statistics: GroupStatistics
) -> Encoding | None:
    """Return a one-hot encoding of the short ordinal scales, or None if there are none.

    `kinds` has shape (n_columns,). Every other column gets no features.
    """
    ordinal_columns = np.flatnonzero(kinds == ORDINAL)
    if not 0 < len(ordinal_columns) <= _MAX_SURVEY_ITEMS or table.kind != "auto":
        return None
    group_sums = statistics.group_sums
    sums = np.bincount(statistics.column_indices, group_sums.sums.sum(axis=0))
    squared_sums = np.bincount(statistics.column_indices, group_sums.squared_sums.sum(axis=0))
    n_categories = np.zeros(len(kinds), np.int64)
    for j in ordinal_columns.tolist():
        categories = table.categories.get(j)
        if categories:
            n_categories[j] = len(categories.levels)
        # E[x^2] / E[x] is near the maximum of a short scale, and far larger for a value like age.
        elif squared_sums[j] <= 0.75 * _MAX_SCALE_CATEGORIES * sums[j]:
            n_categories[j] = _MAX_SCALE_CATEGORIES
    n_categories[n_categories > _MAX_SCALE_CATEGORIES] = 0
    if not n_categories.any():
        return None
    indptr = np.concatenate([[0], np.cumsum(n_categories)])
    category_values = np.arange(indptr[-1]) - np.repeat(indptr[:-1], n_categories)
    return Encoding(np.full(len(kinds), ONE_HOT, np.int8), indptr, category_values, 0.0)


def _build_statistics_frame(
    contrasts: Contrasts, features: IntArray, code_offsets: FloatArray, **row_by_name: int
) -> pl.DataFrame:
    """Return statistics of `features`, shape (n_selected,), with one column per keyword.

    Each keyword's value is a row of `contrasts`. The keyword "effect" selects the effects, one that
    contains "prevalence" selects the prevalences, and any other selects the means. Means of numeric
    features are shifted by `code_offsets`, of shape (n_columns,).
    """
    is_numeric = contrasts.category_codes[features] < 0
    offsets = code_offsets[contrasts.column_indices[features]] * is_numeric
    columns = {}
    for name, row in row_by_name.items():
        if "prevalence" in name:
            # Prevalence is undefined for a scale whose code 0 does not represent zero.
            values = np.where(offsets == 0, contrasts.prevalences[row, features], np.nan)
        elif name == "effect":
            values = contrasts.effects[row, features]
        else:
            values = contrasts.means[row, features] + offsets
        columns[name] = np.where(contrasts.observed_fractions[row, features] > 0, values, np.nan)
    return pl.DataFrame(columns, nan_to_null=True).cast(pl.Float32)


def _make_constant_column(name: str, value: Any) -> pl.Expr:
    return pl.repeat(value, pl.len()).alias(name)
