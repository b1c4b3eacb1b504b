"""Random NumPy programs, and the check that compiling one gives what NumPy gives.

A program is a few lines of Python. Most operations must give NumPy's very bits. The result of any
other goes through `near`, and the compiled program returns it. NumPy's run compares that with its
own, and then goes on with the compiled value, so rounding errors never add up or flip a comparison.

To try many: python tests/kernels/random_programs.py FIRST_SEED LAST_SEED
"""

import os
import random
import sys
import warnings
from contextlib import contextmanager
from unittest import mock

import numpy as np

from digitlab import DigitlabError
from digitlab.models.kernels.run import threads
from digitlab.models.kernels.trace.elementwise import PRIMITIVE_UFUNCS
from digitlab.models.kernels.vocabulary import erf, in_turn, matrix

STEPS = 2
SIDES = [1, 1, 2, 3, 5, 7, 16, 17, 33, 64, 65, 70, 130]
TINY = np.finfo(np.float32).tiny
EXTREMES = np.float32([0, 1, -1, 2, -2, 41, 0.5, 1e-8, -1e-8, 88.5, -100, 1e-30, 1e20, 3e38, -3e38])
EXTREMES = np.append(EXTREMES, np.float32([np.inf, -np.inf, np.nan]))
NUMBERS = ["0", "1", "2", "-2", "3", "41", "0.5", "-0.75", "True", "2.0**100", "np.inf", "np.nan"]
AXES = ["None", "0", "1", "-1", "0, keepdims=True", "-1, keepdims=True", "None, keepdims=True"]

# {a} and {b} are any arrays, {f} is one of floats, and {m} and {k} are of booleans.
# {w} is a matrix, {n} is an array or a number, and {i} is an index.
# The sign of a zero may differ, so `unsigned` takes it away where it would become an infinity's.
ARITHMETIC = [
    *(f"{{a}} {sign} {{n}}" for sign in ["+", "-", "*", "<", "<=", ">", ">=", "==", "!="]),
    *(f"np.{name}({{n}}, {{a}})" for name in ["subtract", "maximum", "minimum", "logical_xor"]),
    *(f"np.{name}({{a}})" for name in ["abs", "sign", "isnan", "isinf", "isfinite", "logical_not"]),
    *(f"np.{name}({{f}})" for name in ["floor", "trunc", "sqrt", "square"]),
    *(f"{{a}}.{name}(axis={{axis}})" for name in ["max", "min", "any", "all"]),
    *["np.ptp({f}, axis={axis})", "np.count_nonzero({a}, axis={axis})"],
    *[
        "-{a}",
        "~{m}",
        "{m} & {k}",
        "{m} | {k}",
        "{m} ^ {k}",
        "{m} * {m} + {k}",
        "{a}.clip(0)",
        "np.clip({a}, {n}, 2)",
        "np.where({a}, {b}, {n})",
    ],
    *["{a}.astype(bool)", "{a}.astype(float)", "tame({a}).astype(int)", "np.zeros_like({a})"],
    *["{n} / unsigned({a})", "{a} / unsigned({n})"],
]
ROUNDED = [
    *(f"near(np.{ufunc.__name__}({{f}}))" for ufunc in PRIMITIVE_UFUNCS if ufunc.nin == 1),
    *["near(erf({f}))", "power(unsigned({f}), {n})", "power(unsigned({n}), {f})"],
    "near(np.logaddexp({f}, {n}), lambda: 1)",
    *(f"summed(np.{name}, {{a}}, axis={{axis}})" for name in ["sum", "mean", "var", "std"]),
    "summed(np.linalg.norm, {a}, axis={axis})",
    *["product({f}, {b})", "product({a}.T, {f})", "product({f}, {b}.T)"] * 3,
]
VIEWS = [
    *["{a}.T", "{a}[{i}]", "{a}[{i}]", "{a}.copy()", "{a}.T.copy()", "{a}[{i}].copy()", "{a} * 1"],
    *["{a}.reshape(-1)", "{a}.reshape({side}, -1)", "{a}.reshape(-1, {side})", "{a}.flatten()"],
    *["np.hstack([{a}, {b}])", "np.vstack([{a}, {b}])", "np.hsplit({a}, [1])[1]"],
    *["np.split({a}, [1])[1]", "np.stack([{a}, {b}], -1)", "{a}.transpose(1, 0)"],
    *["np.expand_dims({a}, 0)", "np.expand_dims({a}, -1)", "{a}.reshape(-1, 1).squeeze(1)"],
]
ASSIGNMENTS = [
    *["{f}[:] = {n}", "{f}[{i}] = {n}", "{f} *= {n}", "{f} -= {n}", "{f}[{i}] += {n}"],
    *["W[:] = {a}", "V[:] = {a}", "R[:] = {a}", "W += {n}", "V -= {a}", "{m} |= {k}"],
    *["np.maximum({f}, {n}, out={f})"],
]
# Half of the programs are mostly of these, on square matrices, where most of them fit.
OLD_AND_NEW_VALUES = [
    *[
        "{w}.copy()",
        "{w}.T.copy()",
        "{w}[{i}].copy()",
        "{w}[:, :1]",
        "{w}[:1]",
        "{w}.T",
        "{w} + {a}",
    ],
    *["product({a}, {w})", "product({w}.T, {f})"],
]
UPDATES = [
    "{w}[:] = {a}",
    "{w} -= {a}",
    "{w} *= {w}[{i}]",
    "{w}[{i}] += {a}",
    "{w}[:] = {a} - {w}.T",
]
ONE_ROW_UPDATE = "W -= tame(t) * (x.T @ tame({f}))"  # which may skip the rows of blank pixels


