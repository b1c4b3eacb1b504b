"""Running a fitted feed-forward network, a linear model being one with a single layer."""

from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.models import backprop
from digitlab.models.kernels.lanes import NARROW
from digitlab.models.kernels.pixels import Pixels, mostly_blank, take
from digitlab.models.kernels.team import ALONE, Member, my_share, team_size, together
from digitlab.models.network import Batch, network_of, new_batch

_BATCH = 240
_FEW = 5  # up to so many images, skipping blank pixels is worth trying without a look


class Predictor:
    """Maps images to logits. Several threads may call it at once."""

    def __init__(self, layers: list[Array], activation: int = 0) -> None:
        self._arguments = layers, activation
        self._network = network_of(layers, activation)
        self._weights, self._outputs = sum(layer.size for layer in layers), layers[-1].shape[1]
        self._wide = layers[0].shape[1] > NARROW
        self._spare: dict[bool, list[Batch]] = {False: [], True: []}

    def __call__(self, pixels: Pixels) -> Array:
        count = len(pixels.rows)
        logits = np.empty((count, self._outputs), np.float32)
        if count <= _FEW:
            self._run(pixels, True, logits)
            return logits
        sparse = self._wide and mostly_blank(pixels)

        def run_share(member: Member) -> None:
            mine = slice(*my_share.py_func(member, count))  # type: ignore[attr-defined]
            self._run(take(pixels, mine), sparse, logits[mine])

        together(team_size(count * self._weights, 1e7), run_share)
        return logits

    def _run(self, pixels: Pixels, sparse: bool, logits: Array) -> None:
        try:
            batch = self._spare[sparse].pop()
        except IndexError:
            batch = new_batch(self._network, _BATCH if self._wide else 10, 1, sparse)
        backprop.predict(ALONE, self._network, batch, pixels, logits)
        self._spare[sparse].append(batch)

    def __reduce__(self) -> Any:
        return Predictor, self._arguments
