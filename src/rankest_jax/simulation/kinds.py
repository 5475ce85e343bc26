"""Entries of `bounds` for parameters that are not real numbers in a range."""

import dataclasses

from rankest_jax._backend.types import ArrayLike, stored_as


@stored_as("rankest_jax")
@dataclasses.dataclass(frozen=True)
class Integer:
    """A whole number from `low` to `high`, both included, or an array of them.

    A JAX simulator gets an integer array, and a Python one an `int`.
    """

    low: ArrayLike
    high: ArrayLike


@stored_as("rankest_jax")
@dataclasses.dataclass(frozen=True)
class Simplex:
    """A vector of `size` weights that are not negative, and sum to 1."""

    size: int


@stored_as("rankest_jax")
@dataclasses.dataclass(frozen=True)
class Circle:
    """An angle or a phase, or an array of them, for which `high` is the same as `low`.

    The simulator and the estimate have it between the two. Its interval holds the estimate, and so
    may pass either.
    """

    low: ArrayLike
    high: ArrayLike
