"""The training loop of the neural networks: epochs, batches, augmentation, stopping, resuming."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal, Protocol

import numpy as np
from annotated_types import Ge, Gt, Le, Lt

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.core.settings import Count, NonNegative, Positive, Seed, Share
from digitlab.models.estimator import Examples, History, Learner, Logits, Monitor, Weights
from digitlab.models.exhibits import Curves, Exhibit
from digitlab.models.kernels.pixels import Pixels, take
from digitlab.models.losses import CORRECT, ERROR, LOSS, Loss, tally_of
from digitlab.models.optimizers import OPTIMIZERS, Plan, schedule_factors
from digitlab.models.warps import random_mixes, warp

Strength = Annotated[float, Ge(0), Le(10)]
_COLUMNS = ("loss", "error_sum", "accuracy", "validation_loss", "validation_accuracy")
_VALIDATION_LOSS = _COLUMNS.index("validation_loss")
_PIXELS_AT_ONCE = 2**21  # so many warped pixels stay in the cache until they are used
_ROWS_AT_ONCE = 2**14


class Trainer(Protocol):
    """A network in training."""

    state: dict[str, Array]  # all that training changes, in place

    def train(self, pixels: Pixels, labels: Array, loss: Loss, plan: Plan, tallies: Array) -> None:
        """Take one step for each batch of `pixels`, and tally each sample before its step."""

    def weights(self) -> Weights: ...


@dataclass(kw_only=True, eq=False)
class NeuralLearner(Learner):
    """The settings that the MLP and the RNN share. docs/params.md explains each."""

    loss: Literal["cross_entropy", "squared_error"] = "cross_entropy"
    label_smoothing: Share = 0.0
    optimizer: Literal["adam", "sgd", "momentum"] = "adam"
    batch_size: Count = 128
    learning_rate: Positive = 0.004
    bias_rate: Positive | None = None
    schedule: Literal["one_cycle", "constant", "inverse_sqrt"] = "one_cycle"
    l2: NonNegative = 0.0
    weight_decay: NonNegative = 0.0
    epochs: Count = 20
    shuffle: bool = True
    error_bound: NonNegative = 0.0
    early_stopping: bool = False
    validation_fraction: Annotated[float, Gt(0), Lt(1)] = 0.1
    patience: Count = 10
    deskew: bool = False
    affine: Strength = 0.0
    elastic: Strength = 0.0
    checkpoint_every: Count = 10
    seed: Seed = 0

    def _trainer(self, examples: Examples, batch_size: int) -> Trainer:
        raise NotImplementedError

    def _network(self, weights: Weights, shape: tuple[int, int]) -> Logits:
        raise NotImplementedError

    def _predictor(self, weights: Weights, shape: tuple[int, int]) -> Logits:
        network = self._network(weights, shape)
        return partial(_logits_when_deskewed, network, shape) if self.deskew else network

    def _upright(self, pixels: Pixels, shape: tuple[int, int]) -> Pixels:
        return warp(pixels, shape, True, None) if self.deskew else pixels

    def outputs_compete(self) -> bool:
        return self.loss == "cross_entropy"

    @property
    def is_random(self) -> bool:
        return True

    def idle_params(self) -> set[str]:
        stopping = set() if self.early_stopping else {"validation_fraction", "patience"}
        return {"checkpoint_every", *stopping}

    def exhibits(self) -> list[Exhibit]:
        rows = {"training": "", "early stopping": "validation_", "validation": "watched_"}
        panels = [
            Curves(
                key,
                "epoch",
                {
                    name: self.history_[start + key]
                    for name, start in rows.items()
                    if start + key in self.history_
                },
            )
            for key in ("loss", "accuracy")
        ]
        return [*panels, *super().exhibits()]

    def _learn(self, examples: Examples, monitor: Monitor) -> tuple[Weights, History]:
        examples, validation = self._cut_validation(examples)
        loss = Loss(self.loss == "squared_error", self.label_smoothing)
        trainer = self._trainer(examples, min(self.batch_size, len(examples.labels)))
        history, best = _resume(trainer, monitor.load_checkpoint())

        while not self._finished(history):
            tallies = self._run_epoch(trainer, examples, loss, len(history))
            row = [tallies[:, LOSS].mean(), tallies[:, ERROR].sum(), tallies[:, CORRECT].mean()]
            self._check_divergence(row[0], len(history))
            if validation:
                weights = trainer.weights()
                logits = self._predictor(weights, examples.shape)(validation.pixels)
                row += list(
                    tally_of(loss, logits, validation.labels)[0][:, [LOSS, CORRECT]].mean(0)
                )
                if all(row[_VALIDATION_LOSS] < old[_VALIDATION_LOSS] for old in history):
                    best = weights
            if seen := examples.watched:
                logits = self._predictor(trainer.weights(), examples.shape)(seen.pixels)
                row += list(tally_of(loss, logits, seen.labels)[0][:, [LOSS, CORRECT]].mean(0))
            history.append(row)
            if len(history) % self.checkpoint_every == 0 and not self._finished(history):
                kept = {f"best{index}": layer for index, layer in enumerate(best)}
                monitor.save_checkpoint(trainer.state | kept | {"history": np.array(history)})
            monitor.progress(len(history) / self.epochs, loss=row[0], accuracy=row[2])

        weights = best or trainer.weights()
        self._check_divergence(sum(np.abs(layer).mean() for layer in weights), len(history) - 1)
        return weights, dict(
            zip(
                [*_COLUMNS[: 5 if validation else 3], "watched_loss", "watched_accuracy"],
                np.array(history).T,
                strict=False,
            )
        )

    def _run_epoch(self, trainer: Trainer, examples: Examples, loss: Loss, epoch: int) -> Array:
        """Visit every example once. Each epoch has its own random stream, so a fit can resume."""
        random, count = stream(self.seed, "epoch", epoch), len(examples.labels)
        order = random.permutation(count) if self.shuffle else np.arange(count)
        distort, size = self.affine or self.elastic, min(self.batch_size, count)
        area = examples.shape[0] * examples.shape[1]
        rows = _PIXELS_AT_ONCE // area if distort or self.deskew else _ROWS_AT_ONCE
        steps, stride = -(-count // size), max(1, rows // size) * size
        tallies = np.empty((count, 3))
        for first in range(0, count, stride):
            part = order[first : first + stride]
            pixels, mixes = take(examples.pixels, part), None
            if distort:
                mixes = random_mixes(random, len(part), examples.shape, self.affine, self.elastic)
            if distort or self.deskew:
                pixels = warp(pixels, examples.shape, self.deskew, mixes)
            plan = self._plan(epoch * steps + first // size, -(-len(part) // size), steps, size)
            trainer.train(pixels, examples.labels[part], loss, plan, tallies[first:][:stride])
        return tallies

    def _plan(self, done: int, steps: int, steps_per_epoch: int, batch_size: int) -> Plan:
        numbers = np.arange(done, done + steps)
        factors = schedule_factors(self.schedule, numbers, steps_per_epoch, self.epochs)
        rates = self.learning_rate * factors
        bias_rates = rates if self.bias_rate is None else np.full(steps, self.bias_rate)
        optimizer = OPTIMIZERS[self.optimizer]
        return Plan(optimizer, rates, bias_rates, self.l2, self.weight_decay, batch_size, done)

    def _cut_validation(self, examples: Examples) -> tuple[Examples, Examples | None]:
        """With early stopping, set aside the same share of each class's training rows."""
        if not self.early_stopping:
            return examples, None
        random, aside = stream(self.seed, "validation"), np.zeros(len(examples.labels), bool)
        for label in range(examples.classes):
            rows = random.permutation(np.flatnonzero(examples.labels == label))
            aside[rows[: int(self.validation_fraction * len(rows))]] = True
        if not aside.any():
            raise DigitlabError("validation_fraction: it sets no row aside. Raise it.")
        training, validation = (
            replace(examples, pixels=take(examples.pixels, rows), labels=examples.labels[rows])
            for rows in (~aside, aside)
        )
        return training, validation

    def _finished(self, history: list[list[float]]) -> bool:
        if self.early_stopping and history:
            best = int(np.argmin([row[_VALIDATION_LOSS] for row in history]))
            if len(history) - 1 - best >= self.patience:
                return True
        error_sum = history[-1][_COLUMNS.index("error_sum")] if history else np.inf
        return len(history) >= self.epochs or error_sum <= self.error_bound

    def _check_divergence(self, size: float, epoch: int) -> None:
        if not size < 1e6:
            raise DigitlabError(
                f"learning_rate: the fit diverged in epoch {epoch + 1} at a rate of "
                f"{self.learning_rate:g}. Lower it, and check that the pixels are 0..1."
            )


def _resume(trainer: Trainer, saved: dict[str, Array] | None) -> tuple[list[list[float]], Weights]:
    """Put a checkpoint's state into the trainer. Return its history and its best weights."""
    if saved is None:
        return [], []
    for name, array in trainer.state.items():
        array[...] = saved[name]
    return saved["history"].tolist(), [saved[name] for name in saved if name.startswith("best")]


def _logits_when_deskewed(network: Logits, shape: tuple[int, int], pixels: Pixels) -> Array:
    stride = 1 + _PIXELS_AT_ONCE // (shape[0] * shape[1])
    parts = (take(pixels, slice(at, at + stride)) for at in range(0, len(pixels.rows), stride))
    return np.concatenate([network(warp(part, shape, True, None)) for part in parts])


def random_layer(random: np.random.Generator, inputs: int, outputs: int, variance: float) -> Array:
    """Uniform weights of this variance, under a row of zero biases."""
    layer = np.zeros((1 + inputs, outputs), np.float32)
    layer[1:] = (random.random((inputs, outputs), np.float32) - 0.5) * float(np.sqrt(12 * variance))
    return layer
