"""Load labelled data sets from a directory, or scikit-learn's bundled digits.

A `.npz` file contains `labels` and either `values` or the `data`, `indices`, `indptr` and `shape`
of a CSR matrix; `kind` and `family` are optional. Any other file that radixel can read must have a
column named `label`. Missing values are not allowed, because the baselines do not support them.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_digits

import radixel

# Families with too few data sets for a separate mean are pooled with a similar family.
_POOLED_FAMILIES = {"epigenome": "rnaseq", "ordinal": "nominal"}


class LabeledDataset(NamedTuple):
    """A data matrix with ground-truth class labels."""

    name: str
    family: str
    kind: str
    values: Any  # dense or sparse, shape (n_rows, n_columns)
    labels: np.ndarray  # shape (n_rows,)

    @property
    def n_classes(self):
        return len(np.unique(self.labels))

    @property
    def pooled_family(self):
        """The family whose mean score includes this data set."""
        return _POOLED_FAMILIES.get(self.family, self.family)

    def fit_model(self, n_clusters="auto"):
        """Fit `DiscreteClustering` with default settings.

        Only the nominal kind is declared, since category codes are indistinguishable from numbers.
        """
        kind = "nominal" if self.kind == "nominal" else "auto"
        return radixel.DiscreteClustering(n_clusters, kind=kind).fit(self.values)


def load_datasets(data_directory):
    """Yield a `LabeledDataset` per file in `data_directory`, which may also be "digits"."""
    if data_directory == "digits":
        values, labels = load_digits(return_X_y=True)
        yield LabeledDataset("digits", "digits", "intensities", values.astype(np.uint8), labels)
        return
    subdirectory = Path(data_directory, "data", "labelled")
    directory = subdirectory if subdirectory.is_dir() else Path(data_directory)
    paths = [path for path in sorted(directory.glob("[!.]*")) if path.suffix != ".md"]
    if not paths:
        sys.exit(f"No labelled data files found in {data_directory}.\n\n{__doc__}")
    for path in paths:
        try:
            yield _load_npz(path) if path.suffix == ".npz" else _load_table(path)
        except (KeyError, ValueError) as error:
            print(f"Skipped {path.name}: {error}", file=sys.stderr)


def _load_npz(path):
    with np.load(path) as archive:
        values = archive.get("values")
        if values is None:
            csr_arrays = tuple(archive[name] for name in ("data", "indices", "indptr"))
            values = sp.csr_matrix(csr_arrays, tuple(archive["shape"]))
        kind = str(archive.get("kind", "counts"))
        family = str(archive.get("family", kind))
        return LabeledDataset(path.stem, family, kind, values, archive["labels"])


def _load_table(path):
    """Load a file with `radixel.read`; the inferred kind selects the baselines' preprocessing."""
    table = radixel.read(path, drop=["label"])
    with table.as_matrix() as matrix:
        if matrix.row_summary.n_missing.any() or None in table.metadata["label"]:
            raise ValueError("the features or the 'label' column contain missing values.")
    kind = radixel.DiscreteClustering().fit(table).kind_.replace("mixed", "ordinal")
    return LabeledDataset(path.stem, kind, kind, table.values, np.array(table.metadata["label"]))
