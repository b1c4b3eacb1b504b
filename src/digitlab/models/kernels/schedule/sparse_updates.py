"""Letting a weight update skip the rows of the weights that belong to blank pixels.

With one image x in a batch, the gradient x.T @ d is 0 in the row of each blank pixel. Plain SGD
leaves those rows of the weights unchanged, so its loop need not visit them. Momentum or a penalty
does change those rows. To tell the two cases apart, we set the gradient to 0 in the loop's list of
instructions, simplify, and see whether the loop would only store what it has loaded.

In this simplification, 0 times anything counts as 0, even times infinity or NaN.
"""

from digitlab.models.kernels.schedule.instructions import Apply, Load, LoadConstant, StoreCell
from digitlab.models.kernels.schedule.kernels import FusedLoop
from digitlab.models.kernels.trace.build import unchanged_operand


def skip_blank_rows(loop: FusedLoop) -> None:
    """Make an update loop visit only the rows of nonzero pixels, if no other row would change.

    The loop is changed in place. It is left alone unless it computes x.T @ d for one sparse image
    x, and has no other matrix product.
    """
    if loop.outer_product is None or loop.product is not None:
        return
    origins = _first_with_same_value(loop, blank=loop.outer_product.instruction)
    for store in loop.instructions:
        if isinstance(store, StoreCell):
            stored = loop.instructions[origins[store.value]]
            loads_of_target = Load(store.view, "cell"), Load(store.view, "column")
            if stored not in loads_of_target:  # the row changes even if its gradient is 0
                return
    loop.only_rows = loop.outer_product.nonzero
    # Drop the arithmetic that changes nothing in any row, such as adding a penalty of 0 * w.
    # "positive" is the unary plus, which just passes on the earlier value.
    for position, origin in enumerate(_first_with_same_value(loop)):
        if origin != position:
            loop.instructions[position] = Apply("positive", (origin,))


def _first_with_same_value(loop: FusedLoop, blank: int | None = None) -> list[int]:
    """For each instruction of the loop, the position of the first one that gives the same value.

    For example, the instructions [w, 0, w + 0] give [0, 1, 0], because w + 0 is w. If `blank` is
    given, the instruction at that position is assumed to give 0.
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
    """The position of the operand that equals the result, or None if no operand is known to.

    In x + 0 that operand is x, and in x * 0 it is the 0. `known` has the value of each operand that
    is a constant, and None for each other operand.
    """
    if op == "multiply" and 0 in known:
        return known.index(0)
    return unchanged_operand(op, known)
