"""The machine code of the runner: the loop that takes each batch through a program's kernels.

Every thread goes through the same table. It calls each kernel's code, which computes this thread's
part of the output, and then waits for the other threads. No Python runs in between.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from digitlab.models.kernels.generate import native
from digitlab.models.kernels.generate.builder import INT, VOID, Builder, Source, Value
from digitlab.models.kernels.generate.calls import KernelArguments, begin_kernel
from digitlab.models.kernels.generate.words import WORD, Word
from digitlab.models.kernels.program_layout import (
    ARRIVED,
    BARRIERS_PASSED,
    STOP,
    ChainRecord,
    Header,
    size_of,
)

RUNNER_ARGUMENTS = 9
_SPINS_BEFORE_YIELDING = 4000
_YIELD_CORE = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
_FLUSH_ON_ARM, _FLUSH_ON_X86 = 1 << 24, 0x8040  # bits of the CPU's floating-point mode


def build_runner() -> Source:
    """The function that each thread calls, to take the steps in range(first, stop)."""
    code = Builder.of_function(RUNNER_ARGUMENTS)
    table, table_end, all_scratch, scratch_size, *of_this_run = code.arguments
    first, stop, thread, threads, signals = of_this_run
    scratch = all_scratch + thread * scratch_size
    with (
        _flushing_denormals(code),
        code.loop(first, stop) as step,
        _each_kernel(code, table, table_end, signals) as (function, record),
    ):
        no_chain = Word(code, WORD(0)), Word(code, WORD(1))
        arguments = record, thread, threads, thread, scratch, signals, step, *no_chain
        code.call_address(function, KernelArguments(*arguments))
        with code.if_then(threads > 1):
            _wait_for_all_threads(code, threads, signals)
    return code.finished(unroll=False)


def build_chain() -> Source:
    """A chain's kernel, in which a thread takes each of its groups through all the members."""
    code, given, chain = begin_kernel(ChainRecord)
    groups = (chain.images + chain.group - 1) // chain.group
    members = given.record + size_of(ChainRecord)
    with (
        code.loop(*given.my_range(groups)) as group,
        _each_kernel(code, members, members + chain.size, given.signals) as (function, record),
    ):
        images = (chain.images - group * chain.group).at_most(chain.group)
        whole_kernel = given._replace(part=Word(code, WORD(0)), parts=Word(code, WORD(1)))
        code.call_address(
            function, whole_kernel._replace(record=record, group=group, images=images)
        )
    return code.finished(unroll=False)


def may_go_on(code: Builder, signals: Word) -> Word:
    """Whether the stop signal is still down. Ctrl-C raises it."""
    return _read_shared(code, signals + STOP) == 0


@contextmanager
def _each_kernel(
    code: Builder, start: Word, end: Word, signals: Word
) -> Iterator[tuple[Word, Word]]:
    """Loop over a table's kernels, and yield the addresses of each one's code and record."""
    position = code.variable(start)
    with code.repeat_while(lambda: (code.load_word(position) < end) & may_go_on(code, signals)):
        entry = code.load_word(position)
        header = code.read_record(entry, Header)
        yield header.code, entry + size_of(Header)
        code.store(entry + header.size, position)


def _wait_for_all_threads(code: Builder, threads: Word, signals: Word) -> None:
    """A barrier. It spins, because a kernel takes less time than waking a thread does."""
    passed, spins = _read_shared(code, signals + BARRIERS_PASSED), code.variable(0)
    arrived = _increment_shared(code, signals + ARRIVED) + 1
    with code.if_then(arrived % threads == 0):
        _increment_shared(code, signals + BARRIERS_PASSED)

    def must_wait() -> Word:
        return (_read_shared(code, signals + BARRIERS_PASSED) == passed) & may_go_on(code, signals)

    with code.repeat_while(must_wait):
        code.store(code.load_word(spins) + 1, spins)
        with code.if_then(code.load_word(spins) > _SPINS_BEFORE_YIELDING):
            code.call(ir.Function(code.module, ir.FunctionType(INT, []), _YIELD_CORE), [])


def _read_shared(code: Builder, address: Word) -> Word:
    """Read a word that other threads change."""
    return Word(code, code.load_atomic(code.inttoptr(address, WORD.as_pointer()), "acquire", 8))


def _increment_shared(code: Builder, address: Word) -> Word:
    """Add 1 to a word that other threads add to as well. Return what it was."""
    pointer = code.inttoptr(address, WORD.as_pointer())
    return Word(code, code.atomic_rmw("add", pointer, WORD(1), "seq_cst"))


@contextmanager
def _flushing_denormals(code: Builder) -> Iterator[None]:
    """Within, numbers below 1e-38 count as 0. Computing with them would be very slow."""
    callers_mode = _float_mode(code)
    flush = _FLUSH_ON_ARM if native.is_arm() else _FLUSH_ON_X86
    _set_float_mode(code, code.or_(callers_mode, callers_mode.type(flush)))
    yield
    _set_float_mode(code, callers_mode)


def _float_mode(code: Builder) -> Value:
    if native.is_arm():
        return code.intrinsic("aarch64.get.fpcr", result=WORD)
    mode = code.variable(INT(0))
    code.intrinsic("x86.sse.stmxcsr", mode, result=VOID)
    return code.load(mode)


def _set_float_mode(code: Builder, mode: Value) -> None:
    if native.is_arm():
        code.intrinsic("aarch64.set.fpcr", mode, result=VOID)
    else:
        code.intrinsic("x86.sse.ldmxcsr", code.variable(mode), result=VOID)
