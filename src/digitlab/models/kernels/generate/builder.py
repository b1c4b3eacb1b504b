"""Writing a function in LLVM's language, with loops, variables and plain integers for addresses.

Every other module of `generate/` writes its code through a `Builder`, which it calls `code`. A
builder's methods compute nothing. They append instructions, which run when the finished function is
called. A *word* is a 64-bit integer, and a *lane* is one element of a vector.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from digitlab.models.kernels.generate.words import WORD, Word, as_word
from digitlab.models.kernels.memory import FLOAT_SIZE, LANES
from digitlab.models.kernels.program_layout import ViewRecord, size_of

Value = Any  # a value of llvmlite, which has no type annotations. It may also be a Word or an int
INT, BYTE, BIT = (ir.IntType(bits) for bits in (32, 8, 1))
FLOAT, DOUBLE, VOID = ir.FloatType(), ir.DoubleType(), ir.VoidType()
FLOATS, DOUBLES, INTS, WORDS = (ir.VectorType(kind, LANES) for kind in (FLOAT, DOUBLE, INT, WORD))
# An entry of a sparse matrix is an int32 column number, and then a float32 value at this offset.
ENTRY_VALUE_OFFSET = 4
_NOT_VOLATILE = BIT(0)  # the last argument of LLVM's memcpy and memset


def zeros(vector_type: Value) -> Value:
    """A constant vector of this type, with 0 in every lane."""
    return vector_type(None)  # llvmlite's way to write LLVM's zeroinitializer


class Source(NamedTuple):
    """A module in LLVM's language, and the name of the function in it that is to be called."""

    text: str
    entry: str
    unroll: bool = True  # whether LLVM may unroll its loops, which makes compiling slower


class Builder(ir.IRBuilder):  # type: ignore[misc]
    """llvmlite's builder, which appends instructions to one function, plus helper methods."""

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
        """The value address + index * stride.

        If the index and the stride are both Python integers, Python multiplies them, so that LLVM
        has fewer instructions to optimise.
        """
        if isinstance(index, int) and isinstance(stride, int):
            return self.add(address, WORD(index * stride)) if index * stride else address
        return self.add(address, self.mul(as_word(index), as_word(stride)))

    def offset(self, address: Value, *steps: tuple[Value, Value]) -> Value:
        """The address plus index * stride, for each pair (index, stride) in `steps`."""
        for index, stride in steps:
            address = self.at(address, index, stride)
        return address

    def read(self, address: Value, kind: Value) -> Value:
        """Load a value of this type from an address, which need not be aligned."""
        return self.load(self.inttoptr(address, kind.as_pointer()), align=1)

    def write(self, address: Value, value: Value) -> None:
        """Store a value at an address, which need not be aligned."""
        self.store(value, self.inttoptr(address, value.type.as_pointer()), align=1)

    def read_word(self, address: Value, kind: Value = WORD) -> Word:
        """Load an integer of type `kind`, and widen it to 64 bits by putting zeros in front."""
        return Word(self, self.zext(self.read(address, kind), WORD))

    def read_record(self, address: Value, record: Any) -> Any:
        """Load a record from an address. `record` is one of the types in `program_layout.py`.

        Return a record of that type, in which each int field is a `Word` and each float field is a
        float32 value of LLVM's.
        """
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
        """Load `ViewRecord` number `index` from the list that begins at the address `records`.

        A view says where a matrix lies in memory. The address in the returned record is moved to
        where the rows of this group of images begin, in this thread's copy of the matrix.
        """
        view = self.read_record(self.at(records, index, size_of(ViewRecord)), ViewRecord)
        start = view.address + group * view.group_stride + thread * view.thread_stride
        return view._replace(address=start)

    def copy(self, out: Value, source: Value, floats: Value) -> None:
        """Copy this many floats from one address to another."""
        pointers = [self.inttoptr(address, BYTE.as_pointer()) for address in (out, source)]
        size = as_word(FLOAT_SIZE * floats)
        self.intrinsic("memcpy.p0.p0.i64", *pointers, size, _NOT_VOLATILE, result=VOID)

    def clear(self, out: Value, size: Value) -> None:
        """Set this many bytes to 0."""
        start = self.inttoptr(out, BYTE.as_pointer())
        self.intrinsic("memset.p0.i64", start, BYTE(0), size, _NOT_VOLATILE, result=VOID)

    def variable(self, value: Value) -> Value:
        """A local variable that starts with this value. Use it with `load` and `store`."""
        value = as_word(value)
        with self.goto_entry_block():
            variable = self.alloca(value.type)
        self.store(value, variable)
        return variable

    def load_word(self, variable: Value) -> Word:
        """The current value of an integer `variable`."""
        return Word(self, self.load(variable))

    def address_of(self, variable: Value) -> Value:
        """The address of a local variable, as a plain integer."""
        return self.ptrtoint(variable, WORD)

    # Arithmetic.

    def choose(self, condition: Value, yes: Word | int, no: Word | int) -> Word:
        """`yes if condition else no`, for words."""
        return Word(self, self.select(condition, as_word(yes), as_word(no)))

    def splat(self, scalar: Value, lanes: int = LANES) -> Value:
        """A vector with this number in every lane."""
        first = self.insert_element(zeros(ir.VectorType(scalar.type, lanes)), scalar, INT(0))
        return self.shuffled(first, first, [0] * lanes)

    def shuffled(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        """A vector whose lane i is lane `picks[i]` of the concatenation of a and b.

        If a and b have four lanes each, the picks [0, 4, 1] give [a[0], b[0], a[1]].
        """
        return self.shuffle_vector(a, b, ir.VectorType(INT, len(picks))(list(picks)))

    def intrinsic(self, name: str, *values: Value, result: Value = None) -> Value:
        """Call the function llvm.<name>, which is built into LLVM, on these values.

        `result` is the type that the function returns. By default it is the first value's type.
        """
        signature = ir.FunctionType(result or values[0].type, [value.type for value in values])
        declared = self.module.globals.get(f"llvm.{name}")
        return self.call(declared or ir.Function(self.module, signature, f"llvm.{name}"), values)

    def on_floats(self, name: str, *vectors: Value) -> Value:
        """Call one of LLVM's built-in functions on vectors of floats.

        The vectors' type is added to the name, so "sqrt" on 16 floats calls llvm.sqrt.v16f32.
        """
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
        """Repeat the code written in the `with` block, as `while condition():` does."""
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
        """Repeat the code written in the `with` block, as `for index in range(...)` does."""
        counter = self.variable(start)
        with self.repeat_while(lambda: self.load_word(counter) < stop):
            index = self.load_word(counter)
            yield index
            self.store(index + step, counter)

    def upto(self, count: Value) -> Any:
        """A loop from 0 to count - 1."""
        return self.loop(0, count)
