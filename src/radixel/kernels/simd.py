"""Explicit SIMD vectors for Numba, with 16 float32, 32 float64 or 8 int32 lanes.

LLVM maps the vectors onto the registers that the processor has. Unlike auto-vectorised loops,
sums over explicit vectors keep their accumulators in registers and have a fixed order of
operations. A scalar operand is broadcast to every lane. No operation checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

FLOAT32_WIDTH, FLOAT64_WIDTH, INT32_WIDTH = 16, 32, 8
# With AVX-512, eight float32 accumulator vectors and their operands fit in the registers.
HAS_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
_INT32 = ir.IntType(32)
_LLVM_VECTOR_TYPES = {
    types.float32: ir.VectorType(ir.FloatType(), FLOAT32_WIDTH),
    types.float64: ir.VectorType(ir.DoubleType(), FLOAT64_WIDTH),
    types.int32: ir.VectorType(_INT32, INT32_WIDTH),  # only for `add_products` and `reduce_sum`
}


class SimdVector(types.Type):  # type: ignore[misc]
    """The Numba type of a SIMD vector whose lanes have type `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.llvm_type = _LLVM_VECTOR_TYPES[dtype]
        self.n_lanes = _LLVM_VECTOR_TYPES[dtype].count
        super().__init__(f"SimdVector({dtype})")


def _make_data_model(manager: Any, vector_type: SimdVector) -> Any:
    return models.PrimitiveModel(manager, vector_type, vector_type.llvm_type)


register_model(SimdVector)(_make_data_model)


def _find_vector_type(operand_types: Any) -> Any:
    """Return the first SimdVector in `operand_types`, or None if all operands are scalars."""
    return next((type_ for type_ in operand_types if isinstance(type_, SimdVector)), None)


def _emit_shuffle(builder: Any, vector: Any, lane_indices: Any) -> Any:
    """Emit `vector[lane_indices]`."""
    mask = ir.Constant(ir.VectorType(_INT32, len(lane_indices)), list(lane_indices))
    return builder.shuffle_vector(vector, vector, mask)


def _emit_broadcast(
    context: Any, builder: Any, operand: Any, operand_type: Any, vector_type: SimdVector
) -> Any:
    """Emit the broadcast of a scalar `operand` to `vector_type`. A vector is returned unchanged."""
    if isinstance(operand_type, SimdVector):
        return operand
    scalar = context.cast(builder, operand, operand_type, vector_type.dtype)
    vector = builder.insert_element(vector_type.llvm_type(ir.Undefined), scalar, _INT32(0))
    return _emit_shuffle(builder, vector, [0] * vector_type.n_lanes)


def _emit_llvm_intrinsic(builder: Any, name: str, *vectors: Any) -> Any:
    """Emit a call to `llvm.<name>`, whose operands and result have one vector type."""
    llvm_type = vectors[0].type
    function_type = ir.FunctionType(llvm_type, [llvm_type] * len(vectors))
    mangled_name = f"llvm.{name}.v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, mangled_name), vectors
    )


def _emit_element_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the address of `array[index]`, where `arguments` starts with (array, index tuple)."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    index = [
        context.cast(builder, axis_index, axis_type, types.intp)
        for axis_index, axis_type in zip(
            cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True
        )
    ]
    return cgutils.get_item_pointer(context, builder, array_type, array, index, wraparound=False)


def _register_elementwise(function: Any, arity: int, emit: Callable[..., Any]) -> Any:
    """Register the typing and lowering of `function` for calls with at least one vector operand.

    `emit(builder, *vectors)` generates the code, after scalar operands have been broadcast.
    """

    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = zip(arguments, signature.args, strict=True)
        return emit(
            builder,
            *(
                _emit_broadcast(context, builder, *typed_operand, signature.return_type)
                for typed_operand in operands
            ),
        )

    typers: dict[int, Any] = {
        1: lambda a: _find_vector_type([a]),
        2: lambda a, b: _find_vector_type([a, b]),
        3: lambda a, b, c: _find_vector_type([a, b, c]),
    }
    type_callable(function)(lambda context: typers[arity])
    if function.__module__ == __name__:
        lower_builtin(function, *[types.Any] * arity)(lower_call)
    else:
        for operand_types in (
            (SimdVector, SimdVector),
            (SimdVector, types.Number),
            (types.Number, SimdVector),
        ):
            lower_builtin(function, *operand_types)(lower_call)
    return function


def _define_operation(arity: int, emit: Callable[..., Any], name: str) -> Any:
    """Return a new element-wise function that compiles to `emit` and raises if interpreted."""

    def raise_not_compiled(*operands: Any) -> Any:
        raise TypeError(f"{name}() can only be called from a compiled kernel.")

    raise_not_compiled.__name__ = raise_not_compiled.__qualname__ = name
    return _register_elementwise(raise_not_compiled, arity, emit)


def _emit_select_if_less(builder: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    """Emit `where(a < b, if_true, if_false)`."""
    return builder.select(builder.fcmp_ordered("<", a, b), if_true, if_false)


def _make_int64_constant(value: int) -> Any:
    """Return an int64 vector of FLOAT64_WIDTH copies of `value`."""
    return ir.VectorType(ir.IntType(64), FLOAT64_WIDTH)([value] * FLOAT64_WIDTH)


def _emit_exp2_integer(builder: Any, exponent: Any) -> Any:
    """Emit `2 ** exponent` for float64 lanes that hold integers in [-1022, 1023]."""
    # Adding 2^52 moves the biased exponent into the low bits of the mantissa.
    biased = builder.fadd(exponent, exponent.type([2.0**52 + 1023] * FLOAT64_WIDTH))
    bits = builder.shl(
        builder.bitcast(biased, _make_int64_constant(0).type), _make_int64_constant(52)
    )
    return builder.bitcast(bits, exponent.type)


def _emit_extract_exponent(builder: Any, x: Any) -> Any:
    """Emit `floor(log2(x))` for positive, normal float64 lanes."""
    biased = builder.lshr(
        builder.bitcast(x, _make_int64_constant(0).type), _make_int64_constant(52)
    )
    return builder.sitofp(builder.sub(biased, _make_int64_constant(1023)), x.type)


_register_elementwise(operator.add, 2, ir.IRBuilder.fadd)
_register_elementwise(operator.sub, 2, ir.IRBuilder.fsub)
_register_elementwise(operator.mul, 2, ir.IRBuilder.fmul)
_register_elementwise(operator.truediv, 2, ir.IRBuilder.fdiv)
fma = _define_operation(
    3, lambda builder, *operands: _emit_llvm_intrinsic(builder, "fmuladd", *operands), "fma"
)
floor = _define_operation(1, lambda builder, a: _emit_llvm_intrinsic(builder, "floor", a), "floor")
maximum = _define_operation(
    2, lambda builder, a, b: _emit_select_if_less(builder, a, b, b, a), "maximum"
)
minimum = _define_operation(
    2, lambda builder, a, b: _emit_select_if_less(builder, a, b, a, b), "minimum"
)
# `exp2_integer` and `extract_exponent` support only float64.
exp2_integer = _define_operation(1, _emit_exp2_integer, "exp2_integer")
extract_exponent = _define_operation(1, _emit_extract_exponent, "extract_exponent")
# `where_negative(x, a, b)` is `where(x < 0, a, b)`.
where_negative = _define_operation(
    3,
    lambda builder, x, a, b: _emit_select_if_less(builder, x, x.type(None), a, b),
    "where_negative",
)


# The functions below define Numba intrinsics. Each receives the types of the arguments and returns
# a signature and a code generator; its docstring describes the call as seen from a kernel.


def _load(typing_context: Any, array: Any, index: Any) -> Any:
    """Load the vector that starts at `array[index]`, where `index` is a tuple."""
    vector_type = SimdVector(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _emit_element_pointer(context, builder, signature, arguments)
        return builder.load(builder.bitcast(pointer, vector_type.llvm_type.as_pointer()), align=4)

    return vector_type(array, index), emit


def _store(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` starting at `array[index]`, where `index` is a tuple."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _emit_element_pointer(context, builder, signature, arguments)
        builder.store(
            arguments[2], builder.bitcast(pointer, vector.llvm_type.as_pointer()), align=4
        )

    return types.void(array, index, vector), emit


