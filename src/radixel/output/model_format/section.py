"""Validated access to the JSON objects in a model file.

The compiled kernels do not check their arguments, so every value read from a file is checked here.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from radixel._base.types import Array, IntArray

_MAX_FLOAT64_FACTOR = 1e60  # The squared product of two such numbers is finite in float64.
MAX_FLOAT32_FACTOR = 1e9  # The corresponding bound for the factors of float32 products.
MIN_POSITIVE = 1e-300  # An inclusive lower bound that stands for "greater than 0".

type Document = dict[str, Any]
type Shape = tuple[int | None, ...]  # None matches any nonzero length.


class Section:
    """One JSON object of a model document, with getters that validate type, shape and range.

    A getter raises a ValueError that names the key. `key_prefix` is the dotted path of the object,
    such as "projection.". All bounds are inclusive.
    """

    def __init__(self, content: Any, key_prefix: str = "") -> None:
        self.content = content
        self.key_prefix = key_prefix

    def validate_key(self, condition: object, key: str, requirement: str) -> None:
        """Raise ValueError("<key> must be <requirement>") unless `condition` is true."""
        if not condition:
            raise ValueError(f"{self.key_prefix}{key} must be {requirement}")

    def has_value(self, key: str) -> bool:
        """Return whether `key`, which must be present, is not null."""
        self.validate_key(key in self.content, key, "present")
        return self.content[key] is not None

    def get_value[T](self, key: str, expected_type: type[T]) -> T:
        """Return a value whose type is exactly `expected_type`, so a bool is not a valid int."""
        is_valid = self.has_value(key) and type(self.content[key]) is expected_type
        value: T = self.content[key]
        self.validate_key(
            is_valid, key, f"of type {expected_type.__name__}, got {type(value).__name__}"
        )
        return value

    def get_section(self, key: str) -> "Section":
        return Section(self.get_value(key, dict), f"{self.key_prefix}{key}.")

    def get_sections(self, key: str) -> "list[Section]":
        return [
            Section(content, f"{self.key_prefix}{key}.") for content in self.get_tuple(key, dict)
        ]

    def get_choice(self, key: str, choices: Collection[str]) -> str:
        choice = self.get_value(key, str)
        self.validate_key(
            choice in choices, key, f"one of {', '.join(choices)}, got {choice[:50]!r}"
        )
        return choice

    def get_int(self, key: str, low: int, high: float = math.inf) -> int:
        value = self.get_value(key, int)
        self.validate_key(low <= value <= high, key, f"in [{low}, {high}], got {value}")
        return value

    def get_float(self, key: str, low: float = -_MAX_FLOAT64_FACTOR) -> float:
        value: Any = self.content[key] if self.has_value(key) else None
        self.validate_key(
            type(value) in (int, float) and low <= value <= _MAX_FLOAT64_FACTOR,
            key,
            f"a number in [{low:g}, {_MAX_FLOAT64_FACTOR:g}], got {value!r:.50}",
        )
        return float(value)

    def get_tuple(
        self, key: str, *element_types: type, length: int | None = None
    ) -> tuple[Any, ...]:
        """Return a JSON list as a tuple. The type of each element must be in `element_types`."""
        elements = tuple(self.get_value(key, list))
        self.validate_key(
            set(map(type, elements)) <= set(element_types),
            key,
            f"a list of {element_types[0].__name__}",
        )
        self.validate_key(
            length in (None, len(elements)), key, f"of length {length}, got {len(elements)}"
        )
        return elements

    def get_array(
        self,
        key: str,
        dtype: DTypeLike,
        shape: Shape,
        low: float = -_MAX_FLOAT64_FACTOR,
        high: float = _MAX_FLOAT64_FACTOR,
    ) -> Array:
        """Return a C-contiguous array in native byte order, with all values in [low, high]."""
        array = self.get_value(key, np.ndarray)
        self.validate_key(
            array.dtype.newbyteorder("=") == dtype,
            key,
            f"of dtype {np.dtype(dtype)}, got {array.dtype}",
        )
        lengths_match = all(
            actual > 0 if expected is None else actual == expected
            for expected, actual in zip(shape, array.shape, strict=False)
        )
        self.validate_key(
            lengths_match and array.ndim == len(shape), key, f"of shape {shape}, got {array.shape}"
        )
        if array.size:
            min_value, max_value = array.min().item(), array.max().item()
            self.validate_key(
                low <= min_value and max_value <= high,  # NaN fails both comparisons.
                key,
                f"in [{low:g}, {high:g}], got values from {min_value:g} to {max_value:g}",
            )
        return np.ascontiguousarray(array, dtype)

    def get_increasing_array(
        self, key: str, dtype: DTypeLike, high: float = _MAX_FLOAT64_FACTOR
    ) -> Array:
        """Return a non-empty, strictly increasing 1-D array of integers in [0, high]."""
        array = self.get_array(key, dtype, (None,), 0, high)
        self.validate_key((array[1:] > array[:-1]).all(), key, "strictly increasing")
        return array

    def get_codes(self, key: str, stored_by_internal: Mapping[int, int], length: int) -> IntArray:
        """Return an int8 array of shape (length,), converted from stored to internal codes.

        The stored codes, which are the values of `stored_by_internal`, must be consecutive.
        """
        valid_codes = stored_by_internal.values()
        stored_codes = self.get_array(key, np.int8, (length,), min(valid_codes), max(valid_codes))
        internal_by_stored = {stored: internal for internal, stored in stored_by_internal.items()}
        return remap_codes(stored_codes, internal_by_stored)


def remap_codes(codes: IntArray, code_map: Mapping[int, int]) -> IntArray:
    """Apply `code_map` to each element of `codes`, and return an int8 array of the same shape."""
    lookup_table = np.zeros(max(code_map) + 1, np.int8)
    lookup_table[list(code_map)] = list(code_map.values())
    return lookup_table[codes]