class OutOfRange(Exception):
    """Whole numbers are exact only up to 2**24."""


@contextmanager
def on_threads(count):
    with (
        mock.patch.multiple(threads, WORTH_WAKING=1e-9, WORTH_WAITING=1e-9, LARGE_STEP=0),
        mock.patch.dict(os.environ, DIGITLAB_WORKERS=str(count)),
    ):
        yield


def tame(x):
    return np.where((abs(x) > 1 / 1024) & (abs(x) < 100), x, 1)


def unsigned(x):
    return np.where(x == 0, np.float32(0), x) if hasattr(x, "shape") else x


def as_compiled(value):
    """NumPy's result as the compiler keeps it: floats are float32, and the tiniest are 0."""
    if value.dtype.kind == "i" and (abs(value) > 2**24).any():
        raise OutOfRange
    if value.dtype.kind != "f":
        return value
    if value.ndim == 0:
        return np.float32(0 if abs(value) < TINY else value)
    value = value.astype(np.float32, copy=False)
    value[abs(value) < TINY] = 0
    return value


def helpers(near):
    """The names that programs use. `near` takes a result, and what its error is relative to."""

    def sizes(x):
        return np.nan_to_num(abs(np.asarray(x, float)), nan=0, posinf=0)

    def growth(terms):
        """A float32 sum can lose 6e-8 of its terms' sizes in each addition."""
        return 20 + 0.06 * terms

    def summed(function, x, **axis):
        def scale():
            if function in (np.sum, np.mean):
                return growth(len(x)) * sizes(x).sum(**axis)
            squares = (sizes(x) ** 2).sum(**axis) + 1e-24
            root = squares if function is np.var else squares**0.5
            return growth(len(x)) * np.where(squares < 1e37, root, np.inf)

        return near(function(x, **axis), scale)

    def product(a, b):
        def scale():  # a blank pixel times infinity may count as 0
            blank_times_infinite = (a == 0) @ ~np.isfinite(b)
            size = growth(len(b)) * sizes(a) @ sizes(b) + 1e-29
            return np.where(blank_times_infinite, np.inf, size)

        return near(a @ b, scale)

    def power(a, b):  # NumPy's own answer for -inf ** 0.5 depends on the shapes
        return near(a**b, lambda: np.where((a == -np.inf) & (b == 0.5), np.inf, 0))

    return {"np": np, "erf": erf, "tame": tame, "unsigned": unsigned, "near": near} | {
        function.__name__: function for function in (summed, product, power)
    }


