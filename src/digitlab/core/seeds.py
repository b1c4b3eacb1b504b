"""Independent random streams, each named by what it is for."""

import numpy as np

from digitlab.core.files import digest


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A seed that depends on `seed` and `purpose` alone, not on what else was drawn."""
    return int(digest(*map(str, (seed, *purpose)))[:13], 16)


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *purpose))
