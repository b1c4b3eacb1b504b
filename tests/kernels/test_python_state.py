"""Compiled steps run no Python, so a formula that changes Python's state is refused."""

import textwrap

import numpy as np
import pytest

from digitlab import MLP, DigitlabError
from digitlab.models.kernels.vocabulary import in_turn, matrix, row_by_row
from digitlab.models.neural.optimizers import OPTIMIZERS

X = np.ones((6, 4), np.float32)
IMPORTS = "import collections, functools, itertools, random, types\nimport numpy as np\n"
COUNTER = "class C:\n    n = 0\n    def tick(self):\n        self.n += 1\n"
NONLOCAL = """
def counter(n=0):
    def tick():
        nonlocal n
        n += 1
    return tick
tick = counter()
"""


def step_with(setup, body):
    """Its graph is always the same, so only Python's state tells the cases apart."""
    namespace = {"__name__": "students"}
    source = f"{IMPORTS}{setup}\ndef step(x):\n{textwrap.indent(body, '    ')}\n    return x * 2"
    exec(compile(source, "students.py", "exec"), namespace)
    return in_turn(namespace["step"], 3)


@pytest.mark.parametrize(
    ("setup", "body", "named"),
    [
        ("S = {'n': 0}", "S['n'] += 1", "step changes `S['n']`"),
        ("n = 0", "global n\nn += 1", "step changes `n`"),
        (NONLOCAL, "tick()", "tick changes `n`"),
        ("def tick(n=[0]):\n    n[0] += 1", "tick()", "tick changes `n[0]`"),
        (COUNTER, "C.n += 1", "changes `C.n`"),
        (COUNTER + "c = C()", "c.tick()", "C.tick changes `c.n`"),
        (COUNTER + "class D(C): pass\ntick = D().tick", "tick()", "C.tick changes"),
        ("class C:\n    __slots__ = ('n',)\nc = C()\nc.n = 0", "c.n += 1", "`c.n`"),
        ("s = types.SimpleNamespace(n=0)", "s.n += 1", "`s.n`"),
        ("def f():\n    f.n += 1\nf.n = 0", "f()", "`f.n`"),
        ("a = np.zeros(3)", "a[1] += 1", "`a`"),
        ("rates = iter([1] * 9)", "next(rates)", "`rates`"),
        ("rates = (n // 9 for n in itertools.count())", "next(rates)", "`rates`"),
        ("rates = itertools.cycle([1, 1, 1, 2])", "next(rates)", "`rates"),
        ("", "np.random.rand()", "`numpy.random`"),
        ("", "random.random()", "`random`"),
        ("from random import random as draw", "draw()", "`draw`"),
        ("from numpy.random import rand", "rand()", "`rand`"),
        ("", "import random as r\nr.random()", "`random`"),
        ("g = np.random.default_rng(0)", "g.random()", "`g`"),
        ("losses = []", "losses.append(x.mean())", "`losses`"),
        ("last = {}", "last['loss'] = x.mean()", "`last['loss']`"),
        ("last = collections.deque(maxlen=1)", "last.append(x.mean())", "`last[0]`"),
    ],
)
def test_a_change_is_refused_by_name(setup, body, named):
    with pytest.raises(DigitlabError, match="step's number t") as caught:
        step_with(setup, body)(X)
    assert named in str(caught.value)


@pytest.mark.parametrize(
    ("setup", "body"),
    [
        ("@functools.cache\ndef f(n):\n    return np.eye(n)", "f(3)"),
        ("known = {}", "known.setdefault(3, np.eye(3))"),
        ("", "import colorsys"),
        (COUNTER, "C().tick()"),
        ("", "np.random.default_rng(0).random(3)"),
        ("S = {}", "S['same'] = [float('nan'), np.ones(2)]"),
    ],
)
def test_what_leaves_no_trace_is_accepted(setup, body):
    assert (step_with(setup, body)(X) == 2).all()


@pytest.mark.parametrize("computes", [True, False])
def test_an_optimizer_that_counts_is_refused_after_one_with_its_graph(monkeypatch, computes):
    steps = [0]

    def decaying(g, m, v, t):
        steps[0] += 1
        return g * 0.5 ** (steps[0] // 20) if computes else g

    MLP(optimizer="sgd", epochs=1).fit(np.eye(16), np.arange(16) % 2)
    monkeypatch.setitem(OPTIMIZERS, "sgd", decaying)
    with pytest.raises(DigitlabError, match=r"(?s)def decaying.*decaying changes `steps\[0\]`"):
        MLP(optimizer="sgd", epochs=1).fit(np.eye(16), np.arange(16) % 2)


def test_a_coin_that_only_a_setting_brings_into_play():
    def skipping(chance, coin):
        return in_turn(lambda x: 0 * x if chance and coin.random() < chance else x + 1, 3)

    skipping(0.0, np.random.default_rng(0))(X)
    with pytest.raises(DigitlabError, match="`coin`"):
        skipping(1e-9, np.random.default_rng(0))(X)


@pytest.mark.parametrize("rows", [1, 6])
@pytest.mark.parametrize(
    "formula", [lambda x: x / len(x), lambda x: x * np.arange(len(x))[:, None]]
)
def test_a_prediction_that_depends_on_the_batchs_size(formula, rows):
    with pytest.raises(DigitlabError, match="size of its batch"):
        row_by_row(formula, 4)(X[:rows])


def test_traced_arrays_pass_for_numpys_own():
    def step(x, t):
        return x * (isinstance(x, np.ndarray) + 2 * np.isscalar(t) + 4 * np.isscalar(x))

    assert (in_turn(step, 6)(X, numbers=[[1]]) == 3).all()


def test_programs_of_one_structure_keep_their_own_matrices():
    def adding(a, b):
        return in_turn(lambda x: np.add(a, b + x.sum(axis=0), out=a), 6)

    first, second = matrix(np.zeros(4)), matrix(np.ones(4))
    assert (adding(first, second)(X) == 7).all()
    assert (adding(second, first)(X) == 14).all()
    assert (adding(first, first)(X) == 20).all()
