"""The types of arrays and trees, which are chex's, and the names of stored classes.

`jit` and `dataclass` read annotations on import. These aliases keep that from importing chex.
"""

from collections.abc import Callable
from typing import Any

lazy import chex

type Array = chex.Array
"""Of JAX or NumPy."""
type Numeric = chex.Numeric
"""An array or a Python number."""
type Key = chex.PRNGKey
type Tree = chex.ArrayTree
type TreeDef = chex.PyTreeDef
type ArrayLike = Any
"""Numbers as a user holds them: in an array, a list or a table."""
type Data = Any
"""One data set: such numbers, or a pytree of them."""


def stored_as[Class: type](module: str) -> Callable[[Class], Class]:
    """Have pickles name a class by the public `module`, so that it may move within the package."""

    def rename(cls: Class) -> Class:
        cls.__module__ = module
        return cls

    return rename
