"""Record mclust's reference results in mclust.json.

Usage: python tests/oracle/record.py

Requires R with mclust.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from inputs import make_em_datasets, make_search_datasets

ORACLE_DIRECTORY = Path(__file__).parent


def run_mclust(task, points, labels):
    """Run `mclust.R` with the `task` "search" or "fits", and return its parsed JSON output.

    `points` has shape (n_rows, n_dimensions) and `labels` has shape (n_rows,).
    """
    with tempfile.TemporaryDirectory() as directory:
        csv_path = Path(directory, "points.csv")
        np.savetxt(csv_path, np.c_[labels, points], delimiter=",")
        command = ["Rscript", ORACLE_DIRECTORY / "mclust.R", task, csv_path]
        return json.loads(subprocess.check_output(command))


if __name__ == "__main__":
    version_command = ["Rscript", "-e", "cat(format(packageVersion('mclust')))"]
    reference = {
        "version": subprocess.check_output(version_command, text=True),
        "fits": {
            name: run_mclust("fits", *dataset) for name, dataset in make_em_datasets().items()
        },
        "searches": {
            name: run_mclust("search", *dataset) for name, dataset in make_search_datasets().items()
        },
    }
    for search in reference["searches"].values():
        del search["seconds"]
    (ORACLE_DIRECTORY / "mclust.json").write_text(json.dumps(reference, indent=1) + "\n")
