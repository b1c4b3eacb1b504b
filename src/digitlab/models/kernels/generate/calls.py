"""The arguments with which the runner calls the machine code of every kind of kernel."""

from typing import Any, NamedTuple

from digitlab.models.kernels.generate.builder import Builder, Value
from digitlab.models.kernels.generate.words import Word


class KernelArguments(NamedTuple):
    """What a kernel's code is called with. It computes part number `part` of `parts`.

    Each thread computes one part. In a chain, however, a thread computes all of a kernel, as part
    0 of 1, for one group of images.
    """

    record: Word  # the address of the kernel's record in the program's table
    part: Word
    parts: Word
    thread: Word
    scratch: Word  # the address of this thread's working memory
    signals: Word  # the address of the counters that the threads share
    step: Word  # the number of the batch
    group: Word  # in a chain, the number of the group of images. Otherwise 0
    images: Word  # in a chain, how many images the group has. Otherwise 1

    def my_range(self, count: Word) -> tuple[Word, Word]:
        """The start and the stop of this part of range(count)."""
        return count * self.part // self.parts, count * (self.part + 1) // self.parts


def begin_kernel(record: Any) -> tuple[Builder, KernelArguments, Any]:
    """Begin a kernel's function. Return its builder, its arguments, and its record of this type."""
    code = Builder.of_function(len(KernelArguments._fields))
    given = KernelArguments(*code.arguments)
    return code, given, code.read_record(given.record, record)


def begin_image_kernel(views: int) -> tuple[Builder, KernelArguments, list[Value]]:
    """Begin the function of a kernel that one thread computes for a whole group of images.

    Its record is a list of views. Return the builder, the arguments, and the address at which each
    view has this group.
    """
    code = Builder.of_function(len(KernelArguments._fields))
    given = KernelArguments(*code.arguments)
    with code.if_then(given.part > 0):
        code.ret_void()
    records = [code.read_view(given.record, n, given.group, given.thread) for n in range(views)]
    return code, given, [record.address for record in records]
