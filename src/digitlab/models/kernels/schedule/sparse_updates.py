"""Letting an update skip the rows of the weights whose pixels are blank.

With one image x in a batch, the gradient x.T @ d is 0 in the row of each blank pixel. Plain SGD
leaves those rows as they are, so its loop need not visit them. Momentum or a penalty does change
them. To tell which is the case, the loop's instructions are simplified with that product set to 0.

Here alone, 0 times anything counts as 0, even times infinity or NaN.
"""

from digitlab.models.kernels.schedule.instructions import Apply, Load, LoadConstant, StoreCell
from digitlab.models.kernels.schedule.kernels import FusedLoop
from digitlab.models.kernels.trace.build import unchanged_operand


def skip_blank_rows(loop: FusedLoop) -> None:
    """Make the loop visit only the rows of nonzero pixels, if the others would not change."""
    if loop.outer_product is None or loop.product is not None:
        return
    origins = _origins(loop, blank=loop.outer_product.instruction)
    for store in loop.instructions:
        if isinstance(store, StoreCell):
            origin = loop.instructions[origins[store.value]]
            if origin not in (Load(store.view, "cell"), Load(store.view, "column")):
                return
    loop.only_rows = loop.outer_product.nonzero
    for position, origin_position in enumerate(_origins(loop)):
        if origin_position != position:  # so a penalty of 0 costs nothing
            loop.instructions[position] = Apply("positive", (origin_position,))


def _origins(loop: FusedLoop, blank: int | None = None) -> list[int]:
    """For each instruction, the position of the earliest one that has the same value.

    The instruction at position `blank` is taken to give 0.
    """
    origins: list[int] = []
    numbers: list[float | None] = []  # each instruction's value, where it is known
    for position, instruction in enumerate(loop.instructions):
        origin, number = position, None
        if position == blank:
            number = 0.0
        elif isinstance(instruction, LoadConstant):
            number = loop.constants[instruction.index]
        elif isinstance(instruction, Apply):
            known = [numbers[each] for each in instruction.operands]
            if (same := _same_as_operand(instruction.op, known)) is not None:
                origin, number = origins[instruction.operands[same]], known[same]
        origins.append(origin)
        numbers.append(number)
    return origins


def _same_as_operand(op: str, known: list[float | None]) -> int | None:
    """Which operand equals the result, as in x * 0 or x + 0. `known` has the constant ones."""
    if op == "multiply" and 0 in known:
        return known.index(0)
    return unchanged_operand(op, known)
