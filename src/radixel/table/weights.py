"""Sample weights: the relative number of population units that each row represents."""

from typing import Any

import numpy as np

from radixel._base.errors import InputError
from radixel._base.types import FloatArray
from radixel.matrix.storage import to_host
from radixel.table.table import Table


def resolve_weights(table: Table, sample_weight: Any = None) -> FloatArray | None:
    """Validate `sample_weight`, of shape (n_rows,), or else the weight column of `table`.

    Return the weights scaled to a mean of 1, or None if they are absent or all equal.
    """
    source = "sample_weight" if sample_weight is not None else f"The weights in {table.weight!r}"
    if sample_weight is None and table.weight is None:
        return None
    if hasattr(sample_weight, "reindex"):
        # Align a pandas series by its index, if that index is a permutation of the row ids.
        ids = [*(() if table.ids is None else table.ids)]
        index = sample_weight.index
        if index.is_unique and len(ids) == len(sample_weight) and {*index} == {*ids}:
            sample_weight = sample_weight.reindex(ids)
    raw_weights = (
        table.metadata[str(table.weight)] if sample_weight is None else to_host(sample_weight)
    )
    try:
        weights = np.array(raw_weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} must be numbers ({error}).") from None
    if weights.shape != table.shape[:1]:
        raise InputError(
            f"{source} must have one number for each of the {table.shape[0]:,} rows, got shape "
            f"{weights.shape}."
        )
    invalid_rows = np.flatnonzero(~(weights >= 0) | np.isinf(weights))  # NaN fails `>= 0`
    if len(invalid_rows):
        i = invalid_rows[0]
        row = i + 1 if table.ids is None else table.ids[i]
        weight = "none" if np.isnan(weights[i]) else weights[i]
        raise InputError(f"{source} must be finite and non-negative, but row {row} has {weight}.")
    if not weights.any():
        raise InputError(f"{source} must not be all zero. Provide at least one non-zero weight.")
    return None if np.ptp(weights) == 0 else np.asarray(weights / weights.mean())


def compute_effective_sample_size(weights: FloatArray) -> float:
    """Return Kish's effective sample size, sum(w)**2 / sum(w**2), for weights w of shape (n,)."""
    return float(weights.sum() ** 2 / max(float(weights @ weights), 1e-300))
