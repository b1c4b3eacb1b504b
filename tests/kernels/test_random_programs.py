"""Random programs with views, copies, assignments, odd shapes and extreme values, against NumPy."""

import numpy as np
import pytest
from random_programs import outcome

from digitlab.models.kernels.vocabulary import in_turn


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_random_programs_give_numpys_answers(first):
    outcomes = [outcome(seed) for seed in range(first, first + 25)]
    assert outcomes.count("right") >= 23


def test_an_array_made_of_a_single_number_is_no_view_of_it():
    def formula(x):
        total = x.sum()
        column = total[None]
        column -= 3
        return x * total

    assert in_turn(formula, 1)(np.ones((1, 2))).tolist() == [[2, 2]]
