"""`Lanes`: 16 or 64 float32 values that kernels compute on at once, with the usual operators.

Each lane is computed on its own and in the order written, so results do not depend on how wide
the CPU's registers are. This is the only file that speaks LLVM about numbers.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Lanes: TypeAlias = Any
NARROW, WIDE = 16, 64
_FEATURES = config.CPU_FEATURES
AVX512 = "+avx512f" in (get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES)
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes{count}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(_FLOAT, lanes.count))


def _splat(builder: Any, scalar: Any, count: int) -> Any:
    empty = ir.VectorType(scalar.type, count)(ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT, count)(None))


def _call(builder: Any, name: str, *values: Any) -> Any:
    vector = values[0].type
    signature = ir.FunctionType(vector, [vector] * len(values))
    name = f"llvm.{name}.v{vector.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _integers(builder: Any, lanes: Any) -> Any:
    return builder.fptosi(lanes, ir.VectorType(_INT, lanes.type.count))


def _define(function: Any, arity: int, emit: Callable[..., Any]) -> None:
    """Teach numba `function` on lanes. A plain number among the operands fills every lane."""

    def result(*operands: Any) -> Any:
        return next((kind for kind in operands if isinstance(kind, _LanesType)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        count = signature.return_type.count
        operands = [
            value
            if isinstance(kind, _LanesType)
            else _splat(builder, context.cast(builder, value, kind, types.float32), count)
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *operands)

    typers = [lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c)]
    type_callable(function)(lambda _: typers[arity - 1])
    for first_lanes in range(arity):
        rest = [types.Any] * (arity - first_lanes - 1)
        lower_builtin(function, *[types.Number] * first_lanes, _LanesType, *rest)(lower)


def _function(arity: int, emit: Callable[..., Any]) -> Callable[..., Lanes]:
    def function(*_: Lanes) -> Lanes:
        raise TypeError("only kernels can compute on lanes")

    _define(function, arity, emit)
    return function


def _power_of_two(builder: Any, exponent: Any) -> Any:
    whole = _integers(builder, exponent)
    biased = builder.add(whole, _splat(builder, _INT(127), whole.type.count))
    bits = builder.shl(biased, _splat(builder, _INT(23), whole.type.count))
    return builder.bitcast(bits, exponent.type)


_define(operator.add, 2, ir.IRBuilder.fadd)
_define(operator.sub, 2, ir.IRBuilder.fsub)
_define(operator.mul, 2, ir.IRBuilder.fmul)
_define(operator.truediv, 2, ir.IRBuilder.fdiv)
_define(operator.neg, 1, ir.IRBuilder.fneg)
multiply_add = _function(3, lambda b, x, y, z: _call(b, "fmuladd", x, y, z))  # x * y + z
sqrt = _function(1, lambda b, x: _call(b, "sqrt", x))
floor = _function(1, lambda b, x: _call(b, "floor", x))
power_of_two = _function(1, _power_of_two)
# 1.0 where x > y, else 0.0
above = _function(2, lambda b, x, y: b.uitofp(b.fcmp_ordered(">", x, y), x.type))
# Both keep a NaN in x, so that a diverged fit cannot hide.
maximum = _function(2, lambda b, x, y: b.select(b.fcmp_ordered(">", y, x), y, x))
minimum = _function(2, lambda b, x, y: b.select(b.fcmp_ordered("<", y, x), y, x))


def _address(context: Any, builder: Any, matrix_type: Any, values: Any, count: int) -> Any:
    matrix = context.make_array(matrix_type)(context, builder, values[0])
    pitch = builder.extract_value(matrix.strides, 0)
    row = cgutils.pointer_add(builder, matrix.data, builder.mul(values[1], pitch))
    vector = ir.VectorType(context.get_data_type(matrix_type.dtype), count)
    return builder.bitcast(builder.gep(row, [values[2]]), vector.as_pointer())


def _builtin(define: Callable[..., Any]) -> Callable[..., Any]:
    return intrinsic(prefer_literal=True)(define)  # type: ignore[no-any-return]


@_builtin
def zeros(_: Any, count: Any) -> Any:
    """`count` lanes of 0."""
    lanes = _LanesType(count.literal_value)
    return lanes(count), lambda context, *_: context.get_value_type(lanes)(None)


@_builtin
def load(_: Any, matrix: Any, row: Any, column: Any, count: Any) -> Any:
    """matrix[row, column : column + count], of float32 or uint8. Bounds are not checked."""
    lanes = _LanesType(count.literal_value)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        loaded = builder.load(_address(context, builder, matrix, values, lanes.count), align=1)
        floats = context.get_value_type(lanes)
        return builder.uitofp(loaded, floats) if matrix.dtype == types.uint8 else loaded

    return lanes(matrix, types.intp, types.intp, count), emit


@_builtin
def store(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Write lanes into a float32 matrix, from [row, column] on. Bounds are not checked."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, matrix, values, lanes.count), align=1)

    return types.void(matrix, types.intp, types.intp, lanes), emit


@_builtin
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start fetching matrix[row, column] into the cache."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, matrix, values, 1), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])

    return types.void(matrix, types.intp, types.intp), emit


@_builtin
def transpose_block(_: Any, block: Any, out: Any) -> Any:
    """out[:16, :16] = block[:16, :16].T"""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        def row_of(kind: Any, matrix: Any, row: int) -> Any:
            place = [context.get_constant(types.intp, at) for at in (row, 0)]
            return _address(context, builder, kind, [matrix, *place], NARROW)

        rows = [builder.load(row_of(block, values[0], i), align=1) for i in range(NARROW)]
        zipped = [lane + side for lane in range(NARROW) for side in (0, NARROW)]
        halves = [ir.VectorType(_INT, NARROW)(half) for half in (zipped[:NARROW], zipped[NARROW:])]
        for _round in range(4):  # four perfect shuffles of 16 rows transpose them
            pairs = zip(rows[: NARROW // 2], rows[NARROW // 2 :], strict=True)
            rows = [builder.shuffle_vector(a, b, half) for a, b in pairs for half in halves]
        for i, row in enumerate(rows):
            builder.store(row, row_of(out, values[1], i), align=1)

    return types.void(block, out), emit


@_builtin
def gather_pairs(_: Any, matrix: Any, places: Any) -> Any:
    """matrix.flat[places] and matrix.flat[places + 1], with one read for both."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = context.make_array(matrix)(context, builder, values[0]).data
        indices, word = _integers(builder, values[1]), ir.IntType(64)
        pairs = ir.VectorType(word, places.count)(ir.Undefined)
        for lane in map(_INT, range(places.count)):
            address = builder.gep(start, [builder.extract_element(indices, lane)])
            pair = builder.load(builder.bitcast(address, word.as_pointer()), align=4)
            pairs = builder.insert_element(pairs, pair, lane)
        floats = builder.bitcast(pairs, ir.VectorType(_FLOAT, 2 * places.count))
        picks = [indices.type(list(range(side, 2 * places.count, 2))) for side in (0, 1)]
        sides = [builder.shuffle_vector(floats, floats, pick) for pick in picks]
        return context.make_tuple(builder, signature.return_type, sides)

    return types.UniTuple(places, 2)(matrix, places), emit


