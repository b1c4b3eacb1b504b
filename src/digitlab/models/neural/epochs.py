"""The training loop of a network: epochs, their scores, early stopping and checkpoints.

`Network._learn` in `network.py` supplies the step that learns from one batch, and runs this loop.
The *history* holds each score for each epoch. The *monitor* is the caller's object, which receives
the progress and the warnings, and stores checkpoints.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.models.answers import likeliest_indices
from digitlab.models.estimator import Examples, Formula, History, Monitor, Weights
from digitlab.models.kernels.pixels import take
from digitlab.models.kernels.vocabulary import in_turn, row_by_row
from digitlab.models.neural.losses import LOSSES
from digitlab.models.neural.minibatches import Minibatches, set_aside
from digitlab.models.neural.optimizers import SCHEDULES, StepCount
from digitlab.models.neural.training_settings import TrainingSettings
from digitlab.models.prediction import Predictor
from digitlab.models.weighting import weighted, with_mean_one

_SCORED_AT_ONCE = 256  # rows
_DIVERGED = 1e6  # a loss or a size of the weights that no healthy fit reaches
_CONSTANT_LOSS = (
    "the loss {} is the same whatever the network answers. Two classes share one logit, and a "
    "softmax of one logit is always 1. Use a sigmoid if z.shape[1] == 1, as cross_entropy does."
)


class TrainableNetwork(NamedTuple):
    """What the training loop needs of a network.

    `step(images, targets, t, rate, bias_rate, row_weights=None)` learns from one batch by changing
    `state`, and returns the batch's logits.
    """

    step: Formula
    state: list[Array]  # the layers' arrays and the optimizer's
    parameters: list[Array]  # the part of `state` that is trained by gradient descent
    weights: Callable[[], Weights]  # gives a copy of the layers' arrays, as they are now
    predictor: Callable[[Weights], Predictor]


class DivergenceError(DigitlabError):
    """The loss or the weights have grown without bound."""


class TrainingLoop:
    """One fit of a network. `run` trains it, from a checkpoint if the monitor has one."""

    def __init__(
        self,
        settings: TrainingSettings,
        network: TrainableNetwork,
        examples: Examples,
        monitor: Monitor,
    ) -> None:
        """Set aside any rows for early stopping, and compile the training step and the loss."""
        self.settings = settings
        self.network = network
        self.monitor = monitor
        # Rows that are scored and not trained on, by the prefix of their scores in the history.
        self.held_out: dict[str, Examples] = {}
        if settings.early_stopping:  # the monitor says which rows are also_train's, to be kept
            examples, self.held_out["validation_"] = set_aside(
                examples, settings.validation_fraction, settings.seed, monitor.first_extra_row
            )
        if examples.watched:  # the pipeline's validation rows, for the learning curves
            self.held_out["watched_"] = examples.watched
        self.examples = examples
        self.minibatches = Minibatches(settings, examples)
        self.targets = examples.targets(settings.label_smoothing)
        self.row_weights = None
        step = network.step
        if examples.sample_weight is not None:
            self.row_weights = with_mean_one(examples.sample_weight)[:, None]
            step = partial(_weighted_step, network.step)
        # Both of these compile a function, and return one that runs it on all the batches.
        self.take_steps = in_turn(step, self.minibatches.size)
        self.row_losses = row_by_row(partial(_loss_and_error, settings.loss), _SCORED_AT_ONCE)
        self.history: dict[str, list[float]] = {"loss": [], "error_sum": [], "accuracy": []}
        self.best_weights: Weights = []

    def run(self) -> tuple[Weights, History]:
        """Train until finished, and return the weights and the history.

        With early stopping, the weights are those of the epoch with the lowest validation loss.
        """
        settings = self.settings
        self._resume()
        if self._loss_ignores_the_logit():
            self.monitor.warn(_CONSTANT_LOSS.format(settings.loss))
        while not self._finished():
            scores = self._train_epoch()
            self._refuse_divergence(scores["loss"], self.epochs_done + 1)
            for name, value in (scores | self._score_held_out()).items():
                self.history.setdefault(name, []).append(value)
            if settings.early_stopping and self._epochs_since_best() == 0:
                self.best_weights = self.network.weights()
            if self.epochs_done % settings.checkpoint_every == 0 and not self._finished():
                self._save_checkpoint()
            fraction = self.epochs_done / settings.epochs
            self.monitor.progress(fraction, loss=scores["loss"], accuracy=scores["accuracy"])
        if not self.best_weights:
            # The final weights will be returned. Each training loss was computed before its
            # update, so the last update may have diverged unnoticed.
            magnitude = sum(np.abs(np.array(w)).mean() for w in self.network.parameters)
            self._refuse_divergence(magnitude, self.epochs_done)
        history = {name: np.array(values) for name, values in self.history.items()}
        return self.best_weights or self.network.weights(), history

    @property
    def epochs_done(self) -> int:
        return len(self.history["loss"])

    def _train_epoch(self) -> dict[str, float]:
        """Take one epoch's steps, and return its scores on the training rows.

        The scores use the logits that were computed during those steps, so they cost no extra pass
        over the data. A chunk is several minibatches, which one call of `take_steps` works through.
        """
        rows, logits = [], []
        for chunk in self.minibatches.of_epoch(self.epochs_done):
            inputs = [chunk.images, take(self.targets, chunk.rows)]
            if self.row_weights is not None:
                inputs.append(self.row_weights[chunk.rows])
            numbers = [chunk.steps + 1, *self._rates(chunk.steps)]  # each step's t and two rates
            logits.append(self.take_steps(*inputs, numbers=numbers))
            rows.append(chunk.rows)
        return self._scores(np.concatenate(logits), self.examples.subset(np.concatenate(rows)))

    def _rates(self, steps: Array) -> tuple[Array, Array]:
        """The learning rates of the weights and of the biases in these steps, counted from 0.

        The schedule does not apply to a `bias_rate` that is set.
        """
        settings, per_epoch = self.settings, self.minibatches.per_epoch
        count = StepCount(steps, epoch=1 + steps // per_epoch, steps=per_epoch * settings.epochs)
        rates = settings.learning_rate * SCHEDULES[settings.schedule](count)
        bias_rates = np.full(len(steps), settings.bias_rate) if settings.bias_rate else rates
        return rates, bias_rates

    def _scores(self, logits: Array, examples: Examples) -> dict[str, float]:
        """The mean loss, the sum of |output - target| and the accuracy, with rows weighted."""
        losses, errors = self.row_losses(logits, examples.targets(self.settings.label_smoothing))
        weights = examples.sample_weight
        is_right = likeliest_indices(logits) == examples.labels
        total = len(logits) if weights is None else weights.sum()
        return {
            "loss": weighted(losses[:, 0], weights).sum(dtype=float) / total,
            "error_sum": weighted(errors[:, 0], weights).sum(dtype=float),
            "accuracy": weighted(is_right, weights).sum() / total,
        }

    def _score_held_out(self) -> dict[str, float]:
        """The current loss and accuracy on each set of held-out rows, as in `validation_loss`."""
        held_out_scores: dict[str, float] = {}
        for prefix, examples in self.held_out.items():
            logits = self.network.predictor(self.network.weights())(examples.pixels)
            scores = self._scores(logits, examples)
            held_out_scores |= {prefix + name: scores[name] for name in ("loss", "accuracy")}
        return held_out_scores

    def _epochs_since_best(self) -> int:
        """How many epochs have passed since the one with the lowest validation loss."""
        return self.epochs_done - 1 - int(np.argmin(self.history["validation_loss"]))

    def _finished(self) -> bool:
        """Whether the epochs are used up, the error is small enough, or patience has run out."""
        settings = self.settings
        if not self.epochs_done:
            return False
        return (
            self.epochs_done >= settings.epochs
            or self.history["error_sum"][-1] <= settings.error_bound
            or (settings.early_stopping and self._epochs_since_best() >= settings.patience)
        )

    def _refuse_divergence(self, magnitude: float, epoch: int) -> None:
        """Raise if `magnitude`, which is a loss or the size of the weights, is huge or NaN."""
        if not magnitude < _DIVERGED:  # written with `not`, so that NaN counts too
            raise DivergenceError(
                f"learning_rate: the fit diverged in epoch {epoch} at a rate of "
                f"{self.settings.learning_rate:g}. Lower it."
            )

    def _loss_ignores_the_logit(self) -> bool:
        """Whether the network has a single logit, and negating it leaves the loss unchanged.

        A network of two classes has a single logit. If a user's own loss takes a softmax of that
        logit, the output is always 1, and nothing can be learned.
        """
        if self.targets.matrix.shape[1] > 1:
            return False
        targets = take(self.targets, slice(_SCORED_AT_ONCE))
        logits = np.linspace(1, 2, len(targets.rows), dtype=np.float32)[:, None]
        losses, _ = self.row_losses(logits, targets)
        losses_if_negated, _ = self.row_losses(-logits, targets)
        return np.array_equal(losses, losses_if_negated)

    def _save_checkpoint(self) -> None:
        arrays = {f"state{n}": np.array(array) for n, array in enumerate(self.network.state)}
        arrays |= {f"best{n}": matrix for n, matrix in enumerate(self.best_weights)}
        arrays |= {name: np.array(values) for name, values in self.history.items()}
        self.monitor.save_checkpoint(arrays)

    def _resume(self) -> None:
        """Restore the state, the best weights and the history from a checkpoint, if any."""
        for name, saved in (self.monitor.load_checkpoint() or {}).items():
            if name.startswith("state"):
                self.network.state[int(name.removeprefix("state"))][:] = saved
            elif name.startswith("best"):
                self.best_weights.append(saved)
            else:
                self.history[name] = saved.tolist()


def _weighted_step(step: Formula, x: Array, y: Array, row_weights: Array, *numbers: Array) -> Array:
    """Call `step` with its arguments reordered, so that `row_weights` comes last.

    The compiled loop passes all arrays first, and then `numbers`: t and the two learning rates.
    """
    return step(x, y, *numbers, row_weights)


def _loss_and_error(loss: str, z: Array, y: Array) -> tuple[Array, Array]:
    """For logits z and targets y, return each row's loss and its sum of |output - target|.

    `loss` is the name of the loss function. Both results are columns.
    """
    outputs, value, _ = LOSSES[loss](z, y)
    return value.sum(axis=1, keepdims=True), abs(outputs - y).sum(axis=1, keepdims=True)
