import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from radixel import InputError, exact

deterministic_settings = settings(derandomize=True, deadline=None, max_examples=60, database=None)


@deterministic_settings
@given(st.integers(1, 700), st.sampled_from([1, 2, 255, 2**40]), st.integers(0, 99))
def test_encode_matches_radix_expansion_and_decode_inverts_it(n_columns, max_value, seed):
    values = np.random.default_rng(seed).integers(max_value + 1, size=(3, n_columns))
    code = exact.encode(sp.csr_array(values) if seed % 2 else values)
    digits = values[0, ::-1].tolist()
    assert code.integers[0] == sum(digit * code.base**j for j, digit in enumerate(digits))
    assert_array_equal(exact.decode(code), values)


def test_encode_rejects_missing_cells():
    with pytest.raises(InputError, match="missing"):
        exact.encode([[1, np.nan]])


def test_decode_rejects_integer_out_of_range():
    with pytest.raises(InputError, match=r"3 digits.*base.2"):
        exact.decode(exact.Code([8], 2, 3))