@_builtin
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes, added in a fixed tree."""

    def emit(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        sums = values[0]
        while (half := sums.type.count // 2) > 0:
            picks = [ir.VectorType(_INT, half)(list(range(at, at + half))) for at in (0, half)]
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, pick) for pick in picks))
        return builder.extract_element(sums, _INT(0))

    return types.float32(lanes), emit


@_builtin
def append_nonzero(_: Any, lanes: Any, first_place: Any, places: Any, values: Any, at: Any) -> Any:
    """Write the lanes that are not 0 into values[at:], and first_place + their positions into
    places[at:]. Return the new end. Up to 16 entries past it are overwritten."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        lit = builder.fcmp_unordered("!=", given[0], given[0].type(None))
        positions = ir.VectorType(_INT, lanes.count)(list(range(lanes.count)))
        start = _splat(builder, builder.trunc(given[1], _INT), lanes.count)
        for index, vector, kind in ((2, builder.add(start, positions), "i"), (3, given[0], "f")):
            name = f"llvm.experimental.vector.compress.v{lanes.count}{kind}32"
            form = ir.FunctionType(vector.type, [vector.type, lit.type, vector.type])
            compress = cgutils.get_or_insert_function(builder.module, form, name)
            array = context.make_array(signature.args[index])(context, builder, given[index])
            address = builder.bitcast(builder.gep(array.data, [given[4]]), vector.type.as_pointer())
            packed = builder.call(compress, [vector, lit, vector.type(ir.Undefined)])
            builder.store(packed, address, align=4)
        count = builder.ctpop(builder.bitcast(lit, ir.IntType(lanes.count)))
        return builder.add(given[4], builder.zext(count, given[4].type))

    return types.intp(lanes, types.intp, places, values, types.intp), emit


@_builtin
def nonzero_bits(_: Any, lanes: Any) -> Any:
    """For 64 lanes, an integer whose bit i is set if lane i is not 0."""

    def emit(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        lit = builder.fcmp_unordered("!=", values[0], values[0].type(None))
        return builder.bitcast(lit, ir.IntType(WIDE))

    return types.int64(lanes), emit


@_builtin
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""
    return bits(bits), lambda _c, builder, _s, values: builder.cttz(values[0], cgutils.true_bit)
