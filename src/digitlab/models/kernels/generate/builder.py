"""Writing a function in LLVM's language, with loops, variables and plain integers for addresses."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from digitlab.models.kernels.memory import FLOAT_SIZE, LANES
from digitlab.models.kernels.program_layout import WORD_SIZE, ViewRecord, size_of

Value = Any  # of llvmlite, which has no annotations. Where a word is wanted, an int will do
WORD, INT, BYTE, BIT = (ir.IntType(bits) for bits in (64, 32, 8, 1))
FLOAT, DOUBLE, VOID = ir.FloatType(), ir.DoubleType(), ir.VoidType()
FLOATS, DOUBLES, INTS, WORDS = (ir.VectorType(kind, LANES) for kind in (FLOAT, DOUBLE, INT, WORD))


class Source(NamedTuple):
    """A module in LLVM's language, and the name of the function in it that is to be called."""

    text: str
    entry: str
    unroll: bool = True  # whether unrolling its loops repays the time to compile them


class Builder(ir.IRBuilder):  # type: ignore[misc]
    @classmethod
    def of_function(cls, arguments: int) -> "Builder":
        """Begin a function that takes so many words, and returns nothing."""
        signature = ir.FunctionType(VOID, [WORD] * arguments)
        return cls(ir.Function(ir.Module(), signature, "kernel").append_basic_block())

    def finished(self, unroll: bool = True) -> Source:
        self.ret_void()
        return Source(str(self.module), self.function.name, unroll)

    def at(self, address: Value, index: Value, stride: Value = 1) -> Value:
        """address + index * stride. What is known is worked out here, which saves LLVM time."""
        if isinstance(index, int) and isinstance(stride, int):
            return self.add(address, WORD(index * stride)) if index * stride else address
        return self.add(address, self.mul(_word(index), _word(stride)))

    def offset(self, address: Value, *steps: tuple[Value, Value]) -> Value:
        """The address, moved by each (index, stride)."""
        for index, stride in steps:
            address = self.at(address, index, stride)
        return address

    def read(self, address: Value, kind: Value) -> Value:
        return self.load(self.inttoptr(address, kind.as_pointer()), align=1)

    def write(self, address: Value, value: Value) -> None:
        self.store(value, self.inttoptr(address, value.type.as_pointer()), align=1)

    def read_view(self, records: Value, index: int, group: Value, thread: Value) -> ViewRecord:
        """One of a list of view records, with its address moved on to this group and thread."""
        offsets = range(index * size_of(ViewRecord), (index + 1) * size_of(ViewRecord), WORD_SIZE)
        view = ViewRecord(*(self.read(self.at(records, offset), WORD) for offset in offsets))
        steps = (group, view.group_stride), (thread, view.thread_stride)
        return view._replace(address=self.offset(view.address, *steps))

    def copy(self, out: Value, source: Value, floats: int) -> None:
        ends = (self.inttoptr(address, BYTE.as_pointer()) for address in (out, source))
        self.intrinsic("memcpy.p0.p0.i64", *ends, WORD(FLOAT_SIZE * floats), BIT(0), result=VOID)

    def clear(self, out: Value, size: Value) -> None:
        start = self.inttoptr(out, BYTE.as_pointer())
        self.intrinsic("memset.p0.i64", start, BYTE(0), size, BIT(0), result=VOID)

    def variable(self, value: Value) -> Value:
        """A place that starts with this value, for `load` and `store`."""
        with self.goto_entry_block():
            place = self.alloca(value.type)
        self.store(value, place)
        return place

    def address_of(self, variable: Value) -> Value:
        return self.ptrtoint(variable, WORD)

    def splat(self, scalar: Value, lanes: int = LANES) -> Value:
        """A vector with this number in every lane."""
        first = self.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, INT(0))
        return self.shuffled(first, first, [0] * lanes)

    def shuffled(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        """These lanes of a and b, which are numbered as if b came after a."""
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

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        """What is written within is repeated, as by `for index in range(start, stop, step)`."""
        counter = self.variable(_word(start))
        test, body, end = (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        index = self.load(counter)
        self.cbranch(self.icmp_signed("<", index, _word(stop)), body, end)
        self.position_at_end(body)
        yield index
        self.store(self.at(index, step), counter)
        self.branch(test)
        self.position_at_end(end)

    def upto(self, count: Value) -> Any:
        return self.loop(0, count)


def _word(value: Value) -> Value:
    return WORD(value) if isinstance(value, int) else value
