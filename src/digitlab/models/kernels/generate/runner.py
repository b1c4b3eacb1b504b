"""The machine code of the runner: the loop that takes each batch through a program's kernels.

A program is a *table* with a header and a record for each kernel (see `program_layout.py`). Every
thread goes through the same table. It calls each kernel's code, which computes this thread's part
of the output, and then waits for the other threads. No Python runs in between.

A *step* is the work for one batch. `signals` is the address of the counters that the threads share.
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
    WORD_SIZE,
    ChainRecord,
    Header,
    size_of,
)

RUNNER_ARGUMENTS = 9
_SPINS_BEFORE_YIELDING = 4000
_YIELD_CORE = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
# The bits of the CPU's floating-point mode that make it treat denormal numbers as 0.
_FLUSH_ON_ARM, _FLUSH_ON_X86 = 1 << 24, 0x8040


def build_runner() -> Source:
    """The function that each thread calls, to run all kernels for each step in range(first, stop).

    Its first four arguments are the same in every run of a program: the table's start and end, the
    address of the threads' working memory, and the bytes of that memory for each thread.
    """
    code = Builder.of_function(RUNNER_ARGUMENTS)
    table, table_end, all_scratch, scratch_size, *of_this_run = code.arguments
    first, stop, thread, threads, signals = of_this_run
    scratch = all_scratch + thread * scratch_size
    with (
        _flushing_denormals(code),
        code.loop(first, stop) as step,
        _each_kernel(code, table, table_end, signals) as (function, record),
    ):
        arguments = KernelArguments(
            record=record,
            part=thread,
            parts=threads,
            thread=thread,
            scratch=scratch,
            signals=signals,
            step=step,
            group=Word(code, WORD(0)),  # only a chain has groups of images
            images=Word(code, WORD(1)),
        )
        code.call_address(function, arguments)
        with code.if_then(threads > 1):
            _wait_for_all_threads(code, threads, signals)
    return code.finished(unroll=False)


def build_chain() -> Source:
    """The kernel of a chain, which is a run of member kernels that treat each image on its own.

    The batch's images are cut into groups, and the groups are divided among the threads. A thread
    takes one group through all the members before it begins the next group.
    """
    code, given, chain = begin_kernel(ChainRecord)
    groups = chain.images.divided_rounding_up(chain.group)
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
    """A bit that is 1 until the threads are told to stop, as they are on Ctrl-C."""
    return _read_shared(code, signals + STOP) == 0


@contextmanager
def _each_kernel(
    code: Builder, start: Word, end: Word, signals: Word
) -> Iterator[tuple[Word, Word]]:
    """Loop over the kernels in the table from `start` to `end`, unless the threads must stop.

    For each kernel, yield the address of its code and the address of its record.
    """
    position = code.variable(start)
    with code.repeat_while(lambda: (code.load_word(position) < end) & may_go_on(code, signals)):
        entry = code.load_word(position)
        header = code.read_record(entry, Header)
        yield header.code, entry + size_of(Header)
        code.store(entry + header.size, position)


def _wait_for_all_threads(code: Builder, threads: Word, signals: Word) -> None:
    """A barrier: wait until all the threads have arrived here, or are told to stop.

    The last thread to arrive adds 1 to the count of barriers passed, and the other threads wait for
    that count to change. They wait in a busy loop, because waking a sleeping thread would take
    longer than a kernel does. After many turns of that loop, a thread offers its core to others.
    """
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
    pointer = code.inttoptr(address, WORD.as_pointer())
    return Word(code, code.load_atomic(pointer, "acquire", align=WORD_SIZE))


def _increment_shared(code: Builder, address: Word) -> Word:
    """Atomically add 1 to a word that other threads add to as well. Return its old value."""
    pointer = code.inttoptr(address, WORD.as_pointer())
    return Word(code, code.atomic_rmw("add", pointer, WORD(1), "seq_cst"))


@contextmanager
def _flushing_denormals(code: Builder) -> Iterator[None]:
    """Make the CPU treat denormal numbers as 0, for the code written in the `with` block.

    Denormal numbers are those smaller than about 1e-38. Computing with them would be very slow.
    """
    callers_mode = _float_mode(code)
    flush = _FLUSH_ON_ARM if native.is_arm() else _FLUSH_ON_X86
    _set_float_mode(code, code.or_(callers_mode, callers_mode.type(flush)))
    yield
    _set_float_mode(code, callers_mode)


def _float_mode(code: Builder) -> Value:
    """Read the CPU's floating-point mode, which is the register FPCR on ARM and MXCSR on x86."""
    if native.is_arm():
        return code.intrinsic("aarch64.get.fpcr", result=WORD)
    mode = code.variable(INT(0))
    code.intrinsic("x86.sse.stmxcsr", mode, result=VOID)
    return code.load(mode)


def _set_float_mode(code: Builder, mode: Value) -> None:
    """Set the CPU's floating-point mode. x86 takes the mode from memory, and so from a variable."""
    if native.is_arm():
        code.intrinsic("aarch64.set.fpcr", mode, result=VOID)
    else:
        code.intrinsic("x86.sse.ldmxcsr", code.variable(mode), result=VOID)
