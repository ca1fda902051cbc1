"""Record model files and their predictions, as fixtures for backward compatibility tests.

Usage: python tests/stored/record.py OUTPUT_DIRECTORY [CASE ...]

Run this once with the release whose format is to be pinned, and never regenerate that directory.
Each case gets a subdirectory with the input rows (training rows, then held-out rows),
`model.radixel`, `expected.csv` and `levels.npz` from the Python API, and `predicted.csv` from
`radixel predict`. For a case that already exists, only a missing `levels.npz` is recorded.
"""

import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import bed_reader
import numpy as np
import pandas as pd
from numpy.random import default_rng

sys.path.insert(0, str(Path(__file__).parents[1]))
import samples

import radixel
from radixel import AdaptiveCompressor, DiscreteClustering, datasets

INPUT_SUFFIXES = (".csv", ".bed", ".vcf")
N_HELD_OUT = 15
LABELS = np.arange(60 + N_HELD_OUT) % 3


def add_missing_values(values):
    """Return a copy of the array `values` in which about 3% of the cells are NaN."""
    return np.where(default_rng(0).random(values.shape) < 0.03, np.nan, values)


def make_frame(values):
    """Return `values` (n_rows, n_columns) as a frame with ids s0, s1... and columns v0, v1..."""
    ids = pd.Index([f"s{i}" for i in range(len(values))], name="id")
    return pd.DataFrame(values, ids).add_prefix("v").convert_dtypes()


def make_survey():
    """Return a survey with missing-value codes, a checkbox, and unseen text in the last row."""
    categories = np.array(["yes", "no", "maybe", "refused"])
    frame = make_frame(categories[samples.make_survey_responses(LABELS, 8)])
    frame["age"] = 20 + 8 * LABELS + default_rng(1).integers(30, size=len(LABELS))
    frame["rating"] = np.where(np.arange(len(LABELS)) % 11, 1 + LABELS, 99)
    frame["box"] = np.where(default_rng(2).random(len(LABELS)) < 0.3 + 0.2 * LABELS, "Ticked", None)
    frame.iloc[-1, :2] = "YES.", "never seen"
    return frame


def make_concentric_rings():
    """Return two concentric rings in 8 dimensions, which no linear classifier can separate."""
    is_inner = np.arange(300) % 2
    angles = default_rng(0).random(300) * 2 * np.pi
    points = np.c_[np.cos(angles), np.sin(angles)] * (1 - 0.6 * is_inner)[:, None]
    embedding = default_rng(1).normal(size=(2, 8))
    values = 20 * points @ embedding + 0.3 * default_rng(2).normal(size=(300, 8))
    return make_frame(np.round(values - values.min()))


def load_case():
    """Return the model, the input table and the prediction arguments in the working directory."""
    input_file = next(path for path in Path().glob("rows.*") if path.suffix in INPUT_SUFFIXES)
    table = radixel.read(input_file, missing=["refused", 99])
    kwargs = {"batch": pd.read_csv("batch.csv").run} if Path("batch.csv").exists() else {}
    return radixel.load("model.radixel"), table, kwargs


def record_level_outputs():
    """Write `levels.npz` if the model is an adaptive clustering, with arrays for every level."""
    model, table, kwargs = load_case()
    if not isinstance(model, DiscreteClustering) or model.method != "adaptive":
        return
    outputs = {"typicality": model.typicality(table, **kwargs)}
    if model.model_.layout is not None:  # A refitted t-SNE layout amplifies rounding errors.
        outputs["layout"] = model.layout(table, **kwargs)
    for method in ("predict", "predict_proba", "proportions"):
        if hasattr(model, method):
            levels = [getattr(model.cut(k), method)(table, **kwargs) for k in model.levels_]
            outputs[method] = np.column_stack(levels)
    outputs = {name: array.astype(np.float32) for name, array in outputs.items()}
    attributes = ("levels_", "level_kinds_", "linkage_", "gaps_")
    outputs |= {name: np.asarray(getattr(model, name)) for name in attributes}
    np.savez_compressed("levels.npz", **outputs)


def record_predictions(model_file, input_file, *options):
    """Write `expected.csv`, and `predicted.csv` if the model has a classifier."""
    model, table, kwargs = load_case()
    expected = pd.DataFrame(model.transform(table, **kwargs)).add_prefix("z")
    if hasattr(model, "predict_proba"):
        expected = expected.join(pd.DataFrame(model.predict_proba(table, **kwargs)).add_prefix("p"))
    if hasattr(model, "predict"):
        expected["cluster"] = model.predict(table, **kwargs)
        run_cli("predict", model_file, input_file, "-o", "predicted.csv", *options)
    expected.to_csv("expected.csv", index=False, float_format="%.8g")


