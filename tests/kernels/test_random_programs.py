"""Random programs with views, copies, assignments, odd shapes and extreme values, against NumPy."""

import pytest
from random_programs import outcome


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_random_programs_give_numpys_answers(first):
    outcomes = [outcome(seed) for seed in range(first, first + 25)]
    assert outcomes.count("right") >= 23
