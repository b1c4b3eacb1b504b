"""A snapshot of the Python variables that a formula can reach, to see whether a call changes any.

Compiled steps run no Python, so a counter, a list or a random generator that the formula changes
would stand still. The search starts at the formula. From a function it goes to the globals that it
names, its closure and its defaults. From a container it goes to the items, and from an object, a
class or a module to those attributes that any function found so far names.
"""

import dis
import gc
import inspect
import itertools
import operator
import random
import sys
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from digitlab.models.kernels.trace.arrays import TracedArray
from digitlab.models.kernels.trace.messages import is_users_file

_PLAIN = int, float, complex, str, bytes, np.generic, type(None)
_SETTINGS = str, int, float, FunctionType
_MOST_ITEMS = 1000  # that are looked at in one container
_MOST_CELLS = 2**15  # and in one array
# Python calls special methods without their being named. These would only lengthen the search.
_NO_PART_OF_A_FORMULA = {"__repr__", "__eq__", "__hash__", "__delattr__", "__init_subclass__"}
_NO_PART_OF_A_FORMULA |= {"__getstate__", "__setstate__", "__getnewargs__", "__sklearn_tags__"}
_WRAPPED = "__func__", "__self__", "__wrapped__", "fget"  # by methods, decorators and properties


class Variable(NamedTuple):
    """A Python variable, and the function through which it was reached. Both are for messages."""

    name: str  # as the function would write it, such as counts['steps']
    function: str

    def part(self, suffix: str) -> "Variable":
        """The variable for an item or an attribute of this one, such as `.count` or `[0]`."""
        return Variable(self.name + suffix, self.function)


class PythonState:
    """The values, at one moment, of all the Python variables that a formula can reach."""

    def __init__(self, formula: object) -> None:
        self._states: dict[Variable, list[object]] = defaultdict(list)
        self._seen: dict[int, object] = {}  # by id. It keeps them alive, so no id is used twice
        self._functions: list[FunctionType] = []
        self._names: set[str] = set()  # all that those functions mention
        self._unnamed: dict[str, list[tuple[Variable, object]]] = defaultdict(list)  # by attribute
        name = getattr(formula, "__qualname__", "the formula")
        self._queue = deque([(Variable("self", name), formula)])
        while self._queue:
            self._visit(*self._queue.popleft())

    def changed_since(self, earlier: "PythonState") -> Variable | None:
        """The first variable whose value differs from that in an earlier state, or None."""
        for variable in earlier._states | self._states:
            if self._states.get(variable) != earlier._states.get(variable):
                return variable._replace(function=self._assigner(variable))
        return None

    def function_named(self, name: str) -> FunctionType | None:
        return next((each for each in self._functions if each.__qualname__ == name), None)

    def _assigner(self, variable: Variable) -> str:
        """The name of the function to blame for changing a variable.

        For an attribute, that is one that assigns to it, and not the one that led to its object.
        """
        _, dot, attribute = variable.name.rpartition(".")
        for function in self._functions if dot else []:
            for each in dis.get_instructions(function):
                if each.opname == "STORE_ATTR" and each.argval == attribute:
                    return function.__qualname__
        return variable.function

    def _visit(self, variable: Variable, value: Any) -> None:
        """Note a value's state, and queue all that can be reached from it."""
        if isinstance(value, _PLAIN):
            self._states[variable].append(value if value == value else "NaN")
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            if isinstance(value, FunctionType):
                self._states[variable].append(value.__code__)
                self._visit_function(value)
                self._visit_attributes(variable, vars(value))
                return
            if isinstance(value, type):
                variable = Variable(value.__name__, variable.function)
            self._states[variable].append(_state_of(value))
            if not isinstance(value, TracedArray | np.ndarray):
                self._queue.extend((variable.part(key), item) for key, item in _items(value))
                self._visit_attributes(variable, _attributes(value))

    def _visit_function(self, function: FunctionType) -> None:
        """Queue a function's closure and defaults, and its globals if it is the user's code."""
        code, variables = function.__code__, _captured(function)
        if is_users_file(code.co_filename):
            self._functions.append(function)
            names = _names_in(code)
            variables |= {n: function.__globals__[n] for n in names if n in function.__globals__}
            variables |= {n: sys.modules.get(n) for n in _modules_in(code)}
            self._names.update(names)
            for name in names:
                for owner, attribute in self._unnamed.pop(name, ()):
                    self._queue.append((owner.part(f".{name}"), attribute))
        elif hasattr(function, "__wrapped__"):  # a library's decorator, whose state is its own
            return
        self._queue.extend((Variable(n, function.__qualname__), v) for n, v in variables.items())

    def _visit_attributes(self, owner: Variable, attributes: Mapping[str, object]) -> None:
        """Queue the attributes that some function names. The others wait until one does."""
        for name, attribute in attributes.items():
            is_special = name.startswith("__") and callable(attribute)
            if name in self._names or (is_special and name not in _NO_PART_OF_A_FORMULA):
                self._queue.append((owner.part(f".{name}"), attribute))
            else:
                self._unnamed[name].append((owner, attribute))


