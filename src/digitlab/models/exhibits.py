"""What a fitted model says to draw of itself."""

from typing import NamedTuple

from digitlab.core.files import Array


class Curves(NamedTuple):
    """One panel: a quantity after each step of the fit."""

    quantity: str
    step: str
    lines: dict[str, Array]  # by legend entry
    log_scale: bool = False


class Pictures(NamedTuple):
    """A sheet of signed images."""

    what: str
    images: Array
    captions: list[str]  # one for each image, or none


Exhibit = Curves | Pictures
