"""Validation and integer encoding of batch labels."""

from typing import Any

import numpy as np

from radixel._base.errors import InputError
from radixel._base.types import Array, IntArray

MAX_BATCHES = 1000


def get_batch_names(batch: Any, n_rows: int) -> tuple[str, ...]:
    """Return the sorted unique labels of `batch`, an array-like of shape (n_rows,) or None."""
    names = () if batch is None else tuple(np.unique(_convert_batch_labels(batch, n_rows)).tolist())
    if len(names) > min(MAX_BATCHES, max(1, n_rows // 2)):
        raise InputError(
            f"batch has {len(names):,} distinct values for {n_rows:,} rows. It must identify "
            f"groups of rows: at most {MAX_BATCHES:,} batches, and at most one per two rows."
        )
    return names


def encode_batches(batch: Any, fitted_names: tuple[str, ...], n_rows: int) -> IntArray | None:
    """Return the index in `fitted_names` of each label in `batch`, or -1 for an unseen label.

    `batch` and the result have shape (n_rows,), or are both None.
    """
    if batch is None:
        return None
    if not fitted_names:
        raise InputError(
            "batch was given, but the model was fitted without batch. Omit batch, or refit the "
            "model with it."
        )
    names, inverse = np.unique(_convert_batch_labels(batch, n_rows), return_inverse=True)
    code_by_name = {name: code for code, name in enumerate(fitted_names)}
    return np.array([code_by_name.get(name, -1) for name in names.tolist()])[inverse]


def _convert_batch_labels(batch: Any, n_rows: int) -> Array:
    """Validate that `batch` has shape (n_rows,), and convert its labels to strings."""
    labels = np.asarray(batch)
    if labels.shape != (n_rows,):
        raise InputError(
            f"batch must have one value for each of the {n_rows:,} rows, got shape {labels.shape}."
        )
    if labels.dtype.kind == "f":  # format 1.0 as "1", so that it matches the integer label 1
        return np.char.mod("%.17g", labels)
    return labels.astype(str)
