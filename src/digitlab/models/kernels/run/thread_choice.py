"""Choosing, by measuring, whether the steps of `in_turn` run on several threads or on one.

Threads wait for each other after every kernel. That costs little on idle cores that share a cache.
If they share none, or another program takes one of them, a small step is quicker on one thread.
Which holds can change from second to second, and no result depends on the number of threads.

So the steps run in timed *rounds* of a few milliseconds. Most rounds use the number of threads that
was last seen to be quicker. Now and then, a *trial* round uses the other.
"""

import threading

_ROUND_SECONDS = 0.01  # long enough to repay waking the threads
_TRIAL_SECONDS = 0.002
_TRIAL_COST = 0.01  # the fraction of the time that trials may waste
_LONGEST_WAIT = 2.0  # for the next trial, in seconds, even if the last one was held up
_FIRST_GUESS = 4e10  # of a thread's speed, in multiply-adds per second


class ThreadChoice:
    """The measurements for one kind of step. Later fits in the process go on from them."""

    def __init__(self) -> None:
        self._speeds: dict[bool, float] = {}  # multiply-adds per second, by `_in_parallel`
        self._in_parallel, self._is_trial = True, True  # of the round under way
        self._work, self._seconds = 0.0, 0.0  # what that round has done so far, and its time
        self._until_trial = 0.0  # in seconds of work
        self._lock = threading.Lock()  # fits that run side by side may take the same kind of step

    def next_run(self, most_threads: int, step_work: float, steps_left: int) -> tuple[int, int]:
        """How many threads to use next, and for how many steps. `record` must follow that run."""
        threads = most_threads if self._in_parallel else 1
        speed = self._speeds.get(self._in_parallel, _FIRST_GUESS * threads)
        steps = int((self._round_seconds() - self._seconds) * speed / step_work)
        return threads, min(max(steps, 0) + 1, steps_left)

    def record(self, work: float, seconds: float) -> None:
        """Count a run towards the round under way. If that is then over, begin the next."""
        with self._lock:
            self._work += work
            self._seconds += seconds
            if self._seconds >= self._round_seconds():
                self._begin_next_round()

    def _begin_next_round(self) -> None:
        """Note the speed of the round that has ended, and choose the threads for the next."""
        self._speeds[self._in_parallel] = self._work / self._seconds
        parallel_is_quicker = self._speeds[True] > self._speeds.get(False, 0)
        self._until_trial -= self._seconds
        if self._is_trial and len(self._speeds) > 1:
            wasted = self._seconds - self._work / self._speeds[parallel_is_quicker]
            to_repay_it = max(wasted, _TRIAL_SECONDS / 4) / _TRIAL_COST
            self._until_trial = min(to_repay_it, _LONGEST_WAIT)
        self._is_trial = self._until_trial <= 0
        self._in_parallel = not parallel_is_quicker if self._is_trial else parallel_is_quicker
        self._work, self._seconds = 0.0, 0.0

    def _round_seconds(self) -> float:
        return _TRIAL_SECONDS if self._is_trial else _ROUND_SECONDS
