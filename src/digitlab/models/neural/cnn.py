"""The convolutional network, the learner of `kind: cnn`: blocks of convolutions, then an MLP.

This file says which layers it has. The layers themselves are in convolution.py and layers.py. A
`Window` describes how a convolution's kernel slides over its input, and `window.places` is the
height and width of the output.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from annotated_types import Ge, Le, MaxLen

from digitlab.core.errors import DigitlabError
from digitlab.core.settings import Count, Positive
from digitlab.models.estimator import MOST_PICTURES
from digitlab.models.exhibits import Exhibit, Pictures
from digitlab.models.kernels.memory import FLOAT_SIZE, LANES
from digitlab.models.kernels.vocabulary import Shape, Window
from digitlab.models.neural.convolution import Convolve, Pool, Reshape, Shift, with_early_pooling
from digitlab.models.neural.layers import Layer
from digitlab.models.neural.mlp import MLP, Units


class ConvolutionSize(NamedTuple):
    """The sizes of one convolution of a CNN."""

    window: Window  # the shape of its input, and the size and padding of its kernel
    channels: int  # of its input
    filters: int  # the channels of its output
    pooled: bool  # whether it ends a block, and so is followed by pooling


@dataclass(kw_only=True, eq=False)
class CNN(MLP):
    """A CNN with a block for each entry of `channels`: its convolutions, then 2x2 max pooling.

    After a fit, `weights_` starts with a (1 + kernel * kernel * channels, filters) matrix for each
    convolution, followed by those of the dense layers. A matrix's inputs are ordered by row, then
    by column, then by channel.
    """

    channels: Annotated[tuple[Annotated[int, Ge(1), Le(4096)], ...], MaxLen(16)] = (16, 32)
    convolutions: Annotated[int, Ge(1), Le(16)] = 1
    kernel: Annotated[int, Ge(1), Le(31)] = 5
    padding: bool = False
    hidden: Annotated[tuple[Units, ...], MaxLen(100)] = (128,)
    batch_size: Count = 64
    learning_rate: Positive = 0.005
    epochs: Count = 6

    images_at_once: ClassVar[int | None] = 40

    def layers(self, shape: Shape, outputs: int) -> list[Layer]:
        """New layers for images of this shape: the blocks of convolutions, then an MLP's layers."""
        layers: list[Layer] = [Reshape(1)]  # a row for each pixel, with one channel
        init = self.initializer(hidden=True)
        features = shape[0] * shape[1]  # how many values of an image reach the dense layers
        for window, channels, filters, pooled in self._convolutions(shape):
            layers.append(Convolve(window, channels, filters, init))
            layers += [Shift(filters, init), *self.activation_layers(filters)]
            if pooled:
                layers = with_early_pooling(layers, Pool(window.places))
                features = math.prod(_halved(window.places)) * filters
        return [*layers, Reshape(features), *super().layers((1, features), outputs)]

    def _convolutions(self, image: Shape) -> Iterator[ConvolutionSize]:
        """The sizes of each convolution in order, for images of this shape."""
        shape, channels = image, 1
        for block, filters in enumerate(self.channels, 1):
            for number in range(1, self.convolutions + 1):
                window = Window(shape, self.kernel, self.padding)
                if min(window.places) < 2:
                    raise self._too_deep(image, block)
                ends_block = number == self.convolutions
                yield ConvolutionSize(window, channels, filters, pooled=ends_block)
                shape, channels = window.places, filters
            shape = _halved(shape)

    def _too_deep(self, image: Shape, block: int) -> DigitlabError:
        """The error for a CNN whose images have shrunk to under 2x2 pixels in block number `block`.

        `image` is the shape of the input images. The message lists only the remedies that can work.
        """
        remedies = []
        if block > 1:
            remedies.append(f"keep the first {block - 1} of channels")
        if min(image) >= 2 ** len(self.channels):  # the pooling alone would leave enough pixels
            remedies.append("set padding to true, or lower kernel or convolutions")
        remedy = ", or ".join(remedies) or "pass X as (n, height, width), with sides of 2 or more"
        return DigitlabError(
            f"channels: block {block} has too few pixels left of images of {image[0]}x{image[1]}. "
            f"{remedy[0].upper()}{remedy[1:]}."
        )

    def memory_needed(self, rows: int, shape: Shape, classes: int) -> float:
        """Roughly how many bytes a fit takes: what an MLP takes, plus the convolutions' arrays."""
        batch = min(self.batch_size, rows)
        floats_per_image = 0
        for window, channels, filters, _ in self._convolutions(shape):
            outputs = 6 * math.prod(window.places)  # about six arrays have the output's shape
            filter_size = self.kernel**2 * channels
            columns = max(filters, LANES)  # compiled code pads a row to a whole SIMD vector
            floats_per_image += columns * (outputs + filter_size)
        of_convolutions = FLOAT_SIZE * batch * floats_per_image
        return of_convolutions + super().memory_needed(rows, shape, classes)

    def least_memory(self) -> float:
        """A lower bound on a fit's memory: what the dense layers alone need.

        The base class finds that bound on an image of one pixel, which a convolution would refuse.
        """
        return MLP(hidden=self.hidden).least_memory()

    def exhibits(self) -> list[Exhibit]:
        """The training curves, and the first convolution's filters as pictures."""
        side = self.settings_.kernel
        starts_with_filters = self.settings_.channels and len(self.weights_[0]) == 1 + side**2
        if not starts_with_filters:
            return super().exhibits()
        filters = np.reshape(self.coef_[:MOST_PICTURES], (-1, side, side))
        return [*self.curves(), Pictures(f"{len(filters)} first-layer filters", filters, [])]


def _halved(shape: Shape) -> Shape:
    """The shape of an image after 2x2 pooling."""
    return shape[0] // 2, shape[1] // 2
