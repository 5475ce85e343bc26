"""What `sample` returns."""

from typing import NamedTuple

from rankest_jax._backend.types import Tree, stored_as


@stored_as("rankest_jax")
class Samples(NamedTuple):
    """`alternatives` and `extras`, each a stack of data sets."""

    alternatives: Tree
    """The m − 1 data sets of slots 1 to m − 1."""
    extras: Tree
    """The m extra samples. Slot i is paired with `extras[i]`, and the data with `extras[0]`."""
