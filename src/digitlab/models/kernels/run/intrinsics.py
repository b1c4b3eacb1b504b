"""The few instructions that `runner` needs and numba lacks. Their arguments are plain integers."""

import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from digitlab.models.kernels.generate.builder import (
    BIT,
    BYTE,
    DOUBLE,
    FLOAT,
    FLOATS,
    INT,
    INTS,
    VOID,
    WORD,
    Builder,
    Value,
)
from digitlab.models.kernels.memory import LANES, PANEL

_ARM = platform.machine().lower() in ("aarch64", "arm64")
FLUSH_DENORMALS = 1 << 24 if _ARM else 0x8040  # left to shrink, tiny numbers become very slow


def _instruction(emit: Callable[..., Value], result: Any = types.int64) -> Any:
    """A function for numba's code, whose body `emit(builder, *arguments)` writes."""

    def typed(_: Any, *given: Any) -> Any:
        def lower(context: Any, builder: Any, _: Any, packed: Any) -> Value:
            code = Builder(builder.block)
            found = emit(code, *(code.extract_value(packed[0], n) for n in range(len(given))))
            builder.position_at_end(code.block)
            return WORD(0) if found is None else found

        return result(types.StarArgUniTuple(types.int64, len(given))), lower

    return intrinsic(typed)


def reader(record: Any) -> Any:
    """A function from an address to the record of `program_layout.py` that lies there."""
    numba_type, llvm_type = _types_of(record)
    return _instruction(
        lambda code, at: code.load(code.inttoptr(at, llvm_type.as_pointer())), numba_type
    )


def _types_of(kind: Any) -> tuple[Any, Any]:
    """numba's type and LLVM's for a record, or for one of its fields."""
    if kind in (int, float):
        return (types.int64, WORD) if kind is int else (types.float64, DOUBLE)
    numba_types, llvm_types = zip(*map(_types_of, kind.__annotations__.values()), strict=True)
    if len(set(numba_types)) == 1:
        uniform = types.NamedUniTuple(numba_types[0], len(numba_types), kind)
        return uniform, ir.ArrayType(llvm_types[0], len(llvm_types))
    return types.NamedTuple(numba_types, kind), ir.LiteralStructType(llvm_types)


def _array_of(kind: Any, element: Any) -> Any:
    """A function from an address to something that can be indexed."""
    return _instruction(
        lambda code, at: code.inttoptr(at, element.as_pointer()), types.CPointer(kind)
    )


words = _array_of(types.int64, WORD)
ints = _array_of(types.int32, INT)
octets = _array_of(types.uint8, BYTE)
floats = _array_of(types.float32, FLOAT)
doubles = _array_of(types.float64, DOUBLE)


@_instruction
def call(code: Builder, function: Value, *arguments: Value) -> None:
    signature = ir.FunctionType(VOID, [WORD] * len(arguments))
    code.call(code.inttoptr(function, signature.as_pointer()), arguments)


@_instruction
def increment(code: Builder, at: Value) -> Value:
    """Add 1 to a word that other threads add to as well. Return what it was."""
    return code.atomic_rmw("add", code.inttoptr(at, WORD.as_pointer()), WORD(1), "seq_cst")


@_instruction
def latest(code: Builder, at: Value) -> Value:
    """Read a word that other threads change."""
    return code.load_atomic(code.inttoptr(at, WORD.as_pointer()), "acquire", 8)


@_instruction
def prefetch(code: Builder, at: Value) -> None:
    to_read, into_second_cache, as_data = INT(0), INT(2), INT(1)
    address = code.inttoptr(at, WORD.as_pointer())
    code.intrinsic("prefetch.p0", address, to_read, into_second_cache, as_data, result=VOID)


@_instruction
def set_float_mode(code: Builder, keep: Value, add: Value) -> Value:
    """Keep some bits of this thread's floating-point mode and add others. Return the old mode."""
    if _ARM:
        old = code.intrinsic("aarch64.get.fpcr", result=WORD)
        code.intrinsic("aarch64.set.fpcr", code.or_(code.and_(old, keep), add), result=VOID)
        return old
    mode = code.variable(INT(0))
    code.intrinsic("x86.sse.stmxcsr", mode, result=VOID)
    old = code.zext(code.load(mode), WORD)
    code.store(code.trunc(code.or_(code.and_(old, keep), add), INT), mode)
    code.intrinsic("x86.sse.ldmxcsr", mode, result=VOID)
    return old


@_instruction
def lowest_bit(code: Builder, bits: Value) -> Value:
    return code.cttz(bits, BIT(1))


@_instruction
def nonzero_bits(code: Builder, at: Value) -> Value:
    """For 64 floats, an integer whose bit i is set if float i is not 0."""
    values = code.read(at, ir.VectorType(FLOAT, PANEL))
    return code.bitcast(code.fcmp_unordered("!=", values, values.type(None)), WORD)


@_instruction
def append_entries(code: Builder, at: Value, first: Value, bits: Value, out: Value) -> Value:
    """Write (first + i, float i) for each of the low 16 bits that is set. Return how many."""
    bits = code.trunc(bits, ir.IntType(LANES))
    mask = code.bitcast(bits, ir.VectorType(BIT, LANES))
    all_columns = code.add(code.splat(code.trunc(first, INT)), INTS(list(range(LANES))))
    columns, values = (
        code.intrinsic("experimental.vector.compress.v16i32", each, mask, INTS(ir.Undefined))
        for each in (all_columns, code.read(at, INTS))
    )
    in_pairs = [lane + side for lane in range(LANES) for side in (0, LANES)]
    code.write(out, code.shuffled(columns, values, in_pairs))
    return code.zext(code.ctpop(bits), WORD)


@_instruction
def transpose_block(code: Builder, at: Value, stride: Value, out: Value, out_stride: Value) -> None:
    """16 x 16 floats. Each round swaps one bit of the row's number with that of the column's."""
    rows = [code.read(code.at(at, i, stride), FLOATS) for i in range(LANES)]
    for bit in (8, 4, 2, 1):
        swapped = []
        for i in range(LANES):
            picks = [j & ~bit | i & bit | (LANES if j & bit else 0) for j in range(LANES)]
            swapped.append(code.shuffled(rows[i & ~bit], rows[i | bit], picks))
        rows = swapped
    for i, row in enumerate(rows):
        code.write(code.at(out, i, out_stride), row)
