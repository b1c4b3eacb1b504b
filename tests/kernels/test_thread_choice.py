"""A fit uses several threads only while that is quicker. The times here are simulated."""

import itertools

import numpy as np
import pytest

from digitlab.models.kernels.run import threads
from digitlab.models.kernels.run.thread_choice import ThreadChoice
from digitlab.models.kernels.vocabulary import in_turn, matrix

STEPS, STEP_WORK = 20_000, 4e6


def seconds_for(choice, step_seconds, steps_per_call):
    """The time of STEPS steps, if one takes step_seconds[threads]."""
    total, left = 0, STEPS
    while left:
        count, steps = choice.next_run(max(step_seconds), STEP_WORK, min(left, steps_per_call))
        choice.record(steps * STEP_WORK, steps * step_seconds[count])
        total, left = total + steps * step_seconds[count], left - steps
    return total


@pytest.mark.parametrize("steps_per_call", [1, STEPS])
@pytest.mark.parametrize("most", [2, 16])
def test_it_follows_the_quicker_choice_as_the_machine_changes(most, steps_per_call):
    choice = ThreadChoice()
    for together in (1e-4 / most, 2e-4, 6e-5, 1.05e-4, 1e-3):
        best = STEPS * min(1e-4, together)
        assert seconds_for(choice, {1: 1e-4, most: together}, steps_per_call) < 1.1 * best


def test_a_trial_that_was_suspended_does_not_rule_out_the_threads():
    choice = ThreadChoice()
    choice.record(STEP_WORK, 0.01)
    choice.record(STEP_WORK, 0.01)
    while choice.next_run(2, STEP_WORK, 1)[0] == 1:
        choice.record(STEP_WORK, 0.001)
    choice.record(STEP_WORK, 3600)
    assert seconds_for(choice, {1: 1e-3, 2: 5e-4}, STEPS) < 0.6 * STEPS * 1e-3


def test_changing_the_threads_between_steps_changes_no_bit(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda *_: 2)
    x = np.random.default_rng(0).random((70, 90), np.float32)

    def fit(next_run):
        monkeypatch.setattr(ThreadChoice, "next_run", next_run)
        W = matrix(np.eye(90))

        def step(x, rate):
            W[:] -= rate * (x.T @ (x @ W))
            return x @ W

        return in_turn(step, 10)(x, numbers=[np.arange(7) / 1000]).tobytes()

    counts = itertools.cycle([1, 2])
    monkeypatch.setenv("DIGITLAB_WORKERS", "2")
    assert fit(lambda _, most, work, left: (next(counts), min(2, left))) == fit(
        lambda _, most, work, left: (1, left)
    )


def test_a_large_step_is_not_tried_on_one_of_many_cores(monkeypatch):
    """On 64 cores, that trial would take as long as 64 steps."""
    counts = []
    monkeypatch.setattr(threads, "thread_count", lambda *_: 64)
    monkeypatch.setattr(threads, "run_on_threads", lambda count, *_: counts.append(count))
    monkeypatch.setattr(ThreadChoice, "next_run", lambda _, most, work, left: (1, left))
    W = matrix(np.eye(1024))
    in_turn(lambda x: x @ W, 2048)(np.ones((2048, 1024), np.uint8))
    assert counts == [64]