class RandomProgram:
    """x and y are inputs, t is a step number, W, V and R are matrices, and P is a plain array."""

    def __init__(self, seed):
        self.choose = choose = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.rows, columns, units = (choose.choice(SIDES) for _ in range(3))
        units = choose.choice([units, columns, self.rows])
        self.kinds = [ARITHMETIC, ARITHMETIC, ROUNDED, VIEWS, ASSIGNMENTS]
        if seed % 2:
            self.rows = columns = units
            self.kinds += [OLD_AND_NEW_VALUES, UPDATES] * 6
        self.extreme = choose.choice([0, 0.02, 0.5])
        self.x = self.values(STEPS * self.rows, columns, nonzero=choose.choice([0.2, 1]))
        self.y, self.t = self.values(STEPS * self.rows, units), self.values(STEPS)
        shapes = {"W": (columns, units), "V": (self.rows, columns), "R": (1, units)}
        self.matrices = {name: self.values(*shape) for name, shape in shapes.items()}
        self.plain = self.values(columns)
        self.threads = choose.choice([1, 1, 3])

        self.lines, self.arrays = [], ["x", "y", "t", "W", "V", "R"]
        length = choose.randint(2, 9)
        names = self.replayed()
        while len(self.lines) < length:
            names = self.try_a_line(names)
        self.returned = {self.arrays[-1], *choose.sample(self.arrays, 4)}

    def values(self, *shape, nonzero=1):
        values = np.float32(self.numbers.normal(size=shape) * 3)
        extremes = self.numbers.choice(EXTREMES, shape)
        values = np.where(self.numbers.random(shape) < self.extreme, extremes, values)
        return np.where(self.numbers.random(shape) < nonzero, values, 0)

    def names(self, near, x, y, t, matrices):
        return helpers(near) | matrices | {"x": x, "y": y, "t": t, "P": self.plain}

    def replayed(self):
        """The variables after the lines so far, in the first step."""
        matrices = {name: values.copy() for name, values in self.matrices.items()}
        x, y = self.x[: self.rows].copy(), self.y[: self.rows].copy()
        names = self.names(lambda value, *_: value, x, y, self.t[0], matrices)
        for line in self.lines:
            exec(line, names)
        return names

    def try_a_line(self, names):
        """Keep a random line if NumPy accepts it, and its result is of a shape that compiles."""
        choose, new = self.choose, f"v{len(self.lines)}"
        kind = choose.choice(self.kinds)
        template, assigns = choose.choice(kind), kind in (ASSIGNMENTS, UPDATES)
        if assigns and self.rows == 1 and choose.random() < 0.3:
            template = ONE_ROW_UPDATE
        recent = [*self.arrays, *self.arrays[6:] * 2]
        if assigns or "axis" in template:
            recent = [name for name in recent if names[name].ndim]
        floats = [name for name in recent if names[name].dtype.kind == "f"]
        masks = [name for name in recent if names[name].dtype == bool] or ["(x > 0)"]
        line = template.format(
            a=choose.choice(recent),
            b=choose.choice(recent),
            f=choose.choice(floats),
            w=choose.choice("WWV"),
            m=choose.choice(masks),
            k=choose.choice(masks),
            n=choose.choice([*recent, "P"] if choose.random() < 0.6 else NUMBERS),
            i=", ".join(self.index() for _ in range(choose.randint(1, 2))),
            axis=choose.choice(AXES),
            side=choose.choice(SIDES),
        )
        line = line if assigns else f"{new} = {line}"
        try:
            exec(line, names)
            result = names.get(new, names["x"])
            target = eval(line.partition("]")[0] + "]", names) if "[" in line[:4] else result
        except (SyntaxError, TypeError, ValueError, IndexError):
            return self.replayed()
        if all(each.ndim <= 2 and 0 < each.size < 20_000 for each in (result, target)):
            self.lines.append(line)
            self.arrays += [] if assigns else [new]
        return self.replayed()

    def index(self):
        start = self.choose.choice([0, 1, 2, 15, 63, -1])
        stop = self.choose.choice(["", start + 1, start + 3, start + 64])
        return self.choose.choice([":", ":", "None", "...", f"{start}", *[f"{start}:{stop}"] * 3])

    def __str__(self):
        shapes = {"x": (self.rows, self.x.shape[1]), "y": (self.rows, self.y.shape[1])}
        return "\n".join([f"# {shapes}, {self.threads} threads", *self.lines, f"{self.returned}"])

    def compiled(self):
        """The results of all steps, the matrices after them, and the results' shapes and dtypes."""
        matrices, kinds = {name: matrix(each) for name, each in self.matrices.items()}, []

        def step(x, y, t):
            results = []

            def near(value, *_):
                results.append(value.copy())
                return value

            names = self.names(near, x, y, t, matrices)
            exec("\n".join(self.lines), names)
            results += [names[name] for name in sorted(self.returned)]
            kinds[:] = [(each.shape, each.dtype.kind) for each in results]
            return tuple(results)

        with on_threads(self.threads):
            results = in_turn(step, self.rows)(self.x, self.y, numbers=[self.t])
        return results, matrices, kinds

    def check(self):
        results, compiled_matrices, kinds = self.compiled()
        matrices = {name: values.copy() for name, values in self.matrices.items()}
        for step in range(STEPS):
            found = zip((np.split(each, STEPS)[step] for each in results), kinds, strict=True)
            self.check_step(step, found, matrices)
        for name, values in matrices.items():
            np.testing.assert_array_equal(np.array(compiled_matrices[name]), values, name)

    def check_step(self, step, found, matrices):
        def next_result(like):
            values, kind = next(found)
            assert kind == (like.shape, like.dtype.kind)
            return values.reshape(like.shape)

        def near(value, scale=lambda: 0):
            ours, expected = next_result(value), as_compiled(value)
            allowed = 1e-6 * (abs(np.float64(expected)) + scale()) + 2 * TINY
            close = (ours == expected) | (np.isnan(ours) & np.isnan(expected))
            close |= np.isfinite(expected) & (abs(np.float64(ours) - expected) <= allowed)
            close |= scale() > 1e38  # whether such a sum overflows depends on its order
            assert close.all(), f"{ours[~close][:5]} is not {np.asarray(expected)[~close][:5]}"
            return ours.astype(expected.dtype)[()]

        x, y = (np.split(each, STEPS)[step].copy() for each in (self.x, self.y))
        names = self.names(near, x, y, self.t[step], matrices)
        for line in self.lines:
            exec(line, names)
            names |= {name: as_compiled(names[name]) for name in self.arrays if name in names}
        for name in sorted(self.returned):
            np.testing.assert_array_equal(next_result(names[name]), names[name], name)


def outcome(seed):
    """Whether this program was "right", "refused" or "out of range". A wrong one raises."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        program = RandomProgram(seed)
        try:
            program.check()
        except OutOfRange:
            return "out of range"
        except Exception as error:
            if isinstance(error, DigitlabError) and "a reshape" in str(error):
                return "refused"  # where NumPy's own answer depends on the memory's order
            raise AssertionError(f"seed {seed}:\n{program}") from error
    return "right"


if __name__ == "__main__":
    outcomes = [outcome(seed) for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1)]
    print({name: outcomes.count(name) for name in set(outcomes)})
