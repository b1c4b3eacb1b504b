"""Joining the kernels that treat each image on its own into chains.

A convolution's output for a whole batch does not fit in the cache. In a chain, a thread takes a
small group of images through the convolution, the pooling and the activation, and then the next.
"""

from collections import Counter

from digitlab.models.kernels.memory import CACHE_LINE, round_up
from digitlab.models.kernels.schedule.instructions import StoreCell
from digitlab.models.kernels.schedule.kernels import Chain, ConvolutionKernel, FusedLoop, Kernel


def chained(kernels: list[Kernel]) -> list[Kernel]:
    """The kernels, with each run of those that treat each image on its own joined into a chain.

    A kernel that cannot join the chain under way goes before it, if they share no memory.
    """
    scheduled: list[Kernel] = []
    members: list[Kernel] = []
    for kernel in kernels:
        if members and _ends_chain(kernel, members):
            scheduled.append(_chain_of(members))
            members = []
        (members if _can_join(kernel) else scheduled).append(kernel)
    if members:
        scheduled.append(_chain_of(members))
    if any(isinstance(kernel, Chain) for kernel in scheduled):
        _shrink_inner_buffers(scheduled)
    return scheduled


def _can_join(kernel: Kernel) -> bool:
    """Whether the kernel can be a member of a chain."""
    if isinstance(kernel, FusedLoop) and (kernel.assigns or kernel.product):
        return False
    return kernel.images > 0


def _ends_chain(kernel: Kernel, members: list[Kernel]) -> bool:
    """Whether the chain with these members must be complete before this kernel runs."""
    if _can_join(kernel):
        fits = kernel.images == members[0].images and len(_fixed_groups([*members, kernel])) < 2
        return not fits or _expands(kernel)
    if isinstance(kernel, FusedLoop) and kernel.assigns:
        return True
    buffers = set(kernel.temporary_buffers())
    return any(not buffers.isdisjoint(member.temporary_buffers()) for member in members)


def _expands(kernel: Kernel) -> bool:
    """Whether the kernel's output is larger than its input.

    Such a kernel begins a new chain, so that the large output stays within one chain.
    """
    if isinstance(kernel, FusedLoop):
        return any(isinstance(each, StoreCell) and each.corner for each in kernel.instructions)
    return isinstance(kernel, ConvolutionKernel) and kernel.part == "forward"


def _fixed_groups(members: list[Kernel]) -> set[int]:
    """The sizes of group that the tiled convolutions among these kernels are compiled for."""
    plans = [each.plan for each in members if isinstance(each, ConvolutionKernel)]
    return {plan.group for plan in plans if not plan.direct}


def _chain_of(members: list[Kernel]) -> Chain:
    return Chain(members[0].images, max(_fixed_groups(members), default=1), members)


def _shrink_inner_buffers(kernels: list[Kernel]) -> None:
    """Shrink each buffer that only one chain uses to one group of images for each thread."""
    users = Counter(buffer for kernel in kernels for buffer in set(kernel.temporary_buffers()))
    for chain in kernels:
        if isinstance(chain, Chain):
            for buffer in set(chain.temporary_buffers()):
                if users[buffer] == 1:
                    for_a_group = -(-buffer.size * chain.group // chain.images)
                    buffer.size, buffer.per_thread = round_up(for_a_group, CACHE_LINE), True
