"""Run the simulation study.

Usage: python study/run.py OUTPUT_DIRECTORY [--quick]

Writes results.md, replicates.csv, ari.png and scaling.png to OUTPUT_DIRECTORY.
"""

import argparse
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import measurements
import numpy as np
import polars as pl
from joblib import Parallel, delayed
from rich.progress import track

from radixel.datasets import FORMS


def format_markdown_table(header, rows):
    return "\n".join(
        "| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)
    )


def format_scenario_table(summary, form, format_cell):
    """Return a method-by-scenario Markdown table; `format_cell` formats one row of `summary`."""
    formatted = summary.filter(form=form).with_columns(
        cell=pl.struct(pl.all()).map_elements(format_cell, pl.String)
    )
    table = formatted.pivot("scenario", index="method", values="cell")
    return format_markdown_table(table.columns, table.rows())


def plot_ari(summary, path):
    """Save a method-by-scenario heat map of the mean ARI for each form."""
    figure, axes = plt.subplots(1, 2, figsize=(12, 6.5), sharey=True, layout="constrained")
    for ax, form in zip(axes, FORMS, strict=True):
        table = summary.filter(form=form).pivot("scenario", index="method", values="mean")
        means = table.drop("method").to_numpy()
        ax.imshow(means, cmap="Greens", vmin=0, vmax=1.3, aspect="auto")
        for (row, column), mean in np.ndenumerate(means):
            ax.text(column, row, f"{max(mean, 0):.2f}", ha="center", va="center", fontsize=9)
        ax.set_xticks(range(means.shape[1]), table.columns[1:], rotation=40, ha="right")
        ax.set_yticks(range(len(table)), table["method"])
        ax.set_title(f"Mean ARI where clusters differ in {form}")
    figure.savefig(path, dpi=85)


def plot_scaling(scaling, path):
    """Save a log-log plot of the output of `measure_scaling`."""
    figure, ax = plt.subplots(figsize=(5.5, 3.8), layout="constrained")
    for axis, seconds_by_size in scaling.items():
        milliseconds = 1e3 * np.array(list(seconds_by_size.values()))
        ax.loglog(list(seconds_by_size), milliseconds, marker="o", label=f"more {axis}")
    ax.set(xlabel="cells (n x p)", ylabel="milliseconds", title="Positional compression, q=2")
    ax.legend(frameon=False)
    figure.savefig(path, dpi=85)


def run_replicates(n_replicates, n_jobs):
    """Return a frame with one row per scenario, form, seed and method."""
    # Compile the kernels once, so that the workers load them from the cache.
    measurements.run_replicate("50 x 100", "level", 0)
    tasks = list(product(measurements.SCENARIOS, FORMS, range(n_replicates)))
    # joblib limits each worker to one core.
    replicates = Parallel(n_jobs, return_as="generator")(
        delayed(measurements.run_replicate)(*task) for task in tasks
    )
    return pl.DataFrame(
        [record for records in track(replicates, "Replicates", len(tasks)) for record in records]
    )


def main(output_directory, quick):
    n_replicates, n_rounds, max_length = (1, 1, 6400) if quick else (50, 7, 256_000)
    output_directory.mkdir(parents=True, exist_ok=True)
    replicates = run_replicates(n_replicates, n_jobs=1 if quick else -1)
    replicates.write_csv(output_directory / "replicates.csv")
    summary = replicates.group_by("form", "scenario", "method", maintain_order=True).agg(
        mean=pl.col("ari").mean(),
        std=pl.col("ari").std().fill_null(0),
        seconds=pl.col("seconds").median(),
    )

    print("Measuring normality, speed and batch correction")
    rejection_rates = measurements.measure_normality_rejection_rates(n_replicates)
    speedups = measurements.measure_speedups(n_rounds)
    scaling = measurements.measure_scaling(n_rounds, max_length)
    batch_aris = measurements.measure_batch_correction(min(10, n_replicates))
    slopes = {
        axis: np.polyfit(*np.log([list(seconds_by_size), list(seconds_by_size.values())]), 1)[0]
        for axis, seconds_by_size in scaling.items()
    }

    sections = {
        **{
            f"Clusters that differ in {form}: mean ARI (standard deviation)": format_scenario_table(
                summary, form, lambda row: f"{row['mean']:.2f} ({row['std']:.2f})"
            )
            for form in FORMS
        },
        "Median run time on one core, including clustering (ms)": format_scenario_table(
            summary, "level", lambda row: f"{1e3 * row['seconds']:.0f}"
        ),
        "Shapiro-Wilk rejection rate at the 5% level": format_markdown_table(
            rejection_rates, [[f"{rate:.0%}" for rate in rejection_rates.values()]]
        ),
        "Speed-up of positional compression at 200 x 5,000": format_markdown_table(
            speedups, [[f"{speedup:.0f}" for speedup in speedups.values()]]
        ),
        "Slope of log(time) against log(n x p)": format_markdown_table(
            [f"more {axis}" for axis in slopes], [[f"{slope:.2f}" for slope in slopes.values()]]
        ),
        "Mean ARI with batch effects": format_markdown_table(
            ["data", "batch effect / group effect", "ignored", "given as `batch=`"],
            [[*setting, *(f"{ari:.2f}" for ari in aris)] for setting, aris in batch_aris.items()],
        ),
    }
    (output_directory / "results.md").write_text(
        "\n".join(f"### {title}\n\n{table}\n" for title, table in sections.items())
    )
    plot_ari(summary, output_directory / "ari.png")
    plot_scaling(scaling, output_directory / "scaling.png")
    print(f"Wrote {output_directory}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--quick", action="store_true", help="run one replicate, as a smoke test")
    main(**vars(parser.parse_args()))
