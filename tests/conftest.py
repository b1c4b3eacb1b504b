from pathlib import Path

import pytest
from hypothesis import settings

import digitlab

ROOT = Path(__file__).parents[1]
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def mnist():
    return digitlab.load_dataset(ROOT / "data/raw/mnist")


@pytest.fixture(scope="session")
def ex3(mnist):
    """ex3data as the course has it, (5000, 400) float64 unrolled by column, with true digits."""
    from digitlab.data.ex3 import rebuild

    features, labels = rebuild(mnist)
    return features, labels % 10