def _state_of(value: Any) -> object:
    """What can change in the value itself, apart from its items and attributes."""
    if isinstance(value, TracedArray):
        return id(value)
    if isinstance(value, np.ndarray):
        return value.shape, zlib.crc32(value.flat[:: 1 + value.size // _MOST_CELLS].tobytes())
    if isinstance(value, list | dict | set | deque):
        return len(value)
    if isinstance(value, itertools.count):
        return repr(value)
    if inspect.isgenerator(value):
        return value.gi_frame and value.gi_frame.f_lasti
    if isinstance(value, Iterator):
        return operator.length_hint(value)
    return _generator_state(value)


def _generator_state(value: Any) -> object:
    """The state of a random generator, or of the one behind the module `random` or `np.random`."""
    if value is random or type(value) is random.Random:
        return value.getstate()
    if numpy_random := sys.modules.get("numpy.random"):  # NumPy imports it only when it is used
        if value is numpy_random or isinstance(value, np.random.RandomState):
            return _as_bytes(value.get_state(legacy=False))
        if isinstance(value, np.random.Generator):
            return _as_bytes(value.bit_generator.state)
    return None


def _as_bytes(state: Any) -> object:
    """A random generator's state in a form that `==` can compare."""
    if isinstance(state, dict):
        return [_as_bytes(each) for each in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _items(value: Any) -> Iterable[tuple[str, object]]:
    """What a container holds or a wrapper wraps, each with what it adds to the variable's name."""
    if isinstance(value, dict):
        return [(f"[{k!r}]", item) for k, item in itertools.islice(value.items(), _MOST_ITEMS)]
    if isinstance(value, list | tuple | set | deque):
        return [(f"[{n}]", item) for n, item in enumerate(itertools.islice(value, _MOST_ITEMS))]
    if isinstance(value, partial):
        return [("", each) for each in (value.func, *value.args, *value.keywords.values())]
    if isinstance(value, Iterator):  # a generator's variables, or the iterator that it draws on
        return [("", each) for each in gc.get_referents(value)]
    if inspect.isroutine(value) or isinstance(value, property):
        return [("", getattr(value, name)) for name in _WRAPPED if hasattr(value, name)]
    return []


def _attributes(value: Any) -> Mapping[str, object]:
    """The attributes of an object and its class, but none of a library's modules and classes."""
    if isinstance(value, ModuleType):
        return vars(value) if _is_users_module(value.__name__) else {}
    if isinstance(value, type):
        if not _is_users_module(value.__module__):
            return {}
        return {**vars(value), **{f"__base{n}__": base for n, base in enumerate(value.__bases__)}}
    variables = dict(getattr(value, "__dict__", {}))
    if _is_users_module(type(value).__module__):
        slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
        variables |= {name: getattr(value, name, None) for name in slots}
        variables["__class__"] = type(value)
    return variables


@cache
def _is_users_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return is_users_file(file) if file else name.partition(".")[0] not in sys.stdlib_module_names


def _captured(function: FunctionType) -> dict[str, object]:
    """The variables of a function's closure, and its default arguments, by name."""
    code, variables = function.__code__, dict(function.__kwdefaults__ or {})
    last_first = reversed(code.co_varnames[: code.co_argcount])
    variables |= zip(last_first, reversed(function.__defaults__ or ()), strict=False)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    return variables


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


@cache
def _names_in(code: CodeType) -> list[str]:
    """The globals and the attributes that the code mentions."""
    return [name for each in _with_inner_code(code) for name in each.co_names]


@cache
def _modules_in(code: CodeType) -> list[str]:
    """The modules that the code imports for itself, and numpy.random if it draws from that."""
    modules = []
    for each in _with_inner_code(code):
        # Disassembling is slow, and seldom needed.
        if "random" in each.co_names or dis.opmap["IMPORT_NAME"] in each.co_code[::2]:
            steps = list(dis.get_instructions(each))
            modules += [step.argval for step in steps if step.opname == "IMPORT_NAME"]
            words = [step.argval for step in steps if isinstance(step.argval, str)]
            for module, attribute, function in zip(words, words[1:], words[2:], strict=False):
                is_numpys = module in ("np", "numpy") and attribute == "random"
                if is_numpys and hasattr(np.random.RandomState, function):
                    modules.append("numpy.random")
    return modules


def _functions_in_tables(function: FunctionType) -> Iterator[CodeType]:
    """The code of the functions in the global dicts that a function names, such as OPTIMIZERS."""
    for table in map(function.__globals__.get, function.__code__.co_names):
        if isinstance(table, dict):
            yield from (each.__code__ for each in table.values() if type(each) is FunctionType)


def settings_of(value: Any, depth: int = 3) -> object:
    """A quick summary of what may decide which code a formula runs.

    It has the types, functions and words that the formula holds, and which of its numbers are 0.
    """
    if isinstance(value, str | type | CodeType):
        return value
    if isinstance(value, int | float):
        return bool(value)
    kind, parts = getattr(value, "__code__", type(value)), []
    if depth and isinstance(value, FunctionType):
        parts = [*_captured(value).values(), *_functions_in_tables(value)]
    elif depth and (isinstance(value, partial) or inspect.ismethod(value)):
        parts = [item for _, item in _items(value)]
    elif depth and not isinstance(value, TracedArray):
        attributes = getattr(value, "__dict__", {}).values()
        parts, depth = [each for each in attributes if isinstance(each, _SETTINGS)], 1
    return kind, *[settings_of(each, depth - 1) for each in parts]
