"""How the runner calls generated code that does a whole kernel, for one group of images."""

from typing import NamedTuple

from digitlab.models.kernels.generate.builder import Builder, Value


class CallArguments(NamedTuple):
    operands: Value  # the address of the view records
    group: Value
    thread: Value
    scratch: Value  # the address of this thread's working memory
    images: Value  # in this group


def begin_call(views: int) -> tuple[Builder, CallArguments, list[Value]]:
    """A new function, its arguments, and the address at which each view has this group."""
    code = Builder.of_function(len(CallArguments._fields))
    given = CallArguments(*code.function.args)
    records = [code.read_view(given.operands, n, given.group, given.thread) for n in range(views)]
    return code, given, [record.address for record in records]
