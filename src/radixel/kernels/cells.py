"""Validation and conversion of single cell values.

A valid *count* is an integer in [0, MAX_CELL_VALUE]. `missing_code` is the value that marks a
missing cell, in the dtype of the cells, or None if no cell is missing. Unless it is None, NaN is
missing too.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from radixel._base.types import Array
from radixel.kernels.jit import inline_helper, kernel

MAX_CELL_VALUE = 2**40


@inline_helper
def is_missing(value: Any, missing_code: Any) -> Any:
    if missing_code is None:
        return False
    return (value != value) | (value == missing_code)


def is_count(value: Any) -> Any:
    """Return whether `value` is an integer in [0, MAX_CELL_VALUE]."""
    raise TypeError("is_count() can only be called from a compiled kernel.")


# The overloads have no annotations because Numba requires their signatures to equal those of the
# implementations that they return.
@overload(is_count, jit_options={"forceinline": True})
def _overload_is_count(value):  # type: ignore[no-untyped-def]
    # Comparing in the value's dtype maximises the number of lanes per vector.
    dtype = np.dtype(str(value))
    zero = dtype.type(0)
    if dtype.kind == "f":
        max_value = dtype.type(MAX_CELL_VALUE)
        return lambda value: (value >= zero) & (value <= max_value) & (np.floor(value) == value)
    max_value = dtype.type(min(MAX_CELL_VALUE, np.iinfo(dtype).max))
    return lambda value: (value >= zero) & (value <= max_value)


def cast_to_count(value: Any, missing_code: Any) -> Any:
    """Return `value` as an integer: 0 if it is missing, -1 if it is a float but not a count."""
    raise TypeError("cast_to_count() can only be called from a compiled kernel.")


@overload(cast_to_count, jit_options={"forceinline": True})
def _overload_cast_to_count(value, missing_code):  # type: ignore[no-untyped-def]
    def cast_float(value, missing_code):  # type: ignore[no-untyped-def]
        return (
            0 if is_missing(value, missing_code) else np.int64(value if is_count(value) else -1.0)
        )

    # Integers are not widened, which maximises the number of lanes per vector.
    zero = np.dtype(str(value)).type(0)

    def cast_integer(value, missing_code):  # type: ignore[no-untyped-def]
        return zero if is_missing(value, missing_code) else value

    return cast_float if isinstance(value, types.Float) else cast_integer


@inline_helper
def get_max_if_valid(min_count: Any, max_count: Any) -> int:
    """Return `max_count`, or -1 unless both arguments lie in [0, MAX_CELL_VALUE]."""
    return -1 if min_count < 0 or max_count > MAX_CELL_VALUE else np.int64(max_count)  # type: ignore[return-value]


@kernel
def find_max_count(values: Array, missing_code: Any) -> int:
    """Return the maximum of `values` (n_values,), or -1 if any is neither a count nor missing."""
    if values.size == 0:
        return 0
    min_count = max_count = cast_to_count(values[0], missing_code)
    for i in range(values.size):
        count = cast_to_count(values[i], missing_code)
        min_count, max_count = min(min_count, count), max(max_count, count)
    return get_max_if_valid(min_count, max_count)
