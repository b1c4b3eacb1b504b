"""A network's training, epoch by epoch: order, distortions, rates, stopping and resuming."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.data.copies import originals
from digitlab.models.answers import winners
from digitlab.models.estimator import PIXELS_AT_ONCE, Examples, History, Monitor, Weights, rowwise
from digitlab.models.kernels.pixels import NO_THRESHOLD, Pixels, take
from digitlab.models.kernels.vocabulary import in_turn, matrix, row_by_row
from digitlab.models.neural.augmentation import faded, random_mixes, warp
from digitlab.models.neural.losses import LOSSES
from digitlab.models.neural.optimizers import schedule_factors

if TYPE_CHECKING:
    from digitlab.models.neural.network import Network


class Training:
    def __init__(self, network: "Network", examples: Examples, monitor: Monitor) -> None:
        self.network, self.monitor = network, monitor
        self.distorts, shape = bool(network.affine or network.elastic), examples.shape
        if (self.distorts or network.deskew) and min(shape) == 1:
            raise DigitlabError(
                f"deskew, affine and elastic need to know the images' shape, and {max(shape)} "
                "pixels make no square. Pass X as (n, height, width)."
            )
        self.examples, aside = _cut(network, examples, monitor.first_extra)
        self.checks = {"validation_": aside, "watched_": examples.watched}
        self.targets = self.examples.targets(network.label_smoothing)
        self.size = min(network.batch_size, len(self.examples.labels))
        self.parameters = network.parameters_of(network.start(examples))
        m, v = ([matrix(np.zeros(w.shape, np.float32)) for w in self.parameters] for _ in range(2))
        self.state = [*self.parameters, *m, *v]
        self.train = in_turn(network.step_for(self.parameters, m, v, shape), self.size)
        self.warp = rowwise(lambda x, *mixes: warp(x, shape, network.deskew, *mixes), shape)
        self.measure = row_by_row(partial(_loss_and_error, network.loss), 256)
        self.history: dict[str, list[float]] = {"loss": [], "error_sum": [], "accuracy": []}
        self.best: Weights = []

    def run(self) -> tuple[Weights, History]:
        network, history = self.network, self.history
        self._resume()
        while not self._finished():
            figures = self._epoch(len(history["loss"]))
            self._check_divergence(figures["loss"], len(history["loss"]) + 1)
            figures |= self._check()
            for name, value in figures.items():
                history.setdefault(name, []).append(value)
            done = len(history["loss"])
            if network.early_stopping and np.argmin(history["validation_loss"]) == done - 1:
                self.best = self._weights()
            if done % network.checkpoint_every == 0 and not self._finished():
                self._save()
            shown = {name: figures[name] for name in ("loss", "accuracy")}
            self.monitor.progress(done / network.epochs, **shown)
        weights = self.best or self._weights()
        self._check_divergence(sum(np.abs(each).mean() for each in weights), len(history["loss"]))
        return weights, {name: np.array(values) for name, values in history.items()}

    def _epoch(self, epoch: int) -> dict[str, float]:
        """Visit every example once. Each epoch has its own random stream, so a fit can resume."""
        network, examples, size = self.network, self.examples, self.size
        random, count = stream(network.seed, "epoch", epoch), len(examples.labels)
        order = random.permutation(count) if network.shuffle else np.arange(count)
        warps, area = self.distorts or network.deskew, examples.pixels.matrix.shape[1]
        stride = max(1, (PIXELS_AT_ONCE // area if warps else 2**14) // size) * size
        steps, targets, logits = -(-count // size), self.targets, []
        for first in range(0, count, stride):
            part = order[first : first + stride]
            x: Any = take(examples.pixels, part)
            if self.distorts:
                mixes = random_mixes(
                    random, len(part), examples.shape, network.affine, network.elastic
                )
                seen = epoch * count + first + np.arange(len(part))
                x = self.warp(x, faded(mixes, network.fade, seen / (count * network.epochs)))
            elif warps:
                x = self.warp(x)
            done = epoch * steps + first // size + np.arange(-(-len(part) // size))
            factors = schedule_factors(network.schedule, done, steps, network.epochs)
            rates = network.learning_rate * factors
            bias_rates = np.full(len(done), network.bias_rate) if network.bias_rate else rates
            logits.append(self.train(x, take(targets, part), numbers=[done + 1, rates, bias_rates]))
        return self._figures(np.concatenate(logits), take(targets, order))

    def _figures(self, logits: Array, targets: Pixels) -> dict[str, float]:
        losses, errors = self.measure(logits, targets)
        return {
            "loss": losses.sum(dtype=float) / len(logits),
            "error_sum": errors.sum(dtype=float),
            "accuracy": np.count_nonzero(winners(logits) == targets.rows) / len(logits),
        }

    def _check(self) -> dict[str, float]:
        """The loss and accuracy on rows that are not trained on."""
        found: dict[str, float] = {}
        for start, rows in self.checks.items():
            if rows:
                logits = self.network._predictor(self._weights(), rows.shape)(rows.pixels)
                figures = self._figures(logits, rows.targets(self.network.label_smoothing))
                found |= {start + name: figures[name] for name in ("loss", "accuracy")}
        return found

    def _weights(self) -> Weights:
        arrays = [np.array(each) for each in self.parameters]
        return [np.vstack([b, W]) for W, b in zip(arrays[::2], arrays[1::2], strict=True)]

    def _finished(self) -> bool:
        network, errors = self.network, self.history["error_sum"]
        if not errors:
            return False
        best = np.argmin(self.history["validation_loss"]) + 1 if network.early_stopping else np.inf
        stalled = len(errors) - best >= network.patience
        return bool(stalled or len(errors) >= network.epochs or errors[-1] <= network.error_bound)

    def _check_divergence(self, size: float, epoch: int) -> None:
        if not size < 1e6:
            raise DigitlabError(
                f"learning_rate: the fit diverged in epoch {epoch} at a rate of "
                f"{self.network.learning_rate:g}. Lower it."
            )

    def _save(self) -> None:
        arrays = {f"part{n}": np.array(each) for n, each in enumerate([*self.state, *self.best])}
        self.monitor.save_checkpoint(arrays | {k: np.array(v) for k, v in self.history.items()})

    def _resume(self) -> None:
        saved = self.monitor.load_checkpoint() or {}
        parts = [array for name, array in saved.items() if name.startswith("part")]
        self.history |= {k: v.tolist() for k, v in saved.items() if not k.startswith("part")}
        for each, array in zip(self.state, parts, strict=False):
            each[:] = array
        self.best = parts[len(self.state) :]


def _loss_and_error(loss: str, z: Array, y: Array) -> tuple[Array, Array]:
    outputs, value, _ = LOSSES[loss](z, y)
    return value.sum(axis=1, keepdims=True), abs(outputs - y).sum(axis=1, keepdims=True)


def _cut(network: "Network", examples: Examples, end: float) -> tuple[Examples, Examples | None]:
    """To stop early, set aside a share of each class's rows before `end`, and their copies."""
    if not network.early_stopping:
        return examples, None
    random, aside = stream(network.seed, "validation"), np.zeros(len(examples.labels), bool)
    for label in range(examples.classes):
        rows = random.permutation(
            np.flatnonzero((examples.labels == label) & (examples.pixels.rows < end))
        )
        aside[rows[: int(network.validation_fraction * len(rows))]] = True
    images, rows, full, threshold = examples.pixels
    level = threshold * full / (255 if images.itemsize == 1 else 1)
    aside = aside[originals(images, rows, level if threshold > NO_THRESHOLD else None)]
    if aside.all() or not aside.any():
        raise DigitlabError("validation_fraction: it must set some rows aside, and not all.")
    training, validation = (
        replace(examples, pixels=take(examples.pixels, rows), labels=examples.labels[rows])
        for rows in (~aside, aside)
    )
    return training, validation
