"""Names and writers of the result files of `radixel cluster`."""

import json
from collections.abc import Collection, Iterable
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from radixel._base.errors import InputError, validate_choice
from radixel._base.extras import import_optional
from radixel.describe.analysis import Analysis
from radixel.output import figure_files, tables
from radixel.output.atomic import Writer
from radixel.output.model_file import write_model
from radixel.output.model_format.document import ModelArtifact
from radixel.output.report import render_report_html
from radixel.pipeline.options import FitOptions

_STANDARD_FILES = (
    "clusters.csv",
    "levels.csv",
    "markers.csv",
    "summary.json",
    "report.html",
    "model.radixel",
    "profiles.csv",
    "splits.csv",
    "selection.csv",
)
_OPTIONAL_FILES = "proportions.csv", "qiime2-metadata.tsv", "probabilities.csv", "comparison.csv"
_MARKERS_PER_COMPARISON_SIDE = 20


class OutputOptions(NamedTuple):
    """The optional result files that the user requested."""

    qiime: bool
    probabilities: bool
    comparisons: list[tuple[list[int], list[int]]]
    figure_format: str | None

    def list_file_names(self, fit_options: FitOptions) -> list[str]:
        """Validate the requests, and return the name of every file that may be written."""
        if self.probabilities and fit_options.clusterer == "kmeans":
            raise InputError(
                "--probabilities cannot be combined with --clusterer kmeans: k-means gives no "
                "probabilities. Use --clusterer auto or mixture."
            )
        figure_names = []
        if self.figure_format:
            validate_choice("--figures", self.figure_format, figure_files.FIGURE_FORMATS)
            import_optional("matplotlib", "plot")
            figure_names = [f"{name}.{self.figure_format}" for name in figure_files.FIGURE_NAMES]
        has_proportions = fit_options.method == "adaptive"
        is_enabled = has_proportions, self.qiime, self.probabilities, self.comparisons
        return [*_STANDARD_FILES, *compress(_OPTIONAL_FILES, is_enabled), *figure_names]


def find_stale_files(output_directory: Path, written_names: Collection[str]) -> list[str]:
    """Return the result files of an earlier run that this run did not overwrite.

    They are reported and not deleted, because the user may still need them.
    """
    figure_names = (
        f"{name}.{extension}"
        for name in figure_files.FIGURE_NAMES
        for extension in figure_files.FIGURE_FORMATS
    )
    return [
        name
        for name in (*_OPTIONAL_FILES, *figure_names)
        if name not in written_names and (output_directory / name).exists()
    ]


def build_result_writers(
    analysis: Analysis,
    summary: dict[str, Any],
    artifact: ModelArtifact,
    output_options: OutputOptions,
) -> dict[str, Writer]:
    """Return a mapping from file name to a function that writes that file to a binary stream."""
    model, prediction, profiles = analysis.fit.model, analysis.fit.prediction, analysis.profiles
    ids, exclusion_codes = analysis.table.ids, analysis.exclusion_codes
    iter_predictions = partial(
        tables.iter_prediction_frames, ids, exclusion_codes, prediction, model
    )
    frames_by_name: dict[str, Iterable[pl.DataFrame]] = {
        "clusters.csv": iter_predictions(),
        "levels.csv": tables.iter_level_frames(ids, exclusion_codes, prediction, model.hierarchy),
        "markers.csv": [tables.build_markers_frame(analysis.markers.top)],
        "profiles.csv": profiles.iter_frames(),
        "selection.csv": [analysis.selection],
    }
    if analysis.admixture:
        frames_by_name["proportions.csv"] = tables.iter_membership_frames(
            ids, exclusion_codes, model, analysis.admixture.proportions.__getitem__
        )
    if output_options.probabilities:
        frames_by_name["probabilities.csv"] = tables.iter_membership_frames(
            ids, exclusion_codes, model, prediction.compute_probabilities
        )
    if output_options.comparisons:
        comparison_frames = (
            profiles.compare_clusters(first, second, _MARKERS_PER_COMPARISON_SIDE)
            for first, second in output_options.comparisons
        )
        frames_by_name["comparison.csv"] = [pl.concat(comparison_frames)]

    writers: dict[str, Writer] = {
        name: partial(tables.write_csv, frames) for name, frames in frames_by_name.items()
    }
    writers |= {
        "splits.csv": lambda stream: tables.write_csv(
            [analysis.level_profiles.compute_profiles(-1).find_split_markers()], stream
        ),
        "summary.json": lambda stream: stream.write(json.dumps(summary, indent=1).encode() + b"\n"),
        "report.html": lambda stream: stream.write(
            render_report_html(analysis, summary).encode(errors="replace")
        ),
        "model.radixel": partial(write_model, artifact),
    }
    if output_options.qiime:
        writers["qiime2-metadata.tsv"] = partial(tables.write_qiime_metadata, iter_predictions())
    if output_options.figure_format:
        writers |= figure_files.build_figure_writers(analysis, output_options.figure_format)
    return writers