def run_cli(*arguments):
    subprocess.run([sys.executable, "-m", "radixel", *arguments], check=True, capture_output=True)


def record_api_fit(model, frame):
    """Record a case by fitting the estimator `model` to the training rows of `frame`."""
    frame.to_csv("rows.csv")
    model.fit(frame[:-N_HELD_OUT]).save("model.radixel")
    record_predictions("model.radixel", "rows.csv")


def record_cli_fit(write_input, input_name, *options):
    """Record a case with `radixel cluster`. `write_input(path, rows)` writes a slice of rows."""
    with TemporaryDirectory() as fit_directory:
        training_path = Path(fit_directory, input_name)
        write_input(training_path, slice(-N_HELD_OUT))
        run_cli("cluster", str(training_path), "-o", fit_directory, *options)
        Path("model.radixel").write_bytes(Path(fit_directory, "model.radixel").read_bytes())
    write_input(Path(input_name), slice(None))
    record_predictions("model.radixel", input_name)


def record_batch_case():
    """Record a fit with batch correction. The last three rows are in an unseen batch."""
    values, _, batch_codes = datasets.batched(len(LABELS), 40)
    values = values + samples.make_counts(LABELS, 40)
    frame = make_frame(add_missing_values(values))
    batches = np.array(["a", "b", "c"])[batch_codes]
    batches[-3:] = "z"
    frame.to_csv("rows.csv")
    pd.DataFrame({"run": batches}, frame.index).to_csv("batch.csv")
    model = DiscreteClustering(3).fit(frame[:-N_HELD_OUT], batch=batches[:-N_HELD_OUT])
    model.save("model.radixel")
    record_predictions("model.radixel", "rows.csv", "--batch", "batch.csv")


def record_thinned_columns_case():
    """Record a model that uses a subset of the columns, as the model of a very wide table does."""
    genotypes = samples.make_genotypes(LABELS, 60, frequency_sd=0.3)
    with mock.patch("radixel.methods.adaptive.sample._MAX_WIDE_SAMPLE_CELLS", 1200):
        record_api_fit(DiscreteClustering(3), make_frame(add_missing_values(genotypes)))


def write_plink(path, rows):
    """Write PLINK files. If `rows` has no stop, every third variant has its alleles swapped."""
    calls = add_missing_values(samples.make_genotypes(LABELS, 50, frequency_sd=0.2))[rows]
    is_swapped = (np.arange(50) % 3 == 0) & (rows.stop is None)
    properties = {
        "iid": [f"s{i}" for i in range(len(calls))],
        "sid": [f"rs{j}" for j in range(50)],
        "allele_1": np.where(is_swapped, "G", "A"),
        "allele_2": np.where(is_swapped, "A", "G"),
    }
    bed_reader.to_bed(path, np.where(is_swapped, 2 - calls, calls), properties)


def write_vcf(path, rows):
    """Write a VCF without variant ids. If `rows` has no stop, the records are in reverse order."""
    genotypes = add_missing_values(samples.make_genotypes(LABELS, 40, frequency_sd=0.2))
    calls = np.nan_to_num(genotypes, nan=3)[rows]
    sample_ids = "\t".join(f"s{i}" for i in range(len(calls)))
    records = [
        f"1\t{100 + j}\t.\tA\t{'C,T' if j % 7 == 0 else 'G'}\t.\tPASS\t.\tGT\t"
        + "\t".join(np.array(["0/0", "0/1", "1/1", "./."])[column.astype(int)])
        for j, column in enumerate(calls.T)
    ]
    if rows.stop is None:
        records.reverse()
    header_lines = [
        "##fileformat=VCFv4.2",
        "##contig=<ID=1>",
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        f"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{sample_ids}",
    ]
    path.write_text("\n".join([*header_lines, *records, ""]))


