"""Time every feature of the Python API and the CLI, at a typical size and with 10x the rows.

Usage: python benchmarks/feature_timing.py [taxa|survey|cells|genotypes ...]

Memory is the `tracemalloc` peak for an API call, and the peak anonymous memory for a command.
"""

import os
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import anndata
import numpy as np
import polars as pl
from harness import compile_bytecode, make_cli_job, measure_peak_bytes, time_once
from synthetic_datasets import make_cell_counts, make_survey_responses, write_bed

import radixel
from radixel import diagnostics, plot


def write_metadata(ids):
    """Write `meta.csv` with a random batch (`site`) and sample weight (`w`) for each id."""
    rng = np.random.default_rng(0)
    columns = {"site": rng.choice(["a", "b", "c"], len(ids)), "w": rng.uniform(1, 3, len(ids))}
    pl.DataFrame({"id": ids, **columns}).write_csv("meta.csv")


def write_taxa(scale):
    n_rows = 350 * scale
    counts = make_cell_counts(n_rows, 3300, 5, 9000)[0]
    ids = [f"s{i}" for i in range(n_rows)]
    frame = pl.DataFrame(counts.toarray().astype(int), ids, orient="col")
    otus = [f"otu{j}" for j in range(3300)]
    frame.insert_column(0, pl.Series("#OTU ID", otus)).write_csv("t.tsv", separator="\t")
    lineages = [f"k__Bacteria; p__P{j % 9}; f__F{j % 90}; g__G{j % 450}" for j in range(3300)]
    pl.DataFrame({"Feature ID": otus, "Taxon": lineages}).write_csv("tax.tsv", separator="\t")
    return "t.tsv", ids, ["--annotations", "tax.tsv", "--collapse", "genus"]


def write_survey(scale):
    n_rows = 3000 * scale
    responses = make_survey_responses(n_rows, 37)[0]
    ids = [f"r{i}" for i in range(n_rows)]
    likert = np.array(["", "Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"])
    responses[np.random.default_rng(0).random(responses.shape) < 0.04] = 0
    frame = pl.DataFrame(likert[responses], [f"Q{j}" for j in range(37)], orient="row")
    frame.insert_column(0, pl.Series("id", ids)).write_csv("t.csv", quote_style="never")
    return "t.csv", ids, ["--drop", "Q3*"]


def write_cells(scale):
    n_rows = 6000 * scale
    ids = [f"c{i}" for i in range(n_rows)]
    adata = anndata.AnnData(make_cell_counts(n_rows, 13_000, 9, 2500)[0])
    adata.obs_names = ids
    adata.write_h5ad("t.h5ad")
    return "t.h5ad", ids, ["--min-prevalence", "0.01"]


def write_genotypes(scale):
    n_rows = 600 * scale
    write_bed(Path("t.bed"), n_rows, 30_000)
    return "t.bed", [f"p{i}" for i in range(n_rows)], ["--min-prevalence", "0.1"]


# Each writer takes a multiplier for the number of rows, and returns the path of its file, the row
# ids, and CLI arguments that select variables.
WRITERS = {
    "taxa": write_taxa,
    "survey": write_survey,
    "cells": write_cells,
    "genotypes": write_genotypes,
}


def make_api_jobs(path):
    """Return a job for each feature of the Python API, by name."""
    table = radixel.read(path)

    def fit_model(**fit_params):
        return radixel.DiscreteClustering().fit(table, **fit_params)

    model = fit_model()
    metadata = pl.read_csv("meta.csv")
    return {
        "read": lambda: radixel.read(path),
        "fit": fit_model,
        "fit, batch": lambda: fit_model(batch=metadata["site"]),
        "fit, weights": lambda: fit_model(sample_weight=metadata["w"]),
        "fit and typicality": lambda: fit_model().typicality(table),
        "fit and proportions": lambda: fit_model().proportions(table),
        "fit and layout": lambda: fit_model().layout(table),
        "fit, save and load": lambda: (fit_model().save("m.radixel"), radixel.load("m.radixel")),
        "every cut": lambda: [model.cut(k).labels_ for k in model.levels_],
        "predict_proba": lambda: model.predict_proba(table),
        "markers": lambda: diagnostics.markers(model, table),
        "profiles": lambda: diagnostics.profiles(model, table),
        "split_markers": lambda: diagnostics.split_markers(model, table),
        "plot.dots": lambda: plot.dots(model, table).figure.savefig("dots.pdf"),
    }


def make_cli_jobs(path, selection_arguments):
    """Return a job for each feature of the CLI, by name, in the order in which they must run."""
    cluster_options = {
        "cluster, selecting variables": " ".join(selection_arguments),
        "cluster --where --weights": "--where meta.csv:site=a,b --weights meta.csv:w",
        "cluster --batch --labels": "--batch meta.csv:site --labels meta.csv",
        "cluster --method positional": "--method positional",
        "cluster --figures --compare": "--figures pdf --compare 0,1 --probabilities",
        "cluster": "",
    }
    predict_options = "-o n.csv --proportions p.csv --probabilities q.csv"
    jobs = {"inspect": make_cli_job("inspect", path)}
    for name, options in cluster_options.items():
        jobs[name] = make_cli_job("cluster", path, "-o", "out", *options.split())
    jobs["predict"] = make_cli_job("predict", "out/model.radixel", path, *predict_options.split())
    return jobs


def benchmark_features(dataset_name):
    """Print the time and peak memory of every feature at both sizes of one data set."""
    output_lines = defaultdict(str)
    for scale in (1, 10):
        path, ids, selection_arguments = WRITERS[dataset_name](scale)
        write_metadata(ids)
        for name, job in make_api_jobs(path).items():
            peak_bytes = measure_peak_bytes(job)
            seconds = time_once(job)[1]
            output_lines[name] += f"{seconds:8.2f} s {peak_bytes / 1e6:6.0f} MB"
        for name, job in make_cli_jobs(path, selection_arguments).items():
            if scale == 1:
                job()  # The first run may compile kernels.
            peak_bytes, seconds = time_once(job)
            output_lines[name] += f"{seconds:8.2f} s {peak_bytes / 1e6:6.0f} MB"
    for name, line in output_lines.items():
        print(f"{dataset_name:10}{name:28}{line}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    compile_bytecode()
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        for dataset_name in sys.argv[1:] or WRITERS:
            benchmark_features(dataset_name)
