"""The few instructions that `runner` needs and numba lacks. Their arguments are plain integers."""

import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from digitlab.models.kernels.lanes import FLOAT, FLOATS, INT, INTS, VOID, WORD, Code
from digitlab.models.kernels.native import LANES, STRIP

_ARM = platform.machine().lower() in ("aarch64", "arm64")
FLUSH_DENORMALS = 1 << 24 if _ARM else 0x8040  # left to shrink, tiny numbers become very slow


def _instruction(emit: Callable[..., Any], result: Any = types.int64) -> Any:
    def typed(_: Any, *given: Any) -> Any:
        def lower(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            (code := Code()).position_at_end(builder.block)
            values = [code.extract_value(packed[0], n) for n in range(len(given))]
            found = emit(code, *values)
            builder.position_at_end(code.block)
            return WORD(0) if found is None else found

        return result(types.StarArgUniTuple(types.int64, len(given))), lower

    return intrinsic(typed)


def _pointer(kind: Any, element: Any) -> Any:
    return _instruction(lambda c, at: c.inttoptr(at, element.as_pointer()), types.CPointer(kind))


words, ints = _pointer(types.int64, WORD), _pointer(types.int32, INT)
floats, doubles = _pointer(types.float32, FLOAT), _pointer(types.float64, ir.DoubleType())
octets = _pointer(types.uint8, ir.IntType(8))
lowest_bit = _instruction(lambda c, bits: c.cttz(bits, ir.IntType(1)(1)))
increment = _instruction(
    lambda c, at: c.atomic_rmw("add", c.inttoptr(at, WORD.as_pointer()), WORD(1), "seq_cst")
)
latest = _instruction(lambda c, at: c.load_atomic(c.inttoptr(at, WORD.as_pointer()), "acquire", 8))


@_instruction
def call(code: Code, function: Any, *arguments: Any) -> None:
    signature = ir.FunctionType(VOID, [WORD] * len(arguments))
    code.call(code.inttoptr(function, signature.as_pointer()), arguments)


@_instruction
def prefetch(code: Code, at: Any) -> None:
    code.llvm(
        "prefetch.p0", code.inttoptr(at, WORD.as_pointer()), *map(INT, (0, 2, 1)), result=VOID
    )


@_instruction
def set_float_mode(code: Code, keep: Any, add: Any) -> Any:
    """Keep some bits of this thread's floating-point mode and add others. Return the old mode."""
    slot = code.variable(INT(0))
    if _ARM:
        old = code.llvm("aarch64.get.fpcr", result=WORD)
        code.llvm("aarch64.set.fpcr", code.or_(code.and_(old, keep), add), result=VOID)
        return old
    code.llvm("x86.sse.stmxcsr", slot, result=VOID)
    old = code.zext(code.load(slot), WORD)
    code.store(code.trunc(code.or_(code.and_(old, keep), add), INT), slot)
    code.llvm("x86.sse.ldmxcsr", slot, result=VOID)
    return old


@_instruction
def nonzero_bits(code: Code, at: Any) -> Any:
    """For 64 floats, an integer whose bit i is set if float i is not 0."""
    values = code.read(at, ir.VectorType(FLOAT, STRIP))
    return code.bitcast(code.fcmp_unordered("!=", values, values.type(None)), WORD)


@_instruction
def append_entries(code: Code, at: Any, first: Any, bits: Any, out: Any) -> Any:
    """Write (first + i, float i) for each of the low 16 bits that is set. Return how many."""
    zipped = [lane + side for lane in range(LANES) for side in (0, LANES)]
    bits = code.trunc(bits, ir.IntType(LANES))
    mask = code.bitcast(bits, ir.VectorType(ir.IntType(1), LANES))
    columns = code.add(code.splat(code.trunc(first, INT)), INTS(list(range(LANES))))
    packed = [
        code.llvm("experimental.vector.compress.v16i32", each, mask, INTS(ir.Undefined))
        for each in (columns, code.read(at, INTS))
    ]
    code.write(out, code.shuffled(packed[0], packed[1], zipped))
    return code.zext(code.ctpop(bits), WORD)


@_instruction
def transpose_block(code: Code, at: Any, pitch: Any, out: Any, out_pitch: Any) -> None:
    """Swap a bit of the row's number with that of the column's, for each of the four bits."""
    rows = [code.read(code.at(at, i, pitch), FLOATS) for i in range(LANES)]
    for bit in (8, 4, 2, 1):
        picks = [
            [j & ~bit | side | LANES * bool(j & bit) for j in range(LANES)] for side in (0, bit)
        ]
        rows = [
            code.shuffled(rows[i & ~bit], rows[i | bit], picks[i & bit > 0]) for i in range(LANES)
        ]
    for i, row in enumerate(rows):
        code.write(code.at(out, i, out_pitch), row)
