"""The error message for a *formula*, a function on arrays, that cannot be compiled.

The message quotes the user's line that is at fault, and says what to write instead. The compiler
finds such faults by *tracing*: it calls the formula on stand-ins for arrays, which have no values.
"""

import re
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from digitlab.core.files import PACKAGE
from digitlab.models.kernels.trace.recording import Unsupported

_COMPILER = Path(__file__).parents[1]
_LIBRARIES = Path(np.__file__).parents[1], Path(traceback.__file__).parent
KEEP_STATE = "Keep what must last in w = matrix(...), and change it with w[:] = ..."
_FROM_OUTSIDE = "NumPy outside the formula, and pass the result in as an input or a step's number"
_ROUND = "np.floor(x * 10**decimals + 0.5) / 10**decimals, if halves may round up and not to even"

# What to write instead of each function or method that is not compiled, by its name.
_SUBSTITUTES = {
    "argmax": "x == x.max(axis=1, keepdims=True) to mark the place",
    "argmin": "x == x.min(axis=1, keepdims=True) to mark the place",
    "around": _ROUND,
    "ceil": "-np.floor(-x)",
    "cos": _FROM_OUTSIDE,
    "cosh": "(np.exp(x) + np.exp(-x)) / 2",
    "cumsum": "x @ np.triu(np.ones((n, n)))",
    "einsum": "@, * and .sum",
    "fill": "x[:] = ...",
    "floor_divide": "np.floor(x / y)",
    "item": "the array itself, which acts as a number",
    "log10": "np.log(x) / np.log(10)",
    "log2": "np.log(x) / np.log(2)",
    "median": f"the mean, or else {_FROM_OUTSIDE}",
    "nan_to_num": "np.where(np.isnan(x), 0, x).clip(-3.4e38, 3.4e38)",
    "outer": "a[:, None] * b",
    "remainder": "x - y * np.floor(x / y)",
    "rint": "np.floor(x + 0.5), if halves may round up and not to even",
    "round": _ROUND,
    "sin": _FROM_OUTSIDE,
    "sinh": "(np.expm1(x) - np.expm1(-x)) / 2",
    "tile": "np.hstack([x] * n) or np.vstack([x] * n)",
    "trace": "(x * np.eye(n)).sum()",
}

# Advice for a line that asks for a traced array's values. NumPy does not say why it wants them, so
# we search the user's line for these patterns, and use the first match. The last matches any line.
_CONVERSIONS = {
    r"softmax\(": "Write e = np.exp(x - x.max(axis=1, keepdims=True)), and divide e by its sum",
    r"logsumexp\(": "Write m + np.log(np.exp(x - m).sum(axis=1, keepdims=True)), with the max m",
    r"array\(\s*[\[(]": "Join arrays with np.stack([a, b])",
    r"\bnp\.(as\w*)?array\(": "Use the array as it is, or x.copy()",
    r"\bnp\.(float|int|bool)\w*\(": "Use the number as it is, or x.astype(...)",
    r"\bmath\.": "Use NumPy's function, such as np.sqrt for math.sqrt",
    r"\]\s*[-+*/]?=[^=]": f"Make an array that is filled here with np.zeros_like(x). {KEEP_STATE}",
    r"": "Use NumPy's functions on the whole array, or return it",
}


class NeedsValues(Unsupported):
    """Python or a library asked for a traced array's values. `refusal` adds the advice."""


class ChangesState(Unsupported):
    """The formula changes a Python variable.

    The change is noticed only after the formula has returned, so the traceback has none of the
    user's lines. The message instead quotes the first line of `function`, which made the change.
    """

    def __init__(self, message: str, function: object) -> None:
        super().__init__(message)
        self.function = function


def not_compiled(prefix: str, name: str) -> Unsupported:
    """The error for a function that has no traced form, with a substitute if one is known."""
    advice = (
        "Write it with the operations that docs/compiler.md lists, or add it as that page shows"
    )
    if name in _SUBSTITUTES:
        advice = f"Use {_SUBSTITUTES[name]}"
    return Unsupported(f"{prefix}{name} is not compiled. {advice}")


def refusal(formula: Callable[..., Any], error: Exception) -> str:
    """The whole message for an error that was raised while the formula was traced.

    It quotes the innermost line of the user's code in the traceback. If the traceback has no such
    line, it quotes the first line of the function that is at fault.
    """
    frames = traceback.extract_tb(error.__traceback__)
    users_frames = [each for each in frames if is_users_file(each.filename)]
    culprit = error.function if isinstance(error, ChangesState) else formula
    code = getattr(culprit, "__code__", None)
    if code and not users_frames:
        users_frames = [traceback.FrameSummary(code.co_filename, code.co_firstlineno, code.co_name)]
    what, line = "A formula", ""
    if users_frames:
        line = users_frames[-1].line or ""
        what = f"{users_frames[-1].filename}, line {users_frames[-1].lineno}\n    {line}\nThis"
    cause = str(error).strip()
    if isinstance(error, NeedsValues):
        cause += next(
            f". {text}" for pattern, text in _CONVERSIONS.items() if re.search(pattern, line)
        )
    return (
        f"{what} does not compile: {cause}{'' if cause.endswith(('.', '?')) else '.'}\n"
        "With NUMBA_DISABLE_JIT=1 in the environment the learners run as plain NumPy, where print, "
        "breakpoint() and all of NumPy work."
    )


@cache
def is_users_file(file: str) -> bool:
    """Whether a file holds the user's code, and not a library's or the compiler's.

    All of digitlab outside the compiler counts as the user's code, because users edit the learners.
    """
    path = Path(file)
    if path.is_relative_to(PACKAGE):
        return not path.is_relative_to(_COMPILER)
    return not (file.startswith("<frozen") or any(map(path.is_relative_to, _LIBRARIES)))
