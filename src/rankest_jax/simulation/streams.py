"""The numbers of runs, from which and the key each run's own randomness is made."""

import enum

import numpy as np

from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array, Numeric

# A run's number holds its stream, its attempt and its index, from the highest bits down.
STREAM, ATTEMPT = 2**26, 2**22


class Stream(enum.IntEnum):
    """The independent uses of randomness.

    Users often make their data from the key that they pass in, or from a split of it.
    `split(key, n)[i]` equals `fold_in(key, i)`, and no real split reaches these numbers.
    """

    FUTURES = 47
    ALTERNATIVES = enum.auto()
    PARTNERS = enum.auto()
    STATISTICS = enum.auto()
    PILOT = enum.auto()
    AXES = enum.auto()
    WEIGHTS = enum.auto()
    EXTRAS = enum.auto()
    PAIRS = enum.auto()
    TIES = enum.auto()
    SCAN = enum.auto()
    CLOUDS = enum.auto()
    ENDS = enum.auto()
    OPTIMIZER = enum.auto()
    REPEATS = enum.auto()
    RIVALS = enum.auto()
    MATCHES = enum.auto()

    def numbers(self, indices: Numeric) -> Array:
        return xp.asarray(indices).astype("uint32") + np.uint32(self * STREAM)