def make_raw_survey_export():
    """Return a survey that triggers the reader heuristics added after radixel 0.1.

    It has missing-value codes, Likert scales, multi-select lists and survey platform columns.
    """
    is_missing = default_rng(0).random((len(LABELS), 6)) < 0.05
    frame = make_frame(1 + samples.make_survey_responses(LABELS, 6)).mask(is_missing, 98)
    likert_scale = np.array(["Disagree", "Neutral", "Agree", "Don't know"])
    frame[["a", "b"]] = likert_scale[samples.make_survey_responses(LABELS, 2, seed=1)]
    selections = np.array(["bus", "bus, car", "car", "tram, bus"])
    frame["uses"] = selections[samples.make_survey_responses(LABELS, 1)[:, 0]]
    age_bands = np.array(["18-29", "18\u201329", "30-49", "50+"])
    frame["band"] = age_bands[samples.make_survey_responses(LABELS, 1, seed=2)[:, 0]]
    return frame.assign(lastpage=1 + LABELS, startlanguage=np.array(["en", "fr", "de"])[LABELS])


def write_unfiltered_vcf(path, rows):
    """Write a VCF with failed records, and chromosome X calls that are haploid in half the rows."""
    write_vcf(path, slice(0, rows.stop or len(LABELS)))
    lines = [line.split("\t") for line in path.read_text().splitlines()]
    for j, fields in enumerate(lines[4:]):
        fields[6] = "PASS" if j % 5 else "q10"
        if j >= 30:
            fields[0] = "X"
            fields[9::2] = [call[-1] for call in fields[9::2]]
    path.write_text("".join("\t".join(fields) + "\n" for fields in lines))


COUNTS = make_frame(add_missing_values(samples.make_counts(LABELS, 30, fold_change=2, depth=120)))
# Each recorder writes the files of one case to the working directory.
RECORDERS = {
    "scaled-counts": lambda: record_api_fit(DiscreteClustering(3), COUNTS),
    "sparse-binary": lambda: record_api_fit(
        DiscreteClustering(3),
        make_frame(np.sign(samples.make_counts(LABELS, 60, fold_change=12, depth=14))),
    ),
    "one-cluster": lambda: record_api_fit(
        DiscreteClustering(), make_frame(samples.make_counts(0 * LABELS, 30))
    ),
    "several-prototypes": lambda: record_api_fit(
        DiscreteClustering(2, kind="ordinal"), make_concentric_rings()
    ),
    "groups-by-level": lambda: record_api_fit(
        DiscreteClustering(),
        make_frame(add_missing_values(default_rng(0).poisson(3 + 7 * LABELS, (30, len(LABELS))).T)),
    ),
    "batches": record_batch_case,
    "thinned-columns": record_thinned_columns_case,
    "adaptive-mixture": lambda: record_api_fit(
        DiscreteClustering(range(2, 5), clusterer="mixture"), COUNTS
    ),
    "adaptive-kmeans": lambda: record_api_fit(DiscreteClustering(3, clusterer="kmeans"), COUNTS),
    "positional-mixture": lambda: record_api_fit(
        DiscreteClustering(2, method="positional", n_components=1), COUNTS
    ),
    "positional-kmeans": lambda: record_api_fit(
        DiscreteClustering(3, method="positional", clusterer="kmeans"), COUNTS
    ),
    "compressor": lambda: record_api_fit(AdaptiveCompressor(4, kind={"v0": "ordinal"}), COUNTS),
    "survey": lambda: record_cli_fit(
        lambda path, rows: make_survey()[rows].to_csv(path),
        "rows.csv",
        *("-k", "3", "--missing", "refused", "--missing", "99", "--kind", "rating=nominal"),
    ),
    "plink-alleles": lambda: record_cli_fit(write_plink, "rows.bed", "-k", "3"),
    "untidy-survey": lambda: record_cli_fit(
        lambda path, rows: make_raw_survey_export()[rows].to_csv(path), "rows.csv", "-k", "3"
    ),
    "untidy-vcf": lambda: record_cli_fit(write_unfiltered_vcf, "rows.vcf", "-k", "3"),
    "features-in-rows": lambda: record_cli_fit(
        lambda path, rows: COUNTS.rename(lambda row_id: f"ASV_{row_id[1:]}")[rows].to_csv(path),
        "rows.csv",
        *("-k", "3"),
    ),
    "vcf-names": lambda: record_cli_fit(write_vcf, "rows.vcf", "-k", "3"),
}

if __name__ == "__main__":
    for case_name in sys.argv[2:] or RECORDERS:
        case_directory = Path(sys.argv[1], case_name)
        case_directory.mkdir(parents=True, exist_ok=True)
        with chdir(case_directory):
            if not Path("model.radixel").exists():
                RECORDERS[case_name]()
            if not Path("levels.npz").exists():
                record_level_outputs()
