"""Finding that wider numbers are just grey levels, and keeping them as the bytes they once were."""

import numpy as np
from llvmlite import ir

from digitlab.core.files import Array
from digitlab.models.kernels.lanes import BYTE, FLOAT, FLOATS, INTS, WORD, Code
from digitlab.models.kernels.native import LANES, function
from digitlab.models.kernels.team import team_size, together

_KINDS = {"float32": FLOAT, "float64": ir.DoubleType(), "int64": WORD}
_WORTH_TRYING = 2**14  # numbers
_ROWS_AT_ONCE = 528  # whose columns fit the cache, and do not all meet in a part of it


def as_bytes(X: Array) -> tuple[Array, int] | None:
    """Bytes, and the 1 or 255 to divide them by to get exactly X in float32, if there are such."""
    if X.size < _WORTH_TRYING or str(X.dtype) not in _KINDS:
        return None
    sample = np.resize(X[:: 1 + len(X) // 16], _WORTH_TRYING)
    for unit in (1, 255):
        if _narrowed(sample, unit) is not None:
            by_column = X.ndim == 2 and X.strides[0] < X.strides[1]  # as in a DataFrame
            found = _narrowed(np.ascontiguousarray(X.T if by_column else X), unit)
            if found is not None:
                return _transposed(found) if by_column else found, unit
    return None


def _narrowed(X: Array, unit: int) -> Array | None:
    out, team = np.empty(X.shape, np.uint8), team_size(16 * X.size, X.size // LANES)
    narrow, wrong = function(4, "narrowing", str(X.dtype), unit), np.zeros(team, np.uint8)

    def share(rank: int, *_: int) -> None:
        first, last = (X.size * n // team for n in (rank, rank + 1))
        source, target = (each.ctypes.data + first * each.itemsize for each in (X, out))
        narrow(source, target, last - first, wrong.ctypes.data + rank)

    together(team, share)
    return None if wrong.any() else out


def _transposed(columns: Array) -> Array:
    out = np.empty(columns.shape[::-1], np.uint8)
    for top in range(0, len(out), _ROWS_AT_ONCE):
        out[top : top + _ROWS_AT_ONCE] = columns[:, top : top + _ROWS_AT_ONCE].copy().T
    return out


def build(kind: str, unit: int) -> tuple[str, str]:
    code, numbers = Code.of_function(4), ir.VectorType(_KINDS[kind], LANES)
    source, out, count, verdict = code.function.args
    wrong = code.variable(ir.VectorType(ir.IntType(1), LANES)(None))
    with code.loop(WORD(0), count, LANES) as first:
        at = code.llvm("smin.i64", first, code.at(count, -LANES))  # the last lanes overlap
        x = code.read(code.at(source, at, np.dtype(kind).itemsize), numbers)
        if kind == "int64":
            differs = code.icmp_unsigned(">", x, numbers(255))
        else:
            given = code.fptrunc(x, FLOATS)
            # Adding 2^23 leaves the nearest whole number in the lowest bits.
            x = code.bitcast(code.fma(given, FLOATS(float(unit)), FLOATS(2.0**23)), INTS)
            back = code.fdiv(code.sitofp(code.and_(x, INTS(255)), FLOATS), FLOATS(float(unit)))
            differs = code.fcmp_unordered("!=", back, given)
        code.write(code.at(out, at), code.trunc(x, ir.VectorType(BYTE, LANES)))
        code.store(code.or_(code.load(wrong), differs), wrong)
    code.write(
        verdict,
        code.zext(
            code.llvm("vector.reduce.or.v16i1", code.load(wrong), result=ir.IntType(1)), BYTE
        ),
    )
    return code.finished()
