"""The rules that all rows of `make bench` share: how often work is repeated, and what counts."""

import math
import statistics
import subprocess
import time
from typing import NamedTuple

# Times move by a third from one minute to the next. So a peer is out of the race only when it
# has taken this many times as long as the fastest peer before it.
OUT_OF_THE_RACE = 1.5


class Timing(NamedTuple):
    """The result of one side on one row."""

    seconds: float
    quality: str = ""  # the accuracy, or the cost J, that the side reached
    stopped: bool = False  # if so, a whole run would take longer than `seconds`


def seconds_and_result(work):
    """Call `work` once, and return how long it took and what it returned."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def median_seconds(work, most_runs, enough_seconds, to_beat=math.inf):
    """Call `work` repeatedly, and return the median of its times and its last result.

    The repeats end after `most_runs`, or when they have taken `enough_seconds` together, or when
    even the quickest is out of the race against a time of `to_beat` seconds.
    """
    times = []
    for _ in range(most_runs):
        seconds, result = seconds_and_result(work)
        times.append(seconds)
        if sum(times) >= enough_seconds or min(times) > OUT_OF_THE_RACE * to_beat:
            break
    return statistics.median(times), result


def time_process(command, environment=lambda: None, fastest_peer=math.inf):
    """Time a whole process, from its start to its end. The last word it prints is its accuracy.

    `environment` returns the environment variables for each run.
    """

    def run():
        return subprocess.check_output(command, env=environment(), text=True)

    seconds, printed = median_seconds(run, 3, enough_seconds=5, to_beat=fastest_peer)
    return Timing(seconds, f"{float(printed.split()[-1]):.4f}")
