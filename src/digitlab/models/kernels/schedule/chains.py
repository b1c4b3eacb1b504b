"""Joining the kernels that treat each image on its own into chains.

A convolution's output for a whole batch does not fit in the cache. In a chain, a thread takes a
small group of images through the convolution, the pooling and the activation, and then the next.
"""

from collections import Counter

from digitlab.models.kernels.memory import CACHE_LINE, round_up
from digitlab.models.kernels.schedule.instructions import StoreCell
from digitlab.models.kernels.schedule.kernels import Chain, ConvolutionKernel, FusedLoop, Kernel


def chained(kernels: list[Kernel]) -> list[Kernel]:
    """A kernel that cannot join the chain under way goes before it, if they share no memory."""
    done: list[Kernel] = []
    members: list[Kernel] = []
    for kernel in kernels:
        if members and _ends_chain(kernel, members):
            done.append(_chain_of(members))
            members = []
        (members if _can_join(kernel) else done).append(kernel)
    if members:
        done.append(_chain_of(members))
    if any(isinstance(kernel, Chain) for kernel in done):
        _shrink_inner_buffers(done)
    return done


def _can_join(kernel: Kernel) -> bool:
    if isinstance(kernel, FusedLoop) and (kernel.assigns or kernel.product):
        return False
    return kernel.images > 0


def _ends_chain(kernel: Kernel, members: list[Kernel]) -> bool:
    if _can_join(kernel):
        fits = kernel.images == members[0].images and len(_fixed_groups([*members, kernel])) < 2
        return not fits or _expands(kernel)
    if isinstance(kernel, FusedLoop) and kernel.assigns:
        return True
    buffers = set(kernel.temporary_buffers())
    return any(not buffers.isdisjoint(member.temporary_buffers()) for member in members)


def _expands(kernel: Kernel) -> bool:
    """Whether its output is larger than its input. That had better stay within a new chain."""
    if isinstance(kernel, FusedLoop):
        return any(isinstance(each, StoreCell) and each.corner for each in kernel.instructions)
    return isinstance(kernel, ConvolutionKernel) and kernel.part == "forward"


def _fixed_groups(members: list[Kernel]) -> set[int]:
    """A tiled convolution's code is made for groups of one size."""
    plans = [each.plan for each in members if isinstance(each, ConvolutionKernel)]
    return {plan.group for plan in plans if not plan.direct}


def _chain_of(members: list[Kernel]) -> Chain:
    return Chain(members[0].images, max(_fixed_groups(members), default=1), members)


def _shrink_inner_buffers(kernels: list[Kernel]) -> None:
    """A buffer that only one chain uses needs room for just one group of images, in each thread."""
    users = Counter(buffer for kernel in kernels for buffer in set(kernel.temporary_buffers()))
    for chain in kernels:
        if isinstance(chain, Chain):
            for buffer in set(chain.temporary_buffers()):
                if users[buffer] == 1:
                    for_a_group = -(-buffer.size * chain.group // chain.images)
                    buffer.size, buffer.per_thread = round_up(for_a_group, CACHE_LINE), True
