"""Whether an svmlight file counts its features from the same number as a model's did."""

from typing import Any

import numpy as np

from radixel.model.model import Model

_CLEAR = 10  # a log likelihood ratio


def index_shift(values: Any, first: int, model: Model | None) -> int:
    """What to add to the file's indices, which begin at `first`, to get the model's."""
    names = model and model.schema.variables
    if not (model and names) or names[0] not in ("0", "1") or not all(map(str.isdecimal, names)):
        return 0
    fitted, shift = np.array(names, int), 1 if names[0] == "1" else -1
    if first + shift < 0:
        return 0
    # Common features stay common, so the right shift lines them up with the model's.
    means, last = np.maximum(model.projection.column_means, 0), first + values.shape[1] - 1
    logs = np.full(max(fitted.max(), last) + 2, np.log(floor := 0.02 * means.mean() + 1e-12))
    logs[fitted] = np.log(means + floor)
    indices = values.indices + first
    gains = logs[indices + shift] - logs[indices]
    if abs(gains.sum()) > max(_CLEAR, 3 * np.sqrt((gains**2).sum())):
        return shift * bool(gains.sum() > 0)
    return shift * bool((first + shift, last + shift) == (fitted.min(), fitted.max()))
