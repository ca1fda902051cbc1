"""Each SIMD operation is compiled in isolation and compared with NumPy."""

import operator

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from radixel.kernels import simd, simd_math
from radixel.kernels.simd import (
    count_trailing_zeros,
    load,
    mask_less_than,
    prefetch,
    reduce_sum,
    splat,
    store,
)

VECTOR_WIDTHS = {np.float32: simd.FLOAT32_WIDTH, np.float64: simd.FLOAT64_WIDTH}
parametrize_dtype = pytest.mark.parametrize("dtype", VECTOR_WIDTHS)


def make_operands(dtype, n_operands):
    """Return random values of shape (n_operands, vector width)."""
    return np.random.default_rng(0).normal(0, 5, (n_operands, VECTOR_WIDTHS[dtype])).astype(dtype)


def apply_simd_operation(operation, *operands):
    """Compile `operation` and apply it to one to three arrays of shape (vector width,)."""
    a, b, c = (*operands, *operands, *operands)[:3]
    wrapper = [
        lambda a, b, c, out: store(out, (0,), operation(load(a, (0,)))),
        lambda a, b, c, out: store(out, (0,), operation(load(a, (0,)), load(b, (0,)))),
        lambda a, b, c, out: store(
            out, (0,), operation(load(a, (0,)), load(b, (0,)), load(c, (0,)))
        ),
    ][len(operands) - 1]
    out = np.empty_like(a)
    numba.njit(wrapper)(a, b, c, out)
    return out


@parametrize_dtype
@pytest.mark.parametrize(
    ("operation", "reference", "arity"),
    [
        *((op, op, 2) for op in (operator.add, operator.sub, operator.mul, operator.truediv)),
        (simd.maximum, np.maximum, 2),
        (simd.minimum, np.minimum, 2),
        (simd.floor, np.floor, 1),
        (simd.where_negative, lambda x, a, b: np.where(x < 0, a, b), 3),
    ],
)
def test_elementwise_operation_equals_numpy(operation, reference, arity, dtype):
    operands = make_operands(dtype, arity)
    assert_array_equal(apply_simd_operation(operation, *operands), reference(*operands))


@parametrize_dtype
def test_fma_matches_numpy_up_to_rounding(dtype):
    a, b, c = make_operands(dtype, 3)
    tolerance = 200 * np.finfo(dtype).eps
    assert_allclose(apply_simd_operation(simd.fma, a, b, c), a * b + c, atol=tolerance)


@parametrize_dtype
def test_scalar_operand_is_broadcast_on_either_side(dtype):
    @numba.njit
    def broadcast_scalars(a, scalar, out):
        store(out, (0, 0), load(a, (0,)) - 3)
        store(out, (1, 0), 3.0 - load(a, (0,)))
        store(out, (2, 0), splat(scalar))

    (a,) = make_operands(dtype, 1)
    out = np.empty((3, len(a)), dtype)
    broadcast_scalars(a, dtype(7), out)
    assert_array_equal(out, [a - 3, 3 - a, np.full(len(a), 7)])


@parametrize_dtype
def test_load_and_store_copy_exactly_one_unaligned_vector(dtype):
    @numba.njit
    def copy_vector(source, out):
        prefetch(source, (1, 10**9))  # an out-of-bounds prefetch must not fault
        store(out, (1, 5), load(source, (2, 3)))

    width = VECTOR_WIDTHS[dtype]
    source = np.arange(150, dtype=dtype).reshape(3, 50)
    out, expected = np.zeros((2, 3, 50), dtype)
    copy_vector(source, out)
    expected[1, 5 : 5 + width] = source[2, 3 : 3 + width]
    assert_array_equal(out, expected)


@parametrize_dtype
def test_reduce_sum_adds_halves_in_fixed_order(dtype):
    (a,) = partial_sums = make_operands(dtype, 1)
    while partial_sums.size > 1:
        partial_sums = np.add(*partial_sums.reshape(2, -1))
    assert numba.njit(lambda a: reduce_sum(load(a, (0,))))(a) == partial_sums[0]


@parametrize_dtype
def test_mask_less_than_is_strict_and_sets_one_bit_per_lane(dtype):
    compute_mask = numba.njit(lambda a, threshold: mask_less_than(load(a, (0,)), threshold))
    find_lowest_bit = numba.njit(lambda mask: count_trailing_zeros(mask))
    for lane, row in enumerate(1 - np.eye(VECTOR_WIDTHS[dtype], dtype=dtype)):
        assert compute_mask(row, 0.5) == 2**lane
        assert compute_mask(row, 0.0) == 0
        assert compute_mask(row * np.nan, 0.5) == 0
        assert find_lowest_bit(5 * 2**lane) == lane


def test_exp2_integer_and_extract_exponent_are_exact_for_normal_floats():
    exponents = np.linspace(-1022, 1023, simd.FLOAT64_WIDTH).round()
    assert_array_equal(apply_simd_operation(simd.exp2_integer, exponents), 2**exponents)
    assert_array_equal(apply_simd_operation(simd.extract_exponent, 1.9 * 2**exponents), exponents)


def test_log_matches_numpy():
    x = np.geomspace(1e-300, 1e300, simd.FLOAT64_WIDTH)
    assert_allclose(apply_simd_operation(simd_math.log, x), np.log(x), rtol=1e-14)


def test_exp_nonpositive_matches_numpy_and_flushes_to_zero():
    x = np.linspace(-230, 0, simd.FLOAT64_WIDTH)
    expected = np.exp(x) * (x >= -200)
    assert_allclose(apply_simd_operation(simd_math.exp_nonpositive, x), expected, rtol=1e-13)


def test_simd_operation_raises_type_error_when_interpreted():
    with pytest.raises(TypeError, match=r"fma\(\).*kernel"):
        simd.fma(1.0, 2.0, 3.0)
