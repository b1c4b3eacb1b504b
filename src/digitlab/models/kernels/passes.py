"""A pass over memory, and chains of them that a few images go through while they are in cache."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from fractions import Fraction
from typing import Any

from digitlab.models.kernels.memory import Place, Room, round_up
from digitlab.models.kernels.tracing import ELEMENTWISE, Symbol, simplified


class Kind(IntEnum):
    END, COMPUTE, READ, WRITE, TRANSPOSE, TRANSPOSE_LIT, SUM, MAX, CALL, CHAIN = range(10)


@dataclass(eq=False)
class Pass:
    kind: Kind
    shape: tuple[int, ...]
    places: list[Place]  # to compute: the two factors, then the formula's operands
    depth: int = 0  # of the product, if there is one
    factors: tuple[bool, bool] = (False, False)  # whether the left is sparse and the right bytes
    lines: list[tuple[Any, ...]] = field(default_factory=list)  # of the formula
    values: dict[Symbol, int] = field(default_factory=dict)  # the line that has each
    numbers: dict[int, float] = field(default_factory=dict)  # constants, by slot
    whole: set[Room] = field(default_factory=set)  # read other than cell by cell
    assigned: set[Room] = field(default_factory=set)
    lit: tuple[int, Place] | None = None  # a line that is 0 in all rows but the listed ones
    changes: bool = False  # whether it changes a matrix that keeps its values
    images: int = 0  # if the rows are pixels: of so many images, each treated on its own
    heights: dict[int, Fraction | int] = field(default_factory=dict)  # an image's rows, by slot
    group: int = 0  # the images that it takes at once, if that is fixed
    leads: bool = False  # it makes much from little, so a chain should begin here
    recipe: tuple[Any, ...] = ()  # of the code to call, which takes `scratch` bytes and `work`
    scratch: int = 0
    work: float = 0
    members: list["Pass"] = field(default_factory=list)  # of a chain; its shape is (images, group)

    def line(self, *line: Any) -> int:
        self.lines.append(line)
        return len(self.lines) - 1

    def slot(self, place: Place) -> int:
        self.places.append(place)
        return len(self.places) - 1

    def leaves_unlit_rows(self) -> bool:
        """Whether all that it stores in those rows is what they hold already."""
        known: list[Any] = []
        for index, (op, *given) in enumerate(self.lines if self.lit else []):
            value: Any = None
            if self.lit and index == self.lit[0]:
                value = 0.0
            elif op in ("number", "matrix"):
                value = self.numbers.get(given[0], self.places[given[0]])
            elif op == "store" and known[given[1]] != self.places[given[0]]:
                return False
            elif op in ELEMENTWISE:
                value = simplified(op, [known[n] for n in given])
            known.append(object() if value is None else value)
        return bool(self.lit)


def chained(passes: list[Pass]) -> list[Pass]:
    """Join the passes that treat each image on its own. Others that they do not need go before."""
    done: list[Pass] = []
    chain = Pass(Kind.CHAIN, (0, 0), [])
    for each in [*passes, Pass(Kind.END, (0, 0), [], changes=True)]:
        images, group = chain.shape
        if joins := each.images and not (each.changes or each.depth):
            clashes = each.images != images or len({0, group, each.group}) > 2
            ends = each.leads or clashes
        else:
            ends = each.changes or not _rooms(chain).isdisjoint(_rooms(each))
        if ends:
            done += [chain] if chain.members else []
            chain, group = Pass(Kind.CHAIN, (0, 0), []), 0
        if joins:
            chain.shape = each.images, group or each.group
            chain.members.append(each)
            chain.places += each.places
        else:
            done.append(each)
    uses = Counter(room for each in done for room in _rooms(each))
    for each in done:
        _shrink(each, {room for room in _rooms(each) if uses[room] == 1})
    return done[:-1]


def _rooms(each: Pass) -> set[Room]:
    return {place.room for place in each.places if place.room.size}


def _shrink(chain: Pass, private: set[Room]) -> None:
    """What never leaves a chain needs room for only one group of images, in each thread."""
    if chain.members:
        chain.shape = images, group = chain.shape[0], chain.shape[1] or 1
        for room in private:
            room.size = room.each_thread = round_up(-(-room.size * group // images), 64)
