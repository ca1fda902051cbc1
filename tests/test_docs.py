"""Run every example in the README and the manual on small simulated input files."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import bed_reader
import matplotlib
import numpy as np
import pandas as pd
import pytest
import samples
import scipy.io
import scipy.sparse as sp
from anndata import AnnData

matplotlib.use("agg")
PROJECT_ROOT = Path(__file__).parents[1]
CODE_BLOCK_PATTERN = re.compile(r"```(python|sh)\n(.*?)```", re.DOTALL)
COMMAND_PATTERN = re.compile(r"^(?:\.venv/bin/)?radixel (.*)", re.MULTILINE)
PAGES_WITH_EXAMPLES = [
    page
    for page in (PROJECT_ROOT / "README.md", *sorted(PROJECT_ROOT.glob("docs/*.md")))
    if CODE_BLOCK_PATTERN.search(page.read_text())
]
LABELS = samples.make_labels(90)
IDS = pd.Index([f"s{i}" for i in range(90)], name="id")
COUNTS = pd.DataFrame(samples.make_counts(LABELS), IDS).add_prefix("g")


@pytest.fixture
def example_files(run_cli):
    """Write the input files that the examples name to the working directory of `run_cli`."""
    COUNTS.T.rename_axis("#OTU ID").to_csv("otu_table.tsv", sep="\t")
    metadata = {"site": np.array(["gut", "oral", "skin"])[LABELS], "run": np.arange(90) % 2}
    pd.DataFrame(metadata, IDS).to_csv("metadata.tsv", sep="\t")
    AnnData(np.log1p(COUNTS), layers={"counts": sp.csr_matrix(COUNTS)}).write_h5ad("cells.h5ad")
    lineages = [f"k__Bacteria; c__{'C' if j else 'Chloroplast'}; g__G{j // 2}" for j in range(80)]
    pd.Series(lineages, COUNTS.columns, name="Taxon").to_csv("taxonomy.tsv", sep="\t")
    for start, directory in enumerate(map(Path, ("sample1", "sample2"))):
        directory.mkdir()
        scipy.io.mmwrite(directory / "matrix.mtx", sp.coo_array(COUNTS[start::2].T))
        (directory / "barcodes.tsv").write_text("\n".join(IDS[:45]))
        genes = (f"{name}\t{'G' if j else 'MT-'}{j}" for j, name in enumerate(COUNTS))
        (directory / "features.tsv").write_text("\n".join(genes))
    Path("names.csv").write_text("0,T cell\n1,B cell\n")
    loci = {"chromosome": ["6"] * 200, "bp_position": 10**6 * np.arange(1, 201)}
    bed_reader.to_bed("cohort.bed", samples.make_genotypes(LABELS).astype(float), loci)
    responses = np.array(list("abcd"))[samples.make_survey_responses(LABELS)]
    survey = pd.DataFrame(responses, IDS).add_prefix("Q")
    survey.assign(region=np.arange(90) % 4, weight=1 + np.arange(90) % 3 / 2).to_csv("survey.csv")


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_code_blocks_run(page, run_cli):
    namespace = {}
    for language, code in CODE_BLOCK_PATTERN.findall(page.read_text()):
        if language == "python":
            exec(code, namespace)
        else:
            for arguments in COMMAND_PATTERN.findall(code.replace("\\\n", "")):
                assert run_cli(*shlex.split(arguments))
    if page.name == "guide.md":  # The examples must write every output file that the guide names.
        expected_paths = re.findall(r"`(\w+/\w+\.(?:pdf|csv))`", page.read_text())
        assert [path for path in expected_paths if not Path(path).exists()] == []


def test_relative_link_targets_exist():
    for page in (PROJECT_ROOT / "README.md", *PROJECT_ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


@pytest.mark.usefixtures("run_cli")
@pytest.mark.parametrize(
    ("script", "argument", "output_pattern"),
    [
        ("digits", "", "10 clusters, ARI 0.[6-9]"),
        ("baby_names", "names.csv", "88 names"),
        ("microbiomes", ".", "adaptive, free +ARI +1.00"),
    ],
)
def test_example_script_prints_expected_result(
    script, argument, output_pattern, monkeypatch, capsys
):
    COUNTS.to_csv("schnorr_counts.csv")
    pd.Series(LABELS, IDS).to_csv("schnorr_labels.csv")
    yearly_counts = COUNTS.set_axis(range(1940, 2020), axis=1).rename_axis("Name")
    yearly_counts.assign(Gender="Female").set_index("Gender", append=True).to_csv("names.csv")
    monkeypatch.setattr(sys, "argv", [script, argument])
    runpy.run_path(PROJECT_ROOT / "examples" / f"{script}.py", run_name="__main__")
    assert re.search(output_pattern, capsys.readouterr().out)