def _splat(typing_context: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    vector_type = SimdVector(scalar)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(context, builder, arguments[0], scalar, vector_type)

    return vector_type(scalar), emit


def _add_products(typing_context: Any, accumulator: Any, left: Any, right: Any, index: Any) -> Any:
    """Return an int32 `accumulator` plus the products of two 8- or 16-bit integer arrays.

    2 * INT32_WIDTH elements of `left` and `right` are read, starting at `index`. Each lane receives
    two adjacent products, which processors compute in one instruction.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def load_as_int32(array_type: Any, array: Any) -> Any:
            pointer = _emit_element_pointer(
                context, builder, types.void(array_type, index), (array, arguments[3])
            )
            narrow_type = ir.VectorType(ir.IntType(array_type.dtype.bitwidth), 2 * INT32_WIDTH)
            vector = builder.load(builder.bitcast(pointer, narrow_type.as_pointer()), align=1)
            extend = builder.sext if array_type.dtype.signed else builder.zext
            return extend(vector, ir.VectorType(_INT32, 2 * INT32_WIDTH))

        products = builder.mul(
            load_as_int32(left, arguments[1]), load_as_int32(right, arguments[2])
        )
        even, odd = (_emit_shuffle(builder, products, range(k, 2 * INT32_WIDTH, 2)) for k in (0, 1))
        return builder.add(arguments[0], builder.add(even, odd))

    return accumulator(accumulator, left, right, index), emit


def _reduce_sum(typing_context: Any, vector: Any) -> Any:
    """Sum the lanes by repeatedly adding halves. int32 lanes are summed exactly, as float64."""
    is_integer = vector.dtype == types.int32

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        partial_sums = arguments[0]
        if is_integer:
            partial_sums = builder.sitofp(partial_sums, ir.VectorType(ir.DoubleType(), INT32_WIDTH))
        while (n_lanes := partial_sums.type.count) > 1:
            halves = range(n_lanes // 2), range(n_lanes // 2, n_lanes)
            partial_sums = builder.fadd(
                *(_emit_shuffle(builder, partial_sums, half) for half in halves)
            )
        return builder.extract_element(partial_sums, _INT32(0))

    return (types.float64 if is_integer else vector.dtype)(vector), emit


def _mask_less_than(typing_context: Any, vector: Any, threshold: Any) -> Any:
    """Return an int64 bitmask in which bit i is set if `vector[i] < threshold`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        thresholds = _emit_broadcast(context, builder, arguments[1], threshold, vector)
        is_less = builder.fcmp_ordered("<", arguments[0], thresholds)
        return builder.zext(builder.bitcast(is_less, ir.IntType(vector.n_lanes)), ir.IntType(64))

    return types.int64(vector, threshold), emit


def _count_trailing_zeros(typing_context: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of `mask`, which must not be 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return mask(mask), emit


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` into the cache. An out-of-bounds `index` is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(
            _emit_element_pointer(context, builder, signature, arguments), cgutils.voidptr_t
        )
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The constants select a read, maximum temporal locality and the data cache.
        builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, index), emit


load: Any = intrinsic(_load)
add_products: Any = intrinsic(_add_products)
store: Any = intrinsic(_store)
splat: Any = intrinsic(_splat)
reduce_sum: Any = intrinsic(_reduce_sum)
mask_less_than: Any = intrinsic(_mask_less_than)
count_trailing_zeros: Any = intrinsic(_count_trailing_zeros)
prefetch: Any = intrinsic(_prefetch)
