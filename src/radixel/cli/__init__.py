"""The command-line interface.

Each command imports its heavy dependencies when it runs, so that --help is fast.
"""

import atexit
import gc
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from radixel._base import __version__
from radixel._base.errors import InputError
from radixel.cli.options import expand_dataclass_options, make_option
from radixel.pipeline.options import RowFilter
from radixel.readers.options import ReadOptions

app = typer.Typer(
    help="Dimension reduction and clustering of discrete data: counts, genotypes, fingerprints "
    "and surveys.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

# Typer does not resolve `type` statements, so these aliases are plain assignments.
InputPathsArgument = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT...",
        help="Table files, matrix files or 10x directories. Several are joined by variable name.",
    ),
]
OutputFileOption = Annotated[
    Path, typer.Option("-o", "--output", metavar="FILE", help="Output file (CSV, or TSV if .tsv).")
]
MethodOption = Annotated[
    str,
    make_option(
        "adaptive|positional",
        "Compression method: weights learned from the data (adaptive), or the fixed weights of "
        "D'Angelo and Fop (positional).",
    ),
]
ComponentsOption = Annotated[
    int | None,
    typer.Option(
        "-q",
        "--components",
        metavar="N",
        min=1,
        help="Number of coordinates per row. Default: the number of axes above the noise level "
        "(adaptive), or 2 (positional).",
    ),
]
BatchOption = Annotated[
    str | None, make_option("FILE[:COLUMN]", "Batch of each row, for batch-effect correction.")
]
KindOption = Annotated[
    list[str] | None,
    make_option(
        "[COLUMNS=]KIND",
        "Data type of all columns, or of COLUMNS: counts, binary, ordinal or nominal. Repeatable. "
        "Default: inferred.",
    ),
]


def register_command(function: Callable[..., None]) -> Callable[..., None]:
    """Register `function` as a subcommand, with its docstring as the help text."""
    return app.command(function.__name__, help=function.__doc__)(expand_dataclass_options(function))


@register_command
def cluster(
    input_paths: InputPathsArgument,
    read_options: ReadOptions,
    row_filter: RowFilter,
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="DIR",
            help="Output directory. Without it, only a summary is printed.",
        ),
    ] = None,
    clusters: Annotated[
        str,
        typer.Option(
            "-k",
            "--clusters",
            metavar="N|LOW:HIGH",
            help="Number of clusters, or an inclusive range to select from.",
        ),
    ] = "auto",
    method: MethodOption = "adaptive",
    components: ComponentsOption = None,
    clusterer: Annotated[
        str,
        make_option(
            "auto|kmeans|mixture",
            "Clustering algorithm. auto is the adaptive method's own, and a "
            "Gaussian mixture for the positional method.",
        ),
    ] = "auto",
    labels: Annotated[
        list[str] | None,
        make_option(
            "FILE[:COLUMN]",
            "Reference labels to compare with the clusters, matched by row id. Repeatable.",
        ),
    ] = None,
    batch: BatchOption = None,
    qiime: Annotated[
        bool, typer.Option("--qiime", help="Also write the clusters as QIIME 2 metadata.")
    ] = False,
    probabilities: Annotated[
        bool,
        typer.Option("--probabilities", help="Also write each row's probability of every cluster."),
    ] = False,
    compare: Annotated[
        list[str] | None,
        make_option(
            "A,B",
            "Also write the variables that differ most between clusters A and B, or between sets "
            "such as 2+3,5. Repeatable.",
        ),
    ] = None,
    figures: Annotated[
        str | None, make_option("pdf|svg|png", "Also write figures in this format.")
    ] = None,
    kind: KindOption = None,
) -> None:
    """Cluster the observations. Write labels, markers, a report and the model."""
    from radixel.cli import commands, inputs, results

    fit_options = inputs.parse_fit_options(method, components, clusters, clusterer)
    comparisons = [inputs.parse_comparison(text) for text in compare or ()]
    commands.run_cluster(
        input_paths,
        output_directory,
        read_options,
        row_filter,
        fit_options,
        kind_arguments=kind or [],
        label_sources=labels or [],
        batch_source=batch,
        output_options=results.OutputOptions(qiime, probabilities, comparisons, figures),
    )


@register_command
def compress(
    input_paths: InputPathsArgument,
    read_options: ReadOptions,
    row_filter: RowFilter,
    output_path: OutputFileOption,
    components: ComponentsOption = None,
    method: MethodOption = "adaptive",
    batch: BatchOption = None,
    kind: KindOption = None,
) -> None:
    """Write low-dimensional coordinates for each observation."""
    from radixel.cli import commands, inputs

    fit_options = inputs.parse_fit_options(method, components)
    commands.run_compress(
        input_paths,
        output_path,
        read_options,
        row_filter,
        fit_options,
        kind_arguments=kind or [],
        batch_source=batch,
    )


@register_command
def predict(
    model_path: Annotated[
        Path, typer.Argument(metavar="MODEL", help="Saved model, such as results/model.radixel.")
    ],
    input_paths: InputPathsArgument,
    read_options: ReadOptions,
    row_filter: RowFilter,
    output_path: OutputFileOption,
    clusters: Annotated[
        int | None,
        typer.Option(
            "-k",
            "--clusters",
            metavar="N",
            help="Use the level of the model that has N clusters.",
        ),
    ] = None,
    proportions: Annotated[
        Path | None, make_option("FILE", "Also write each row's admixture proportions.")
    ] = None,
    probabilities: Annotated[
        Path | None, make_option("FILE", "Also write each row's probability of every cluster.")
    ] = None,
    names: Annotated[
        Path | None,
        make_option(
            "FILE",
            "Cluster numbers and names, as two columns or JSON. Clusters that share a name are "
            "merged.",
        ),
    ] = None,
    batch: BatchOption = None,
    kind: Annotated[
        list[str] | None, make_option("KIND", "Ignored: the model stores the data types.")
    ] = None,
) -> None:
    """Assign new observations to the clusters of a saved model. Columns are matched by name."""
    from radixel.cli import commands

    commands.run_predict(
        model_path,
        input_paths,
        output_path,
        read_options,
        row_filter,
        batch_source=batch,
        n_clusters=clusters,
        names_path=names,
        proportions_path=proportions,
        probabilities_path=probabilities,
    )


@register_command
def inspect(
    input_paths: InputPathsArgument,
    read_options: ReadOptions,
    row_filter: RowFilter,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    kind: KindOption = None,
) -> None:
    """Show how the input is parsed, without fitting a model."""
    from radixel.cli import commands

    commands.run_inspect(
        input_paths, read_options, row_filter, kind_arguments=kind or [], as_json=as_json
    )


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"radixel {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line. Exit with 2 for invalid input, and 1 for an I/O or memory error."""
    from radixel.cli.terminal import print_message

    # Imports and JIT compilation create about a million long-lived objects. Every full garbage
    # collection traverses them, so collect rarely, and not at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        # On Windows, Typer would otherwise expand the pattern in --use "Q*" against file names.
        app(prog_name="radixel", windows_expand_args=False)
    except InputError as error:
        print_message(f"Error: {error}", to_stderr=True)
        sys.exit(2)
    except (OSError, MemoryError) as error:
        print_message(
            f"Error: {str(error) or 'out of memory'}. Existing output files were not modified.",
            to_stderr=True,
        )
        sys.exit(1)
