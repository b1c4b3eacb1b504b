"""Choosing, by measuring, whether the steps of `in_turn` run on several threads or on one.

Within a training step, the threads wait for each other many times. That costs little on idle cores
that share a cache. If the cores share no cache, or another program takes one of them, a small step
is quicker on one thread. The quicker choice can change from second to second. Switching is safe,
because no result depends on the number of threads.

So the steps run in timed *rounds* of a few milliseconds. Most rounds use the choice that was last
measured to be quicker. Now and then, a *trial* round measures the slower choice again. *Work* is
counted in multiply-adds.
"""

import threading

_ROUND_SECONDS = 0.01  # long enough to repay waking the threads
_TRIAL_SECONDS = 0.002
_TRIAL_COST = 0.01  # the fraction of the time that trials may waste
_LEAST_WASTE = _TRIAL_SECONDS / 4  # every trial counts as wasting at least this many seconds
_LONGEST_WAIT = 2.0  # the most seconds between trials, however slow the last trial was
_FIRST_GUESS = 4e10  # a thread's speed until it is measured, in multiply-adds per second


class ThreadChoice:
    """The measured speeds of one kind of step. Later fits in the process keep using them."""

    def __init__(self) -> None:
        # In multiply-adds per second. The key is True for several threads, and False for one.
        self._speeds: dict[bool, float] = {}
        self._in_parallel, self._is_trial = True, True  # these describe the current round
        self._work, self._seconds = 0.0, 0.0  # the current round's work and time so far
        self._until_trial = 0.0  # the seconds of running until the next trial
        self._lock = threading.Lock()  # fits that run side by side may take the same kind of step

    def next_run(self, most_threads: int, step_work: float, steps_left: int) -> tuple[int, int]:
        """Return how many threads to use next, and how many steps to run on them.

        The steps are about enough to finish the current round, at `step_work` each. The caller must
        time them, and pass that time to `record`.
        """
        threads = most_threads if self._in_parallel else 1
        speed = self._speeds.get(self._in_parallel, _FIRST_GUESS * threads)
        seconds_left = self._round_seconds() - self._seconds
        steps = int(seconds_left * speed / step_work)
        return threads, min(max(steps, 0) + 1, steps_left)

    def record(self, work: float, seconds: float) -> None:
        """Add a run's work and time to the current round. If the round is over, begin the next."""
        with self._lock:
            self._work += work
            self._seconds += seconds
            if self._seconds >= self._round_seconds():
                self._begin_next_round()

    def _begin_next_round(self) -> None:
        """Store the speed of the round that has ended, and choose the threads for the next round.

        A trial wastes the time that it takes beyond what the quicker choice would have taken. The
        next trial is put off until that waste is only the fraction `_TRIAL_COST` of the time in
        between, or for `_LONGEST_WAIT` if that is sooner.
        """
        self._speeds[self._in_parallel] = self._work / self._seconds
        parallel_is_quicker = self._speeds[True] > self._speeds.get(False, 0)
        self._until_trial -= self._seconds
        if self._is_trial and len(self._speeds) > 1:
            wasted = self._seconds - self._work / self._speeds[parallel_is_quicker]
            wait = max(wasted, _LEAST_WASTE) / _TRIAL_COST
            self._until_trial = min(wait, _LONGEST_WAIT)
        self._is_trial = self._until_trial <= 0
        self._in_parallel = not parallel_is_quicker if self._is_trial else parallel_is_quicker
        self._work, self._seconds = 0.0, 0.0

    def _round_seconds(self) -> float:
        """How long the current round should last."""
        return _TRIAL_SECONDS if self._is_trial else _ROUND_SECONDS
