"""Joining consecutive kernels that treat each image on its own into *chains*.

A kernel is one pass over memory, normally for a whole batch. But a convolution's output for a whole
batch does not fit in the cache. In a chain, a thread takes a small *group* of images through all
the chain's kernels, such as a convolution, its pooling and its activation, before it starts on the
next group.

A kernel's `images` is the size of its batch if it treats each image on its own, and otherwise 0.
"""

from collections import Counter

from digitlab.models.kernels.memory import CACHE_LINE, ceil_div, round_up
from digitlab.models.kernels.schedule.instructions import StoreCell
from digitlab.models.kernels.schedule.kernels import Chain, ConvolutionKernel, FusedLoop, Kernel


def chained(kernels: list[Kernel]) -> list[Kernel]:
    """Return the kernels, with each run of image-by-image kernels replaced by one `Chain`.

    A kernel that cannot be in a chain need not end the chain that is being collected. If it shares
    no temporary buffer with that chain and updates no weights, it is moved in front of the chain.
    """
    scheduled: list[Kernel] = []
    members: list[Kernel] = []
    for kernel in kernels:
        if members and _ends_chain(kernel, members):
            scheduled.append(_chain_of(members))
            members = []
        if _can_join(kernel):
            members.append(kernel)
        else:
            scheduled.append(kernel)
    if members:
        scheduled.append(_chain_of(members))
    if any(isinstance(kernel, Chain) for kernel in scheduled):
        _shrink_inner_buffers(scheduled)
    return scheduled


def _can_join(kernel: Kernel) -> bool:
    """Whether the kernel can be in a chain.

    It must treat each image on its own. A loop that updates weights or has a matrix product is
    never put in a chain.
    """
    if isinstance(kernel, FusedLoop) and (kernel.assigns or kernel.product):
        return False
    return kernel.images > 0


def _ends_chain(kernel: Kernel, members: list[Kernel]) -> bool:
    """Whether the chain with these members must be complete before this kernel runs."""
    if _can_join(kernel):
        same_images = kernel.images == members[0].images
        one_group_size = len(_required_group_sizes([*members, kernel])) < 2
        return not (same_images and one_group_size) or _expands(kernel)
    if isinstance(kernel, FusedLoop) and kernel.assigns:
        return True
    buffers = set(kernel.temporary_buffers())
    return any(not buffers.isdisjoint(member.temporary_buffers()) for member in members)


def _expands(kernel: Kernel) -> bool:
    """Whether the kernel is of a kind whose output is usually larger than its input.

    These are a forward convolution, and a loop that writes the four corners of 2x2 squares, as the
    gradient of pooling does. Such a kernel begins a new chain. Chains are then cut where the data
    is small, and the large output stays in the cache for the kernels that follow.
    """
    if isinstance(kernel, FusedLoop):
        return any(isinstance(each, StoreCell) and each.corner for each in kernel.instructions)
    return isinstance(kernel, ConvolutionKernel) and kernel.part == "forward"


def _required_group_sizes(members: list[Kernel]) -> set[int]:
    """The sizes of group that these kernels require.

    A convolution by Winograd's method is compiled for a fixed number of images at a time. Direct
    convolutions and other kernels accept groups of any size.
    """
    plans = [each.plan for each in members if isinstance(each, ConvolutionKernel)]
    return {plan.group for plan in plans if not plan.direct}


def _chain_of(members: list[Kernel]) -> Chain:
    """A chain of these kernels. It takes one image at a time, unless a member requires more."""
    return Chain(members[0].images, max(_required_group_sizes(members), default=1), members)


def _shrink_inner_buffers(kernels: list[Kernel]) -> None:
    """Shrink the buffers that are used only inside one chain.

    Such a buffer never has to hold the whole batch. Each thread gets its own copy, with room for
    one group of images.
    """
    users = Counter(buffer for kernel in kernels for buffer in set(kernel.temporary_buffers()))
    for chain in kernels:
        if isinstance(chain, Chain):
            for buffer in set(chain.temporary_buffers()):
                if users[buffer] == 1:
                    for_a_group = ceil_div(buffer.size * chain.group, chain.images)
                    buffer.size, buffer.per_thread = round_up(for_a_group, CACHE_LINE), True
