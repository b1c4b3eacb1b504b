"""Choosing, by measuring, whether a program's steps run on several threads or on one.

Threads wait for each other after every kernel. That costs little on idle cores that share a cache.
If they share none, or another program takes one of them, a small step is quicker on one thread.
Which holds can change from second to second. No result depends on the number of threads, so
`in_turn` takes its steps in short stretches, times each, and picks the number for the next.
"""

_STRETCH_SECONDS = 0.01  # long enough to repay waking the threads
_TRIAL_SECONDS = 0.002  # of a stretch that tries whether the slower choice has become the quicker
_TRIAL_COST = 0.01  # the fraction of the time that such trials may waste
_WORK_PER_SECOND = 4e10  # a first guess, in multiply-adds, until a stretch has been timed
LARGE_STEP = 4e8  # with so many multiply-adds for each thread, waiting never matters


class ThreadChoice:
    """What has been measured for one kind of step. Later fits in the process go on from it."""

    def __init__(self, work_per_step: float) -> None:
        self._work = work_per_step
        self._step_seconds: dict[int, float] = {}  # the latest time, by the number of threads
        self._until_trial = 0.0  # in seconds of work

    def next_stretch(self, most_threads: int, steps_left: int) -> tuple[int, int]:
        """How many threads to use next, and for how many steps."""
        if most_threads == 1 or self._work >= LARGE_STEP * most_threads:
            return most_threads, steps_left
        quicker, slower = sorted([most_threads, 1], key=self._seconds_on)
        if most_threads not in self._step_seconds:
            threads, steps = most_threads, _TRIAL_SECONDS * _WORK_PER_SECOND / self._work
        elif self._until_trial > 0:
            threads, steps = quicker, _STRETCH_SECONDS / self._seconds_on(quicker)
        else:
            expected = min(self._seconds_on(slower), most_threads * self._seconds_on(quicker))
            threads, steps = slower, _TRIAL_SECONDS / expected
        return threads, min(max(1, int(steps)), steps_left)

    def record(self, threads: int, steps: int, seconds: float) -> None:
        """Note how long a stretch took. After a trial, the next waits until its waste is repaid."""
        was_trial = self._until_trial <= 0 and bool(self._step_seconds)
        self._step_seconds[threads] = max(seconds, 1e-9) / steps
        self._until_trial -= seconds
        if was_trial:
            wasted = seconds - steps * min(self._step_seconds.values())
            self._until_trial = max(wasted, _TRIAL_SECONDS / 4) / _TRIAL_COST

    def _seconds_on(self, threads: int) -> float:
        return self._step_seconds.get(threads, float("inf"))
