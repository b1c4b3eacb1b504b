"""Deriving independent random generators from one seed, each named by its purpose.

Splitting, shuffling and initialising each ask for a generator of their own, as in `stream(seed,
"split", 0)`. Drawing more numbers for one purpose therefore never changes the numbers drawn for
another.
"""

import numpy as np

from digitlab.core.files import digest

_SEED_HEX_DIGITS = 13  # so a derived seed has 52 bits


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Return a new seed that depends on `seed` and `purpose` alone."""
    hexadecimal = digest(*map(str, (seed, *purpose)))
    return int(hexadecimal[:_SEED_HEX_DIGITS], 16)


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return a random generator that depends on `seed` and `purpose` alone."""
    return np.random.default_rng(derive_seed(seed, *purpose))
