"""Lossless encoding of each row as one integer, whose base-K digits are the row's values."""

from typing import NamedTuple

import numpy as np

from radixel._base.errors import InputError
from radixel._base.threads import make_chunk_slices
from radixel._base.types import IntArray, TableLike
from radixel.matrix.containers import materialize_array, to_csr_if_sparse, to_dense_array
from radixel.methods.positional import choose_base
from radixel.table.conversion import as_table

__all__ = ["Code", "decode", "encode"]

_CELLS_PER_CHUNK = 2**22


class Code(NamedTuple):
    """Rows encoded as arbitrary-precision integers.

    Attributes
    ----------
    integers : list of int
        One integer per row.
    base : int
        Base of the digits.
    n_columns : int
        Number of digits in each integer, including leading zeros.
    """

    integers: list[int]
    base: int
    n_columns: int

    # The integers are omitted because Python limits int-to-str conversion to 4,300 digits.
    def __repr__(self) -> str:
        return f"Code({len(self.integers)} integers of {self.n_columns} digits in base {self.base})"


def encode(X: TableLike, *, base: int | None = None) -> Code:
    """Encode each row as one integer, with the first column as the most significant digit.

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or Table of shape (n_samples, n_features)
        Non-negative integers, with no missing values. Text categories are numbered in sorted order.
    base : int, optional
        Base of the digits. Defaults to the maximum value plus one, and at least 2.

    Returns
    -------
    Code
        One integer per row, with the base and the number of columns that `decode` needs.

    Examples
    --------
    >>> encode([[1, 0, 2], [0, 1, 1]]).integers
    [11, 4]
    """
    table = as_table(X)
    n_rows, n_columns = table.shape
    with table.as_matrix() as matrix:
        moments = matrix.compute_column_moments()
    incomplete_columns = np.flatnonzero(moments.n_observed < n_rows)
    if incomplete_columns.size:
        raise InputError(
            f"Column {incomplete_columns[0]} of X has missing values, which cannot be encoded as "
            "digits. Replace them with an integer code."
        )
    base = choose_base(base, moments.max_value)
    values = to_csr_if_sparse(materialize_array(table.values))
    digit_weights, n_words = _compute_word_layout(base, n_columns)
    integers: list[int] = []
    for rows in make_chunk_slices(n_rows, _CELLS_PER_CHUNK // n_columns):
        digits = np.zeros((rows.stop - rows.start, n_words * len(digit_weights)), np.int64)
        digits[:, -n_columns:] = to_dense_array(values[rows])
        words = (digits.reshape(len(digits), n_words, -1) @ digit_weights).astype(object)
        # Merging adjacent words pairwise minimises the multiplications of very large integers.
        for radix in _compute_merge_radices(base ** len(digit_weights), n_words):
            words = words[:, ::2] * radix + words[:, 1::2]
        integers += words[:, 0].tolist()
    return Code(integers, base, n_columns)


def decode(code: Code) -> IntArray:
    """Decode integers into the original rows.

    Parameters
    ----------
    code : Code
        Output of `encode`.

    Returns
    -------
    ndarray of shape (n_samples, n_features)
        The original values, as int64.

    Examples
    --------
    >>> decode(Code([11, 4], base=3, n_columns=3)).tolist()
    [[1, 0, 2], [0, 1, 1]]
    """
    integers, base, n_columns = code
    upper_bound = choose_base(base, 0) ** n_columns
    for row, integer in enumerate(integers):
        if not 0 <= integer < upper_bound:
            raise InputError(
                f"code.integers[{row}] does not fit in {n_columns} digits in base {base}. "
                "Use the base and n_columns that encode returned."
            )
    digit_weights, n_words = _compute_word_layout(base, n_columns)
    radices = _compute_merge_radices(base ** len(digit_weights), n_words)
    n_padded_digits = n_words * len(digit_weights)
    values = np.empty((len(integers), n_columns), np.int64)
    for rows in make_chunk_slices(len(integers), _CELLS_PER_CHUNK // 16 // n_columns):
        words = np.array([int(integer) for integer in integers[rows]], object).reshape(-1, 1)
        for radix in reversed(radices):
            halves = np.stack(np.frompyfunc(divmod, 2, 2)(words, radix), axis=2)
            words = halves.reshape(len(words), 2 * words.shape[1])
        digits = words.astype(np.int64)[:, :, None] // digit_weights % base
        values[rows] = digits.reshape(len(words), n_padded_digits)[:, -n_columns:]
    return values


def _compute_word_layout(base: int, n_columns: int) -> tuple[IntArray, int]:
    """Return the weight of each digit in an int64 word, and the number of words per row.

    The weights have shape (digits_per_word,). The number of words is rounded up to a power of two.
    """
    if base >= 2**62:
        raise InputError(f"base must be under 2^62, got a {base.bit_length()}-bit value.")
    digits_per_word = 62 // base.bit_length()
    n_words = 1 << ((n_columns - 1) // digits_per_word).bit_length()
    return base ** np.arange(digits_per_word - 1, -1, -1), n_words


def _compute_merge_radices(word_radix: int, n_words: int) -> list[int]:
    """Return the multiplier of the high word in each round of merging `n_words` words pairwise."""
    return [word_radix ** (2**merge_round) for merge_round in range(n_words.bit_length() - 1)]
