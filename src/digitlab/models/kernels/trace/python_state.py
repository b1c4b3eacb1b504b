"""A snapshot of the Python variables that a formula can reach, to see whether a call changes any.

A *formula* is a function that is being compiled. Its Python code does not run in the compiled
steps. So if it changed a counter, a list or a random generator, that change would not be repeated
in each step. The compiler finds this mistake by comparing snapshots from before and after a call.

A snapshot is made by a search that starts at the formula. From a function, the search goes to its
closure, its default arguments and the globals that it mentions. From a container, it goes to the
items. From an object, a class or a module, it goes only to the attributes whose names are mentioned
in a function that it has found. *The user's* code is all code outside libraries and the compiler.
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
_MOST_ITEMS = 1000  # the most items that are looked at in one container
_MOST_CELLS = 2**15  # the most cells that are looked at in one array
# The search follows special methods such as __call__, because Python calls them although no code
# mentions them. It skips the special methods below, which would only make the search longer.
_NO_PART_OF_A_FORMULA = {"__repr__", "__eq__", "__hash__", "__delattr__", "__init_subclass__"}
_NO_PART_OF_A_FORMULA |= {"__getstate__", "__setstate__", "__getnewargs__", "__sklearn_tags__"}
# The attributes in which methods, decorators and properties keep what they wrap.
_WRAPPED = "__func__", "__self__", "__wrapped__", "fget"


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
        """Take the snapshot, by a breadth-first search from the formula."""
        self._states: dict[Variable, list[object]] = defaultdict(list)
        # The visited objects, by id. Holding them keeps Python from reusing their ids.
        self._seen: dict[int, object] = {}
        self._functions: list[FunctionType] = []  # the user's functions that were found
        self._names: set[str] = set()  # the globals and attributes that those functions mention
        # The attributes that no function has mentioned yet: for each name, its owners and values.
        self._unmentioned: dict[str, list[tuple[Variable, object]]] = defaultdict(list)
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

        If the variable is an attribute, such as `self.count`, this looks for a function whose
        bytecode assigns to `.count`. Otherwise it blames the function through which the search
        reached the variable.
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
            is_nan = value != value  # NaN is unequal to itself, and would look like a change
            self._states[variable].append("NaN" if is_nan else value)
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
        """Queue a function's closure and defaults, and its globals if it is the user's code.

        The user's function may also be the first to mention an attribute that was set aside
        earlier. Such attributes are queued now.
        """
        code, variables = function.__code__, _captured(function)
        if is_users_file(code.co_filename):
            self._functions.append(function)
            names = _names_in(code)
            variables |= {n: function.__globals__[n] for n in names if n in function.__globals__}
            variables |= {n: sys.modules.get(n) for n in _modules_in(code)}
            self._names.update(names)
            for name in names:
                for owner, attribute in self._unmentioned.pop(name, ()):
                    self._queue.append((owner.part(f".{name}"), attribute))
        elif hasattr(function, "__wrapped__"):  # a library's decorator may change its own state
            return
        self._queue.extend((Variable(n, function.__qualname__), v) for n, v in variables.items())

    def _visit_attributes(self, owner: Variable, attributes: Mapping[str, object]) -> None:
        """Queue an object's special methods, and its attributes that some function mentions.

        Its other attributes are set aside, in case a function that is found later mentions them.
        """
        for name, attribute in attributes.items():
            is_special = name.startswith("__") and callable(attribute)
            if name in self._names or (is_special and name not in _NO_PART_OF_A_FORMULA):
                self._queue.append((owner.part(f".{name}"), attribute))
            else:
                self._unmentioned[name].append((owner, attribute))


def _state_of(value: Any) -> object:
    """A summary of the value that differs after the value has been changed in place.

    It is a checksum for an array, the length of a container, the position of an iterator, or the
    state of a random generator. A container's items and an object's attributes are not included,
    because the search visits them separately.
    """
    if isinstance(value, TracedArray):
        return id(value)
    if isinstance(value, np.ndarray):
        sample = value.flat[:: 1 + value.size // _MOST_CELLS]
        return value.shape, zlib.crc32(sample.tobytes())
    if isinstance(value, list | dict | set | deque):
        return len(value)
    if isinstance(value, itertools.count):
        return repr(value)
    if inspect.isgenerator(value):
        return value.gi_frame and value.gi_frame.f_lasti  # where it is paused, or None if it ended
    if isinstance(value, Iterator):
        return operator.length_hint(value)
    return _random_state(value)


def _random_state(value: Any) -> object:
    """The state of a random generator, or None if the value is not one.

    The modules `random` and `np.random` count as generators, because each has a global one.
    """
    if value is random or type(value) is random.Random:
        return value.getstate()
    if numpy_random := sys.modules.get("numpy.random"):  # NumPy imports it only when it is used
        if value is numpy_random or isinstance(value, np.random.RandomState):
            return _comparable(value.get_state(legacy=False))
        if isinstance(value, np.random.Generator):
            return _comparable(value.bit_generator.state)
    return None


def _comparable(state: Any) -> object:
    """A random generator's state in a form that `==` can compare."""
    if isinstance(state, dict):
        return [_comparable(each) for each in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _items(value: Any) -> Iterable[tuple[str, object]]:
    """The values inside a container, an iterator or a wrapper, as pairs of (suffix, value).

    The suffix extends the variable's name in messages. For example, {"a": 1} gives [("['a']", 1)].
    The suffix is empty for what a partial, an iterator, a method or a property holds.
    """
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
    """The attributes of an object, a class or a module, by name.

    A library's modules and classes give no attributes, so the search stays out of libraries. For
    the user's objects and classes, the result also includes the object's class or the class's
    bases, so that the search reaches their methods.
    """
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
    """Whether the module of this name is the user's code.

    A module without a file, such as a notebook's __main__, is the user's unless it belongs to the
    standard library.
    """
    file = getattr(sys.modules.get(name), "__file__", None)
    return is_users_file(file) if file else name.partition(".")[0] not in sys.stdlib_module_names


def _captured(function: FunctionType) -> dict[str, object]:
    """The variables of a function's closure, and its default arguments, by name."""
    code, variables = function.__code__, dict(function.__kwdefaults__ or {})
    # The defaults belong to the last positional parameters, so pair them up from the end.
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
    """The names of the modules that the code imports inside its own body.

    "numpy.random" is included if the code uses NumPy's global generator, as np.random.rand() does.
    """
    modules = []
    for each in _with_inner_code(code):
        # Disassembling is slow, so first make a quick check. Every second byte is an opcode.
        has_import = dis.opmap["IMPORT_NAME"] in each.co_code[::2]
        if has_import or "random" in each.co_names:
            steps = list(dis.get_instructions(each))
            modules += [step.argval for step in steps if step.opname == "IMPORT_NAME"]
            # Look for three names in a row, such as "np", "random", "rand".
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
    """A quick, hashable summary of the settings that may decide which branches a formula takes.

    The tracer uses it to recognize a formula that it has already checked. Strings, types and code
    are kept as they are. A number is reduced to whether it is 0, so two learning rates give the
    same summary, but a penalty of 0 and a penalty of 0.1 do not. A function or another object is
    summarized by its code or type and by the values that it holds, down to `depth` levels.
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
        parts = [each for each in attributes if isinstance(each, _SETTINGS)]
        depth = 1  # summarize these attributes, but not what they hold in turn
    return kind, *[settings_of(each, depth - 1) for each in parts]
