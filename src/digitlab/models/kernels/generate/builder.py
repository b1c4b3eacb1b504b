"""Writing a function in LLVM's language, with loops, variables and plain integers for addresses.

Every other module of `generate/` writes its code through a `Builder`, which it calls `code`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from digitlab.models.kernels.generate.words import WORD, Word, as_word
from digitlab.models.kernels.memory import FLOAT_SIZE, LANES
from digitlab.models.kernels.program_layout import ViewRecord, size_of

Value = Any  # a value of llvmlite, which has no annotations. A Word or an int can stand for one
INT, BYTE, BIT = (ir.IntType(bits) for bits in (32, 8, 1))
FLOAT, DOUBLE, VOID = ir.FloatType(), ir.DoubleType(), ir.VoidType()
FLOATS, DOUBLES, INTS, WORDS = (ir.VectorType(kind, LANES) for kind in (FLOAT, DOUBLE, INT, WORD))


class Source(NamedTuple):
    """A module in LLVM's language, and the name of the function in it that is to be called."""

    text: str
    entry: str
    unroll: bool = True  # whether unrolling its loops repays the time to compile them


class Builder(ir.IRBuilder):  # type: ignore[misc]
    """llvmlite's builder, which appends instructions to one function, with some larger steps."""

    @classmethod
    def of_function(cls, arguments: int) -> "Builder":
        """Begin a function that takes this many words, and returns nothing."""
        signature = ir.FunctionType(VOID, [WORD] * arguments)
        return cls(ir.Function(ir.Module(), signature, "kernel").append_basic_block())

    @property
    def arguments(self) -> list[Word]:
        return [Word(self, argument) for argument in self.function.args]

    def finished(self, unroll: bool = True) -> Source:
        """End the function, and return its text."""
        self.ret_void()
        return Source(str(self.module), self.function.name, unroll)

    # Addresses and memory.

    def at(self, address: Value, index: Value, stride: Value = 1) -> Value:
        """address + index * stride. Known numbers are multiplied here, which saves LLVM time."""
        if isinstance(index, int) and isinstance(stride, int):
            return self.add(address, WORD(index * stride)) if index * stride else address
        return self.add(address, self.mul(as_word(index), as_word(stride)))

    def offset(self, address: Value, *steps: tuple[Value, Value]) -> Value:
        """The address, moved by each (index, stride)."""
        for index, stride in steps:
            address = self.at(address, index, stride)
        return address

    def read(self, address: Value, kind: Value) -> Value:
        """Load a value of this type from an address, which need not be aligned."""
        return self.load(self.inttoptr(address, kind.as_pointer()), align=1)

    def write(self, address: Value, value: Value) -> None:
        self.store(value, self.inttoptr(address, value.type.as_pointer()), align=1)

    def read_word(self, address: Value, kind: Value = WORD) -> Word:
        """Load an integer as a word. If its type is narrower, it must not be negative."""
        return Word(self, self.zext(self.read(address, kind), WORD))

    def read_record(self, address: Value, record: Any) -> Any:
        """Load a record of `program_layout.py`, whose fields are then values of the code."""
        fields, offset = [], 0
        for kind in record.__annotations__.values():
            field = self.at(address, offset)
            if kind is int:
                fields.append(self.read_word(field))
            elif kind is float:
                fields.append(self.fptrunc(self.read(field, DOUBLE), FLOAT))
            else:
                fields.append(self.read_record(field, kind))
            offset += size_of(kind)
        return record(*fields)

    def read_view(self, records: Value, index: int, group: Word, thread: Word) -> Any:
        """Load one of a list of view records, and move its address to this group and thread."""
        view = self.read_record(self.at(records, index, size_of(ViewRecord)), ViewRecord)
        start = view.address + group * view.group_stride + thread * view.thread_stride
        return view._replace(address=start)

    def copy(self, out: Value, source: Value, floats: Value) -> None:
        """Copy this many floats from one address to another."""
        ends = (self.inttoptr(address, BYTE.as_pointer()) for address in (out, source))
        self.intrinsic("memcpy.p0.p0.i64", *ends, as_word(FLOAT_SIZE * floats), BIT(0), result=VOID)

    def clear(self, out: Value, size: Value) -> None:
        """Set this many bytes to 0."""
        start = self.inttoptr(out, BYTE.as_pointer())
        self.intrinsic("memset.p0.i64", start, BYTE(0), size, BIT(0), result=VOID)

    def variable(self, value: Value) -> Value:
        """A local variable that starts with this value. Use it with `load` and `store`."""
        value = as_word(value)
        with self.goto_entry_block():
            variable = self.alloca(value.type)
        self.store(value, variable)
        return variable

    def load_word(self, variable: Value) -> Word:
        return Word(self, self.load(variable))

    def address_of(self, variable: Value) -> Value:
        return self.ptrtoint(variable, WORD)

    # Arithmetic.

    def choose(self, condition: Value, yes: Word | int, no: Word | int) -> Word:
        """`yes if condition else no`, for words."""
        return Word(self, self.select(condition, as_word(yes), as_word(no)))

    def splat(self, scalar: Value, lanes: int = LANES) -> Value:
        """A vector with this number in every lane."""
        first = self.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, INT(0))
        return self.shuffled(first, first, [0] * lanes)

    def shuffled(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        """A vector of the picked lanes of a and b, which are numbered as if b came after a."""
        return self.shuffle_vector(a, b, ir.VectorType(INT, len(picks))(list(picks)))

    def intrinsic(self, name: str, *values: Value, result: Value = None) -> Value:
        """Call llvm.<name>. By default the result is of the first value's type."""
        signature = ir.FunctionType(result or values[0].type, [value.type for value in values])
        known = self.module.globals.get(f"llvm.{name}")
        return self.call(known or ir.Function(self.module, signature, f"llvm.{name}"), values)

    def on_floats(self, name: str, *vectors: Value) -> Value:
        """Call one of LLVM's intrinsics for vectors of floats, such as sqrt."""
        kind = vectors[0].type
        return self.intrinsic(f"{name}.v{kind.count}{kind.element.intrinsic_name}", *vectors)

    def multiply_add(self, a: Value, b: Value, c: Value) -> Value:
        """a * b + c, rounded only once."""
        return self.on_floats("fmuladd", a, b, c)

    # Control flow. llvmlite itself has `if_then` and `if_else`.

    def call_address(self, function: Value, arguments: Sequence[Value]) -> None:
        """Call the generated function that lies at this address."""
        signature = ir.FunctionType(VOID, [WORD] * len(arguments))
        self.call(self.inttoptr(function, signature.as_pointer()), list(map(as_word, arguments)))

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        """Repeat the code that is written within, as `while condition():` does."""
        test, body, end = (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        self.cbranch(condition(), body, end)
        self.position_at_end(body)
        yield
        self.branch(test)
        self.position_at_end(end)

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int = 1) -> Iterator[Word]:
        """Repeat the code that is written within, as `for index in range(...)` does."""
        counter = self.variable(start)
        with self.repeat_while(lambda: self.load_word(counter) < stop):
            index = self.load_word(counter)
            yield index
            self.store(index + step, counter)

    def upto(self, count: Value) -> Any:
        """A loop from 0 to count - 1."""
        return self.loop(0, count)
