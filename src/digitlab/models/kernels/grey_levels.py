"""Noticing that an array of floats or int64 holds only grey levels, and converting it to bytes.

Grey levels are the whole numbers 0 to 255, or those numbers divided by 255. Images often arrive in
such a form, as X / 255 or from a DataFrame. As bytes they take less memory, and are quicker to
read. `models/inputs.py` tries this conversion on the arrays that users pass.
"""

import numpy as np
from llvmlite import ir

from digitlab.core.files import Array
from digitlab.models.kernels.generate import native
from digitlab.models.kernels.generate.builder import (
    BIT,
    BYTE,
    DOUBLE,
    FLOAT,
    FLOATS,
    INTS,
    Builder,
    Source,
)
from digitlab.models.kernels.generate.words import WORD
from digitlab.models.kernels.memory import LANES
from digitlab.models.kernels.run.threads import run_on_threads, thread_count

_TYPES = {"float32": FLOAT, "float64": DOUBLE, "int64": WORD}
_WORTH_TRYING = 2**14  # smaller arrays are not converted. It is also the size of the first sample
_SAMPLED_ROWS = 16  # that sample comes from at most this many rows, spread over the array
_WORK_PER_NUMBER = 16  # the cost of converting one number, in multiply-adds
_ROWS_AT_ONCE = 528  # not a power of two, or the columns would compete for the same cache sets
_CONVERSION_ARGUMENTS = 4  # see `build_conversion`


def as_grey_levels(X: Array) -> tuple[Array, int] | None:
    """Return (bytes, divisor) such that bytes / divisor equals X exactly in float32.

    The divisor is 1 or 255. The result is None if X does not hold grey levels, or if X is too small
    for the conversion to be worthwhile. A sample is tried first, so that most other arrays are
    rejected quickly.
    """
    if X.size < _WORTH_TRYING or str(X.dtype) not in _TYPES:
        return None
    sample = np.resize(X[:: 1 + len(X) // _SAMPLED_ROWS], _WORTH_TRYING)
    for divisor in (1, 255):
        if _exact_bytes(sample, divisor) is not None:
            by_column = X.ndim == 2 and X.strides[0] < X.strides[1]  # as in a DataFrame
            levels = _exact_bytes(np.ascontiguousarray(X.T if by_column else X), divisor)
            if levels is not None:
                return _transposed(levels) if by_column else levels, divisor
    return None


def _exact_bytes(X: Array, divisor: int) -> Array | None:
    """X * divisor as bytes, or None if some number of X is not exactly a byte over the divisor.

    X must be contiguous. Each thread converts one part of X, and sets its own flag in `inexact` if
    it meets such a number.
    """
    work = _WORK_PER_NUMBER * X.size
    count = thread_count(work, X.size // LANES)
    out, inexact = np.empty(X.shape, np.uint8), np.zeros(count, np.uint8)
    convert = native.function(_CONVERSION_ARGUMENTS, build_conversion, str(X.dtype), divisor)

    def convert_part(thread: int, *_: int) -> None:
        first, last = (X.size * n // count for n in (thread, thread + 1))
        source, target = (array.ctypes.data + first * array.itemsize for array in (X, out))
        convert(source, target, last - first, inexact.ctypes.data + thread)

    run_on_threads(count, work, convert_part)
    return None if inexact.any() else out


def _transposed(columns: Array) -> Array:
    """A contiguous transpose of a matrix of bytes, made in blocks that fit the cache."""
    out = np.empty(columns.shape[::-1], np.uint8)
    for top in range(0, len(out), _ROWS_AT_ONCE):
        out[top : top + _ROWS_AT_ONCE] = columns[:, top : top + _ROWS_AT_ONCE].copy().T
    return out


def build_conversion(dtype: str, divisor: int) -> Source:
    """Generate the LLVM code of a function that converts numbers of this dtype to bytes.

    That function's arguments are the address of the numbers, the address for the bytes, the count
    of numbers (at least 16), and the address of a flag. It writes each number times `divisor` as a
    byte, 16 numbers at a time. It sets the flag to 1 if any byte / divisor differs from its number.
    Numbers of int64 are taken as they are, whatever the divisor.
    """
    code = Builder.of_function(_CONVERSION_ARGUMENTS)
    numbers = ir.VectorType(_TYPES[dtype], LANES)
    source, out, count, inexact_flag = code.arguments
    inexact = code.variable(ir.VectorType(BIT, LANES)(None))
    with code.loop(0, count, LANES) as first:
        # at = min(first, count - 16), so the last vector overlaps the one before and stays inside.
        at = code.intrinsic("smin.i64", first, code.at(count, -LANES))
        given = code.read(code.at(source, at, np.dtype(dtype).itemsize), numbers)
        if dtype == "int64":
            levels, differs = given, code.icmp_unsigned(">", given, numbers(255))
        else:
            given, full = code.fptrunc(given, FLOATS), FLOATS(float(divisor))
            # From 2^23 on, a float32 has no bits for a fraction. So adding 2^23 rounds a number,
            # and leaves the whole number in the float's lowest bits.
            levels = code.bitcast(code.multiply_add(given, full, FLOATS(2.0**23)), INTS)
            back = code.fdiv(code.sitofp(code.and_(levels, INTS(255)), FLOATS), full)
            differs = code.fcmp_unordered("!=", back, given)
        code.write(code.at(out, at), code.trunc(levels, ir.VectorType(BYTE, LANES)))
        code.store(code.or_(code.load(inexact), differs), inexact)
    any_lane = code.intrinsic("vector.reduce.or.v16i1", code.load(inexact), result=BIT)
    code.write(inexact_flag, code.zext(any_lane, BYTE))
    return code.finished()
