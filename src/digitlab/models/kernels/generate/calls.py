"""The arguments with which the runner calls the machine code of every kind of kernel.

A *kernel* is one pass over memory, and the *runner* is the loop that calls a program's kernels. A
kernel finds its sizes and addresses in its *record* (see `program_layout.py`). A *chain* is a run
of kernels that one thread applies to a small *group* of images before it takes the next group.
"""

from typing import Any, NamedTuple

from digitlab.models.kernels.generate.builder import Builder, Value
from digitlab.models.kernels.generate.words import Word


class KernelArguments(NamedTuple):
    """The arguments of a kernel. Its work is cut into `parts`, and it computes number `part`.

    Normally each thread computes one part. In a chain, however, one thread computes the whole
    kernel for a group of images, so `part` is 0 and `parts` is 1.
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
        """Cut range(count) into `parts` even pieces, and return the start and stop of this part."""
        return count * self.part // self.parts, count * (self.part + 1) // self.parts


def begin_kernel(record: Any) -> tuple[Builder, KernelArguments, Any]:
    """Begin a kernel's function, and load its record, which is of the type `record`.

    Return the builder, the function's arguments and the loaded record.
    """
    code = Builder.of_function(len(KernelArguments._fields))
    given = KernelArguments(*code.arguments)
    return code, given, code.read_record(given.record, record)


def begin_image_kernel(views: int) -> tuple[Builder, KernelArguments, list[Value]]:
    """Begin the function of a kernel that one thread computes for a whole group of images.

    The kernel's record is a list of `views` view records, each of which locates a matrix. Return
    the builder, the arguments, and for each matrix the address of the group's first row.
    """
    code = Builder.of_function(len(KernelArguments._fields))
    given = KernelArguments(*code.arguments)
    with code.if_then(given.part > 0):  # outside a chain, the first thread does all the work
        code.ret_void()
    records = [code.read_view(given.record, n, given.group, given.thread) for n in range(views)]
    return code, given, [record.address for record in records]
