"""A fit uses several threads only while that is quicker. The times here are simulated."""

import itertools

import numpy as np
import pytest

from digitlab.models.kernels.run import threads
from digitlab.models.kernels.run.thread_choice import ThreadChoice
from digitlab.models.kernels.vocabulary import in_turn, matrix

STEPS = 20_000


def seconds_for(choice, step_seconds):
    """The time of STEPS steps, if one takes step_seconds[threads]."""
    total, left = 0, STEPS
    while left:
        count, steps = choice.next_stretch(max(step_seconds), left)
        choice.record(count, steps, steps * step_seconds[count])
        total, left = total + steps * step_seconds[count], left - steps
    return total


@pytest.mark.parametrize("most", [2, 16])
def test_it_follows_the_quicker_choice_as_the_machine_changes(most):
    choice = ThreadChoice(work_per_step=4e6)
    for together in (1e-4 / most, 2e-4, 6e-5, 1.05e-4, 1e-3):
        best = STEPS * min(1e-4, together)
        assert seconds_for(choice, {1: 1e-4, most: together}) < 1.1 * best


def test_a_large_step_is_never_tried_on_one_thread():
    assert seconds_for(ThreadChoice(work_per_step=1e11), {1: 8.0, 8: 1.0}) == STEPS


def test_changing_the_threads_between_steps_changes_no_bit(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda *_: 2)
    x = np.random.default_rng(0).random((70, 90), np.float32)

    def fit(stretches):
        monkeypatch.setattr(ThreadChoice, "next_stretch", stretches)
        W = matrix(np.eye(90))

        def step(x, rate):
            W[:] -= rate * (x.T @ (x @ W))
            return x @ W

        return in_turn(step, 10)(x, numbers=[np.arange(7) / 1000]).tobytes()

    counts = itertools.cycle([1, 2])
    monkeypatch.setenv("DIGITLAB_WORKERS", "2")
    assert fit(lambda _, most, left: (next(counts), min(2, left))) == fit(
        lambda _, most, left: (1, left)
    )
