"""Deriving independent random generators from one seed, each named by its purpose.

Splitting, shuffling and initialising each ask for their own, as in `stream(seed, "split", 0)`. So
drawing more numbers in one place never changes those of another.
"""

import numpy as np

from digitlab.core.files import digest


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Return a new seed that depends on `seed` and `purpose` alone."""
    return int(digest(*map(str, (seed, *purpose)))[:13], 16)


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return a random generator that depends on `seed` and `purpose` alone."""
    return np.random.default_rng(derive_seed(seed, *purpose))
