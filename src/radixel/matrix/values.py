"""Normalisation of dtypes and missing codes for the kernels."""

from typing import Any

import numpy as np

from radixel._base.types import Array


def make_readonly_view(array: Array) -> Array:
    """Return a read-only view of `array`.

    The view protects the caller's data, and avoids a second Numba specialisation for writable
    arrays.
    """
    view = array.view()
    view.flags.writeable = False
    return view


def normalize_values(values: Array, missing_codes: tuple[int, ...]) -> tuple[Array, Any]:
    """Convert `values`, of any shape, to a dtype that the kernels support and one missing code.

    Return the values and the code as a scalar of their dtype. If no code applies, the code is NaN
    for floats and None for integers.
    """
    if values.dtype.kind == "b":
        values = values.view(np.uint8)
    elif values.dtype.kind == "f" and values.itemsize not in (4, 8):
        values = values.astype(np.float64)
    elif not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if values.dtype.kind == "f":
        codes: list[float] = [*missing_codes] or [np.nan]
    else:
        limits = np.iinfo(values.dtype)
        codes = [code for code in missing_codes if limits.min <= code <= limits.max]
    if len(codes) > 1:
        values = values.copy(order="K")
        for code in codes[1:]:
            values[values == code] = codes[0]
    return values, values.dtype.type(codes[0]) if codes else None


def compute_missing_mask(values: Any, missing_code: Any) -> Any:
    """Return where `values`, a NumPy or CuPy array of any shape, is NaN or `missing_code`."""
    is_nan = values != values
    return is_nan if missing_code is None else is_nan | (values == missing_code)
